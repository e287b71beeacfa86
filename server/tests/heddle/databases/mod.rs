//! Whole databases: `tables`, `heddle copy` and `heddle verify`.

mod changes;
mod crossing;
mod parts;
mod refusals;

use heddle_model::Run;
use serde_json::{Value, json};

use crate::support::{Database, Engine, Finished, Project, heddle};

/// A pipeline `p` that copies all tables of one database to another.
struct Replica {
    project: Project,
    origin: Database,
    copy: Database,
}

impl Replica {
    async fn new(from: Engine, to: Engine, schema: &str) -> Self {
        let mut project =
            Project::new(json!({"from": {"source": "origin", "tables": ["*"]}, "to": {"source": "copy"}}));
        let mut origin = Database::create(from, project.folder.path()).await;
        let copy = Database::create(to, project.folder.path()).await;
        origin.run(schema).await;
        project.config["sources"] = json!({"origin": origin.source(), "copy": copy.source()});
        Self { project, origin, copy }
    }

    fn pipeline(&mut self) -> &mut Value {
        self.project.pipeline()
    }

    /// Returns the run, and what was said meanwhile.
    fn run(&self) -> (Run, String) {
        let done = Finished::of(&mut self.project.command(&[]));
        (serde_json::from_value(done.json()).unwrap(), done.err)
    }

    fn cli(&self, command: &str) -> Finished {
        // Writes the file.
        self.project.command(&[]);
        let arguments = [command, "heddle.toml", "--data", "data", "--json", "--pipeline", self.project.name];
        Finished::of(heddle(self.project.folder.path()).args(arguments))
    }

    /// Returns how many rows the run wrote.
    #[track_caller]
    fn run_and_verify(&self) -> u64 {
        let (rows, verified) = (self.project.succeed(&[]), self.cli("verify"));
        assert_eq!(verified.code, 0, "{verified:?}");
        rows
    }
}

/// Rows of an ID, a name and a time that lies long before the next one's.
fn numbered(table: &str, ids: std::ops::RangeInclusive<u32>) -> String {
    let values = Vec::from_iter(ids.map(|id| format!("({id}, 'name {id}', '{}-01-01 00:00:00')", 1000 + id)));
    format!("insert into {table} (id, name, changed) values {};", values.join(", "))
}

fn table(engine: Engine, name: &str) -> String {
    let time = if engine == Engine::Postgres { "timestamp" } else { "datetime" };
    format!("create table {name} (id int primary key, name varchar(20), changed {time});")
}
