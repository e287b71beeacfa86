//! The checks that every connector passes.

use heddle_conformance::{JSON_LINES, Rig};
use serde_json::json;

#[tokio::test]
async fn it_reads_exactly_and_a_stop_ends_its_program() {
    let rig = Rig::new(&*heddle_command::connector(), json!({"kind": "command"}));
    std::fs::write(rig.path("in"), JSON_LINES.join("\n")).unwrap();
    rig.reads_exactly_within_its_limit(json!({"run": ["cat", "in"]})).await;

    let id = || std::fs::read_to_string(rig.path("id")).ok().filter(|id| id.ends_with('\n'));
    rig.stops_reading(json!({"run": ["sh", "-c", "echo $$ >id; exec sleep 600"]}), async || id().is_some()).await;
    assert!(!std::fs::exists(format!("/proc/{}", id().unwrap().trim())).unwrap());
}
