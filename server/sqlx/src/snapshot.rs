//! A read-only transaction that stays open for several queries.

use async_trait::async_trait;
use heddle_connector::{Context, Output};
use heddle_rows::{Error, Result};
use heddle_sql::{Query, Snapshot};

use crate::{Backend, Purpose, Server, Transaction};

pub(crate) struct HeldSnapshot<'a, B: Backend> {
    /// Nothing once it has ended.
    transaction: Option<Transaction<'a, B>>,
    id: Option<String>,
}

impl<'a, B: Backend> HeldSnapshot<'a, B> {
    pub async fn begin(server: &'a Server<B>, context: &'a Context) -> Result<Self> {
        let mut transaction = server.begin(Purpose::Snapshot(None), context).await?;
        match transaction.watch.run(B::export_snapshot(&mut transaction.connection)).await {
            Ok(id) => Ok(Self { transaction: Some(transaction), id }),
            Err(error) => transaction.end(Err(error)).await,
        }
    }
}

#[async_trait]
impl<B: Backend> Snapshot for HeldSnapshot<'_, B> {
    fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    async fn read(&mut self, query: Query, output: Output) -> Result<()> {
        let mut transaction = self.transaction.take().ok_or_else(|| Error::new("the snapshot has ended"))?;
        if let Err(error) = transaction.watch.run(B::read(&mut transaction.connection, &query, output)).await {
            return transaction.end(Err(error)).await;
        }
        self.transaction = Some(transaction);
        Ok(())
    }

    async fn end(&mut self) {
        if let Some(transaction) = self.transaction.take() {
            _ = transaction.end(Ok(())).await;
        }
    }
}
