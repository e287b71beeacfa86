//! The checks that every connector passes, against OpenSSH.

use heddle_conformance::{FileServer, FileServerKind, Rig, SECRET};
use serde_json::{Value, json};

fn rig(source: Value) -> Rig {
    Rig::new(&*heddle_sftp::connector(), source)
}

#[tokio::test]
async fn it_is_a_place_for_files() {
    FileServer::start(FileServerKind::OpenSsh).await.conforms(&*heddle_sftp::connector()).await;
}

#[tokio::test]
async fn so_is_a_server_that_cannot_rename_onto_a_file() {
    let server = FileServer::start(FileServerKind::PlainSftp).await;
    server.conforms(&*heddle_sftp::connector()).await;
    assert!(server.names().await.iter().all(|name| !name.contains("heddle-old") && !name.contains("heddle-draft")));
    // As after a crash between the two renames.
    server.put(".in.jsonl.heddle-old", heddle_conformance::JSON_LINES.join("\n")).await;
    rig(server.source()).reads_exactly_within_its_limit(json!({"file": "in.jsonl"})).await;
}

#[tokio::test]
async fn a_server_is_told_nothing_unless_one_of_its_keys_is_known() {
    let server = FileServer::start(FileServerKind::OpenSsh).await;
    let with_key = |key: Value| {
        let mut source = server.source();
        source["host_key"] = key;
        rig(source)
    };
    for (key, said) in [(Value::Null, "is not known"), (json!(server.fingerprint("id")), "may be another machine")] {
        let error = with_key(key).test().await.unwrap_err();
        assert!(error.message.contains(said) && error.message.contains(&server.fingerprint("host")), "{error}");
        assert!(!error.is_transient() && !std::fs::read_to_string(server.path("log")).unwrap().contains("nobody"));
    }
    with_key(json!(server.fingerprint("second_host"))).test().await.unwrap();
}

#[tokio::test]
async fn a_password_logs_in_and_a_wrong_one_is_named() {
    let server = FileServer::start(FileServerKind::Minio).await;
    server.put("in.jsonl", heddle_conformance::JSON_LINES.join("\n")).await;
    rig(server.source_with_password(SECRET)).reads_exactly_within_its_limit(json!({"file": "*.jsonl"})).await;
    let error = rig(server.source_with_password(&format!("{SECRET}-wrong"))).hides_its_secret().await;
    assert!(error.message.contains("refuses the login") && !error.is_transient(), "{error}");
}
