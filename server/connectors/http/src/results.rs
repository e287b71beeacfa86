//! Reads an API's reply row by row, as a destination's `results` says.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use heddle_connector::Context;
use heddle_expression::{Failure, Program, from_json};
use heddle_formats::pointer;
use heddle_rows::{Cell, Error, Fault, Result, excerpt, listed, position};
use minijinja::Value;
use reqwest::StatusCode;
use serde_json::value::RawValue;

use crate::reply::{Reply, quoted};

/// The name of the whole item in an expression.
const ITEM: &str = "item";

pub(crate) struct Results {
    pointer: String,
    matched_by: Option<String>,
    failed: Option<Expression>,
    error: Option<Expression>,
}

struct Item<'a> {
    json: &'a RawValue,
    members: BTreeMap<String, &'a RawValue>,
}

impl<'a> Item<'a> {
    fn new(json: &'a RawValue) -> Self {
        Self { json, members: serde_json::from_str(json.get()).unwrap_or_default() }
    }

    fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.members.values().nth(position(self.members.keys().map(String::as_str), name)?).copied()
    }
}

/// APIs leave out the keys that do not apply to an item, so those are NULL. But a name that no item has ever had may
/// be misspelt, and as NULL it would let every row pass.
struct Expression {
    program: Program,
    /// For each name, whether an item that lacks it has NULL there.
    is_optional: Vec<AtomicBool>,
    /// It tests with `defined`, for which a missing key must stay missing.
    tests_presence: bool,
}

impl Expression {
    fn new(key: &str, source: &str) -> Result<Self> {
        let program =
            Program::expression(source).map_err(|problem| Error::new(format!("`results.{key}` {problem}")))?;
        let words = || source.split(|c: char| !c.is_alphanumeric() && c != '_');
        let expects_null = words().any(|word| word.eq_ignore_ascii_case("none"));
        let tests_presence = words().any(|word| matches!(word, "defined" | "undefined"));
        let is_optional = program.names().iter().map(|_| AtomicBool::new(expects_null)).collect();
        Ok(Self { program, is_optional, tests_presence })
    }

    fn note_keys(&self, items: &[Item<'_>]) {
        for (name, is_optional) in self.program.names().iter().zip(&self.is_optional) {
            is_optional.fetch_or(items.iter().any(|item| item.get(name).is_some()), Relaxed);
        }
    }

    fn run<T>(&self, item: &Item<'_>, run: fn(&Program, Vec<Value>) -> Result<T, Failure>) -> Result<T, String> {
        let value = |(name, is_optional): (&String, &AtomicBool)| match item.get(name) {
            Some(json) => from_json(json.get()),
            None if name == ITEM => from_json(item.json.get()),
            None if is_optional.load(Relaxed) && !self.tests_presence => Ok(Value::from(())),
            None => Ok(Value::UNDEFINED),
        };
        let values = self.program.names().iter().zip(&self.is_optional).map(value).collect::<Result<_, _>>()?;
        run(&self.program, values).map_err(|failure| match failure {
            Failure::Other(problem) => problem,
            Failure::Undefined => format!(
                "it uses a key that is not there, which `| default(none)` allows; the item has {}",
                listed(item.members.keys().map(String::as_str))
            ),
        })
    }
}

impl Results {
    pub fn new(results: &heddle_model::Results) -> Result<Self> {
        let expression = |key, source: &Option<String>| source.as_ref().map(|source| Expression::new(key, source));
        Ok(Self {
            pointer: results.rows.clone().unwrap_or_default(),
            matched_by: results.matched_by.clone(),
            failed: expression("failed", &results.failed).transpose()?,
            error: expression("error", &results.error).transpose()?,
        })
    }

    /// Each row's item, or why the row has failed. An error is for a reply that says nothing of any row.
    pub fn read(&self, reply: &Reply, rows: &[Option<String>], context: &Context) -> Result<Vec<Result<Cell, Fault>>> {
        let unreadable = |problem: &str| {
            Error::new(format!("the reply was {}, {problem}: {}", reply.status, quoted(&reply.body, context)))
        };
        let json = serde_json::from_slice(&reply.body).map_err(|_| unreadable("but `results` finds no JSON in it"))?;
        let found = pointer::find(json, &self.pointer).filter(|found| found.get() != "null");
        let found =
            found.ok_or_else(|| unreadable(&format!("but `results` finds no items at {}", excerpt(&self.pointer))))?;
        let items = serde_json::from_str::<Vec<&RawValue>>(found.get()).unwrap_or_else(|_| vec![found]);
        let items: Vec<Item<'_>> = items.into_iter().map(Item::new).collect();
        // With one missing, any later item may be that of another row.
        if self.matched_by.is_none() && items.len() != rows.len() {
            let problem = format!("with {} items for {} rows; set `results.match`", items.len(), rows.len());
            return Err(unreadable(&problem));
        }
        [&self.failed, &self.error].into_iter().flatten().for_each(|expression| expression.note_keys(&items));
        let answers = self.pair(&items, rows);
        if reply.status == StatusCode::MULTI_STATUS && self.failed.is_none() && answers.iter().all(Option::is_some) {
            return Err(unreadable("and without `results.failed` nothing tells which rows were taken"));
        }
        let name = self.matched_by.as_deref().unwrap_or_default();
        let judged = |answer: Option<&Item<'_>>| match answer {
            Some(item) => self.problem(item, context).map_or_else(|| Ok(pointer::to_cell(item.json)), Err),
            None => Err(format!("the reply has no item with this row's `{name}`")),
        };
        Ok(answers.into_iter().map(|answer| judged(answer).map_err(|problem| Fault::new(None, problem))).collect())
    }

    /// The item of each row. Rows with equal values take their items in order.
    fn pair<'a, 'j>(&self, items: &'a [Item<'j>], rows: &[Option<String>]) -> Vec<Option<&'a Item<'j>>> {
        let Some(name) = &self.matched_by else { return (0..rows.len()).map(|row| items.get(row)).collect() };
        // As text, since an API may answer the ID 7 with "7".
        let mut by_value: HashMap<String, VecDeque<&Item<'_>>> = HashMap::new();
        for item in items {
            let inside = || item.members.values().find_map(|inner| Item::new(inner).get(name));
            if let Some(value) = item.get(name).or_else(inside) {
                by_value.entry(pointer::to_cell(value).text).or_default().push_back(item);
            }
        }
        rows.iter().map(|row| by_value.get_mut(row.as_ref()?)?.pop_front()).collect()
    }

    fn problem(&self, item: &Item<'_>, context: &Context) -> Option<String> {
        match self.failed.as_ref()?.run(item, Program::is_true) {
            Ok(false) => None,
            Ok(true) => {
                let cause = self.error.as_ref().and_then(|error| error.run(item, Program::cell).ok());
                let cause = cause.as_ref().map(|cell| cell.text.as_str()).filter(|text| !text.is_empty());
                Some(format!("the API refused it: {}", quoted(cause.unwrap_or(item.json.get()).as_bytes(), context)))
            }
            Err(problem) => Some(format!("`results.failed` cannot tell whether the API took it: {problem}")),
        }
    }
}
