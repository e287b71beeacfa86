//! `flights` on the routes with MySQL and MariaDB, and in each write mode. Each is held against the databases' own tools
//! or against another route.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::copy::{COLUMNS, DISTANCE, MEMORY_TARGET_MB, ROWS, flights, run_file};
use crate::support::{Database, Engine};
use crate::{ROUNDS, median, verdict};

const NAMES: &str = "year, month, day, dep_time, sched_dep_time, dep_delay, arr_time, sched_arr_time, arr_delay, carrier, \
    flight, tailnum, origin, dest, air_time, distance, hour, minute, time_hour";
const TO_MYSQL: &str = r#"PGTZ=UTC psql -Xq "$FROM" -c "copy (select ${NAMES/time_hour/time_hour::timestamp} from flights) to stdout" |
    mariadb $TO --local-infile -e "${TABLE/timestamptz/datetime}; load data local infile '/dev/stdin' into table flights""#;
const FROM_MYSQL: &str = r#"mariadb $FROM --quick -BNe 'select * from flights' | psql -Xq "$TO" -c "$TABLE" -c "copy flights from stdin null 'NULL'""#;
const UPSERT: &str = r#"psql -Xq "$FROM" -c 'copy keyed to stdout binary' | psql -Xq1 "$TO" -c 'create temp table stage (like flights)' \
    -c 'copy stage from stdin binary' -c "insert into flights table stage on conflict (id) do update set ($NAMES) = (excluded.${NAMES//, /, excluded.})""#;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    /// Into a new table.
    New,
    /// The same where the server's `local_infile` is off.
    Inserts,
    Replace,
    Append,
    /// The first load, which has all rows.
    Cursor,
    /// One of so many rows differs.
    Upsert(u32),
    /// A script, which starts from what this work starts from.
    Own(&'static Work, &'static str),
}

/// No engine is the CSV file.
type Route = (Option<Engine>, Engine);

const POSTGRES: Route = (Some(Engine::Postgres), Engine::Postgres);
const CSV: Route = (None, Engine::Postgres);
const MARIADB: Route = (Some(Engine::Postgres), Engine::Mariadb);
const MYSQL: Route = (Some(Engine::Postgres), Engine::Mysql);

/// Each with the work that it is held against, and the least rate over that.
const CASES: [(&str, Route, Work, Work, f64); 13] = [
    (
        "MariaDB to PostgreSQL",
        (Some(Engine::Mariadb), Engine::Postgres),
        Work::New,
        Work::Own(&Work::New, FROM_MYSQL),
        0.95,
    ),
    (
        "MySQL to PostgreSQL",
        (Some(Engine::Mysql), Engine::Postgres),
        Work::New,
        Work::Own(&Work::New, FROM_MYSQL),
        0.95,
    ),
    ("PostgreSQL to MariaDB", MARIADB, Work::New, Work::Own(&Work::New, TO_MYSQL), 0.95),
    ("PostgreSQL to MySQL", MYSQL, Work::New, Work::Own(&Work::New, TO_MYSQL), 0.95),
    ("The same by inserts", MYSQL, Work::Inserts, Work::New, 0.0),
    ("Upsert, all rows differ", POSTGRES, Work::Upsert(1), Work::Own(&Work::Upsert(1), UPSERT), 0.95),
    ("Upsert, 1% differ", POSTGRES, Work::Upsert(100), Work::Upsert(1), 3.0),
    ("Replace from CSV", CSV, Work::Replace, Work::New, 0.85),
    ("Replace from PostgreSQL", POSTGRES, Work::Replace, Work::New, 0.85),
    ("Replace in MariaDB", MARIADB, Work::Replace, Work::New, 0.85),
    ("Append from CSV", CSV, Work::Append, Work::Replace, 0.9),
    ("Append from PostgreSQL", POSTGRES, Work::Append, Work::Replace, 0.9),
    ("Cursor from PostgreSQL", POSTGRES, Work::Cursor, Work::Replace, 0.9),
];

/// A database of each kind with the table `flights`. PostgreSQL also has it with IDs, as `keyed`.
struct Origins {
    databases: Vec<Database>,
    csv: PathBuf,
    copies: i64,
    _folder: TempDir,
}

/// What its client takes to reach it. Both sides use TLS.
fn arguments(database: &Database) -> String {
    let url: url::Url = database.place.parse().unwrap();
    let (user, password, port) = (url.username(), url.password().unwrap(), url.port().unwrap());
    match database.engine {
        Engine::Postgres => database.place.clone(),
        _ => format!("--ssl -h127.0.0.1 -P{port} -u{user} -p{password} {}", &url.path()[1..]),
    }
}

fn source(database: &Database) -> Value {
    json!({"kind": database.source()["kind"], "url": database.place})
}

/// Returns its seconds.
fn shell(script: &str, from: &Database, to: &Database) -> f64 {
    let (mut shell, began) = (Command::new("bash"), Instant::now());
    shell.args(["-eo", "pipefail", "-c", script]).envs([("FROM", arguments(from)), ("TO", arguments(to))]);
    assert!(
        shell.env("NAMES", NAMES).env("TABLE", format!("create table flights {COLUMNS}")).status().unwrap().success(),
        "{script}"
    );
    began.elapsed().as_secs_f64()
}

async fn discard(mut database: Database) {
    database
        .run(if database.engine == Engine::Postgres {
            "drop schema public cascade"
        } else {
            "drop table if exists flights"
        })
        .await;
}

impl Origins {
    async fn new(copies: i64) -> Self {
        let folder = TempDir::new().unwrap();
        let (csv, mut postgres) =
            (flights(folder.path(), copies), Database::create(Engine::Postgres, folder.path()).await);
        shell(
            &format!(r#"psql -Xq "$TO" -c "$TABLE" -c 'copy flights from stdin csv header' <{}"#, csv.display()),
            &postgres,
            &postgres,
        );
        postgres.run("create table keyed as select row_number() over ()::int as id, * from flights; alter table keyed add primary key (id)").await;
        postgres.run("vacuum analyze").await;
        let mut databases = Vec::new();
        for engine in [Engine::Mariadb, Engine::Mysql] {
            databases.push(Database::create(engine, folder.path()).await);
            shell(TO_MYSQL, &postgres, databases.last().unwrap());
        }
        databases.push(postgres);
        Self { databases, csv, copies, _folder: folder }
    }

    fn of(&self, engine: Option<Engine>) -> &Database {
        self.databases.iter().find(|database| database.engine == engine.unwrap_or(Engine::Postgres)).unwrap()
    }

    fn config(&self, origin: Option<Engine>, to: &Database, work: Work) -> Value {
        let table = if matches!(work, Work::Upsert(_)) { "keyed" } else { "flights" };
        let from = origin
            .map_or(json!({"source": "files", "file": "flights.csv"}), |_| json!({"source": "from", "table": table}));
        let mut pipeline = json!({"from": from, "to": {"source": "to", "table": "flights"}});
        match work {
            Work::Append => pipeline["to"]["mode"] = json!("append"),
            Work::Cursor => pipeline["from"]["cursor"] = json!("time_hour"),
            Work::Upsert(_) => (pipeline["to"]["mode"], pipeline["to"]["key"]) = (json!("upsert"), json!(["id"])),
            _ => {}
        }
        let files = json!({"kind": "folder", "path": self.csv.parent()});
        json!({"sources": {"files": files, "from": source(self.of(origin)), "to": source(to)}, "pipelines": {"p": pipeline}})
    }

    /// The seconds of the whole process, and Heddle's peak megabytes.
    async fn measure(&self, (origin, engine): Route, work: Work) -> (f64, f64) {
        let folder = TempDir::new().unwrap();
        let (from, mut to) = (self.of(origin), Database::create(engine, folder.path()).await);
        let run = |to: &Database, work| run_file(folder.path(), &self.config(origin, to, work), ["--pipeline", "p"]);
        match if let Work::Own(start, _) = work { *start } else { work } {
            Work::Replace | Work::Append => drop(run(&to, Work::New)),
            Work::Upsert(one_of) => {
                shell(r#"pg_dump "$FROM" -t keyed | psql -Xq "$TO" >/dev/null"#, from, &to);
                to.run(&format!(
                    "alter table keyed rename to flights; update flights set distance = 0 where id % {one_of} = 0"
                ))
                .await;
                to.run("vacuum full analyze flights").await;
                to.run("vacuum flights").await;
            }
            Work::Inserts => to.run("set global local_infile = 0").await,
            _ => {}
        }
        Database::open(Engine::Postgres, &self.of(None).place).await.run("checkpoint").await;
        let measured = match work {
            Work::Own(_, script) => (shell(script, from, &to), 0.0),
            _ => Some(run(&to, work)).map(|(seconds, megabytes, _)| (seconds, megabytes)).unwrap(),
        };
        if work == Work::Inserts {
            to.run("set global local_infile = 1").await;
        }
        let copies = self.copies * if work == Work::Append { 2 } else { 1 };
        assert_eq!(
            to.row("select count(*), sum(distance) from flights").await,
            format!("{}|{}", ROWS * copies, DISTANCE * copies)
        );
        discard(to).await;
        measured
    }
}

pub async fn speed() {
    println!(
        "\nflights, in seconds, beside the work that it is held against; whole processes, taking turns; medians of {ROUNDS}"
    );
    let origins = Origins::new(1).await;
    for (label, route, work, other, target) in CASES {
        let mut times: [Vec<f64>; 2] = Default::default();
        for _ in 0..ROUNDS {
            for (times, work) in times.iter_mut().zip([work, other]) {
                times.push(origins.measure(route, work).await.0);
            }
        }
        let [own, other] = times.map(median);
        let judged =
            if target > 0.0 { format!(", target {target}: {}", verdict(other / own >= target)) } else { String::new() };
        println!("  {label:25} {own:.2} beside {other:.2}: {:.2} of its rate{judged}", other / own);
    }
}

pub async fn memory() {
    println!("\nPeak megabytes for flights, and for ten times its rows");
    let sizes = [Origins::new(1).await, Origins::new(10).await];
    for (label, route, work, ..) in CASES {
        let peaks = [sizes[0].measure(route, work).await.1, sizes[1].measure(route, work).await.1];
        println!(
            "  {label:25} {peaks:.0?}; target {MEMORY_TARGET_MB}: {}",
            verdict(peaks.iter().all(|peak| *peak < MEMORY_TARGET_MB))
        );
    }
}

/// The Nth table has `flights` divided by N, so four are large enough for parts.
pub async fn whole_database() {
    const TABLES: i64 = 40;
    let (origins, folder) = (Origins::new(1).await, TempDir::new().unwrap());
    let mut from = Database::open(Engine::Postgres, &origins.of(None).place).await;
    for n in 1..=TABLES {
        from.run(&format!(
            "create table t{n} as select * from keyed where id % {n} = 0; alter table t{n} add primary key (id)"
        ))
        .await;
    }
    from.run("drop table keyed, flights").await;
    from.run("vacuum analyze").await;
    let dump = folder.path().join("dump").display().to_string();
    let script = format!(r#"pg_dump "$FROM" --jobs 2 -Fd -f {dump}; pg_restore -d "$TO" --jobs 2 {dump}"#);
    let (mut times, mut peak): ([Vec<f64>; 2], f64) = Default::default();
    for is_own in [true, false].repeat(ROUNDS) {
        let (data, mut to) = (TempDir::new().unwrap(), Database::create(Engine::Postgres, folder.path()).await);
        let mut sources = json!({"from": source(&from), "to": source(&to)});
        sources["from"]["threads_per_trigger"] = json!(2);
        let pipeline = json!({"from": {"source": "from", "tables": ["*"]}, "to": {"source": "to"}});
        to.run("checkpoint").await;
        if is_own {
            let (seconds, megabytes, _) =
                run_file(data.path(), &json!({"sources": sources, "pipelines": {"p": pipeline}}), ["--pipeline", "p"]);
            peak = peak.max(megabytes);
            times[0].push(seconds);
        } else {
            times[1].push(shell(&script, &from, &to));
            std::fs::remove_dir_all(&dump).unwrap();
        }
        for n in 1..=TABLES {
            assert_eq!(to.row(&format!("select count(*) from t{n}")).await, (ROWS / n).to_string());
        }
        discard(to).await;
    }
    let [own, other] = times.map(median);
    println!(
        "\n{TABLES} tables on 2 threads; medians of {ROUNDS}\n  {own:.2} s beside {other:.2} for pg_dump and pg_restore: {:.2} of their rate, \
         target 0.9: {}; peak {peak:.0} MB",
        other / own,
        verdict(other / own >= 0.9)
    );
}
