//! The checks that every connector passes, through its traits alone: exact values, all or nothing, receipts, cancel,
//! limits, and no secret in an error. Each connector's tests call those for what it can do.

#[cfg(feature = "brokers")]
mod broker;
#[cfg(feature = "file-servers")]
mod file_server;
mod relay;
mod rig;
mod sinks;
mod sources;

#[cfg(feature = "brokers")]
pub use crate::broker::{Broker, BrokerKind};
#[cfg(feature = "file-servers")]
pub use crate::file_server::{FileServer, FileServerKind};
pub use crate::relay::{Fault, Relay};
pub use crate::rig::{Rig, SECRET, closed_port, until};
pub use crate::sources::JSON_LINES;
