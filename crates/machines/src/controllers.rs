//! The controllers and the artifact server that the agent also runs on a control plane in a cloud.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use seatrial_agent::CloudControllers;
use seatrial_api::Api;
use seatrial_cloud::{Instance, Purpose};
use seatrial_spec::Cloud;
use tokio::sync::Mutex;

use crate::cloud_client::CloudClient;
use crate::{artifact_server, controller, lease};

/// However many CSRs arrive, the cloud's instances are listed at most this often.
const MIN_LIST_INTERVAL: Duration = Duration::from_secs(1);
/// An older list is fetched again, since it may hold an instance that has been deleted.
const MAX_LIST_AGE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Controllers {
    cloud_client: Arc<CloudClient>,
    listed: Mutex<Option<(Instant, Vec<Instance>)>>,
}

#[async_trait(?Send)]
impl CloudControllers for Controllers {
    async fn run(&self, cloud: &Cloud, api: &Arc<Api>) -> Result<()> {
        let run_controller = || controller::run(api.clone(), cloud.clone(), self.cloud_client.clone());
        tokio::try_join!(artifact_server::serve(), lease::while_leading(api, run_controller)).map(drop)
    }

    async fn address_of(&self, cloud: &Cloud, api: &Api, name: &str) -> Result<Option<Ipv4Addr>> {
        let mut listed = self.listed.lock().await;
        if let Some((listed_at, instances)) = &*listed {
            if let Some(address) = node_address(instances, name).filter(|_| listed_at.elapsed() < MAX_LIST_AGE) {
                return Ok(Some(address));
            }
            tokio::time::sleep(MIN_LIST_INTERVAL.saturating_sub(listed_at.elapsed())).await;
        }
        let instances = self.cloud_client.get(cloud, api).await?.instances().await?;
        let address = node_address(&instances, name);
        *listed = Some((Instant::now(), instances));
        Ok(address)
    }
}

fn node_address(instances: &[Instance], name: &str) -> Option<Ipv4Addr> {
    instances.iter().find(|instance| instance.name == name && instance.tags.purpose != Purpose::Bastion)?.address
}
