//! The Machine API's controller, which runs in the agent of a cloud's control planes, and how a new machine joins.

mod artifact_server;
mod controller;
mod join;
mod lease;
mod machine;
mod set;
mod worker_config;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
pub use join::join;
use seatrial_agent::CloudControllers;
use seatrial_api::Api;
use seatrial_cloud::{Compute, Instance, Json, Purpose};
use seatrial_platforms::REGISTRY;
use seatrial_render::machine_api::NAMESPACE;
use seatrial_spec::{Caller, Cloud, Credentials};
use tokio::sync::Mutex;
pub use worker_config::recipes;

/// However many certificates are asked for, the cloud is asked no more often than this.
const LISTING_PAUSE: Duration = Duration::from_secs(1);
/// A list this old may still hold an instance that is gone.
const LISTING_LIFE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Controllers {
    /// With the settings and the API key that it was made from.
    compute: Mutex<Option<(Login, Arc<dyn Compute>)>>,
    listed: Mutex<Option<(Instant, Vec<Instance>)>>,
}

type Login = (Cloud, Credentials);

async fn connect(kubeconfig: &str) -> Result<Api> {
    Api::new(&std::fs::read_to_string(kubeconfig)?).await
}

/// An entry of a Secret in the Machine API's namespace.
async fn secret(api: &Api, name: &str, key: &str) -> Result<Vec<u8>> {
    let secret = api.get(&format!("/api/v1/namespaces/{NAMESPACE}/secrets/{name}")).await?;
    Ok(BASE64_STANDARD.decode(secret.with_context(|| format!("there is no Secret {name}"))?["data"][key].text(""))?)
}

impl Controllers {
    async fn compute(&self, cloud: &Cloud, api: &Api) -> Result<Arc<dyn Compute>> {
        let profile = REGISTRY.cloud(cloud.kind()).profile();
        let api_key = match &profile.api_key {
            Some(source) => Some(String::from_utf8(secret(api, profile.credentials_secret, source.secret_key).await?)?),
            None => None,
        };
        let credentials = Credentials { caller: Caller::ControlPlane, api_key: api_key.map(Into::into) };
        let (login, mut slot) = ((cloud.clone(), credentials.clone()), self.compute.lock().await);
        if let Some((_, compute)) = slot.as_ref().filter(|(known, _)| *known == login) {
            return Ok(compute.clone());
        }
        let compute: Arc<dyn Compute> = seatrial_platforms::connect(cloud, credentials)?;
        Ok(slot.insert((login, compute)).1.clone())
    }
}

#[async_trait(?Send)]
impl CloudControllers for Controllers {
    async fn run(&self, cloud: &Cloud, kubeconfig: &str) -> Result<()> {
        let api = connect(kubeconfig).await?;
        tokio::try_join!(artifact_server::serve(), lease::while_leading(&api, || controller::run(self, cloud, &api)))
            .map(drop)
    }

    async fn address_of(&self, cloud: &Cloud, kubeconfig: &str, name: &str) -> Result<Option<Ipv4Addr>> {
        let find =
            |all: &[Instance]| all.iter().find(|it| it.name == name && it.marks.purpose != Purpose::Bastion)?.address;
        let mut listed = self.listed.lock().await;
        if let Some((when, instances)) = &*listed {
            if let Some(address) = find(instances).filter(|_| when.elapsed() < LISTING_LIFE) {
                return Ok(Some(address));
            }
            tokio::time::sleep(LISTING_PAUSE.saturating_sub(when.elapsed())).await;
        }
        let instances = self.compute(cloud, &connect(kubeconfig).await?).await?.instances().await?;
        Ok(find(&listed.insert((Instant::now(), instances)).1))
    }
}
