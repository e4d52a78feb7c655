//! Whatever else a chart renders, its sound objects are found.

use proptest::prelude::*;

const SOUND: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: sound}\nspec: {containers: [{image: a/b}]}\n";
const PIECES: &str = r#"(kind: Pod|apiVersion: v1|metadata: |image: |- |&a |\*a|<<: |---|\.\.\.|\{|\}|\[|\]|\||"|'|#|\n|\r\n| |\t|é|~){0,24}"#;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn a_mangled_document_hides_no_other(before in PIECES, after in PIECES) {
        let found = seatrial_helm::manifests(&format!("{before}\n---\n{SOUND}---\n{after}"));
        let sound: Vec<_> = found.iter().filter(|it| it.name == "sound").collect();
        prop_assert_eq!(sound.len(), 1);
        prop_assert_eq!((sound[0].text.as_str(), &sound[0].images[..]), (SOUND, &["a/b".to_owned()][..]));
    }
}
