//! The routes of logins, users, tokens and the audit log.

use gloo_net::http::Request;
use heddle_model::{AuditEntry, IssuedToken, Login, Page, Session, Setup, SignInOptions, Token, User};
use serde_json::Value;

use super::{Filter, Reply, get, get_all, if_version, post, read, remove, send, url};
use crate::navigation::{encode, with_query};

pub async fn session() -> Reply<Session> {
    get("session").await
}

pub async fn sign_in(login: Login) -> Reply<Session> {
    post("session", &login).await
}

pub async fn sign_out() -> Reply<()> {
    remove("session").await
}

pub async fn set_up(setup: Setup) -> Reply<Session> {
    post("setup", &setup).await
}

pub async fn sign_in_options() -> Reply<SignInOptions> {
    get("sso").await
}

pub async fn change_password(draft: Value) -> Reply<Session> {
    read(crate::session::changing_cookie(send(Request::put(&url("session/password")).json(&draft))).await?).await
}

pub async fn users() -> Reply<Vec<User>> {
    get_all("users").await
}

/// Replaces the given version of a user, or creates one when there is none.
pub async fn save_user(name: String, draft: Value, version: Option<i64>) -> Reply<User> {
    let request = Request::put(&url(&format!("users/{}", encode(&name))));
    read(send(if_version(request, version).json(&draft)).await?).await
}

pub async fn delete_user(name: String) -> Reply<()> {
    remove(&format!("users/{}", encode(&name))).await
}

pub async fn end_sessions(name: String) -> Reply<()> {
    remove(&format!("users/{}/sessions", encode(&name))).await
}

pub async fn tokens() -> Reply<Vec<Token>> {
    get_all("tokens").await
}

pub async fn add_token(draft: Value) -> Reply<IssuedToken> {
    post("tokens", &draft).await
}

pub async fn delete_token(name: String) -> Reply<()> {
    remove(&format!("tokens/{}", encode(&name))).await
}

pub async fn audit(filter: Filter) -> Reply<Page<AuditEntry>> {
    get(&with_query("audit", &filter)).await
}
