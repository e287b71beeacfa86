//! Generated values of every type go from each store to each other one, and come back the same.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::databases::{Bench, on_both_mysqls};
use crate::support::with;

const ROWS: usize = 300;
pub const TYPES: [&str; 11] =
    ["text", "integer", "decimal", "float", "boolean", "date", "time", "timestamp", "timestamptz", "json", "bytes"];
const STORES: [&str; 4] = ["pg", "my", "local", "files"];

fn digits(random: &mut Rng, most: usize) -> String {
    (0..random.usize(..=most)).map(|_| random.digit(10)).collect()
}

fn fraction(random: &mut Rng, most: usize) -> String {
    format!(".{}", digits(random, most)).trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn text(random: &mut Rng) -> String {
    const AWKWARD: [&str; 12] =
        ["\\", "\\N", "\t", "\r\n", "\"", "'", " ", "NULL", "007", "1e5", "\\x41", "2026-01-31"];
    let piece = |random: &mut Rng| match random.bool() {
        true => random.choice(AWKWARD).unwrap().to_owned(),
        false => random.char('\u{1}'..).to_string(),
    };
    (0..random.usize(..4)).map(|_| piece(random)).collect()
}

/// As JSON source.
pub fn generate(kind: &str, random: &mut Rng) -> String {
    let (any_year, month, day) = (random.u16(1..=9999), random.u8(1..=12), random.u8(1..=28));
    let date = format!("{:04}-{month:02}-{day:02}", random.choice([1, 1970, 9999, any_year, any_year]).unwrap());
    let time = format!("{:02}:{:02}:{:02}{}", random.u8(..24), random.u8(..60), random.u8(..60), fraction(random, 6));
    let integer = random.i64(..) >> random.u8(..64);
    match kind {
        _ if random.u8(..10) == 0 => "null".to_owned(),
        "text" => json!(text(random)).to_string(),
        "integer" => random.choice([i64::MIN, i64::MAX, integer, integer, integer]).unwrap().to_string(),
        "decimal" if random.bool() => format!("0{}", fraction(random, 30)),
        "decimal" => format!("{}{}{}", random.choice(["-3", "7"]).unwrap(), digits(random, 34), fraction(random, 30)),
        "float" => {
            format!("{:?}", Some(f64::from_bits(random.u64(..))).filter(|float| float.is_finite()).unwrap_or(0.1))
        }
        "boolean" => random.bool().to_string(),
        "date" => json!(date).to_string(),
        "time" => json!(time).to_string(),
        "timestamp" => json!(format!("{date}T{time}")).to_string(),
        "timestamptz" => json!(format!("{date}T{time}+00:00")).to_string(),
        "json" if random.bool() => json!(text(random)).to_string(),
        "json" => format!("[{},{integer}1234567890.5,{{}}]", json!(text(random))).replace(",0123", ",123"),
        _ => json!(format!(
            "\\x{}",
            (0..random.usize(..6)).map(|_| format!("{:02x}", random.u8(..))).collect::<String>()
        ))
        .to_string(),
    }
}

/// One spelling for each value. Numbers stay text, so that no float hides a lost digit.
fn canonical(line: &str) -> Vec<String> {
    let row: std::collections::BTreeMap<&str, &serde_json::value::RawValue> = serde_json::from_str(line).unwrap();
    let spell = |kind: &str| match (kind, row[format!("a_{kind}").as_str()].get()) {
        (_, "null") => "null".to_owned(),
        ("float", number) => format!("{:?}", number.parse::<f64>().unwrap()),
        ("decimal", number) => plain(number),
        ("json", source) => source.replace(", ", ","),
        (_, source) => source.to_owned(),
    };
    TYPES.into_iter().map(spell).collect()
}

/// SQLite spells some decimals as floats: `1e-7`, `12.0`.
fn plain(number: &str) -> String {
    let (mantissa, exponent) = number.split_once('e').unwrap_or((number, "0"));
    let (whole, places) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{places}");
    let kept = all.trim_end_matches('0');
    let exponent = exponent.parse::<i64>().unwrap() + (all.len() - kept.len()) as i64 - places.len() as i64;
    match kept.trim_start_matches('0') {
        "" => "0".to_owned(),
        digits => format!("{digits}e{exponent}"),
    }
}

on_both_mysqls!(super::Bench::with_postgres().await => every_type_survives_every_pair_of_stores);

async fn every_type_survives_every_pair_of_stores(bench: Bench) {
    let seed = std::env::var("HEDDLE_TEST_SEED").map_or(3, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    let mut row = |id| {
        let members = TYPES.map(|kind| format!("\"a_{kind}\":{}", generate(kind, &mut random)));
        format!("{{\"id\":{id},{}}}\n", members.join(","))
    };
    let original: String = (0..ROWS).map(&mut row).collect();
    bench.file("start.jsonl", &original);
    let types: Map<String, Value> = TYPES.into_iter().map(|kind| (format!("a_{kind}"), json!(kind))).collect();
    let to = |source: &str, name: &str| match source {
        "files" => json!({"source": source, "file": format!("{name}.jsonl")}),
        _ => json!({"source": source, "table": name}),
    };
    let from = |source: &str, name: &str| match source {
        "files" => with(to(source, name), json!({"types": types})),
        _ => json!({"source": source, "query": format!("select * from {name} order by id")}),
    };
    for first in STORES {
        bench.run(json!({"from": from("files", "start"), "to": to(first, "origin")})).await;
        for second in STORES {
            let copy = format!("from_{first}");
            bench.run(json!({"from": from(first, "origin"), "to": to(second, &copy)})).await;
            bench.run(json!({"from": from(second, &copy), "to": to("files", "end")})).await;
            let end = bench.text("end.jsonl");
            assert_eq!(end.lines().count(), ROWS);
            for (before, after) in original.lines().zip(end.lines()) {
                assert_eq!(canonical(after), canonical(before), "seed {seed}, from {first} to {second}");
            }
        }
    }
}
