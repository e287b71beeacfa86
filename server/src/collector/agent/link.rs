//! One connection to the server, as running work uses it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use heddle_engine::Epoch;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::CancellationToken;

use super::Agent;
use crate::collector::protocol::{Answer, Call, PartHeader, Up};
use crate::lock;

#[derive(Clone)]
pub(super) enum Contact {
    Up(Arc<Link>),
    LostAt(Instant),
}

pub(super) struct Link {
    /// Whoever sends here waits for room.
    queue: mpsc::Sender<Message>,
    /// What is sent here is dropped if there is none.
    notes: mpsc::Sender<Message>,
    last_call: AtomicU64,
    calls: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    pub closed: CancellationToken,
}

pub(super) fn text(message: &Up) -> Message {
    Message::text(json!(message).to_string())
}

impl Link {
    /// With the queue and the notes, which are to be written to the socket.
    pub fn new() -> (Arc<Self>, mpsc::Receiver<Message>, mpsc::Receiver<Message>) {
        // Notes that find no room are dropped, and a command may print all of its lines at once.
        let most_notes = 2 * heddle_runner::MAX_OUTPUT_LINES as usize;
        let ((queue, queued), (notes, noted)) = (mpsc::channel(4), mpsc::channel(most_notes));
        let (last_call, calls, closed) = Default::default();
        (Arc::new(Self { queue, notes, last_call, calls, closed }), queued, noted)
    }

    /// Like the others, it gives `None` once the connection has ended.
    pub async fn send(&self, message: &Up) -> Option<()> {
        self.queue.send(text(message)).await.ok()
    }

    pub async fn send_part(&self, header: PartHeader, part: &[u8]) -> Option<()> {
        self.queue.send(Message::binary([format!("{}\n", json!(header)).as_bytes(), part].concat())).await.ok()
    }

    pub async fn call(&self, epoch: Epoch, call: Call) -> Option<Answer> {
        self.ask(|id| Up::Call { id, epoch, call }).await
    }

    /// Sends a message with a new ID, and waits for the answer that has it.
    pub async fn ask(&self, message: impl FnOnce(u64) -> Up) -> Option<Answer> {
        let (id, (reply, answer)) = (self.last_call.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        lock(&self.calls).insert(id, reply);
        self.send(&message(id)).await?;
        self.closed.run_until_cancelled(answer).await?.ok()
    }

    pub fn answered(&self, id: u64, answer: Answer) {
        if let Some(reply) = lock(&self.calls).remove(&id) {
            _ = reply.send(answer);
        }
    }
}

impl Agent {
    /// Waits until there is a connection.
    pub(super) async fn link(&self) -> Arc<Link> {
        let mut contact = self.contact.subscribe();
        loop {
            if let Contact::Up(link) = &*contact.borrow_and_update()
                && !link.queue.is_closed()
            {
                return link.clone();
            }
            _ = contact.changed().await;
        }
    }

    /// For what may be lost.
    pub(super) fn note(&self, message: &Up) {
        if let Contact::Up(link) = &*self.contact.borrow() {
            _ = link.notes.try_send(text(message));
        }
    }
}
