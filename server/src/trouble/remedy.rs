//! What would end each trouble.

use heddle_model::{AlertKind, Kind, Trouble};

pub(super) fn of(trouble: &Trouble) -> &'static str {
    match trouble.event {
        AlertKind::RunFailed if trouble.kind == Kind::Triggers => "It ends when a run gets through within Abort After.",
        AlertKind::RunFailed if !trouble.only_undelivered => "It ends when this pipeline succeeds.",
        AlertKind::RunFailed | AlertKind::RowsFailed => "It ends when the failed rows are delivered or discarded.",
        AlertKind::EventsFailed => "It ends when the failed events are replayed or discarded.",
        AlertKind::ItemsRefused if trouble.only_undelivered => {
            "Heddle does not send these items again. It ends when it is acknowledged."
        }
        AlertKind::ItemsRefused => "It ends when DataIn takes all items of a later run.",
        AlertKind::Stale => "It ends when this pipeline succeeds.",
        AlertKind::BackfillFailed => {
            "It ends when the failed days are repeated and succeed, or when it is acknowledged."
        }
        AlertKind::RunSlow => "It ends with the run.",
        AlertKind::Stalled => "Nothing is lost meanwhile. It ends when work goes on.",
        AlertKind::TriggerOverdue => "It ends when the firing starts.",
        AlertKind::CollectorOffline => "It ends when the collector reports, or is deleted.",
        AlertKind::JobRed => "It ends when the job is green.",
        AlertKind::GatewayFailed => "It ends when the gateway runs without an error, or is stopped.",
        AlertKind::HealthCheckFailed => "It ends when a check gets a reading.",
        AlertKind::NotifierFailed => "It ends when a notice or a test is delivered.",
    }
}
