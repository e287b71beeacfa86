use std::path::PathBuf;
use std::process::Command;

use heddle_model::Run;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Finished, heddle};

/// A file with one pipeline, for `heddle run`. The source `db` is a SQLite file, unless it is set to another.
pub struct Project {
    pub folder: TempDir,
    pub config: Value,
    pub name: &'static str,
}

impl Project {
    pub fn new(pipeline: Value) -> Self {
        let sources = json!({"db": {"kind": "sqlite", "path": "db.db"}, "files": {"kind": "folder", "path": "."}});
        let project = Self {
            folder: TempDir::new().unwrap(),
            config: json!({"sources": sources, "pipelines": {"p": pipeline}}),
            name: "p",
        };
        std::fs::create_dir(project.path("data")).unwrap();
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pipeline(&mut self) -> &mut Value {
        &mut self.config["pipelines"][self.name]
    }

    pub fn rename(&mut self, name: &'static str) {
        self.config["pipelines"] = json!({name: self.pipeline().take()});
        self.name = name;
    }

    pub fn sql(&self, file: &str, sql: &str) {
        rusqlite::Connection::open(self.path(file)).unwrap().execute_batch(sql).unwrap();
    }

    /// How many rows a table of the warehouse has, and how many IDs.
    pub fn counts(&self, table: &str) -> (i64, i64) {
        let warehouse = rusqlite::Connection::open(self.path("data/warehouse.db")).unwrap();
        warehouse
            .query_row(&format!("select count(*), count(distinct id) from {table}"), [], |row| row.try_into())
            .unwrap()
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        std::fs::write(self.path("heddle.toml"), toml::to_string(&self.config).unwrap()).unwrap();
        let mut command = heddle(self.folder.path());
        command.args(["run", "heddle.toml", "--data", "data", "--json", "--pipeline", self.name]).args(flags);
        command
    }

    /// Returns how many rows were written.
    #[track_caller]
    pub fn succeed(&self, flags: &[&str]) -> u64 {
        let done = Finished::of(&mut self.command(flags));
        assert_eq!(done.code, 0, "{done:?}");
        serde_json::from_str::<Run>(&done.out).unwrap().rows_written
    }

    /// Returns the error.
    #[track_caller]
    pub fn fail(&self, flags: &[&str]) -> String {
        let done = Finished::of(&mut self.command(flags));
        assert_ne!(done.code, 0, "{done:?}");
        serde_json::from_str::<Run>(&done.out).map_or(done.err, |run| run.error.unwrap_or_default())
    }
}
