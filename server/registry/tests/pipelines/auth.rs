//! Logins, OAuth tokens and private certificate authorities.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use heddle_runner::RunSpec;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::far_end::FarEnd;
use crate::support::{Bench, many_rows};

const SECRET: &str = "Zq9/p@ss%41+x";

#[tokio::test]
async fn a_login_is_sent_and_never_shown_even_for_the_source_of_a_step() {
    let (mut bench, api) = (Bench::new(), FarEnd::start().await);
    api.answer(|seen| (StatusCode::FORBIDDEN, format!("{} is wrong", seen.header("authorization"))));
    for (auth, header) in [
        (json!({"kind": "basic", "user": "ann", "password": SECRET}), "Basic YW5uOlpxOS9wQHNzJTQxK3g="),
        (json!({"kind": "bearer", "token": "${CARGO_PKG_NAME}"}), "Bearer heddle-registry"),
    ] {
        bench.source("api", json!({"kind": "http", "url": api.url, "auth": auth}));
        let (host, error) =
            bench.start(json!({"from": bench.csv(many_rows(1)), "steps": [{"write": {"source": "api"}}]})).fail().await;
        assert_eq!(api.arrived()[0].header("authorization"), header);
        assert!(
            [error.to_string(), host.failed()[0].error.clone()].iter().all(|text| text.ends_with(" ******** is wrong"))
        );
    }
}

#[tokio::test]
async fn threads_share_a_token_and_renew_it_once_when_it_is_refused() {
    let (mut bench, api, issuer) = (Bench::new(), FarEnd::start().await, FarEnd::start().await);
    let auth =
        json!({"kind": "oauth", "token_url": issuer.url, "client_id": "me", "client_secret": SECRET, "scope": "a b"});
    bench.source("api", json!({"kind": "http", "url": api.url, "auth": auth}));
    let issued = AtomicU64::new(0);
    issuer.answer(move |seen| match seen.body.as_str() {
        "grant_type=client_credentials&scope=a+b&client_id=me&client_secret=Zq9%2Fp%40ss%2541%2Bx" => {
            json!({"access_token": format!("t0ken-{}", issued.fetch_add(1, SeqCst)), "expires_in": 3600})
                .to_string()
                .into_response()
        }
        _ => StatusCode::UNAUTHORIZED.into_response(),
    });
    let pipeline = json!({"from": bench.csv(many_rows(40)), "to": {"source": "api"}, "row_retries": 0});
    for valid in ["Bearer t0ken-0", "Bearer t0ken-1"] {
        api.answer(
            move |seen| if seen.header("authorization") == valid { StatusCode::OK } else { StatusCode::UNAUTHORIZED },
        );
        for _ in 0..2 {
            bench.run_spec(RunSpec { threads: 8, ..bench.spec(pipeline.clone()) }).await.unwrap();
        }
        assert_eq!((issuer.accepted().len(), api.accepted().len()), (1, 80));
    }

    api.answer(|seen| (StatusCode::UNAUTHORIZED, seen.header("authorization").to_owned()));
    bench.refuse(pipeline.clone(), &["401 Unauthorized: Bearer ********"]).await;
    issuer.answer(|seen| (StatusCode::BAD_REQUEST, seen.body.clone()));
    bench.refuse(pipeline, &["for a token", "client_secret=********"]).await;
}

#[tokio::test]
async fn a_private_authority_and_a_client_certificate_come_from_their_files() {
    heddle_runner::install_tls();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let (own_key, mut roots) = (KeyPair::generate().unwrap(), rustls::RootCertStore::empty());
    let own = CertificateParams::new(["heddle".to_owned()]).unwrap().signed_by(&own_key, &authority).unwrap();
    roots.add(authority.der().clone()).unwrap();
    let clients = rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.allow_unauthenticated().build().unwrap());
    let config =
        Arc::new(config.with_single_cert(vec![certificate.into()], key.serialize_der().try_into().unwrap()).unwrap());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut stream =
                rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket.unwrap());
            if stream.read(&mut [0; 4096]).is_ok() {
                let id = 1 + u8::from(stream.conn.peer_certificates().is_some());
                _ = write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 8\r\n\r\n{{\"id\":{id}}}");
            }
        }
    });

    let mut bench = Bench::new();
    std::fs::write(bench.path("ca.pem"), authority.pem()).unwrap();
    std::fs::write(bench.path("notes.txt"), "no certificate").unwrap();
    let pipeline = json!({"from": {"source": "api"}});
    bench.source("api", json!({"kind": "http", "url": url, "ca_file": "ca.pem"}));
    bench.run(pipeline.clone()).await;
    assert_eq!(bench.sql("select id from t").await, ["1"]);
    std::fs::write(bench.path("own.pem"), own.pem()).unwrap();
    std::fs::write(bench.path("own.key"), own_key.serialize_pem()).unwrap();
    std::fs::write(bench.path("both.pem"), own_key.serialize_pem() + &own.pem()).unwrap();
    let showing = |certificate, key: Option<&str>| json!({"kind": "http", "url": url, "ca_file": "ca.pem", "client_cert": certificate, "client_key": key});
    for source in [showing("own.pem", Some("own.key")), showing("both.pem", None)] {
        bench.source("api", source);
        bench.run(pipeline.clone()).await;
        assert_eq!(bench.sql("select id from t").await, ["2"]);
    }
    bench.source("api", showing("own.pem", None));
    bench.refuse(pipeline.clone(), &["client_key"]).await;
    for (ca_file, problem) in
        [(None, "certificate"), (Some("notes.txt"), "no PEM certificate"), (Some("gone.pem"), "gone.pem")]
    {
        bench.source("api", json!({"kind": "http", "url": url, "ca_file": ca_file}));
        assert!(!bench.refuse(pipeline.clone(), &[problem]).await.is_transient());
    }
}
