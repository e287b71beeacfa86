//! Rebuilds the engine from the store.

use std::sync::Arc;

use anyhow::Result;
use heddle_engine::{Engine, Target};
use heddle_model::Stop;

use super::{Board, Role};
use crate::catalog::Catalog;
use crate::now;
use crate::store::{LogPlaces, RunFilter, Store};

pub(super) async fn recover(role: &Role, catalog: Arc<Catalog>, store: &Store) -> Result<(Engine, Board, LogPlaces)> {
    let mut engine = Engine::new(catalog.config.clone(), store.last_run_id().await?, now());
    if matches!(role, Role::Server) {
        engine.keep_time(store.firings().await?, now());
        engine.open_pool(crate::gateway::cpus(), now());
        engine.keep_jobs(store.jobs().await?, fastrand::u64(..));
    }

    let unfinished = store.unfinished_runs().await?;
    let resumed = match role {
        Role::Standalone { resume: Some(target) } => unfinished
            .iter()
            .rfind(|(run, standalone)| *standalone && Target::of(run) == *target)
            .map(|(run, _)| run.id),
        _ => None,
    };
    let mut log_places = LogPlaces::new();
    for (run, standalone) in unfinished {
        // A server's runs wait for the next server.
        if !standalone && !matches!(role, Role::Server) {
            continue;
        }
        let id = run.id;
        log_places.insert(id, store.log(id, None, 0, 0).await?.total as i64);
        engine.restore(run, store.all_elements(id).await?, now());
        if standalone && resumed != Some(id) {
            engine.stop_run(id, Stop::Abort, "Aborted, since `heddle run` was interrupted and not resumed", now());
        }
    }

    let latest = store.runs(&RunFilter::default(), 0, Board::ENDED_RUNS as u64).await?.items;
    let board = Board::new(catalog, engine.last_run(), latest.into_iter().rev().filter(|run| run.status.has_ended()));
    Ok((engine, board, log_places))
}
