//! Deliveries to an API. If one stops short, the next run continues it under the same idempotency keys.

use anyhow::Result;
use heddle_engine::ElementId;
use heddle_model::{Element, RunId};
use sqlx::AnyConnection;

use super::{Store, insert};

#[derive(Clone)]
pub struct Delivery {
    /// Tells apart the deliveries of one pipeline that send different things.
    pub scope: String,
    pub key_base: String,
}

/// What a new delivery takes over from an unfinished one of its scope.
#[derive(Clone, Copy, PartialEq)]
pub enum Takeover {
    /// A user wants the rows sent again, so the unfinished one is closed.
    Nothing,
    /// Only the idempotency keys: for `write` steps on the way to a table or a file, whose load starts over.
    Keys,
    KeysAndPosition,
}

/// The open deliveries of a scope whose elements have ended, oldest first, each with whether it reached its end.
async fn ended(connection: &mut AnyConnection, element: &str, scope: &str) -> Result<Vec<(RunId, String, bool)>> {
    let select = sqlx::query_as(
        "select d.run_id, d.key_base, e.body from deliveries d join elements e on e.run_id = d.run_id and e.place = d.place
         where d.element = $1 and d.scope = $2 and d.is_open = 1 order by d.run_id",
    );
    let rows: Vec<(RunId, String, String)> = select.bind(element).bind(scope).fetch_all(connection).await?;
    let mut ended = Vec::new();
    for (run, key_base, body) in rows {
        let element: Element = serde_json::from_str(&body)?;
        ended.extend(element.status.has_ended().then_some((run, key_base, element.reached_end)));
    }
    Ok(ended)
}

/// Copies an element's checkpoint and failed rows from an earlier run, so that it goes on from there.
async fn inherit(connection: &mut AnyConnection, earlier: RunId, run: RunId, element: &str) -> Result<()> {
    let select = sqlx::query_scalar("select body from checkpoints where run_id = $1 and element = $2");
    let body: Option<String> = select.bind(earlier).bind(element).fetch_optional(&mut *connection).await?;
    let position: Option<String> = body.map_or(Ok(None), |body| serde_json::from_str(&body))?;
    let Some(position) = position.as_deref().and_then(heddle_runner::continued) else { return Ok(()) };
    let place = [run.into(), element.into(), serde_json::to_string(&position)?.into()];
    insert(connection, "checkpoints", ["run_id", "element", "body"], 2, vec![place]).await?;
    let copy = sqlx::query(
        "insert into failed_rows (run_id, element, number, body, payload)
         select $1, element, number, body, payload from failed_rows where run_id = $2 and element = $3 on conflict do nothing",
    );
    copy.bind(run).bind(earlier).bind(element).execute(connection).await?;
    Ok(())
}

impl Store {
    pub async fn delivery(&self, run: RunId, element: &str) -> Result<Option<Delivery>> {
        let select = sqlx::query_as("select scope, key_base from deliveries where run_id = $1 and element = $2");
        let row: Option<(String, String)> = select.bind(run).bind(element).fetch_optional(&self.readers).await?;
        Ok(row.map(|(scope, key_base)| Delivery { scope, key_base }))
    }

    /// Whether a delivery still waits for a run to go on with it.
    pub async fn is_unfinished(&self, element: &str, delivery: &Delivery) -> Result<bool> {
        let ended = ended(&mut *self.readers.acquire().await?, element, &delivery.scope).await?;
        Ok(ended.iter().any(|(_, key_base, reached_end)| *key_base == delivery.key_base && !reached_end))
    }

    /// Notes an element's delivery. Returns the base of its keys, and the run whose delivery it continues, if any.
    pub async fn begin_delivery(
        &self,
        id: ElementId,
        element: &str,
        Delivery { scope, mut key_base }: Delivery,
        takeover: Takeover,
    ) -> Result<(String, Option<RunId>)> {
        let (mut transaction, mut continued) = (self.writer.begin().await?, None);
        for (run, keys, reached_end) in ended(&mut transaction, element, &scope).await? {
            if takeover != Takeover::Nothing && !reached_end {
                // If two unfinished deliveries ran side by side, this run continues only the older one.
                if continued.is_some() {
                    continue;
                }
                (key_base, continued) = (keys, Some(run));
            }
            let close = sqlx::query("update deliveries set is_open = 0 where run_id = $1 and element = $2");
            close.bind(run).bind(element).execute(&mut *transaction).await?;
        }
        if let Some(earlier) = continued.filter(|_| takeover == Takeover::KeysAndPosition) {
            inherit(&mut transaction, earlier, id.run, element).await?;
        }
        let row =
            [id.run.into(), element.into(), (id.index as i64).into(), scope.into(), key_base.as_str().into(), 1.into()];
        insert(
            &mut transaction,
            "deliveries",
            ["run_id", "element", "place", "scope", "key_base", "is_open"],
            2,
            vec![row],
        )
        .await?;
        transaction.commit().await?;
        Ok((key_base, continued))
    }

    pub async fn inherit_position(&self, earlier: RunId, run: RunId, element: &str) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        inherit(&mut transaction, earlier, run, element).await?;
        Ok(transaction.commit().await?)
    }
}
