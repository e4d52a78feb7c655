//! A service: the files, programs and unit that are installed, restarted and rolled back together.

use std::sync::Arc;

use indexmap::IndexMap;
use seatrial_base::Artifact;
use seatrial_base::Unit;
use seatrial_spec::{Component, Settings, managed, merge};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::unit::{self, UnitFile};
use crate::{Context, Role, paths};

/// Flags whose values the user adds to, not replaces.
const ADDITIVE_FLAGS: &[&str] = &["enable-admission-plugins"];

#[derive(Clone, Debug)]
pub struct NodeUnit {
    pub name: Unit,
    pub files: Vec<File>,
    /// Each artifact, and its path.
    pub artifacts: Vec<(Artifact, String)>,
    /// The services of the same node that must be installed first.
    pub after: Vec<Unit>,
    /// It can only become healthy once the API answers.
    pub needs_api: bool,
    /// What its unit runs.
    pub process: Option<Process>,
    pub probe: Option<Probe>,
    /// What is enough at its first start, as the next service then waits for the rest.
    pub first_probe: Option<Probe>,
    /// A unit whose end is the reason if this one does not come up.
    pub stands_on: Option<Unit>,
}

#[derive(Clone, Debug)]
pub struct File {
    pub path: String,
    pub content: Arc<[u8]>,
    pub mode: u32,
    /// The content as it may be shown.
    pub shown: Option<String>,
    /// The service reads it again by itself, so a change needs no restart.
    pub live: bool,
    /// Of a certificate or its key: what is compared in place of the content, which the node renews.
    pub identity: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub program: String,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
}

/// How to tell that a service is healthy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Probe {
    /// Something listens on this port of the loopback.
    Port(u16),
    /// containerd serves the CRI and, once the images are on the node, runs a pod sandbox.
    Runtime,
    /// The URL answers 200. `authority` is a PEM file; `identity` is the stem of a `.crt` and a `.key`.
    Get { url: String, authority: Option<String>, identity: Option<String> },
}

impl File {
    pub(crate) fn public(path: &str, text: impl Into<String>) -> Self {
        Self { mode: 0o644, ..Self::private(path, text) }
    }

    /// Only root may read it on the node, as it may hold the user's secrets. It is shown with them masked.
    pub(crate) fn private(path: &str, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { shown: Some(text.clone()), ..Self::secret(path, text) }
    }

    pub(crate) fn secret(path: &str, text: impl AsRef<[u8]>) -> Self {
        Self { path: path.into(), content: text.as_ref().into(), mode: 0o600, shown: None, live: false, identity: None }
    }

    /// No secret, but nothing to read either.
    pub(crate) fn certificate(path: &str, pem: &str) -> Self {
        Self { mode: 0o644, ..Self::secret(path, pem) }
    }
}

impl NodeUnit {
    pub(crate) fn new(name: Unit) -> Self {
        Self {
            name,
            files: Vec::new(),
            artifacts: Vec::new(),
            after: Vec::new(),
            needs_api: false,
            process: None,
            probe: None,
            first_probe: None,
            stands_on: None,
        }
    }

    /// Adds the unit that runs `process`, and its environment.
    pub(crate) fn running(mut self, process: Process, unit: &UnitFile<'_>) -> Self {
        let environment = (!process.env.is_empty()).then(|| format!("{}/{}.env", paths::CONFIG, self.name));
        self.files.extend(environment.iter().map(|path| File::private(path, unit::environment(&process.env))));
        self.files.push(File::public(
            &paths::unit(self.name.name()),
            unit.render(&process, &self.after, environment.as_deref()),
        ));
        Self { process: Some(process), ..self }
    }
}

/// A component as seatrial would run it, before the user's settings.
pub(crate) struct Defaults<'u> {
    pub service: NodeUnit,
    pub flags: Vec<(&'static str, String)>,
    pub env: Vec<(&'static str, String)>,
    pub unit: UnitFile<'u>,
}

impl Context<'_> {
    pub(crate) fn settings(&self, component: Component) -> &Settings {
        if component == Component::Kubelet {
            &self.node.pool_in(self.spec).kubelet
        } else {
            &self.spec.components[&component]
        }
    }

    /// A component's configuration: what is fixed, then `defaults`, then the user's.
    pub(crate) fn config(&self, component: Component, defaults: &Value) -> Value {
        let mut config = managed::fixed_config(component).as_object().cloned().unwrap_or_default();
        defaults.as_object().inspect(|defaults| merge(&mut config, defaults));
        merge(&mut config, &self.settings(component).config);
        config.into()
    }

    /// A certificate and its key under `/etc/kubernetes/pki`.
    pub(crate) fn pair(&self, name: &str) -> [File; 2] {
        let (pair, stem) = (self.blueprint.keys.of_node(self.node, name), paths::pki(name));
        let identity = Some(self.blueprint.keys.identity(self.node, name, self.spec.certificate_validity));
        [File::certificate(&format!("{stem}.crt"), &pair.certificate), File::secret(&format!("{stem}.key"), &pair.key)]
            .map(|file| File { live: true, identity: identity.clone(), ..file })
    }

    /// The user's gates, and those that seatrial's own defaults need.
    pub(crate) fn feature_gates(&self, own: &[&str]) -> IndexMap<String, bool> {
        own.iter().map(|gate| ((*gate).into(), true)).chain(self.spec.feature_gates.clone()).collect()
    }

    /// Lays the user's flags, environment and files over a component's defaults.
    pub(crate) fn component(&self, component: Component, defaults: Defaults<'_>) -> NodeUnit {
        let Defaults { mut service, flags, env, unit } = defaults;
        let settings = self.settings(component);
        let mut flags: IndexMap<&str, Vec<String>> =
            flags.into_iter().map(|(name, value)| (name, vec![value])).collect();
        for (name, values) in settings.args.iter().filter(|(name, _)| !self.is_replaced_flag(component, name)) {
            let ours = flags.entry(name).or_default();
            if !ADDITIVE_FLAGS.contains(&name.as_str()) {
                ours.clear();
            }
            ours.extend(values.iter().cloned());
        }
        // The order in which the user wrote them must not restart anything.
        flags.sort_keys();
        let args = flags.iter().flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}")));
        let mut env: IndexMap<_, _> =
            env.into_iter().chain(self.outside_access(component)).map(|(name, value)| (name.into(), value)).collect();
        env.extend(settings.env.clone());
        env.sort_keys();

        let program = paths::program(component.program());
        service.artifacts.insert(0, (component.program(), program.clone()));
        service.files.extend(self.trust_bundle(component));
        service.files.extend(settings.files.iter().map(|file| File {
            shown: (!file.secret).then(|| String::from_utf8_lossy(&file.content).into()),
            ..File::secret(&file.path, &file.content)
        }));
        service.running(Process { program, args: args.collect(), env }, &unit)
    }

    fn trust_bundle(&self, component: Component) -> Option<File> {
        let pem = self.spec.trust_bundle.as_ref().filter(|_| reaches_outside(component))?;
        Some(File::certificate(&format!("{}/bundle.pem", trust_folder(component)), pem))
    }

    /// The environment for the proxy and the trust bundle. The host's own settings stay as they are.
    pub(crate) fn outside_access(&self, component: Component) -> Vec<(&'static str, String)> {
        let mut env = Vec::new();
        if !reaches_outside(component) {
            return env;
        }
        if self.spec.trust_bundle.is_some() {
            env.push(("SSL_CERT_DIR", format!("{}:/etc/ssl/certs:/etc/pki/tls/certs", trust_folder(component))));
        }
        if let Some(proxy) = &self.spec.proxy {
            env.extend(proxy.http_proxy.clone().map(|url| ("HTTP_PROXY", url)));
            env.extend(proxy.https_proxy.clone().map(|url| ("HTTPS_PROXY", url)));
            let machines = self.spec.networking.machine_network.iter().map(|network| network.cidr);
            let networks: Vec<_> =
                machines.chain(self.spec.pod_networks()).chain([self.spec.service_network()]).collect();
            // Only the API server calls other nodes, so only it restarts when one is added outside the machine network.
            let nodes =
                self.blueprint.layout.0.iter().filter(|node| component == Component::ApiServer || *node == self.node);
            let strays =
                nodes.map(|node| node.address).filter(|address| !networks.iter().any(|it| it.contains(address)));
            let exempt: Vec<_> = (["localhost", "127.0.0.1", ".svc", ".cluster.local"].map(String::from).into_iter())
                .chain(networks.iter().map(ToString::to_string))
                .chain(strays.map(|address| address.to_string()))
                .chain(
                    self.spec
                        .api_names
                        .iter()
                        .filter(|_| self.node.role == Role::ControlPlane || self.spec.cloud().is_none())
                        .cloned(),
                )
                .chain(self.spec.cloud().map(|_| paths::METADATA_ADDRESS.into()))
                .chain(proxy.no_proxy.iter().flat_map(|list| list.split(',')).map(|entry| entry.trim().into()))
                .collect();
            env.push(("NO_PROXY", exempt.join(",")));
        }
        env
    }
}

fn reaches_outside(component: Component) -> bool {
    !matches!(component, Component::Etcd | Component::KubeProxy)
}

/// Each service has its own copy, so that it is rolled back with that service alone.
fn trust_folder(component: Component) -> String {
    format!("{}/trust/{}", paths::CONFIG, component.name())
}

/// `[("name", value), …]` with each value made text.
macro_rules! flags {
    ($($name:literal: $value:expr),* $(,)?) => { vec![$(($name, $value.to_string())),*] };
}
pub(crate) use flags;
