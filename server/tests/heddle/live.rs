//! The WebSocket.

use futures_util::{SinkExt, StreamExt};
use heddle_model::{ElementStatus, Frame, FrameKind, RunStatus};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use crate::support::{FarEnd, Server, StoreKind, TOKEN, until};
use crate::threads::tables;

#[derive(Debug)]
pub struct Feed {
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    frames: u64,
}

pub async fn connect(server: &Server, origin: Option<&str>) -> Result<Feed, Error> {
    let mut request = format!("{}/api/v1/live", server.url.replace("http", "ws")).into_client_request()?;
    request.headers_mut().insert("authorization", format!("Bearer {TOKEN}").parse().unwrap());
    request.headers_mut().extend(origin.map(|origin| (reqwest::header::ORIGIN, origin.parse().unwrap())));
    Ok(Feed { socket: tokio_tungstenite::connect_async(request).await?.0, frames: 0 })
}

impl Feed {
    async fn next_with(&mut self, wanted: impl Fn(&Frame) -> bool) -> Frame {
        let next = async || {
            let frame: Frame =
                serde_json::from_str(self.socket.next().await.unwrap().unwrap().to_text().unwrap()).unwrap();
            assert_eq!((frame.seq, frame.kind == FrameKind::Snapshot), (self.frames, self.frames == 0));
            self.frames += 1;
            Some(frame).filter(&wanted)
        };
        until("a frame", next).await
    }

    async fn watch(&mut self, run: i64) {
        self.socket.send(Message::text(json!({"watch": run}).to_string())).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_is_followed_by_numbered_changes_under_a_base_path() {
    let server = Server::prepare(StoreKind::Sqlite, &["--base-path", "/ops/"]).await.started().await;
    assert!(server.url.ends_with("/ops"));
    let far_end = FarEnd::start().await;
    let mut feed = connect(&server, None).await.unwrap();
    assert_eq!(feed.next_with(|_| true).await.config_version, 0);

    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 3)])).await;
    assert!(feed.next_with(|frame| frame.config_version == 1).await.triggers.contains_key("t"));
    let id = server.start_run("triggers/t").await;
    let started = feed.next_with(|frame| !frame.runs.is_empty()).await;
    assert_eq!((started.sources["a"].holders[0].name.as_str(), started.sources["a"].waiting), ("a_0000", 2));

    feed.watch(id).await;
    let watched = feed.next_with(|frame| frame.watched.is_some()).await;
    let elements = watched.watched.unwrap().elements;
    assert!(watched.runs[0].reason(&elements[2]).unwrap().message.ends_with("held by a_0000"));
    far_end.release(&far_end.holding(1).await[0]);
    let has_success = |frame: &Frame| frame.runs.iter().any(|run| run.elements.succeeded == 1);
    assert_eq!(feed.next_with(has_success).await.watched.unwrap().elements.len(), 2, "only what changed");

    far_end.open();
    let last = feed.next_with(|frame| frame.runs.iter().any(|run| run.status == RunStatus::Succeeded)).await;
    assert!(last.watched.unwrap().elements.iter().all(|element| element.status == ElementStatus::Succeeded));
    server.finish().await;
}
