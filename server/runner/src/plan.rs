//! A [`RunSpec`] that no longer changes, with the resources to run it on this machine.

use std::path::PathBuf;
use std::sync::Arc;

use heddle_connector::{Connection, Connectors, Replica, no_warehouse};
use heddle_expression::Escape;
use heddle_model::connectors::folder;
use heddle_model::{Destination, ElementType, Pipeline, TOPOLOGY, WAREHOUSE};
use heddle_rows::{Error, Result};

use crate::field::{of_destination, of_origin};
use crate::scope::formula::render;
use crate::seen_columns::SeenByPipeline;
use crate::{GraphAccess, Host, RunSpec};

/// What all work on a machine shares.
#[derive(Clone)]
pub(crate) struct Resources {
    pub connectors: Connectors,
    pub seen_columns: Arc<SeenByPipeline>,
    /// Nothing on a collector.
    pub topology: Option<Arc<dyn GraphAccess>>,
}

#[derive(Clone)]
pub(crate) struct Plan {
    pub spec: RunSpec,
    pub resources: Resources,
    /// On a collector: takes the rows that are for the server.
    pub forwarder: Option<Arc<dyn Host>>,
    /// What the name of the destination's file is made from, if it has values in it.
    pub file_template: Option<String>,
    /// Set if the destination is to be the copy of the origin's table.
    pub replica: Option<Arc<Replica>>,
    /// See [`Load::ignores_foreign_keys`](heddle_connector::Load::ignores_foreign_keys).
    pub ignores_foreign_keys: bool,
    /// Its origin is what another plan has written.
    pub reads_own_file: bool,
}

impl Plan {
    /// For an unchanged spec, whose rows stay on this machine.
    pub fn local(resources: &Resources, spec: RunSpec) -> Self {
        Self {
            spec,
            resources: resources.clone(),
            forwarder: None,
            file_template: None,
            replica: None,
            ignores_foreign_keys: false,
            reads_own_file: false,
        }
    }

    /// With the run's values in the names of its files.
    pub fn with_file_names(mut self) -> Result<Self> {
        let read = file_name(&self.spec, "from.file", self.spec.pipeline.from.file(), Escape::Glob);
        let read = read.map_err(of_origin)?;
        let written = self.spec.destination_file().map_err(of_destination)?;
        let Pipeline { from, to, .. } = &mut self.spec.pipeline;
        if let file @ Some(_) = read {
            from.set_keys(&folder::Origin { file, ..from.keys() });
        }
        if let Some(file) = written {
            self.file_template = to.file().map(str::to_owned);
            to.set_keys(&folder::Destination { file, ..to.keys() });
        }
        Ok(self)
    }

    pub fn for_run(resources: &Resources, mut spec: RunSpec, host: &Arc<dyn Host>) -> Result<Self> {
        if spec.only_failed_rows && matches!(spec.pipeline.element, ElementType::Calendar | ElementType::Report) {
            let element = spec.pipeline.element.name();
            return Err(Error::new(format!("a {element} is written whole, so run all of its rows again")));
        }
        spec.check_origin()?;
        spec.settle_mode();
        if let Some(collector) = &spec.collector {
            if spec.pipeline.read_sources().any(|source| source == WAREHOUSE) {
                return Err(no_warehouse());
            }
            if spec.instances_share_destination {
                // Or the receipt or the key of one instance would stand for the rows of another.
                (spec.load_id, spec.key_base) =
                    (format!("{}/{collector}", spec.load_id), format!("{}/{collector}", spec.key_base));
            }
        }
        if spec.pipeline.is_streaming() {
            // A line has the same key in whichever run it is sent, and from any collector that reads the same origin.
            let is_common = spec.config.sources.get(&spec.pipeline.from.source).is_some_and(|from| from.is_common());
            spec.key_base = spec.collector.clone().filter(|_| !is_common).unwrap_or_default();
        }
        let forwarder = spec.collector.as_ref().map(|_| host.clone());
        Self { forwarder, ..Self::local(resources, spec) }.with_file_names()
    }

    /// Whether a destination's rows go to the server.
    pub fn forwards(&self, to: &Destination) -> bool {
        self.forwarder.is_some() && [WAREHOUSE, TOPOLOGY].contains(&to.source())
    }

    pub fn connect(&self, source: &str) -> Result<Arc<dyn Connection>> {
        self.resources.connectors.named(&self.spec.config, source)
    }

    pub fn graph(&self) -> Result<Arc<dyn GraphAccess>> {
        self.resources.topology.clone().ok_or_else(|| Error::new("only the server can reach the topology"))
    }

    pub fn spool_folder(&self) -> PathBuf {
        self.resources.connectors.environment.spool_folder()
    }
}

/// Nothing unless the name is a template.
fn file_name(spec: &RunSpec, key: &str, file: Option<&str>, escape: Escape) -> Result<Option<String>> {
    let template = file.filter(|file| folder::is_template(file));
    template.map(|template| render(spec, &spec.bindings(), key, template, escape)).transpose()
}

impl RunSpec {
    /// The name of the file that it writes, if that is a template.
    pub fn destination_file(&self) -> Result<Option<String>> {
        file_name(self, "to.file", self.pipeline.to.file(), Escape::File)
    }
}
