//! Where a PersistentVolume keeps its data, as far as its object tells.

use serde_json::Value;

use crate::{items, name_of};

/// Drivers that are known to keep their data in a cloud's or a hypervisor's storage. Any other may use the nodes' disks.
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
const EXTERNAL_SOURCES: [&str; 7] =
    ["awsElasticBlockStore", "azureDisk", "azureFile", "cinder", "fc", "gcePersistentDisk", "vsphereVolume"];

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// This path on a node's own disk.
    Path(String),
    /// Perhaps on the nodes. It holds the CSI driver's name, if there is one.
    Unknown(Option<String>),
    External,
}

pub fn location(volume: &Value) -> Location {
    let spec = &volume["spec"];
    if let Some(path) = ["hostPath", "local"].iter().find_map(|source| spec[source]["path"].as_str()) {
        return Location::Path(path.into());
    }
    match spec["csi"]["driver"].as_str() {
        Some(driver) if EXTERNAL_DRIVERS.contains(&driver) => Location::External,
        None if EXTERNAL_SOURCES.iter().any(|source| !spec[source].is_null()) => Location::External,
        // An NFS, iSCSI or Ceph server may well run in the cluster.
        driver => Location::Unknown(driver.map(Into::into)),
    }
}

/// Whether the volume's data may be on a node. `node` needs only a name and the labels that are known.
pub fn may_be_on(volume: &Value, node: &Value) -> bool {
    let label = |key: &str| match key {
        "kubernetes.io/hostname" => Some(name_of(node)),
        _ => node["metadata"]["labels"][key].as_str(),
    };
    let rules_out = |rule: &Value| {
        let value = rule["key"].as_str().and_then(label);
        rule["operator"] == "In" && value.is_some_and(|value| !items(&rule["values"]).any(|it| it == value))
    };
    let terms = &volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"];
    let is_in_reach = terms.is_null() || items(terms).any(|term| !items(&term["matchExpressions"]).any(rules_out));
    is_in_reach && location(volume) != Location::External
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_known_driver_or_a_known_label_rules_a_node_out() {
        let volume = |driver: &str, key: &str| {
            let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": ["b"]}]});
            json!({"spec": {"csi": {"driver": driver}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}})
        };
        let node = |name: &str| json!({"metadata": {"name": name, "labels": {"topolvm.io/node": name}}});
        for key in ["kubernetes.io/hostname", "topolvm.io/node"] {
            assert!(may_be_on(&volume("topolvm.io", key), &node("b")));
            assert!(!may_be_on(&volume("topolvm.io", key), &node("a")));
            assert!(!may_be_on(&volume("ebs.csi.aws.com", key), &node("b")));
        }
        assert!(may_be_on(&volume("topolvm.io", "unknown.example/node"), &node("a")));
    }
}
