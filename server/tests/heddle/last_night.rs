//! Learning on the command line why a run has failed.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::support::{Finished, Server, StoreKind, TOKEN, heddle};

#[tokio::test(flavor = "multi_thread")]
async fn a_server_and_its_folder_give_the_same_runs_logs_and_rows() {
    let mut server = Server::start().await;
    let task = |query| json!({"task": {"source": "warehouse", "assert": query}});
    server.apply(json!({"pipelines": {"good": task("select 1 where false"), "bad": task("select -5 as total")}})).await;
    for target in ["pipelines/bad", "pipelines/good"] {
        server.run_to_end(target).await;
    }
    server.has_troubles(&["pipelines.bad.run_failed"]).await;
    let cause = "the assertion found 1 row; the first has total = `-5`";
    assert!(server.cli(&["status"]).out.contains(cause));
    let questions = [
        (vec!["runs", "--status", "failed"], cause),
        (vec!["runs", "--json", "--limit", "1"], r#""pipeline":"good""#),
        (vec!["logs", "1", "--follow"], cause),
        (vec!["logs", "1", "--json"], r#""level":"error""#),
        (vec!["failed-rows", "1"], r#"total="-5""#),
    ];
    let answers = Vec::from_iter(questions.iter().map(|(arguments, _)| server.cli(arguments).out));
    for is_running in [true, false] {
        for ((arguments, words), answer) in questions.iter().zip(&answers) {
            let own = server.cli(&[arguments, &["--data", "data"][..]].concat());
            assert!(own.code == 0 && own.out.contains(words), "{is_running} {arguments:?}: {own:?}");
            assert_eq!(own.out, *answer);
        }
        server.kill();
    }
    assert!(!answers[0].contains("good"));
    for arguments in [&["logs", "9", "--data", "data"][..], &["runs", "--data", "absent"]] {
        assert_eq!(server.cli(arguments).code, 2);
    }
    assert!(!server.path("absent").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_is_followed_until_its_run_ends() {
    let server = Server::prepare(StoreKind::Sqlite, &["--allow-commands"]).await.started().await;
    let task = json!({"source": "shell", "run": ["sh", "-c", "echo first; until [ -e go ]; do sleep 0.01; done; echo second"]});
    server.apply(json!({"sources": {"shell": {"kind": "command", "path": ".."}}, "pipelines": {"p": {"task": task, "timeout": "1m"}}})).await;
    server.start_run("pipelines/p").await;
    let mut command = heddle(server.folder.path());
    command.args(["logs", "1", "--follow"]).env("HEDDLE_URL", &server.url).env("HEDDLE_TOKEN", TOKEN);
    let mut follower = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.ends_with("p: first")));
    server.write("go", "");
    assert_eq!(lines.filter(|line| line.ends_with("p: first") || line.ends_with("p: second")).count(), 1);
    assert_eq!(Finished::from(follower.wait_with_output().unwrap()).code, 0);
    server.finish().await;
}
