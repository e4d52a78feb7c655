//! IBM Cloud: the platform's section, a pool's, and a Machine's `providerSpec`.

use ipnet::Ipv4Net;

use super::endpoint::ServiceEndpoint;
use super::formats::{Cidr, FreeMap};
use super::machine::SecretName;

sections! {
    #[derive(Default)]
    pub struct IbmCloud {
        /// The region.
        ///
        /// Required.
        /// Example: `eu-de`
        pub region: String,
        /// An existing resource group. It need not be empty. Destroy keeps the group, its dedicated hosts and all
        /// else that seatrial did not make.
        ///
        /// Default: seatrial makes one
        /// Example: `shared`
        pub resource_group_name: Option<String>,
        /// The existing group that holds `vpcName` and its subnets. Destroy keeps it.
        ///
        /// Example: `network`
        pub network_resource_group_name: Option<String>,
        /// An existing VPC, set together with its group and subnets. Destroy keeps it.
        ///
        /// Default: seatrial makes one
        /// Example: `shared`
        pub vpc_name: Option<String>,
        /// Existing subnets for the control planes, one per zone. Destroy keeps them.
        ///
        /// Example: `[control-1, control-2, control-3]`
        pub control_plane_subnets: Vec<String>,
        /// Existing subnets for the workers, one per zone. Destroy keeps them.
        ///
        /// Example: `[compute-1, compute-2, compute-3]`
        pub compute_subnets: Vec<String>,
        /// Where SSH may come from. It takes keys only.
        ///
        /// Default: anywhere; with publish: Internal, the private ranges
        /// Example: `[203.0.113.0/24]`
        /// Change: in place
        #[serde(rename = "allowedCIDRs")]
        #[schemars(with = "Vec<Cidr>")]
        pub allowed_cidrs: Vec<Ipv4Net>,
        /// Other addresses for `IAM`, `VPC`, `ResourceManager`, `ResourceController`, `GlobalTagging` and
        /// `GlobalSearch`. The control planes use them too.
        ///
        /// Example: `[{name: IAM, url: "https://private.iam.example.com"}]`
        /// Change: in place
        pub service_endpoints: Vec<ServiceEndpoint>,
        /// Settings for every pool that does not have its own.
        ///
        /// Example: `{type: bx2-8x32}`
        /// Change: replaces machines
        pub default_machine_platform: Option<IbmPool>,
    }

    #[derive(Default)]
    pub struct IbmPool {
        /// The instance profile.
        ///
        /// Default: bx2-4x16
        /// Example: `mx2-4x32`
        pub r#type: Option<String>,
        /// The zones to spread over.
        ///
        /// Default: those of the region's that have the profile
        /// Example: `[eu-de-1]`
        pub zones: Vec<String>,
        /// The boot volume.
        ///
        /// Example: `{encryptionKey: "crn:v1:bluemix:public:kms:eu-de:a/1::key:2"}`
        pub boot_volume: Option<IbmBootVolume>,
        /// Dedicated hosts for the instances, one per entry of `zones`. The resource group need not be empty, and
        /// destroy keeps an existing group and its hosts; it deletes only a host that seatrial made.
        ///
        /// Example: `[{name: my-host}]`
        pub dedicated_hosts: Vec<DedicatedHost>,
    }

    #[derive(Default)]
    pub struct IbmBootVolume {
        /// The CRN of your own key. Destroy keeps the key.
        ///
        /// Default: IBM's key
        /// Example: `"crn:v1:bluemix:public:kms:eu-de:a/1::key:2"`
        pub encryption_key: Option<String>,
    }

    #[derive(Default)]
    pub struct DedicatedHost {
        /// An existing host. Destroy keeps it.
        ///
        /// Example: `my-host`
        pub name: Option<String>,
        /// The profile of a host for seatrial to make, in place of `name`. Destroy deletes it.
        ///
        /// Example: `bx2-host-152x608`
        pub profile: Option<String>,
    }
}

sections! {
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
    pub enum VolumeProfile {
        GeneralPurpose = "general-purpose",
        Tier5 = "5iops-tier",
        Tier10 = "10iops-tier",
        Custom = "custom",
        Sdp = "sdp",
    }
}

impl IbmMachine {
    pub const KIND: &str = "IBMCloudMachineProviderSpec";
    pub const CREDENTIALS: &str = "ibmcloud-credentials";
}
