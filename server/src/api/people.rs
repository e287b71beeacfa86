//! Users and tokens.

use axum::http::StatusCode;
use axum::{Extension, Json};
use heddle_model::{IssuedToken, Page, Problem, Role, Session, Token, TokenDraft, User, UserDraft};
use serde_json::json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::audit::Made;
use super::extract::{Body, Paging, Path, check_tags};
use super::passwords::{hashed, name_problem, password_problem, refuse};
use super::{Api, ApiError, Result, Shared, State};
use crate::now;
use crate::store::Account;
use crate::vault::{digest, random_token};

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_users))
        .routes(routes!(put_user, delete_user))
        .routes(routes!(end_sessions))
        .routes(routes!(list_tokens, issue_token))
        .routes(routes!(revoke_token))
}

async fn find(api: &Api, name: &str) -> Result<Account> {
    api.store.account(name).await?.ok_or_else(|| ApiError::not_found(format!("There is no user `{name}`")))
}

/// For a user who is to be an administrator no longer.
async fn keep_an_administrator(api: &Api, leaving: &User) -> Result<()> {
    let is_other = |user: &User| user.role == Role::Administrator && user.name != leaving.name;
    if leaving.role == Role::Administrator && !api.store.users().await?.iter().any(is_other) {
        return Err(ApiError::conflict(format!("`{}` is the last administrator; make another first", leaving.name)));
    }
    Ok(())
}

#[utoipa::path(get, path = "/users", tag = "people", params(Paging), responses((status = 200, body = Page<User>)))]
async fn list_users(api: State, paging: Paging) -> Result<Json<Page<User>>> {
    Ok(Json(paging.of(api.store.users().await?, |user| user)))
}

/// Creates a user, or changes one's role or password. `If-Match` with a stale `version`, or `If-None-Match: *` where it
/// exists, gets 412.
#[utoipa::path(put, path = "/users/{name}", tag = "people", params(("name" = String, Path)), request_body = UserDraft,
    responses((status = 200, body = User), (status = 201, body = User)))]
async fn put_user(
    api: State,
    Path(name): Path<String>,
    headers: axum::http::HeaderMap,
    body: Body,
) -> Result<(StatusCode, Extension<Made>, Json<User>)> {
    let UserDraft { role, password } = body.read()?;
    let _guard = api.auth.failures.lock().await;
    let stored = api.store.account(&name).await?;
    let tag = stored.as_ref().map(|account| format!("\"{}\"", account.user.version));
    check_tags(&headers, tag.as_deref(), "user", &name)?;
    let (status, mut account) = match stored {
        Some(Account { subject: Some(_), .. }) => {
            return Err(ApiError::conflict(format!(
                "`{name}` uses single sign-on, so the provider sets the role and the password"
            )));
        }
        Some(account) => (StatusCode::OK, account),
        None => {
            refuse([
                name_problem("name", &name),
                password.is_none().then(|| Problem::error("password", "is required")),
            ])?;
            let user = User { name, role, single_sign_on: false, signed_in_at: None, version: 0 };
            (StatusCode::CREATED, Account { user, password_hash: None, subject: None })
        }
    };
    refuse([password.as_deref().and_then(password_problem)])?;
    if role != Role::Administrator {
        keep_an_administrator(&api, &account.user).await?;
    }
    account.user.role = role;
    account.password_hash = password.as_deref().map(hashed).transpose()?.or(account.password_hash);
    api.save_account(&account, password.is_some()).await?;
    let state = if password.is_some() { json!({"role": role, "password": "set anew"}) } else { json!({"role": role}) };
    Ok((status, Extension(Made { name: None, state }), Json(find(&api, &account.user.name).await?.user)))
}

/// Also ends the user's logins. The tokens that the user has made stay.
#[utoipa::path(delete, path = "/users/{name}", tag = "people", params(("name" = String, Path)), responses((status = 204)))]
async fn delete_user(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    let _guard = api.auth.failures.lock().await;
    let user = find(&api, &name).await?.user;
    keep_an_administrator(&api, &user).await?;
    api.store.delete_user(&user.name).await?;
    api.auth.revoked.send_replace(());
    Ok(StatusCode::NO_CONTENT)
}

/// Signs the user out everywhere.
#[utoipa::path(delete, path = "/users/{name}/sessions", tag = "people", params(("name" = String, Path)), responses((status = 204)))]
async fn end_sessions(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    let _guard = api.auth.failures.lock().await;
    api.save_account(&find(&api, &name).await?, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[utoipa::path(get, path = "/tokens", tag = "people", params(Paging), responses((status = 200, body = Page<Token>)))]
async fn list_tokens(api: State, paging: Paging) -> Result<Json<Page<Token>>> {
    Ok(Json(api.store.tokens(None, paging.offset, paging.limit).await?))
}

/// The token is shown this once. A name that is taken gets 409.
#[utoipa::path(post, path = "/tokens", tag = "people", request_body = TokenDraft, responses((status = 201, body = IssuedToken)))]
async fn issue_token(
    api: State,
    Extension(caller): Extension<Session>,
    body: Body,
) -> Result<(StatusCode, Extension<Made>, Json<IssuedToken>)> {
    let TokenDraft { name, mut scopes, expires_after } = body.read()?;
    refuse([name_problem("name", &name), scopes.is_empty().then(|| Problem::error("scopes", "is required"))])?;
    scopes.sort();
    scopes.dedup();
    let _guard = api.auth.failures.lock().await;
    if api.store.tokens(Some(name.clone()), 0, 1).await?.total > 0 {
        return Err(ApiError::conflict(format!("There already is a token `{name}`")));
    }
    let (secret, created_at) = (random_token(), now());
    let expires_at = expires_after.map(|length| created_at + length);
    let token = Token { name, scopes, created_by: caller.user, created_at, expires_at };
    api.store.add_token(&token, digest(&secret)).await?;
    let made = Made { state: json!(token), name: Some(token.name) };
    Ok((StatusCode::CREATED, Extension(made), Json(IssuedToken { token: secret })))
}

/// Also ends the connections that were opened with it.
#[utoipa::path(delete, path = "/tokens/{name}", tag = "people", params(("name" = String, Path)), responses((status = 204)))]
async fn revoke_token(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    let token = api.store.tokens(Some(name.clone()), 0, 1).await?.items.pop();
    api.store
        .delete_token(&token.ok_or_else(|| ApiError::not_found(format!("There is no token `{name}`")))?.name)
        .await?;
    api.auth.revoked.send_replace(());
    Ok(StatusCode::NO_CONTENT)
}
