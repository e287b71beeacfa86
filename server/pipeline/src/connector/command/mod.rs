//! Runs a program and reads what it prints.

mod group;

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use heddle_model::{Config, Format, Origin};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, Command};
use tokio_util::io::ReaderStream;

use self::group::Group;
use super::{Connector, Reading, Site, Work};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::expand;
use crate::format::Parser;
use crate::params::{Bindings, LAST_MEASUREMENT_TIME, SCHEDULED_TIME};
use crate::rows::Output;

/// How long a program that printed something unreadable gets to end by itself and say why.
const LAST_WORDS: Duration = Duration::from_millis(200);
const KEPT_STDERR_BYTES: usize = 32 << 10;
const SHOWN_STDERR_CHARS: usize = 1_000;

pub(crate) fn refusal() -> Error {
    Error::new("commands are not allowed here; start Heddle with --allow-commands")
}

pub(crate) fn check_folder(folder: &Path) -> Result<()> {
    let missing = || Error::new(format!("the working folder {} is not there", folder.display()));
    folder.is_dir().then_some(()).ok_or_else(missing)
}

pub(crate) async fn read(
    folder: PathBuf,
    origin: &Origin,
    config: &Config,
    bindings: &Bindings,
    output: Output,
) -> Result<()> {
    let context = output.context.clone();
    let (program, arguments) = origin.run.split_first().ok_or_else(|| Error::new("`run` names no program"))?;
    check_folder(&folder)?;
    let mut command = Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
    command.args(arguments).current_dir(folder).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    set_environment(&mut command, config, bindings);

    let parser = Parser::new(origin, output)?;
    let mut group =
        Group::start(command).map_err(|error| Error::from(error).within(format!("cannot start `{program}`")))?;
    let pipes = group.leader.stdout.take().zip(group.leader.stderr.take());
    let (stdout, stderr) = pipes.ok_or_else(|| Error::new("the command has no output"))?;
    let mut stderr_tail = Vec::new();
    let (parsed, status) = {
        let mut listen = std::pin::pin!(futures_util::future::maybe_done(keep_tail(stderr, &mut stderr_tail)));
        let mut work = std::pin::pin!(async {
            let bytes = ReaderStream::with_capacity(stdout, 64 << 10);
            let parsed = parser.parse_stream(origin.format.unwrap_or(Format::Jsonl), bytes).await;
            let patience = if parsed.is_ok() { Duration::MAX } else { LAST_WORDS };
            let status = context.stop.run_until_cancelled(tokio::time::timeout(patience, group.leader.wait())).await;
            group.end().await;
            (parsed, status.and_then(Result::ok).and_then(Result::ok))
        });
        let outcome = tokio::select! {
            outcome = &mut work => outcome,
            () = &mut listen => work.await,
        };
        // A process that has left the group may hold the pipe open for ever.
        _ = tokio::time::timeout(LAST_WORDS, listen).await;
        outcome
    };
    context.check_stop()?;

    let stderr = last_chars(context.scrub(&String::from_utf8_lossy(&stderr_tail)).trim());
    match (parsed, status.filter(|status| !status.success())) {
        (Ok(()), None) => {
            if !stderr.is_empty() {
                context.info(&format!("`{program}` said: {stderr}"));
            }
            Ok(())
        }
        (Ok(()), Some(status)) => Err(Error::new(failure(program, status, &stderr))),
        (Err(error), None) => Err(error.within(format!("the output of `{program}`"))),
        (Err(error), Some(status)) => Err(error.within(format!("{}; its output", failure(program, status, &stderr)))),
    }
}

/// Takes away Heddle's own variables and those that hold the secrets of sources, and adds the run's values.
fn set_environment(command: &mut Command, config: &Config, bindings: &Bindings) {
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().to_ascii_uppercase().starts_with("HEDDLE_") {
            command.env_remove(name);
        }
    }
    let notifiers = Vec::from_iter(config.notifiers.values().map(heddle_model::Notifier::connection));
    for name in config.sources.values().chain(&notifiers).flat_map(expand::secret_variables) {
        command.env_remove(name);
    }
    for (name, value) in bindings.iter() {
        let prefix = if [SCHEDULED_TIME, LAST_MEASUREMENT_TIME].contains(&name) { "HEDDLE_" } else { "HEDDLE_PARAM_" };
        command.env(format!("{prefix}{}", name.to_ascii_uppercase()), value.text().unwrap_or_default());
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: &mut Vec<u8>) {
    let mut chunk = vec![0; 8 << 10];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(KEPT_STDERR_BYTES));
    }
}

fn last_chars(text: &str) -> String {
    match text.char_indices().nth_back(SHOWN_STDERR_CHARS) {
        Some((start, _)) => format!("…{}", &text[start..]),
        None => text.to_owned(),
    }
}

fn failure(program: &str, status: ExitStatus, stderr: &str) -> String {
    let how =
        status.code().map_or_else(|| format!("was ended by {status}"), |code| format!("ended with status {code}"));
    format!("`{program}` {how}{}{stderr}", if stderr.is_empty() { "" } else { ": " })
}

pub(super) struct Commands;

fn working_folder(Site { runner, source, .. }: Site<'_>) -> Result<PathBuf> {
    if runner.environment.allow_commands { runner.environment.source_path(source) } else { Err(refusal()) }
}

impl Connector for Commands {
    fn test<'a>(&self, site: Site<'a>, _: &'a Context) -> Work<'a, String> {
        Box::pin(
            async move { check_folder(&working_folder(site)?).map(|()| "Commands may run in this folder".to_owned()) },
        )
    }

    fn read<'a>(&self, site: Site<'a>, Reading { job, bindings, .. }: Reading<'a>, output: Output) -> Work<'a, ()> {
        Box::pin(async move {
            let folder = working_folder(site)?;
            output.context.request(site.name).await?;
            read(folder, &job.pipeline.from, &job.config, &bindings, output).await
        })
    }
}
