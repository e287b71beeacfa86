//! Copies whole databases: it lists the tables, copies each through the usual loop, and compares copies with their
//! originals.

mod blocks;
mod constraints;
mod deletes;
mod pair;
mod parts;
mod patterns;
mod planning;
mod rows;
mod survey;
mod table;
mod verify;

use std::sync::Arc;

use heddle_connector::Context;
use heddle_model::{Deletes, TablesPlan, WriteMode, counted};
use heddle_rows::{Error, Result, listed};
use heddle_sql::Database;

use self::pair::Pair;
use self::survey::Survey;
pub(crate) use self::survey::browse;
use crate::field::{of_destination, of_origin};
use crate::plan::{Plan, Resources};
use crate::{Host, RunSpec, Work};

const MAX_DEADLOCKS: usize = 5;

pub(crate) async fn list(plan: &Plan, prepares: bool, context: &Context) -> Result<TablesPlan> {
    let survey = Survey::take(plan, context).await?;
    let tables = planning::plan(&plan.spec, &survey).map_err(of_origin)?;
    for copy in &tables.vanished {
        context.warn(&format!("the origin no longer has the table of which `{copy}` is a copy; the copy stays"));
    }
    let is_planned = |copy: &&heddle_model::TableCopy| copy.problem.is_none();
    if let Some(name) = plan.spec.pipeline.from.cursor()
        && tables.tables.iter().filter(is_planned).all(|copy| copy.cursor.is_none())
    {
        context.warn(&format!("no table is read from the cursor `{name}`; each needs that column, and a key"));
    }
    if !tables.views.is_empty() {
        let views = listed(tables.views.iter().map(String::as_str));
        let count = counted(tables.views.len() as u64, "view");
        context.info(&format!("{count} not copied: {views}. To copy the rows of one, name it in `tables`"));
    }
    if prepares && !plan.spec.verifies {
        survey.create_schemas(&tables, context).await.map_err(of_destination)?;
    }
    Ok(tables)
}

/// Runs an element that is a part of a pipeline with `tables`, or that verifies.
pub(crate) async fn run(resources: &Resources, spec: RunSpec, host: &Arc<dyn Host>, context: &Context) -> Result<()> {
    let plan = Plan::local(resources, spec);
    // Copies that refer to each other, and are written side by side, can deadlock. The loser is rolled back.
    for _ in 0..MAX_DEADLOCKS {
        match Box::pin(attempt(&plan, host, context)).await {
            Err(error) if ["1213", "40P01"].iter().any(|code| error.has_code(code)) => {
                context.info(&format!("{error}. It starts again"));
            }
            outcome => return outcome,
        }
    }
    Box::pin(attempt(&plan, host, context)).await
}

async fn attempt(plan: &Plan, host: &Arc<dyn Host>, context: &Context) -> Result<()> {
    match &plan.spec.work {
        Work::Table(copy) if let Some(problem) = &copy.problem => Err(of_origin(Error::new(problem))),
        Work::Table(copy) => {
            let pair = Pair::of_table(plan, copy, context).await?;
            match plan.spec.verifies {
                true => Box::pin(verify::run(&pair.plan, Some(&pair), host, context)).await,
                false => Box::pin(table::copy(&pair, copy, host, context)).await,
            }
        }
        Work::ForeignKeys(unfinished) => Box::pin(constraints::finish(plan, unfinished, context)).await,
        Work::Whole => Box::pin(verify::run(&plan.clone().with_file_names()?, None, host, context)).await,
    }
}

/// For a pipeline without `tables` that has just written its rows.
pub(crate) async fn follow_deletes(plan: &Plan, context: &Context) -> Result<()> {
    let pipeline = &plan.spec.pipeline;
    let is_asked = pipeline.deletes().is_some_and(|deletes| deletes != Deletes::Keep);
    if !is_asked || pipeline.mode() != WriteMode::Upsert || plan.spec.only_failed_rows {
        return Ok(());
    }
    deletes::follow(&Pair::of_pipeline(plan.clone(), context).await?, false, context).await
}

/// Nothing for a source of another kind.
fn database(plan: &Plan, source: &str) -> Result<Option<Arc<Database>>> {
    Ok(Database::of(plan.connect(source)?))
}

fn origin_database(plan: &Plan) -> Result<Arc<Database>> {
    let origin = database(plan, &plan.spec.pipeline.from.source).map_err(of_origin)?;
    origin.ok_or_else(|| of_origin(Error::new("the source is not a database")))
}
