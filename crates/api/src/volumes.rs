//! Infers from a PersistentVolume's spec where its data is kept.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume};
use kube::api::ObjectMeta;

/// These drivers keep their data in a cloud's or a hypervisor's storage. Any other driver may use the nodes' disks.
const EXTERNAL_DRIVERS: [&str; 11] = [
    "cinder.csi.openstack.org",
    "csi.vsphere.vmware.com",
    "disk.csi.azure.com",
    "ebs.csi.aws.com",
    "efs.csi.aws.com",
    "file.csi.azure.com",
    "filestore.csi.storage.gke.io",
    "gcsfuse.csi.storage.gke.io",
    "pd.csi.storage.gke.io",
    "vpc.block.csi.ibm.io",
    "vpc.file.csi.ibm.io",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// The data is at this path on a node's own disk.
    Path(String),
    /// The data may be on the nodes. The field is the CSI driver's name, if there is one.
    Unknown(Option<String>),
    External,
}

pub fn location(volume: &PersistentVolume) -> Location {
    let Some(spec) = &volume.spec else { return Location::Unknown(None) };
    if let Some(source) = &spec.host_path {
        return Location::Path(source.path.clone());
    }
    if let Some(source) = &spec.local {
        return Location::Path(source.path.clone());
    }
    let has_external_source = spec.aws_elastic_block_store.is_some()
        || spec.azure_disk.is_some()
        || spec.azure_file.is_some()
        || spec.cinder.is_some()
        || spec.fc.is_some()
        || spec.gce_persistent_disk.is_some()
        || spec.vsphere_volume.is_some();
    match csi_driver(volume) {
        Some(driver) if EXTERNAL_DRIVERS.contains(&driver) => Location::External,
        None if has_external_source => Location::External,
        // An NFS, iSCSI or Ceph server may well run in the cluster.
        driver => Location::Unknown(driver.map(Into::into)),
    }
}

pub fn csi_driver(volume: &PersistentVolume) -> Option<&str> {
    Some(&volume.spec.as_ref()?.csi.as_ref()?.driver)
}

pub fn phase(volume: &PersistentVolume) -> Option<&str> {
    volume.status.as_ref()?.phase.as_deref()
}

/// Whether the volume's data may be on a node. `registered` is the metadata of its Node, if it has one.
pub fn may_be_on(volume: &PersistentVolume, node: &str, registered: Option<&ObjectMeta>) -> bool {
    let label = |key: &str| match key {
        "kubernetes.io/hostname" => Some(node),
        _ => registered?.labels.as_ref()?.get(key).map(String::as_str),
    };
    let rules_out = |rule: &NodeSelectorRequirement| {
        let is_listed = |value: &str| rule.values.iter().flatten().any(|listed| listed == value);
        rule.operator == "In" && label(&rule.key).is_some_and(|value| !is_listed(value))
    };
    let may_match = |term: &NodeSelectorTerm| !term.match_expressions.iter().flatten().any(rules_out);
    let required = volume.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    let is_in_reach = required.is_none_or(|selector| selector.node_selector_terms.iter().any(may_match));
    is_in_reach && location(volume) != Location::External
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether a volume that is pinned to `key=b` may be on `node`.
    fn is_on(driver: &str, key: &str, node: &str) -> bool {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": ["b"]}]});
        let spec = json!({"csi": {"driver": driver}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
        let volume = PersistentVolume { spec: serde_json::from_value(spec).unwrap(), ..Default::default() };
        let labels = Some([("topolvm.io/node".into(), node.into())].into());
        may_be_on(&volume, node, Some(&ObjectMeta { labels, ..Default::default() }))
    }

    #[test]
    fn only_a_known_driver_or_a_known_label_rules_a_node_out() {
        for key in ["kubernetes.io/hostname", "topolvm.io/node"] {
            assert!(is_on("topolvm.io", key, "b"));
            assert!(!is_on("topolvm.io", key, "a"));
            assert!(!is_on("ebs.csi.aws.com", key, "b"));
        }
        assert!(is_on("topolvm.io", "unknown.example/node", "a"));
    }
}
