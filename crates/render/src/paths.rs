//! Where things live on a node. Kubernetes' own files are where kubeadm puts them.

pub const BIN: &str = "/opt/seatrial/bin";

pub const IMAGES: &str = "/opt/seatrial/images";
/// Artifacts by digest. Staging fills it; installing links from it.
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
/// Names the cluster that the machine belongs to, and its node.
pub const OWNER: &str = "/var/lib/seatrial/owner";
/// API servers that a node knows of besides those in its settings.
pub const LEARNT_SERVERS: &str = "/var/lib/seatrial/api-servers.json";
/// The members that etcd starts with, which depend on when it joined.
pub const ETCD_MEMBERSHIP: &str = "/var/lib/seatrial/etcd-membership.env";
/// Exists until the member has its vote. Only then may etcd start without data.
pub const ETCD_JOINING: &str = "/var/lib/seatrial/etcd-joining";
pub const ETCD_DATA: &str = "/var/lib/etcd";
/// A member has data if this folder holds a write-ahead log, which is how etcd itself decides.
pub const ETCD_WAL: &str = "/var/lib/etcd/member/wal";
/// Where a control plane keeps etcd data that was replaced.
pub const REPLACED: &str = "/var/lib/seatrial/replaced";
/// The backups that are taken before upgrades.
pub const BACKUPS: &str = "/var/lib/seatrial/backups";

/// Apart from the state, as it outlives the cluster.
pub const VOLUMES: &str = "/var/lib/seatrial-volumes";
/// For each volume's folder, a file of the same name that holds its cluster's id. A pod would see it inside the folder.
pub const VOLUME_OWNERS: &str = "/var/lib/seatrial-volumes/.owners";

pub const API_PORT: u16 = 6443;
/// Where the agent forwards to a healthy API server, on each node's loopback.
pub const API_PROXY_PORT: u16 = 7443;

/// Where a cloud's control planes hand their programs to joining machines.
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
