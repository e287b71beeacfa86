//! Forms. Fields edit a JSON draft by key, and an editor checks and saves that draft.

mod collections;
mod declared;
mod draft;
mod editor;
mod fields;
mod frame;
mod insertion;
mod json;
mod leading;
mod naming;
mod small;
mod test;
mod trial;

pub use collections::*;
pub use declared::*;
pub use draft::*;
pub use editor::*;
pub use fields::*;
pub use frame::*;
pub use heddle_model::keys::{Entry, Syntax};
pub use insertion::*;
pub use json::{changes, set as set_key};
pub use naming::*;
pub use small::*;
pub use test::*;
pub use trial::*;
