//! The demo's events: orders that keep coming from the web shop, and forwarded batch scans that piled up overnight.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use heddle_runner::Event;
use serde_json::{Value, json};

use crate::gateway::Gateways;
use crate::now;
use crate::store::{Entry, Store};

const BACKLOG: u32 = 12_000;

fn event(body: &Value) -> Event {
    Event { body: body.to_string(), ..Event::default() }
}

/// Fills the stopped gateway's queue, once.
pub async fn leave_backlog(store: &Store) -> Result<()> {
    const GATEWAY: &str = "scans-backlog";
    if store.event_totals(GATEWAY).await?.accepted == 0 {
        let mut luck = fastrand::Rng::with_seed(11);
        let scan = |number: u32| {
            let step = ["packed", "in transit", "delivered"][number as usize % 3];
            event(&json!({"parcel": format!("{:08}", number / 3 + 1), "step": step, "depot": luck.u8(1..=8)}))
        };
        store.enter(&[(GATEWAY, &Entry::Accept((0..BACKLOG).map(scan).collect(), None))], now()).await?;
    }
    Ok(())
}

/// Orders come in waves, and now and then one is too large for the cloud service.
pub fn keep_ordering(gateways: Arc<Gateways>) {
    tokio::spawn(async move {
        let mut luck = fastrand::Rng::with_seed(13);
        for tick in 0u32.. {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let wave = 8.0 + 7.0 * (f64::from(tick) / 12.0).sin();
            let order = |_| {
                let total = if luck.u16(..600) == 0 { 900 } else { luck.u16(9..400) };
                event(&json!({"id": luck.u32(100_000..1_000_000), "store_id": luck.u8(1..=12), "total": total}))
            };
            if let Ok(Some(gateway)) = gateways.get("orders-live").await {
                _ = gateway.offer((0..wave as u32).map(order).collect()).await;
            }
        }
    });
}
