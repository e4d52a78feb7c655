//! Names and pairings on GCP and IBM Cloud.

use seatrial_base::{Arch, count, one_of};
use seatrial_config::model::{GcpDiskType, GcpPool, IbmPool, ServiceEndpoint};
use seatrial_config::nearest::suggest;
use seatrial_config::syntax::{is_dns_label, is_web_url};
use seatrial_config::{Code, Document, Finding, Path};
use seatrial_spec::Hardware;

use crate::Input;
use crate::cloud::place_of;
use crate::resolve::PoolAt;

const RESOURCE_RULE: &str = "use at most 63 lower-case letters, digits and hyphens, starting with a letter";
const GCP_SERVICES: [&str; 3] = ["compute", "iam", "cloudresourcemanager"];
const IBM_SERVICES: [&str; 6] =
    ["IAM", "VPC", "ResourceManager", "ResourceController", "GlobalTagging", "GlobalSearch"];
/// OpenShift calls these too. seatrial needs none of them, which is all that a private network asks.
const UNCALLED_SERVICES: [&str; 7] =
    ["CIS", "COS", "COSConfig", "DNSServices", "GlobalCatalog", "HyperProtect", "KeyProtect"];

pub(super) fn check(input: &Input, document: &mut Document) {
    match input.platform() {
        Some("gcp") => gcp(input, document),
        Some("ibmcloud") => ibmcloud(input, document),
        _ => return,
    }
    if input.config.networking.machine_network.len() > 1 {
        let path = Path::of("networking.machineNetwork").index(1);
        document.report(Finding::error(Code::NoEffect, &path, "a cloud's subnets are cut from one range", "remove it"));
    }
    for at in input.pools() {
        let (arch, path) = (at.pool.architecture.map(Arch::from), at.path.key("architecture"));
        if arch.is_some_and(|arch| arch != input.cloud_arch()) {
            let message =
                "a cloud cluster has one architecture, as new Machines get their programs from a control plane";
            document.report(Finding::error(Code::Conflict, &path, message, "give every pool the same"));
        } else if arch == Some(Arch::Arm64) && input.platform() == Some("ibmcloud") {
            document.report(Finding::error(
                Code::Unsupported,
                &path,
                "IBM Cloud has no arm64 instances",
                "write `amd64`",
            ));
        }
        match input.hardware(&at) {
            Some(Hardware::Gcp(pool)) => gcp_pool(&pool, &at, document),
            Some(Hardware::Ibm(pool)) => ibm_pool(&pool, &at, document),
            None => {}
        }
    }
}

fn gcp_pool(pool: &GcpPool, at: &PoolAt<'_>, document: &mut Document) {
    let place = |keys| place_of(&at.path, "gcp", keys, |path| document.has(path));
    let disk_path = place("osDisk.diskType");
    let hardware = super::gce::Hardware {
        machine_type: (pool.r#type.as_deref().unwrap_or_default(), place("type")),
        gpus: (pool.gpus.iter().map(|gpu| (gpu.r#type.as_str(), gpu.count)).collect(), place("gpus")),
        maintenance: (pool.on_host_maintenance, place("onHostMaintenance")),
        disks: Vec::from_iter(pool.os_disk.disk_type.map(|disk| (disk, disk_path.clone()))),
    };
    super::gce::check(&hardware, document);
    if at.is_control_plane && pool.os_disk.disk_type == Some(GcpDiskType::Standard) {
        document.report(Finding::error(
            Code::BreaksCluster,
            &disk_path,
            "`pd-standard` is too slow for etcd",
            "write `pd-ssd`",
        ));
    }
}

fn ibm_pool(pool: &IbmPool, at: &PoolAt<'_>, document: &mut Document) {
    let [hosts, zones, profile] =
        ["dedicatedHosts", "zones", "type"].map(|keys| place_of(&at.path, "ibmcloud", keys, |path| document.has(path)));
    if !pool.dedicated_hosts.is_empty() && pool.dedicated_hosts.len() != pool.zones.len() {
        let (have, want) = (count(pool.dedicated_hosts.len(), "dedicated host"), count(pool.zones.len(), "zone"));
        let help = "list the `zones`, and give one host for each, in the same order";
        document.report(
            Finding::error(Code::Conflict, &hosts, format!("the pool has {have} for {want}"), help).given(&zones),
        );
    }
    let class = |name: &str| name.split('-').next().unwrap_or_default().to_owned();
    let wanted = class(pool.r#type.as_deref().unwrap_or_default());
    for (index, host) in pool.dedicated_hosts.iter().enumerate() {
        let path = hosts.index(index);
        document.report(match (&host.name, &host.profile) {
            (None, None) => {
                let help = "set `name` to borrow a host, or `profile` to have one made";
                Finding::error(Code::MissingField, &path, "the host has neither `name` nor `profile`", help)
                    .given(&path)
            }
            (Some(_), Some(_)) => Finding::warning(
                Code::NoEffect,
                &path.key("profile"),
                "beside `name`, no host is made",
                "remove one of the two",
            ),
            (None, Some(own)) if class(own) != wanted => {
                let message = format!("a `{}` host takes no `{wanted}` instances", class(own));
                let help = "give `type` and `profile` the same class";
                Finding::error(Code::Conflict, &path.key("profile"), message, help).given(&profile)
            }
            _ => continue,
        });
    }
}

pub(super) fn gcp_label(key: (&str, &Path), value: (&str, &Path), document: &mut Document) {
    let is_label =
        |text: &str| text.len() <= 63 && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'));
    let is_key = is_label(key.0) && key.0.starts_with(char::is_alphabetic);
    for (part, (text, path), is_valid) in [("key", key, is_key), ("value", value, is_label(value.0))] {
        if !is_valid {
            let help = "use at most 63 lower-case letters, digits, `_` and `-`; a key starts with a letter";
            document.report(Finding::error(
                Code::InvalidName,
                path,
                format!("`{text}` is not a GCP label {part}"),
                help,
            ));
        }
    }
    if key.0 == "seatrial-cluster" {
        let message = "seatrial knows its own resources by this label";
        document.report(Finding::error(Code::ManagedSetting, key.1, message, "use another key"));
    }
}

fn gcp(input: &Input, document: &mut Document) {
    let Some(gcp) = &input.config.platform.gcp else { return };
    let (path, name) = (Path::of("platform.gcp"), &input.config.metadata.name);
    resource_name(name, &Path::of("metadata.name"), document);
    if name.starts_with("goog") || name.contains("google") {
        let message = "GCP refuses names that start with `goog` or hold `google`";
        document.report(Finding::error(Code::InvalidName, &Path::of("metadata.name"), message, "choose another name"));
    }
    // Old projects carry their domain in front, as in `example.com:project`.
    let project = gcp.project_id.rsplit(':').next().unwrap_or_default();
    if !is_resource_name(project) || !(6..=30).contains(&project.len()) {
        let help = "a project id has 6 to 30 lower-case letters, digits and hyphens, and starts with a letter";
        let message = format!("`{}` is not a project id", gcp.project_id);
        document.report(Finding::error(Code::InvalidName, &path.key("projectID"), message, help));
    }
    resource_name(&gcp.region, &path.key("region"), document);
    let borrowed = [
        ("network", &gcp.network),
        ("controlPlaneSubnet", &gcp.control_plane_subnet),
        ("computeSubnet", &gcp.compute_subnet),
    ];
    for (key, name) in borrowed {
        name.iter().for_each(|name| resource_name(name, &path.key(key), document));
    }
    together(&borrowed.map(|(key, _)| key), &path, document);
    for (index, label) in gcp.user_labels.iter().enumerate() {
        let at = path.key("userLabels").index(index);
        gcp_label((&label.key, &at.key("key")), (&label.value, &at.key("value")), document);
    }
    endpoints(&gcp.service_endpoints, &GCP_SERVICES, &path, document);
    let own = input.pools().into_iter().map(|at| (at.path.keys("platform.gcp"), at.pool.platform.gcp.as_ref()));
    for (at, pool) in own.chain([(path.key("defaultMachinePlatform"), gcp.default_machine_platform.as_ref())]) {
        let Some(pool) = pool else { continue };
        zones(&pool.zones, &gcp.region, &at, &path, document);
        pool.tags
            .iter()
            .enumerate()
            .for_each(|(index, tag)| resource_name(tag, &at.key("tags").index(index), document));
    }
}

fn ibmcloud(input: &Input, document: &mut Document) {
    let Some(ibm) = &input.config.platform.ibmcloud else { return };
    let path = Path::of("platform.ibmcloud");
    resource_name(&input.config.metadata.name, &Path::of("metadata.name"), document);
    resource_name(&ibm.region, &path.key("region"), document);
    together(&["vpcName", "networkResourceGroupName", "controlPlaneSubnets", "computeSubnets"], &path, document);
    endpoints(&ibm.service_endpoints, &[&IBM_SERVICES[..], &UNCALLED_SERVICES].concat(), &path, document);
    let own =
        input.pools().into_iter().map(|at| (at.path.keys("platform.ibmcloud"), at.pool.platform.ibmcloud.as_ref()));
    for (at, pool) in own.chain([(path.key("defaultMachinePlatform"), ibm.default_machine_platform.as_ref())]) {
        pool.inspect(|pool| zones(&pool.zones, &ibm.region, &at, &path, document));
    }
}

fn is_resource_name(name: &str) -> bool {
    is_dns_label(name) && name.starts_with(char::is_alphabetic)
}

pub(super) fn resource_name(name: &str, path: &Path, document: &mut Document) {
    if !is_resource_name(name) {
        document.report(Finding::error(
            Code::InvalidName,
            path,
            format!("`{name}` is not a valid name on this cloud"),
            RESOURCE_RULE,
        ));
    }
}

/// Fields of which all or none must be set.
fn together(keys: &[&str], parent: &Path, document: &mut Document) {
    let (set, unset): (Vec<&str>, Vec<&str>) = keys.iter().partition(|key| document.has(&parent.key(key)));
    if let (Some(first), Some(missing)) = (set.first(), unset.first()) {
        let message = format!("`{first}` is set, but `{}` is not", unset.join("`, `"));
        let help = "set all of them to borrow a network, or none to have one made";
        document
            .report(Finding::error(Code::MissingField, &parent.key(first), message, help).given(&parent.key(missing)));
    }
}

fn zones(zones: &[String], region: &str, pool: &Path, platform: &Path, document: &mut Document) {
    for (index, zone) in zones.iter().enumerate() {
        let path = pool.key("zones").index(index);
        zone_in_region(zone, region, &path, &platform.key("region"), document);
        if zones[..index].contains(zone) {
            document.report(Finding::error(
                Code::Conflict,
                &path,
                format!("the zone `{zone}` stands twice"),
                "remove one",
            ));
        }
    }
}

pub(super) fn zone_in_region(zone: &str, region: &str, path: &Path, region_path: &Path, document: &mut Document) {
    if !zone.starts_with(&format!("{region}-")) || !is_resource_name(zone) {
        let message = format!("the zone `{zone}` is not in the region {region}");
        document
            .report(Finding::error(Code::Conflict, path, message, "a cluster lives in one region").given(region_path));
    }
}

fn endpoints(endpoints: &[ServiceEndpoint], known: &[&str], platform: &Path, document: &mut Document) {
    for (index, ServiceEndpoint { name, url }) in endpoints.iter().enumerate() {
        let path = platform.key("serviceEndpoints").index(index);
        if !known.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            let help = suggest(name, known.iter().copied(), format!("write {}", one_of(known)));
            document.report(Finding::error(
                Code::InvalidValue,
                &path.key("name"),
                format!("`{name}` is no service"),
                help,
            ));
        } else if endpoints[..index].iter().any(|earlier| earlier.name.eq_ignore_ascii_case(name)) {
            document.report(Finding::error(
                Code::Conflict,
                &path.key("name"),
                format!("`{name}` stands twice"),
                "remove one",
            ));
        }
        if !is_web_url(url) || url.contains('@') {
            let (message, help) = ("this is not an HTTP URL without a login", "write it as in https://api.example.com");
            document.report(Finding::error(Code::InvalidValue, &path.key("url"), message, help));
        }
    }
}
