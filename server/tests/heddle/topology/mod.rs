//! DataIn, the Topology Update Service and enrichments.

mod crashes;
mod enrichments;
mod mending;
mod model;
mod random;
mod service;

use serde_json::json;

use crate::support::topology::ci_types;
use crate::support::{Server, StoreKind};

async fn server_with_types(store: StoreKind) -> Server {
    let server = Server::prepare(store, &[]).await.started().await;
    server.apply(json!({"ci_types": ci_types()})).await;
    server
}
