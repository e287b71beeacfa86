//! Cuts the guessing of passwords short.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use axum::http::StatusCode;

use super::{ApiError, Result};

const MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Guesser {
    Address(IpAddr),
    /// Whoever tries this name, from any address.
    Name(String),
}

impl Guesser {
    /// A name allows more than one address may try, so that one address cannot lock its user out.
    fn most_failures(&self) -> u32 {
        if matches!(self, Self::Address(_)) { 10 } else { 30 }
    }
}

/// How many each has had, and when the first was.
#[derive(Default)]
pub(super) struct Failures(HashMap<Guesser, (u32, Instant)>);

impl Failures {
    pub fn check(&mut self, guessers: &[Guesser]) -> Result<()> {
        self.0.retain(|_, (_, first)| first.elapsed() < MEMORY);
        if guessers.iter().any(|one| self.0.get(one).is_some_and(|(count, _)| *count >= one.most_failures())) {
            return Err(ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "Too many failed sign-ins; try again in a minute",
            ));
        }
        Ok(())
    }

    /// Counts one for a name, unless that has had too many.
    pub fn admit(&mut self, name: &str) -> bool {
        let guessers = [Guesser::Name(name.to_owned())];
        self.check(&guessers).map(|()| self.count(&guessers)).is_ok()
    }

    pub fn count(&mut self, guessers: &[Guesser]) {
        guessers.iter().for_each(|one| self.0.entry(one.clone()).or_insert((0, Instant::now())).0 += 1);
    }
}
