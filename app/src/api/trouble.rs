//! Troubles, the history by element, and changes of several objects.

use gloo_net::http::Request;
use heddle_model::{Acknowledge, BatchEdit, Grid, Page, PipelineRun, RowCount, Trouble};

use super::{Filter, Reply, get, post, post_nothing, send, url};
use crate::navigation::{encode, with_query};

pub async fn acknowledge(troubles: Vec<String>, undo: bool) -> Reply<Page<Trouble>> {
    post("troubles/acknowledge", &Acknowledge { troubles, undo }).await
}

/// `of` is such as `runs/7` or `pipelines/orders`.
pub async fn discard_rows(of: String, element: String) -> Reply<RowCount> {
    post_nothing(&with_query(&format!("{of}/discard"), &[("element", element)])).await
}

pub async fn pipeline_runs(pipeline: String, filter: Filter) -> Reply<Page<PipelineRun>> {
    get(&with_query(&format!("pipelines/{}/runs", encode(&pipeline)), &filter)).await
}

pub async fn grid(trigger: String, filter: Filter) -> Reply<Grid> {
    get(&with_query(&format!("triggers/{}/grid", encode(&trigger)), &filter)).await
}

pub async fn edit_batch(batch: BatchEdit) -> Reply<()> {
    send(Request::post(&url("config/batch")).json(&batch)).await.map(drop)
}
