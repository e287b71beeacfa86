//! How work recovers after a crash or a lost connection.
//!
//! A load's ID names exactly its rows. Before the load, the [journal](journal::Journal) saves that ID with all that it
//! takes to get those rows again. The position that follows them commits with them, wherever the destination has
//! transactions. After any doubt the destination is [asked](destination::ask), and nothing else counts.

pub(crate) mod destination;
pub(crate) mod failed_rows;
pub(crate) mod journal;
pub(crate) mod position;
