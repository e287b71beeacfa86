//! Single sign-on through OpenID Connect: the authorization code flow, with PKCE.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use clap::Args;
use heddle_model::Role;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use url::Url;
use url::form_urlencoded::byte_serialize;

use crate::vault::random_token;

const SECRET_VARIABLE: &str = "HEDDLE_OIDC_CLIENT_SECRET";
const EVERYONE: &str = "*";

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
    /// With the issuer, since two providers may use the same.
    pub subject: String,
    pub name: String,
    /// The highest that their groups have.
    pub role: Option<Role>,
}

/// It is fetched for each sign-in, as are the keys, so neither is ever out of date.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
}

async fn answer<T: DeserializeOwned>(request: reqwest::RequestBuilder, what: &str) -> Result<T> {
    let response = request.send().await.with_context(|| format!("cannot ask for {what}"))?;
    let status = response.status();
    if !status.is_success() {
        let reply: Value = response.json().await.unwrap_or_default();
        return Err(anyhow!("the provider refuses {what} with {status}: {:.200}", reply["error"].to_string()));
    }
    response.json().await.with_context(|| format!("cannot read {what}"))
}

impl Provider {
    pub fn new(options: &Options, public_url: &str) -> Result<Option<Self>> {
        let Some((issuer, client_id)) = options.oidc_issuer.clone().zip(options.oidc_client_id.clone()) else {
            return Ok(None);
        };
        let url = Url::parse(&issuer).context("--oidc-issuer is not a URL")?;
        ensure!(
            url.scheme() == "https" || heddle_pipeline::is_loopback(&url),
            "--oidc-issuer must start with https://"
        );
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

    /// With where to send the browser.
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
        #[derive(Deserialize)]
        struct Tokens {
            id_token: String,
            access_token: String,
        }
        let provider = self.discover().await?;
        let tokens: Tokens = answer(self.exchange(&provider, attempt, code), "the tokens").await?;
        let mut claims = self.verified(&provider, &tokens.id_token).await?;
        ensure!(
            claims.get("nonce").is_some_and(|nonce| *nonce == *attempt.nonce),
            "the ID token is from another sign-in"
        );
        // Some providers put little more than the subject into the ID token.
        if let Some(endpoint) =
            provider.userinfo_endpoint.as_ref().filter(|_| self.groups(&claims).is_none() || name(&claims).is_none())
        {
            let mut more: Map<String, Value> =
                answer(self.http.get(endpoint).bearer_auth(&tokens.access_token), "the user's claims").await?;
            ensure!(more.get("sub") == claims.get("sub"), "the user's claims are of someone else");
            more.extend(claims);
            claims = more;
        }
        let subject = claims.get("sub").and_then(Value::as_str).context("the ID token has no subject")?;
        let groups = self.groups(&claims).unwrap_or_default();
        let roles = self.roles.iter().filter(|(group, _)| group == EVERYONE || groups.contains(group));
        Ok(Person {
            name: name(&claims).unwrap_or(subject).to_owned(),
            subject: format!("{} {subject}", provider.issuer),
            role: roles.map(|(_, role)| *role).max(),
        })
    }

    fn exchange(&self, provider: &Discovery, attempt: &Attempt, code: &str) -> reqwest::RequestBuilder {
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &attempt.verifier),
        ];
        form.extend(self.secret.is_none().then_some(("client_id", self.client_id.as_str())));
        let request = self.http.post(&provider.token_endpoint).form(&form);
        let encoded = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
        match &self.secret {
            Some(secret) => request.basic_auth(encoded(&self.client_id), Some(encoded(secret))),
            None => request,
        }
    }

    /// The claims of an ID token that the provider has signed for this client, and that has not expired.
    async fn verified(&self, provider: &Discovery, token: &str) -> Result<Map<String, Value>> {
        let header = jsonwebtoken::decode_header(token)?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&provider.issuer]);
        rules.set_audience(&[&self.client_id]);
        rules.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        let published: Value = answer(self.http.get(&provider.jwks_uri), "its keys").await?;
        let keys = published["keys"].as_array().into_iter().flatten().filter_map(|key| Jwk::deserialize(key).ok());
        let mut outcome = Err(anyhow!("the provider has no key for the ID token"));
        for key in keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid) {
            let decoded = DecodingKey::from_jwk(&key).and_then(|key| jsonwebtoken::decode(token, &key, &rules));
            outcome = outcome.or(decoded.map(|decoded| decoded.claims).context("the ID token is not valid"));
        }
        outcome
    }

    fn groups(&self, claims: &Map<String, Value>) -> Option<Vec<String>> {
        let all = Value::Object(claims.clone());
        match all.get(&self.groups_claim).or_else(|| all.pointer(&self.groups_claim))? {
            Value::String(one) => Some(vec![one.clone()]),
            many => Vec::deserialize(many).ok(),
        }
    }
}

fn name(claims: &Map<String, Value>) -> Option<&str> {
    ["preferred_username", "email"].into_iter().find_map(|claim| claims.get(claim)?.as_str())
}
