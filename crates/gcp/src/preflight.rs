//! Preflight checks of permissions, borrowed resources, each zone's machine types and GPUs, and quota.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use google_cloud_compute_v1::model::deprecation_status::State;
use google_cloud_compute_v1::model::{DeprecationStatus, MachineType};
use seatrial_base::one_of;
use seatrial_cloud::{Instance, QuotaRequest, locked, overlap, shadowing_route};
use seatrial_config::model::{GcpDiskType, GcpMachine, ProviderSpec};
use seatrial_config::{Code, Finding, Path};
use seatrial_spec::{Pool, Spec};

use crate::accounts;
use crate::defaults::pool_settings;
use crate::error::{status, unless_missing, with_retries};
use crate::inventory::Gcp;
use crate::kinds::{Key, Kind};
use crate::machine_types;
use crate::object::{Object, linked_name, text};

/// seatrial needs to list these collections, and to create and delete those in `MADE`.
const LISTED: &str = "networks subnetworks firewalls routers addresses regionHealthChecks healthChecks httpHealthChecks \
    disks instances instanceGroups regionBackendServices targetPools forwardingRules routes";
const MADE: &str =
    "firewalls routers regionHealthChecks instances instanceGroups regionBackendServices forwardingRules routes";
const OTHERS: &str = "compute.disks.create compute.disks.setLabels compute.instances.setMetadata compute.instances.setLabels \
    compute.instances.setTags compute.instances.setServiceAccount compute.instances.getGuestAttributes \
    compute.instanceGroups.update compute.networks.updatePolicy compute.subnetworks.use";
const FOR_ACCOUNTS: &str =
    "iam.serviceAccounts.create iam.serviceAccounts.delete iam.serviceAccounts.get iam.serviceAccounts.actAs";
const FOR_ROLES: &str =
    "iam.serviceAccounts.setIamPolicy resourcemanager.projects.getIamPolicy resourcemanager.projects.setIamPolicy";

/// For each quota metric, this holds how much more is needed and the first setting that needs it.
type Needs = BTreeMap<String, (f64, Path)>;

fn platform() -> Path {
    Path::of("platform.gcp")
}

fn missing(path: &Path, message: String, help: impl Into<String>) -> Finding {
    Finding::error(Code::NotInCloud, path, message, help)
}

fn is_usable(deprecation: &Option<DeprecationStatus>) -> bool {
    !deprecation.as_ref().is_some_and(|status| matches!(status.state, Some(State::Obsolete | State::Deleted)))
}

impl Gcp {
    async fn lacking_permissions(&self, more: &[&str]) -> Result<Vec<String>> {
        let network = if self.settings.network.is_none() { "networks subnetworks" } else { "" };
        let made = MADE.split_whitespace().chain(network.split_whitespace());
        let mut wanted: Vec<_> =
            made.flat_map(|kind| ["create", "delete"].map(|verb| format!("compute.{kind}.{verb}"))).collect();
        wanted.extend(LISTED.split_whitespace().map(|kind| format!("compute.{kind}.list")));
        let address = if self.cloud.is_public { "" } else { "Internal" };
        wanted.extend(["create", "delete"].map(|verb| format!("compute.addresses.{verb}{address}")));
        wanted.extend(more.iter().chain([&OTHERS]).flat_map(|names| names.split_whitespace()).map(Into::into));
        let test = || async {
            let request = self.api.clients.resource_manager().await?.test_iam_permissions();
            Ok(request.set_resource(self.project_name()).set_permissions(&wanted).send().await?)
        };
        let held = with_retries(test).await?.permissions;
        wanted.retain(|permission| !held.contains(permission));
        Ok(wanted)
    }

    /// Adds all missing permissions to a 403, because Google's error names only one.
    pub(crate) async fn with_missing_permissions(&self, error: anyhow::Error) -> anyhow::Error {
        if status(&error) != Some(403) {
            return error;
        }
        match self.lacking_permissions(&[]).await {
            Ok(lacking) if !lacking.is_empty() => error.context(format!("the credentials lack {}", lacking.join(", "))),
            _ => error,
        }
    }

    async fn machine_type(&self, zone: &str, name: &str) -> Result<Option<MachineType>> {
        Ok(self.api.get_machine_type(zone, name).await?.filter(|found| is_usable(&found.deprecated)))
    }

    /// Returns what a zone lacks for a machine, each as the pool's key that asks for it and a description.
    async fn lacks(&self, machine: &GcpMachine, zone: &str) -> Result<Vec<(&'static str, String)>> {
        let mut lacking = Vec::new();
        if self.machine_type(zone, machine.machine_type()).await?.is_none() {
            lacking.push(("type", format!("machine type `{}`", machine.machine_type())));
        }
        for gpu in &machine.gpus {
            if !self
                .api
                .get_accelerator_type(zone, &gpu.r#type)
                .await?
                .is_some_and(|found| is_usable(&found.deprecated))
            {
                lacking.push(("gpus", format!("GPU `{}`", gpu.r#type)));
            }
        }
        Ok(lacking)
    }

    async fn zones_with(&self, machine: &GcpMachine) -> Result<Vec<String>> {
        let zones = self.zones();
        let lacking = try_join_all(zones.iter().map(|zone| self.lacks(machine, zone))).await?;
        Ok(zones.iter().zip(lacking).filter(|(_, lacking)| lacking.is_empty()).map(|(zone, _)| zone.clone()).collect())
    }

    /// If no zone is suitable, this returns the region's first zone, so that preflight can say what it lacks.
    pub(crate) async fn suitable_zones(&self, pool: &Pool) -> Result<Vec<String>> {
        let suitable = self.zones_with(&self.pool_machine(pool, false, "")).await?;
        Ok(if suitable.is_empty() { self.zones().into_iter().take(1).collect() } else { suitable })
    }

    pub(crate) async fn preflight_findings(
        &self,
        spec: &Spec,
        zones: &[Vec<String>],
        demands: &[QuotaRequest<'_>],
    ) -> Result<Vec<Finding>> {
        let mut findings = self.borrowed_findings(spec).await?;
        let own: Vec<_> = accounts::used(self, spec).iter().map(|it| !self.cloud.lent_accounts.contains(it)).collect();
        let more = [if own.contains(&true) { FOR_ACCOUNTS } else { "" }, if own[0] { FOR_ROLES } else { "" }];
        let lacking = self.lacking_permissions(&more).await?;
        if !lacking.is_empty() {
            let help =
                "the roles Compute Admin, Service Account Admin, Service Account User and Project IAM Admin have them";
            let message = format!("the credentials lack {}", lacking.join(", "));
            findings.push(Finding::error(Code::CloudPermission, &platform().key("projectID"), message, help));
        }
        if !own[0] {
            let message = format!(
                "seatrial gives this account no role, and Machines, volumes and load balancers need {}",
                accounts::PROJECT_ROLES.join(", ")
            );
            let help = "give it those, and roles/iam.serviceAccountUser on the workers' account, which is then best named in the file too";
            findings.push(Finding::warning(
                Code::Unjudged,
                &spec.pools[0].path.keys("platform.gcp.serviceAccount"),
                message,
                help,
            ));
        }
        for (pool, zones) in spec.pools.iter().zip(zones) {
            for (at, zone) in zones.iter().enumerate().filter(|(_, zone)| !self.zones().contains(zone)) {
                let path = pool.path.keys("platform.gcp.zones").index(at);
                findings.push(missing(
                    &path,
                    format!("there is no zone `{zone}`"),
                    format!("choose {}", one_of(self.zones())),
                ));
            }
        }

        // Identical machines are checked only once.
        let mut distinct: Vec<(&QuotaRequest<'_>, &GcpMachine, f64)> = Vec::new();
        for demand in demands.iter().filter(|it| self.zones().iter().any(|zone| zone == it.spec.zone())) {
            let ProviderSpec::Gcp(machine) = &demand.spec else { continue };
            match distinct.iter_mut().find(|(_, known, _)| *known == &**machine) {
                Some((.., count)) => *count += 1.0,
                None => distinct.push((demand, machine, 1.0)),
            }
        }
        let mut needs = self.network_needs();
        let checked =
            try_join_all(distinct.iter().map(|(demand, machine, _)| self.check_machine(demand.pool, machine))).await?;
        for ((demand, _, count), (found, amounts)) in distinct.iter().zip(checked) {
            findings.extend(found);
            let path = demand.pool.map_or(platform(), |pool| pool.path.key("replicas"));
            for (metric, amount) in amounts {
                needs.entry(metric).or_insert((0.0, path.clone())).0 += amount * count;
            }
        }
        for old in demands.iter().filter_map(|demand| demand.frees) {
            for (metric, amount) in self.usage_of(old).await? {
                needs.entry(metric).and_modify(|(sum, _)| *sum -= amount);
            }
        }
        findings.extend(self.over_quota(&needs));
        Ok(findings)
    }

    /// Returns how much of each quota an existing instance uses.
    async fn usage_of(&self, instance: &Instance) -> Result<Vec<(String, f64)>> {
        let mut disks = Vec::new();
        let mut gpus = Vec::new();
        if let Some(Object::Instance(found)) = self.cached(&Key::new(Kind::Instance, &instance.zone, &instance.name)) {
            for attached in &found.disks {
                let key = Key::new(Kind::Disk, &instance.zone, linked_name(&attached.source));
                if let Some(Object::Disk(disk)) = self.cached(&key) {
                    disks.push((linked_name(&disk.r#type).into(), disk.size_gb.unwrap_or(0) as f64));
                }
            }
            for gpu in &found.guest_accelerators {
                gpus.push((linked_name(&gpu.accelerator_type).into(), gpu.accelerator_count.unwrap_or(0).into()));
            }
        }
        let machine_type = self.machine_type(&instance.zone, &instance.instance_type).await?.unwrap_or_default();
        Ok(self.amounts(&machine_type, gpus, disks))
    }

    async fn borrowed_findings(&self, spec: &Spec) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let borrowed = [
            ("network", self.network()),
            ("controlPlaneSubnet", self.subnet(true)),
            ("computeSubnet", self.subnet(false)),
        ];
        for (field, key) in borrowed.into_iter().filter(|_| self.settings.network.is_some()) {
            let path = platform().key(field);
            let network = self.network().name;
            findings.extend(match self.cached(&key) {
                None => Some(missing(
                    &path,
                    format!("there is no {} in this project and region", key.title()),
                    "name one that exists",
                )),
                Some(Object::Subnet(subnet)) if linked_name(&subnet.network) != network => Some(missing(
                    &path,
                    format!("the {} is not in the network {network}", key.title()),
                    "name one that is",
                )),
                Some(Object::Subnet(subnet)) => overlap(spec, &key.name, text(&subnet.ip_cidr_range), &path),
                Some(_) => None,
            });
        }
        let taken = locked(&self.inventory).objects.iter().find_map(|(key, object)| {
            let Object::Route(route) = object else { return None };
            let is_foreign = linked_name(&route.network) == self.network().name && !self.owns(object);
            shadowing_route(spec, &key.name, text(&route.dest_range)).filter(|_| is_foreign)
        });
        findings.extend(taken);
        for pool in &spec.pools {
            let Some(email) = pool_settings(pool).service_account else { continue };
            let path = pool.path.keys("platform.gcp.serviceAccount");
            match unless_missing(self.get_account(&email).await) {
                Ok(Some(_)) => {}
                Ok(None) => findings.push(missing(
                    &path,
                    format!("there is no service account {email}"),
                    "name one that exists, or remove this",
                )),
                // A user may be allowed to use an account without being allowed to read it.
                Err(error) => findings.push(Finding::warning(
                    Code::Unjudged,
                    &path,
                    format!("the service account {email} could not be looked up: {error:#}"),
                    "make sure that it exists",
                )),
            }
        }
        Ok(findings)
    }

    /// Returns what is wrong with a machine, and how much of each quota one instance of it takes.
    async fn check_machine(
        &self,
        pool: Option<&Pool>,
        machine: &GcpMachine,
    ) -> Result<(Vec<Finding>, Vec<(String, f64)>)> {
        let section = pool.map_or(platform(), |pool| pool.path.keys("platform.gcp"));
        let zone = &machine.zone;
        let mut findings = Vec::new();
        for (keys, what) in self.lacks(machine, zone).await? {
            let help = match self.zones_with(machine).await? {
                others if others.is_empty() => {
                    "no zone of the region has all that the pool asks for; choose another".into()
                }
                others => format!("set `zones` to {}", one_of(others)),
            };
            findings.push(missing(&section.key(keys), format!("the zone {zone} has no {what}"), help));
        }
        for image in machine.disks.iter().filter_map(|disk| disk.image.as_deref()) {
            if !self.api.get_image(image).await?.is_some_and(|found| is_usable(&found.deprecated)) {
                findings.push(missing(
                    &section.key("osImage"),
                    format!("there is no image {image}"),
                    "name one that exists",
                ));
            }
        }
        let described = self.machine_type(zone, machine.machine_type()).await?.unwrap_or_default();
        let gpus = machine.gpus.iter().map(|gpu| (gpu.r#type.clone(), gpu.count.into()));
        let disks =
            machine.disks.iter().map(|disk| (disk.r#type.unwrap_or(GcpDiskType::Ssd).to_string(), disk.size_gb.into()));
        let mut amounts = self.amounts(&described, gpus.collect(), disks.collect());
        amounts.extend(
            machine.network_interfaces.iter().filter(|it| it.public_ip).map(|_| ("IN_USE_ADDRESSES".into(), 1.0)),
        );
        if pool.is_some() && self.cloud.is_routed {
            amounts.push(("ROUTES".into(), 1.0));
        }
        Ok((findings, amounts))
    }

    fn amounts(
        &self,
        machine_type: &MachineType,
        mut gpus: Vec<(String, f64)>,
        disks: Vec<(String, f64)>,
    ) -> Vec<(String, f64)> {
        let name = text(&machine_type.name);
        let cpus = f64::from(machine_type.guest_cpus.unwrap_or(0));
        let mut amounts = vec![("INSTANCES".into(), 1.0)];
        if machine_types::built_in_gpu(name).is_none() {
            let family = machine_types::family(name);
            let metric = if matches!(family, "n1" | "e2" | "f1" | "g1") {
                "CPUS".into()
            } else {
                format!("{}_CPUS", family.to_uppercase())
            };
            amounts.extend([(metric, cpus), ("CPUS_ALL_REGIONS".into(), cpus)]);
        } else {
            gpus.clear();
            for gpu in &machine_type.accelerators {
                gpus.push((text(&gpu.guest_accelerator_type).into(), gpu.guest_accelerator_count.unwrap_or(0).into()));
            }
        }
        for (gpu, count) in gpus {
            let metric = format!("{}_GPUS", gpu.replace("-tesla", "").replace('-', "_").to_uppercase());
            amounts.extend([(metric, count), ("GPUS_ALL_REGIONS".into(), count)]);
        }
        let disk_metric = |kind: &str| match kind {
            "pd-standard" => "DISKS_TOTAL_GB",
            "pd-ssd" | "pd-balanced" => "SSD_TOTAL_GB",
            _ => "HDB_TOTAL_GB",
        };
        amounts.extend(disks.iter().map(|(kind, size)| (disk_metric(kind).into(), *size)));
        amounts
    }

    /// Returns the quota that the missing parts of the network and the load balancer will take.
    fn network_needs(&self) -> Needs {
        let mut needs = Needs::new();
        for (key, _) in self.network_objects().iter().filter(|(key, _)| self.cached(key).is_none()) {
            let metrics: &[_] = match key.kind {
                Kind::Network => &["NETWORKS"],
                Kind::Subnet => &["SUBNETWORKS"],
                Kind::Firewall => &["FIREWALLS"],
                Kind::Router => &["ROUTERS", "IN_USE_ADDRESSES"],
                Kind::Address if self.cloud.is_public => &["STATIC_ADDRESSES", "IN_USE_ADDRESSES"],
                Kind::Address => &["INTERNAL_ADDRESSES"],
                Kind::Check => &["HEALTH_CHECKS"],
                Kind::Group => &["INSTANCE_GROUPS"],
                _ => &[],
            };
            for metric in metrics {
                needs.entry((*metric).into()).or_insert((0.0, platform().key("region"))).0 += 1.0;
            }
        }
        needs
    }

    /// A quota that Google does not list is unknown, so it is skipped and not treated as zero.
    fn over_quota(&self, needs: &Needs) -> Vec<Finding> {
        let inventory = locked(&self.inventory);
        let mut findings = Vec::new();
        for (scope, quotas) in
            [(self.cloud.region(), &inventory.region.quotas), ("the project", &inventory.project.quotas)]
        {
            for quota in quotas {
                // Metrics are matched by name, because Google adds them faster than the SDK does.
                let Some(metric) = quota.metric.as_ref().and_then(|metric| metric.name()) else { continue };
                let Some((needed, path)) = needs.get(metric) else { continue };
                let Some(limit) = quota.limit.filter(|limit| *limit >= 0.0) else { continue };
                let free = (limit - quota.usage.unwrap_or(0.0)).max(0.0);
                if *needed > free {
                    let message = format!(
                        "this needs {needed} more of the quota {metric}, and {scope} has {free} of {limit} left"
                    );
                    let help = "ask Google for more, or use fewer or smaller machines";
                    findings.push(Finding::error(Code::OverQuota, path, message, help));
                }
            }
        }
        findings
    }
}
