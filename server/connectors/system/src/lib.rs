//! Readings of the machine's CPU, memory, load and disks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use heddle_connector::{
    ClaimedRows, Connection, Context, Offsets, Output, RowSource, Start, Surroundings, Watched, Watching, utc,
};
use heddle_model::connectors::system;
use heddle_model::{ColumnType, Origin, Span, Time};
use heddle_rows::temporal::timestamptz;
use heddle_rows::{Error, Field, Result, Typing, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sysinfo::{DiskRefreshKind, Disks, MINIMUM_CPU_UPDATE_INTERVAL, MemoryRefreshKind, System};
use xxhash_rust::xxh3::xxh3_64;

const COLUMNS: [(&str, ColumnType); 11] = [
    ("time", ColumnType::Timestamptz),
    ("host", ColumnType::Text),
    ("cpu_percent", ColumnType::Decimal),
    ("memory_percent", ColumnType::Decimal),
    ("memory_used", ColumnType::Integer),
    ("memory_total", ColumnType::Integer),
    ("load_1", ColumnType::Decimal),
    ("load_5", ColumnType::Decimal),
    ("load_15", ColumnType::Decimal),
    ("disk_percent", ColumnType::Decimal),
    ("disks", ColumnType::Json),
];
const MAX_DISKS: usize = 100;

/// A value for each of the [`COLUMNS`], or nothing between two readings.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Reading(Option<[Option<String>; COLUMNS.len()]>);

#[derive(Default, Serialize, Deserialize)]
struct ReadingOffsets {
    last_time: String,
    claim: Reading,
}

pub fn connection() -> Arc<dyn Connection> {
    Arc::new(Machine)
}

struct Machine;

impl Connection for Machine {
    fn source(self: Arc<Self>, from: &Origin, _: Surroundings<'_>) -> Result<RowSource> {
        let every = from.keys::<system::Origin>().every;
        Ok(RowSource::Stream(Box::new(move |start| Ok(Watching::boxed(Readings::new(every, &start)?, None, &start)))))
    }
}

struct Readings {
    system: System,
    every: Duration,
    due: Instant,
    state: ReadingOffsets,
}

fn percent(used: u64, total: u64) -> Option<f64> {
    (total > 0).then(|| (used as f64 * 1_000.0 / total as f64).round() / 10.0)
}

impl Readings {
    fn new(every: Span, start: &Start) -> Result<Self> {
        let mut system = System::new().map_err(|error| Error::new(format!("cannot measure this machine: {error}")))?;
        // The CPU's load is that between two looks at it.
        system.refresh_cpu_usage();
        let (every, due) =
            (every.duration().max(MINIMUM_CPU_UPDATE_INTERVAL), Instant::now() + MINIMUM_CPU_UPDATE_INTERVAL);
        Ok(Self { system, every, due, state: start.state()? })
    }

    fn measure(&mut self) -> Reading {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let (used, total) = (self.system.used_memory(), self.system.total_memory());
        let load = System::load_average().ok();
        let disks = Disks::new_with_refreshed_list_specifics(DiskRefreshKind::nothing().with_storage());
        let (mut listed, mut fullest) = (Vec::new(), None::<f64>);
        for disk in disks.iter().flatten().filter(|disk| disk.total_space() > 0).take(MAX_DISKS) {
            let (used, total) = (disk.total_space().saturating_sub(disk.available_space()), disk.total_space());
            let full = percent(used, total);
            let mount = disk.mount_point().to_string_lossy();
            listed.push(json!({"mount": mount, "used": used, "total": total, "percent": full}));
            // An image that is mounted read-only is always full.
            if !disk.is_read_only() && full > fullest {
                fullest = full;
            }
        }
        let decimal = |number: Option<f64>, places| {
            number.filter(|number| number.is_finite()).map(|number| format!("{number:.places$}"))
        };
        Reading(Some([
            Some(timestamptz(utc(Time::from(jiff::Timestamp::now())))),
            System::host_name().ok(),
            decimal(Some(self.system.global_cpu_usage().into()), 1),
            decimal(percent(used, total), 1),
            Some(used.to_string()),
            Some(total.to_string()),
            decimal(load.as_ref().map(|load| load.one), 2),
            decimal(load.as_ref().map(|load| load.five), 2),
            decimal(load.as_ref().map(|load| load.fifteen), 2),
            decimal(fullest, 1),
            Some(serde_json::Value::from(listed).to_string()),
        ]))
    }
}

impl Watched for Readings {
    fn look(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>> {
        // Readings that were missed behind a slow destination are skipped.
        let (now, next) = (Instant::now(), self.due.checked_add(self.every));
        let next = next.filter(|next| *next >= now + self.every / 2).or(now.checked_add(self.every));
        self.due = next.ok_or_else(|| Error::new("`every` is too long"))?;
        self.state.claim = self.measure();
        self.claimed(context)
    }

    fn claimed(&mut self, _: &Context) -> Result<Arc<dyn ClaimedRows>> {
        Ok(Arc::new(self.state.claim.clone()))
    }

    fn advance(&mut self) {
        if let Some([Some(time), ..]) = self.state.claim.0.take() {
            self.state.last_time = time;
        }
    }

    fn offsets(&self) -> Result<Offsets> {
        Offsets::new(self.state.last_time.clone(), &self.state)
    }

    fn due_in(&self) -> Option<Duration> {
        Some(self.due.saturating_duration_since(Instant::now()))
    }
}

impl ClaimedRows for Reading {
    fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn read(&self, mut output: Output) -> Result<Output> {
        let Some(values) = &self.0 else { return Ok(output) };
        output.identify(xxh3_64(values[0].as_deref().unwrap_or_default().as_bytes()));
        for ((name, kind), value) in COLUMNS.into_iter().zip(values) {
            output.add_field(Field::new(name, Typing::Fixed(kind)))?;
            output.push(value.as_deref().map_or(Value::NULL, |text| Value::new(kind.into(), text)))?;
        }
        output.end_row_blocking(None).map(|()| output)
    }
}
