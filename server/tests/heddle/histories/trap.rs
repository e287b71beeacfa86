//! Holds a message at a chosen point of the commit protocol, until the test has struck its blow.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::model::Row;
use super::plan::{Blow, Fault, Point};

#[derive(Clone, Copy, Debug)]
enum State {
    Idle,
    Armed(Fault),
    Sprung,
}

#[derive(Clone)]
pub struct Trap(watch::Sender<State>);

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

impl Trap {
    pub fn new() -> Self {
        Self(watch::Sender::new(State::Idle))
    }

    pub fn arm(&self, fault: Fault) {
        self.0.send_replace(State::Armed(fault));
    }

    /// Also cuts the connection on which it has sprung.
    pub fn release(&self) {
        self.0.send_replace(State::Idle);
    }

    pub fn has_sprung(&self) -> bool {
        matches!(*self.0.borrow(), State::Sprung)
    }

    /// Tells it of one more such point. Returns the fault if this is the one.
    pub fn passes(&self, here: impl Fn(u32) -> Point) -> Option<Fault> {
        let mut sprung = None;
        self.0.send_modify(|state| {
            let State::Armed(fault) = state else { return };
            let left = match fault.point {
                Point::Message(left) | Point::Part(left) | Point::Answer(left) | Point::Look(left) => left,
                Point::BeforeCommit | Point::AfterCommit => 0,
            };
            match left {
                _ if here(left) != fault.point => {}
                0 => (sprung, *state) = (Some(*fault), State::Sprung),
                _ => fault.point = here(left - 1),
            }
        });
        sprung
    }

    fn awaits(&self, point: Point) -> bool {
        matches!(*self.0.borrow(), State::Armed(fault) if fault.point == point)
    }

    async fn released(&self) {
        self.0.subscribe().wait_for(|state| !matches!(state, State::Sprung)).await.unwrap();
    }

    /// Relays to whatever address `target` holds, and returns its own.
    pub async fn relay(&self, target: Arc<Mutex<String>>, to_database: bool) -> (String, tokio::task::AbortHandle) {
        let (listener, trap) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.clone());
        let address = listener.local_addr().unwrap().to_string();
        let accepting = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let target = target.lock().unwrap().clone();
                tokio::spawn(trap.clone().carry(near, target, to_database));
            }
        });
        (address, accepting.abort_handle())
    }

    async fn carry(self, mut near: TcpStream, target: String, to_database: bool) -> std::io::Result<()> {
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let (mut has_written, mut is_committing) = (false, false);
        loop {
            tokio::select! {
                length = near.read(&mut up) => {
                    let bytes = &up[..length?];
                    has_written |= has(bytes, "INSERT") || has(bytes, "LOAD DATA") || has(bytes, "COPY");
                    let commits = to_database && (has(bytes, "COMMIT\0") || has(bytes, "COMMIT;")) && std::mem::take(&mut has_written);
                    is_committing = commits && self.awaits(Point::AfterCommit);
                    if bytes.is_empty() {
                        return Ok(());
                    } else if has(bytes, "signature") && self.passes(Point::Part).is_some()
                        || to_database && self.passes(Point::Message).is_some() || commits && self.passes(|_| Point::BeforeCommit).is_some() {
                        break;
                    }
                    far.write_all(bytes).await?;
                }
                length = far.read(&mut down) => {
                    let bytes = &down[..length?];
                    let is_answer = !to_database && has(bytes, r#""answer":"done""#);
                    if bytes.is_empty() {
                        return Ok(());
                    } else if is_committing && self.passes(|_| Point::AfterCommit).is_some() || is_answer && self.passes(Point::Answer).is_some() {
                        break;
                    }
                    near.write_all(bytes).await?;
                }
            }
        }
        self.released().await;
        Ok(())
    }
}

/// An API that takes each idempotency key once, as one must that is to get each row once.
#[derive(Clone, Default)]
pub struct Api(Arc<Mutex<BTreeMap<String, Row>>>);

impl Api {
    pub async fn serve(&self, trap: Trap) -> String {
        let taken = self.0.clone();
        let take = async move |headers: HeaderMap, Json(row): Json<Value>| {
            let fault = trap.passes(Point::Message);
            let is_refused = fault.is_some_and(|fault| fault.blow == Blow::Refuse);
            if !is_refused {
                let (key, row) = (headers["idempotency-key"].to_str().unwrap().to_owned(), Row::of_json(&row));
                assert_eq!(*taken.lock().unwrap().entry(key).or_insert(row), row, "two rows share a key");
            }
            if fault.is_none() {
                return StatusCode::OK;
            }
            trap.released().await;
            if is_refused { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::BAD_GATEWAY }
        };
        crate::support::serve(Router::new().fallback(take)).await
    }

    pub fn rows(&self) -> Vec<Row> {
        self.0.lock().unwrap().values().copied().collect()
    }
}

impl Row {
    pub fn of_json(row: &Value) -> Self {
        let [id, version, batch] = ["id", "version", "batch"].map(|name| row[name].as_i64().unwrap());
        Self { id, version, batch }
    }
}
