//! What the origin and the destination of a pipeline with `tables` have now.

use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_connector::Context;
use heddle_model::connectors::groups::sql;
use heddle_model::{SourceTable, TablesPlan};
use heddle_rows::Result;
use heddle_sql::{CatalogTable, Database, Dialect, Schemas, TableRecord};
use xxhash_rust::xxh3::xxh3_64;

use super::patterns::Pattern;
use super::{database, of_destination, of_origin, origin_database};
use crate::plan::Plan;

pub(super) struct Survey {
    pub origin: Side,
    /// Nothing if the copies are files.
    pub destination: Option<Side>,
    pub records: Vec<TableRecord>,
    /// A name means the same table at both ends.
    pub is_one_database: bool,
    /// See [`Original`](heddle_connector::Original).
    pub address: u64,
}

pub(super) struct Side {
    pub database: Arc<Database>,
    pub schemas: Schemas,
    /// Of those schemas that matter.
    pub tables: Vec<CatalogTable>,
}

pub(super) fn address_of(origin: &Database) -> Result<u64> {
    Ok(xxh3_64(origin.site.address()?.as_bytes()))
}

impl Side {
    /// `matters` gets a schema, and the connection's own.
    async fn read(database: Arc<Database>, matters: impl Fn(&str, &str) -> bool, context: &Context) -> Result<Self> {
        let (client, mut tables) = (database.request(context).await?, Vec::new());
        let schemas = client.schemas().await?;
        for schema in Vec::from_iter(schemas.all.iter().filter(|schema| matters(schema, &schemas.own))) {
            tables.extend(client.tables(schema, &schemas).await?);
        }
        Ok(Self { database, schemas, tables })
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.database.driver.dialect()
    }

    /// The schema and the name that tell a table from all others, however it is written.
    pub fn identity(&self, table: &str) -> (String, String) {
        match self.dialect().split(table) {
            _ if !self.dialect().syntax.has_schemas => (self.schemas.own.clone(), table.to_ascii_lowercase()),
            (schema, name) => (schema.unwrap_or(&self.schemas.own).to_owned(), name.to_owned()),
        }
    }
}

impl Survey {
    pub async fn take(plan: &Plan, context: &Context) -> Result<Self> {
        let (pipeline, from) = (&plan.spec.pipeline, origin_database(plan)?);
        let (patterns, dialect) = (pipeline.from.keys::<sql::Origin>().tables, from.driver.dialect());
        let is_named = |schema: &str, own: &str| {
            patterns
                .iter()
                .map(|one| Pattern::new(one, dialect, own))
                .any(|one| !one.excludes && one.has_schema(schema))
        };
        let origin = Side::read(from.clone(), is_named, context).await.map_err(of_origin)?;
        let mut survey = Self {
            origin,
            destination: None,
            records: Vec::new(),
            is_one_database: false,
            address: address_of(&from)?,
        };
        let Some(to) = database(plan, pipeline.to.source()).map_err(of_destination)? else { return Ok(survey) };
        if to.is_missing() {
            let schemas = Schemas { all: Vec::new(), own: String::new() };
            return Ok(Self { destination: Some(Side { database: to, schemas, tables: Vec::new() }), ..survey });
        }
        let chosen = pipeline.to.keys::<sql::Destination>().schema;
        let named = pipeline.tables.values().filter_map(|options| to.driver.dialect().split(options.table.as_ref()?).0);
        let named = BTreeSet::from_iter(named);
        let is_written = |schema: &str, own: &str| schema == chosen.as_deref().unwrap_or(own) || named.contains(schema);
        let read = async {
            survey.destination = Some(Side::read(to.clone(), is_written, context).await?);
            survey.records = to.client(context).records(None).await?;
            to.client(context).scope().await
        };
        let scope = read.await.map_err(of_destination)?;
        if dialect.name == to.driver.dialect().name {
            let is_same_address = from.site.address()? == to.site.address()?;
            survey.is_one_database =
                is_same_address || scope.is_some() && scope == from.client(context).scope().await?;
        }
        Ok(survey)
    }

    pub async fn create_schemas(&self, plan: &TablesPlan, context: &Context) -> Result<()> {
        let Some(side) = &self.destination else { return Ok(()) };
        let Some(create) = side.dialect().ddl.create_schema else { return Ok(()) };
        let copies = plan.tables.iter().filter(|copy| copy.problem.is_none());
        let mut missing = BTreeSet::from_iter(copies.filter_map(|copy| side.dialect().split(&copy.target).0));
        missing.retain(|schema| !side.schemas.all.iter().any(|known| known == schema));
        for schema in missing {
            side.database.request(context).await?.run([format!("{create} {}", side.dialect().quoted(schema))]).await?;
            context.info(&format!("made the schema `{schema}`"));
        }
        Ok(())
    }
}

/// The tables of a pipeline's origin. Of the many databases of one MySQL, only the connection's is shown.
pub(crate) async fn browse(plan: &Plan, context: &Context) -> Result<Vec<SourceTable>> {
    let origin = origin_database(plan)?;
    let shows_all = origin.driver.dialect().catalog.qualifies_names;
    let side = Side::read(origin, |schema, own| shows_all || own.is_empty() || schema == own, context).await?;
    let tables = side.tables.into_iter().filter(|table| !table.is_view && table.partition_of.is_none());
    let shown = |CatalogTable { name, schema, bare_name, rows, bytes, definition, .. }| SourceTable {
        name,
        short_name: (schema == side.schemas.own).then_some(bare_name),
        rows,
        bytes,
        key: definition.key().to_vec(),
        columns: definition.names().map(str::to_owned).collect(),
    };
    Ok(tables.map(shown).collect())
}
