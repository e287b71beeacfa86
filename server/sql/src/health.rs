//! Reads a database's health.

use heddle_connector::{Bindings, Context, Spooling, reading};
use heddle_model::Health;
use heddle_rows::{Error, Refusal, Result};

use crate::database::Database;
use crate::driver::Query;

impl Database {
    pub(crate) async fn read_health(&self, health: &Health, context: &Context) -> Result<f64> {
        if let Some(signal) = health.signal {
            return self.driver.signal(signal, context).await;
        }
        let query = Query::new(health.query.clone().unwrap_or_default(), Bindings::default());
        // Two rows, so that the usual single one is read to its end and its connection can be used again.
        let spooling =
            Spooling { max_rows: Some(2), counts: false, ..Spooling::new(self.site.environment.spool_folder()) };
        let rows =
            spooling.collect(context, |output| self.driver.read_aside(query, output)).await.map_err(|error| {
                let writes = error.refusal() == Some(Refusal::ReadOnly);
                if writes { error.within("the query writes, and may only read") } else { error }
            })?;
        let text = rows.text_rows(1)?.into_iter().flatten().next().flatten();
        reading(&text.ok_or_else(|| Error::new("the query returned no row, or NULL, where a number is needed"))?)
    }
}
