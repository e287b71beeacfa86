//! The statements that apply staged rows to a server's table by their key.
//!
//! Unlike `ON CONFLICT` and `ON DUPLICATE KEY`, they need no unique index, are not misled by another one, and match a
//! NULL dimension.

use crate::sql::{Dialect, joined, quoted};
use crate::table::{Action, Load, Plan, RowChange, TableColumn, Write};

/// The stage's column that numbers its rows.
pub(super) const ORDER: &str = "_heddle_row";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Insert,
    Update,
    Delete,
}

impl Effect {
    pub fn count_in(self, change: &mut RowChange) -> &mut u64 {
        match self {
            Self::Insert => &mut change.inserted,
            Self::Update => &mut change.updated,
            Self::Delete => &mut change.deleted,
        }
    }
}

pub(super) struct Statement {
    pub sql: String,
    pub effect: Effect,
    /// The rows that it is to write, as what follows `FROM`.
    pub rows: String,
}

/// `stage` has the plan's targets and [`ORDER`]. A load without a key inserts all of its rows.
pub(super) fn statements(dialect: Dialect, table: &str, stage: &str, load: &Load, plan: &Plan) -> Vec<Statement> {
    let (is_mysql, columns) = (dialect == Dialect::Mysql, plan.target_list());
    let insert = |rows: String| {
        let overriding = if is_mysql { "" } else { "OVERRIDING SYSTEM VALUE" };
        let sql = format!("INSERT INTO {table} ({columns}) {overriding} SELECT {columns} FROM {rows}");
        Statement { sql, effect: Effect::Insert, rows }
    };
    let Write::Keyed { key, action } = &load.write else {
        return vec![insert(format!("(SELECT * FROM {stage} ORDER BY {ORDER}) AS fresh"))];
    };
    let keys = joined(key.iter().map(|index| plan.target(*index)), ", ");
    let order = if action.updates() { "DESC" } else { "ASC" };
    let fresh = match dialect {
        Dialect::Mysql => format!(
            "(SELECT {columns} FROM (SELECT {columns}, row_number() OVER (PARTITION BY {} ORDER BY {ORDER} {order}) \
             AS _heddle_rank FROM {stage}) AS ranked WHERE _heddle_rank = 1) AS fresh",
            joined(plan.lookup(&load.write).into_iter().map(mysql_partition), ", ")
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

    let (mut statements, matched) = (Vec::new(), format!("{fresh} JOIN {table} AS kept ON {same_key}"));
    if action.updates() && !assignments.is_empty() {
        let sql = match dialect {
            Dialect::Mysql => format!("UPDATE {matched} SET {assignments}"),
            _ => format!("UPDATE {table} AS kept SET {assignments} FROM {fresh} WHERE {same_key}"),
        };
        statements.push(Statement { sql, effect: Effect::Update, rows: matched.clone() });
    }
    if action.inserts() {
        statements.push(insert(format!("{fresh} WHERE NOT EXISTS (SELECT 1 FROM {table} AS kept WHERE {same_key})")));
    }
    if *action == Action::Delete {
        let sql = match dialect {
            Dialect::Mysql => format!("DELETE kept FROM {matched}"),
            _ => format!("DELETE FROM {table} AS kept USING {fresh} WHERE {same_key}"),
        };
        statements.push(Statement { sql, effect: Effect::Delete, rows: matched });
    }
    statements
}

/// MySQL sorts and partitions by the first `max_sort_length` bytes of a value, so longer ones are told apart by a hash.
/// It is that of the collation's weights, and leaves out spaces at the end where the collation ignores them.
fn mysql_partition(column: &TableColumn) -> String {
    let (name, base) = (quoted(&column.name), column.declaration.split(['(', ' ']).next().unwrap_or_default());
    let is_string = ["char", "text", "binary", "blob"].iter().any(|ending| base.ends_with(ending));
    match base {
        _ if is_string => format!(
            "{name}, unhex(sha2(coalesce(weight_string(if({name} = rtrim({name}), rtrim({name}), {name})), \
             CAST({name} AS binary)), 256))"
        ),
        "json" => format!("unhex(sha2({name}, 256))"),
        _ => name,
    }
}
