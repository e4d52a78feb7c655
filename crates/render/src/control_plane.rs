//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler.

use indexmap::IndexMap;
use seatrial_base::Artifact;
use seatrial_base::Unit;
use seatrial_spec::{Component, Spec};
use serde_json::json;

use crate::context::{Context, Defaults, flags};
use crate::keys::Ca;
use crate::paths::{self, API_PORT, CA, CONFIG, pki};
use crate::unit_file::UnitFile;
use crate::{File, HealthCheck, NodeUnit, yaml};

const SHIELDED: &str = "OOMScoreAdjust=-997";
/// The issuer of ServiceAccount tokens.
pub const DEFAULT_ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

/// The environment that tells a new etcd member who the others are. `members` holds `(name, peer URL)`.
pub fn etcd_membership(members: &[(String, String)], is_bootstrap: bool) -> IndexMap<String, String> {
    let members: Vec<_> = members.iter().map(|(name, url)| format!("{name}={url}")).collect();
    IndexMap::from([
        ("ETCD_INITIAL_CLUSTER".into(), members.join(",")),
        ("ETCD_INITIAL_CLUSTER_STATE".into(), if is_bootstrap { "new" } else { "existing" }.into()),
    ])
}

impl Context<'_> {
    pub(crate) fn etcd(&self) -> NodeUnit {
        let client_url = format!("https://{}:2379", self.node.address);
        let authority = pki("etcd/ca.crt");
        let mut files = vec![File::certificate(&authority, &self.blueprint.keys.authority(Ca::Etcd).certificate)];
        files.extend(["etcd/server", "etcd/peer", "etcd/healthcheck-client"].iter().flat_map(|name| self.pair(name)));
        let flags = flags! {
            "name": self.node.name,
            "data-dir": paths::ETCD_DATA,
            "listen-client-urls": format!("https://127.0.0.1:2379,{client_url}"),
            "advertise-client-urls": client_url,
            "listen-peer-urls": self.node.etcd_peer_url(),
            "initial-advertise-peer-urls": self.node.etcd_peer_url(),
            "cert-file": pki("etcd/server.crt"),
            "key-file": pki("etcd/server.key"),
            "trusted-ca-file": authority,
            "client-cert-auth": true,
            "peer-cert-file": pki("etcd/peer.crt"),
            "peer-key-file": pki("etcd/peer.key"),
            "peer-trusted-ca-file": authority,
            "peer-client-cert-auth": true,
        };
        // etcd answers clients only once it is part of a quorum. Unlike /health, this also works on a learner.
        let url = "https://127.0.0.1:2379/version".into();
        let service = NodeUnit {
            files,
            artifacts: vec![(Artifact::Etcdctl, paths::program(Artifact::Etcdctl))],
            probe: Some(HealthCheck::Get {
                url,
                authority: Some(authority),
                identity: Some(pki("etcd/healthcheck-client")),
            }),
            // A single member only needs its port open, so the API server starts during the election. With several
            // members that is not enough, since the API server would not wait long enough for the peers.
            first_probe: (self.blueprint.layout.control_planes().count() == 1).then_some(HealthCheck::Port(2379)),
            ..NodeUnit::new(Unit::Etcd)
        };
        // Without its data, etcd would bootstrap a new cluster, or come back as a member that has forgotten its votes.
        let (joining, wal) = (paths::ETCD_JOINING, paths::ETCD_WAL);
        let require_data = format!(
            "ExecStartPre=/bin/sh -c 'test -e {joining} || find {wal} -name \"*.wal\" -size +0 2>/dev/null | grep -q . || \
             {{ echo \"etcd has lost its data, and is not started; run seatrial apply\"; exit 1; }}'"
        );
        // On stop, etcd waits seven seconds for watches that never end, and serves nobody meanwhile. It is killed after
        // one second instead, which its write-ahead log survives.
        let lines = [
            SHIELDED,
            "TimeoutStopSec=1",
            "SuccessExitStatus=SIGKILL",
            &format!("EnvironmentFile={}", paths::ETCD_MEMBERSHIP),
            &require_data,
        ];
        let unit = UnitFile { description: "etcd, the cluster's database", lines: &lines, ..UnitFile::default() };
        self.component(Component::Etcd, Defaults { service, flags, unit, env: Vec::new() })
    }

    pub(crate) fn api_server(&self) -> NodeUnit {
        let keys = &self.blueprint.keys;
        let mut files = vec![
            File::certificate(&pki("front-proxy-ca.crt"), &keys.authority(Ca::FrontProxy).certificate),
            File::secret(&pki("sa.key"), &keys.service_account_key),
            File::certificate(&pki("sa.pub"), &keys.service_account_public_key),
        ];
        let pairs = ["apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client"];
        files.extend(pairs.iter().flat_map(|name| self.pair(name)));
        let mut flags = flags! {
            "advertise-address": self.node.address,
            "secure-port": API_PORT,
            "service-cluster-ip-range": self.spec.service_network(),
            // Each API server uses only its local etcd member, so a lost host stalls no other API server.
            "etcd-servers": "https://127.0.0.1:2379",
            "etcd-cafile": pki("etcd/ca.crt"),
            "etcd-certfile": pki("apiserver-etcd-client.crt"),
            "etcd-keyfile": pki("apiserver-etcd-client.key"),
            "tls-cert-file": pki("apiserver.crt"),
            "tls-private-key-file": pki("apiserver.key"),
            "client-ca-file": CA,
            "enable-admission-plugins": "NodeRestriction",
            "allow-privileged": true,
            "profiling": false,
            "kubelet-client-certificate": pki("apiserver-kubelet-client.crt"),
            "kubelet-client-key": pki("apiserver-kubelet-client.key"),
            "kubelet-certificate-authority": CA,
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": DEFAULT_ISSUER,
            // This is the public key, because the API server cannot read a PKCS#8 EC private key from this flag.
            "service-account-key-file": pki("sa.pub"),
            "service-account-signing-key-file": pki("sa.key"),
            "requestheader-client-ca-file": pki("front-proxy-ca.crt"),
            "requestheader-allowed-names": "front-proxy-client",
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            "proxy-client-cert-file": pki("front-proxy-client.crt"),
            "proxy-client-key-file": pki("front-proxy-client.key"),
            // Otherwise open watches hold up a restart for a minute.
            "shutdown-watch-termination-grace-period": "2s",
        };
        flags.extend(self.spec.cloud().into_iter().flat_map(|_| flags! {"enable-bootstrap-token-auth": true}));
        let args = &self.settings(Component::ApiServer).args;
        if !args.contains_key("authorization-config") {
            flags.extend(flags! {"authorization-mode": "Node,RBAC"});
        }
        if !args.contains_key("encryption-provider-config") {
            let file = self.encryption();
            flags.extend(flags! {"encryption-provider-config": file.path});
            files.push(file);
        }
        let gates = self.anonymous_access(&mut flags, &mut files);
        flags.extend(self.feature_gate_flag(gates));

        let url = format!("https://127.0.0.1:{API_PORT}/readyz");
        let probe =
            Some(HealthCheck::Get { url, authority: Some(CA.into()), identity: Some(pki("apiserver-kubelet-client")) });
        let service = NodeUnit {
            files,
            probe,
            after: vec![Unit::Agent, Unit::Etcd],
            stands_on: Some(Unit::Etcd),
            ..NodeUnit::new(Unit::ApiServer)
        };
        let unit = UnitFile { description: "The Kubernetes API server", lines: &[SHIELDED], ..UnitFile::default() };
        self.component(Component::ApiServer, Defaults { service, flags, unit, env: Vec::new() })
    }

    fn encryption(&self) -> File {
        let secret = &self.blueprint.keys.encryption_key;
        let config = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": [{"name": "key1", "secret": secret}]}}]}],
        });
        File::secret(&format!("{CONFIG}/encryption.yaml"), yaml(&config))
    }

    pub(crate) fn controller_manager(&self) -> NodeUnit {
        let component = Component::ControllerManager;
        let mut defaults = self.api_client(component, "controller-manager", 10257);
        defaults.service.files.push(File::secret(&pki("ca.key"), &self.blueprint.keys.authority(Ca::Cluster).key));
        defaults.flags.extend(flags! {
            "kubeconfig": "/etc/kubernetes/controller-manager.conf",
            "cluster-name": self.spec.name,
            "profiling": false,
            "use-service-account-credentials": true,
            "service-account-private-key-file": pki("sa.key"),
            "root-ca-file": CA,
            "cluster-signing-cert-file": CA,
            "cluster-signing-key-file": pki("ca.key"),
            "flex-volume-plugin-dir": crate::worker::VOLUME_PLUGINS,
            // At the default 20 requests a second, nodes stay tainted for four seconds while the controllers start. API
            // Priority and Fairness still limits the load on the API server.
            "kube-api-qps": 200,
            "kube-api-burst": 400,
        });
        // This flag sets the lifetime of the certificates that kubelets renew themselves. It is at least an hour, since
        // a kubelet renews minutes ahead.
        let validity = Some(self.spec.certificate_validity).filter(|seconds| *seconds != Spec::DEFAULT_VALIDITY);
        defaults.flags.extend(validity.map(|seconds| ("cluster-signing-duration", format!("{}s", seconds.max(3600)))));
        defaults.unit.description = "The Kubernetes controller manager";
        self.component(component, defaults)
    }

    pub(crate) fn scheduler(&self) -> NodeUnit {
        let mut defaults = self.api_client(Component::Scheduler, "scheduler", 10259);
        let config = self.config(Component::Scheduler, &json!({"enableProfiling": false}));
        let file = File::private(&format!("{CONFIG}/kube-scheduler.yaml"), yaml(&config));
        defaults.flags.extend(flags! {"config": file.path});
        defaults.service.files.push(file);
        defaults.unit.description = "The Kubernetes scheduler";
        self.component(Component::Scheduler, defaults)
    }

    /// What the controller manager and the scheduler have in common.
    fn api_client(&self, component: Component, identity: &str, port: u16) -> Defaults<'static> {
        let [kubeconfig, own_certificate, own_key] =
            self.kubeconfig(&format!("/etc/kubernetes/{identity}.conf"), &format!("seatrial/{identity}"));
        let [certificate, key] = self.pair(component.name());
        let mut flags = flags! {
            "authentication-kubeconfig": kubeconfig.path,
            "authorization-kubeconfig": kubeconfig.path,
            "bind-address": "127.0.0.1",
            "tls-cert-file": certificate.path,
            "tls-private-key-file": key.path,
        };
        flags.extend(self.feature_gate_flag(&[]));
        let service = NodeUnit {
            files: vec![kubeconfig, own_certificate, own_key, certificate, key],
            after: vec![Unit::ApiServer],
            needs_api: true,
            probe: Some(HealthCheck::Get {
                url: format!("https://127.0.0.1:{port}/healthz"),
                authority: Some(CA.into()),
                identity: None,
            }),
            ..NodeUnit::new(component.unit())
        };
        Defaults { service, flags, unit: UnitFile { lines: &[SHIELDED], ..UnitFile::default() }, env: Vec::new() }
    }

    fn feature_gate_flag(&self, own: &[&str]) -> Option<(&'static str, String)> {
        let gates: Vec<_> = self.feature_gates(own).iter().map(|(gate, on)| format!("{gate}={on}")).collect();
        (!gates.is_empty()).then(|| ("feature-gates", gates.join(",")))
    }
}
