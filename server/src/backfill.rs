//! Plans a backfill: its firings, what it leaves out, and whether it goes on with an earlier one.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use heddle_engine::{BackfillState, FiringState, NewRun, Target};
use heddle_model::schedule::{day_of, firings};
use heddle_model::{
    Backfill, BackfillFiring, BackfillPlan, BackfillRequest, Config, Day, Kind, MAX_FIRINGS, Params, Pipeline, Problem,
    RunStatus, SCHEDULED_TIME, Time, Trigger, WriteMode, count, counted,
};
use heddle_runner::RunSpec;

use crate::now;
use crate::store::Store;

/// So many of a trigger's latest backfills are looked through for one of the same days.
const RECENT: u64 = 100;

/// The scheduled times, or why a range is refused. It asks no store, so nothing has changed by then.
pub fn times(name: &str, request: &BackfillRequest, config: &Arc<Config>) -> Result<Vec<Time>, Vec<Problem>> {
    let (BackfillRequest { from, to, .. }, blank) = (request, Trigger::default());
    let trigger = config.triggers.get(name).unwrap_or(&blank);
    let refuse = |key, message: String| Err(vec![Problem::error(key, message)]);
    if to < from {
        return refuse("to", format!("is before `from`: the range from {from} to {to} is backwards"));
    }
    let times = Vec::from_iter(firings(trigger, *from, *to).take(MAX_FIRINGS + 1));
    if times.len() > MAX_FIRINGS {
        let most = count(MAX_FIRINGS as u64);
        return refuse("to", format!("makes more than {most} firings, which is the most that a backfill may have"));
    }
    // The schedule would run those again when their time has come.
    if to.0 > day_of(now(), trigger.timezone.as_deref()) {
        return refuse("to", format!("is {to}, which has not come yet"));
    }
    let times = Vec::from_iter(times.into_iter().filter(|time| *time <= now()));
    if times.is_empty() {
        return refuse("to", format!("makes no firing: `{name}` has had none from {from} to {to}"));
    }
    let new = NewRun { params: request.params.clone(), ..Target::Trigger(name.to_owned()).into() };
    let mut problems = new.problems(config);
    let useless = config
        .backfill_problem(name)
        .or_else(|| shared_file(name, request, &times, config))
        .filter(|_| times.len() > 1);
    problems
        .extend(useless.map(|why| Problem::error(Kind::Triggers.key(name), format!("cannot be backfilled: {why}"))));
    if problems.is_empty() { Ok(times) } else { Err(problems) }
}

/// Why it is refused if two firings would replace one file, as under a name that has only the month.
fn shared_file(trigger: &str, request: &BackfillRequest, times: &[Time], config: &Arc<Config>) -> Option<String> {
    let dated = config
        .elements(trigger)
        .filter(|(_, one)| one.to.file().is_some() && config.replaces(one) && !config.is_staging(one));
    dated.filter(|(_, one)| one.names_schedule()).find_map(|(name, pipeline)| {
        let (mut spec, mut seen) = (
            RunSpec { params: request.params.clone(), ..RunSpec::new(name, pipeline.clone(), config.clone()) },
            BTreeSet::new(),
        );
        let mut files = times.iter().filter_map(|time| {
            spec.scheduled_time = *time;
            spec.destination_file().ok()?
        });
        let file = files.find(|file| !seen.insert(file.clone()))?;
        Some(format!("several runs of `{name}` would replace `{file}`; give each firing a name of its own, or append"))
    })
}

/// What to say of it, and what to give to the engine.
pub async fn plan(
    name: &str,
    request: BackfillRequest,
    times: &[Time],
    store: &Store,
    config: &Config,
) -> Result<(BackfillPlan, BackfillState)> {
    let BackfillRequest { from, to, params, threads, force } = request;
    let why_not =
        |(name, pipeline)| Some(format!("`{name}` is left out: {}.", config.left_out_of_backfills(pipeline)?));
    let caution = |(name, pipeline): (&String, &Pipeline)| match pipeline.mode() {
        _ if config.is_staging(pipeline) => {
            Some(format!("`{name}` is replaced by each run, and is left with the rows of the last."))
        }
        WriteMode::Upsert | WriteMode::Update if pipeline.names_schedule() => {
            Some(format!("The rows of `{name}` take the place of any that have their key, also of newer ones."))
        }
        _ => None,
    };
    let mut notes = Vec::from_iter(config.elements(name).filter_map(|one| why_not(one).or_else(|| caution(one))));
    let recent = store.backfills(name, config, 0, RECENT).await?.items;
    let same = recent.into_iter().find(|one| (one.from, one.to, &one.params) == (from, to, &params));
    let goes_on =
        |same: &Backfill| same.status != RunStatus::Succeeded && (same.force || !force || same.ended_at.is_none());
    let mut state = match same.filter(goes_on) {
        Some(same) => store.with_firings(Backfill { threads, ..same }).await?,
        None => {
            let zone = config.triggers.get(name).and_then(|trigger| trigger.timezone.as_deref());
            let firing = |time: &Time| BackfillFiring {
                scheduled_time: *time,
                day: Day(day_of(*time, zone)),
                ..BackfillFiring::default()
            };
            let firings = times.iter().map(|time| FiringState { firing: firing(time), ..FiringState::default() });
            let backfill =
                Backfill { trigger: name.to_owned(), from, to, params, threads, force, ..Backfill::default() };
            BackfillState { backfill, firings: firings.enumerate().collect() }
        }
    };
    notes.extend(leave_out_delivered(&mut state, store, config).await?);
    let left = state.firings.values().map(|one| &one.firing).filter(|one| one.status != RunStatus::Succeeded);
    let left = Vec::from_iter(left.map(|one| one.scheduled_time));
    let [first, last] = [left.first(), left.last()].map(|time| time.copied().unwrap_or_default());
    let continues = Some(state.backfill.id).filter(|id| *id != 0);
    Ok((BackfillPlan { runs: left.len() as u32, first, last, notes, continues }, state))
}

/// Keeps each element that adds rows from a firing for which an earlier run has added them, unless the backfill is forced.
/// Returns a note for each.
pub async fn leave_out_delivered(state: &mut BackfillState, store: &Store, config: &Config) -> Result<Vec<String>> {
    let (BackfillState { backfill, firings }, mut notes) = (state, Vec::new());
    let elements = config.elements(&backfill.trigger).filter(|_| !backfill.force);
    for (name, pipeline) in
        elements.filter(|(_, one)| config.adds_rows(one) && config.left_out_of_backfills(one).is_none())
    {
        let has_had = delivered(name, pipeline, &backfill.params, store, config).await?;
        let open = firings.values_mut().filter(|one| one.firing.status != RunStatus::Succeeded);
        let had = open.filter(|one| has_had(one.firing.scheduled_time));
        let skipped =
            had.map(|one| u64::from(one.done.insert(config.id(Kind::Pipelines, name).to_owned()))).sum::<u64>();
        if skipped > 0 {
            let firings = counted(skipped, "firing");
            notes.push(format!(
                "`{name}` is left out for {firings}, whose rows it has already added. With `force` it adds them again."
            ));
        }
    }
    let is_done = |name: &str| firings.values().any(|one| one.done.contains(config.id(Kind::Pipelines, name)));
    let owed = crate::trouble::owed(is_done, store, config).await?;
    for FiringState { firing, done, owed: own, .. } in firings.values_mut() {
        let found = owed.iter().find(|one| {
            let (run, pipeline) = (&one.run, &config.pipelines[&one.element]);
            done.contains(config.id(Kind::Pipelines, &one.element))
                && run.params == backfill.params
                && slice(run.scheduled_time, pipeline, config) == slice(firing.scheduled_time, pipeline, config)
        });
        *own = found.map(|one| format!("{one}; run the failed rows again, or discard them"));
    }
    Ok(notes)
}

/// Tells whether an earlier run of an element has added the rows of a scheduled time.
async fn delivered<'a>(
    name: &str,
    pipeline: &'a Pipeline,
    params: &Params,
    store: &Store,
    config: &'a Config,
) -> Result<impl Fn(Time) -> bool + use<'a>> {
    let times = store.delivered_times(name, config.adds_rows_to(name, pipeline), params).await?;
    let slices = BTreeSet::from_iter(times.into_iter().map(|time| slice(time, pipeline, config)));
    Ok(move |time| slices.contains(&slice(time, pipeline, config)))
}

/// What is equal for two scheduled times that give a pipeline the same rows: their day, or else the time itself.
fn slice(time: Time, pipeline: &Pipeline, config: &Config) -> Result<jiff::civil::Date, Time> {
    let is_daily = pipeline.names_schedule() && !pipeline.mentions(SCHEDULED_TIME);
    if is_daily { Ok(day_of(time, config.timezone_of(pipeline))) } else { Err(time) }
}

/// Why a run for an earlier time is refused: it would add rows that are there.
pub async fn would_double(new: &NewRun, store: &Store, config: &Config) -> Result<Option<Problem>> {
    let Some(time) = new
        .scheduled_time
        .filter(|_| new.backdated && new.repeats.is_none() && new.cause != heddle_model::Cause::Verify)
    else {
        return Ok(None);
    };
    let adds = |one: &Pipeline| config.adds_rows(one) && config.left_out_of_backfills(one).is_none();
    for (name, pipeline) in new.target.pipelines(config).filter(|(_, one)| adds(one)) {
        if delivered(name, pipeline, &new.params, store, config).await?(time) {
            let why = format!(
                "is a time for which `{name}` has already added its rows; a backfill of that day leaves it out, or with `force` adds them again"
            );
            return Ok(Some(Problem::error("at", why)));
        }
    }
    Ok(None)
}
