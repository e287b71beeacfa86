//! The temporary table through which rows go that have a key, or that `COPY` cannot write.

use heddle_connector::{Action, Load, Write};
use heddle_rows::Result;
use heddle_sql::merge::{ORDER, Parts};
use heddle_sql::{TablePlan, joined};
use sqlx::{AssertSqlSafe, PgConnection};

use crate::dialect::MERGE;
use crate::error::Classify;
use crate::schema::execute;

pub(crate) const STAGE: &str = "pg_temp._heddle_stage";
const CHANGED: &str = "pg_temp._heddle_changed";
/// Fewer rows are not worth a look.
const MANY_ROWS: u64 = 10_000;
const SAMPLED_ROWS: f64 = 1_000.0;
/// Compiling the joins takes longer than it saves, and by default their hash tables would go to disk.
const FOR_LARGE_JOINS: &str = "SELECT set_config(name, CASE name WHEN 'jit' THEN 'off' \
    ELSE greatest(setting::int8, 32768)::text END, true) FROM pg_settings WHERE name IN ('jit', 'work_mem')";

pub(crate) fn create_sql(table: &str, load: &Load, plan: &TablePlan) -> String {
    // No reader has looked at the keys of rows that pass through.
    let key = plan.lookup(&load.write).into_iter().filter(|_| load.is_passthrough);
    let required = joined(key.map(|column| format!(", ALTER {} SET NOT NULL", heddle_sql::quoted(&column.name))), "");
    format!(
        "CREATE TABLE {STAGE} AS SELECT {} FROM {table} WITH NO DATA; \
         ALTER TABLE {STAGE} ADD {ORDER} bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000){required};",
        plan.target_list()
    )
}

pub(crate) async fn drop(connection: &mut PgConnection) -> Result<()> {
    execute(connection, format!("DROP TABLE IF EXISTS {STAGE}, {CHANGED}")).await.map(|_| ())
}

/// Readies a stage of so many rows for the merge. Returns the table that has those which matter, and whether it is
/// known to have no key twice.
pub(crate) async fn prepare(
    connection: &mut PgConnection,
    table: &str,
    rows: u64,
    load: &Load,
    plan: &TablePlan,
) -> Result<(&'static str, bool)> {
    let (Write::Keyed { key, action }, Some(columns)) = (&load.write, plan.lookup_columns(&load.write)) else {
        return Ok((STAGE, false));
    };
    execute(connection, format!("SET LOCAL default_statistics_target = 10; ANALYZE {STAGE} ({columns})")).await?;
    if rows < MANY_ROWS {
        return Ok((STAGE, false));
    }
    execute(connection, FOR_LARGE_JOINS.to_owned()).await?;
    let Parts { same_key, is_outdated, .. } = Parts::new(&MERGE, STAGE, (key, *action), load, plan);
    if *action == Action::Upsert && !plan.creates && key.iter().all(|index| load.rows.columns[*index].required) {
        let is_news = format!("kept.{} IS NULL OR {is_outdated}", plan.target(key[0]));
        let (join, percent) = (format!("LEFT JOIN {table} AS kept ON {same_key}"), 100.0 * SAMPLED_ROWS / rows as f64);
        let sample = format!(
            "SELECT avg((({is_news}) IS TRUE)::int) < 0.2 FROM {STAGE} AS fresh TABLESAMPLE SYSTEM ({percent}) {join}"
        );
        if holds(connection, sample).await? {
            // One pass over all rows then leaves few for the others. It takes whole keys, since a key's last row wins.
            let news = joined(key.iter().map(|index| format!("fresh.{}", plan.target(*index))), ", ");
            // That pass has just read the table, so its index is cheaper than a second scan.
            let sql = format!(
                "CREATE TABLE {CHANGED} AS SELECT * FROM {STAGE} WHERE ({columns}) IN \
                 (SELECT {news} FROM {STAGE} AS fresh {join} WHERE {is_news}); ANALYZE {CHANGED} ({columns}); \
                 SET LOCAL random_page_cost = 1"
            );
            return execute(connection, sql).await.map(|_| (CHANGED, false));
        }
    }
    Ok((STAGE, holds(connection, format!("SELECT count(DISTINCT ({columns})) = count(*) FROM {STAGE}")).await?))
}

async fn holds(connection: &mut PgConnection, query: String) -> Result<bool> {
    let answer: Option<bool> = sqlx::query_scalar(AssertSqlSafe(query)).fetch_one(connection).await.classify()?;
    Ok(answer == Some(true))
}
