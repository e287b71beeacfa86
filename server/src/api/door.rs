//! Who may come in: a bearer token or a login cookie, and only from the app's own origin.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use cookie::Cookie;
use heddle_model::Kind;
use tokio::sync::Mutex;

use super::{Api, ApiError, Result, State};
use crate::now;
use crate::vault::{digest, random_token};

const MAX_FAILED_LOGINS: u32 = 10;
const FAILED_LOGIN_MEMORY: Duration = Duration::from_secs(60);

/// Tokens are held as digests.
#[derive(Default)]
pub struct Door {
    admin_token: Option<String>,
    pub(super) setup_token: Mutex<Option<String>>,
    pub(super) demo_password: Option<String>,
    /// Held for the whole of a login, so that only one password is hashed at a time.
    pub(super) failed_logins: Mutex<FailedLogins>,
}

impl Door {
    pub fn new(admin_token: Option<&str>) -> Self {
        Self { admin_token: admin_token.filter(|token| !token.is_empty()).map(digest), ..Self::default() }
    }

    /// The token of a link that works once, to create the administrator.
    pub fn invite_administrator(&mut self) -> String {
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

/// By address: how many, and when the first was.
#[derive(Default)]
pub(super) struct FailedLogins(HashMap<IpAddr, (u32, Instant)>);

impl FailedLogins {
    pub fn check(&mut self, address: IpAddr) -> Result<()> {
        self.0.retain(|_, (_, first)| first.elapsed() < FAILED_LOGIN_MEMORY);
        if self.0.get(&address).is_some_and(|(count, _)| *count >= MAX_FAILED_LOGINS) {
            return Err(ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "Too many failed sign-ins; try again in a minute",
            ));
        }
        Ok(())
    }

    pub fn count(&mut self, address: IpAddr) {
        self.0.entry(address).or_insert((0, Instant::now())).0 += 1;
    }
}

#[derive(Clone)]
pub struct User(pub String);

impl Api {
    /// Browsers share cookies among the ports of a host, so each store has a name of its own.
    pub(super) fn cookie_name(&self) -> String {
        format!("heddle_{}", self.store.id)
    }

    pub(super) fn session_digest(&self, headers: &HeaderMap) -> Option<String> {
        let cookies =
            headers.get_all(header::COOKIE).iter().flat_map(|line| line.to_str()).flat_map(Cookie::split_parse);
        let name = self.cookie_name();
        cookies.flatten().find(|cookie| cookie.name() == name).map(|cookie| digest(cookie.value()))
    }

    /// Lets in a user, or whoever has the token of this one object.
    pub(super) async fn admit_as(&self, kind: Kind, name: &str, headers: &HeaderMap) -> Result<()> {
        let exists = self.runtime.catalog().config.names(kind).contains(&name);
        match bearer(headers).filter(|_| exists) {
            Some(token) if self.store.token(kind, name).await? == Some(digest(token)) => Ok(()),
            _ => self.user(headers).await.map(drop),
        }
    }

    pub(super) async fn user(&self, headers: &HeaderMap) -> Result<User> {
        let user = match (bearer(headers), self.session_digest(headers)) {
            (Some(token), _) => (self.door.admin_token == Some(digest(token))).then(|| "HEDDLE_TOKEN".to_owned()),
            (None, Some(session)) => self.store.session_user(&session, now()).await?,
            (None, None) => None,
        };
        user.map(User).ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "Sign in, or send a valid bearer token"))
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
    let user = api.user(request.headers()).await?;
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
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
