//! OAuth tokens, which are kept until they expire or are refused.
//!
//! A refresh token may work only once. So whoever uses it holds it in the keyring meanwhile, and stores what it got
//! there before any of that is used.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use heddle_connector::{AttemptError, Context, TOKEN_LEASE, expand};
use heddle_model::Auth;
use heddle_rows::{Cause, Error, Result, SourceFault, lock, percent_encoded};
use reqwest::Response;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;
use url::Url;

use crate::api::{Api, without_secrets};
use crate::auth::{basic, bearer};
use crate::body::Body;
use crate::error::Classify;

const MAX_TOKEN_REPLY_BYTES: usize = 1 << 20;
/// A token is renewed after this part of its life, so that it does not expire on the way.
const USED_LIFE: f64 = 0.9;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Credentials {
    token_url: Url,
    client_id: String,
    client_secret: String,
    /// The source's own, with which the chain of them begins.
    refresh_token: Option<String>,
    /// With the scope.
    fields: BTreeMap<String, String>,
}

/// Each token has a lock, so that only one thread fetches it.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<HashMap<Credentials, Arc<tokio::sync::Mutex<Option<Token>>>>>);

#[derive(Clone, Serialize, Deserialize)]
struct Token {
    access: String,
    /// In milliseconds since 1970.
    renew_at: Option<i64>,
    refresh: Option<String>,
    /// Another source may have the same refresh token, and ask for another scope.
    fields: BTreeMap<String, String>,
    /// The keyring has failed to take it, so it must not be used yet.
    #[serde(skip)]
    is_unsaved: bool,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Credentials {
    pub fn new(auth: &Auth) -> Result<Self> {
        let read = |text: &Option<String>| text.as_deref().map(expand::text).transpose();
        let params = auth.params.iter().map(|(name, text)| Ok((name.clone(), expand::text(text)?)));
        let scope = read(&auth.scope)?.filter(|scope| !scope.is_empty()).map(|scope| Ok(("scope".to_owned(), scope)));
        Ok(Self {
            token_url: (read(&auth.token_url)?.unwrap_or_default().trim().parse())
                .map_err(|problem| Error::new(format!("`token_url` is not valid: {problem}")))?,
            client_id: read(&auth.client_id)?.unwrap_or_default(),
            client_secret: read(&auth.client_secret)?.unwrap_or_default(),
            refresh_token: read(&auth.refresh_token)?.map(|token| token.trim().to_owned()),
            fields: scope.into_iter().chain(params).collect::<Result<_>>()?,
        })
    }

    /// Its name in the keyring, which outlasts a new `client_secret`.
    fn key(&self) -> Option<String> {
        Some(hex::encode(Sha256::digest(format!("{} {}", self.client_id, self.refresh_token.as_ref()?))))
    }
}

impl Token {
    fn is_good(&self, credentials: &Credentials, refused: Option<&HeaderValue>) -> bool {
        self.fields == credentials.fields
            && self.renew_at.is_none_or(|at| now() < at)
            && refused.is_none_or(|refused| bearer(&self.access).is_ok_and(|own| own != refused))
    }

    fn hide(&self, context: &Context) {
        self.refresh.iter().chain([&self.access]).for_each(|text| context.hide(text));
    }
}

impl Api {
    pub(crate) async fn token(
        &self,
        credentials: &Credentials,
        refused: Option<&HeaderValue>,
        context: &Context,
    ) -> Result<HeaderValue, AttemptError> {
        let shared = lock(&self.clients.tokens.0).entry(credentials.clone()).or_default().clone();
        let kept = shared.lock_owned().await;
        if let Some(token) = kept.as_ref().filter(|token| !token.is_unsaved && token.is_good(credentials, refused)) {
            token.hide(context);
            return Ok(bearer(&token.access)?);
        }
        // Before the keyring is held, since the Rate Limit may take long.
        context.request(&self.site.name).await?;
        let (api, own, refused, mut unstopped) = (self.clone(), credentials.clone(), refused.cloned(), context.clone());
        unstopped.stop = Default::default();
        // A task of its own, since a stop between the API's answer and the keyring would lose the login.
        let renewal = tokio::spawn(async move { api.renew(&own, kept, refused.as_ref(), &unstopped).await });
        let renewed = renewal.await.unwrap_or_else(|_| Err(Error::stopped().into()));
        renewed.map_err(|AttemptError { error, pause }| {
            let place = format!("asking {} for a token", without_secrets(&credentials.token_url));
            let error = match credentials.refresh_token.is_some() && error.message.contains("invalid_grant") {
                true => Error::new(format!(
                    "the refresh token has expired or been revoked, so give `auth` a new one: {error}"
                )),
                false => error,
            };
            AttemptError { error: error.within(place).of_source(SourceFault::Login), pause }
        })
    }

    async fn renew(
        &self,
        credentials: &Credentials,
        mut kept: OwnedMutexGuard<Option<Token>>,
        refused: Option<&HeaderValue>,
        context: &Context,
    ) -> Result<HeaderValue, AttemptError> {
        let keyring = self.site.keyring.as_ref().zip(credentials.key());
        if let Some((keyring, key)) = &keyring {
            let stored = keyring.take(key).await?.and_then(|text| serde_json::from_str(&text).ok());
            *kept = kept.take().filter(|own| own.is_unsaved).or(stored);
        }
        kept.iter().for_each(|token| token.hide(context));
        let mut fetched = Ok(());
        if !kept.as_ref().is_some_and(|token| token.is_good(credentials, refused)) {
            let refresh = kept.as_ref().and_then(|token| token.refresh.clone()).or(credentials.refresh_token.clone());
            let fetch = tokio::time::timeout(TOKEN_LEASE / 2, self.fetch_token(credentials, refresh, context)).await;
            let fetch = fetch.unwrap_or_else(|_| Err(Error::of(Cause::Network, "no answer came").into()));
            fetched = fetch.map(|token| *kept = Some(Token { is_unsaved: keyring.is_some(), ..token }));
        }
        if let Some((keyring, key)) = &keyring {
            let new = kept.as_ref().filter(|token| token.is_unsaved).map(|token| serde_json::json!(token).to_string());
            keyring.give_back(key, new.as_deref()).await?;
            kept.iter_mut().for_each(|token| token.is_unsaved = false);
        }
        fetched?;
        kept.iter().for_each(|token| token.hide(context));
        Ok(bearer(kept.as_ref().map_or("", |token| &token.access))?)
    }

    async fn fetch_token(
        &self,
        credentials: &Credentials,
        refresh: Option<String>,
        context: &Context,
    ) -> Result<Token, AttemptError> {
        // The standard has every server take the secret as a login, but many look for it only in the form.
        let has_secret = !credentials.client_secret.is_empty();
        let mut response = self.ask_for_token(credentials, refresh.as_deref(), !has_secret).await?;
        if has_secret && matches!(response.status().as_u16(), 400 | 401 | 403) {
            context.request(&self.site.name).await?;
            response = self.ask_for_token(credentials, refresh.as_deref(), true).await?;
        }
        let body = Body::of(self.accepted(response, context).await?).whole(MAX_TOKEN_REPLY_BYTES).await?;
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = reply["error"].as_str().map(|error| format!(", but the error {}", heddle_rows::excerpt(error)));
        let access = reply["access_token"].as_str();
        let access =
            access.ok_or_else(|| Error::new(format!("the reply has no `access_token`{}", said.unwrap_or_default())))?;
        let seconds = reply["expires_in"].as_f64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
        let newer = reply["refresh_token"].as_str().filter(|token| !token.is_empty());
        Ok(Token {
            access: access.to_owned(),
            renew_at: seconds
                .filter(|seconds| *seconds >= 0.0)
                .map(|seconds| now().saturating_add((seconds * USED_LIFE * 1e3) as i64)),
            refresh: refresh.map(|old| newer.map_or(old, str::to_owned)),
            fields: credentials.fields.clone(),
            is_unsaved: false,
        })
    }

    async fn ask_for_token(&self, credentials: &Credentials, refresh: Option<&str>, in_form: bool) -> Result<Response> {
        let Credentials { token_url, client_id, client_secret, .. } = credentials;
        let mut request = self.clients.for_url(token_url, &self.tls).await?.post(token_url.clone());
        let mut fields = match refresh {
            Some(token) => vec![("grant_type", "refresh_token"), ("refresh_token", token)],
            None => vec![("grant_type", "client_credentials")],
        };
        fields.retain(|(name, _)| !credentials.fields.contains_key(*name));
        fields.extend(credentials.fields.iter().map(|(name, text)| (name.as_str(), text.as_str())));
        if in_form {
            fields.push(("client_id", client_id));
            fields.extend((!client_secret.is_empty()).then_some(("client_secret", client_secret.as_str())));
        } else {
            request =
                request.header(AUTHORIZATION, basic(&percent_encoded(client_id), &percent_encoded(client_secret))?);
        }
        request.form(&fields).header(ACCEPT, "application/json").send().await.classify()
    }
}
