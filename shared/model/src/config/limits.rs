//! The values that limits are written in.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::Span;

/// A whole number of 1 or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Positive(u32);

impl Positive {
    pub fn new(value: u32) -> Option<Self> {
        (value > 0).then_some(Self(value))
    }

    pub fn get(self) -> u32 {
        self.0
    }
}

impl<'de> Deserialize<'de> for Positive {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)?.as_u64().map(u32::try_from) {
            Some(Ok(value @ 1..)) => Ok(Self(value)),
            Some(Err(_)) => Err(de::Error::custom(format!("must be at most {}", u32::MAX))),
            _ => Err(de::Error::custom("must be a whole number of 1 or more, or be left blank")),
        }
    }
}

/// A number of threads, or `"auto"`, for which Heddle finds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    Fixed(Positive),
    Auto,
}

impl Threads {
    /// `auto` never goes above this.
    pub const MOST_AUTO: u32 = 256;
    pub const ONE: Self = Self::Fixed(Positive(1));

    pub fn new(count: u32) -> Option<Self> {
        Positive::new(count).map(Self::Fixed)
    }

    pub fn fixed(self) -> Option<u32> {
        match self {
            Self::Fixed(count) => Some(count.get()),
            Self::Auto => None,
        }
    }

    pub fn most(self) -> u32 {
        self.fixed().unwrap_or(Self::MOST_AUTO)
    }
}

#[cfg(feature = "openapi")]
impl utoipa::ToSchema for Threads {}

#[cfg(feature = "openapi")]
impl utoipa::PartialSchema for Threads {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Type};

        let number = ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(1));
        let auto = ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["auto"]));
        OneOfBuilder::new().item(number).item(auto).into()
    }
}

impl fmt::Display for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(count) => count.get().fmt(f),
            Self::Auto => f.write_str("auto"),
        }
    }
}

impl Serialize for Threads {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Fixed(count) => count.serialize(serializer),
            Self::Auto => serializer.serialize_str("auto"),
        }
    }
}

impl<'de> Deserialize<'de> for Threads {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(word) if word.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            value if value.as_u64().is_some_and(|count| count > 0) => {
                Positive::deserialize(value).map(Self::Fixed).map_err(de::Error::custom)
            }
            _ => Err(de::Error::custom("must be a whole number of 1 or more, or \"auto\", or be left blank")),
        }
    }
}

/// At most `requests` in any stretch of time that is `per` long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub requests: u32,
    pub per: Span,
}

const RATE_SPELLING: &str = "must be requests per time, such as \"20/s\", \"600/min\" or \"100000/day\"";

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (requests, per) = text.split_once('/').ok_or(RATE_SPELLING)?;
        let requests = requests.trim().parse().ok().filter(|requests| *requests > 0).ok_or(RATE_SPELLING)?;
        let per = per.trim();
        let count = if per.starts_with(char::is_alphabetic) { "1" } else { "" };
        let per = format!("{count}{per}").parse().map_err(|_| RATE_SPELLING)?;
        Ok(Self { requests, per })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = self.requests;
        match self.per {
            Span::SECOND => write!(f, "{requests}/s"),
            Span::MINUTE => write!(f, "{requests}/min"),
            Span::HOUR => write!(f, "{requests}/hour"),
            Span::DAY => write!(f, "{requests}/day"),
            per => write!(f, "{requests}/{per}"),
        }
    }
}

/// Rates that must all hold. Written as one rate or as a list of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = Value, example = "600/min"))]
pub struct RateLimit(pub Vec<Rate>);

impl RateLimit {
    pub fn is_blank(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for RateLimit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_slice() {
            [only] => serializer.collect_str(only),
            rates => serializer.collect_seq(rates.iter().map(Rate::to_string)),
        }
    }
}

impl<'de> Deserialize<'de> for RateLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = match Value::deserialize(deserializer)? {
            Value::Array(rates) => rates,
            rate => vec![rate],
        };
        let rates = written.iter().map(|rate| rate.as_str().unwrap_or_default().parse());
        rates.collect::<Result<_, String>>().map(Self).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_a_positive_number_or_auto() {
        let read =
            |json: &str| serde_json::from_str::<Threads>(json).map(|threads| serde_json::json!(threads).to_string());
        assert_eq!([read("8").unwrap(), read("\"Auto\"").unwrap()], ["8", "\"auto\""]);
        for refused in ["0", "-1", "1.5", "\"8\"", "\"automatic\"", "4294967296"] {
            assert!(read(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn rates_are_read_as_people_type_them() {
        for (typed, canonical) in
            [("20/s", "20/s"), ("600 / Minute", "600/min"), ("5/10s", "5/10s"), ("9/day", "9/day")]
        {
            assert_eq!(typed.parse::<Rate>().unwrap().to_string(), canonical);
        }
        for refused in ["20", "0/s", "1.5/s", "20/", "20/fortnight", "20/0s"] {
            assert!(refused.parse::<Rate>().is_err(), "{refused}");
        }
    }
}
