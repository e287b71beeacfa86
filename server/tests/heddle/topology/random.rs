//! Seeded bulks and feeds, whose stored graph must be the model's.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use heddle_model::{Bulk, BulkCounts, BulkStatus, CHUNK_SIZE, ItemFault, RunStatus};
use serde_json::{Value, json};

use super::model::{Graph, TYPES};
use super::server_with_types;
use crate::on_both_stores;
use crate::support::topology::discovery;
use crate::support::{Server, StoreKind};

on_both_stores!(random_bulks_leave_the_graph_of_the_model, a_feed_gives_the_same_graph_at_any_chunk_size);

const WITHIN: [&str; 3] = ["", "runs_on", "served_by"];

/// Few values, so that CIs often match and often conflict.
fn attributes(luck: &mut Rng) -> Value {
    let mut attributes = json!({});
    for (name, percent) in [("name", 90), ("serial", 45), ("sid", 30), ("port", 80), ("note", 50)] {
        if luck.u8(..100) < percent {
            let (number, variety) = (luck.u8(..if name == "serial" { 9 } else { 4 }), luck.u8(..24));
            attributes[name] = [Value::Null, json!(""), json!(number)]
                .get(variety as usize)
                .cloned()
                .unwrap_or(json!(number.to_string()));
        }
    }
    attributes
}

fn random_bulk(luck: &mut Rng, graph: &Graph) -> Value {
    let action = |luck: &mut Rng| {
        ["update", "update", "delete", "reference"].get(luck.usize(..12)).unwrap_or(&"create").to_owned()
    };
    let stored = |luck: &mut Rng| {
        graph.cis.keys().nth(luck.usize(..=graph.cis.len())).cloned().unwrap_or("ci_0000999999".to_owned())
    };
    let (mut cis, mut links, mut refs) = (Vec::new(), Vec::new(), [vec![], vec![], vec![]]);
    for number in 0..luck.usize(1..30) {
        let (handle, depth) =
            (format!("r{number}"), luck.usize(..3).min(refs.iter().take_while(|refs| !Vec::is_empty(refs)).count()));
        let mut ci = json!({"ref": handle, "action": action(luck), "attributes": attributes(luck)});
        match luck.u8(..30) {
            0 => ci["type"] = json!("router"),
            1..5 => ci["id"] = json!(stored(luck)),
            _ => ci["type"] = json!(TYPES[depth]),
        }
        cis.push(ci);
        if luck.u8(..10) == 0 {
            let action = ["update", "delete"][luck.usize(..2)];
            cis.push(json!({"ref": handle, "action": action, "attributes": attributes(luck)}));
        }
        for _ in 0..[0, 2].get(luck.usize(..15)).copied().unwrap_or(1) * depth.min(1) {
            let to: String =
                if luck.u8(..6) == 0 { stored(luck) } else { luck.choice(&refs[depth - 1]).cloned().unwrap() };
            let action = if luck.u8(..5) == 0 { action(luck) } else { "create" };
            links.push(json!({"action": action, "type": WITHIN[depth], "from": handle, "to": to}));
        }
        refs[depth].push(handle);
    }
    for _ in 0..luck.usize(..12) {
        let end = |luck: &mut Rng| match luck.u8(..20) {
            0 => "nowhere".to_owned(),
            1..8 => stored(luck),
            _ => luck.choice(refs.concat()).unwrap(),
        };
        let fresh = [end(luck), ["uses", "uses", "runs_on"][luck.usize(..3)].to_owned(), end(luck)];
        let [from, kind, to] = luck.choice(graph.relationships.keys()).filter(|_| luck.u8(..3) == 0).unwrap_or(&fresh);
        links.push(
            json!({"action": action(luck), "type": kind, "from": from, "to": to, "attributes": attributes(luck)}),
        );
    }
    luck.shuffle(&mut cis);
    luck.shuffle(&mut links);
    json!({"cis": cis, "relationships": links, "strict": luck.u8(..10) == 0})
}

fn outcomes(counts: BulkCounts) -> BTreeMap<String, u64> {
    serde_json::from_value(json!(counts)).unwrap()
}

async fn random_bulks_leave_the_graph_of_the_model(store: StoreKind) {
    let (server, mut model) = (server_with_types(store).await, Graph::default());
    let (mut reasons, mut outcomes_seen) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..300 {
        let mut body = random_bulk(&mut Rng::with_seed(seed), &model);
        if seed % 25 == 24 {
            body = json!({"cis": Vec::from_iter(model.cis.keys().map(|id| json!({"action": "delete", "id": id})))});
        }
        let (report, bulk) =
            (server.reconcile(body.clone()).await, serde_json::from_value::<Bulk>(body.clone()).unwrap());
        let failed = model.apply(&bulk, &report.ids);
        let context = format!("seed {seed}: {body}\n{report:?}");
        assert_eq!(
            BTreeSet::from_iter(report.errors.iter().map(|error| error.item.clone().unwrap())),
            failed,
            "{context}"
        );
        assert_eq!(report.status == BulkStatus::Failed, bulk.strict && !failed.is_empty(), "{context}");
        assert_eq!(Graph::stored(&server).await, model, "{context}");
        let counted = outcomes(report.counts).values().sum::<u64>() - report.counts.relationships_deleted_with_cis;
        assert_eq!(counted, bulk.size() as u64, "{context}");
        reasons.extend(report.errors.iter().map(|error| error.reason));
        outcomes_seen.extend(outcomes(report.counts).into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name));
    }
    assert_eq!(outcomes_seen, outcomes(BulkCounts::default()).into_keys().collect());
    use ItemFault::*;
    assert_eq!(reasons, [CreateWithId, UnknownType, MissingIdentification, Ambiguous, NotFound, DanglingEnd].into());
    server.finish().await;
}

/// With each ID replaced by what the CI is.
fn without_ids(graph: &Graph) -> Vec<String> {
    let described = |id: &String| {
        let host = graph.relationships.keys().find(|[from, kind, _]| from == id && kind == "runs_on");
        format!("{:?} {:?}", graph.cis[id], host.map(|[.., host]| &graph.cis[host]))
    };
    let links =
        graph.relationships.keys().map(|[from, kind, to]| format!("{} {kind} {}", described(from), described(to)));
    let mut lines = Vec::from_iter(graph.cis.keys().map(described).chain(links));
    lines.sort();
    lines
}

async fn a_feed_gives_the_same_graph_at_any_chunk_size(store: StoreKind) {
    let server = server_with_types(store).await;
    let to = json!({
        "source": "topology",
        "cis": [{"ref": "h", "type": "host", "attributes": {"name": "host", "serial": "serial", "seen": "seen"}},
                {"ref": "p", "type": "process", "attributes": {"name": "process", "seen": "seen"}},
                {"ref": "peer", "type": "host", "attributes": {"name": "peer"}, "when": "peer is not none"},
                {"action": "delete", "type": "host", "attributes": {"name": "retired"}, "when": "retired is not none"},
                {"type": "host", "attributes": {"name": "spare"}}],
        "relationships": [{"type": "runs_on", "from": "p", "to": "h"}, {"type": "uses", "from": "p", "to": "peer"}],
    });
    let pipeline = json!({"from": {"source": "files", "file": "feed.json"}, "to": to});
    server.apply(json!({"sources": {"files": {"kind": "folder", "path": "."}}, "pipelines": {"feed": pipeline}})).await;

    let (mut model, mut oversized) = (Graph::default(), 0);
    for seed in 0..12 {
        let mut luck = Rng::with_seed(seed);
        let (chunk_size, hosts) = (luck.u64(1..60), luck.u8(5..60));
        let (mut rows, mut cis, mut links) = (Vec::new(), Vec::new(), Vec::new());
        for seen in 0..luck.usize(1..80) {
            let (number, process) = (luck.u8(..hosts), format!("p{}", luck.u8(..3)));
            let (host, serial) = (format!("h{number}"), luck.bool().then(|| format!("s{number}")));
            let peer = (luck.u8(..6) == 0).then(|| format!("h{}", luck.u8(..hosts)));
            let (retired, spare) = (luck.bool().then(|| format!("x{}", luck.u8(..40))), format!("x{}", luck.u8(..40)));
            let [h, p, q, r, s] = ["h", "p", "q", "r", "s"].map(|handle| format!("{handle} {seed} {seen}"));
            cis.push(json!({"ref": h, "type": "host", "attributes": {"name": host, "serial": serial, "seen": seen}}));
            cis.push(json!({"ref": p, "type": "process", "attributes": {"name": process, "seen": seen}}));
            cis.extend(peer.iter().map(|name| json!({"ref": q, "type": "host", "attributes": {"name": name}})));
            cis.extend(
                retired
                    .iter()
                    .map(|name| json!({"ref": r, "action": "delete", "type": "host", "attributes": {"name": name}})),
            );
            cis.push(json!({"ref": s, "type": "host", "attributes": {"name": spare}}));
            links.push(json!({"type": "runs_on", "from": p, "to": h}));
            links.extend(peer.iter().map(|_| json!({"type": "uses", "from": p, "to": q})));
            rows.push(json!({"host": host, "serial": serial, "process": process, "peer": peer, "retired": retired, "spare": spare, "seen": seen}));
        }
        let all_at_once = serde_json::from_value(json!({"cis": cis, "relationships": links})).unwrap();
        assert_eq!(model.apply(&all_at_once, &BTreeMap::new()), BTreeSet::new());

        server.write("data/feed.json", &json!(rows).to_string());
        server.put("/settings", json!({CHUNK_SIZE: chunk_size})).await;
        let run = server.ended(server.start_run("pipelines/feed").await).await;
        assert_eq!((run.status, &run.error), (RunStatus::Succeeded, &None));
        for bulk in server.bulks_of(run.id).await {
            assert_eq!(
                (bulk.error_count, bulk.warnings.len()),
                (0, (bulk.size > chunk_size).into()),
                "seed {seed}: {bulk:?}"
            );
            oversized += bulk.warnings.len();
        }
        assert_eq!(without_ids(&Graph::stored(&server).await), without_ids(&model), "seed {seed}");
    }
    assert!(oversized > 0);
    server.finish().await;
}

/// Runs a feed of hosts with their processes, and returns what is stored then.
async fn fed(server: &Server, csv: &str) -> Graph {
    server.write("data/feed.csv", &format!("name,serial,process,vendor,ip\n{csv}"));
    let run = server.ended(server.start_run("pipelines/discover").await).await;
    assert_eq!((run.status, &run.error), (RunStatus::Succeeded, &None));
    server.bulks_of(run.id).await;
    Graph::stored(server).await
}

async fn server_for_feeds(identify_by: Value) -> Server {
    let (server, mut tables) = (Server::start().await, discovery());
    tables["ci_types"]["host"]["identify_by"] = identify_by;
    tables["pipelines"]["discover"]["to"]["cis"][0]["attributes"] =
        json!({"name": "name", "serial": "serial", "vendor": "vendor", "ip": "ip"});
    server.apply(tables).await;
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_a_feed_renames_is_still_found_by_its_old_name() {
    let server = server_for_feeds(json!([["serial"], ["name"]])).await;
    for _ in 0..2 {
        let graph = fed(&server, "old,,c,,\nold,S1,a,,\nnew,S1,b,,\n").await;
        let hosts = graph.cis.values().filter(|(kind, _)| kind == "host");
        assert_eq!(Vec::from_iter(hosts.map(|(_, host)| json!(host))), [json!({"name": "new", "serial": "S1"})]);
        assert_eq!((graph.cis.len(), graph.relationships.len()), (4, 3));
    }
    server.finish().await;
}

/// `HEDDLE_SEEDS=24..500` tries others.
#[tokio::test(flavor = "multi_thread")]
async fn a_feed_that_runs_again_creates_nothing() {
    let seeds = std::env::var("HEDDLE_SEEDS").unwrap_or("0..24".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    // An item with half of a set can give a CI a key that no row has, which the packing cannot foresee.
    for (rules, chunk_sizes) in [
        (json!([["serial"], ["name"]]), &[1, 8, 20_000][..]),
        (json!([["serial"], ["ip"], ["name"]]), &[1, 8, 20_000]),
        (json!([["vendor", "serial"], ["ip"], ["name"]]), &[20_000]),
    ] {
        let server = server_for_feeds(rules.clone()).await;
        for seed in seeds.clone() {
            let mut luck = Rng::with_seed(seed);
            // Four feeds in turn are about the same few hosts, so each meets what the others have left.
            let (family, variety) = (seed / 4, luck.u8(2..6));
            let mut csv = String::new();
            for _ in 0..luck.usize(1..14) {
                let [name, serial, vendor, ip] =
                    [(90, variety), (55, variety), (75, 2), (35, variety)].map(|(percent, values)| {
                        if luck.u8(..100) < percent {
                            format!("v{family}-{}", luck.u8(..values))
                        } else {
                            String::new()
                        }
                    });
                csv += &format!("{name},{serial},p{},{vendor},{ip}\n", luck.u8(..9));
            }
            let chunk_size = chunk_sizes[luck.usize(..chunk_sizes.len())];
            server.put("/settings", json!({CHUNK_SIZE: chunk_size})).await;
            let (first, again) = (fed(&server, &csv).await, fed(&server, &csv).await);
            let context = format!("seed {seed}, {rules}, chunks of {chunk_size}:\n{csv}");
            assert!(first.cis.keys().eq(again.cis.keys()), "{context}");
            assert!(first.relationships.keys().eq(again.relationships.keys()), "{context}");
        }
        server.finish().await;
    }
}
