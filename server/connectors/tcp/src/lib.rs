//! Lines over TCP. Nothing acknowledges them, so all that a full queue can do is stop reading.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use heddle_connector::{
    BATCH_EVENTS, Condition, Connection, Event, Listener, ListenerContext, RowSource, Surroundings, bind,
};
use heddle_model::connectors::listener;
use heddle_model::{Format, MAX_EVENT_BYTES, Origin};
use heddle_rows::Result;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::{JoinSet, unconstrained};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 10_000;
const READ_BYTES: usize = 16 << 10;
/// How many lines longer than one read may be held at once, which bounds the memory of many connections.
const MAX_LONG_LINES: usize = 32;
const LONG_LINE_SILENCE: Duration = Duration::from_secs(30);
const READS_AHEAD: usize = 16;
/// After a stop, what has arrived already is still taken, for so long and while there is room.
const LAST_LINES: Duration = Duration::from_millis(500);

/// One for each connection of all listeners. The rest of the process's open files are left to the store, the API and
/// the destinations, without which no line could be kept.
static OPEN_FILES: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as usize;
    Semaphore::new(limit - (limit / 4).max(256).min(limit / 2))
});

#[derive(Clone)]
struct Reader {
    format: Option<Format>,
    lines: mpsc::Sender<Vec<Event>>,
    long_lines: Arc<Semaphore>,
    stop: CancellationToken,
}

pub fn connection() -> Arc<dyn Connection> {
    Arc::new(Tcp)
}

struct Tcp;

impl Connection for Tcp {
    fn source(self: Arc<Self>, from: &Origin, _: Surroundings<'_>) -> Result<RowSource> {
        let address = from.listen_address().unwrap_or_default().0.to_owned();
        Ok(RowSource::Events(Box::new(Port { address, format: from.keys::<listener::Origin>().events.format })))
    }
}

struct Port {
    address: String,
    format: Option<Format>,
}

#[async_trait]
impl Listener for Port {
    async fn listen(&self, _: &str, _: Option<String>, listening: &ListenerContext) -> Result<()> {
        let (listener, format) = (bind(&self.address).await?, self.format);
        listening.intake.report(Condition::Listening(Some(listener.local_addr()?.to_string())));
        let (lines, read) = mpsc::channel(READS_AHEAD);
        let stop = listening.context.stop.child_token();
        let reader = Reader { format, lines, long_lines: Semaphore::new(MAX_LONG_LINES).into(), stop: stop.clone() };
        let store = async {
            let _stop_with_it = stop.drop_guard();
            store(read, listening).await
        };
        tokio::join!(accept(listener, reader, listening), store).1
    }
}

/// The next connection, once a file may be opened for it. Until then its sender waits in the kernel's backlog.
async fn next_sender(
    listener: &TcpListener,
    listening: &ListenerContext,
) -> Option<(TcpStream, SemaphorePermit<'static>)> {
    let mut permit = std::pin::pin!(OPEN_FILES.acquire());
    let permit = match timeout(Duration::from_secs(1), &mut permit).await {
        Ok(permit) => permit,
        Err(_) => {
            let why = "new senders wait, since the limit on open files is reached; raise it with `ulimit -Hn`";
            listening.intake.report(Condition::Down(why.to_owned()));
            let permit = permit.await;
            let address = listener.local_addr().ok().map(|address| address.to_string());
            listening.intake.report(Condition::Listening(address));
            permit
        }
    };
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return Some((stream, permit.ok()?)),
            // Such as a lack of memory, which passes.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn accept(listener: TcpListener, reader: Reader, listening: &ListenerContext) {
    let mut connections = JoinSet::new();
    let accept_all = async {
        while let Some((stream, permit)) = next_sender(&listener, listening).await {
            connections.spawn(reader.clone().read(stream).map(move |_| drop(permit)));
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
        }
    };
    reader.stop.run_until_cancelled(accept_all).await;
    drop(listener);
    _ = timeout(LAST_LINES, connections.join_all()).await;
}

/// Ends when every connection has.
async fn store(mut read: mpsc::Receiver<Vec<Event>>, listening: &ListenerContext) -> Result<()> {
    let mut waiting = VecDeque::new();
    loop {
        if waiting.is_empty() {
            let Some(events) = read.recv().await else { return Ok(()) };
            waiting.extend(events);
        }
        let room = match listening.room().await {
            Ok(room) => room,
            Err(stopped) => unconstrained(listening.intake.room()).now_or_never().ok_or(stopped)?,
        };
        for _ in 0..READS_AHEAD {
            if waiting.len() < BATCH_EVENTS {
                waiting.extend(read.try_recv().unwrap_or_default());
            }
        }
        listening.store(waiting.drain(..room.min(waiting.len())).collect(), None).await?;
    }
}

impl Reader {
    async fn read(self, stream: TcpStream) -> Option<()> {
        let (mut line, mut is_skipping, mut long_line) = (Vec::new(), false, None);
        loop {
            let readable = async {
                if line.len() > READ_BYTES && long_line.is_none() {
                    long_line = self.long_lines.acquire().await.ok();
                }
                let longest_wait = if long_line.is_some() { LONG_LINE_SILENCE } else { Duration::MAX };
                timeout(longest_wait, stream.readable()).await.is_ok()
            };
            let is_stopping = match self.stop.run_until_cancelled(readable).await {
                Some(false) => {
                    let flaw = format!("its sender fell silent for {} s in a long line", LONG_LINE_SILENCE.as_secs());
                    return self.lines.send(vec![Event::flawed(&line, "", &flaw)]).await.ok();
                }
                waited => waited.is_none(),
            };
            let mut bytes = Vec::with_capacity(READ_BYTES);
            match stream.try_read_buf(&mut bytes) {
                // The last line needs no line break.
                Ok(0) => return self.lines.send(Event::of_message(&line, "", self.format)).await.ok(),
                Ok(_) => {}
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock && !is_stopping => continue,
                Err(_) => return None,
            }
            let mut events = Vec::new();
            for part in bytes.split_inclusive(|byte| *byte == b'\n') {
                let whole = part.strip_suffix(b"\n");
                if !is_skipping {
                    line.extend_from_slice(whole.unwrap_or(part));
                }
                let is_long = line.len() > MAX_EVENT_BYTES;
                if whole.is_some() || is_long {
                    events.extend(Event::of_message(&std::mem::take(&mut line), "", self.format));
                    is_skipping = whole.is_none();
                }
            }
            drop(bytes);
            if !events.is_empty() {
                self.lines.send(events).await.ok()?;
            }
            long_line.take_if(|_| line.len() <= READ_BYTES);
        }
    }
}
