//! What follows from the declarations of keys.

use std::fmt::Write;

use heddle_model::connectors::Connector;
use heddle_model::keys::{Context, Key, Part, Table, Type, Usage};
use heddle_model::{Checked, Config, SourceKind};
use serde_json::{Value, json};

/// What stands between these two lines of a page is generated.
const START: &str =
    "<!-- Generated from shared/model/src/connectors by `HEDDLE_UPDATE_DOCS=1 cargo test --test keys`. -->\n";
const END: &str = "<!-- End of the generated keys. -->\n";

fn in_words(kind: &Type) -> String {
    match kind {
        Type::Text => "Text".into(),
        Type::Character => "A character".into(),
        Type::Flag => "`true`".into(),
        Type::Number => "A number from 0".into(),
        Type::Positive => "A number from 1".into(),
        Type::Decimal => "A number".into(),
        Type::Span => "A length of time".into(),
        Type::Threads => "A number from 1, or `\"auto\"`".into(),
        Type::Rates => "A rate such as `\"600/min\"`, or a list of them".into(),
        Type::Choice(choices) => words(choices.iter().map(|(word, _)| *word)),
        Type::List(item) => format!("A list of {}", if item.keys().is_empty() { "text" } else { "tables" }),
        Type::Map(value) => format!("A table of {}", in_words(value).replace("Text", "text")),
        Type::Table(_) => "A table".into(),
    }
}

fn words<'a>(words: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(words.map(|word| format!("`{word}`"))).join(", ")
}

/// Whether a key of `auth` belongs to one of the connector's logins.
fn is_of_login(connector: &'static Connector, key: &Key, keys: &[Key]) -> bool {
    connector.logins.iter().any(|kind| {
        let (config, table) = (Config::default(), Table::from_iter([("kind".to_owned(), json!(kind))]));
        Context::new(&config, Some(connector), Usage::Source, &table).applies(key, keys)
    })
}

fn rows(page: &mut String, prefix: &str, keys: &[Key], connector: Option<&'static Connector>) {
    let with_login = connector.filter(|_| prefix == "auth.");
    for key in keys.iter().filter(|key| with_login.is_none_or(|connector| is_of_login(connector, key, keys))) {
        let value = match key.form.choices.as_slice() {
            _ if let Some(connector) = with_login.filter(|_| key.name == "kind") => {
                words(connector.logins.iter().copied())
            }
            [] => in_words(&key.kind),
            choices => words(choices.iter().map(|(word, _)| word.as_str())),
        };
        writeln!(page, "| `{prefix}{}` | {value} | {} |", key.name, key.description()).unwrap();
        rows(page, &format!("{prefix}{}.", key.name), key.kind.keys(), connector);
    }
}

fn tables(page: &mut String, connector: Option<&'static Connector>) {
    let keys = |part: Part| connector.map_or(part.general_keys(), |connector| connector.keys(part));
    for (part, title) in Part::ALL.into_iter().zip(["the source", "`from`", "`to`", "a lookup", "`task`"]) {
        if !keys(part).is_empty() {
            writeln!(page, "\n| Key of {title} | Value | |\n|---|---|---|").unwrap();
            rows(page, "", keys(part), connector);
        }
    }
}

/// Fails unless the page's marked section is `section`.
fn hold_to(name: &str, section: &str) {
    let path = format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("docs/{name}: {error}"));
    let around = page.split_once(START).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) = around.unwrap_or_else(|| panic!("docs/{name} lacks these lines:\n{START}{END}"));
    let current = format!("{before}{START}{section}\n{END}{after}");
    if std::env::var_os("HEDDLE_UPDATE_DOCS").is_some() {
        std::fs::write(path, current).unwrap();
    } else {
        assert!(page == current, "docs/{name} is out of date; HEDDLE_UPDATE_DOCS=1 rewrites it");
    }
}

/// Links in the declarations start at `docs`, and a connector's page is one folder below.
fn from_below(text: &str) -> String {
    text.replace("](", "](../").replace("](../https://", "](https://")
}

#[test]
fn each_connector_has_a_page_with_its_current_keys() {
    let mut general = String::new();
    tables(&mut general, None);
    hold_to("reference.md", &general);
    for connector in Connector::all() {
        let kind =
            if connector.has(Part::Source) { format!("`kind = \"{}\"`. ", connector.name) } else { String::new() };
        let mut section = format!(
            "\n{kind}{} The [keys of every connector](reference.md#keys-of-every-connector) apply too.\n",
            connector.about
        );
        tables(&mut section, Some(connector));
        hold_to(&format!("connectors/{}.md", connector.name), &from_below(&section));
    }
}

/// A table is parsed before its connector is known.
#[test]
fn keys_of_one_name_have_one_type() {
    let shape = |key: &Key| (in_words(&key.kind), Vec::from_iter(key.kind.keys().iter().map(|inner| inner.name)));
    for (connector, part) in Connector::all().flat_map(|connector| Part::ALL.map(|part| (connector, part))) {
        for key in connector.keys(part) {
            let parsed_as = part.general_keys().iter().chain(part.keys()).filter(|other| other.name == key.name);
            assert_eq!(Vec::from_iter(parsed_as.map(shape)), [shape(key)], "{} of {}", key.name, connector.name);
        }
    }
    assert!(SourceKind::ALL.iter().all(|kind| json!(kind) == kind.name()));
}

/// Hashes of this text are stored, by cursors among others. It is as version 0.1.0 wrote it.
#[test]
fn keys_are_written_in_their_released_order() {
    let written = r#"{"sources":{
        "a":{"kind":"http","url":"u","headers":{"id":"1","url":"2"},"auth":{"kind":"oauth","token_url":"t","client_id":"i",
            "client_secret":"s","scope":"r"},"ca_file":"c","threads_per_trigger":"auto","max_threads":2,"rate_limit":"9/s"},
        "b":{"kind":"http","url":"u","auth":{"kind":"basic","user":"u","password":""}},
        "c":{"kind":"folder","path":"p","shared":true}},
    "pipelines":{
        "a":{"from":{"source":"s","path":"","rows":"/r","paginate":{"kind":"page","next":"/n","param":"p","start":0},
                "decimal":",","date_order":"dmy","types":{"id":"text","kind":"date"}},
            "steps":[{"lookup":{"source":"s","query":"q","into":"i","cache":true}},
                {"lookup":{"source":"s","path":"p","rows":"/r","into":"i"}},
                {"write":{"source":"s","columns":["c"],"table":"t","mode":"upsert","key":["k"],"into":"i"}},
                {"write":{"source":"s","columns":["c"],"method":"PUT","path":"p","body":"","into":"i"}}],
            "to":{"source":"s","method":"POST","path":"p","body":"b","batch_size":2,
                "results":{"rows":"/r","match":"m","failed":"f","error":"e"}}},
        "b":{"from":{"source":"s","query":"q","table":"t","type":"t","cursor":"c","look_back":"5s","path":"p","rows":"/r",
                "file":"f","tail":"t","directory":"d","settle":"1s","every":"1s","listen":"l","token":"t","topic":"t",
                "stream":"s","subject":"s","consumer":"c","allow_empty":true,"sheet":"s","run":["r"],"format":"csv",
                "delimiter":";","encoding":"e","decimal":",","date_order":"mdy","null":"","header_row":2,"types":{"a":"json"}},
            "to":{"source":"s","columns":["c"],"mode":"append","file":"f","format":"csv","delimiter":";","null":""}},
        "c":{"to":{"source":"topology",
            "cis":[{"action":"update","ref":"r","type":"t","id":"i","attributes":{"id":"1","kind":"2"},"when":"w"}],
            "relationships":[{"action":"delete","type":"t","from":"f","to":"t","attributes":{"a":"1"},"when":"w"}],
            "strict":true}},
        "d":{"to":{"results":{}}}}}"#;
    let written = String::from_iter(written.split_whitespace());
    let sorted: Value = serde_json::from_str(&written).unwrap();
    assert_eq!(serde_json::to_string(&serde_json::from_value::<Config>(sorted).unwrap()).unwrap(), written);
}

#[test]
fn a_value_is_stored_in_one_spelling_and_an_empty_one_as_blank() {
    let from = json!({"source": "s", "look_back": "60 s", "allow_empty": false, "run": [], "types": {}, "sheet": null});
    let to = json!({"cis": [{"action": "create", "type": "host", "attributes": {}}], "strict": false});
    let config: Config = serde_json::from_value(json!({"pipelines": {"p": {"from": from, "to": to}}})).unwrap();
    let stored = json!({"from": {"source": "s", "look_back": "1m"}, "to": {"cis": [{"type": "host"}]}});
    assert_eq!(json!(config.pipelines["p"]), stored);
}

#[test]
fn an_error_inside_a_key_names_its_place_and_hides_no_other() {
    let from = json!({
        "source": "api", "paginate": {"kind": "link_header"}, "types": {"born.on": "day"}, "curser": "at", "rows": "data",
    });
    let to = json!({"source": "topology", "cis": [{"type": "host", "attributs": {}}, {"type": "host", "ref": 1}]});
    let checked = Checked::tables(&json!({
        "sources": {"api": {"kind": "http", "url": "http://api", "auth": {"user": "ann"}}},
        "ci_types": {"host": {"identify_by": [["name"]]}},
        "pipelines": {"p": {"from": from, "to": to}, "q": {"from": {"source": "api", "run": ["a", 1]}}},
    }));
    let errors = checked.problems.iter().filter(|problem| problem.is_error());
    assert_eq!(
        Vec::from_iter(errors.map(ToString::to_string)),
        [
            "pipelines.p.from.curser is not a known key; did you mean `cursor`?",
            "pipelines.p.from.paginate.kind must be one of link, next_url, token, last_row, page, offset",
            "pipelines.p.from.types.born.on must be one of text, integer, decimal, float, boolean, date, time, timestamp, \
             timestamptz, json, bytes",
            "pipelines.p.to.cis.0.attributs is not a known key; did you mean `attributes`?",
            "pipelines.p.to.cis.1.ref must be text",
            "pipelines.q.from.run.1 must be text",
            "sources.api.auth.kind is required",
            "pipelines.p.from.rows must be a JSON pointer, which starts with a slash: /data/items",
        ]
    );
}

#[test]
fn a_draft_loses_the_keys_that_do_not_apply_and_keeps_those_that_are_wrong() {
    let tidied = |kind: SourceKind, usage, draft: Value| {
        Value::from(
            Context::new(&Config::default(), Some(kind.connector()), usage, draft.as_object().unwrap()).tidied(),
        )
    };
    let from =
        json!({"query": "q", "look_back": "5s", "rows": 7, "paginate": {"kind": "page", "next": "/n", "start": 0}});
    assert_eq!(
        tidied(SourceKind::Http, Usage::Origin, from),
        json!({"rows": 7, "paginate": {"kind": "page", "start": 0}})
    );
    let source = json!({"kind": "http", "path": "p", "auth": {"user": "ann"}});
    assert_eq!(tidied(SourceKind::Http, Usage::Source, source), json!({"kind": "http"}));
    let to = json!({"table": "t", "key": ["id"], "file": "f"});
    let whole = Usage::Destination { is_dataset: true, has_cursor: false, has_tables: false, is_streaming: false };
    assert_eq!(tidied(SourceKind::Mysql, whole, to.clone()), json!({"table": "t"}));
    assert_eq!(tidied(SourceKind::Mysql, Usage::Step, to), json!({"table": "t", "key": ["id"]}));
}
