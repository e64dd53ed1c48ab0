use super::*;
use crate::fuzz;
use proptest::prelude::*;

fn item() -> Value {
    json!({
        "ID": "orders-1",
        "Port": 80,
        "On": true,
        "Tags": ["blue", "v1"],
        "Meta": {"env": "prod", "a.b": ""},
        "Checks": [{"Status": "passing"}, {"Status": "warning"}],
    })
}

fn verdict(text: &str) -> Result<bool, String> {
    Filter::new(text, &item())?.admits(&item())
}

const TRUE: &[&str] = &[
    "ID == orders-1",
    "ID==`orders-1`",
    r#"ders in ID"#,
    r#"ID matches "^ord.*\\d$""#,
    r#"Port == "80""#,
    "On != false",
    r#""blue" in Tags"#,
    "Tags not contains BLUE",
    "Tags is not empty",
    "env in Meta",
    r#"Meta["a.b"] is empty"#,
    "Meta.absent != x",
    "Namespace == default",
    "Meta.Namespace != default",
    "Meta.absent is empty",
    "Checks.Status == warning",
    "Checks.Status != warning",
];

const FALSE: &[&str] = &[
    "ID == ORDERS-1",
    "ID not matches `1$`",
    "Port != 80",
    "blu in Tags",
    "prod in Meta",
    r#"Meta.absent == """#,
    "Meta.absent matches `.*`",
    "Checks.Status == critical",
];

#[test]
fn each_comparison_has_its_meaning() {
    TRUE.iter().for_each(|text| assert_eq!(verdict(text), Ok(true), "{text}"));
    FALSE.iter().for_each(|text| assert_eq!(verdict(text), Ok(false), "{text}"));
}

#[test]
fn a_bad_filter_is_refused_with_its_cause() {
    let many_patterns = ["ID matches a"; 17].join(" or ");
    for (text, words) in [
        ("Port ==", "expected a selector or a value, but the text ends"),
        ("Port = 80", r#"expected ==, !=, in, contains, matches or is, but found "= 80""#),
        ("Port == 80 AND On == true", "expected and, or, or the end"),
        ("(Port == 80", "expected )"),
        ("Port == 80 or Checks.State == x", r#""State" is not among [Status]"#),
        ("Port == eighty", r#""Port" is a number"#),
        ("Tags == blue", r#""Tags" is a list"#),
        (r#""ID" == x"#, "expected a selector"),
        ("ID matches `(`", "cannot use the pattern"),
        ("ID matches `(a{1000}){1000}`", "size limit"),
        (&many_patterns, "limit of 16"),
        (&"(".repeat(8000), "limit of 32 levels"),
        (&"not ".repeat(2000), "limit of 32 levels"),
        (&" ".repeat(8193), "the limit is 8192"),
    ] {
        let error = verdict(text).unwrap_err();
        assert!(error.contains(words), "{text}: {error}");
    }
}

#[test]
fn patterns_that_keep_the_server_busy_are_cut_short() {
    let item = json!({"ID": "a".repeat(4096)});
    let filter = Filter::new("ID matches `.{0,300}b`", &item).unwrap();
    let error = (0..100_000).find_map(|_| filter.admits(&item).err()).unwrap();
    assert!(error.contains("limit of 250ms"), "{error}");
}

/// Text, its verdict, and how tightly it binds: 0 for `or`, 1 for `and`, 2 for the rest.
fn any_expression() -> impl Strategy<Value = (String, bool, u8)> {
    let leaves = |all: &'static [&str], truth| {
        prop::sample::select(all).prop_map(move |text| (text.to_owned(), truth, 2))
    };
    let at_least = |(text, _, binding): &(String, bool, u8), needed| {
        if *binding < needed { format!("({text})") } else { text.clone() }
    };
    prop_oneof![leaves(TRUE, true), leaves(FALSE, false)].prop_recursive(4, 12, 2, move |inner| {
        (inner.clone(), inner, 0..3_u8).prop_map(move |(a, b, binding)| match binding {
            0 => (format!("{} or {}", a.0, b.0), a.1 || b.1, 0),
            1 => (format!("{}\nand {}", at_least(&a, 1), at_least(&b, 1)), a.1 && b.1, 1),
            _ => (format!("not {}", at_least(&a, 2)), !a.1, 2),
        })
    })
}

const TOKENS: &[&str] = &[
    "(",
    ")",
    "[",
    "]",
    ".",
    "\"",
    "`",
    "\\",
    "\\u",
    " not ",
    " and ",
    " or ",
    " in ",
    " is ",
    "==",
    "!=",
    " matches ",
    "empty",
    "Meta",
    "Checks",
    "Port",
    "{9}",
    "*",
    "é",
];

proptest! {
    #![proptest_config(fuzz::config())]

    #[test]
    fn not_binds_before_and_and_that_before_or((text, truth, _) in any_expression()) {
        prop_assert_eq!(verdict(&text), Ok(truth));
    }

    #[test]
    fn damaged_text_is_refused_or_has_an_opposite(text in fuzz::mutated(TRUE, TOKENS)) {
        match verdict(&text) {
            Ok(truth) => prop_assert_eq!(verdict(&format!("not ({text})")), Ok(!truth)),
            Err(error) => prop_assert!(!error.contains(char::is_control), "{error}"),
        }
    }
}
