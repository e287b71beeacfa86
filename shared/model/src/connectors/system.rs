use super::{BLANK, Connector};
use crate::Span;
use crate::keys::{Keys, keys};

/// The built-in origin that measures the machine on which a pipeline runs.
pub const SYSTEM: &str = "system";
const SHORTEST_EVERY: Span = Span(200);

pub static CONNECTOR: Connector = Connector {
    name: SYSTEM,
    label: "System readings",
    about: "The built-in source `system` [measures the machine](connectors/system.md#columns) that runs the pipeline.",
    origin: Origin::declared,
    noun: Some("the built-in source `system`"),
    ..BLANK
};

keys! {
    pub struct Origin {
        /// The time between two readings, at least 200 ms.
        every: Span = key("Every").streaming().placeholder("10s")
            .hint("Gives a row with the readings of the machine that runs the pipeline, until it is stopped.")
            .required(": the time between two readings, such as \"10s\"")
            .rule(|check| {
                let is_short = check.at.read::<Origin>().every < SHORTEST_EVERY;
                check.error_if(is_short, format!("must be at least {SHORTEST_EVERY}"));
            }),
    }
}
