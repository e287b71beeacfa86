//! The browser app's files, which the build script embeds gzipped.

use std::io::Read;

use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use flate2::read::GzDecoder;

use super::door::text;
use super::extract::Path;
use super::{ApiError, Result, State};

const ASSETS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

fn packed(name: &str) -> Result<&'static [u8]> {
    let found = ASSETS.iter().find(|(own, _)| *own == name);
    found.map(|(_, packed)| *packed).ok_or_else(|| ApiError::not_found("There is no such file"))
}

fn unpacked(packed: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub async fn asset(Path(name): Path<String>, headers: HeaderMap) -> Result<Response> {
    let packed = packed(&name)?;
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("wasm") => "application/wasm",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        Some("woff2") => "font/woff2",
        _ => "text/plain; charset=utf-8",
    };
    // Gzip ends with the checksum and the length of what it holds.
    let etag = format!("W/\"{}\"", hex::encode(&packed[packed.len() - 8..]));
    let about = [
        (header::CONTENT_TYPE, media_type),
        (header::ETAG, &etag),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
    ];
    Ok(if text(&headers, "if-none-match") == Some(&etag) {
        (StatusCode::NOT_MODIFIED, about).into_response()
    } else if text(&headers, "accept-encoding").is_some_and(|accepted| accepted.contains("gzip")) {
        (about, [(header::CONTENT_ENCODING, "gzip")], packed).into_response()
    } else {
        (about, unpacked(packed)?).into_response()
    })
}

/// Every view of the app is the same page, whose router reads the URL.
pub async fn page(api: State, method: Method, uri: Uri) -> Result<Response> {
    let base = format!("{}/", api.base_path);
    match uri.path().strip_prefix(&base) {
        Some(view) if method.is_safe() && !view.starts_with("api/") => {
            let page = String::from_utf8_lossy(&unpacked(packed("index.html")?)?).into_owned();
            Ok(Html(page.replace("<base href=\"/\"", &format!("<base href=\"{base}\""))).into_response())
        }
        None if uri.path() == "/" || uri.path() == api.base_path => Ok(Redirect::temporary(&base).into_response()),
        _ => Err(ApiError::not_found(format!(
            "There is nothing here. The app is at {base}, and the API at {base}api/v1"
        ))),
    }
}
