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
            let (store, now) = (&self.shared.store, crate::now());
            if let Err(error) =
                store.forget_before(Time(now.0 - keep.0 as i64)).await.and(store.forget_usage(now).await)
            {
                tracing::warn!("Cannot delete old history: {error:#}");
            }
            let edited = self.live_state.wait_for(|live_state| live_state.catalog.config.settings.keep_for() != keep);
            if tokio::time::timeout(EVERY, edited).await.is_ok_and(|edited| edited.is_err()) {
                return;
            }
        }
    }
}
