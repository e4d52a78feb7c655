//! The kinds of Compute Engine resources, and the key that names one resource.

use seatrial_engine::ResourceId;

/// A resource refers only to kinds that come before its own, so `destroy` deletes in the reverse order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Network,
    Subnet,
    Firewall,
    Router,
    Address,
    Check,
    GlobalCheck,
    HttpCheck,
    Disk,
    Instance,
    Group,
    Backend,
    TargetPool,
    Rule,
    Route,
}

#[derive(PartialEq)]
pub(crate) enum Scope {
    Global,
    Region,
    Zone,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Network,
        Self::Subnet,
        Self::Firewall,
        Self::Router,
        Self::Address,
        Self::Check,
        Self::GlobalCheck,
        Self::HttpCheck,
        Self::Disk,
        Self::Instance,
        Self::Group,
        Self::Backend,
        Self::TargetPool,
        Self::Rule,
        Self::Route,
    ];

    fn title(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Subnet => "subnet",
            Self::Firewall => "firewall rule",
            Self::Router => "router",
            Self::Address => "address",
            Self::Check | Self::GlobalCheck | Self::HttpCheck => "health check",
            Self::Disk => "disk",
            Self::Instance => "instance",
            Self::Group => "instance group",
            Self::Backend => "backend service",
            Self::TargetPool => "target pool",
            Self::Rule => "forwarding rule",
            Self::Route => "route",
        }
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Network | Self::Firewall | Self::GlobalCheck | Self::HttpCheck | Self::Route => Scope::Global,
            Self::Subnet
            | Self::Router
            | Self::Address
            | Self::Check
            | Self::Backend
            | Self::TargetPool
            | Self::Rule => Scope::Region,
            Self::Disk | Self::Instance | Self::Group => Scope::Zone,
        }
    }

    /// The kind's name in a URL.
    pub fn collection(self) -> &'static str {
        match self {
            Self::Network => "networks",
            Self::Subnet => "subnetworks",
            Self::Firewall => "firewalls",
            Self::Router => "routers",
            Self::Address => "addresses",
            Self::Check | Self::GlobalCheck => "healthChecks",
            Self::HttpCheck => "httpHealthChecks",
            Self::Disk => "disks",
            Self::Instance => "instances",
            Self::Group => "instanceGroups",
            Self::Backend => "backendServices",
            Self::TargetPool => "targetPools",
            Self::Rule => "forwardingRules",
            Self::Route => "routes",
        }
    }

    /// Ledgers store these strings, so they must never change.
    fn id_kind(self) -> &'static str {
        match self {
            Self::Network => "gcp-network",
            Self::Subnet => "gcp-subnet",
            Self::Firewall => "gcp-firewall",
            Self::Router => "gcp-router",
            Self::Address => "gcp-address",
            Self::Check => "gcp-check",
            Self::GlobalCheck => "gcp-globalcheck",
            Self::HttpCheck => "gcp-httpcheck",
            Self::Disk => "gcp-disk",
            Self::Instance => "gcp-instance",
            Self::Group => "gcp-group",
            Self::Backend => "gcp-backend",
            Self::TargetPool => "gcp-targetpool",
            Self::Rule => "gcp-rule",
            Self::Route => "gcp-route",
        }
    }
}

/// One resource of the project.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub kind: Kind,
    /// The zone is empty unless the kind is zonal.
    pub zone: String,
    pub name: String,
}

impl Key {
    pub fn new(kind: Kind, zone: &str, name: &str) -> Self {
        Self { kind, zone: zone.into(), name: name.into() }
    }

    pub fn id(&self) -> ResourceId {
        ResourceId::platform(self.kind.id_kind(), format!("{}/{}", self.zone, self.name).trim_start_matches('/'))
    }

    pub fn of(id: &ResourceId) -> Option<Self> {
        let (kind, path) = id.as_platform()?;
        let (zone, name) = path.split_once('/').unwrap_or(("", path));
        Some(Self::new(*Kind::ALL.iter().find(|it| it.id_kind() == kind)?, zone, name))
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind.title(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_that_released_ledgers_hold() {
        let stored = [
            "gcp-network/a",
            "gcp-subnet/a",
            "gcp-firewall/a",
            "gcp-router/a",
            "gcp-address/a",
            "gcp-check/a",
            "gcp-globalcheck/a",
            "gcp-httpcheck/a",
            "gcp-disk/a",
            "gcp-instance/a",
            "gcp-group/a",
            "gcp-backend/a",
            "gcp-targetpool/a",
            "gcp-rule/a",
            "gcp-route/a",
        ];
        assert_eq!(Kind::ALL.len(), stored.len());
        for (kind, id) in Kind::ALL.iter().zip(stored) {
            let key = Key::new(*kind, "", "a");
            assert_eq!(key.id().to_string(), id);
            assert_eq!(Key::of(&key.id()), Some(key));
        }
        let zonal = Key::new(Kind::Disk, "us-central1-a", "a");
        assert_eq!(zonal.id().to_string(), "gcp-disk/us-central1-a/a");
        assert_eq!(Key::of(&zonal.id()), Some(zonal));
    }
}
