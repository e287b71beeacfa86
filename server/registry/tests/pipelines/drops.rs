//! A daily drop: files that are archived once their rows are committed, and days on which none comes.

use serde_json::{Value, json};

use crate::support::{Bench, until};

fn pipeline(mode: &str) -> Value {
    json!({"from": {"source": "files", "file": "**/*.csv", "archive": "done/", "if_missing": "skip"}, "to": {"mode": mode}})
}

fn listing(bench: &Bench, folder: &str) -> String {
    let entries = std::fs::read_dir(bench.path(folder)).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names.join(" ")
}

#[tokio::test]
async fn a_file_is_archived_only_with_its_rows_committed_and_no_file_changes_nothing() {
    let bench = Bench::new();
    bench.file("a.csv", "id\n1\n");
    bench.preview(pipeline("replace"), 10).await.unwrap();
    assert_eq!(listing(&bench, "files"), "a.csv");
    bench.run(pipeline("replace")).await;
    bench.run(pipeline("replace")).await;
    assert_eq!(bench.sql("select id from t").await, ["1"]);

    bench.file("a.csv", "id\n2\nx\n");
    bench.refuse(pipeline("replace"), &["`x`"]).await;
    assert_eq!(listing(&bench, "files"), "a.csv done");
    bench.file("a.csv", "id\n2\n");
    bench.run(pipeline("replace")).await;
    assert_eq!([listing(&bench, "files"), listing(&bench, "files/done")], ["done", "a-2.csv a.csv"]);

    let mut strict = pipeline("replace");
    strict["from"]["if_missing"] = json!("fail");
    bench.refuse(strict, &["no file"]).await;
    assert_eq!(bench.sql("select id from t").await, ["2"]);
}

#[tokio::test]
async fn rows_that_were_committed_are_not_read_again_when_their_files_could_not_all_be_moved() {
    for (mode, expected) in [("append", &["1", "2", "3"][..]), ("replace", &["3"])] {
        let bench = Bench::new();
        for folder in ["files/sub", "files/done"] {
            std::fs::create_dir(bench.path(folder)).unwrap();
        }
        for (name, content) in [("a.csv", "id\n1\n"), ("sub/b.csv", "id\n2\n"), ("done/sub", "in the way")] {
            bench.file(name, content);
        }
        bench.refuse(pipeline(mode), &["rows are committed", "sub/b.csv"]).await;
        std::fs::remove_file(bench.path("files/done/sub")).unwrap();
        // As after a crash straight after the commit, when only the table's receipt tells of it.
        if mode == "append" {
            let claim = bench.path("files/done").join(listing(&bench, "files/done").split(' ').next().unwrap());
            let text = std::fs::read_to_string(&claim).unwrap();
            std::fs::write(claim, text.rsplit_once('\n').unwrap().0).unwrap();
        }
        bench.file("c.csv", "id\n3\n");
        bench.run(pipeline(mode)).await;
        assert_eq!(bench.sql("select id from t order by id").await, expected);
        assert_eq!([listing(&bench, "files/done"), listing(&bench, "files/done/sub")], ["a.csv c.csv sub", "b.csv"]);
    }
}

#[tokio::test]
async fn a_watched_directory_archives_what_it_has_read_and_leaves_what_it_cannot() {
    let bench = Bench::new();
    bench.file("a.csv", "id\n1\n");
    bench.file("bad.csv", "id\n\"2\n");
    let from = json!({"source": "files", "directory": "**/*.csv", "archive": "done", "settle": "1ms"});
    let job = bench.start(json!({"from": from}));
    job.until_rows(1, 1).await;
    until(async || listing(&bench, "files") == "bad.csv done").await;
    bench.file("a.csv", "id\n1\n");
    job.until_rows(2, 1).await;
    until(async || listing(&bench, "files/done") == "a-2.csv a.csv").await;
    job.stop().await;
    assert_eq!(bench.sql("select id from t").await, ["1", "1"]);
}
