//! From a pool to a provider spec, from that to an instance request, and back from an instance.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use seatrial_base::Arch;
use seatrial_check::cloud::{Cloud, Hardware};
use seatrial_check::gce;
use seatrial_check::spec::Pool;
use seatrial_cloud::{Compute, Instance, Json, Marks, Order, Purpose, Rejected, SshKeys, State, locked, poll};
use seatrial_config::model::{
    ConfidentialCompute, GcpAccount, GcpDiskType, GcpInterface, GcpMachine, GcpPool, HostMaintenance, MachineDisk,
    MachineGpu, ProviderSpec, RestartPolicy, SecretName, Shielding, Switch,
};
use seatrial_render::machine_api::{API_VERSION, recipe_name, without_blanks};
use serde_json::{Value, json};

use crate::api::{Api, Key, Kind, Refusal, unless_missing};
use crate::{Gcp, last};

const USER: &str = "seatrial";
const USUAL_DISK_GB: u32 = 128;
const START: Duration = Duration::from_secs(900);

pub(crate) fn pool_settings(pool: &Pool) -> GcpPool {
    if let Some(Hardware::Gcp(settings)) = &pool.hardware { (**settings).clone() } else { GcpPool::default() }
}

fn stock_image(arch: Arch) -> String {
    format!("projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-{arch}")
}

impl Gcp {
    fn plain_machine(&self, zone: &str, machine_type: &str, subnet: &Key) -> GcpMachine {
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
            size_gb: settings.os_disk.disk_size_gb.unwrap_or(USUAL_DISK_GB),
            r#type: settings.os_disk.disk_type.or(Some(gce::usual_boot_disk(&machine_type))),
            image: image.or(Some(stock_image(self.cloud.arch))),
            encryption_key: settings.os_disk.encryption_key,
            ..MachineDisk::default()
        };
        let account = GcpAccount {
            email: settings.service_account.unwrap_or_else(|| self.own_account(is_control_plane)),
            scopes: vec!["https://www.googleapis.com/auth/cloud-platform".into()],
        };
        let has_gpus = pool.hardware.as_ref().is_some_and(Hardware::has_gpus);
        GcpMachine {
            gpus: settings.gpus.into_iter().map(|gpu| MachineGpu { r#type: gpu.r#type, count: gpu.count }).collect(),
            on_host_maintenance: settings.on_host_maintenance.or(has_gpus.then_some(HostMaintenance::Terminate)),
            disks: vec![disk],
            service_accounts: vec![account],
            tags: settings.tags,
            shielded_instance_config: Shielding { secure_boot: settings.secure_boot, ..Shielding::default() },
            user_data_secret: Some(SecretName { name: recipe_name(&pool.name) }),
            ..self.plain_machine(zone, &machine_type, &self.subnet(is_control_plane))
        }
    }

    pub(crate) fn bastion_machine(&self, zone: &str) -> GcpMachine {
        let mut machine = self.plain_machine(zone, "e2-small", &self.subnet(false));
        (machine.network_interfaces[0].public_ip, machine.can_ip_forward) = (true, Some(false));
        let (r#type, image) = (Some(GcpDiskType::Standard), Some(stock_image(Arch::Amd64)));
        GcpMachine {
            disks: vec![MachineDisk { boot: true, size_gb: 20, r#type, image, ..MachineDisk::default() }],
            ..machine
        }
    }

    /// The pattern names every field, so that one which is added to the type cannot be forgotten here.
    fn request(&self, order: &Order, machine: &GcpMachine, keys: &SshKeys) -> Result<Value> {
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
        let bound: Value = resource_manager_tags
            .iter()
            .map(|it| (format!("{}/{}", it.parent_id, it.key), it.value.as_str()))
            .collect();
        let usual_disks = [MachineDisk { boot: true, ..MachineDisk::default() }];
        let mut disks: Vec<_> = if disks.is_empty() { &usual_disks } else { &disks[..] }.iter().collect();
        disks.sort_by_key(|disk| !disk.boot);
        let usual_interfaces = self.plain_machine(zone, "", &self.subnet(false)).network_interfaces;
        let interface = |it: &GcpInterface| {
            let project = it.project_id.as_ref().unwrap_or(project);
            json!({
                "network": format!("projects/{project}/global/networks/{}", it.network),
                "subnetwork": format!("projects/{project}/regions/{region}/subnetworks/{}", it.subnetwork),
                "accessConfigs": it.public_ip.then(|| json!([{"type": "ONE_TO_ONE_NAT"}])),
            })
        };
        let own_tags: &[_] = match order.marks.purpose {
            Purpose::Bastion => &["bastion"],
            Purpose::ControlPlane => &["node", "control-plane"],
            Purpose::Pool | Purpose::Users => &["node"],
        };
        let tags: std::collections::BTreeSet<_> =
            own_tags.iter().map(|tag| self.cloud.name(tag)).chain(tags.clone()).collect();
        let logins: Vec<_> =
            [&keys.login()?.public].into_iter().chain(&order.guest_keys).map(|key| format!("{USER}:{key}")).collect();
        let own_metadata = [
            ("ssh-keys", Some(logins.join("\n"))),
            ("block-project-ssh-keys", Some("TRUE".into())),
            ("enable-oslogin", Some("FALSE".into())),
            ("enable-guest-attributes", Some("TRUE".into())),
            ("startup-script", order.script.clone()),
        ];
        let metadata = own_metadata.into_iter().filter_map(|(key, value)| Some(json!({"key": key, "value": value?})));

        let is_spare = *preemptible || provisioning_model.is_some();
        let cannot_migrate = is_spare || !gpus.is_empty() || gce::built_in_gpu(machine.machine_type()).is_some();
        let maintenance = on_host_maintenance.or(cannot_migrate.then_some(HostMaintenance::Terminate));
        let is_on = |switch: Option<Switch>| switch.map(|it| it == Switch::Enabled);
        let technology = match confidential_compute {
            ConfidentialCompute::Disabled => None,
            ConfidentialCompute::Enabled | ConfidentialCompute::Sev => Some("SEV"),
            ConfidentialCompute::SevSnp => Some("SEV_SNP"),
            ConfidentialCompute::Tdx => Some("TDX"),
        };
        let accelerator = |gpu: &MachineGpu| json!({"acceleratorType": format!("zones/{zone}/acceleratorTypes/{}", gpu.r#type), "acceleratorCount": gpu.count.max(1)});
        let mut request = without_blanks(json!({
            "description": format!(" {}", order.marks),
            "machineType": format!("zones/{zone}/machineTypes/{}", machine.machine_type()),
            "guestAccelerators": gpus.iter().map(accelerator).collect::<Value>(),
            "scheduling": {
                "onHostMaintenance": maintenance.map(|it| it.to_string().to_uppercase()),
                "automaticRestart": restart_policy.map_or(!is_spare, |policy| policy == RestartPolicy::Always),
                "preemptible": preemptible.then_some(true),
                "provisioningModel": provisioning_model.map(|_| "SPOT"),
            },
            "disks": disks.iter().map(|disk| self.disk(disk, machine, &bound)).collect::<Value>(),
            "networkInterfaces": if network_interfaces.is_empty() { &usual_interfaces } else { network_interfaces }.iter().map(interface).collect::<Value>(),
            "serviceAccounts": service_accounts,
            "tags": {"items": tags},
            "metadata": {"items": metadata.chain(gcp_metadata.iter().map(|entry| json!(entry))).collect::<Value>()},
            "canIpForward": can_ip_forward.unwrap_or(self.cloud.is_routed),
            "shieldedInstanceConfig": {
                "enableSecureBoot": is_on(shielding.secure_boot),
                "enableVtpm": is_on(shielding.virtualized_trusted_platform_module),
                "enableIntegrityMonitoring": is_on(shielding.integrity_monitoring),
            },
            "confidentialInstanceConfig": {"confidentialInstanceType": technology},
            "params": {"resourceManagerTags": bound},
        }));
        // A label's value may be empty.
        let with_ours = |own| self.labels_with(own);
        request["labels"] = with_ours(labels);
        for (at, disk) in disks.iter().enumerate() {
            request["disks"][at]["initializeParams"]["labels"] = with_ours(&disk.labels);
        }
        Ok(request)
    }

    fn labels_with<'l>(&self, own: impl IntoIterator<Item = (&'l String, &'l String)>) -> Value {
        self.labels().into_iter().chain(own.into_iter().map(|(key, value)| (key.clone(), value.clone()))).collect()
    }

    fn disk(&self, disk: &MachineDisk, machine: &GcpMachine, bound: &Value) -> Value {
        let project = &self.settings.project_id;
        let in_project = |image: &String| {
            if image.contains('/') { image.clone() } else { format!("projects/{project}/global/images/{image}") }
        };
        let key = disk.encryption_key.as_ref().map(|it| {
            let (key, project) = (&it.kms_key, it.kms_key.project_id.as_ref().unwrap_or(project));
            let name = format!(
                "projects/{project}/locations/{}/keyRings/{}/cryptoKeys/{}",
                key.location, key.key_ring, key.name
            );
            json!({"kmsKeyName": name, "kmsKeyServiceAccount": it.kms_key_service_account})
        });
        json!({
            "boot": disk.boot,
            "autoDelete": disk.auto_delete.unwrap_or(disk.boot),
            "diskEncryptionKey": key,
            "initializeParams": {
                "diskSizeGb": if disk.size_gb == 0 { USUAL_DISK_GB } else { disk.size_gb }.to_string(),
                "diskType": format!("zones/{}/diskTypes/{}", machine.zone, disk.r#type.unwrap_or(gce::usual_boot_disk(machine.machine_type()))),
                "sourceImage": disk.image.as_ref().map(in_project).or(disk.boot.then(|| stock_image(self.cloud.arch))),
                "resourceManagerTags": bound,
            },
        })
    }

    /// `None` if it is not the cluster's.
    pub(crate) fn instance(&self, thing: &Value) -> Option<Instance> {
        let (name, zone) = (thing.text("/name"), last(thing.text("/zone")));
        Some(Instance {
            marks: Marks::parse(thing.text("/description").strip_prefix(&self.mark(name))?.trim())?,
            name: name.into(),
            zone: zone.into(),
            instance_type: last(thing.text("/machineType")).into(),
            state: match thing.text("/status") {
                "RUNNING" => State::Running,
                "TERMINATED" | "STOPPED" | "SUSPENDED" => State::Stopped,
                _ => State::Starting,
            },
            address: thing.text("/networkInterfaces/0/networkIP").parse().ok(),
            public_address: thing.text("/networkInterfaces/0/accessConfigs/0/natIP").parse().ok(),
            provider_id: format!("gce://{}/{zone}/{name}", self.settings.project_id),
            driver_labels: Default::default(),
        })
    }

    pub(crate) fn route_key(&self, pods: Ipv4Net) -> Key {
        self.key(Kind::Route, &format!("pods-{}", pods.network().to_string().replace('.', "-")))
    }

    /// `None` if it vanished, as one does whose insert, made by an earlier run, has failed.
    async fn bring_up(&self, key: &Key, request: &Value) -> Result<Option<Instance>> {
        let mut thing = Some(self.ensure(key, request).await?);
        if thing.as_ref().is_some_and(|thing| thing["status"] != "RUNNING") {
            let settled = async || {
                let now = self.api.get(key).await?;
                match now.as_ref().and_then(|thing| self.instance(thing)).map(|instance| instance.state) {
                    Some(State::Stopped) => self.api.change(Api::start_instance, key, json!({})).await.map(|()| None),
                    Some(State::Starting) => Ok(None),
                    _ => Ok(Some(now)),
                }
            };
            thing = poll("the instance to run", START, settled).await?;
        }
        Ok(thing.and_then(|thing| self.instance(&thing)))
    }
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
            self.look_at_region().await?;
        }
        Ok(self.list(Kind::Instance).await?.iter().filter_map(|(_, thing)| self.instance(thing)).collect())
    }

    async fn launch(&self, order: &Order, keys: &SshKeys) -> Result<Instance> {
        let ProviderSpec::Gcp(machine) = &order.spec else { bail!(Rejected("the cluster is on GCP".into())) };
        let (key, request) =
            (Key::new(Kind::Instance, &machine.zone, &order.name), self.request(order, machine, keys)?);
        let outcome = match self.bring_up(&key, &request).await {
            Ok(None) => self.bring_up(&key, &request).await,
            outcome => outcome,
        };
        let explain = |error: anyhow::Error| match error.downcast_ref::<Refusal>() {
            Some(refusal) if refusal.is("zoneresourcepoolexhausted") => {
                let (zone, wanted) = (&machine.zone, machine.machine_type());
                Rejected(format!(
                    "the zone {zone} is out of `{wanted}` instances like this one; try later, or another zone"
                ))
                .into()
            }
            Some(refusal) if matches!(refusal.status, 400 | 404 | 413) || refusal.is("quotaexceeded") => {
                Rejected(refusal.message.clone()).into()
            }
            _ => error,
        };
        outcome.map_err(explain)?.context("the instance vanished as it started")
    }

    async fn terminate(&self, instance: &Instance) -> Result<()> {
        let key = Key::new(Kind::Instance, &instance.zone, &instance.name);
        self.api.delete(&key).await?;
        locked(&self.seen).things.remove(&key);
        Ok(())
    }

    async fn route(&self, instance: &Instance) -> Result<()> {
        let (pods, hop) =
            (instance.marks.pod_subnet, self.api.link(&Key::new(Kind::Instance, &instance.zone, &instance.name)));
        let route = json!({"network": self.api.link(&self.network()), "destRange": pods, "nextHopInstance": hop, "priority": 1000});
        // A route outlives its instance, and cannot be changed.
        if last(self.ensure(&self.route_key(pods), &route).await?.text("/nextHopInstance")) != instance.name {
            self.unroute(pods).await?;
            self.ensure(&self.route_key(pods), &route).await?;
        }
        Ok(())
    }

    async fn unroute(&self, pods: Ipv4Net) -> Result<()> {
        self.delete_thing(&self.route_key(pods)).await
    }

    async fn host_keys(&self, instance: &Instance, _: &SshKeys) -> Result<Vec<String>> {
        let request = self
            .api
            .about(&Key::new(Kind::Instance, &instance.zone, &instance.name), json!({"query_path": "hostkeys/"}));
        let attributes = unless_missing(self.api.guest_attributes(request).await)?.unwrap_or_default();
        let keys =
            attributes.each("/queryValue/items").map(|item| format!("{} {}", item.text("/key"), item.text("/value")));
        Ok(keys.filter(|key| !key.contains(['\n', '\r'])).collect())
    }
}

#[cfg(test)]
mod tests {
    use seatrial_config::shape::{Provider, Shape};

    use super::*;

    /// A value with every field set, and each leaf's place with another value for it.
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
        let spec = seatrial_check::Checked::text("a", config.into(), Default::default()).spec().unwrap();
        let gcp = Gcp::new(spec.cloud().unwrap(), crate::Login::User).unwrap();
        let request = |value: &Value| {
            let (machine, plain) = (serde_json::from_value(value.clone()).unwrap(), ProviderSpec::Gcp(Box::default()));
            let marks = Marks::new(Purpose::Pool, "a", &plain, Default::default());
            let order = Order { name: "a".into(), spec: plain, marks, guest_keys: Vec::new(), script: None };
            gcp.request(&order, &machine, &SshKeys::new("a")).ok()
        };
        let mut others = Vec::new();
        let mut full = filled(&Provider::Gcp.field().shape, "", &mut others);
        (full["projectID"], full["region"]) = ("made-up".into(), "us-central1".into());
        let pools = full["targetPools"].take();
        full["targetPools"] = json!([]);
        others.retain(|(pointer, _)| !pointer.starts_with("/targetPools"));

        // These say what the document is, or which Secret the controller reads.
        let own = ["/apiVersion", "/kind", "/metadata", "/userDataSecret/name", "/credentialsSecret/name"];
        let usual = request(&full).unwrap();
        for (pointer, other) in others.into_iter().chain([("/targetPools".into(), pools)]) {
            let mut changed = full.clone();
            *changed.pointer_mut(&pointer).unwrap() = other;
            assert_eq!(request(&changed).as_ref() == Some(&usual), own.contains(&pointer.as_str()), "{pointer}");
        }
    }
}
