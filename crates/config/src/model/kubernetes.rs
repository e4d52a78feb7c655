use indexmap::IndexMap;
use seatrial_base::Version;

use super::FreeMap;
use super::formats::{Flag, Release, Scalar};

sections! {
    #[derive(Default)]
    pub struct Kubernetes {
        /// The Kubernetes release. Raising it upgrades the cluster, one minor at a time. Without it, `seatrial.lock`
        /// keeps the cluster on the release that it has.
        ///
        /// Default: 1.34.3 from packages, 1.36.6 from upstream
        /// Example: `1.33.4`
        #[schemars(with = "Option<Release>")]
        pub version: Option<Version>,
        /// How long the nodes' certificates last, from a minute to five years. Each node renews its own when a third of
        /// that is left.
        ///
        /// Default: 365d
        /// Example: `30d`
        pub certificate_validity: Option<String>,
        /// Feature gates, given to every Kubernetes component.
        ///
        /// Example: `{ImageVolume: true}`
        pub feature_gates: IndexMap<String, bool>,
        /// kube-apiserver, on each control plane.
        ///
        /// Example: `{args: {request-timeout: 90s}}`
        pub api_server: Process,
        /// kube-controller-manager, on each control plane.
        ///
        /// Example: `{args: {terminated-pod-gc-threshold: 500}}`
        pub controller_manager: Process,
        /// kube-scheduler, on each control plane. Its `config` is a KubeSchedulerConfiguration.
        ///
        /// Example: `{config: {percentageOfNodesToScore: 50}}`
        pub scheduler: Configurable,
        /// The kubelet, on every node. Its `config` is a KubeletConfiguration.
        ///
        /// Example: `{config: {maxPods: 60}}`
        pub kubelet: Configurable,
        /// kube-proxy, on every node. Its `config` is a KubeProxyConfiguration.
        ///
        /// Example: `{config: {iptables: {syncPeriod: 10s}}}`
        pub kube_proxy: Configurable,
        /// etcd, on each control plane.
        ///
        /// Example: `{args: {quota-backend-bytes: 8589934592}}`
        pub etcd: Process,
        /// containerd, on every node. Its `config` is version 2 of `config.toml`.
        ///
        /// Example: `{config: {debug: {level: warn}}}`
        pub containerd: Configurable,
    }

    #[derive(Default)]
    pub struct Process {
        /// Command-line flags, without their dashes. A list repeats the flag.
        ///
        /// Example: `{v: 2}`
        #[schemars(with = "IndexMap<String, Flag>")]
        pub args: IndexMap<String, Vec<String>>,
        /// The environment of the process. Only root can read it.
        ///
        /// Example: `{GOGC: 80}`
        #[schemars(with = "IndexMap<String, Scalar>")]
        pub env: IndexMap<String, String>,
        /// Files to put on each node that runs the component. Only root can read them.
        ///
        /// Example: `[{path: /etc/kubernetes/audit.yaml, from: ./audit.yaml}]`
        pub files: Vec<NodeFile>,
    }

    #[derive(Default)]
    pub struct Configurable {
        #[serde(flatten)]
        pub process: Process,
        /// The component's own configuration, merged over seatrial's. Mappings merge; lists replace.
        ///
        /// Example: `{}`
        pub config: FreeMap,
        /// The same as `config`, from a YAML, JSON or `.toml` file. Findings point into it.
        ///
        /// Example: `./component.yaml`
        pub config_file: Option<String>,
    }

    #[derive(Default)]
    pub struct NodeFile {
        /// The absolute path on the node.
        ///
        /// Required.
        /// Example: `/etc/kubernetes/audit.yaml`
        pub path: String,
        /// A file on this computer to copy.
        ///
        /// Example: `./audit.yaml`
        pub from: Option<String>,
        /// The text of the file, in place of `from`.
        ///
        /// Example: `"apiVersion: audit.k8s.io/v1"`
        #[schemars(with = "Option<Scalar>")]
        pub content: Option<String>,
    }
}
