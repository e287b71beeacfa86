//! For origins whose rows are events that others send.

use super::{Format, TypeHints};
use crate::keys::keys;

keys! {
    pub struct Events {
        /// `lines` puts an event's text in the column `line`. Blank: `json`.
        format: Option<Format> = key("Format")
            .choices(&[("json", "JSON"), ("lines", "Plain text")]).default("json", "JSON")
            .valid(|format| matches!(format, "json" | "jsonl" | "lines"), "must be json, or lines for plain text"),
    }

    /// To the messages of a broker.
    pub struct Subscription {
        /// The name under which the broker remembers what it has delivered: an MQTT client ID or a durable NATS
        /// consumer. Blank: `heddle-STORE-NAME` for a gateway, and `heddle-PIPELINE` for a job.
        consumer: Option<String> = key("Consumer").code().placeholder("Automatic")
            .hint("The name under which the broker remembers what it has delivered.")
            .valid(is_name, "must be a name of letters, digits, `_` and `-`"),
        events: Events = group(),
        hints: TypeHints = group(),
    }

    /// Who signs a broker's certificate.
    pub struct Authority {
        /// A PEM file with a private authority, trusted in the place of the system's.
        ca_file: Option<String> = key("CA File").expands()
            .hint("Optional. A PEM file with a private authority, trusted in the place of the system's."),
    }
}

pub fn is_name(name: &str) -> bool {
    (1..=200).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// Whether it is levels with a separator, where `one` may stand for a level and a last `rest` for all that follow.
pub fn is_filter(filter: &str, separator: char, one: char, rest: char) -> bool {
    let is_level = |level: &str| level.len() == 1 || !level.contains([one, rest]);
    (1..=1_000).contains(&filter.len())
        && !filter.contains(char::is_control)
        && filter.split(separator).all(is_level)
        && filter.find(rest).is_none_or(|at| at + 1 == filter.len())
}
