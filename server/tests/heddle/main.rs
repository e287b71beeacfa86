//! The real binary against real servers on loopback. Run with `scripts/with-servers cargo test`.

mod collection;
mod command_line;
mod configuration;
mod door;
mod live;
mod recovery;
mod schedules;
mod support;
mod threads;
