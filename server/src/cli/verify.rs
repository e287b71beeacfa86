//! `heddle verify`: a run that compares a pipeline's destination with its origin.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use heddle_engine::{NewRun, Target};
use heddle_model::{Element, ElementStatus, FailedRow, Kind, RunRequest, RunStatus, counted, table_of};
use serde::Serialize;

use super::progress::printable;
use super::run::execute;
use super::standalone::Standalone;
use super::{DEFAULT_DATA_DIR, Failure, Profile, Result, parse_param, print, require};

#[derive(Args)]
pub struct Verify {
    /// The configuration file
    file: PathBuf,
    /// The pipeline whose ends are compared
    #[arg(long, value_name = "NAME")]
    pipeline: String,
    /// The folder for the store and the embedded warehouse
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// Override one of the pipeline's params, as for the run that made the copy
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, serde_json::Value)>,
    /// The scheduled time of the run that made the copy
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    profile: Profile,
}

#[derive(Serialize)]
struct Verdict {
    same: bool,
    tables: Vec<TableVerdict>,
}

#[derive(Serialize)]
struct TableVerdict {
    table: String,
    same: bool,
    /// How many the origin has.
    rows: u64,
    differing_rows: u64,
    /// What differs, or why it could not be compared.
    error: Option<String>,
    /// The first of them.
    differences: Vec<Difference>,
}

#[derive(Serialize)]
struct Difference {
    key: serde_json::Map<String, serde_json::Value>,
    column: Option<String>,
    problem: String,
}

impl From<FailedRow> for Difference {
    fn from(row: FailedRow) -> Self {
        let key = row.columns.into_iter().zip(row.values.into_iter().map(Into::into)).collect();
        Self { key, column: row.column, problem: row.error }
    }
}

pub async fn verify(arguments: Verify) -> Result {
    let (config, file) = arguments.profile.load(&arguments.file)?;
    require(&config, Kind::Pipelines, &arguments.pipeline)?;
    let target = Target::Pipeline(arguments.pipeline);
    let request =
        RunRequest { params: arguments.params.into_iter().collect(), at: arguments.at, ..RunRequest::default() };
    let new = NewRun::requested(target.clone(), request, &config)
        .map_err(|problem| Failure::Usage(anyhow!("--{problem}")))?;
    let new = new.verifying(&config).map_err(|why| Failure::Usage(anyhow!(why)))?;

    let own = Standalone::open("heddle verify", &arguments.data, &target, config, &file).await?;
    let (run, _) = execute(&own, new, false).await?;
    let mut tables = Vec::new();
    for element in own.store.all_elements(run.id).await?.into_iter().filter(|element| element.tables.is_none()) {
        let Element { name, status, rows_read: rows, rows_failed: differing_rows, error, .. } = element;
        let kept = own.store.failed_rows(run.id, Some(name.clone()), 0, if differing_rows > 0 { u64::MAX } else { 0 });
        let differences = kept.await?.items.into_iter().map(Into::into).collect();
        let (table, same) = (table_of(&name).unwrap_or(&name).to_owned(), status == ElementStatus::Succeeded);
        tables.push(TableVerdict { table, same, rows, differing_rows, error, differences });
    }
    own.close(false).await;

    let verdict = Verdict { same: run.status == RunStatus::Succeeded, tables };
    print(if arguments.json { serde_json::to_string(&verdict)? } else { printable(&in_words(&verdict)) });
    match verdict.tables.iter().filter(|table| !table.same).count() as u64 {
        0 => Ok(()),
        count => Err(anyhow!("the copy differs, or could not be compared, in {}", counted(count, "table")).into()),
    }
}

fn in_words(verdict: &Verdict) -> String {
    let (same, others): (Vec<_>, Vec<_>) = verdict.tables.iter().partition(|table| table.same);
    let line = |difference: &Difference| {
        let key = difference.key.iter().map(|(name, value)| format!("{name} = {}", value.as_str().unwrap_or("NULL")));
        format!("  {}: {}\n", Vec::from_iter(key).join(", "), difference.problem)
    };
    let table = |table: &&TableVerdict| {
        let lines = String::from_iter(table.differences.iter().map(line));
        format!("{}: {}\n{lines}", table.table, table.error.as_deref().unwrap_or("it was not compared"))
    };
    let rows = counted(same.iter().map(|table| table.rows).sum::<u64>(), "row");
    format!(
        "{}The same at both ends: {} of {}, {rows}",
        String::from_iter(others.iter().map(table)),
        same.len(),
        counted(verdict.tables.len() as u64, "table")
    )
}
