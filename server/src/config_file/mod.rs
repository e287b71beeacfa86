//! Reads a configuration file, with its includes, query files and profiles, and remembers the line of each key.

mod places;
mod profiles;
mod queries;
mod sections;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use heddle_model::{Checked, Kind, Problem};
use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};

use self::places::{Location, Places};
use self::profiles::PROFILES;
use self::sections::sections;
use crate::catalog::{RENAMED_FROM, split_renames};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Default)]
pub struct ConfigFile {
    /// Those of [`Self::tables`], without the pipelines that are packed.
    tables: Value,
    /// Where each pipeline is in `json`.
    packed: BTreeMap<String, Range<usize>>,
    /// As text they take a twentieth of the memory, and in one piece that goes back to the system when it is dropped.
    json: String,
    /// Where relative paths start.
    pub folder: PathBuf,
    /// What is wrong with includes and query files.
    pub problems: Vec<Problem>,
    paths: Vec<PathBuf>,
    places: Places,
    profiles: Map<String, Value>,
    /// The names of the pipelines that each pattern of query files has made.
    repeated: BTreeMap<String, Vec<String>>,
}

impl ConfigFile {
    /// Fails if the file cannot be read, if it or an include is not TOML, or if it lacks the profile.
    pub fn read(path: &Path, profile: Option<&str>) -> Result<Self> {
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        let mut file = Self { folder, ..Self::of(Map::new().into()) };
        let include = file.add_file(path)?;
        let included = file.includes(path, include);
        included.iter().try_for_each(|path| file.include(path))?;
        profile.map_or(Ok(()), |name| file.choose(name)).map(|()| file)
    }

    pub fn of(tables: Value) -> Self {
        Self { tables, ..Self::default() }
    }

    /// The tables of all the files together, with the chosen profile laid over them and each query file read.
    pub fn tables(&self) -> Value {
        let mut tables = self.tables.clone();
        if let Some(Value::Object(pipelines)) = tables.get_mut(Kind::Pipelines.table()) {
            pipelines.extend(self.packed.iter().map(|(name, at)| (name.clone(), unpacked(&self.json[at.clone()]))));
        }
        tables
    }

    fn pack(&mut self) {
        let Some(Value::Object(pipelines)) = self.tables.get_mut(Kind::Pipelines.table()) else { return };
        let (renamed, plain): (Map<_, _>, Map<_, _>) =
            std::mem::take(pipelines).into_iter().partition(|(_, pipeline)| pipeline.get(RENAMED_FROM).is_some());
        *pipelines = renamed;
        for (name, pipeline) in plain {
            let start = self.json.len();
            self.json += &pipeline.to_string();
            self.packed.insert(name, start..self.json.len());
        }
    }

    /// Makes those pipelines editable that these tables have too.
    fn unpack(&mut self, others: Option<&Value>) {
        let Some(Value::Object(pipelines)) = self.tables.get_mut(Kind::Pipelines.table()) else { return };
        let names = others.and_then(Value::as_object).into_iter().flat_map(Map::keys);
        pipelines.extend(
            names.filter_map(|name| self.packed.remove_entry(name)).map(|(name, at)| (name, unpacked(&self.json[at]))),
        );
    }

    /// Adds the tables of another file.
    pub fn include(&mut self, path: &Path) -> Result<()> {
        let include = self.add_file(path)?;
        self.problems.extend(include.map(|_| Problem::error("include", "may stand in the main file only")));
        Ok(())
    }

    /// Returns its `include`.
    fn add_file(&mut self, path: &Path) -> Result<Option<Value>> {
        let (text, mut include) = (read_text(path)?, None);
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        self.paths.push(path.to_owned());
        for section in sections(&text) {
            let line_of = |offset: usize| line_ends.partition_point(|end| *end < section.start + offset) + 1;
            let earlier = std::mem::take(&mut self.places);
            let mut tables = self.parse(path, &text[section.clone()], &line_of)?;
            include = include.or(tables.remove("include"));
            self.add(tables, &earlier);
            let latest = std::mem::replace(&mut self.places, earlier);
            self.places.extend(latest);
        }
        Ok(include)
    }

    fn add(&mut self, tables: Map<String, Value>, earlier: &Places) {
        self.unpack(tables.get(Kind::Pipelines.table()));
        for (table, objects) in tables {
            match (self.tables.get_mut(&table), objects) {
                (Some(Value::Object(known)), Value::Object(objects)) => {
                    for (name, object) in objects {
                        let key = format!("{table}.{name}");
                        if let (Some(_), Some(first)) = (known.insert(name, object), earlier.get(&key)) {
                            let first = format!("{}:{}", self.paths[first.file as usize].display(), first.line);
                            self.problems.push(Problem::error(key, format!("is already set at {first}")));
                        }
                    }
                }
                (Some(Value::Object(_)) | None, objects) => self.tables[table] = objects,
                // The earlier value is not a table, which validation reports.
                (Some(_), _) => {}
            }
        }
        self.pack();
    }

    pub fn check(&self) -> Checked {
        let mut problems = self.problems.clone();
        let mut checked = Checked::read(&split_renames(&self.tables, &mut problems).0);
        // A tree that is filled in order stays half empty, and one that is collected does not.
        let mut pipelines = Vec::from_iter(std::mem::take(&mut checked.config.pipelines));
        for (name, at) in &self.packed {
            checked.put(Kind::Pipelines, name, &unpacked(&self.json[at.clone()]));
            pipelines.extend(checked.config.pipelines.pop_first());
        }
        checked.config.pipelines = pipelines.into_iter().collect();
        let mut checked = checked.validated();
        checked.problems.extend(heddle_runner::check(&checked.config));
        checked.problems.extend(problems);
        checked
    }

    pub fn renames(&self) -> Vec<heddle_model::Rename> {
        split_renames(&self.tables, &mut Vec::new()).1
    }

    /// One line for each problem, in the order of the files: `heddle.toml:7: error: sources.a.url is required`.
    pub fn describe(&self, problems: &[Problem]) -> String {
        let mut placed: Vec<_> = problems.iter().map(|problem| (self.place(&problem.key), problem)).collect();
        placed.sort_by_key(|(place, problem)| (*place, &problem.key));
        let line = |(place, problem): (Option<Location>, &Problem)| {
            let severity = if problem.is_error() { "error" } else { "warning" };
            let at = place.map(|place| format!("{}:{}: ", self.paths[place.file as usize].display(), place.line));
            format!("{}{severity}: {problem}\n", at.unwrap_or_default())
        };
        placed.into_iter().map(line).collect()
    }

    /// The location of a key or, for one that is missing, of the nearest table around it.
    fn place(&self, key: &str) -> Option<Location> {
        let enclosing = std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0));
        // An object that is not in the file at all exists only on the server, and gets no location.
        let is_in_file = |enclosing: &&str| *enclosing == key || *enclosing == "settings" || enclosing.contains('.');
        enclosing.filter(is_in_file).find_map(|key| self.places.get(key))
    }

    fn parse(&mut self, path: &Path, text: &str, line_of: &impl Fn(usize) -> usize) -> Result<Map<String, Value>> {
        let (table, errors) = DeTable::parse_recoverable(text);
        let mut report = format!("{} is not valid TOML", path.display());
        for error in &errors {
            // Without the line's text, which may hold a secret.
            let line = line_of(error.span().map_or(0, |span| span.start));
            write!(report, "\n{}:{line}: error: {}", path.display(), error.message())?;
        }
        ensure!(errors.is_empty(), report);

        let mut tables = self.table("", table.get_ref(), line_of);
        self.inline_files("", &mut tables, path);
        for (name, profile) in tables.get_mut(PROFILES).and_then(Value::as_object_mut).into_iter().flatten() {
            profile
                .as_object_mut()
                .into_iter()
                .for_each(|own| self.inline_files(&format!("{PROFILES}.{name}."), own, path));
        }
        self.take_profiles(tables.remove(PROFILES));
        Ok(tables)
    }

    fn table(&mut self, prefix: &str, table: &DeTable<'_>, line_of: &impl Fn(usize) -> usize) -> Map<String, Value> {
        let entry = |(name, value): (&toml::Spanned<_>, &toml::Spanned<DeValue<'_>>)| {
            let key = format!("{prefix}{}", name.get_ref());
            self.places
                .set(&key, Location { file: self.paths.len() as u32 - 1, line: line_of(name.span().start) as u32 });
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

fn unpacked(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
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
