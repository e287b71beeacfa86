//! The connections to one source. The thread manager bounds how many are in use, and none is opened while one is idle,
//! so there are never more than the source's Max Threads and the one control connection.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use heddle_rows::lock;
use sqlx::Connection;
use tokio::time::{Instant, sleep, timeout};

use crate::endpoint::Endpoint;

const IDLE: Duration = Duration::from_secs(10);
/// For a source with a limit, which may be lowered, and whose threads may be used on another machine next.
const IDLE_WITH_LIMIT: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// With the time at which it is closed.
type Idle<C> = (C, Instant);

/// A source's name, and where it points.
type Key = (String, Arc<Endpoint>);

pub(crate) struct Pools<C>(Mutex<HashMap<Key, Arc<Pool<C>>>>);

pub(crate) struct Pool<C> {
    state: Mutex<State<C>>,
    /// The place of the server that was reached last, among the endpoint's.
    pub candidate: AtomicUsize,
    /// The source has been loaded, so its new connections are those that a load needs.
    pub takes_loads: AtomicBool,
    /// Held by whoever uses the control connection.
    pub control_turn: tokio::sync::Mutex<()>,
    /// How many more attempts are made to end the sessions that an earlier process has left.
    pub sweeps_left: tokio::sync::Mutex<u8>,
}

struct State<C> {
    /// The latest last.
    idle: Vec<Idle<C>>,
    /// It is kept from one health check to the next.
    control: Option<Idle<C>>,
    /// How many are in use for work, and when one last ceased to be.
    lent: u32,
    returned_at: Option<Instant>,
    is_watched: bool,
}

/// Counts a connection as in use for work.
pub(crate) struct Lent<'a, C>(&'a Pool<C>);

impl<C> Drop for Lent<'_, C> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        (state.lent, state.returned_at) = (state.lent - 1, Some(Instant::now()));
    }
}

impl<C> Default for Pools<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<C: Connection + 'static> Pools<C> {
    pub fn of(&self, source: &str, endpoint: &Arc<Endpoint>) -> Arc<Pool<C>> {
        let new = || {
            let state = State { idle: Vec::new(), control: None, lent: 0, returned_at: None, is_watched: false };
            Arc::new(Pool {
                state: state.into(),
                candidate: AtomicUsize::default(),
                takes_loads: false.into(),
                control_turn: Default::default(),
                sweeps_left: 3.into(),
            })
        };
        lock(&self.0).entry((source.to_owned(), endpoint.clone())).or_insert_with(new).clone()
    }

    pub async fn close(&self) {
        let pools = Vec::from_iter(lock(&self.0).values().cloned());
        for pool in pools {
            pool.close_idle(|_| true).await;
        }
    }
}

impl<C: Connection + 'static> Pool<C> {
    pub fn take(&self) -> Option<C> {
        lock(&self.state).idle.pop().map(|(connection, _)| connection)
    }

    pub fn take_control(&self) -> Option<C> {
        lock(&self.state).control.take().map(|(connection, _)| connection)
    }

    pub fn lend(&self) -> Lent<'_, C> {
        lock(&self.state).lent += 1;
        Lent(self)
    }

    /// How many are in use for work, and when one last ceased to be.
    pub fn usage(&self) -> (u32, Option<Instant>) {
        let state = lock(&self.state);
        (state.lent, state.returned_at)
    }

    pub fn give_back(self: &Arc<Self>, connection: C, has_limit: bool) {
        let until = Instant::now() + if has_limit { IDLE_WITH_LIMIT } else { IDLE };
        self.keep(|state| state.idle.push((connection, until)));
    }

    pub fn give_back_control(self: &Arc<Self>, connection: C) {
        self.keep(|state| state.control = Some((connection, Instant::now() + IDLE)));
    }

    fn keep(self: &Arc<Self>, put: impl FnOnce(&mut State<C>)) {
        let mut state = lock(&self.state);
        put(&mut state);
        if !std::mem::replace(&mut state.is_watched, true) {
            tokio::spawn(Self::close_when_idle(Arc::downgrade(self)));
        }
    }

    pub fn forget(&self) {
        let mut state = lock(&self.state);
        (state.idle, state.control) = (Vec::new(), None);
    }

    async fn close_when_idle(pool: Weak<Self>) {
        loop {
            sleep(IDLE_WITH_LIMIT / 2).await;
            let Some(pool) = pool.upgrade() else { return };
            pool.close_idle(|until| until <= Instant::now()).await;
            let mut state = lock(&pool.state);
            state.is_watched = !state.idle.is_empty() || state.control.is_some();
            if !state.is_watched {
                return;
            }
        }
    }

    async fn close_idle(&self, is_due: impl Fn(Instant) -> bool) {
        let due: Vec<_> = {
            let state = &mut *lock(&self.state);
            let control = state.control.take_if(|(_, until)| is_due(*until));
            state.idle.extract_if(.., |(_, until)| is_due(*until)).chain(control).collect()
        };
        for (connection, _) in due {
            _ = timeout(CLOSE_TIMEOUT, connection.close()).await;
        }
    }
}
