//! The company's web services. Like real ones they take their time, slow down when pressed, and now and then fail.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::net::TcpListener;

const REGIONS: [&str; 4] = ["North", "South", "West", "East"];
/// Each further request that is being served at the same time adds this much.
const SLOWDOWN_PERCENT: u64 = 12;

#[derive(Default)]
struct Service {
    /// Each request that is being served holds a clone.
    serving: Arc<()>,
    requests: AtomicU64,
}

pub async fn start() -> anyhow::Result<SocketAddr> {
    let service = |name: &str| {
        (Router::new().route(&format!("/{name}"), get(async || Json(json!({"status": "up"})))))
            .route(&format!("/{name}/{{list}}"), get(list))
            .route(&format!("/{name}/orders/{{id}}"), put(take_order))
            .with_state(Arc::new(Service::default()))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(
        axum::serve(
            listener,
            service("crm").merge(service("carrier")).merge(service("cloud")).merge(super::erp::routes()),
        )
        .into_future(),
    );
    Ok(address)
}

/// It has twelve workers, so that more threads than that only queue.
async fn take_order(
    service: State<Arc<Service>>,
    Json(order): Json<Value>,
) -> Result<StatusCode, (StatusCode, &'static str)> {
    let _serving = service.serving.clone();
    let crowding = (Arc::strong_count(&service.serving) - 1).max(12) as u32;
    tokio::time::sleep(Duration::from_millis(80) * crowding / 12).await;
    match order["total"].as_f64() {
        Some(total) if total < 780.0 => Ok(StatusCode::NO_CONTENT),
        _ => Err((StatusCode::UNPROCESSABLE_ENTITY, "an order of 780 or more needs approval")),
    }
}

async fn list(
    service: State<Arc<Service>>,
    Path(list): Path<String>,
) -> Result<Json<Value>, (StatusCode, &'static str)> {
    let (count, usual_millis) = match list.as_str() {
        "accounts" => (400, 6_500),
        "deals" => (900, 4_200),
        "campaigns" => (24, 1_800),
        "tickets" => (650, 3_400),
        "ratings" => (300, 2_300),
        "shipments-north" | "shipments-south" => (1_500, 4_800),
        "shipments-west" | "shipments-east" => (1_100, 3_100),
        "depots" => (8, 1_400),
        "open-tickets" | "parcels-in-transit" => (REGIONS.len(), 2_600),
        _ => return Err((StatusCode::NOT_FOUND, "no such list")),
    };
    let _serving = service.serving.clone();
    let others = Arc::strong_count(&service.serving).saturating_sub(2) as u64;
    let mut luck = Rng::with_seed(service.requests.fetch_add(1, Ordering::Relaxed));
    let is_outage = list == "depots" && luck.u8(..3) == 0;
    tokio::time::sleep(Duration::from_millis(usual_millis * (luck.u64(90..110) + others * SLOWDOWN_PERCENT) / 100))
        .await;
    if is_outage {
        return Err((StatusCode::BAD_GATEWAY, "the depot register is restarting"));
    }
    Ok(Json(json!({"data": (0..count).map(|index| item(&list, index, &mut luck)).collect::<Vec<_>>()})))
}

fn item(list: &str, index: usize, luck: &mut Rng) -> Value {
    let (id, region) = (index + 1, REGIONS[index % REGIONS.len()]);
    let mut one_of = |words: &[&'static str]| words[luck.usize(..words.len())];
    match list {
        "accounts" => {
            let name = format!(
                "{} {} {id}",
                one_of(&["Alpine", "Coastal", "Forest", "River"]),
                one_of(&["Club", "School", "Tours"])
            );
            json!({"id": id, "name": name, "region": region, "tier": one_of(&["basic", "basic", "silver", "gold"])})
        }
        "deals" => {
            let stage = one_of(&["lead", "offer", "won", "lost"]);
            json!({"id": id, "account_id": luck.u32(1..=400), "stage": stage, "value": luck.u32(5..400) * 50})
        }
        "campaigns" => {
            json!({"id": id, "channel": one_of(&["email", "print", "search"]), "budget": luck.u32(2..40) * 500})
        }
        "tickets" => {
            let (topic, status) =
                (one_of(&["delivery", "return", "sizing", "payment"]), one_of(&["open", "closed", "closed"]));
            json!({"id": id, "region": region, "topic": topic, "status": status})
        }
        "ratings" => json!({"ticket_id": id, "stars": luck.u8(1..=5).max(luck.u8(2..=5))}),
        "depots" => json!({"id": id, "region": region, "docks": luck.u8(4..20)}),
        "open-tickets" | "parcels-in-transit" => {
            let usual = if list == "open-tickets" { 25 } else { 300 } * (index + 2);
            json!({"time": crate::now(), "dimension": region, "value": usual + luck.usize(..usual / 6)})
        }
        _ => {
            let status = one_of(&["delivered", "delivered", "in transit", "packed"]);
            json!({"parcel": format!("{id:08}"), "status": status, "grams": luck.u32(200..9_000)})
        }
    }
}
