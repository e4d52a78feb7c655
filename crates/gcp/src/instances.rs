//! Converts a pool to a provider spec, a provider spec to an insert request, and Google's reply to an instance.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use google_cloud_compute_v1::model::confidential_instance_config::ConfidentialInstanceType;
use google_cloud_compute_v1::model::instance::Status;
use google_cloud_compute_v1::model::scheduling::{OnHostMaintenance, ProvisioningModel};
use google_cloud_compute_v1::model::{self, access_config};
use ipnet::Ipv4Net;
use seatrial_base::Arch;
use seatrial_cloud::{Compute, Instance, InstanceTags, LaunchRequest, Purpose, Rejected, SshKeys, State, locked, poll};
use seatrial_config::model::{
    ConfidentialCompute, GcpAccount, GcpDiskType, GcpInterface, GcpMachine, GcpMetadata, HostMaintenance, MachineDisk,
    MachineGpu, ProviderSpec, RestartPolicy, SecretName, Shielding, Switch,
};
use seatrial_render::machine_api::{API_VERSION, user_data_secret_name};
use seatrial_spec::{Cloud, Pool};

use crate::defaults::pool_settings;
use crate::error::ApiError;
use crate::inventory::Gcp;
use crate::kinds::{Key, Kind};
use crate::machine_types;
use crate::object::{Object, linked_name, text};

const USER: &str = "seatrial";
const DEFAULT_DISK_GB: u32 = 128;
const START_TIMEOUT: Duration = Duration::from_secs(900);

fn default_image(arch: Arch) -> String {
    format!("projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-{arch}")
}

impl Gcp {
    fn base_machine(&self, zone: &str, machine_type: &str, subnet: &Key) -> GcpMachine {
        let interface =
            GcpInterface { network: self.network().name, subnetwork: subnet.name.clone(), ..GcpInterface::default() };
        GcpMachine {
            api_version: Some(API_VERSION.into()),
            kind: Some(GcpMachine::KIND.into()),
            project_id: Some(self.settings.project_id.clone()),
            region: self.cloud.region().into(),
            zone: zone.into(),
            machine_type: Some(machine_type.into()),
            network_interfaces: vec![interface],
            ..GcpMachine::default()
        }
    }

    pub(crate) fn pool_machine(&self, pool: &Pool, is_control_plane: bool, zone: &str) -> GcpMachine {
        let settings = pool_settings(pool);
        let machine_type = settings.r#type.unwrap_or_default();
        let image = settings.os_image.map(|image| format!("projects/{}/global/images/{}", image.project, image.name));
        let disk = MachineDisk {
            boot: true,
            auto_delete: Some(true),
            size_gb: settings.os_disk.disk_size_gb.unwrap_or(DEFAULT_DISK_GB),
            r#type: settings.os_disk.disk_type.or(Some(machine_types::default_boot_disk(&machine_type))),
            image: image.or(Some(default_image(self.cloud.arch))),
            encryption_key: settings.os_disk.encryption_key,
            ..MachineDisk::default()
        };
        let account = GcpAccount {
            email: settings.service_account.unwrap_or_else(|| self.own_account(is_control_plane)),
            scopes: vec!["https://www.googleapis.com/auth/cloud-platform".into()],
        };
        let has_gpus = machine_types::has_gpus(&machine_type, &settings.gpus);
        GcpMachine {
            gpus: settings.gpus.into_iter().map(|gpu| MachineGpu { r#type: gpu.r#type, count: gpu.count }).collect(),
            on_host_maintenance: settings.on_host_maintenance.or(has_gpus.then_some(HostMaintenance::Terminate)),
            disks: vec![disk],
            service_accounts: vec![account],
            tags: settings.tags,
            shielded_instance_config: Shielding { secure_boot: settings.secure_boot, ..Shielding::default() },
            user_data_secret: Some(SecretName { name: user_data_secret_name(&pool.name) }),
            ..self.base_machine(zone, &machine_type, &self.subnet(is_control_plane))
        }
    }

    pub(crate) fn bastion_machine(&self, zone: &str) -> GcpMachine {
        let mut machine = self.base_machine(zone, "e2-small", &self.subnet(false));
        machine.network_interfaces[0].public_ip = true;
        machine.can_ip_forward = Some(false);
        let r#type = Some(GcpDiskType::Standard);
        let image = Some(default_image(Arch::Amd64));
        GcpMachine {
            disks: vec![MachineDisk { boot: true, size_gb: 20, r#type, image, ..MachineDisk::default() }],
            ..machine
        }
    }

    /// The pattern names every field of `GcpMachine`, so that a new field cannot be forgotten here.
    fn request(&self, order: &LaunchRequest, machine: &GcpMachine, keys: &SshKeys) -> Result<model::Instance> {
        let GcpMachine {
            api_version: _,
            kind: _,
            metadata: _,
            user_data_secret: _,
            credentials_secret: _,
            machine_type: _,
            project_id,
            region,
            zone,
            gpus,
            on_host_maintenance,
            restart_policy,
            preemptible,
            provisioning_model,
            disks,
            network_interfaces,
            service_accounts,
            tags,
            labels,
            gcp_metadata,
            can_ip_forward,
            deletion_protection,
            shielded_instance_config: shielding,
            confidential_compute,
            resource_manager_tags,
            target_pools,
        } = machine;
        let project = &self.settings.project_id;
        let is_elsewhere = project_id.as_ref().is_some_and(|it| it != project) || region != self.cloud.region();
        if is_elsewhere || *deletion_protection || !target_pools.is_empty() {
            bail!(Rejected("another project or region, deletionProtection and targetPools are not supported".into()));
        }
        let mut request = model::Instance::new()
            .set_name(&order.name)
            .set_description(format!("{} {}", self.owner_tag(&order.name), order.tags))
            .set_machine_type(format!("zones/{zone}/machineTypes/{}", machine.machine_type()))
            .set_can_ip_forward(can_ip_forward.unwrap_or(self.cloud.is_routed))
            .set_labels(self.labels_with(labels))
            .set_tags(self.network_tags(order.tags.purpose, tags))
            .set_metadata(metadata(order, keys, gcp_metadata)?)
            .set_or_clear_shielded_instance_config(shielded_config(shielding))
            .set_or_clear_confidential_instance_config(confidential_config(confidential_compute));

        for gpu in gpus {
            let accelerator = model::AcceleratorConfig::new()
                .set_accelerator_type(format!("zones/{zone}/acceleratorTypes/{}", gpu.r#type))
                .set_accelerator_count(i32::try_from(gpu.count.max(1))?);
            request.guest_accelerators.push(accelerator);
        }
        for account in service_accounts {
            let account =
                model::ServiceAccount::new().set_or_clear_email(non_empty(&account.email)).set_scopes(&account.scopes);
            request.service_accounts.push(account);
        }

        let is_spot = *preemptible || provisioning_model.is_some();
        let cannot_migrate =
            is_spot || !gpus.is_empty() || machine_types::built_in_gpu(machine.machine_type()).is_some();
        let maintenance = match on_host_maintenance {
            Some(HostMaintenance::Migrate) => Some(OnHostMaintenance::Migrate),
            Some(HostMaintenance::Terminate) => Some(OnHostMaintenance::Terminate),
            None => cannot_migrate.then_some(OnHostMaintenance::Terminate),
        };
        let scheduling = model::Scheduling::new()
            .set_or_clear_on_host_maintenance(maintenance)
            .set_automatic_restart(restart_policy.map_or(!is_spot, |policy| policy == RestartPolicy::Always))
            .set_or_clear_preemptible(preemptible.then_some(true))
            .set_or_clear_provisioning_model(provisioning_model.map(|_| ProvisioningModel::Spot));
        request.scheduling = Some(scheduling);

        let mut resource_tags = HashMap::new();
        for tag in resource_manager_tags {
            resource_tags.insert(format!("{}/{}", tag.parent_id, tag.key), tag.value.clone());
        }
        resource_tags.retain(|_, value| !value.is_empty());
        if !resource_tags.is_empty() {
            request.params = Some(model::InstanceParams::new().set_resource_manager_tags(resource_tags.clone()));
        }

        let mut disks = disks.clone();
        if disks.is_empty() {
            disks.push(MachineDisk { boot: true, ..MachineDisk::default() });
        }
        // Google requires the boot disk to come first.
        disks.sort_by_key(|disk| !disk.boot);
        request.disks = disks.iter().map(|disk| self.disk(disk, machine, &resource_tags)).collect();

        let default_interfaces = self.base_machine(zone, "", &self.subnet(false)).network_interfaces;
        let interfaces = if network_interfaces.is_empty() { &default_interfaces } else { network_interfaces };
        request.network_interfaces = interfaces.iter().map(|interface| self.interface(interface)).collect();
        Ok(request)
    }

    fn labels_with<'l>(&self, own: impl IntoIterator<Item = (&'l String, &'l String)>) -> BTreeMap<String, String> {
        let mut labels = self.labels();
        labels.extend(own.into_iter().map(|(key, value)| (key.clone(), value.clone())));
        labels
    }

    /// The firewall rules select instances by these tags.
    fn network_tags(&self, purpose: Purpose, user_tags: &[String]) -> model::Tags {
        let own: &[_] = match purpose {
            Purpose::Bastion => &["bastion"],
            Purpose::ControlPlane => &["node", "control-plane"],
            Purpose::Pool | Purpose::Users => &["node"],
        };
        let tags: BTreeSet<_> = own.iter().map(|tag| self.cloud.name(tag)).chain(user_tags.iter().cloned()).collect();
        model::Tags::new().set_items(tags)
    }

    fn interface(&self, interface: &GcpInterface) -> model::NetworkInterface {
        let project = interface.project_id.as_ref().unwrap_or(&self.settings.project_id);
        let region = self.cloud.region();
        let public_ip = model::AccessConfig::new().set_type(access_config::Type::OneToOneNat);
        model::NetworkInterface::new()
            .set_network(format!("projects/{project}/global/networks/{}", interface.network))
            .set_subnetwork(format!("projects/{project}/regions/{region}/subnetworks/{}", interface.subnetwork))
            .set_access_configs(interface.public_ip.then_some(public_ip))
    }

    fn disk(
        &self,
        disk: &MachineDisk,
        machine: &GcpMachine,
        resource_tags: &HashMap<String, String>,
    ) -> model::AttachedDisk {
        let project = &self.settings.project_id;
        let image = match &disk.image {
            Some(link) if link.contains('/') => Some(link.clone()),
            Some(name) => Some(format!("projects/{project}/global/images/{name}")),
            None => disk.boot.then(|| default_image(self.cloud.arch)),
        };
        let encryption_key = disk.encryption_key.as_ref().map(|encryption| {
            let key = &encryption.kms_key;
            let project = key.project_id.as_ref().unwrap_or(project);
            let name = format!(
                "projects/{project}/locations/{}/keyRings/{}/cryptoKeys/{}",
                key.location, key.key_ring, key.name
            );
            let account = encryption.kms_key_service_account.as_deref().and_then(non_empty);
            model::CustomerEncryptionKey::new().set_kms_key_name(name).set_or_clear_kms_key_service_account(account)
        });
        let disk_type = disk.r#type.unwrap_or(machine_types::default_boot_disk(machine.machine_type()));
        let parameters = model::AttachedDiskInitializeParams::new()
            .set_disk_size_gb(if disk.size_gb == 0 { DEFAULT_DISK_GB } else { disk.size_gb })
            .set_disk_type(format!("zones/{}/diskTypes/{disk_type}", machine.zone))
            .set_or_clear_source_image(image)
            .set_resource_manager_tags(resource_tags.clone())
            .set_labels(self.labels_with(&disk.labels));
        model::AttachedDisk::new()
            .set_boot(disk.boot)
            .set_auto_delete(disk.auto_delete.unwrap_or(disk.boot))
            .set_or_clear_disk_encryption_key(encryption_key)
            .set_initialize_params(parameters)
    }

    /// Returns `None` unless `object` is one of the cluster's instances.
    pub(crate) fn instance(&self, object: &Object) -> Option<Instance> {
        let Object::Instance(instance) = object else { return None };
        let name = object.name();
        let zone = linked_name(&instance.zone);
        let interface = instance.network_interfaces.first();
        let access = interface.and_then(|interface| interface.access_configs.first());
        Some(Instance {
            tags: InstanceTags::parse(object.description().strip_prefix(&self.owner_tag(name))?.trim())?,
            name: name.into(),
            zone: zone.into(),
            instance_type: linked_name(&instance.machine_type).into(),
            state: match instance.status {
                Some(Status::Running) => State::Running,
                Some(Status::Terminated | Status::Stopped | Status::Suspended) => State::Stopped,
                _ => State::Starting,
            },
            address: interface.and_then(|interface| text(&interface.network_ip).parse().ok()),
            public_address: access.and_then(|access| text(&access.nat_ip).parse().ok()),
            provider_id: format!("gce://{}/{zone}/{name}", self.settings.project_id),
            driver_labels: Default::default(),
        })
    }

    pub(crate) fn route_key(&self, pods: Ipv4Net) -> Key {
        self.key(Kind::Route, &format!("pods-{}", pods.network().to_string().replace('.', "-")))
    }

    /// Returns `None` if the instance vanished, which happens when an earlier run's insert fails late.
    async fn create_and_start(&self, key: &Key, request: &Object) -> Result<Option<Instance>> {
        let created = self.ensure(key, request).await?;
        if matches!(&created, Object::Instance(instance) if instance.status == Some(Status::Running)) {
            return Ok(self.instance(&created));
        }
        let settled = async || {
            let instance = self.api.get(key).await?.and_then(|object| self.instance(&object));
            match instance.as_ref().map(|instance| instance.state) {
                Some(State::Stopped) => self.api.start_instance(key).await.map(|()| None),
                Some(State::Starting) => Ok(None),
                _ => Ok(Some(instance)),
            }
        };
        poll("the instance to run", START_TIMEOUT, settled).await
    }
}

/// An empty string is left out of a request, so that Google applies its default.
fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn metadata(order: &LaunchRequest, keys: &SshKeys, user_entries: &[GcpMetadata]) -> Result<model::Metadata> {
    let item = |key: &str, value: &str| {
        model::metadata::Items::new().set_or_clear_key(non_empty(key)).set_or_clear_value(non_empty(value))
    };
    let logins: Vec<_> =
        [&keys.login()?.public].into_iter().chain(&order.guest_keys).map(|key| format!("{USER}:{key}")).collect();
    let mut items = vec![
        item("ssh-keys", &logins.join("\n")),
        item("block-project-ssh-keys", "TRUE"),
        item("enable-oslogin", "FALSE"),
        item("enable-guest-attributes", "TRUE"),
    ];
    if let Some(script) = &order.script {
        items.push(item("startup-script", script));
    }
    items.extend(user_entries.iter().map(|entry| item(&entry.key, text(&entry.value))));
    Ok(model::Metadata::new().set_items(items))
}

fn shielded_config(shielding: &Shielding) -> Option<model::ShieldedInstanceConfig> {
    let is_on = |switch: Option<Switch>| switch.map(|switch| switch == Switch::Enabled);
    let config = model::ShieldedInstanceConfig::new()
        .set_or_clear_enable_secure_boot(is_on(shielding.secure_boot))
        .set_or_clear_enable_vtpm(is_on(shielding.virtualized_trusted_platform_module))
        .set_or_clear_enable_integrity_monitoring(is_on(shielding.integrity_monitoring));
    (config != model::ShieldedInstanceConfig::new()).then_some(config)
}

fn confidential_config(setting: &ConfidentialCompute) -> Option<model::ConfidentialInstanceConfig> {
    let technology = match setting {
        ConfidentialCompute::Disabled => return None,
        ConfidentialCompute::Enabled | ConfidentialCompute::Sev => ConfidentialInstanceType::Sev,
        ConfidentialCompute::SevSnp => ConfidentialInstanceType::SevSnp,
        ConfidentialCompute::Tdx => ConfidentialInstanceType::Tdx,
    };
    Some(model::ConfidentialInstanceConfig::new().set_confidential_instance_type(technology))
}

/// A zone that is out of stock, or a full quota, may have room later, so neither is [`Rejected`].
fn launch_failure(error: anyhow::Error, machine: &GcpMachine) -> anyhow::Error {
    let Some(refusal) = error.downcast_ref::<ApiError>() else { return error };
    if refusal.has_reason("zoneresourcepoolexhausted") {
        return error.context(format!(
            "the zone {} is out of `{}` instances like this one; try later, or another zone",
            machine.zone,
            machine.machine_type()
        ));
    }
    if matches!(refusal.status, 400 | 404 | 413) && !refusal.has_reason("quotaexceeded") {
        return Rejected(refusal.message.clone()).into();
    }
    error
}

#[async_trait]
impl Compute for Gcp {
    fn cloud(&self) -> &Cloud {
        &self.cloud
    }

    fn login_user(&self) -> &'static str {
        USER
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        if self.zones().is_empty() {
            self.refresh_region().await?;
        }
        Ok(self.list(Kind::Instance).await?.iter().filter_map(|(_, object)| self.instance(object)).collect())
    }

    async fn launch(&self, order: &LaunchRequest, keys: &SshKeys) -> Result<Instance> {
        let ProviderSpec::Gcp(machine) = &order.spec else { bail!(Rejected("the cluster is on GCP".into())) };
        let key = Key::new(Kind::Instance, &machine.zone, &order.name);
        let request = Object::Instance(self.request(order, machine, keys)?);
        let outcome = match self.create_and_start(&key, &request).await {
            Ok(None) => self.create_and_start(&key, &request).await,
            outcome => outcome,
        };
        outcome.map_err(|error| launch_failure(error, machine))?.context("the instance vanished as it started")
    }

    async fn terminate(&self, instance: &Instance) -> Result<()> {
        let key = Key::new(Kind::Instance, &instance.zone, &instance.name);
        self.api.delete(&key).await?;
        locked(&self.inventory).objects.remove(&key);
        Ok(())
    }

    async fn route(&self, instance: &Instance) -> Result<()> {
        let pods = instance.tags.pod_subnet;
        let key = self.route_key(pods);
        let route = model::Route::new()
            .set_name(&key.name)
            .set_description(self.owner_tag(&key.name))
            .set_network(self.api.link(&self.network()))
            .set_dest_range(pods.to_string())
            .set_next_hop_instance(self.api.link(&Key::new(Kind::Instance, &instance.zone, &instance.name)))
            .set_priority(1000_u32);
        let route = Object::Route(route);
        // A route outlives its instance and cannot be changed, so one with another next hop is recreated.
        if let Object::Route(found) = self.ensure(&key, &route).await?
            && linked_name(&found.next_hop_instance) != instance.name
        {
            self.unroute(pods).await?;
            self.ensure(&key, &route).await?;
        }
        Ok(())
    }

    async fn unroute(&self, pods: Ipv4Net) -> Result<()> {
        self.delete_if_owned(&self.route_key(pods)).await
    }

    async fn host_keys(&self, instance: &Instance, _: &SshKeys) -> Result<Vec<String>> {
        let key = Key::new(Kind::Instance, &instance.zone, &instance.name);
        let attributes = self.api.guest_attributes(&key, "hostkeys/").await?;
        let keys = attributes.iter().map(|entry| format!("{} {}", text(&entry.key), text(&entry.value)));
        Ok(keys.filter(|key| !key.contains(['\n', '\r'])).collect())
    }
}

#[cfg(test)]
mod tests {
    use seatrial_config::shape::{Field, Shape};
    use seatrial_spec::CloudKind;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn stock_and_quota_are_worth_a_retry_but_a_bad_request_is_not() {
        let is_final = |status, reason| {
            launch_failure(ApiError::new(status, &[reason], String::new()).into(), &GcpMachine::default())
                .is::<Rejected>()
        };
        assert!(!is_final(503, "ZONE_RESOURCE_POOL_EXHAUSTED"));
        assert!(!is_final(413, "QUOTA_EXCEEDED"));
        assert!(is_final(400, "invalid"));
    }

    /// Returns a value with every field set, and adds each leaf's pointer and a different value to `others`.
    fn filled(shape: &Shape, pointer: &str, others: &mut Vec<(String, Value)>) -> Value {
        let (value, other) = match shape {
            Shape::Record(fields) => {
                let inner = fields
                    .iter()
                    .map(|it| (it.name.clone(), filled(&it.shape, &format!("{pointer}/{}", it.name), others)));
                return inner.collect();
            }
            Shape::List(item) => return json!([filled(item, &format!("{pointer}/0"), others)]),
            Shape::Map(_) | Shape::Free => (json!({"a": "a"}), json!({"a": "b"})),
            Shape::Choice(choices) => (json!(choices[0]), json!(choices.get(1))),
            Shape::Integer { .. } => (json!(1), json!(2)),
            Shape::Boolean => (json!(false), json!(true)),
            _ => (json!("a"), json!("b")),
        };
        others.push((pointer.into(), other));
        value
    }

    #[test]
    fn every_field_reaches_the_request_or_is_rejected() {
        let config = "apiVersion: v1\nmetadata: {name: a}\nplatform: {gcp: {projectID: made-up, region: us-central1}}";
        let spec = seatrial_check::Checked::text("a", config.into(), Default::default(), seatrial_platforms::REGISTRY)
            .spec()
            .unwrap();
        let gcp = Gcp::new(spec.cloud().unwrap(), seatrial_spec::Caller::User).unwrap();
        let request = |value: &Value| {
            let machine = serde_json::from_value(value.clone()).unwrap();
            let plain = ProviderSpec::Gcp(Box::default());
            let tags = InstanceTags::new(Purpose::Pool, "a", &plain, Default::default());
            let order = LaunchRequest { name: "a".into(), spec: plain, tags, guest_keys: Vec::new(), script: None };
            gcp.request(&order, &machine, &SshKeys::new("a")).ok()
        };
        let mut others = Vec::new();
        let mut full = filled(&Field::of_provider_spec(CloudKind::Gcp).shape, "", &mut others);
        (full["projectID"], full["region"]) = ("made-up".into(), "us-central1".into());
        let pools = full["targetPools"].take();
        full["targetPools"] = json!([]);
        others.retain(|(pointer, _)| !pointer.starts_with("/targetPools"));

        // These fields never reach the request: they describe the document, or name a Secret for the controller.
        let own = ["/apiVersion", "/kind", "/metadata", "/userDataSecret/name", "/credentialsSecret/name"];
        let baseline = request(&full).unwrap();
        for (pointer, other) in others.into_iter().chain([("/targetPools".into(), pools)]) {
            let mut changed = full.clone();
            *changed.pointer_mut(&pointer).unwrap() = other;
            assert_eq!(request(&changed).as_ref() == Some(&baseline), own.contains(&pointer.as_str()), "{pointer}");
        }
    }
}
