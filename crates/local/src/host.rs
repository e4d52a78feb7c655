//! Runs commands in a local machine's namespaces, and reads its disk from outside.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_base::process;
use seatrial_node::{Host, Power, Session};
use seatrial_render::{Facts, paths};

use crate::{LocalCluster, cgroups};

pub(crate) struct LocalHost {
    pub cluster: LocalCluster,
    pub name: String,
}

impl LocalHost {
    /// Where a path under the machine's `/var/lib` is on this computer.
    fn on_disk(&self, path: &str) -> PathBuf {
        self.cluster.machine_folder(&self.name).join(path.replacen("/var/lib", "var-lib", 1))
    }
}

#[async_trait]
impl Host for LocalHost {
    async fn session(&self, words: &[&str], terminal: bool) -> Result<Session> {
        let mut command = self.cluster.enter(&self.name, words)?;
        if !terminal {
            // The child is not killed on drop, since the program inside would keep running with no parent to reap it.
            command.stdin(Stdio::null()).process_group(0);
        }
        Ok(Session { command, permit: None })
    }

    async fn power(&self) -> Result<Power> {
        Ok(match self.cluster.machine(&self.name) {
            Some(_) => Power::Running,
            None if self.cluster.machine_folder(&self.name).exists() => Power::Stopped,
            None => Power::Absent,
        })
    }

    fn likely_facts(&self) -> Facts {
        Facts { container: true, cgroup_v1: !cgroups::is_v2(), ..Facts::default() }
    }

    fn may_have_volume_folders(&self) -> bool {
        let owners = self.on_disk(paths::VOLUME_OWNERS);
        let folders = std::fs::read_dir(self.on_disk(paths::VOLUMES));
        folders.is_ok_and(|folders| folders.flatten().any(|folder| folder.path() != owners))
    }

    /// seatrial's local volumes are found by their folders, and any other PersistentVolume by its key in etcd's files.
    async fn may_have_volumes(&self) -> Result<bool> {
        if self.may_have_volume_folders() {
            return Ok(true);
        }
        let (data, mut grep) = (self.on_disk(paths::ETCD_DATA), process::command("grep"));
        grep.env("LC_ALL", "C")
            .args(["-rqaP", &format!("/persistentvolumes/(?!{})", seatrial_render::VOLUME_PREFIX)])
            .arg(&data);
        Ok(data.exists() && process::output(&mut grep, &[]).await?.status.code() != Some(1))
    }
}
