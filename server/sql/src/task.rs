//! Runs a task's statements as one transaction, and once: a receipt commits with them.

use heddle_connector::{Bindings, Context};
use heddle_model::counted;
use heddle_rows::{Error, Result};

use crate::metadata::{LOADS, Receipt};
use crate::script::Statement;
use crate::session::Session;

pub struct Script {
    pub statements: Vec<Statement>,
    pub bindings: Bindings,
    /// Of its receipt. Blank if it may run twice.
    pub id: String,
    /// They are Heddle's own, and leave nothing in the session.
    pub is_own: bool,
}

/// Returns how many rows were changed. The caller commits, or after an error rolls back.
pub async fn run_task<S: Session>(session: &mut S, script: &Script, context: &Context) -> Result<u64> {
    if script.id.is_empty() {
        return run_statements(session, script).await;
    }
    let mut has_receipts = session.find_metadata().await?.has_records;
    if !has_receipts {
        session.create_metadata(false).await?;
        has_receipts = session.find_metadata().await?.has_records;
    }
    // Where a change of shape commits, a receipt that came first would outlast a later statement's failure.
    let is_whole = S::DIALECT.has_transactional_ddl
        || script
            .statements
            .iter()
            .all(|one| ["insert", "update", "delete", "replace", "select", "with", "set"].contains(&&*one.verb));
    if !is_whole && script.statements.len() > 1 {
        context.info("this database commits at each statement that changes a table's shape");
    }
    let receipt = || Receipt::named(&script.id);
    let is_new = match (has_receipts, is_whole) {
        (false, _) => true,
        (true, true) => session.write_receipt(receipt()).await?,
        (true, false) => {
            let id = Bindings::default().with_text("id", &script.id);
            session.pairs(&format!("SELECT id, 0 FROM {LOADS} WHERE id = :id"), &id).await?.is_empty()
        }
    };
    if !is_new {
        context.info("an earlier attempt had already committed its statements, so they did not run again");
        return Ok(0);
    }
    let changed =
        run_statements(session, script).await.map_err(|error| match is_whole || script.statements.len() == 1 {
            true => error,
            false => Error {
                message: format!("{error}; any change of a table's shape has committed what came before it"),
                ..error
            },
        })?;
    if has_receipts && !is_whole {
        session.write_receipt(receipt()).await?;
    }
    context.info(&format!(
        "{} changed {}",
        counted(script.statements.len() as u64, "statement"),
        counted(changed, "row")
    ));
    Ok(changed)
}

/// The same without a receipt.
pub async fn run_statements<S: Session>(session: &mut S, script: &Script) -> Result<u64> {
    let mut changed = 0;
    for (Statement { sql, verb }, number) in script.statements.iter().zip(1..) {
        let place = |error: Error| match script.statements.len() {
            1 => error,
            _ => error.within(format!("statement {number} ({})", heddle_rows::excerpt(sql))),
        };
        let rows = session.run_as_written(sql, &script.bindings).await.map_err(place)?;
        // For the others, a database counts the rows that were returned, or those of an earlier statement.
        changed += if ["insert", "update", "delete", "merge", "replace"].contains(&verb.as_str()) { rows } else { 0 };
    }
    Ok(changed)
}
