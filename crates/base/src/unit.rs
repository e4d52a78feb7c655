use std::fmt;

/// What seatrial installs, restarts and rolls back as one piece on a node. Most are systemd units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Agent,
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Cni,
    Containerd,
    Images,
    Kubelet,
    KubeProxy,
    SshKeys,
}

impl Unit {
    pub const ALL: [Self; 11] = [
        Self::Agent,
        Self::Etcd,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Cni,
        Self::Containerd,
        Self::Images,
        Self::Kubelet,
        Self::KubeProxy,
        Self::SshKeys,
    ];

    /// The unit's name in systemd, in the ledger and in the records on each node.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "seatrial-agent",
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Cni => "cni",
            Self::Containerd => "containerd",
            Self::Images => "seatrial-images",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::SshKeys => "seatrial-ssh-keys",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.name() == name)
    }

    pub fn is_control_plane(self) -> bool {
        matches!(self, Self::Etcd | Self::ApiServer | Self::ControllerManager | Self::Scheduler)
    }

    /// Whether the unit uses leader election, so that only one of its instances is active at a time.
    pub fn elects_leader(self) -> bool {
        matches!(self, Self::ControllerManager | Self::Scheduler)
    }

    /// Whether a node needs it to run pods.
    pub fn is_node_component(self) -> bool {
        !self.is_control_plane() && self != Self::SshKeys
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
