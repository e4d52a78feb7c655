//! The kinds of resources, in an order in which each depends only on earlier ones.

use seatrial_base::ExitCode;
use seatrial_cloud::Json;
use seatrial_engine::Scope;
use seatrial_engine::{ResourceId, ResourceMeta};
use serde_json::Value;

use crate::service::Service;

macro_rules! kinds {
    ($($kind:ident $title:literal $path:literal $list:literal $state:literal $ready:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn title(self) -> &'static str {
                match self { $(Self::$kind => $title),* }
            }

            /// The path is empty for kinds that lie inside a VPC's own path.
            pub fn path(self) -> &'static str {
                match self { $(Self::$kind => $path),* }
            }

            /// The JSON key that holds the items of a list reply.
            pub fn list(self) -> &'static str {
                match self { $(Self::$kind => $list),* }
            }

            /// Returns the field that holds a resource's state, and the value that means ready.
            fn readiness(self) -> (&'static str, &'static str) {
                match self { $(Self::$kind => ($state, $ready)),* }
            }
        }
    };
}

kinds! {
    Group "resource group" "/v2/resource_groups" "resources" "" "";
    Vpc "VPC" "/vpcs" "vpcs" "status" "available";
    Prefix "address prefix" "" "address_prefixes" "" "";
    Gateway "public gateway" "/public_gateways" "public_gateways" "status" "available";
    Subnet "subnet" "/subnets" "subnets" "status" "available";
    SecurityGroup "security group" "/security_groups" "security_groups" "" "";
    Key "SSH key" "/keys" "keys" "" "";
    HostGroup "dedicated host group" "/dedicated_host/groups" "groups" "" "";
    Host "dedicated host" "/dedicated_hosts" "dedicated_hosts" "lifecycle_state" "stable";
    Volume "volume" "/volumes" "volumes" "status" "available";
    FloatingIp "floating IP" "/floating_ips" "floating_ips" "status" "available";
    LoadBalancer "load balancer" "/load_balancers" "load_balancers" "provisioning_status" "active";
    Instance "instance" "/instances" "instances" "status" "running";
    Route "route" "" "routes" "lifecycle_state" "stable";
}

impl Kind {
    pub fn service(self) -> Service {
        if self == Self::Group { Service::ResourceManager } else { Service::Vpc }
    }

    pub fn state(self, resource: &Value) -> &str {
        resource[self.readiness().0].text("")
    }

    pub fn is_ready(self, resource: &Value) -> bool {
        self.state(resource) == self.readiness().1
    }

    pub fn is_deleting(self, resource: &Value) -> bool {
        matches!(self.state(resource), "deleting" | "delete_pending" | "pending_deletion")
    }

    /// Ledgers store these strings, so they must never change.
    fn id_kind(self) -> &'static str {
        match self {
            Self::Group => "ibm-group",
            Self::Vpc => "ibm-vpc",
            Self::Prefix => "ibm-prefix",
            Self::Gateway => "ibm-gateway",
            Self::Subnet => "ibm-subnet",
            Self::SecurityGroup => "ibm-securitygroup",
            Self::Key => "ibm-key",
            Self::HostGroup => "ibm-hostgroup",
            Self::Host => "ibm-host",
            Self::Volume => "ibm-volume",
            Self::FloatingIp => "ibm-floatingip",
            Self::LoadBalancer => "ibm-balancer",
            Self::Instance => "ibm-instance",
            Self::Route => "ibm-route",
        }
    }
}

/// A resource, by the name that it was made or borrowed under.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub kind: Kind,
    pub name: String,
}

impl Key {
    pub fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into() }
    }

    pub fn id(&self) -> ResourceId {
        ResourceId::platform(self.kind.id_kind(), &self.name)
    }

    pub fn of(id: &ResourceId) -> Option<Self> {
        let (kind, name) = id.as_platform()?;
        Some(Self::new(*Kind::ALL.iter().find(|it| it.id_kind() == kind)?, name))
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind.title(), self.name)
    }

    pub fn meta(&self) -> ResourceMeta {
        ResourceMeta::new(self.id(), Scope::Cloud, self.title(), ExitCode::Infrastructure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_that_released_ledgers_hold() {
        let stored = [
            "ibm-group/a",
            "ibm-vpc/a",
            "ibm-prefix/a",
            "ibm-gateway/a",
            "ibm-subnet/a",
            "ibm-securitygroup/a",
            "ibm-key/a",
            "ibm-hostgroup/a",
            "ibm-host/a",
            "ibm-volume/a",
            "ibm-floatingip/a",
            "ibm-balancer/a",
            "ibm-instance/a",
            "ibm-route/a",
        ];
        assert_eq!(Kind::ALL.len(), stored.len());
        for (kind, id) in Kind::ALL.iter().zip(stored) {
            let key = Key::new(*kind, "a");
            assert_eq!(key.id().to_string(), id);
            assert_eq!(Key::of(&key.id()), Some(key));
        }
    }
}
