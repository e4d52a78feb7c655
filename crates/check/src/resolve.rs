//! Turns a checked file into a [`Spec`] by filling in the defaults.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use seatrial_config::model::{
    self, CloudKind, FreeMap, MachineNetwork, NetworkType, Networking, PlatformKind, Process, Publish,
};
use seatrial_config::{Document, Path, PoolAt, Secrets, resolve_path};
use seatrial_spec::{
    ArtifactSettings, Class, Cloud, Component, Driver, KubeconfigContext, Login, Machine, Platform, Pool, Settings,
    Spec, SshSettings, UserFile, merge, pruned_map,
};

use crate::addons::{self, storage};
use crate::input::{Input, MAX_MACHINES};

/// The files that these flags name hold credentials, even if their content does not look secret.
const SECRET_FILE_FLAGS: &[&str] =
    &["token-auth-file", "encryption-provider-config", "service-account-signing-key-file"];

/// Values for which `is_out` is true keep their defaults. Returns `None` if too little is left to build a spec.
pub(crate) fn resolve(input: &Input, document: &Document, is_out: &dyn Fn(&Path) -> bool) -> Option<Spec> {
    let config = &input.config;
    let pools = input.pools();
    let too_many = pools.iter().map(|pool| input.size(pool)).sum::<usize>() > MAX_MACHINES;
    if too_many || ["kubernetes.version", "artifacts"].iter().any(|keys| document.has_doubts(&Path::of(keys))) {
        return None;
    }
    let resolver = Resolver { input, document, is_out };
    let storage = storage::resolve(input).filter(|_| !document.has_doubts(&Path::of("storage")));
    let platform = resolver.platform(storage.as_ref())?;
    let name = resolver.kept("metadata.name", &Some(config.metadata.name.clone())).unwrap_or_else(|| "cluster".into());
    let components = Component::ALL.map(|component| {
        let (process, free) = component.section(&config.kubernetes);
        (component, resolver.settings(&component.path(), process, free))
    });
    let components = BTreeMap::from(components);
    let balancer = if let Platform::Ssh(ssh) = &platform { ssh.api_address.as_deref() } else { None };
    let api_names =
        (resolver.kept("baseDomain", &config.base_domain).map(|domain| format!("api.{name}.{domain}")).into_iter())
            .chain(balancer.and_then(|address| address.rsplit_once(':')).map(|(host, _)| host.into()))
            .collect();
    let ssh_keys = resolver.kept("sshKey", &config.ssh_key).unwrap_or_default();
    let is_sound = |path: &Path| !document.is_in_doubt(path) && !is_out(path);
    let mut spec = Spec {
        storage,
        releases: Vec::new(),
        version: input.version(),
        certificate_validity: input.certificate_validity().unwrap_or(Spec::DEFAULT_VALIDITY),
        artifacts: ArtifactSettings {
            bundle: (config.artifacts.bundle.as_ref().filter(|_| !input.options.makes_bundle))
                .map(|file| resolve_path(&input.folder, file)),
            source: input.source(),
            mirror: config.artifacts.mirror.clone(),
            agent: config.artifacts.agent.as_ref().map(|file| resolve_path(&input.folder, file)),
        },
        networking: resolver.networking(),
        feature_gates: resolver.entries(&Path::of("kubernetes.featureGates"), &config.kubernetes.feature_gates),
        pools: pools.iter().map(|pool| resolver.pool(pool, &components[&Component::Kubelet])).collect(),
        ssh_keys: crate::rules::credentials::key_lines(&ssh_keys).map(Into::into).collect(),
        pull_secret: resolver.kept("pullSecret", &config.pull_secret),
        proxy: resolver.kept("proxy", &config.proxy),
        trust_bundle: resolver.kept("additionalTrustBundle", &config.additional_trust_bundle),
        image_sources: resolver.kept("imageDigestSources", &config.image_digest_sources),
        secrets: document.secrets.clone(),
        name,
        platform,
        api_names,
        components,
    };
    spec.releases = addons::releases(input, &spec, &is_sound);
    Some(spec)
}

struct Resolver<'a> {
    input: &'a Input,
    document: &'a Document,
    is_out: &'a dyn Fn(&Path) -> bool,
}

impl Resolver<'_> {
    /// Returns `value`, or its default if any part of it is in doubt or left out.
    fn kept<T: Clone + Default>(&self, keys: &str, value: &T) -> T {
        let path = Path::of(keys);
        if self.document.has_doubts(&path) || (self.is_out)(&path) { T::default() } else { value.clone() }
    }

    fn entries<T: Clone>(&self, path: &Path, map: &IndexMap<String, T>) -> IndexMap<String, T> {
        let is_kept = |key: &str| !(self.is_out)(&path.key(key)) && !self.document.has_doubts(&path.key(key));
        map.iter().filter(|(key, _)| is_kept(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn platform(&self, storage: Option<&Class>) -> Option<Platform> {
        let written = &self.input.config.platform;
        let file = |name: &Option<String>| std::path::absolute(resolve_path(&self.input.folder, name.as_ref()?)).ok();
        Some(match self.input.platform()? {
            PlatformKind::Local => Platform::Local { egress: written.local.as_ref()?.egress },
            PlatformKind::Ssh => {
                let ssh = written.ssh.as_ref()?;
                let with_port = |address: String| if address.contains(':') { address } else { address + ":6443" };
                Platform::Ssh(SshSettings {
                    private_key_file: file(&ssh.private_key_file),
                    known_hosts_file: file(&ssh.known_hosts_file),
                    api_address: self.kept("platform.ssh.apiAddress", &ssh.api_address).map(with_port),
                })
            }
            PlatformKind::Cloud(kind) => Platform::Cloud(self.cloud(kind, storage)?),
            PlatformKind::Existing => {
                let existing = written.existing.as_ref()?;
                let file = file(&Some(existing.kubeconfig.clone()))?;
                Platform::Existing(KubeconfigContext { file, context: existing.context.clone() })
            }
        })
    }

    fn cloud(&self, kind: CloudKind, storage: Option<&Class>) -> Option<Cloud> {
        let config = &self.input.config;
        let mut vendor = config.platform.cloud(kind)?;
        // Each pool has these defaults merged into its own settings.
        vendor.take_default_pool();
        let accounts: BTreeSet<_> =
            config.pools().iter().filter_map(|at| self.input.cloud_pool(at)?.service_account).collect();
        Some(Cloud {
            vendor,
            is_public: config.publish == Publish::External,
            is_routed: config.networking.network_type == NetworkType::Routed,
            arch: config.cloud_arch(),
            machine_network: self.input.machine_networks()[0],
            pod_networks: config.networking.cluster_network.iter().map(|network| network.cidr).collect(),
            lent_accounts: accounts.into_iter().collect(),
            has_node_volumes: storage.is_some_and(|class| class.driver == Driver::Local),
            cluster_id: Cloud::EXAMPLE_ID.into(),
        })
    }

    fn networking(&self) -> Networking {
        let machine_network = self.input.machine_networks().into_iter().map(|cidr| MachineNetwork { cidr }).collect();
        let written = Networking { machine_network, ..self.input.config.networking.clone() };
        self.kept("networking", &written)
    }

    fn pool(&self, at: &PoolAt<'_>, shared_kubelet: &Settings) -> Pool {
        let config = &self.input.config;
        let own = self.settings(&at.path.key("kubelet"), &at.pool.kubelet.process, Some(&at.pool.kubelet.config));
        let mut kubelet = shared_kubelet.clone();
        kubelet.args.extend(own.args);
        kubelet.env.extend(own.env);
        kubelet.files.retain(|shared| own.files.iter().all(|file| file.path != shared.path));
        kubelet.files.extend(own.files);
        merge(&mut kubelet.config, &own.config);

        let machines = if let Some(ssh) = &config.platform.ssh {
            let machine = |(path, host): (Path, &model::Host)| {
                let user = host.user.clone().or(ssh.user.clone());
                Machine {
                    name: host.name.clone(),
                    login: Some(Login { address: host.address.clone(), port: host.port, user }),
                    path,
                }
            };
            at.hosts().filter(|(path, _)| !self.document.has_doubts(path)).map(machine).collect()
        } else {
            let machine =
                |n| Machine { name: Some(format!("{}-{n}", at.name())), login: None, path: at.path.key("replicas") };
            (0..self.input.size(at)).map(machine).collect()
        };
        let hardware = self.input.cloud_pool(at).map(|pool| pool.hardware);
        let taints = at.pool.taints.iter().enumerate();
        let taints = taints.filter(|(index, _)| !self.document.has_doubts(&at.path.key("taints").index(*index)));
        Pool {
            name: at.name().into(),
            arch: at.pool.architecture.map(Into::into).or(hardware.as_ref().map(|_| config.cloud_arch())),
            max_unavailable: at.pool.max_unavailable.unwrap_or(1) as usize,
            hardware,
            labels: self.entries(&at.path.key("labels"), &at.pool.labels),
            taints: taints.map(|(_, taint)| taint.clone()).collect(),
            path: at.path.clone(),
            machines,
            kubelet,
        }
    }

    fn settings(&self, path: &Path, process: &Process, free: Option<&FreeMap>) -> Settings {
        let mut settings = Settings {
            args: self.entries(&path.key("args"), &process.args),
            env: self.entries(&path.key("env"), &process.env),
            config: free.map(|free| pruned_map(&path.key("config"), free, self.is_out)).unwrap_or_default(),
            files: Vec::new(),
        };
        for (index, file) in process.files.iter().enumerate() {
            let path = path.key("files").index(index);
            let inline =
                file.content.as_ref().map(|text| (text.as_bytes().into(), self.document.secrets.contains(text)));
            match inline.or(self.input.copies.get(&path).cloned()) {
                Some((content, is_private)) if !self.document.has_doubts(&path) && !(self.is_out)(&path) => {
                    let holds_credentials =
                        |flag: &&str| process.args.get(*flag).is_some_and(|it| it.contains(&file.path));
                    let looks_secret = std::str::from_utf8(&content).map_or(true, Secrets::looks_secret);
                    let secret = is_private || looks_secret || SECRET_FILE_FLAGS.iter().any(holds_credentials);
                    settings.files.push(UserFile { path: file.path.clone(), content, secret });
                }
                // The component would refuse a flag whose file is missing, so the flag is left out
                // together with its file.
                _ => settings.args.retain(|_, values| !values.contains(&file.path)),
            }
        }
        settings
    }
}
