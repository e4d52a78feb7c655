//! OpenShift's Machine API, `machine.openshift.io/v1beta1`.

use indexmap::IndexMap;

use super::{FreeMap, TaintEffect};

sections! {
    /// A number of Machines of one make. A change of the template reaches only Machines that are made afterwards.
    ///
    /// Change: in place
    #[derive(Default)]
    pub struct MachineSet {
        /// The version of the API.
        ///
        /// Required.
        /// Example: `machine.openshift.io/v1beta1`
        pub api_version: MachineApi,
        /// `MachineSet`.
        pub kind: String,
        /// Kubernetes' usual metadata. The namespace is `openshift-machine-api`.
        pub metadata: FreeMap,
        /// What is wanted.
        ///
        /// Required.
        pub spec: MachineSetSpec,
        /// What the controller has found.
        pub status: FreeMap,
    }

    /// One instance, and the node on it.
    ///
    /// Change: in place
    #[derive(Default)]
    pub struct Machine {
        /// The version of the API.
        ///
        /// Required.
        /// Example: `machine.openshift.io/v1beta1`
        pub api_version: MachineApi,
        /// `Machine`.
        pub kind: String,
        /// Kubernetes' usual metadata. The instance and the node get its name.
        pub metadata: FreeMap,
        /// What is wanted.
        ///
        /// Required.
        pub spec: MachineSpec,
        /// What the controller has found.
        pub status: FreeMap,
    }

    #[derive(Default)]
    pub struct MachineSetSpec {
        /// How many Machines there should be.
        ///
        /// Default: 1
        pub replicas: Option<u32>,
        /// How long a node must be Ready to count as available.
        pub min_ready_seconds: u32,
        /// Which Machines go first, after those that have failed or are annotated
        /// `machine.openshift.io/delete-machine`.
        pub delete_policy: DeletePolicy,
        /// Which Machines are the set's. It must match the template's labels.
        ///
        /// Change: cannot change
        pub selector: Selector,
        /// What each new Machine is made from.
        ///
        /// Change: reaches new Machines only
        pub template: MachineTemplate,
        /// Which of OpenShift's two APIs is in charge. seatrial has only `MachineAPI`.
        #[serde(rename = "authoritativeAPI")]
        pub authoritative_api: AuthoritativeApi,
    }

    #[derive(Default)]
    pub struct Selector {
        /// The labels that a Machine must have.
        pub match_labels: IndexMap<String, String>,
        /// Conditions on labels. OpenShift reads them; a seatrial cluster refuses them.
        pub match_expressions: Vec<FreeMap>,
    }

    #[derive(Default)]
    pub struct MachineTemplate {
        /// The labels and annotations of each Machine.
        pub metadata: NodeMetadata,
        /// The rest of each Machine.
        pub spec: MachineSpec,
    }

    #[derive(Default)]
    pub struct NodeMetadata {
        /// Labels.
        pub labels: IndexMap<String, String>,
        /// Annotations.
        pub annotations: IndexMap<String, String>,
        /// Unused.
        pub name: Option<String>,
        /// Unused.
        pub generate_name: Option<String>,
        /// Unused.
        pub namespace: Option<String>,
        /// Unused.
        pub creation_timestamp: Option<String>,
        /// Unused.
        pub owner_references: Vec<FreeMap>,
    }

    #[derive(Default)]
    pub struct MachineSpec {
        /// Labels and annotations for the node.
        pub metadata: NodeMetadata,
        /// Taints for the node.
        pub taints: Vec<MachineTaint>,
        /// What holds up the Machine's deletion until its owner takes it out.
        pub lifecycle_hooks: LifecycleHooks,
        /// The cloud's name for the instance. The controller sets it.
        #[serde(rename = "providerID")]
        pub provider_id: Option<String>,
        /// The instance.
        ///
        /// Change: reaches new Machines only
        pub provider_spec: ProviderSpecHolder,
        /// Which of OpenShift's two APIs is in charge. seatrial has only `MachineAPI`.
        #[serde(rename = "authoritativeAPI")]
        pub authoritative_api: AuthoritativeApi,
    }

    #[derive(Default)]
    pub struct MachineTaint {
        /// The taint's key.
        ///
        /// Required.
        pub key: String,
        /// The taint's value.
        pub value: Option<String>,
        /// What happens to pods that do not tolerate it.
        ///
        /// Required.
        pub effect: TaintEffect,
        /// When it was added.
        pub time_added: Option<String>,
    }

    #[derive(Default)]
    pub struct LifecycleHooks {
        /// While there is one, the node is not drained.
        pub pre_drain: Vec<LifecycleHook>,
        /// While there is one, the instance is not deleted.
        pub pre_terminate: Vec<LifecycleHook>,
    }

    #[derive(Default)]
    pub struct LifecycleHook {
        /// What it is for.
        ///
        /// Required.
        pub name: String,
        /// Who will take it out.
        ///
        /// Required.
        pub owner: String,
    }

    #[derive(Default)]
    pub struct ProviderSpecHolder {
        /// A `GCPMachineProviderSpec` or an `IBMCloudMachineProviderSpec`.
        ///
        /// Required.
        pub value: FreeMap,
    }

    #[derive(Default)]
    pub struct SecretName {
        /// The name of a Secret in `openshift-machine-api`.
        ///
        /// Required.
        pub name: String,
    }
}

choices! {
    pub enum MachineApi { V1Beta1 = "machine.openshift.io/v1beta1" }
    pub enum DeletePolicy { Random = "Random", Newest = "Newest", Oldest = "Oldest" }
    pub enum AuthoritativeApi { Machine = "MachineAPI", Cluster = "ClusterAPI" }
}
