//! Reads events, each of which is exactly one row: a good one or a failed one.

use heddle_connector::{Event, Output};
use heddle_rows::{Cause, Error, Result};

use crate::json::read::Rows;

/// It blocks.
pub fn read_events(events: &[(u64, Event)], are_numbered: bool, output: &mut Output) -> Result<()> {
    let (mut rows, mut place) = (Rows::new("", output), "");
    for (identity, event) in events {
        let gap = if are_numbered { identity.saturating_sub(rows.output.next_row_number()) } else { 0 };
        if gap > 0 || event.place != place {
            place = &event.place;
            rows.output.start_file(place)?;
            rows.output.number_after(gap);
        }
        rows.output.identify(identity.wrapping_mul(2));
        match event.flaw.as_ref().map_or_else(|| rows.read_object(&event.body), |flaw| Err(Error::new(flaw))) {
            Err(error) if !error.is_stopped() && !rows.output.has_halted() => {
                let fault = Error { cause: Cause::Row, ..error }.into();
                rows.output.reject_blocking([("event", event.body.as_str())], None, &fault)?;
            }
            read => read?,
        }
    }
    Ok(())
}
