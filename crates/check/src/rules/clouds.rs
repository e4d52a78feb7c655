//! Names and pairings on GCP and IBM Cloud.

use seatrial_config::model::ServiceEndpoint;
use seatrial_config::{Code, Document, Finding, Path};

use super::syntax::{is_dns_label, is_web_url};
use crate::Input;

const RESOURCE_RULE: &str = "use at most 63 lower-case letters, digits and hyphens, starting with a letter";

pub(super) fn check(input: &Input, document: &mut Document) {
    match input.platform() {
        Some("gcp") => gcp(input, document),
        Some("ibmcloud") => ibmcloud(input, document),
        _ => {}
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
        let is_label =
            |text: &str| text.len() <= 63 && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'));
        let is_key = is_label(&label.key) && label.key.starts_with(char::is_alphabetic);
        for (key, text, is_valid) in [("key", &label.key, is_key), ("value", &label.value, is_label(&label.value))] {
            if !is_valid {
                let help = "use at most 63 lower-case letters, digits, `_` and `-`; a key starts with a letter";
                let at = path.key("userLabels").index(index).key(key);
                document.report(Finding::error(
                    Code::InvalidName,
                    &at,
                    format!("`{text}` is not a GCP label {key}"),
                    help,
                ));
            }
        }
    }
    endpoints(&gcp.service_endpoints, &path, document);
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
    endpoints(&ibm.service_endpoints, &path, document);
    let own =
        input.pools().into_iter().map(|at| (at.path.keys("platform.ibmcloud"), at.pool.platform.ibmcloud.as_ref()));
    for (at, pool) in own.chain([(path.key("defaultMachinePlatform"), ibm.default_machine_platform.as_ref())]) {
        pool.inspect(|pool| zones(&pool.zones, &ibm.region, &at, &path, document));
    }
}

fn is_resource_name(name: &str) -> bool {
    is_dns_label(name) && name.starts_with(char::is_alphabetic)
}

fn resource_name(name: &str, path: &Path, document: &mut Document) {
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
    for (index, zone) in zones.iter().enumerate().filter(|(_, zone)| !zone.starts_with(&format!("{region}-"))) {
        let message = format!("the zone `{zone}` is not in the region {region}");
        let finding =
            Finding::error(Code::Conflict, &pool.key("zones").index(index), message, "a cluster lives in one region");
        document.report(finding.given(&platform.key("region")));
    }
}

fn endpoints(endpoints: &[ServiceEndpoint], platform: &Path, document: &mut Document) {
    for (index, _) in endpoints.iter().enumerate().filter(|(_, endpoint)| !is_web_url(&endpoint.url)) {
        let path = platform.key("serviceEndpoints").index(index).key("url");
        document.report(Finding::error(Code::InvalidValue, &path, "this is not an HTTP URL", "start it with https://"));
    }
}
