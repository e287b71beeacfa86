//! Filters over events and lines, of which only some have a column.

use heddle_runner::{Connectors, Environment, Runner};
use serde_json::{Value, json};

use crate::support::{Bench, until};

/// Tails these lines from a new runner, as after a restart. Returns the IDs that were written, and the errors.
async fn ship(bench: &mut Bench, steps: Value, lines: &[Value]) -> (Vec<String>, Vec<String>) {
    let (base_dir, data_dir) = (bench.path(""), bench.path("data"));
    bench.runner = Runner::new(Connectors::new(
        heddle_registry::REGISTRY,
        Environment { base_dir, data_dir, allow_commands: false, allowed_paths: None },
    ));
    let text = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    bench.file("in.jsonl", &text);
    bench.file("out.log", "");
    let to = json!({"source": "files", "file": "out.log", "format": "lines", "columns": ["id"]});
    let running = bench.start(json!({"from": {"source": "files", "tail": "in.jsonl"}, "steps": steps, "to": to}));
    until(async || running.task.is_finished() || running.host.offsets() == format!("in.jsonl:{}", text.len())).await;
    let errors = running.stop().await.failed().into_iter().map(|row| row.error).collect();
    (std::fs::read_to_string(bench.path("files/out.log")).unwrap().lines().map(str::to_owned).collect(), errors)
}

#[tokio::test]
async fn a_filter_on_a_name_that_no_line_has_had_fails_the_lines() {
    let lines = [json!({"id": 1, "qty": 5}), json!({"id": 2, "qty": 0})];
    for steps in [
        json!([{"filter": "qtty > 0"}]),
        json!([{"filter": "not qtty"}]),
        json!([{"set": {"count": "qtty | int"}}, {"set": {"n": "count"}}, {"filter": "n > 0"}]),
    ] {
        let mut bench = Bench::new();
        for _ in 0..2 {
            let (written, errors) = ship(&mut bench, steps.clone(), &lines).await;
            assert_eq!((written.len(), errors.len()), (0, 2), "{steps}");
            assert!(errors[0].contains("`qtty` is not known") && errors[0].contains("`qty`"), "{errors:?}");
        }
    }
}

#[tokio::test]
async fn a_name_that_was_seen_before_a_restart_is_null() {
    let (mut bench, steps) = (Bench::new(), json!([{"filter": "qty > 0 or id == 3"}]));
    assert_eq!(ship(&mut bench, json!([]), &[json!({"id": 1, "Qty": 5})]).await, (vec!["1".to_owned()], vec![]));
    assert_eq!(ship(&mut bench, steps, &[json!({"id": 2}), json!({"id": 3})]).await, (vec!["3".to_owned()], vec![]));
}

#[tokio::test]
async fn a_filter_may_allow_for_a_name_that_no_line_has_had() {
    for (filter, passes) in [
        ("error is none", true),
        ("error is not none and error > 1", false),
        ("error == none", true),
        ("error is defined", false),
        ("error is not defined or error > 1", true),
        ("error.code | default(1) > 0", true),
    ] {
        let (written, errors) = ship(&mut Bench::new(), json!([{"filter": filter}]), &[json!({"id": 1})]).await;
        assert_eq!((written.len(), errors), (usize::from(passes), vec![]), "{filter}");
    }
}
