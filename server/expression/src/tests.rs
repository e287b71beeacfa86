use super::*;

const ROW: &str = r#"{"id": 9007199254740993, "price": 19.99, "long": 12345678901234567890.123456789012345678,
    "name": "Ann \"A/B\"", "nothing": null, "dots": "..", "account": {"tier": "gold", "fee": 0.10}, "zip": "00501"}"#;

fn values(program: &Program) -> Vec<Value> {
    let row = from_json(ROW).unwrap();
    program.names().iter().map(|name| row.get_attr(name).unwrap()).collect()
}

fn shown(outcome: Result<String, Failure>) -> String {
    outcome.unwrap_or_else(|failure| match failure {
        Failure::Undefined => "undefined".to_owned(),
        Failure::Other(problem) => problem,
    })
}

#[test]
fn expressions_are_exact_and_know_null() {
    for (source, expected) in [
        ("id + 1", "Integer 9007199254740994"),
        ("id * id", "Decimal 81129638414606699710187514626049"),
        ("price * 100", "Decimal 1999.00"),
        ("(price * 100) | int", "Integer 1999"),
        ("price * 1.1", "Decimal 21.989"),
        ("(price * 1.1) | round(2)", "Decimal 21.99"),
        ("long + 1", "Decimal 12345678901234567891.123456789012345678"),
        ("-long", "Decimal -12345678901234567890.123456789012345678"),
        ("'x' ~ long", "Text x12345678901234567890.123456789012345678"),
        ("price / 3", "Decimal 6.66333333333333"),
        ("price // 3", "Decimal 6"),
        ("-price % 3", "Decimal 1.01"),
        ("price ** 2", "Decimal 399.6001"),
        ("price | float * 2", "Float 39.98"),
        ("[price, 1, nothing] | sum", "Decimal 20.99"),
        ("[price, 20, 3] | max", "Integer 20"),
        ("'%.1f' | format(price)", "Text 20.0"),
        ("long > 100 and price in [19.99] and price == 19.990 and price not in [1]", "Boolean true"),
        ("10 < price < 20", "Boolean true"),
        ("20 < price < 30", "Boolean false"),
        ("name ~ nothing", "Text Ann \"A/B\""),
        ("[zip, nothing, price] | join('-')", "Text 00501-19.99"),
        ("nothing | upper", "Null "),
        ("nothing + 1", "Null "),
        ("nothing.tier", "Null "),
        ("nothing > 1 or nothing <= 1", "Boolean false"),
        ("nothing.tier | default('free') | upper", "Text FREE"),
        ("account.missing | default(none)", "Null "),
        ("'big' if price > 100", "Null "),
        ("name | replace('A', 'O') | trim | split(' ') | first", "Text Onn"),
        (
            "{'b': account, 'a': [long]}",
            r#"Json {"b":{"tier":"gold","fee":0.10},"a":[12345678901234567890.123456789012345678]}"#,
        ),
        ("missing", "undefined"),
        ("missing > 1", "undefined"),
        ("account.missing", "undefined"),
        ("zip * 2", "`*` cannot take the text `00501` and a number"),
        ("zip > 2", "`>` cannot take the text `00501` and a number"),
        ("zip | int", "Integer 501"),
        ("name | int", "`Ann \"A/B\"` is not a number"),
        ("price / 0", "it divides by zero"),
        ("'1e999999999' | decimal", "a number has more digits than the limit of 2000"),
    ] {
        let program = Program::expression(source).unwrap();
        let cell = program.cell(values(&program)).map(|cell| format!("{:?} {}", cell.kind, cell.text));
        assert_eq!(shown(cell), expected, "{source}");
    }
}

fn computed(source: &str) -> String {
    let program = Program::expression(source).unwrap_or_else(|problem| panic!("{source} {problem}"));
    shown(program.cell(values(&program)).map(|cell| cell.text))
}

fn rendered(source: &str) -> String {
    let program = Program::template(source, Escape::Json).unwrap_or_else(|problem| panic!("{source} {problem}"));
    shown(program.render(values(&program)))
}

#[test]
fn constants_follow_the_rules_of_columns() {
    for (source, expected) in [
        ("100 * (1 + 0.14)", "114.00"),
        ("price * (1 + 0.14)", "22.7886"),
        ("0.1 + 0.2", "0.3"),
        ("0.1 + 0.2 == 0.3", "true"),
        ("price + 12345678901234567.89", "12345678901234587.88"),
        ("'a' ~ none", "a"),
        ("'a' ~ true ~ 1.50", "atrue1.5"),
        ("none + 1", ""),
        ("none < 1", "false"),
        ("1 / 3", "0.333333333333333"),
        ("2 ** -2", "0.25"),
        ("2 ** 130", "1361129467683753853853498429727072845824"),
        ("[-7 // 2, -7 % 2, 7 // -2, 7 % -2, 1e3, 1_000, 0x1f, 4 ** 0.5]", "[-4,1,-4,-1,1000.0,1000,31,2.0]"),
        ("[0.1234567890123456789, {'a': 0.10}] | tojson", r#"[0.1234567890123456789,{"a":0.1}]"#),
        ("price in [1, 19.99] and [1.0] == [1] and [price] < [20]", "true"),
        ("'5' * 2", "`*` cannot take the text `5` and a number"),
        ("'5' > 2", "`>` cannot take the text `5` and a number"),
        ("1 / 0", "it divides by zero"),
    ] {
        assert_eq!(computed(source), expected, "{source}");
    }
}

#[test]
fn filters_and_tests_know_decimals_null_and_their_options() {
    for (source, expected) in [
        ("[20, price, 3, 2.5] | sort", "[2.5,3,19.99,20]"),
        ("[['a', [20]], ['a', [price]]] | sort | map('last')", "[[19.99],[20]]"),
        ("'banana' | list | map('upper') | sort | unique | reverse | join", "NBA"),
        ("[{'a': 'y'}, {'a': 'x'}] | groupby('a') | map(attribute='grouper') | join", "xy"),
        ("[1, 1.0, 2] | unique", "[1,2]"),
        ("[{'a': 10}, {'a': 9.5}] | sort(attribute='a') | map(attribute='a')", "[9.5,10]"),
        ("[{'a': 1}, {'a': 1.0}] | groupby('a') | map(attribute='list') | map('length')", "[2]"),
        ("[20, price, 3] | select('greaterthan', 5) | reject('in', [20.0])", "[19.99]"),
        ("['a', nothing] | map('upper')", r#"["A",null]"#),
        ("[account, account] | sum(attribute='fee', start=1)", "1.20"),
        ("([{'a': 1, 'b': 'x'}, {'a': 1.5, 'b': 'y'}] | max(attribute='a')).b", "y"),
        ("[account, account] | join('/', attribute='tier')", "gold/gold"),
        ("[price | round(1, 'floor'), price | round(precision=1), 2.5 | round]", "[19.9,20.0,3]"),
        ("[name | int(0), 'ff' | int(base=16), nothing | float]", "[0,255,null]"),
        ("price | round(digits=1)", "unknown keyword argument `digits`"),
        ("[4.0 is even, 7.5 is divisibleby 2.5, price is number, zip is startingwith '0']", "[true,true,true,true]"),
        (
            "[zip[1:], zip[-1], zip[::-2], zip[3:0:-1], [1, 2, 3][:-1], nothing[:2]]",
            r#"["0501","1","150","050",[1,2],null]"#,
        ),
        ("['-' * 3, [0] * 2, [1] + [2], 'a' + 'b' 'c', (1, 2).1]", r#"["---",[0,0],[1,2],"abc",2]"#),
        (r"'\u00e9\ud83d\ude00\x41\101\'\d'", "é😀AA'\\d"),
        ("zip ~ (' x' if false)", "00501"),
        ("nothing or dict(account, a=1) | items | last", r#"["a",1]"#),
        ("'%s-%s' | format(*[1, 2])", "1-2"),
        ("missing is defined or account.missing is defined", "false"),
        ("missing is not none", "undefined"),
    ] {
        assert_eq!(computed(source), expected, "{source}");
    }
}

#[test]
fn templates_have_jinjas_tags() {
    for (source, expected) in [
        ("{% if nothing %}a{% elif price > 1 %}b{% else %}c{% endif %}\n", "b"),
        (
            "{% for a in [1, 2, 3] if a > 1 %}{{ a }}/{{ loop.length }}{{ ',' | safe if not loop.last }}{% endfor %}",
            "2/2,3/2",
        ),
        ("{% for a in nothing %}a{% else %}none{% endfor %}", "none"),
        ("{% for key, value in account | items %}{{ key }}:{{ value }} {% endfor %}", r#""tier":"gold" "fee":0.10 "#),
        ("{% for a in [1, 1, 2] %}{{ loop.cycle(7, 8) }}{{ 0 if loop.changed(a) }}{% endfor %}", "70870"),
        ("{% for a in [1, [2, [3]]] recursive %}{{ loop.depth if a is number else loop(a) }}{% endfor %}", "123"),
        (
            "{% set a = 1 %}{% for b in [2] %}{% set a = b %}{% endfor %}{% with a = 3 %}{{ a }}{% endwith %}{{ a }}",
            "31",
        ),
        (
            "{% set n = namespace(sum=0) %}{% for a in [0.1, 0.2] %}{% set n.sum = n.sum + a %}{% endfor %}{{ n.sum }}",
            "0.3",
        ),
        ("{% set a, b = 1, 2 %}{% set both %}[{{ a }}, {{ name }}]{% endset %}{{ both }}", r#"[1, "Ann \"A/B\""]"#),
        ("{% filter upper %}[{{ account.tier }}]{% endfilter %}", r#"["GOLD"]"#),
        (" a {{- 1 -}} b {#- c -#} {% raw %}{{ d }}{% endraw %} {{ {'a': {'b': 1}}}}", r#" a1b{{ d }} {"a":{"b":1}}"#),
    ] {
        assert_eq!(rendered(source), expected, "{source}");
    }
}

#[test]
fn no_value_grows_without_bound() {
    let (deep, large, slow) = ("nested deeper than the limit", "larger than the limit", "more than the limit");
    let grown = |start: &str, next: &str| {
        let each = format!("{{% for i in range(99999) %}}{{% set ns.a = {next} %}}{{% endfor %}}");
        format!("{{% set ns = namespace(a={start}) %}}{each}1")
    };
    let with_big = |rest: &str| format!("{{% set big = 'x' * 20000000 %}}{rest}");
    for (source, expected) in [
        (grown("[]", "[ns.a]"), deep),
        (grown("[]", "{'a': ns.a}"), deep),
        (grown("[]", "ns"), deep),
        (grown("[]", "namespace(a=ns.a)"), deep),
        (grown("[1]", "ns.a | batch(1)"), deep),
        (grown("[1]", "ns.a | zip([1])"), deep),
        (grown("'xxxx'", "[ns.a, ns.a]"), large),
        (grown("'x'", "ns.a ~ ns.a"), large),
        (grown("['x' * 9999]", "ns.a + ns.a"), large),
        (grown("['x' * 9999]", "ns.a | chain(ns.a)"), large),
        (grown("'x' * 9999", "ns.a | replace('x', ns.a)"), "the limit"),
        (grown("3", "ns.a * ns.a"), "more digits than the limit"),
        ("{% set a = [] %}".to_owned() + &"{% set a = [[[[a]]]] %}".repeat(2_000), deep),
        ("{% for a in [1] recursive %}{{ loop([a]) }}{% endfor %}".to_owned(), "too deep"),
        (format!("{{% for a in [1] recursive %}}{{{{ loop([a]){} }}}}{{% endfor %}}", "|trim".repeat(140)), "too deep"),
        ("{{ 'a' | map(*(['map'] * 1000)) }}".to_owned(), "too many arguments"),
        ("{{ 'x' * 99999999999 }}".to_owned(), large),
        ("{{ '%999999999999s' | format(1) }}".to_owned(), ""),
        ("{{ [1] | batch(999999999999, 0) }}".to_owned(), slow),
        (with_big("{{ ('%(a)s' * 9999) | format(a=big) }}"), slow),
        (with_big("{{ big | split('x') | length }}"), slow),
        (with_big("{{ big | safe }}{{ big | safe }}"), large),
        (with_big(&"{% set a = big ~ 1 %}".repeat(100)), slow),
    ] {
        let program = Program::template(&source, Escape::Json).unwrap();
        let Err(Failure::Other(problem)) = program.render(values(&program)) else { panic!("{source} gave a result") };
        assert!(problem.contains(expected), "{source}: {problem}");
    }
}

#[test]
fn a_loop_over_a_large_batch_fits() {
    let each = "{% for row in rows %}{% if rows | length > 1 %}{{ {'id': row.id, 'sum': row.price * 1.1} }}{% endif %}{% endfor %}";
    let program = Program::template(each, Escape::Json).unwrap();
    let rows = from_json(&format!("[{}]", [r#"{"id": 1, "price": 2.5}"#; 50_000].join(","))).unwrap();
    let values = program.names().iter().map(|name| if name == "rows" { rows.clone() } else { Value::UNDEFINED });
    assert!(shown(program.render(values.collect())) == r#"{"id":1,"sum":2.75}"#.repeat(50_000));
}

#[test]
fn no_jumble_of_tokens_panics() {
    let words = "{{ }} {% %} {# #} - + * ** / // % ~ | . , : ( ) [ ] { } = == < ' \" \\ é 0 1. 0x 1e 9223372036854775807 \
                 price name account nothing none if else for in is not set raw endraw endfor endif round sort odd";
    let words = Vec::from_iter(words.split(' '));
    for seed in 0..20_000 {
        let mut luck = fastrand::Rng::with_seed(seed);
        let source = String::from_iter(
            (0..luck.usize(1..9)).flat_map(|_| [words[luck.usize(..words.len())], if luck.bool() { " " } else { "" }]),
        );
        for program in [Program::expression(&source), Program::template(&source, Escape::Path)].into_iter().flatten() {
            if let Err(Failure::Other(problem)) = program.render(values(&program)) {
                assert!(!problem.is_empty(), "{source}");
            }
        }
    }
}

#[test]
fn values_in_templates_stay_values() {
    let streaming = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for (escape, source, expected) in [
        (Escape::Path, "/a/{{ name }}?n={{ nothing }}&d={{ dots }}", "/a/Ann%20%22A%2FB%22?n=&d=.."),
        (Escape::Path, "/a/{{ dots }}/b", "`..` cannot be a part of a path"),
        (Escape::Path, "/{{ ('a/' ~ dots ~ '/b') | safe }}", "`..` cannot be a part of a path"),
        (Escape::Path, "/a/{{ nothing }}", "a value is NULL or empty, which would leave out a part of the path"),
        (Escape::Json, r#"[{{ name }}, {{ id }}, {{ nothing }}]"#, r#"["Ann \"A/B\"", 9007199254740993, null]"#),
        (Escape::Json, r#""\" {{ name }} {{ price }}{{ nothing }}""#, r#""\" Ann \"A/B\" 19.99""#),
        (Escape::Json, "{{ account | tojson }}", r#"{"tier":"gold","fee":0.10}"#),
        (Escape::Json, "{{ missing }}", "undefined"),
        (Escape::Json, streaming, "it takes more than the limit of 5000000 operations"),
    ] {
        let program = Program::template(source, escape).unwrap();
        assert_eq!(shown(program.render(values(&program))), expected, "{source}");
    }
}

#[test]
fn what_cannot_be_compiled_is_refused() {
    for source in ["a +", "{{ a }}", "a | uper", "a is nul", "a = 1"] {
        assert!(Program::expression(source).is_err(), "{source}");
    }
}

#[test]
fn no_length_or_depth_overflows_the_stack() {
    for size in [10, 30, 70, 99, 140, 290, 2_000] {
        let chains = ["a+", "-", "not ", "a if a else ", "a|abs or ", "a.a"].map(|link| link.repeat(size) + "a");
        let nested =
            [("(", ")"), ("[", "]"), ("f(1,", ")")].map(|(open, close)| open.repeat(size) + "a" + &close.repeat(size));
        for source in chains.iter().chain(&nested) {
            let ran =
                Program::expression(source).map(|program| program.cell(vec![Value::from(1); program.names().len()]));
            assert!(ran.is_ok() || size > 30, "{source}");
        }
        let blocks = "{% if a %}".repeat(size) + &"{% endif %}".repeat(size);
        for source in [blocks, format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(size))] {
            assert!(Program::template(&source, Escape::Json).is_ok() || size > 30, "{source}");
        }
    }
    assert!(Program::expression(&format!("a in [{}]", "'code', ".repeat(5_000))).is_ok());
}

#[test]
fn dates_are_right_at_month_ends_and_when_clocks_change() {
    let berlin = "'2026-03-29T10:00:00Z' | in_zone('Europe/Berlin')";
    for (source, expected) in [
        ("'2026-03-01' | shift('-1d')", "Date 2026-02-28"),
        ("'2024-03-31' | shift('-1mo')", "Date 2024-02-29"),
        ("'2024-02-29' | shift('1y')", "Date 2025-02-28"),
        ("'2026-03-15' | start_of('month') | shift('1mo') | shift('-1d')", "Date 2026-03-31"),
        ("'2026-01-01' | shift('-1w 2d')", "Date 2025-12-23"),
        ("'2026-01-01' | shift('-90m')", "Timestamp 2025-12-31 22:30:00"),
        ("'2027-01-01' | start_of('week')", "Date 2026-12-28"),
        ("'Aug 31, 2026 1:05pm' | start_of('quarter')", "Timestamp 2026-07-01 00:00:00"),
        (&format!("{berlin} | shift('-1d') | string"), "Text 2026-03-28T12:00:00+01:00"),
        (&format!("{berlin} | shift('-24h') | strftime('%d.%m. %H:%M %Z')"), "Text 28.03. 11:00 CET"),
        (&format!("{berlin} | start_of('day')"), "Timestamptz 2026-03-28 23:00:00+00:00"),
        (
            "'2026-10-25T01:30:00Z' | in_zone('Europe/Berlin') | start_of('hour')",
            "Timestamptz 2026-10-25 01:00:00+00:00",
        ),
        ("'2026-09-06' | in_zone('America/Santiago') ~ ''", "Text 2026-09-06T01:00:00-03:00"),
        ("'2026-01-31' | strftime('%Y%m%d')", "Text 20260131"),
        ("'2026-01-31' | shift('1d') == '2026-02-01'", "Boolean true"),
        ("['2026-01-31'] | map('shift', '1d') | list", r#"Json ["2026-02-01"]"#),
        ("nothing | shift('1d')", "Null "),
        ("zip | shift('1d')", "`00501` is no date or time"),
        (
            "'03/04/2026' | shift('1d')",
            "`03/04/2026` may have its day or its month first; give its column a type in `types`",
        ),
        ("'9999-12-31' | shift('1d')", "the date would be outside the years -9999 to 9999"),
    ] {
        let program = Program::expression(source).unwrap();
        let cell = program.cell(values(&program)).map(|cell| format!("{:?} {}", cell.kind, cell.text));
        assert_eq!(shown(cell), expected, "{source}");
    }
    let kept = format!("{{% set noon = {berlin} %}}{{{{ noon | shift('-1d') }}}}");
    assert_eq!(
        shown(Program::template(&kept, Escape::Json).unwrap().render(vec![Value::UNDEFINED])),
        "\"2026-03-28T12:00:00+01:00\""
    );
    for wrong in [
        "shift('1x')",
        "shift('1M')",
        "shift('d')",
        "shift('1')",
        "shift(1)",
        "shift()",
        "start_of('eon')",
        "in_zone('Mars')",
        "strftime('%!')",
    ] {
        assert!(Program::expression(&format!("day | {wrong}")).is_err(), "{wrong}");
    }
}

#[test]
fn a_value_in_a_files_name_stays_inside_the_folder_and_is_no_pattern() {
    let name = |value: &str, escape| Program::template("{{ v }}.csv", escape).unwrap().render(vec![value.into()]).ok();
    assert_eq!(name("2026/01/31", Escape::File).unwrap(), "2026/01/31.csv");
    assert_eq!(name("a*", Escape::Glob).unwrap(), "a[*].csv");
    for leaves in ["../x", "/etc/x", "a/../../x", "..\\x", "", "a\nb"] {
        assert_eq!(name(leaves, Escape::File), None, "{leaves}");
    }
}
