//! The checks that every connector passes.

use heddle_conformance::{JSON_LINES, Rig};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

#[tokio::test]
async fn it_listens_exactly_and_stops() {
    let send = async |address: Option<String>| {
        TcpStream::connect(address.unwrap()).await.unwrap().write_all(JSON_LINES.join("\n").as_bytes()).await.unwrap();
    };
    Rig::built_in(heddle_tcp::connection()).listens_exactly(json!({"listen": "127.0.0.1:0"}), false, send).await;
}
