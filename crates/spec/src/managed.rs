//! The flags, keys and paths that seatrial must control, and where the user sets such things instead.

use serde_json::Value;

use crate::Component;

const CERTIFICATES: &str = "remove it: seatrial issues and wires the cluster's certificates";
const WIRING: &str = "remove it: seatrial connects the components and checks their health through it";
const SERVICES: &str = "set `networking.serviceNetwork` instead";
const PODS: &str = "set `networking.clusterNetwork` and its `hostPrefix` instead";
const GATES: &str = "set the gate under `kubernetes.featureGates` instead";
const CONFIG: &str = "write the settings under `config`, or name a file with `configFile`";
const NAMES: &str = "name the pool or the host instead; `networking.machineNetwork` picks its address";
const LABELS: &str = "set the pool's `labels` and `taints` instead";
const SAFETY: &str = "remove it: seatrial keeps this protection on";
const DISKS: &str = "remove it, and mount your disk at the usual place";

/// Each row has space-separated names, in which a final `*` matches any ending, and the help for them.
type Rows = &'static [(&'static str, &'static str)];

fn flags(component: Component) -> Rows {
    match component {
        Component::Etcd => &[
            ("name initial-* advertise-client-urls listen-client-urls listen-peer-urls discovery*", WIRING),
            ("force-new-cluster proxy", WIRING),
            ("cert-file key-file trusted-ca-file peer-cert-file peer-key-file peer-trusted-ca-file", CERTIFICATES),
            ("client-cert-auth peer-client-cert-auth auto-tls peer-auto-tls", SAFETY),
            ("data-dir wal-dir", DISKS),
            ("config-file", "write the settings under `args`: with this flag, etcd ignores all others"),
        ],
        Component::ApiServer => &[
            ("service-cluster-ip-range", SERVICES),
            ("feature-gates", GATES),
            ("advertise-address bind-address secure-port etcd-servers etcd-prefix", WIRING),
            (
                "client-ca-file tls-cert-file tls-private-key-file cert-dir etcd-cafile etcd-certfile etcd-keyfile",
                CERTIFICATES,
            ),
            ("kubelet-client-* kubelet-certificate-authority proxy-client-* requestheader-*", CERTIFICATES),
            ("service-account-key-file service-account-signing-key-file", CERTIFICATES),
        ],
        Component::ControllerManager => &[
            ("service-cluster-ip-range", SERVICES),
            ("cluster-cidr allocate-node-cidrs node-cidr-mask-size* cidr-allocator-type", PODS),
            ("feature-gates", GATES),
            ("kubeconfig master authentication-kubeconfig authorization-kubeconfig secure-port", WIRING),
            ("client-ca-file root-ca-file cluster-signing-cert-file cluster-signing-key-file", CERTIFICATES),
            (
                "service-account-private-key-file requestheader-client-ca-file tls-cert-file tls-private-key-file",
                CERTIFICATES,
            ),
            ("use-service-account-credentials", SAFETY),
        ],
        Component::Scheduler => &[
            ("config write-config-to", CONFIG),
            ("feature-gates", GATES),
            ("kubeconfig master authentication-kubeconfig authorization-kubeconfig secure-port", WIRING),
            ("client-ca-file requestheader-client-ca-file tls-cert-file tls-private-key-file", CERTIFICATES),
        ],
        Component::Containerd => &[("config c", CONFIG), ("address a", WIRING), ("root state", DISKS)],
        Component::Kubelet => &[
            ("config config-dir", CONFIG),
            ("feature-gates", GATES),
            ("hostname-override node-ip", NAMES),
            ("node-labels register-with-taints register-node register-schedulable", LABELS),
            ("kubeconfig bootstrap-kubeconfig container-runtime-endpoint cgroup-driver healthz-* runonce", WIRING),
            ("lock-file exit-on-lock-contention cluster-domain enable-server", WIRING),
            ("cert-dir client-ca-file tls-cert-file tls-private-key-file rotate-*", CERTIFICATES),
            ("anonymous-auth authorization-mode authentication-token-webhook", SAFETY),
            ("pod-cidr", PODS),
            ("root-dir", DISKS),
        ],
        Component::KubeProxy => &[
            ("config write-config-to", CONFIG),
            ("feature-gates", GATES),
            ("hostname-override", NAMES),
            ("cluster-cidr", PODS),
            ("kubeconfig master cleanup init-only", WIRING),
        ],
    }
}

/// Keys of `config`, with `/` between levels, since containerd's keys hold dots.
fn keys(component: Component) -> Rows {
    match component {
        Component::Scheduler => &[("clientConnection/kubeconfig", WIRING)],
        Component::Containerd => &[
            ("grpc/address", WIRING),
            ("root state", DISKS),
            ("plugins/io.containerd.grpc.v1.cri/registry/config_path", "set `imageDigestSources` instead"),
        ],
        Component::Kubelet => &[
            ("containerRuntimeEndpoint cgroupDriver healthzPort healthzBindAddress clusterDomain", WIRING),
            ("enableServer runOnce", WIRING),
            ("registerNode registerWithTaints", LABELS),
            ("tlsCertFile tlsPrivateKeyFile rotateCertificates serverTLSBootstrap", CERTIFICATES),
            ("authentication/x509/clientCAFile", CERTIFICATES),
            ("authentication/anonymous/enabled authentication/webhook/enabled authorization/mode", SAFETY),
            ("podCIDR", PODS),
        ],
        Component::KubeProxy => &[
            ("clientConnection/kubeconfig healthzBindAddress", WIRING),
            ("hostnameOverride", NAMES),
            ("clusterCIDR", PODS),
        ],
        _ => &[],
    }
}

/// Returns the managed keys that are the same on every cluster. The user's file may repeat these values.
pub fn fixed_config(component: Component) -> Value {
    match component {
        Component::Scheduler => serde_json::json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"},
        }),
        Component::Kubelet => serde_json::json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {
                "anonymous": {"enabled": false},
                "webhook": {"enabled": true},
                "x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"},
            },
            "authorization": {"mode": "Webhook"},
            "cgroupDriver": "systemd",
            "clusterDomain": "cluster.local",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "healthzBindAddress": "127.0.0.1",
            "healthzPort": 10248,
            "rotateCertificates": true,
            "serverTLSBootstrap": true,
        }),
        Component::KubeProxy => serde_json::json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": "/etc/kubernetes/kube-proxy.conf"},
        }),
        Component::Containerd => serde_json::json!({"version": 2}),
        Component::Etcd | Component::ApiServer | Component::ControllerManager => serde_json::Map::new().into(),
    }
}

fn lookup(rows: Rows, name: &str) -> Option<&'static str> {
    let matches = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
    rows.iter().find(|(names, _)| names.split(' ').any(matches)).map(|(_, help)| *help)
}

/// Returns what to do instead, if seatrial controls this flag.
pub fn flag(component: Component, name: &str) -> Option<&'static str> {
    lookup(flags(component), name)
}

/// Returns what to do instead, if seatrial controls this key of `config`.
pub fn key(component: Component, name: &str) -> Option<&'static str> {
    lookup(keys(component), name)
}

/// Whether seatrial or a component writes at this path of a node.
pub fn is_path(path: &str) -> bool {
    const PATHS: Rows = &[(
        "/etc/kubernetes/pki/ca.* /etc/kubernetes/pki/apiserver* /etc/kubernetes/pki/sa.* \
         /etc/kubernetes/pki/front-proxy-* /etc/kubernetes/pki/etcd/* /etc/kubernetes/pki/kubelet-client.* \
         /etc/kubernetes/pki/seatrial/* \
         /etc/kubernetes/kubelet.conf /etc/kubernetes/kube-proxy.conf /etc/kubernetes/scheduler.conf \
         /etc/kubernetes/pki/kube-scheduler.* /etc/kubernetes/pki/kube-controller-manager.* /opt/cni/bin/bridge \
         /opt/cni/bin/host-local /opt/cni/bin/loopback /opt/cni/bin/portmap \
         /etc/kubernetes/controller-manager.conf /etc/seatrial/* /opt/seatrial/* /var/lib/seatrial/* \
         /var/lib/etcd/* /var/lib/containerd/* /var/lib/kubelet/config.* /var/lib/kubelet/pki/* \
         /etc/containerd/config.toml /etc/cni/net.d/10-seatrial.conflist /etc/systemd/system/kube* \
         /etc/systemd/system/etcd.* /etc/systemd/system/containerd.* /etc/systemd/system/seatrial* \
         /proc/* /sys/* /dev/* /run/*",
        "",
    )];
    let holds_ours =
        PATHS[0].0.split(' ').any(|ours| ours.strip_prefix(path).is_some_and(|rest| rest.starts_with('/')));
    holds_ours || lookup(PATHS, path).is_some()
}
