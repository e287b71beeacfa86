//! The audit log: reading it, and recording what callers do. A change of the configuration is recorded where it is
//! stored, in the same transaction.

use axum::Json;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use heddle_model::{AuditEntry, Kind, Page, Session};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Paging, Query};
use super::{Api, Result, Shared, State};
use crate::now;
use crate::store::topology::ci_number;
use crate::store::{AuditFilter, CursorKey};

const MAX_NAME_CHARS: usize = 200;
const OFFSETS_RECORDED: usize = 100;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(list_audit))
}

/// Newest first.
#[utoipa::path(get, path = "/audit", tag = "people", params(AuditFilter, Paging), responses((status = 200, body = Page<AuditEntry>)))]
async fn list_audit(api: State, Query(filter): Query<AuditFilter>, paging: Paging) -> Result<Json<Page<AuditEntry>>> {
    Ok(Json(api.store.audit(filter, paging.offset, paging.limit).await?))
}

/// On a reply: what the request has made, which stands in the log as `after`.
#[derive(Clone)]
pub(super) struct Made {
    /// Set if the route does not name it.
    pub name: Option<String>,
    pub state: Value,
}

/// A request that changes something.
pub(super) struct Deed {
    user: String,
    method: Method,
    /// The parts of a route such as `/jobs/logs/start`. Those that it lacks are empty.
    table: String,
    name: String,
    part: String,
}

impl Deed {
    /// Nothing for what only reads, and for data that is sent in.
    pub fn of(request: &Request, route: &str, caller: &Session) -> Option<Self> {
        let mut segments = route.rsplit('/').zip(request.uri().path().rsplit('/'));
        let name = segments.find(|(pattern, _)| pattern.starts_with('{')).map_or("", |(_, name)| name);
        let name =
            percent_encoding::percent_decode_str(name).decode_utf8_lossy().chars().take(MAX_NAME_CHARS).collect();
        let mut words = route.split('/').skip(1).filter(|word| !word.starts_with('{')).map(str::to_owned);
        let (table, part) = (words.next()?, words.next().unwrap_or_default());
        let is_deed = !request.method().is_safe()
            && table != "schedules"
            && part != "bulks"
            && part != "plan"
            && !route.ends_with("backfills/preview");
        is_deed.then(|| Self { user: caller.user.clone(), method: request.method().clone(), table, name, part })
    }

    fn action(&self, before: &Value) -> &str {
        match (self.part.as_str(), self.method == Method::DELETE) {
            ("", true) if self.table == "tokens" => "revoke",
            ("" | "tables" | "cis", true) => "delete",
            ("cis", false) => "merge",
            ("", false) if before.is_null() => "create",
            ("", false) => "update",
            ("runs", _) => "run",
            ("backfills", _) => "backfill",
            ("state", true) => "reset cursor",
            ("state", false) => "set cursor",
            ("offsets", _) => "reset offsets",
            ("token", true) => "revoke token",
            ("token", false) => "issue token",
            ("sessions", _) => "end logins",
            ("password", _) => "change password",
            (part, _) => part,
        }
    }

    /// What the deed may change, as it is now.
    async fn state(&self, api: &Api) -> Option<Value> {
        let (name, config) = (self.name.as_str(), api.runtime.catalog().config.clone());
        Some(match (self.table.as_str(), self.part.as_str()) {
            ("runs", _) => {
                let run = api.run(name.parse().ok()?).await.ok()?;
                json!({"status": run.status, "stopping": run.stopping})
            }
            ("pipelines", "state") => {
                let saved = api.store.cursor(&CursorKey::of(name, config.pipelines.get(name)?, &config)).await.ok()?;
                json!({"cursor": saved.map(|saved| saved.cursor.value)})
            }
            ("jobs", "offsets") => {
                let offsets = api.store.offsets(&config.jobs.get(name)?.pipeline, name).await.ok()?;
                offsets.into_iter().take(OFFSETS_RECORDED).map(|offset| (offset.owner, offset.value)).collect()
            }
            ("jobs", _) => {
                let job = api.runtime.live_state.borrow().job(name).cloned().unwrap_or_default();
                json!({"status": job.status, "collectors": Vec::from_iter(job.instances.iter().map(|one| &one.collector))})
            }
            (table, "token") => {
                json!({"has_token": api.store.token(Kind::from_table(table)?, name).await.ok()?.is_some()})
            }
            ("gateways", _) => {
                let status = api.gateways.get(name).await.ok()??.status();
                json!({"state": status.state, "queued": status.queued, "failed": status.failed})
            }
            ("topology", "cis") => json!(api.topology.graph().ci(ci_number(name)?).await.ok()??),
            ("users", _) => json!({"role": api.store.account(name).await.ok()??.user.role}),
            ("tokens", _) => json!(api.store.tokens(Some(name.to_owned()), 0, 1).await.ok()?.items.pop()?),
            _ => return None,
        })
    }

    /// Does it, and records it if it succeeds or is not allowed. A caller who hangs up escapes neither, but ends a test
    /// or a preview, whose answer nobody would get.
    pub async fn record(
        self,
        api: Shared,
        reply: impl Future<Output = Result<Response>> + Send + 'static,
    ) -> Result<Response> {
        let is_configuration = ["apply", "limits", "batch", "rename"].contains(&self.part.as_str())
            || self.part.is_empty() && Kind::from_table(&self.table).is_some();
        let (is_trial, hung_up) = (["test", "preview"].contains(&self.part.as_str()), CancellationToken::new());
        let _hang_up = is_trial.then(|| hung_up.clone().drop_guard());
        let recorded = async move {
            let before = match Kind::from_table(&self.table).filter(|_| is_configuration) {
                Some(kind) => api.runtime.catalog().config.shown(kind, &self.name),
                None => self.state(&api).await,
            };
            let reply = hung_up.run_until_cancelled(reply).await;
            let (before, mut response) =
                (before.unwrap_or_default(), reply.map(IntoResponse::into_response).unwrap_or_default());
            let refused = response.status() == StatusCode::FORBIDDEN;
            if refused && api.auth.refusals.lock().await.admit(&self.user)
                || response.status().is_success() && !is_configuration
            {
                let (name, after) = match response.extensions_mut().remove::<Made>() {
                    Some(Made { name, state }) => (name, state),
                    None if refused => (None, before.clone()),
                    None => (None, self.state(&api).await.unwrap_or_default()),
                };
                let object =
                    format!("{}.{}", self.table, name.as_ref().unwrap_or(&self.name)).trim_end_matches('.').to_owned();
                let (action, user) = (self.action(&before).to_owned(), self.user);
                api.note(AuditEntry { time: now(), user, action, object, refused, before, after }).await;
            }
            response
        };
        Ok(tokio::spawn(recorded).await.map_err(anyhow::Error::from)?)
    }
}

impl Api {
    /// What is done cannot be undone if the store refuses its entry, so that goes to the server's log instead.
    pub(super) async fn note(&self, entry: AuditEntry) {
        if let Err(error) = self.store.add_to_audit(&entry).await {
            tracing::error!("Cannot add {} to the audit log: {error:#}", json!(entry));
        }
    }
}
