//! What a database gives and takes is what the other side has, or else the run fails.

mod cascades;
mod counts;
mod mysql;
mod postgres;
mod silence;
mod sizes;
mod urls;
