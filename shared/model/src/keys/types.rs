//! What the value of a key can be.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Key;
use crate::{Positive, RateLimit, Span, Threads};

#[derive(Clone)]
pub enum Type {
    Text,
    Character,
    Flag,
    Number,
    Positive,
    Decimal,
    Span,
    Threads,
    Rates,
    /// Words, each with its label.
    Choice(Vec<(&'static str, &'static str)>),
    List(Box<Type>),
    /// With names that the user chooses.
    Map(Box<Type>),
    Table(&'static [Key]),
}

impl Type {
    /// Those of a table, or of each table in a list.
    pub fn keys(&self) -> &'static [Key] {
        match self {
            Self::Table(keys) => keys,
            Self::List(item) => item.keys(),
            _ => &[],
        }
    }

    /// Whether `false`, `[]` or `{}` says the same as leaving the key out.
    pub(super) fn has_empty_value(&self) -> bool {
        matches!(self, Self::Flag | Self::List(_) | Self::Map(_))
    }
}

/// A Rust type that a key can have.
pub trait KeyType: Serialize + DeserializeOwned {
    fn kind() -> Type;
}

macro_rules! key_types {
    ($($(<$item:ident>)? for $type:ty => $kind:expr,)*) => {$(
        impl$(<$item: KeyType>)? KeyType for $type {
            fn kind() -> Type {
                $kind
            }
        }
    )*};
}

key_types! {
    for String => Type::Text,
    for char => Type::Character,
    for bool => Type::Flag,
    for u32 => Type::Number,
    for Positive => Type::Positive,
    for serde_json::Number => Type::Decimal,
    for Span => Type::Span,
    for Threads => Type::Threads,
    for RateLimit => Type::Rates,
    <T> for Option<T> => T::kind(),
    <T> for Vec<T> => Type::List(T::kind().into()),
    <T> for BTreeMap<String, T> => Type::Map(T::kind().into()),
}
