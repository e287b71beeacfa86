//! Who is calling: a bearer token or a login cookie, and only from the app's own origin.

use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use cookie::Cookie;
use heddle_model::{Scope, Session};
use tokio::sync::{Mutex, watch};

use super::access::{require, scopes_for};
use super::throttle::Failures;
use super::{Api, ApiError, Result, State, audit};
use crate::now;
use crate::sso::Provider;
use crate::store::Account;
use crate::vault::{digest, random_token};

/// How often an open connection is checked for a login or a token that has run out.
const RECHECK: Duration = Duration::from_secs(15);

/// Tokens are held as digests.
#[derive(Default)]
pub struct Auth {
    admin_token: Option<String>,
    pub(super) setup_token: Mutex<Option<String>>,
    /// Otherwise the link, which stands in the log, is void once there is an administrator.
    pub(super) is_reset: bool,
    pub(super) demo_password: Option<String>,
    /// Held while a password is checked or a user is changed, so that those happen one at a time.
    pub(super) failures: Mutex<Failures>,
    /// So that nobody can fill the audit log with them.
    pub(super) refusals: Mutex<Failures>,
    /// Notifies when somebody may have lost access.
    pub(super) revoked: watch::Sender<()>,
    pub provider: Option<Provider>,
    /// The last address in `X-Forwarded-For` is the client's.
    pub is_behind_proxy: bool,
}

impl Auth {
    pub fn new(admin_token: Option<&str>) -> Self {
        Self { admin_token: admin_token.filter(|token| !token.is_empty()).map(digest), ..Self::default() }
    }

    /// The token of a link that works once, to create the administrator.
    pub fn invite_administrator(&mut self, is_reset: bool) -> String {
        self.is_reset = is_reset;
        let token = random_token();
        *self.setup_token.get_mut() = Some(digest(&token));
        token
    }

    /// A password for the user `demo`, which lasts as long as this process.
    pub fn invite_demo_user(&mut self) -> String {
        let password = random_token();
        self.demo_password = Some(digest(&password));
        password
    }
}

impl From<Account> for Session {
    fn from(Account { user, password_hash, .. }: Account) -> Self {
        let (role, has_password) = (user.role, password_hash.is_some());
        Self { user: user.name, role: Some(role), scopes: role.scopes().to_vec(), has_password }
    }
}

pub(super) fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let cookies = headers.get_all(header::COOKIE).iter().flat_map(|line| line.to_str()).flat_map(Cookie::split_parse);
    cookies.flatten().find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

impl Api {
    /// Browsers share cookies among the ports of a host, so each store has a name of its own.
    pub(super) fn cookie_name(&self) -> String {
        format!("heddle_{}", self.store.id)
    }

    pub(super) fn session_digest(&self, headers: &HeaderMap) -> Option<String> {
        cookie(headers, &self.cookie_name()).as_deref().map(digest)
    }

    pub(super) async fn admit(&self, headers: &HeaderMap, scope: Scope) -> Result<()> {
        require(&self.caller(headers).await?, &[scope])
    }

    pub(super) async fn caller(&self, headers: &HeaderMap) -> Result<Session> {
        let of_token = |user: String, scopes| Session { user, role: None, scopes, has_password: false };
        let caller = match (bearer(headers).map(digest), self.session_digest(headers)) {
            (token @ Some(_), _) if token == self.auth.admin_token => {
                Some(of_token("HEDDLE_TOKEN".to_owned(), vec![Scope::Admin]))
            }
            (Some(token), _) => (self.store.token_by_hash(&token).await?)
                .filter(|token| token.expires_at.is_none_or(|end| end > now()))
                .map(|token| of_token(format!("token:{}", token.name), token.scopes)),
            (None, Some(session)) => self.store.session_account(&session, now()).await?.map(Session::from),
            (None, None) => None,
        };
        caller.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "Sign in, or send a valid bearer token"))
    }

    /// Serves an open connection until it ends, the server closes, or `admit` no longer lets its caller in.
    pub(super) async fn while_admitted<F: Future<Output = Result<()>>>(
        &self,
        admit: impl Fn() -> F,
        serve: impl Future,
    ) {
        let mut revoked = self.auth.revoked.subscribe();
        let refused = async {
            while !admit().await.is_err_and(|error| error.status.is_client_error()) {
                _ = tokio::time::timeout(RECHECK, revoked.changed()).await;
            }
        };
        tokio::select! {
            _ = serve => {}
            () = refused => {}
            () = self.closing.cancelled() => {}
        }
    }
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

pub(super) async fn guard(api: State, mut request: Request, next: Next) -> Result<Response> {
    let caller = api.caller(request.headers()).await?;
    let Some(matched) = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str) else {
        return Ok(next.run(request).await);
    };
    let below_base = matched.strip_prefix(&format!("{}/api/v1", api.base_path));
    let route = below_base.unwrap_or("/metrics").to_owned();
    let allowed = require(&caller, scopes_for(request.method(), &route));
    let deed = audit::Deed::of(&request, &route, &caller);
    request.extensions_mut().insert(caller);
    let reply = async move { Ok(allowed.map(|()| next.run(request))?.await) };
    match deed {
        Some(deed) => deed.record(api.0, reply).await,
        None => reply.await,
    }
}

/// Refuses writes and WebSockets that another site's page asks for. Programs send no `Origin`.
pub(super) async fn same_origin(request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let is_checked = !request.method().is_safe() || headers.contains_key(header::UPGRADE);
    if is_checked && headers.contains_key(header::ORIGIN) && !is_own_origin(headers) {
        let detail = "The request comes from another origin. A proxy must pass on Host, or set X-Forwarded-Host";
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(next.run(request).await)
}

fn is_own_origin(headers: &HeaderMap) -> bool {
    let Some((_, origin)) = text(headers, "origin").and_then(|origin| origin.split_once("://")) else { return false };
    // A page cannot set X-Forwarded-Host on a request to another origin without a preflight, which is never granted.
    let hosts = ["host", "x-forwarded-host"].into_iter().filter_map(|name| text(headers, name));
    hosts.flat_map(|hosts| hosts.split(',')).any(|host| host.trim().eq_ignore_ascii_case(origin))
}
