//! A table as its database defines it, in terms that another database can follow.

use heddle_model::{ColumnType, ForeignKey};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableSchema {
    pub columns: Vec<ColumnSchema>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnSchema {
    pub name: String,
    /// In the database's words, such as `numeric(10,2)`.
    #[serde(skip)]
    pub native_type: String,
    #[serde(rename = "type")]
    pub sql_type: SqlType,
    pub is_nullable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<ColumnDefault>,
    /// The table computes its values.
    #[serde(skip)]
    pub is_generated: bool,
    /// Its rows may break its declaration: with a NULL, or with a number beyond 64 bits.
    #[serde(skip)]
    pub is_unsure: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SqlType {
    /// Nothing for a column that takes values of any type.
    pub kind: Option<ColumnType>,
    /// The digits of a decimal, the bits of another number, or the length of text. Nothing: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precision: Option<u32>,
    /// The places of a decimal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<u32>,
    /// A dialect's name and its own spelling, which every database of that dialect knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    /// An identity, a sequence or `AUTO_INCREMENT`.
    Counter,
    Now,
    /// As a value of the column is spelled.
    Constant(String),
    /// Only its own database understands it.
    Expression(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    pub is_unique: bool,
    pub is_primary: bool,
    /// It sorts all rows by their columns: it has no condition, expression or special method.
    pub is_plain: bool,
}

impl TableSchema {
    pub fn column(&self, name: &str) -> Option<&ColumnSchema> {
        crate::position(self.names(), name).map(|place| &self.columns[place])
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub fn primary_key(&self) -> &[String] {
        self.indexes.iter().find(|index| index.is_primary).map_or(&[], |index| &index.columns)
    }

    /// The primary key, or else a unique index without NULLs. Empty if there is neither.
    pub fn key(&self) -> &[String] {
        let has_values = |name: &String| self.column(name).is_some_and(|column| !column.is_nullable);
        let is_key = |index: &&Index| index.is_unique && index.is_plain && index.columns.iter().all(has_values);
        match self.primary_key() {
            [] => self.indexes.iter().find(is_key).map_or(&[], |index| &index.columns),
            primary => primary,
        }
    }

    /// How many columns the widest of the keys has that a column is in. Such a column must be indexed whole.
    pub fn key_width(&self, name: &str) -> usize {
        let unique = self.indexes.iter().filter(|index| index.is_unique).map(|index| &index.columns);
        let keys = unique.chain(self.foreign_keys.iter().map(|key| &key.columns));
        keys.filter(|columns| columns.iter().any(|column| column == name)).map(Vec::len).max().unwrap_or(0)
    }

    /// Without these columns, and without the indexes and foreign keys that have one of them.
    pub fn without(mut self, names: &[String]) -> Self {
        let stays = |name: &String| crate::position(names.iter().map(String::as_str), name).is_none();
        self.columns.retain(|column| stays(&column.name));
        self.indexes.retain(|index| index.columns.iter().all(stays));
        self.foreign_keys.retain(|key| key.columns.iter().all(stays));
        self
    }
}

impl ColumnSchema {
    /// Text that its database treats as such, unlike an enum, an array or an address.
    pub fn is_plain_text(&self) -> bool {
        let base = self.native_type.split('(').next().unwrap_or_default().to_ascii_lowercase();
        let is_named_so = ["char", "text", "clob"].iter().any(|word| base.contains(word));
        self.sql_type.kind == Some(ColumnType::Text) && is_named_so && !self.native_type.ends_with(']')
    }
}

impl SqlType {
    pub fn of(kind: ColumnType) -> Self {
        Self { kind: Some(kind), ..Self::default() }
    }

    /// Its own spelling, if it is of this dialect.
    pub fn exact_in(&self, dialect: &str) -> Option<&str> {
        self.exact.as_ref().filter(|(own, _)| own == dialect).map(|(_, spelling)| spelling.as_str())
    }

    /// A type that holds the values of both. There is none for bytes and anything else.
    pub fn widened(&self, other: &Self) -> Option<Self> {
        use ColumnType::{Boolean, Bytes, Date, Decimal, Float, Integer, Text, Timestamp, Timestamptz};
        // As when an enum of MySQL gains a member.
        let is_extended = self.exact.as_ref().zip(other.exact.as_ref()).is_some_and(|((_, old), (_, new))| {
            old.strip_suffix("')").is_some_and(|members| new.starts_with(&format!("{members}',")))
        });
        let kinds = match (self.kind, other.kind) {
            (_, None) => return Some(self.clone()),
            (None, _) => return Some(other.clone()),
            _ if self == other || is_extended => return Some(other.clone()),
            (Some(one), Some(another)) => (one, another),
        };
        let larger = |one: Option<u32>, another: Option<u32>| one.zip(another).map(|(one, another)| one.max(another));
        Some(match kinds {
            (Decimal, Decimal) => {
                let whole = |own: &Self| Some(own.precision?.saturating_sub(own.scale?));
                let sizes = larger(whole(self), whole(other)).zip(larger(self.scale, other.scale));
                let (precision, scale) = sizes.map(|(whole, scale)| (whole + scale, scale)).unzip();
                Self { precision, scale, ..Self::of(Decimal) }
            }
            (one, another) if one == another => {
                Self { precision: larger(self.precision, other.precision), ..Self::of(one) }
            }
            (Bytes, _) | (_, Bytes) => return None,
            (Boolean, Integer) | (Integer, Boolean) => Self::of(Integer),
            (Integer | Decimal | Float, Integer | Decimal | Float) => Self::of(Decimal),
            (Date, Timestamp) | (Timestamp, Date) => Self::of(Timestamp),
            (Date | Timestamp | Timestamptz, Date | Timestamp | Timestamptz) => Self::of(Timestamptz),
            _ => Self::of(Text),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ColumnType::*;

    #[test]
    fn a_widened_type_holds_the_values_of_both() {
        let sized = |kind, precision, scale| SqlType { precision: Some(precision), scale, ..SqlType::of(kind) };
        let cases = [
            (sized(Decimal, 10, Some(2)), sized(Decimal, 6, Some(4)), Some(sized(Decimal, 12, Some(4)))),
            (sized(Text, 100, None), sized(Text, 20, None), Some(sized(Text, 100, None))),
            (sized(Text, 100, None), SqlType::of(Text), Some(SqlType::of(Text))),
            (sized(Integer, 32, None), sized(Float, 32, None), Some(SqlType::of(Decimal))),
            (sized(Text, 5, None), sized(Integer, 32, None), Some(SqlType::of(Text))),
            (SqlType::of(Date), SqlType::of(Timestamptz), Some(SqlType::of(Timestamptz))),
            (SqlType::of(Bytes), SqlType::of(Text), None),
        ];
        for (one, other, wider) in cases {
            assert_eq!((one.widened(&other), other.widened(&one)), (wider.clone(), wider));
        }
    }
}
