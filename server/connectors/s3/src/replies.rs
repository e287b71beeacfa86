//! The XML in which S3 answers.

use heddle_files::{Object, changed};
use heddle_http::{Classify, of_status};
use heddle_model::Time;
use heddle_rows::{Cause, Error, Refusal, Result, SourceFault};
use percent_encoding::percent_decode_str;
use reqwest::Response;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listing {
    pub is_truncated: bool,
    pub next_continuation_token: Option<String>,
    encoding_type: Option<String>,
    #[serde(default)]
    pub contents: Vec<Listed>,
    #[serde(default)]
    common_prefixes: Vec<Folder>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed {
    key: String,
    size: u64,
    last_modified: Time,
    e_tag: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Folder {
    prefix: String,
}

impl Listing {
    /// Named as they are below `prefix`.
    pub fn objects(&self, prefix: &str) -> impl Iterator<Item = Object> {
        let files = self.contents.iter().map(|one| Object {
            name: one.key.clone(),
            size: one.size,
            modified: Some(one.last_modified),
            version: one.e_tag.trim_matches('"').to_owned(),
        });
        let folders = self.common_prefixes.iter().map(|one| Object { name: one.prefix.clone(), ..Object::default() });
        files.chain(folders).filter_map(move |mut object| {
            if self.encoding_type.is_some() {
                object.name = percent_decode_str(&object.name.replace('+', " ")).decode_utf8_lossy().into_owned();
            }
            Some(Object { name: object.name.strip_prefix(prefix)?.to_owned(), ..object })
        })
    }
}

/// Of a copy, or of an upload in parts.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Done {
    pub e_tag: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Upload {
    pub key: String,
    pub upload_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Uploads {
    #[serde(default)]
    pub upload: Vec<Upload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Problem {
    code: String,
    #[serde(default)]
    message: String,
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) async fn body(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.classify()? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Error::new(format!("the reply is longer than the limit of {} MiB", MAX_REPLY_BYTES >> 20)));
        }
    }
    Ok(body)
}

/// What takes long may fail after its 200 has been sent.
pub(crate) async fn read_xml<T: DeserializeOwned>(response: Response) -> Result<T> {
    let body = body(response).await?;
    quick_xml::de::from_reader(&body[..]).map_err(|_| match quick_xml::de::from_reader(&body[..]) {
        Ok(problem) => of_problem(500, problem),
        Err(_) => Error::new("the reply is not that of an S3 store; check `endpoint`").of_source(SourceFault::Address),
    })
}

pub(crate) async fn refusal(response: Response) -> Error {
    let (status, region) = (response.status(), header(&response, "x-amz-bucket-region").to_owned());
    let problem = quick_xml::de::from_reader::<_, Problem>(&body(response).await.unwrap_or_default()[..]);
    match problem {
        _ if matches!(status.as_u16(), 301 | 307 | 400) && !region.is_empty() => {
            Error::new(format!("the bucket is in the region {region}; set `region`")).of_source(SourceFault::Address)
        }
        Ok(problem) => of_problem(status.as_u16(), problem),
        Err(_) => {
            of_status(status.as_u16(), format!("the reply was {status}, and not that of an S3 store; check `endpoint`"))
        }
    }
}

fn of_problem(status: u16, Problem { code, message }: Problem) -> Error {
    let error = of_status(status, format!("{code}: {message}"));
    match code.as_str() {
        "PreconditionFailed" | "ConditionalRequestConflict" => changed(),
        "RequestTimeout" | "BadDigest" => Error { cause: Cause::Network, ..error },
        "NoSuchBucket" => error.of_source(SourceFault::Address),
        _ => Error { cause: Cause::Refused(error.refusal().unwrap_or(Refusal::Permanent), code), ..error },
    }
}
