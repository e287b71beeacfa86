//! The tests (`a is odd`) that differ from MiniJinja's, since they know decimals and NULL.

use minijinja::{Environment, Error, State, Value};

use super::environment;
use super::number::is_number;
use super::operators::{compare, on_numbers};

const COMPARISONS: [(&str, &[&str]); 7] = [
    ("==", &["eq", "equalto"]),
    ("!=", &["ne"]),
    ("<", &["lt", "lessthan"]),
    ("<=", &["le"]),
    (">", &["gt", "greaterthan"]),
    (">=", &["ge"]),
    ("in", &[]),
];

/// They go into the environment, where filters such as `select` look for them.
pub(super) fn install(environment: &mut Environment<'static>) {
    environment.add_test("number", is_number);
    environment.add_test("even", |a: &Value| leaves(a, &2.into(), 0));
    environment.add_test("odd", |a: &Value| leaves(a, &2.into(), 1));
    environment.add_test("divisibleby", |a: &Value, b: &Value| leaves(a, b, 0));
    for (symbol, words) in COMPARISONS {
        for name in words.iter().copied().chain([symbol]) {
            environment.add_test(name, move |state: &State, a: &Value, b: &Value| compare(state, symbol, a, b));
        }
    }
}

pub(super) fn exists(name: &str) -> bool {
    environment::state().perform_test("test", &[name.into()]).unwrap_or(false)
}

fn leaves(dividend: &Value, divisor: &Value, remainder: u8) -> Result<bool, Error> {
    if !is_number(dividend) || !is_number(divisor) {
        return Ok(false);
    }
    Ok(!on_numbers("-", &on_numbers("%", dividend, divisor)?, &remainder.into())?.is_true())
}
