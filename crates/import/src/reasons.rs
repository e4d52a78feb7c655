//! Why a variable has no equivalent.

/// Each row has space-separated prefixes of variable names, and their reason. The first match wins.
const REASONS: &[(&str, &str)] = &[
    (
        "ansible_ssh_pass ansible_password ansible_become_pass",
        "seatrial logs in with keys, and needs sudo without a password",
    ),
    ("ansible_ssh_", "put SSH options in ~/.ssh/config, which seatrial follows"),
    ("ansible_", "it steers Ansible itself"),
    (
        "deployment_type openshift_deployment_type openshift_release openshift_image_tag openshift_pkg_version openshift_version oreg_",
        "it picks OpenShift's release and images; set `kubernetes.version` instead",
    ),
    (
        "openshift_hosted_ openshift_router_ openshift_master_default_subdomain openshift_metrics_ openshift_logging_ \
         openshift_web_console_ openshift_console_ openshift_prometheus_ openshift_cluster_monitoring_ \
         openshift_enable_service_catalog template_service_broker openshift_storage_",
        "upstream Kubernetes comes without OpenShift's router, registry, console and other add-ons; install your own",
    ),
    (
        "openshift_docker_ openshift_use_crio openshift_crio_ container_runtime_",
        "nodes run containerd; see `kubernetes.containerd`",
    ),
    ("os_sdn_ openshift_use_openshift_sdn openshift_use_calico openshift_use_flannel", "see `networking.networkType`"),
    (
        "openshift_master_identity_providers openshift_master_htpasswd",
        "Kubernetes has no login service; for OpenID, set the API server's `oidc-` flags",
    ),
    (
        "openshift_master_api_port openshift_master_console_port",
        "the API listens on 6443; point your load balancer there",
    ),
    ("openshift_master_cluster_method", "three or five control planes are highly available as they are"),
    (
        "openshift_master_cluster_public_hostname",
        "the API has one name, `platform.ssh.apiAddress`; `baseDomain` adds api.NAME.DOMAIN",
    ),
    ("openshift_ip openshift_public_", "`networking.machineNetwork` picks among a host's addresses"),
    (
        "openshift_master_pod_eviction_timeout",
        "the flag is gone; see the API server's `default-unreachable-toleration-seconds`",
    ),
    ("openshift_encryption_config", "seatrial encrypts Secrets with a key of its own"),
    (
        "openshift_master_admission_plugin_config osm_default_node_selector",
        "give the API server an `admission-control-config-file`",
    ),
    (
        "openshift_master_named_certificates",
        "put the files under `kubernetes.apiServer.files`, and set `tls-sni-cert-key`",
    ),
    (
        "openshift_ca_cert_ openshift_master_cert_ openshift_node_cert_ etcd_ca_",
        "seatrial sets certificates' lifetimes and renews them",
    ),
    ("openshift_generate_no_proxy_hosts", "the cluster's own networks are always exempt from the proxy"),
    ("openshift_cloudprovider_", "Kubernetes no longer reads cloud credentials; the storage driver takes its own"),
    (
        "openshift_storageclass_",
        "openshift-ansible reads it only for a default class on AWS, GCE or OpenStack, or not at all",
    ),
    ("openshift_disable_check", "seatrial has its own checks, and `allow` overrules one"),
];

const REMOVED_FLAGS: &str = "allow-privileged cadvisor-port cloud-config cloud-provider container-runtime \
    deleting-pods-qps docker-endpoint experimental-allowed-unsafe-sysctls experimental-encryption-provider-config \
    horizontal-pod-autoscaler-use-rest-clients image-pull-progress-deadline insecure-bind-address insecure-port \
    maximum-dead-containers maximum-dead-containers-per-container minimum-container-ttl-duration network-plugin \
    pod-eviction-timeout policy-config-file target-ram-mb";

pub(crate) fn of(variable: &str) -> &'static str {
    let row = REASONS.iter().find(|(starts, _)| starts.split(' ').any(|start| variable.starts_with(start)));
    row.map_or("seatrial has no such setting", |(_, reason)| reason)
}

/// This knows only the common removed flags. The trial finds the rest.
pub(crate) fn is_removed_flag(name: &str) -> bool {
    REMOVED_FLAGS.split(' ').any(|flag| flag == name)
}
