//! Every field of OpenShift's own schema is honoured, or is reported as not supported.

use seatrial_check::{Checked, Options};
use seatrial_config::openshift::{self, Verdict};
use seatrial_config::shape::INSTALL_CONFIG;
use seatrial_config::{Code, Path, Step};
use serde_json::{Value, json};

/// Collects each leaf of the schema, with each of its enum values or else a sample value of its type.
fn leaves(schema: &Value, path: &Path, found: &mut Vec<(Path, Value)>) {
    let is_other_platform = |name: &str| path.last_key() == "platform" && !matches!(name, "gcp" | "ibmcloud");
    match (schema["type"].as_str(), schema["properties"].as_object(), schema["enum"].as_array()) {
        (Some("array"), ..) => leaves(&schema["items"], &path.index(0), found),
        (_, Some(fields), _) => fields.iter().for_each(|(name, inner)| match is_other_platform(name) {
            true => found.push((path.key(name), json!({}))),
            false => leaves(inner, &path.key(name), found),
        }),
        (.., Some(values)) => found.extend(values.iter().map(|value| (path.clone(), value.clone()))),
        (Some("boolean"), ..) => found.push((path.clone(), true.into())),
        (Some("integer"), ..) => found.push((path.clone(), 23.into())),
        (Some("object"), ..) => found.push((path.clone(), json!({}))),
        _ => found.push((path.clone(), "text".into())),
    }
}

#[test]
#[ignore = "needs OpenShift's schema; `make conformance` runs it"]
fn every_field_is_honoured_or_reported_as_not_supported() {
    let file =
        std::env::var("SHARED").expect("SHARED names the shared folder") + "/data/openshift/installconfigs.crd.yaml";
    let crd: Value = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
    let mut fields = Vec::new();
    leaves(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &Path::default(), &mut fields);
    assert!(fields.len() > 300);

    for (path, value) in fields {
        let wrap = |inner, step: &Step| if let Step::Key(key) = step { json!({key: inner}) } else { json!([inner]) };
        let mut file = path.0.iter().rev().fold(value.clone(), wrap);
        if file["platform"].is_null() {
            file["platform"][path.key_names().find(|name| *name == "ibmcloud").unwrap_or("gcp")] = json!({});
        }
        let document =
            Checked::text("a.yaml", file.to_string().into_bytes(), Options::default(), seatrial_platforms::REGISTRY)
                .document;
        let findings = document.findings();
        let is_a_typo = |code| matches!(code, Code::UnknownField | Code::MisplacedField | Code::WrongType);
        assert!(!findings.iter().any(|finding| is_a_typo(finding.code)), "{path}: {findings:#?}");

        let field = path.key_names().try_fold(&*INSTALL_CONFIG, |field, name| field.shape.field(name));
        let is_reported = findings.iter().any(|finding| finding.code == Code::Unsupported && !finding.help.is_empty());
        let is_what_we_do = match openshift::field(&path) {
            Some(Verdict::Unsupported { accepted, .. }) => value == "" || accepted.iter().any(|it| value == *it),
            Some(Verdict::Alias(_)) => true,
            _ => false,
        };
        assert!(field.is_some() || is_reported || is_what_we_do, "{path}: {value} is ignored");
    }
}
