//! Translates the cluster-wide variables: networks, control plane, proxy and storage.

use seatrial_config::Path;
use serde_json::{Value, json};

use crate::draft::{Draft, Scope, Setting, boolean, text, typed, values};
use crate::{reasons, scheduler};

/// Variables that are copied directly into a field, each with that field.
const DIRECT: &[(&[&str], &str)] = &[
    (&["openshift_clusterid"], "metadata.name"),
    (&["ansible_ssh_private_key_file", "ansible_private_key_file"], "platform.ssh.privateKeyFile"),
    (&["openshift_master_cluster_hostname"], "platform.ssh.apiAddress"),
    (&["openshift_http_proxy"], "proxy.httpProxy"),
    (&["openshift_https_proxy"], "proxy.httpsProxy"),
    (&["openshift_no_proxy"], "proxy.noProxy"),
    (&["openshift_node_proxy_mode"], "kubernetes.kubeProxy.config.mode"),
    (&["openshift_master_max_requests_inflight"], "kubernetes.apiServer.args.max-requests-inflight"),
    (&["openshift_node_port_range"], "kubernetes.apiServer.args.service-node-port-range"),
    (&["openshift_master_min_tls_version"], "kubernetes.apiServer.args.tls-min-version"),
    (&["openshift_master_cipher_suites"], "kubernetes.apiServer.args.tls-cipher-suites"),
    (&["openshift_master_debug_level", "debug_level"], "kubernetes.apiServer.args.v"),
    (&["openshift_master_debug_level", "debug_level"], "kubernetes.controllerManager.args.v"),
    (&["openshift_master_debug_level", "debug_level"], "kubernetes.scheduler.args.v"),
];

/// Each component, and the variables for its flags and its environment.
const COMPONENTS: [(&str, &str, &str); 4] = [
    ("apiServer", "osm_api_server_args", "openshift_master_api_env_vars"),
    ("controllerManager", "osm_controller_args", "openshift_master_controllers_env_vars"),
    ("scheduler", "openshift_master_scheduler_args", "openshift_master_controllers_env_vars"),
    ("kubeProxy", "", "openshift_node_env_vars"),
];

const AUDIT_FLAGS: [(&str, &str); 4] = [
    ("maximumFileRetentionDays", "audit-log-maxage"),
    ("maximumFileSizeMegabytes", "audit-log-maxsize"),
    ("maximumRetainedFiles", "audit-log-maxbackup"),
    ("logFormat", "audit-log-format"),
];
const AUDIT_POLICY: &str = "/etc/kubernetes/audit-policy.yaml";

/// Uses the first master's variables. A different value on another master stays unread, and so is reported.
pub(crate) fn translate(masters: &[Scope<'_>], draft: &mut Draft) {
    let scope = &masters[0];
    for (variables, field) in DIRECT {
        if let Some(origin) = draft.get(scope, variables) {
            let text = values(&origin.value).join(",");
            draft.set(&Path::of(field), if field.contains(".args.") { typed(&text) } else { text.into() }, &origin);
        }
    }
    networks(scope, draft);
    for (component, args, env) in COMPONENTS {
        let section = Path::of("kubernetes").key(component);
        if let Some((origin, flags)) = draft.mapping(scope, &[args]) {
            for (name, value) in &flags {
                flag(&section, name, value, &origin, draft);
            }
        }
        if let Some((origin, variables)) = draft.mapping(scope, &[env]) {
            for (name, value) in &variables {
                draft.set(&section.key("env").key(name), text(value), &origin);
            }
        }
    }
    audit(scope, draft);
    scheduler::translate(scope, draft);
    storage(scope, draft);
}

fn flag(section: &Path, name: &str, value: &Value, origin: &Setting, draft: &mut Draft) {
    if reasons::is_removed_flag(name) {
        return draft.remark(origin, format!("`{name}` has no equivalent: Kubernetes has removed it"));
    }
    draft.set(&section.key("args").key(name), typed(&values(value).join(",")), origin);
}

fn networks(scope: &Scope<'_>, draft: &mut Draft) {
    let range = draft.get(scope, &["osm_cluster_network_cidr"]);
    let bits = draft.get(scope, &["osm_host_subnet_length"]);
    if let Some(origin) = range.as_ref().or(bits.as_ref()) {
        let cidr = range.as_ref().map_or("10.128.0.0/14".into(), |range| text(&range.value));
        // `osm_host_subnet_length` counts a node's host bits, whereas `hostPrefix` counts the network bits.
        let prefix = bits.as_ref().map_or(23.into(), |bits| {
            text(&bits.value).parse::<i32>().map_or(bits.value.clone(), |it| 32i32.saturating_sub(it).into())
        });
        draft.set(&Path::of("networking.clusterNetwork"), json!([{"cidr": cidr, "hostPrefix": prefix}]), origin);
    }
    if let Some(origin) = draft.get(scope, &["openshift_portal_net", "openshift_master_portal_net"]) {
        draft.set(&Path::of("networking.serviceNetwork"), Value::from([text(&origin.value)]), &origin);
    }
}

fn audit(scope: &Scope<'_>, draft: &mut Draft) {
    let Some((origin, mut audit)) = draft.mapping(scope, &["openshift_master_audit_config"]) else { return };
    if audit.shift_remove("enabled").as_ref().and_then(boolean) != Some(true) {
        return;
    }
    let section = Path::of("kubernetes.apiServer");
    let mut policy = audit.shift_remove("policyConfiguration").filter(Value::is_object).unwrap_or_else(|| {
        draft.remark(
            &origin,
            "Kubernetes logs nothing without a policy, so one is added that logs the metadata of each request",
        );
        json!({"rules": [{"level": "Metadata"}]})
    });
    (policy["apiVersion"], policy["kind"]) = ("audit.k8s.io/v1".into(), "Policy".into());
    draft.set(
        &section.key("files"),
        json!([{"path": AUDIT_POLICY, "content": seatrial_render::yaml(&policy)}]),
        &origin,
    );
    flag(&section, "audit-policy-file", &AUDIT_POLICY.into(), &origin, draft);
    flag(&section, "audit-log-path", &audit.shift_remove("auditFilePath").unwrap_or("-".into()), &origin, draft);
    for (key, value) in &audit {
        match AUDIT_FLAGS.iter().find(|(old, _)| old == key) {
            Some((_, name)) => flag(&section, name, value, &origin, draft),
            None => draft.remark(
                &origin,
                format!("`{key}` has no equivalent; put such a file under `kubernetes.apiServer.files`"),
            ),
        }
    }
}

fn storage(scope: &Scope<'_>, draft: &mut Draft) {
    let Some(cloud) = draft.get(scope, &["openshift_cloudprovider_kind"]) else { return };
    let kind = text(&cloud.value).to_lowercase();
    if !["aws", "gce", "openstack"].contains(&kind.as_str()) {
        return draft.remark(&cloud, format!("no equivalent: seatrial has no storage default for `{kind}`"));
    }
    draft.set(&Path::of("platform.ssh.cloudProvider"), kind, &cloud);
    let class = Path::of("storage.defaultClass");
    if let Some(origin) =
        draft.get(scope, &["openshift_storageclass_default"]).filter(|it| boolean(&it.value) == Some(false))
    {
        return draft.set(&class.key("enabled"), false, &origin);
    }
    for key in ["name", "provisioner"] {
        draft
            .get(scope, &[&format!("openshift_storageclass_{key}")])
            .inspect(|origin| draft.set(&class.key(key), text(&origin.value), origin));
    }
    if let Some((origin, parameters)) = draft.mapping(scope, &["openshift_storageclass_parameters"]) {
        for (name, value) in &parameters {
            draft.set(&class.key("parameters").key(name), text(value), &origin);
        }
    }
    if let Some(origin) = draft.get(scope, &["openshift_storageclass_reclaim_policy"]) {
        draft.set(&class.key("reclaimPolicy"), text(&origin.value), &origin);
    }
    if let Some((origin, options)) = draft.list(scope, "openshift_storageclass_mount_options") {
        draft.set(&class.key("mountOptions"), options, &origin);
    }
}
