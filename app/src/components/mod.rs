//! The pieces that pages are made of.

mod grid;
mod layout;
mod list;
mod prompts;
mod remote;
mod status;

pub use grid::*;
pub use layout::*;
pub use list::*;
pub use prompts::*;
pub use remote::*;
pub use status::*;
