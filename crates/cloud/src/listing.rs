//! The cloud's list of the cluster's instances. It is fetched on first use, and follows what this command changes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::Entries;
use seatrial_spec::Cloud;
use tokio::sync::OnceCell;

use crate::{InfrastructureProvider, Instance, State, locked};

/// The provider is handed out only with a listing, because some of its methods answer from the last one.
pub(crate) struct LazyListing {
    provider: Arc<dyn InfrastructureProvider>,
    /// The ledger as it was when the command began.
    pub ledger: Entries,
    /// A failure is cached too, or every host would wait for the cloud's timeout again.
    listing: OnceCell<Result<Arc<Listing>, Failure>>,
}

pub(crate) struct Listing {
    pub provider: Arc<dyn InfrastructureProvider>,
    instances: Mutex<BTreeMap<String, Instance>>,
}

impl LazyListing {
    pub fn new(provider: Arc<dyn InfrastructureProvider>, ledger: Entries) -> Self {
        Self { provider, ledger, listing: OnceCell::new() }
    }

    pub fn cloud(&self) -> &Cloud {
        self.provider.cloud()
    }

    pub fn login_user(&self) -> &'static str {
        self.provider.login_user()
    }

    pub async fn get(&self) -> Result<&Arc<Listing>> {
        let fetch = async || {
            let listing = Listing { provider: self.provider.clone(), instances: Mutex::default() };
            listing.refresh(&self.ledger).await.map(|()| Arc::new(listing))
        };
        Ok(self.listing.get_or_init(fetch).await.as_ref().map_err(Failure::clone)?)
    }
}

impl Listing {
    pub async fn refresh(&self, ledger: &Entries) -> Result<(), Failure> {
        let found = self.provider.list_resources(ledger).await;
        let found = found.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure))?;
        *locked(&self.instances) = found.into_iter().map(|instance| (instance.name.clone(), instance)).collect();
        Ok(())
    }

    pub fn instances(&self) -> Vec<Instance> {
        locked(&self.instances).values().cloned().collect()
    }

    pub fn instance(&self, name: &str) -> Option<Instance> {
        locked(&self.instances).get(name).cloned()
    }

    pub fn insert(&self, instance: Instance) {
        locked(&self.instances).insert(instance.name.clone(), instance);
    }

    pub fn remove(&self, name: &str) {
        locked(&self.instances).remove(name);
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.instance(name).is_some_and(|instance| instance.state == State::Running)
    }

    pub fn is_bastion_down(&self) -> bool {
        bastion_name(self.provider.cloud()).is_some_and(|name| !self.is_running(&name))
    }
}

/// An internal cluster has no bastion.
pub(crate) fn bastion_name(cloud: &Cloud) -> Option<String> {
    cloud.is_public.then(|| cloud.name("bastion"))
}
