//! The connectors of this build. Each is a crate in `server/connectors`, and a cargo feature.

use heddle_connector::{BuiltIn, Registry};
use heddle_model::SourceKind;

/// Nothing where the connector's feature is off.
macro_rules! with {
    ($feature:literal, $make:path) => {{
        #[cfg(feature = $feature)]
        let made = Some($make());
        #[cfg(not(feature = $feature))]
        let made = None;
        made
    }};
}

pub const REGISTRY: Registry = Registry {
    connector: |kind| match kind {
        SourceKind::Postgres => with!("postgres", heddle_postgres::connector),
        SourceKind::Mysql => with!("mysql", heddle_mysql::connector),
        SourceKind::Sqlite => with!("sqlite", heddle_sqlite::connector),
        SourceKind::Http => with!("http", heddle_http::connector),
        SourceKind::Folder => with!("files", heddle_files::connector),
        SourceKind::S3 => with!("s3", heddle_s3::connector),
        SourceKind::Sftp => with!("sftp", heddle_sftp::connector),
        SourceKind::Command => with!("command", heddle_command::connector),
        SourceKind::Mqtt => with!("mqtt", heddle_mqtt::connector),
        SourceKind::Nats => with!("nats", heddle_nats::connector),
    },
    built_in: |kind| match kind {
        BuiltIn::System => with!("system", heddle_system::connection),
        BuiltIn::Tcp => with!("tcp", heddle_tcp::connection),
        BuiltIn::Webhook => with!("webhook", heddle_webhook::connection),
    },
};
