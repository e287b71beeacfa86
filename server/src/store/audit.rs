//! The audit log.

use anyhow::Result;
use heddle_model::{AuditEntry, Page};
use serde::Deserialize;
use sqlx::AnyConnection;

use super::{Cell, Store, containing, insert, next_id};

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    pub user: Option<String>,
    /// Such as `sources.sales`.
    pub object: Option<String>,
    /// Part of the user's name or of the object.
    pub search: Option<String>,
}

/// It has its ID already, so writing it twice does no harm.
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
        let conditions = [
            ("user_name = ?", filter.user),
            ("object = ?", filter.object),
            ("lower(user_name || ' ' || object) like ? escape '!'", filter.search.as_deref().map(containing)),
        ];
        self.page("audit where 1 = 1", &conditions, "id desc", offset, limit).await
    }
}
