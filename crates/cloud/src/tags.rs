use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use seatrial_base::digest;
use seatrial_config::model::ProviderSpec;
use seatrial_render::machine_api::without_blanks;
use serde_json::{Value, json};

pub const CLUSTER_TAG: &str = seatrial_spec::Cloud::TAG;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    ControlPlane,
    /// A worker of one of the file's pools.
    Pool,
    /// A worker of a MachineSet or Machine of the user's, which `apply` leaves alone.
    Users,
    Bastion,
}

/// The metadata that is stored on each instance. Its text form is a valid resource name on every cloud.
#[derive(Clone, Debug, PartialEq)]
pub struct InstanceTags {
    pub purpose: Purpose,
    /// A digest of its MachineSet's name.
    pub set: String,
    /// A digest of the provider spec that the instance was created from.
    pub template_digest: String,
    pub pod_subnet: Ipv4Net,
}

const PURPOSES: [(Purpose, &str); 4] = [
    (Purpose::ControlPlane, "control"),
    (Purpose::Pool, "pool"),
    (Purpose::Users, "users"),
    (Purpose::Bastion, "bastion"),
];

/// Returns the `providerSpec.value` without unset fields, so a field that a later seatrial adds changes no digest.
pub(crate) fn provider_value(spec: &ProviderSpec) -> Value {
    let mut value = without_blanks(json!(spec));
    value.as_object_mut().into_iter().for_each(|map| map.retain(|key, it| *it != false || key == "canIPForward"));
    value
}

impl InstanceTags {
    pub fn new(purpose: Purpose, set: &str, spec: &ProviderSpec, pod_subnet: Ipv4Net) -> Self {
        let mut value = provider_value(spec);
        value.sort_all_objects();
        Self { purpose, set: short(set), template_digest: short(&value.to_string()), pod_subnet }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let [purpose, set, template_digest, network, length] = text.split('-').collect::<Vec<_>>().try_into().ok()?;
        let network = Ipv4Addr::from_bits(u32::from_str_radix(network, 16).ok()?);
        Some(Self {
            purpose: PURPOSES.iter().find(|(_, name)| *name == purpose)?.0,
            set: set.into(),
            template_digest: template_digest.into(),
            pod_subnet: Ipv4Net::new(network, length.parse().ok()?).ok()?,
        })
    }
}

pub(crate) fn short(text: &str) -> String {
    digest::of(text)[..8].into()
}

impl fmt::Display for InstanceTags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { purpose, set, template_digest, pod_subnet } = self;
        let (network, length) = (pod_subnet.network().to_bits(), pod_subnet.prefix_len());
        write!(f, "{}-{set}-{template_digest}-{network:08x}-{length}", PURPOSES[*purpose as usize].1)
    }
}
