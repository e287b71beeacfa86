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

#[test]
fn values_in_templates_stay_values() {
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for (escape, source, expected) in [
        (Escape::Path, "/a/{{ name }}?n={{ nothing }}&d={{ dots }}", "/a/Ann%20%22A%2FB%22?n=&d=.."),
        (Escape::Path, "/a/{{ dots }}/b", "`..` cannot be a part of a path"),
        (Escape::Path, "/{{ ('a/' ~ dots ~ '/b') | safe }}", "`..` cannot be a part of a path"),
        (Escape::Path, "/a/{{ nothing }}", "a value is NULL or empty, which would leave out a part of the path"),
        (Escape::Json, r#"[{{ name }}, {{ id }}, {{ nothing }}]"#, r#"["Ann \"A/B\"", 9007199254740993, null]"#),
        (Escape::Json, r#""\" {{ name }} {{ price }}{{ nothing }}""#, r#""\" Ann \"A/B\" 19.99""#),
        (Escape::Json, "{{ account | tojson }}", r#"{"tier":"gold","fee":0.10}"#),
        (Escape::Json, "{{ missing }}", "undefined"),
        (Escape::Json, endless, "it takes more than the limit of 5000000 operations"),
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
            assert!(Program::expression(source).is_ok() || size > 30, "{source}");
        }
        let blocks = "{% if a %}".repeat(size) + &"{% endif %}".repeat(size);
        for source in [blocks, format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(size))] {
            assert!(Program::template(&source, Escape::Json).is_ok() || size > 30, "{source}");
        }
    }
    assert!(Program::expression(&format!("a in [{}]", "'code', ".repeat(5_000))).is_ok());
}
