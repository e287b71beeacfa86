//! The demo's company, an outdoor shop: generated databases and files, and slow services on loopback.
//! Only the data is made up. Heddle collects it as it would any other.

mod discovery;
mod erp;
mod events;
mod services;
mod stores;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
pub use events::{keep_ordering, leave_backlog};
use jiff::ToSpan;
use rusqlite::Connection;
pub use stores::Stores;

/// Run at once, so that the first screen is alive.
pub const FIRST_RUNS: &[&str] = &["company", "help_desk", "finance", "discovery", "prices"];
const TILL_INTERVAL: Duration = Duration::from_secs(2);

/// Builds the company in the data folder, starts its services, and returns the path of its configuration.
pub async fn open_for_business(data_dir: &Path) -> Result<PathBuf> {
    let folder = data_dir.join("company");
    ensure!(
        folder.exists() || !crate::store::Store::exists_in(data_dir),
        "{} holds data that is not the demo's; give the demo a folder of its own with --data",
        data_dir.display()
    );
    fs::create_dir_all(folder.join("files"))?;
    generate(&folder.join("sales.db"), include_str!("sales.sql"))?;
    generate(&folder.join("billing.db"), include_str!("billing.sql"))?;
    write_files(&folder.join("files"))?;
    fs::write(folder.join("files/scan.csv"), discovery::scan()?)?;
    keep_selling(Connection::open(folder.join("sales.db"))?);

    let quoted = |name: &str| toml::Value::from(folder.join(name).to_string_lossy().as_ref()).to_string();
    let config = include_str!("heddle.toml")
        .replace("SERVICES", &services::start().await?.to_string())
        .replace("\"sales.db\"", &quoted("sales.db"))
        .replace("\"billing.db\"", &quoted("billing.db"))
        .replace("\"files/\"", &quoted("files"));
    let path = folder.join("heddle.toml");
    fs::write(&path, config)?;
    Ok(path)
}

fn generate(path: &Path, script: &str) -> Result<()> {
    let database = Connection::open(path)?;
    let tables: i64 = database.query_row("select count(*) from sqlite_schema", [], |row| row.get(0))?;
    if tables == 0 {
        database.pragma_update(None, "journal_mode", "wal")?;
        database.execute_batch(&format!("begin; {script} commit;"))?;
    }
    Ok(())
}

fn write_files(folder: &Path) -> Result<()> {
    let today = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).date();
    let monday = today.checked_sub(i32::from(today.weekday().to_monday_zero_offset()).days())?;
    let mut weeks = String::from("name,start,end\n");
    for back in (0..18).rev() {
        let start = monday.checked_sub((7 * back).days())?;
        writeln!(weeks, "{},{start},{}", start.strftime("%G-W%V"), start.checked_add(7.days())?)?;
    }
    fs::write(folder.join("weeks.csv"), weeks)?;

    // As a spreadsheet saves it on the continent: a title, semicolons and decimal commas.
    let mut targets = String::from("Sales targets by store\n\nstore_id;weekly_target;postcode\n");
    for store in 1..=12 {
        writeln!(targets, "{store};{},50;{:05}", 38_000 + store * 1_750, store * 731)?;
    }
    Ok(fs::write(folder.join("targets.csv"), targets)?)
}

/// New orders keep arriving, so that each run has something new to collect.
fn keep_selling(sales: Connection) {
    const SALE: &str = "insert into orders (placed_at, store_id, product_id, quantity, total)
        select strftime('%Y-%m-%dT%H:%M:%SZ', 'now'), ?1, id, ?3, round(price * ?3, 2) from products where id = ?2";
    std::thread::spawn(move || {
        let mut luck = fastrand::Rng::with_seed(7);
        while sales.execute(SALE, (luck.u8(1..=12), luck.u8(1..=240), luck.u8(1..=3))).is_ok() {
            std::thread::sleep(TILL_INTERVAL);
        }
    });
}
