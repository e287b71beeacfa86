//! MiniJinja as a library of values, filters and tests, and the fuel that bounds a row's time and memory.

use std::sync::LazyLock;

use minijinja::{Environment, State, UndefinedBehavior, Value};

use crate::Result;
use crate::number::is_number;
use crate::operators::{compare, on_numbers};

/// About one for each operation. A loop over a batch of many thousands of rows fits.
pub(crate) const FUEL: u64 = 5_000_000;
/// The rate at which MiniJinja's own filters pay for what they read and make.
const BYTES_PER_FUEL: usize = 64;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    add_tests(&mut environment);
    environment
});

/// A new state, with all of its fuel.
pub(crate) fn state() -> State<'static, 'static> {
    ENVIRONMENT.empty_state()
}

/// Pays for one operation that reads or makes so many bytes.
pub(crate) fn charge(state: &State, bytes: usize) -> Result<()> {
    state.consume_fuel(1 + (bytes / BYTES_PER_FUEL) as u64)
}

/// What an `if` without an `else` gives: an undefined value that may be used, and prints as nothing.
pub(crate) fn omitted() -> Value {
    static OMITTED: LazyLock<Value> = LazyLock::new(|| {
        ENVIRONMENT.compile_expression("0 if false").and_then(|code| code.eval(Value::UNDEFINED)).unwrap_or_default()
    });
    OMITTED.clone()
}

/// Fails on a name or a key that is not there. An [omitted] value becomes NULL.
pub(crate) fn defined(state: &State, value: Value) -> Result<Value> {
    if value.is_undefined() { minijinja::filters::bool(state, &value).map(|_| ().into()) } else { Ok(value) }
}

const COMPARISONS: [(&str, &[&str]); 7] = [
    ("==", &["eq", "equalto"]),
    ("!=", &["ne"]),
    ("<", &["lt", "lessthan"]),
    ("<=", &["le"]),
    (">", &["gt", "greaterthan"]),
    (">=", &["ge"]),
    ("in", &[]),
];

/// Adds the tests (`a is odd`) that differ from MiniJinja's, since they know decimals and NULL. Filters such as
/// `select` look for them in the environment.
fn add_tests(environment: &mut Environment<'static>) {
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

/// Whether there is a `"filter"` or a `"test"` of this name.
pub(crate) fn has(kind: &str, name: &str) -> bool {
    state().perform_test(kind, &[name.into()]).unwrap_or(false)
}

fn leaves(dividend: &Value, divisor: &Value, remainder: u8) -> Result<bool> {
    if !is_number(dividend) || !is_number(divisor) {
        return Ok(false);
    }
    Ok(!on_numbers("-", &on_numbers("%", dividend, divisor)?, &remainder.into())?.is_true())
}
