//! The examples in the README and the manual.

mod recipes;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Finished, Server, StoreKind, heddle, sqlite_value};

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// What the examples take for granted.
const SOURCES: &str = r#"[sources]
sales = { kind = "postgres", url = "postgres://db/sales" }
crm = { kind = "http", url = "https://crm" }
local = { kind = "sqlite", path = "local.db" }
files = { kind = "folder", path = "." }
logs = { kind = "folder", path = "." }
inbox = { kind = "folder", path = "." }
"#;

fn pages_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| pages_under(entry.unwrap().path())).collect()
    } else {
        Vec::from_iter(path.extension().is_some_and(|end| end == "md").then_some(path))
    }
}

fn pages() -> Vec<PathBuf> {
    ["README.md", "CHANGELOG.md", "docs"].iter().flat_map(|name| pages_under(Path::new(ROOT).join(name))).collect()
}

pub fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// An example that shows one key on each line stands for as many objects.
fn as_file(block: &str) -> String {
    let object = |(number, line): (usize, &str)| match line.split(' ').next().unwrap() {
        "url" => format!("[sources.s{number}]\nkind = {}\"\n{line}\n", line[6..].split(':').next().unwrap()),
        "to" => format!("[pipelines.p{number}]\nfrom = {{ source = \"sales\", table = \"t\" }}\n{line}\n"),
        _ => format!("[pipelines.p{number}]\n{line}\n"),
    };
    let tables =
        if block.starts_with('[') { block.to_owned() } else { block.lines().enumerate().map(object).collect() };
    if block.contains("[sources.") { tables } else { format!("{SOURCES}{tables}") }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_configuration_is_valid() {
    let (folder, mut checked) = (Server::prepare(StoreKind::Sqlite, &[]).await, 0);
    for (page, block) in
        pages().iter().flat_map(|page| blocks(page, "toml").into_iter().map(move |block| (page, block)))
    {
        folder.write("heddle.toml", &as_file(&block));
        let verdict = folder.cli(&["check", "heddle.toml"]);
        assert_eq!(verdict.code, 0, "{page:?}\n{block}\n{}", verdict.err);
        checked += 1;
    }
    assert!(checked > 12);
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?} links to {link}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_pipeline_gives_what_its_page_shows() {
    let (folder, page) =
        (Server::prepare(StoreKind::Sqlite, &[]).await, Path::new(ROOT).join("docs/first-pipeline.md"));
    let [given, expected] = blocks(&page, "csv").try_into().unwrap();
    folder.write("orders.csv", &given);
    folder.write("heddle.toml", &blocks(&page, "toml")[0]);
    for line in blocks(&page, "sh")[0].lines() {
        let words = line.split('#').next().unwrap().split_whitespace().skip(1);
        let done = Finished::of(heddle(folder.folder.path()).args(words));
        assert_eq!(done.code, 0, "{line}: {done:?}");
    }
    assert_eq!(fs::read_to_string(folder.path("by_country.csv")).unwrap().replace('\r', ""), expected);
    assert_eq!(sqlite_value::<i64>(&folder.path("heddle-data/warehouse.db"), "select count(*) from orders"), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_schema_is_whole_and_has_the_keys_that_only_files_have() {
    let folder = Server::prepare(StoreKind::Sqlite, &[]).await;
    let printed = folder.cli(&["schema"]);
    let references = printed.out.split("\"$ref\": \"#").skip(1).map(|rest| rest.split('"').next().unwrap());
    let for_files = ["Origin", "Condition", "Lookup"].map(|part| format!("/$defs/{part}/properties/query_file"));
    let schema = printed.json();
    for pointer in
        references.chain(for_files.iter().map(String::as_str)).chain(["/properties/include", "/properties/notifiers"])
    {
        assert!(schema.pointer(pointer).is_some(), "{pointer}");
    }
    let by_kind = schema["$defs"]["Source"]["allOf"].as_array().unwrap();
    let sqlite = by_kind.iter().find(|rule| rule["if"]["properties"]["kind"]["const"] == "sqlite").unwrap();
    let keys = ["kind", "threads_per_trigger", "max_threads", "rate_limit", "path"];
    assert_eq!(sqlite["then"]["properties"]["url"], false);
    assert!(keys.iter().all(|key| sqlite["then"]["properties"][key].is_null()));
    assert!(folder.cli(&["completions", "bash"]).out.contains("--allow-commands"));
}
