//! The fields of OpenShift's install-config that seatrial lacks, and the advice for their users.

use crate::Path;

pub struct Foreign {
    /// The end of the field's path, without list indexes. A leading dot anchors it at the top of the file.
    pub suffix: &'static str,
    pub verdict: Verdict,
}

pub enum Verdict {
    /// The `accepted` values describe what seatrial does anyway. Any other value is not supported.
    Unsupported {
        accepted: &'static [&'static str],
        help: &'static str,
    },
    /// An older or other spelling of this field.
    Renamed(&'static str),
    /// The cloud API's name for a field whose inner keys differ too. It holds seatrial's name and the help.
    Replaced(&'static str, &'static str),
    /// A spelling that OpenShift's own schema uses.
    Alias(&'static str),
    OtherPlatform,
}

const fn unsupported(suffix: &'static str, accepted: &'static [&'static str], help: &'static str) -> Foreign {
    Foreign { suffix, verdict: Verdict::Unsupported { accepted, help } }
}

const fn renamed(suffix: &'static str, to: &'static str) -> Foreign {
    Foreign { suffix, verdict: Verdict::Renamed(to) }
}

const NO_OPERATORS: &str = "remove it: seatrial installs upstream Kubernetes, without OpenShift's operators";
const NO_DNS: &str = "remove it: seatrial manages no DNS zone, so point your own records at the API address";

pub const FIELDS: &[Foreign] = &[
    unsupported(".kind", &["InstallConfig"], "remove it, or write `kind: InstallConfig`"),
    unsupported(".fips", &["false"], "remove it: the Kubernetes builds that seatrial installs are not FIPS-validated"),
    unsupported(".additionalTrustBundlePolicy", &["Proxyonly", "Always"], "remove it: nodes always trust the bundle"),
    unsupported(".arbiter", &[], "remove it, and run three control planes"),
    unsupported(".bootstrapInPlace", &[], "remove it: for one node, set `controlPlane.replicas: 1` and no `compute`"),
    unsupported(".capabilities", &[], NO_OPERATORS),
    unsupported(".cpuPartitioningMode", &["None"], "set `reservedSystemCPUs` under `kubernetes.kubelet.config`"),
    unsupported(".credentialsMode", &[], NO_OPERATORS),
    unsupported(".featureGates", &[], "write Kubernetes' own gates under `kubernetes.featureGates`, as `Name: true`"),
    unsupported(".featureSet", &["Default"], "switch single gates under `kubernetes.featureGates`"),
    unsupported(".operatorPublishingStrategy", &[], "use `publish: External` or `publish: Internal`"),
    unsupported(".osImageStream", &[], "remove it: seatrial does not use RHEL CoreOS"),
    renamed(".imageContentSources", "imageDigestSources"),
    unsupported(".metadata.creationTimestamp", &[], "remove it"),
    unsupported(".metadata.namespace", &[], "remove it: only `metadata.name` is read"),
    unsupported(".metadata.labels", &[], "remove it: to label nodes, set `labels` on a pool"),
    unsupported(".metadata.annotations", &[], "remove it: only `metadata.name` is read"),
    unsupported("hyperthreading", &["Enabled"], "remove it, and turn it off in the machines' firmware or image"),
    unsupported("diskSetup", &[], "remove it, and mount the disks in the machines' image"),
    unsupported("fencing", &[], "remove it, and run three control planes"),
    unsupported("management", &[], "remove it: seatrial manages the machines itself"),
    renamed(".networking.type", "networkType"),
    renamed(".networking.clusterNetworks", "clusterNetwork"),
    unsupported(".networking.machineCIDR", &[], "write `machineNetwork: [{cidr: …}]`"),
    unsupported(".networking.serviceCIDR", &[], "write `serviceNetwork: […]`"),
    unsupported("clusterNetwork.hostSubnetLength", &[], "write `hostPrefix`, which is 32 minus this number"),
    unsupported(".networking.ovnKubernetesConfig", &[], "remove it, and use `networkType: Routed`, Cilium or Calico"),
    unsupported(".platform.gcp.dns", &[], NO_DNS),
    unsupported(".platform.gcp.userProvisionedDNS", &["Enabled", "Disabled"], NO_DNS),
    unsupported(".platform.gcp.endpoint", &[], "give the endpoint's URL under `serviceEndpoints`"),
    unsupported(".platform.gcp.firewallRulesManagement", &["Managed"], "remove it: seatrial makes its own rules"),
    unsupported(".platform.gcp.networkProjectID", &[], "use a network of the cluster's own project"),
    unsupported(".platform.gcp.userTags", &[], "use `userLabels`"),
    unsupported("confidentialCompute", &["Disabled"], "remove it: seatrial makes no Confidential VMs"),
    Foreign {
        suffix: "guestAccelerators",
        verdict: Verdict::Replaced(
            "gpus",
            "write `gpus: [{type: TYPE, count: 1}]`; OpenShift drops this field without a word",
        ),
    },
    renamed("gpus.acceleratorType", "type"),
    renamed("gpus.acceleratorCount", "count"),
    Foreign { suffix: "osDisk.DiskSizeGB", verdict: Verdict::Alias("diskSizeGB") },
];

const OTHER_PLATFORMS: &[&str] = &[
    "alibabacloud",
    "aws",
    "azure",
    "baremetal",
    "external",
    "libvirt",
    "none",
    "nutanix",
    "openstack",
    "ovirt",
    "powervc",
    "powervs",
    "vsphere",
];

/// Values that OpenShift allows in a field that seatrial also has, with what to write instead.
const VALUES: &[(&str, &[&str], &str)] = &[
    ("networkType", &["OVNKubernetes", "OpenShiftSDN", "Kuryr"], "write `Routed`, `Cilium`, `Calico` or `None`"),
    ("publish", &["Mixed"], "write `External` or `Internal`"),
    ("architecture", &["ppc64le", "s390x"], "seatrial runs on `amd64` and `arm64`"),
];

pub fn field(path: &Path) -> Option<&'static Verdict> {
    let keys: String = path.key_names().flat_map(|key| [".", key]).collect();
    if path.parent().last_key() == "platform" && OTHER_PLATFORMS.contains(&path.last_key()) {
        return Some(&Verdict::OtherPlatform);
    }
    let matches = |foreign: &&Foreign| match foreign.suffix {
        top if top.starts_with('.') => keys == top,
        suffix => keys.strip_suffix(suffix).is_some_and(|before| before.len() > 1 && before.ends_with('.')),
    };
    FIELDS.iter().find(matches).map(|foreign| &foreign.verdict)
}

pub fn value_help(path: &Path, value: &str) -> Option<&'static str> {
    VALUES.iter().find(|(key, values, _)| *key == path.last_key() && values.contains(&value)).map(|row| row.2)
}
