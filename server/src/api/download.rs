//! Rows as a file to save.

use axum::BoxError;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::TryStream;
use heddle_warehouse::DownloadFormat;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Download {
    #[serde(default)]
    #[param(inline)]
    format: FileFormat,
}

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
enum FileFormat {
    /// For spreadsheets: text that would be a formula is neutralised.
    #[default]
    Csv,
    Jsonl,
}

impl Download {
    pub fn format(&self) -> DownloadFormat {
        match self.format {
            FileFormat::Csv => DownloadFormat::Csv,
            FileFormat::Jsonl => DownloadFormat::Jsonl,
        }
    }
}

pub fn attachment<S>(name: &str, download: &Download, chunks: S) -> Response
where
    S: TryStream<Ok = Vec<u8>, Error: Into<BoxError>> + Send + 'static,
{
    let (media_type, extension) = match download.format {
        FileFormat::Csv => ("text/csv; charset=utf-8", "csv"),
        FileFormat::Jsonl => ("application/jsonl", "jsonl"),
    };
    let disposition =
        format!("attachment; filename*=UTF-8''{}.{extension}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    let headers = [(header::CONTENT_TYPE, media_type.to_owned()), (header::CONTENT_DISPOSITION, disposition)];
    (headers, Body::from_stream(chunks)).into_response()
}
