//! Where following a run's advice leads, for services that queue, collapse or lock.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use heddle_engine::WhatIf;
use heddle_model::{Advice, Checked, History, Time};
use serde_json::{Value, json};

use crate::prediction::{locking, log_normal, path, seconds_of_a_run};
use crate::support::{Model, Postgres, Server, Service};
use crate::verdict;

const FIRST_RUNS: [u32; 2] = [1, 12];
const OTHERS: [u32; 6] = [2, 3, 4, 5, 6, 8];

/// The keys of an origin that takes so many milliseconds alone.
type Origin = fn(f64) -> Value;

struct Case {
    label: String,
    source: Value,
    origin: Origin,
    milliseconds: Vec<f64>,
}

impl Case {
    fn tables(&self, threads: u32) -> Value {
        let mut tables = json!({"sources": {"s": self.source}, "triggers": {"t": {}}});
        tables["sources"]["s"]["threads_per_trigger"] = json!(threads);
        for (nth, milliseconds) in self.milliseconds.iter().enumerate() {
            let mut from = (self.origin)(*milliseconds);
            from["source"] = json!("s");
            tables["pipelines"][format!("e{nth:02}")] = json!({"trigger": "t", "from": from});
        }
        tables
    }

    async fn run(&self, server: &Server, threads: u32) -> (u32, f64) {
        server.apply(self.tables(threads)).await;
        (threads, seconds_of_a_run(server).await)
    }

    async fn measure(self) -> String {
        let server = Server::start().await;
        let mut measured = vec![self.run(&server, FIRST_RUNS[0]).await, self.run(&server, FIRST_RUNS[1]).await];
        let history: History = server.get("/triggers/t/history").await;
        let mut way = Vec::new();
        while way.len() < 3
            && let advice = server.get::<Advice>(&format!("/runs/{}/advice", 2 + way.len())).await
            && let Some(suggestion) = advice.suggestion
        {
            server.post::<Value>("/triggers/t/limits", json!({"changes": suggestion.changes})).await;
            let threads = server.get::<Value>("/sources/s").await["threads_per_trigger"].as_u64().unwrap() as u32;
            way.push((threads, seconds_of_a_run(&server).await));
        }
        let (_, reached) = *way.last().unwrap_or(&measured[1]);
        for threads in OTHERS {
            measured.push(self.run(&server, threads).await);
        }
        server.finish().await;

        let (mut errors, mut is_met) = (Vec::new(), true);
        for &(threads, seconds) in &measured {
            let config = Checked::tables(&self.tables(threads)).config;
            let model = WhatIf::new(&config, "t", &history).unwrap();
            let predicted = model.predict(&model.limits(&config, Time(0)));
            let (error, is_doubtful) = (predicted.length.seconds() / seconds - 1.0, !predicted.extrapolated.is_empty());
            is_met &=
                if FIRST_RUNS.contains(&threads) { error.abs() <= 0.05 } else { error.abs() <= 0.15 || is_doubtful };
            errors.push(format!("{threads}: {:+.1}%{}", error * 100.0, if is_doubtful { "*" } else { "" }));
        }
        let ratio = reached / measured.iter().chain(&way).map(|(_, seconds)| *seconds).fold(f64::MAX, f64::min);
        let (errors, way) = (errors.join(", "), Vec::from_iter(way.iter().map(|(threads, _)| threads)));
        format!(
            "  {}\n    {errors}: {}\n    advised {way:?}, at {ratio:.3} of the best time: {}",
            self.label,
            verdict(is_met),
            verdict(ratio <= 1.05)
        )
    }
}

pub async fn measure() {
    println!(
        "\nAfter runs on {FIRST_RUNS:?} threads: the error of each prediction (* is shown as extrapolated), and the advice"
    );
    let mut luck = Rng::with_seed(1);
    let skewed = Vec::from_iter((0..48).map(|_| log_normal(&mut luck, 250.0, 0.6)));
    let mut cases = Vec::new();
    for (work, milliseconds) in [("12 equal elements", vec![500.0; 12]), ("48 skewed elements", skewed)] {
        let api = async |model| json!({"kind": "http", "url": Service::start(model).await.url});
        let collapse = Model { slowdown: |load| (load / 4.0).max(1.0).powi(2), ..Model::taking(0.0) };
        let services: [(_, _, Origin); 3] = [
            ("An API with 3 workers", api(Model { workers: 3, ..Model::taking(0.0) }).await, path),
            ("An API that collapses past 4", api(collapse).await, path),
            (
                "PostgreSQL, a fifth under a lock",
                json!({"kind": "postgres", "url": Postgres::new().await.url}),
                locking,
            ),
        ];
        let case = |(service, source, origin)| Case {
            label: format!("{service}, {work}"),
            source,
            origin,
            milliseconds: milliseconds.clone(),
        };
        cases.extend(services.map(case));
    }
    // Servers that start together would take the processors from each other's first run.
    let staggered = (0..).zip(cases).map(async |(nth, case)| {
        tokio::time::sleep(Duration::from_secs(2 * nth)).await;
        case.measure().await
    });
    join_all(staggered).await.iter().for_each(|lines| println!("{lines}"));
}
