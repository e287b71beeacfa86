//! The engine against a modelled world, in which time jumps and nothing sleeps.

mod advice;
mod auto;
mod budgets;
mod convergence;
mod edge_simulation;
mod health;
mod jobs;
mod lifecycle;
mod limits;
mod oracle;
mod packing;
mod plant;
mod pool;
mod renames;
mod row_threads;
mod schedules;
mod services;
mod simulation;
mod tuner;
mod what_if;
mod windows;
mod world;
