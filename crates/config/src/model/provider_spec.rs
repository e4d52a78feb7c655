//! What a Machine asks of its cloud. Every instance request is made from one of these, a pool's too.

use indexmap::IndexMap;

use super::{FreeMap, GcpDiskType, GcpEncryptionKey, HostMaintenance, SecretName, Switch};

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum ProviderSpec {
    Gcp(Box<GcpMachine>),
    Ibm(Box<IbmMachine>),
}

impl GcpMachine {
    pub const KIND: &str = "GCPMachineProviderSpec";
    pub const CREDENTIALS: &str = "gcp-cloud-credentials";
    /// Entries of an instance's metadata that seatrial sets, or that would undo those.
    pub const OWN_METADATA: [&str; 6] = [
        "startup-script",
        "startup-script-url",
        "ssh-keys",
        "block-project-ssh-keys",
        "enable-oslogin",
        "enable-guest-attributes",
    ];

    pub fn machine_type(&self) -> &str {
        self.machine_type.as_deref().unwrap_or("n1-standard-4")
    }
}

impl IbmMachine {
    pub const KIND: &str = "IBMCloudMachineProviderSpec";
    pub const CREDENTIALS: &str = "ibmcloud-credentials";
}

impl ProviderSpec {
    pub const DEFAULT_USER_DATA_SECRET: &str = "worker-user-data";

    pub fn zone(&self) -> &str {
        match self {
            Self::Gcp(it) => &it.zone,
            Self::Ibm(it) => &it.zone,
        }
    }

    pub fn instance_type(&self) -> &str {
        match self {
            Self::Gcp(it) => it.machine_type(),
            Self::Ibm(it) => &it.profile,
        }
    }

    /// The Secret that says what to install on the instance.
    pub fn recipe(&self) -> &str {
        let secret = match self {
            Self::Gcp(it) => &it.user_data_secret,
            Self::Ibm(it) => &it.user_data_secret,
        };
        secret.as_ref().map_or(Self::DEFAULT_USER_DATA_SECRET, |secret| &secret.name)
    }
}

sections! {
    /// An instance on GCP.
    #[derive(Default)]
    pub struct GcpMachine {
        /// `machine.openshift.io/v1beta1`, or the older `gcpprovider.openshift.io/v1beta1`.
        pub api_version: Option<String>,
        /// `GCPMachineProviderSpec`.
        pub kind: Option<String>,
        /// Unused.
        pub metadata: FreeMap,
        /// The project.
        ///
        /// Default: the cluster's
        #[serde(rename = "projectID")]
        pub project_id: Option<String>,
        /// The region.
        ///
        /// Required.
        /// Example: `us-central1`
        pub region: String,
        /// The zone.
        ///
        /// Required.
        /// Example: `us-central1-a`
        pub zone: String,
        /// The machine type.
        ///
        /// Default: n1-standard-4
        pub machine_type: Option<String>,
        /// GPUs to attach to an `n1` machine type. OpenShift drops `guestAccelerators`, the name that GCP has for this.
        ///
        /// Example: `[{type: nvidia-tesla-t4, count: 1}]`
        pub gpus: Vec<MachineGpu>,
        /// What happens when the host is serviced. An instance with GPUs cannot migrate.
        ///
        /// Default: Terminate with GPUs, else Migrate; on OpenShift always Migrate
        pub on_host_maintenance: Option<HostMaintenance>,
        /// Whether GCP starts the instance again after it has stopped it.
        ///
        /// Default: Always, unless it is preemptible or Spot
        pub restart_policy: Option<RestartPolicy>,
        /// Makes it a preemptible instance.
        pub preemptible: bool,
        /// Makes it a Spot instance.
        pub provisioning_model: Option<ProvisioningModel>,
        /// The disks.
        ///
        /// Default: a boot disk of 128 GB with Ubuntu LTS
        pub disks: Vec<MachineDisk>,
        /// The network interfaces. The first is the node's.
        ///
        /// Default: one in the cluster's subnet for workers
        pub network_interfaces: Vec<GcpInterface>,
        /// The one account that the instance acts as. Destroy keeps an account that seatrial did not make.
        pub service_accounts: Vec<GcpAccount>,
        /// Network tags, besides the one that the cluster's firewall rules match.
        pub tags: Vec<String>,
        /// Labels for the instance.
        pub labels: IndexMap<String, String>,
        /// Entries for the instance's metadata.
        pub gcp_metadata: Vec<GcpMetadata>,
        /// Lets the instance pass on its pods' packets, which a `Routed` cluster needs.
        ///
        /// Default: true on a Routed cluster
        #[serde(rename = "canIPForward")]
        pub can_ip_forward: Option<bool>,
        /// Keeps the instance from being deleted. A seatrial cluster refuses `true`.
        pub deletion_protection: bool,
        /// Secure Boot, and the virtual TPM.
        pub shielded_instance_config: Shielding,
        /// Encrypts the instance's memory.
        pub confidential_compute: ConfidentialCompute,
        /// Resource Manager tags for the instance and its disks.
        pub resource_manager_tags: Vec<ResourceTag>,
        /// Load balancers' pools to join. A seatrial cluster refuses them.
        pub target_pools: Vec<String>,
        /// What is installed on the instance. Each pool has a Secret `POOL-user-data` with its kubelet settings.
        ///
        /// Default: {name: worker-user-data}
        pub user_data_secret: Option<SecretName>,
        /// A seatrial cluster takes only `gcp-cloud-credentials`, by which it means the control planes' own account.
        pub credentials_secret: Option<SecretName>,
    }

    #[derive(Default)]
    pub struct MachineGpu {
        /// The accelerator type.
        ///
        /// Required.
        /// Example: `nvidia-tesla-t4`
        pub r#type: String,
        /// How many. 0 means 1.
        pub count: u32,
    }

    #[derive(Default)]
    pub struct MachineDisk {
        /// Whether the instance starts from it.
        pub boot: bool,
        /// Whether it is deleted with the instance.
        ///
        /// Default: true for the boot disk
        pub auto_delete: Option<bool>,
        /// Its size, from 16 on. 0 means 128.
        #[schemars(range(max = 65536))]
        pub size_gb: u32,
        /// The kind of disk.
        ///
        /// Default: pd-ssd where the machine family takes it; on OpenShift pd-standard
        pub r#type: Option<GcpDiskType>,
        /// The image. One without a `/` is in the cluster's project.
        ///
        /// Default: Ubuntu LTS for the boot disk
        pub image: Option<String>,
        /// Labels for the disk.
        pub labels: IndexMap<String, String>,
        /// Your own key for the disk. Destroy keeps it.
        pub encryption_key: Option<GcpEncryptionKey>,
    }

    #[derive(Default)]
    pub struct GcpInterface {
        /// The network's name.
        ///
        /// Required.
        pub network: String,
        /// The subnet's name.
        ///
        /// Required.
        pub subnetwork: String,
        /// The network's project.
        ///
        /// Default: the cluster's
        #[serde(rename = "projectID")]
        pub project_id: Option<String>,
        /// Gives it a public address.
        #[serde(rename = "publicIP")]
        pub public_ip: bool,
    }

    #[derive(Default)]
    pub struct GcpAccount {
        /// The account's email address.
        ///
        /// Required.
        pub email: String,
        /// The scopes of its tokens.
        ///
        /// Required.
        /// Example: `[https://www.googleapis.com/auth/cloud-platform]`
        pub scopes: Vec<String>,
    }

    #[derive(Default)]
    pub struct GcpMetadata {
        /// The entry's key.
        ///
        /// Required.
        pub key: String,
        /// Its value, which every process on the instance can read.
        pub value: Option<String>,
    }

    #[derive(Default)]
    pub struct Shielding {
        /// Boots only signed software.
        ///
        /// Default: Disabled
        pub secure_boot: Option<Switch>,
        /// Gives it a virtual TPM.
        ///
        /// Default: Enabled
        pub virtualized_trusted_platform_module: Option<Switch>,
        /// Measures each boot, which needs the TPM.
        ///
        /// Default: Enabled
        pub integrity_monitoring: Option<Switch>,
    }

    #[derive(Default)]
    pub struct ResourceTag {
        /// The organization or project that defines the tag.
        ///
        /// Required.
        #[serde(rename = "parentID")]
        pub parent_id: String,
        /// The key's short name.
        ///
        /// Required.
        pub key: String,
        /// The value's short name.
        ///
        /// Required.
        pub value: String,
    }

    /// An instance on IBM Cloud. Everything in the cloud is given by name.
    #[derive(Default)]
    pub struct IbmMachine {
        /// `ibmcloudproviderconfig.openshift.io/v1beta1`.
        pub api_version: Option<String>,
        /// `IBMCloudMachineProviderSpec`.
        pub kind: Option<String>,
        /// Unused.
        pub metadata: FreeMap,
        /// The region.
        ///
        /// Required.
        /// Example: `eu-de`
        pub region: String,
        /// The zone.
        ///
        /// Required.
        /// Example: `eu-de-1`
        pub zone: String,
        /// The instance profile. GPUs come with it, as in `gx3-16x80x1l4`.
        ///
        /// Required.
        /// Example: `bx2-4x16`
        pub profile: String,
        /// The image.
        ///
        /// Default: the newest Ubuntu LTS; OpenShift needs a name
        pub image: Option<String>,
        /// The VPC.
        ///
        /// Required.
        pub vpc: String,
        /// The instance's resource group. Destroy keeps a group that seatrial did not make.
        ///
        /// Required.
        pub resource_group: String,
        /// The group of the VPC and the subnet.
        ///
        /// Default: resourceGroup
        pub network_resource_group: Option<String>,
        /// The node's network interface.
        ///
        /// Required.
        pub primary_network_interface: IbmInterface,
        /// A dedicated host in the zone. Destroy keeps a host that seatrial did not make.
        pub dedicated_host: Option<String>,
        /// The boot volume.
        pub boot_volume: MachineVolume,
        /// Tags for the instance, attached as `name:value`.
        pub tags: Vec<IbmTag>,
        /// What is installed on the instance. Each pool has a Secret `POOL-user-data` with its kubelet settings.
        ///
        /// Default: {name: worker-user-data}
        pub user_data_secret: Option<SecretName>,
        /// A seatrial cluster takes only `ibmcloud-credentials`.
        pub credentials_secret: Option<SecretName>,
    }

    #[derive(Default)]
    pub struct IbmInterface {
        /// The subnet.
        ///
        /// Required.
        pub subnet: String,
        /// Security groups, besides the one that all of the cluster's nodes are in.
        pub security_groups: Vec<String>,
    }

    #[derive(Default)]
    pub struct MachineVolume {
        /// The CRN of your own key. Destroy keeps the key.
        pub encryption_key: Option<String>,
        /// The volume's profile.
        ///
        /// Default: general-purpose
        pub profile: Option<VolumeProfile>,
        /// Its size: up to 250, or 32000 with `sdp`.
        ///
        /// Default: 100
        #[serde(rename = "sizeGiB")]
        #[schemars(range(max = 32000))]
        pub size_gib: Option<u32>,
        /// Operations a second, with `custom` and `sdp`.
        pub iops: Option<u32>,
        /// Megabits a second, with `sdp`.
        pub bandwidth: Option<u32>,
    }

    #[derive(Default)]
    pub struct IbmTag {
        /// The tag's name.
        ///
        /// Required.
        pub name: String,
        /// Its value.
        ///
        /// Required.
        pub value: String,
    }
}

choices! {
    pub enum RestartPolicy { Always = "Always", Never = "Never" }
    pub enum ProvisioningModel { Spot = "Spot" }
    pub enum ConfidentialCompute {
        Disabled = "Disabled",
        Enabled = "Enabled",
        Sev = "AMDEncryptedVirtualization",
        SevSnp = "AMDEncryptedVirtualizationNestedPaging",
        Tdx = "IntelTrustedDomainExtensions",
    }
    pub enum VolumeProfile {
        GeneralPurpose = "general-purpose",
        Tier5 = "5iops-tier",
        Tier10 = "10iops-tier",
        Custom = "custom",
        Sdp = "sdp",
    }
}
