//! What one node's units are rendered from, and the steps that all components share.

use indexmap::IndexMap;
use seatrial_spec::{Component, Settings, Spec, managed, merge};
use serde_json::Value;

use crate::unit_file::UnitFile;
use crate::{Blueprint, Facts, File, Node, NodeUnit, Process, Role, paths};

/// The user's values for these flags are added to seatrial's, and do not replace them.
const ADDITIVE_FLAGS: &[&str] = &["enable-admission-plugins"];

pub(crate) struct Context<'a> {
    pub blueprint: &'a Blueprint,
    /// The blueprint's spec, or a copy of it with the secrets masked.
    pub spec: &'a Spec,
    pub node: &'a Node,
    pub facts: &'a Facts,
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

    /// Merges a component's fixed configuration, then `defaults`, then the user's configuration.
    pub(crate) fn config(&self, component: Component, defaults: &Value) -> Value {
        let mut config = managed::fixed_config(component).as_object().cloned().unwrap_or_default();
        if let Some(defaults) = defaults.as_object() {
            merge(&mut config, defaults);
        }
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

    /// Applies the user's flags, environment and files on top of a component's defaults.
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
        // Flags are sorted, so that reordering them in the file restarts nothing.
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
            // Only the API server calls other nodes. The rest list just their own, so that a new
            // node does not restart them.
            let nodes =
                self.blueprint.layout.0.iter().filter(|node| component == Component::ApiServer || *node == self.node);
            let outside = nodes
                .filter_map(|node| node.address.assigned())
                .filter(|address| !networks.iter().any(|network| network.contains(address)));
            let exempt: Vec<_> = (["localhost", "127.0.0.1", ".svc", ".cluster.local"].map(String::from).into_iter())
                .chain(networks.iter().map(ToString::to_string))
                .chain(outside.map(|address| address.to_string()))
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

/// Each unit has its own copy, so that it is rolled back with that unit alone.
fn trust_folder(component: Component) -> String {
    format!("{}/trust/{}", paths::CONFIG, component.name())
}

/// Builds `vec![("name", value), …]`, converting each value to a string.
macro_rules! flags {
    ($($name:literal: $value:expr),* $(,)?) => { vec![$(($name, $value.to_string())),*] };
}
pub(crate) use flags;
