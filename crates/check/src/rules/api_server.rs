//! What kube-apiserver accepts although it does nothing, or does harm.

use seatrial_config::nearest::{nearest, suggest};
use seatrial_config::yaml::{self, Node};
use seatrial_config::{Code, Document, Finding, Path};

use super::Section;
use crate::Input;

/// The stored resources of the core group. Those of other groups have a dot and may be custom.
const CORE_RESOURCES: &str = "configmaps endpoints events limitranges namespaces nodes persistentvolumeclaims \
    persistentvolumes pods podtemplates replicationcontrollers resourcequotas secrets serviceaccounts services";

/// The admission plugins that read a configuration, and whether each is on by default.
const CONFIGURABLE_PLUGINS: &[(&str, bool)] = &[
    ("EventRateLimit", false),
    ("ImagePolicyWebhook", false),
    ("MutatingAdmissionWebhook", true),
    ("PodNodeSelector", false),
    ("PodSecurity", true),
    ("PodTolerationRestriction", false),
    ("ResourceQuota", true),
    ("ValidatingAdmissionWebhook", true),
];

/// A flag, an item of it, and what that item would break.
const HARMFUL: &[(&str, &str, &str)] = &[
    (
        "enable-admission-plugins",
        "AlwaysPullImages",
        "the cluster's DNS image comes from no registry, so it cannot be pulled",
    ),
    ("enable-admission-plugins", "AlwaysDeny", "the API would refuse every change"),
    ("disable-admission-plugins", "NodeRestriction", "any node could then change every other node and its pods"),
    ("disable-admission-plugins", "ServiceAccount", "the cluster's DNS could not log in to the API"),
    ("authorization-mode", "AlwaysAllow", "anyone who can log in could do anything"),
    ("runtime-config", "api/all=false", "the API would serve nothing"),
];

pub(super) fn check(section: &Section<'_>, input: &Input, document: &mut Document) {
    for (flag, item, harm) in HARMFUL.iter().filter(|(flag, item, _)| section.flag_items(flag).contains(item)) {
        let message = format!("`{item}` would break the cluster: {harm}");
        document.report(Finding::error(Code::BreaksCluster, &section.flag_path(flag), message, "remove it"));
    }
    let modes = section.flag_items("authorization-mode");
    if !modes.is_empty() && ["Node", "RBAC"].iter().any(|mode| !modes.contains(mode)) {
        let message = "nodes and controllers need both `Node` and `RBAC`";
        let help = "keep them in the list, as in `Node,RBAC,Webhook`";
        document.report(Finding::error(Code::BreaksCluster, &section.flag_path("authorization-mode"), message, help));
    }
    audit(section, document);
    if let Some((path, root)) = provided(section, "encryption-provider-config", input) {
        encryption(&root, &path, document);
    }
    if let Some((path, root)) = provided(section, "admission-control-config-file", input) {
        admission(section, &root, &path, document);
    }
}

fn audit(section: &Section<'_>, document: &mut Document) {
    let has = |name: &str| section.process.args.contains_key(name);
    let needs = |name: &str| match name {
        "audit-policy-file" if !has("audit-webhook-config-file") => Some("audit-log-path"),
        "audit-log-path" | "audit-webhook-config-file" => Some("audit-policy-file"),
        _ if name.starts_with("audit-log-") => Some("audit-log-path"),
        _ if name.starts_with("audit-webhook-") => Some("audit-webhook-config-file"),
        _ => None,
    };
    for name in section.process.args.keys() {
        // A near miss is the trial's to report, as an unknown flag.
        let is_misspelt = |needed: &str| {
            seatrial_config::nearest::certain(needed, section.process.args.keys().map(String::as_str)).is_some()
        };
        if let Some(needed) = needs(name).filter(|needed| !has(needed) && !is_misspelt(needed)) {
            let message = format!("without `{needed}`, `{name}` records nothing");
            document.report(
                Finding::error(Code::NoEffect, &section.flag_path(name), message, format!("set `{needed}` too"))
                    .at_key(),
            );
        }
    }
}

/// The place and the content of the file that a flag names. The trial reports one that does not parse.
fn provided(section: &Section<'_>, flag: &str, input: &Input) -> Option<(Path, std::sync::Arc<Node>)> {
    let index = section.process.files.iter().position(|file| Some(file.path.as_str()) == section.flag(flag))?;
    let entry = section.path.key("files").index(index);
    let (key, text) = match &section.process.files[index].content {
        Some(text) => ("content", text.as_str()),
        None => ("from", std::str::from_utf8(&input.copies.get(&entry)?.0).ok()?),
    };
    Some((entry.key(key), yaml::parse(text, 0).ok()?.documents.into_iter().next()?))
}

fn list<'n>(node: &'n Node, key: &str) -> &'n [std::sync::Arc<Node>] {
    node.get(key).map_or(&[], |list| list.items())
}

fn encryption(root: &Node, path: &Path, document: &mut Document) {
    let names =
        list(root, "resources").iter().flat_map(|entry| list(entry, "resources")).filter_map(|name| name.text());
    for name in
        names.filter(|name| !name.contains(['.', '*']) && !CORE_RESOURCES.split(' ').any(|known| known == *name))
    {
        let help =
            suggest(name, CORE_RESOURCES.split(' '), "write the plural, and `.GROUP` after it outside the core group");
        let message = format!("no resource is called `{name}`, so nothing would be encrypted for it");
        document.report(Finding::error(Code::NoEffect, path, message, help));
    }
}

fn admission(section: &Section<'_>, root: &Node, path: &Path, document: &mut Document) {
    for name in list(root, "plugins").iter().filter_map(|plugin| plugin.get("name")?.text()) {
        let (message, help) = match CONFIGURABLE_PLUGINS.iter().find(|(known, _)| *known == name) {
            None => (
                format!("no admission plugin called `{name}` reads a configuration"),
                nearest(name, CONFIGURABLE_PLUGINS.iter().map(|it| it.0))
                    .map_or("remove it".into(), |it| format!("did you mean `{it}`?")),
            ),
            Some((_, false)) if !section.flag_items("enable-admission-plugins").contains(&name) => {
                (format!("`{name}` is configured but not switched on"), "add it to `enable-admission-plugins`".into())
            }
            Some(_) => continue,
        };
        document.report(Finding::error(Code::NoEffect, path, message, help));
    }
}
