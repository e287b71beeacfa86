//! Has the store forget what is older than `keep_days`.

use std::time::Duration;

use heddle_model::Time;

use super::Runtime;

const EVERY: Duration = Duration::from_secs(3_600);

impl Runtime {
    /// At the start, each hour, and when the setting changes.
    pub(super) async fn keep_forgetting(mut self) {
        while !self.is_draining() {
            let keep = self.catalog().config.settings.keep_for();
            if let Err(error) = self.workshop.store.forget_before(Time(crate::now().0 - keep.0 as i64)).await {
                tracing::warn!("Cannot delete old history: {error:#}");
            }
            let edited = self.board.wait_for(|board| board.catalog.config.settings.keep_for() != keep);
            if tokio::time::timeout(EVERY, edited).await.is_ok_and(|edited| edited.is_err()) {
                return;
            }
        }
    }
}
