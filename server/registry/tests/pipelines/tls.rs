//! Encrypted connections to both servers, whose certificate is for 127.0.0.1 and from a private authority.

use serde_json::json;

use crate::databases::{Bench, setting};

async fn check(mut bench: Bench, source: &str, kind: &str, is_encrypted: &str) {
    let url = bench.url(source);
    std::fs::copy(setting("HEDDLE_TEST_CA"), bench.path("ca.pem")).unwrap();
    let other = setting("HEDDLE_TEST_OTHER_CA");
    for (host, parameters, expected) in [
        ("127.0.0.1", "sslmode=disable".to_owned(), Ok("no")),
        ("127.0.0.1", String::new(), Ok("yes")),
        ("127.0.0.1", "sslmode=require".to_owned(), Ok("yes")),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem".to_owned(), Ok("yes")),
        ("127.0.0.1", "ssl-mode=VERIFY_IDENTITY&ssl-ca=ca.pem".to_owned(), Ok("yes")),
        ("localhost", "sslmode=verify-ca&sslrootcert=ca.pem".to_owned(), Ok("yes")),
        ("localhost", "sslmode=verify-full&sslrootcert=ca.pem".to_owned(), Err("not valid for name")),
        ("127.0.0.1", format!("sslmode=verify-full&sslrootcert={other}"), Err("UnknownIssuer")),
        ("127.0.0.1", format!("sslmode=require&sslrootcert={other}"), Err("UnknownIssuer")),
        ("127.0.0.1", format!("sslrootcert={other}"), Err("UnknownIssuer")),
        ("127.0.0.1", "sslmode=verify-full".to_owned(), Err("UnknownIssuer")),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={other}"), Err("UnknownIssuer")),
        ("127.0.0.1", "sslrootcert=missing.pem".to_owned(), Err("there is no file")),
        ("127.0.0.1", "sslmode=full".to_owned(), Err("verify-full")),
        ("127.0.0.1", "useSSL=true".to_owned(), Err("`sslmode`")),
    ] {
        bench.source("tls", json!({"kind": kind, "url": format!("{}?{parameters}", url.replace("127.0.0.1", host))}));
        let pipeline = json!({"from": {"source": "tls", "query": is_encrypted}});
        match expected {
            Ok(answer) => assert_eq!(bench.preview(pipeline, 1).await.unwrap().rows[0][0].as_deref(), Some(answer)),
            Err(part) => assert!(!bench.refuse(pipeline, &[part]).await.is_transient()),
        }
    }
}

#[tokio::test]
async fn postgres_is_verified_as_the_url_asks() {
    let sql = "select case when ssl then 'yes' else 'no' end from pg_stat_ssl where pid = pg_backend_pid()";
    check(Bench::with_postgres().await, "pg", "postgres", sql).await;
}

#[tokio::test]
async fn mysql_is_verified_as_the_url_asks() {
    let sql = "select if(variable_value = '', 'no', 'yes') from /*M! information_schema.session_status */ /*!80000 performance_schema.session_status */ where variable_name = 'Ssl_cipher'";
    check(Bench::new().and_mysql().await, "my", "mysql", sql).await;
    check(Bench::new().and_mysql8().await, "my", "mysql", sql).await;
}

/// A user's first login sends MySQL the password itself, which the driver does only over TLS.
#[tokio::test]
async fn a_first_login_to_mysql_works_with_a_private_authority() {
    let mut bench = Bench::new().and_mysql8().await;
    let user = bench.add_user("my").await;
    bench.mysql(&format!("grant select on * to {user}")).await;
    bench.with_parameters("limited", &format!("sslrootcert={}", setting("HEDDLE_TEST_CA")));
    let from = json!({"source": "other", "query": "select repeat('a', 1000000) as a"});
    assert_eq!(bench.exported(from).await, [json!({"a": "a".repeat(1_000_000)}).to_string()]);
}

/// It runs itself again in a process for which the servers' authority is one of the system's.
#[tokio::test]
async fn a_named_authority_takes_the_place_of_the_systems() {
    let public = setting("HEDDLE_TEST_CA");
    if std::env::var("SSL_CERT_FILE").as_ref() != Ok(&public) {
        let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
        again.arg("tls::a_named_authority_takes_the_place_of_the_systems").env("SSL_CERT_FILE", public);
        let report = String::from_utf8(again.output().await.unwrap().stdout).unwrap();
        return assert!(report.contains("1 passed"), "{report}");
    }
    let (mut bench, other) = (Bench::with_postgres().await.and_mysql8().await, setting("HEDDLE_TEST_OTHER_CA"));
    for source in ["pg", "my"] {
        for (host, parameters, refusal) in [
            ("127.0.0.1", "sslmode=verify-full".to_owned(), None),
            ("127.0.0.1", format!("sslmode=verify-full&sslrootcert={other}"), Some("UnknownIssuer")),
            ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={other}"), Some("UnknownIssuer")),
            ("127.0.0.1", format!("sslmode=require&sslrootcert={other}"), Some("UnknownIssuer")),
            ("localhost", "sslmode=verify-ca".to_owned(), Some("not valid for name")),
            ("localhost", "sslmode=require&sslrootcert=system".to_owned(), Some("not valid for name")),
        ] {
            let url = format!("{}?{parameters}", bench.url(source).replace("127.0.0.1", host));
            let kind = bench.config.sources[source].kind;
            bench.source("tls", json!({"kind": kind, "url": url}));
            match (bench.runner.connectors().test(&bench.config.sources["tls"], Default::default()).await, refusal) {
                (Ok(_), None) => {}
                (Err(error), Some(part)) if error.to_string().contains(part) => {}
                (answer, _) => panic!("{source} with {parameters}: {answer:?}"),
            }
        }
    }
}
