//! The files of a source.

use gloo_net::http::Request;
use heddle_model::{Page, SourceFile};

use super::{Filter, Reply, get, send, url};
use crate::navigation::{encode, with_query};

fn route(source: &str, filter: &Filter) -> String {
    with_query(&format!("sources/{}/files", encode(source)), filter)
}

pub async fn source_files(source: String, filter: Filter) -> Reply<Page<SourceFile>> {
    get(&route(&source, &filter)).await
}

pub async fn upload_file(source: String, name: String, content: web_sys::File, replaces: bool) -> Reply<()> {
    let filter = vec![("file", name), ("replace", replaces.to_string())];
    send(Request::put(&url(&route(&source, &filter))).body(content)).await.map(drop)
}
