//! Starts containerd far enough to see its CRI plugin load.

use anyhow::Result;
use seatrial_base::files;
use seatrial_config::Path;
use seatrial_render::NodeUnit;
use seatrial_spec::Settings;
use serde_json::Value;

use crate::sandbox::Sandbox;

const CONFIG: &str = "/etc/containerd/config.toml";
/// containerd creates this socket once it has tried to load every plugin.
pub(crate) const SOCKET: &str = "/run/containerd/containerd.sock";
/// containerd 2 has split the CRI plugin, but this part still needs all the others.
const CRI: &str = "io.containerd.grpc.v1.cri";

/// These are Go's texts for system errors. In the sandbox they say nothing about a node.
const SYSTEM_ERRORS: [&str; 10] = [
    "address family not supported",
    "cannot assign requested address",
    "invalid argument",
    "no default routes",
    "no space left on device",
    "no such file or directory",
    "operation not permitted",
    "permission denied",
    "read-only file system",
    "too many open files",
];
/// These load only with the right kernel, file system or tools.
const SNAPSHOTTERS: [&str; 7] = ["aufs", "blockfile", "btrfs", "devmapper", "erofs", "overlayfs", "zfs"];

/// Writes a configuration with which containerd exits if CRI does not load. Otherwise it only logs that, and runs on.
pub(crate) fn prepare(sandbox: &Sandbox, unit: &NodeUnit) -> Result<()> {
    files::remove(&sandbox.outside(SOCKET))?;
    let Some(file) = unit.files.iter().find(|file| file.path == CONFIG) else { return Ok(()) };
    let mut config: toml::Table = toml::from_slice(&file.content)?;
    if let Some(required) = config.entry("required_plugins").or_insert(toml::Value::Array(Vec::new())).as_array_mut() {
        required.push(CRI.into());
    }
    // The sandbox has one user and no cgroups.
    config.remove("cgroup");
    for server in ["grpc", "ttrpc", "debug"] {
        if let Some(server) = config.get_mut(server).and_then(toml::Value::as_table_mut) {
            server.retain(|key, _| !matches!(key, "uid" | "gid"));
        }
    }
    Ok(sandbox.write(CONFIG, toml::to_string(&config)?.as_bytes())?)
}

/// Removes the plugin's name, which would make its whole section the first suspect.
pub(crate) fn reason(complaint: &str) -> String {
    complaint.replace(&format!("load required plugin {CRI}: "), "CRI does not load: ")
}

/// Whether containerd failed for lack of something that a real node may have.
pub(crate) fn may_work_on_a_node(complaint: &str, settings: &Settings) -> bool {
    let imports = settings.config.get("imports").map(|list| Path::default().leaves(list)).unwrap_or_default();
    let is_on_node = |name: &str| settings.files.iter().all(|file| file.path != name);
    let imports_from_node = imports.iter().filter_map(|(_, name)| Value::as_str(name)).any(is_on_node);
    let lacks_snapshotter = |name: &str| complaint.contains(&format!("failed to find snapshotter \"{name}"));
    // An imported file may define a runtime, or a snapshotter of any name.
    let lacks_definition = complaint.contains("no corresponding runtime") || lacks_snapshotter("");
    SYSTEM_ERRORS.iter().any(|error| complaint.contains(error))
        || SNAPSHOTTERS.iter().any(|name| lacks_snapshotter(&format!("{name}\"")))
        || (imports_from_node && lacks_definition)
}
