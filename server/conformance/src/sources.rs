//! The checks of origins and lookups.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use heddle_connector::{
    Bindings, Condition, Context, Event, Intake, ListenerContext, LookupKey, Output, ReadRequest, Retries, RowSource,
    Spooling, Start, StreamSource, on_thread,
};
use heddle_model::{Pipeline, TextRow};
use heddle_rows::{Cell, Kind, Result, RowSet};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::rig::{Rig, stops, until};

/// Values that a careless way would change: digits beyond a float's, a code with zeros, blank text and NULL.
pub const JSON_LINES: [&str; 2] = [
    r#"{"id":9007199254740993,"amount":0.12345678901234567891,"code":"007","note":"é \"x\",\n\\;😀"}"#,
    r#"{"id":-1,"amount":null,"code":"","note":null}"#,
];

fn rows_of_json_lines() -> Vec<TextRow> {
    let first = [Some("9007199254740993"), Some("0.12345678901234567891"), Some("007"), Some("é \"x\",\n\\;😀")];
    [first, [Some("-1"), None, Some(""), None]].map(|row| row.map(|text| text.map(str::to_owned)).into()).into()
}

impl Rig {
    pub(crate) async fn read(&self, from: &Value, context: &Context) -> Result<RowSet> {
        let RowSource::Finite(reader) = self.source(from) else { panic!("it is not finite") };
        let (path, retries) = (from["path"].as_str().unwrap_or_default().to_owned(), Retries::of(&Pipeline::default()));
        let request = ReadRequest {
            bindings: Bindings::default(),
            path,
            body: None,
            cursor: None,
            retries: &retries,
            claim: None,
        };
        Spooling::new(self.path("spool")).collect(context, |output| reader.read(request, output)).await
    }

    /// For an origin that has the [`JSON_LINES`].
    pub async fn reads_exactly_within_its_limit(&self, from: Value) {
        assert_eq!(self.read(&from, &self.context()).await.unwrap().text_rows(9).unwrap(), rows_of_json_lines());
        self.waits_for_the_limit(async |context| self.read(&from, context).await).await;
    }

    /// For an origin that does not end by itself.
    pub async fn stops_reading(&self, from: Value, has_begun: impl AsyncFnMut() -> bool) {
        let context = self.context();
        stops(&context, self.read(&from, &context), has_begun).await;
    }

    /// For a lookup that finds `{"code": "007"}` by its `path`, or by binding `:code`.
    pub async fn looks_up_within_its_limit(&self, keys: Value) {
        let lookup = self.connection.clone().lookup(&serde_json::from_value(keys.clone()).unwrap()).unwrap();
        let (columns, retries) =
            ([("code", Cell { kind: Kind::Text, text: "007".to_owned() })], Retries::of(&Pipeline::default()));
        let key = LookupKey {
            path: keys["path"].as_str().unwrap_or_default(),
            columns: &columns,
            bindings: &Bindings::default(),
        };
        assert_eq!(lookup.find(key, &retries, &self.context()).await.unwrap().text, r#"{"code":"007"}"#);
        self.waits_for_the_limit(async |context| lookup.find(key, &retries, context).await).await;
    }

    async fn open_stream(&self, from: &Value, start: Start) -> Box<dyn StreamSource> {
        let RowSource::Stream(open) = self.source(from) else { panic!("it is no stream") };
        on_thread(move || open(start)).await.unwrap()
    }

    /// A micro-batch that was claimed comes again as it was after a restart, and a stop ends the wait for the next.
    /// Returns its rows.
    pub async fn repeats_what_it_has_claimed(&self, from: Value) -> Vec<TextRow> {
        let context = self.context();
        let rows = async |claimed: Arc<dyn heddle_connector::ClaimedRows>| {
            let read = |output: Output| on_thread(move || claimed.read(output)?.flush_blocking());
            Spooling::new(self.path("spool")).collect(&context, read).await.unwrap().text_rows(9).unwrap()
        };
        let mut stream = self.open_stream(&from, Start::Beginning).await;
        let first =
            until("rows", async || Some(stream.next(&context).await.unwrap()).filter(|rows| !rows.is_empty())).await;
        let mut restarted = self.open_stream(&from, Start::Saved(stream.offsets().unwrap().details)).await;
        let (first, again) = (rows(first).await, rows(restarted.again(&context).await.unwrap()).await);
        assert!(!first.is_empty() && first == again, "{first:?} {again:?}");
        restarted.advance();
        let wait = async {
            loop {
                let next = restarted.next(&context).await?;
                assert!(next.is_empty() || rows(next).await != first, "rows came twice");
            }
        };
        context.stop.cancel();
        let ended: Result<()> = wait.await;
        assert!(ended.unwrap_err().is_stopped());
        first
    }

    /// For a stream that has the [`JSON_LINES`].
    pub async fn streams_exactly_within_its_limit(&self, from: Value) {
        assert_eq!(self.repeats_what_it_has_claimed(from.clone()).await, rows_of_json_lines());
        let mut stream = self.open_stream(&from, Start::Beginning).await;
        self.waits_for_the_limit(async |context| {
            while stream.next(context).await?.is_empty() {}
            Ok(())
        })
        .await;
    }

    /// `send` gets the address that it listens on, if it has one, and sends the [`JSON_LINES`] as events. With
    /// `acknowledges`, that must not return before they are stored.
    pub async fn listens_exactly(&self, from: Value, acknowledges: bool, send: impl AsyncFnOnce(Option<String>)) {
        let RowSource::Events(listener) = self.source(&from) else { panic!("it is no listener") };
        let queue = Arc::new(Queue { address: Mutex::default(), events: Mutex::default(), arrived: Semaphore::new(0) });
        let listening = ListenerContext { intake: queue.clone(), context: self.context() };
        let exchange = async {
            send(until("it to listen", async || queue.address.lock().unwrap().clone()).await).await;
            assert!(!acknowledges || queue.arrived.available_permits() == JSON_LINES.len());
            _ = queue.arrived.acquire_many(JSON_LINES.len() as u32).await;
            listening.context.stop.cancel();
        };
        let both = async { tokio::join!(listener.listen("heddle-test", None, &listening), exchange).0 };
        let ended = tokio::time::timeout(std::time::Duration::from_secs(60), both).await.expect("it never ended");
        assert!(ended.as_ref().err().is_none_or(|error| error.is_stopped()), "{ended:?}");
        assert_eq!(Vec::from_iter(queue.events.lock().unwrap().iter().map(|event| event.body.as_str())), JSON_LINES);
    }
}

struct Queue {
    address: Mutex<Option<Option<String>>>,
    events: Mutex<Vec<Event>>,
    arrived: Semaphore,
}

impl Intake for Queue {
    fn room(&self) -> BoxFuture<'_, usize> {
        Box::pin(async { 100 })
    }

    fn store(&self, events: Vec<Event>, _: Option<String>) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            // As a commit would, it gives an answer that comes too early the time to get out.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            self.arrived.add_permits(events.len());
            self.events.lock().unwrap().extend(events);
            Ok(())
        })
    }

    fn report(&self, condition: Condition) {
        if let Condition::Listening(address) = condition {
            *self.address.lock().unwrap() = Some(address);
        }
    }
}
