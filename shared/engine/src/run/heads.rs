//! Finds the lines that could start, without looking at all of them.
//!
//! Most lines compete with nobody outside their run. Of those only the one whose head ranks first matters, and one
//! whose source is full sleeps until an element of that source ends. So a start costs the same with 1,000 sources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::Config;

use super::ActiveRun;
use crate::dispatch::{Demand, Refusal};
use crate::ledger::{Ledger, Limit, Need};

#[derive(Clone, Copy)]
pub(super) enum Standing {
    /// It needs a capped or paced source, or a collector, so it has a say at each start.
    Contested,
    /// With the rank under which it is listed, unless it is empty.
    Awake(Option<usize>),
    Asleep,
}

#[derive(Default)]
pub(super) struct Heads {
    contested: Vec<usize>,
    /// By the rank of each one's head.
    awake: BTreeSet<(usize, usize)>,
    /// By the source that each waits for.
    asleep: BTreeMap<Arc<str>, Vec<usize>>,
}

impl Heads {
    pub fn admit(&mut self, line: usize, demand: &Demand, config: &Config) -> Standing {
        let origin = demand.origin.as_deref().and_then(|origin| config.sources.get(origin));
        let is_paced = origin.is_some_and(|source| source.has_rate_limit());
        if is_paced || demand.capped().next().is_some() || !demand.labels.is_empty() {
            self.contested.push(line);
            return Standing::Contested;
        }
        Standing::Awake(None)
    }
}

impl ActiveRun {
    /// To be called whenever a line's head may have changed.
    pub(super) fn relist(&mut self, number: usize) {
        let line = &mut self.lines[number];
        let Standing::Awake(listed) = &mut line.standing else { return };
        if let Some(rank) = std::mem::replace(listed, line.ready.first().map(|(rank, _)| *rank)) {
            self.heads.awake.remove(&(rank, number));
        }
        self.heads.awake.extend(listed.map(|rank| (rank, number)));
    }

    /// The source may have room again in this run.
    pub(super) fn wake(&mut self, source: &str) {
        for line in self.heads.asleep.remove(source).unwrap_or_default() {
            self.lines[line].standing = Standing::Awake(None);
            self.relist(line);
        }
    }

    /// What keeps a line's head back within its own run.
    fn own_refusal(&self, line: usize, ledger: &Ledger) -> Option<Refusal> {
        let line = &self.lines[line];
        if self.open_stage().is_some_and(|open| line.stage > open) {
            return Some(Refusal::Stage(line.stage));
        }
        line.demand.own.iter().find(|need| !ledger.has_room(need, 0)).cloned().map(Refusal::Full)
    }

    /// Why a line's head has not started. What it last heard from outside counts only while its run has room for it.
    pub fn refusal(&self, line: usize, ledger: &Ledger) -> Option<Refusal> {
        self.lines[line].ready.first()?;
        self.own_refusal(line, ledger).or_else(|| self.lines[line].demand.refusal.clone())
    }

    /// What those lines need that wait for nothing but what they share with other runs.
    pub fn contending_demands<'a>(&'a self, ledger: &'a Ledger) -> impl Iterator<Item = &'a Demand> {
        let contends =
            |line: &&usize| !self.lines[**line].ready.is_empty() && self.own_refusal(**line, ledger).is_none();
        self.heads.contested.iter().filter(contends).map(|line| &self.lines[*line].demand)
    }

    /// The lines that the run has room for, in order of their numbers, less those that an earlier one makes moot.
    pub fn contenders(&mut self, ledger: &Ledger, is_paused: impl Fn(&str) -> bool) -> Vec<usize> {
        self.unpark(ledger);
        let mut lines = Vec::new();
        if self.run.limits.max.is_some_and(|max| ledger.in_use(&Limit::Run(self.run.id)) >= max) {
            return lines;
        }
        for place in 0..self.heads.contested.len() {
            let line = self.heads.contested[place];
            while self.park_head(line, ledger) {}
            if !self.lines[line].ready.is_empty() && self.own_refusal(line, ledger).is_none() {
                lines.push(line);
            }
        }
        let mut next_rank = 0;
        while let Some(&(rank, line)) = self.heads.awake.range((next_rank, 0)..).next() {
            next_rank = rank + 1;
            if self.park_head(line, ledger) {
                continue;
            }
            match self.own_refusal(line, ledger) {
                Some(Refusal::Full(Need { limit: Limit::RunSource(_, source), .. })) => {
                    self.heads.awake.remove(&(rank, line));
                    self.heads.asleep.entry(source).or_default().push(line);
                    self.lines[line].standing = Standing::Asleep;
                }
                // Ranks follow the groups, so those behind it wait too.
                Some(_) => break,
                None => {
                    lines.push(line);
                    if !self.lines[line].demand.origin.as_deref().is_some_and(&is_paused) {
                        break;
                    }
                }
            }
        }
        lines.sort_unstable();
        lines
    }
}
