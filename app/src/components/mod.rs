//! The pieces that pages are made of.

mod grid;
mod layout;
mod list;
mod prompts;
mod remote;
mod status;
mod token;
mod trend;

pub use grid::*;
pub use layout::*;
pub use list::*;
pub use prompts::*;
pub use remote::*;
pub use status::*;
pub use token::*;
pub use trend::*;
