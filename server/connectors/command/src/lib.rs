//! Runs a program: as an origin, whose output is rows, or as a task, whose output goes to the log.

mod group;
mod launch;
mod origin;
mod task;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{Connection, Connector, Context, RowSource, Site, Surroundings, TaskRequest};
use heddle_model::Origin;
use heddle_rows::{Error, Result};

use crate::launch::secret_variables;
use crate::origin::Program;

pub fn connector() -> Box<dyn Connector> {
    Box::new(|site: Site| -> Result<Arc<dyn Connection>> {
        if !site.environment.allow_commands {
            return Err(Error::new("commands are not allowed here; start Heddle with --allow-commands"));
        }
        match site.environment.source_path(&site.source)? {
            path if path.is_dir() => Ok(Arc::new(WorkingFolder { name: site.name, path })),
            path => Err(Error::new(format!("the working folder {} is not there", path.display()))),
        }
    })
}

struct WorkingFolder {
    /// The source's name.
    name: String,
    path: PathBuf,
}

#[async_trait]
impl Connection for WorkingFolder {
    async fn test(&self, _: &Context) -> Result<String> {
        Ok("Commands may run in this folder".to_owned())
    }

    fn source(self: Arc<Self>, from: &Origin, Surroundings { config, .. }: Surroundings<'_>) -> Result<RowSource> {
        Ok(RowSource::Finite(Box::new(Program {
            folder: self,
            origin: from.keys(),
            secrets: secret_variables(config),
        })))
    }

    async fn execute(&self, request: TaskRequest<'_>, context: &Context) -> Result<()> {
        context.request(&self.name).await?;
        task::run(self, request, context).await
    }
}
