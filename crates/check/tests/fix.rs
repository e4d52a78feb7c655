//! `--fix` makes only the intended changes, however a file is written. A second YAML library verifies the result.

use proptest::prelude::*;
use proptest::sample::select;
use seatrial_check::{Checked, Options, fix};
use serde_json::Value;

/// Ways to write the value `WORD` in block style. `|` keeps its line end in the value, so no new word can fix it.
const BLOCK_STYLES: &[&str] = &[
    "WORD",
    "'WORD'",
    "\"WORD\"",
    "WORD # a WORD comment",
    "!!str WORD",
    "\n      WORD",
    ">-\n      WORD",
    "|-\n      WORD\n",
    ">- # a WORD comment\n      WORD\n    # another",
    "|\n      WORD",
];
const FLOW_STYLES: &[&str] = &["WORD", "'WORD'", "\"WORD\"", "WORD # a WORD comment\n     "];

#[derive(Clone, Debug)]
struct Taint {
    word: &'static str,
    style: &'static str,
    is_flow: bool,
    /// Another place that uses the effect through an alias.
    alias: Option<&'static str>,
}

fn taint() -> impl Strategy<Value = Taint> {
    let style = prop_oneof![3 => (select(BLOCK_STYLES), Just(false)), 1 => (select(FLOW_STYLES), Just(true))];
    let alias = select(&[None, None, Some("label"), Some("taint")]);
    (select(&["noschedule", "NoSchedul", "NoSchedule"]), style, alias)
        .prop_map(|(word, (style, is_flow), alias)| Taint { word, style, is_flow, alias })
}

impl Taint {
    fn can_be_fixed(&self) -> bool {
        self.alias != Some("label") && !self.style.starts_with("|\n")
    }

    fn written(&self, number: usize) -> String {
        let anchor = if self.alias.is_some() { format!("&e{number} ") } else { String::new() };
        let value = anchor + &self.style.replace("WORD", self.word);
        let mut text = match self.is_flow {
            true => format!("  - {{key: k{number}, effect: {value}}}\n"),
            false => format!("  - key: k{number}\n    effect: {value}\n"),
        };
        if self.alias == Some("taint") {
            text += &format!("  - {{key: twin{number}, effect: *e{number} }}\n");
        }
        text
    }
}

fn file(taints: &[Taint], keys: &[&str], is_merged: bool) -> String {
    let mut text =
        "# replica\napiVersion: v1\nmetadata: {name: a}\nplatform: {local: {}}\ncompute:\n- &pool\n  name: a\n"
            .to_owned();
    text.extend(keys.iter().map(|key| format!("  {key}: 2 # {key}\n")));
    text += "  taints:\n";
    text.extend(taints.iter().enumerate().map(|(number, taint)| taint.written(number)));
    text += "  labels:\n    plain: noschedule\n";
    let in_labels = taints.iter().enumerate().filter(|(_, taint)| taint.alias == Some("label"));
    text.extend(in_labels.map(|(number, _)| format!("    l{number}: *e{number}\n")));
    if is_merged {
        text += "- {<<: *pool, name: b}\n";
    }
    text
}

fn fixed(text: &str) -> String {
    let checked = Checked::text("install-config.yaml", text.into(), Options::default(), seatrial_platforms::REGISTRY);
    fix::fixed_files(&checked.document).pop().map_or(text.into(), |file| file.text)
}

fn data(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn comments(text: &str) -> Vec<&str> {
    text.split(['\r', '\n']).filter_map(|line| Some(line.split_once('#')?.1)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(400)
    })]

    #[test]
    fn every_safe_fix_is_made_and_nothing_else_changes(
        taints in prop::collection::vec(taint(), 1..4),
        keys in proptest::sample::subsequence(&["replica", "replcas", "replicas"], 0..=2),
        is_merged: bool,
        line_end in select(&["\n", "\r\n"]),
        start in select(&["", "\u{feff}", "---\n"]),
    ) {
        let save = |text: String| format!("{start}{text}").replace('\n', line_end);
        let before = save(file(&taints, &keys, is_merged));
        let after = fixed(&before);

        let mut corrected = taints;
        for taint in corrected.iter_mut().filter(|taint| taint.can_be_fixed()) {
            taint.word = "NoSchedule";
        }
        let fixed_keys = if keys.len() == 1 { vec!["replicas"] } else { keys };
        prop_assert_eq!(data(&after), data(&file(&corrected, &fixed_keys, is_merged)), "{}", after);
        prop_assert_eq!(comments(&after), comments(&before));
        let layout = |text: &str| text.replace(|c: char| c.is_ascii_alphabetic(), "");
        prop_assert_eq!(layout(&after), layout(&before));
        prop_assert_eq!(&fixed(&after), &after);
    }
}
