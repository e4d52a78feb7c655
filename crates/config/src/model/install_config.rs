//! The top of the file.

use super::{Chart, GpuOperator, Kubernetes, Networking, Platform, Pool, Storage};
use crate::SecretText;

sections! {
    /// The one file that describes a cluster. It is a superset of the file that `openshift-install` reads.
    ///
    /// Change: in place
    #[derive(Default)]
    pub struct InstallConfig {
        /// The version of the file format.
        ///
        /// Required.
        /// Example: `v1`
        /// Change: cannot change
        pub api_version: ApiVersion,
        /// What the cluster is called.
        ///
        /// Required.
        /// Example: `{name: demo}`
        /// Change: cannot change
        pub metadata: Metadata,
        /// Puts `api.NAME.DOMAIN` in the API's certificate. No DNS zone is managed.
        ///
        /// Example: `example.com`
        /// Change: restarts
        pub base_domain: Option<String>,
        /// Where the cluster runs. Set exactly one.
        ///
        /// Required.
        /// Example: `{local: {}}`
        /// Change: cannot change
        pub platform: Platform,
        /// The machines that run etcd and the API. They take pods only if there are no workers.
        ///
        /// Example: `{replicas: 3}`
        pub control_plane: Pool,
        /// The pools of workers.
        ///
        /// Example: `[{name: worker, replicas: 2}]`
        pub compute: Vec<Pool>,
        /// The networks of pods, Services and machines.
        ///
        /// Example: `{serviceNetwork: [172.31.0.0/16]}`
        /// Change: cannot change
        pub networking: Networking,
        /// The release, and the settings of each component.
        ///
        /// Example: `{version: 1.34.3}`
        /// Change: restarts
        pub kubernetes: Kubernetes,
        /// Persistent storage.
        ///
        /// Example: `{defaultClass: {name: fast}}`
        pub storage: Storage,
        /// NVIDIA's GPU operator.
        ///
        /// Example: `{version: v26.3.2}`
        pub gpu_operator: Option<GpuOperator>,
        /// Helm charts, installed in this order.
        ///
        /// Example: `[{name: web, namespace: web, chart: ./charts/web}]`
        pub charts: Vec<Chart>,
        /// Where the programs that seatrial installs come from.
        ///
        /// Example: `{source: packages}`
        /// Change: restarts
        pub artifacts: Artifacts,
        /// Public SSH keys, one per line, that may log in to every node: as the SSH user, or as root on `local`.
        ///
        /// Example: `{fromFile: ~/.ssh/id_ed25519.pub}`
        pub ssh_key: Option<String>,
        /// Registry credentials for every node, as the JSON of a Docker `config.json`.
        ///
        /// Example: `{fromFile: ./pull-secret.json}`
        /// Change: restarts
        pub pull_secret: Option<SecretText>,
        /// The HTTP proxy that nodes use to reach the outside.
        ///
        /// Example: `{httpsProxy: "http://proxy.example.com:3128"}`
        /// Change: restarts
        pub proxy: Option<Proxy>,
        /// CA certificates, as PEM, that containerd and Kubernetes trust besides the system's.
        ///
        /// Example: `{fromFile: ./company-ca.pem}`
        /// Change: restarts
        pub additional_trust_bundle: Option<String>,
        /// Mirrors for images that are pulled by digest.
        ///
        /// Example: `[{source: quay.io, mirrors: [mirror.example.com/quay]}]`
        /// Change: restarts
        pub image_digest_sources: Vec<ImageSource>,
        /// Whether a cloud cluster's API has a public address. `Internal` has no bastion either, so seatrial must
        /// run where it can reach the machines' network.
        ///
        /// Example: `Internal`
        /// Change: cannot change
        pub publish: Publish,
        /// Findings of seatrial's own rules that are wrong for this cluster.
        ///
        /// Example: `[{code: too-many-pods, path: kubernetes.kubelet, reason: most pods use the host network}]`
        pub allow: Vec<Allow>,
    }

    #[derive(Default)]
    pub struct Metadata {
        /// The cluster's name: lower-case letters, digits and hyphens.
        ///
        /// Required.
        /// Example: `demo`
        pub name: String,
    }

    #[derive(Default)]
    pub struct Artifacts {
        /// `upstream` takes the projects' own releases; `packages` takes conda-forge's and Debian's builds.
        ///
        /// Default: packages on local and existing, upstream elsewhere
        /// Example: `packages`
        pub source: Option<ArtifactSource>,
        /// A server that holds the same files as the source, under `MIRROR/HOST/PATH`.
        ///
        /// Example: `https://mirror.example.com/cache`
        /// Change: in place
        pub mirror: Option<String>,
        /// An archive from `seatrial bundle`. Programs and charts then come from it alone, with no network.
        ///
        /// Example: `./demo.bundle`
        /// Change: in place
        pub bundle: Option<String>,
        /// A seatrial binary for hosts whose architecture is not this computer's.
        ///
        /// Example: `./seatrial-arm64`
        pub agent: Option<String>,
    }

    #[derive(Default)]
    pub struct Proxy {
        /// The proxy for plain HTTP.
        ///
        /// Example: `http://proxy.example.com:3128`
        pub http_proxy: Option<String>,
        /// The proxy for HTTPS.
        ///
        /// Example: `http://proxy.example.com:3128`
        pub https_proxy: Option<String>,
        /// Domains and networks to reach directly, separated by commas. The cluster's own are added for you.
        ///
        /// Example: `'.example.com,192.168.0.0/16'`
        pub no_proxy: Option<String>,
    }

    #[derive(Default)]
    pub struct ImageSource {
        /// The registry or repository that image names start with.
        ///
        /// Required.
        /// Example: `quay.io/team`
        pub source: String,
        /// Where to look first, in order. Each must end with the source's repository path.
        ///
        /// Required.
        /// Example: `[mirror.example.com/quay/team]`
        pub mirrors: Vec<String>,
        /// Whether the source's registry is asked when no mirror has the image.
        ///
        /// Example: `NeverContactSource`
        pub source_policy: SourcePolicy,
    }

    #[derive(Default)]
    pub struct Allow {
        /// The finding's code.
        ///
        /// Required.
        /// Example: `too-many-pods`
        pub code: String,
        /// The finding's path, or that of a section that holds it.
        ///
        /// Required.
        /// Example: `kubernetes.kubelet.config.maxPods`
        pub path: String,
        /// Why the finding is wrong here, for the next reader.
        ///
        /// Required.
        /// Example: `most pods use the host network`
        pub reason: String,
    }
}

choices! {
    pub enum ApiVersion { V1 = "v1" }
    pub enum ArtifactSource { Packages = "packages", Upstream = "upstream" }
    pub enum Publish { External = "External", Internal = "Internal" }
    pub enum SourcePolicy { Allow = "AllowContactingSource", Never = "NeverContactSource" }
}
