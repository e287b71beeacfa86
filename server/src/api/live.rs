//! The live feed.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use heddle_model::{BulkQueue, Frame, FrameKind, RunId, Session, Watch, Watched};
use tokio::time::{Instant, interval_at, sleep, timeout};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Api, ApiError, Result, Shared, State};
use crate::trouble::Board;

/// Changes within this time go out as one frame.
const FRAME_INTERVAL: Duration = Duration::from_millis(80);
const HEARTBEAT: Duration = Duration::from_secs(15);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_MESSAGE_BYTES: usize = 1_024;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(live)).routes(routes!(status))
}

/// What the live feed's snapshot holds: runs, triggers and sources as they are now.
#[utoipa::path(get, path = "/status", tag = "runs", responses((status = 200, body = Frame)))]
async fn status(api: State) -> Json<Frame> {
    let datain = Some(api.topology.queue().borrow().clone());
    let mut frame = Frame { datain, ..api.runtime.live_state.borrow().frame(0) };
    api.troubles.board().add_to(&mut frame, &Board::default());
    Json(frame)
}

/// A WebSocket that sends a snapshot and then numbered changes. Send `{"watch": RUN}` for that run's elements too.
#[utoipa::path(get, path = "/live", tag = "runs", responses((status = 101, body = Frame)))]
async fn live(
    api: State,
    Extension(caller): Extension<Session>,
    headers: HeaderMap,
    upgrade: std::result::Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let upgrade = upgrade.map_err(|no| ApiError::new(no.status(), no.body_text()))?;
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        // The end of the feed is how an open app learns that its user's role has changed.
        let is_unchanged = || async {
            let changed = ApiError::new(StatusCode::FORBIDDEN, "The caller's role has changed");
            (api.caller(&headers).await? == caller).then_some(()).ok_or(changed)
        };
        api.while_admitted(is_unchanged, feed(&api, socket)).await
    }))
}

/// Ends when the client goes, falls behind or talks nonsense.
async fn feed(api: &Api, mut socket: WebSocket) -> Option<()> {
    let (mut live_state, mut client) = (api.runtime.live_state.clone(), Client::default());
    let (mut queue, mut troubles) = (api.topology.queue(), api.troubles.subscribe());
    let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    loop {
        live_state.mark_unchanged();
        queue.mark_unchanged();
        troubles.mark_unchanged();
        let frame = serde_json::to_string(&client.next_frame(api).await.ok()?).ok()?;
        timeout(SEND_TIMEOUT, socket.send(Message::text(frame))).await.ok()?.ok()?;
        sleep(FRAME_INTERVAL).await;
        tokio::select! {
            biased;
            _ = heartbeat.tick() => {}
            message = socket.recv() => {
                if let Message::Text(text) = message?.ok()? {
                    (client.watched, client.has_watched) = (serde_json::from_str::<Watch>(&text).ok()?.watch, Has::Nothing);
                }
            }
            changed = live_state.changed() => changed.ok()?,
            changed = queue.changed() => changed.ok()?,
            changed = troubles.changed() => changed.ok()?,
        }
    }
}

/// What one client has been told.
#[derive(Default)]
struct Client {
    frames: u64,
    seen: u64,
    under_way: BTreeSet<RunId>,
    watched: Option<RunId>,
    has_watched: Has,
    datain: Option<BulkQueue>,
    board: Board,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Has {
    #[default]
    Nothing,
    /// All elements as of `seen`.
    Latest,
    /// All elements of a run that has ended.
    Final,
}

impl Client {
    async fn next_frame(&mut self, api: &Api) -> Result<Frame> {
        let (mut frame, mut from_store) = self.read_live_state(api);
        if let Some(run) = self.watched.filter(|_| frame.watched.is_none() && self.has_watched != Has::Final) {
            frame.watched = Some(Watched { run, elements: api.store.all_elements(run).await? });
            self.has_watched = Has::Final;
            from_store.insert(run);
        }
        frame.watched = frame.watched.filter(|watched| !watched.elements.is_empty());
        frame.runs.retain(|run| !from_store.contains(&run.id));
        for id in from_store {
            frame.runs.extend(api.run(id).await.ok());
        }
        let queue = api.topology.queue().borrow().clone();
        frame.datain = (self.datain.replace(queue.clone()).as_ref() != Some(&queue)).then_some(queue);
        let before = std::mem::replace(&mut self.board, api.troubles.board());
        self.board.add_to(&mut frame, &before);
        (frame.seq, frame.kind) = (self.frames, if self.frames == 0 { FrameKind::Snapshot } else { FrameKind::Change });
        self.frames += 1;
        Ok(frame)
    }

    /// What is new on the live state, and the runs that have ended and left it before this client could be told.
    fn read_live_state(&mut self, api: &Api) -> (Frame, BTreeSet<RunId>) {
        let live_state = api.runtime.live_state.borrow();
        let mut frame = live_state.frame(self.seen);
        let seen_elements = if self.has_watched == Has::Latest { self.seen } else { 0 };
        if let Some(run) = self.watched
            && let Some(elements) = live_state.changed_elements(run, seen_elements)
        {
            frame.watched = Some(Watched { run, elements: elements.map(|(_, element)| element.clone()).collect() });
            if frame.runs.iter().all(|sent| sent.id != run) && self.has_watched != Has::Latest {
                frame.runs.extend(live_state.run(run).cloned());
            }
            self.has_watched = Has::Latest;
        }
        let missed = self.under_way.iter().copied().filter(|id| live_state.run(*id).is_none()).collect();
        self.under_way = live_state.runs_under_way().map(|run| run.id).collect();
        self.seen = live_state.version;
        (frame, missed)
    }
}
