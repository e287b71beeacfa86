//! Forms. Fields edit a JSON draft by key, and an editor checks and saves that draft.

mod collections;
mod draft;
mod editor;
mod entry;
mod fields;
mod frame;
mod insertion;
mod json;
mod small;
mod test;

pub use collections::*;
pub use draft::*;
pub use editor::*;
pub use entry::*;
pub use fields::*;
pub use frame::*;
pub use insertion::*;
pub use json::{changes, set as set_key};
pub use small::*;
pub use test::*;
