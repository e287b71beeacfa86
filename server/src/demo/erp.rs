//! The company's ERP, which its staff use too. It tells its load, and Heddle gives way when that is high.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde_json::json;

/// In per cent of what it can take.
const LOAD_OF_A_REQUEST: usize = 5;

/// The staff's load goes round once a minute: quiet, a rush, busy, and quiet again.
fn load_of_staff(since_start: Duration) -> usize {
    match since_start.as_secs() % 60 {
        5..13 => 90,
        13..25 => 62,
        _ => 25,
    }
}

pub fn routes() -> Router {
    // Each request that is being served holds a clone.
    let (serving, started) = (Arc::new(()), Instant::now());
    let counted = Arc::downgrade(&serving);
    let health = async move || {
        Json(
            json!({"load": load_of_staff(started.elapsed()) + LOAD_OF_A_REQUEST * counted.strong_count().saturating_sub(1)}),
        )
    };
    let serving = Arc::new(serving);
    let take_price = async move |_price: String| {
        let _serving = Arc::clone(&*serving);
        tokio::time::sleep(Duration::from_millis(400)).await;
        StatusCode::NO_CONTENT
    };
    (Router::new().route("/erp", get(async || Json(json!({"status": "up"})))))
        .route("/erp/health", get(health))
        .route("/erp/prices/{id}", put(take_price))
}
