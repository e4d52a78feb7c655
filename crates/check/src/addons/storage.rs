//! Checks the default StorageClass, since the API server validates neither its provisioner nor its parameters.

use seatrial_base::one_of;
use seatrial_config::model::{DefaultClass, PlatformKind};
use seatrial_config::nearest::{certain, suggest};
use seatrial_config::syntax::is_dns_name;
use seatrial_config::{Code, Document, Finding, Path};
use seatrial_spec::{Class, Driver, Parameters, Release, Spec, StorageDriver, refuse_parameter};

use crate::Input;

const FILE_SYSTEM: &str = "csi.storage.k8s.io/fstype";

/// The driver of the cloud that the machines run on, if that is known.
fn cloud_driver(input: &Input) -> Option<Driver> {
    match input.platform()? {
        PlatformKind::Cloud(kind) => Some(input.registry.cloud(kind).profile().storage_driver),
        PlatformKind::Existing => input.options.existing?.cloud.map(Driver::of),
        PlatformKind::Ssh => input.config.platform.ssh.as_ref()?.cloud_provider.map(Driver::of),
        PlatformKind::Local => None,
    }
}

fn driver(input: &Input) -> Option<Driver> {
    let class = &input.config.storage.default_class;
    let fallback = || cloud_driver(input).or((!input.is_on(PlatformKind::Existing)).then_some(Driver::Local));
    class.provisioner.as_deref().map_or_else(fallback, Driver::named).filter(|_| class.enabled)
}

/// Returns the name of the storage driver's chart. An `existing` cluster brings its own driver, so it gets none.
pub(super) fn chart_name(input: &Input) -> Option<&'static str> {
    let driver = driver(input).filter(|_| !input.is_on(PlatformKind::Existing))?;
    let [_, name, _] = input.registry.storage_driver(driver).chart()?;
    Some(name)
}

pub(super) fn release(input: &Input, spec: &Spec) -> Option<Release> {
    let class = spec.storage.as_ref().filter(|_| spec.platform.has_nodes())?;
    let driver = input.registry.storage_driver(class.driver);
    let chart @ [_, name, _] = driver.chart()?;
    let mirror = spec.artifacts.mirror.as_deref();
    let release = Release::built_in(name, "kube-system", chart, mirror, "platform.ssh.cloudProvider");
    Some(Release { preset: driver.chart_values(), ..release })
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
        _ if input.is_on(PlatformKind::Existing) => (&["credentials"], "the cluster's own driver has its credentials"),
        _ => (&[], ""),
    };
    let unused = unused.iter().map(|key| section.key(key)).filter(|path| document.has(path));
    findings.extend(unused.map(|path| {
        Finding::error(Code::NoEffect, &path, format!("`{}` has no effect: {why}", path.last_key()), "remove it")
            .at_key()
    }));
    if let Some(class) = resolved.filter(|_| input.is_on(PlatformKind::Ssh)) {
        findings.extend(credentials(input, &class, &section.key("credentials")));
    }
    let provisioner = section.key("provisioner");
    for finding in findings {
        if finding.path != provisioner && document.has_doubts(&provisioner) {
            document.report(finding.given(&provisioner));
        } else {
            document.report(finding);
        }
    }
}

fn provisioner(input: &Input, class: &DefaultClass, path: &Path) -> Option<Finding> {
    let name = class.provisioner.as_deref()?;
    let fitting = cloud_driver(input);
    let usable: Vec<_> = fitting
        .into_iter()
        .chain((!input.is_on(PlatformKind::Existing)).then_some(Driver::Local))
        .map(Driver::short_name)
        .collect();
    let way_forward = if usable.is_empty() { "remove it".into() } else { format!("use {} here", one_of(&usable)) };
    let is_unasked = input.is_on(PlatformKind::Existing) && input.options.existing.is_none();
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
            let known = Driver::ALL.iter().flat_map(|driver| [driver.short_name(), driver.provisioner()]);
            let help = suggest(
                name.trim_start_matches("kubernetes.io/"),
                known,
                format!("{way_forward}, or install its driver and class under `charts`"),
            );
            Some(Finding::error(Code::InvalidValue, path, format!("seatrial knows no provisioner `{name}`"), help))
        }
        Some(driver) if usable.contains(&driver.short_name()) || (is_unasked && driver != Driver::Local) => None,
        // Nodes without a provider ID do not rule out any driver. The live check looks for the driver instead.
        Some(driver) if input.is_on(PlatformKind::Existing) && fitting.is_none() && driver != Driver::Local => None,
        Some(_) => {
            let hint = if input.is_on(PlatformKind::Ssh) && fitting.is_none() {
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

fn credentials(input: &Input, class: &Class, path: &Path) -> Option<Finding> {
    let form = input.registry.storage_driver(class.driver).check_credentials(class.credentials()).err()?;
    let message = format!("the driver `{}` cannot log in to its cloud with these settings", class.driver.provisioner());
    let help = format!("set `storage.defaultClass.credentials`, with fromFile or fromEnv, to {form}");
    let place = if class.credentials.is_some() { path.clone() } else { Path::of("platform.ssh.cloudProvider") };
    Some(Finding::error(Code::MissingField, &place, message, help).given(path))
}

/// Translates an in-tree class to its CSI form, as Kubernetes does, and fills in the defaults.
fn translate(input: &Input, findings: &mut Vec<Finding>) -> Option<Class> {
    let written = &input.config.storage.default_class;
    let driver = driver(input)?;
    let rules = input.registry.storage_driver(driver);
    let mut parameters = known_parameters(written, driver, rules, findings);
    findings.extend(rules.complete(&mut parameters, &input.config));
    let mut zones = Vec::new();
    if rules.takes_in_tree_parameters() {
        if parameters.contains_key("zone") {
            findings.extend(refuse_parameter(&parameters, "zones", "cannot stand beside `zone`"));
        }
        for list in ["zone", "zones"].into_iter().filter_map(|key| parameters.remove(key)) {
            zones.extend(list.split(',').map(str::trim).filter(|zone| !zone.is_empty()).map(String::from));
        }
    }
    Some(Class {
        name: written.name.clone(),
        reclaim_policy: written.reclaim_policy,
        mount_options: written.mount_options.clone(),
        credentials: written.credentials.clone(),
        driver,
        parameters,
        zones,
    })
}

/// Returns the user's parameters that the driver accepts, in the driver's spelling, and reports the others.
fn known_parameters(
    written: &DefaultClass,
    driver: Driver,
    rules: &dyn StorageDriver,
    findings: &mut Vec<Finding>,
) -> Parameters {
    let mut names = rules.parameters().to_vec();
    if driver != Driver::Local {
        names.push(FILE_SYSTEM);
    }
    let mut parameters = Parameters::new();
    for (key, value) in &written.parameters {
        let path = Path::of("storage.defaultClass.parameters").key(key);
        let is_meant = |name: &&str| {
            name == key
                || (rules.takes_in_tree_parameters() && name.eq_ignore_ascii_case(key))
                || (*name == FILE_SYSTEM && key.eq_ignore_ascii_case("fstype"))
        };
        let Some(name) = names.iter().copied().find(is_meant).or(rules.takes_unlisted(key).then_some(key)) else {
            let all = if names.is_empty() { "it takes none".into() } else { format!("it takes {}", one_of(&names)) };
            let message = format!("`{}` has no parameter `{key}`", driver.provisioner());
            let finding = Finding::error(Code::UnknownField, &path, message, suggest(key, names.iter().copied(), all));
            findings.push(finding.at_key().fixed_by(certain(key, names.iter().copied())));
            continue;
        };
        // The in-tree plugins also accepted `True`, which a CSI driver would read as false.
        let value = if name == "encrypted" { value.to_lowercase() } else { value.clone() };
        let choices = rules.choices(name);
        if !choices.is_empty() && !choices.contains(&value.as_str()) {
            let message = format!("`{value}` is not a value of `{key}`");
            let help = suggest(&value, choices.iter().copied(), format!("write {}", one_of(choices)));
            findings.push(Finding::error(Code::InvalidValue, &path, message, help));
        } else if !value.is_empty() && parameters.insert(name.to_owned(), value).is_some() {
            let message = format!("`{name}` is set twice");
            findings.push(Finding::error(Code::Conflict, &path, message, "keep one").at_key());
        }
    }
    parameters
}
