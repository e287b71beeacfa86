//! What a row thread does with a work item: the steps that make requests, and the writes to an API.

use heddle_rows::{Cell, Fault, Result};

use super::work_item::{Route, WorkItem};
use crate::cursor::Print;
use crate::recovery::failed_rows::note_children_sent;
use crate::recovery::position::sent_print;
use crate::scope::Item;
use crate::sinks::api::ApiWriter;

/// A row of the origin, and the rows that it has become. It fails if any of those does.
struct Family {
    /// Set once it is no longer its only row.
    parent: Option<Item>,
    rows: Vec<Item>,
    fault: Option<Fault>,
    /// The children that the destination has taken.
    sent: Vec<Print>,
}

struct Work<'a> {
    route: &'a Route,
    families: Vec<Family>,
    /// An API has taken some rows together with others, which going back before the work item would send again.
    has_delivered: bool,
}

fn print_of(item: &Item) -> Print {
    sent_print(item.fingerprint, item.record().row.provenance().occurrence)
}

impl WorkItem {
    /// Takes its rows through the other steps, and to the API if there is one.
    pub async fn work(mut self, route: &Route) -> Self {
        let family = |item| Family { parent: None, rows: vec![item], fault: None, sent: Vec::new() };
        let families = std::mem::take(&mut self.items).into_iter().map(family).collect();
        let mut work = Work { route, families, has_delivered: false };
        work.run().await;
        let is_cut_short = work.must_halt();
        for Family { parent, mut rows, fault, sent } in work.families {
            match (fault, parent.as_ref().or(rows.first())) {
                (Some(fault), Some(own)) => {
                    let kept = self.failed.len();
                    self.fail(own.record().row, &fault, route);
                    self.failed[kept..].iter_mut().for_each(|row| note_children_sent(row, &sent));
                    self.children_sent.extend(sent);
                }
                _ if is_cut_short => {}
                _ if rows.is_empty() => self.totals.filtered += 1,
                _ => {
                    self.totals.added += rows.len() as u64 - 1;
                    // A load that rejects a child keeps the first as the failed row, so that has all of the origin's values.
                    parent.into_iter().for_each(|parent| rows[0].origin = parent.origin);
                    self.items.extend(rows.into_iter().filter(|_| route.api.is_none()));
                }
            }
        }
        if !is_cut_short {
            self.halt_after = self.halt.take();
        }
        self
    }
}

impl Work<'_> {
    fn ends_on(&self, fault: &Fault) -> bool {
        fault.error.is_stopped() || self.route.journal.halts && !self.has_delivered
    }

    fn must_halt(&self) -> bool {
        self.families.iter().flat_map(|family| &family.fault).any(|fault| self.ends_on(fault))
    }

    async fn run(&mut self) {
        let Route { steps, api, .. } = self.route;
        let mut start = steps.local();
        while start < steps.len() && !self.must_halt() {
            // Between batches a row takes all steps before the next row takes any, so a lookup sees what that has written.
            let end = (start..steps.len()).find(|step| steps.batched(*step).is_some()).unwrap_or(steps.len());
            self.row_by_row(start..end).await;
            if let Some(writer) = (end < steps.len()).then(|| steps.batched(end)).flatten() {
                self.send(writer, Some(end)).await;
            }
            start = end + 1;
        }
        if let Some(writer) = api {
            self.send(writer, None).await;
        }
    }

    async fn row_by_row(&mut self, range: std::ops::Range<usize>) {
        let Route { steps, context, .. } = self.route;
        for place in 0..self.families.len() {
            let family = &mut self.families[place];
            for step in range.clone() {
                if family.fault.is_some() {
                    break;
                } else if steps.fans_out(step) && family.parent.is_none() {
                    family.parent = family.rows.first().cloned();
                }
                family.fault = steps.apply(step, &mut family.rows, context).await.err();
            }
            if self.families[place].fault.as_ref().is_some_and(|fault| self.ends_on(fault)) {
                return;
            }
        }
    }

    /// To a `write` step, or else to the destination.
    async fn send(&mut self, writer: &ApiWriter, step: Option<usize>) {
        let (Route { delivered, context, .. }, mut waiting) = (self.route, Vec::new());
        if self.must_halt() {
            return;
        }
        for (place, family) in self.families.iter_mut().enumerate() {
            for (row, item) in family.rows.iter().enumerate() {
                match step.is_none() && family.parent.is_some() && delivered.contains(&print_of(item)) {
                    true => family.sent.push(print_of(item)),
                    false => waiting.push((place, row)),
                }
            }
        }
        let mut waiting = waiting.into_iter();
        loop {
            let unfailed = waiting.by_ref().filter(|(place, _)| self.families[*place].fault.is_none());
            let batch = Vec::from_iter(unfailed.take(writer.batch_size.unwrap_or(1)));
            let items = Vec::from_iter(batch.iter().map(|(place, row)| &self.families[*place].rows[*row]));
            let answers = match items[..] {
                [] => return,
                [item] if writer.batch_size.is_none() => {
                    vec![writer.write_row(item.record(), item.fingerprint, context).await]
                }
                _ => writer.write_batch(&items, context).await,
            };
            let has_faults = answers.iter().any(Result::is_err);
            batch.into_iter().zip(answers).for_each(|(place, answer)| self.note(place, step, answer));
            if has_faults && self.must_halt() {
                return;
            }
        }
    }

    fn note(&mut self, (place, row): (usize, usize), step: Option<usize>, answer: Result<Cell, Fault>) {
        let family = &mut self.families[place];
        self.has_delivered |= answer.is_ok();
        let item = &mut family.rows[row];
        let outcome = match step {
            Some(step) => self.route.steps.keep(step, item, answer),
            None => answer.map(|_| family.sent.extend(family.parent.is_some().then(|| print_of(item)))),
        };
        family.fault = family.fault.take().or(outcome.err());
    }
}
