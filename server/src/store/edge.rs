//! The state of jobs, and the tokens of collectors.

use std::collections::BTreeMap;

use anyhow::Result;
use heddle_engine::JobState;
use heddle_model::Kind;
use sqlx::AnyConnection;

use super::{Store, insert};

/// The prefix of a cursor's owner when the origin is on a collector's machine. The collector's name follows.
const COLLECTOR: &str = "collector ";

/// Gives a collector the latest offsets that any has saved for a job. The others' are then behind, and are deleted.
async fn hand_over_offsets(connection: &mut AnyConnection, job: &str, pipeline: &str, collector: &str) -> Result<()> {
    let select = sqlx::query_scalar(
        "select owner from cursors where pipeline = $1 and job = $2 and owner like $3 order by saved_at desc limit 1",
    );
    let select = select.bind(pipeline).bind(job).bind(format!("{COLLECTOR}%"));
    let (latest, heir): (Option<String>, _) =
        (select.fetch_optional(&mut *connection).await?, format!("{COLLECTOR}{collector}"));
    let Some(latest) = latest.filter(|latest| *latest != heir) else { return Ok(()) };
    let delete = sqlx::query("delete from cursors where pipeline = $1 and job = $2 and owner <> $3");
    delete.bind(pipeline).bind(job).bind(&latest).execute(&mut *connection).await?;
    let rename = sqlx::query("update cursors set owner = $3 where pipeline = $1 and job = $2");
    rename.bind(pipeline).bind(job).bind(heir).execute(connection).await?;
    Ok(())
}

pub(super) async fn write(connection: &mut AnyConnection, jobs: &[(String, Option<JobState>)]) -> Result<()> {
    let mut rows = Vec::new();
    for (name, state) in jobs {
        if let Some((pipeline, collector)) = state.as_ref().and_then(JobState::heir) {
            hand_over_offsets(connection, name, pipeline, collector).await?;
        }
        match state {
            Some(state) => rows.push([name.as_str().into(), serde_json::to_string(state)?.into()]),
            None => _ = sqlx::query("delete from jobs where name = $1").bind(name).execute(&mut *connection).await?,
        }
    }
    insert(connection, "jobs", ["name", "body"], 1, rows).await
}

pub(super) async fn delete_token(connection: &mut AnyConnection, kind: Kind, name: &str) -> Result<()> {
    let delete = sqlx::query("delete from object_tokens where kind = $1 and name = $2");
    delete.bind(kind.table()).bind(name).execute(connection).await?;
    Ok(())
}

impl Store {
    pub async fn has_offsets_of_collector(&self, name: &str) -> Result<bool> {
        let select = sqlx::query_scalar("select distinct owner from cursors where owner like $1");
        let owners: Vec<String> = select.bind(format!("{COLLECTOR}%")).fetch_all(&self.readers).await?;
        // A backfill's parameters may follow the name.
        let is_its =
            |owner: &String| owner.strip_prefix(COLLECTOR).and_then(|rest| rest.split(' ').next()) == Some(name);
        Ok(owners.iter().any(is_its))
    }

    pub async fn jobs(&self) -> Result<BTreeMap<String, JobState>> {
        let rows: Vec<(String, String)> =
            sqlx::query_as("select name, body from jobs").fetch_all(&self.readers).await?;
        // Release 0.1.0 did not note which collectors have a job's offsets.
        let select = sqlx::query_as("select job, pipeline, owner from cursors where job <> '' order by saved_at desc");
        let (cursors, mut offsets): (Vec<(String, String, String)>, BTreeMap<_, Vec<_>>) =
            (select.fetch_all(&self.readers).await?, BTreeMap::new());
        for (job, pipeline, owner) in cursors {
            offsets.entry(job).or_default().extend(owner.strip_prefix(COLLECTOR).map(|on| (pipeline, on.to_owned())));
        }
        let state = |(name, body): (String, String)| {
            let mut state: JobState = serde_json::from_str(&body)?;
            state.learn_homes(offsets.get(&name).map_or(&[], Vec::as_slice));
            Ok((name, state))
        };
        rows.into_iter().map(state).collect()
    }

    /// The digest of an object's own token.
    pub async fn token(&self, kind: Kind, name: &str) -> Result<Option<String>> {
        let select = sqlx::query_scalar("select token_hash from object_tokens where kind = $1 and name = $2");
        Ok(select.bind(kind.table()).bind(name).fetch_optional(&self.readers).await?)
    }

    pub async fn set_token(&self, kind: Kind, name: &str, token_hash: Option<String>) -> Result<()> {
        let mut connection = self.writer.acquire().await?;
        let Some(token_hash) = token_hash else { return delete_token(&mut connection, kind, name).await };
        let row = [kind.table().into(), name.into(), token_hash.into()];
        insert(&mut connection, "object_tokens", ["kind", "name", "token_hash"], 2, vec![row]).await
    }
}
