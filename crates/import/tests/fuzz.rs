//! No inventory, however mangled, makes the readers panic or hang.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use seatrial_base::ExitCode;

const SAMPLES: [(&str, &str); 2] = [
    (
        "hosts",
        "[OSEv3:children]\nmasters\nnodes\n[OSEv3:vars]\nansible_user = admin # note\n\
         osm_api_server_args={'event-ttl': ['2h'], \"v\": [2]}\n[masters]\nm[01:03].example.test:22\n\
         [nodes]\nn[a:c] openshift_node_labels=\"{'region': 'infra', 'on': True}\" ansible_port=22\n",
    ),
    (
        "hosts.yaml",
        "all:\n  vars: {ansible_user: admin}\n  children:\n    masters:\n      hosts:\n        m[1:3]: &a {ansible_port: 22}\n    nodes: {hosts: {n1: *a}}\n",
    ),
];
const PIECES: &[&str] = &[
    "",
    "[",
    "]",
    "{",
    "}",
    "(",
    ":",
    "=",
    ",",
    "'",
    "\"",
    "\\",
    "#",
    "\n",
    "\r",
    "\t",
    " ",
    "-",
    "é",
    "\u{feff}",
    "\0",
    "0",
    "99999999999999999999",
    "[9:1]",
    "[0:9:0]",
    "[nodes:children]\nnodes",
    "\\u12",
    "\\x",
    "{{ a }}",
    "*a",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_inventory_gives_a_file_or_a_message(
        (name, sample) in select(&SAMPLES[..]),
        edits in prop::collection::vec((any::<Index>(), select(PIECES), any::<bool>()), 0..4),
    ) {
        let mut characters: Vec<String> = sample.chars().map(Into::into).collect();
        for (at, piece, replaces) in &edits {
            let character = at.get_mut(&mut characters);
            *character = format!("{piece}{}", if *replaces { "" } else { character.as_str() });
        }
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), characters.concat()).unwrap();
        match seatrial_import::import(&folder.path().join(name)) {
            Ok(imported) => prop_assert!(imported.config.contains("apiVersion: v1")),
            Err(failure) => prop_assert!(!edits.is_empty() && failure.exit_code == ExitCode::Configuration, "{}", failure.message()),
        }
    }
}
