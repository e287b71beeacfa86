//! What the API and the live feed send and take.

mod admin;
mod alert;
mod answer;
mod backfill;
mod batch;
mod data;
mod edge;
mod element;
mod files;
mod gateway;
mod live;
mod people;
mod run;
mod tables;
mod topology;
mod trouble;
mod tuning;
mod waiting;

use serde::{Deserialize, Serialize};

pub use admin::*;
pub use alert::*;
pub use answer::*;
pub use backfill::*;
pub use batch::*;
pub use data::*;
pub use edge::*;
pub use element::*;
pub use files::*;
pub use gateway::*;
pub use live::*;
pub use people::*;
pub use run::*;
pub use tables::*;
pub use topology::*;
pub use trouble::*;
pub use tuning::*;
pub use waiting::*;

use crate::Problem;

/// One page of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `offset` of the next page, or null after the last.
    pub next: Option<u64>,
    pub total: u64,
}

impl<T> Page<T> {
    /// For a list that is never long.
    pub fn whole(items: Vec<T>) -> Self {
        let total = items.len() as u64;
        Self::new(items, 0, total)
    }

    pub const MAX_LIMIT: u64 = 1_000;

    pub fn new(items: Vec<T>, offset: u64, total: u64) -> Self {
        let end = offset.saturating_add(items.len() as u64);
        Self { items, next: (end < total).then_some(end), total }
    }
}

/// An RFC 9457 problem document: the body of every error reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ProblemDocument {
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// With 422: every key that is wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Problem>,
}
