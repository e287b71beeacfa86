//! A configuration that is kept in a file: profiles, variables, and what `apply` says of differences.

use serde_json::{Value, json};

use crate::support::{Finished, Server, heddle};

const FILE: &str = r#"
[sources.sales]
kind = "postgres"
url = "postgres://me:${SALES_PASSWORD}@localhost/sales"
max_threads = 2

[pipelines.orders]
from = { source = "warehouse", query = "select 7 as id", cursor = "id" }

[profiles.prod.sources.sales]
max_threads = 8
"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_profile_is_laid_over_the_file_and_check_names_what_is_not_set() {
    let server = Server::start().await;
    server.write("heddle.toml", FILE);
    let refused = server.cli(&["apply", "heddle.toml", "--profile", "prdo"]);
    assert!(refused.code == 2 && refused.err.contains("has no profile `prdo` (it has prod)"), "{refused:?}");
    assert_eq!(server.get::<Value>("/sources").await["total"], 0);
    for (flags, threads) in [(&["--profile", "prod"][..], 8), (&[], 2)] {
        assert_eq!(server.cli(&[&["apply", "heddle.toml"], flags].concat()).code, 0);
        let source: Value = server.get("/sources/sales").await;
        assert_eq!((&source["max_threads"], &source["kind"]), (&json!(threads), &json!("postgres")));
    }

    let check = |variables: &[(&str, &str)]| {
        Finished::of(heddle(server.folder.path()).args(["check", "heddle.toml"]).envs(variables.iter().copied()))
    };
    let unset = check(&[]);
    assert!(unset.code == 0 && unset.err.contains("reads the variable SALES_PASSWORD, which is not set"), "{unset:?}");
    assert_eq!(check(&[("SALES_PASSWORD", "x")]).err, "");
    assert_eq!(check(&[("HEDDLE_PROFILE", "absent")]).code, 2);
    // A profile that is not chosen is checked too.
    server.write("heddle.toml", &FILE.replace("max_threads = 8", "max_thread = 8"));
    let wrong = check(&[]);
    assert!(wrong.code == 2 && wrong.err.contains("heddle.toml:11"), "{wrong:?}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_lists_edits_from_elsewhere_and_cursors_and_exact_undoes_the_edits() {
    let server = Server::start().await;
    server.write("heddle.toml", FILE);
    server.cli(&["apply", "heddle.toml"]);
    server.run_to_end("pipelines/orders").await;
    let edited = json!({"kind": "postgres", "url": "postgres://me:typed-secret@localhost/sales", "max_threads": 5});
    server.put("/sources/sales", edited).await;
    server.put("/triggers/extra", json!({})).await;
    let apply = |flags: &[&str]| server.cli(&[&["apply", "heddle.toml"], flags].concat()).out;

    server.write("heddle.toml", &FILE.replace("select 7", "select 8"));
    let (before, said) = (server.get::<Value>("/config").await, apply(&["--dry-run"]));
    for words in [
        "pipelines.orders would be updated\n  from.query: \"select 7 as id\" -> \"select 8 as id\"",
        "The cursor of orders, at 7, may no longer fit, since this changes what it reads",
        "sources.sales.max_threads is 5 on the server, and 2 in the file",
        "sources.sales.url is",
        "triggers.extra is not in the file",
    ] {
        assert!(said.contains(words) && !said.contains("typed-secret"), "{words}: {said}");
    }
    server.write("heddle.toml", &FILE.replace("[pipelines.orders]", "[pipelines.sold]"));
    assert!(apply(&["--dry-run", "--prune"]).contains("give it `renamed_from`"));
    server.write("heddle.toml", &FILE.replace("[pipelines.orders]", "[pipelines.sold]\nrenamed_from = \"orders\""));
    let renamed = apply(&["--dry-run", "--prune"]);
    assert!(!renamed.contains("cursor") && !renamed.contains("pipelines.sold."), "{renamed}");
    assert_eq!(server.get::<Value>("/config").await, before);

    assert!(apply(&["--exact"]).contains("max_threads: 5 -> 2"));
    assert_eq!(server.run_to_end("pipelines/sold").await.rows_written, 0);
    assert!(apply(&["--exact", "--prune"]).contains("triggers.extra deleted"));
    assert_eq!(apply(&["--dry-run"]).trim(), "Nothing to change");
    server.finish().await;
}
