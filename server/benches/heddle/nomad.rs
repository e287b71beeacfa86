//! One trigger's elements on collectors that Nomad starts, one of which it stops in the middle of the run.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::{Child, Command};

use heddle_model::{Frame, IssuedToken, RunStatus};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{FarEnd, Finished, Server, until};

const JOB: &str = "heddle-collectors";
const ELEMENTS: usize = 24;

/// Left alone, an agent looks for cloud providers, Consul and updates.
const AGENT: &str = r#"
bind_addr = "127.0.0.1"
disable_update_check = true
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
client {
  cpu_total_compute = 4000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist" = "raw_exec"
  }
}
"#;

fn nomad(arguments: &[&str]) -> Command {
    let mut command = Command::new("nomad");
    command.args(arguments).env("CHECKPOINT_DISABLE", "1").env("NOMAD_ADDR", "http://127.0.0.1:4646");
    command
}

fn order(arguments: &[&str]) -> Finished {
    let finished = Finished::of(&mut nomad(arguments));
    assert_eq!(finished.code, 0, "{finished:?}");
    finished
}

/// A development agent stops its tasks when it is interrupted.
struct Agent(Child);

impl Drop for Agent {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.0), Signal::INT);
        _ = self.0.wait();
    }
}

async fn start_fleet(server: &Server) -> Agent {
    server.write("agent.hcl", AGENT);
    let mut agent = nomad(&["agent", "-dev", "-config", "agent.hcl"]);
    let agent = Agent(
        agent.current_dir(&server.folder).stdout(File::create(server.path("agent.log")).unwrap()).spawn().unwrap(),
    );
    let IssuedToken { token } = server.post("/tokens", json!({"name": "nomad", "scopes": ["collect"]})).await;
    let mut put = nomad(&["var", "put", &format!("nomad/jobs/{JOB}"), &format!("token={token}")]);
    until("Nomad", async || (Finished::of(&mut put).code == 0).then_some(())).await;
    let (url, binary) = (format!("-var=server={}", server.url), concat!("-var=binary=", env!("CARGO_BIN_EXE_heddle")));
    order(&[
        "job",
        "run",
        "-detach",
        &url,
        binary,
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/collectors.nomad.hcl"),
    ]);
    all_online(server).await;
    agent
}

async fn all_online(server: &Server) {
    let online = async || server.get::<Frame>("/status").await.collectors.values().filter(|one| one.online).count();
    until("three collectors", async || (online().await == 3).then_some(())).await;
}

pub async fn trial() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let _agent = start_fleet(&server).await;
    let mut tables = json!({"triggers": {"t": {"max_concurrent_threads": 5}}, "sources": {
        "a": far_end.source("a", json!({"threads_per_trigger": 4, "max_threads": 2})),
        "b": far_end.source("b", json!({"threads_per_trigger": 4})),
    }});
    for number in 0..ELEMENTS {
        let from = json!({"source": (["a", "b"][number % 2]), "path": format!("/{number}")});
        tables["pipelines"][format!("p{number:02}")] = json!({"trigger": "t", "labels": ["fleet"], "from": from});
    }
    server.apply(tables).await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(5).await;
    let places = BTreeSet::from_iter(
        server.elements(id).await.into_iter().filter_map(|mut element| element.attempts.pop()?.collector),
    );
    assert_eq!(places.len(), 3, "{places:?}");

    let allocations: Value = order(&["job", "allocs", "-json", JOB]).json();
    order(&["alloc", "stop", "-detach", allocations[0]["ID"].as_str().unwrap()]);
    until("its elements to run elsewhere", async || (far_end.arrivals().len() > 5).then_some(())).await;
    far_end.holding(5).await;
    far_end.open();
    let run = server.ended(id).await;
    assert_eq!((run.status, run.elements.succeeded as usize), (RunStatus::Succeeded, ELEMENTS));
    let [all, a, b] = ["/", "/a", "/b"].map(|prefix| far_end.peak(prefix));
    assert!(all == 5 && a <= 2 && b <= 4, "{all} {a} {b}");
    all_online(&server).await;
    println!("\n{ELEMENTS} elements on {} collectors, of which Nomad stopped and replaced one", places.len());
    println!("  all succeeded; {} ran twice", far_end.arrivals().len() - ELEMENTS);
    println!(
        "  most at once at the far end: {all} in all (limit 5), {a} on one source (limit 2), {b} on the other (limit 4)"
    );
}
