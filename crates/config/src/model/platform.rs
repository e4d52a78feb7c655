use super::{Gcp, IbmCloud};

sections! {
    #[derive(Default)]
    pub struct Platform {
        /// Machines on this computer, each a systemd in its own namespaces.
        ///
        /// Example: `{}`
        pub local: Option<Local>,
        /// Your own hosts, reached by SSH. They are borrowed: destroy removes only what seatrial put on them.
        ///
        /// Example: `{user: admin}`
        pub ssh: Option<Ssh>,
        /// Google Cloud.
        ///
        /// Example: `{projectID: my-project, region: us-central1}`
        pub gcp: Option<Gcp>,
        /// IBM Cloud VPC.
        ///
        /// Example: `{region: eu-de}`
        pub ibmcloud: Option<IbmCloud>,
        /// A cluster that someone else built, for add-ons only. Destroy removes only seatrial's add-ons.
        ///
        /// Example: `{kubeconfig: ./kubeconfig}`
        pub existing: Option<Existing>,
    }

    pub struct Local {
        /// Whether machines and pods can reach what this computer can reach, its own loopback excepted.
        ///
        /// Example: `false`
        /// Change: in place
        pub egress: bool,
    }

    #[derive(Default)]
    #[schemars(extend("properties" = {}))]
    pub struct LocalPool {}

    #[derive(Default)]
    pub struct Ssh {
        /// Who to log in as: root, or a user with passwordless sudo.
        ///
        /// Default: what OpenSSH chooses
        /// Example: `admin`
        /// Change: in place
        pub user: Option<String>,
        /// The key to log in with.
        ///
        /// Default: OpenSSH's agent and usual keys
        /// Example: `./id_ed25519`
        /// Change: in place
        pub private_key_file: Option<String>,
        /// The hosts' public keys. Keys that you approve are added to it.
        ///
        /// Default: OpenSSH's usual files
        /// Example: `./known_hosts`
        /// Change: in place
        pub known_hosts_file: Option<String>,
        /// Your load balancer for the API: a name or address, with a port if that is not 6443. Destroy keeps it.
        ///
        /// Default: none, and the kubeconfig has a context per control plane
        /// Example: `k8s.example.com`
        /// Change: restarts
        pub api_address: Option<String>,
        /// The cloud that the hosts run on, if any. It picks the default storage.
        ///
        /// Example: `gce`
        pub cloud_provider: Option<CloudProvider>,
    }

    #[derive(Default)]
    pub struct SshPool {
        /// One entry per machine. Destroy keeps the hosts, and removes what seatrial put on them.
        ///
        /// Required.
        /// Example: `[{address: 192.0.2.12}]`
        pub hosts: Vec<Host>,
    }

    #[derive(Default)]
    pub struct Host {
        /// What SSH connects to: an address, a DNS name, or a `Host` of your SSH configuration.
        ///
        /// Required.
        /// Example: `192.0.2.12`
        pub address: String,
        /// The node's name.
        ///
        /// Default: the host's own name
        /// Example: `w1`
        /// Change: cannot change
        pub name: Option<String>,
        /// The SSH port.
        ///
        /// Default: what OpenSSH chooses
        /// Example: `2222`
        /// Change: in place
        #[schemars(range(min = 1))]
        pub port: Option<u16>,
        /// Who to log in as on this host.
        ///
        /// Default: platform.ssh.user
        /// Example: `root`
        /// Change: in place
        pub user: Option<String>,
    }

    #[derive(Default)]
    pub struct Existing {
        /// The kubeconfig that reaches the cluster. Destroy keeps the cluster.
        ///
        /// Required.
        /// Example: `./kubeconfig`
        /// Change: in place
        pub kubeconfig: String,
        /// The context to use.
        ///
        /// Default: the kubeconfig's only context
        /// Example: `production`
        /// Change: in place
        pub context: Option<String>,
    }
}

choices! {
    pub enum CloudProvider { Aws = "aws", Gce = "gce", OpenStack = "openstack", IbmCloud = "ibmcloud" }
}

impl Default for Local {
    fn default() -> Self {
        Self { egress: true }
    }
}
