//! Filling in the defaults.

use indexmap::IndexMap;
use ipnet::Ipv4Net;
use seatrial_base::Version;
use seatrial_config::model::{self, ArtifactSource, FreeMap, MachineNetwork, Networking, Process};
use seatrial_config::{Document, Path, Secrets, resolve_path};
use seatrial_spec::versions::{NEWEST_PACKAGE, PACKAGES, UPSTREAM_DEFAULT};
use seatrial_spec::{
    ArtifactSettings, Class, Component, Driver, KubeconfigContext, Login, Machine, Platform, Pool, Settings, Spec,
    SshSettings, UserFile, merge, pruned_map,
};

use crate::Input;
use crate::addons::{self, storage};

const DEFAULT_MACHINE_NETWORK: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 0, 0, 0), 16);

/// Flags whose file holds credentials, whatever it looks like.
const SECRET_FILE_FLAGS: &[&str] =
    &["token-auth-file", "encryption-provider-config", "service-account-signing-key-file"];

/// A pool of the file, with its place.
pub(crate) struct PoolAt<'c> {
    pub pool: &'c model::Pool,
    pub path: Path,
    pub is_control_plane: bool,
}

impl<'c> PoolAt<'c> {
    pub fn name(&self) -> &str {
        self.pool.name.as_deref().unwrap_or(if self.is_control_plane { "master" } else { "worker" })
    }

    pub fn hosts(&self) -> impl Iterator<Item = (Path, &'c model::Host)> + use<'c> {
        let list = self.path.keys("platform.ssh.hosts");
        self.pool
            .platform
            .ssh
            .iter()
            .flat_map(|ssh| &ssh.hosts)
            .enumerate()
            .map(move |(at, host)| (list.index(at), host))
    }
}

impl Input {
    /// The keys under `platform`.
    pub(crate) fn platforms(&self) -> Vec<&'static str> {
        let model::Platform { local, ssh, gcp, ibmcloud, existing } = &self.config.platform;
        let set = [local.is_some(), ssh.is_some(), gcp.is_some(), ibmcloud.is_some(), existing.is_some()];
        ["local", "ssh", "gcp", "ibmcloud", "existing"].into_iter().zip(set).filter(|it| it.1).map(|it| it.0).collect()
    }

    /// The platform's key, unless there is none or more than one.
    pub fn platform(&self) -> Option<&'static str> {
        if let [only] = self.platforms()[..] { Some(only) } else { None }
    }

    pub fn source(&self) -> ArtifactSource {
        let runs_here = matches!(self.platform(), Some("local" | "existing") | None);
        let last_seen = self.options.locked_version.filter(|_| self.platform() == Some("existing"));
        let theirs = self.options.existing.map(|cluster| cluster.version).or(last_seen);
        let is_newer = theirs.is_some_and(|version| version.minor > NEWEST_PACKAGE.minor);
        let usual = if runs_here && !is_newer { ArtifactSource::Packages } else { ArtifactSource::Upstream };
        self.options.source.or(self.config.artifacts.source).unwrap_or(usual)
    }

    /// For someone else's cluster, the nearest release that the trial can run.
    pub fn version(&self) -> Version {
        if let Some(cluster) = self.options.existing {
            return match self.source() {
                ArtifactSource::Upstream => cluster.version.max(PACKAGES[0]),
                ArtifactSource::Packages => {
                    PACKAGES.into_iter().rfind(|it| it.minor <= cluster.version.minor).unwrap_or(PACKAGES[0])
                }
            };
        }
        self.options.release.or(self.config.kubernetes.version).or(self.options.locked_version).unwrap_or(
            match self.source() {
                ArtifactSource::Packages => NEWEST_PACKAGE,
                ArtifactSource::Upstream => UPSTREAM_DEFAULT,
            },
        )
    }

    /// In seconds. `None` if it cannot be read.
    pub(crate) fn certificate_validity(&self) -> Option<i64> {
        let Some(text) = &self.config.kubernetes.certificate_validity else { return Some(Spec::DEFAULT_VALIDITY) };
        let seconds = humantime::parse_duration(text).ok()?.as_secs().try_into().ok()?;
        (60..=1827 * 86_400).contains(&seconds).then_some(seconds)
    }

    pub(crate) fn pools(&self) -> Vec<PoolAt<'_>> {
        let control_plane =
            PoolAt { pool: &self.config.control_plane, path: Path::of("controlPlane"), is_control_plane: true };
        let compute = self.config.compute.iter().enumerate();
        let compute =
            compute.map(|(at, pool)| PoolAt { pool, path: Path::of("compute").index(at), is_control_plane: false });
        [control_plane].into_iter().chain(compute).collect()
    }

    /// The sections of the file that configure a component, the strongest first. `pool` counts from the control plane.
    pub fn sections_of(&self, component: Component, pool: usize) -> Vec<(Path, &Process, Option<&FreeMap>)> {
        let own = self.pools().into_iter().nth(pool).filter(|_| component == Component::Kubelet);
        let own = own.map(|at| (at.path.key("kubelet"), &at.pool.kubelet.process, Some(&at.pool.kubelet.config)));
        let (process, config) = component.section(&self.config.kubernetes);
        own.into_iter().chain([(component.path(), process, config)]).collect()
    }

    pub(crate) fn size(&self, pool: &PoolAt<'_>) -> usize {
        match self.platform() {
            Some("ssh") => pool.pool.platform.ssh.as_ref().map_or(0, |ssh| ssh.hosts.len()),
            Some("gcp" | "ibmcloud") => pool.pool.replicas.unwrap_or(3) as usize,
            Some("existing") => 0,
            _ => pool.pool.replicas.unwrap_or(1) as usize,
        }
    }

    pub(crate) fn machine_networks(&self) -> Vec<Ipv4Net> {
        match &self.config.networking.machine_network[..] {
            [] if self.platform() != Some("ssh") => vec![DEFAULT_MACHINE_NETWORK],
            written => written.iter().map(|network| network.cidr).collect(),
        }
    }
}

pub(crate) const MAX_MACHINES: usize = 10_000;

/// `is_out` names the values to leave at their defaults. `None` means that too little is left.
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
    let components = std::collections::BTreeMap::from(components);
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
    /// A value that stands or falls as a whole.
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
            "local" => Platform::Local { egress: written.local.as_ref()?.egress },
            "ssh" => {
                let ssh = written.ssh.as_ref()?;
                let with_port = |address: String| if address.contains(':') { address } else { address + ":6443" };
                Platform::Ssh(SshSettings {
                    private_key_file: file(&ssh.private_key_file),
                    known_hosts_file: file(&ssh.known_hosts_file),
                    api_address: self.kept("platform.ssh.apiAddress", &ssh.api_address).map(with_port),
                })
            }
            "gcp" | "ibmcloud" => {
                Platform::Cloud(self.input.cloud(storage.is_some_and(|class| class.driver == Driver::Local))?)
            }
            _ => {
                let existing = written.existing.as_ref()?;
                let file = file(&Some(existing.kubeconfig.clone()))?;
                Platform::Existing(KubeconfigContext { file, context: existing.context.clone() })
            }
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
        let hardware = self.input.hardware(at);
        let taints = at.pool.taints.iter().enumerate();
        let taints = taints.filter(|(index, _)| !self.document.has_doubts(&at.path.key("taints").index(*index)));
        Pool {
            name: at.name().into(),
            arch: at.pool.architecture.map(Into::into).or(hardware.as_ref().map(|_| self.input.cloud_arch())),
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
                // A flag that names a file which is left out would only be refused for that.
                _ => settings.args.retain(|_, values| !values.contains(&file.path)),
            }
        }
        settings
    }
}
