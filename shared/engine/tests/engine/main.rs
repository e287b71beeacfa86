//! The engine against a modelled world, in which time jumps and nothing sleeps.

mod edge_simulation;
mod jobs;
mod lifecycle;
mod limits;
mod oracle;
mod packing;
mod plant;
mod pool;
mod row_threads;
mod schedules;
mod simulation;
mod world;
