//! The rules that hold on every cloud. Each cloud's definition adds its own.

use seatrial_base::{Arch, one_of};
use seatrial_config::model::{CloudKind, ServiceEndpoint};
use seatrial_config::nearest::suggest;
use seatrial_config::syntax::{check_resource_name, is_resource_name, is_web_url};
use seatrial_config::{Code, Document, Finding, Path};

use crate::Input;

pub(super) fn check(input: &Input, document: &mut Document) {
    let config = &input.config;
    let Some(kind) = input.cloud_kind() else { return };
    let Some(mut vendor) = config.platform.cloud(kind) else { return };
    let definition = input.registry.cloud(kind);
    let path = Path::of("platform").key(kind.name());

    check_resource_name(&config.metadata.name, &Path::of("metadata.name"), document);
    check_resource_name(vendor.region(), &path.key("region"), document);
    endpoints(vendor.service_endpoints(), definition.profile().services, &path, document);
    for at in input.pools() {
        if let Some(written) = at.pool.platform.cloud(kind) {
            zones(written.zones(), vendor.region(), &at.path.key("platform").key(kind.name()), &path, document);
        }
    }
    if let Some(default) = vendor.take_default_pool() {
        zones(default.zones(), vendor.region(), &path.key("defaultMachinePlatform"), &path, document);
    }
    if config.networking.machine_network.len() > 1 {
        let path = Path::of("networking.machineNetwork").index(1);
        document.report(Finding::error(Code::NoEffect, &path, "a cloud's subnets are cut from one range", "remove it"));
    }
    architectures(input, kind, document);
    definition.check(config, document);
    together(definition.profile().network_fields, &path, document);
}

fn architectures(input: &Input, kind: CloudKind, document: &mut Document) {
    for at in input.pools() {
        let Some(arch) = at.pool.architecture.map(Arch::from) else { continue };
        let path = at.path.key("architecture");
        if arch != input.config.cloud_arch() {
            let message =
                "a cloud cluster has one architecture, as new Machines get their programs from a control plane";
            document.report(Finding::error(Code::Conflict, &path, message, "give every pool the same"));
        } else if arch == Arch::Arm64 && !input.registry.cloud(kind).profile().has_arm64 {
            let message = format!("{} has no arm64 instances", kind.title());
            document.report(Finding::error(Code::Unsupported, &path, message, "write `amd64`"));
        }
    }
}

/// Reports if some but not all of `keys` are set.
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
