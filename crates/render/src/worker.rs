//! The kubelet and kube-proxy.

use seatrial_base::Unit;
use seatrial_spec::Component;
use serde_json::{Value, json};

use crate::context::{Context, Defaults, flags};
use crate::unit_file::UnitFile;
use crate::{File, HealthCheck, NodeUnit, STARTUP_TAINT, paths, yaml};

/// The default folder is under `/usr`, which seatrial must not write to.
pub(crate) const VOLUME_PLUGINS: &str = "/var/lib/kubelet/volume-plugins";

impl Context<'_> {
    pub(crate) fn kubelet(&self) -> NodeUnit {
        let kubeconfig = paths::KUBELET_KUBECONFIG;
        let mut files = Vec::from(self.kubeconfig(kubeconfig, "kubelet-client"));
        let resolv_conf = self.facts.resolv_conf.clone().unwrap_or_else(|| {
            // CoreDNS needs an upstream server, and a loopback address would make it forward to itself.
            let path = format!("{}/resolv.conf", paths::CONFIG);
            files.push(File::public(&path, format!("nameserver {}\n", self.node.address)));
            path
        });
        let mut config = json!({
            "clusterDNS": [self.spec.dns_address()],
            "resolvConf": resolv_conf,
            "volumePluginDir": VOLUME_PLUGINS,
            "registerWithTaints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}],
            // These are the kubelet's defaults. They are written out so that setting one does not drop the others.
            "evictionHard": {
                "memory.available": "100Mi",
                "nodefs.available": "10%",
                "nodefs.inodesFree": "5%",
                "imagefs.available": "15%",
                "imagefs.inodesFree": "5%",
            },
        });
        if self.facts.container {
            // A container sees its host's disk and swap, which evicting pods here would not free.
            config["failSwapOn"] = false.into();
            config["imageGCHighThresholdPercent"] = 100.into();
            config["evictionHard"] =
                json!({"memory.available": "100Mi", "nodefs.available": "0%", "imagefs.available": "0%"});
        }
        if self.facts.cgroup_v1 && self.spec.version.minor >= 35 {
            config["failCgroupV1"] = false.into();
        }
        let config =
            File::private("/var/lib/kubelet/config.yaml", yaml(&self.gated_config(Component::Kubelet, config)));

        let flags = flags! {
            "config": config.path,
            "kubeconfig": kubeconfig,
            "hostname-override": self.node.name,
            "node-ip": self.node.address,
        };
        files.push(config);
        files.extend(
            self.spec.pull_secret.iter().map(|json| File::secret("/var/lib/kubelet/config.json", json.expose())),
        );
        let service = NodeUnit {
            files,
            after: vec![Unit::Containerd, Unit::Images],
            ..node_service(Unit::Kubelet, "http://127.0.0.1:10248/healthz")
        };
        let unit = UnitFile { description: "The Kubernetes node agent", ..UnitFile::default() };
        self.component(Component::Kubelet, Defaults { service, flags, unit, env: Vec::new() })
    }

    pub(crate) fn kube_proxy(&self) -> NodeUnit {
        let mut config = json!({"hostnameOverride": self.node.name, "bindAddress": self.node.address});
        match self.spec.pod_networks()[..] {
            [only] => config["clusterCIDR"] = only.to_string().into(),
            // `clusterCIDR` takes one range per family.
            _ => config["detectLocalMode"] = "NodeCIDR".into(),
        }
        if self.facts.container {
            // The conntrack table's size applies to the host's whole kernel, so a container must not set it.
            config["conntrack"] = json!({"maxPerCore": 0});
        }
        let config = yaml(&self.gated_config(Component::KubeProxy, config));
        let config = File::private(&format!("{}/kube-proxy.yaml", paths::CONFIG), config);
        let flags = flags! {"config": config.path};
        let files =
            [&[config][..], &self.kubeconfig("/etc/kubernetes/kube-proxy.conf", "seatrial/kube-proxy")].concat();
        let service = NodeUnit {
            files,
            after: vec![Unit::Agent],
            ..node_service(Unit::KubeProxy, "http://127.0.0.1:10256/livez")
        };
        let unit = UnitFile { description: "The Kubernetes Service proxy", ..UnitFile::default() };
        self.component(Component::KubeProxy, Defaults { service, flags, unit, env: Vec::new() })
    }

    fn gated_config(&self, component: Component, mut defaults: Value) -> Value {
        if !self.spec.feature_gates.is_empty() {
            defaults["featureGates"] = json!(self.feature_gates(&[]));
        }
        self.config(component, &defaults)
    }
}

fn node_service(unit: Unit, health: &str) -> NodeUnit {
    let url = health.into();
    NodeUnit {
        needs_api: true,
        probe: Some(HealthCheck::Get { url, authority: None, identity: None }),
        ..NodeUnit::new(unit)
    }
}
