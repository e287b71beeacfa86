//! Two of the company's stores, each with a till that writes a log and a real collector that ships it.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use heddle_engine::JobOrder;
use heddle_model::Kind;
use serde_json::json;
use tokio::process::{Child, Command};

use crate::runtime::{News, Runtime};
use crate::store::Store;
use crate::vault::{digest, random_token};

const STORES: [(&str, &str); 2] = [("store-north", "north"), ("store-south", "south")];
/// In this order: the first takes the only place on `store-north`, so the second is queued.
const JOBS: [&str; 2] = ["ship_till_logs", "watch_north_store"];

/// Each collector ends when its input does, so none outlives the demo.
pub struct Stores(Vec<Child>);

impl Stores {
    pub async fn open(data_dir: &Path, url: &str, store: &Store, runtime: &Runtime) -> Result<Self> {
        let mut collectors = Vec::new();
        for (seed, (name, region)) in (0..).zip(STORES) {
            let (folder, token) = (data_dir.join("company").join(name), random_token());
            fs::create_dir_all(folder.join("logs"))?;
            keep_ringing(File::options().create(true).append(true).open(folder.join("logs/till.log"))?, seed);
            store.set_token(Kind::Collectors, name, Some(digest(&token))).await?;
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["collector", "--until-input-ends", "--server", url, "--name", name]);
            command.args(["--label", "store", "--label", region, "--data"]).arg(&folder).env("HEDDLE_TOKEN", token);
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(folder.join("collector.log"))?);
            collectors.push(command.spawn()?);
        }
        tokio::spawn(start_jobs(runtime.clone()));
        Ok(Self(collectors))
    }

    /// Once this returns, their folders are free for the next start.
    pub async fn close(self) {
        for mut collector in self.0 {
            // Waiting closes its input.
            _ = collector.wait().await;
        }
    }
}

async fn start_jobs(runtime: Runtime) {
    let mut live_state = runtime.live_state.clone();
    _ = live_state
        .wait_for(|live_state| STORES.iter().all(|(name, _)| live_state.collector(name).is_some_and(|one| one.online)))
        .await;
    for job in JOBS {
        // It may have been deleted.
        _ = runtime.ask(|done| News::Job { name: job.to_owned(), order: JobOrder::Start, done }).await;
    }
}

fn keep_ringing(mut log: File, seed: u64) {
    std::thread::spawn(move || {
        let mut luck = fastrand::Rng::with_seed(seed);
        loop {
            let paid_by = luck.choice(["card", "card", "cash", "voucher"]);
            let sale =
                json!({"at": crate::now(), "till": luck.u8(1..=3), "cents": luck.u32(300..30_000), "paid_by": paid_by});
            if log.write_all(format!("{sale}\n").as_bytes()).is_err() {
                return;
            }
            std::thread::sleep(Duration::from_millis(luck.u64(500..3_000)));
        }
    });
}
