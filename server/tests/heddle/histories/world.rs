//! Carries out one history.

use std::sync::{Arc, Mutex};

use heddle_model::Run;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use super::database::{Servers, copied_rows};
use super::model::{Model, Row};
use super::plan::{Blow, Destination, Fault, Mode, Place, Point, Sequel, Setup, Step, ThreadPlan};
use super::trap::{Api, Trap};
use crate::support::{Collector, Database, Engine, Server, until};

pub struct World {
    setup: Setup,
    model: Model,
    server: Server,
    /// Where the collector's relay leads.
    address: Arc<Mutex<String>>,
    collector: Option<Collector>,
    origin: Database,
    /// A second connection, and the row that it has not committed yet.
    late: (Database, Option<(i64, String)>),
    table: Option<Database>,
    api: Api,
    trap: Trap,
    relays: Vec<AbortHandle>,
    /// The events that the gateway has yet to be sent.
    events: Vec<(i64, i64)>,
    last_id: i64,
    /// The time of the last change.
    clock: jiff::Timestamp,
    name: String,
    spelling: usize,
    /// Whether the pipeline has a step that changes nothing, and whether it had in its last run.
    has_filter: [bool; 2],
    /// It has not run under its new name. Other steps would make it another pipeline, which asks.
    is_renamed: bool,
    batch: i64,
    faults: u32,
}

impl World {
    /// Returns how many faults struck.
    pub async fn live_through(plan: &ThreadPlan, servers: &Servers) -> u32 {
        let mut world = Self::new(plan.setup, servers).await;
        for step in &plan.steps {
            world.take(*step).await;
        }
        assert!(!world.server.log().contains("panicked"));
        world.faults
    }

    async fn new(setup: Setup, servers: &Servers) -> Self {
        let (server, trap, api) = (Server::start().await, Trap::new(), Api::default());
        std::fs::create_dir(server.path("shared")).unwrap();
        let place = servers.place(setup.origin, &server.path("shared/origin.db"));
        let (mut origin, late) =
            (Database::open(setup.origin, &place).await, Database::open(setup.origin, &place).await);
        let time = if setup.origin == Engine::Mariadb { "datetime(6)" } else { "timestamp" };
        origin
            .run(&format!(
                "drop table if exists items; create table items (id bigint primary key, version bigint, changed {time})"
            ))
            .await;
        if setup.is_large {
            let padding = format!("padding varchar(1500) default '{}'", "x".repeat(1_500));
            origin.run(&format!("alter table items add batch bigint default 0, add {padding}")).await;
        }
        let (mut sources, mut relays, mut table) = (json!({"origin": origin.source()}), Vec::new(), None);

        let is_embedded = setup.destination == Destination::Warehouse(Engine::Sqlite);
        sources["far"] = match setup.engine() {
            Some(engine) => {
                let mut place = servers
                    .place(engine, &server.path(if is_embedded { "data/warehouse.db" } else { "shared/copy.db" }));
                let database = table.insert(Database::open(engine, &place).await);
                for name in ["copy", "_heddle_tables", "_heddle_loads", "_heddle_positions"] {
                    database.run(&format!("drop table if exists {name}")).await;
                }
                if let Some(address) = place.split(['@', '/']).nth(3).filter(|_| engine != Engine::Sqlite) {
                    let (relay, task) = trap.relay(Arc::new(Mutex::new(address.to_owned())), true).await;
                    place = place.replace(address, &relay);
                    relays.push(task);
                }
                engine.source(if is_embedded { "unused.db" } else { &place })
            }
            None if setup.destination == Destination::Api => {
                json!({"kind": "http", "url": api.serve(trap.clone()).await})
            }
            None => json!({"kind": "folder", "path": server.path("shared")}),
        };
        let warehouse = (matches!(setup.destination, Destination::Warehouse(_)) && !is_embedded).then_some("far");
        server.apply(json!({"sources": sources, "settings": {"warehouse": warehouse}})).await;

        let (address, mut collector) = (Arc::new(Mutex::new(server.url.replace("http://", ""))), None);
        if setup.place == Place::Collector {
            let ((relay, task), shared) = (trap.relay(address.clone(), false).await, server.path("shared"));
            let flags = ["--label", "edge", "--allow-path", shared.to_str().unwrap()];
            collector = Some(Collector::prepare(&format!("http://{relay}"), "a", &flags).online(&server).await);
            relays.push(task);
        }
        let world = Self {
            setup,
            model: Model::new(setup),
            server,
            address,
            collector,
            origin,
            late: (late, None),
            table,
            api,
            trap,
            relays,
            events: Vec::new(),
            last_id: 0,
            clock: jiff::Timestamp::now() - jiff::SignedDuration::from_mins(10),
            name: "p".to_owned(),
            spelling: 0,
            has_filter: [false; 2],
            is_renamed: false,
            batch: 0,
            faults: 0,
        };
        world.save_pipeline().await;
        if setup.place == Place::Gateway {
            world.server.put("/gateways/g", json!({"kind": "http", "pipeline": "p"})).await;
        }
        world
    }

    async fn save_pipeline(&self) {
        let Setup { origin, destination, mode, cursor, place, retries, threads, is_large } = self.setup;
        let mut to = match destination {
            Destination::Table(_) => json!({"source": "far", "table": "copy"}),
            Destination::Warehouse(_) => json!({"table": "copy"}),
            Destination::File => json!({"source": "far", "file": "copy.jsonl"}),
            Destination::Api => json!({"source": "far"}),
        };
        if destination != Destination::Api {
            to["mode"] = json!(format!("{mode:?}").to_lowercase());
        }
        if mode == Mode::Upsert {
            to["key"] = json!(["id"]);
        }
        let mut from = match self.spelling % 3 {
            1 => json!({"query": "SELECT * -- all\nFROM items;"}),
            2 if origin == Engine::Postgres => json!({"table": "public.items"}),
            _ => json!({"table": "items"}),
        };
        (from["source"], from["cursor"]) = (json!("origin"), json!(cursor));
        if self.spelling % 2 == 1 && self.setup.engine() == Some(Engine::Postgres) {
            to["table"] = json!("public.copy");
        }
        let mut steps = Vec::from_iter((!is_large).then(|| json!({"set": {"batch": "params.batch"}})));
        steps.splice(..0, self.has_filter[0].then(|| json!({"filter": "id > 0"})));
        let mut pipeline = json!({"params": {"batch": 0}, "steps": steps, "to": to, "retry_delay": "10ms"});
        if place != Place::Gateway {
            (pipeline["from"], pipeline["retries"], pipeline["threads"]) = (from, json!(retries), json!(threads));
        }
        if place == Place::Collector {
            pipeline["labels"] = json!(["edge"]);
        }
        self.server.put(&format!("/pipelines/{}", self.name), pipeline).await;
    }

    /// Several changes share a time, as those of one transaction do.
    fn time(&mut self, is_later: bool) -> String {
        self.clock += jiff::SignedDuration::from_millis(if is_later { 7 } else { 0 });
        self.clock.strftime("%F %T%.6f").to_string()
    }

    fn new_row(&mut self) -> (i64, String) {
        self.last_id += 1;
        let id = self.last_id;
        (id, format!("({id}, 0, '{}')", self.time(id % 3 == 0)))
    }

    fn commit(&mut self, id: i64, version: i64) {
        self.model.origin.insert(id, version);
        self.events.push((id, version));
    }

    async fn insert(&mut self, count: u64) {
        let (ids, values): (Vec<_>, Vec<_>) = (0..count).map(|_| self.new_row()).unzip();
        if count > 0 {
            self.origin.run(&format!("insert into items (id, version, changed) values {}", values.join(", "))).await;
        }
        ids.into_iter().for_each(|id| self.commit(id, 0));
    }

    /// A large history has no step that would add it.
    async fn mark_batch(&mut self) {
        if self.setup.is_large {
            self.origin
                .run(&format!(
                    "alter table items alter batch set default {0}; update items set batch = {0}",
                    self.batch
                ))
                .await;
        }
    }

    async fn take(&mut self, step: Step) {
        match step {
            Step::Insert(count) => self.insert(count).await,
            Step::Edit(place) => {
                let rows = &self.model.origin;
                let Some((&id, &version)) = rows.iter().nth(rows.len() * place as usize / 1_000) else { return };
                let time = self.time(true);
                self.origin
                    .run(&format!("update items set version = version + 1, changed = '{time}' where id = {id}"))
                    .await;
                self.commit(id, version + 1);
            }
            Step::Begin => {
                let (id, values) = self.new_row();
                // SQLite has one writer at a time, so there the row only comes late.
                let (now, later) = match self.setup.origin {
                    Engine::Sqlite => ("select 1 where 0".to_owned(), format!("insert into items values {values}")),
                    _ => (format!("begin; insert into items values {values}"), "commit".to_owned()),
                };
                self.late.0.run(&now).await;
                self.late.1 = Some((id, later));
            }
            Step::Commit => {
                let (id, sql) = self.late.1.take().unwrap();
                self.late.0.run(&sql).await;
                self.commit(id, 0);
            }
            Step::Respell => {
                self.spelling += 1;
                self.has_filter[0] ^= !self.is_renamed;
                self.save_pipeline().await;
            }
            Step::Rename => {
                assert_eq!(
                    self.server.call(Method::DELETE, &format!("/pipelines/{}", self.name), Value::Null).await.0,
                    204
                );
                self.name.push('p');
                (self.has_filter[0], self.is_renamed) = (self.has_filter[1], true);
                self.save_pipeline().await;
            }
            Step::DropTable => {
                self.table.as_mut().unwrap().run("drop table if exists copy").await;
                self.model.forget_destination();
            }
            Step::Run(fault) if self.setup.place == Place::Gateway => self.post_events(fault).await,
            Step::Run(fault) => self.run(fault).await,
        }
    }

    async fn check(&mut self) {
        let rows = match (&mut self.table, self.setup.destination) {
            (Some(table), _) => copied_rows(table).await,
            (None, Destination::Api) => self.api.rows(),
            (None, _) => {
                let text = std::fs::read_to_string(self.server.path("shared/copy.jsonl")).unwrap_or_default();
                text.lines().map(|line| Row::of_json(&serde_json::from_str(line).unwrap())).collect()
            }
        };
        self.model.check(&rows);
    }

    async fn start_run(&self) -> i64 {
        let path = format!("/pipelines/{}/runs", self.name);
        self.server.post::<Run>(&path, json!({"params": {"batch": self.batch}})).await.id
    }

    async fn run(&mut self, fault: Option<Fault>) {
        self.batch += i64::from(self.setup.cursor.is_none());
        self.mark_batch().await;
        (self.has_filter[1], self.is_renamed) = (self.has_filter[0], false);
        let before = self.model.origin.clone();
        fault.into_iter().for_each(|fault| self.trap.arm(fault));
        let id = self.start_run().await;
        let has_struck = self.strike(fault, Some(id), async |server| server.run(id).await.status.has_ended()).await;
        let mut run = self.server.ended(id).await;
        if let Some(fault) = fault.filter(|_| has_struck && run.elements.succeeded == 0) {
            self.check().await;
            // Without a cursor, a new run of an append is one more snapshot, and is meant to be.
            let is_snapshot = self.setup.cursor.is_none() && self.setup.destination != Destination::Api;
            let is_refused = fault.blow == Blow::Refuse && run.rows_failed > 0;
            let id = match fault.sequel {
                Sequel::NewRun if !is_snapshot => self.start_run().await,
                sequel => {
                    let request = json!({"failed_rows": sequel == Sequel::RunFailedRows && is_refused});
                    self.server.post::<Run>(&format!("/runs/{id}/rerun"), request).await.id
                }
            };
            run = self.server.ended(id).await;
        }
        // A cancel may come too late to stop it.
        assert_eq!((run.elements.succeeded, run.rows_read), (1, run.rows_written), "{run:?}");
        self.model.promise(before, self.batch);
        self.check().await;
    }

    async fn post_events(&mut self, fault: Option<Fault>) {
        let status = async |server: &Server| server.get::<Value>("/gateways/g/status").await;
        let is_through = async |server: &Server| {
            let status = status(server).await;
            status["state"] == "running" && status["processed"] == status["accepted"]
        };
        until("the gateway to run", async || is_through(&self.server).await.then_some(())).await;
        let events = std::mem::take(&mut self.events);
        if events.is_empty() {
            return;
        }
        fault.into_iter().for_each(|fault| self.trap.arm(fault));
        let (body, before) =
            (events.iter().map(|(id, version)| json!({"id": id, "version": version})), status(&self.server).await);
        self.server.post::<Value>("/gateways/g/events", body.collect()).await;
        let is_through = async |server: &Server| {
            status(server).await["processed"] == before["processed"].as_u64().unwrap() + events.len() as u64
        };
        self.strike(fault, None, is_through).await;
        until("the events to be worked off", async || is_through(&self.server).await.then_some(())).await;
        self.model.promise(events, 0);
        self.check().await;
    }

    /// Waits until the trap springs or the work has ended. In the first case it strikes, and returns true.
    async fn strike(
        &mut self,
        fault: Option<Fault>,
        run: Option<i64>,
        has_ended: impl AsyncFn(&Server) -> bool,
    ) -> bool {
        let Some(Fault { blow, arrivals, .. }) = fault else { return false };
        let (trap, server) = (&self.trap, &self.server);
        let is_time =
            async || (trap.passes(Point::Look).is_some() || trap.has_sprung() || has_ended(server).await).then_some(());
        until("the trap to spring", is_time).await;
        let has_sprung = self.trap.has_sprung();
        if has_sprung {
            self.faults += 1;
            self.insert(arrivals).await;
            match (blow, &mut self.collector, run) {
                (Blow::Cancel, _, Some(run)) => {
                    drop(self.server.call(Method::POST, &format!("/runs/{run}/cancel"), Value::Null).await)
                }
                (Blow::KillServer, ..) => self.server.kill(),
                (Blow::KillCollector, Some(collector), _) => collector.kill(),
                (Blow::TerminateCollector, Some(collector), _) => collector.terminate(),
                _ => {}
            }
        }
        self.trap.release();
        match (blow, &mut self.collector) {
            (Blow::KillServer, _) if has_sprung => {
                self.server.restart().await;
                *self.address.lock().unwrap() = self.server.url.replace("http://", "");
            }
            (Blow::KillCollector | Blow::TerminateCollector, Some(collector)) if has_sprung => {
                if blow == Blow::TerminateCollector {
                    collector.exit_code().await;
                }
                collector.restart();
            }
            _ => {}
        }
        has_sprung
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.trap.release();
        self.relays.iter().for_each(AbortHandle::abort);
    }
}
