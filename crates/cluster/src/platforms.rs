//! Chooses the implementation for each platform.

use std::sync::Arc;

use crate::persistence::state::State;
use anyhow::Result;
use seatrial_artifacts::Cache;
use seatrial_cloud::CloudPlatform;
use seatrial_engine::Ledger;
use seatrial_node::Platform;
use seatrial_render::Keyring;
use seatrial_spec::{self as spec, Cloud};

use crate::Context;
use crate::existing::NoMachines;

/// What a platform may need to know of its cluster.
pub(crate) struct Setting<'a> {
    pub cluster_id: &'a str,
    /// [`api_port`] chooses it.
    pub api_port: Option<u16>,
    /// `None` until the cluster has been made.
    pub keys: Option<&'a Keyring>,
    pub ledger: &'a Ledger,
    pub cache: Cache,
    pub mirror: Option<String>,
}

pub(crate) fn platform(
    settings: &spec::Platform,
    setting: Setting<'_>,
    context: &Context,
) -> Result<Arc<dyn Platform>> {
    let (Context { progress, prompt, .. }, Setting { cluster_id, api_port, keys, ledger, cache, mirror }) =
        (context.clone(), setting);
    Ok(match settings {
        spec::Platform::Local { .. } => {
            let port = api_port.map_or_else(|| seatrial_local::api_port(cluster_id, None), Ok)?;
            Arc::new(seatrial_local::Local::new(cluster_id, port, cache, mirror, progress))
        }
        spec::Platform::Ssh(settings) => Arc::new(seatrial_ssh::Ssh::new(settings.clone(), prompt)),
        spec::Platform::Existing(_) => Arc::new(NoMachines),
        spec::Platform::Cloud(cloud) => {
            let cloud = Cloud { cluster_id: cluster_id.into(), ..cloud.clone() };
            let credentials = seatrial_platforms::user_credentials(cloud.kind());
            if let Some(key) = &credentials.api_key {
                context.secrets.add_one(key.expose());
            }
            let provider = seatrial_platforms::connect(&cloud, credentials)?;
            Arc::new(CloudPlatform::new(provider, ledger.entries(), keys, prompt, progress))
        }
    })
}

/// Only the `local` platform serves the API on a port of this computer.
pub(crate) fn api_port(settings: &spec::Platform, cluster_id: &str, state: Option<&State>) -> Result<Option<u16>> {
    match settings {
        spec::Platform::Local { .. } => {
            seatrial_local::api_port(cluster_id, state.and_then(|state| state.api_port)).map(Some)
        }
        spec::Platform::Ssh(_) | spec::Platform::Cloud(_) | spec::Platform::Existing(_) => Ok(None),
    }
}
