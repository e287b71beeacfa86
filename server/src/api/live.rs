//! The live feed.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::response::Response;
use heddle_model::{BulkQueue, Frame, FrameKind, RunId, Scope, Watch, Watched};
use tokio::time::{Instant, interval_at, sleep, timeout};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Api, ApiError, Result, Shared, State};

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
    Json(Frame { datain, ..api.runtime.board.borrow().frame(0) })
}

/// A WebSocket that sends a snapshot and then numbered changes. Send `{"watch": RUN}` for that run's elements too.
#[utoipa::path(get, path = "/live", tag = "runs", responses((status = 101, body = Frame)))]
async fn live(
    api: State,
    headers: HeaderMap,
    upgrade: std::result::Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let upgrade = upgrade.map_err(|no| ApiError::new(no.status(), no.body_text()))?;
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        api.while_admitted(|| api.admit(&headers, Scope::Read), feed(&api, socket)).await
    }))
}

/// Ends when the client goes, falls behind or talks nonsense.
async fn feed(api: &Api, mut socket: WebSocket) -> Option<()> {
    let (mut board, mut client) = (api.runtime.board.clone(), Client::default());
    let mut queue = api.topology.queue();
    let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    loop {
        board.mark_unchanged();
        queue.mark_unchanged();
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
            changed = board.changed() => changed.ok()?,
            changed = queue.changed() => changed.ok()?,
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
        let (mut frame, mut from_store) = self.read_board(api);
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
        (frame.seq, frame.kind) = (self.frames, if self.frames == 0 { FrameKind::Snapshot } else { FrameKind::Change });
        self.frames += 1;
        Ok(frame)
    }

    /// What is new on the board, and the runs that have ended and left it before this client could be told.
    fn read_board(&mut self, api: &Api) -> (Frame, BTreeSet<RunId>) {
        let board = api.runtime.board.borrow();
        let mut frame = board.frame(self.seen);
        let seen_elements = if self.has_watched == Has::Latest { self.seen } else { 0 };
        if let Some(run) = self.watched
            && let Some(elements) = board.changed_elements(run, seen_elements)
        {
            frame.watched = Some(Watched { run, elements: elements.cloned().collect() });
            if frame.runs.iter().all(|sent| sent.id != run) && self.has_watched != Has::Latest {
                frame.runs.extend(board.run(run).cloned());
            }
            self.has_watched = Has::Latest;
        }
        let missed = self.under_way.iter().copied().filter(|id| board.run(*id).is_none()).collect();
        self.under_way = board.runs_under_way().map(|run| run.id).collect();
        self.seen = board.version;
        (frame, missed)
    }
}
