use ipnet::Ipv4Net;

use super::ServiceEndpoint;
use super::formats::Cidr;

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
