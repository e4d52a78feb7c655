//! The live check: permissions, what the file names, what each zone has, and quota.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use seatrial_base::one_of;
use seatrial_check::spec::Pool;
use seatrial_check::{Spec, gce};
use seatrial_cloud::{Demand, Json, locked, overlap, shadowing_route};
use seatrial_config::model::{GcpDiskType, GcpMachine, ProviderSpec};
use seatrial_config::{Code, Finding, Path};
use serde_json::{Value, json};

use crate::api::{Key, Kind, status, unless_missing};
use crate::instances::pool_settings;
use crate::{Gcp, accounts, last};

/// For what is listed, and what is made and deleted.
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

/// By metric: how much more is needed, and the first place that needs it.
type Needs = BTreeMap<String, (f64, Path)>;

fn platform() -> Path {
    Path::of("platform.gcp")
}

fn missing(path: &Path, message: String, help: impl Into<String>) -> Finding {
    Finding::error(Code::NotInCloud, path, message, help)
}

fn is_usable(thing: &Value) -> bool {
    !matches!(thing.text("/deprecated/state"), "OBSOLETE" | "DELETED")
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
        let request = json!({"resource": format!("projects/{}", self.settings.project_id), "permissions": wanted});
        let held = self.api.test_permissions(request).await?;
        wanted.retain(|permission| !held["permissions"].texts().contains(&permission.as_str()));
        Ok(wanted)
    }

    /// A refusal names one permission, and the user should hear of all at once.
    pub(crate) async fn with_missing_permissions(&self, error: anyhow::Error) -> anyhow::Error {
        if status(&error) != Some(403) {
            return error;
        }
        match self.lacking_permissions(&[]).await {
            Ok(lacking) if !lacking.is_empty() => error.context(format!("the credentials lack {}", lacking.join(", "))),
            _ => error,
        }
    }

    async fn machine_type(&self, zone: &str, name: &str) -> Result<Option<Value>> {
        let request = json!({"project": self.settings.project_id, "zone": zone, "machine_type": name});
        Ok(unless_missing(self.api.get_machine_type(request).await)?.filter(is_usable))
    }

    /// What a zone lacks of a machine: the keys of the pool that ask for it, and its name.
    async fn lacks(&self, machine: &GcpMachine, zone: &str) -> Result<Vec<(&'static str, String)>> {
        let mut lacking = Vec::new();
        if self.machine_type(zone, machine.machine_type()).await?.is_none() {
            lacking.push(("type", format!("machine type `{}`", machine.machine_type())));
        }
        for gpu in &machine.gpus {
            let request = json!({"project": self.settings.project_id, "zone": zone, "accelerator_type": gpu.r#type});
            if !unless_missing(self.api.get_accelerator(request).await)?.is_some_and(|found| is_usable(&found)) {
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

    /// Where no zone will do, the first stands in, so that the live check says what it lacks.
    pub(crate) async fn suitable_zones(&self, pool: &Pool) -> Result<Vec<String>> {
        let suitable = self.zones_with(&self.pool_machine(pool, false, "")).await?;
        Ok(if suitable.is_empty() { self.zones().into_iter().take(1).collect() } else { suitable })
    }

    pub(crate) async fn preflight(
        &self,
        spec: &Spec,
        zones: &[Vec<String>],
        demands: &[Demand<'_>],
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

        // Instances of one make are judged once.
        let mut makes: Vec<(&Demand<'_>, &GcpMachine, f64)> = Vec::new();
        for demand in demands.iter().filter(|it| self.zones().iter().any(|zone| zone == it.spec.zone())) {
            let ProviderSpec::Gcp(machine) = &demand.spec else { continue };
            match makes.iter_mut().find(|(_, known, _)| *known == &**machine) {
                Some((.., count)) => *count += 1.0,
                None => makes.push((demand, machine, 1.0)),
            }
        }
        let mut needs = self.fixed_needs();
        let judged =
            try_join_all(makes.iter().map(|(demand, machine, _)| self.judge_make(demand.pool, machine))).await?;
        for ((demand, _, count), (found, amounts)) in makes.iter().zip(judged) {
            findings.extend(found);
            let path = demand.pool.map_or(platform(), |pool| pool.path.key("replicas"));
            amounts
                .into_iter()
                .for_each(|(metric, amount)| needs.entry(metric).or_insert((0.0, path.clone())).0 += amount * count);
        }
        for old in demands.iter().filter_map(|demand| demand.frees) {
            let thing = self.thing(&Key::new(Kind::Instance, &old.zone, &old.name)).unwrap_or_default();
            let disks = thing
                .each("/disks")
                .filter_map(|disk| self.thing(&Key::new(Kind::Disk, &old.zone, last(disk.text("/source")))));
            let disks =
                disks.map(|disk| (last(disk.text("/type")).to_owned(), disk.text("/sizeGb").parse().unwrap_or(0.0)));
            let gpus = thing
                .each("/guestAccelerators")
                .map(|it| (last(it.text("/acceleratorType")).into(), it["acceleratorCount"].as_f64().unwrap_or(0.0)));
            let described = self.machine_type(&old.zone, &old.instance_type).await?.unwrap_or_default();
            for (metric, amount) in self.amounts(&described, gpus.collect(), disks.collect()) {
                needs.entry(metric).and_modify(|(sum, _)| *sum -= amount);
            }
        }
        findings.extend(self.over_quota(&needs));
        Ok(findings)
    }

    async fn borrowed_findings(&self, spec: &Spec) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let lent = [
            ("network", self.network()),
            ("controlPlaneSubnet", self.subnet(true)),
            ("computeSubnet", self.subnet(false)),
        ];
        for (field, key) in lent.into_iter().filter(|_| self.settings.network.is_some()) {
            let (path, network) = (platform().key(field), self.network().name);
            findings.extend(match self.thing(&key) {
                None => Some(missing(
                    &path,
                    format!("there is no {} in this project and region", key.title()),
                    "name one that exists",
                )),
                Some(thing) if key.kind == Kind::Subnet && last(thing.text("/network")) != network => Some(missing(
                    &path,
                    format!("the {} is not in the network {network}", key.title()),
                    "name one that is",
                )),
                Some(thing) => overlap(spec, &key.name, thing.text("/ipCidrRange"), &path),
            });
        }
        let taken = locked(&self.seen).things.iter().find_map(|(key, route)| {
            let is_foreign =
                key.kind == Kind::Route && last(route.text("/network")) == self.network().name && !self.owns(route);
            shadowing_route(spec, &key.name, route.text("/destRange")).filter(|_| is_foreign)
        });
        findings.extend(taken);
        for pool in &spec.pools {
            let Some(email) = pool_settings(pool).service_account else { continue };
            let path = pool.path.keys("platform.gcp.serviceAccount");
            match self.account(&email).await {
                Ok(Some(_)) => {}
                Ok(None) => findings.push(missing(
                    &path,
                    format!("there is no service account {email}"),
                    "name one that exists, or remove this",
                )),
                // It may be used by someone who may not read it.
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

    /// What is wrong with a make of instance, and what one of them takes.
    async fn judge_make(
        &self,
        pool: Option<&Pool>,
        machine: &GcpMachine,
    ) -> Result<(Vec<Finding>, Vec<(String, f64)>)> {
        let (place, zone) = (pool.map_or(platform(), |pool| pool.path.keys("platform.gcp")), &machine.zone);
        let mut findings = Vec::new();
        for (keys, what) in self.lacks(machine, zone).await? {
            let help = match self.zones_with(machine).await? {
                others if others.is_empty() => {
                    "no zone of the region has all that the pool asks for; choose another".into()
                }
                others => format!("set `zones` to {}", one_of(others)),
            };
            findings.push(missing(&place.key(keys), format!("the zone {zone} has no {what}"), help));
        }
        for image in machine.disks.iter().filter_map(|disk| disk.image.as_deref()) {
            let request = json!({"project": image.split('/').nth(1), "image": last(image), "family": last(image)});
            let found = if image.contains("/family/") {
                self.api.get_image_family(request)
            } else {
                self.api.get_image(request)
            };
            if !unless_missing(found.await)?.is_some_and(|found| is_usable(&found)) {
                findings.push(missing(
                    &place.key("osImage"),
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
        amounts.extend((pool.is_some() && self.cloud.is_routed).then(|| ("ROUTES".into(), 1.0)));
        Ok((findings, amounts))
    }

    fn amounts(
        &self,
        machine_type: &Value,
        mut gpus: Vec<(String, f64)>,
        disks: Vec<(String, f64)>,
    ) -> Vec<(String, f64)> {
        let (name, cpus) = (machine_type.text("/name"), machine_type["guestCpus"].as_f64().unwrap_or(0.0));
        let mut amounts = vec![("INSTANCES".into(), 1.0)];
        if gce::built_in_gpu(name).is_none() {
            let family = gce::family(name);
            let metric = if matches!(family, "n1" | "e2" | "f1" | "g1") {
                "CPUS".into()
            } else {
                format!("{}_CPUS", family.to_uppercase())
            };
            amounts.extend([(metric, cpus), ("CPUS_ALL_REGIONS".into(), cpus)]);
        } else {
            let built_in = |it: &Value| {
                (it.text("/guestAcceleratorType").into(), it["guestAcceleratorCount"].as_f64().unwrap_or(0.0))
            };
            gpus = machine_type.each("/accelerators").map(built_in).collect();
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

    /// What the network and the load balancer still need.
    fn fixed_needs(&self) -> Needs {
        let mut needs = Needs::new();
        for (key, _) in self.parts().iter().filter(|(key, _)| self.thing(key).is_none()) {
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
            metrics
                .iter()
                .for_each(|metric| needs.entry((*metric).into()).or_insert((0.0, platform().key("region"))).0 += 1.0);
        }
        needs
    }

    /// A metric that is not listed is unknown, not zero.
    fn over_quota(&self, needs: &Needs) -> Vec<Finding> {
        let seen = locked(&self.seen);
        let scopes = [(self.cloud.region(), &seen.region), ("the project", &seen.project)];
        let finding = |(scope, quota): (&str, &Value)| {
            let metric = quota.text("/metric");
            let ((needed, path), limit) = (needs.get(metric)?, quota["limit"].as_f64().filter(|limit| *limit >= 0.0)?);
            let free = (limit - quota["usage"].as_f64().unwrap_or(0.0)).max(0.0);
            let message =
                format!("this needs {needed} more of the quota {metric}, and {scope} has {free} of {limit} left");
            (*needed > free).then(|| {
                Finding::error(Code::OverQuota, path, message, "ask Google for more, or use fewer or smaller machines")
            })
        };
        scopes
            .into_iter()
            .flat_map(|(scope, holder)| holder.each("/quotas").map(move |quota| (scope, quota)))
            .filter_map(finding)
            .collect()
    }
}
