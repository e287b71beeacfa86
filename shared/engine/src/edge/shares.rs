//! What a collector may send to a source with a Rate Limit while it cannot ask the server.
//!
//! In touch, it asks for each request, like work on the server. But each instance that has rows to send is also told a
//! share of the rate. Cut off, it goes on at an even pace within that share, and everyone else gets that much less.

use std::collections::BTreeMap;

use heddle_model::{Rate, Span};

use super::Epoch;
use crate::Engine;
use crate::rate::WHOLE;

/// A share is reserved once its collector has been silent for this long. The collector waits longer before it uses it.
pub const RESERVED_AFTER: Span = Span(2_000);

/// By source.
pub(crate) type Shares = BTreeMap<String, BTreeMap<Epoch, Share>>;

pub(crate) struct Share {
    collector: String,
    /// Out of [`WHOLE`].
    parts: u64,
}

impl Engine {
    /// Renews the shares of a collector that has just reported.
    pub(super) fn share_rates(&mut self, collector: &str, sending: &[(Epoch, String)]) {
        self.fleet.shares.values_mut().for_each(|shares| shares.retain(|_, share| share.collector != collector));
        let goes_on_alone = |epoch: &Epoch| {
            let job = self.runs.get(&epoch.element.run).and_then(|active| active.run.instance());
            self.is_assigned(collector, *epoch) && job.is_some_and(|job| !self.jobs.is_leased(job))
        };
        let sending: Vec<_> =
            sending.iter().filter(|(epoch, source)| self.rates.limits(source) && goes_on_alone(epoch)).collect();
        for (epoch, source) in &sending {
            let share = Share { collector: collector.to_owned(), parts: 0 };
            self.fleet.shares.entry(source.clone()).or_default().insert(*epoch, share);
        }
        for (epoch, source) in sending {
            let Some(shares) = self.fleet.shares.get_mut(source) else { continue };
            // One more share stays with the server, and nobody gets what another has yet to give up.
            let equal = WHOLE / (shares.len() as u64 + 1);
            let free = (WHOLE - equal).saturating_sub(shares.values().map(|share| share.parts).sum());
            shares.entry(*epoch).and_modify(|share| share.parts += equal.min(free));
        }
    }

    /// The time that an instance must leave between its requests to each source while it is cut off.
    /// To a limited source that is not here it must send nothing.
    pub fn paces(&self, epoch: Epoch) -> BTreeMap<String, Span> {
        let pace = |(source, shares): (&String, &BTreeMap<Epoch, Share>)| {
            let parts = Some(shares.get(&epoch)?.parts).filter(|parts| *parts > 0)?;
            let gap = |rate: Rate| rate.per.0.saturating_mul(WHOLE).div_ceil(u64::from(rate.requests) * parts);
            Some((source.clone(), Span(self.config.sources.get(source)?.rates().map(gap).max()?)))
        };
        self.fleet.shares.iter().filter_map(pace).collect()
    }

    /// For how long an instance that is cut off now must send nothing to each source, since its share is used up.
    pub fn pace_delays(&self, epoch: Epoch) -> BTreeMap<String, Span> {
        let own = self.fleet.shares.iter().filter(|(_, shares)| shares.contains_key(&epoch));
        let delays = own.map(|(source, shares)| {
            let parts = shares.values().map(|share| share.parts).sum();
            (source.clone(), self.rates.room_for(source, parts, self.now) - self.now)
        });
        delays.filter(|(_, delay)| delay.0 > 0).collect()
    }

    pub(crate) fn reserve_shares(&mut self) {
        let mut all = std::mem::take(&mut self.fleet.shares);
        for (source, shares) in &mut all {
            shares.retain(|epoch, share| self.is_assigned(&share.collector, *epoch));
            let is_silent = |share: &&Share| {
                let heard_at = self.fleet.agents.get(share.collector.as_str()).and_then(|agent| agent.heard_at);
                heard_at.is_none_or(|heard_at| heard_at + RESERVED_AFTER <= self.now)
            };
            let reserved = shares.values().filter(is_silent).map(|share| share.parts).sum();
            self.rates.reserve(source, reserved);
        }
        all.retain(|_, shares| !shares.is_empty());
        self.fleet.shares = all;
    }
}
