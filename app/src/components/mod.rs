//! The pieces that pages are made of.

mod batch;
mod grid;
mod layout;
mod list;
mod prompts;
mod remote;
mod results;
mod status;
mod token;
mod trend;
mod trouble;

pub use batch::*;
pub use grid::*;
pub use layout::*;
pub use list::*;
pub use prompts::*;
pub use remote::*;
pub use results::*;
pub use status::*;
pub use token::*;
pub use trend::*;
pub use trouble::*;
