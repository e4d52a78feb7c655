//! The cluster's cgroups, on cgroup v1 and v2. seatrial kills only the processes that are in them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use seatrial_base::{files, mounts};
use serde::{Deserialize, Serialize};

const ROOT: &str = "/sys/fs/cgroup";
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// The controllers of each hierarchy that this process is in (none for v2), and its cgroup there.
pub(crate) fn memberships() -> Result<Vec<(String, String)>> {
    let text = fs::read_to_string("/proc/self/cgroup")?;
    Ok(text
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'))
        .map(|(a, b)| (a.into(), b.into()))
        .collect())
}

/// The cluster's own cgroup in each hierarchy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// In the hierarchies where systemd tracks sessions, the cgroup is at the root, so the cluster outlives the login.
    /// In a v1 hierarchy that sets limits, it is under the caller's cgroup, so the caller's limits still apply.
    pub fn choose(name: &str) -> Result<Self> {
        let mounts = mounts::list()?;
        let place = |(controllers, own): (String, String)| {
            let first = controllers.split(',').next().unwrap_or_default();
            let is_it = |mount: &&mounts::Mount| match first {
                "" => mount.kind == "cgroup2",
                _ => mount.kind == "cgroup" && mount.options.iter().any(|option| option == first),
            };
            let top = &mounts.iter().filter(|mount| mount.point.starts_with(ROOT)).find(is_it)?.point;
            let caller = top.join(own.trim_start_matches('/'));
            let sets_limits = !first.is_empty() && !first.starts_with("name=");
            Some(if sets_limits && caller.is_dir() { caller } else { top.clone() }.join(name))
        };
        let chosen: Vec<_> = memberships()?.into_iter().filter_map(place).collect();
        ensure!(!chosen.is_empty(), "no cgroup hierarchy is mounted under {ROOT}");
        Ok(Self(chosen))
    }

    pub fn exist(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|top| top.is_dir())
    }

    /// Makes the cgroup `leaf`, and opens the files by which a process joins it.
    pub fn prepare(&self, leaf: &str) -> Result<Vec<File>> {
        let prepare = |top: &PathBuf| {
            make(top)?;
            make(&top.join(leaf))?;
            Ok(File::options().write(true).open(top.join(leaf).join("cgroup.procs"))?)
        };
        self.0.iter().map(prepare).collect::<Result<_>>().context("cannot make the cluster's cgroups")
    }

    /// Kills the processes in the cgroup `leaf` and removes it. An empty `leaf` means all of the cluster's cgroups.
    /// Returns the ids of the killed processes.
    pub async fn clear(&self, leaf: &str) -> Result<HashSet<Pid>> {
        let (deadline, mut killed) = (Instant::now() + TIMEOUT, HashSet::new());
        loop {
            let left: Vec<_> =
                self.0.iter().map(|top| top.join(leaf)).filter(|folder| !sweep(folder, &mut killed)).collect();
            let Some(first) = left.first() else { return Ok(killed) };
            ensure!(Instant::now() < deadline, "processes in {} do not end", first.display());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

fn make(folder: &Path) -> Result<()> {
    let parent = folder.parent().unwrap_or(folder);
    if is_v2() {
        // The kubelet needs these controllers.
        let wanted = ["cpu", "cpuset", "io", "memory", "pids", "hugetlb"];
        let offered = fs::read_to_string(parent.join("cgroup.controllers"))?;
        let switches: String =
            offered.split_whitespace().filter(|it| wanted.contains(it)).map(|it| format!("+{it} ")).collect();
        let control = parent.join("cgroup.subtree_control");
        fs::write(&control, switches)
            .with_context(|| format!("cannot switch on controllers in {}", control.display()))?;
    }
    match fs::create_dir(folder) {
        Err(_) if folder.is_dir() => {}
        made => made.with_context(|| folder.display().to_string())?,
    }
    // A new v1 cpuset has no processors and no memory.
    for name in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|name| !is_v2() && folder.join(name).exists()) {
        fs::write(folder.join(name), fs::read(parent.join(name))?)?;
    }
    Ok(())
}

/// Makes one attempt to kill a cgroup's processes and remove it. Returns whether the cgroup is gone.
fn sweep(folder: &Path, killed: &mut HashSet<Pid>) -> bool {
    // A frozen process must be thawed to die. Errors are ignored, as the cgroup may vanish at any step.
    if folder.join("freezer.state").exists() {
        let _ = fs::write(folder.join("freezer.state"), "THAWED");
    }
    let processes = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    for pid in processes.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
        killed.extend(kill_process(pid, Signal::KILL).map(|()| pid));
    }
    for entry in
        fs::read_dir(folder).into_iter().flatten().flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
    {
        sweep(&entry.path(), killed);
    }
    files::unless_missing(fs::remove_dir(folder)).is_ok()
}
