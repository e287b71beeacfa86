//! Filters. Most are MiniJinja's; those here differ, since they know decimals and NULL.

use std::cmp::Ordering;

use bigdecimal::{BigDecimal, RoundingMode};
use minijinja::value::ValueKind;
use minijinja::{ErrorKind, State, Value};

use crate::collection::{self, ITEM_BYTES, checked_list, extent, is_collection};
use crate::environment::{self, charge, defined};
use crate::number::{self, MAX_DIGITS, approximate, exact, is_decimal, is_float};
use crate::operators::{arithmetic, comparable, order, original};
use crate::{Result, dates, invalid, json, percent_encoded};

/// Those that MiniJinja lacks.
const ADDED: [&str; 4] = ["decimal", "fromjson", "tojson", "urlencode"];
/// `map('map', 'map', ...)` goes one call deeper for each.
const MAX_MAP_ARGUMENTS: usize = 16;

pub(crate) fn exists(name: &str) -> bool {
    ADDED.contains(&name) || dates::FILTERS.contains(&name) || environment::has("filter", name)
}

/// The filter's input is the first of the arguments.
pub(crate) fn apply(state: &mut State, name: &str, arguments: &[Value]) -> Result<Value> {
    let (input, options) = (&arguments[0], Options::new(&arguments[1..]));
    if matches!(name, "default" | "d") {
        let [other, is_false_too] = options.named(["default_value", "boolean"])?;
        let is_missing = input.is_undefined() || input.is_none();
        let is_missing = is_missing || is_false_too.is_some_and(|flag| flag.is_true()) && !input.is_true();
        return Ok(if is_missing { other.unwrap_or_else(|| "".into()) } else { input.clone() });
    }
    if arguments.iter().skip(1).any(Value::is_undefined) {
        arguments.iter().try_for_each(|argument| defined(state, argument.clone()).map(drop))?;
    }
    let is_null = input.is_none() || input.is_undefined() && defined(state, input.clone())?.is_none();
    let result = match name {
        "tojson" if is_null => Value::from_safe_string("null".to_owned()),
        "bool" if is_null => false.into(),
        "int" | "float" if is_null => options.get(0, "default").unwrap_or_else(|| ().into()),
        _ if is_null => ().into(),
        _ => charge(state, cost(name, arguments)).and_then(|()| compute(state, name, arguments, options))?,
    };
    charge(state, result.as_str().map_or(0, str::len))?;
    collection::bounded(state, result)
}

/// The bytes that a filter may read or make, as far as MiniJinja does not charge for them before it is too late.
fn cost(name: &str, arguments: &[Value]) -> usize {
    let (input, text) = (extent(&arguments[0]), arguments[0].as_str().unwrap_or_default());
    let option = arguments.get(1).and_then(Value::as_str);
    let count = |wanted: &[u8]| text.bytes().filter(|byte| wanted.contains(byte)).count();
    let made = match (name, option) {
        ("length" | "count" | "first" | "last" | "attr", _) if is_collection(&arguments[0]) => return 0,
        ("split", Some(separator)) => text.matches(separator).count() * 2 * ITEM_BYTES,
        ("split", None) => text.split_whitespace().count() * 2 * ITEM_BYTES,
        ("lines", _) => count(b"\n") * 2 * ITEM_BYTES,
        ("fromjson", _) => (count(b",") + 4 * count(b"[{")) * 3 * ITEM_BYTES,
        ("format", _) => count(b"%") * arguments[1..].iter().map(|value| extent(value).bytes).max().unwrap_or(0),
        ("pprint", _) => input.bytes * input.depth * 4,
        ("trim", Some(characters)) => input.bytes * (characters.len() / 64),
        _ => 0,
    };
    input.bytes + made
}

fn compute(state: &mut State, name: &str, arguments: &[Value], options: Options<'_>) -> Result<Value> {
    let input = &arguments[0];
    match name {
        _ if dates::FILTERS.contains(&name) => dates::apply(name, input, &arguments[1..]),
        "string" => Ok(json::text(input)?.into_owned().into()),
        "tojson" => json::to_json(input).map(Value::from_safe_string),
        "fromjson" => json::from_json(&json::text(input)?).map_err(invalid),
        "urlencode" => Ok(Value::from_safe_string(percent_encoded(&json::text(input)?))),
        "decimal" => number::computed(read(input)?),
        "float" if is_float(input) => Ok(input.clone()),
        "float" => {
            let [default] = options.named(["default"])?;
            let float = read(input).and_then(number::computed).map(|number| approximate(&number));
            float.or_else(|error| default.ok_or(error))
        }
        "int" => match options.named(["default", "base"])? {
            [_, Some(_)] if input.as_str().is_some() => state.apply_filter(name, arguments),
            [default, _] => whole(input).or_else(|error| default.ok_or(error)),
        },
        "abs" if is_decimal(input) => number::computed(exact(input)?.abs()),
        "round" => round(input, options.named(["precision", "method"])?),
        "sum" => {
            let [attribute, start] = options.named(["attribute", "start"])?;
            let mut items = present(state, input, attribute)?.try_iter()?;
            items.try_fold(start.unwrap_or_else(|| 0.into()), |sum, item| arithmetic(state, "+", &sum, &item))
        }
        "min" | "max" => {
            let [attribute, _] = options.named(["attribute", "case_sensitive"])?;
            extreme(state, name, input, attribute)
        }
        "join" => {
            let [separator, attribute] = options.named(["d", "attribute"])?;
            let items = present(state, input, attribute)?;
            state.apply_filter(name, &Vec::from_iter([items].into_iter().chain(separator)))
        }
        "format" => state.apply_filter(name, &Vec::from_iter(arguments.iter().map(approximate))),
        "map" if !options.positional.is_empty() => map(state, input, &arguments[1..]),
        "sort" | "dictsort" | "unique" | "groupby" if extent(input).has_number => {
            let input = comparable(state, input.clone())?;
            let result = state.apply_filter(name, &[&[input], &arguments[1..]].concat())?;
            original(state, result)
        }
        _ => state.apply_filter(name, arguments),
    }
}

/// The arguments after a filter's input.
#[derive(Clone, Copy)]
struct Options<'a> {
    positional: &'a [Value],
    keywords: Option<&'a Value>,
}

impl<'a> Options<'a> {
    fn new(arguments: &'a [Value]) -> Self {
        let keywords = arguments.last().filter(|last| last.is_kwargs());
        Self { positional: &arguments[..arguments.len() - usize::from(keywords.is_some())], keywords }
    }

    fn get(self, position: usize, name: &str) -> Option<Value> {
        let by_keyword = || self.keywords?.get_attr(name).ok().filter(|value| !value.is_undefined());
        self.positional.get(position).cloned().or_else(by_keyword)
    }

    /// Fails on any other, so that none is ignored in silence.
    fn named<const N: usize>(self, names: [&str; N]) -> Result<[Option<Value>; N]> {
        let mut keywords = self.keywords.into_iter().flat_map(collection::pairs).map(|(name, _)| name.to_string());
        if let Some(unknown) = keywords.find(|name| !names.contains(&name.as_str())) {
            return Err(invalid(format!("unknown keyword argument `{unknown}`")));
        }
        if self.positional.len() > N {
            return Err(ErrorKind::TooManyArguments.into());
        }
        Ok(std::array::from_fn(|position| self.get(position, names[position])))
    }
}

fn read(value: &Value) -> Result<BigDecimal> {
    match value.kind() {
        ValueKind::Bool => Ok(u8::from(value.is_true()).into()),
        _ => number::parse(json::text(value)?.trim()),
    }
}

fn whole(value: &Value) -> Result<Value> {
    let whole = read(value)?.with_scale_round(0, RoundingMode::Down).to_plain_string();
    whole.parse::<i128>().map(Value::from).map_err(|_| invalid("the number is too large for an integer"))
}

/// Halves go away from zero, as in SQL.
fn round(value: &Value, [places, method]: [Option<Value>; 2]) -> Result<Value> {
    let places = places.map_or(Some(0), |places| places.as_i64());
    let places = places.filter(|places| places.unsigned_abs() <= MAX_DIGITS as u64);
    let places = places.ok_or_else(|| invalid("`round` takes a number of decimal places, as in round(2)"))?;
    let mode = match method.as_ref().map(Value::as_str) {
        None | Some(Some("common")) => RoundingMode::HalfUp,
        Some(Some("ceil")) => RoundingMode::Ceiling,
        Some(Some("floor")) => RoundingMode::Floor,
        _ => return Err(invalid("the method of `round` is 'common', 'ceil' or 'floor'")),
    };
    if value.is_integer() && places >= 0 {
        return Ok(value.clone());
    }
    let rounded = number::computed(read(value)?.with_scale_round(places, mode))?;
    Ok(if is_float(value) { approximate(&rounded) } else { rounded })
}

/// The item itself, or what a path such as `account.tier` leads to in it.
fn attribute_of(item: Value, path: Option<&Value>) -> Result<Value> {
    let Some(path) = path else { return Ok(item) };
    path.to_string().split('.').try_fold(item, |value, key| match key.parse::<i64>() {
        _ if value.is_none() => Ok(value),
        Ok(index) if collection::is_list(&value) => value.get_item(&index.into()),
        _ => value.get_attr(key),
    })
}

/// A list's items, or that attribute of each, without the NULLs.
fn present(state: &State, list: &Value, attribute: Option<Value>) -> Result<Value> {
    let items = list.try_iter()?.map(|item| defined(state, attribute_of(item, attribute.as_ref())?));
    checked_list(state, items.filter(|item| !item.as_ref().is_ok_and(Value::is_none)))
}

fn extreme(state: &State, name: &str, list: &Value, attribute: Option<Value>) -> Result<Value> {
    let better = if name == "min" { Ordering::Less } else { Ordering::Greater };
    let (mut best_key, mut best) = (Value::from(()), Value::from(()));
    for item in list.try_iter()? {
        let key = defined(state, attribute_of(item.clone(), attribute.as_ref())?)?;
        if best_key.is_none() && !key.is_none() || order(state, name, &key, &best_key)? == Some(better) {
            (best_key, best) = (key, item);
        }
    }
    Ok(best)
}

/// `map('upper')`, which MiniJinja would do with its own filters.
fn map(state: &mut State, list: &Value, arguments: &[Value]) -> Result<Value> {
    let name = arguments[0].as_str().filter(|name| exists(name));
    let name = name.ok_or_else(|| invalid("`map` takes the name of a filter, or `attribute=`"))?;
    if arguments.len() > MAX_MAP_ARGUMENTS {
        return Err(ErrorKind::TooManyArguments.into());
    }
    // Each item takes the place of the filter's name.
    let mut call = arguments.to_vec();
    let items = list.try_iter()?.map(|item| {
        call[0] = item;
        apply(state, name, &call).map(dates::as_text)
    });
    let items = items.collect::<Result<Vec<_>>>()?;
    checked_list(state, items.into_iter().map(Ok))
}
