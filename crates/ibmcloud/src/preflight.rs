//! Preflight checks of permissions, borrowed resources, profiles, capacity on dedicated hosts, and quota.

use std::collections::BTreeMap;

use anyhow::Result;
use seatrial_base::one_of;
use seatrial_cloud::{Json, QuotaRequest, locked, overlap, shadowing_route};
use seatrial_config::model::ProviderSpec;
use seatrial_config::{Code, Finding, Path};
use seatrial_spec::{Pool, Spec};
use serde_json::Value;

use crate::defaults::pool_settings;
use crate::inventory::Ibm;
use crate::kinds::{Key, Kind};
use crate::service::Service;

/// No API reports an account's own quotas, so these are IBM's defaults for a region.
const QUOTAS: [(&str, u64); 5] =
    [("vCPUs", 200), ("GB of memory", 5600), ("GPUs", 16), ("VPCs", 10), ("load balancers", 50)];
const ROUTES_IN_A_TABLE: usize = 200;

/// vCPUs, memory and GPUs.
type Size = [u64; 3];

fn platform() -> Path {
    Path::of("platform.ibmcloud")
}

fn missing(path: &Path, message: String, help: impl Into<String>) -> Finding {
    Finding::error(Code::NotInCloud, path, message, help)
}

/// Returns the size of an instance, a host, or the profile of either.
fn size(resource: &Value) -> Size {
    let first =
        |pointers: &[&str]| pointers.iter().find_map(|pointer| resource.pointer(pointer)?.as_u64()).unwrap_or(0);
    [
        first(&["/vcpu/count", "/vcpu_count/value"]),
        first(&["/memory", "/memory/value"]),
        first(&["/gpu/count", "/gpu_count/value"]),
    ]
}

fn add(sum: &mut Size, more: Size) {
    for (sum, more) in sum.iter_mut().zip(more) {
        *sum += more;
    }
}

pub(crate) fn is_offered(profile: &Value, zone: &str) -> bool {
    !profile["zones"].is_array() || profile.each("/zones").any(|offered| offered["name"] == zone)
}

impl Ibm {
    pub(crate) async fn instance_profile(&self, name: &str) -> Result<Option<Value>> {
        self.profile("/instance/profiles", name).await
    }
    pub(crate) async fn host_profile(&self, name: &str) -> Result<Option<Value>> {
        self.profile("/dedicated_host/profiles", name).await
    }

    async fn profile(&self, path: &str, name: &str) -> Result<Option<Value>> {
        let name: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
        self.api.get(Service::Vpc, &format!("{path}/{name}")).await
    }

    pub(crate) async fn preflight_findings(
        &self,
        spec: &Spec,
        zones: &[Vec<String>],
        demands: &[QuotaRequest<'_>],
    ) -> Result<Vec<Finding>> {
        if let Some(permission_failure) = self.permission_failure() {
            return Ok(vec![
                Finding::error(
                    Code::CloudAccess,
                    &platform(),
                    permission_failure.message(),
                    permission_failure.help.unwrap_or_default(),
                )
                .at_key(),
            ]);
        }
        let mut findings = self.borrowed_findings(spec);
        findings.extend(self.permission_findings().await);
        if !demands.is_empty() && self.image(None).await?.is_none() {
            findings.push(missing(
                &platform().key("region"),
                "the region has no image of Ubuntu 24.04".into(),
                "choose another",
            ));
        }
        let mut profiles = BTreeMap::new();
        for demand in demands {
            let name = demand.spec.instance_type();
            if !profiles.contains_key(name) {
                profiles.insert(name, self.instance_profile(name).await?);
            }
        }
        // Both maps are keyed by dedicated host. The empty name stands for the region's shared capacity.
        let mut asked: BTreeMap<&str, Size> = BTreeMap::new();
        let mut freed: BTreeMap<String, Size> = BTreeMap::new();
        for demand in demands {
            let ProviderSpec::Ibm(machine) = &demand.spec else { continue };
            let profile = profiles[&*machine.profile].as_ref();
            add(
                asked.entry(machine.dedicated_host.as_deref().unwrap_or_default()).or_default(),
                profile.map(size).unwrap_or_default(),
            );
            if let Some(old) = demand.frees.and_then(|old| self.find(&Key::new(Kind::Instance, &old.name))) {
                add(freed.entry(old.text("/dedicated_host/name").into()).or_default(), size(&old));
            }
        }
        for (place, less) in &freed {
            if let Some(sums) = asked.get_mut(&**place) {
                for (sum, less) in sums.iter_mut().zip(less) {
                    *sum = sum.saturating_sub(*less);
                }
            }
        }
        let mut of_region = asked.get("").copied().unwrap_or_default();
        for (position, (pool, zones)) in spec.pools.iter().zip(zones).enumerate() {
            let profile = profiles.get(pool_settings(pool).r#type.as_deref().unwrap_or_default());
            findings.extend(self.pool_findings(pool, position == 0, zones, profile));
            findings.extend(self.host_findings(pool, &asked, &mut of_region).await?);
        }
        findings.extend(self.quota_findings(spec, of_region));
        Ok(findings)
    }

    fn borrowed_findings(&self, spec: &Spec) -> Vec<Finding> {
        let settings = &self.settings;
        let mut findings = Vec::new();
        let mut need = |kind: Kind, name: &String, path: Path| {
            let key = Key::new(kind, name);
            let parent = if kind == Kind::Subnet { " in that VPC" } else { "" };
            let found = self.find(&key);
            let known: Vec<String> = locked(&self.inventory).all(kind).map(|it| it.text("/name").into()).collect();
            let help = seatrial_config::nearest::suggest(
                name,
                known.iter().map(String::as_str).filter(|it| it != name),
                "name one that exists",
            );
            findings
                .extend(found.is_none().then(|| missing(&path, format!("there is no {}{parent}", key.title()), help)));
            found.map(|resource| (resource, path))
        };
        if let Some(name) = &settings.resource_group_name {
            need(Kind::Group, name, platform().key("resourceGroupName"));
        }
        let group = settings
            .network_resource_group_name
            .as_ref()
            .and_then(|it| need(Kind::Group, it, platform().key("networkResourceGroupName")));
        let vpc = settings.vpc_name.as_ref().and_then(|name| need(Kind::Vpc, name, platform().key("vpcName")));
        let lists =
            [("controlPlaneSubnets", &settings.control_plane_subnets), ("computeSubnets", &settings.compute_subnets)];
        let named = lists.iter().flat_map(|(field, names)| {
            names.iter().enumerate().map(|(at, name)| (name, platform().key(field).index(at)))
        });
        let subnets: Vec<_> =
            named.filter(|_| vpc.is_some()).filter_map(|(name, path)| need(Kind::Subnet, name, path)).collect();

        if let Some(((group, _), (vpc, path))) =
            group.zip(vpc).filter(|((group, _), (vpc, _))| vpc["resource_group"]["id"] != group["id"])
        {
            let message =
                format!("the VPC is in the group {}, not in {}", vpc.text("/resource_group/name"), group.text("/name"));
            findings.push(missing(&path, message, "correct `networkResourceGroupName`"));
        }
        for (at, (subnet, path)) in subnets.iter().enumerate() {
            let name = subnet.text("/name");
            findings.extend(overlap(spec, name, subnet.text("/ipv4_cidr_block"), path));
            if subnets[..at]
                .iter()
                .any(|(other, place)| other["zone"] == subnet["zone"] && place.parent() == path.parent())
            {
                let message =
                    format!("`{name}` is a second subnet in {}, and would stay unused", subnet.text("/zone/name"));
                findings.push(Finding::error(Code::NoEffect, path, message, "name one subnet per zone"));
            } else if subnet["public_gateway"].is_null() {
                let message =
                    format!("the subnet `{name}` has no public gateway, so its nodes may be unable to pull images");
                findings.push(Finding::warning(
                    Code::Unjudged,
                    path,
                    message,
                    "attach one, unless they have another way out",
                ));
            }
        }
        let inventory = locked(&self.inventory);
        let mut foreign = inventory.all(Kind::Route).filter(|route| !self.owns_route(route));
        findings
            .extend(foreign.find_map(|route| shadowing_route(spec, route.text("/name"), route.text("/destination"))));
        findings
    }

    /// IBM has no call that tests a permission, so this reads the API key's IAM policies, if the key is allowed to.
    async fn permission_findings(&self) -> Vec<Finding> {
        let policies = async {
            let account = self.api.account().await?;
            let identity = self.api.identity().await?;
            let of = async |key, id: &str| {
                self.api.pages(Service::Iam, "/v1/policies", "policies", &[("account_id", &account), (key, id)]).await
            };
            let mut policies = of("iam_id", &identity).await?;
            let query = [("account_id", &*account), ("iam_id", &identity), ("limit", "100")];
            for group in self.api.pages(Service::Iam, "/v2/groups", "groups", &query).await? {
                policies.extend(of("access_group_id", group.text("/id")).await?);
            }
            anyhow::Ok(policies)
        };
        let unjudged = |why: String| {
            let message = format!("the API key's permissions were not checked: {why}");
            let help = "make sure that its owner has the role Editor on VPC Infrastructure Services";
            vec![Finding::warning(Code::Unjudged, &platform().key("region"), message, help)]
        };
        let policies = match policies.await {
            Err(error) => return unjudged(format!("{error:#}")),
            // An account's owner needs no policy, so an empty list proves nothing.
            Ok(policies) if policies.is_empty() => return unjudged("IAM shows no policy of its owner".into()),
            Ok(policies) => policies,
        };
        let may_edit = |policy: &&Value| {
            policy
                .each("/roles")
                .any(|it| [":Editor", ":Administrator"].iter().any(|role| it.text("/role_id").ends_with(role)))
        };
        let covers = |name: &str, kind: &str| {
            policies.iter().filter(may_edit).any(|policy| {
                let limits = policy
                    .each("/resources/0/attributes")
                    .filter(|it| matches!(it.text("/name"), "serviceName" | "serviceType" | "resourceType"));
                limits.into_iter().all(|limit| [name, kind].contains(&limit.text("/value")))
            })
        };
        let needs = [
            (!covers("is", "service"), "the role Editor on VPC Infrastructure Services", "give it to the key's owner"),
            (
                self.find(&self.group()).is_none()
                    && self.settings.resource_group_name.is_none()
                    && !covers("resource-group", "platform_service"),
                "the right to make a resource group",
                "name an existing one as `resourceGroupName`",
            ),
        ];
        let finding = |(_, what, help)| {
            Finding::error(Code::CloudPermission, &platform().key("region"), format!("the API key lacks {what}"), help)
        };
        needs.into_iter().filter(|(is_lacking, ..)| *is_lacking).map(finding).collect()
    }

    /// `profile` was looked up only if the pool gets a new instance.
    fn pool_findings(
        &self,
        pool: &Pool,
        is_control_plane: bool,
        zones: &[String],
        profile: Option<&Option<Value>>,
    ) -> Vec<Finding> {
        let place = pool.path.keys("platform.ibmcloud");
        let name = pool_settings(pool).r#type.unwrap_or_default();
        let unknown = || {
            missing(
                &place.key("type"),
                format!("there is no instance profile `{name}`"),
                "see `ibmcloud is instance-profiles`",
            )
        };
        let mut findings = Vec::from_iter(profile.is_some_and(Option::is_none).then(unknown));
        let known = locked(&self.inventory).zones.clone();
        let do_subnets_exist = self.borrowed().iter().all(|key| self.find(key).is_some());
        for (at, zone) in zones.iter().enumerate() {
            let path = place.key("zones").index(at);

            if !known.contains(zone) {
                findings.push(missing(
                    &path,
                    format!("there is no zone `{zone}`"),
                    format!("choose {}", one_of(&known)),
                ));
            } else if self.subnet(is_control_plane, zone).is_none() && do_subnets_exist {
                findings.push(missing(
                    &path,
                    format!("none of the pool's subnets is in the zone {zone}"),
                    "name one for each of its zones",
                ));
            } else if profile.into_iter().flatten().any(|it| !is_offered(it, zone)) {
                findings.push(missing(
                    &place.key("type"),
                    format!("the zone {zone} has no profile `{name}`"),
                    "set `zones` to others",
                ));
            }
        }
        findings
    }

    /// The size of a host that does not exist yet is added to `of_region`, as it counts against the region's quota.
    async fn host_findings(
        &self,
        pool: &Pool,
        asked: &BTreeMap<&str, Size>,
        of_region: &mut Size,
    ) -> Result<Vec<Finding>> {
        let settings = pool_settings(pool);
        let mut findings = Vec::new();
        let wanted = settings.r#type.as_deref().unwrap_or_default();
        for (at, (zone, entry)) in settings.zones.iter().zip(&settings.dedicated_hosts).enumerate() {
            let profile = entry.profile.as_deref().unwrap_or_default();
            let key = entry
                .name
                .as_ref()
                .map_or_else(|| self.own_host(pool, zone, profile), |name| Key::new(Kind::Host, name));
            let path = pool.path.keys("platform.ibmcloud.dedicatedHosts").index(at).key(if entry.name.is_some() {
                "name"
            } else {
                "profile"
            });
            let name = entry.name.as_deref().unwrap_or(profile);
            let needed = asked.get(&*key.name);
            let (host, room) = match self.find(&key) {
                Some(host) => {
                    let room = [host["available_vcpu"]["count"].as_u64(), host["available_memory"].as_u64()]
                        .map(Option::unwrap_or_default);
                    (host, room)
                }
                None => match if entry.name.is_some() { None } else { self.host_profile(profile).await? } {
                    Some(profile) => {
                        let whole = size(&profile);
                        add(of_region, whole);
                        (profile, [whole[0], whole[1]])
                    }
                    None => {
                        let what = if entry.name.is_some() { "dedicated host" } else { "dedicated host profile" };
                        findings.push(missing(&path, format!("there is no {what} `{name}`"), "name one that exists"));
                        continue;
                    }
                },
            };
            let mut report = |code, is_so: bool, what: String, help: &str| {
                findings.extend(is_so.then(|| Finding::error(code, &path, format!("the host `{name}` {what}"), help)));
            };
            let own_zone = host["zone"]["name"].as_str().unwrap_or(zone);
            report(
                Code::NotInCloud,
                own_zone != zone,
                format!("is in {own_zone}, not in {zone}"),
                "hosts go with `zones` by position",
            );
            let Some(needed) = needed else { continue };
            let is_closed =
                host["instance_placement_enabled"] == false || (entry.name.is_some() && host["provisionable"] == false);
            report(
                Code::NotInCloud,
                is_closed,
                "is disabled, and takes no new instances".into(),
                "enable placement on it, or name another",
            );
            let is_supported = host.each("/supported_instance_profiles").any(|it| it["name"] == wanted);
            report(
                Code::NotInCloud,
                !is_supported,
                format!("is of another family than `{wanted}`"),
                "choose a `type` that it supports",
            );
            let shortage = format!(
                "has {} vCPUs and {} GB left, and this needs {} and {}",
                room[0], room[1], needed[0], needed[1]
            );
            report(
                Code::OverQuota,
                needed[0] > room[0] || needed[1] > room[1],
                shortage,
                "use fewer or smaller instances, or another host",
            );
        }
        Ok(findings)
    }

    fn quota_findings(&self, spec: &Spec, asked: Size) -> Vec<Finding> {
        let is_new = |key: Key| u64::from(self.find(&key).is_none());
        let more = asked.into_iter().chain([is_new(self.vpc()), is_new(self.key(Kind::LoadBalancer, "api"))]);
        let zones = if self.settings.vpc_name.is_some() {
            self.route_tables().iter().map(|(_, zone)| zone).collect::<std::collections::HashSet<_>>().len()
        } else {
            locked(&self.inventory).zones.len()
        };
        let inventory = locked(&self.inventory);
        // A dedicated host counts against the quota in full, and the instances on it do not count.
        let mut used = Size::default();
        for it in
            inventory.all(Kind::Instance).filter(|it| it["dedicated_host"].is_null()).chain(inventory.all(Kind::Host))
        {
            add(&mut used, size(it));
        }
        let used =
            used.into_iter().chain([Kind::Vpc, Kind::LoadBalancer].map(|kind| inventory.all(kind).count() as u64));
        let mut findings = Vec::new();
        for (((what, limit), used), more) in QUOTAS.into_iter().zip(used).zip(more) {
            // An account that is over the default has had its quota raised.
            if used <= limit && used + more > limit {
                let message = format!(
                    "this needs {more} more {what}, and the region has {} of the usual {limit} left",
                    limit - used
                );
                let help = "ask IBM for more; if the quota has been raised, allow this finding";
                findings.push(Finding::error(Code::OverQuota, &platform().key("region"), message, help));
            }
        }
        let routes = zones * spec.pools.iter().map(|pool| pool.machines.len()).sum::<usize>();
        if self.cloud.is_routed
            && routes + inventory.all(Kind::Route).filter(|it| !self.owns_route(it)).count() > ROUTES_IN_A_TABLE
        {
            let message =
                format!("`Routed` needs {routes} routes, one per node and zone, and a table holds {ROUTES_IN_A_TABLE}");
            findings.push(Finding::error(
                Code::OverQuota,
                &Path::of("compute"),
                message,
                "use `networkType: Cilium` or `Calico`",
            ));
        }
        findings
    }
}
