//! Files as a streaming origin: `tail` follows their lines, and `directory` reads each one that comes.

mod archive;
pub(crate) mod directory;
mod follower;
pub(crate) mod inbox;
pub(crate) mod listing;
mod seen;
pub(crate) mod tail;
