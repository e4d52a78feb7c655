//! The bodies of the requests that seatrial sends, with the field names of IBM's API reference.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use seatrial_cloud::Json;
use seatrial_config::SecretText;
use serde::Serialize;
use serde_json::Value;

#[derive(PartialEq, Serialize)]
pub(crate) struct ById {
    pub id: String,
}

impl ById {
    pub fn of(resource: &Value) -> Self {
        Self { id: resource.text("/id").into() }
    }
}

#[derive(Serialize)]
pub(crate) struct ByName {
    pub name: String,
}

impl ByName {
    pub fn new(name: &str) -> Self {
        Self { name: name.into() }
    }
}

#[derive(Serialize)]
pub(crate) struct ByCrn {
    pub crn: String,
}

#[derive(Serialize)]
pub(crate) struct ByAddress {
    pub address: Ipv4Addr,
}

/// The body that creates an infrastructure resource, such as a VPC, a subnet or a load balancer.
#[derive(Serialize)]
pub(crate) struct Create {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_group: Option<ById>,
    #[serde(flatten)]
    pub settings: Settings,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Settings {
    Group { account_id: String },
    Vpc { address_prefix_management: &'static str },
    Prefix { zone: ByName, cidr: Ipv4Net },
    Gateway { zone: ByName, vpc: ById },
    Subnet { zone: ByName, vpc: ById, ipv4_cidr_block: Ipv4Net, public_gateway: ById },
    SecurityGroup { vpc: ById },
    Key { r#type: &'static str, public_key: String },
    FloatingIp { zone: ByName },
    HostGroup { zone: ByName, class: String, family: String },
    Host { profile: ByName, group: ById },
    LoadBalancer(LoadBalancer),
}

#[derive(Serialize)]
pub(crate) struct LoadBalancer {
    pub is_public: bool,
    pub subnets: Vec<ById>,
    pub security_groups: Vec<ById>,
    pub pools: Vec<BackendPool>,
    pub listeners: Vec<Listener>,
}

#[derive(Serialize)]
pub(crate) struct BackendPool {
    pub name: &'static str,
    pub protocol: &'static str,
    pub algorithm: &'static str,
    pub health_monitor: HealthMonitor,
}

#[derive(Serialize)]
pub(crate) struct HealthMonitor {
    pub r#type: &'static str,
    pub delay: u32,
    pub timeout: u32,
    pub max_retries: u32,
}

#[derive(Serialize)]
pub(crate) struct Listener {
    pub protocol: &'static str,
    pub port: u16,
    pub default_pool: ByName,
    pub idle_connection_timeout: u32,
}

#[derive(Serialize)]
pub(crate) struct PoolMembers {
    pub members: Vec<PoolMember>,
}

#[derive(Serialize)]
pub(crate) struct PoolMember {
    pub port: u16,
    pub target: ByAddress,
}

#[derive(Serialize)]
pub(crate) struct SecurityRule {
    pub direction: &'static str,
    pub protocol: &'static str,
    pub remote: RuleEnd,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<RuleEnd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_min: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_max: Option<u16>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum RuleEnd {
    Range { cidr_block: String },
    Group(ById),
}

#[derive(Serialize)]
pub(crate) struct Route {
    pub name: String,
    pub destination: Ipv4Net,
    pub zone: ByName,
    pub action: &'static str,
    pub next_hop: ByAddress,
}

#[derive(Serialize)]
pub(crate) struct Instance {
    pub name: String,
    pub zone: ByName,
    pub profile: ByName,
    pub image: ById,
    pub vpc: ById,
    pub resource_group: ById,
    pub keys: Vec<ById>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_target: Option<ById>,
    pub primary_network_interface: Interface,
    pub boot_volume_attachment: VolumeAttachment,
    pub metadata_service: MetadataService,
    pub user_data: SecretText,
}

#[derive(Serialize)]
pub(crate) struct Interface {
    pub name: String,
    pub subnet: ById,
    pub security_groups: Vec<ById>,
    pub allow_ip_spoofing: bool,
}

#[derive(Serialize)]
pub(crate) struct VolumeAttachment {
    pub name: String,
    pub delete_volume_on_instance_delete: bool,
    pub volume: Volume,
}

#[derive(Serialize)]
pub(crate) struct Volume {
    pub name: String,
    pub profile: ByName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iops: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encryption_key: Option<ByCrn>,
}

#[derive(Serialize)]
pub(crate) struct MetadataService {
    pub enabled: bool,
}

/// An instance's user data, which cloud-init reads.
#[derive(Serialize)]
pub(crate) struct CloudConfig {
    pub ssh_keys: HostKeys,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ssh_authorized_keys: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write_files: Vec<CloudInitFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runcmd: Vec<[&'static str; 1]>,
}

#[derive(Serialize)]
pub(crate) struct HostKeys {
    pub ed25519_private: SecretText,
    pub ed25519_public: String,
}

#[derive(Serialize)]
pub(crate) struct CloudInitFile {
    pub path: &'static str,
    pub permissions: &'static str,
    pub content: SecretText,
}

#[derive(Serialize)]
pub(crate) struct InstanceAction {
    pub r#type: &'static str,
}

#[derive(Serialize)]
pub(crate) struct FloatingIpPatch {
    pub target: ById,
}

#[derive(Serialize)]
pub(crate) struct HostPatch {
    pub instance_placement_enabled: bool,
}

#[derive(Serialize)]
pub(crate) struct Search {
    pub query: String,
    pub fields: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search_cursor: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct AttachTags {
    pub resources: Vec<TagTarget>,
    pub tag_names: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct TagTarget {
    pub resource_id: String,
}
