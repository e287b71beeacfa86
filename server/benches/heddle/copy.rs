//! `heddle run` against the databases' own loaders, on the `flights` table of nycflights13.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Postgres, sqlite_value};
use crate::{ROUNDS, median, verdict};

pub const COLUMNS: &str = "(year int, month int, day int, dep_time int, sched_dep_time int, dep_delay int, arr_time int, \
    sched_arr_time int, arr_delay int, carrier text, flight int, tailnum text, origin text, dest text, air_time int, \
    distance int, hour int, minute int, time_hour timestamptz)";
pub const ROWS: i64 = 336_776;
pub const DISTANCE: i64 = 350_217_607;
pub const MEMORY_TARGET_MB: f64 = 64.0;

struct Route {
    from_postgres: bool,
    to_postgres: bool,
    native: &'static str,
    /// Heddle's rate over the native one.
    target: f64,
}

const ROUTES: [Route; 4] = [
    Route {
        from_postgres: false,
        to_postgres: true,
        native: r#"psql -Xq "$TO" -c "$TABLE" -c 'copy flights from stdin csv header' <"$CSV""#,
        target: 0.95,
    },
    Route {
        from_postgres: true,
        to_postgres: true,
        native: r#"psql -Xq "$FROM" -c 'copy flights to stdout binary' | psql -Xq "$TO" -c "$TABLE" -c 'copy flights from stdin binary'"#,
        target: 0.95,
    },
    Route {
        from_postgres: false,
        to_postgres: false,
        native: r#"sqlite3 out.db "$TABLE" ".import --csv --skip 1 '$CSV' flights""#,
        target: 1.25,
    },
    Route {
        from_postgres: true,
        to_postgres: false,
        native: r#"psql -Xq "$FROM" -c 'copy flights to stdout csv' | sqlite3 out.db "$TABLE" '.import --csv /dev/stdin flights'"#,
        target: 1.25,
    },
];

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Native,
    Plain,
    WithSteps,
    WithChecks,
}

struct Ends {
    csv: PathBuf,
    /// How many times the table is in the origins.
    copies: i64,
    from: Postgres,
    to: Postgres,
    _folder: TempDir,
}

/// Writes `flights.csv`, with the table so many times.
pub fn flights(folder: &Path, copies: i64) -> PathBuf {
    let text = fs::read_to_string(std::env::var("HEDDLE_FLIGHTS").expect("run this through scripts/bench")).unwrap();
    let ((header, rows), csv) = (text.split_once('\n').unwrap(), folder.join("flights.csv"));
    let mut file = File::create(&csv).unwrap();
    writeln!(file, "{header}").unwrap();
    (0..copies).for_each(|_| file.write_all(rows.as_bytes()).unwrap());
    file.sync_all().unwrap();
    csv
}

impl Ends {
    async fn new(copies: i64) -> Self {
        let folder = TempDir::new().unwrap();
        let csv = flights(folder.path(), copies);
        let mut ends = Self { csv, copies, from: Postgres::new().await, to: Postgres::new().await, _folder: folder };
        assert!(ends.shell(ROUTES[0].native).env("TO", &ends.from.url).status().unwrap().success());
        ends.from.run("vacuum analyze flights").await;
        ends
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-eo", "pipefail", "-c", script]).env("CSV", &self.csv).env("FROM", &self.from.url);
        shell.env("TO", &self.to.url).env("TABLE", format!("create table flights {COLUMNS}"));
        shell
    }

    fn config(&self, route: &Route, contender: Contender) -> Value {
        let table = |source| json!({"source": source, "table": "flights"});
        let steps = json!([{"set": {"gain": "dep_delay - arr_delay"}}, {"filter": "distance > 0"}]);
        let checks = json!({
            "min_rows": 1, "max_shrink": 20, "not_null": ["carrier", "flight"], "unique": ["month", "day", "carrier", "flight", "origin"],
        });
        json!({
            "sources": {
                "files": {"kind": "folder", "path": self.csv.parent()},
                "from": {"kind": "postgres", "url": self.from.url},
                "to": {"kind": "postgres", "url": self.to.url},
                "out": {"kind": "sqlite", "path": "out.db"},
            },
            "pipelines": {"p": {
                "from": if route.from_postgres { table("from") } else { json!({"source": "files", "file": "flights.csv"}) },
                "steps": if contender == Contender::WithSteps { steps } else { json!([]) },
                "expect": if contender == Contender::WithChecks { checks } else { json!({}) },
                "to": table(if route.to_postgres { "to" } else { "out" }),
            }},
        })
    }

    /// The seconds of the whole process, and Heddle's peak memory.
    async fn copy(&mut self, route: &Route, contender: Contender) -> (f64, f64) {
        let folder = TempDir::new().unwrap();
        self.to.run("drop schema public cascade; create schema public").await;
        self.to.run("checkpoint").await;
        let (seconds, megabytes) = if contender == Contender::Native {
            let began = Instant::now();
            assert!(self.shell(route.native).current_dir(&folder).status().unwrap().success());
            (began.elapsed().as_secs_f64(), 0.0)
        } else {
            let (seconds, megabytes, _) = run_file(folder.path(), &self.config(route, contender), ["--pipeline", "p"]);
            (seconds, megabytes)
        };
        for (query, expected) in
            [("select count(*) from flights", ROWS), ("select cast(sum(distance) as bigint) from flights", DISTANCE)]
        {
            let found = match route.to_postgres {
                true => self.to.count(query).await,
                false => sqlite_value(&folder.path().join("out.db"), query),
            };
            assert_eq!(found, expected * self.copies, "{query}");
        }
        (seconds, megabytes)
    }
}

/// Does `heddle run`, and returns the seconds and the peak megabytes of the process, and the run.
pub fn run_file(folder: &Path, config: &Value, what: [&str; 2]) -> (f64, f64, heddle_model::Run) {
    fs::write(folder.join("heddle.toml"), toml::to_string(config).unwrap()).unwrap();
    let (seconds, megabytes, output) = measure_command(folder, &["run", "heddle.toml", "--json", what[0], what[1]]);
    (seconds, megabytes, serde_json::from_slice(&output).unwrap())
}

/// The same for any command, with its output.
pub fn measure_command(folder: &Path, arguments: &[&str]) -> (f64, f64, Vec<u8>) {
    let mut command = Command::new("time");
    command.args(["-f", "%M", "-o", "peak", &crate::support::binary()]).args(arguments);
    let began = Instant::now();
    let output = command.current_dir(folder).stderr(Stdio::null()).output().unwrap();
    let seconds = began.elapsed().as_secs_f64();
    assert!(output.status.success(), "{output:?}");
    let kibibytes: f64 = fs::read_to_string(folder.join("peak")).unwrap().trim().parse().unwrap();
    (seconds, kibibytes * 1024.0 / 1e6, output.stdout)
}

impl Route {
    fn label(&self) -> String {
        let from = if self.from_postgres { "PostgreSQL" } else { "CSV" };
        format!("{from} to {}", if self.to_postgres { "PostgreSQL" } else { "SQLite" })
    }
}

pub async fn speed() {
    println!("\nflights, in thousands of rows a second; whole processes, taking turns; medians of {ROUNDS}");
    let mut ends = Ends::new(1).await;
    for route in &ROUTES {
        let mut times: [Vec<f64>; 3] = Default::default();
        for _ in 0..ROUNDS {
            for (contender, times) in [Contender::Native, Contender::Plain, Contender::WithSteps].iter().zip(&mut times)
            {
                times.push(ends.copy(route, *contender).await.0);
            }
        }
        let [native, plain, with_steps] = times.map(|times| ROWS as f64 / 1e3 / median(times));
        println!(
            "  {:25} native {native:.0}, Heddle {plain:.0}: {:.2} times, target {}: {}; with steps {with_steps:.0}: \
             {:.2} of plain, target 0.5: {}",
            route.label(),
            plain / native,
            route.target,
            verdict(plain >= route.target * native),
            with_steps / plain,
            verdict(with_steps >= plain / 2.0)
        );
    }
}

pub async fn checks() {
    // More rounds than elsewhere, since the difference is smaller than that between two of them.
    let rounds = 3 * ROUNDS;
    println!(
        "\nflights with all four rules of `expect`, in seconds; whole processes, taking turns; medians of {rounds}"
    );
    let mut ends = Ends::new(1).await;
    for route in &ROUTES {
        let mut times: [Vec<f64>; 2] = Default::default();
        for _ in 0..rounds {
            for (contender, times) in [Contender::Plain, Contender::WithChecks].iter().zip(&mut times) {
                times.push(ends.copy(route, *contender).await.0);
            }
        }
        let [plain, checked] = times.map(median);
        let (label, cost) = (route.label(), 100.0 * (checked / plain - 1.0));
        println!(
            "  {label:25} plain {plain:.3}, checked {checked:.3}: {cost:+.1}%, target 10%: {}",
            verdict(cost <= 10.0)
        );
    }
}

pub async fn memory() {
    println!("\nPeak megabytes for flights, and for ten times its rows");
    let mut sizes = [Ends::new(1).await, Ends::new(10).await];
    for route in &ROUTES {
        let mut peaks = Vec::new();
        for contender in [Contender::Plain, Contender::WithSteps] {
            for ends in &mut sizes {
                peaks.push(ends.copy(route, contender).await.1);
            }
        }
        let is_met = verdict(peaks.iter().all(|peak| *peak < MEMORY_TARGET_MB));
        let (plain, with_steps) = peaks.split_at(2);
        println!(
            "  {:25} {plain:.0?}; with steps {with_steps:.0?}; target {MEMORY_TARGET_MB}: {is_met}",
            route.label()
        );
    }
}
