//! The controller's client of the cloud's API.

use std::sync::Arc;

use anyhow::Result;
use seatrial_api::Api;
use seatrial_cloud::Compute;
use seatrial_platforms::REGISTRY;
use seatrial_spec::{Caller, Cloud, Credentials};
use tokio::sync::Mutex;

use crate::secret;

/// Keeps a client, with its access token, until the cloud's settings or its API key change.
#[derive(Default)]
pub(crate) struct CloudClient(Mutex<Option<Cached>>);

struct Cached {
    cloud: Cloud,
    credentials: Credentials,
    compute: Arc<dyn Compute>,
}

impl CloudClient {
    pub async fn get(&self, cloud: &Cloud, api: &Api) -> Result<Arc<dyn Compute>> {
        let profile = REGISTRY.cloud(cloud.kind()).profile();
        let mut credentials = Credentials { caller: Caller::ControlPlane, api_key: None };
        if let Some(source) = &profile.api_key {
            let key = secret::read(api, profile.credentials_secret, source.secret_key).await?;
            credentials.api_key = Some(String::from_utf8(key)?.into());
        }
        let mut slot = self.0.lock().await;
        if let Some(cached) = slot.as_ref().filter(|cached| cached.cloud == *cloud && cached.credentials == credentials)
        {
            return Ok(cached.compute.clone());
        }
        let compute: Arc<dyn Compute> = seatrial_platforms::connect(cloud, credentials.clone())?;
        *slot = Some(Cached { cloud: cloud.clone(), credentials, compute: compute.clone() });
        Ok(compute)
    }
}
