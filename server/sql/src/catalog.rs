//! Reads from a database which tables it has, and how they are defined.

use std::collections::BTreeMap;

use heddle_connector::Bindings;
use heddle_model::{ForeignKey, TextRow};
use heddle_rows::{ColumnDefault, ColumnSchema, Index, Refusal, Result, TableSchema};

use crate::{Client, Query, TABLES, TableState, default};

/// A table or a view of a database.
/// The comment on each copy that Heddle makes. Unlike its record, that goes when the table is dropped.
pub const COPY_MARK: &str = "Copied by Heddle";

#[derive(Clone, Debug, Default)]
pub struct CatalogTable {
    pub schema: String,
    pub bare_name: String,
    /// As Heddle shows it, and as a query may name it.
    pub name: String,
    pub is_view: bool,
    /// The table that has its rows too.
    pub partition_of: Option<String>,
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub has_exact_size: bool,
    /// Why this login cannot read all of it.
    pub obstacle: Option<String>,
    /// What it has that no copy gets.
    pub extras: Vec<String>,
    /// It has the [`COPY_MARK`].
    pub is_copy: bool,
    /// Changes when it is made anew, as far as the database shows that.
    pub version: String,
    pub definition: TableSchema,
}

pub struct Schemas {
    pub all: Vec<String>,
    /// The connection's.
    pub own: String,
}

/// What Heddle has noted of a table that it writes.
pub struct TableRecord {
    pub name: String,
    pub pipeline: String,
    pub state: TableState,
}

fn texts<const N: usize>(mut row: TextRow) -> [String; N] {
    std::array::from_fn(|index| row.get_mut(index).and_then(Option::take).unwrap_or_default())
}

impl Client<'_> {
    pub async fn schemas(&self) -> Result<Schemas> {
        let rows = self.text_rows(Query::new(self.driver.dialect().catalog.schemas, Bindings::default())).await?;
        let rows = Vec::from_iter(rows.into_iter().map(texts::<2>));
        let own = rows.iter().find(|[_, is_own]| is_own == "1").map(|[name, _]| name.clone()).unwrap_or_default();
        Ok(Schemas { all: rows.into_iter().map(|[name, _]| name).collect(), own })
    }

    /// The name by which Heddle shows a table.
    fn shown(&self, schema: &str, name: &str, schemas: &Schemas) -> String {
        let dialect = self.driver.dialect();
        let is_bare = !dialect.syntax.has_schemas
            || schema == schemas.own && !dialect.catalog.qualifies_names && !name.contains('.');
        if is_bare { name.to_owned() } else { format!("{schema}.{name}") }
    }

    /// Those of one schema but Heddle's own, in name order.
    pub async fn tables(&self, schema: &str, schemas: &Schemas) -> Result<Vec<CatalogTable>> {
        let (catalog, names) = (&self.driver.dialect().catalog, Bindings::default().with_text("schema", schema));
        let mut definitions = self.definitions(catalog.one_schema, &names, schemas).await?;
        let mut tables = Vec::new();
        for row in
            self.text_rows(Query::new(catalog.tables, names.with_text("mark", &format!("%{COPY_MARK}%")))).await?
        {
            let [name, is_view, parent, rows, bytes, is_exact, obstacle, extras, is_copy, version] = texts(row);
            let definition = definitions.remove(&name).unwrap_or_default();
            tables.push(CatalogTable {
                name: self.shown(schema, &name, schemas),
                schema: schema.to_owned(),
                bare_name: name,
                is_view: is_view == "1",
                partition_of: Some(parent).filter(|parent| !parent.is_empty()),
                rows: rows.parse().ok(),
                bytes: bytes.parse().ok(),
                has_exact_size: is_exact == "1",
                obstacle: Some(obstacle).filter(|obstacle| !obstacle.is_empty()),
                extras: extras.split("; ").filter(|one| !one.is_empty()).map(str::to_owned).collect(),
                is_copy: is_copy == "1",
                version,
                definition,
            });
        }
        tables.retain(|table| !table.bare_name.starts_with("_heddle"));
        tables.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(tables)
    }

    /// A table's columns, and its indexes if they are wanted. Nothing if it is not there.
    pub async fn definition(&self, table: &str, with_indexes: bool) -> Result<Option<TableSchema>> {
        let (dialect, mut found) = (self.driver.dialect(), BTreeMap::new());
        self.add_columns(dialect.catalog.one_table, &dialect.names(table), &mut found).await?;
        if with_indexes && !found.is_empty() {
            self.add_indexes(dialect.catalog.one_table, &dialect.names(table), &mut found).await?;
        }
        Ok(found.into_values().next())
    }

    async fn about(&self, sql: &str, tables: &str, names: &Bindings) -> Result<Vec<TextRow>> {
        self.text_rows(Query::new(sql.replace("{tables}", tables), names.clone())).await
    }

    async fn definitions(
        &self,
        tables: &str,
        names: &Bindings,
        schemas: &Schemas,
    ) -> Result<BTreeMap<String, TableSchema>> {
        let mut found = BTreeMap::new();
        self.add_columns(tables, names, &mut found).await?;
        self.add_indexes(tables, names, &mut found).await?;
        for row in self.about(self.driver.dialect().catalog.foreign_keys, tables, names).await? {
            let [table, name, column, schema, parent, parent_column, on_delete, on_update, is_valid] = texts(row);
            let Some(TableSchema { foreign_keys: keys, .. }) = found.get_mut(&table) else { continue };
            if keys.last().is_none_or(|key| key.name != name) {
                let (parent, is_valid) = (self.shown(&schema, &parent, schemas), is_valid == "1");
                keys.push(ForeignKey { name, parent, on_delete, on_update, is_valid, ..ForeignKey::default() });
            }
            let last = keys.len() - 1;
            keys[last].columns.push(column);
            keys[last].parent_columns.push(parent_column);
        }
        Ok(found)
    }

    async fn add_columns(
        &self,
        tables: &str,
        names: &Bindings,
        found: &mut BTreeMap<String, TableSchema>,
    ) -> Result<()> {
        let dialect = self.driver.dialect();
        for row in self.about(dialect.catalog.columns, tables, names).await? {
            let [table, name, native_type, is_nullable, note, default, traits] = texts(row);
            let is_generated = traits.contains("generated");
            let default = match traits.contains("counter") {
                true => Some(ColumnDefault::Counter),
                false => default::parse(&default, dialect.syntax).filter(|_| !is_generated),
            };
            let (sql_type, is_nullable) = ((dialect.types.of_column)(&native_type, &note), is_nullable == "1");
            let is_unsure = traits.contains("unsure");
            let column = ColumnSchema { name, native_type, sql_type, is_nullable, default, is_generated, is_unsure };
            found.entry(table).or_default().columns.push(column);
        }
        Ok(())
    }

    async fn add_indexes(
        &self,
        tables: &str,
        names: &Bindings,
        found: &mut BTreeMap<String, TableSchema>,
    ) -> Result<()> {
        for row in self.about(self.driver.dialect().catalog.indexes, tables, names).await? {
            let [table, name, column, is_unique, is_primary, is_plain] = texts(row);
            let Some(TableSchema { indexes, .. }) = found.get_mut(&table) else { continue };
            if indexes.last().is_none_or(|index| index.name != name) {
                let (is_unique, is_primary) = (is_unique == "1", is_primary == "1");
                indexes.push(Index { name, columns: Vec::new(), is_unique, is_primary, is_plain: true });
            }
            let last = indexes.len() - 1;
            indexes[last].columns.push(column);
            indexes[last].is_plain &= is_plain == "1";
        }
        Ok(())
    }

    /// The last value that a column's counter has given, and the counter's name.
    pub async fn counter(&self, table: &str, column: &str) -> Result<Option<(Option<i64>, String)>> {
        let dialect = self.driver.dialect();
        let names = dialect.names(table).with_text("column", column);
        let rows = self.catalog_rows(Some(dialect.catalog.counter), names).await?;
        Ok(rows.into_iter().flatten().next().map(texts).map(|[last, name]| (last.parse().ok(), name)))
    }

    /// Equal for two sources only if the same name means the same table in both.
    pub async fn scope(&self) -> Result<Option<String>> {
        Ok(match self.driver.file() {
            Some(path) => path.canonicalize().ok().map(|path| path.to_string_lossy().into()),
            None => {
                let rows = self.catalog_rows(self.driver.dialect().catalog.scope_id, Bindings::default()).await?;
                rows.map(|rows| format!("{rows:?}"))
            }
        })
    }

    /// Heddle's records of all tables, or of one. A record outlasts a table that a user has dropped.
    pub async fn records(&self, table: Option<&str>) -> Result<Vec<TableRecord>> {
        let dialect = self.driver.dialect();
        let (filter, names) = match table {
            Some(table) => (format!("identifier = {}", dialect.metadata.record_id), dialect.names(table)),
            None => ("1 = 1".to_owned(), Bindings::default()),
        };
        let rows =
            self.rows_if_readable(format!("SELECT name, pipeline, state FROM {TABLES} WHERE {filter}"), &names).await?;
        let record =
            |[name, pipeline, state]: [String; 3]| TableRecord { name, pipeline, state: TableState::parse(&state) };
        Ok(rows.into_iter().flatten().map(texts).map(record).collect())
    }

    /// Nothing if the table is not there, or this login may not read it.
    pub(crate) async fn rows_if_readable(&self, sql: String, bindings: &Bindings) -> Result<Option<Vec<TextRow>>> {
        match self.text_rows(Query::new(sql, bindings.clone())).await {
            Err(error) if error.refusal() == Some(Refusal::Inaccessible) => Ok(None),
            rows => rows.map(Some),
        }
    }
}
