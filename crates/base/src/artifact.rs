use std::fmt;

use serde::{Deserialize, Serialize};

/// A file that seatrial brings to a machine or runs itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Artifact {
    /// The seatrial binary.
    Agent,
    Etcd,
    Etcdctl,
    Etcdutl,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
    KubeProxy,
    Kubectl,
    Helm,
    Containerd,
    ContainerdShim,
    Ctr,
    Runc,
    /// The library that runc loads if it is not statically linked.
    Libseccomp,
    CniBridge,
    CniHostLocal,
    CniLoopback,
    CniPortmap,
    Catatonit,
    CoreDns,
    Busybox,
    PauseImage,
    CoreDnsImage,
    BusyboxImage,
}

impl Artifact {
    /// The folder on a node that holds the library artifacts. The programs are set up to search it.
    pub const LIBRARY_FOLDER: &str = "/opt/seatrial/lib";
    pub const IMAGES: [Self; 3] = [Self::PauseImage, Self::CoreDnsImage, Self::BusyboxImage];
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Agent => "seatrial",
            Self::Etcd => "etcd",
            Self::Etcdctl => "etcdctl",
            Self::Etcdutl => "etcdutl",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Containerd => "containerd",
            Self::ContainerdShim => "containerd-shim-runc-v2",
            Self::Ctr => "ctr",
            Self::Runc => "runc",
            Self::Libseccomp => "libseccomp.so.2",
            Self::CniBridge => "bridge",
            Self::CniHostLocal => "host-local",
            Self::CniLoopback => "loopback",
            Self::CniPortmap => "portmap",
            Self::Catatonit => "catatonit",
            Self::CoreDns => "coredns",
            Self::Busybox => "busybox",
            Self::PauseImage => "pause.tar",
            Self::CoreDnsImage => "coredns.tar",
            Self::BusyboxImage => "busybox.tar",
        }
    }

    /// The name under which containerd knows an image. `.invalid` never resolves, so nothing can be pulled in its
    /// place.
    pub fn image_name(self) -> Option<String> {
        self.file_name().strip_suffix(".tar").map(|name| format!("seatrial.invalid/{name}:bundled"))
    }
}

/// A processor architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// What `uname -m` prints.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn from_machine(machine: &str) -> Option<Self> {
        [Self::Amd64, Self::Arm64].into_iter().find(|arch| arch.machine() == machine)
    }

    /// The architecture of a Linux program, from the first bytes of its file.
    pub fn of_program(header: &[u8]) -> Option<Self> {
        match (header.get(..4)?, header.get(18..20)?) {
            (b"\x7fELF", [0x3e, 0]) => Some(Self::Amd64),
            (b"\x7fELF", [0xb7, 0]) => Some(Self::Arm64),
            _ => None,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}
