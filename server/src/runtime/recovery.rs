//! Rebuilds the engine from the store.

use std::sync::Arc;

use anyhow::Result;
use heddle_engine::{Engine, Target};
use heddle_model::Stop;

use super::{InUse, LiveState, Role};
use crate::catalog::Catalog;
use crate::now;
use crate::store::{LogPlaces, ObjectRows, RunFilter, Store};

/// Stores an edit with renames before the engine is rebuilt, which then finds all of its state under the new names.
pub(super) async fn rename_first(role: &Role, stored: Catalog, edit: &ObjectRows, store: &Store) -> Result<()> {
    let (engine, ..) = recover(role, Arc::new(stored), store).await?;
    match edit.renames().iter().find_map(|rename| engine.obstacle_at_start_to(rename)) {
        Some(why) => Err(InUse(format!("{why}, on a server that is started without the rename")).into()),
        None => store.save_objects(edit).await,
    }
}

pub(super) async fn recover(
    role: &Role,
    catalog: Arc<Catalog>,
    store: &Store,
) -> Result<(Engine, LiveState, LogPlaces)> {
    let mut engine = Engine::new(catalog.config.clone(), store.last_run_id().await?, now());
    engine.keep_budgets(store.budgets().await?, now());
    engine.keep_tunings(store.tunings(None, None).await?);
    if matches!(role, Role::Server) {
        engine.keep_time(store.firings().await?, now());
        engine.open_pool(crate::gateway::cpus(), now());
        engine.keep_jobs(store.jobs().await?, fastrand::u64(..));
    }

    let (mut backfills, own) = (Vec::new(), store.unfinished_backfills(true).await?);
    let of_server = if matches!(role, Role::Server) { store.unfinished_backfills(false).await? } else { Vec::new() };
    for id in own.iter().chain(&of_server).map(|backfill| backfill.id) {
        let Some(backfill) = store.backfill(id, &catalog.config).await? else { continue };
        let mut state = store.with_firings(backfill).await?;
        if matches!(role, Role::Backfill { resume } if *resume == Some(id)) {
            // A user has asked for it again.
            state.queue_again();
        }
        backfills.push(state);
    }
    engine.keep_backfills(backfills, store.last_backfill_id().await?);

    let unfinished = store.unfinished_runs().await?;
    let resumed = match role {
        Role::Standalone { resume: Some(target) } => unfinished
            .iter()
            .rfind(|(run, standalone)| {
                *standalone && run.backfill.is_none() && !run.verifies() && Target::of(run) == *target
            })
            .map(|(run, _)| run.id),
        _ => None,
    };
    let mut log_places = LogPlaces::new();
    for (run, standalone) in unfinished {
        // A server's runs wait for the next server.
        if !standalone && !matches!(role, Role::Server) {
            continue;
        }
        let (id, is_of_backfill) = (run.id, run.backfill.is_some());
        log_places.insert(id, store.log(id, None, 0, 0).await?.total as i64);
        engine.restore(run, store.all_elements(id).await?, now());
        if standalone && resumed != Some(id) && !is_of_backfill {
            engine.stop_run(id, Stop::Abort, "Aborted, since `heddle run` was interrupted and not resumed", now());
        }
    }

    for backfill in own.iter().filter(|one| !matches!(role, Role::Backfill { resume } if *resume == Some(one.id))) {
        engine.cancel_backfill(
            backfill.id,
            "Cancelled, since `heddle backfill` was interrupted and not resumed",
            now(),
        );
    }

    let latest = store.runs(&RunFilter::default(), 0, LiveState::ENDED_RUNS as u64).await?.items;
    let live_state =
        LiveState::new(catalog, engine.last_run(), latest.into_iter().rev().filter(|run| run.status.has_ended()));
    Ok((engine, live_state, log_places))
}
