//! Queries for some of an origin's rows: a range of its key, or certain keys.

use heddle_connector::{Bindings, Param};
use heddle_model::{ColumnType, ForeignKey};
use heddle_rows::{Cell, Kind, TableSchema};

use crate::reader::ALIAS;
use crate::{Dialect, Query, joined};

/// The values of a key's columns.
pub type Key = Vec<Cell>;

/// The rows of a query.
#[derive(Clone)]
pub struct Selection {
    pub dialect: &'static Dialect,
    pub sql: String,
    pub bindings: Bindings,
    /// The unique columns by which it can be cut into ranges. Empty if there are none.
    pub order: Vec<String>,
    is_numbered: bool,
}

impl Selection {
    pub fn of_query(dialect: &'static Dialect, sql: &str, bindings: Bindings) -> Self {
        let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned();
        Self { dialect, sql, bindings, order: Vec::new(), is_numbered: false }
    }

    /// The columns of the definition, of the rows that meet a condition.
    pub fn of_table(
        dialect: &'static Dialect,
        table: &str,
        definition: &TableSchema,
        condition: Option<&str>,
        bindings: Bindings,
    ) -> Self {
        let filter = condition.map(|condition| format!(" WHERE ({condition}\n)")).unwrap_or_default();
        let sql = format!("SELECT {} FROM {}{filter}", dialect.list(definition.names()), dialect.table(table));
        // An enum of MySQL sorts otherwise than it compares, a float may not come back as it is, and no range has NULL.
        let can_cut = |name: &String| {
            use ColumnType::{Bytes, Date, Decimal, Integer, Timestamp, Timestamptz};
            definition.column(name).is_some_and(|column| {
                let is_ordered =
                    matches!(column.sql_type.kind, Some(Integer | Decimal | Date | Timestamp | Timestamptz | Bytes));
                is_ordered || column.is_plain_text() || column.native_type == "uuid"
            })
        };
        let order = Some(definition.key()).filter(|key| key.iter().all(can_cut)).unwrap_or_default().to_vec();
        let is_integer =
            |name| definition.column(name).is_some_and(|one| one.sql_type.kind == Some(ColumnType::Integer));
        Self { dialect, sql, bindings, is_numbered: matches!(order.as_slice(), [only] if is_integer(only)), order }
    }

    /// `columns` is nothing for all of them.
    fn query(&self, columns: Option<&[String]>, rest: &str, bindings: Bindings) -> Query {
        let list = columns.map_or("*".to_owned(), |names| self.dialect.list(names));
        let sql = format!("SELECT {list} FROM ({}\n) AS {ALIAS} {rest}", self.sql);
        Query { is_origin: true, inner: columns.is_none().then(|| self.sql.clone()), ..Query::new(sql, bindings) }
    }

    /// The first rows in no order.
    pub fn first(&self, rows: u64) -> Query {
        self.query(None, &format!("LIMIT {rows}"), self.bindings.clone())
    }

    /// A row whose key has a NULL, which no range would have.
    pub fn without_key(&self) -> Query {
        let lacks = joined(self.order.iter().map(|name| format!("{} IS NULL", self.dialect.quoted(name))), " OR ");
        self.query(Some(&self.order), &format!("WHERE {lacks} LIMIT 1"), self.bindings.clone())
    }

    /// So many of a column's highest values, the highest first.
    pub fn highest(&self, column: &str, rows: usize) -> Query {
        let name = self.dialect.quoted(column);
        let rest = format!("WHERE {name} IS NOT NULL ORDER BY {name} DESC LIMIT {rows}");
        self.query(Some(&[column.to_owned()]), &rest, self.bindings.clone())
    }

    /// The rows with a key above `after`, up to and with `last`.
    pub fn range(&self, after: Option<&Key>, last: Option<&Key>) -> Query {
        let (filter, bindings) = self.between(after, last);
        self.query(None, &filter, bindings)
    }

    /// The next so many rows in the order of the key. Without an order, all of them.
    pub fn page(&self, columns: Option<&[String]>, after: Option<&Key>, rows: u64) -> Query {
        let (filter, bindings) = self.between(after, None);
        let order = format!("{filter} ORDER BY {} LIMIT {rows}", self.dialect.list(&self.order));
        self.query(columns, if self.order.is_empty() { "" } else { &order }, bindings)
    }

    /// The last key of the next so many rows. No row if there are fewer.
    pub fn last_key(&self, after: Option<&Key>, rows: u64) -> Query {
        let mut page = self.page(Some(&self.order), after, 1);
        page.sql += &format!(" OFFSET {}", rows.saturating_sub(1));
        page
    }

    /// The next so many keys, in blocks of 32 values: the `lowest` of each, and its `bits`. Nothing unless the key is
    /// one integer.
    pub fn blocks(&self, after: Option<&Key>, keys: u64) -> Option<Query> {
        let name = self.dialect.quoted(self.order.first().filter(|_| self.is_numbered)?);
        let bits = self.dialect.syntax.bit_set?.replace("{bit}", &format!("({name} & 31)"));
        let page = self.page(Some(&self.order), after, keys);
        let sql =
            format!("SELECT min({name}) AS lowest, {bits} AS bits FROM ({}) AS page GROUP BY {name} >> 5", page.sql);
        Some(Query { sql, ..page })
    }

    /// The rows that have one of these keys in these columns.
    pub fn having(&self, columns: &[String], keys: &[Key]) -> Query {
        let mut bindings = self.bindings.clone();
        let places =
            Vec::from_iter(keys.iter().zip(0..).map(|(key, row)| self.bind(&format!("key{row}"), key, &mut bindings)));
        let filter = match columns {
            [only] => format!("{} IN ({})", self.dialect.quoted(only), places.concat().join(", ")),
            _ => joined(places.iter().map(|places| format!("({})", self.equal(columns, places))), " OR "),
        };
        self.query(None, &format!("WHERE {filter}"), bindings)
    }

    fn equal(&self, columns: &[String], places: &[String]) -> String {
        joined(
            columns.iter().zip(places).map(|(name, place)| format!("{} = {place}", self.dialect.quoted(name))),
            " AND ",
        )
    }

    fn between(&self, after: Option<&Key>, last: Option<&Key>) -> (String, Bindings) {
        let (mut bindings, mut conditions) = (self.bindings.clone(), Vec::new());
        for (name, key, [before_last, at_last]) in [("after", after, [">", ">"]), ("last", last, ["<", "<="])] {
            let Some(places) = key.map(|key| self.bind(name, key, &mut bindings)) else { continue };
            if self.dialect.syntax.compares_rows {
                conditions.push(format!("({}) {at_last} ({})", self.dialect.list(&self.order), places.join(", ")));
                continue;
            }
            let decides = |index: usize| {
                let sign = if index + 1 == places.len() { at_last } else { before_last };
                let own = format!("{} {sign} {}", self.dialect.quoted(&self.order[index]), places[index]);
                if index == 0 { own } else { format!("{} AND {own}", self.equal(&self.order[..index], &places)) }
            };
            conditions.push(format!("({})", joined((0..places.len()).map(decides), " OR ")));
        }
        (if conditions.is_empty() { String::new() } else { format!("WHERE {}", conditions.join(" AND ")) }, bindings)
    }

    /// Returns the placeholder of each value.
    fn bind(&self, name: &str, key: &Key, bindings: &mut Bindings) -> Vec<String> {
        let place = |(index, Cell { kind, text }): (usize, &Cell)| {
            let param = match kind {
                Kind::Null => Param::Null,
                Kind::Boolean => Param::Boolean(text == "true"),
                Kind::Integer if let Ok(integer) = text.parse() => Param::Integer(integer),
                Kind::Decimal | Kind::Float => Param::Decimal(text.clone()),
                Kind::Bytes => Param::Bytes(text.clone()),
                Kind::Timestamptz => Param::Text((self.dialect.types.instant)(text).to_owned()),
                _ => Param::Text(text.clone()),
            };
            let name = format!("heddle_{name}_{index}");
            *bindings = std::mem::take(bindings).with(&name, param);
            format!(":{name}")
        };
        key.iter().enumerate().map(place).collect()
    }
}

/// So many of the values in a table's foreign key for which the parent has no row.
pub fn orphans(dialect: &Dialect, table: &str, key: &ForeignKey, rows: usize) -> Query {
    let own = Vec::from_iter(key.columns.iter().map(|name| format!("own.{}", dialect.quoted(name))));
    let same =
        own.iter().zip(&key.parent_columns).map(|(own, name)| format!("parent.{} = {own}", dialect.quoted(name)));
    let (table, parent, same) = (dialect.table(table), dialect.table(&key.parent), joined(same, " AND "));
    let sql = format!(
        "SELECT DISTINCT {} FROM {table} AS own WHERE {} IS NOT NULL \
         AND NOT EXISTS (SELECT 1 FROM {parent} AS parent WHERE {same}) ORDER BY 1 LIMIT {rows}",
        own.join(", "),
        own.join(" IS NOT NULL AND ")
    );
    Query::new(sql, Bindings::default())
}
