//! Pools' names, sizes, labels and taints.

use std::collections::HashMap;

use seatrial_config::model::PlatformKind;
use seatrial_config::syntax::{DNS_LABEL_RULE, is_dns_label, is_label_key, is_label_value};
use seatrial_config::{Code, Document, Finding, Path, PoolAt};

use crate::input::{Input, MAX_MACHINES};

const KEY_RULE: &str = "use at most 63 letters, digits, `-`, `_` and `.`, after an optional DNS name and `/`";
const VALUE_RULE: &str = "use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
const MANAGED_LABELS: &[&str] =
    &["kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch", "node-role.kubernetes.io/control-plane"];

/// A cloud instance's name adds the cluster's id, a zone, a serial and hyphens to the cluster and pool names.
const CLOUD_NAME_OVERHEAD: usize = "-xxxxxxxx--z-xxxxx".len();

pub(super) fn check(input: &Input, document: &mut Document) {
    if input.is_on(PlatformKind::Existing) {
        return;
    }
    let pools = input.pools();
    let mut names = HashMap::new();
    let mut machines = 0;
    for pool in &pools {
        let path = pool.path.key("name");
        name(input, pool, document);
        if let Some(first) = names.insert(pool.name(), path.clone()) {
            let message = format!("two pools are named `{}`", pool.name());
            document
                .report(Finding::error(Code::Conflict, &path, message, "give each a name of its own").given(&first));
        }
        let before = machines;
        machines += input.size(pool);
        if before <= MAX_MACHINES && machines > MAX_MACHINES {
            let (message, help) = ("the cluster has more than 10,000 machines", "Kubernetes is tested up to 5,000");
            document.report(Finding::error(Code::TooLarge, &size_path(input, pool), message, help));
        }
        labels(pool, document);
        taints(pool, document);
    }
    quorum(input, &pools[0], document);
    if pools[0].pool.max_unavailable.is_some_and(|most| most > 1) {
        let message = "control planes are upgraded one at a time, as etcd needs a quorum";
        document.report(Finding::error(Code::NoEffect, &pools[0].path.key("maxUnavailable"), message, "remove it"));
    }
}

/// The field that decides how many machines a pool has.
pub(super) fn size_path(input: &Input, pool: &PoolAt<'_>) -> Path {
    pool.path.keys(if input.is_on(PlatformKind::Ssh) { "platform.ssh.hosts" } else { "replicas" })
}

fn name(input: &Input, pool: &PoolAt<'_>, document: &mut Document) {
    let (name, path) = (pool.name(), pool.path.key("name"));
    let cluster = Path::of("metadata.name");
    let derived = match input.platform() {
        Some(PlatformKind::Cloud(_)) => input.config.metadata.name.len() + CLOUD_NAME_OVERHEAD + name.len(),
        Some(PlatformKind::Local) => format!("{name}-{}", input.size(pool).saturating_sub(1)).len(),
        Some(PlatformKind::Ssh | PlatformKind::Existing) | None => 0,
    };
    if !is_dns_label(name) {
        document.report(Finding::error(
            Code::InvalidName,
            &path,
            format!("`{name}` is not a valid pool name"),
            DNS_LABEL_RULE,
        ));
    } else if derived > 63 {
        let message =
            format!("the names of the machines of `{name}` would have {derived} characters, but 63 is the limit");
        let blames_cluster = !input.is_on(PlatformKind::Local) && input.config.metadata.name.len() > name.len();
        let (at, other) = if blames_cluster { (&cluster, &path) } else { (&path, &cluster) };
        let help = format!("shorten it by {}", seatrial_base::count(derived - 63, "character"));
        document.report(Finding::error(Code::InvalidName, at, message, help).given(other));
    }
}

fn quorum(input: &Input, control_plane: &PoolAt<'_>, document: &mut Document) {
    let (size, path) = (input.size(control_plane), size_path(input, control_plane));
    if size == 0 {
        let finding = Finding::error(Code::InvalidValue, &path, "a cluster needs a control plane", "write 1, 3 or 5");
        document.report(finding.given(&control_plane.path.key("platform")));
    } else if size % 2 == 0 {
        let message =
            format!("{size} control planes survive no more failures than {}, as etcd needs a quorum", size - 1);
        let finding = Finding::error(Code::EvenControlPlanes, &path, message, "use an odd number: 1, 3 or 5");
        document.report(finding.given(&path));
    }
}

fn labels(pool: &PoolAt<'_>, document: &mut Document) {
    for (key, value) in &pool.pool.labels {
        let path = pool.path.key("labels").key(key);
        if !is_label_key(key) {
            document.report(
                Finding::error(Code::InvalidName, &path, format!("`{key}` is not a label key"), KEY_RULE).at_key(),
            );
        } else if MANAGED_LABELS.contains(&key.as_str()) {
            let message = format!("the label `{key}` is set for each node by the kubelet or by seatrial");
            document.report(Finding::error(Code::ManagedSetting, &path, message, "use another key").at_key());
        }
        public_value(value, &path, document);
    }
}

fn taints(pool: &PoolAt<'_>, document: &mut Document) {
    let mut seen = HashMap::new();
    for (index, taint) in pool.pool.taints.iter().enumerate() {
        let path = pool.path.key("taints").index(index);
        let (key, key_path) = (&taint.key, path.key("key"));
        if !is_label_key(key) {
            document.report(Finding::error(
                Code::InvalidName,
                &key_path,
                format!("`{key}` is not a taint key"),
                KEY_RULE,
            ));
        } else if key.starts_with("node.kubernetes.io/") {
            let message = format!("Kubernetes sets and clears the taint `{key}` itself");
            document.report(Finding::error(Code::ManagedSetting, &key_path, message, "use another key"));
        } else if let Some(first) = seen.insert((key, taint.effect.to_string()), path.clone()) {
            let message = format!("the taint `{key}` with effect {} stands twice", taint.effect);
            document
                .report(Finding::error(Code::Conflict, &key_path, message, "remove one").given(&first).given(&path));
        }
        public_value(taint.value.as_deref().unwrap_or_default(), &path.key("value"), document);
    }
}

fn public_value(value: &str, path: &Path, document: &mut Document) {
    if !is_label_value(value) {
        document.report(Finding::error(
            Code::InvalidValue,
            path,
            format!("`{value}` is not a valid value"),
            VALUE_RULE,
        ));
    } else if document.is_referenced(path) {
        let message = "this secret would be shown to everyone who can list nodes";
        document.report(Finding::warning(
            Code::ExposedSecret,
            path,
            message,
            "write the value in the file if it is no secret",
        ));
    }
}
