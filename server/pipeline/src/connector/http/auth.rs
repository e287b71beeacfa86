//! A source's `auth`: a fixed login, or OAuth tokens that are kept until they expire or are refused.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use heddle_model::{Auth, AuthKind};
use reqwest::Response;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use url::Url;

use super::body::Body;
use super::{Api, secret_header, without_secrets};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::expand;
use crate::retry::Setback;
use crate::thread::lock;

const MAX_TOKEN_REPLY_BYTES: usize = 1 << 20;
/// A token is renewed after this part of its life, so that it does not expire on the way.
const USED_LIFE: f64 = 0.9;

pub(super) enum Login {
    Fixed(HeaderValue),
    Oauth(Credentials),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Credentials {
    token_url: Url,
    client_id: String,
    client_secret: String,
    scope: String,
}

/// Threads take turns at a token's lock, so that only one of them fetches it.
#[derive(Default)]
pub(super) struct Tokens(Mutex<HashMap<Credentials, Arc<tokio::sync::Mutex<Option<Token>>>>>);

struct Token {
    text: String,
    header: HeaderValue,
    renew_at: Option<Instant>,
}

fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    secret_header("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let token = token.trim();
    secret_header("Authorization", &format!("Bearer {}", token.strip_prefix("Bearer ").unwrap_or(token)))
}

impl Login {
    pub fn new(auth: &Auth) -> Result<Self> {
        let read = |text: &Option<String>| expand::text(text.as_deref().unwrap_or_default());
        Ok(match auth.kind {
            AuthKind::Basic => Self::Fixed(basic(&read(&auth.user)?, &read(&auth.password)?)?),
            AuthKind::Bearer => Self::Fixed(bearer(&read(&auth.token)?)?),
            AuthKind::Oauth => Self::Oauth(Credentials {
                token_url: (read(&auth.token_url)?.trim().parse())
                    .map_err(|problem| Error::new(format!("`token_url` is not valid: {problem}")))?,
                client_id: read(&auth.client_id)?,
                client_secret: read(&auth.client_secret)?,
                scope: read(&auth.scope)?,
            }),
        })
    }
}

impl Api {
    /// The `Authorization` header. A token that was `refused` is replaced, unless another thread has done so.
    pub(super) async fn authorization(
        &self,
        refused: Option<&HeaderValue>,
        context: &Context,
    ) -> Result<Option<HeaderValue>, Setback> {
        let credentials = match &self.login {
            None => return Ok(None),
            Some(Login::Fixed(header)) => return Ok(Some(header.clone())),
            Some(Login::Oauth(credentials)) => credentials,
        };
        let shared = lock(&self.clients.tokens.0).entry(credentials.clone()).or_default().clone();
        let mut kept = shared.lock().await;
        let is_good =
            |token: &Token| Some(&token.header) != refused && token.renew_at.is_none_or(|at| Instant::now() < at);
        let token = match kept.take().filter(is_good) {
            Some(token) => token,
            None => self.fetch_token(credentials, context).await.map_err(|Setback { error, pause }| {
                let place = format!("asking {} for a token", without_secrets(&credentials.token_url));
                Setback { error: error.within(place), pause }
            })?,
        };
        context.hide(&token.text);
        Ok(Some(kept.insert(token).header.clone()))
    }

    async fn fetch_token(&self, credentials: &Credentials, context: &Context) -> Result<Token, Setback> {
        // The standard has every server take the secret as a login, but many look for it only in the form.
        let mut response = self.ask_for_token(credentials, false, context).await?;
        if matches!(response.status().as_u16(), 400 | 401 | 403) {
            response = self.ask_for_token(credentials, true, context).await?;
        }
        let body = Body::of(self.accepted(response, context).await?).whole(MAX_TOKEN_REPLY_BYTES).await?;
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = reply["access_token"].as_str().ok_or_else(|| Error::new("the reply has no `access_token`"))?;
        let seconds = reply["expires_in"].as_f64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds * USED_LIFE).ok());
        let renew_at = life.and_then(|life| Instant::now().checked_add(life));
        Ok(Token { text: text.to_owned(), header: bearer(text)?, renew_at })
    }

    async fn ask_for_token(&self, credentials: &Credentials, in_form: bool, context: &Context) -> Result<Response> {
        let Credentials { token_url, client_id, client_secret, scope } = credentials;
        let mut request = self.clients.for_url(token_url, self.authority.as_ref()).await?.post(token_url.clone());
        let mut fields = vec![("grant_type", "client_credentials")];
        fields.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        if in_form {
            fields.extend([("client_id", client_id.as_str()), ("client_secret", client_secret.as_str())]);
        } else {
            let login = basic(&expand::percent_encoded(client_id), &expand::percent_encoded(client_secret))?;
            request = request.header(AUTHORIZATION, login);
        }
        context.request(&self.name).await?;
        Ok(request.form(&fields).header(ACCEPT, "application/json").send().await?)
    }
}
