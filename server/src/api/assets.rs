//! The browser app's files, which the binary's build script embeds compressed.

use std::io::Read;

use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use flate2::read::GzDecoder;

use super::auth::text;
use super::extract::Path;
use super::{ApiError, Result, State};

pub struct Asset {
    pub name: &'static str,
    pub gzip: &'static [u8],
    /// A fifth smaller, but browsers take it only over HTTPS and from their own machine.
    pub brotli: &'static [u8],
}

fn find(name: &str) -> Result<&'static Asset> {
    let found = crate::parts().assets.iter().find(|asset| asset.name == name);
    found.ok_or_else(|| ApiError::not_found("There is no such file"))
}

fn unpacked(packed: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub async fn asset(Path(name): Path<String>, headers: HeaderMap) -> Result<Response> {
    let Asset { gzip, brotli, .. } = *find(&name)?;
    let accepts = |coding| text(&headers, "accept-encoding").is_some_and(|accepted| accepted.contains(coding));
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
    let etag = format!("W/\"{}\"", hex::encode(&gzip[gzip.len() - 8..]));
    let about = [
        (header::CONTENT_TYPE, media_type),
        (header::ETAG, &etag),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
    ];
    Ok(if text(&headers, "if-none-match") == Some(&etag) {
        (StatusCode::NOT_MODIFIED, about).into_response()
    } else if accepts("br") {
        (about, [(header::CONTENT_ENCODING, "br")], brotli).into_response()
    } else if accepts("gzip") {
        (about, [(header::CONTENT_ENCODING, "gzip")], gzip).into_response()
    } else {
        (about, unpacked(gzip)?).into_response()
    })
}

/// Every view of the app is the same page, whose router reads the URL.
pub async fn page(api: State, method: Method, uri: Uri) -> Result<Response> {
    let base = format!("{}/", api.base_path);
    match uri.path().strip_prefix(&base) {
        Some(view) if method.is_safe() && !view.starts_with("api/") => {
            let page = String::from_utf8_lossy(&unpacked(find("index.html")?.gzip)?).into_owned();
            Ok(Html(page.replace("<base href=\"/\"", &format!("<base href=\"{base}\""))).into_response())
        }
        None if uri.path() == "/" || uri.path() == api.base_path => Ok(Redirect::temporary(&base).into_response()),
        _ => Err(ApiError::not_found(format!(
            "There is nothing here. The app is at {base}, and the API at {base}api/v1"
        ))),
    }
}
