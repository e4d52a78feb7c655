//! Maps each artifact to the package that holds it, for each source.

use seatrial_base::{Arch, Artifact, Version};
use seatrial_config::model::ArtifactSource;

/// Each row has a Kubernetes minor, and the upstream etcd and containerd versions that are used from that minor on.
const ETCD_AND_CONTAINERD: [(u32, &str, &str); 3] =
    [(31, "3.5.36", "2.1.5"), (35, "3.6.17", "2.1.5"), (36, "3.6.17", "2.3.7")];
const RUNC: &str = "1.4.4";
const CNI_PLUGINS: &str = "1.10.0";
const COREDNS: &str = "1.13.1";
const CATATONIT: &str = "0.2.1";
const HELM: &str = "4.3.2";

const KUBERNETES: [Artifact; 6] = [
    Artifact::ApiServer,
    Artifact::ControllerManager,
    Artifact::Scheduler,
    Artifact::Kubelet,
    Artifact::KubeProxy,
    Artifact::Kubectl,
];
const CONTAINERD: [Artifact; 3] = [Artifact::Containerd, Artifact::ContainerdShim, Artifact::Ctr];
const CNI: [Artifact; 4] = [Artifact::CniBridge, Artifact::CniHostLocal, Artifact::CniLoopback, Artifact::CniPortmap];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    Conda,
    Debian,
    /// A project's own download, and the file that holds its checksum.
    Release {
        url: String,
        checksums: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Package {
    pub name: &'static str,
    pub origin: Origin,
    /// `None` selects the newest version, which the lock file then pins.
    pub version: Option<String>,
    /// The cluster's Kubernetes version decides this package's version. Other packages keep their locked version.
    pub follows_kubernetes: bool,
    /// The folder of the archive that holds the files.
    pub folder: String,
    pub holds: Vec<Artifact>,
}

pub(crate) fn packages(source: ArtifactSource, kubernetes: Version, arch: Arch) -> Vec<Package> {
    match source {
        ArtifactSource::Packages => distributions(kubernetes),
        ArtifactSource::Upstream => releases(kubernetes, arch),
    }
}

fn distributions(kubernetes: Version) -> Vec<Package> {
    let package = |origin, name, folder: &str, holds: &[Artifact]| Package {
        name,
        origin,
        version: None,
        follows_kubernetes: false,
        folder: folder.into(),
        holds: holds.into(),
    };
    let versioned = |name, holds| Package {
        version: Some(kubernetes.to_string()),
        follows_kubernetes: true,
        ..package(Origin::Conda, name, "bin", holds)
    };
    vec![
        versioned("kubernetes-server", &KUBERNETES[..3]),
        versioned("kubernetes-node", &KUBERNETES[3..5]),
        versioned("kubernetes-client", &KUBERNETES[5..]),
        package(Origin::Conda, "coredns", "bin", &[Artifact::CoreDns]),
        package(Origin::Conda, "kubernetes-helm", "bin", &[Artifact::Helm]),
        // Debian's runc needs a newer C library than many hosts have.
        package(Origin::Conda, "runc", "bin", &[Artifact::Runc]),
        package(Origin::Conda, "libseccomp", "lib", &[Artifact::Libseccomp]),
        package(Origin::Debian, "etcd-server", "usr/bin", &[Artifact::Etcd]),
        package(Origin::Debian, "etcd-client", "usr/bin", &[Artifact::Etcdctl]),
        package(Origin::Debian, "containerd", "usr/bin", &CONTAINERD),
        package(Origin::Debian, "containernetworking-plugins", "usr/lib/cni", &CNI),
        package(Origin::Debian, "catatonit", "usr/bin", &[Artifact::Catatonit]),
        package(Origin::Debian, "busybox-static", "usr/bin", &[Artifact::Busybox]),
    ]
}

/// Returns the names of the packages that seatrial takes from `origin`.
pub(crate) fn names(origin: &Origin) -> Vec<&'static str> {
    distributions(Version::new(0, 0, 0)).iter().filter(|it| it.origin == *origin).map(|it| it.name).collect()
}

fn releases(kubernetes: Version, arch: Arch) -> Vec<Package> {
    let (_, etcd, containerd) =
        ETCD_AND_CONTAINERD.into_iter().rfind(|row| row.0 <= kubernetes.minor).unwrap_or(ETCD_AND_CONTAINERD[0]);
    // If `checksums` starts with a dot, it is a suffix for the downloaded file's name.
    let release =
        |name, version: &str, base: String, file: String, checksums: &str, folder: &str, holds: &[Artifact]| Package {
            name,
            origin: Origin::Release {
                checksums: format!("{base}/{}{checksums}", if checksums.starts_with('.') { &file } else { "" }),
                url: format!("{base}/{file}"),
            },
            version: Some(version.into()),
            follows_kubernetes: KUBERNETES.contains(&holds[0])
                || matches!(holds[0], Artifact::Etcd | Artifact::Containerd),
            folder: folder.into(),
            holds: holds.into(),
        };
    let github = |name, project: &str, version, file, checksums, folder: &str, holds: &[Artifact]| {
        release(
            name,
            version,
            format!("https://github.com/{project}/releases/download/v{version}"),
            file,
            checksums,
            folder,
            holds,
        )
    };
    let etcd_folder = format!("etcd-v{etcd}-linux-{arch}");
    let mut packages = Vec::from(KUBERNETES.map(|program| {
        let name = program.file_name();
        let base = format!("https://dl.k8s.io/release/v{kubernetes}/bin/linux/{arch}");
        release(name, &kubernetes.to_string(), base, name.into(), ".sha256", "", &[program])
    }));
    let helm_file = format!("helm-v{HELM}-linux-{arch}.tar.gz");
    let helm_folder = format!("linux-{arch}");
    packages.extend([
        release("helm", HELM, "https://get.helm.sh".into(), helm_file, ".sha256", &helm_folder, &[Artifact::Helm]),
        github(
            "etcd",
            "etcd-io/etcd",
            etcd,
            format!("{etcd_folder}.tar.gz"),
            "SHA256SUMS",
            &etcd_folder,
            &[Artifact::Etcd, Artifact::Etcdctl, Artifact::Etcdutl],
        ),
        github(
            "containerd",
            "containerd/containerd",
            containerd,
            format!("containerd-{containerd}-linux-{arch}.tar.gz"),
            ".sha256sum",
            "bin",
            &CONTAINERD,
        ),
        github("runc", "opencontainers/runc", RUNC, format!("runc.{arch}"), "runc.sha256sum", "", &[Artifact::Runc]),
        github(
            "cni-plugins",
            "containernetworking/plugins",
            CNI_PLUGINS,
            format!("cni-plugins-linux-{arch}-v{CNI_PLUGINS}.tgz"),
            ".sha256",
            "",
            &CNI,
        ),
        github(
            "coredns",
            "coredns/coredns",
            COREDNS,
            format!("coredns_{COREDNS}_linux_{arch}.tgz"),
            ".sha256",
            "",
            &[Artifact::CoreDns],
        ),
        github(
            "catatonit",
            "openSUSE/catatonit",
            CATATONIT,
            format!("catatonit.{}", arch.machine()),
            "catatonit.sha256sum",
            "",
            &[Artifact::Catatonit],
        ),
    ]);
    packages
}
