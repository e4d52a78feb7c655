//! Runs one component once in the sandbox, on the files that a node would get, and collects its output.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reqwest::{Certificate, Client, Identity};
use seatrial_base::files;
use seatrial_render::keys::{Ca, Pair};
use seatrial_render::{Blueprint, Facts, NodeUnit, Process, etcd_membership, paths};
use seatrial_spec::{Component, Spec};
use tokio::process::Child;

use crate::sandbox::Sandbox;
use crate::{complaint, containerd, objects};

const READY_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// No file can be made here, so a program that is told to use it stops once it has checked all before.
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
    pub fn new(sandbox: Sandbox, programs: HashMap<Component, PathBuf>, blueprint: Blueprint) -> Self {
        let harness = Self { sandbox, programs, blueprint };
        // A component also reads files that belong to those before it.
        for service in harness.blueprint.units(&harness.blueprint.layout.0[0], &Facts::default()) {
            harness.write_files(&service);
        }
        harness
    }

    /// A file that cannot be written lies in the host's part of the sandbox. The flag that names it is then left out.
    fn write_files(&self, service: &NodeUnit) {
        for file in &service.files {
            let _ = self.sandbox.write(&file.path, &file.content);
        }
    }

    pub fn outside(&self, path: &str) -> PathBuf {
        self.sandbox.outside(path)
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.outside(path).exists()
    }

    /// `pool` says whose kubelet is meant.
    pub async fn run(&self, spec: &Spec, component: Component, pool: usize, mode: Mode) -> Result<Outcome> {
        let blueprint = Blueprint { spec: spec.clone(), ..self.blueprint.clone() };
        let node = &blueprint.layout.0[pool];
        let units = blueprint.units(node, &Facts::default());
        let service = units.iter().find(|service| service.name == component.unit()).context("no such service")?;
        self.write_files(service);
        let mut process = service.process.clone().context("it has no process")?;
        process.args.extend(extra_flags(component, mode));
        if component == Component::Etcd && mode != Mode::Restored {
            files::unless_missing(std::fs::remove_dir_all(self.sandbox.outside(paths::ETCD_DATA)))?;
            process.env.extend(etcd_membership(&[(node.name.clone(), node.etcd_peer_url())], true));
        }
        if (component, mode) == (Component::ControllerManager, Mode::Live) {
            objects::delete_default_account(&self.client(paths::API_PORT)?).await?;
        }
        if (component, mode) == (Component::Containerd, Mode::Live) {
            containerd::prepare(&self.sandbox, service)?;
        }

        let (mut child, log) = self.spawn(&process, component)?;
        let waited = tokio::select! {
            status = child.wait() => Err(status?.success()),
            outcome = self.wait_until_ready(component, (mode == Mode::Live).then_some(&blueprint)), if mode != Mode::ParseOnly => Ok(outcome?),
            () = tokio::time::sleep(READY_TIMEOUT) => Ok(Some(format!("it was not ready after {} s", READY_TIMEOUT.as_secs()))),
        };
        let output = String::from_utf8_lossy(&std::fs::read(log)?).into_owned();
        let complaint = match waited {
            Ok(complaint) => complaint,
            Err(true) if mode == Mode::ParseOnly => None,
            Err(_) if component == Component::Containerd => Some(containerd::reason(&complaint::extract(&output))),
            Err(_) => {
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

    pub fn client(&self, port: u16) -> Result<Client> {
        let keys = &self.blueprint.keys;
        let (authority, Pair { certificate, key, .. }) = match port {
            2379 => (Ca::Etcd, keys.of_node(&self.blueprint.layout.0[0], "etcd/healthcheck-client").clone()),
            _ => (Ca::Cluster, keys.installer()?),
        };
        let trusted = Certificate::from_pem(keys.authority(authority).certificate.as_bytes())?;
        let identity = Identity::from_pem(format!("{certificate}{key}").as_bytes())?;
        Ok(Client::builder()
            .no_proxy()
            .unix_socket(self.sandbox.socket(port))
            .tls_certs_only([trusted])
            .identity(identity)
            .build()?)
    }

    /// Waits until a live component works. An API server that works may still refuse an object.
    async fn wait_until_ready(&self, component: Component, blueprint: Option<&Blueprint>) -> Result<Option<String>> {
        let (port, path) = match component {
            Component::Etcd => (2379, "/version"),
            Component::ApiServer => (paths::API_PORT, "/readyz"),
            // The controller manager's /healthz can pass just before a fatal error.
            // No controller acts until all have started.
            Component::ControllerManager => (paths::API_PORT, objects::DEFAULT_ACCOUNT),
            Component::Scheduler => (10259, "/healthz"),
            Component::Containerd => {
                while !self.has_file(containerd::SOCKET) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                tracing::debug!("containerd has loaded its CRI plugin");
                return Ok(None);
            }
            _ => bail!("{} is never run", component.name()),
        };
        let client = self.client(port)?;
        let began = Instant::now();
        while !client
            .get(format!("https://localhost{path}"))
            .send()
            .await
            .is_ok_and(|answer| answer.status().is_success())
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        tracing::debug!("{} works after {:?}", component.name(), began.elapsed());
        match blueprint.filter(|_| component == Component::ApiServer) {
            Some(blueprint) => objects::dry_run(&client, blueprint).await,
            None => Ok(None),
        }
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
