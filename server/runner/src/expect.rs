//! Tests a pipeline's `expect` on rows that have all come, and finds those that break a rule.

use std::collections::HashMap;

use heddle_connector::{Context, unmet};
use heddle_model::{ColumnType, Expect, counted};
use heddle_rows::{ColumnReader, Fault, KeyHash, Repeats, Result, Row, RowSet, Stage, excerpt, number};

use crate::FailedRowRecord;
use crate::recovery::failed_rows::Layout;

/// So many of the rows that break a rule are kept.
const MAX_KEPT: usize = 1_000;

/// Reads the columns of the rules as the values that would be written.
struct Rules {
    required: Vec<ColumnReader>,
    key: Vec<ColumnReader>,
}

impl Rules {
    fn new(expect: &Expect, rows: &RowSet) -> Result<Self> {
        let readers = |names: &[String], key: &str| {
            let place =
                |name: &String| rows.position(name).ok_or_else(|| rows.lacks(name, key).at_stage(Stage::Expect));
            names.iter().map(|name| Ok(rows.columns[place(name)?].reader(None))).collect::<Result<_>>()
        };
        Ok(Self {
            required: readers(&expect.not_null, "`expect.not_null` names")?,
            key: readers(&expect.unique, "`expect.unique` names")?,
        })
    }

    /// The first column that lacks its value. One that cannot be converted is for the load to reject.
    fn missing(&mut self, row: Row<'_>) -> Option<usize> {
        self.required.iter_mut().position(|reader| reader.convert(row).is_ok_and(|value| value.is_null()))
    }

    fn key(&mut self, row: Row<'_>) -> Option<KeyHash> {
        let start = (!self.key.is_empty()).then(KeyHash::default)?;
        self.key.iter_mut().try_fold(start, |hash, reader| {
            let is_decimal = reader.column.kind == Some(ColumnType::Decimal);
            let text = reader.convert(row).ok()?.non_null()?;
            // 1.0 and 1.00 are one key.
            Some(if is_decimal { hash.and(&number::sort_key(text)) } else { hash.and(text.as_bytes()) })
        })
    }
}

/// What is wrong with some rows.
pub(crate) struct Breach {
    pub error: heddle_rows::Error,
    pub rows: Vec<FailedRowRecord>,
}

/// Nothing if the rows are as expected. It blocks.
pub(crate) fn test(expect: &Expect, rows: &RowSet, element: &str, context: &Context) -> Result<Option<Breach>> {
    if let Some(problem) = expect.size_problem(rows.spool.rows(), None) {
        return Ok(Some(Breach { error: unmet(&problem), rows: Vec::new() }));
    }
    if !expect.has_row_rules() || rows.is_shapeless() {
        return Ok(None);
    }
    let (mut rules, mut nulls) = (Rules::new(expect, rows)?, 0u64);
    let mut repeats = Repeats::new(rows.spool.folder().to_owned(), MAX_KEPT);
    for batch in rows.spool.batches() {
        for row in context.check_stop().and(batch)?.rows() {
            nulls += u64::from(rules.missing(row).is_some());
            rules.key(row).map_or(Ok(()), |key| repeats.add(key))?;
        }
    }
    match (nulls, repeats.finish()?) {
        (0, repeated) if repeated.is_empty() => Ok(None),
        (_, repeated) => describe(rules, &repeated, rows, element, context).map(Some),
    }
}

/// Goes through the rows once more, now that the keys which repeat are known.
fn describe(mut rules: Rules, repeated: &[KeyHash], rows: &RowSet, element: &str, context: &Context) -> Result<Breach> {
    let (mut kept, mut first_places) = (Vec::new(), HashMap::new());
    // For each rule: how many rows break it, and the error of the first.
    let mut found = [("not_null", 0u64, String::new()), ("unique", 0, String::new())];
    for batch in rows.spool.batches() {
        for row in context.check_stop().and(batch)?.rows() {
            let missing = rules
                .missing(row)
                .map(|place| Fault::new(Some(rules.required[place].column.name()), "it has no value"));
            let key = rules.key(row).filter(|key| repeated.binary_search(key).is_ok());
            let first = key.map(|key| first_places.entry(key).or_insert_with(|| (row.number(), row.place())));
            let repeat = first.filter(|(number, _)| *number != row.number()).map(|(_, place)| {
                let part = |reader: &ColumnReader| {
                    format!("{} = {}", reader.column.name(), excerpt(reader.column.value(row).text))
                };
                Fault::new(
                    None,
                    format!("{} is also in {place}", Vec::from_iter(rules.key.iter().map(part)).join(", ")),
                )
            });
            let mut is_kept = kept.len() == MAX_KEPT;
            for ((rule, count, example), fault) in found.iter_mut().zip([missing, repeat]) {
                let Some(fault) = fault else { continue };
                *count += 1;
                if *count == 1 {
                    *example = fault.at(row).message;
                }
                if !std::mem::replace(&mut is_kept, true) {
                    let error = context.scrub(&format!("`{rule}`: {}", fault.at(row)));
                    kept.push(Layout::keep_to_show(element, rows, row, &fault, &error)?);
                }
            }
        }
    }
    let sentence = |(rule, count, example): &(&str, u64, String)| {
        let least = if *rule == "unique" && repeated.len() == MAX_KEPT { "at least " } else { "" };
        format!("{least}{} broke `expect.{rule}` ({example})", counted(*count, "row"))
    };
    let problem = Vec::from_iter(found.iter().filter(|(_, count, _)| *count > 0).map(sentence)).join(", and ");
    Ok(Breach { error: unmet(&problem), rows: kept })
}
