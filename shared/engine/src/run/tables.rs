//! A pipeline with `tables`. Its one attempt lists them, each becomes an element, and it ends when they all have.

use heddle_model::{
    Config, Element, ElementStatus, FOREIGN_KEYS, Level, TableCopy, TableTotals, TablesPlan, Time, counted,
    pipeline_name, table_element, table_of,
};

use super::ActiveRun;

impl ActiveRun {
    pub(super) fn add_tables(&mut self, index: usize, plan: TablesPlan, config: &Config, now: Time) {
        let Element { name, only, .. } = &self.elements[index];
        let element = |table: &str| Element { name: table_element(name, table), ..Element::default() };
        let tables = plan.tables.into_iter().map(|copy: TableCopy| {
            let element = element(&copy.table);
            Element { copy: Some(copy.into()), ..element }
        });
        let mut added = Vec::from_iter(tables.filter(|table| only.is_empty() || only.contains(&table.name)));
        let totals = TableTotals { tables: added.len() as u32, ..TableTotals::default() };
        added.extend(plan.has_foreign_keys.then(|| element(FOREIGN_KEYS)));

        self.log(Some(index), Level::Info, format!("Found {}", counted(totals.tables, "table")), now);
        self.elements[index].tables = Some(totals.into());
        self.set_status(index, ElementStatus::Queued);
        self.unreported.elements.extend(self.elements.len()..self.elements.len() + added.len());
        self.elements.extend(added);
        self.rearrange(config, now);
    }

    fn tables_of(&self, pipeline: &str) -> impl Iterator<Item = (usize, &Element)> {
        let is_own =
            move |element: &Element| table_of(&element.name).is_some() && pipeline_name(&element.name) == pipeline;
        self.elements.iter().enumerate().filter(move |(_, element)| is_own(element))
    }

    /// The tables that must have ended before an element goes on, whether or not they have succeeded.
    pub(super) fn tables_before(&self, index: usize) -> Vec<usize> {
        let (element, pipeline) = (&self.elements[index], pipeline_name(&self.elements[index].name));
        match &element.copy {
            Some(copy) => {
                copy.after.iter().filter_map(|table| self.index_of(&table_element(pipeline, table))).collect()
            }
            None if element.tables.is_some() || table_of(&element.name).is_some() => {
                self.tables_of(pipeline).map(|(table, _)| table).filter(|table| *table != index).collect()
            }
            None => Vec::new(),
        }
    }

    /// The elements of a pipeline's tables that have not succeeded.
    pub fn unfinished_tables<'a>(&'a self, pipeline: &'a str) -> impl Iterator<Item = &'a Element> {
        self.tables_of(pipeline).map(|(_, table)| table).filter(|table| table.status != ElementStatus::Succeeded)
    }

    /// How a pipeline ends whose tables all have, and why.
    pub(super) fn sum_up_tables(&mut self, index: usize, now: Time) -> (ElementStatus, Option<String>) {
        let name = self.elements[index].name.clone();
        let has_succeeded = self.unfinished_tables(&name).next().is_none();
        self.elements[index].reached_end = has_succeeded;
        let rows = self.tables_of(&name).map(|(_, table)| table.rows_written).sum();
        if let Some(totals) = &mut self.elements[index].tables {
            (totals.rows_written, totals.ended_at) = (rows, Some(now));
        }
        let failed =
            Vec::from_iter(self.unfinished_tables(&name).filter(|table| table.status == ElementStatus::Failed));
        let Some(first) = failed.first() else {
            let other = self.unfinished_tables(&name).next();
            return other.map_or((ElementStatus::Succeeded, None), |other| (other.status, other.error.clone()));
        };
        let (table, error) = (table_of(&first.name).unwrap_or_default(), first.error.as_deref().unwrap_or_default());
        let others = if failed.len() > 1 { format!(" ({} more failed)", failed.len() - 1) } else { String::new() };
        let (error, field) = (format!("{table}: {error}{others}"), first.field.clone());
        self.elements[index].field = field;
        (ElementStatus::Failed, Some(error))
    }
}
