//! Previews that a collector makes, since only it has the files.

use std::collections::HashMap;
use std::sync::Arc;

use heddle_model::Preview;
use heddle_runner::{Host, PreviewFailure, RunSpec};
use serde_json::json;
use tokio::sync::oneshot;

use super::Hub;
use super::protocol::{Answer, Definition, Down, Previewed};

pub(super) struct Errand {
    /// Boxed, since each connection's channel keeps room for 32 errands.
    spec: Box<RunSpec>,
    rows: usize,
    /// It keeps the preview's requests within the limits of their sources.
    host: Arc<dyn Host>,
    done: oneshot::Sender<Previewed>,
}

impl Hub {
    pub async fn preview(
        &self,
        collector: &str,
        spec: RunSpec,
        rows: usize,
        host: Arc<dyn Host>,
    ) -> Result<Preview, PreviewFailure> {
        let gone = || PreviewFailure::new(format!("The collector `{collector}` is not connected"));
        let too_old =
            || PreviewFailure::new(format!("The collector `{collector}` is too old for previews; upgrade it"));
        let (errands, (done, answer)) = (self.errands(collector).ok_or_else(gone)?, oneshot::channel());
        let errand = Errand { spec: spec.for_collector().into(), rows, host, done };
        errands.ok_or_else(too_old)?.send(errand).await.map_err(|_| gone())?;
        match answer.await.map_err(|_| gone())? {
            Previewed::Rows(preview) => Ok(Preview { collector: Some(collector.to_owned()), ..*preview }),
            Previewed::Error(failure) => Err(PreviewFailure {
                message: format!("On the collector `{collector}`: {}", failure.message),
                ..failure
            }),
        }
    }
}

/// Those under way on one connection.
#[derive(Default)]
pub(super) struct Previews {
    last: u64,
    waiting: HashMap<u64, Errand>,
}

impl Previews {
    pub fn begin(&mut self, errand: Errand) -> Down {
        self.waiting.retain(|_, errand| !errand.done.is_closed());
        self.last += 1;
        let (work, rows) = (json!(Definition::of(*errand.spec.clone(), None)), errand.rows);
        self.waiting.insert(self.last, errand);
        Down::Preview { preview: self.last, work, rows }
    }

    /// A preview that nobody waits for any more gets no further request.
    pub fn request(&self, preview: u64, source: String) -> impl Future<Output = Answer> + use<> {
        let is_wanted = |errand: &&Errand| !errand.done.is_closed() && errand.spec.config.sources.contains_key(&source);
        let host = self.waiting.get(&preview).filter(is_wanted).map(|errand| errand.host.clone());
        async move {
            let Some(host) = host else { return Answer::Stale };
            host.request(&source).await;
            Answer::Done
        }
    }

    pub fn end(&mut self, preview: u64, result: Previewed) {
        if let Some(errand) = self.waiting.remove(&preview) {
            _ = errand.done.send(result);
        }
    }
}
