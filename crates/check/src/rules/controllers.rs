//! Reports mistakes that etcd, kube-controller-manager, kube-proxy and containerd do not catch themselves.

use seatrial_base::one_of;
use seatrial_config::nearest::suggest;
use seatrial_config::{Code, Document, Finding};
use seatrial_spec::Component;

use super::section::Section;

const IPVS_SCHEDULERS: &[&str] =
    &["", "rr", "wrr", "lc", "wlc", "lblc", "lblcr", "dh", "sh", "sed", "nq", "mh", "fo", "ovf"];

/// Controllers that a new cluster needs, by their old and their present name.
const NEEDED_CONTROLLERS: &[[&str; 2]] = &[
    ["csrsigning", "certificatesigningrequest-signing-controller"],
    ["deployment", "deployment-controller"],
    ["endpointslice", "endpointslice-controller"],
    ["nodelifecycle", "node-lifecycle-controller"],
    ["replicaset", "replicaset-controller"],
    ["root-ca-cert-publisher", "root-ca-certificate-publisher-controller"],
    ["serviceaccount", "serviceaccount-controller"],
];

/// A kubelet reports every 10 seconds, and one late report must not evict its pods.
const SHORTEST_GRACE_SECONDS: f64 = 20.0;

pub(super) fn check(section: &Section<'_>, document: &mut Document) {
    match section.component {
        Component::Etcd => etcd(section, document),
        Component::ControllerManager => controller_manager(section, document),
        Component::KubeProxy => kube_proxy(section, document),
        _ => containerd(section, document),
    }
}

fn etcd(section: &Section<'_>, document: &mut Document) {
    if let Some(level) = section.flag("metrics").filter(|level| !matches!(*level, "basic" | "extensive")) {
        let message = format!("etcd would take `{level}` for `basic`");
        document.report(Finding::error(
            Code::NoEffect,
            &section.flag_path("metrics"),
            message,
            "write `basic` or `extensive`",
        ));
    }
}

fn controller_manager(section: &Section<'_>, document: &mut Document) {
    let breaks = |flag: &str, message: String, help: &str| {
        Finding::error(Code::BreaksCluster, &section.flag_path(flag), message, help)
    };
    for name in section.process.args.keys().filter(|name| name.starts_with("concurrent-")) {
        if section.flag(name).and_then(|value| value.parse::<i64>().ok()).is_some_and(|workers| workers < 1) {
            document.report(breaks(name, "the controller would run with no workers".into(), "write 1 or more"));
        }
    }
    let grace = "node-monitor-grace-period";
    let seconds = |text: &str| {
        (text.strip_suffix("ms").and_then(|it| it.parse::<f64>().ok()).map(|it| it / 1e3))
            .or(text.strip_suffix('s')?.parse().ok())
    };
    if section.flag(grace).and_then(seconds).is_some_and(|seconds| seconds < SHORTEST_GRACE_SECONDS) {
        let message = "healthy nodes would be taken for lost, as a kubelet reports only every 10 seconds";
        document.report(breaks(grace, message.into(), "write 20s or more"));
    }
    let items = section.flag_items("controllers");
    let listed =
        |names: &[&str; 2], sign: &str| names.iter().any(|name| items.contains(&format!("{sign}{name}").as_str()));
    let is_off = |names: &&[&str; 2]| listed(names, "-") || !(items.contains(&"*") || listed(names, ""));
    if let Some([_, name]) = NEEDED_CONTROLLERS.iter().find(is_off).filter(|_| !items.is_empty()) {
        let help = "start the list with `*`, and switch off only what the cluster can do without";
        document.report(breaks("controllers", format!("this switches off `{name}`, which the cluster needs"), help));
    }
}

fn kube_proxy(section: &Section<'_>, document: &mut Document) {
    let path = section.config_path();
    let mode = section.config["mode"].as_str().filter(|mode| !mode.is_empty()).unwrap_or("iptables");
    if let Some(name) = section.config["ipvs"]["scheduler"].as_str().filter(|name| !IPVS_SCHEDULERS.contains(name)) {
        let help = suggest(name, IPVS_SCHEDULERS.iter().copied(), format!("write {}", one_of(&IPVS_SCHEDULERS[1..])));
        document.report(Finding::error(
            Code::InvalidValue,
            &path.keys("ipvs.scheduler"),
            format!("IPVS has no scheduler `{name}`"),
            help,
        ));
    }
    // IPVS mode reads the masquerade settings of `iptables`.
    let is_unread =
        |key: &&str| *key != mode && !(*key == "iptables" && mode == "ipvs") && section.config.get(key).is_some();
    for key in ["iptables", "ipvs", "nftables"]
        .into_iter()
        .filter(is_unread)
        .filter(|_| matches!(mode, "iptables" | "ipvs" | "nftables"))
    {
        let message = format!("kube-proxy runs in `{mode}` mode, so it does not read `{key}`");
        let finding =
            Finding::error(Code::NoEffect, &path.key(key), message, format!("set `mode: {key}`, or remove it"));
        document.report(finding.at_key().given(&path.key("mode")).given(&path.key(key)));
    }
}

fn containerd(section: &Section<'_>, document: &mut Document) {
    for (path, value) in section.config_path().leaves(&section.config) {
        if value.is_null() || (value.is_u64() && !value.is_i64()) {
            let message = format!("containerd's configuration is TOML, which cannot hold `{value}`");
            document.report(Finding::error(Code::InvalidValue, &path, message, "change the value, or remove it"));
        }
    }
    let disabled = section.config["disabled_plugins"].as_array().into_iter().flatten();
    if disabled.filter_map(|name| name.as_str()).any(|name| name == "cri" || name.ends_with(".cri")) {
        let path = section.config_path().key("disabled_plugins");
        document.report(Finding::error(
            Code::BreaksCluster,
            &path,
            "the kubelet needs the CRI plugin",
            "take it off the list",
        ));
    }
}
