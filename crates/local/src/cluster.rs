//! One local cluster's folder under `/var/lib/seatrial-local`, and the processes that run from it.

use std::fs::{self, File};
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use seatrial_base::{digest, files, mounts, process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::cgroups::Cgroups;

const CLUSTERS: &str = "/var/lib/seatrial-local";
const REAPING: Duration = Duration::from_secs(5);
const START_TIME: Duration = Duration::from_secs(120);
pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// This network lies between the gateway and slirp4netns.
pub(crate) const UPLINK_NETWORK: &str = "169.254.77.0/24";

/// Each process's folder holds the settings that it was started with, and its pid once it is ready.
pub(crate) const SETTINGS: &str = "settings.json";
pub(crate) const PID: &str = "pid";
/// This file exists in a machine's root from its shutdown for a reboot until its next start.
pub(crate) const REBOOTING: &str = ".rebooting";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkSettings {
    pub machines: Ipv4Net,
    /// The pod and Service networks, whose traffic must never leave through the uplink.
    pub inner: Vec<Ipv4Net>,
    /// The port on the host's loopback that leads to the API.
    pub api_port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineSettings {
    pub name: String,
    pub address: Ipv4Addr,
    pub network: Ipv4Net,
    /// The process whose network namespace holds the bridge.
    pub gateway: u32,
}

#[derive(Clone, Debug)]
pub struct LocalCluster {
    pub(crate) folder: PathBuf,
    cgroup: String,
    /// The seatrial binary.
    program: PathBuf,
}

impl NetworkSettings {
    pub fn gateway_address(machines: Ipv4Net) -> Ipv4Addr {
        Ipv4Addr::from_bits(machines.network().to_bits() + 1)
    }
}

impl LocalCluster {
    pub fn new(cluster_id: &str, program: &Path) -> Self {
        Self {
            folder: Path::new(CLUSTERS).join(cluster_id),
            cgroup: format!("seatrial-{cluster_id}"),
            program: program.into(),
        }
    }

    pub fn exists(&self) -> bool {
        self.folder.exists()
    }

    /// Anyone may see that a cluster exists, but only root may look inside.
    pub fn create(&self) -> Result<()> {
        files::make_folder(&self.folder, 0o700)
    }

    pub async fn destroy(&self) -> Result<()> {
        let (killed, began) = (self.cgroups()?.clear("").await?, Instant::now());
        let folder = self.folder.clone();
        tokio::task::spawn_blocking(move || mounts::remove_folder(&folder)).await??;
        let _ = fs::remove_dir(CLUSTERS);
        // Killed processes stay zombies until the host's init reaps them. Some inits are slow, and some never do.
        while killed.iter().any(|pid| rustix::process::test_kill_process(*pid).is_ok()) && began.elapsed() < REAPING {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    /// Unpacks the read-only layer that all machines share, and hard-links `artifacts` into its store.
    pub async fn unpack(&self, image: &Path, artifacts: Vec<seatrial_artifacts::Stored>) -> Result<()> {
        let (image, root, partial) = (image.to_owned(), self.root(), self.folder.join("root.part"));
        let unpack = move || {
            mounts::remove_folder(&partial)?;
            let mut archive = tar::Archive::new(std::io::BufReader::with_capacity(1 << 18, File::open(image)?));
            archive.set_preserve_permissions(true);
            archive.set_preserve_ownerships(true);
            archive.unpack(&partial)?;
            for artifact in artifacts {
                let store = partial.join(seatrial_render::paths::STORE.trim_start_matches('/'));
                files::make_folder(&store, 0o755)?;
                // Linking fails if the cache is on another file system. Each machine is then sent its own copy.
                let _ = fs::hard_link(&artifact.path, store.join(&artifact.sha256));
            }
            Ok(fs::rename(partial, root)?)
        };
        tokio::task::spawn_blocking(unpack).await?
    }

    pub fn machine_folder(&self, name: &str) -> PathBuf {
        self.folder.join(machine_leaf(name))
    }

    /// The id of the process that holds the cluster's network namespace, if it runs.
    pub fn gateway(&self) -> Option<u32> {
        self.pid("gateway")
    }

    /// The id of a machine's systemd, if it runs and is connected to the present network.
    pub fn machine(&self, name: &str) -> Option<u32> {
        let settings: MachineSettings = self.settings(&machine_leaf(name))?;
        self.pid(&machine_leaf(name)).filter(|_| Some(settings.gateway) == self.gateway())
    }

    pub(crate) fn has_uplink(&self) -> bool {
        self.pid("uplink").is_some() && self.settings("uplink") == self.gateway()
    }

    pub async fn start_network(&self, settings: &NetworkSettings) -> Result<()> {
        if !self.cgroups()?.exist() {
            // The cgroups are recorded before they are created, so that no crash can hide them from `destroy`.
            self.cgroups()?.clear("").await?;
            files::write_json(&self.folder.join("cgroups.json"), &Cgroups::choose(&self.cgroup)?, 0o600)?;
        }
        self.start("gateway", settings, self.own_command("gateway", "gateway"), |_| self.gateway().is_some()).await
    }

    /// Connects the cluster to the outside through sockets of the host, which therefore needs no forwarding or NAT.
    pub(crate) async fn start_uplink(&self) -> Result<()> {
        let gateway = self.gateway().context("the cluster's network is down")?;
        // slirp4netns's sandbox unmounts its mount tree. With shared mounts, that would propagate to the host.
        let mut slirp = Command::new("unshare");
        slirp.args(["--mount", "--propagation=private", "slirp4netns"]);
        slirp.args(["--configure", "--disable-host-loopback", "--enable-sandbox", "--enable-seccomp"]);
        slirp.args([&format!("--cidr={UPLINK_NETWORK}"), &gateway.to_string(), "uplink"]);
        let is_ready = |pid: u32| {
            let routes = fs::read_to_string(format!("/proc/{gateway}/net/route")).unwrap_or_default();
            routes.contains("uplink\t00000000")
                && fs::write(self.folder.join("uplink").join(PID), pid.to_string()).is_ok()
        };
        self.start("uplink", &gateway, slirp, is_ready).await
    }

    /// Starts a machine, and reuses its disk if it has run before.
    pub async fn boot(&self, name: &str, address: Ipv4Addr, network: Ipv4Net) -> Result<()> {
        let gateway = self.gateway().context("the cluster's network is down")?;
        let settings = MachineSettings { name: name.into(), address, network, gateway };
        let leaf = machine_leaf(name);
        if !self.machine_folder(name).exists() {
            self.make_disk(&settings).await?;
        }
        let is_up = |_| {
            let is_systemd =
                |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "systemd\n");
            self.machine(name)
                .filter(is_systemd)
                .is_some_and(|pid| Path::new(&format!("/proc/{pid}/root/run/systemd/private")).exists())
        };
        self.start(&leaf, &settings, self.own_command("launch", &leaf), is_up).await
    }

    /// Kills a machine's processes without a shutdown, like a power cut.
    pub async fn halt(&self, name: &str) -> Result<()> {
        self.cgroups()?.clear(&machine_leaf(name)).await.map(drop)
    }

    /// Kills a machine, and deletes its disk.
    pub async fn discard(&self, name: &str) -> Result<()> {
        self.remove(&machine_leaf(name)).await
    }

    /// Restarts each machine that has shut down for a reboot, which a machine's init cannot do itself.
    pub(crate) async fn serve_reboots(&self) -> Result<()> {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let folders =
                fs::read_dir(&self.folder)?.flatten().filter(|it| it.path().join("upper").join(REBOOTING).exists());
            let machines = folders.filter_map(|folder| self.settings::<MachineSettings>(folder.file_name().to_str()?));
            for MachineSettings { name, address, network, .. } in machines.filter(|it| self.machine(&it.name).is_none())
            {
                if let Err(error) = self.boot(&name, address, network).await {
                    eprintln!("cannot reboot {name}: {error:#}");
                }
            }
        }
    }

    pub(crate) async fn remove(&self, leaf: &str) -> Result<()> {
        self.cgroups()?.clear(leaf).await?;
        mounts::remove_folder(&self.folder.join(leaf))
    }

    async fn make_disk(&self, machine: &MachineSettings) -> Result<()> {
        let partial = self.folder.join(format!("new-{}", machine.name));
        mounts::remove_folder(&partial)?;
        for folder in ["upper/etc", "work", "root", "sysctl"] {
            files::make_folder(&partial.join(folder), 0o755)?;
        }
        let MachineSettings { name, address, network, .. } = machine;
        for (file, text) in [
            ("hostname", name.clone()),
            ("hosts", format!("127.0.0.1 localhost\n{address} {name}")),
            ("resolv.conf", format!("nameserver {}", NetworkSettings::gateway_address(*network))),
            ("machine-id", digest::of(digest::random::<16>())[..32].into()),
        ] {
            fs::write(partial.join("upper/etc").join(file), text + "\n")?;
        }
        // An overlay cannot hold containerd's overlays, so /var/lib is a plain folder.
        process::run(process::command("cp").arg("-a").arg(self.root().join("var/lib")).arg(partial.join("var-lib")))
            .await?;
        Ok(fs::rename(partial, self.machine_folder(name))?)
    }

    fn own_command(&self, name: &str, leaf: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg0("seatrial").args(["local", name]).arg(self.folder.join(leaf));
        command
    }

    /// Kills everything in the cgroup `leaf`, and starts a process there that outlives this one.
    async fn start(
        &self,
        leaf: &str,
        settings: &impl Serialize,
        mut command: Command,
        is_ready: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let (folder, cgroups) = (self.folder.join(leaf), self.cgroups()?);
        cgroups.clear(leaf).await?;
        files::make_folder(&folder, 0o755)?;
        files::remove(&folder.join(PID))?;
        fs::write(folder.join(SETTINGS), serde_json::to_vec(settings)?)?;
        let log = File::create(folder.join("log"))?;
        command
            .env_clear()
            .env("PATH", SYSTEM_PATH)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let memberships = cgroups.prepare(leaf)?;
        // The child joins the cgroups before it executes, so killing this process can never leave it untracked.
        let join = move || {
            rustix::process::setsid()?;
            memberships.iter().try_for_each(|mut file| file.write_all(b"0"))
        };
        // SAFETY: the closure makes system calls only, and allocates nothing.
        let spawned = unsafe { command.pre_exec(join) }.spawn();
        let mut child = spawned.with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
        let (pid, deadline) = (child.id().unwrap_or_default(), Instant::now() + START_TIME);
        while !is_ready(pid) {
            // A launcher exits once it has started init, so an exit is a failure only if no such process runs.
            if child.try_wait()?.is_some() && self.pid(leaf).is_none() {
                bail!("it did not start: {}", fs::read_to_string(folder.join("log"))?.trim());
            }
            ensure!(Instant::now() < deadline, "it is not up after {} s", START_TIME.as_secs());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// After a reboot of the host the stored pid may belong to another process, so its cgroup is checked.
    fn pid(&self, leaf: &str) -> Option<u32> {
        let pid = fs::read_to_string(self.folder.join(leaf).join(PID)).ok()?.parse().ok()?;
        let is_ours =
            fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?.contains(&format!("/{}/{leaf}", self.cgroup));
        // A process that has ended but was not reaped has no namespaces any more.
        (is_ours && fs::read_link(format!("/proc/{pid}/ns/net")).is_ok()).then_some(pid)
    }

    pub(crate) fn settings<T: DeserializeOwned>(&self, leaf: &str) -> Option<T> {
        files::read_json(&self.folder.join(leaf).join(SETTINGS)).ok()?
    }

    fn cgroups(&self) -> Result<Cgroups> {
        Ok(files::read_json(&self.folder.join("cgroups.json"))?.unwrap_or_default())
    }

    /// A command that runs `words` as root in a machine.
    pub fn enter(&self, name: &str, words: &[&str]) -> Result<Command> {
        let pid = self.machine(name).with_context(|| format!("{name} is not running; `seatrial apply` starts it"))?;
        let mut command = Command::new("nsenter");
        command
            .env_clear()
            .envs([("PATH", SYSTEM_PATH), ("HOME", "/root")])
            .envs(std::env::var("TERM").map(|term| ("TERM", term)));
        command.args(["--target", &pid.to_string(), "--mount", "--uts", "--ipc", "--net", "--pid", "--no-fork", "--"]);
        // A shutdown briefly sends SIGSTOP to every process. nsenter would stop with its child and never resume.
        command.args(["sh", "-c", r#""$@"; exit"#, "sh"]).args(words);
        Ok(command)
    }
}

pub(crate) fn machine_leaf(name: &str) -> String {
    format!("machine-{name}")
}
