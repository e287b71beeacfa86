//! Reads the files that `query_file` and `sql_file` name.

use std::path::Path;

use heddle_model::{Kind, Problem};
use serde_json::{Map, Value};

use super::{ConfigFile, matching, read_text};
use crate::catalog::RENAMED_FROM;

impl ConfigFile {
    /// `prefix` is the key of these tables in the file.
    pub(super) fn inline_files(&mut self, prefix: &str, tables: &mut Map<String, Value>, beside: &Path) {
        if let Some(Value::Object(pipelines)) = tables.get_mut(Kind::Pipelines.table()) {
            self.repeat_for_query_files(pipelines, beside);
        }
        for (kind, inner, own) in
            [(Kind::Pipelines, "from", "query"), (Kind::Pipelines, "task", "sql"), (Kind::Triggers, "when", "query")]
        {
            for (name, object) in tables.get_mut(kind.table()).and_then(Value::as_object_mut).into_iter().flatten() {
                let key = format!("{prefix}{}", kind.key(name));
                if let Some(Value::Object(table)) = object.get_mut(inner) {
                    self.inline(&format!("{key}.{inner}"), own, table, beside);
                }
                let steps = object.get_mut("steps").and_then(Value::as_array_mut).into_iter().flatten().enumerate();
                for (index, lookup) in
                    steps.filter_map(|(index, step)| Some((index, step.get_mut("lookup")?.as_object_mut()?)))
                {
                    self.inline(&format!("{key}.steps.{index}.lookup"), "query", lookup, beside);
                }
            }
        }
    }

    /// A pipeline whose `query_file` is a pattern stands for one pipeline for each file.
    fn repeat_for_query_files(&mut self, pipelines: &mut Map<String, Value>, beside: &Path) {
        let pattern_of = |pipeline: &Value| {
            pipeline["from"]["query_file"].as_str().filter(|file| file.contains('*')).map(str::to_owned)
        };
        let models = pipelines.iter().filter_map(|(name, pipeline)| Some((name.clone(), pattern_of(pipeline)?)));
        for (name, pattern) in Vec::from_iter(models) {
            let (key, mut pipeline) = (Kind::Pipelines.key(&name), pipelines.remove(&name).unwrap_or_default());
            let (files, at) = (matching(&pattern, beside), format!("{key}.from.query_file"));
            if files.is_empty() {
                self.problems.push(Problem::error(&at, "matches no file"));
            }
            let old_name = pipeline[RENAMED_FROM].as_str().map(str::to_owned);
            for file in files {
                let stem = file.file_stem().unwrap_or_default().to_string_lossy();
                let suffix = stem.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
                let own = format!("{name}_{suffix}");
                if let Some(old_name) = &old_name {
                    pipeline[RENAMED_FROM] = format!("{old_name}_{suffix}").into();
                }
                let own_key = Kind::Pipelines.key(&own);
                self.places.set(&own_key, self.places.get(&own_key).or(self.places.get(&key)).unwrap_or_default());
                pipeline["from"]["query_file"] =
                    std::path::absolute(&file).unwrap_or_default().to_string_lossy().into();
                self.repeated.entry(name.clone()).or_default().push(own.clone());
                if pipelines.insert(own.clone(), pipeline.clone()).is_some() {
                    self.problems.push(Problem::error(&at, format!("gives the name `{own}`, which is taken")));
                }
            }
        }
    }

    /// Gives the key `own` the text of the file that `OWN_file` names.
    fn inline(&mut self, key: &str, own: &str, table: &mut Map<String, Value>, beside: &Path) {
        let Some(named) = table.remove(&format!("{own}_file")) else { return };
        let query = match named.as_str() {
            _ if table.contains_key(own) => Err(format!("cannot stand beside `{own}`; keep one of the two")),
            Some(file) => read_text(&beside.with_file_name(file)).map_err(|error| format!("is no use: {error:#}")),
            None => Err("must be the path of a file, as text".to_owned()),
        };
        // With a stand-in, the query is not reported as missing too.
        let query = query.unwrap_or_else(|message| {
            self.problems.push(Problem::error(format!("{key}.{own}_file"), message));
            "unread".to_owned()
        });
        table.entry(own).or_insert(query.trim_start_matches('\u{feff}').into());
    }
}
