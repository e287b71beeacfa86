//! Heddle's metadata tables: a record of each table that it writes, the receipts of loads, and cursors' positions.

use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::schema::execute;
use super::turns::take_turn;
use crate::error::Result;
use crate::sql::Dialect;
use crate::table::{
    LOADS, Load, Metadata, POSITIONS, Plan, RECEIPT_MILLIS, Record, RowChange, State, TABLES, bookkeeping_sql,
    positions_sql,
};

pub(super) async fn record(connection: &mut PgConnection, identifier: &str) -> Result<Option<Record>> {
    let sql = AssertSqlSafe(format!("SELECT row_count, state FROM {TABLES} WHERE identifier = $1"));
    let row: Option<(i64, String)> = sqlx::query_as(sql).bind(identifier).fetch_optional(connection).await?;
    Ok(row.map(|(rows, state)| Record { row_count: rows.unsigned_abs(), state: State::parse(&state) }))
}

/// Which of them are there for this user.
pub(super) async fn find(connection: &mut PgConnection) -> Result<Metadata> {
    let sql = "SELECT coalesce(has_table_privilege(to_regclass($1), 'INSERT') AND has_table_privilege(to_regclass($2), 'INSERT'), false), \
               coalesce(has_table_privilege(to_regclass($3), 'SELECT') AND has_table_privilege(to_regclass($3), 'INSERT'), false)";
    let (has_records, has_positions) =
        sqlx::query_as(sql).bind(TABLES).bind(LOADS).bind(POSITIONS).fetch_one(connection).await?;
    Ok(Metadata { has_records, has_positions })
}

/// Creates those that the load needs, as far as this user may.
pub(super) async fn create(connection: &mut PgConnection, load: &Load) -> Result<Metadata> {
    take_turn(connection, TABLES).await?;
    let sql = "SELECT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false) AND NOT EXISTS \
               (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1)";
    let positions = load.position.is_some().then(|| (POSITIONS, positions_sql()));
    for (table, definition) in [(TABLES, bookkeeping_sql())].into_iter().chain(positions) {
        if sqlx::query_scalar(sql).bind(table).fetch_one(&mut *connection).await? {
            execute(connection, definition).await?;
        }
    }
    // At once, so that other loads need not wait for this one. Nothing else has been written yet.
    connection.execute("COMMIT AND CHAIN").await?;
    find(connection).await
}

/// False if this load has been made already. The table must be there, since its true name is the key.
pub(super) async fn write_position(connection: &mut PgConnection, load: &Load, plan: &Plan) -> Result<bool> {
    const IS_OF_TABLE: &str = "identifier = to_regclass($1)::text";
    if !load.touches_positions(plan) {
        return Ok(true);
    }
    let table = Dialect::Postgres.table(&load.table);
    let select = sqlx::query_as(AssertSqlSafe(format!("SELECT owner, load_id FROM {POSITIONS} WHERE {IS_OF_TABLE}")));
    let found = select.bind(&table).fetch_all(&mut *connection).await?;
    let Some(edits) = load.position_edits(plan, found)? else { return Ok(false) };
    for (verb, owner) in edits.statements() {
        let edit = sqlx::query(AssertSqlSafe(format!("{verb} WHERE {IS_OF_TABLE} AND owner = $2")));
        edit.bind(&table).bind(owner).execute(&mut *connection).await?;
    }
    if let Some(change) = &load.position {
        let insert =
            sqlx::query(AssertSqlSafe(format!("INSERT INTO {POSITIONS} VALUES (to_regclass($1)::text, $2, $3, $4)")));
        insert
            .bind(&table)
            .bind(&change.to.owner)
            .bind(&change.to.load_id)
            .bind(change.body())
            .execute(connection)
            .await?;
    }
    Ok(true)
}

pub(super) async fn write_record(
    connection: &mut PgConnection,
    load: &Load,
    plan: &Plan,
    change: RowChange,
) -> Result<()> {
    let identifier = Dialect::Postgres.table(&load.table);
    let rows: i64 = match plan.rows_after(&load.write, change) {
        Some(rows) => rows.cast_signed(),
        None => {
            sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {identifier}")))
                .fetch_one(&mut *connection)
                .await?
        }
    };
    let sql = format!(
        "INSERT INTO {TABLES} VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (identifier) \
         DO UPDATE SET (element, pipeline, row_count, updated_at, state) = ($3, $4, $5, $6, $7)"
    );
    let names = sqlx::query(AssertSqlSafe(sql))
        .bind(identifier)
        .bind(&load.table)
        .bind(load.element.name())
        .bind(&load.pipeline);
    names.bind(rows).bind(jiff::Timestamp::now().as_millisecond()).bind(plan.state.json()).execute(connection).await?;
    Ok(())
}

/// False if this load has one already.
pub(super) async fn write_receipt(connection: &mut PgConnection, load: &Load) -> Result<bool> {
    let sql = format!(
        "WITH expired AS (DELETE FROM {LOADS} WHERE id IN (SELECT id FROM {LOADS} WHERE loaded_at < $3 OR id = $4 FOR UPDATE SKIP LOCKED)) \
         INSERT INTO {LOADS} VALUES ($1, $2) ON CONFLICT DO NOTHING"
    );
    let now = jiff::Timestamp::now().as_millisecond();
    let written = sqlx::query(AssertSqlSafe(sql))
        .bind(&load.id)
        .bind(load.receipt_time(now))
        .bind(now - RECEIPT_MILLIS)
        .bind(load.outdated_receipt())
        .execute(connection)
        .await?;
    Ok(written.rows_affected() == 1)
}
