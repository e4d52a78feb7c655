//! Properties that must hold for any input.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use seatrial_check::{Checked, Options, fix, report};

const SECRETS: [&str; 5] =
    ["bWFkZTp1cC12YWx1ZQ", "made-up-proxy-password", "made-up-token", "made-up-key-line", "made-up-file"];

const FILE: &str = r#"apiVersion: v1
metadata: {name: demo}
platform:
  local: {egress: true}
pullSecret: '{"auths": {"registry.example.test": {"auth": "bWFkZTp1cC12YWx1ZQ=="}}}'
proxy: {httpProxy: "http://user:made-up-proxy-password@proxy.example.test:3128"}
compute:
- &pool
  name: general
  replicas: 2
  labels: {tier: general}
  taints: [{key: a, value: b, effect: NoSchedule}]
- <<: *pool
  name: batch
networking:
  clusterNetwork: [{cidr: 10.64.0.0/16, hostPrefix: 24}]
kubernetes:
  version: 1.33.4
  apiServer:
    args: {v: 2, profiling: false}
    env: {GOGC: 80, VAULT_TOKEN: made-up-token, OTHER: {fromFile: secret}}
    files:
    - path: /etc/a.key
      content: |
        -----BEGIN PRIVATE KEY-----
        made-up-key-line
  kubelet:
    config: {maxPods: 60, evictionHard: {memory.available: 1Gi}}
"#;

const PIECES: &[&str] = &[
    "",
    " ",
    "\n",
    "\t",
    ":",
    ": ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "'",
    "\"",
    "#",
    "&a ",
    "*pool",
    "<<: ",
    "|",
    "!",
    "---\n",
    "é",
    "\u{feff}",
    "\r",
    "\0",
    "0",
    "-1",
    "99999999999999999999",
    "null",
    "no",
    "0.0.0.0/0",
    "{fromFile: secret}",
    "[]",
    "{}",
    "ssh",
    "gcp",
    "/",
];

fn check(text: &str) -> Checked {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("secret"), "made-up-file\n").unwrap();
    Checked::text(
        &folder.path().join("install-config.yaml").display().to_string(),
        text.into(),
        Options::default(),
        seatrial_platforms::REGISTRY,
    )
}

fn all_reports(checked: &Checked) -> String {
    let findings = report::findings(&checked.document);
    format!("{}{}{}", report::text(&findings, false), report::json(&findings), report::sarif(&findings))
}

/// Splits the file into words and single punctuation characters.
fn tokens() -> Vec<String> {
    let is_word = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    FILE.chars()
        .collect::<Vec<_>>()
        .chunk_by(|a, b| is_word(*a) && is_word(*b))
        .map(|word| word.iter().collect())
        .collect()
}

fn settings(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(settings(2000))]

    #[test]
    fn no_mutation_panics(edits in prop::collection::vec((any::<Index>(), select(PIECES), any::<bool>()), 1..4)) {
        let mut tokens = tokens();
        for (at, piece, replaces) in edits {
            let at = at.index(tokens.len());
            tokens[at] = if replaces { piece.into() } else { format!("{piece}{}", tokens[at]) };
        }
        let checked = check(&tokens.concat());
        all_reports(&checked);
        fix::fixed_files(&checked.document);
        checked.valid_part(&[]);
        prop_assert_eq!(checked.spec().is_some(), !checked.document.has_errors());
    }

    /// A typo may hit the punctuation around a secret, or any other part of the file.
    #[test]
    fn no_report_shows_a_secret(at: Index, piece in select(PIECES)) {
        let mut tokens = tokens();
        let at = at.index(tokens.len());
        // These tokens are the only sign that a value is secret, so they must stay intact.
        prop_assume!(!["VAULT_TOKEN", "PRIVATE", "KEY-----", "//user", "@", "fromFile"].contains(&tokens[at].as_str()));
        tokens[at] = piece.into();
        let reports = all_reports(&check(&tokens.concat()));
        prop_assert!(SECRETS.iter().all(|secret| !reports.contains(secret)), "{reports}");
    }
}

#[test]
fn a_secret_from_a_file_is_not_quoted_wherever_it_stands() {
    for value in ["demo", "general", "NoSchedule", "10.64.0.0/16", "1.33.4", "/etc/a.key", "1Gi", "true", "60"] {
        let checked = check(&FILE.replacen(value, "{fromFile: secret}", 1));
        assert!(!all_reports(&checked).contains("made-up-file"), "{value}");
    }
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let clean = check(FILE).spec().unwrap().digest();
    let as_data: serde_json::Value = serde_saphyr::from_str(FILE).unwrap();
    for variant in [
        FILE.replace('\n', "\r\n"),
        format!("\u{feff}{FILE}"),
        format!("# a comment\n\n---\n{FILE}---\n"),
        format!("%YAML 1.1\n---\n{FILE}...\n"),
        FILE.replace("\nnetworking:", "  \n\n# about networks\nnetworking:   # here"),
        FILE.replace("v: 2, profiling: false", "'v': \"2\", profiling: ['false']").replace("GOGC: 80", "GOGC: '80'"),
        FILE.replace("1.33.4", "v1.33.4")
            .replace("egress: true", "egress: True")
            .replace("replicas: 2", "replicas: '2'"),
        as_data.to_string(),
        format!("{as_data:#}").replace("  ", "\t"),
    ] {
        let checked = check(&variant);
        assert_eq!(
            checked.spec().map(|spec| spec.digest()),
            Some(clean.clone()),
            "{variant}\n{}",
            all_reports(&checked)
        );
    }
}
