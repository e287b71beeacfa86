use std::collections::BTreeMap;

use super::groups::{FileFormat, Format};
use super::{BLANK, Connector};
use crate::check::Check;
use crate::environment;
use crate::keys::{Entry, Key, Keys, keys};

pub static CONNECTOR: Connector = Connector {
    name: "command",
    label: "Command",
    about: "Reads the standard output of a [program](connectors/command.md#how-a-program-runs), or runs one as a [task](tasks.md). It needs `--allow-commands`.",
    source: Source::declared,
    origin: Origin::declared,
    task: Task::declared,
    takes_params: true,
    implied_format: |_| Some(FORMAT),
    ..BLANK
};

/// Of the output, unless `format` says otherwise.
pub const FORMAT: Format = Format::Jsonl;

keys! {
    pub struct Source {
        /// The folder in which programs start.
        path: Option<String> = key("Working Folder").expands().hint("Optional. Each pipeline names its own program."),
    }

    pub struct Program {
        /// A program and its arguments. No shell reads it.
        run: Vec<String> = key("Command").entry(Entry::Lines).lines(4).code()
            .hint("The program on the first line, then one argument on each line. No shell is involved.")
            .required(": a program and its arguments, as a list")
            .rule(|check| {
                let is_unnamed = check.at.read::<Program>().run.first().is_some_and(String::is_empty);
                check.error_if(is_unnamed, "must start with the name of a program");
            }),
    }

    pub struct Origin {
        program: Program = group(),
        output: FileFormat = group().without(&["sheet", "allow_empty"]).each(with_format_hint),
    }

    pub struct Task {
        program: Program = group(),
        /// Variables for the program. A value may hold `${NAME}`, which is then masked in the output.
        env: BTreeMap<String, String> = key("Environment").pairs("variable")
            .hint("`${NAME}` passes on a variable of Heddle's own environment, and masks it in the output.")
            .rule(variables),
    }
}

fn variables(check: &mut Check<'_, '_>) {
    for (name, value) in check.at.read::<Task>().env {
        let problem = match environment::split(&value) {
            _ if name.is_empty() || name.contains(['=', '\0']) => "needs a name without `=`".to_owned(),
            _ if value.contains('\0') => "cannot hold a NUL".to_owned(),
            Err(problem) => problem,
            Ok(_) => continue,
        };
        check.error_at(&format!("env.{name}"), problem);
    }
}

fn with_format_hint(key: Key) -> Key {
    if key.name == "format" { key.hint("Automatic means JSON Lines.") } else { key }
}
