//! The keys that requests are signed with: the source's own, or those of the machine's role.

use heddle_connector::{Context, expand};
use heddle_http::Classify;
use heddle_model::{Auth, AuthKind, Time};
use heddle_rows::{Error, Result, SourceFault};
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;

use crate::bucket::Shared;

const INSTANCE_SERVICE: &str = "http://169.254.169.254";
const CONTAINER_SERVICE: &str = "http://169.254.170.2";
const ANSWER_TIME: std::time::Duration = std::time::Duration::from_secs(5);
/// AWS has new ones ready five minutes before the old ones expire.
const RENEWAL_MILLIS: i64 = 240_000;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Keys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub token: Option<String>,
    expiration: Option<Time>,
}

pub(crate) enum Login {
    Anonymous,
    Fixed(Keys),
    Role,
}

pub(crate) type RoleKeys = tokio::sync::Mutex<Option<Keys>>;

impl Login {
    pub fn new(auth: Option<&Auth>) -> Result<Self> {
        let read = |text: &Option<String>| {
            text.as_deref().map(|text| Ok::<_, Error>(expand::text(text)?.trim().to_owned())).transpose()
        };
        Ok(match auth {
            None => Self::Anonymous,
            Some(auth) if auth.kind == AuthKind::Instance => Self::Role,
            Some(auth) => Self::Fixed(Keys {
                access_key_id: read(&auth.id)?.unwrap_or_default(),
                secret_access_key: read(&auth.secret)?.unwrap_or_default(),
                token: read(&auth.token)?,
                expiration: None,
            }),
        })
    }

    pub async fn keys(&self, shared: &Shared, context: &Context) -> Result<Option<Keys>> {
        match self {
            Self::Anonymous => Ok(None),
            Self::Fixed(keys) => Ok(Some(keys.clone())),
            Self::Role => {
                let (mut kept, soon) =
                    (shared.role.lock().await, jiff::Timestamp::now().as_millisecond() + RENEWAL_MILLIS);
                if kept.as_ref().is_none_or(|keys| keys.expiration.is_none_or(|at| at.0 < soon)) {
                    let failed = |error: Error| {
                        error.within("asking for the keys of this machine's role").of_source(SourceFault::Login)
                    };
                    *kept = Some(keys_of_role().await.map_err(failed)?);
                }
                kept.iter()
                    .flat_map(|keys| keys.token.iter().chain([&keys.secret_access_key]))
                    .for_each(|text| context.hide(text));
                Ok(kept.clone())
            }
        }
    }
}

async fn answer(request: RequestBuilder) -> Result<String> {
    let response = request.send().await.classify()?;
    match response.status() {
        status if status.is_success() => {
            Ok(String::from_utf8_lossy(&crate::replies::body(response).await?).into_owned())
        }
        status => Err(heddle_http::of_status(status.as_u16(), format!("the reply was {status}"))),
    }
}

/// From the service of a container in ECS or EKS, or else from that of an EC2 instance, as AWS's own tools find them.
async fn keys_of_role() -> Result<Keys> {
    let variable = |name| std::env::var(name).ok();
    let client = Client::builder().no_proxy().timeout(ANSWER_TIME).build().classify()?;
    let of_ecs = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|path| format!("{CONTAINER_SERVICE}{path}"));
    let request = match of_ecs.or(variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) {
        Some(url) => {
            let in_file =
                variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE").map(std::fs::read_to_string).transpose()?;
            let token = in_file.or(variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"));
            token.iter().fold(client.get(url), |request, token| request.header("authorization", token.trim()))
        }
        None => {
            let service = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or(INSTANCE_SERVICE.to_owned());
            let url = |path: &str| format!("{}/latest/{path}", service.trim_end_matches('/'));
            let token = answer(client.put(url("api/token")).header("x-aws-ec2-metadata-token-ttl-seconds", 60)).await?;
            let about = |role: &str| {
                client
                    .get(url(&format!("meta-data/iam/security-credentials/{role}")))
                    .header("x-aws-ec2-metadata-token", &token)
            };
            about(answer(about("")).await?.trim())
        }
    };
    serde_json::from_str(&answer(request).await?).map_err(|_| Error::new("the reply has no keys"))
}
