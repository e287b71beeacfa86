//! Rows on their way from an origin to a destination: values, batches of them, their schema, and the spool that holds
//! the batches. It also settles each column's type from its values, and converts values exactly.
//!
//! It knows no connector, and uses neither tokio nor a database's driver.

mod amount;
mod batch;
mod calendar;
mod canonical;
mod compare;
mod convert;
mod error;
mod evidence;
mod fingerprint;
pub mod number;
mod open_spool;
mod profile;
mod repeats;
mod row_set;
mod schema;
mod sorted;
mod spool;
mod sync;
mod table;
mod tally;
pub mod temporal;
mod text;
mod value;

pub use amount::Amount;
pub use batch::{Batch, MAX_COLUMNS, MAX_ROW_BYTES, Provenance, Row, row_too_large};
pub use calendar::{Period, periods};
pub use canonical::write_canonical;
pub use compare::{Compared, Differences, Digest, KeySet};
pub use convert::{Capacity, Converter, Notation, noun, read_bytes, write_bytes};
pub use error::{Cause, Error, Fault, Refusal, Result, SourceFault, Stage};
pub use evidence::Evidence;
pub use fingerprint::Fingerprints;
pub use open_spool::{OpenSpool, OpenSpoolWriter};
pub use profile::{Profile, Settled, is_null_word};
pub use repeats::{KeyHash, Repeats};
pub use row_set::{ColumnReader, InputColumn, ResolvedColumn, RowSet, columns_so_far};
pub use schema::{Field, Shape, Typing};
pub use spool::{Spool, SpoolPosition, Spooler, unnamed_file};
pub use sync::lock;
pub use table::{ColumnDefault, ColumnSchema, Index, SqlType, TableSchema};
pub use tally::Tally;
pub use text::{excerpt, listed, percent_encoded, position};
pub use value::{Cell, Kind, Value};
