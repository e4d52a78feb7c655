use proptest::prelude::*;
use seatrial_check::{Checked, Options};
use seatrial_spec::{Component, Spec, managed};

use seatrial_render::{Blueprint, Facts, Identity, Layout, NodeUnit, yaml};
use serde_json::{Value, json};

fn spec(rest: &str) -> Spec {
    let text = format!("apiVersion: v1\nmetadata: {{name: a}}\nplatform: {{local: {{}}}}\n{rest}");
    Checked::text("a.yaml", text.into_bytes(), Options::default(), seatrial_platforms::REGISTRY).spec().unwrap()
}

fn units(rest: &str, facts: &Facts) -> Vec<NodeUnit> {
    let blueprint = Blueprint::provisional(spec(rest)).unwrap();
    blueprint.units(&blueprint.layout.0[0], facts)
}

fn shown(units: &[NodeUnit]) -> String {
    units.iter().flat_map(|service| &service.files).filter_map(|file| file.shown.as_deref()).collect()
}

/// A flag that seatrial sets is either refused in the file, or known to be safe to replace.
#[test]
fn check_knows_every_flag_and_path_that_is_rendered() {
    let replaceable = "allow-privileged authentication-config authorization-mode bind-address cluster-name \
        enable-admission-plugins encryption-provider-config flex-volume-plugin-dir kube-api-burst kube-api-qps \
        kubelet-preferred-address-types profiling service-account-issuer shutdown-watch-termination-grace-period";
    let units = units("kubernetes: {featureGates: {A: true}}\npullSecret: '{\"auths\": {}}'", &Facts::default());
    for component in Component::ALL {
        let service = units.iter().find(|service| service.name == component.unit()).unwrap();
        for flag in service.process.as_ref().unwrap().args.iter().map(|arg| arg[2..].split('=').next().unwrap()) {
            assert!(
                managed::flag(component, flag).is_some() || replaceable.split(' ').any(|it| it == flag),
                "{} {flag}",
                service.name
            );
        }
    }
    for service in &units {
        for path in service.files.iter().map(|file| &file.path).chain(service.artifacts.iter().map(|(_, path)| path)) {
            assert!(managed::is_path(path), "{path}");
        }
    }
}

#[test]
fn a_containers_settings_never_reach_an_ordinary_host() {
    let special = [
        "failSwapOn",
        "maxPerCore",
        "restrict_oom_score_adj = true",
        "imageGCHighThresholdPercent",
        "disable_apparmor",
    ];
    let ordinary = shown(&units("", &Facts::default()));
    let container = shown(&units("", &Facts { container: true, can_lower_oom_score: false, ..Facts::default() }));
    assert!(special.iter().all(|setting| container.contains(setting) && !ordinary.contains(setting)));
}

#[test]
fn a_users_setting_adds_to_the_protections_and_does_not_replace_them() {
    let rest = "kubernetes:\n  kubelet: {config: {evictionHard: {memory.available: 1Gi}}}
  apiServer: {args: {enable-admission-plugins: A, oidc-client-id: b, oidc-issuer-url: c}}";
    let text = shown(&units(rest, &Facts::default()));
    for kept in
        ["memory.available: 1Gi", "nodefs.available: 10%", "plugins=NodeRestriction", "plugins=A", "path: /readyz"]
    {
        assert!(text.contains(kept), "{kept} is not in {text}");
    }
}

#[test]
fn nodes_keep_their_addresses_and_subnets_and_a_leaving_one_its_own() {
    let first = Layout::provisional(&spec("compute: [{name: a, replicas: 2}, {name: b, replicas: 1}]")).unwrap();
    let second =
        Layout::plan(&spec("compute: [{name: c, replicas: 1}, {name: b, replicas: 1}]"), &first, Identity::from_file)
            .unwrap();
    assert_eq!(second.node("b-0"), first.node("b-0"));
    let new = second.node("c-0").unwrap();
    assert!(first.0.iter().all(|old| old.address != new.address && old.pod_subnet != new.pod_subnet));
}

#[test]
fn a_certificate_is_replaced_only_for_a_new_name_or_on_demand() {
    let mut blueprint = Blueprint::provisional(spec("")).unwrap();
    let identities = |blueprint: &mut Blueprint| {
        blueprint.keys.provide(&blueprint.spec, &blueprint.layout).unwrap();
        let files = blueprint.units(&blueprint.layout.0[0], &Facts::default()).into_iter().flat_map(|it| it.files);
        files.filter_map(|file| Some((file.path, file.identity?))).collect::<Vec<_>>()
    };
    let before = identities(&mut blueprint);
    blueprint.spec = spec("baseDomain: example.test");
    let changed: Vec<_> =
        identities(&mut blueprint).into_iter().filter(|it| !before.contains(it)).map(|it| it.0).collect();
    assert_eq!(changed, ["/etc/kubernetes/pki/apiserver.crt", "/etc/kubernetes/pki/apiserver.key"]);
    blueprint.keys.renew_all();
    assert!(identities(&mut blueprint).iter().all(|it| !before.contains(it)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn text_written_as_yaml_stays_text(text in "(no|on|y|0123|1e3|0x1f|1_000|~|<<|[ -~\n\té]{0,12})") {
        let value = json!({text.clone(): [text]});
        prop_assert_eq!(serde_saphyr::from_str::<Value>(&yaml(&value)).unwrap(), value);
    }
}
