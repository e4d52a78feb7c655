//! Reports settings that kube-apiserver accepts although they do nothing or do harm.

use seatrial_config::model::{NetworkType, UnenforcedPolicies};
use seatrial_config::nearest::{nearest, suggest};
use seatrial_config::yaml::{self, Node};
use seatrial_config::{Code, Document, Finding, Path};

use super::section::Section;
use crate::Input;

const DISABLED: &str = "disable-admission-plugins";
const CLUSTER_CA: &str = "/etc/kubernetes/pki/ca.crt";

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
    admission_policies(section, input, document);
    authentication(section, input, document);
    audit(section, document);
    if let Some((path, root)) = provided(section, "encryption-provider-config", input) {
        encryption(&root, &path, document);
    }
    if let Some((path, root)) = provided(section, "admission-control-config-file", input) {
        admission(section, &root, &path, document);
    }
}

/// Reports disabling `ValidatingAdmissionPolicy`, since seatrial enforces its own rules with admission policies.
fn admission_policies(section: &Section<'_>, input: &Input, document: &mut Document) {
    if !section.flag_items(DISABLED).contains(&"ValidatingAdmissionPolicy") {
        return;
    }
    let (networking, path) = (&input.config.networking, section.flag_path(DISABLED));
    if networking.network_type == NetworkType::Routed && networking.unenforced_policies == UnenforcedPolicies::Refuse {
        let message = "without `ValidatingAdmissionPolicy`, `unenforcedPolicies: Refuse` has no effect: a \
            NetworkPolicy would be accepted, and never enforced";
        let help = "take the plugin off the list, or set `networking.unenforcedPolicies: Allow`";
        let finding = Finding::error(Code::NoEffect, &path, message, help).given(&Path::of("networking.networkType"));
        document.report(finding.given(&Path::of("networking.unenforcedPolicies")));
    } else {
        let message = "without `ValidatingAdmissionPolicy`, the cluster's own policies do not hold: any node could \
            delete any PersistentVolume";
        document.report(Finding::warning(Code::BreaksCluster, &path, message, "take the plugin off the list"));
    }
}

/// Reports flags that cannot be carried over into seatrial's authentication file, which opens the health endpoints.
fn authentication(section: &Section<'_>, input: &Input, document: &mut Document) {
    let is_gated_off = ["AnonymousAuthConfigurableEndpoints", "StructuredAuthenticationConfiguration"]
        .iter()
        .any(|gate| input.config.kubernetes.feature_gates.get(*gate) == Some(&false));
    if is_gated_off || section.flag("anonymous-auth").is_some() {
        return;
    }
    let is_on_node_only = |flag: &&str| {
        let is_known = |path: &str| path == CLUSTER_CA || section.process.files.iter().any(|file| file.path == path);
        section.flag(flag).is_some_and(|path| !path.is_empty() && !is_known(path))
    };
    if let Some(flag) = ["authentication-config", "oidc-ca-file"].into_iter().find(is_on_node_only) {
        let message = "seatrial cannot read this file, so anonymous requests are off, for the health endpoints too";
        let help = "provide it under `files`, or set `anonymous-auth` yourself";
        let finding = Finding::warning(Code::Unjudged, &section.flag_path(flag), message, help);
        document.report(finding);
    } else if section.flag("oidc-signing-algs").is_some() {
        let message = "the `oidc-` flags become an authentication file, with which the API server accepts each \
            asymmetric algorithm that the issuer's keys allow";
        let help = "remove it; to accept only these, set `anonymous-auth: false`, which closes the health endpoints";
        let finding = Finding::warning(Code::Inactive, &section.flag_path("oidc-signing-algs"), message, help);
        document.report(finding.at_key());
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
        // If the needed flag is only misspelt, the trial reports it as an unknown flag.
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

/// Returns the path and parsed content of the `files` entry that a flag names. The trial reports parse errors.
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
            Some(_) if section.flag_items(DISABLED).contains(&name) => {
                (format!("`{name}` is configured but switched off"), format!("take it off `{DISABLED}`"))
            }
            Some(_) => continue,
        };
        document.report(Finding::error(Code::NoEffect, path, message, help));
    }
}
