//! Where a cursor starts whose table is first read in parts, and so not in the cursor's order.

use std::time::Duration;

use futures_util::FutureExt;
use heddle_connector::{Context, OpenTransaction, Reader};
use heddle_model::Span;
use heddle_rows::temporal::write_timestamp;
use heddle_rows::{Cell, Result};

use super::floor::{DEFAULT_LOOK_BACK, OVERLAP_ROWS};
use super::key::{Class, Key};
use super::now_millis;

const POLL: Duration = Duration::from_millis(100);
const POLLS: u32 = 600;

/// A value below which every row has been committed, and so is found by whoever reads from now on. Nothing if there is
/// no telling. `lowest_of` gives the lowest among so many of the column's highest values.
pub(crate) async fn start_of_first_load<F: Future<Output = Result<Option<Cell>>>>(
    origin: &dyn Reader,
    look_back: Option<Span>,
    lowest_of: impl FnOnce(usize) -> F,
    context: &Context,
) -> Result<Option<String>> {
    let Some(lowest) = lowest_of(OVERLAP_ROWS).await? else { return Ok(None) };
    let class = Class::of(lowest.value(), true);
    let mut open = origin.open_transactions(false, context).await?.unwrap_or_default();
    let oldest = open.iter().filter_map(|one| one.age_millis).max().unwrap_or(0).max(0).unsigned_abs();
    // The age of a transaction says how low its times are, but not how low its numbers.
    open.retain(|one| one.has_written && (class != Class::Time || one.age_millis.is_none()));
    for _ in 0..POLLS {
        if open.is_empty() {
            break;
        }
        context.until_stopped(tokio::time::sleep(POLL).map(Ok)).await?;
        let now = origin.open_transactions(false, context).await?.unwrap_or_default();
        open.retain(|one: &OpenTransaction| now.iter().any(|still| still.id == one.id));
    }
    if !open.is_empty() {
        context.info("a transaction that writes has been open for a minute, so the table is read in one query");
        return Ok(None);
    }
    let reach = Span(look_back.unwrap_or(DEFAULT_LOOK_BACK).0 + oldest);
    Ok(match class.key(&lowest.text) {
        Some(time @ Key::Time(_)) if let Key::Time(start) = time.clone().min(Key::at(now_millis())).back(reach) => {
            let mut text = String::new();
            write_timestamp(start, &mut text);
            Some(text)
        }
        key => key.map(|_| lowest.text),
    })
}
