//! Setting up the administrator, signing in and signing out.

use std::net::SocketAddr;

use anyhow::anyhow;
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use axum::Json;
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use cookie::{Cookie, SameSite};
use heddle_model::{Login, Problem, Session, Setup, Span};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::door::text;
use super::extract::Body;
use super::{Api, ApiError, Result, Shared, State};
use crate::now;
use crate::vault::{digest, random_token};

const SESSION_LASTS: Span = Span(30 * Span::DAY.0);
const MAX_USER_CHARS: usize = 100;
const DEMO_USER: &str = "demo";

type SetCookie = [(HeaderName, String); 1];

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(current_session, sign_in, sign_out)).routes(routes!(set_up))
}

/// Who is signed in.
#[utoipa::path(get, path = "/session", tag = "session", responses((status = 200, body = Session)))]
async fn current_session(api: State, headers: HeaderMap) -> Result<Json<Session>> {
    Ok(Json(Session { user: api.user(&headers).await?.0 }))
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
    let login: Login = body.read()?;
    let mut failed_logins = api.door.failed_logins.lock().await;
    failed_logins.check(peer.ip())?;
    let Some(user) = verified_user(&api, &login).await? else {
        failed_logins.count(peer.ip());
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "The user name or the password is wrong"));
    };
    open_session(&api, &headers, user).await
}

async fn verified_user(api: &Api, login: &Login) -> Result<Option<String>> {
    let name = login.user.trim();
    if name == DEMO_USER && api.door.demo_password == Some(digest(&login.password)) {
        return Ok(Some(DEMO_USER.to_owned()));
    }
    let stored = if is_user_name(name) { api.store.user(name).await? } else { None };
    let Some((user, hash)) = stored else {
        // Takes as long as a wrong password, so that the time does not tell which names exist.
        return hashed(&login.password).map(|_| None);
    };
    let verify = |hash| Argon2::default().verify_password(login.password.as_bytes(), &hash).is_ok();
    Ok(tokio::task::block_in_place(|| PasswordHash::new(&hash).is_ok_and(verify)).then_some(user))
}

fn hashed(password: &str) -> Result<String> {
    let hash = tokio::task::block_in_place(|| Argon2::default().hash_password(password.as_bytes()));
    Ok(hash.map_err(|error| anyhow!("cannot hash a password: {error}"))?.to_string())
}

fn is_user_name(name: &str) -> bool {
    (1..=MAX_USER_CHARS).contains(&name.chars().count()) && !name.contains(char::is_control)
}

#[utoipa::path(delete, path = "/session", tag = "session", responses((status = 204)))]
async fn sign_out(api: State, headers: HeaderMap) -> Result<(StatusCode, SetCookie)> {
    if let Some(session) = api.session_digest(&headers) {
        api.store.close_session(&session).await?;
    }
    Ok((StatusCode::NO_CONTENT, set_cookie(&api, &headers, String::new(), Span(0))))
}

/// Creates the administrator, with the token of the link that the server printed.
#[utoipa::path(post, path = "/setup", tag = "session", security(()), request_body = Setup,
    responses((status = 200, body = Session)))]
async fn set_up(api: State, headers: HeaderMap, body: Body) -> Result<(SetCookie, Json<Session>)> {
    let setup: Setup = body.read()?;
    let mut token = api.door.setup_token.lock().await;
    if *token != Some(digest(&setup.token)) {
        let detail =
            "This link has been used, or is from an earlier start. `heddle serve --reset-admin` prints a new one";
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    }
    let user = setup.user.trim();
    let mut problems = Vec::new();
    if !is_user_name(user) {
        problems.push(Problem::error("user", format!("must be a name of 1 to {MAX_USER_CHARS} characters")));
    }
    if setup.password.chars().count() < Setup::MIN_PASSWORD_CHARS {
        problems
            .push(Problem::error("password", format!("must have at least {} characters", Setup::MIN_PASSWORD_CHARS)));
    }
    if !problems.is_empty() {
        return Err(problems.into());
    }
    api.store.set_administrator(user, hashed(&setup.password)?).await?;
    *token = None;
    open_session(&api, &headers, user.to_owned()).await
}

async fn open_session(api: &Api, headers: &HeaderMap, user: String) -> Result<(SetCookie, Json<Session>)> {
    let token = random_token();
    api.store.open_session(digest(&token), &user, now(), now() + SESSION_LASTS).await?;
    Ok((set_cookie(api, headers, token, SESSION_LASTS), Json(Session { user })))
}

fn set_cookie(api: &Api, headers: &HeaderMap, token: String, lasts: Span) -> SetCookie {
    let cookie = Cookie::build((api.cookie_name(), token))
        .path(format!("{}/", api.base_path))
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(text(headers, "origin").is_some_and(|origin| origin.starts_with("https://")))
        .max_age(cookie::time::Duration::milliseconds(lasts.0 as i64));
    [(header::SET_COOKIE, cookie.to_string())]
}
