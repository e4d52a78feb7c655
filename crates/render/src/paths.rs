//! Where things live on a node. Kubernetes' own files are where kubeadm puts them.

pub const BIN: &str = "/opt/seatrial/bin";

pub const IMAGES: &str = "/opt/seatrial/images";
/// This folder holds artifacts by digest. Staging fills it, and installing links to its files.
pub const STORE: &str = "/opt/seatrial/store";
/// A link to the agent that was staged last, which installs and removes everything else.
pub const INSTALLER: &str = "/opt/seatrial/installer";

pub const CONFIG: &str = "/etc/seatrial";
pub const AGENT_CONFIG: &str = "/etc/seatrial/agent.json";
pub const UNITS: &str = "/etc/systemd/system";
pub const WANTED_UNITS: &str = "/etc/systemd/system/multi-user.target.wants";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const CA: &str = "/etc/kubernetes/pki/ca.crt";

pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

pub const STATE: &str = "/var/lib/seatrial";
/// This file names the cluster that the machine belongs to, and its node.
pub const OWNER: &str = "/var/lib/seatrial/owner";
/// This file lists the API servers that a node has discovered, besides those in its settings.
pub const LEARNT_SERVERS: &str = "/var/lib/seatrial/api-servers.json";
/// This file holds etcd's initial cluster, which depends on when the member joined.
pub const ETCD_MEMBERSHIP: &str = "/var/lib/seatrial/etcd-membership.env";
/// This file exists until the member can vote. etcd may start without data only while it exists.
pub const ETCD_JOINING: &str = "/var/lib/seatrial/etcd-joining";
pub const ETCD_DATA: &str = "/var/lib/etcd";
/// A member has data if this folder holds a write-ahead log, which is how etcd itself decides.
pub const ETCD_WAL: &str = "/var/lib/etcd/member/wal";
/// Where a control plane keeps etcd data that was replaced.
pub const REPLACED: &str = "/var/lib/seatrial/replaced";
/// The backups that are taken before upgrades.
pub const BACKUPS: &str = "/var/lib/seatrial/backups";

/// Local volumes are kept outside [`STATE`], because they outlive the cluster.
pub const VOLUMES: &str = "/var/lib/seatrial-volumes";
/// For each volume's folder, a file of the same name here holds the cluster's id. The id is not kept in the volume's
/// folder, because a pod would see it there.
pub const VOLUME_OWNERS: &str = "/var/lib/seatrial-volumes/.owners";

pub const API_PORT: u16 = 6443;
/// On each node, the agent forwards this loopback port to a healthy API server.
pub const API_PROXY_PORT: u16 = 7443;

/// A cloud's control planes serve their programs to joining machines on this port.
pub const ARTIFACT_SERVER_PORT: u16 = 7444;
pub const METADATA_ADDRESS: &str = "169.254.169.254";

pub fn program(artifact: seatrial_base::Artifact) -> String {
    format!("{BIN}/{}", artifact.file_name())
}

pub fn pki(name: &str) -> String {
    format!("{PKI}/{name}")
}

pub fn unit(service: &str) -> String {
    format!("{UNITS}/{service}.service")
}
