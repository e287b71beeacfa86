//! An origin that archives its files does so once, and only when their rows are committed, whenever a crash comes.

use heddle_connector::{Claim, Reader};
use heddle_rows::{Error, Result};

use super::attempt::Attempt;
use crate::field::of_origin;
use crate::sources::Input;

impl Attempt<'_> {
    /// Finishes what earlier attempts have left. Returns whether one of them has committed this very load.
    pub async fn settle_old_claims(&self, origin: &dyn Reader) -> Result<bool> {
        let (Self { flow, spec, context, .. }, mut is_done) = (self, false);
        for (load_id, is_known) in origin.open_claims(spec.id(), context).await.map_err(of_origin)? {
            let is_own = load_id == self.portion.load_id;
            // Any other load can be made again without harm, and an API knows its rows by their keys.
            let is_committed = match flow.writer.loader().filter(|_| spec.appends() && !is_known && !is_own) {
                // Its receipt is out of reach: at the server, or with the file of another day.
                Some(_) if flow.plan.forwards(&spec.pipeline.to) || flow.plan.file_template.is_some() => {
                    return Err(of_origin(Error::new(
                        "an earlier run stopped when it may have appended its files; run that one again",
                    )));
                }
                Some(loader) => loader.sink.has_receipt(&load_id, context).await?,
                None => is_known,
            };
            origin
                .settle(Claim { pipeline: spec.id(), load_id: &load_id }, is_committed, context)
                .await
                .map_err(of_origin)?;
            is_done |= is_own && is_committed;
        }
        Ok(is_done)
    }

    /// Once all rows have been written, or kept as failed.
    pub async fn settle_own_claim(&self) -> Result<()> {
        let Input::Origin(origin) = &self.portion.rows else { return Ok(()) };
        let claim = Claim { pipeline: self.spec.id(), load_id: &self.portion.load_id };
        origin.settle(claim, true, &self.context).await.map_err(of_origin)
    }
}
