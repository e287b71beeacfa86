//! Heddle's pipeline runner and its connectors. It knows nothing of HTTP routes, the store or thread limits.
//!
//! A run has two halves. First a connector reads the origin into a spool, and each column's type is settled from all
//! of its values. Then the rows flow through the steps, to an API or into the load of a table or file. So a slow origin
//! holds no lock at the destination, and a failed one changes nothing there. The halves overlap for as long as the
//! origin is quick and its first rows have shown the right types.

mod collect;
mod connections;
mod connector;
mod context;
mod cursor;
mod destination;
mod endless;
mod error;
pub mod expand;
mod expression;
mod flow;
mod format;
mod gather;
mod herald;
mod host;
mod job;
mod landing;
mod listener;
mod origin;
mod params;
mod parcel;
mod paths;
mod pointer;
mod retry;
mod rows;
mod runner;
mod secrets;
mod sql;
mod steps;
mod table;
mod text_table;
mod thread;
mod topology;
mod trouble;
mod values;
mod warehouse;

pub use connector::http::{install_tls, is_loopback};
pub use cursor::origin_params;
pub use destination::DestinationState;
pub use error::Error;
pub use expression::check;
pub use flow::continued;
pub use host::{Checkpoint, Cursor, Host, KeptRow, Loan, Progress};
pub use job::Job;
pub use listener::{Condition, Event, Intake, MAX_REQUEST_BYTES, Malformed, Subscription};
pub use runner::{Environment, Runner};
pub use table::{OUTDATED, round_id};
pub use text_table::TextTable;
pub use topology::{ChangeCache, GraphAccess, Sent};
pub use trouble::{Trouble, Troubles};
pub use warehouse::DownloadFormat;
