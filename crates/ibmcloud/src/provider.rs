//! IBM Cloud's implementation of [`InfrastructureProvider`].

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_cloud::{InfrastructureProvider, Instance, Json, Purpose, QuotaRequest, SshKeys, locked};
use seatrial_config::Finding;
use seatrial_config::model::{IbmMachine, ProviderSpec};
use seatrial_engine::{Entries, Resource, ResourceId, ResourceMeta};
use seatrial_render::machine_api::NAMESPACE;
use seatrial_spec::{Cloud, Credentials, Driver, Pool, Spec};
use serde_json::Value;

use crate::definition::API_KEY;
use crate::inventory::Ibm;
use crate::kinds::{Key, Kind};
use crate::service::Service;
use crate::{defaults, network, preflight};

pub fn connect(cloud: &Cloud, credentials: Credentials) -> Result<Arc<dyn InfrastructureProvider>> {
    Ok(Arc::new(Ibm::new(cloud, credentials.api_key)?))
}

#[async_trait]
impl InfrastructureProvider for Ibm {
    async fn list_resources(&self, ledger: &Entries) -> Result<Vec<Instance>> {
        locked(&self.inventory).ledger = ledger.clone();
        self.refresh_all().await?;
        Ok(self.own_instances())
    }

    async fn zones_for(&self, pool: &Pool) -> Result<Vec<String>> {
        let is_control_plane = pool.path == seatrial_config::Path::of("controlPlane");
        let zones = locked(&self.inventory).zones.clone();
        let profile = self.instance_profile(&defaults::pool_settings(pool).r#type.unwrap_or_default()).await?;
        let suits = |zone: &&String| {
            self.subnet(is_control_plane, zone).is_some()
                && profile.as_ref().is_none_or(|it| preflight::is_offered(it, zone))
        };
        let suitable: Vec<_> = zones.iter().filter(suits).cloned().collect();
        // If no zone is suitable, the region's first is returned, so that preflight can say what it lacks.
        Ok(if suitable.is_empty() { zones.into_iter().take(1).collect() } else { suitable })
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
        ProviderSpec::Ibm(Box::new(self.pool_machine(pool, is_control_plane, zone)))
    }

    fn bastion(&self, _: &str) -> ProviderSpec {
        ProviderSpec::Ibm(Box::new(self.bastion_machine()))
    }

    fn resources(
        self: Arc<Self>,
        spec: &Spec,
        control_planes: &[(String, String)],
        keys: &SshKeys,
    ) -> Vec<Arc<dyn Resource>> {
        network::resources(&self, spec, control_planes, keys)
    }

    fn needs(&self, spec: &ProviderSpec, purpose: Purpose) -> Vec<ResourceId> {
        let ProviderSpec::Ibm(machine) = spec else { return Vec::new() };
        let mut keys = vec![
            self.group(),
            Key::new(Kind::Subnet, &machine.primary_network_interface.subnet),
            self.key(Kind::Key, "key"),
        ];
        keys.extend(self.security_groups_of(purpose));
        keys.extend(machine.dedicated_host.iter().map(|name| Key::new(Kind::Host, name)));
        if purpose == Purpose::Bastion {
            keys.push(self.key(Kind::FloatingIp, "bastion"));
        }
        keys.iter().map(Key::id).collect()
    }

    fn is_routed(&self, instance: &Instance) -> bool {
        self.has_routes(instance)
    }

    fn api_host(&self) -> Option<String> {
        Some(self.find(&self.key(Kind::LoadBalancer, "api"))?.get("hostname")?.as_str()?.into())
    }

    fn bind(&self, spec: &mut Spec) {
        let Some(class) = spec.storage.as_mut().filter(|class| class.driver == Driver::IbmVpc) else { return };
        let tags: Vec<_> = [self.tag()].into_iter().chain(class.parameters.remove("tags")).collect();
        class.parameters.insert("tags".into(), tags.join(","));
        let settings = [
            ("iam_client_id", "bx".into()),
            ("iam_client_secret", "bx".into()),
            ("provider_type", "g2".into()),
            ("g2_token_exchange_endpoint_url", self.api.root(Service::Iam)),
            ("g2_riaas_endpoint_url", self.api.root(Service::Vpc).trim_end_matches("/v1").into()),
            ("g2_resource_group_id", self.find(&self.group()).unwrap_or_default().text("/id").into()),
            ("g2_api_key", self.api.exposed_key().into()),
        ];
        let lines: String = settings
            .iter()
            .map(|(key, value): &(_, String)| format!("{key} = {}\n", Value::from(value.as_str())))
            .collect();
        class.credentials.get_or_insert(format!("[vpc]\n{lines}").into());
    }

    fn objects(&self) -> Vec<Value> {
        let key = self.api.exposed_key();
        vec![seatrial_render::secret(NAMESPACE, IbmMachine::CREDENTIALS, &[(API_KEY.secret_key, key)])]
    }

    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        if let Some(failure) = self.permission_failure() {
            return Err(failure.into());
        }
        self.owned_and_borrowed(with_volumes).await
    }

    async fn delete(&self, meta: &ResourceMeta) -> Result<Option<String>> {
        self.delete_if_owned(meta).await
    }
}
