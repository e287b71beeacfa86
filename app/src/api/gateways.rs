//! The routes of gateways.

use heddle_model::{ChosenEvents, EventCount, FailedEvent, GatewaySample, GatewayStatus, Page, StartGateway};

use super::{Filter, Reply, get, post, post_nothing};
use crate::navigation::{encode, with_query};

fn route(gateway: &str, rest: &str) -> String {
    format!("gateways/{}/{rest}", encode(gateway))
}

pub async fn start_gateway(name: String, start: StartGateway) -> Reply<GatewayStatus> {
    post(&route(&name, "start"), &start).await
}

pub async fn stop_gateway(name: String) -> Reply<GatewayStatus> {
    post_nothing(&route(&name, "stop")).await
}

pub async fn gateway_history(name: String) -> Reply<Vec<GatewaySample>> {
    get(&route(&name, "history")).await.map(|page: Page<_>| page.items)
}

pub async fn failed_events(gateway: String, filter: Filter) -> Reply<Page<FailedEvent>> {
    get(&with_query(&route(&gateway, "failed"), &filter)).await
}

/// `verb` is `replay` or `discard`.
pub async fn settle_events(gateway: String, verb: &'static str, chosen: ChosenEvents) -> Reply<EventCount> {
    post(&route(&gateway, verb), &chosen).await
}
