//! The topology's routes, and a discovery feed.

use std::fmt::Write;

use heddle_model::{BulkId, BulkReport, Page, RunId, TopologyCounts};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Server, until};

pub fn ci_types() -> Value {
    json!({
        "host": {"identify_by": [["serial"], ["name"]]},
        "process": {"identify_by": [["name"]], "within": {"relationship": "runs_on", "type": "host"}},
        "database": {"identify_by": [["sid"], ["name", "port"]], "within": {"relationship": "served_by", "type": "process"}},
    })
}

/// For rows with the columns `host` and `process`.
pub fn hosts_and_processes() -> Value {
    json!({
        "source": "topology",
        "cis": [{"ref": "h", "type": "host", "attributes": {"name": "host"}},
                {"ref": "p", "type": "process", "attributes": {"name": "process"}}],
        "relationships": [{"type": "runs_on", "from": "p", "to": "h"}],
    })
}

/// The pipeline `discover`, which reads `feed.csv` in the data folder.
pub fn discovery() -> Value {
    json!({
        "ci_types": ci_types(),
        "sources": {"files": {"kind": "folder", "path": "."}},
        "pipelines": {"discover": {"from": {"source": "files", "file": "feed.csv"}, "to": hosts_and_processes()}},
    })
}

/// Each host's rows lie as far apart as they can. They make 1 + 2 × `processes` changes.
pub fn feed(hosts: usize, processes: usize) -> String {
    let mut csv = "host,process\n".to_owned();
    for process in 0..processes {
        (0..hosts).for_each(|host| writeln!(csv, "host-{host},process-{process}").unwrap());
    }
    csv
}

impl Server {
    pub async fn bulk_ended(&self, id: BulkId) -> BulkReport {
        let report = async || self.get::<BulkReport>(&format!("/topology/bulks/{id}?wait=true")).await;
        until("the bulk to end", async || Some(report().await).filter(|report| report.status.has_ended())).await
    }

    /// Submits a bulk, and waits for its end.
    pub async fn reconcile(&self, bulk: Value) -> BulkReport {
        self.bulk_ended(self.post::<BulkReport>("/topology/bulks", bulk).await.id).await
    }

    /// Waits for the end of a run's bulks, and returns them in order.
    pub async fn bulks_of(&self, run: RunId) -> Vec<BulkReport> {
        let mut bulks = Vec::new();
        for queued in self.all::<BulkReport>(&format!("/topology/bulks?run={run}")).await.iter().rev() {
            bulks.push(self.bulk_ended(queued.id).await);
        }
        bulks
    }

    /// Every page of a list.
    pub async fn all<T: DeserializeOwned>(&self, path: &str) -> Vec<T> {
        let (mut items, mark) = (Vec::new(), if path.contains('?') { '&' } else { '?' });
        loop {
            let page: Page<T> = self.get(&format!("{path}{mark}limit=1000&offset={}", items.len())).await;
            items.extend(page.items);
            if page.next.is_none() {
                return items;
            }
        }
    }

    /// How many CIs and how many relationships are stored.
    pub async fn graph_size(&self) -> (u64, u64) {
        let counts: TopologyCounts = self.get("/topology/counts").await;
        (counts.cis.values().sum(), counts.relationships.values().sum())
    }
}
