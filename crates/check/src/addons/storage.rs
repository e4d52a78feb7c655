//! The default StorageClass. The API server checks neither its provisioner nor its parameters, so all of that is here.

use std::collections::BTreeMap;

use seatrial_base::one_of;
use seatrial_config::model::{CloudProvider, DefaultClass};
use seatrial_config::nearest::{certain, suggest};
use seatrial_config::syntax::is_dns_name;
use seatrial_config::{Code, Document, Finding, Path};
use seatrial_spec::gce::refuses_disk as refuses;
use seatrial_spec::{Class, Driver, Release, Spec};
use serde_json::json;

use super::map;
use crate::Input;

const FILE_SYSTEM: &str = "csi.storage.k8s.io/fstype";

fn cloud(input: &Input) -> Option<CloudProvider> {
    match input.platform()? {
        "gcp" => Some(CloudProvider::Gce),
        "ibmcloud" => Some(CloudProvider::IbmCloud),
        "existing" => input.options.existing?.cloud,
        _ => input.config.platform.ssh.as_ref()?.cloud_provider,
    }
}

fn cloud_driver(input: &Input) -> Option<Driver> {
    cloud(input).map(Driver::of)
}

fn driver(input: &Input) -> Option<Driver> {
    let class = &input.config.storage.default_class;
    let fallback = || cloud_driver(input).or((input.platform() != Some("existing")).then_some(Driver::Local));
    class.provisioner.as_deref().map_or_else(fallback, Driver::named).filter(|_| class.enabled)
}

/// Someone else's cluster brings its own driver.
pub(super) fn chart_name(input: &Input) -> Option<&'static str> {
    Some(driver(input).filter(|_| input.platform() != Some("existing"))?.chart()?[1])
}

pub(super) fn release(spec: &Spec) -> Option<Release> {
    let class = spec.storage.as_ref().filter(|_| spec.platform.has_nodes())?;
    let chart = class.driver.chart()?;
    // The chart's own classes would stand beside the default one.
    let cinder = json!({"storageClass": {"enabled": false}, "secret": {"enabled": true, "hostMount": false, "name": "cinder-csi-cloud-config"}});
    let preset = if class.driver == Driver::Cinder { cinder } else { json!({}) };
    Some(Release {
        preset: map(preset),
        ..Release::built_in(
            chart[1],
            "kube-system",
            chart,
            spec.artifacts.mirror.as_deref(),
            "platform.ssh.cloudProvider",
        )
    })
}

pub(crate) fn resolve(input: &Input) -> Option<Class> {
    translate(input, &mut Vec::new())
}

pub(super) fn check(input: &Input, document: &mut Document) {
    let (class, section) = (&input.config.storage.default_class, Path::of("storage.defaultClass"));
    let mut findings = Vec::from_iter(provisioner(input, class, &section.key("provisioner")));
    if !is_dns_name(&class.name) {
        findings.push(Finding::error(
            Code::InvalidName,
            &section.key("name"),
            format!("`{}` is not a class's name", class.name),
            "use lower case",
        ));
    }
    let resolved = translate(input, &mut findings);
    let (unused, why): (&[&str], _) = match resolved.as_ref().map(|class| class.driver) {
        _ if !class.enabled => (
            &["name", "provisioner", "parameters", "reclaimPolicy", "mountOptions", "credentials"],
            "there is no default class",
        ),
        Some(Driver::Local) => (&["mountOptions", "credentials"], "folders on the nodes need none"),
        _ if input.platform() == Some("existing") => (&["credentials"], "the cluster's own driver has its credentials"),
        _ => (&[], ""),
    };
    let unused = unused.iter().map(|key| section.key(key)).filter(|path| document.has(path));
    findings.extend(unused.map(|path| {
        Finding::error(Code::NoEffect, &path, format!("`{}` has no effect: {why}", path.last_key()), "remove it")
            .at_key()
    }));
    findings.extend(
        resolved
            .filter(|_| input.platform() == Some("ssh"))
            .and_then(|class| credentials(&class, &section.key("credentials"))),
    );
    findings.into_iter().for_each(|finding| {
        let rests_on_driver = finding.path != section.key("provisioner");
        document.report(if rests_on_driver && document.has_doubts(&section.key("provisioner")) {
            finding.given(&section.key("provisioner"))
        } else {
            finding
        });
    });
}

fn provisioner(input: &Input, class: &DefaultClass, path: &Path) -> Option<Finding> {
    let name = class.provisioner.as_deref()?;
    let fitting = cloud_driver(input);
    let usable: Vec<_> = fitting
        .into_iter()
        .chain((input.platform() != Some("existing")).then_some(Driver::Local))
        .map(|it| it.names().0)
        .collect();
    let way_forward = if usable.is_empty() { "remove it".into() } else { format!("use {} here", one_of(&usable)) };
    let is_unasked = input.platform() == Some("existing") && input.options.existing.is_none();
    match Driver::named(name) {
        None if name.contains("gluster") => {
            let help = format!(
                "{way_forward}; or set `enabled: false`, and install a CSI driver for your storage under `charts`"
            );
            Some(Finding::error(
                Code::Unsupported,
                path,
                "Kubernetes removed GlusterFS in 1.26, and no driver took its place",
                help,
            ))
        }
        None => {
            let known = Driver::ALL.iter().flat_map(|it| [it.names().0, it.names().1]);
            let help = suggest(
                name.trim_start_matches("kubernetes.io/"),
                known,
                format!("{way_forward}, or install its driver and class under `charts`"),
            );
            Some(Finding::error(Code::InvalidValue, path, format!("seatrial knows no provisioner `{name}`"), help))
        }
        Some(driver) if usable.contains(&driver.names().0) || (is_unasked && driver != Driver::Local) => None,
        // Nodes without a provider id say nothing against a driver, and the live check looks for that itself.
        Some(driver) if input.platform() == Some("existing") && fitting.is_none() && driver != Driver::Local => None,
        Some(_) => {
            let hint = if input.platform() == Some("ssh") && fitting.is_none() {
                ", or set `platform.ssh.cloudProvider`"
            } else {
                ""
            };
            Some(
                Finding::error(
                    Code::Conflict,
                    path,
                    format!("`{name}` cannot work on these machines"),
                    way_forward + hint,
                )
                .given(&Path::of("platform")),
            )
        }
    }
}

fn credentials(class: &Class, path: &Path) -> Option<Finding> {
    let text = class.credentials.as_deref();
    let (is_right, form) = match class.driver {
        Driver::Local => return None,
        Driver::AwsEbs => {
            (text.is_none_or(|it| it.contains(':')), "KEY_ID:SECRET_KEY, or nothing to use the instances' profile")
        }
        Driver::GcePd => (
            text.is_none_or(|it| it.contains("private_key")),
            "a service account's JSON key, or nothing to use the instances' account",
        ),
        Driver::Cinder => (text.is_some_and(|it| it.contains("[Global]")), "the text of a cloud.conf"),
        Driver::IbmVpc => (text.is_some_and(|it| it.to_lowercase().contains("[vpc]")), "the text of an slclient.toml"),
    };
    let message = format!("the driver `{}` cannot log in to its cloud with these settings", class.driver.provisioner());
    let help = format!("set `storage.defaultClass.credentials`, with fromFile or fromEnv, to {form}");
    let place = if text.is_some() { path.clone() } else { Path::of("platform.ssh.cloudProvider") };
    (!is_right).then(|| Finding::error(Code::MissingField, &place, message, help).given(path))
}

/// Does what Kubernetes does for a class that keeps an in-tree name, and fills in the defaults.
fn translate(input: &Input, findings: &mut Vec<Finding>) -> Option<Class> {
    let (written, driver) = (&input.config.storage.default_class, driver(input)?);
    let section = Path::of("storage.defaultClass.parameters");
    let ignores_case = matches!(driver, Driver::AwsEbs | Driver::GcePd);
    let mut parameters = BTreeMap::new();
    for (key, value) in &written.parameters {
        let path = section.key(key);
        let known = driver.parameters().find(|known| known == key || (ignores_case && known.eq_ignore_ascii_case(key)));
        let known = known.or((driver != Driver::Local && key.eq_ignore_ascii_case("fstype")).then_some(FILE_SYSTEM));
        let Some(known) = known.or((driver == Driver::AwsEbs && key.starts_with("tagSpecification_")).then_some(key))
        else {
            let all = if driver == Driver::Local {
                "it takes none".into()
            } else {
                format!("it takes {}", one_of(driver.parameters()))
            };
            let finding = Finding::error(
                Code::UnknownField,
                &path,
                format!("`{}` has no parameter `{key}`", driver.provisioner()),
                suggest(key, driver.parameters(), all),
            );
            findings.push(finding.at_key().fixed_by(certain(key, driver.parameters())));
            continue;
        };
        // The old driver took `True` too. The new one would take it for false.
        let value = if known == "encrypted" { value.to_lowercase() } else { value.clone() };
        let choices = driver.choices(known);
        if !choices.is_empty() && !choices.contains(&value.as_str()) {
            let help = suggest(&value, choices.iter().copied(), format!("write {}", one_of(choices)));
            findings.push(Finding::error(
                Code::InvalidValue,
                &path,
                format!("`{value}` is not a value of `{key}`"),
                help,
            ));
        } else if !value.is_empty() && parameters.insert(known.to_owned(), value).is_some() {
            findings
                .push(Finding::error(Code::Conflict, &path, format!("`{known}` is set twice"), "keep one").at_key());
        }
    }
    let families = gcp_families(input);
    let usual_disk =
        ["pd-balanced", "hyperdisk-balanced"].into_iter().find(|disk| families.iter().all(|it| !refuses(&it.1, disk)));
    let defaults: &[_] = match driver {
        Driver::AwsEbs => &[("type", "gp3"), ("encrypted", "true")],
        Driver::GcePd => &[("type", usual_disk.unwrap_or("pd-balanced"))],
        Driver::IbmVpc => &[("profile", "10iops-tier")],
        Driver::Local | Driver::Cinder => &[],
    };
    for (key, value) in defaults {
        parameters.entry((*key).into()).or_insert((*value).into());
    }
    if parameters.contains_key("iopsPerGB") {
        parameters.entry("allowAutoIOPSPerGBIncrease".into()).or_insert("true".into());
    }
    findings.extend(pairings(driver, &parameters, &families, &section));
    let zones = ["zone", "zones"]
        .iter()
        .filter(|_| ignores_case)
        .filter_map(|key| parameters.remove(*key))
        .collect::<Vec<_>>()
        .join(",");
    Some(Class {
        name: written.name.clone(),
        zones: zones.split(',').map(str::trim).filter(|zone| !zone.is_empty()).map(Into::into).collect(),
        reclaim_policy: written.reclaim_policy,
        mount_options: written.mount_options.clone(),
        credentials: written.credentials.clone(),
        driver,
        parameters,
    })
}

/// Parameters that exclude each other, or that the driver reads only beside another.
fn pairings(
    driver: Driver,
    parameters: &BTreeMap<String, String>,
    families: &[(Path, String)],
    section: &Path,
) -> Vec<Finding> {
    let value = |key: &str| parameters.get(key).map_or("", String::as_str);
    let rules = [
        ("zones", !value("zone").is_empty(), "cannot stand beside `zone`"),
        ("iopsPerGB", !value("iops").is_empty(), "cannot stand beside `iops`"),
        ("throughput", driver == Driver::AwsEbs && value("type") != "gp3", "is read only with `type: gp3`"),
        (
            "iops",
            driver == Driver::IbmVpc && !matches!(value("profile"), "custom" | "sdp"),
            "is read only with the profile `custom` or `sdp`",
        ),
        ("encryptionKey", value("encrypted") != "true", "is read only with `encrypted: true`"),
        ("kmsKeyId", value("encrypted") != "true", "is read only with `encrypted: true`"),
    ];
    let broken = rules.into_iter().filter(|(key, is_broken, _)| *is_broken && parameters.contains_key(*key));
    let mut findings: Vec<_> = broken
        .map(|(key, _, why)| {
            Finding::error(Code::Conflict, &section.key(key), format!("`{key}` {why}"), "change one of the two")
                .at_key()
        })
        .collect();
    if let Some((pool, family)) =
        families.iter().find(|(_, family)| driver == Driver::GcePd && refuses(family, value("type")))
    {
        let message = format!("machines of the family `{family}` cannot attach the class's `{}` disks", value("type"));
        let help = "set the class's `type` to one that every pool takes; if there is none, allow this and give that pool a class of its own";
        findings.push(Finding::error(Code::BreaksCluster, &section.key("type"), message, help).given(pool));
    }
    findings
}

/// The machine family of each pool that takes pods, and where its type is set.
fn gcp_families(input: &Input) -> Vec<(Path, String)> {
    let Some(gcp) = &input.config.platform.gcp else { return Vec::new() };
    let usual = gcp.default_machine_platform.as_ref().and_then(|pool| pool.r#type.as_deref());
    let pools = input.pools();
    let family = |at: &crate::resolve::PoolAt<'_>| {
        let own = at.pool.platform.gcp.as_ref().and_then(|pool| pool.r#type.as_deref());
        (
            at.path.keys("platform.gcp.type"),
            own.or(usual).unwrap_or("n2").split('-').next().unwrap_or_default().to_owned(),
        )
    };
    pools.iter().skip(usize::from(pools.len() > 1)).map(family).collect()
}
