//! Edge collectors: the process, the server's end of its connection, and the protocol between them.

pub mod agent;
mod calls;
mod hub;
mod previews;
mod protocol;
mod session;

pub use hub::Hub;
pub use protocol::MAX_MESSAGE_BYTES;
pub use session::Session;
