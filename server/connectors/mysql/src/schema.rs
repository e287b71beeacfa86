//! Looks at tables, and changes their shape. A change of shape commits, so it comes before the rows.

use std::mem::replace;

use heddle_connector::{Context, Load};
use heddle_model::ColumnType;
use heddle_rows::{Error, Refusal, Result};
use heddle_sql::{Existing, TableColumn, TablePlan, joined, quoted};
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Executor, FromRow, MySqlConnection, Row};

use crate::dialect::DIALECT;
use crate::error::Classify;
use crate::types::{HOLDS_JSON, NARROW_DECIMAL, column};

/// Binds the schema and the name of a table.
pub(crate) const IS_TABLE: &str = "table_schema = coalesce(?, database()) AND table_name = ?";
/// How much of a long value an index holds. A `tinytext` allows no more.
const PREFIX_CHARS: usize = 63;
/// The invisible key of a table on a server that insists on a primary key.
pub(crate) const ROW_ID: &str = "_heddle_row_id";
/// In MySQL and in MariaDB.
const NEEDS_PRIMARY_KEY: [u16; 2] = [3750, 1173];
const ROW_TOO_LARGE: u16 = 1118;
/// MariaDB does not wait for a table that is being changed, but leaves it out of `information_schema`.
const TABLE_SKIPPED: u16 = 1684;

/// Runs statements that bind nothing, and returns how many rows they changed.
pub(crate) async fn run(connection: &mut MySqlConnection, sql: String) -> Result<u64> {
    Ok(connection.execute(AssertSqlSafe(sql)).await.classify()?.rows_affected())
}

/// Runs a query that binds the schema and the name of a table, as [`IS_TABLE`] does.
pub(crate) async fn about_table<T>(connection: &mut MySqlConnection, table: &str, sql: &str) -> Result<Vec<T>>
where
    T: for<'r> FromRow<'r, MySqlRow> + Send + Unpin,
{
    let (database, name) = DIALECT.split(table);
    let found =
        sqlx::query_as(AssertSqlSafe(sql)).bind(database).bind(name).fetch_all(&mut *connection).await.classify()?;
    // A table that is left out would be taken for one that is missing, or has no columns or keys.
    let is_own = |message: &String| message.contains(&format!(".'{name}'"));
    match warnings(connection, &[TABLE_SKIPPED]).await?.into_iter().find(is_own) {
        Some(message) => Err(Error::refused(Refusal::Unavailable, TABLE_SKIPPED, message)),
        None => Ok(found),
    }
}

/// The messages of the last statement's warnings that have one of these codes.
pub(crate) async fn warnings(connection: &mut MySqlConnection, codes: &[u16]) -> Result<Vec<String>> {
    let mut messages = Vec::new();
    for note in connection.fetch_all("SHOW WARNINGS").await.classify()? {
        let code: u32 = note.try_get_unchecked(1).classify()?;
        if codes.iter().any(|known| u32::from(*known) == code) {
            messages.push(note.try_get_unchecked(2).classify()?);
        }
    }
    Ok(messages)
}

/// Text compares exactly, as in the other databases: `a`, `A` and `a ` are three keys.
pub(crate) async fn table_options(connection: &mut MySqlConnection) -> Result<String> {
    let version: String = sqlx::query_scalar("SELECT version()").fetch_one(connection).await.classify()?;
    let collation = if version.contains("MariaDB") { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
    Ok(format!("ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {collation}"))
}

/// Serialises Heddle's loads of one table, across processes, until the commit. Returns the name under which that table
/// is built when it is new.
pub(crate) async fn lock_table(connection: &mut MySqlConnection, table: &str) -> Result<String> {
    let sql = "SELECT CAST(coalesce(get_lock(concat('heddle:', hash), 31536000), 0) AS signed), hash \
               FROM (SELECT sha2(concat(coalesce(?, database(), ''), '.', ?), 224) AS hash) AS hashed";
    let (database, name) = DIALECT.split(table);
    let (locked, hash): (i64, String) =
        sqlx::query_as(sql).bind(database).bind(name).fetch_one(connection).await.classify()?;
    if locked != 1 {
        return Err(Error::new("the server refused the lock by which loads take turns"));
    }
    let stage = format!("_heddle_new_{}", hash.get(..32).unwrap_or(&hash));
    Ok(database.map_or(stage.clone(), |database| format!("{database}.{stage}")))
}

pub(crate) async fn columns(connection: &mut MySqlConnection, table: &str) -> Result<Vec<TableColumn>> {
    let sql = format!(
        "SELECT CAST(column_name AS char), CAST(column_type AS char), CAST(column_comment AS char), \
         CAST(is_nullable AS char), CAST(coalesce(generation_expression <> '', 0) AS signed), \
         CAST(version() LIKE '%MariaDB%' AND column_type = 'longtext' AND collation_name <=> 'utf8mb4_bin' AS signed) \
         FROM information_schema.columns WHERE {IS_TABLE} AND column_name <> '{ROW_ID}' ORDER BY ordinal_position"
    );
    let mut found: Vec<(String, String, String, String, i64, i64)> = about_table(connection, table, &sql).await?;
    // MariaDB's `JSON` is a name for that type and collation with a check. As a subquery, this would open every table
    // of every database.
    if found.iter().any(|(.., may_be_json)| *may_be_json == 1) {
        let sql = "SELECT CAST(constraint_name AS char) FROM information_schema.check_constraints \
                   WHERE constraint_schema = coalesce(?, database()) AND table_name = ? AND check_clause LIKE 'json_valid(%'";
        let checked: Vec<(String,)> = about_table(connection, table, sql).await?;
        for (name, _, comment, .., may_be_json) in &mut found {
            if *may_be_json == 1 && checked.iter().any(|(own,)| own == name) {
                HOLDS_JSON.clone_into(comment);
            }
        }
    }
    let columns = found.iter().map(|(name, declaration, comment, is_nullable, is_generated, _)| TableColumn {
        is_generated: *is_generated == 1,
        // Even a strict server may store the current time.
        replaces_null: declaration.starts_with("timestamp") && is_nullable == "NO",
        ..column(name, declaration, comment)
    });
    Ok(columns.collect())
}

pub(crate) async fn inspect(connection: &mut MySqlConnection, table: &str) -> Result<Option<Existing>> {
    let sql = format!(
        "SELECT CAST(engine AS char), CAST((SELECT transactions FROM information_schema.engines AS e \
         WHERE e.engine = t.engine) AS char) FROM information_schema.tables AS t WHERE {IS_TABLE}"
    );
    match about_table::<(Option<String>, Option<String>)>(connection, table, &sql).await?.first() {
        None => Ok(None),
        Some((Some(engine), Some(transactions))) if transactions != "YES" => {
            Err(Error::new(format!("its engine {engine} cannot undo a failed load; change it to InnoDB")))
        }
        Some(_) => Ok(Some(Existing::new(columns(connection, table).await?))),
    }
}

/// Whether `LOAD DATA` warns of all that an insert would refuse. MySQL's makes up a value without a word for a required
/// column that it is not given, and for a NULL there if the table has a trigger. So this is also false for a view, and
/// where this login would not be shown a trigger.
pub(crate) async fn warns_of_all(connection: &mut MySqlConnection, table: &str, plan: &TablePlan) -> Result<bool> {
    let sql = format!(
        "SELECT CAST(column_name AS char) FROM information_schema.columns WHERE {IS_TABLE} AND is_nullable = 'NO' \
         AND column_default IS NULL AND extra NOT LIKE '%auto_increment%' AND coalesce(generation_expression, '') = ''"
    );
    let required: Vec<(String,)> = about_table(connection, table, &sql).await?;
    // By itself, since as a subquery MariaDB would open every table of every database.
    let sql = "SELECT 1 FROM information_schema.triggers WHERE event_object_schema = coalesce(?, database()) AND event_object_table = ?";
    let has_trigger = !about_table::<(i64,)>(connection, table, sql).await?.is_empty();
    if has_trigger || !required.iter().all(|(name,)| plan.target_columns().any(|column| column.name == *name)) {
        return Ok(false);
    }
    let is_granted =
        "privilege_type = 'TRIGGER' AND CAST(replace(grantee, '''', '') AS binary) = CAST(current_user() AS binary)";
    let sql = format!(
        "SELECT 1 FROM information_schema.tables AS t WHERE {IS_TABLE} AND table_type = 'BASE TABLE' \
         AND (EXISTS (SELECT 1 FROM information_schema.user_privileges WHERE {is_granted}) \
         OR EXISTS (SELECT 1 FROM information_schema.schema_privileges AS p WHERE {is_granted} AND t.table_schema LIKE p.table_schema))"
    );
    Ok(!about_table::<(i64,)>(connection, table, &sql).await?.is_empty())
}

/// What follows a column of this type in an index.
pub(crate) fn prefix(declaration: &str) -> String {
    let mut words = declaration.split([' ', '(', ')']);
    let (base, length) =
        (words.next().unwrap_or_default(), words.next().and_then(|length| length.parse::<usize>().ok()));
    let ends_in = |ends: [&str; 2]| ends.iter().any(|end| base.ends_with(end));
    let is_long = ends_in(["text", "blob"]) || ends_in(["char", "binary"]) && length > Some(PREFIX_CHARS);
    if is_long { format!("({PREFIX_CHARS})") } else { String::new() }
}

pub(crate) fn index(columns: &[&TableColumn]) -> String {
    format!(
        "INDEX ({})",
        joined(columns.iter().map(|column| quoted(&column.name) + &prefix(&column.declaration)), ", ")
    )
}

/// A counter must lead an index.
fn index_of_counter(plan: &TablePlan, column: &TableColumn) -> Option<String> {
    (column.is_counter && plan.primary_key.first() != Some(&column.name)).then(|| index(&[column]))
}

pub(crate) async fn create(connection: &mut MySqlConnection, table: &str, load: &Load, plan: &TablePlan) -> Result<()> {
    let (table, options, lookup) = (DIALECT.table(table), table_options(connection).await?, plan.lookup(&load.write));
    let options =
        if plan.is_copy { format!("{options} COMMENT '{}'", heddle_sql::COPY_MARK) } else { options.to_string() };
    let (mut columns, mut extras) = (plan.columns.clone(), Vec::new());
    extras.extend((!plan.primary_key.is_empty()).then(|| plan.primary_key_sql()));
    let is_primary = lookup.iter().map(|column| &column.name).eq(&plan.primary_key);
    extras.extend((!lookup.is_empty() && !is_primary).then(|| index(&lookup)));
    extras.extend(columns.iter().filter_map(|column| index_of_counter(plan, column)));
    let (mut has_row_id, mut is_narrowed) = (false, false);
    loop {
        let parts = joined(columns.iter().map(TableColumn::definition).chain(extras.clone()), ", ");
        // The strict check takes each text at its longest, and not everyone may turn it off.
        let is_lax = is_narrowed && run(connection, "SET SESSION innodb_strict_mode = 0".to_owned()).await.is_ok();
        let created =
            run(connection, format!("DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({parts}) {options}")).await;
        if is_lax {
            run(connection, "SET SESSION innodb_strict_mode = DEFAULT".to_owned()).await?;
        }
        match created {
            Err(error)
                if NEEDS_PRIMARY_KEY.iter().any(|code| error.has_code(code)) && !replace(&mut has_row_id, true) =>
            {
                extras.push(format!("{ROW_ID} bigint NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"));
            }
            Err(error) if error.has_code(ROW_TOO_LARGE) && !replace(&mut is_narrowed, true) => {
                // A value that does not fit still fails its row.
                for column in columns.iter_mut().filter(|column| !plan.primary_key.contains(&column.name)) {
                    if column.declaration == "decimal(65,30)" {
                        column.full_type = Some(NARROW_DECIMAL.to_owned());
                    } else if column.declaration.starts_with("varchar") && column.default.is_none() {
                        column.full_type = Some("longtext".to_owned());
                    }
                }
            }
            Err(error) if error.has_code(ROW_TOO_LARGE) => {
                return Err(Error::new(format!(
                    "{error} Name fewer columns in `to.columns`, or make the table yourself"
                )));
            }
            created => return created.map(drop),
        }
    }
}

/// What a change of shape has left.
pub(crate) struct Reshaped {
    pub has_changed: bool,
    /// A load by key has to scan the table.
    pub lacks_index: bool,
}

/// Gives the table the plan's columns, and one of Heddle's own an index on the key.
pub(crate) async fn reshape(
    connection: &mut MySqlConnection,
    load: &Load,
    plan: &TablePlan,
    context: &Context,
) -> Result<Reshaped> {
    let change = |verb: &str, index: &usize| format!("{verb} COLUMN {}", plan.columns[*index].definition());
    let added = plan.added.iter().map(|index| change("ADD", index));
    let mut changes: Vec<String> = added.chain(plan.retyped.iter().map(|index| change("MODIFY", index))).collect();
    let counters = plan.retyped.iter().filter_map(|index| index_of_counter(plan, &plan.columns[*index]));
    changes.extend(counters.map(|index| format!("ADD {index}")));
    let (lookup, mut lacks_index) = (plan.lookup(&load.write), false);
    if !lookup.is_empty() {
        let sql = format!(
            "SELECT CAST(column_name AS char) FROM information_schema.statistics WHERE {IS_TABLE} AND seq_in_index = 1"
        );
        let leading: Vec<(Option<String>,)> = about_table(connection, &load.table, &sql).await?;
        let is_indexed = lookup.iter().any(|column| leading.contains(&(Some(column.name.clone()),)));
        let is_indexable = lookup.iter().all(|column| column.kind != Some(ColumnType::Json));
        if !is_indexed && is_indexable && plan.state.own_columns.is_some() {
            changes.push(format!("ADD {}", index(&lookup)));
        } else if !is_indexed {
            lacks_index = is_indexable;
            context.warn(&format!("the table `{}` has no index on the key, which makes a large load slow", load.table));
        }
    }
    if !changes.is_empty() {
        // It commits, so it could not be undone if the rows that are still coming had other columns.
        context.check_confirmed()?;
        run(connection, format!("ALTER TABLE {} {}", DIALECT.table(&load.table), changes.join(", "))).await?;
    }
    Ok(Reshaped { has_changed: !changes.is_empty(), lacks_index })
}
