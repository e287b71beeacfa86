//! Starts a program in its folder and with its variables, and tells how it has ended.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use heddle_connector::{Bindings, Param, expand};
use heddle_model::Config;
use heddle_rows::{Error, Result};
use tokio::process::{ChildStderr, ChildStdout, Command};

use crate::WorkingFolder;
use crate::group::Group;

/// How long a program gets to end by itself and say why, and how long its output is waited for after its end.
pub(crate) const LAST_WORDS: Duration = Duration::from_millis(200);
pub(crate) const SHOWN_CHARS: usize = 1_000;

/// The variables that hold the secrets of sources, notifiers and tasks.
pub(crate) fn secret_variables(config: &Config) -> Vec<String> {
    let notifiers = Vec::from_iter(config.notifiers.values().map(heddle_model::Notifier::connection));
    let of_sources = config.sources.values().chain(&notifiers).flat_map(expand::secret_variables);
    // `PATH = "bin:${PATH}"` in one task must not take that from all others.
    let of_tasks = config.pipelines.values().flat_map(expand::task_variables);
    of_sources.chain(of_tasks.filter(|name| !["PATH", "HOME"].contains(&name.as_str()))).collect()
}

impl WorkingFolder {
    /// Without Heddle's own variables and the `secrets`, and with the run's values.
    pub(crate) fn command(&self, run: &[String], secrets: &[String], bindings: &Bindings) -> Result<Command> {
        let (program, arguments) = run.split_first().ok_or_else(|| Error::new("`run` names no program"))?;
        let mut command = Command::new(if program.contains('/') { self.path.join(program) } else { program.into() });
        command.args(arguments).current_dir(&self.path);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().to_ascii_uppercase().starts_with("HEDDLE_") {
                command.env_remove(name);
            }
        }
        for name in secrets {
            command.env_remove(name);
        }
        for (name, value) in bindings.iter() {
            let (own, text) = (name.to_ascii_uppercase(), value.text().unwrap_or_default());
            // Only Heddle's own values have these types, so a param cannot pose as one.
            let prefix = if matches!(value, Param::Day(_) | Param::Instant(_)) { "HEDDLE_" } else { "HEDDLE_PARAM_" };
            command.env(format!("{prefix}{own}"), text);
        }
        Ok(command)
    }
}

pub(crate) fn start(command: Command, program: &str) -> Result<(Group, ChildStdout, ChildStderr)> {
    let mut group =
        Group::start(command).map_err(|error| Error::from(error).within(format!("cannot start `{program}`")))?;
    let pipes = group.leader.stdout.take().zip(group.leader.stderr.take());
    let (stdout, stderr) = pipes.ok_or_else(|| Error::new("the command has no output"))?;
    Ok((group, stdout, stderr))
}

pub(crate) fn last_chars(text: &str) -> String {
    match text.char_indices().nth_back(SHOWN_CHARS) {
        Some((start, _)) => format!("…{}", &text[start..]),
        None => text.to_owned(),
    }
}

pub(crate) fn failure(program: &str, status: ExitStatus, said: &str) -> String {
    let how =
        status.code().map_or_else(|| format!("was ended by {status}"), |code| format!("ended with status {code}"));
    format!("`{program}` {how}{}{said}", if said.is_empty() { "" } else { ": " })
}
