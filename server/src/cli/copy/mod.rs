//! `heddle copy`: one copy with no configuration file. It makes up that file, and runs it in a temporary data folder.

mod ends;
mod mark;

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use heddle_engine::Target;
use heddle_model::{ElementStatus, Positive, table_of};
use heddle_runner::{Content, RunSpec};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::ends::End;
use super::run::execute;
use super::standalone::Standalone;
use super::tables::plan_of;
use super::{Failure, Result, conclude, print, report};
use crate::config_file::ConfigFile;

/// Of the pipeline, by which Heddle knows the tables that an earlier copy has made.
const NAME: &str = "copy";
const TABLE: &str = "{{ table }}";

#[derive(Args)]
pub struct Copy {
    /// A URL of PostgreSQL or MySQL, or the path of a SQLite database or of a file
    from: String,
    /// The same; for several tables also a folder, or a path with * for each table's name
    to: String,
    /// The one table to copy; for a file, the table to copy it to
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Names or patterns, such as 'public.*' '!public.tmp_*' [default: all of the connection's schema]
    #[arg(long, value_name = "PATTERN", num_args = 1.., conflicts_with = "table")]
    tables: Vec<String>,
    /// The schema for the copies, which is created if need be
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,
    /// How many tables, or parts of one, are read at once
    #[arg(long, value_name = "N", default_value = "4")]
    threads: std::num::NonZeroU32,
    /// Also copy defaults, indexes, foreign keys and identities
    #[arg(long)]
    constraints: bool,
    /// Also replace the rows of tables and files that `heddle copy` did not make
    #[arg(long)]
    replace: bool,
    /// Print the configuration for this copy as TOML, and copy nothing
    #[arg(long)]
    print: bool,
}

fn usage(message: &str) -> Failure {
    Failure::Usage(anyhow!("{message}"))
}

impl Copy {
    fn configuration(&self, from: &End, to: &End) -> Result<Value> {
        let (mut origin, mut destination) = (json!({"source": "origin"}), json!({"source": "destination"}));
        let (mut source, mut pipeline) = (from.source(), json!({}));
        let names_each = to.file().is_none_or(|name| name.contains(TABLE));
        match (from.file(), &self.table) {
            (Some(_), _) if !self.tables.is_empty() => return Err(usage("--tables needs a database to copy from")),
            (Some(_), _) if names_each && to.file().is_some() => return Err(usage("name the file to copy to")),
            (Some(name), table) => {
                origin["file"] = name.into();
                if to.file().is_none() {
                    let stem = name.split('.').next().filter(|stem| !stem.contains(['*', '?', '[']));
                    let table = table
                        .as_deref()
                        .or(stem)
                        .ok_or_else(|| usage("name the table for these files with --table"))?;
                    destination["table"] =
                        self.schema.as_ref().map_or(table.to_owned(), |schema| format!("{schema}.{table}")).into();
                }
            }
            (None, Some(table)) if !names_each => origin["table"] = table.as_str().into(),
            (None, None) if !names_each => {
                return Err(usage(
                    "one file takes one table; name it with --table, or copy to a folder or a path such as 'out/*.csv'",
                ));
            }
            (None, table) => {
                let patterns = Vec::from_iter(table.iter().chain(&self.tables).map(String::as_str));
                origin["tables"] = if patterns.is_empty() { json!(["*"]) } else { json!(patterns) };
                let threads = json!(Positive::new(self.threads.get()));
                (source["threads_per_trigger"], source["max_threads"], pipeline["threads"]) =
                    (threads.clone(), threads.clone(), threads);
                if let Some(schema) = &self.schema {
                    destination["schema"] = schema.as_str().into();
                }
                if self.replace && to.file().is_none() {
                    destination["existing"] = "use".into();
                }
            }
        }
        if self.constraints {
            if from.file().is_some() || to.file().is_some() {
                return Err(usage("--constraints needs a database at both ends"));
            }
            destination["constraints"] = true.into();
        }
        to.file().into_iter().for_each(|name| destination["file"] = name.into());
        (pipeline["from"], pipeline["to"]) = (origin, destination);
        Ok(json!({"sources": {"origin": source, "destination": to.source()}, "pipelines": {NAME: pipeline}}))
    }
}

pub async fn copy(arguments: Copy) -> Result {
    let (from, to) = (
        End::origin(&arguments.from).map_err(Failure::Usage)?,
        End::destination(&arguments.to).map_err(Failure::Usage)?,
    );
    if from.path().is_some_and(|path| Some(path) == to.path()) {
        return Err(usage("that would copy a file onto itself"));
    }
    let file = ConfigFile::of(arguments.configuration(&from, &to)?);
    let checked = file.check();
    report(&file, &checked.problems)?;
    if arguments.print {
        print(toml::to_string(&checked.config)?);
        return Ok(());
    }

    let (data, target) = (tempfile::tempdir()?, Target::Pipeline(NAME.to_owned()));
    let own = Standalone::open("heddle copy", data.path(), &target, checked.config, &file).await?;
    let files = files_of(&own, &to).await?;
    if !arguments.replace {
        refuse_to_replace(&own, &files).await?;
    }
    to.make_folder()?;
    let (run, _) = execute(&own, target.into(), false).await?;
    for element in
        own.store.all_elements(run.id).await?.iter().filter(|element| element.status == ElementStatus::Succeeded)
    {
        let written = files.iter().filter(|(table, _)| table.as_deref() == table_of(&element.name));
        written.for_each(|(_, path)| mark::set(path));
    }
    own.close(false).await;
    conclude(&run, false)
}

/// The files that are to be written, each with its table if there are several.
async fn files_of(own: &Standalone, to: &End) -> Result<Vec<(Option<String>, PathBuf)>> {
    let End::File { folder, name } = to else { return Ok(Vec::new()) };
    if !own.config.pipelines[NAME].has_tables() {
        return Ok(vec![(None, folder.join(name))]);
    }
    let tables = plan_of(&own.runner, &own.config, NAME).await?.tables.into_iter();
    Ok(tables.map(|copy| (Some(copy.table), folder.join(name.replace(TABLE, &copy.target)))).collect())
}

/// A pipeline with `tables` sees to its own, one by one.
async fn refuse_to_replace(own: &Standalone, files: &[(Option<String>, PathBuf)]) -> Result {
    let pipeline = &own.config.pipelines[NAME];
    let mut foreign =
        files.iter().find(|(_, path)| path.exists() && !mark::is_set(path)).map(|(_, path)| path.display().to_string());
    if let Some(table) = pipeline.to.table() {
        let spec = RunSpec::new(NAME, pipeline.clone(), own.config.clone());
        let state = own.runner.destination_state(spec, CancellationToken::new()).await?;
        let is_own = state.content == Content::Missing || state.is_own && state.writer.as_deref() == Some(NAME);
        foreign = (!is_own).then(|| format!("the table `{table}`"));
    }
    match foreign {
        Some(what) => {
            Err(anyhow!("{what} is there already, and `heddle copy` did not make it; to replace it, add --replace")
                .into())
        }
        None => Ok(()),
    }
}
