//! The engine against a modelled world, in which time jumps and nothing sleeps.

mod lifecycle;
mod limits;
mod oracle;
mod row_threads;
mod schedules;
mod simulation;
mod world;
