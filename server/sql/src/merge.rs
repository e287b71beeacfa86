//! The statements that apply staged rows to a server's table by their key.
//!
//! Unlike `ON CONFLICT` and `ON DUPLICATE KEY`, they need no unique index, are not misled by another one, and match a
//! NULL dimension.

use heddle_connector::{Action, Load, RowChange, Write};

use crate::dialect::{TableColumn, joined};
use crate::plan::TablePlan;

/// The stage's column that numbers its rows.
pub const ORDER: &str = "_heddle_row";

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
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

pub struct Statement {
    pub sql: String,
    pub effect: Effect,
    /// The rows that it is to write, as what follows `FROM`.
    pub rows: String,
}

/// How a database spells those statements. In each, `kept` is the table, and `fresh` the rows that are new.
pub struct MergeSyntax {
    /// What follows the columns of an insert.
    pub insert_option: &'static str,
    /// A query for one of the stage's rows with each key: the first by an order.
    pub one_for_each_key: fn(stage: &str, plan: &TablePlan, key: &[&TableColumn], order: &str) -> String,
    /// A condition: `kept` and `fresh` have the same value in a column, or both have NULL.
    pub same_or_null: fn(column: &str) -> String,
    /// A condition: an update would change `kept` in one of these columns. Nothing where the database sees that itself.
    pub differs: Option<fn(columns: &[&TableColumn]) -> String>,
    pub update: fn(table: &str, fresh: &str, same_key: &str, columns: &[String]) -> String,
    pub delete: fn(table: &str, fresh: &str, same_key: &str) -> String,
}

impl MergeSyntax {
    pub const STANDARD: Self = Self {
        insert_option: "",
        one_for_each_key: |stage, plan, key, order| {
            ranked(stage, plan, &crate::quoted_list(key.iter().map(|column| column.name.as_str())), order)
        },
        same_or_null: |name| format!("kept.{name} IS NOT DISTINCT FROM fresh.{name}"),
        differs: None,
        update: |table, fresh, same_key, columns| {
            let assignments = joined(columns.iter().map(|name| format!("{name} = fresh.{name}")), ", ");
            format!("UPDATE {table} AS kept SET {assignments} FROM {fresh} WHERE {same_key}")
        },
        delete: |table, fresh, same_key| {
            format!("DELETE FROM {table} AS kept WHERE EXISTS (SELECT 1 FROM {fresh} WHERE {same_key})")
        },
    };
}

/// [`MergeSyntax::one_for_each_key`] with a window function.
pub fn ranked(stage: &str, plan: &TablePlan, key: &str, order: &str) -> String {
    let columns = plan.target_list();
    format!(
        "SELECT {columns} FROM (SELECT {columns}, row_number() OVER (PARTITION BY {key} ORDER BY {order}) \
         AS _heddle_rank FROM {stage}) AS ranked WHERE _heddle_rank = 1"
    )
}

/// What those statements are made of.
pub struct Parts {
    /// A query for the one row of the stage that counts for each key.
    pub deduplicated: String,
    pub same_key: String,
    /// The same for the rows that are to be updated.
    pub is_outdated: String,
    /// The quoted columns outside the key.
    pub others: Vec<String>,
}

impl Parts {
    pub fn new(
        syntax: &MergeSyntax,
        stage: &str,
        (key, action): (&[usize], Action),
        load: &Load,
        plan: &TablePlan,
    ) -> Self {
        let order = format!("{ORDER} {}", if action.updates() { "DESC" } else { "ASC" });
        let same_key = key.iter().map(|index| match (plan.target(*index), load.rows.columns[*index].required) {
            (name, true) => format!("kept.{name} = fresh.{name}"),
            (name, false) => (syntax.same_or_null)(&name),
        });
        let same_key = joined(same_key, " AND ");
        Self {
            deduplicated: (syntax.one_for_each_key)(stage, plan, &plan.lookup(&load.write), &order),
            is_outdated: same_key.clone() + &and_differs(syntax, load, plan),
            same_key,
            others: (0..plan.targets.len())
                .filter(|index| !key.contains(index))
                .map(|index| plan.target(index))
                .collect(),
        }
    }
}

/// What to add to the condition of an upsert's update, so that it leaves the rows alone that have not changed.
pub fn and_differs(syntax: &MergeSyntax, load: &Load, plan: &TablePlan) -> String {
    let (Write::Keyed { key, action: Action::Upsert }, Some(differs)) = (&load.write, syntax.differs) else {
        return String::new();
    };
    let others = Vec::from_iter(
        plan.target_columns().enumerate().filter(|(index, _)| !key.contains(index)).map(|(_, column)| column),
    );
    if others.is_empty() { String::new() } else { format!(" AND ({})", differs(&others)) }
}

/// `stage` has the plan's targets and [`ORDER`], and with `is_unique` no key twice. A load without a key inserts all of
/// its rows.
pub fn statements(
    syntax: &MergeSyntax,
    table: &str,
    (stage, is_unique): (&str, bool),
    load: &Load,
    plan: &TablePlan,
) -> Vec<Statement> {
    let columns = plan.target_list();
    let insert = |rows: String| {
        let sql = format!("INSERT INTO {table} ({columns}) {} SELECT {columns} FROM {rows}", syntax.insert_option);
        Statement { sql, effect: Effect::Insert, rows }
    };
    let Write::Keyed { key, action } = &load.write else {
        return vec![insert(format!("(SELECT * FROM {stage} ORDER BY {ORDER}) AS fresh"))];
    };
    let Parts { deduplicated, same_key, is_outdated, others } = Parts::new(syntax, stage, (key, *action), load, plan);
    let fresh = if is_unique { format!("{stage} AS fresh") } else { format!("({deduplicated}) AS fresh") };

    let (mut statements, matched) = (Vec::new(), format!("{fresh} JOIN {table} AS kept ON {is_outdated}"));
    if action.updates() && !others.is_empty() {
        let sql = (syntax.update)(table, &fresh, &is_outdated, &others);
        statements.push(Statement { sql, effect: Effect::Update, rows: matched.clone() });
    }
    if action.inserts() {
        statements.push(insert(format!("{fresh} WHERE NOT EXISTS (SELECT 1 FROM {table} AS kept WHERE {same_key})")));
    }
    if *action == Action::Delete {
        let sql = (syntax.delete)(table, &fresh, &same_key);
        statements.push(Statement { sql, effect: Effect::Delete, rows: matched });
    }
    statements
}
