//! MiniJinja as a library of values, filters and tests, and the fuel that bounds a row's time and memory.

use std::sync::LazyLock;

use minijinja::{Environment, Error, State, UndefinedBehavior, Value};

use super::predicates;

/// About one for each operation. A loop over a batch of many thousands of rows fits.
pub(super) const FUEL: u64 = 5_000_000;
/// The rate at which MiniJinja's own filters pay for what they read and make.
const BYTES_PER_FUEL: usize = 64;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    predicates::install(&mut environment);
    environment
});

/// With a full tank.
pub(super) fn state() -> State<'static, 'static> {
    ENVIRONMENT.empty_state()
}

/// Pays for one operation that reads or makes so many bytes.
pub(super) fn charge(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel(1 + (bytes / BYTES_PER_FUEL) as u64)
}

/// What an `if` without an `else` gives: an undefined value that may be used, and prints as nothing.
pub(super) fn omitted() -> Value {
    static OMITTED: LazyLock<Value> = LazyLock::new(|| {
        ENVIRONMENT.compile_expression("0 if false").and_then(|code| code.eval(Value::UNDEFINED)).unwrap_or_default()
    });
    OMITTED.clone()
}

/// Fails on a name or a key that is not there. An [omitted] value becomes NULL.
pub(super) fn defined(state: &State, value: Value) -> Result<Value, Error> {
    if value.is_undefined() { minijinja::filters::bool(state, &value).map(|_| ().into()) } else { Ok(value) }
}
