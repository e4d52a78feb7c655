//! Whatever else a chart renders, its valid objects are found.

use proptest::prelude::*;

const VALID: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: valid}\nspec: {containers: [{image: a/b}]}\n";
const PIECES: &str = r#"(kind: Pod|apiVersion: v1|metadata: |image: |- |&a |\*a|<<: |---|\.\.\.|\{|\}|\[|\]|\||"|'|#|\n|\r\n| |\t|é|~){0,24}"#;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn a_mangled_document_hides_no_other(before in PIECES, after in PIECES) {
        let found = seatrial_helm::manifests(&format!("{before}\n---\n{VALID}---\n{after}"));
        let valid: Vec<_> = found.iter().filter(|it| it.name == "valid").collect();
        prop_assert_eq!(valid.len(), 1);
        prop_assert_eq!((valid[0].text.as_str(), &valid[0].images[..]), (VALID, &["a/b".to_owned()][..]));
    }
}
