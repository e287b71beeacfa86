//! Which process is each collector. Two under one name would both run its work.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use super::previews::Errand;
use crate::lock;

#[derive(Default)]
pub struct Hub(Mutex<HashMap<String, Seat>>);

struct Seat {
    identity: String,
    heard_at: Instant,
    /// Closed once its connection has ended. Sending ends that, for this reason.
    dismissal: watch::Sender<String>,
    /// Nothing for a collector that makes no previews.
    errands: Option<mpsc::Sender<Errand>>,
}

pub(super) struct Refusal {
    pub message: String,
    pub retry: bool,
}

impl Hub {
    /// A collector that returns takes over from its last connection, which may not know yet that it is dead.
    pub(super) fn admit(
        &self,
        name: &str,
        identity: String,
        errands: Option<mpsc::Sender<Errand>>,
        timeout: Duration,
    ) -> Result<watch::Receiver<String>, Refusal> {
        let mut seats = lock(&self.0);
        if let Some(seat) = seats.get(name) {
            let (is_connected, silence) = (!seat.dismissal.is_closed(), seat.heard_at.elapsed());
            if seat.identity != identity && silence < timeout {
                let message = match is_connected {
                    true => format!("a collector named `{name}` is already connected; give this one another --name"),
                    false => format!(
                        "another collector named `{name}` was connected until a moment ago, and may still be working; \
                         this one is let in once that has been silent for {} s",
                        timeout.as_secs()
                    ),
                };
                return Err(Refusal { message, retry: !is_connected });
            }
            _ = seat.dismissal.send(format!("another process has connected as the collector `{name}`"));
        }
        let (dismissal, dismissed) = watch::channel(String::new());
        seats.insert(name.to_owned(), Seat { identity, heard_at: Instant::now(), dismissal, errands });
        Ok(dismissed)
    }

    /// Nothing unless it is connected.
    pub(super) fn errands(&self, name: &str) -> Option<Option<mpsc::Sender<Errand>>> {
        lock(&self.0).get(name).filter(|seat| !seat.dismissal.is_closed()).map(|seat| seat.errands.clone())
    }

    pub(super) fn heard(&self, name: &str) {
        if let Some(seat) = lock(&self.0).get_mut(name) {
            seat.heard_at = Instant::now();
        }
    }

    /// It has stopped all of its work, so its name is free at once.
    pub(super) fn vacate(&self, name: &str) {
        lock(&self.0).remove(name);
    }

    pub fn dismiss(&self, name: &str, why: &str) {
        if let Some(seat) = lock(&self.0).get(name) {
            _ = seat.dismissal.send(why.to_owned());
        }
    }
}
