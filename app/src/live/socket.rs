//! The WebSocket of the live feed, which mends itself.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use heddle_model::{Frame, FrameKind, Watch};
use leptos::prelude::*;
use leptos::task::spawn_local;
use wasm_bindgen::JsCast;
use wasm_bindgen::closure::Closure;
use web_sys::{MessageEvent, WebSocket};

use super::{Connection, Live};
use crate::api;
use crate::session::{self, Access};
use crate::timing::every;

const TICK_MILLIS: u64 = 500;
/// The server sends a heartbeat every 15 s.
const SILENT_TICKS: u32 = 70;
const MAX_RETRY_TICKS: u32 = 8;

struct Feed {
    live: Live,
    socket: RefCell<Option<Socket>>,
    /// Since the last message, or since the socket was opened or lost.
    quiet_ticks: Cell<u32>,
    failures: Cell<u32>,
}

struct Socket {
    inner: WebSocket,
    _on_message: Closure<dyn Fn(MessageEvent)>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.inner.set_onmessage(None);
        _ = self.inner.close();
    }
}

pub(super) fn keep_open(live: Live) {
    let feed = Rc::new(Feed { live, socket: RefCell::new(None), quiet_ticks: Cell::new(0), failures: Cell::new(0) });
    feed.open();
    let watching = feed.clone();
    Effect::watch(move || live.watched.track(), move |_, _, _| watching.send_watch(), false);
    every(TICK_MILLIS, move || feed.tick());
}

impl Feed {
    fn open(self: &Rc<Self>) {
        let origin = location().origin().unwrap_or_default().replacen("http", "ws", 1);
        let feed = self.clone();
        let on_message = Closure::<dyn Fn(MessageEvent)>::new(move |message: MessageEvent| feed.receive(&message));
        let socket = WebSocket::new(&format!("{origin}{}", api::url("live"))).ok().map(|inner| {
            inner.set_onmessage(Some(on_message.as_ref().unchecked_ref()));
            Socket { inner, _on_message: on_message }
        });
        self.socket.replace(socket);
        self.quiet_ticks.set(0);
    }

    fn receive(&self, message: &MessageEvent) {
        let Some(frame) = message.data().as_string().and_then(|text| serde_json::from_str::<Frame>(&text).ok()) else {
            return;
        };
        self.quiet_ticks.set(0);
        self.failures.set(0);
        if frame.kind == FrameKind::Snapshot {
            self.send_watch();
            // The login may have changed while there was no socket to be closed.
            check_login();
        }
        self.live.apply(frame);
    }

    fn send_watch(&self) {
        let watch = Watch { watch: self.live.watched.get_untracked().map(|watched| watched.run) };
        if let (Some(socket), Ok(text)) = (&*self.socket.borrow(), serde_json::to_string(&watch))
            && socket.inner.ready_state() == WebSocket::OPEN
        {
            _ = socket.inner.send_with_str(&text);
        }
    }

    fn tick(self: &Rc<Self>) {
        let quiet = self.quiet_ticks.get().saturating_add(1);
        self.quiet_ticks.set(quiet);
        let state = self.socket.borrow().as_ref().map(|socket| socket.inner.ready_state());
        match state {
            Some(WebSocket::CONNECTING | WebSocket::OPEN) if quiet < SILENT_TICKS => {}
            Some(_) => self.lose(),
            None if quiet < self.failures.get().min(MAX_RETRY_TICKS) => {}
            None if untrack(session::access) == Access::Expired => {}
            None => self.open(),
        }
    }

    fn lose(&self) {
        self.socket.take();
        self.quiet_ticks.set(0);
        self.failures.set(self.failures.get().saturating_add(1));
        self.live.connection.set(Connection::Lost);
        // A refused WebSocket does not say why, but a request does if the login has ended.
        check_login();
    }
}

fn check_login() {
    spawn_local(async { drop(api::session().await.map(session::opened)) });
}
