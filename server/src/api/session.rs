//! Setting up the administrator, signing in and out, and changing one's password.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::{Extension, Json};
use cookie::{Cookie, CookieBuilder, SameSite};
use heddle_model::{AuditEntry, Login, NewPassword, Problem, Role, Session, Setup, Span, User};
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::text;
use super::extract::Body;
use super::passwords::{hashed, is_right, name_problem, password_problem, refuse};
use super::throttle::Guesser;
use super::{Api, ApiError, Result, Shared, State};
use crate::now;
use crate::store::{Account, Store};
use crate::vault::{digest, random_token};

const SESSION_LASTS: Span = Span(30 * Span::DAY.0);
const DEMO_USER: &str = "demo";

pub(super) type SetCookie = [(HeaderName, String); 1];

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(change_password))
}

/// They check for themselves who calls.
pub fn own_routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(current_session, sign_in, sign_out)).routes(routes!(set_up))
}

/// Who is calling, and what they may do.
#[utoipa::path(get, path = "/session", tag = "session", responses((status = 200, body = Session)))]
async fn current_session(api: State, headers: HeaderMap) -> Result<Json<Session>> {
    api.caller(&headers).await.map(Json)
}

/// Signs in, and sets the login cookie.
#[utoipa::path(post, path = "/session", tag = "session", security(()), request_body = Login,
    responses((status = 200, body = Session)))]
async fn sign_in(
    api: State,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    body: Body,
) -> Result<(SetCookie, Json<Session>)> {
    let Login { user: name, password } = body.read()?;
    let forwarded = headers.get_all("x-forwarded-for").iter().next_back().filter(|_| api.auth.is_behind_proxy);
    let forwarded = forwarded.and_then(|list| list.to_str().ok()?.rsplit(',').next()?.trim().parse().ok());
    let (address, name) = (forwarded.unwrap_or(peer.ip()), name.trim());
    let guessers = [Guesser::Address(address), Guesser::Name(digest(&name.to_lowercase()))];
    let mut failures = api.auth.failures.lock().await;
    failures.check(&guessers)?;
    if name == DEMO_USER && api.auth.demo_password == Some(digest(&password)) {
        let account = administrator(DEMO_USER, None);
        api.store.save_account(&account, false).await?;
        return api.open_session(&headers, account, SESSION_LASTS).await;
    }
    let account = api.store.account(name).await?;
    let is_right = is_right(&password, account.as_ref().and_then(|account| account.password_hash.as_deref()))?;
    if !is_right {
        failures.count(&guessers);
    }
    match account {
        Some(account) if is_right => return api.open_session(&headers, account, SESSION_LASTS).await,
        // A name that nobody has may be a password in the wrong field.
        Some(account) => api.note_own(&account.user.name, "sign in", true, json!({"address": address})).await,
        None => {}
    }
    Err(ApiError::new(StatusCode::UNAUTHORIZED, "The user name or the password is wrong"))
}

#[utoipa::path(delete, path = "/session", tag = "session", security(()), responses((status = 204)))]
async fn sign_out(api: State, headers: HeaderMap) -> Result<(StatusCode, SetCookie)> {
    if let Some(session) = api.session_digest(&headers)
        && let Some(account) = api.store.session_account(&session, now()).await?
    {
        api.store.close_session(&session).await?;
        api.auth.revoked.send_replace(());
        api.note_own(&account.user.name, "sign out", false, Value::Null).await;
    }
    Ok((StatusCode::NO_CONTENT, api.login_cookie(&headers, String::new(), Span(0))))
}

/// Changes the caller's own password, and ends that user's other logins.
#[utoipa::path(put, path = "/session/password", tag = "session", request_body = NewPassword, responses((status = 200, body = Session)))]
async fn change_password(
    api: State,
    Extension(caller): Extension<Session>,
    headers: HeaderMap,
    body: Body,
) -> Result<(SetCookie, Json<Session>)> {
    let NewPassword { current, password } = body.read()?;
    let (mut failures, guessers) =
        (api.auth.failures.lock().await, [Guesser::Name(digest(&caller.user.to_lowercase()))]);
    let account = api.store.account(&caller.user).await?.filter(|_| caller.has_password);
    let mut account = account.ok_or_else(|| ApiError::conflict("You have no password here"))?;
    failures.check(&guessers)?;
    let wrong = (!is_right(&current, account.password_hash.as_deref())?).then(|| Problem::error("current", "is wrong"));
    wrong.iter().for_each(|_| failures.count(&guessers));
    refuse([wrong, password_problem(&password)])?;
    account.password_hash = Some(hashed(&password)?);
    api.save_account(&account, true).await?;
    api.open_session(&headers, account, SESSION_LASTS).await
}

/// The demo's user does not count, having no password.
pub async fn has_administrator(store: &Store) -> anyhow::Result<bool> {
    Ok(store.users().await?.iter().any(|user| user.role == Role::Administrator && user.name != DEMO_USER))
}

fn administrator(name: &str, password_hash: Option<String>) -> Account {
    let user = User {
        name: name.to_owned(),
        role: Role::Administrator,
        single_sign_on: false,
        signed_in_at: None,
        version: 0,
    };
    Account { user, password_hash, subject: None }
}

/// Creates an administrator, or makes one of the user of that name, with the token of the link that the server printed.
#[utoipa::path(post, path = "/setup", tag = "session", security(()), request_body = Setup,
    responses((status = 200, body = Session)))]
async fn set_up(api: State, headers: HeaderMap, body: Body) -> Result<(SetCookie, Json<Session>)> {
    let setup: Setup = body.read()?;
    let mut token = api.auth.setup_token.lock().await;
    if *token != Some(digest(&setup.token)) || !api.auth.is_reset && has_administrator(&api.store).await? {
        let detail =
            "This link has been used, or is from an earlier start. `heddle serve --reset-admin` prints a new one";
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    }
    let name = setup.user.trim();
    refuse([name_problem("user", name), password_problem(&setup.password)])?;
    let name = api.store.account(name).await?.map_or(name.to_owned(), |known| known.user.name);
    let account = administrator(&name, Some(hashed(&setup.password)?));
    api.save_account(&account, true).await?;
    *token = None;
    api.note_own(&name, "set up", false, json!({"role": Role::Administrator})).await;
    api.open_session(&headers, account, SESSION_LASTS).await
}

impl Api {
    pub(super) async fn save_account(&self, account: &Account, ends_sessions: bool) -> Result<()> {
        self.store.save_account(account, ends_sessions).await?;
        self.auth.revoked.send_replace(());
        Ok(())
    }

    /// Records what users do to their own accounts.
    pub(super) async fn note_own(&self, user: &str, action: &str, refused: bool, after: Value) {
        let (user, action, object) = (user.to_owned(), action.to_owned(), format!("users.{user}"));
        self.note(AuditEntry { time: now(), user, action, object, refused, before: Value::Null, after }).await;
    }

    pub(super) async fn open_session(
        &self,
        headers: &HeaderMap,
        account: Account,
        lasts: Span,
    ) -> Result<(SetCookie, Json<Session>)> {
        let (token, User { name, role, .. }) = (random_token(), &account.user);
        // The browser's other tabs must not go on showing one user's pages while they act as another.
        if let Some(replaced) = self.session_digest(headers)
            && self.store.session_account(&replaced, now()).await?.is_some_and(|other| other.user.name != *name)
        {
            self.store.close_session(&replaced).await?;
            self.auth.revoked.send_replace(());
        }
        self.store.open_session(digest(&token), name, now(), now() + lasts).await?;
        self.note_own(name, "sign in", false, json!({"role": role})).await;
        Ok((self.login_cookie(headers, token, lasts), Json(account.into())))
    }

    fn login_cookie(&self, headers: &HeaderMap, token: String, lasts: Span) -> SetCookie {
        [(
            header::SET_COOKIE,
            self.cookie(headers, self.cookie_name(), token, lasts).same_site(SameSite::Strict).to_string(),
        )]
    }

    pub(super) fn cookie(
        &self,
        headers: &HeaderMap,
        name: String,
        value: String,
        lasts: Span,
    ) -> CookieBuilder<'static> {
        Cookie::build((name, value))
            .path(format!("{}/", self.base_path))
            .http_only(true)
            .secure(text(headers, "origin").unwrap_or(&self.public_url).starts_with("https://"))
            .max_age(cookie::time::Duration::milliseconds(lasts.0 as i64))
    }
}
