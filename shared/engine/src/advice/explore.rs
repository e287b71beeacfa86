//! Runs with a few threads and with many may fit several curves, whose mean hides a knee between them. Only a run there
//! can tell, so one is suggested where a curve that fits promises much.

use heddle_model::{Curve, Slowdown, Suggestion};

use super::{Limits, WhatIf};

/// How many times faster a curve must promise a run to be.
const WORTH_A_TRY: f64 = 1.25;

impl WhatIf {
    /// The source, with the change and the time that it takes at best.
    pub(super) fn worth_a_try(&self, limits: &Limits) -> Option<(String, Suggestion)> {
        let now = self.length(limits).seconds();
        let open = self.origins().filter(|source| limits.sources[*source].is_open);
        let hopes = open.flat_map(|source| {
            let curves = self.sources[source].slowdown.into_iter().flat_map(|slowdown| slowdown.curves);
            curves.filter(|curve| curve.weight > 0.0).filter_map(move |curve| self.hope(limits, source, curve))
        });
        let best = hopes.min_by(|a, b| a.1.predicted_seconds.total_cmp(&b.1.predicted_seconds));
        best.filter(|(_, hope)| hope.predicted_seconds * WORTH_A_TRY < now)
    }

    /// The threads with which a source gets through most if this curve is the true one, unless those have been tried.
    fn hope(&self, limits: &Limits, source: usize, curve: Curve) -> Option<(String, Suggestion)> {
        let own = &self.sources[source];
        let speed = |threads: u32| f64::from(threads) / curve.factor(threads.into());
        let most = own.tried.last()?.threads.min(limits.sources[source].most_threads().unwrap_or(u32::MAX));
        let best = (1..most).max_by(|a, b| speed(*a).total_cmp(&speed(*b)))?;
        if best == limits.sources[source].threads
            || own.tried.iter().any(|tried| speed(best) < speed(tried.threads) * WORTH_A_TRY)
        {
            return None;
        }
        let (mut hoped, mut curves) = (self.clone(), [Curve::default(); 5]);
        curves[0] = Curve { weight: 1.0, ..curve };
        hoped.sources[source].slowdown = Some(Slowdown { curves, ..own.slowdown? });
        let suggestion = hoped.suggestion(limits, &limits.with_threads(source, best));
        Some((own.name.clone(), Suggestion { extrapolated: vec![own.name.clone()], ..suggestion }))
    }
}
