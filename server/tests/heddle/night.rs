//! The example of a whole night's work, against PostgreSQL.

use std::fs;
use std::path::Path;

use heddle_model::{Backfill, ElementStatus, RunStatus};

use crate::support::{Inbox, Postgres, Server, StoreKind, until};

const SHOP: &str = "create table customers as select id, (array['de', 'pt'])[id % 2 + 1] as country from generate_series(1, 10) id;
    create table orders as select id, id % 10 + 1 as customer_id, id::numeric as total, date '2025-12-01' + id / 4 as placed_on
    from generate_series(0, 799) id";

#[tokio::test(flavor = "multi_thread")]
async fn ninety_days_come_once_each_through_kills_and_a_shrunken_origin_changes_nothing() {
    let (mut shop, mut reporting, alerts) =
        (Postgres::new().await, Postgres::new().await, Inbox::start(|_| None).await);
    shop.run(SHOP).await;
    let mut server = Server::prepare(StoreKind::Sqlite, &["--config", "heddle.toml", "--allow-commands"]).await;
    for file in ["heddle.toml", "summary.sql"] {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/whole-night").join(file);
        // The schedule must not fire by itself meanwhile.
        server.write(file, &fs::read_to_string(example).unwrap().replace("timezone =", "enabled = false\ntimezone ="));
    }
    let urls = [("SHOP_URL", &shop.url), ("REPORTING_URL", &reporting.url), ("ALERT_URL", &alerts.url)];
    server.environment.extend(urls.map(|(name, url)| (name, url.clone())));
    server.restart().await;

    // The clocks of Berlin skip 02:00 on 29 March.
    let started = server.cli(&["backfill", "--trigger", "nightly", "--from", "2026-01-01", "--to", "2026-03-31"]);
    assert!(started.code == 0 && started.err.starts_with("90 runs of nightly"), "{started:?}");
    for least in (10..=90).step_by(10) {
        let has_come_so_far = |backfill: &Backfill| backfill.succeeded >= least || backfill.failed > 0;
        let backfill =
            until("more days", async || Some(server.get("/backfills/1").await).filter(has_come_so_far)).await;
        assert_eq!(backfill.failed, 0, "{:?}", server.runs().await.iter().find_map(|run| run.error.clone()));
        if least < 90 {
            // Each time in another element.
            let is_far_enough = |run: &heddle_model::Run| run.elements.succeeded >= least / 10 % 7;
            until("a run to get on", async || server.runs().await.first().is_some_and(is_far_enough).then_some(()))
                .await;
            server.restart().await;
        }
    }
    assert_eq!(server.backfill_ended(1).await.status, RunStatus::Succeeded);

    let revenue =
        shop.count("select sum(total)::int8 from orders where placed_on between '2025-12-31' and '2026-03-30'").await;
    assert_eq!(reporting.numbers("select count(*) from orders group by placed_on").await, [4; 90]);
    assert_eq!(reporting.count("select sum(revenue)::int8 from daily").await, revenue);
    assert_eq!(reporting.count("select sum(revenue)::int8 from monthly").await, revenue);
    let files = glob::glob(server.path("exports/*.csv").to_str().unwrap()).unwrap().count();
    let last = fs::read_to_string(server.path("exports/sales-2026-03-30.csv")).unwrap().replace('\r', "");
    assert_eq!((files, last.as_str()), (90, "day,country,orders,revenue\n2026-03-30,de,2,956\n2026-03-30,pt,2,954\n"));
    assert!(server.path("exports.tar.gz").exists());
    assert_eq!(alerts.count(), 0);

    shop.run("delete from customers where id > 5").await;
    let run = server.run_to_end("triggers/nightly").await;
    assert_eq!(reporting.count("select count(*) from customers").await, 10);
    assert_eq!(server.elements(run.id).await.iter().filter(|one| one.status == ElementStatus::Skipped).count(), 5);
    let alert = until("an alert", async || alerts.accepted().pop()).await.row.to_string();
    assert!(alert.contains("5 rows would replace 10, which is 50% fewer"), "{alert}");
    server.finish().await;
}
