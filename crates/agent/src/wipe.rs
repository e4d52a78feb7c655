//! Removes from a host what seatrial and its components put there, and nothing else.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::bytes::Regex;
use seatrial_base::process::call;
use seatrial_base::{Artifact, files, mounts};
use seatrial_render::paths;

use crate::install::{records, retire};
use crate::protocol::{DATA_FOLDERS, FOLDERS, SHARED_FOLDERS, Wipe};
use crate::{network, volumes};

const CONTAINERD_DATABASE: &str = "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db";
/// This folder holds one file per pod network attachment, named `NETWORK-SANDBOX-INTERFACE`.
const CNI_RESULTS: &str = "/var/lib/cni/results";
/// The addresses that host-local has given out in the `Routed` network.
const CNI_ADDRESSES: &str = "/run/cni/networks/seatrial";
/// The folders that containerd and the CNI plugins make inside the shared ones.
const CNI_FOLDERS: [&str; 4] = [CNI_RESULTS, "/run/cni/networks", "/etc/cni/net.d", "/opt/cni/bin"];

/// Uninstalls the node, and prints each file that remains in a shared folder which the host did not have before.
pub(crate) async fn wipe(request: &Wipe) -> Result<()> {
    let records = records()?;
    let has = |name: &str| records.iter().any(|record| record.name == name);

    if has("kubelet") {
        retire("kubelet").await?;
        // These calls fail only on a host where no pod has ever run.
        let _ = call("systemctl", &["kill", "--signal=KILL", "kubepods.slice"]).await;
        let _ = call("systemctl", &["stop", "kubepods.slice"]).await;
    }
    // These units are killed: a stop leaves containerd's shims running, and is slow for an API server without peers.
    for name in ["containerd", "kube-apiserver"].into_iter().filter(|name| has(name)) {
        let _ = call("systemctl", &["kill", "--signal=KILL", name]).await;
        retire(name).await?;
    }
    futures::future::try_join_all(records.iter().map(|record| retire(&record.name))).await?;
    if has("kube-proxy") {
        // kube-proxy removes its own nftables and IPVS rules. It reports an error for each mode that the host lacks.
        let _ = call(&paths::program(Artifact::KubeProxy), &["--cleanup"]).await;
    }
    let pods = if has("containerd") { known_pods()? } else { HashSet::new() };
    if has("seatrial-agent") {
        network::tear_down(&|name| pods.contains(name)).await?;
        mounts::remove_folder(Path::new(CNI_ADDRESSES))?;
    }
    for result in entries(Path::new(CNI_RESULTS))? {
        if result.to_string_lossy().split('-').any(|part| pods.contains(part)) {
            files::remove(&result)?;
        }
    }

    for path in records.iter().flat_map(|record| record.files.keys()) {
        files::remove(Path::new(path))?;
    }
    call("systemctl", &["daemon-reload"]).await?;
    request.volumes.iter().try_for_each(|name| volumes::remove_folder(name))?;
    remove_folders()
}

/// The ids of our containerd's sandboxes, and the names of their network namespaces. Both are random.
fn known_pods() -> Result<HashSet<String>> {
    let database = files::read(Path::new(CONTAINERD_DATABASE))?.unwrap_or_default();
    let pattern = Regex::new(r#"(?-u)"(?:ID":"([0-9a-f]{64})|NetNSPath":"[^"]*/(cni-[0-9a-f-]{36}))""#)?;
    let names = pattern.captures_iter(&database).filter_map(|found| found.get(1).or(found.get(2)));
    Ok(names.map(|name| String::from_utf8_lossy(name.as_bytes()).into()).collect())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = files::unless_missing(fs::read_dir(folder))?.into_iter().flatten();
    Ok(listing.map(|entry| entry.map(|entry| entry.path())).collect::<Result<_, _>>()?)
}

fn remove_folders() -> Result<()> {
    let record = String::from_utf8(files::read(Path::new(FOLDERS))?.unwrap_or_default())?;
    let mut folders: Vec<_> = record.lines().filter_map(|line| line.split_once(' ')).collect();
    folders.sort_by_key(|(_, path)| std::cmp::Reverse(*path));
    // A folder that is removed with `remove_dir` stays if someone else has put a file in it.
    let _ = fs::remove_dir(paths::VOLUME_OWNERS);
    if !folders.contains(&("empty", paths::VOLUMES)) {
        let _ = fs::remove_dir(paths::VOLUMES);
    }
    for (before, path) in folders {
        let (folder, is_data) = (Path::new(path), DATA_FOLDERS.contains(&path));
        if SHARED_FOLDERS.contains(&path) {
            for inner in CNI_FOLDERS.iter().filter(|inner| inner.starts_with(path)) {
                let _ = fs::remove_dir(inner);
            }
            list_files(folder)?;
        }
        match before {
            "absent" if is_data => mounts::remove_unless_mounted(folder)?,
            "empty" if is_data => mounts::empty_folder(folder)?,
            "empty" => {}
            _ => drop(fs::remove_dir(folder)),
        }
    }
    Ok(())
}

fn list_files(folder: &Path) -> Result<()> {
    for path in entries(folder)? {
        if path.is_dir() && !path.is_symlink() {
            list_files(&path)?;
        } else {
            println!("{}", path.display());
        }
    }
    Ok(())
}
