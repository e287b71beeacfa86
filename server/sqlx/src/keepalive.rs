//! Notices that a connection has gone silent, without cutting short a query that is only slow.
//!
//! TCP keep-alives notice a lost host or route, and keep a firewall from forgetting the connection. They cannot see past
//! a proxy that still acknowledges them, so the server is also asked about a session that has been quiet for a while.

use std::future::poll_fn;
use std::os::fd::RawFd;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use heddle_rows::{Cause, Error, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::time::sleep;

/// So many checks in a row must find the same.
const CHECKS: u32 = 3;

/// What a second connection finds out about a quiet session.
#[derive(PartialEq)]
pub enum Finding {
    /// It is at work, or the server does not tell.
    Nothing,
    Unreachable,
    Gone,
    /// It waits for Heddle, which waits for it. The text changes whenever the session moves on.
    Waiting(String),
}

/// Turns on keep-alives for this process's connections to a port. The driver neither does so nor shows its socket, which
/// is therefore looked for among the open files. They are never duplicated, since closing a copy drops SQLite's locks.
pub(crate) fn enable_for(port: u16, period: Duration) {
    let Ok(files) = std::fs::read_dir("/dev/fd") else { return };
    for number in files.filter_map(|file| file.ok()?.file_name().to_str()?.parse::<RawFd>().ok()) {
        let socket = SockRef::from(&number);
        let peer = socket.peer_addr().ok().and_then(|peer| peer.as_socket());
        if peer.is_some_and(|peer| peer.port() == port) && socket.keepalive().is_ok_and(|is_on| !is_on) {
            _ = socket
                .set_tcp_keepalive(&TcpKeepalive::new().with_time(period).with_interval(period).with_retries(CHECKS));
        }
    }
}

/// Fails the work if nothing wakes it any more, and `check` says that nothing will. Work that waits for something other
/// than its connection must do so through [`heddle_connector::with_heartbeat`].
pub(crate) async fn watch<T, F: Future<Output = Finding>>(
    work: impl Future<Output = Result<T>>,
    period: Duration,
    check: impl Fn() -> F,
) -> Result<T> {
    let (mut work, has_moved) = (pin!(work), AtomicBool::new(false));
    // The set polls the work only when the work itself was woken, and not with each timer of this task.
    let mut alone = FuturesUnordered::from_iter([poll_fn(|task| {
        has_moved.store(true, Relaxed);
        work.as_mut().poll(task)
    })]);
    let silence = async {
        let (mut last, mut times) = (Finding::Nothing, 0);
        while times < CHECKS {
            sleep(period).await;
            let found = if has_moved.swap(false, Relaxed) { Finding::Nothing } else { Box::pin(check()).await };
            times = match found {
                Finding::Nothing => 0,
                _ if has_moved.load(Relaxed) => 0,
                _ if found == last => times + 1,
                _ => 1,
            };
            last = found;
        }
        match last {
            Finding::Unreachable => "the server cannot be reached any more",
            Finding::Gone => "the server no longer has its session",
            Finding::Waiting(_) | Finding::Nothing => "nothing gets through, although the server is up",
        }
    };
    tokio::select! {
        biased;
        Some(outcome) = alone.next() => outcome,
        reason = silence => Err(Error::of(Cause::Network, format!("the connection has gone silent: {reason}"))),
    }
}
