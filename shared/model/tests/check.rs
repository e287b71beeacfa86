use heddle_model::{Checked, Kind, WriteMode};
use serde_json::{Value, json};

fn errors(tables: Value) -> Vec<String> {
    let problems = Checked::tables(&tables).problems;
    let mut errors: Vec<String> =
        problems.iter().filter(|problem| problem.is_error()).map(ToString::to_string).collect();
    errors.sort();
    errors
}

fn element(more: Value) -> Value {
    let mut pipeline = json!({"trigger": "t", "from": {"source": "warehouse", "query": "select 1"}});
    pipeline.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    pipeline
}

#[test]
fn every_error_is_reported_once_with_its_key() {
    let tables = json!({
        "sorces": {},
        "sources": {
            "a": {"kind": "postgres", "threads_per_triger": 2, "max_threads": 0, "path": "x"},
            "b": {"kind": "oracle"},
        },
        "triggers": {"t": {"every": 15, "max_concurrent_threads": 1.5, "overlap_stages": "yes"}},
        "pipelines": {
            "p": {"trigger": "tt", "retries": -1, "from": {"source": "b"}},
            "q": {"from": {"source": "a", "query": 7}},
        },
    });
    assert_eq!(
        errors(tables),
        [
            "pipelines.p.retries must be a whole number of 0 or more",
            "pipelines.p.trigger names `tt`, but there is no such trigger; did you mean `t`?",
            "pipelines.q.from.query must be text",
            "sorces is not a known key; did you mean `sources`?",
            "sources.a.max_threads must be a whole number of 1 or more, or be left blank",
            "sources.a.path does not apply to a postgres source",
            "sources.a.threads_per_triger is not a known key; did you mean `threads_per_trigger`?",
            "sources.a.url is required",
            "sources.b.kind must be one of postgres, mysql, sqlite, http, folder, s3, sftp, command, mqtt, nats",
            "triggers.t.every must be a length of time with a unit, such as \"30s\", \"15m\" or \"1h 30m\"",
            "triggers.t.max_concurrent_threads must be a whole number of 1 or more, or be left blank",
            "triggers.t.overlap_stages must be true or false",
        ]
    );
}

#[test]
fn blank_is_stored_as_blank() {
    let checked = Checked::tables(&json!({"triggers": {"t": {"max_concurrent_threads": null}}}));
    assert_eq!(checked.config.object(Kind::Triggers, "t"), Some(json!({})));
}

#[test]
fn an_order_that_cannot_be_kept_is_refused() {
    let pipelines = json!({
        "a": element(json!({"after": ["b"]})),
        "b": element(json!({"after": ["a"]})),
        "c": element(json!({"after": ["m"]})),
        "m": element(json!({"element": "metric"})),
    });
    assert_eq!(
        errors(json!({"triggers": {"t": {"after": ["t"]}}, "pipelines": pipelines})),
        [
            "pipelines.a.after makes a cycle: a after b after a",
            "pipelines.b.after makes a cycle: a after b after a",
            "pipelines.c.after names `m`, but metrics run later than datasets",
            "triggers.t.after makes a cycle: t after t",
        ]
    );
}

#[test]
fn a_long_chain_does_not_overflow_the_stack() {
    let link = |n: u32| (format!("p{n}"), element(json!({"after": [format!("p{}", n + 1)]})));
    let mut pipelines: serde_json::Map<String, Value> = (0..20_000).map(link).collect();
    pipelines.insert("p20000".into(), element(json!({})));
    assert_eq!(errors(json!({"triggers": {"t": {}}, "pipelines": pipelines})), [""; 0]);
}

#[test]
fn work_that_could_never_fit_is_refused() {
    let found = errors(json!({
        "sources": {"db": {"kind": "sqlite", "path": "a.db", "max_threads": 1}},
        "pipelines": {"p": {"from": {"source": "db", "table": "a"}, "to": {"source": "db"}}},
    }));
    assert!(matches!(found.as_slice(), [only] if only.contains("could never start")), "{found:?}");
}

#[test]
fn names_are_unique_whatever_their_case() {
    assert_eq!(errors(json!({"triggers": {"a": {}, "A": {}, "a b": {}}})).len(), 3);
}

#[test]
fn a_wrong_value_is_not_repeated() {
    let found = errors(json!({"sources": {"a": {"kind": "http", "url": "http://a", "headers": "Bearer s3cret"}}}));
    assert_eq!(found, ["sources.a.headers must be a table of keys and values"]);
}

fn with_api(pipeline: Value) -> Value {
    json!({"sources": {"api": {"kind": "http", "url": "http://api"}}, "triggers": {"t": {}}, "pipelines": {"p": element(pipeline)}})
}

#[test]
fn each_step_reports_its_own_errors() {
    let steps =
        json!([{"filtr": "a"}, {"filter": "a", "set": {"b": "1"}}, {"lookup": {"source": "api", "query": "x"}}]);
    assert_eq!(
        errors(with_api(json!({"steps": steps}))),
        [
            "pipelines.p.steps.0.filtr is not a known key; did you mean `filter`?",
            "pipelines.p.steps.1 must have exactly one of `set`, `filter`, `lookup`, `write`, `each`, `explode` and `flatten`",
            "pipelines.p.steps.2.lookup.into is required: the column that gets what is found",
            "pipelines.p.steps.2.lookup.path is required",
            "pipelines.p.steps.2.lookup.query does not apply to a lookup in this kind of source",
        ]
    );
}

#[test]
fn thread_counts_are_warned_of_or_refused_but_never_capped() {
    let problems = |pipeline| {
        Checked::tables(&with_api(pipeline)).problems.iter().map(|found| found.is_error()).collect::<Vec<_>>()
    };
    let lookup = json!([{"lookup": {"source": "api", "path": "/people/{{ id }}", "into": "known"}}]);
    let to = json!({"source": "api", "path": "/people"});
    assert_eq!(problems(json!({"threads": 24})), [false; 0]);
    assert_eq!(problems(json!({"threads": 25})), [false]);
    assert_eq!(problems(json!({"threads": 2, "ordered": true})), [true]);
    assert_eq!(problems(json!({"threads": 2, "steps": lookup, "to": to})), [false]);
    assert_eq!(problems(json!({"threads": 2, "steps": lookup, "to": to, "partition_by": ["id"]})), [false; 0]);
}

#[test]
fn a_cursor_never_replaces() {
    let pipeline = |to| with_api(json!({"from": {"source": "warehouse", "table": "a", "cursor": "at"}, "to": to}));
    let mode = |to| Checked::tables(&pipeline(to)).config.pipelines["p"].mode();
    assert_eq!([mode(json!({})), mode(json!({"key": ["id"]}))], [WriteMode::Append, WriteMode::Upsert]);
    assert_eq!(errors(pipeline(json!({"mode": "replace"}))).len(), 1);
}

#[test]
fn a_gateway_needs_a_pipeline_without_an_origin_and_the_keys_of_its_kind() {
    let gateway = |kind: &str, from: Value| json!({"kind": kind, "pipeline": "fed", "from": from});
    let tables = json!({
        "sources": {"m": {"kind": "mqtt", "url": "mqtt://broker"}, "n": {"kind": "nats", "url": "nats://broker"}},
        "pipelines": {
            "fed": {},
            "replacing": {"to": {"mode": "replace"}},
            "door": {"from": {"listen": "http://0.0.0.0:9000", "token": "in-place"}, "to": {"source": "m"}},
        },
        "jobs": {"j": {"pipeline": "fed"}},
        "gateways": {
            "a": gateway("http", json!({"listen": "0.0.0.0:1"})),
            "b": gateway("tcp", json!({"listen": "5140"})),
            "c": gateway("mqtt", json!({"source": "m", "topic": "a/#/b"})),
            "d": gateway("nats", json!({"source": "m", "stream": "S"})),
            "e": gateway("directory", json!({})),
            "f": {"kind": "http", "pipeline": "door"},
            "fine-1": gateway("mqtt", json!({"source": "m", "topic": "a/+/#", "format": "lines"})),
            "fine-2": gateway("nats", json!({"source": "n", "stream": "S", "subject": "a.*.>"})),
        },
    });
    let keys: Vec<String> = errors(tables).iter().map(|error| error.split(' ').next().unwrap().to_owned()).collect();
    let expected = "gateways.a.from.listen gateways.b.from.listen gateways.c.from.topic gateways.d.from.source \
        gateways.e.from.directory gateways.e.from.source gateways.f.pipeline jobs.j.pipeline \
        pipelines.door.from.token pipelines.door.to.source pipelines.replacing.to.mode";
    assert_eq!(keys.join(" "), expected);
}

#[test]
fn only_a_cpu_bound_gateway_gets_a_warning_above_five_threads_per_cpu() {
    let warning = |gateway: Value, threads| {
        let config = Checked::tables(&json!({"pipelines": {"p": {}}, "gateways": {"g": gateway}})).config;
        heddle_model::gateway_warning(&config, threads, 4)
    };
    let bound = json!({"kind": "http", "pipeline": "p", "workload": "cpu"});
    assert!(warning(bound.clone(), 40).unwrap().contains("at most 20") && warning(bound, 20).is_none());
    assert_eq!(warning(json!({"kind": "http", "pipeline": "p"}), 40), None);
    assert_eq!(warning(json!({"kind": "http", "pipeline": "p", "workload": "cpu", "max_threads": 8}), 40), None);
}

#[test]
fn a_job_neither_reads_the_server_nor_replaces_its_other_instances() {
    let from = json!({"source": "db", "table": "t"});
    let tables = json!({
        "sources": {"db": {"kind": "sqlite", "path": "a.db"}},
        "pipelines": {
            "looks": {"from": from, "steps": [{"lookup": {"source": "warehouse", "query": "select 1", "into": "one"}}]},
            "replaces": {"from": from, "to": {"mode": "replace"}},
        },
        "jobs": {"a": {"pipeline": "looks"}, "b": {"pipeline": "replaces", "instances": 2}, "c": {"pipeline": "replaces"}},
    });
    assert_eq!(
        errors(tables),
        [
            "jobs.a.pipeline names a pipeline that reads the warehouse, which a collector cannot",
            "jobs.b.instances must be 1, since the pipeline replaces what the other instances would write",
        ]
    );
}

#[test]
fn row_threads_are_advised_for_a_remote_destination_only() {
    let advice = |to: &str| {
        let pipeline = json!({"from": {"source": "warehouse", "table": "t"}, "to": {"source": to}});
        let tables = json!({"sources": {"api": {"kind": "http", "url": "http://api"}}, "pipelines": {"p": pipeline}});
        let config = Checked::tables(&tables).config;
        heddle_model::check::thread_advice(&config, &config.pipelines["p"])
    };
    assert!(advice("api").contains("Start at 8") && advice("warehouse").contains("no faster, or slower"));
}

#[test]
fn a_placeholder_as_an_apis_manual_writes_it_gets_a_warning() {
    let warnings = |path: &str| {
        let sources = json!({"api": {"kind": "http", "url": "https://example.com"}});
        let pipeline = json!({"from": {"source": "api"}, "to": {"source": "api", "path": path}});
        let checked = Checked::tables(&json!({"sources": sources, "pipelines": {"p": pipeline}}));
        Vec::from_iter(checked.problems.iter().map(ToString::to_string))
    };
    for path in ["/contacts/{id}", "/contacts/:id/notes", "/contacts?key={id}"] {
        assert_eq!(warnings(path), ["pipelines.p.to.path is sent as it is; for the value of `id`, write {{ id }}"]);
    }
    assert_eq!(warnings("/contacts/{{id}}:merge?at={{ at }}"), [""; 0]);
}
