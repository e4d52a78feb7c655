//! Extracts the error message, here called the complaint, from the output of a program that failed.

use std::sync::LazyLock;

use regex::Regex;
use seatrial_base::pattern;
use serde_json::Value;

/// This matches the errors of Go's flag packages, cobra, a panic and containerd.
static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)^(?:(?:Error|error|panic|containerd|Incorrect Usage)[:.] (.+)|((?:flag provided but|invalid (?:boolean )?value|unknown flag).+))$",
    )
});
/// This matches klog's errors, with a quoted or a many-lined `err`, or with none.
static KLOG: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?m)^[EF][0-9]{4} [^\]]*\] (?:.*? err=("(?:[^"\\]|\\.)*")|.*? err=<\n((?s:.*?))\n ?>|(.*))"#)
});
/// The kubelet prints its whole configuration after the reason.
static DUMP: LazyLock<Regex> = LazyLock::new(|| pattern(r", path: &?TypeMeta.*| \[recovered[^\]]*\]"));
static POSITION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[[0-9]+\]|\([0-9]+, [0-9]+\)|line [0-9]+|0x[0-9a-f]+"));

pub(crate) fn extract(output: &str) -> String {
    let plain = || PLAIN.captures(output)?.iter().skip(1).flatten().next().map(|it| it.as_str().to_owned());
    let json = || {
        let entries = output.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter_map(|entry| Some(entry["error"].as_str().or(entry["err"].as_str())?.to_owned())).next()
    };
    let klog = || {
        let last = KLOG.captures_iter(output).last()?;
        let unquoted =
            last.get(1).map(|it| serde_json::from_str(it.as_str()).unwrap_or_else(|_| it.as_str().to_owned()));
        unquoted.or_else(|| Some(last.get(2).or(last.get(3))?.as_str().to_owned()))
    };
    let last_line =
        || output.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it ended without a word").to_owned();
    let text = plain().or_else(json).or_else(klog).unwrap_or_else(last_line);
    DUMP.replace_all(&text.split_whitespace().collect::<Vec<_>>().join(" "), "").into()
}

/// Go joins several errors as `[a, b]`.
pub(crate) fn is_only_about(complaint: &str, word: &str) -> bool {
    complaint.contains(word) && !complaint.ends_with(']')
}

/// Whether two complaints say the same.
/// Go lists errors in no fixed order, and a position moves when a line is left out.
pub(crate) fn is_same(a: &str, b: &str) -> bool {
    let words = |text: &str| {
        let mut words: Vec<String> = POSITION
            .replace_all(text, "")
            .split(|c: char| !c.is_alphanumeric())
            .filter(|it| !it.is_empty())
            .map(Into::into)
            .collect();
        words.sort();
        words
    };
    words(a) == words(b)
}

/// Returns those errors of a list that are no longer in `rest`.
pub(crate) fn without(complaint: &str, rest: Option<&str>) -> String {
    let Some((_, list)) =
        complaint.strip_suffix(']').and_then(|it| it.split_once('[')).filter(|it| it.1.contains(", "))
    else {
        return complaint.into();
    };
    let gone: Vec<_> = list
        .split(", ")
        .filter(|part| !rest.is_some_and(|rest| rest.contains(part)) && !part.contains("/dev/null"))
        .collect();
    if gone.is_empty() { complaint.into() } else { gone.join(", ") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PIECES: &str =
        r#"(Error: |panic: |E0101 1\] |x err=|err=<\n|\n>|\{"error":|"|\\|\[|\]|, |\n|\r|\t|é|line 1|[a-z ]){0,16}"#;

    #[test]
    fn complaints_are_the_same_in_any_order_and_at_any_position() {
        assert!(is_same("[list[0]: too long, line 3: unknown]", "[line 4: unknown, list[1]: too long]"));
        assert!(!is_same("[a: too long, b: unknown]", "b: unknown"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn any_output_gives_one_line(output in PIECES, rest in PIECES) {
            let complaint = extract(&output);
            prop_assert!(!complaint.contains(['\n', '\r']), "{complaint:?}");
            prop_assert!(without(&complaint, Some(&rest)).len() <= complaint.len());
        }
    }
}
