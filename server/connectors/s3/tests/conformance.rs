//! The checks that every connector passes, against MinIO.

use heddle_conformance::{FileServer, FileServerKind, Rig, SECRET};
use serde_json::json;

#[tokio::test]
async fn it_is_a_place_for_files() {
    FileServer::start(FileServerKind::Minio).await.conforms(&*heddle_s3::connector()).await;
}

#[tokio::test]
async fn wrong_keys_and_a_wrong_bucket_are_named() {
    let server = FileServer::start(FileServerKind::Minio).await;
    for (key, value, said) in [
        ("/auth/secret", format!("{SECRET}-wrong"), "SignatureDoesNotMatch"),
        ("/auth/id", "somebody".to_owned(), "InvalidAccessKeyId"),
        ("/url", "s3://pond".to_owned(), "NoSuchBucket"),
    ] {
        let mut source = server.source();
        *source.pointer_mut(key).unwrap() = json!(value);
        let error = Rig::new(&*heddle_s3::connector(), source).hides_its_secret().await;
        assert!(error.message.contains(said) && !error.is_transient() && error.source_fault.is_some(), "{error:?}");
    }
}
