use ipnet::Ipv4Net;

use super::ServiceEndpoint;
use super::formats::Cidr;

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
