//! The parameters of a PostgreSQL URL.

use heddle_rows::{Error, Result};
use heddle_sql::quoted;
use heddle_sqlx::{Parameter, UrlRules, unknown_parameter};

/// Those that the driver honours by itself.
const OF_DRIVER: [&str; 8] = ["host", "hostaddr", "port", "dbname", "user", "password", "application_name", "options"];

pub(crate) const URL_RULES: UrlRules = UrlRules {
    parameter,
    tls_modes: ["disable", "prefer", "allow", "require", "verify-ca", "verify-full"],
    tls_variables: &[
        ("sslmode", "PGSSLMODE"),
        ("sslrootcert", "PGSSLROOTCERT"),
        ("sslcert", "PGSSLCERT"),
        ("sslkey", "PGSSLKEY"),
    ],
};

fn parameter(key: String, value: String) -> Result<Parameter> {
    Ok(match (key.as_str(), value.to_ascii_lowercase().as_str()) {
        (name, _) if OF_DRIVER.contains(&name) || name.starts_with("options[") && name.ends_with(']') => {
            Parameter::Driver(key, value)
        }
        // JDBC and Go take a search path, and Prisma one exact name.
        ("currentSchema" | "search_path", _) => search_path(&value),
        ("schema", _) => search_path(&quoted(&value)),
        ("target_session_attrs", "read-write") => {
            Parameter::Demand(("NOT current_setting('transaction_read_only')::bool", "writable"))
        }
        ("target_session_attrs", "read-only") => {
            Parameter::Demand(("current_setting('transaction_read_only')::bool", "read-only"))
        }
        ("target_session_attrs", "primary") => Parameter::Demand(("NOT pg_is_in_recovery()", "a primary")),
        ("target_session_attrs", "standby") => Parameter::Demand(("pg_is_in_recovery()", "a standby")),
        ("target_session_attrs", "prefer-standby") => Parameter::Preference(("pg_is_in_recovery()", "a standby")),
        ("target_session_attrs", "any")
        | ("channel_binding" | "gssencmode", "disable" | "prefer")
        | ("client_encoding", "utf8" | "utf-8")
        | ("keepalives", "1") => Parameter::Needless,
        ("channel_binding", _) => {
            return Err(Error::new(
                "the URL insists on `channel_binding`, which Heddle does not have; \
                     `sslmode=verify-full` in its place also proves who the server is",
            ));
        }
        _ => return Err(unknown_parameter(&key)),
    })
}

/// The server splits `options` at spaces that no backslash escapes.
fn search_path(path: &str) -> Parameter {
    let escape = |c: char| (c == '\\' || c.is_ascii_whitespace()).then_some('\\').into_iter().chain([c]);
    let path: String = path.chars().flat_map(escape).collect();
    Parameter::Driver("options".to_owned(), format!("-c search_path={path}"))
}
