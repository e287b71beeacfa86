//! What holds for the whole server.

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A SQL source to use as the warehouse. Blank: the embedded SQLite file.
    #[serde(skip_serializing_if = "is_default")]
    pub warehouse: Option<String>,
    /// Threads per Trigger execution of the embedded warehouse. Blank: 1.
    #[serde(skip_serializing_if = "is_default")]
    pub warehouse_threads_per_trigger: Option<Threads>,
    /// The row threads of a pipeline that has no `threads`. Blank: 1.
    #[serde(skip_serializing_if = "is_default")]
    pub row_threads: Option<Threads>,
    /// How many ended runs of each trigger and of each pipeline stay in the history. Blank: 1,000.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_runs: Option<Positive>,
    /// Ended runs and entries of the audit log are deleted after so many days. Blank: 400.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_days: Option<Positive>,
    /// A collector that is silent for this long is offline. Blank: 30 s.
    #[serde(skip_serializing_if = "is_default")]
    pub collector_timeout: Option<Span>,
    /// A job that has been queued for longer goes first. Blank: 10 minutes.
    #[serde(skip_serializing_if = "is_default")]
    pub queue_age_limit: Option<AgeLimit>,
    /// Event Gateway Threads: the pool that all gateways share. Blank: 10.
    #[serde(skip_serializing_if = "is_default")]
    pub gateway_threads: Option<Threads>,
    /// How many events wait in each gateway's queue at most. Blank: 25,000.
    #[serde(skip_serializing_if = "is_default")]
    pub gateway_queue_limit: Option<Positive>,
    /// How many CIs and relationships an enrichment puts into one bulk. Blank, and the most: 20,000.
    #[serde(rename = "enrichment.model.changes.chunk.size", skip_serializing_if = "is_default")]
    pub chunk_size: Option<Positive>,
}

impl Settings {
    pub fn collector_timeout(&self) -> Span {
        self.collector_timeout.unwrap_or(Span(30_000))
    }

    pub fn queue_age_limit(&self) -> Option<Span> {
        self.queue_age_limit.map_or(Some(Span(10 * Span::MINUTE.0)), |limit| limit.0)
    }

    /// With `auto`, the most that it may come to.
    pub fn gateway_threads(&self) -> u32 {
        self.gateway_threads.map_or(10, Threads::most)
    }

    pub fn gateway_queue_limit(&self) -> u32 {
        self.gateway_queue_limit.map_or(25_000, Positive::get)
    }

    pub fn keep_for(&self) -> Span {
        Span(u64::from(self.keep_days.map_or(400, Positive::get)) * Span::DAY.0)
    }

    pub fn keep_runs(&self) -> u32 {
        self.keep_runs.map_or(1_000, Positive::get)
    }
}
