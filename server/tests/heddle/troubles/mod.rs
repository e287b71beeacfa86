//! The one model of trouble, as the API, the metrics and a webhook see it.

mod history;
mod kinds;
mod random;
mod runs;

use heddle_model::{Page, Run, RunId, Trouble};
use serde_json::{Value, json};

use crate::support::{Inbox, Server, TOKEN, sqlite_value, until};

impl Server {
    pub async fn metrics(&self) -> String {
        self.http.get(format!("{}/metrics", self.url)).bearer_auth(TOKEN).send().await.unwrap().text().await.unwrap()
    }

    /// Waits until exactly these are open, and returns them in that order.
    pub async fn has_troubles(&self, ids: &[&str]) -> Vec<Trouble> {
        let probe = async || {
            let mut open = self.get::<Page<Trouble>>("/troubles").await.items;
            open.sort_by_key(|trouble| ids.iter().position(|id| *id == trouble.id()));
            open.iter().map(Trouble::id).eq(ids.iter().copied()).then_some(open)
        };
        until(&format!("the troubles {ids:?}"), probe).await
    }

    /// Waits until every run that has ended has had its effect, and every notice is out. For a store in SQLite.
    pub async fn settled(&self) {
        let waiting = "select (select count(*) from runs where judged = 0) + (select count(*) from notices)";
        let probe = async || (sqlite_value::<i64>(&self.path("data/heddle.db"), waiting) == 0).then_some(());
        until("the runs to be judged", probe).await;
        // It waits its turn behind the look that has stored them, which has then shown them too.
        self.call(reqwest::Method::POST, "/troubles/acknowledge", json!({})).await;
    }

    pub async fn run_to_end(&self, target: &str) -> Run {
        self.ended(self.start_run(target).await).await
    }

    async fn rerun_to_end(&self, id: RunId, request: Value) -> Run {
        self.ended(self.post::<Run>(&format!("/runs/{id}/rerun"), request).await.id).await
    }

    async fn webhook(&self, name: &str, mut keys: Value) -> Inbox {
        let inbox = Inbox::start(|_| None).await;
        (keys["kind"], keys["url"]) = (json!("webhook"), json!(inbox.url));
        self.put(&format!("/notifiers/{name}"), keys).await;
        inbox
    }
}

/// Each notice once, as its state, event and name. After a crash one may have come twice.
fn notices(inbox: &Inbox) -> Vec<String> {
    let mut all = inbox.accepted();
    all.dedup_by_key(|one| one.key.clone());
    all.iter().map(|one| ["state", "event", "name"].map(|key| one.row[key].as_str().unwrap()).join(" ")).collect()
}

async fn has_had(inbox: &Inbox, expected: &[&str]) {
    until(&format!("the notices {expected:?}"), async || (notices(inbox).len() >= expected.len()).then_some(())).await;
    assert_eq!(notices(inbox), expected);
}

/// A pipeline that reads a query on the warehouse, which fails if it `is_broken`.
fn reading(trigger: Option<&str>, is_broken: bool) -> Value {
    let query = if is_broken { "select * from absent" } else { "select 1 as n" };
    json!({"trigger": trigger, "from": {"source": "warehouse", "query": query}})
}
