//! The statements that apply staged rows to a server's table by their key.
//!
//! Unlike `ON CONFLICT` and `ON DUPLICATE KEY`, they need no unique index, are not misled by another one, and match a
//! NULL dimension.

use crate::sql::{Dialect, joined};
use crate::table::{Action, Load, Plan, RowChange, Write};

/// The stage's column that numbers its rows.
pub(super) const ORDER: &str = "_heddle_row";

/// With the count that the rows which it changes go to.
pub(super) type Statement = (String, fn(&mut RowChange) -> &mut u64);

/// `stage` has the plan's targets and [`ORDER`]. There are none for a load without a key.
pub(super) fn statements(dialect: Dialect, table: &str, stage: &str, load: &Load, plan: &Plan) -> Vec<Statement> {
    let Write::Keyed { key, action } = &load.write else { return Vec::new() };
    let is_mysql = dialect == Dialect::Mysql;
    let (columns, keys) = (plan.target_list(), joined(key.iter().map(|index| plan.target(*index)), ", "));
    let order = if action.updates() { "DESC" } else { "ASC" };
    let fresh = match dialect {
        Dialect::Mysql => format!(
            "(SELECT {columns} FROM (SELECT {columns}, row_number() OVER (PARTITION BY {keys} ORDER BY {ORDER} {order}) \
             AS _heddle_rank FROM {stage}) AS ranked WHERE _heddle_rank = 1) AS fresh"
        ),
        _ => format!("(SELECT DISTINCT ON ({keys}) * FROM {stage} ORDER BY {keys}, {ORDER} {order}) AS fresh"),
    };
    let same_key = key.iter().map(|index| match (plan.target(*index), load.rows.columns[*index].required) {
        (name, true) => format!("kept.{name} = fresh.{name}"),
        (name, false) if is_mysql => format!("kept.{name} <=> fresh.{name}"),
        // Arrays compare NULLs as equal, and unlike `IS NOT DISTINCT FROM` they can be hashed.
        (name, false) => format!("ARRAY[kept.{name}] = ARRAY[fresh.{name}]"),
    });
    let same_key = joined(same_key, " AND ");
    let others = (0..plan.targets.len()).filter(|index| !key.contains(index)).map(|index| plan.target(index));
    let owner = if is_mysql { "kept." } else { "" };
    let assignments = joined(others.map(|name| format!("{owner}{name} = fresh.{name}")), ", ");

    let mut statements: Vec<Statement> = Vec::new();
    if action.updates() && !assignments.is_empty() {
        let sql = match dialect {
            Dialect::Mysql => format!("UPDATE {fresh} JOIN {table} AS kept ON {same_key} SET {assignments}"),
            _ => format!("UPDATE {table} AS kept SET {assignments} FROM {fresh} WHERE {same_key}"),
        };
        statements.push((sql, |change| &mut change.updated));
    }
    if action.inserts() {
        let overriding = if is_mysql { "" } else { "OVERRIDING SYSTEM VALUE" };
        let sql = format!(
            "INSERT INTO {table} ({columns}) {overriding} SELECT {columns} FROM {fresh} \
             WHERE NOT EXISTS (SELECT 1 FROM {table} AS kept WHERE {same_key})"
        );
        statements.push((sql, |change| &mut change.inserted));
    }
    if *action == Action::Delete {
        let sql = match dialect {
            Dialect::Mysql => format!("DELETE kept FROM {fresh} JOIN {table} AS kept ON {same_key}"),
            _ => format!("DELETE FROM {table} AS kept USING {fresh} WHERE {same_key}"),
        };
        statements.push((sql, |change| &mut change.deleted));
    }
    statements
}
