//! The topology as a destination: each row becomes the CIs and relationships that the enrichment describes.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{BulkSink, Context, Load, on_thread};
use heddle_formats::json_object;
use heddle_model::connectors::topology;
use heddle_model::{Attributes, Bulk, CiChange, RelationshipChange};
use heddle_rows::{Cause, Cell, Error, Fault, InputColumn, MAX_ROW_BYTES, Result, Row, Spool, row_too_large};

use crate::plan::Plan;
use crate::scope::formula::{Formula, Variables};
use crate::scope::{Record, Scope};
use crate::{ChangeCache, RunSpec, Sent};

pub(crate) struct Enrichment(pub Arc<Plan>);

#[async_trait]
impl BulkSink for Enrichment {
    /// Returns how many rows' changes were sent.
    async fn load(&self, Load { rows, id, .. }: Load, context: &Context) -> Result<u64> {
        let (plan, spec) = (&self.0, &self.0.spec);
        let cache = plan.graph()?.cache(&RunSpec { load_id: id, ..spec.clone() }, context.stop.clone());
        let maker = ChangeMaker::new(plan, &rows.columns, context)?;
        let (is_streaming, own_context) = (spec.pipeline.is_streaming(), context.clone());
        let sent = on_thread(move || send_all(&rows.spool, &maker, cache, is_streaming, &own_context)).await;
        let (count, sent) = sent.map_err(|error| context.check_stop().err().unwrap_or(error))?;
        sent.warnings.iter().for_each(|warning| context.warn(warning));
        if !spec.pipeline.is_streaming() {
            let plural = if sent.bulks == 1 { "" } else { "s" };
            context.info(&format!("sent {} changes to DataIn in {} bulk{plural}", sent.changes, sent.bulks));
        }
        let Some(first) = sent.refusals.first() else { return Ok(count) };
        context.count(|progress| progress.rows_written = count);
        let more = sent.refusals.len() - 1;
        let others = if more == 0 { String::new() } else { format!(". The Reconciliation Log names {more} more") };
        Err(Error::of(Cause::RowsFailed, format!("{first}{others}")))
    }
}

/// Also returns how many rows did not fail. It blocks.
fn send_all(
    rows: &Spool,
    maker: &ChangeMaker,
    mut cache: Box<dyn ChangeCache>,
    is_streaming: bool,
    context: &Context,
) -> Result<(u64, Sent)> {
    // The store may be back in a moment, and rows from a collector have no other place to go.
    let unsent = |problem| Error::of(Cause::Network, format!("cannot send to DataIn: {problem}"));
    let mut count = 0;
    for batch in rows.batches() {
        for row in context.check_stop().and(batch)?.rows() {
            match maker.changes(row) {
                Ok(changes) => {
                    let added = cache.add(row.provenance(), &changes);
                    added.map_err(|problem| if is_streaming { unsent(problem) } else { Error::new(problem) })?;
                    count += 1;
                }
                Err(fault) => context.reject_for(row, &fault)?,
            }
        }
    }
    context.save_rejected_blocking()?;
    Ok((count, cache.finish().map_err(unsent)?))
}

/// An expression, with its configuration key for messages.
struct Keyed(String, Formula);

/// The expressions that complete a change for each row.
struct Template {
    when: Option<Keyed>,
    attributes: Vec<(String, Keyed)>,
}

pub(crate) struct ChangeMaker {
    /// Each has the part of its change that is the same for all rows, and the expression for its ID.
    cis: Vec<(CiChange, Template, Option<Keyed>)>,
    /// The same, with the places of its ends in `cis`.
    relationships: Vec<(RelationshipChange, Template, [usize; 2])>,
}

impl Keyed {
    fn new(variables: Variables<'_>, key: String, source: &str) -> Result<Self> {
        let formula = variables.expression(&key, source)?;
        Ok(Self(format!("`{key}`"), formula))
    }

    /// Takes the value's size from what its row may still have.
    fn cell(&self, record: Record<'_>, bytes_left: &mut usize) -> Result<Cell, Fault> {
        let cell = self.1.bare_column().map_or_else(|| self.1.cell(record), |column| column.cell(record));
        let cell = cell.map_err(|fault| fault.within(&self.0))?;
        *bytes_left = bytes_left.checked_sub(cell.text.len()).ok_or_else(row_too_large)?;
        Ok(cell)
    }
}

impl Template {
    fn new(variables: Variables, key: &str, when: Option<&str>, attributes: &BTreeMap<String, String>) -> Result<Self> {
        let when = when.map(|source| variables.condition(&format!("{key}.when"), source)).transpose()?;
        let when = when.map(|formula| Keyed(format!("`{key}.when`"), formula));
        let attribute = |(name, source): (&String, &String)| {
            Ok((name.clone(), Keyed::new(variables, format!("{key}.attributes.{name}"), source)?))
        };
        Ok(Self { when, attributes: attributes.iter().map(attribute).collect::<Result<_>>()? })
    }

    fn applies(&self, record: Record<'_>) -> Result<bool, Fault> {
        self.when.as_ref().map_or(Ok(true), |Keyed(key, when)| when.is_true(record).map_err(|fault| fault.within(key)))
    }

    fn attributes(&self, record: Record<'_>, bytes_left: &mut usize) -> Result<Attributes, Fault> {
        let cells: Vec<Cell> =
            self.attributes.iter().map(|(_, value)| value.cell(record, bytes_left)).collect::<Result<_, _>>()?;
        let json = json_object(self.attributes.iter().map(|(name, _)| name.as_str()), &cells);
        serde_json::from_str(&json).map_err(|error| Fault::new(None, format!("an attribute is not JSON: {error}")))
    }
}

impl ChangeMaker {
    pub fn new(plan: &Plan, columns: &[InputColumn], context: &Context) -> Result<Self> {
        let spec = &plan.spec;
        let (scope, bindings) = (Scope::of_spec(plan, columns, context), spec.bindings());
        let to: topology::Destination = spec.pipeline.to.keys();
        let variables = Variables::of_row(spec, &bindings, &scope);
        let mut maker = Self { cis: Vec::new(), relationships: Vec::new() };
        for (index, ci) in to.cis.iter().enumerate() {
            let (key, handle) = (format!("to.cis.{index}"), Some(index.to_string()));
            let blank = CiChange { action: ci.action, handle, kind: ci.kind.clone(), ..CiChange::default() };
            let id = ci.id.as_ref().map(|source| Keyed::new(variables, format!("{key}.id"), source)).transpose()?;
            maker.cis.push((blank, Template::new(variables, &key, ci.when.as_deref(), &ci.attributes)?, id));
        }
        for (index, link) in to.relationships.iter().enumerate() {
            let key = format!("to.relationships.{index}");
            let place = |end: &String| {
                let unknown = || Error::new(format!("`{key}` names `{end}`, which is the `ref` of none of the `cis`"));
                to.cis.iter().position(|ci| ci.handle.as_ref() == Some(end)).ok_or_else(unknown)
            };
            let ends = [place(&link.from)?, place(&link.to)?];
            let [from, to] = ends.map(|place| place.to_string());
            let blank =
                RelationshipChange { action: link.action, kind: link.kind.clone(), from, to, ..Default::default() };
            let template = Template::new(variables, &key, link.when.as_deref(), &link.attributes)?;
            maker.relationships.push((blank, template, ends));
        }
        Ok(maker)
    }

    pub fn changes(&self, row: Row<'_>) -> Result<Bulk, Fault> {
        let (record, mut bytes_left) = (Record { row, made: &[] }, MAX_ROW_BYTES);
        let (mut bulk, mut is_given) = (Bulk::default(), vec![false; self.cis.len()]);
        for ((blank, ci, id), is_given) in self.cis.iter().zip(&mut is_given) {
            *is_given = ci.applies(record)?;
            if *is_given {
                let id = id.as_ref().map(|id| id.cell(record, &mut bytes_left)).transpose()?;
                let id = id.map(|id| id.text).filter(|id| !id.is_empty());
                bulk.cis.push(CiChange { id, attributes: ci.attributes(record, &mut bytes_left)?, ..blank.clone() });
            }
        }
        for (blank, link, [from, to]) in &self.relationships {
            if is_given[*from] && is_given[*to] && link.applies(record)? {
                let attributes = link.attributes(record, &mut bytes_left)?;
                bulk.relationships.push(RelationshipChange { attributes, ..blank.clone() });
            }
        }
        Ok(bulk)
    }
}
