//! The real binary against real servers on loopback. Run with `scripts/with-servers cargo test`.

mod collection;
mod command_line;
mod configuration;
mod door;
mod kills;
mod live;
mod recovery;
mod rows;
mod schedules;
mod support;
mod threads;
