//! Makes the CIs and relationships that an enrichment's destination describes, row by row.

use std::collections::BTreeMap;

use heddle_model::{Attributes, Bulk, CiChange, RelationshipChange};

use super::scope::{Formula, Variables, json_object};
use super::{Record, Scope};
use crate::collect::Incoming;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::rows::{Cell, Fault, MAX_ROW_BYTES, Row, row_too_large};
use crate::{Job, Runner};

/// An expression, with the key that holds it.
struct Keyed(String, Formula);

/// A change as far as it is the same for all rows, and the expressions for the rest.
struct Template<T> {
    blank: T,
    when: Option<Keyed>,
    attributes: Vec<(String, Keyed)>,
}

pub(crate) struct ChangeMaker {
    /// With the expression for its ID.
    cis: Vec<(Template<CiChange>, Option<Keyed>)>,
    /// With the places of its ends in `cis`.
    relationships: Vec<(Template<RelationshipChange>, [usize; 2])>,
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

impl<T> Template<T> {
    fn new(
        variables: Variables<'_>,
        key: &str,
        blank: T,
        when: Option<&str>,
        attributes: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let when = when.map(|source| variables.condition(&format!("{key}.when"), source)).transpose()?;
        let when = when.map(|formula| Keyed(format!("`{key}.when`"), formula));
        let attribute = |(name, source): (&String, &String)| {
            Ok((name.clone(), Keyed::new(variables, format!("{key}.attributes.{name}"), source)?))
        };
        Ok(Self { blank, when, attributes: attributes.iter().map(attribute).collect::<Result<_>>()? })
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
    pub fn new(runner: &Runner, job: &Job, columns: &[Incoming], context: &Context) -> Result<Self> {
        let (scope, bindings, to) = (Scope::of_job(runner, job, columns, context), job.bindings(), &job.pipeline.to);
        let variables = Variables::of_row(job, &bindings, &scope);
        let mut maker = Self { cis: Vec::new(), relationships: Vec::new() };
        for (index, ci) in to.cis.iter().enumerate() {
            let (key, handle) = (format!("to.cis.{index}"), Some(index.to_string()));
            let blank = CiChange { action: ci.action, handle, kind: ci.kind.clone(), ..CiChange::default() };
            let id = ci.id.as_ref().map(|source| Keyed::new(variables, format!("{key}.id"), source)).transpose()?;
            maker.cis.push((Template::new(variables, &key, blank, ci.when.as_deref(), &ci.attributes)?, id));
        }
        for (index, link) in to.relationships.iter().enumerate() {
            let key = format!("to.relationships.{index}");
            let place = |end: &String| {
                let place = to.cis.iter().position(|ci| ci.handle.as_ref() == Some(end));
                place.ok_or_else(|| {
                    Error::new(format!("`{key}` names `{end}`, which is the `ref` of none of the `cis`"))
                })
            };
            let ends = [place(&link.from)?, place(&link.to)?];
            let [from, to] = ends.map(|place| place.to_string());
            let blank =
                RelationshipChange { action: link.action, kind: link.kind.clone(), from, to, ..Default::default() };
            maker
                .relationships
                .push((Template::new(variables, &key, blank, link.when.as_deref(), &link.attributes)?, ends));
        }
        Ok(maker)
    }

    pub fn changes(&self, row: Row<'_>) -> Result<Bulk, Fault> {
        let (record, mut bytes_left) = (Record { row, made: &[] }, MAX_ROW_BYTES);
        let (mut bulk, mut is_given) = (Bulk::default(), vec![false; self.cis.len()]);
        for ((ci, id), is_given) in self.cis.iter().zip(&mut is_given) {
            *is_given = ci.applies(record)?;
            if *is_given {
                let id = id.as_ref().map(|id| id.cell(record, &mut bytes_left)).transpose()?;
                let id = id.map(|id| id.text).filter(|id| !id.is_empty());
                bulk.cis.push(CiChange { id, attributes: ci.attributes(record, &mut bytes_left)?, ..ci.blank.clone() });
            }
        }
        for (link, [from, to]) in &self.relationships {
            if is_given[*from] && is_given[*to] && link.applies(record)? {
                let attributes = link.attributes(record, &mut bytes_left)?;
                bulk.relationships.push(RelationshipChange { attributes, ..link.blank.clone() });
            }
        }
        Ok(bulk)
    }
}
