//! The state of jobs, and the tokens of collectors.

use std::collections::BTreeMap;

use anyhow::Result;
use heddle_engine::JobState;
use heddle_model::Kind;
use sqlx::AnyConnection;

use super::{Store, insert};

pub(super) async fn write(connection: &mut AnyConnection, jobs: &[(String, Option<JobState>)]) -> Result<()> {
    let mut rows = Vec::new();
    for (name, state) in jobs {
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
    pub async fn jobs(&self) -> Result<BTreeMap<String, JobState>> {
        let rows: Vec<(String, String)> =
            sqlx::query_as("select name, body from jobs").fetch_all(&self.readers).await?;
        rows.into_iter().map(|(name, body)| Ok((name, serde_json::from_str(&body)?))).collect()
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
