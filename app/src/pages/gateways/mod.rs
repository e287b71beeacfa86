//! Event Gateways.

mod activity;
mod controls;
mod editor;
mod failed;
mod keys;
mod list;
mod pool;

pub use controls::gateway_pill;
pub use editor::gateway_page;
pub use list::GatewaysPage;
pub use pool::PoolSettings;
