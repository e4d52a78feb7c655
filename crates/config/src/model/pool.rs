use indexmap::IndexMap;

use super::{Configurable, GcpPool, IbmPool, LocalPool, SshPool, Taint};

sections! {
    #[derive(Default)]
    pub struct Pool {
        /// The pool's name. On `local` its nodes are called `NAME-0`, `NAME-1` and so on.
        ///
        /// Default: master for the control plane, worker for a compute pool
        /// Example: `worker`
        /// Change: replaces machines
        pub name: Option<String>,
        /// How many machines the pool has. Removing one needs approval.
        ///
        /// Default: 1 on local, 3 on a cloud, the number of hosts on ssh
        /// Example: `3`
        #[schemars(range(max = 5000))]
        pub replicas: Option<u32>,
        /// How many of a compute pool's nodes an upgrade drains at once.
        ///
        /// Default: 1
        /// Example: `2`
        #[schemars(range(min = 1, max = 5000))]
        pub max_unavailable: Option<u32>,
        /// The processor architecture that the pool's machines must have.
        ///
        /// Default: this computer's on local, each host's on ssh, amd64 on a cloud
        /// Example: `arm64`
        /// Change: cannot change
        pub architecture: Option<Architecture>,
        /// Labels for the pool's nodes.
        ///
        /// Example: `{tier: general}`
        pub labels: IndexMap<String, String>,
        /// Taints for the pool's nodes.
        ///
        /// Example: `[{key: dedicated, value: batch, effect: NoSchedule}]`
        pub taints: Vec<Taint>,
        /// Kubelet settings for this pool, merged over `kubernetes.kubelet`.
        ///
        /// Example: `{config: {maxPods: 60}}`
        /// Change: restarts
        pub kubelet: Configurable,
        /// The pool's settings for the cluster's platform.
        ///
        /// Example: `{ssh: {hosts: [{address: 192.0.2.12}]}}`
        /// Change: replaces machines
        pub platform: PoolPlatform,
    }

    #[derive(Default)]
    pub struct PoolPlatform {
        /// Machines on this computer have no settings of their own.
        ///
        /// Example: `{}`
        pub local: Option<LocalPool>,
        /// The pool's hosts.
        ///
        /// Example: `{hosts: [{address: 192.0.2.12}]}`
        pub ssh: Option<SshPool>,
        /// The pool's instances on GCP.
        ///
        /// Example: `{type: n2-standard-8}`
        pub gcp: Option<GcpPool>,
        /// The pool's instances on IBM Cloud.
        ///
        /// Example: `{type: bx2-8x32}`
        pub ibmcloud: Option<IbmPool>,
    }
}

choices! {
    pub enum Architecture { Amd64 = "amd64", Arm64 = "arm64" }
}

impl From<Architecture> for seatrial_base::Arch {
    fn from(architecture: Architecture) -> Self {
        match architecture {
            Architecture::Amd64 => Self::Amd64,
            Architecture::Arm64 => Self::Arm64,
        }
    }
}
