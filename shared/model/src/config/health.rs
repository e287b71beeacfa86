//! How a source is asked whether it can take work.

use serde_json::Number;

use crate::check::Check;
use crate::connectors::Connector;
use crate::keys::{Context, Entry, choices, keys};
use crate::{SourceKind, Span};

const SHORTEST_EVERY: Span = Span(100);

keys! {
    /// A reading that tells how loaded a source is. One of `signal`, `query` and `path` says how it is taken.
    pub struct Health {
        /// A ready-made reading of PostgreSQL or MySQL.
        signal: Option<Signal> = key("Signal").blank("None")
            .only_if(|at| at.connector.is_sql && at.connector.is_remote, "applies to PostgreSQL and MySQL only"),
        /// One statement that only reads, and gives a number.
        query: Option<String> = key("Query").entry(Entry::Verbatim).lines(2).code()
            .hint("A statement that gives one number, such as a count of sessions.")
            .only_if(|at| at.connector.is_sql, "applies to a database only")
            .shown_if(|at| !at.table.contains_key("signal")).rule(query),
        /// Added to the source's URL for a `GET`.
        path: Option<String> = key("Path").code().placeholder("/health").required("").only_if(is_api, API),
        /// A JSON pointer to the number in the reply. Blank: the reply is the number.
        value: Option<String> = key("Value At").beside().pointer().placeholder("/load").only_if(is_api, API),
        /// Above this reading the source gets fewer threads, down to none.
        max: Option<Number> = key("Maximum").required(": the highest reading that is healthy")
            .hint("Above this, the source gets fewer threads, down to a pause."),
        /// The time between two readings, while there is work for the source. Blank: 5 s.
        every: Option<Span> = key("Every").beside().placeholder("5s").hint("Only while there is work for it.")
            .rule(|check| {
                let is_short = check.at.read::<Health>().every() < SHORTEST_EVERY;
                check.error_if(is_short, format!("must be at least {SHORTEST_EVERY}"));
            }),
    }
}

choices! {
    pub enum Signal {
        ActiveQueries = "active_queries": "Active queries",
        ReplicaLag = "replica_lag": "Replica lag, in seconds",
    }
}

impl Health {
    pub fn applies_to(connector: &Connector) -> bool {
        connector.is_sql || connector == SourceKind::Http.connector()
    }

    pub fn every(&self) -> Span {
        self.every.unwrap_or(Span(5_000))
    }

    pub fn max(&self) -> f64 {
        self.max.as_ref().and_then(Number::as_f64).unwrap_or_default()
    }

    /// A check that takes longer has failed.
    pub fn timeout(&self) -> Span {
        self.every().clamp(Span(2_000), Span(5_000))
    }
}

const API: &str = "applies to an HTTP API only";

fn is_api(at: &Context<'_>) -> bool {
    at.connector == SourceKind::Http.connector()
}

/// The database refuses any other write, since the query runs read-only.
fn query(check: &mut Check<'_, '_>) {
    const WRITES: &str = "insert update delete merge replace truncate create alter drop grant revoke vacuum set kill";
    let has_signal = check.at.table.contains_key("signal");
    check.error_if(has_signal && check.text().is_some(), "cannot stand beside `signal`; keep one of the two");
    let hint = if check.at.connector.is_remote { ", unless `signal` is set" } else { "" };
    check.error_if(!has_signal && check.is_blank(), format!("is required{hint}"));
    let verb = check.text().and_then(|text| text.split_whitespace().next()).unwrap_or_default().to_lowercase();
    check.error_if(WRITES.split(' ').any(|write| write == verb), format!("must only read, and `{verb}` writes"));
}
