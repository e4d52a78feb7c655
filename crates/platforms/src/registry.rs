//! Maps each cloud and each storage driver to its implementation.

use std::sync::Arc;

use anyhow::Result;
use seatrial_cloud::InfrastructureProvider;
use seatrial_spec::{Caller, Cloud, CloudDefinition, CloudKind, Credentials, Driver, Registry, StorageDriver};

use crate::cinder::Cinder;
use crate::ebs::Ebs;
use crate::node_folders::NodeFolders;

pub static REGISTRY: &dyn Registry = &BuiltIn;

struct BuiltIn;

struct Entry {
    definition: &'static dyn CloudDefinition,
    connect: fn(&Cloud, Credentials) -> Result<Arc<dyn InfrastructureProvider>>,
}

fn entry(kind: CloudKind) -> Entry {
    match kind {
        CloudKind::Gcp => Entry { definition: &seatrial_gcp::Definition, connect: seatrial_gcp::connect },
        CloudKind::IbmCloud => {
            Entry { definition: &seatrial_ibmcloud::Definition, connect: seatrial_ibmcloud::connect }
        }
    }
}

impl Registry for BuiltIn {
    fn cloud(&self, kind: CloudKind) -> &'static dyn CloudDefinition {
        entry(kind).definition
    }

    fn storage_driver(&self, driver: Driver) -> &'static dyn StorageDriver {
        match driver {
            Driver::Local => &NodeFolders,
            Driver::AwsEbs => &Ebs,
            Driver::GcePd => &seatrial_gcp::PersistentDisk,
            Driver::Cinder => &Cinder,
            Driver::IbmVpc => &seatrial_ibmcloud::VpcBlock,
        }
    }
}

/// Makes the cloud's client. Nothing is sent until it is used.
pub fn connect(cloud: &Cloud, credentials: Credentials) -> Result<Arc<dyn InfrastructureProvider>> {
    (entry(cloud.kind()).connect)(cloud, credentials)
}

/// The credentials of whoever runs the command, with the API key from the environment if the cloud takes one.
pub fn user_credentials(kind: CloudKind) -> Credentials {
    let source = entry(kind).definition.profile().api_key.as_ref();
    let written = source.and_then(|source| std::env::var(source.variable).ok());
    let api_key = written.as_deref().map(str::trim).filter(|key| !key.is_empty()).map(Into::into);
    Credentials { caller: Caller::User, api_key }
}
