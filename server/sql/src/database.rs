//! One SQL source, whatever its kind.

use std::any::Any;
use std::sync::Arc;

use heddle_connector::{Connection, Context, Site};
use heddle_rows::Result;

use crate::client::Client;
use crate::driver::Driver;

pub struct Database {
    pub site: Site,
    pub driver: Box<dyn Driver>,
}

impl Database {
    /// Nothing for a connection of another kind.
    pub fn of(connection: Arc<dyn Connection>) -> Option<Arc<Self>> {
        (connection as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Whether it is a file that the first load will create.
    pub fn is_missing(&self) -> bool {
        self.driver.file().is_some_and(|path| !path.exists())
    }

    pub fn client<'a>(&'a self, context: &'a Context) -> Client<'a> {
        Client { driver: &*self.driver, environment: &self.site.environment, context }
    }

    /// A client, once the source's Rate Limit allows a request.
    pub async fn request<'a>(&'a self, context: &'a Context) -> Result<Client<'a>> {
        context.request(&self.site.name).await.map(|()| self.client(context))
    }
}
