//! The SDK's clients and their credentials. Each client is built on first use, as most commands need only a few.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use google_cloud_auth::credentials::{self, Credentials};
use google_cloud_compute_v1::client;
use google_cloud_gax::retry_policy::NeverRetry;
use seatrial_render::paths::METADATA_ADDRESS;
use seatrial_spec::{Caller, Cloud};
use tokio::sync::OnceCell;

use crate::error::no_credentials;

/// The slowest call is an operation's `wait`, which answers within two minutes.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(150);

pub(crate) struct Clients {
    cloud: Cloud,
    caller: Caller,
    credentials: OnceCell<Credentials>,
    built: BuiltClients,
}

impl Clients {
    pub fn new(cloud: &Cloud, caller: Caller) -> Self {
        Self { cloud: cloud.clone(), caller, credentials: OnceCell::new(), built: BuiltClients::default() }
    }

    async fn credentials(&self) -> Result<Credentials> {
        let build = async || match self.caller {
            Caller::User => {
                let scopes = ["https://www.googleapis.com/auth/cloud-platform"];
                let found = credentials::Builder::default().with_scopes(scopes).build()?;
                // This call fails fast. A client would take half a minute to find that there is no metadata server.
                found.headers(Default::default()).await?;
                anyhow::Ok(found)
            }
            Caller::ControlPlane => {
                Ok(credentials::mds::Builder::default().with_endpoint(format!("http://{METADATA_ADDRESS}")).build()?)
            }
        };
        Ok(self.credentials.get_or_try_init(build).await.map_err(|error| no_credentials(&error))?.clone())
    }
}

/// Declares an accessor for each client.
/// A function cannot do this, since the trait that the builders share is internal.
macro_rules! clients {
    ($($name:ident: $client:ty = $service:literal,)*) => {
        #[derive(Default)]
        struct BuiltClients { $($name: OnceCell<$client>),* }

        impl Clients {$(
            pub async fn $name(&self) -> Result<&$client> {
                let build = async || {
                    let mut builder = <$client>::builder()
                        .with_credentials(self.credentials().await?)
                        .with_retry_policy(NeverRetry)
                        .with_attempt_timeout(ATTEMPT_TIMEOUT);
                    if let Some(url) = self.cloud.endpoint($service) {
                        builder = builder.with_endpoint(url);
                    }
                    anyhow::Ok(builder.build().await?)
                };
                self.built.$name.get_or_try_init(|| build().boxed()).await
            }
        )*}
    };
}

clients! {
    networks: client::Networks = "compute",
    subnetworks: client::Subnetworks = "compute",
    firewalls: client::Firewalls = "compute",
    routers: client::Routers = "compute",
    addresses: client::Addresses = "compute",
    region_health_checks: client::RegionHealthChecks = "compute",
    health_checks: client::HealthChecks = "compute",
    http_health_checks: client::HttpHealthChecks = "compute",
    disks: client::Disks = "compute",
    instances: client::Instances = "compute",
    instance_groups: client::InstanceGroups = "compute",
    backend_services: client::RegionBackendServices = "compute",
    target_pools: client::TargetPools = "compute",
    forwarding_rules: client::ForwardingRules = "compute",
    routes: client::Routes = "compute",
    projects: client::Projects = "compute",
    regions: client::Regions = "compute",
    machine_types: client::MachineTypes = "compute",
    accelerator_types: client::AcceleratorTypes = "compute",
    images: client::Images = "compute",
    global_operations: client::GlobalOperations = "compute",
    region_operations: client::RegionOperations = "compute",
    zone_operations: client::ZoneOperations = "compute",
    iam: google_cloud_iam_admin_v1::client::Iam = "iam",
    resource_manager: google_cloud_resourcemanager_v3::client::Projects = "cloudresourcemanager",
}
