//! What must hold for every cloud and driver in the registry, so a new one is tested as soon as it is listed.

use seatrial_check::{Checked, Options};
use seatrial_config::shape::INSTALL_CONFIG;
use seatrial_platforms::REGISTRY;
use seatrial_spec::{CloudKind, Driver, Spec};

fn spec_of(rest: &str) -> Spec {
    let text = format!("apiVersion: v1\nmetadata: {{name: demo}}\n{rest}\n");
    let checked = Checked::text("a.yaml", text.into_bytes(), Options::default(), REGISTRY);
    checked.spec().unwrap_or_else(|| panic!("{:?}", checked.document.findings()))
}

#[test]
fn a_profile_names_only_fields_that_its_section_has() {
    for kind in CloudKind::ALL {
        let section = INSTALL_CONFIG.shape.field("platform").unwrap().shape.field(kind.name()).unwrap();
        let profile = REGISTRY.cloud(*kind).profile();
        for name in profile.network_fields.iter().chain(profile.immutable_fields).chain(&profile.project_field) {
            assert!(section.shape.field(name).is_some(), "platform.{kind}.{name}");
        }
    }
}

#[test]
fn the_starters_answers_give_a_cluster_with_every_default() {
    for kind in CloudKind::ALL {
        let profile = REGISTRY.cloud(*kind).profile();
        let project = profile.project_field.map(|field| format!(", {field}: my-project")).unwrap_or_default();
        let spec = spec_of(&format!("platform: {{{kind}: {{region: {}{project}}}}}", profile.example_region));
        assert_eq!(spec.cloud().unwrap().kind(), *kind);
        assert_eq!(spec.storage.as_ref().unwrap().driver, profile.storage_driver);
        assert_ne!(spec.pools[0].hardware.as_ref().unwrap().instance_type(), "");
        // The immutable fields are looked up in this stored form.
        let stored = serde_json::to_value(&spec.cloud().unwrap().vendor).unwrap();
        assert_eq!(stored[kind.name()]["region"], profile.example_region);
    }
}

#[test]
fn a_drivers_defaults_are_values_that_it_takes() {
    for driver in Driver::ALL {
        let rules = REGISTRY.storage_driver(driver);
        let mut parameters = Default::default();
        assert!(rules.complete(&mut parameters, &Default::default()).is_empty(), "{driver:?}");
        for (key, value) in &parameters {
            assert!(rules.parameters().contains(&key.as_str()), "{driver:?} {key}");
            assert!(rules.choices(key).contains(&value.as_str()), "{driver:?} {key}");
        }
    }
}

#[test]
fn a_spec_does_not_print_its_pull_secret() {
    let spec = spec_of(
        r#"platform: {local: {}}
pullSecret: '{"auths": {"example.com": {"username": "me", "password": "hunter2"}}}'"#,
    );
    assert!(serde_json::to_string(&spec).unwrap().contains("hunter2"));
    assert!(!format!("{spec:?}").contains("hunter2"));
}

#[test]
fn gcps_default_class_has_a_disk_that_the_workers_can_attach() {
    let disk = |machine_type: &str| {
        let pool = format!("compute: [{{platform: {{gcp: {{type: {machine_type}}}}}}}]");
        let spec = spec_of(&format!("platform: {{gcp: {{projectID: my-project, region: us-central1}}}}\n{pool}"));
        spec.storage.unwrap().parameters["type"].clone()
    };
    assert_eq!([disk("a3-highgpu-8g"), disk("a3-ultragpu-8g")], ["pd-balanced", "hyperdisk-balanced"]);
}
