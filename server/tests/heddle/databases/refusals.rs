//! Each bad table gets its own message, the others go on, and nothing is lost.

use crate::support::{RawCollector, Server, until};
use heddle_model::Run;
use serde_json::json;

use super::{Replica, numbered, table};
use crate::support::Engine::{self, Postgres, Sqlite};

fn tables(engine: Engine, names: &[&str]) -> String {
    names.iter().map(|name| table(engine, name) + &numbered(name, 1..=3)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_other_tables_go_on() {
    let role = format!("reader_{:x}", fastrand::u64(..));
    let schema = format!(
        "create schema other; {} create role {role} login password 'x'; grant usage on schema other to {role};
         grant select on all tables in schema public, other to {role}; revoke select on secret from {role}",
        tables(Postgres, &["good", "secret", "twin", "other.twin", "theirs"])
    );
    let mut replica = Replica::new(Postgres, Sqlite, &schema).await;
    let url = replica.origin.place.replace("heddle:heddle-test", &format!("{role}:x"));
    replica.project.config["sources"]["origin"] = Postgres.source(&url);
    replica.pipeline()["from"]["tables"] = json!(["*", "other.*", "public.godo"]);
    replica.copy.run("create table theirs (id int); insert into theirs values (7)").await;

    let (run, said) = replica.run();
    for (table, words) in [
        ("public.godo", "matches no table that this login can see; did you mean `public.good`"),
        ("public.secret", "this login may not read it"),
        ("public.twin", "it and `other.twin` would both be copied to `twin`"),
        ("public.theirs", "Heddle did not make it"),
    ] {
        assert!(
            said.lines().any(|line| line.contains(&format!("p/{table}")) && line.contains(words)),
            "{table}: {said}"
        );
    }
    assert_eq!(run.rows_written, 3);
    assert_eq!(replica.copy.row("select count(*), (select id from theirs) from good").await, "3|7");
    assert_eq!(replica.copy.try_rows("select * from twin").await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_table_is_copied_onto_itself() {
    for engine in Engine::ALL {
        let mut replica = Replica::new(engine, engine, &tables(engine, &["items"])).await;
        // The same database, spelt another way.
        let place = replica
            .origin
            .place
            .replace("127.0.0.1", "localhost")
            .replace("/test_", if engine == Sqlite { "/./test_" } else { "/test_" });
        replica.project.config["sources"]["copy"] = engine.source(&place);
        replica.pipeline()["to"]["existing"] = json!("use");
        assert!(replica.project.fail(&[]).contains("copied onto itself"), "{engine:?}");
        assert_eq!(replica.origin.row("select count(*) from items").await, "3");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_origin_that_is_suddenly_empty_deletes_nothing_unasked() {
    for keys in [json!({}), json!({"cursor": "changed"}), json!({"part_rows": 2})] {
        let mut replica = Replica::new(Postgres, Postgres, &tables(Postgres, &["a", "b"])).await;
        replica.pipeline()["from"].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        replica.run_and_verify();
        let counts = "select (select count(*) from a), count(*) from b";
        replica.origin.run("delete from a").await;
        assert!(replica.project.fail(&[]).contains("`allow_empty`"), "{keys}");
        assert_eq!(replica.copy.row(counts).await, "3|3");
        replica.pipeline()["tables"] = json!({"a": {"allow_empty": true}});
        replica.run_and_verify();
        assert_eq!(replica.copy.row(counts).await, "0|3");

        replica.origin.run("drop table a, b").await;
        assert!(replica.project.fail(&[]).contains("Nothing was copied or deleted"));
        assert_eq!(replica.copy.row(counts).await, "0|3");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_would_write_is_not_asked_to_verify() {
    let server = Server::start().await;
    let mut old = RawCollector::greet(&server, "old").await;
    let pipeline =
        json!({"labels": ["old"], "from": {"source": "db", "table": "a"}, "to": {"source": "db", "mode": "append"}});
    server.apply(json!({"sources": {"db": {"kind": "sqlite", "path": "a.db"}}, "pipelines": {"p": pipeline}})).await;
    let id = server.post::<Run>("/pipelines/p/verify", json!({})).await.id;
    let error = until("the run to fail", async || {
        old.report(0.0).await;
        server.run(id).await.error
    });
    assert!(error.await.contains("`old` is too old for this"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_stays_heddles_when_it_is_altered_but_not_when_it_is_made_anew() {
    for engine in Engine::ALL {
        let mut replica = Replica::new(Sqlite, engine, &tables(Sqlite, &["items"])).await;
        replica.run_and_verify();
        for database in [&mut replica.origin, &mut replica.copy] {
            database.run("alter table items drop column name").await;
        }
        replica.run_and_verify();
        replica
            .copy
            .run(&format!("drop table items; {} insert into items (id) values (99)", table(engine, "items")))
            .await;
        assert!(replica.project.fail(&[]).contains("Heddle did not make it"), "{engine:?}");
        assert_eq!(replica.copy.row("select id from items").await, "99");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_a_policy_hides_are_not_taken_for_deleted() {
    let role = format!("reader_{:x}", fastrand::u64(..));
    let schema = format!(
        "{} create role {role} login password 'x'; grant select on items to {role}",
        tables(Postgres, &["items"])
    );
    let mut replica = Replica::new(Postgres, Sqlite, &schema).await;
    let url = replica.origin.place.replace("heddle:heddle-test", &format!("{role}:x"));
    replica.project.config["sources"]["origin"] = Postgres.source(&url);
    replica.run_and_verify();
    replica
        .origin
        .run("alter table items enable row level security; create policy first on items using (id = 1)")
        .await;
    replica.run_and_verify();
    assert_eq!(replica.copy.row("select count(*) from items").await, "3");
}
