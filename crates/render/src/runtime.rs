//! containerd, its registries, the CNI plugins and the bundled images.

use std::collections::BTreeMap;

use seatrial_base::Artifact;
use seatrial_base::Unit;
use seatrial_config::model::{NetworkType, SourcePolicy};
use seatrial_spec::{Component, logins, split_repository};
use serde_json::{Map, Value, json};

use crate::context::{Context, Defaults, flags};
use crate::unit_file::UnitFile;
use crate::{File, HealthCheck, NodeUnit, paths};

const PLUGINS: &str = "/opt/cni/bin";
const REGISTRIES: &str = "/etc/seatrial/registries";

impl Context<'_> {
    pub(crate) fn cni(&self) -> NodeUnit {
        let plugins = [Artifact::CniBridge, Artifact::CniHostLocal, Artifact::CniLoopback, Artifact::CniPortmap];
        let network = json!({
            "cniVersion": "1.0.0",
            "name": "seatrial",
            "plugins": [
                {
                    "type": "bridge",
                    "bridge": "cni0",
                    "isGateway": true,
                    "hairpinMode": true,
                    "mtu": self.spec.networking.cluster_network_mtu.unwrap_or(self.facts.mtu),
                    "ipam": {
                        "type": "host-local",
                        // A reboot stops every pod, so the allocations are kept under `/run`, which a reboot clears.
                        "dataDir": "/run/cni/networks",
                        "ranges": [[{"subnet": self.node.pod_subnet}]],
                        "routes": [{"dst": "0.0.0.0/0"}],
                    },
                },
                {"type": "portmap", "capabilities": {"portMappings": true}},
            ],
        });
        let is_routed = self.spec.networking.network_type == NetworkType::Routed;
        // Cilium and Calico install their own copies of the plugins, which would overwrite ours.
        let by_chart = matches!(self.spec.networking.network_type, NetworkType::Cilium | NetworkType::Calico);
        let plugins = plugins.into_iter().filter(|_| !by_chart);
        NodeUnit {
            files: Vec::from_iter(
                is_routed.then(|| File::public("/etc/cni/net.d/10-seatrial.conflist", format!("{network:#}\n"))),
            ),
            artifacts: plugins.map(|plugin| (plugin, format!("{PLUGINS}/{}", plugin.file_name()))).collect(),
            ..NodeUnit::new(Unit::Cni)
        }
    }

    pub(crate) fn containerd(&self) -> NodeUnit {
        let mut cri = json!({
            "sandbox_image": Artifact::PauseImage.image_name(),
            "restrict_oom_score_adj": !self.facts.can_lower_oom_score,
            "cni": {"bin_dir": PLUGINS},
            "registry": {"config_path": REGISTRIES},
            "containerd": {"runtimes": {"runc": {
                "runtime_type": "io.containerd.runc.v2",
                "options": {"SystemdCgroup": true, "BinaryName": paths::program(Artifact::Runc)},
            }}},
        });
        if self.facts.container {
            // AppArmor profiles are loaded into the host's kernel, which a container must not change.
            cri["disable_apparmor"] = true.into();
        }
        let config = |mirror_logins: Map<String, Value>| {
            let mut cri = cri.clone();
            if !mirror_logins.is_empty() {
                cri["registry"]["configs"] = mirror_logins.into();
            }
            let plugins = json!({"io.containerd.grpc.v1.cri": cri, "io.containerd.internal.v1.opt": {"path": "/var/lib/containerd/opt"}});
            to_toml(&self.config(Component::Containerd, &json!({"plugins": plugins})))
        };
        let file = File {
            shown: Some(config(self.mirror_logins(|_| seatrial_config::HIDDEN))),
            ..File::secret("/etc/containerd/config.toml", config(self.mirror_logins(|part| part)))
        };
        let flags = flags! {"config": file.path};
        let mut artifacts: Vec<_> =
            [Artifact::ContainerdShim, Artifact::Ctr, Artifact::Runc].map(|it| (it, paths::program(it))).into();
        artifacts
            .push((Artifact::Libseccomp, format!("{}/{}", Artifact::LIBRARY_FOLDER, Artifact::Libseccomp.file_name())));
        let files = self.with_toolkit_edits(file).into_iter().chain(self.registry_hosts()).collect();
        let service = NodeUnit {
            files,
            artifacts,
            after: vec![Unit::Cni],
            probe: Some(HealthCheck::Runtime),
            ..NodeUnit::new(Unit::Containerd)
        };
        let env =
            flags! {"PATH": format!("{}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", paths::BIN)};
        // `KillMode=process` stops only the daemon, so containers keep running through a restart.
        let lines = ["Type=notify", "Delegate=yes", "KillMode=process", "TasksMax=infinity", "OOMScoreAdjust=-999"];
        let unit = UnitFile { description: "containerd, the container runtime", lines: &lines, ..UnitFile::default() };
        self.component(Component::Containerd, Defaults { service, flags, env, unit })
    }

    /// The kubelet passes only the login of an image's own registry, so mirror logins go into containerd's file.
    fn mirror_logins(&self, show: impl Fn(&str) -> &str) -> Map<String, Value> {
        let mirrors: Vec<_> =
            self.spec.image_sources.iter().flat_map(|it| &it.mirrors).map(|it| split_repository(it).0).collect();
        let entry = |(registry, login): (String, String)| {
            let host = split_repository(registry.trim_start_matches("https://")).0;
            let (user, password) = login.split_once(':')?;
            mirrors
                .contains(&host)
                .then(|| (host.into(), json!({"auth": {"username": show(user), "password": show(password)}})))
        };
        self.spec.pull_secret.as_ref().map(logins).unwrap_or_default().into_iter().filter_map(entry).collect()
    }

    /// A `hosts.toml` per mirrored registry. A mirror may `pull` but not `resolve`, so tags never come from it.
    fn registry_hosts(&self) -> Vec<File> {
        let mut registries: BTreeMap<&str, Value> = BTreeMap::new();
        for entry in &self.spec.image_sources {
            let (registry, repository) = split_repository(&entry.source);
            let hosts = registries.entry(registry).or_insert_with(|| json!({}));
            if entry.source_policy == SourcePolicy::Never {
                hosts["capabilities"] = json!(["resolve"]);
            }
            for mirror in &entry.mirrors {
                let (host, path) = split_repository(mirror);
                let prefix = path.strip_suffix(repository).unwrap_or(path).trim_end_matches('/');
                let url = format!("https://{host}/v2/{prefix}");
                hosts["host"][url.trim_end_matches('/')] = json!({"capabilities": ["pull"], "override_path": true});
            }
        }
        let file = |(registry, hosts)| File {
            live: true,
            ..File::public(&format!("{REGISTRIES}/{registry}/hosts.toml"), to_toml(&hosts))
        };
        registries.into_iter().map(file).collect()
    }
}

/// Returns the unit that imports the bundled images. It runs at each boot, in case containerd's store was lost.
pub(crate) fn images() -> NodeUnit {
    let service = NodeUnit {
        artifacts: Artifact::IMAGES.map(|image| (image, format!("{}/{}", paths::IMAGES, image.file_name()))).into(),
        after: vec![Unit::Agent, Unit::Containerd],
        ..NodeUnit::new(Unit::Images)
    };
    let unit =
        UnitFile { description: "The images that the cluster needs no registry for", one_shot: true, lines: &[] };
    service.running(crate::agent::agent_process(&["import-images"]), &unit)
}

fn to_toml(value: &Value) -> String {
    toml::to_string(value).expect("`check` refuses what TOML cannot hold, and no `allow` overrules that")
}
