//! Failed rows of a `write` step that sends batches.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Asked, mock};
use crate::support::Project;

/// It refuses the number 2 once.
fn answer(seen: &mut Vec<Value>, asked: &Asked) -> Response {
    let refuses = |row: &Value| row["n"] == 2 && !seen.contains(row);
    let items = Vec::from_iter(asked.json().as_array().unwrap().iter().map(|row| json!({"refused": refuses(row)})));
    seen.extend(asked.json().as_array().unwrap().clone());
    Json(items).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn they_run_again_unasked_only_if_the_api_has_none_of_them() {
    let write =
        json!({"write": {"source": "api", "batch_size": 2, "columns": ["n"], "results": {"failed": "refused"}}});
    for (rows, steps, asks) in [
        ("{\"n\": 1}\n{\"n\": 2}", json!([write]), false),
        ("{\"n\": [1, 2]}", json!([{"explode": "n"}, write]), true),
        ("{\"n\": 0}", json!([write, {"set": {"share": "1 // n"}}]), true),
    ] {
        let (url, seen) = mock(Vec::new(), answer).await;
        let mut project = Project::new(
            json!({"from": {"source": "files", "file": "in.jsonl"}, "steps": steps, "on_error": "continue"}),
        );
        project.config["sources"]["api"] = json!({"kind": "http", "url": url});
        std::fs::write(project.path("in.jsonl"), rows).unwrap();
        project.fail(&[]);
        let sent = seen.lock().unwrap().len();
        match asks {
            true => assert!(project.fail(&["--failed-rows"]).contains("would send them again in other batches")),
            false => assert_eq!(project.succeed(&["--failed-rows"]), 1),
        }
        assert_eq!(seen.lock().unwrap().len(), sent + usize::from(!asks));
    }
}
