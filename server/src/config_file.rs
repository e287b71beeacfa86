//! Reads a configuration file, with its includes and query files, and remembers the line of each key.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use heddle_model::{Checked, Kind, Problem};
use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct ConfigFile {
    /// The tables of all the files together, with each `query_file` replaced by its `query`.
    pub tables: Value,
    /// Where relative paths start.
    pub folder: PathBuf,
    /// What is wrong with includes and query files.
    pub problems: Vec<Problem>,
    paths: Vec<PathBuf>,
    places: BTreeMap<String, Place>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// An index into `paths`.
    file: usize,
    line: usize,
}

impl ConfigFile {
    /// Fails if the file cannot be read, or if it or an include is not TOML.
    pub fn read(path: &Path) -> Result<Self> {
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        let mut file =
            Self { tables: Value::Null, folder, problems: Vec::new(), paths: Vec::new(), places: BTreeMap::new() };
        let mut tables = file.parse(path)?;
        let included = file.includes(path, tables.remove("include"));
        file.tables = Value::Object(tables);
        included.iter().try_for_each(|path| file.include(path))?;
        Ok(file)
    }

    /// Adds the tables of another file.
    pub fn include(&mut self, path: &Path) -> Result<()> {
        let earlier = std::mem::take(&mut self.places);
        for (table, objects) in self.parse(path)? {
            match (self.tables.get_mut(&table), objects) {
                _ if table == "include" => self.problems.push(Problem::error(table, "may stand in the main file only")),
                (Some(Value::Object(known)), Value::Object(objects)) => {
                    for (name, object) in objects {
                        let key = format!("{table}.{name}");
                        if let (Some(_), Some(first)) = (known.insert(name, object), earlier.get(&key)) {
                            let first = format!("{}:{}", self.paths[first.file].display(), first.line);
                            self.problems.push(Problem::error(key, format!("is already set at {first}")));
                        }
                    }
                }
                (Some(Value::Object(_)) | None, objects) => self.tables[table] = objects,
                // What is there is no table, and is reported as that.
                (Some(_), _) => {}
            }
        }
        let latest = std::mem::replace(&mut self.places, earlier);
        self.places.extend(latest);
        Ok(())
    }

    pub fn check(&self) -> Checked {
        let mut checked = Checked::tables(&self.tables);
        checked.problems.extend(heddle_pipeline::check(&checked.config));
        checked.problems.extend(self.problems.clone());
        checked
    }

    /// One line for each problem, in the order of the files: `heddle.toml:7: error: sources.a.url is required`.
    pub fn describe(&self, problems: &[Problem]) -> String {
        let mut placed: Vec<_> = problems.iter().map(|problem| (self.place(&problem.key), problem)).collect();
        placed.sort_by_key(|(place, problem)| (*place, &problem.key));
        let line = |(place, problem): (Option<Place>, &Problem)| {
            let severity = if problem.is_error() { "error" } else { "warning" };
            let at = place.map(|place| format!("{}:{}: ", self.paths[place.file].display(), place.line));
            format!("{}{severity}: {problem}\n", at.unwrap_or_default())
        };
        placed.into_iter().map(line).collect()
    }

    /// The place of a key or, for one that is missing, of the nearest table around it.
    fn place(&self, key: &str) -> Option<Place> {
        let enclosing = std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0));
        // An object that is not in the file at all lives on the server.
        let is_in_file = |enclosing: &&str| *enclosing == key || *enclosing == "settings" || enclosing.contains('.');
        enclosing.filter(is_in_file).find_map(|key| self.places.get(key).copied())
    }

    fn parse(&mut self, path: &Path) -> Result<Map<String, Value>> {
        let text = read_text(path)?;
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line_of = |offset: usize| line_ends.partition_point(|end| *end < offset) + 1;

        let (table, errors) = DeTable::parse_recoverable(&text);
        let mut report = format!("{} is not valid TOML", path.display());
        for error in &errors {
            // Without the line's text, which may hold a secret.
            let line = line_of(error.span().map_or(0, |span| span.start));
            write!(report, "\n{}:{line}: error: {}", path.display(), error.message())?;
        }
        ensure!(errors.is_empty(), report);

        self.paths.push(path.to_owned());
        let mut tables = self.table("", table.get_ref(), &line_of);
        if let Some(Value::Object(pipelines)) = tables.get_mut(Kind::Pipelines.table()) {
            self.repeat_for_query_files(pipelines, path);
        }
        for (kind, inner) in [(Kind::Pipelines, "from"), (Kind::Triggers, "when")] {
            for (name, object) in tables.get_mut(kind.table()).and_then(Value::as_object_mut).into_iter().flatten() {
                if let Some(Value::Object(table)) = object.get_mut(inner) {
                    self.inline_query(&format!("{}.{inner}", kind.key(name)), table, path);
                }
            }
        }
        for (name, pipeline) in
            tables.get_mut(Kind::Pipelines.table()).and_then(Value::as_object_mut).into_iter().flatten()
        {
            for (index, step) in
                pipeline.get_mut("steps").and_then(Value::as_array_mut).into_iter().flatten().enumerate()
            {
                if let Some(Value::Object(table)) = step.get_mut("lookup") {
                    self.inline_query(&format!("{}.steps.{index}.lookup", Kind::Pipelines.key(name)), table, path);
                }
            }
        }
        Ok(tables)
    }

    fn table(&mut self, prefix: &str, table: &DeTable<'_>, line_of: &impl Fn(usize) -> usize) -> Map<String, Value> {
        let entry = |(name, value): (&toml::Spanned<_>, &toml::Spanned<DeValue<'_>>)| {
            let key = format!("{prefix}{}", name.get_ref());
            self.places.insert(key.clone(), Place { file: self.paths.len() - 1, line: line_of(name.span().start) });
            (ToString::to_string(name.get_ref()), self.value(&key, value.get_ref(), line_of))
        };
        table.iter().map(entry).collect()
    }

    fn value(&mut self, key: &str, value: &DeValue<'_>, line_of: &impl Fn(usize) -> usize) -> Value {
        let number = match value {
            DeValue::String(text) => return text.as_ref().into(),
            DeValue::Boolean(truth) => return (*truth).into(),
            DeValue::Datetime(time) => return time.to_string().into(),
            DeValue::Table(table) => return self.table(&format!("{key}."), table, line_of).into(),
            DeValue::Array(items) => {
                let items = items.iter().enumerate();
                return items
                    .map(|(index, item)| self.value(&format!("{key}.{index}"), item.get_ref(), line_of))
                    .collect();
            }
            DeValue::Integer(integer) => i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(Into::into),
            DeValue::Float(float) => float.as_str().parse().ok().and_then(serde_json::Number::from_f64),
        };
        number.map(Value::Number).unwrap_or_else(|| {
            self.problems.push(Problem::error(key, "must be a finite number that fits in 64 bits"));
            Value::Null
        })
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
            for file in files {
                let stem = file.file_stem().unwrap_or_default().to_string_lossy();
                let own = format!("{name}_{}", stem.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"));
                let place = self.places.get(&key).copied().unwrap_or_default();
                self.places.entry(Kind::Pipelines.key(&own)).or_insert(place);
                pipeline["from"]["query_file"] =
                    std::path::absolute(&file).unwrap_or_default().to_string_lossy().into();
                if pipelines.insert(own.clone(), pipeline.clone()).is_some() {
                    self.problems.push(Problem::error(&at, format!("gives the name `{own}`, which is taken")));
                }
            }
        }
    }

    fn inline_query(&mut self, key: &str, table: &mut Map<String, Value>, beside: &Path) {
        let Some(named) = table.remove("query_file") else { return };
        let query = match named.as_str() {
            _ if table.contains_key("query") => Err("cannot stand beside `query`; keep one of the two".to_owned()),
            Some(file) => read_text(&beside.with_file_name(file)).map_err(|error| format!("is no use: {error:#}")),
            None => Err("must be the path of a file, as text".to_owned()),
        };
        // With a stand-in, the query is not reported as missing too.
        let query = query.unwrap_or_else(|message| {
            self.problems.push(Problem::error(format!("{key}.query_file"), message));
            "unread".to_owned()
        });
        table.entry("query").or_insert(query.trim_start_matches('\u{feff}').into());
    }

    fn includes(&mut self, main: &Path, include: Option<Value>) -> Vec<PathBuf> {
        let Ok(patterns) = include.map_or(Ok(Vec::new()), serde_json::from_value::<Vec<String>>) else {
            self.problems.push(Problem::error("include", "must be a list of paths, such as [\"queries/*.toml\"]"));
            return Vec::new();
        };
        let mut seen = std::collections::BTreeSet::from([main.canonicalize().ok()]);
        let mut paths = Vec::new();
        for pattern in patterns {
            let found = matching(&pattern, main);
            if found.is_empty() {
                self.problems.push(Problem::error("include", format!("has `{pattern}`, which matches no file")));
            }
            paths.extend(found.into_iter().filter(|path| seen.insert(path.canonicalize().ok())));
        }
        paths
    }
}

fn matching(pattern: &str, beside: &Path) -> Vec<PathBuf> {
    let escaped = PathBuf::from(glob::Pattern::escape(&beside.to_string_lossy()));
    glob::glob(&escaped.with_file_name(pattern).to_string_lossy()).into_iter().flatten().flatten().collect()
}

fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    let length = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(length as u64 <= MAX_FILE_BYTES, "{} is larger than {} MB", path.display(), MAX_FILE_BYTES >> 20);
    Ok(text)
}
