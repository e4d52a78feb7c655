use seatrial_base::{Artifact, Unit};
use seatrial_config::Path;
use seatrial_config::model::{FreeMap, Kubernetes, Process};

/// A program that the file can configure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Containerd,
    Kubelet,
    KubeProxy,
}

impl Component {
    pub const ALL: [Self; 7] = [
        Self::Etcd,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Containerd,
        Self::Kubelet,
        Self::KubeProxy,
    ];

    pub fn program(self) -> Artifact {
        match self {
            Self::Etcd => Artifact::Etcd,
            Self::ApiServer => Artifact::ApiServer,
            Self::ControllerManager => Artifact::ControllerManager,
            Self::Scheduler => Artifact::Scheduler,
            Self::Containerd => Artifact::Containerd,
            Self::Kubelet => Artifact::Kubelet,
            Self::KubeProxy => Artifact::KubeProxy,
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Etcd => Unit::Etcd,
            Self::ApiServer => Unit::ApiServer,
            Self::ControllerManager => Unit::ControllerManager,
            Self::Scheduler => Unit::Scheduler,
            Self::Containerd => Unit::Containerd,
            Self::Kubelet => Unit::Kubelet,
            Self::KubeProxy => Unit::KubeProxy,
        }
    }

    /// Returns the name of the component's program, which is also the name of its unit.
    pub fn name(self) -> &'static str {
        self.program().file_name()
    }

    /// Returns the path of the component's section in the file.
    pub fn path(self) -> Path {
        Path::of("kubernetes").key(match self {
            Self::ApiServer => "apiServer",
            Self::ControllerManager => "controllerManager",
            Self::Scheduler => "scheduler",
            Self::KubeProxy => "kubeProxy",
            Self::Etcd | Self::Containerd | Self::Kubelet => self.name(),
        })
    }

    pub fn takes_feature_gates(self) -> bool {
        !matches!(self, Self::Etcd | Self::Containerd)
    }

    pub fn section(self, kubernetes: &Kubernetes) -> (&Process, Option<&FreeMap>) {
        let configurable = match self {
            Self::Etcd => return (&kubernetes.etcd, None),
            Self::ApiServer => return (&kubernetes.api_server, None),
            Self::ControllerManager => return (&kubernetes.controller_manager, None),
            Self::Scheduler => &kubernetes.scheduler,
            Self::Containerd => &kubernetes.containerd,
            Self::Kubelet => &kubernetes.kubelet,
            Self::KubeProxy => &kubernetes.kube_proxy,
        };
        (&configurable.process, Some(&configurable.config))
    }
}
