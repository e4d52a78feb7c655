use indexmap::IndexMap;

use super::FreeMap;
use super::formats::Scalar;

sections! {
    #[derive(Default)]
    pub struct Storage {
        /// The StorageClass for claims that name none.
        ///
        /// Example: `{provisioner: gce-pd, parameters: {type: pd-ssd}}`
        pub default_class: DefaultClass,
    }

    pub struct DefaultClass {
        /// Whether seatrial makes a default class at all.
        ///
        /// Example: `false`
        pub enabled: bool,
        /// The class's name.
        ///
        /// Example: `fast`
        pub name: String,
        /// The driver, by its short name, its `kubernetes.io/` name or its CSI name.
        ///
        /// Default: the cloud's disks, or else folders on the nodes
        /// Example: `gce-pd`
        pub provisioner: Option<String>,
        /// The driver's parameters. Those of the old in-tree drivers are translated.
        ///
        /// Example: `{type: pd-ssd}`
        #[schemars(with = "IndexMap<String, Scalar>")]
        pub parameters: IndexMap<String, String>,
        /// What becomes of a volume when its claim is deleted.
        ///
        /// Example: `Retain`
        pub reclaim_policy: ReclaimPolicy,
        /// Options for mounting the volumes.
        ///
        /// Example: `[discard]`
        pub mount_options: Vec<String>,
        /// How a cloud's CSI driver on SSH hosts logs in. The finding for a missing one gives each driver's form.
        ///
        /// Default: the machines' own identity, on AWS and GCE
        /// Example: `{fromFile: ./cloud.conf}`
        pub credentials: Option<crate::SecretText>,
    }

    pub struct GpuOperator {
        /// Whether to install it.
        ///
        /// Example: `false`
        pub enabled: bool,
        /// The chart's version.
        ///
        /// Default: v26.3.2
        /// Example: `v25.3.4`
        pub version: Option<String>,
        /// Where the nodes' containerd keeps its configuration and socket.
        ///
        /// Example: `tkgi`
        pub containerd: ContainerdPreset,
        /// A folder or archive to use in place of NVIDIA's repository.
        ///
        /// Example: `./charts/gpu-operator`
        pub chart: Option<String>,
        /// The chart's values, merged over the preset's.
        ///
        /// Example: `{driver: {enabled: false}}`
        pub values: FreeMap,
        /// Whether to wait until its pods are ready, and roll back if they are not.
        ///
        /// Example: `false`
        pub wait: bool,
    }
    pub struct Chart {
        /// The release's name.
        ///
        /// Required.
        /// Example: `web`
        pub name: String,
        /// The release's namespace. It is made if it is missing.
        ///
        /// Default: the release's name
        /// Example: `web`
        pub namespace: Option<String>,
        /// A folder, an archive, an `oci://` reference, or a name in `repo`.
        ///
        /// Default: for a release that seatrial installs itself, such as `cilium`, that chart
        /// Example: `./charts/web`
        pub chart: Option<String>,
        /// The URL of a chart repository.
        ///
        /// Example: `https://charts.example.com`
        pub repo: Option<String>,
        /// The version to take from a repository or registry.
        ///
        /// Default: the newest, which seatrial.lock then keeps
        /// Example: `1.2.3`
        pub version: Option<String>,
        /// The chart's values.
        ///
        /// Example: `{replicaCount: 2}`
        pub values: FreeMap,
        /// Whether to wait until its pods are ready, and roll back if they are not.
        ///
        /// Example: `false`
        pub wait: bool,
    }
}

choices! {
    pub enum ReclaimPolicy { Delete = "Delete", Retain = "Retain" }
    pub enum ContainerdPreset {
        Standard = "standard",
        Tkgi = "tkgi",
        K3s = "k3s",
        Rke2 = "rke2",
        MicroK8s = "microk8s",
        K0s = "k0s",
    }
}

impl Default for DefaultClass {
    fn default() -> Self {
        Self {
            enabled: true,
            name: "standard".into(),
            provisioner: None,
            parameters: IndexMap::new(),
            reclaim_policy: ReclaimPolicy::Delete,
            mount_options: Vec::new(),
            credentials: None,
        }
    }
}

impl Default for GpuOperator {
    fn default() -> Self {
        Self {
            enabled: true,
            version: None,
            containerd: ContainerdPreset::Standard,
            chart: None,
            values: FreeMap::new(),
            wait: true,
        }
    }
}

impl Default for Chart {
    fn default() -> Self {
        let (name, namespace, chart, repo, version, values) = Default::default();
        Self { name, namespace, chart, repo, version, values, wait: true }
    }
}
