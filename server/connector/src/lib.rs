//! What a connector implements, and what it works with. It knows neither the runner nor any one connector.
//!
//! A [`Connector`] makes a [`Connection`] to a data source. That gives whichever it can of a [`RowSource`], a [`Sink`]
//! and a [`Lookup`]. Steps, retries, cursors and threads are the runner's business.

mod broker;
mod connection;
mod connectors;
mod context;
mod encode;
mod environment;
mod event;
pub mod expand;
mod gather;
mod keyring;
mod listener;
mod load;
mod output;
mod params;
mod polling;
mod reader;
mod replica;
mod retry;
mod secrets;
mod sink;
mod speculation;
mod stall;
mod stream;
mod supervisor;
mod thread;
mod tls;

pub use broker::{ANSWER_TIMEOUT, Broker, BrokerSession, Reconnecting};
pub use connection::{
    Connection, Connector, FILE_EXISTS, Lister, Lookup, LookupKey, Owner, RowSource, Site, Surroundings, TaskRequest,
    reading, several_rows,
};
pub use connectors::{BuiltIn, Connectors, Registry, no_warehouse};
pub use context::{Context, FailedRows};
pub use encode::{Encoded, Encoder, Encoding};
pub use environment::{Environment, in_state, resolved};
pub use event::{Event, MAX_REQUEST_BYTES, Malformed};
pub use gather::Spooling;
pub use heddle_model::{SCHEDULED_DATE, SCHEDULED_TIME};
pub use keyring::{Keyring, TOKEN_LEASE};
pub use listener::{BATCH_BYTES, BATCH_EVENTS, Condition, Intake, Listener, ListenerContext, bind};
pub use load::{
    ALREADY_LOADED, Action, DIMENSION, Load, OUTDATED, PositionChange, RowChange, SNAPSHOT_TIME, TIME, TablePosition,
    VALUE, Write, all_rejected, micro_batch_id, unmet,
};
pub use output::{Chunk, Output, Oversized};
pub use params::{Bindings, CURSOR, LAST_MEASUREMENT_TIME, Param, mentioned, utc};
pub use polling::{Watched, Watching};
pub use reader::{BodyOfPage, Claim, CursorRange, Description, OpenTransaction, ReadRequest, Reader};
pub use replica::{Original, Replica, Staging};
pub use retry::{AttemptError, Retries};
pub use secrets::Secrets;
pub use sink::{
    Answer, BulkSink, Content, HeldTable, MakeLoad, Message, RowSink, Sink, SinkOptions, SinkState, TopRows,
};
pub use speculation::SpeculativeSchema;
pub use stall::{Stall, Stalls};
pub use stream::{
    ClaimedRows, MICRO_BATCH_BYTES, MICRO_BATCH_ROWS, Offsets, OpenStream, Start, StreamSource, damaged_cursor,
};
pub use supervisor::{MAX_OUTPUT_LINES, Progress, Supervisor, Unsupervised};
pub use thread::{on_thread, with_heartbeat};
pub use tls::{install_tls, is_loopback};
