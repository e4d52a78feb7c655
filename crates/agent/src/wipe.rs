//! Takes from a host what seatrial and its components put there, and nothing else.

use std::fs;
use std::path::Path;

use anyhow::Result;
use seatrial_base::process::call;
use seatrial_base::{Artifact, files, mounts};
use seatrial_render::paths;

use crate::install::{records, retire};
use crate::network;
use crate::protocol::{DATA_FOLDERS, FOLDERS};

pub(crate) async fn wipe(with_volumes: bool) -> Result<()> {
    let records = records()?;
    let has = |name: &str| records.iter().any(|record| record.name == name);

    if has("kubelet") {
        retire("kubelet").await?;
        // These fail only where no pod has ever run.
        let _ = call("systemctl", &["kill", "--signal=KILL", "kubepods.slice"]).await;
        let _ = call("systemctl", &["stop", "kubepods.slice"]).await;
    }
    // Stopping containerd spares its shims, and an API server without its peers is slow to stop.
    for name in ["containerd", "kube-apiserver"].into_iter().filter(|name| has(name)) {
        let _ = call("systemctl", &["kill", "--signal=KILL", name]).await;
        retire(name).await?;
    }
    futures::future::try_join_all(records.iter().map(|record| retire(&record.name))).await?;
    if has("kube-proxy") {
        // This knows the rules of its nftables and IPVS modes, and complains of each mode that the host lacks.
        let _ = call(&paths::program(Artifact::KubeProxy), &["--cleanup"]).await;
    }
    if has("seatrial-agent") {
        network::tear_down().await?;
    }

    for path in records.iter().flat_map(|record| record.files.keys()) {
        files::remove(Path::new(path))?;
    }
    call("systemctl", &["daemon-reload"]).await?;
    let folders = String::from_utf8(files::read(Path::new(FOLDERS))?.unwrap_or_default())?;
    let mut folders: Vec<_> = folders.lines().filter_map(|line| line.split_once(' ')).collect();
    folders.sort_by_key(|(_, path)| std::cmp::Reverse(*path));
    for (before, path) in folders {
        match before {
            "absent" if DATA_FOLDERS.contains(&path) => mounts::remove_folder(Path::new(path))?,
            "empty" if DATA_FOLDERS.contains(&path) => mounts::empty_folder(Path::new(path))?,
            // It stays if someone else has put a file in it.
            _ => drop(fs::remove_dir(path)),
        }
    }
    if with_volumes {
        return mounts::remove_folder(Path::new(paths::VOLUMES));
    }
    // It stays if it holds any.
    let _ = fs::remove_dir(paths::VOLUMES);
    Ok(())
}
