//! Running one component once, on the files that it would be given, and hearing what it says.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reqwest::{Certificate, Client, Identity};
use seatrial_base::files;
use seatrial_check::{Component, Spec};
use seatrial_render::keys::{Authority, Pair};
use seatrial_render::{Blueprint, Facts, Process, Service, etcd_membership, paths};
use tokio::process::Child;

use crate::sandbox::Sandbox;
use crate::{complaint, containerd, objects};

const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(40);
/// No file can be made here, so a program that is told to use it stops once it has checked all before.
const STOP: &str = "/dev/null/stop";
const EFFECTIVE: &str = "/tmp/effective";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// It reads its settings and stops.
    Quick,
    /// It runs until it does its job.
    Live,
    /// The same on data that is there already, to which nothing is added.
    Restored,
}

pub(crate) struct Heard {
    /// Why it refused, if it did.
    pub complaint: Option<String>,
    pub output: String,
    /// A live process that passed, for as long as it is kept.
    pub running: Option<Child>,
}

pub(crate) struct Court {
    sandbox: Sandbox,
    pub programs: HashMap<Component, PathBuf>,
    blueprint: Blueprint,
}

impl Court {
    pub fn new(sandbox: Sandbox, programs: HashMap<Component, PathBuf>, blueprint: Blueprint) -> Self {
        let court = Self { sandbox, programs, blueprint };
        // A component also reads files that belong to those before it.
        court
            .blueprint
            .services(&court.blueprint.layout.0[0], &Facts::default())
            .iter()
            .for_each(|service| court.lay_out(service));
        court
    }

    /// A file that cannot be written lies in the host's part of the sandbox. The flag that names it is then left out.
    fn lay_out(&self, service: &Service) {
        service.files.iter().for_each(|file| drop(self.sandbox.write(&file.path, &file.content)));
    }

    pub fn outside(&self, path: &str) -> PathBuf {
        self.sandbox.outside(path)
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.outside(path).exists()
    }

    /// `pool` says whose kubelet is meant.
    pub async fn hear(&self, spec: &Spec, component: Component, pool: usize, mode: Mode) -> Result<Heard> {
        let blueprint = Blueprint { spec: spec.clone(), ..self.blueprint.clone() };
        let node = &blueprint.layout.0[pool];
        let services = blueprint.services(node, &Facts::default());
        let service = services.iter().find(|service| service.name == component.name()).context("no such service")?;
        self.lay_out(service);
        let mut process = service.process.clone().context("it has no process")?;
        process.args.extend(stage_directions(component, mode));
        if component == Component::Etcd && mode != Mode::Restored {
            files::unless_missing(std::fs::remove_dir_all(self.sandbox.outside(paths::ETCD_DATA)))?;
            process.env.extend(etcd_membership(&[(node.name.clone(), node.etcd_peer_url())], true));
        }
        if (component, mode) == (Component::ControllerManager, Mode::Live) {
            objects::forget_default_account(&self.client(paths::API_PORT)?).await?;
        }
        if (component, mode) == (Component::Containerd, Mode::Live) {
            containerd::prepare(&self.sandbox, service)?;
        }

        let (mut child, log) = self.spawn(&process, component)?;
        let waited = tokio::select! {
            status = child.wait() => Err(status?.success()),
            outcome = self.does_its_job(component, (mode == Mode::Live).then_some(&blueprint)), if mode != Mode::Quick => Ok(outcome?),
            () = tokio::time::sleep(PATIENCE) => Ok(Some(format!("it was not ready after {} s", PATIENCE.as_secs()))),
        };
        let output = String::from_utf8_lossy(&std::fs::read(log)?).into_owned();
        let complaint = match waited {
            Ok(complaint) => complaint,
            Err(true) if mode == Mode::Quick => None,
            Err(_) if component == Component::Containerd => Some(containerd::reason(&complaint::extract(&output))),
            Err(_) => Some(complaint::extract(&output)).filter(|complaint| !complaint::is_only_about(complaint, STOP)),
        };
        if complaint.is_some() {
            child.kill().await?;
        }
        Ok(Heard { running: (complaint.is_none() && mode != Mode::Quick).then_some(child), complaint, output })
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
            2379 => (Authority::Etcd, keys.of_node(&self.blueprint.layout.0[0], "etcd/healthcheck-client").clone()),
            _ => (Authority::Cluster, keys.installer()?),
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
    async fn does_its_job(&self, component: Component, blueprint: Option<&Blueprint>) -> Result<Option<String>> {
        let (port, path) = match component {
            Component::Etcd => (2379, "/version"),
            Component::ApiServer => (paths::API_PORT, "/readyz"),
            // Its /healthz can pass just before a fatal error. No controller acts until all have started.
            Component::ControllerManager => (paths::API_PORT, objects::DEFAULT_ACCOUNT),
            Component::Scheduler => (10259, "/healthz"),
            Component::Containerd => {
                while !self.has_file(containerd::SOCKET) {
                    tokio::time::sleep(POLL).await;
                }
                tracing::debug!("containerd has loaded its CRI plugin");
                return Ok(None);
            }
            _ => bail!("{} is never run", component.name()),
        };
        let (client, began) = (self.client(port)?, Instant::now());
        while !client
            .get(format!("https://localhost{path}"))
            .send()
            .await
            .is_ok_and(|answer| answer.status().is_success())
        {
            tokio::time::sleep(POLL).await;
        }
        tracing::debug!("{} works after {:?}", component.name(), began.elapsed());
        match blueprint.filter(|_| component == Component::ApiServer) {
            Some(blueprint) => objects::dry_run(&client, blueprint).await,
            None => Ok(None),
        }
    }
}

/// What is added to a component's flags, so that it stops in time or finds its peers.
fn stage_directions(component: Component, mode: Mode) -> Vec<String> {
    let master = format!("--master=https://127.0.0.1:{}", paths::API_PORT);
    let directions: &[&str] = match (component, mode) {
        (Component::ControllerManager, Mode::Quick) => &["--secure-port=0", &format!("--kubeconfig={STOP}")],
        (Component::ControllerManager, _) => {
            &["--leader-elect=false", &master, "--authentication-kubeconfig=", "--authorization-kubeconfig="]
        }
        (Component::Scheduler, Mode::Quick) => &["--secure-port=0", &format!("--write-config-to={EFFECTIVE}")],
        (Component::Scheduler, _) => {
            &["--leader-elect=false", "--authentication-kubeconfig=", "--authorization-kubeconfig="]
        }
        // The lock comes after its checks, and before it touches the machine. The cgroups here are not the node's.
        (Component::Kubelet, _) => &["--fail-cgroupv1=false", &format!("--lock-file={STOP}")],
        (Component::KubeProxy, _) => &[&format!("--write-config-to={EFFECTIVE}")],
        (Component::Containerd, Mode::Quick) => &["config", "dump"],
        (Component::Etcd | Component::ApiServer | Component::Containerd, _) => &[],
    };
    directions.iter().map(ToString::to_string).collect()
}
