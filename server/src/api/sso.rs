//! The routes through which a browser goes to the provider of single sign-on, and comes back.

use anyhow::{Context, anyhow};
use axum::Json;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::SameSite;
use heddle_model::{SignInOptions, Span, User};
use serde::Deserialize;
use serde_json::Value;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::cookie;
use super::extract::Query;
use super::passwords::name_problem;
use super::{Api, ApiError, Result, Shared, State};
use crate::sso::{Attempt, GroupsWithheld, Person, Provider};
use crate::store::Account;

const ATTEMPT_LASTS: Span = Span(10 * Span::MINUTE.0);
/// A change at the provider reaches Heddle at the next sign-in, so that comes sooner than with a password.
const SESSION_LASTS: Span = Span(12 * Span::HOUR.0);
const SEAL: &str = "a sign-in";

/// They are open.
pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(sign_in_options)).routes(routes!(start)).routes(routes!(callback))
}

#[utoipa::path(get, path = "/sso", tag = "session", security(()), responses((status = 200, body = SignInOptions)))]
async fn sign_in_options(api: State) -> Json<SignInOptions> {
    Json(SignInOptions { single_sign_on: api.auth.provider.is_some() })
}

fn provider(api: &Api) -> Result<&Provider> {
    api.auth.provider.as_ref().ok_or_else(|| ApiError::not_found("This server has no single sign-on"))
}

fn attempt_cookie(api: &Api) -> String {
    api.cookie_name() + "_sso"
}

/// The app has a sentence for each `why`, so that a link cannot put words on its page.
fn turned_back(api: &Api, why: &str, cause: impl std::fmt::Display) -> Response {
    tracing::warn!("A single sign-on has failed: {cause:#}");
    Redirect::to(&format!("{}/?sso={why}", api.base_path)).into_response()
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct Wish {
    /// The page of the app to come back to, such as `runs/17`.
    page: String,
}

/// Sends the browser to the provider.
#[utoipa::path(get, path = "/sso/start", operation_id = "start_sso", tag = "session", security(()), params(Wish), responses((status = 303)))]
async fn start(api: State, headers: HeaderMap, Query(Wish { page }): Query<Wish>) -> Result<Response> {
    let (attempt, url) = match provider(&api)?.begin().await {
        Ok(begun) => begun,
        Err(error) => return Ok(turned_back(&api, "failed", error)),
    };
    let is_own = page.len() < 200
        && !page.starts_with('/')
        && page.chars().all(|c| c.is_ascii_alphanumeric() || "/_-~".contains(c));
    let kept = serde_json::to_string(&(attempt, if is_own { &page } else { "" })).map_err(anyhow::Error::from)?;
    // Lax, since the browser comes back from another site.
    let cookie = api
        .cookie(&headers, attempt_cookie(&api), api.vault.seal(SEAL, &kept)?, ATTEMPT_LASTS)
        .same_site(SameSite::Lax);
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(url.as_str())).into_response())
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct Answer {
    code: String,
    state: String,
    error: Option<String>,
}

async fn identify(
    api: &Api,
    provider: &Provider,
    headers: &HeaderMap,
    answer: Answer,
) -> anyhow::Result<(Person, String)> {
    let kept = cookie(headers, &attempt_cookie(api)).and_then(|sealed| api.vault.unseal(SEAL, &sealed).ok());
    let kept = kept.context("it took too long, or began at another address than --public-url")?;
    let (attempt, page): (Attempt, String) = serde_json::from_str(&kept)?;
    match answer.error {
        _ if answer.state != attempt.state => Err(anyhow!("the answer is to another sign-in")),
        Some(error) => Err(anyhow!("the provider answered {:.100}", format!("{error:?}"))),
        None => Ok((provider.finish(&attempt, &answer.code).await?, page)),
    }
}

/// Where the provider sends the browser back to. It sets the login cookie, and goes on to the app.
#[utoipa::path(get, path = "/sso/callback", operation_id = "finish_sso", tag = "session", security(()), params(Answer), responses((status = 303)))]
async fn callback(api: State, headers: HeaderMap, Query(answer): Query<Answer>) -> Result<Response> {
    let (Person { subject, name, role }, page) = match identify(&api, provider(&api)?, &headers, answer).await {
        Ok(identified) => identified,
        Err(error) if error.is::<GroupsWithheld>() => return Ok(turned_back(&api, "groups", error)),
        Err(error) => return Ok(turned_back(&api, "failed", error)),
    };
    let _guard = api.auth.failures.lock().await;
    let known = api.store.account_of_subject(&subject).await?;
    let Some(role) = role else {
        if let Some(account) = &known {
            api.save_account(account, true).await?;
            api.note_own(&account.user.name, "sign in", true, Value::Null).await;
        }
        return Ok(turned_back(&api, "no_role", format!("{name:?} is in no group that --oidc-role names")));
    };
    // Many providers let people choose their names, so a name never opens the account of someone else.
    let name = match known {
        Some(account) => account.user.name,
        None if name_problem("", &name).is_none() && api.store.account(&name).await?.is_none() => name,
        None => return Ok(turned_back(&api, "name", format!("the name {name:?} is taken, or cannot be a user's"))),
    };
    let user = User { name, role, single_sign_on: true, signed_in_at: None, version: 0 };
    let account = Account { user, password_hash: None, subject: Some(subject) };
    api.save_account(&account, false).await?;
    let (cookie, _) = api.open_session(&headers, account, SESSION_LASTS).await?;
    Ok((cookie, Redirect::to(&format!("{}/{page}", api.base_path))).into_response())
}
