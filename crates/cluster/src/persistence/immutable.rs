//! What cannot change once a cluster exists.

use std::collections::BTreeMap;

use seatrial_base::Version;
use seatrial_config::{Code, Finding, Path};
use seatrial_platforms::REGISTRY;
use seatrial_render::{Layout, Role};
use seatrial_spec::{Component, PlatformKind, Spec};
use serde::{Deserialize, Serialize};

use crate::Purpose;

/// The version is the one field that may change: it can be raised.
const VERSION: &str = "kubernetes.version";
const ENCRYPTION: &str = "kubernetes.apiServer.args.encryption-provider-config";

/// Values by their path in the file. Empty until the first apply.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ImmutableFields(BTreeMap<String, String>);

impl ImmutableFields {
    pub fn of(spec: &Spec) -> Self {
        if !spec.platform.has_nodes() {
            return Self::default();
        }
        let networking = &spec.networking;
        let list = |items: Vec<String>| items.join(", ");
        let pods = networking.cluster_network.iter().map(|it| format!("{} in subnets of /{}", it.cidr, it.host_prefix));
        // On the `ssh` platform the machine network may change, since it only picks the address of a new node.
        let machines = networking
            .machine_network
            .iter()
            .filter(|_| spec.platform.kind() != PlatformKind::Ssh)
            .map(|it| it.cidr.to_string());
        let own_encryption = spec.components[&Component::ApiServer].args.contains_key("encryption-provider-config");
        let values = [
            (VERSION, spec.version.to_string()),
            ("artifacts.source", spec.artifacts.source.to_string()),
            ("networking.networkType", networking.network_type.to_string()),
            ("networking.clusterNetwork", list(pods.collect())),
            ("networking.serviceNetwork", spec.service_network().to_string()),
            ("networking.machineNetwork", list(machines.collect())),
            (
                "networking.clusterNetworkMTU",
                networking.cluster_network_mtu.map_or("the node's".into(), |mtu| mtu.to_string()),
            ),
            // The keys in one encryption configuration cannot decrypt the Secrets written under the other.
            (ENCRYPTION, if own_encryption { "a file of yours" } else { "seatrial's own file" }.into()),
        ];
        Self(values.into_iter().map(|(path, value)| (path.into(), value)).chain(of_cloud(spec)).collect())
    }

    /// Records the cloud and network fields early, since a cloud's resources are created before the first apply.
    pub fn settle_cloud(&mut self, spec: &Spec) {
        self.0.extend(
            Self::of(spec).0.into_iter().filter(|(path, _)| path.starts_with("networking.")).chain(of_cloud(spec)),
        );
    }

    /// The Kubernetes version that was last applied, perhaps only in part. It is stored here because it cannot be
    /// lowered.
    pub fn target_version(&self) -> Option<Version> {
        self.0.get(VERSION)?.parse().ok()
    }

    pub fn violations(&self, spec: &Spec, purpose: Purpose) -> Vec<Finding> {
        let now = Self::of(spec);
        let changed =
            self.0.iter().filter(|(path, was)| *path != VERSION && now.0.get(*path).is_some_and(|is| is != *was));
        let newer = self.target_version().filter(|was| was.minor > spec.version.minor && purpose != Purpose::Restore);
        let downgrade = newer.map(|was| {
            let message = format!("the cluster has run {was}, and Kubernetes cannot go back to an earlier minor");
            let help = "change it back; to undo an upgrade, `seatrial restore` the backup that was taken before it";
            Finding::error(Code::CannotChange, &Path::of(VERSION), message, help)
        });
        changed.map(|(path, was)| cannot_change(&Path::of(path), was)).chain(downgrade).collect()
    }
}

/// The immutable fields of a cloud cluster, such as its region and the resources that it borrows.
fn of_cloud(spec: &Spec) -> Vec<(String, String)> {
    let Some(cloud) = spec.cloud() else { return Vec::new() };
    let platform = cloud.kind().name();
    let settings = serde_json::to_value(&cloud.vendor).unwrap_or_default();
    let shown = |value: &serde_json::Value| {
        if value.is_null() || value.as_array().is_some_and(Vec::is_empty) { "none".into() } else { value.to_string() }
    };
    let keys = REGISTRY.cloud(cloud.kind()).profile().immutable_fields;
    let own = keys.iter().map(|key| (format!("platform.{platform}.{key}"), shown(&settings[platform][key])));
    let publish = if cloud.is_public { "External" } else { "Internal" };
    own.chain([("publish".into(), publish.into()), ("controlPlane.architecture".into(), cloud.arch.to_string())])
        .collect()
}

pub(crate) fn cannot_change(path: &Path, was: &str) -> Finding {
    let message = format!("`{}` cannot change: the cluster was made with {was}", path.last_key());
    let section = path.prefix(if path.starts_with(&Path::of("networking")) { 1 } else { path.0.len() });
    let help =
        "change it back; for a second cluster with this value, put only install-config.yaml into an empty folder";
    Finding::error(Code::CannotChange, path, message, help).given(&section)
}

/// Finds the layout changes that are impossible. `is_bootstrapped` says whether etcd has ever had a quorum.
pub(crate) fn layout_violations(
    spec: &Spec,
    before: &Layout,
    now: &Layout,
    is_bootstrapped: bool,
    purpose: Purpose,
) -> Vec<Finding> {
    let machines = spec.pools.iter().flat_map(|pool| &pool.machines);
    let mut findings = Vec::new();
    for (machine, node) in machines.zip(&now.0) {
        if let Some(old) = before.node(&node.name).filter(|old| old.role != node.role || old.arch != node.arch) {
            let message = format!(
                "the node `{}` was made as an {} {}, and cannot become anything else",
                old.name,
                old.arch,
                old.role.name()
            );
            findings.push(Finding::error(
                Code::CannotChange,
                &machine.path,
                message,
                "remove it, apply, and then add it again",
            ));
        }
        let moved = before.node(&node.name).filter(|old| old.role == Role::ControlPlane && old.address != node.address);
        if let Some(old) = moved.filter(|_| purpose != Purpose::Restore) {
            let message =
                format!("etcd knows the control plane `{}` at {}, and this is another host", old.name, old.address);
            findings.push(Finding::error(
                Code::CannotChange,
                &machine.path,
                message,
                "give the new host another `name`",
            ));
        }
    }
    let names = |layout: &Layout| {
        layout
            .0
            .iter()
            .filter(|it| it.role == Role::ControlPlane)
            .map(|it| it.name.clone())
            .collect::<std::collections::BTreeSet<_>>()
    };
    if !is_bootstrapped && !before.0.is_empty() && names(before) != names(now) {
        let message = "the control planes cannot change while the cluster is only half made";
        let help = "change them back and finish `create cluster` first, or run `destroy cluster`";
        findings.push(Finding::error(Code::CannotChange, &Path::of("controlPlane"), message, help));
    }
    findings
}
