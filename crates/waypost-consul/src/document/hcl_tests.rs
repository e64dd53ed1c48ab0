use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::parse;
use crate::fuzz;

fn read(text: &str) -> Json {
    serde_json::to_value(parse(text).unwrap()).unwrap()
}

#[test]
fn what_only_the_first_hcl_allows_is_read() {
    for (text, meaning) in [
        ("connect { sidecar_service {} }", json!({"connect": {"sidecar_service": {}}})),
        ("a = 1 b = true, c = 0x10,", json!({"a": 1, "b": true, "c": 16})),
        (r#"a = { b { "c d" = [1, 2,] } }"#, json!({"a": {"b": {"c d": [1, 2]}}})),
        (r#"a "b" c { d = -1.5 }"#, json!({"a": {"b": {"c": {"d": -1.5}}}})),
        (r#"a = "%{http_code} ${f("x")}""#, json!({"a": r#"%{http_code} ${f("x")}"#})),
        ("a = <<EOF\r\n x\r\nEOF\r\nb = <<-E\n   y\n  E", json!({"a": " x\n", "b": " y\n"})),
        ("# 1\r// 2\na /* 3\n */ = \"#\" // 4", json!({"a": "#"})),
        ("", json!({})),
    ] {
        assert_eq!(read(text), meaning, "{text}");
    }
}

#[test]
fn json_keeps_its_own_rules_for_strings() {
    assert_eq!(read(r#"{"a": "${ \/ \ud83d\ude00"}"#), json!({"a": "${ / 😀"}));
}

#[test]
fn a_slip_is_reported_on_its_line() {
    for (text, line, words) in [
        ("a {\n b = 1\n", 1, "this { is never closed"),
        ("a {}\n}", 2, "this } closes nothing"),
        ("\n\nttl = 10s", 3, r#"straight double quotes, but found "10s""#),
        ("a = “b”", 1, "straight double quotes"),
        ("port = 0080", 1, "0080 would be octal"),
        ("a {\n port 80\n b {}\n}", 2, r#"port: expected = or {, but found "80""#),
        ("a = \"b\nc = 1", 1, "no closing quote"),
        ("a = [\n\"b\"\n\"c\"]", 3, "expected a comma or ]"),
        ("\na = \"C:\\dir\"", 2, r"the escape \d is not valid"),
        ("\n/* a", 2, "never closed"),
        ("a = <<EOF\nb\n", 1, "no line ends this text"),
        ("{\"a\": 1}\n{}", 2, "expected the end of the file"),
    ] {
        let mistake = parse(text).unwrap_err();
        assert!(mistake.line == line && mistake.to_string().contains(words), "{text}: {mistake:?}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    for text in ["a {".repeat(100_000), "[".repeat(100_000), "a b {".repeat(17)] {
        assert!(parse(&text).unwrap_err().to_string().contains("limit of 32 levels"));
    }
}

fn any_object() -> impl Strategy<Value = Json> {
    let object =
        |values| prop::collection::btree_map(".{0,6}", values, 0..4).prop_map(|it| json!(it));
    let leaf = prop_oneof![
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        prop::collection::vec(any::<char>(), 0..8).prop_map(|it| String::from_iter(it).into()),
    ];
    let values = leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..4).prop_map(Json::from), object(inner)]
    });
    object(values.boxed())
}

/// The entries of an object in HCL, with `gap` between tokens.
fn as_hcl(value: &Json, gap: &str) -> String {
    let quote = |text: &str| json!(text).to_string().replace('$', r"\u0024");
    match value {
        Json::String(text) => quote(text),
        Json::Array(items) => {
            let items = items.iter().map(|item| as_hcl(item, gap) + gap + ",");
            format!("[{}]", items.collect::<String>())
        }
        Json::Object(entries) => {
            let sign = |value: &Json| if value.is_object() { "" } else { "=" };
            let entry =
                |(key, it): (&String, _)| [&quote(key), sign(it), &as_hcl(it, gap), ""].join(gap);
            format!("{{{}}}", entries.iter().map(entry).collect::<String>())
        }
        other => other.to_string(),
    }
}

proptest! {
    #![proptest_config(fuzz::config())]

    #[test]
    fn any_value_reads_back_from_json_and_from_hcl(
        value in any_object(),
        gap in prop::sample::select(&[" ", "\r\n", " /* } */ ", " # \"\n"]),
    ) {
        prop_assert_eq!(&read(&format!("{value:#}")), &value);
        let block = as_hcl(&value, gap);
        prop_assert_eq!(&read(&block[1..block.len() - 1]), &value);
    }
}
