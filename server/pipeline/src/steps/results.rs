//! Reads an API's reply row by row, as a destination's `results` says.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use minijinja::Value;
use reqwest::StatusCode;
use serde_json::value::RawValue;

use super::scope::{Record, Scope, Slot};
use crate::connector::http::{Reply, quoted};
use crate::context::Context;
use crate::error::{Error, Result, excerpt, listed};
use crate::expression::{Failure, Program, from_json};
use crate::pointer;
use crate::rows::{Cell, Fault, position};

/// The name of the whole item in an expression.
const ITEM: &str = "item";

pub(super) struct Results {
    pointer: String,
    matched_by: Option<(String, Slot)>,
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
    pub fn new(results: &heddle_model::Results, scope: &Scope) -> Result<Self> {
        let column = |name: &String| scope.require(name, "results.match").map(|slot| (name.clone(), slot));
        let expression = |key, source: &Option<String>| source.as_ref().map(|source| Expression::new(key, source));
        Ok(Self {
            pointer: results.rows.clone().unwrap_or_default(),
            matched_by: results.matched_by.as_ref().map(column).transpose()?,
            failed: expression("failed", &results.failed).transpose()?,
            error: expression("error", &results.error).transpose()?,
        })
    }

    /// Why each row has failed, if it has. An error is for a reply that says nothing of any row.
    pub fn read(&self, reply: &Reply, rows: &[Record<'_>], context: &Context) -> Result<Vec<Option<Fault>>> {
        let unreadable = |problem: &str| {
            let said = quoted(&reply.body, context);
            Error::new(format!("the reply was {}, {problem}: {said}", reply.status))
        };
        let json = serde_json::from_slice(&reply.body).map_err(|_| unreadable("but `results` finds no JSON in it"))?;
        let found = pointer::find(json, &self.pointer).filter(|found| found.get() != "null");
        let found =
            found.ok_or_else(|| unreadable(&format!("but `results` finds no items at {}", excerpt(&self.pointer))))?;
        let items = serde_json::from_str::<Vec<&RawValue>>(found.get()).unwrap_or_else(|_| vec![found]);
        let items: Vec<Item<'_>> = items.into_iter().map(Item::new).collect();
        if self.matched_by.is_none() && items.len() > rows.len() {
            return Err(unreadable(&format!(
                "with {} items for {} rows; set `results.match`",
                items.len(),
                rows.len()
            )));
        }
        [&self.failed, &self.error].into_iter().flatten().for_each(|expression| expression.note_keys(&items));
        let answers = self.pair(&items, rows);
        if reply.status == StatusCode::MULTI_STATUS && self.failed.is_none() && answers.iter().all(Option::is_some) {
            return Err(unreadable("and without `results.failed` nothing tells which rows were taken"));
        }
        let problem = |answer: Option<&Item<'_>>| match (answer, &self.matched_by) {
            (Some(item), _) => self.problem(item, context),
            (None, Some((name, _))) => Some(format!("the reply has no item with this row's `{name}`")),
            (None, None) => {
                Some(format!("the reply has no item for this row, but {} for {} rows", items.len(), rows.len()))
            }
        };
        Ok(answers.into_iter().map(|answer| problem(answer).map(|problem| Fault::new(None, problem))).collect())
    }

    /// The item of each row. Rows with equal values take their items in order.
    fn pair<'a, 'j>(&self, items: &'a [Item<'j>], rows: &[Record<'_>]) -> Vec<Option<&'a Item<'j>>> {
        let Some((name, slot)) = &self.matched_by else { return (0..rows.len()).map(|row| items.get(row)).collect() };
        // As text, since an API may answer the ID 7 with "7".
        let mut by_value: HashMap<String, VecDeque<&Item<'_>>> = HashMap::new();
        for item in items {
            if let Some(value) = item.get(name) {
                by_value.entry(Cell::from_json(value).text).or_default().push_back(item);
            }
        }
        rows.iter().map(|row| by_value.get_mut(&slot.cell(*row).ok()?.text)?.pop_front()).collect()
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
