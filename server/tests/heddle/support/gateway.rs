use std::ops::RangeInclusive;

use heddle_model::{GatewayState, GatewayStatus};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Server, sqlite_value, until};

pub fn events(numbers: RangeInclusive<u64>) -> Value {
    numbers.map(|n| json!({"n": n})).collect()
}

impl Server {
    pub async fn offer(&self, gateway: &str, events: Value) -> StatusCode {
        self.call(Method::POST, &format!("/gateways/{gateway}/events"), events).await.0
    }

    pub async fn tell(&self, gateway: &str, order: &str) -> GatewayStatus {
        self.post(&format!("/gateways/{gateway}/{order}"), Value::Null).await
    }

    pub async fn gateway(&self, name: &str, is_as_expected: impl Fn(&GatewayStatus) -> bool) -> GatewayStatus {
        // Says how it was last, if the wait fails.
        struct Last(Option<GatewayStatus>);
        impl Drop for Last {
            fn drop(&mut self) {
                self.0.iter().filter(|_| std::thread::panicking()).for_each(|status| eprintln!("{status:?}"));
            }
        }
        let mut last = Last(None);
        let probe = async || {
            last.0 = Some(self.get(&format!("/gateways/{name}/status")).await);
            last.0.clone().filter(&is_as_expected)
        };
        until(&format!("the gateway {name}"), probe).await
    }

    pub async fn gateway_in(&self, name: &str, state: GatewayState) -> GatewayStatus {
        self.gateway(name, |status| status.state == state).await
    }

    /// Waits until so many events have left the queue, either way, and expects it to be empty then.
    pub async fn drained(&self, name: &str, processed: u64, failed: u64) {
        let status = self
            .gateway(name, |status| status.processed + status.failed >= processed + failed && status.active == 0)
            .await;
        let (counts, kept) = ((status.processed, status.failed, status.queued), format!("/gateways/{name}/failed"));
        assert_eq!(counts, (processed, failed, 0), "{status:?} {}", self.get::<Value>(&kept).await);
    }

    /// How many rows a warehouse table has, and how many values of `n`.
    pub fn numbers_in(&self, table: &str) -> [i64; 2] {
        ["*", "distinct n"]
            .map(|what| sqlite_value(&self.path("data/warehouse.db"), &format!("select count({what}) from {table}")))
    }
}
