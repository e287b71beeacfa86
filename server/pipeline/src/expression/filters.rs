//! The filters and tests that differ from MiniJinja's, since they know decimals and NULL.

use std::cmp::Ordering;

use bigdecimal::RoundingMode;
use minijinja::value::Rest;
use minijinja::{Environment, Error, ErrorKind, State, Value, context, filters};

use super::number::{self, MAX_DIGITS, approximate, exact, is_decimal, is_float, is_number};
use super::operators::{arithmetic, compare, order};
use super::{FOR_JSON, invalid, json};
use crate::expand::percent_encoded;

pub(super) fn install(environment: &mut Environment<'static>) {
    let of_text = [
        ("upper", Value::from_function(filters::upper)),
        ("lower", Value::from_function(filters::lower)),
        ("title", Value::from_function(filters::title)),
        ("capitalize", Value::from_function(filters::capitalize)),
        ("trim", Value::from_function(filters::trim)),
        ("replace", Value::from_function(filters::replace)),
        ("split", Value::from_function(filters::split)),
        ("length", Value::from_function(filters::length)),
    ];
    for (name, native) in of_text {
        add(environment, name, move |state, arguments| native.call(state, arguments));
    }
    add(environment, "string", |_, arguments| Ok(json::text(&arguments[0])?.into_owned().into()));
    add(environment, "fromjson", |_, arguments| json::from_json(&json::text(&arguments[0])?).map_err(invalid));
    add(environment, "urlencode", |_, arguments| {
        Ok(Value::from_safe_string(percent_encoded(&json::text(&arguments[0])?)))
    });
    add(environment, "decimal", |_, arguments| number::computed(read(&arguments[0])?));
    add(environment, "float", |_, arguments| match &arguments[0] {
        float if is_float(float) => Ok(float.clone()),
        other => Ok(approximate(&number::computed(read(other)?)?)),
    });
    add(environment, "int", |_, arguments| {
        let whole = read(&arguments[0])?.with_scale_round(0, RoundingMode::Down).to_plain_string();
        whole.parse::<i128>().map(Value::from).map_err(|_| invalid("the number is too large for an integer"))
    });
    add(environment, "abs", |_, arguments| match &arguments[0] {
        decimal if is_decimal(decimal) => number::computed(exact(decimal)?.abs()),
        other => filters::abs(other.clone()),
    });
    add(environment, "round", |_, arguments| round(&arguments[0], arguments.get(1)));
    add(environment, "sum", |_, arguments| {
        present(&arguments[0], arguments.get(1))?
            .iter()
            .try_fold(Value::from(0), |sum, item| arithmetic("+", &sum, item))
    });
    for (name, better) in [("min", Ordering::Less), ("max", Ordering::Greater)] {
        add(environment, name, move |_, arguments| {
            present(&arguments[0], arguments.get(1))?.into_iter().try_fold(Value::from(()), |best, item| {
                Ok(if best.is_none() || order(name, &item, &best)? == Some(better) { item } else { best })
            })
        });
    }
    let (format, join) = (Value::from_function(filters::format), Value::from_function(filters::join));
    add(environment, "format", move |state, arguments| {
        format.call(state, &arguments.iter().map(approximate).collect::<Vec<_>>())
    });
    add(environment, "join", move |state, arguments| {
        join.call(state, &[&[present(&arguments[0], None)?.into()], &arguments[1..]].concat())
    });
    environment.add_filter("tojson", |value: &Value| json::to_json(value).map(Value::from_safe_string));
    for name in ["default", "d"] {
        environment.add_filter(name, |value: &Value, other: Rest<Value>| {
            let is_false_too = other.get(1).is_some_and(Value::is_true);
            let is_missing = value.is_undefined() || value.is_none() || is_false_too && !value.is_true();
            if is_missing { other.first().cloned().unwrap_or_else(|| "".into()) } else { value.clone() }
        });
    }

    environment.add_test("number", is_number);
    let tests = [("==", "eq"), ("==", "equalto"), ("!=", "ne"), ("<", "lt"), ("<=", "le"), (">", "gt"), (">=", "ge")];
    for (symbol, word) in tests {
        for name in [symbol, word] {
            environment.add_test(name, move |a: &Value, b: &Value| compare(symbol, a, b));
        }
    }
}

/// Adds a filter that passes NULL through. Its value is the first of its arguments.
fn add(
    environment: &mut Environment<'static>,
    name: &'static str,
    filter: impl Fn(&mut State, &[Value]) -> Result<Value, Error> + Send + Sync + 'static,
) {
    environment.add_filter(name, move |state: &mut State, arguments: Rest<Value>| match arguments.first() {
        Some(value) if value.is_none() => Ok(value.clone()),
        Some(value) if !value.is_undefined() => filter(state, &arguments),
        _ => Err(ErrorKind::UndefinedError.into()),
    });
}

/// MiniJinja would find out only when a row reaches it.
pub(super) fn check_known(kind: &str, name: &str) -> Result<(), Error> {
    let is_known = FOR_JSON.compile_expression_owned(format!("name is {kind}"))?.eval(context! { name })?;
    if is_known.is_true() { Ok(()) } else { Err(invalid(format!("there is no {kind} `{name}`"))) }
}

fn read(value: &Value) -> Result<bigdecimal::BigDecimal, Error> {
    match value.kind() {
        minijinja::value::ValueKind::Bool => Ok(u8::from(value.is_true()).into()),
        _ => number::parse(json::text(value)?.trim()),
    }
}

/// Halves go away from zero, as in SQL.
fn round(value: &Value, places: Option<&Value>) -> Result<Value, Error> {
    let places = places.map_or(Some(0), Value::as_i64).filter(|places| places.unsigned_abs() <= MAX_DIGITS as u64);
    let places = places.ok_or_else(|| invalid("`round` takes a number of decimal places, as in round(2)"))?;
    if value.is_integer() && places >= 0 {
        return Ok(value.clone());
    }
    let rounded = number::computed(read(value)?.with_scale_round(places, RoundingMode::HalfUp))?;
    Ok(if is_float(value) { approximate(&rounded) } else { rounded })
}

/// A list's items without its NULLs, or with `attribute=` that key of each.
fn present(list: &Value, keywords: Option<&Value>) -> Result<Vec<Value>, Error> {
    let key = keywords.map(|keywords| keywords.get_attr("attribute")).transpose()?;
    let items = list.try_iter()?.map(|item| key.as_ref().map_or_else(|| Ok(item.clone()), |key| item.get_item(key)));
    items.filter(|item| !item.as_ref().is_ok_and(Value::is_none)).collect()
}
