//! A copy of an object, which does nothing until a user says so, and then not in the original's place.

use std::path::Path;
use std::sync::Arc;

use heddle_model::connectors::{folder, groups, listener};
use heddle_model::{Config, Destination, Kind, Origin, Pipeline, Problem, Startup};
use serde_json::json;

use super::Catalog;

/// What a user should know of a copy, by its keys.
type Notes = Vec<(String, String)>;

impl Catalog {
    /// The catalog with a copy of `from` under the free name `to`, secrets included. The warnings say where the copy
    /// differs, and where it would write to the same place.
    pub fn duplicated(
        &self,
        kind: Kind,
        from: &str,
        to: &str,
        allow_commands: bool,
    ) -> Result<(Self, Vec<Problem>), Vec<Problem>> {
        let (config, mut notes) = (&*self.config, Notes::new());
        let mut note = |key: &str, message: &str| notes.push((key.to_owned(), message.to_owned()));
        let object = match kind {
            Kind::Pipelines => {
                let original = config.pipelines.get(from).cloned().unwrap_or_default();
                json!(copy_of_pipeline(config, original, to, &mut notes)?)
            }
            Kind::Triggers => {
                let mut trigger = config.triggers.get(from).cloned().unwrap_or_default();
                if std::mem::take(&mut trigger.enabled) {
                    note("enabled", "is off, so that the copy does not fire yet");
                }
                json!(trigger)
            }
            Kind::Gateways => {
                let mut gateway = config.gateways.get(from).cloned().unwrap_or_default();
                if gateway.startup == Startup::Automatic {
                    gateway.startup = Startup::Manual;
                    note("startup", "is manual, so that the copy takes no events yet");
                }
                note("pipeline", SAME_PIPELINE);
                listen_apart(&mut gateway.from, &mut notes);
                json!(gateway)
            }
            _ => {
                match kind {
                    Kind::Jobs => note("pipeline", SAME_PIPELINE),
                    Kind::Notifiers => note("url", "is the original's, which now gets each notice twice"),
                    _ => {}
                }
                config.object(kind, from).unwrap_or_default()
            }
        };
        // Otherwise it would get the history of a deleted object of that name.
        let mut next = self.clone();
        Arc::make_mut(&mut next.identities).free(kind, to);
        let config = next.draft(kind, to, &object, allow_commands)?;
        let warning = |(key, message)| Problem::warning(format!("{}.{key}", kind.key(to)), message);
        Ok((next.with(config), notes.into_iter().map(warning).collect()))
    }
}

const SAME_PIPELINE: &str = "is the original's, so once started the copy writes to the same place";

fn copy_of_pipeline(
    config: &Config,
    mut copy: Pipeline,
    name: &str,
    notes: &mut Notes,
) -> Result<Pipeline, Vec<Problem>> {
    let mut note = |key: &str, message: String| notes.push((key.to_owned(), message));
    let shared =
        |to: &Destination| format!("is `{}` as in the original, so a run writes to the same place", to.source());
    copy.after.clear();
    if copy.trigger.take().is_some() {
        note("trigger", "is blank, so that the copy runs on request only".to_owned());
    }
    match config.source_kind(copy.to.source()) {
        _ if copy.task.is_some() => note("task", "is the original's, so a run does the same work".to_owned()),
        _ if copy.has_tables() => {
            note("to.source", "is the original's; give the copy another, or another `schema` or `file`".to_owned())
        }
        Some(kind) if kind.is_sql() => {
            // It stays in the original's schema.
            let schema = copy.to.table().and_then(|table| table.rsplit_once('.')).map(|(schema, _)| schema);
            copy.to.set_table(schema.map(|schema| format!("{schema}.{name}")));
            note("to.table", format!("is `{}`, a table of its own", copy.table(name)));
        }
        Some(kind) if kind.has_files() => {
            let to: folder::Destination = copy.to.keys();
            let file = with_stem(&to.file, name);
            note("to.file", format!("is `{file}`, a file of its own"));
            copy.to.set_keys(&folder::Destination { file, ..to });
        }
        _ => note("to.source", shared(&copy.to)),
    }
    for (index, write) in copy.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.write.as_ref()?)))
    {
        note(&format!("steps.{index}.write.source"), shared(write));
    }
    listen_apart(&mut copy.from, notes);

    let own = place(config, name, &copy);
    match config.pipelines.iter().find(|(other, pipeline)| own.is_some() && place(config, other, pipeline) == own) {
        Some((other, _)) => {
            let message = format!("would give the copy the table or file that `{other}` writes");
            Err(vec![Problem::error(Kind::Pipelines.key(name), message)])
        }
        None => Ok(copy),
    }
}

/// The source, and the table or file in it, that a pipeline writes.
fn place<'a>(config: &'a Config, name: &str, pipeline: &'a Pipeline) -> Option<(&'a str, String)> {
    let source = config.resolve(pipeline.destination().filter(|_| !pipeline.has_tables())?.source());
    let target = if config.source_kind(source)?.is_sql() { pipeline.table(name) } else { pipeline.to.file()? };
    Some((source, target.to_lowercase()))
}

/// `out/orders.csv.gz` becomes `out/STEM.csv.gz`.
fn with_stem(file: &str, stem: &str) -> String {
    let name = Path::new(file).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let extensions = name.find('.').map_or("", |dot| &name[dot..]);
    Path::new(file).with_file_name(format!("{stem}{extensions}")).to_string_lossy().into_owned()
}

/// Two listeners with one port, or one name at a broker, would take each other's events.
fn listen_apart(from: &mut Origin, notes: &mut Notes) {
    let mut subscription: groups::Subscription = from.keys();
    if subscription.consumer.take().is_some() {
        from.set_keys(&subscription);
        notes.push(("from.consumer".to_owned(), "is blank, so that it takes no messages from the original".to_owned()));
    }
    let keys: listener::Origin = from.keys();
    if let Some((host, _)) = keys.listen.as_deref().and_then(|listen| listen.rsplit_once(':')) {
        from.set_keys(&listener::Origin { listen: Some(format!("{host}:0")), ..keys.clone() });
        notes.push(("from.listen".to_owned(), "has the port 0, which means any free one; choose its own".to_owned()));
    }
}
