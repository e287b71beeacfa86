//! A watched folder as a gateway's listener: each row of a file is an event. A file may be larger than the queue, so
//! with each batch goes how far into the round's files it has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_model::MAX_EVENT_BYTES;
use serde::{Deserialize, Serialize};

use super::{Condition, Event, Post, Subscription};
use crate::collect::Collected;
use crate::context::Context;
use crate::endless::{Arrival, Start, damaged_cursor};
use crate::error::Result;
use crate::flow::{Catcher, Journal, Round};
use crate::host::KeptRow;
use crate::rows::Batch;
use crate::secrets::Secrets;
use crate::steps::{Record, Scope};
use crate::thread::on_thread;
use crate::{Job, Runner};

#[derive(Default, Serialize, Deserialize)]
struct State {
    offsets: Option<serde_json::Value>,
    /// While a round is under way: how many rows of each of its files are stored.
    stored: Option<BTreeMap<String, u64>>,
}

impl State {
    fn text(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }
}

fn unreadable(KeptRow { shown, .. }: KeptRow) -> Event {
    let values: Vec<String> = shown.values.into_iter().flatten().collect();
    Event::flawed(values.join(",").as_bytes(), "", &shown.error)
}

fn events(batch: &Batch, columns: &Scope) -> Vec<Event> {
    let event = |row| match columns.json(Record { row, made: &[] }) {
        Ok(body) if body.len() > MAX_EVENT_BYTES => Event::too_large(body.as_bytes(), batch.file()),
        Ok(body) => Event::new(body, batch.file()),
        Err(fault) => Event::flawed(b"", batch.file(), &fault.at(row).message),
    };
    batch.rows().map(event).collect()
}

impl Runner {
    pub(super) async fn watch(&self, subscription: &Subscription, post: &Post) -> Result<()> {
        // What a listener of another kind has left means nothing here.
        let saved = subscription.state.as_deref().filter(|state| state.starts_with('{')).map(serde_json::from_str);
        let mut state: State = saved.transpose().map_err(|_| damaged_cursor())?.unwrap_or_default();
        let mut job = Job::of_events("", Default::default(), subscription.config.clone());
        job.pipeline.from = subscription.from.clone();
        let start = state.offsets.take().map_or(Start::Beginning, Start::Saved);
        let watching =
            Context::new(Some(Catcher::warning(post.intake.clone())), Secrets::of([]), post.context.stop.clone());
        let mut inlet = self.inlet(&job, start, &watching).await?;
        post.intake.report(Condition::Listening(None));
        loop {
            post.room().await?;
            let arrival = if state.stored.is_some() { inlet.again(&watching) } else { inlet.next(&watching) }.await?;
            post.intake.report(Condition::Listening(None));
            state.offsets = Some(inlet.offsets()?.details);
            self.store_files(&job, arrival, &mut state, post).await?;
            inlet.advance();
            state = State { offsets: Some(inlet.offsets()?.details), stored: None };
            post.store(Vec::new(), state.text()).await?;
        }
    }

    async fn store_files(&self, job: &Job, arrival: Arc<dyn Arrival>, state: &mut State, post: &Post) -> Result<()> {
        // The rows that cannot be read come first, and are stored already if the round has begun.
        let (intake, has_begun) = (post.intake.clone(), state.stored.is_some());
        let catcher = Catcher::passing(move |rows| {
            let (intake, events) = (intake.clone(), rows.into_iter().filter(|_| !has_begun).map(unreadable).collect());
            Box::pin(async move { intake.store(events, None).await })
        });
        let journal = Arc::new(Journal::new(job, catcher, self.spool_folder()));
        let rows =
            Round::of(arrival).collect(self.spool_folder(), None, &post.context.keeping(journal.clone())).await?;
        journal.save_unreadable().await?;

        let Collected { spool, columns, .. } = rows;
        let (spool, columns) = (Arc::new(spool), Scope::of(&columns));
        let (mut position, mut to_skip) = (Default::default(), state.stored.get_or_insert_default().clone());
        loop {
            let (spool, columns) = (spool.clone(), columns.clone());
            let next = on_thread(move || {
                let batch = spool.next(&mut position).transpose()?;
                Ok(batch.map(|batch| (batch.file().to_owned(), events(&batch, &columns), position)))
            });
            let Some((file, mut events, after)) = next.await? else { return Ok(()) };
            position = after;
            if let Some(left) = to_skip.get_mut(&file) {
                *left -= events.drain(..events.len().min(*left as usize)).count() as u64;
            }
            while !events.is_empty() {
                let count = post.room().await?.min(events.len());
                *state.stored.get_or_insert_default().entry(file.clone()).or_default() += count as u64;
                post.store(events.drain(..count).collect(), state.text()).await?;
            }
        }
    }
}
