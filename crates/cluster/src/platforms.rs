//! Which code serves which platform.

use std::sync::Arc;

use anyhow::Result;
use seatrial_artifacts::Cache;
use seatrial_cloud::CloudPlatform;
use seatrial_engine::Ledger;
use seatrial_node::Platform;
use seatrial_spec::{self as spec, Cloud};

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
            let credentials = seatrial_platforms::user_credentials(cloud.kind());
            if let Some(key) = &credentials.api_key {
                context.secrets.add_one(key.expose());
            }
            let provider = seatrial_platforms::connect(&cloud, credentials)?;
            CloudPlatform::new(provider, ledger.entries(), prompt, progress)
        }
    })
}
