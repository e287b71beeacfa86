//! Between what people type and the value of a key. Text that cannot be read is kept as text, for validation to name.

use serde_json::Value;

use crate::count;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Entry {
    /// Without the spaces around it.
    #[default]
    Text,
    /// Just as typed.
    Verbatim,
    /// Verbatim, where `""` is empty text and `\t` is a tab.
    Symbol,
    /// A whole number, perhaps with its thousands marked.
    Number,
    /// The same, in a field that also takes a word, and so needs the whole keyboard.
    NumberOrWord,
    /// A number that may have a fraction.
    Decimal,
    /// A list with commas.
    Words,
    /// A list with one item on each line.
    Lines,
    /// A list with one list of words on each line.
    WordsByLine,
    /// One rate, or several with commas.
    Rates,
    /// A number, `true`, `false` or `null` if it reads as one; else text. Quotes make anything text.
    Scalar,
}

impl Entry {
    pub fn read(self, typed: &str) -> Value {
        let trimmed = typed.trim();
        match self {
            Self::Scalar => scalar(trimmed).unwrap_or_else(|| typed.into()),
            _ if typed.is_empty() => Value::Null,
            Self::Symbol if typed == "\"\"" => "".into(),
            Self::Symbol if typed == "\\t" => "\t".into(),
            Self::Verbatim | Self::Symbol => typed.into(),
            _ if trimmed.is_empty() => Value::Null,
            Self::Text => trimmed.into(),
            Self::Number | Self::NumberOrWord => whole_number(trimmed).map_or_else(|| trimmed.into(), Value::from),
            Self::Decimal => match trimmed.parse::<f64>() {
                Ok(number) if number.is_finite() && trimmed.contains('.') => number.into(),
                _ => Self::Number.read(trimmed),
            },
            Self::Words => typed.split(',').map(str::trim).filter(|word| !word.is_empty()).collect(),
            Self::Lines => trimmed.lines().collect(),
            Self::WordsByLine => trimmed.lines().map(|line| Self::Words.read(line)).filter(Value::is_array).collect(),
            Self::Rates => rates(trimmed),
        }
    }

    pub fn show(self, value: &Value) -> String {
        match (self, value) {
            (Self::Scalar, Value::String(text)) if scalar(text.trim()).is_none() => text.clone(),
            (Self::Scalar, _) => value.to_string(),
            (_, Value::Null) => String::new(),
            (Self::Number, _) if let Some(large @ 100_000..) = value.as_u64() => count(large),
            (Self::Symbol, Value::String(text)) if text.is_empty() || text == "\t" => {
                if text.is_empty() { "\"\"" } else { "\\t" }.to_owned()
            }
            (_, Value::String(text)) => text.clone(),
            (_, Value::Array(items)) => {
                let items: Vec<String> = items.iter().map(|item| Self::Text.show(item)).collect();
                items.join(if matches!(self, Self::Lines | Self::WordsByLine) { "\n" } else { ", " })
            }
            _ => value.to_string(),
        }
    }
}

/// `1,000` is a thousand, but `1,5` and `1.000` are no whole numbers: elsewhere those marks are decimal.
fn whole_number(text: &str) -> Option<u64> {
    let groups: Vec<&str> = text.split([',', ' ', '_', '\'', '\u{a0}', '\u{202f}']).collect();
    let (first, rest) = groups.split_first()?;
    let is_grouped = (1..=3).contains(&first.len()) && rest.iter().all(|group| group.len() == 3);
    (rest.is_empty() || is_grouped).then(|| groups.concat().parse().ok())?
}

/// Only what would be written back as it was typed is a number, so `007` and `1.10` keep their digits.
fn scalar(text: &str) -> Option<Value> {
    let value: Value = serde_json::from_str(text).ok()?;
    let written = value.to_string();
    (value.is_string() || (!value.is_array() && !value.is_object() && written == text)).then_some(value)
}

/// In `20/s, 100,000/day` only a comma that follows a `/` parts two rates.
fn rates(text: &str) -> Value {
    let (mut rates, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let Some((requests, tail)) = rest.split_once('/') else {
            rates.push(Value::from(rest));
            break;
        };
        let (per, tail) = tail.split_once([',', ';']).unwrap_or((tail, ""));
        let requests = whole_number(requests.trim()).map_or_else(|| requests.to_owned(), |number| number.to_string());
        rates.push(format!("{requests}/{}", per.trim()).into());
        rest = tail.trim();
    }
    if rates.len() == 1 { rates.remove(0) } else { rates.into() }
}
