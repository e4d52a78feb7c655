//! Which code serves which platform.

use std::sync::Arc;

use anyhow::Result;
use seatrial_artifacts::Cache;
use seatrial_cloud::{CloudPlatform, InfrastructureProvider};
use seatrial_engine::Ledger;
use seatrial_node::Platform;
use seatrial_spec::{self as spec, Cloud, Vendor};

use crate::Context;
use crate::existing::NoMachines;

/// What a platform may need to know of its cluster.
pub(crate) struct Setting<'a> {
    pub cluster_id: &'a str,
    pub api_port: u16,
    pub ledger: &'a Ledger,
    pub cache: Cache,
    pub mirror: Option<String>,
}

pub(crate) fn platform(
    settings: &spec::Platform,
    setting: Setting<'_>,
    context: &Context,
) -> Result<Arc<dyn Platform>> {
    let (Context { progress, prompt, .. }, Setting { cluster_id, api_port, ledger, cache, mirror }) =
        (context.clone(), setting);
    Ok(match settings {
        spec::Platform::Local { .. } => seatrial_local::Local::new(cluster_id, api_port, cache, mirror, progress),
        spec::Platform::Ssh(settings) => Arc::new(seatrial_ssh::Ssh::new(settings.clone(), prompt)),
        spec::Platform::Existing(_) => Arc::new(NoMachines),
        spec::Platform::Cloud(cloud) => {
            let cloud = Cloud { cluster_id: cluster_id.into(), ..cloud.clone() };
            let provider: Arc<dyn InfrastructureProvider> = match cloud.vendor {
                Vendor::Gcp(_) => Arc::new(seatrial_gcp::Gcp::new(&cloud, seatrial_gcp::Login::User)?),
                Vendor::IbmCloud(_) => {
                    let key = seatrial_ibmcloud::api_key_of_user();
                    key.iter().for_each(|key| context.secrets.add_one(key));
                    Arc::new(seatrial_ibmcloud::Ibm::new(&cloud, key)?)
                }
            };
            CloudPlatform::new(provider, ledger.entries(), prompt, progress)
        }
    })
}
