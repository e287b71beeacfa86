//! The macros that declare keys, and the three things that a field can be.

/// Declares a struct of keys. Each field has the key's doc comment, its type, and one of these:
///
/// - `key("Label")`, then any methods of [`Key`](super::Key). With an empty label the app draws the field itself.
/// - `tag("Label")`, the same for the key that says what kind of table this is.
/// - `group()`, for another such struct, whose keys stand in this table too.
///
/// `field as "name"` names a key otherwise than its field. A last `..field = Part` holds the keys of connectors.
macro_rules! keys {
    ($(
        $(#[doc = $about:literal])*
        pub struct $name:ident {
            $(
                $(#[doc = $doc:literal])*
                $field:ident $(as $key:literal)?: $type:ty = $how:ident($($label:expr)?) $(.$method:ident($($argument:tt)*))*,
            )*
            $(..$rest:ident = $part:expr)?
        }
    )*) => {$(
        $(#[doc = $about])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            $($(#[doc = $doc])* pub $field: $type,)*
            $(
                /// The keys that depend on the connector. `keys` gives them as a connector's type.
                pub $rest: $crate::keys::PackedTable,
            )?
        }

        impl $crate::keys::Keys for $name {
            $(const PART: Option<$crate::keys::Part> = Some($part);)?

            fn declared() -> &'static [$crate::keys::Key] {
                static KEYS: std::sync::LazyLock<Vec<$crate::keys::Key>> = std::sync::LazyLock::new(|| {
                    [$(Vec::from(
                        $crate::keys::$how::declare::<$type>([$($key,)? stringify!($field)][0], concat!($($doc),*), $($label)?)
                            $(.$method($($argument)*))*
                    )),*].concat()
                });
                &KEYS
            }

            fn read(table: &$crate::keys::Table) -> Self {
                Self {
                    $($field: $crate::keys::$how::read([$($key,)? stringify!($field)][0], table),)*
                    $($rest: $crate::keys::serial::rest::<Self>(table).into(),)?
                }
            }

            fn write(&self, table: &mut $crate::keys::Table) {
                $($crate::keys::$how::write([$($key,)? stringify!($field)][0], &self.$field, table);)*
                $(table.extend(self.$rest.to_table());)?
            }
        }

        $(impl $name {
            /// The keys of one connector, or of one group, as its type.
            pub fn keys<T: $crate::keys::Keys>(&self) -> T {
                T::read(&self.$rest.to_table())
            }

            pub fn set_keys(&mut self, keys: &impl $crate::keys::Keys) {
                let mut table = self.$rest.to_table();
                keys.write(&mut table);
                self.$rest = table.into();
            }

            pub fn with_keys(mut self, keys: &impl $crate::keys::Keys) -> Self {
                self.set_keys(keys);
                self
            }

            fn text(&self, key: &str) -> Option<&str> {
                self.$rest.get(key)?.as_str()
            }
        })?

        impl $crate::keys::KeyType for $name {
            fn kind() -> $crate::keys::Type {
                $crate::keys::Type::Table(<Self as $crate::keys::Keys>::declared())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $crate::keys::serial::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::keys::serial::deserialize(deserializer)
            }
        }

        $crate::keys::with_schema!($name, $crate::keys::schema::of_table::<Self>(concat!($($about),*)));
    )*};
}

/// Declares an enum that is written as a word: `Variant = "word": "Its label in a form"`.
macro_rules! choices {
    ($(
        $(#[$about:meta])*
        pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal: $label:literal,)* }
    )*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        $(#[$about])*
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $crate::keys::KeyType for $name {
            fn kind() -> $crate::keys::Type {
                $crate::keys::Type::Choice(vec![$(($word, $label)),*])
            }
        }

        $crate::keys::with_schema!($name, $crate::keys::schema::of_value::<Self>());
    )*};
}

macro_rules! with_schema {
    ($name:ident, $schema:expr) => {
        #[cfg(feature = "openapi")]
        impl utoipa::ToSchema for $name {}

        #[cfg(feature = "openapi")]
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                $schema
            }
        }
    };
}

pub(crate) use {choices, keys, with_schema};

pub(crate) mod key {
    use crate::keys::{Key, KeyType, Table};

    pub fn declare<T: KeyType + Default>(name: &'static str, doc: &'static str, label: &'static str) -> Key {
        Key::new::<T>(name, doc.trim(), label)
    }

    pub fn read<T: KeyType + Default>(name: &str, table: &Table) -> T {
        table.get(name).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
    }

    pub fn write<T: KeyType + Default + PartialEq>(name: &str, value: &T, table: &mut Table) {
        match *value == T::default() {
            true => drop(table.remove(name)),
            false => super::tag::write(name, value, table),
        }
    }
}

/// A table cannot be read without its tag, which is always written.
pub(crate) mod tag {
    pub use super::key::read;
    use crate::keys::{Key, KeyType, Table};

    pub fn declare<T: KeyType + Default>(name: &'static str, doc: &'static str, label: &'static str) -> Key {
        let mut key = super::key::declare::<T>(name, doc, label).required("");
        key.is_tag = true;
        key
    }

    pub fn write<T: KeyType>(name: &str, value: &T, table: &mut Table) {
        table.insert(name.to_owned(), serde_json::to_value(value).unwrap_or_default());
    }
}

pub(crate) mod group {
    use crate::keys::{Key, Keys, Table};

    pub struct Group(Vec<Key>);

    impl Group {
        /// Adds to the declaration of each of its keys.
        pub fn each(self, change: fn(Key) -> Key) -> Self {
            Self(self.0.into_iter().map(change).collect())
        }

        pub fn without(mut self, names: &[&str]) -> Self {
            self.0.retain(|key| !names.contains(&key.name));
            self
        }
    }

    impl From<Group> for Vec<Key> {
        fn from(group: Group) -> Self {
            group.0
        }
    }

    pub fn declare<T: Keys>(_: &str, _: &str) -> Group {
        Group(T::declared().to_vec())
    }

    pub fn read<T: Keys>(_: &str, table: &Table) -> T {
        T::read(table)
    }

    pub fn write<T: Keys>(_: &str, group: &T, table: &mut Table) {
        group.write(table);
    }
}
