//! Single sign-on through OpenID Connect: the authorization code flow, with PKCE.

mod claims;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use clap::Args;
use heddle_model::Role;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Validation};
use reqwest::RequestBuilder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;
use url::form_urlencoded::byte_serialize;

use self::claims::Claims;
use crate::vault::random_token;

const SECRET_VARIABLE: &str = "HEDDLE_OIDC_CLIENT_SECRET";
const EVERYONE: &str = "*";
const SECRET_IN_HEADER: &str = "client_secret_basic";
const SECRET_IN_FORM: &str = "client_secret_post";

#[derive(Args)]
#[command(next_help_heading = "Single sign-on")]
pub struct Options {
    /// The OpenID Connect provider. The client's secret is read from HEDDLE_OIDC_CLIENT_SECRET
    #[arg(long, value_name = "URL", env = "HEDDLE_OIDC_ISSUER", requires_all = ["oidc_client_id", "oidc_roles"])]
    oidc_issuer: Option<String>,
    /// Heddle's name at the provider
    #[arg(long, value_name = "ID", env = "HEDDLE_OIDC_CLIENT_ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// The role of a group's members, or with `*` of everyone; repeat the flag for more. Others are refused
    #[arg(long = "oidc-role", value_name = "GROUP=ROLE", env = "HEDDLE_OIDC_ROLES", value_delimiter = ';', value_parser = parse_role)]
    oidc_roles: Vec<(String, Role)>,
    /// The claim that lists a person's groups; one inside another is written as /realm_access/roles
    #[arg(long, value_name = "NAME", env = "HEDDLE_OIDC_GROUPS_CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
    /// The scopes to ask for
    #[arg(long, value_name = "SCOPES", env = "HEDDLE_OIDC_SCOPES", default_value = "openid profile email")]
    oidc_scopes: String,
}

fn parse_role(text: &str) -> std::result::Result<(String, Role), &'static str> {
    let (group, role) = text.rsplit_once('=').unwrap_or_default();
    let role = Role::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(role.trim()));
    Ok((group.trim().to_owned(), role.ok_or("write it as GROUP=ROLE, with viewer, operator or administrator")?))
}

pub struct Provider {
    issuer: String,
    client_id: String,
    secret: Option<String>,
    roles: Vec<(String, Role)>,
    groups_claim: String,
    scopes: String,
    redirect_uri: String,
    http: reqwest::Client,
}

/// What ties the provider's answer to the browser that asked.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
}

pub struct Person {
    /// Prefixed with the issuer, since two providers may use the same subject.
    pub subject: String,
    pub name: String,
    /// The highest role among the person's groups.
    pub role: Option<Role>,
}

/// The provider says that a person has groups, but not which.
#[derive(Debug, thiserror::Error)]
#[error(
    "the provider does not list the groups of {0:?}, as when there are too many; have it send only those that \
     --oidc-role names, or roles instead"
)]
pub struct GroupsWithheld(String);

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

/// The provider's discovery document. Like its keys, it is fetched for each sign-in, so it is never out of date.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the provider refuses {what} with {status}: {:.200}", code.to_string())]
struct Refusal {
    what: &'static str,
    status: reqwest::StatusCode,
    code: Value,
}

async fn ask(request: RequestBuilder, what: &'static str) -> Result<reqwest::Response> {
    let response = request.send().await.with_context(|| format!("cannot ask for {what}"))?;
    let status = response.status();
    if !status.is_success() {
        let reply: Value = response.json().await.unwrap_or_default();
        bail!(Refusal { what, status, code: reply["error"].clone() });
    }
    Ok(response)
}

async fn answer<T: DeserializeOwned>(request: RequestBuilder, what: &'static str) -> Result<T> {
    ask(request, what).await?.json().await.with_context(|| format!("cannot read {what}"))
}

impl Provider {
    pub fn new(options: &Options, public_url: &str) -> Result<Option<Self>> {
        let Some((issuer, client_id)) = options.oidc_issuer.clone().zip(options.oidc_client_id.clone()) else {
            return Ok(None);
        };
        let url = Url::parse(&issuer).context("--oidc-issuer is not a URL")?;
        ensure!(url.scheme() == "https" || heddle_runner::is_loopback(&url), "--oidc-issuer must start with https://");
        Ok(Some(Self {
            http: crate::dial::client_for(&url).timeout(Duration::from_secs(15)).build()?,
            issuer,
            client_id,
            secret: std::env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty()),
            roles: options.oidc_roles.clone(),
            groups_claim: options.oidc_groups_claim.clone(),
            scopes: options.oidc_scopes.clone(),
            redirect_uri: format!("{public_url}/api/v1/sso/callback"),
        }))
    }

    async fn discover(&self) -> Result<Discovery> {
        let issuer = self.issuer.trim_end_matches('/');
        let found: Discovery =
            answer(self.http.get(format!("{issuer}/.well-known/openid-configuration")), "its configuration").await?;
        ensure!(
            found.issuer.trim_end_matches('/') == issuer,
            "the provider calls itself {:?}, and not as --oidc-issuer does",
            found.issuer
        );
        Ok(found)
    }

    /// Begins a sign-in. Also returns the URL to send the browser to.
    pub async fn begin(&self) -> Result<(Attempt, Url)> {
        let attempt = Attempt { state: random_token(), nonce: random_token(), verifier: random_token() };
        let parameters = [
            ("response_type", "code"),
            ("client_id", &self.client_id),
            ("redirect_uri", &self.redirect_uri),
            ("scope", &self.scopes),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.verifier))),
            ("code_challenge_method", "S256"),
        ];
        let url = Url::parse_with_params(&self.discover().await?.authorization_endpoint, parameters)?;
        Ok((attempt, url))
    }

    pub async fn finish(&self, attempt: &Attempt, code: &str) -> Result<Person> {
        let provider = self.discover().await?;
        let tokens = self.tokens(&provider, attempt, code).await?;
        let id = self.verified(&provider, &tokens.id_token, &["iss", "aud", "exp", "sub"]).await?;
        ensure!(id["nonce"] == *attempt.nonce, "the ID token is from another sign-in");
        let subject = id["sub"].as_str().context("the ID token has no subject")?.to_owned();
        let (mut claims, needs_groups) = (Claims(vec![id]), self.roles.iter().any(|(group, _)| group != EVERYONE));
        let lacks_groups = |claims: &Claims| needs_groups && claims.groups(&self.groups_claim).is_none();
        let withheld = |claims: &Claims| GroupsWithheld(claims.name().unwrap_or(&subject).to_owned());

        // Some providers put little more than the subject into the ID token.
        if let Some(endpoint) = &provider.userinfo_endpoint
            && (lacks_groups(&claims) || claims.name().is_none())
        {
            let request = self.http.get(endpoint).bearer_auth(&tokens.access_token);
            match answer::<Value>(request, "the user's claims").await {
                Ok(more) if more["sub"] == subject => claims.0.push(more),
                Ok(_) => bail!("the user's claims are of someone else"),
                Err(error) if claims.withholds(&self.groups_claim) => return Err(error.context(withheld(&claims))),
                Err(error) => return Err(error),
            }
        }
        if lacks_groups(&claims) && claims.withholds(&self.groups_claim) {
            let source = claims.source_of(&self.groups_claim).cloned().unwrap_or_default();
            let more = self.claims_from(&provider, &source).await.with_context(|| withheld(&claims))?;
            ensure!(more.get("sub").is_none_or(|other| *other == subject), "the groups are of someone else");
            claims.0.push(more);
            ensure!(!lacks_groups(&claims), withheld(&claims));
        }
        let name = claims.name().unwrap_or(&subject).to_owned();
        // Not refused outright, since many providers leave the claim out for a person who is in no group.
        if lacks_groups(&claims) {
            tracing::warn!(
                "The provider sent no claim `{}` for {name:?}, who therefore counts as in no group. If that is wrong, \
                 check --oidc-groups-claim and --oidc-scopes",
                self.groups_claim
            );
        }
        let groups = claims.groups(&self.groups_claim).unwrap_or_default();
        let roles = self.roles.iter().filter(|(group, _)| group == EVERYONE || groups.contains(&group.as_str()));
        Ok(Person { name, subject: format!("{} {subject}", provider.issuer), role: roles.map(|(_, role)| *role).max() })
    }

    /// The discovery document says which ways to send the secret the provider has, but not which one this client was
    /// registered with.
    async fn tokens(&self, provider: &Discovery, attempt: &Attempt, code: &str) -> Result<Tokens> {
        let takes = |method| provider.token_endpoint_auth_methods_supported.iter().any(|known| known == method);
        let exchange = |is_in_form| answer(self.exchange(provider, attempt, code, is_in_form), "the tokens");
        let is_unknown_client = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|Refusal { status, code, .. }| *status == 401 || code == "invalid_client")
        };
        if takes(SECRET_IN_FORM) && !takes(SECRET_IN_HEADER) {
            return exchange(true).await;
        }
        match exchange(false).await {
            Err(error) if takes(SECRET_IN_FORM) && is_unknown_client(&error) => exchange(true).await,
            outcome => outcome,
        }
    }

    fn exchange(&self, provider: &Discovery, attempt: &Attempt, code: &str, is_in_form: bool) -> RequestBuilder {
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &attempt.verifier),
        ];
        let mut request = self.http.post(&provider.token_endpoint);
        let encoded = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
        match &self.secret {
            Some(secret) if is_in_form => form.extend([("client_id", &*self.client_id), ("client_secret", secret)]),
            Some(secret) => request = request.basic_auth(encoded(&self.client_id), Some(encoded(secret))),
            None => form.push(("client_id", &self.client_id)),
        }
        request.form(&form)
    }

    /// Aggregated or distributed claims. Only the provider's own signature is trusted.
    async fn claims_from(&self, provider: &Discovery, source: &Value) -> Result<Value> {
        let token = match ["JWT", "endpoint", "access_token"].map(|key| source[key].as_str()) {
            [Some(token), ..] => token.to_owned(),
            [None, Some(endpoint), Some(key)] => {
                ask(self.http.get(endpoint).bearer_auth(key), "the groups").await?.text().await?
            }
            _ => bail!("it gives no token with which to ask for them"),
        };
        self.verified(provider, token.trim(), &["iss"]).await
    }

    /// The claims of a token that the provider has signed, that is for no other client, and that has not expired.
    async fn verified(&self, provider: &Discovery, token: &str, required: &[&str]) -> Result<Value> {
        let header = jsonwebtoken::decode_header(token)?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&provider.issuer]);
        rules.set_audience(&[&self.client_id]);
        rules.set_required_spec_claims(required);
        let published: Value = answer(self.http.get(&provider.jwks_uri), "its keys").await?;
        let keys = published["keys"].as_array().into_iter().flatten().filter_map(|key| Jwk::deserialize(key).ok());
        let mut outcome = Err(anyhow!("the provider has no key for its token"));
        for key in keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid) {
            let decoded = DecodingKey::from_jwk(&key).and_then(|key| jsonwebtoken::decode(token, &key, &rules));
            outcome = outcome.or(decoded.map(|decoded| decoded.claims).context("the provider's token is not valid"));
        }
        outcome
    }
}
