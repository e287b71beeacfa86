//! Expressions and templates.

use heddle_model::{Config, Problem};

/// What is wrong with the expressions and templates of a configuration, each at its key.
pub fn check(_config: &Config) -> Vec<Problem> {
    Vec::new()
}
