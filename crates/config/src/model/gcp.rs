//! GCP: the platform's section, a pool's, and a Machine's `providerSpec`.

use indexmap::IndexMap;
use ipnet::Ipv4Net;

use super::endpoint::ServiceEndpoint;
use super::formats::{Cidr, FreeMap};
use super::machine::SecretName;

sections! {
    #[derive(Default)]
    pub struct Gcp {
        /// The project. It is borrowed: destroy keeps it.
        ///
        /// Required.
        /// Example: `my-project`
        #[serde(rename = "projectID")]
        pub project_id: String,
        /// The region.
        ///
        /// Required.
        /// Example: `us-central1`
        pub region: String,
        /// An existing network, set together with both subnets. Destroy keeps it.
        ///
        /// Default: seatrial makes one
        /// Example: `shared`
        pub network: Option<String>,
        /// An existing subnet for the control planes. Destroy keeps it.
        ///
        /// Example: `shared-control`
        pub control_plane_subnet: Option<String>,
        /// An existing subnet for the workers. Destroy keeps it.
        ///
        /// Example: `shared-compute`
        pub compute_subnet: Option<String>,
        /// Labels for every resource that can have them.
        ///
        /// Example: `[{key: team, value: platform}]`
        pub user_labels: Vec<GcpLabel>,
        /// Where SSH may come from. It takes keys only.
        ///
        /// Default: anywhere; with publish: Internal, the private ranges
        /// Example: `[203.0.113.0/24]`
        /// Change: in place
        #[serde(rename = "allowedCIDRs")]
        #[schemars(with = "Vec<Cidr>")]
        pub allowed_cidrs: Vec<Ipv4Net>,
        /// Other addresses for `compute`, `iam` and `cloudresourcemanager`. The control planes use them too.
        ///
        /// Example: `[{name: compute, url: "https://compute.private.example.com"}]`
        /// Change: in place
        pub service_endpoints: Vec<ServiceEndpoint>,
        /// Settings for every pool that does not have its own.
        ///
        /// Example: `{type: n2-standard-8}`
        /// Change: replaces machines
        pub default_machine_platform: Option<GcpPool>,
    }

    #[derive(Default)]
    pub struct GcpLabel {
        /// Lower-case letters, digits, `_` and `-`, starting with a letter.
        ///
        /// Required.
        /// Example: `team`
        pub key: String,
        /// Lower-case letters, digits, `_` and `-`.
        ///
        /// Required.
        /// Example: `platform`
        pub value: String,
    }

    #[derive(Default)]
    pub struct GcpPool {
        /// The machine type.
        ///
        /// Default: n2-standard-4
        /// Example: `g2-standard-8`
        pub r#type: Option<String>,
        /// The zones to spread over.
        ///
        /// Default: up to three of the region's that have the machine type and GPU
        /// Example: `[us-central1-a]`
        pub zones: Vec<String>,
        /// GPUs to attach. Machine types with built-in GPUs need none.
        ///
        /// Example: `[{type: nvidia-tesla-t4, count: 1}]`
        pub gpus: Vec<Gpu>,
        /// What happens when the host is serviced.
        ///
        /// Default: Terminate with GPUs, else Migrate
        /// Example: `Terminate`
        pub on_host_maintenance: Option<HostMaintenance>,
        /// The boot disk.
        ///
        /// Example: `{diskSizeGB: 256}`
        pub os_disk: GcpDisk,
        /// The boot image. Destroy keeps it.
        ///
        /// Default: Ubuntu LTS
        /// Example: `{project: my-project, name: my-image}`
        pub os_image: Option<GcpImage>,
        /// Whether the instances use Secure Boot.
        ///
        /// Default: Disabled
        /// Example: `Enabled`
        pub secure_boot: Option<Switch>,
        /// The email address of an existing service account. seatrial gives it no role, and destroy keeps it.
        ///
        /// Default: seatrial makes one
        /// Example: `nodes@my-project.iam.gserviceaccount.com`
        pub service_account: Option<String>,
        /// Further network tags.
        ///
        /// Example: `[web]`
        pub tags: Vec<String>,
    }

    #[derive(Default)]
    pub struct Gpu {
        /// The accelerator type.
        ///
        /// Required.
        /// Example: `nvidia-tesla-t4`
        pub r#type: String,
        /// How many each instance gets.
        ///
        /// Required.
        /// Example: `1`
        #[schemars(range(min = 1, max = 16))]
        pub count: u32,
    }

    #[derive(Default)]
    pub struct GcpDisk {
        /// The kind of disk.
        ///
        /// Default: pd-ssd where the machine family takes it, else hyperdisk-balanced
        /// Example: `pd-balanced`
        pub disk_type: Option<GcpDiskType>,
        /// Its size. `DiskSizeGB` is read too.
        ///
        /// Default: 128
        /// Example: `256`
        #[serde(rename = "diskSizeGB")]
        #[schemars(range(min = 16, max = 65536))]
        pub disk_size_gb: Option<u32>,
        /// Your own key for the disk.
        ///
        /// Default: Google's key
        /// Example: `{kmsKey: {name: disks, keyRing: main, location: global}}`
        pub encryption_key: Option<GcpEncryptionKey>,
    }

    #[derive(Default)]
    pub struct GcpEncryptionKey {
        /// A key in Cloud KMS. Destroy keeps it.
        ///
        /// Required.
        /// Example: `{name: disks, keyRing: main, location: global}`
        pub kms_key: KmsKey,
        /// The service account that uses the key.
        ///
        /// Default: Compute Engine's
        /// Example: `keys@my-project.iam.gserviceaccount.com`
        pub kms_key_service_account: Option<String>,
    }

    #[derive(Default)]
    pub struct KmsKey {
        /// The key's name.
        ///
        /// Required.
        /// Example: `disks`
        pub name: String,
        /// Its key ring.
        ///
        /// Required.
        /// Example: `main`
        pub key_ring: String,
        /// The key ring's location.
        ///
        /// Required.
        /// Example: `global`
        pub location: String,
        /// The key ring's project.
        ///
        /// Default: the cluster's
        /// Example: `my-keys`
        #[serde(rename = "projectID")]
        pub project_id: Option<String>,
    }

    #[derive(Default)]
    pub struct GcpImage {
        /// The image's project.
        ///
        /// Required.
        /// Example: `my-project`
        pub project: String,
        /// The image's name.
        ///
        /// Required.
        /// Example: `my-image`
        pub name: String,
    }
}

choices! {
    pub enum HostMaintenance { Migrate = "Migrate", Terminate = "Terminate" }
    pub enum Switch { Disabled = "Disabled", Enabled = "Enabled" }
    pub enum GcpDiskType {
        Ssd = "pd-ssd",
        Balanced = "pd-balanced",
        Standard = "pd-standard",
        Hyperdisk = "hyperdisk-balanced",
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
