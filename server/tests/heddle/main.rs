//! The real binary against real servers on loopback. Run with `scripts/with-servers cargo test`.

mod access;
mod alerts;
mod collection;
mod collector_door;
mod collectors;
mod command_line;
mod configuration;
mod door;
mod failover;
mod gateways;
mod kills;
mod listeners;
mod live;
mod manual;
mod monitoring;
mod promises;
mod recovery;
mod reruns;
mod rows;
mod schedules;
mod storage;
mod support;
mod threads;
mod topology;
mod tuning;
