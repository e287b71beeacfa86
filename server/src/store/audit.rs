//! The audit log.

use anyhow::Result;
use heddle_model::{AuditEntry, Page};
use serde::Deserialize;
use sqlx::AnyConnection;

use super::sql::{lowered, words};
use super::{Cell, Store, containing, insert, next_id};

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    pub user: Option<String>,
    /// Such as `sources.sales`.
    pub object: Option<String>,
    /// Words, each of which is part of the user's name, the action or the object.
    pub search: Option<String>,
}

/// The row includes its ID, so writing it twice does no harm.
pub(super) type AuditRow = [Cell; 4];

pub(super) fn row(entry: &AuditEntry) -> Result<AuditRow> {
    let [user, object] = [&entry.user, &entry.object].map(|text| text.replace('\0', "").into());
    Ok([next_id(entry.time).into(), user, object, serde_json::to_string(entry)?.into()])
}

pub(super) async fn write(connection: &mut AnyConnection, rows: Vec<AuditRow>) -> Result<()> {
    insert(connection, "audit", ["id", "user_name", "object", "body"], 1, rows).await
}

impl Store {
    pub async fn add_to_audit(&self, entry: &AuditEntry) -> Result<()> {
        write(&mut *self.writer.acquire().await?, vec![row(entry)?]).await
    }

    /// Newest first.
    pub async fn audit(&self, filter: AuditFilter, offset: u64, limit: u64) -> Result<Page<AuditEntry>> {
        let has = |word: &str| {
            // The action has no column, and the two databases share no function that reads JSON.
            let action = r#"body like '{"time":%,"action":"' || ? || '","object":"%' escape '!'"#;
            let refused =
                if word.eq_ignore_ascii_case("refused") { r#"body like '%"refused":true%'"# } else { "false" };
            let names = lowered("user_name || ' ' || object", word);
            (format!("({names} like ? escape '!' or {action} or {refused})"), containing(word))
        };
        let searches = Vec::from_iter(words(filter.search.as_deref()).map(has));
        let mut conditions = vec![("user_name = ?", filter.user), ("object = ?", filter.object)];
        conditions.extend(searches.iter().map(|(condition, word)| (condition.as_str(), Some(word.clone()))));
        self.page("audit where 1 = 1", &conditions, "id desc", offset, limit).await
    }
}
