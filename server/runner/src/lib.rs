//! Runs pipelines: it reads an origin, takes its rows through the steps, writes them, and commits.
//!
//! It names no connector, and knows nothing of HTTP routes, the store or thread limits; for those it asks its [`Host`].
//! Every kind of work goes through the one loop in `flow`.

mod cursor;
mod expect;
mod field;
mod flow;
mod forwarded;
mod host;
mod keyed_queue;
mod partitions;
mod plan;
mod preview;
mod recovery;
mod replica;
mod reporter;
mod runner;
mod scope;
mod seen_columns;
mod sinks;
mod sources;
mod spec;
mod steps;
mod task;
mod threads;
mod topology;
mod watch;

pub use heddle_connector::{
    Condition, Connectors, Content, Environment, Event, FILE_EXISTS, Intake, Keyring, MAX_OUTPUT_LINES,
    MAX_REQUEST_BYTES, Malformed, OUTDATED, Progress, Registry, Stall, Stalls, Supervisor, TOKEN_LEASE, expand,
    install_tls, is_loopback, micro_batch_id,
};
pub use heddle_expression::check;
pub use heddle_rows::{Cause, Error, Provenance, lock};

pub use crate::cursor::origin_params;
pub use crate::host::{Checkpoint, Cursor, FailedRowRecord, Host, ThreadPermit};
pub use crate::keyed_queue::KeyedQueue;
pub use crate::preview::PreviewFailure;
pub use crate::recovery::destination::DestinationState;
pub use crate::recovery::position::continued;
pub use crate::runner::{Runner, Subscription};
pub use crate::spec::{RunSpec, Work};
pub use crate::topology::{ChangeCache, GraphAccess, Sent};
