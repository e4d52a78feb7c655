//! GCP's implementation of [`InfrastructureProvider`].

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_cloud::{InfrastructureProvider, Instance, Purpose, QuotaRequest, SshKeys, locked};
use seatrial_config::Finding;
use seatrial_config::model::ProviderSpec;
use seatrial_engine::{Entries, Resource, ResourceId, ResourceMeta};
use seatrial_spec::{Cloud, Credentials, Driver, Pool, Spec};

use crate::inventory::Gcp;
use crate::kinds::{Key, Kind};
use crate::object::{Object, linked_name};
use crate::{accounts, network};

pub fn connect(cloud: &Cloud, credentials: Credentials) -> Result<Arc<dyn InfrastructureProvider>> {
    Ok(Arc::new(Gcp::new(cloud, credentials.caller)?))
}

#[async_trait]
impl InfrastructureProvider for Gcp {
    async fn list_resources(&self, _: &Entries) -> Result<Vec<Instance>> {
        if let Err(error) = self.refresh().await {
            return Err(self.with_missing_permissions(error).await);
        }
        Ok(locked(&self.inventory).objects.values().filter_map(|object| self.instance(object)).collect())
    }

    async fn zones_for(&self, pool: &Pool) -> Result<Vec<String>> {
        self.suitable_zones(pool).await
    }

    async fn preflight(
        &self,
        spec: &Spec,
        zones: &[Vec<String>],
        demands: &[QuotaRequest<'_>],
    ) -> Result<Vec<Finding>> {
        self.preflight_findings(spec, zones, demands).await
    }

    fn template(&self, pool: &Pool, is_control_plane: bool, zone: &str) -> ProviderSpec {
        ProviderSpec::Gcp(Box::new(self.pool_machine(pool, is_control_plane, zone)))
    }

    fn bastion(&self, zone: &str) -> ProviderSpec {
        ProviderSpec::Gcp(Box::new(self.bastion_machine(zone)))
    }

    fn resources(
        self: Arc<Self>,
        spec: &Spec,
        control_planes: &[(String, String)],
        _: &SshKeys,
    ) -> Vec<Arc<dyn Resource>> {
        [network::resources(&self, control_planes), accounts::resources(&self, spec)].concat()
    }

    fn needs(&self, spec: &ProviderSpec, _: Purpose) -> Vec<ResourceId> {
        let ProviderSpec::Gcp(machine) = spec else { return Vec::new() };
        let subnets = machine.network_interfaces.iter().map(|it| Key::new(Kind::Subnet, "", &it.subnetwork).id());
        let own = machine.service_accounts.iter().filter(|it| !self.cloud.lent_accounts.contains(&it.email));
        subnets.chain(own.map(|account| accounts::account_id(&account.email))).collect()
    }

    fn is_routed(&self, instance: &Instance) -> bool {
        let route = self.cached(&self.route_key(instance.tags.pod_subnet));
        matches!(route, Some(Object::Route(route)) if linked_name(&route.next_hop_instance) == instance.name)
    }

    fn api_host(&self) -> Option<String> {
        let Object::Address(reserved) = self.cached(&self.key(Kind::Address, "api"))? else { return None };
        reserved.address
    }

    fn bind(&self, spec: &mut Spec) {
        if let Some(class) = spec.storage.as_mut().filter(|class| class.driver == Driver::GcePd) {
            let ours = self.labels().into_iter().map(|(key, value)| format!("{key}={value}"));
            let all: Vec<_> = ours.chain(class.parameters.remove("labels")).collect();
            class.parameters.insert("labels".into(), all.join(","));
        }
    }

    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        Ok(self.owned_resources(with_volumes))
    }

    async fn delete(&self, meta: &ResourceMeta) -> Result<Option<String>> {
        match Key::of(&meta.id) {
            Some(key) => self.delete_if_owned(&key).await?,
            None => self.delete_identity(&meta.id).await?,
        }
        Ok(None)
    }
}
