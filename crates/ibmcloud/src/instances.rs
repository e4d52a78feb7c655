//! Converts a pool to a provider spec, a provider spec to a create request, and IBM's reply to an instance.

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use reqwest::Method;
use seatrial_base::digest;
use seatrial_cloud::{
    Compute, Instance, InstanceTags, Json, LaunchRequest, Purpose, Rejected, SshKeys, State, in_the_way, locked, poll,
};
use seatrial_config::SecretText;
use seatrial_config::model::{IbmInterface, IbmMachine, MachineVolume, ProviderSpec, SecretName};
use seatrial_render::machine_api::user_data_secret_name;
use seatrial_spec::{Cloud, Pool};
use serde_json::Value;

use crate::api::{OPERATION_TIMEOUT, is_over_quota, status};
use crate::bodies::{self, ByCrn, ById, ByName};
use crate::defaults::pool_settings;
use crate::inventory::{Ibm, Inventory};
use crate::kinds::{Key, Kind};
use crate::service::Service;

const SCRIPT: &str = "/var/lib/cloud/seatrial-join";
const INSTANCES: &str = "/instances";

impl Ibm {
    fn base_machine(&self, zone: &str, profile: &str, is_control_plane: bool) -> IbmMachine {
        let subnet = self.subnet(is_control_plane, zone).map(|key| key.name).unwrap_or_default();
        IbmMachine {
            api_version: Some("ibmcloudproviderconfig.openshift.io/v1beta1".into()),
            kind: Some(IbmMachine::KIND.into()),
            region: self.cloud.region().into(),
            zone: zone.into(),
            profile: profile.into(),
            vpc: self.vpc().name,
            resource_group: self.group().name,
            network_resource_group: self.settings.network_resource_group_name.clone(),
            primary_network_interface: IbmInterface { subnet, security_groups: Vec::new() },
            ..IbmMachine::default()
        }
    }

    pub(crate) fn pool_machine(&self, pool: &Pool, is_control_plane: bool, zone: &str) -> IbmMachine {
        let settings = pool_settings(pool);
        let host =
            settings.zones.iter().zip(&settings.dedicated_hosts).find(|(it, _)| *it == zone).map(|(_, host)| host);
        let made = |profile: &String| self.own_host(pool, zone, profile).name;
        IbmMachine {
            dedicated_host: host.and_then(|host| host.name.clone().or(host.profile.as_ref().map(made))),
            boot_volume: MachineVolume {
                encryption_key: settings.boot_volume.and_then(|it| it.encryption_key),
                ..MachineVolume::default()
            },
            user_data_secret: Some(SecretName { name: user_data_secret_name(&pool.name) }),
            ..self.base_machine(zone, &settings.r#type.unwrap_or_default(), is_control_plane)
        }
    }

    /// The bastion's floating IP is tied to a zone, so the bastion is always in the first zone.
    pub(crate) fn bastion_machine(&self) -> IbmMachine {
        let zones = locked(&self.inventory).zones.clone();
        let zone = zones.into_iter().find(|zone| self.subnet(true, zone).is_some()).unwrap_or_default();
        self.base_machine(&zone, "cx2-2x4", true)
    }

    /// Returns the name for the boot volume's attachment, which proves that the instance is the cluster's. Unlike a
    /// tag, that name exists as soon as the instance does.
    fn owner_checksum(&self, instance: &str) -> String {
        format!("seatrial-{}", &digest::of(format!("{} {instance}", self.cloud.cluster_id))[..24])
    }

    /// Returns `None` if the instance is not the cluster's. The network interface's name holds seatrial's tags.
    pub(crate) fn instance(&self, inventory: &Inventory, resource: &Value) -> Option<Instance> {
        let (name, zone, interface) =
            (resource.text("/name"), resource.text("/zone/name"), &resource["primary_network_interface"]);
        let tags = InstanceTags::parse(interface.text("/name"))
            .filter(|_| resource["boot_volume_attachment"]["name"] == self.owner_checksum(name))?;
        let floating = || inventory.all(Kind::FloatingIp).find(|it| it["target"]["id"] == interface["id"]);
        let public_address =
            (tags.purpose == Purpose::Bastion).then(floating).flatten().and_then(|it| it.text("/address").parse().ok());
        let account = resource.text("/crn").split(':').nth(6).unwrap_or_default().trim_start_matches("a/");
        let labels = [
            ("ibm-cloud.kubernetes.io/worker-id", resource.text("/id")),
            ("ibm-cloud.kubernetes.io/vpc-instance-id", resource.text("/id")),
            ("failure-domain.beta.kubernetes.io/region", self.cloud.region()),
            ("failure-domain.beta.kubernetes.io/zone", zone),
        ];
        Some(Instance {
            name: name.into(),
            zone: zone.into(),
            instance_type: resource.text("/profile/name").into(),
            state: match resource.text("/status") {
                "running" if tags.purpose != Purpose::Bastion || public_address.is_some() => State::Running,
                "stopped" => State::Stopped,
                "deleting" | "failed" => State::Gone,
                _ => State::Starting,
            },
            address: interface
                .text("/primary_ip/address")
                .parse()
                .ok()
                .filter(|it: &std::net::Ipv4Addr| !it.is_unspecified()),
            provider_id: format!("ibm://{account}///{}/{}", self.cloud.cluster_id, resource.text("/id")),
            driver_labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            public_address,
            tags,
        })
    }

    pub(crate) fn own_instances(&self) -> Vec<Instance> {
        let inventory = locked(&self.inventory);
        inventory.all(Kind::Instance).filter_map(|resource| self.instance(&inventory, resource)).collect()
    }

    /// The default is the newest Ubuntu 24.04. It is selected by metadata, as IBM warns against parsing names.
    pub(crate) async fn image(&self, name: Option<&str>) -> Result<Option<Value>> {
        if let Some(name) = name {
            return Ok(self.api.pages(Service::Vpc, "/images", "images", &[("name", name)]).await?.pop());
        }
        let newest = async || {
            let query = [("visibility", "public"), ("status", "available"), ("limit", "100")];
            let images = self.api.pages(Service::Vpc, "/images", "images", &query).await?.into_iter().filter(|image| {
                let system = &image["operating_system"];
                system["family"] == "Ubuntu Linux"
                    && system["architecture"] == "amd64"
                    && system.text("/version").starts_with("24.04")
            });
            anyhow::Ok(images.max_by(|a, b| a.text("/created_at").cmp(b.text("/created_at"))))
        };
        self.default_image.get_or_try_init(newest).await.cloned()
    }

    /// The pattern names every field of `IbmMachine`, so that a new field cannot be forgotten here.
    async fn request(&self, order: &LaunchRequest, machine: &IbmMachine, keys: &SshKeys) -> Result<bodies::Instance> {
        let IbmMachine {
            api_version: _,
            kind: _,
            metadata: _,
            user_data_secret: _,
            credentials_secret: _,
            tags: _,
            region,
            zone,
            profile,
            image,
            vpc,
            resource_group,
            network_resource_group,
            primary_network_interface: IbmInterface { subnet, security_groups },
            dedicated_host,
            boot_volume: volume,
        } = machine;
        if region != self.cloud.region() || *vpc != self.vpc().name {
            bail!(Rejected(format!("the cluster is in the VPC {} in {}", self.vpc().name, self.cloud.region())));
        }
        let find = async |key: Key| {
            self.require(&key).await?.with_context(|| Rejected(format!("there is no {}", key.title())))
        };
        let id = async |key: Key| anyhow::Ok(ById::of(&find(key).await?));
        let vpc = find(self.vpc()).await?;
        if let Some(name) = network_resource_group
            && id(Key::new(Kind::Group, name)).await? != ById::of(&vpc["resource_group"])
        {
            bail!(Rejected(format!("the VPC is not in the resource group {name}")));
        }
        let mut groups = Vec::new();
        let mut host = None;
        let named = security_groups.iter().map(|name| Key::new(Kind::SecurityGroup, name));
        for key in self
            .security_groups_of(order.tags.purpose)
            .into_iter()
            .chain(named)
            .collect::<std::collections::BTreeSet<_>>()
        {
            groups.push(id(key).await?);
        }
        if let Some(name) = dedicated_host {
            host = Some(id(Key::new(Kind::Host, name)).await?);
        }
        let image = self.image(image.as_deref()).await?.with_context(|| Rejected("there is no such image".into()))?;

        Ok(bodies::Instance {
            name: order.name.clone(),
            zone: ByName::new(zone),
            profile: ByName::new(profile),
            image: ById::of(&image),
            vpc: ById::of(&vpc),
            resource_group: id(Key::new(Kind::Group, resource_group)).await?,
            keys: vec![id(self.key(Kind::Key, "key")).await?],
            placement_target: host,
            primary_network_interface: bodies::Interface {
                name: order.tags.to_string(),
                subnet: id(Key::new(Kind::Subnet, subnet)).await?,
                security_groups: groups,
                allow_ip_spoofing: self.cloud.is_routed && order.tags.purpose != Purpose::Bastion,
            },
            boot_volume_attachment: bodies::VolumeAttachment {
                name: self.owner_checksum(&order.name),
                delete_volume_on_instance_delete: true,
                volume: boot_volume(&order.name, volume),
            },
            // The metadata service would give the user data, with the private host key, to any process on the instance.
            metadata_service: bodies::MetadataService { enabled: false },
            user_data: user_data(order, keys)?,
        })
    }

    async fn named(&self, name: &str) -> Result<Option<Value>> {
        Ok(self.api.list(Kind::Instance, INSTANCES, &[("name", name)]).await?.pop())
    }

    fn ours(&self, resource: &Value) -> Result<Instance> {
        self.instance(&locked(&self.inventory), resource)
            .ok_or_else(|| in_the_way(&format!("the instance {}", resource.text("/name"))))
    }

    async fn remove_instance(&self, resource: &Value) -> Result<()> {
        self.remove(Kind::Instance, INSTANCES, resource).await?;
        let volume = resource.text("/boot_volume_attachment/volume/id");
        if !volume.is_empty() {
            self.await_gone(Kind::Volume, Kind::Volume.path(), volume).await?;
        }
        Ok(())
    }

    /// A lack of capacity shows only here, after the request has succeeded.
    async fn await_running(&self, id: &str) -> Result<Value> {
        let path = format!("{INSTANCES}/{id}");
        let was_started = std::sync::atomic::AtomicBool::new(false);
        let ask = async || {
            let now = self.api.get(Service::Vpc, &path).await?.context("the instance has vanished")?;
            match now.text("/status") {
                "running" => return Ok(Some(now)),
                "failed" => {
                    self.remove_instance(&now).await?;
                    return Err(start_failure(&now));
                }
                "stopped" if !was_started.swap(true, std::sync::atomic::Ordering::Relaxed) => {
                    let start = bodies::InstanceAction { r#type: "start" };
                    self.api.write(Service::Vpc, Method::POST, &format!("{path}/actions"), &start).await?;
                }
                "stopped"
                    if now.each("/status_reasons").any(|reason| reason.text("/code").starts_with("cannot_start")) =>
                {
                    return Err(start_failure(&now));
                }
                _ => {}
            }
            Ok(None)
        };
        poll("the instance to run", OPERATION_TIMEOUT, ask).await
    }
}

fn boot_volume(instance: &str, volume: &MachineVolume) -> bodies::Volume {
    bodies::Volume {
        name: format!("{instance}-boot"),
        profile: ByName::new(volume.profile.unwrap_or_default().name()),
        capacity: volume.size_gib,
        iops: volume.iops,
        bandwidth: volume.bandwidth,
        encryption_key: volume.encryption_key.clone().map(|crn| ByCrn { crn }),
    }
}

fn user_data(order: &LaunchRequest, keys: &SshKeys) -> Result<SecretText> {
    let host_key = keys.host(&order.name)?;
    let mut config = bodies::CloudConfig {
        ssh_keys: bodies::HostKeys { ed25519_private: host_key.private.into(), ed25519_public: host_key.public },
        ssh_authorized_keys: order.guest_keys.clone(),
        write_files: Vec::new(),
        runcmd: Vec::new(),
    };
    if let Some(script) = &order.script {
        config.write_files.push(bodies::CloudInitFile {
            path: SCRIPT,
            permissions: "0700",
            content: script.as_str().into(),
        });
        config.runcmd.push([SCRIPT]);
    }
    Ok(format!("#cloud-config\n{}\n", serde_json::to_string(&config)?).into())
}

/// A zone that is out of capacity may have some later, so that failure is not [`Rejected`].
fn start_failure(instance: &Value) -> anyhow::Error {
    let reasons: Vec<_> = instance.each("/status_reasons").map(|reason| reason.text("/message")).collect();
    let message =
        format!("the instance cannot start in the zone {}: {}", instance.text("/zone/name"), reasons.join("; "));
    if instance.each("/status_reasons").any(|reason| reason.text("/code").ends_with("_capacity")) {
        anyhow!(message)
    } else {
        Rejected(message).into()
    }
}

#[async_trait]
impl Compute for Ibm {
    fn cloud(&self) -> &Cloud {
        &self.cloud
    }

    fn login_user(&self) -> &'static str {
        "ubuntu"
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        self.refresh(Kind::Instance).await?;
        Ok(self.own_instances())
    }

    async fn launch(&self, order: &LaunchRequest, keys: &SshKeys) -> Result<Instance> {
        let ProviderSpec::Ibm(machine) = &order.spec else { bail!(Rejected("the cluster is on IBM Cloud".into())) };
        let mut known = self.named(&order.name).await?;
        if let Some(old) = &known
            && self.ours(old)?.state == State::Gone
        {
            self.remove_instance(old).await?;
            known = None;
        }
        let resource = match known {
            Some(resource) => resource,
            None => {
                let request = self.request(order, machine, keys).await?;
                match self.create(Kind::Instance, INSTANCES, &order.name, &request, || self.named(&order.name)).await {
                    // A quota can be raised or freed, so that refusal is worth a retry.
                    Err(error) if matches!(status(&error), Some(400 | 404)) && !is_over_quota(&error) => {
                        bail!(Rejected(error.to_string()))
                    }
                    outcome => outcome?,
                }
            }
        };
        self.ours(&resource)?;
        let resource = self.await_running(resource.text("/id")).await?;
        locked(&self.inventory).insert(Kind::Instance, &resource);
        if !machine.tags.is_empty() {
            let tags: Vec<_> = machine.tags.iter().map(|tag| format!("{}:{}", tag.name, tag.value)).collect();
            self.api.attach(resource.text("/crn"), &tags).await?;
        }
        if order.tags.purpose == Purpose::Bastion {
            let path = format!("/floating_ips/{}", self.id_of(&self.key(Kind::FloatingIp, "bastion"))?.id);
            let patch = bodies::FloatingIpPatch { target: ById::of(&resource["primary_network_interface"]) };
            let bound = self.api.write(Service::Vpc, Method::PATCH, &path, &patch).await?;
            locked(&self.inventory).insert(Kind::FloatingIp, &bound);
        }
        self.ours(&resource)
    }

    async fn terminate(&self, instance: &Instance) -> Result<()> {
        let id = instance.provider_id.rsplit('/').next().unwrap_or_default();
        match self.api.get(Service::Vpc, &format!("{INSTANCES}/{id}")).await? {
            Some(resource) => self.remove_instance(&resource).await,
            None => Ok(()),
        }
    }

    async fn route(&self, instance: &Instance) -> Result<()> {
        self.add_routes(instance).await
    }

    async fn unroute(&self, pods: Ipv4Net) -> Result<()> {
        self.remove_routes(pods).await
    }

    async fn host_keys(&self, instance: &Instance, keys: &SshKeys) -> Result<Vec<String>> {
        Ok(vec![keys.host(&instance.name)?.public])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_lack_of_capacity_is_worth_another_start() {
        let failure = |code: &str| start_failure(&json!({"status_reasons": [{"code": code}]}));
        assert!(!failure("cannot_start_capacity").is::<Rejected>());
        assert!(failure("encryption_key_deleted").is::<Rejected>());
    }
}
