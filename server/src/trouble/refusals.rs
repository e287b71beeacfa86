//! Items that DataIn has refused. It applies a bulk after its sender has ended, so the sender's run does not show them.

use anyhow::Result;
use heddle_model::{AlertKind, BulkId, BulkReport, Config, Kind, Pipeline, Status, TOPOLOGY, Trouble};

use super::board::Board;
use crate::topology::Topology;

/// Judges the bulks after `judged` up to `ended`.
pub(super) async fn judge(
    board: &mut Board,
    (judged, ended): (BulkId, BulkId),
    config: &Config,
    topology: &Topology,
) -> Result<()> {
    if ended > judged {
        for report in topology.log().with_refusals(judged, ended).await? {
            let trouble = of_bulk(board, &report, config);
            board.raise(trouble);
        }
    }
    for open in board.all(AlertKind::ItemsRefused).iter().filter(|open| !open.only_undelivered) {
        let last = board.record(Kind::Pipelines, &open.name).and_then(|record| record.last.as_ref());
        let Some(last) = last.filter(|last| last.status == Status::Succeeded && Some(last.run) > open.run) else {
            continue;
        };
        let totals = topology.log().totals(last.run).await?.remove(&open.name).unwrap_or_default();
        if totals.applied == totals.sent {
            board.end(open);
        }
    }
    Ok(())
}

fn of_bulk(board: &Board, report: &BulkReport, config: &Config) -> Trouble {
    let sender = report.element.as_ref().and_then(|name| config.pipelines.get_key_value(name));
    let (kind, name) = sender.map_or((Kind::Sources, TOPOLOGY), |(name, _)| (Kind::Pipelines, name));
    let sends_again = |pipeline: &Pipeline| !pipeline.is_streaming() && pipeline.from.cursor().is_none();
    let only_undelivered = !sender.is_some_and(|(_, pipeline)| sends_again(pipeline));
    let since = report.ended_at.unwrap_or(report.received_at);
    let open = board.trouble(AlertKind::ItemsRefused, kind, name);
    let open = open.unwrap_or_else(|| Trouble::new(AlertKind::ItemsRefused, kind, name, since, String::new()));
    // A run that sends everything again takes the place of the one before.
    let earlier = if only_undelivered || open.run == report.run { open.undelivered } else { 0 };
    let first = report.errors.first().map_or("", |error| &error.message);
    Trouble {
        cause: format!("Bulk {}: {first}", report.id),
        run: report.run,
        field: sender.map(|_| "to".to_owned()),
        undelivered: earlier + report.counts.failed,
        only_undelivered,
        ..open
    }
}
