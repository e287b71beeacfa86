//! The trouble `stale`: a pipeline has not succeeded within its `fresh_within`, whether or not anything has run.

use heddle_model::{AlertKind, Config, Kind, Time, Trouble};

use super::board::{Board, put};

/// Returns when the next one will be stale, unless it succeeds before.
pub(super) fn judge(board: &mut Board, config: &Config, now: Time) -> Option<Time> {
    let is_watched = |name: &String| config.pipelines.get(name).is_some_and(|pipeline| pipeline.fresh_within.is_some());
    board.all(AlertKind::Stale).iter().filter(|open| !is_watched(&open.name)).for_each(|open| board.end(open));
    let mut deadlines = Vec::new();
    for (name, within) in config.pipelines.iter().filter_map(|(name, pipeline)| Some((name, pipeline.fresh_within?))) {
        let record = board.record(Kind::Pipelines, name);
        let succeeded_at = record.and_then(|record| record.last.as_ref()?.succeeded_at);
        let since = succeeded_at.or(record.and_then(|record| record.awaited_since)).unwrap_or_else(|| {
            let record = board.record(Kind::Pipelines, name).cloned().unwrap_or_default();
            put(
                &mut board.results,
                &Kind::Pipelines.key(name),
                Some(super::board::Record { awaited_since: Some(now), ..record }),
            );
            now
        });
        let open = board.trouble(AlertKind::Stale, Kind::Pipelines, name);
        if now < since + within {
            deadlines.push(since + within);
            open.iter().for_each(|open| board.end(open));
            continue;
        }
        let cause = match succeeded_at {
            Some(time) => format!("It last succeeded at {:.0}, and should do so within {within}.", time.timestamp()),
            None => format!(
                "It has never succeeded, and should do so within {within}. A run for an earlier time does not count."
            ),
        };
        let open = open
            .unwrap_or_else(|| Trouble::new(AlertKind::Stale, Kind::Pipelines, name, since + within, String::new()));
        board.raise(Trouble { cause, ..open });
    }
    deadlines.into_iter().min()
}
