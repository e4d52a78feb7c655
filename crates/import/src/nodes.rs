//! Groups the hosts into pools by their labels and kubelet settings.

use indexmap::IndexMap;
use seatrial_base::{ExitCode, Failure};
use seatrial_config::Path;
use serde_json::{Value, json};

use crate::draft::{Draft, Scope, Setting, boolean, text, typed};
use crate::inventory::Inventory;
use crate::kubelet;
use crate::pool_settings::{PoolSettings, label};

const USER: [&str; 2] = ["ansible_user", "ansible_ssh_user"];

struct Node<'i> {
    name: &'i str,
    scope: Scope<'i>,
    pool_settings: PoolSettings,
}

/// Returns the variables of each master.
pub(crate) fn translate<'i>(inventory: &'i Inventory, draft: &mut Draft) -> Result<Vec<Scope<'i>>, Failure> {
    let mut masters = Vec::new();
    let mut workers = Vec::new();
    for (name, place) in inventory.hosts() {
        let groups = inventory.groups_of(name);
        let is_in = |names: [&str; 2]| groups.iter().any(|group| names.contains(group));
        let list = if is_in(["masters", "new_masters"]) {
            &mut masters
        } else if is_in(["nodes", "new_nodes"]) {
            &mut workers
        } else {
            let why = if is_in(["etcd", "new_etcd"]) {
                "etcd runs on the control planes"
            } else {
                "seatrial sets up only Kubernetes nodes"
            };
            let host = Setting { name: name.into(), place: place.clone(), value: Value::Null };
            draft.remark(&host, format!("this host is neither a master nor a node, and is left out: {why}"));
            continue;
        };
        let scope = inventory.variables_of(name);
        list.push(Node { name, pool_settings: pool_settings(&scope, is_in(["masters", "new_masters"]), draft), scope });
    }
    if masters.is_empty() {
        return Err(Failure::new(ExitCode::Configuration, "the inventory has no host in the group `masters`")
            .help("name an inventory of openshift-ansible"));
    }
    let user = draft.get(&masters[0].scope, &USER);
    if let Some(user) = &user {
        draft.set(&Path::of("platform.ssh.user"), text(&user.value), user);
    }

    let shared = common(masters.iter().chain(&workers), |path| path.starts_with(&Path::of("kubelet")));
    for node in masters.iter_mut().chain(&mut workers) {
        node.pool_settings.retain(|path, _| !shared.contains_key(path));
    }
    let of_all_masters = common(masters.iter(), |_| true);
    for (path, (_, origin)) in
        masters.iter().flat_map(|node| &node.pool_settings).filter(|(path, _)| !of_all_masters.contains_key(*path))
    {
        draft.remark(
            origin,
            format!("`{}` is left out: the masters differ in it, and they form one pool", path.last_key()),
        );
    }
    write_pool(&Path::of("controlPlane"), &masters.iter().collect::<Vec<_>>(), &of_all_masters, user.as_ref(), draft);
    if masters.len() % 2 == 0 {
        let reason = "the inventory has an even number of masters; add or remove one";
        draft.put(
            &Path::of("allow"),
            json!([{"code": "even-control-planes", "path": "controlPlane", "reason": reason}]),
        );
    }

    let mut pools: IndexMap<_, Vec<&Node<'_>>> = IndexMap::new();
    for node in &workers {
        let key: std::collections::BTreeMap<_, _> =
            node.pool_settings.iter().map(|(path, (value, _))| (path, value.to_string())).collect();
        pools.entry(key).or_default().push(node);
    }
    for (index, nodes) in pools.values().enumerate() {
        let path = Path::of("compute").index(index);
        draft.put(
            &path.key("name"),
            if pools.len() == 1 { "worker".into() } else { format!("worker-{}", index + 1).into() },
        );
        write_pool(&path, nodes, &nodes[0].pool_settings, user.as_ref(), draft);
    }
    write_pool_settings(&Path::of("kubernetes"), &shared, draft);
    Ok(masters.into_iter().map(|node| node.scope).collect())
}

/// Returns the settings that every one of the nodes has.
fn common<'n>(nodes: impl Iterator<Item = &'n Node<'n>> + Clone, counts: impl Fn(&Path) -> bool) -> PoolSettings {
    let mut pool_settings = nodes.clone().next().map(|node| node.pool_settings.clone()).unwrap_or_default();
    pool_settings.retain(|path, (value, _)| {
        counts(path) && nodes.clone().all(|node| node.pool_settings.get(path).is_some_and(|own| own.0 == *value))
    });
    pool_settings
}

fn write_pool_settings(section: &Path, pool_settings: &PoolSettings, draft: &mut Draft) {
    for (path, (value, origin)) in pool_settings {
        draft.set(&section.join(path), value.clone(), origin);
    }
}

fn write_pool(
    pool: &Path,
    nodes: &[&Node<'_>],
    pool_settings: &PoolSettings,
    default_user: Option<&Setting>,
    draft: &mut Draft,
) {
    write_pool_settings(pool, pool_settings, draft);
    for (index, node) in nodes.iter().enumerate() {
        let host = pool.keys("platform.ssh.hosts").index(index);
        let address = draft
            .get(&node.scope, &["ansible_host", "ansible_ssh_host"])
            .map_or(node.name.into(), |it| text(&it.value));
        draft.put(&host.key("address"), address.into());
        let names = [
            ("name", &["openshift_kubelet_name_override", "openshift_hostname"][..]),
            ("port", &["ansible_port", "ansible_ssh_port"]),
            ("user", &USER),
        ];
        for (key, variables) in names {
            let is_default =
                |setting: &Setting| key == "user" && default_user.is_some_and(|default| default.value == setting.value);
            if let Some(setting) = draft.get(&node.scope, variables).filter(|it| !is_default(it)) {
                draft.set(
                    &host.key(key),
                    if key == "port" { typed(&text(&setting.value)) } else { text(&setting.value).into() },
                    &setting,
                );
            }
        }
        // These variables are read only to avoid a remark, since seatrial always uses sudo if the user is not root.
        draft.get(&node.scope, &["ansible_become", "ansible_sudo"]);
    }
}

fn pool_settings(scope: &Scope<'_>, is_master: bool, draft: &mut Draft) -> PoolSettings {
    let mut pool_settings = PoolSettings::new();
    node_group(scope, &mut pool_settings, draft);
    if let Some((origin, labels)) = draft.mapping(scope, &["openshift_node_labels"]) {
        for (key, value) in &labels {
            label(key, &text(value), &origin, &mut pool_settings);
        }
    }
    if let Some(origin) = draft.get(scope, &["openshift_schedulable"]) {
        match (boolean(&origin.value), is_master) {
            (Some(false), false) => drop(
                pool_settings
                    .insert(Path::of("taints"), (json!([{"key": "unschedulable", "effect": "NoSchedule"}]), origin)),
            ),
            (Some(true), true) => {
                draft.remark(&origin, "no equivalent: control planes take pods only while there are no workers")
            }
            (None, _) => draft.remark(&origin, "it is neither true nor false, so it is left out"),
            _ => {}
        }
    }
    kubelet::translate(scope, &mut pool_settings, draft);
    pool_settings
}

fn node_group(scope: &Scope<'_>, pool_settings: &mut PoolSettings, draft: &mut Draft) {
    let Some(chosen) = draft.get(scope, &["openshift_node_group_name"]) else { return };
    let own = draft
        .list(scope, "openshift_node_groups")
        .and_then(|(origin, groups)| Some((origin, groups.into_iter().find(|it| it["name"] == chosen.value)?)));
    if let Some((origin, group)) = own {
        for pair in group["labels"].as_array().into_iter().flatten().map(text) {
            let (key, value) = pair.split_once('=').unwrap_or((&pair, ""));
            label(key, value, &origin, pool_settings);
        }
        for edit in group["edits"].as_array().into_iter().flatten() {
            match text(&edit["key"]).strip_prefix("kubeletArguments.") {
                Some(flag) => kubelet::flag(flag, &edit["value"], &origin, pool_settings, draft),
                None => draft.remark(
                    &origin,
                    format!(
                        "the edit of `{}` has no equivalent: it is OpenShift's node configuration",
                        text(&edit["key"])
                    ),
                ),
            }
        }
        return;
    }
    let roles: &[&str] = match text(&chosen.value).trim_end_matches("-crio") {
        "node-config-master" => &[],
        "node-config-infra" | "node-config-master-infra" => &["infra"],
        "node-config-compute" => &["compute"],
        "node-config-all-in-one" => &["infra", "compute"],
        other => return draft.remark(&chosen, format!("no node group is called `{other}`")),
    };
    for role in roles {
        label(&format!("node-role.kubernetes.io/{role}"), "true", &chosen, pool_settings);
    }
}
