//! What identifies a resource. The text forms are stored in every ledger, so they never change.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use seatrial_base::Unit;
use serde::{Deserialize, Serialize};

/// Unless a variant says otherwise, its `String` is a node's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum ResourceId {
    /// The Kubernetes API, once it is ready. It is the parent of Kubernetes objects and of etcd's voting members.
    Api,
    /// Something that only the platform knows, such as a subnet.
    Platform {
        kind: String,
        name: String,
    },
    /// The host or instance. Everything else on the node descends from it.
    Machine(String),
    /// The cloud's route to a node's pods.
    Route(Ipv4Net),
    /// The record of which cluster owns a machine.
    Installation(String),
    /// A unit's binaries, copied to the node.
    Artifacts(String, Unit),
    Unit(String, Unit),
    EtcdMember(String),
    EtcdPromotion(String),
    EtcdAlarms,
    /// The Node object.
    Node(String),
    /// A Kubernetes object, by its API path without the leading slash.
    Object(String),
    /// A MachineSet, by name.
    MachineSet(String),
    StorageClass,
    Release {
        namespace: String,
        name: String,
    },
}

/// The node or the area that a resource belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    #[serde(rename = "this computer")]
    Computer,
    #[serde(rename = "cloud")]
    Cloud,
    #[serde(rename = "cluster")]
    Cluster,
    #[serde(untagged)]
    Node(String),
}

impl ResourceId {
    pub fn platform(kind: &str, name: &str) -> Self {
        Self::Platform { kind: kind.into(), name: name.into() }
    }

    /// The kind and the name of a platform's own resource.
    pub fn as_platform(&self) -> Option<(&str, &str)> {
        match self {
            Self::Platform { kind, name } => Some((kind, name)),
            _ => None,
        }
    }

    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Machine(node)
            | Self::Installation(node)
            | Self::Artifacts(node, _)
            | Self::Unit(node, _)
            | Self::EtcdMember(node)
            | Self::EtcdPromotion(node)
            | Self::Node(node) => Some(node),
            Self::Api
            | Self::Platform { .. }
            | Self::Route(_)
            | Self::EtcdAlarms
            | Self::Object(_)
            | Self::MachineSet(_)
            | Self::StorageClass
            | Self::Release { .. } => None,
        }
    }

    /// Whether the platform creates and deletes this resource.
    pub fn is_infrastructure(&self) -> bool {
        matches!(self, Self::Platform { .. } | Self::Machine(_) | Self::Route(_))
    }
}

impl Scope {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Computer => "this computer",
            Self::Cloud => "cloud",
            Self::Cluster => "cluster",
            Self::Node(name) => name,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api => write!(f, "api/ready"),
            Self::Platform { kind, name } => write!(f, "{kind}/{name}"),
            Self::Machine(node) => write!(f, "machine/{node}"),
            Self::Route(pods) => write!(f, "route/{pods}"),
            Self::Installation(node) => write!(f, "installation/{node}"),
            Self::Artifacts(node, unit) => write!(f, "staged/{node}/{unit}"),
            Self::Unit(node, unit) => write!(f, "service/{node}/{unit}"),
            Self::EtcdMember(node) => write!(f, "etcd-seat/{node}"),
            Self::EtcdPromotion(node) => write!(f, "etcd-vote/{node}"),
            Self::EtcdAlarms => write!(f, "etcd/alarms"),
            Self::Node(node) => write!(f, "node/{node}"),
            Self::Object(path) => write!(f, "object/{path}"),
            Self::MachineSet(name) => write!(f, "machineset/{name}"),
            Self::StorageClass => write!(f, "storage/default"),
            Self::Release { namespace, name } => write!(f, "release/{namespace}/{name}"),
        }
    }
}

impl FromStr for ResourceId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || format!("`{text}` is not the id of a resource");
        let (kind, name) = text.split_once('/').with_context(invalid)?;
        let node_and_unit = || {
            let (node, unit) = name.split_once('/')?;
            Some((node.to_owned(), Unit::from_name(unit)?))
        };
        let id = match kind {
            "api" => Some(Self::Api),
            "machine" => Some(Self::Machine(name.into())),
            "route" => name.parse().ok().map(Self::Route),
            "installation" => Some(Self::Installation(name.into())),
            "staged" => node_and_unit().map(|(node, unit)| Self::Artifacts(node, unit)),
            "service" => node_and_unit().map(|(node, unit)| Self::Unit(node, unit)),
            "etcd-seat" => Some(Self::EtcdMember(name.into())),
            "etcd-vote" => Some(Self::EtcdPromotion(name.into())),
            "etcd" => Some(Self::EtcdAlarms),
            "node" => Some(Self::Node(name.into())),
            "object" => Some(Self::Object(name.into())),
            "machineset" => Some(Self::MachineSet(name.into())),
            "storage" => Some(Self::StorageClass),
            "release" => {
                let parts = name.split_once('/');
                parts.map(|(namespace, name)| Self::Release { namespace: namespace.into(), name: name.into() })
            }
            _ => Some(Self::platform(kind, name)),
        };
        id.with_context(invalid)
    }
}

impl From<ResourceId> for String {
    fn from(id: ResourceId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ResourceId {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ids_of_released_ledgers_keep_their_meaning() {
        let node = || "n1".to_owned();
        let stored = [
            ("api/ready", ResourceId::Api),
            ("gcp-disk/zone-a/data", ResourceId::platform("gcp-disk", "zone-a/data")),
            ("machine/n1", ResourceId::Machine(node())),
            ("route/10.128.0.0/23", ResourceId::Route("10.128.0.0/23".parse().unwrap())),
            ("installation/n1", ResourceId::Installation(node())),
            ("staged/n1/seatrial-agent", ResourceId::Artifacts(node(), Unit::Agent)),
            ("service/n1/kube-apiserver", ResourceId::Unit(node(), Unit::ApiServer)),
            ("etcd-seat/n1", ResourceId::EtcdMember(node())),
            ("etcd-vote/n1", ResourceId::EtcdPromotion(node())),
            ("node/n1", ResourceId::Node(node())),
            ("object/api/v1/namespaces/a", ResourceId::Object("api/v1/namespaces/a".into())),
            ("machineset/a", ResourceId::MachineSet("a".into())),
            ("storage/default", ResourceId::StorageClass),
            ("release/web/shop", ResourceId::Release { namespace: "web".into(), name: "shop".into() }),
        ];
        for (text, id) in stored {
            assert_eq!(text.parse::<ResourceId>().unwrap(), id);
            assert_eq!(id.to_string(), text);
        }
        assert!("service/n1/unknown".parse::<ResourceId>().is_err());
    }
}
