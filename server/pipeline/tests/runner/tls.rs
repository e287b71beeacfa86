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
}
