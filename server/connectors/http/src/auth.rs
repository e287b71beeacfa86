//! A source's `auth`: a fixed login, or OAuth.

use base64::prelude::{BASE64_STANDARD, Engine};
use heddle_connector::{AttemptError, Context, expand};
use heddle_model::{Auth, AuthKind};
use heddle_rows::{Error, Result};
use reqwest::header::HeaderValue;

use crate::api::{Api, secret_header};
use crate::oauth::Credentials;

#[derive(Clone)]
pub(crate) enum Login {
    Fixed(HeaderValue),
    Oauth(Box<Credentials>),
}

pub(crate) fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    secret_header("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

pub(crate) fn bearer(token: &str) -> Result<HeaderValue> {
    let token = token.trim();
    secret_header("Authorization", &format!("Bearer {}", token.strip_prefix("Bearer ").unwrap_or(token)))
}

impl Login {
    pub fn new(auth: &Auth) -> Result<Self> {
        let read = |text: &Option<String>| expand::text(text.as_deref().unwrap_or_default());
        Ok(match auth.kind {
            AuthKind::Basic => Self::Fixed(basic(&read(&auth.user)?, &read(&auth.password)?)?),
            AuthKind::Bearer => Self::Fixed(bearer(&read(&auth.token)?)?),
            AuthKind::Oauth => Self::Oauth(Credentials::new(auth)?.into()),
            AuthKind::Keys | AuthKind::Instance | AuthKind::SshKey => {
                return Err(Error::new("an API takes no such login"));
            }
        })
    }
}

impl Api {
    /// The `Authorization` header. A token that was `refused` is replaced, unless another thread has done so.
    pub(crate) async fn authorization(
        &self,
        refused: Option<&HeaderValue>,
        context: &Context,
    ) -> Result<Option<HeaderValue>, AttemptError> {
        match &self.login {
            None => Ok(None),
            Some(Login::Fixed(header)) => Ok(Some(header.clone())),
            Some(Login::Oauth(credentials)) => self.token(credentials, refused, context).await.map(Some),
        }
    }
}
