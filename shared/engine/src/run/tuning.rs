//! What history and `auto` change in a run that is under way.

use std::cmp::Reverse;

use heddle_model::{Config, ElementStatus, SourcePlan};

use super::ActiveRun;
use crate::advice::{Order, Pace, Piece, usual};
use crate::dispatch::Refusal;
use crate::ledger::{Ledger, Limit, Need};

fn is_of(need: &Need, source: &str) -> bool {
    matches!(&need.limit, Limit::RunSource(_, own) if **own == *source)
}

impl ActiveRun {
    /// The elements' indexes in the order in which they are to start, unless history knows none of them.
    pub(super) fn order_by_history(&self, config: &Config) -> Option<Vec<usize>> {
        self.elements.iter().find(|element| self.history.seconds.contains_key(&element.name))?;
        let (plan, work_of) = (&self.run.limits, usual(&self.history));
        let pieces = self.elements.iter().enumerate().map(|(index, element)| Piece {
            stage: element.element,
            source: plan.sources.partition_point(|source| source.source < element.source),
            work: work_of(&element.name),
            after: self.places_before(index, config),
        });
        let pieces: Vec<Piece> = pieces.collect();
        let (order, paces) = (Order::new(&pieces, plan.sources.len()), self.paces());
        let mut indexes = order.sequence.clone();
        indexes.sort_by_key(|&index| {
            (pieces[index].stage, Reverse(order.urgency(index, paces[pieces[index].source]).to_bits()))
        });
        Some(indexes)
    }

    /// Beside the sources of its plan.
    pub fn paces(&self) -> Vec<Pace> {
        let pace = |source: &SourcePlan| {
            let limits = [Some(source.threads()), source.max_threads, self.run.limits.max, Some(source.elements)];
            Pace::new(limits, self.history.sources.get(&source.source))
        };
        self.run.limits.sources.iter().map(pace).collect()
    }

    /// How long each element took that history does not know.
    pub fn news_for_history(&self) -> impl Iterator<Item = (String, f64)> {
        let succeeded = self.elements.iter().filter(|element| element.status == ElementStatus::Succeeded);
        let new = succeeded.filter(|element| !self.history.seconds.contains_key(&element.name));
        new.filter_map(|element| Some((element.name.clone(), element.attempts.last()?.working_time()?.seconds())))
    }

    /// To be called when all has started that can. Of elements that end together, only the first would find its source full.
    pub fn note_full_sources(&mut self, ledger: &Ledger) {
        let lines = if self.tuned.is_empty() { 0 } else { self.lines.len() };
        let full_source = |line| match self.refusal(line, ledger)? {
            Refusal::Full(Need { limit: Limit::RunSource(_, source), .. }) => Some(source),
            _ => None,
        };
        self.full_sources = (0..lines).filter_map(full_source).collect();
    }

    /// Whether elements were last left waiting for the threads of a source that is `auto`.
    pub fn waits_for_source(&self, source: &str) -> bool {
        self.full_sources.contains(source)
    }

    /// For a source that is `auto`.
    pub fn set_source_threads(&mut self, source: &str, threads: u32) {
        if self.tuned.insert(source.to_owned(), threads) == Some(threads) {
            return;
        }
        let needs = self.lines.iter_mut().flat_map(|line| &mut line.demand.own);
        needs.filter(|need| is_of(need, source)).for_each(|need| need.capacity = Some(threads));
        self.wake(source);
        crate::plan::retune(&mut self.run.limits, &self.tuned);
        self.mark_changed();
    }

    pub fn set_row_threads(&mut self, index: usize, threads: u32) {
        self.elements[index].row_threads = threads;
        self.unreported.elements.insert(index);
    }
}
