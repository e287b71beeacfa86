//! Applies staged rows to a table by their key.
//!
//! Without an index on the key, the server would scan the table for each row. So the rows get an index instead, and each
//! statement scans the table once.

use heddle_connector::{Action, Load, Write};
use heddle_sql::merge::{self, Effect, ORDER, Parts};
use heddle_sql::{TablePlan, joined};

use crate::dialect::MERGE;
use crate::schema::index;

pub(crate) const STAGE: &str = "_heddle_stage";
const INDEXED: &str = "_heddle_indexed";
const FOUND: &str = "_heddle_found";

pub(crate) struct Merge {
    /// Creates the temporary tables.
    pub setup: String,
    /// For each window of rows. Those that write the table have their effect.
    pub statements: Vec<(String, Option<Effect>)>,
}

impl Merge {
    /// Nothing for a load without a key.
    pub fn new(table: &str, load: &Load, plan: &TablePlan, lacks_index: bool) -> Option<Self> {
        let Write::Keyed { key, action } = &load.write else { return None };
        let columns = plan.target_list();
        let create = |name: &str, more: &str| {
            format!(
                "DROP TEMPORARY TABLE IF EXISTS {name}; \
                 CREATE TEMPORARY TABLE {name} ({ORDER} bigint AUTO_INCREMENT PRIMARY KEY{more}) ENGINE = InnoDB \
                 SELECT {columns} FROM {table} LIMIT 0;"
            )
        };
        let (mut setup, mut statements) = (create(STAGE, ""), Vec::new());
        if lacks_index {
            setup +=
                &create(INDEXED, &format!(", {FOUND} bool NOT NULL DEFAULT 0, {}", index(&plan.lookup(&load.write))));
            let Parts { deduplicated, same_key, others, .. } = Parts::new(&MERGE, STAGE, (key, *action), load, plan);
            let matched = format!("{table} AS kept STRAIGHT_JOIN {INDEXED} AS fresh ON {same_key}");
            statements.push((format!("DELETE FROM {INDEXED}; INSERT INTO {INDEXED} ({columns}) {deduplicated}"), None));
            if action.updates() && !others.is_empty() {
                let assignments = joined(others.iter().map(|name| format!("kept.{name} = fresh.{name}")), ", ");
                statements.push((format!("UPDATE {matched} SET {assignments}"), Some(Effect::Update)));
            }
            if action.inserts() {
                statements.push((format!("UPDATE {matched} SET fresh.{FOUND} = 1"), None));
                let insert =
                    format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {INDEXED} WHERE NOT {FOUND}");
                statements.push((insert, Some(Effect::Insert)));
            }
            statements.extend(
                (*action == Action::Delete).then(|| (format!("DELETE kept FROM {matched}"), Some(Effect::Delete))),
            );
        } else {
            statements.extend(
                merge::statements(&MERGE, table, (STAGE, false), load, plan)
                    .into_iter()
                    .map(|one| (one.sql, Some(one.effect))),
            );
        }
        statements.push((format!("DELETE FROM {STAGE}"), None));
        Some(Self { setup, statements })
    }
}
