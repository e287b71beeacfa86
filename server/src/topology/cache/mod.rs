//! An enrichment's temporary cache: it gathers changes, packs them into bulks, and sends those to DataIn.

mod assemble;
mod gather;
mod origins;
mod spill;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use heddle_engine::topology::{BulkLimits, Fit, PackedBulk};
use heddle_model::{Bulk, BulkReport, CHUNK_SIZE, Config, ItemError, ItemFault, MAX_BULK_CHANGES, RunId, count};
use heddle_runner::{Provenance, Sent};
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::assemble::Assembler;
use self::gather::Cache;
use self::origins::Origins;
use super::{MAX_BULK_BYTES, Topology};
use crate::now;
use crate::store::topology::NewBulk;

/// Bulks of wide CIs are closed before the chunk size, so that the few which DataIn holds at once stay small.
const CHUNK_BYTES: u64 = 16 << 20;
/// A change costs some 150 bytes of memory until it is sent.
const MAX_CHANGES: usize = 10_000_000;
const MAX_WARNINGS: usize = 20;

pub struct Sender {
    pub run: Option<RunId>,
    pub element: String,
    /// An idempotency key: bulks that were queued under it before, as by the same element before a crash, are not
    /// queued again.
    pub key: String,
    /// Whether the origin is streaming. The cache then sends whenever it reaches the chunk size, not only at the end.
    pub is_streaming: bool,
    pub strict: bool,
    /// The `ref` of each of the enrichment's `cis`.
    pub refs: Vec<Option<String>>,
    pub stop: CancellationToken,
}

/// One enrichment's cache. Dropping it loses what it has not sent. Its methods block.
pub struct Enrichment {
    topology: Topology,
    config: Arc<Config>,
    sender: Sender,
    cache: Cache,
    origins: Origins,
    sent: Sent,
    runtime: Handle,
}

impl Enrichment {
    /// The CI types and the chunk size of `config` apply for the enrichment's whole life.
    pub fn new(topology: Topology, config: Arc<Config>, sender: Sender) -> Self {
        let cache = Cache::new(topology.data_dir.clone());
        let origins = Origins::new(sender.refs.clone());
        Self { topology, config, sender, cache, origins, sent: Sent::default(), runtime: Handle::current() }
    }

    /// Adds a row's changes, whose refs count only within it.
    pub fn add(&mut self, row: Provenance<'_>, changes: &Bulk) -> Result<()> {
        let size = self.cache.packer.size() + changes.size();
        let is_full = size > self.config.settings.chunk_size() as usize || self.cache.bytes >= CHUNK_BYTES;
        if self.sender.is_streaming && is_full {
            self.send()?;
        }
        ensure!(
            size <= MAX_CHANGES,
            "an enrichment may gather at most {} changes; split its input over several runs",
            count(MAX_CHANGES as u64)
        );
        self.cache.add(self.origins.mark(row), changes, &self.config.ci_types)
    }

    /// Sends the rest, and returns once all is in DataIn's durable queue. It waits while that queue is full.
    pub fn finish(mut self) -> Result<Sent> {
        self.send().map(|()| self.sent)
    }

    fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(self.sender.stop.run_until_cancelled(work)).context("it was stopped")?
    }

    fn send(&mut self) -> Result<()> {
        let mut cache = std::mem::replace(&mut self.cache, Cache::new(self.topology.data_dir.clone()));
        if cache.packer.size() as u64 > u64::from(self.config.settings.chunk_size()) || cache.bytes > CHUNK_BYTES {
            self.wait_for(cache.name_holders(self.topology.graph()))?;
        }
        self.wait_for(cache.describe_ids(self.topology.graph(), &self.config.ci_types))?;
        let limits = BulkLimits {
            chunk_size: self.config.settings.chunk_size() as usize,
            max_changes: MAX_BULK_CHANGES as usize,
            chunk_bytes: CHUNK_BYTES,
            max_bytes: MAX_BULK_BYTES as u64,
        };
        let Cache { packer, spill, .. } = cache;
        let origins = std::mem::replace(&mut self.origins, Origins::new(self.sender.refs.clone()));
        let assembler = Assembler { spill, origins };
        for packed in packer.pack(limits) {
            let bulk = self.assemble(&assembler, &packed)?;
            let sent = &mut self.sent;
            let room = MAX_WARNINGS.saturating_sub(sent.warnings.len());
            sent.warnings.extend(bulk.report.warnings.iter().take(room).cloned());
            sent.refusals.extend(bulk.report.errors.iter().map(|error| error.message.clone()));
            (sent.changes, sent.bulks) = (sent.changes + bulk.report.size, sent.bulks + 1);
            self.wait_for(self.topology.enqueue_when_there_is_room(bulk))?;
        }
        Ok(())
    }

    fn assemble(&self, assembler: &Assembler, packed: &PackedBulk) -> Result<NewBulk> {
        let (types, size) = (&self.config.ci_types, packed.changes.len());
        let Sender { run, element, key, strict, .. } = &self.sender;
        let (run, element, strict) = (*run, Some(element.clone()), *strict);
        let mut report =
            BulkReport { size: size as u64, strict, run, element, received_at: now(), ..BulkReport::default() };
        let group = format!("A connected group of {} CIs and relationships", count(size as u64));
        match packed.fit {
            Fit::Fits => {}
            Fit::Oversized(hub) => report.warnings.push(format!(
                "{group} is above `{CHUNK_SIZE}` ({}), and so has a bulk of its own. Its best-connected CI is {}",
                count(self.config.settings.chunk_size()),
                assembler.hub(packed, hub, types)?
            )),
            Fit::Refused(hub) => {
                let message = format!(
                    "{group} is refused whole, since a bulk may have at most {} and {} MB. Its best-connected CI is {}. \
                     Load such hubs first, then name them with the action `reference`, which joins no groups",
                    count(MAX_BULK_CHANGES as u64),
                    MAX_BULK_BYTES >> 20,
                    assembler.hub(packed, hub, types)?
                );
                let (reason, (item, handle, row, file, line, matches)) = (ItemFault::GroupTooLarge, Default::default());
                report.errors.push(ItemError { bulk: 0, item, handle, row, file, line, reason, matches, message });
            }
        }
        let body = serde_json::to_string(&if report.errors.is_empty() {
            assembler.bulk(packed, types)?
        } else {
            Bulk::default()
        })?;
        // The key includes the content: a retry whose input differs gives other bulks, which must all be applied.
        let said = report.errors.first().map_or(&body, |refusal| &refusal.message);
        let digest = Sha256::new().chain_update(key).chain_update([0]).chain_update(said).finalize();
        let idempotency_key = Some(format!("enrichment {}", hex::encode(digest)));
        Ok(NewBulk { report, idempotency_key, rules: serde_json::to_string(types)?, body })
    }
}
