//! Runs one component once in the sandbox, on the files that a node would get, and collects its output.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use kube::Client;
use seatrial_artifacts::Store;
use seatrial_base::retry::Retry;
use seatrial_base::{Arch, files};
use seatrial_render::keys::Ca;
use seatrial_render::{Blueprint, Facts, NodeUnit, Process, etcd_membership, paths};
use seatrial_spec::{Component, Spec};
use tokio::process::Child;

use crate::sandbox::Sandbox;
use crate::{client, complaint, containerd, objects};

const READY_TIMEOUT: Duration = Duration::from_secs(120);
const ETCD_PORT: u16 = 2379;
const SCHEDULER_PORT: u16 = 10259;
/// No file can be created at this path, so a program that is told to use it exits after its earlier checks.
const STOP_PATH: &str = "/dev/null/stop";
const EFFECTIVE_CONFIG: &str = "/tmp/effective";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// The component reads its settings and exits.
    ParseOnly,
    /// The component runs until it is ready.
    Live,
    /// The component runs on restored data until it is ready, and nothing is added to the data.
    Restored,
}

enum Ending {
    Exited(ExitStatus),
    /// An API server that is ready may still have refused one of the cluster's own objects.
    Ready(Option<String>),
    TimedOut,
}

pub(crate) struct Outcome {
    /// The component's error message, if it refused its settings.
    pub complaint: Option<String>,
    pub output: String,
    /// A live process that passed. It runs until this is dropped.
    pub running: Option<Child>,
}

pub(crate) struct Harness {
    sandbox: Sandbox,
    pub programs: HashMap<Component, PathBuf>,
    blueprint: Blueprint,
}

impl Harness {
    /// Starts a sandbox that holds the programs of `components`.
    pub async fn start(blueprint: Blueprint, components: &BTreeSet<Component>, store: &Store) -> Result<Self> {
        let verified = components.iter().map(async |component| {
            anyhow::Ok((*component, store.verified(component.program(), Arch::NATIVE).await?.path))
        });
        let programs = try_join_all(verified).await?;
        let sandbox = Sandbox::start(&programs).await?;
        let harness = Self { sandbox, programs: programs.into_iter().collect(), blueprint };
        // A component also reads the files of the components that start before it.
        for unit in harness.blueprint.units(&harness.blueprint.layout.0[0], &Facts::default()) {
            harness.write_files(&unit);
        }
        Ok(harness)
    }

    /// A write fails only on the sandbox's read-only host mounts. The flag that names such a file is then left out.
    fn write_files(&self, unit: &NodeUnit) {
        for file in &unit.files {
            let _ = self.sandbox.write(&file.path, &file.content);
        }
    }

    pub fn outside(&self, path: &str) -> PathBuf {
        self.sandbox.outside(path)
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.outside(path).exists()
    }

    /// Runs one component. For the kubelet, `pool` selects the pool whose settings are used.
    pub async fn run(&self, spec: &Spec, component: Component, pool: usize, mode: Mode) -> Result<Outcome> {
        let blueprint = Blueprint { spec: spec.clone(), ..self.blueprint.clone() };
        let node = &blueprint.layout.0[pool];
        let units = blueprint.units(node, &Facts::default());
        let unit = units.iter().find(|unit| unit.name == component.unit()).context("no such unit")?;
        self.write_files(unit);
        let mut process = unit.process.clone().context("it has no process")?;
        process.args.extend(extra_flags(component, mode));
        if component == Component::Etcd && mode != Mode::Restored {
            files::unless_missing(std::fs::remove_dir_all(self.sandbox.outside(paths::ETCD_DATA)))?;
            process.env.extend(etcd_membership(&[(node.name.clone(), node.etcd_peer_url())], true));
        }
        if (component, mode) == (Component::ControllerManager, Mode::Live) {
            objects::delete_default_account(self.api()?).await?;
        }
        if (component, mode) == (Component::Containerd, Mode::Live) {
            containerd::prepare(&self.sandbox, unit)?;
        }

        tracing::debug!("the trial runs {}", component.name());
        let (mut child, log) = self.spawn(&process, component)?;
        let ending = tokio::select! {
            status = child.wait() => Ending::Exited(status?),
            refusal = self.wait_until_ready(component, mode, &blueprint), if mode != Mode::ParseOnly => Ending::Ready(refusal?),
            () = tokio::time::sleep(READY_TIMEOUT) => Ending::TimedOut,
        };
        let output = String::from_utf8_lossy(&std::fs::read(log)?).into_owned();
        let complaint = match ending {
            Ending::Ready(refusal) => refusal,
            Ending::TimedOut => Some(format!("it was not ready after {} s", READY_TIMEOUT.as_secs())),
            Ending::Exited(status) if status.success() && mode == Mode::ParseOnly => None,
            Ending::Exited(_) if component == Component::Containerd => {
                Some(containerd::reason(&complaint::extract(&output)))
            }
            Ending::Exited(_) => {
                Some(complaint::extract(&output)).filter(|complaint| !complaint::is_only_about(complaint, STOP_PATH))
            }
        };
        if complaint.is_some() {
            child.kill().await?;
        }
        Ok(Outcome { running: (complaint.is_none() && mode != Mode::ParseOnly).then_some(child), complaint, output })
    }

    pub async fn help(&self, component: Component) -> Result<String> {
        let process =
            Process { program: paths::program(component.program()), args: vec!["--help".into()], ..Process::default() };
        let output = seatrial_base::process::output(&mut self.sandbox.command(&process), &[]).await?;
        Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }

    fn spawn(&self, process: &Process, component: Component) -> Result<(Child, PathBuf)> {
        let path = self.sandbox.outside(&format!("/tmp/{}.log", component.name()));
        let log = File::create(&path)?;
        let child = self.sandbox.command(process).stdout(log.try_clone()?).stderr(log).spawn();
        Ok((child.with_context(|| format!("cannot run {}", component.name()))?, path))
    }

    pub fn api(&self) -> Result<Client> {
        self.client(paths::API_PORT)
    }

    fn client(&self, port: u16) -> Result<Client> {
        let keys = &self.blueprint.keys;
        let socket = self.sandbox.socket(port);
        if port == ETCD_PORT {
            let identity = keys.of_node(&self.blueprint.layout.0[0], "etcd/healthcheck-client");
            return client::connect(socket, keys.authority(Ca::Etcd), identity);
        }
        client::connect(socket, keys.authority(Ca::Cluster), &keys.installer()?)
    }

    /// Waits until a live component works, and returns the API server's refusal of an object, if there is one.
    async fn wait_until_ready(
        &self,
        component: Component,
        mode: Mode,
        blueprint: &Blueprint,
    ) -> Result<Option<String>> {
        // The caller's own timeout ends the wait, and counts as a complaint.
        let retry = Retry::polling(Duration::MAX);
        let answers = async |port, path: &str| {
            let client = self.client(port)?;
            retry
                .run(async || Ok(client.request_text(http::Request::get(path).body(Vec::new())?).await?))
                .await
                .map(drop)
        };
        let began = Instant::now();
        match component {
            Component::Etcd => answers(ETCD_PORT, "/version").await?,
            Component::ApiServer => answers(paths::API_PORT, "/readyz").await?,
            Component::Scheduler => answers(SCHEDULER_PORT, "/healthz").await?,
            // The controller manager's /healthz can pass just before a fatal error.
            // No controller acts until all have started.
            Component::ControllerManager => objects::await_default_account(self.api()?, retry).await?,
            Component::Containerd => {
                retry.poll(async || Ok(self.has_file(containerd::SOCKET).then_some(()))).await?;
                tracing::debug!("containerd has loaded its CRI plugin");
                return Ok(None);
            }
            Component::Kubelet | Component::KubeProxy => bail!("{} is never run live", component.name()),
        }
        tracing::debug!("{} works after {:?}", component.name(), began.elapsed());
        if component == Component::ApiServer && mode == Mode::Live {
            return objects::dry_run(&self.api()?, blueprint).await;
        }
        Ok(None)
    }
}

/// Returns the flags that make a component stop in time, or find its peers in the sandbox.
fn extra_flags(component: Component, mode: Mode) -> Vec<String> {
    let master = format!("--master=https://127.0.0.1:{}", paths::API_PORT);
    let flags: &[&str] = match (component, mode) {
        (Component::ControllerManager, Mode::ParseOnly) => &["--secure-port=0", &format!("--kubeconfig={STOP_PATH}")],
        (Component::ControllerManager, _) => {
            &["--leader-elect=false", &master, "--authentication-kubeconfig=", "--authorization-kubeconfig="]
        }
        (Component::Scheduler, Mode::ParseOnly) => {
            &["--secure-port=0", &format!("--write-config-to={EFFECTIVE_CONFIG}")]
        }
        (Component::Scheduler, _) => {
            &["--leader-elect=false", "--authentication-kubeconfig=", "--authorization-kubeconfig="]
        }
        // The kubelet takes its lock after its checks, and before it touches the machine. The cgroups here are not
        // the node's.
        (Component::Kubelet, _) => &["--fail-cgroupv1=false", &format!("--lock-file={STOP_PATH}")],
        (Component::KubeProxy, _) => &[&format!("--write-config-to={EFFECTIVE_CONFIG}")],
        (Component::Containerd, Mode::ParseOnly) => &["config", "dump"],
        (Component::Etcd | Component::ApiServer | Component::Containerd, _) => &[],
    };
    flags.iter().map(ToString::to_string).collect()
}
