//! A first load that is larger than a quota.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use heddle_model::RunStatus;
use serde_json::json;

use super::{Asked, mock};
use crate::support::{Server, sqlite_value, until};

#[derive(Default)]
struct Pages {
    quota: usize,
    served: Vec<usize>,
}

fn answer(pages: &mut Pages, asked: &Asked) -> Response {
    let Some(left) = pages.quota.checked_sub(1) else {
        return (StatusCode::FORBIDDEN, "the quota is used up").into_response();
    };
    let page = asked.number("page").unwrap();
    pages.quota = left;
    pages.served.push(page);
    let rows = (page * 10..).take(10).map(|id| json!({"id": id}));
    Json(json!({"rows": Vec::from_iter(rows), "more": page < 100})).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_pages_under_a_quota_of_thirty_are_asked_for_about_once_through_kills() {
    let (mut server, (url, pages)) = (Server::start().await, mock(Pages::default(), answer).await);
    let from = json!({"source": "api", "rows": "/rows", "paginate": {"kind": "page", "more": "/more"}});
    let source = json!({"kind": "http", "url": url, "rate_limit": "10/100ms"});
    server.apply(json!({"sources": {"api": source}, "pipelines": {"p": {"from": from}}})).await;
    for day in 0..3 {
        pages.lock().unwrap().quota = 30;
        let run = server.start_run("pipelines/p").await;
        until("some pages", async || (pages.lock().unwrap().quota < 20 + day).then_some(())).await;
        server.restart().await;
        assert!(server.ended(run).await.error.unwrap().contains("the quota is used up"));
        let tables = "select count(*) from sqlite_master where name = 'p'";
        assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), tables), 0);
    }
    pages.lock().unwrap().quota = 30;
    let run = server.run_to_end("pipelines/p").await;
    assert_eq!((run.status, run.rows_written), (RunStatus::Succeeded, 1_000));
    assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), "select count(distinct id) from p"), 1_000);
    // Each of six interruptions costs the last page, and a kill also the one that was on its way.
    let served = pages.lock().unwrap().served.clone();
    assert!(served.len() <= 109, "{served:?}");
    server.finish().await;
}
