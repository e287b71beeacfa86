//! Replies that have a status of success, and what else they may mean.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::far_end::{FarEnd, Seen};
use crate::support::{Bench, many_rows, with};

fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap()
}

fn read(paginate: &Value) -> Value {
    json!({"from": {"source": "api", "rows": "/items", "paginate": paginate}, "retry_delay": "1ms"})
}

fn kinds_of_paging() -> [Value; 3] {
    [json!({"kind": "page"}), json!({"kind": "token", "next": "/next", "param": "page"}), json!({"kind": "link"})]
}

/// Three pages of one row each, of which the second is as given.
fn second_page(api: &FarEnd, code: u16, body: &'static [u8]) {
    api.answer(move |seen| match seen.uri.as_str() {
        "/" | "/?page=1" => {
            ([("link", "</?page=2>; rel=next")], r#"{"items": [{"id": 1}], "next": "2", "object": "list"}"#)
                .into_response()
        }
        "/?page=2" => (status(code), body).into_response(),
        "/?page=3" => r#"{"items": [{"id": 3}]}"#.into_response(),
        _ => r#"{"items": []}"#.into_response(),
    });
}

#[tokio::test]
async fn a_page_that_has_failed_is_not_the_last() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    bench.run(json!({"from": bench.csv("id\n1\n2\n3\n")})).await;
    for (code, body, said) in [
        (200, &br#"{"ok": false, "error": "ratelimited"}"#[..], "ratelimited"),
        (200, br#"{"items": null, "errors": [{"message": "timeout"}]}"#, "timeout"),
        (200, br#"{"items": [], "error": {"code": 7}}"#, "failure"),
        (200, br#"{"items": [{"id": 2}], "errors": ["one shard is down"]}"#, "shard"),
        (200, br#"{"code": 503}"#, "503"),
        (200, br#"{"Note": "come back tomorrow"}"#, "tomorrow"),
        (200, br#""busy""#, "busy"),
        (200, b"", "empty"),
        (202, br#"{"items": []}"#, "202"),
        (200, b"{\"items\": [{\"id\": 2}], \"by\": \"Andr\xe9\", \"next\": \"3\"}", "UTF-8"),
    ] {
        second_page(&api, code, body);
        for paginate in kinds_of_paging() {
            bench.refuse(read(&paginate), &["page 2", said]).await;
        }
    }
    assert_eq!(bench.sql("select id from t").await, ["1", "2", "3"]);

    for (code, body) in [
        (200, &b"[]"[..]),
        (204, b""),
        (200, b"{}"),
        (200, br#"{"items": [], "errors": [], "error": null}"#),
        (200, br#"{"ok": true, "object": "list", "total": 1, "meta": {"page": 2}}"#),
        (200, br#"{"has_more": false, "message": "that was all"}"#),
    ] {
        second_page(&api, code, body);
        for paginate in kinds_of_paging() {
            bench.run(read(&paginate)).await;
            assert_eq!(bench.sql("select id from t").await, ["1"]);
        }
    }
}

#[tokio::test]
async fn a_single_reply_or_a_lookup_that_has_failed_changes_nothing() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let rows = bench.csv("id\n1\n2\n");
    bench.run(json!({"from": rows})).await;
    for (code, body, pointer, said) in [
        (206, r#"[{"id": 1}]"#, "", "206"),
        (202, "[]", "", "202"),
        (200, "", "", "empty"),
        (200, r#"{"ok": false, "error": "locked"}"#, "", "locked"),
        (200, r#"{"items": [], "error": "locked"}"#, "/items", "locked"),
    ] {
        api.answer(move |_| (status(code), body));
        bench.refuse(json!({"from": {"source": "api", "rows": pointer}}), &[said]).await;
        let lookup = json!({"source": "api", "path": "/{{ id }}", "rows": pointer, "into": "found"});
        bench.refuse(json!({"from": rows, "steps": [{"lookup": lookup}]}), &[said]).await;
    }
    assert_eq!(bench.sql("select id from t").await, ["1", "2"]);

    // A row may have such a column.
    api.answer(|_| r#"{"id": 7, "error": "disk full"}"#);
    bench.run(json!({"from": {"source": "api"}})).await;
    assert_eq!(bench.sql("select id, error from t").await, ["7|disk full"]);
}

#[tokio::test]
async fn a_misspelt_next_is_an_error_where_the_reply_shows_more() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let paginate = json!({"kind": "token", "next": "/nxt", "param": "after"});
    let first = |more: Value| {
        api.answer(move |seen| match seen.uri.contains("after=2") {
            false => with(json!({"items": [{"id": 1, "next": "a column"}]}), more.clone()).to_string(),
            true => json!({"items": [{"id": 2}], "cursor": "3"}).to_string(),
        });
    };
    for (more, pointer) in [
        (json!({"has_more": true}), "/has_more"),
        (json!({"next": "2"}), "/next"),
        (json!({"paging": {"next": {"after": 2}}}), "/paging/next/after"),
        (json!({"meta": {"nextCursor": "2"}}), "/meta/nextCursor"),
    ] {
        first(more);
        bench.refuse(read(&paginate), &["/nxt", pointer]).await;
        bench.refuse(read(&json!({"kind": "link"})), &["`Link`", pointer]).await;
    }
    for (more, count) in [
        (json!({}), "1"),
        (json!({"next": null, "has_more": false, "cursor": "2"}), "1"),
        (json!({"nxt": null, "cursor": "2"}), "1"),
        (json!({"after": "start"}), "1"),
        (json!({"nxt": "2"}), "2"),
    ] {
        first(more);
        let from = json!({"source": "api", "path": "?after=start", "rows": "/items", "paginate": paginate});
        bench.run(json!({"from": from})).await;
        assert_eq!(bench.sql("select count(*) from t").await, [count]);
    }
}

fn push(bench: &Bench, results: Value) -> Value {
    let to = json!({"source": "api", "batch_size": 3, "results": results});
    json!({"from": bench.csv(many_rows(6)), "to": to, "on_error": "continue"})
}

fn batch(seen: &Seen) -> Vec<u64> {
    seen.json().as_array().unwrap().iter().map(|row| row["id"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn a_success_that_may_leave_rows_out_does_not_count_them_as_written() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    for (code, body) in [(207, r#"{"results": []}"#), (200, r#"{"errors": true}"#), (200, r#"{"ok": false}"#)] {
        api.answer(move |_| (status(code), body));
        let (host, error) = bench.start(push(&bench, Value::Null)).fail().await;
        assert!(error.to_string().contains("`results`") && error.to_string().contains(body), "{error}");
        assert_eq!((host.counts(), api.arrived().len()), ([6, 0, 6, 0], 2));
    }
    api.answer(|seen| seen.body.clone());
    bench.run(json!({"from": bench.csv("id,error\n1,disk full\n"), "to": {"source": "api"}})).await;
}

#[tokio::test]
async fn results_tell_of_each_row() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let item = |id: u64| match id {
        2 => json!({"id": "2", "status": "error", "message": "no such account"}),
        id => json!({"id": id.to_string(), "status": "ok"}),
    };
    let results = json!({"rows": "/results", "failed": "status == 'error'", "error": "message"});
    let failed = async |results| {
        let (host, _) = bench.start(push(&bench, results)).fail().await;
        let numbers = host.failed_numbers();
        assert_eq!(host.counts(), [6, 6 - numbers.len() as u64, numbers.len() as u64, 0]);
        (numbers, host.failed()[0].error.clone())
    };

    api.answer(move |seen| {
        (
            status(207),
            json!({"results": Vec::from_iter(batch(seen).into_iter().filter(|id| *id < 6).map(item))}).to_string(),
        )
    });
    let (numbers, error) = failed(results.clone()).await;
    // By position, the items of the second batch may be those of any of its rows.
    assert!(numbers == [2, 4, 5, 6] && error.ends_with("no such account"), "{numbers:?} {error}");
    assert_eq!(failed(json!({"rows": "/results", "failed": "message is defined"})).await.0, [2, 4, 5, 6]);
    assert_eq!(failed(json!({"rows": "/results", "failed": "message is not none"})).await.0, [2, 4, 5, 6]);
    for mistake in [json!({"failed": "stauts == 'error'"}), json!({"rows": "/result"}), json!({"match": "name"})] {
        assert_eq!(failed(with(results.clone(), mistake)).await.0, [1, 2, 3, 4, 5, 6]);
    }

    api.answer(move |seen| {
        json!({"results": Vec::from_iter(batch(seen).into_iter().rev().filter(|id| *id != 4).map(item))}).to_string()
    });
    assert_eq!(failed(with(results, json!({"match": "id"}))).await.0, [2, 4]);

    api.answer(|seen| json!({"ok": seen.id() != 5}).to_string());
    let one_by_one = json!({"to": {"source": "api", "results": {"failed": "not ok"}}});
    assert_eq!(bench.start(with(push(&bench, Value::Null), one_by_one)).fail().await.0.failed_numbers(), [5]);
}

#[tokio::test]
async fn a_halt_in_a_batch_does_not_send_its_other_rows_again() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|seen| Value::from_iter(batch(seen).into_iter().map(|id| id != 2)).to_string());
    let spec = bench.spec(with(push(&bench, json!({"failed": "not item"})), json!({"on_error": "halt"})));
    let sent = || Vec::from_iter(api.arrived().iter().flat_map(batch));
    let (host, _) = bench.start_job(spec.clone(), Default::default()).fail().await;
    assert_eq!((sent(), host.counts()), (vec![1, 2, 3], [6, 2, 1, 0]));
    let (host, _) = bench.start_job(spec, host).fail().await;
    assert_eq!((sent(), host.failed_numbers()), (vec![4, 5, 6], vec![2]));
}

#[tokio::test]
async fn a_reply_is_unpacked_and_decoded_as_its_headers_say() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let text = r#"{"items": [{"name": "André"}]}"#;
    let latin: Vec<u8> = text.chars().map(|c| c as u8).collect();
    let (mut gzip, mut zlib) =
        (GzEncoder::new(Vec::new(), Compression::fast()), ZlibEncoder::new(Vec::new(), Compression::fast()));
    gzip.write_all(&latin).and(zlib.write_all(text.as_bytes())).unwrap();
    for (coding, charset, body) in [
        ("gzip", "\"ISO-8859-1\"", gzip.finish().unwrap()),
        ("deflate", "utf-8", zlib.finish().unwrap()),
        ("identity", "utf-16le", text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("identity", "iso-8859-1", text.into()),
    ] {
        let headers =
            [("content-encoding", coding.to_owned()), ("content-type", format!("application/json; charset={charset}"))];
        api.answer(move |_| (headers.clone(), body.clone()));
        let lookup = json!({"lookup": {"source": "api", "path": "/", "rows": "/items/0/name", "into": "name"}});
        for pipeline in [
            read(&Value::Null),
            read(&json!({"kind": "link"})),
            json!({"from": bench.csv("name\nx\n"), "steps": [lookup]}),
        ] {
            bench.run(pipeline).await;
            assert_eq!(bench.sql("select name from t").await, ["André"], "{coding} {charset}");
        }
    }
    api.answer(|_| ([("content-encoding", "br")], "?"));
    bench.refuse(read(&Value::Null), &["`Content-Encoding` is `br`"]).await;
}

#[tokio::test]
async fn a_403_with_retry_after_is_waited_out_and_an_empty_post_has_a_length() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let has_refused = AtomicBool::new(false);
    api.answer(move |_| match has_refused.swap(true, SeqCst) {
        false => (StatusCode::FORBIDDEN, [("retry-after", "0.001")]).into_response(),
        true => ().into_response(),
    });
    let host = bench.run(json!({"from": bench.csv("id\n1\n"), "to": {"source": "api", "body": ""}})).await;
    assert_eq!(*host.pauses.lock().unwrap(), [Duration::from_millis(1)]);
    assert_eq!(Vec::from_iter(api.accepted().iter().map(|seen| seen.header("content-length"))), ["0"]);
}

#[tokio::test]
async fn a_body_that_trickles_after_its_status_holds_nothing_up() {
    let ends = async |code: u16| {
        let (mut bench, listener) = (Bench::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        bench.source("api", json!({"kind": "http", "url": format!("http://{}", listener.local_addr().unwrap())}));
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
            socket.write_all(format!("HTTP/1.1 {code} X\r\ncontent-length: 60000\r\n\r\n").as_bytes()).await.unwrap();
            let mut drops = tokio::time::interval(Duration::from_millis(100));
            while socket.write_all(b" ").await.is_ok() {
                drops.tick().await;
            }
        });
        bench.start(json!({"from": bench.csv("id\n1\n"), "to": {"source": "api"}})).end().await.0.counts()
    };
    assert_eq!(tokio::join!(ends(200), ends(400)), ([1, 1, 0, 0], [1, 0, 1, 0]));
}

#[test]
fn mistakes_in_results_are_reported_at_their_keys() {
    let to = |results| json!({"source": "api", "results": results});
    let pipeline = |more| with(json!({"from": {"source": "api"}}), more);
    let pipelines = json!({
        "a": pipeline(json!({"to": to(json!({"rows": "results", "error": "message"}))})),
        "b": pipeline(json!({"to": to(json!({"failed": "status =="}))})),
        "c": pipeline(json!({"steps": [{"write": to(json!({}))}]})),
        "d": pipeline(json!({"to": to(json!({"rows": "/results", "match": "id", "failed": "not ok"}))})),
    });
    let tables = json!({"sources": {"api": {"kind": "http", "url": "http://127.0.0.1"}}, "pipelines": pipelines});
    let checked = heddle_model::Checked::read(&tables).validated();
    let problems = checked.problems.into_iter().chain(heddle_runner::check(&checked.config));
    let keys = crate::far_end::sorted(problems.filter(|problem| problem.is_error()).map(|problem| problem.key));
    let expected = ["a.to.results.failed", "a.to.results.rows", "b.to.results.failed"];
    assert_eq!(keys, expected.map(|key| format!("pipelines.{key}")));
}
