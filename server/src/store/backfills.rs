//! Backfills, and how each of their firings has fared.

use anyhow::Result;
use heddle_engine::{BackfillState, FiringState};
use heddle_model::{Backfill, BackfillId, Config, Kind, Page, RunStatus};
use serde_json::to_string;
use sqlx::AnyConnection;

use super::{Batch, Cell, Store, insert, parse_all};

pub(super) async fn write(connection: &mut AnyConnection, batch: &Batch<'_>) -> Result<()> {
    let (mut backfills, mut firings) = (Vec::new(), Vec::new());
    for BackfillState { backfill, firings: changed } in &batch.changes.backfills {
        let (trigger, ended_at) =
            (batch.config.id(Kind::Triggers, &backfill.trigger), backfill.ended_at.map(|time| time.0));
        let standalone = i64::from(batch.standalone);
        backfills.push([
            backfill.id.into(),
            trigger.into(),
            standalone.into(),
            Cell::Number(ended_at),
            to_string(backfill)?.into(),
        ]);
        for (place, state) in changed {
            firings.push([
                backfill.id.into(),
                (*place as i64).into(),
                state.firing.status.name().into(),
                to_string(state)?.into(),
            ]);
        }
    }
    insert(connection, "backfills", ["id", "trigger_id", "standalone", "ended_at", "body"], 1, backfills).await?;
    insert(connection, "backfill_firings", ["backfill_id", "place", "status", "body"], 2, firings).await
}

impl Store {
    pub async fn last_backfill_id(&self) -> Result<BackfillId> {
        Ok(sqlx::query_scalar("select coalesce(max(id), 0) from backfills").fetch_one(&self.readers).await?)
    }

    /// With the name that its trigger has now.
    pub async fn backfill(&self, id: BackfillId, config: &Config) -> Result<Option<Backfill>> {
        let select = sqlx::query_as("select trigger_id, body from backfills where id = $1").bind(id);
        let Some((trigger, body)): Option<(String, String)> = select.fetch_optional(&self.readers).await? else {
            return Ok(None);
        };
        Ok(Some(Backfill {
            trigger: config.name_of(Kind::Triggers, &trigger).to_owned(),
            ..serde_json::from_str(&body)?
        }))
    }

    /// Newest first.
    pub async fn backfills(&self, trigger: &str, config: &Config, offset: u64, limit: u64) -> Result<Page<Backfill>> {
        let of_trigger = [("trigger_id = ?", Some(config.id(Kind::Triggers, trigger).to_owned()))];
        let mut page: Page<Backfill> =
            self.page("backfills where 1 = 1", &of_trigger, "id desc", offset, limit).await?;
        page.items.iter_mut().for_each(|backfill| trigger.clone_into(&mut backfill.trigger));
        Ok(page)
    }

    pub async fn backfill_firings(
        &self,
        id: BackfillId,
        status: Option<RunStatus>,
        offset: u64,
        limit: u64,
    ) -> Result<Page<FiringState>> {
        let of_status = [("status = ?", status.map(|status| status.name().to_owned()))];
        self.page(&format!("backfill_firings where backfill_id = {id}"), &of_status, "place", offset, limit).await
    }

    pub async fn with_firings(&self, backfill: Backfill) -> Result<BackfillState> {
        let firings = self.backfill_firings(backfill.id, None, 0, u64::MAX).await?.items;
        Ok(BackfillState { backfill, firings: firings.into_iter().enumerate().collect() })
    }

    /// Those that were under way when their process ended: those of a server, or the standalone ones.
    pub async fn unfinished_backfills(&self, standalone: bool) -> Result<Vec<Backfill>> {
        let select =
            sqlx::query_scalar("select body from backfills where ended_at is null and standalone = $1 order by id");
        parse_all(select.bind(i64::from(standalone)).fetch_all(&self.readers).await?)
    }
}
