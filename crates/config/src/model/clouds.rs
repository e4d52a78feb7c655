//! The list of clouds, and the types that hold any one cloud's settings.
//!
//! No `match` in this file has a catch-all arm, so the compiler leads from a new [`CloudKind`] to all that it needs.

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Gcp, GcpMachine, GcpPool, IbmCloud, IbmMachine, IbmPool, Platform, PoolPlatform, ServiceEndpoint};

choices! {
    pub enum CloudKind { Gcp = "gcp", IbmCloud = "ibmcloud" }
}

/// A cloud's section under `platform`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Gcp(Box<Gcp>),
    IbmCloud(Box<IbmCloud>),
}

/// A cloud's section under a pool's `platform`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hardware {
    Gcp(Box<GcpPool>),
    Ibm(IbmPool),
}

/// What a Machine asks of its cloud. Every instance request is made from one of these, a pool's too.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ProviderSpec {
    Gcp(Box<GcpMachine>),
    Ibm(Box<IbmMachine>),
}

impl CloudKind {
    /// Its name in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Gcp => "GCP",
            Self::IbmCloud => "IBM Cloud",
        }
    }

    /// The `kind` of its `providerSpec`.
    pub fn provider_spec_kind(self) -> &'static str {
        match self {
            Self::Gcp => GcpMachine::KIND,
            Self::IbmCloud => IbmMachine::KIND,
        }
    }

    pub(crate) fn provider_spec_schema(self, generator: schemars::SchemaGenerator) -> schemars::Schema {
        match self {
            Self::Gcp => generator.into_root_schema_for::<GcpMachine>(),
            Self::IbmCloud => generator.into_root_schema_for::<IbmMachine>(),
        }
    }

    /// A field that only this cloud's `providerSpec` has, which identifies one that lacks a `kind`.
    pub(crate) fn identifying_field(self) -> &'static str {
        match self {
            Self::Gcp => "machineType",
            Self::IbmCloud => "profile",
        }
    }
}

impl Platform {
    pub fn cloud(&self, kind: CloudKind) -> Option<Vendor> {
        match kind {
            CloudKind::Gcp => self.gcp.clone().map(Box::new).map(Vendor::Gcp),
            CloudKind::IbmCloud => self.ibmcloud.clone().map(Box::new).map(Vendor::IbmCloud),
        }
    }
}

impl PoolPlatform {
    pub fn cloud(&self, kind: CloudKind) -> Option<Hardware> {
        match kind {
            CloudKind::Gcp => self.gcp.clone().map(Box::new).map(Hardware::Gcp),
            CloudKind::IbmCloud => self.ibmcloud.clone().map(Hardware::Ibm),
        }
    }
}

impl Vendor {
    pub fn kind(&self) -> CloudKind {
        match self {
            Self::Gcp(_) => CloudKind::Gcp,
            Self::IbmCloud(_) => CloudKind::IbmCloud,
        }
    }

    pub fn region(&self) -> &str {
        match self {
            Self::Gcp(settings) => &settings.region,
            Self::IbmCloud(settings) => &settings.region,
        }
    }

    pub fn allowed_cidrs(&self) -> &[Ipv4Net] {
        match self {
            Self::Gcp(settings) => &settings.allowed_cidrs,
            Self::IbmCloud(settings) => &settings.allowed_cidrs,
        }
    }

    pub fn service_endpoints(&self) -> &[ServiceEndpoint] {
        match self {
            Self::Gcp(settings) => &settings.service_endpoints,
            Self::IbmCloud(settings) => &settings.service_endpoints,
        }
    }

    pub fn set_service_endpoints(&mut self, endpoints: &[ServiceEndpoint]) {
        match self {
            Self::Gcp(settings) => settings.service_endpoints = endpoints.to_vec(),
            Self::IbmCloud(settings) => settings.service_endpoints = endpoints.to_vec(),
        }
    }

    /// Removes `defaultMachinePlatform`, and returns it.
    pub fn take_default_pool(&mut self) -> Option<Hardware> {
        match self {
            Self::Gcp(settings) => settings.default_machine_platform.take().map(Box::new).map(Hardware::Gcp),
            Self::IbmCloud(settings) => settings.default_machine_platform.take().map(Hardware::Ibm),
        }
    }
}

impl Hardware {
    pub fn instance_type(&self) -> &str {
        let instance_type = match self {
            Self::Gcp(pool) => &pool.r#type,
            Self::Ibm(pool) => &pool.r#type,
        };
        instance_type.as_deref().unwrap_or_default()
    }

    /// An empty list leaves the choice to seatrial.
    pub fn zones(&self) -> &[String] {
        match self {
            Self::Gcp(pool) => &pool.zones,
            Self::Ibm(pool) => &pool.zones,
        }
    }
}

impl ProviderSpec {
    pub const DEFAULT_USER_DATA_SECRET: &str = "worker-user-data";

    pub fn parse(kind: CloudKind, value: Value) -> serde_json::Result<Self> {
        match kind {
            CloudKind::Gcp => serde_json::from_value(value).map(Self::Gcp),
            CloudKind::IbmCloud => serde_json::from_value(value).map(Self::Ibm),
        }
    }

    pub fn kind(&self) -> CloudKind {
        match self {
            Self::Gcp(_) => CloudKind::Gcp,
            Self::Ibm(_) => CloudKind::IbmCloud,
        }
    }

    pub fn region(&self) -> &str {
        match self {
            Self::Gcp(machine) => &machine.region,
            Self::Ibm(machine) => &machine.region,
        }
    }

    pub fn zone(&self) -> &str {
        match self {
            Self::Gcp(machine) => &machine.zone,
            Self::Ibm(machine) => &machine.zone,
        }
    }

    pub fn instance_type(&self) -> &str {
        match self {
            Self::Gcp(machine) => machine.machine_type(),
            Self::Ibm(machine) => &machine.profile,
        }
    }

    /// The Secret that says what to install on the instance.
    pub fn user_data_secret(&self) -> &str {
        let secret = match self {
            Self::Gcp(machine) => &machine.user_data_secret,
            Self::Ibm(machine) => &machine.user_data_secret,
        };
        secret.as_ref().map_or(Self::DEFAULT_USER_DATA_SECRET, |secret| &secret.name)
    }
}
