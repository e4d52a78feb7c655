//! Translates the old kubelet flags into a KubeletConfiguration.

use seatrial_config::Path;
use serde_json::Value;

use crate::draft::{Draft, Scope, Setting, text, typed, values};
use crate::pool_settings::{PoolSettings, label};
use crate::reasons;

/// Flags with one value, and their keys.
const SINGLE: &[(&str, &str)] = &[
    ("max-pods", "maxPods"),
    ("pods-per-core", "podsPerCore"),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("minimum-image-ttl-duration", "imageMinimumGCAge"),
    ("serialize-image-pulls", "serializeImagePulls"),
    ("node-status-update-frequency", "nodeStatusUpdateFrequency"),
    ("eviction-pressure-transition-period", "evictionPressureTransitionPeriod"),
    ("eviction-max-pod-grace-period", "evictionMaxPodGracePeriod"),
    ("cpu-manager-policy", "cpuManagerPolicy"),
    ("cpu-cfs-quota", "cpuCFSQuota"),
    ("fail-swap-on", "failSwapOn"),
    ("kube-api-qps", "kubeAPIQPS"),
    ("kube-api-burst", "kubeAPIBurst"),
    ("max-open-files", "maxOpenFiles"),
    ("tls-min-version", "tlsMinVersion"),
];

/// Flags with pairs, and their keys.
const PAIRED: &[(&str, &str)] = &[
    ("kube-reserved", "kubeReserved"),
    ("system-reserved", "systemReserved"),
    ("eviction-hard", "evictionHard"),
    ("eviction-soft", "evictionSoft"),
    ("eviction-soft-grace-period", "evictionSoftGracePeriod"),
    ("eviction-minimum-reclaim", "evictionMinimumReclaim"),
];

pub(crate) fn translate(scope: &Scope<'_>, pool_settings: &mut PoolSettings, draft: &mut Draft) {
    if let Some((origin, flags)) = draft.mapping(scope, &["openshift_node_kubelet_args"]) {
        for (name, value) in &flags {
            flag(name, value, &origin, pool_settings, draft);
        }
    }
    for (variables, name) in [
        (&["openshift_node_debug_level", "debug_level"][..], "v"),
        (&["openshift_node_min_tls_version"], "tls-min-version"),
        (&["openshift_node_cipher_suites"], "tls-cipher-suites"),
    ] {
        draft.get(scope, variables).inspect(|origin| flag(name, &origin.value, origin, pool_settings, draft));
    }
    if let Some((origin, variables)) = draft.mapping(scope, &["openshift_node_env_vars"]) {
        pool_settings.extend(
            variables
                .iter()
                .map(|(name, value)| (Path::of("kubelet.env").key(name), (text(value).into(), origin.clone()))),
        );
    }
}

pub(crate) fn flag(name: &str, value: &Value, origin: &Setting, pool_settings: &mut PoolSettings, draft: &mut Draft) {
    let key_in = |table: &[(&str, &str)]| {
        table.iter().find(|(flag, _)| *flag == name).map(|(_, key)| Path::of("kubelet.config").key(key))
    };
    let joined = values(value).join(",");
    let items = || joined.split(',').map(str::trim).filter(|item| !item.is_empty());
    let pairs = || items().map(|item| item.split_once(['=', '<']).unwrap_or((item, "")));
    let (path, value) = match name {
        "node-labels" => return pairs().for_each(|(key, value)| label(key, value, origin, pool_settings)),
        "tls-cipher-suites" => (Path::of("kubelet.config.tlsCipherSuites"), items().collect()),
        _ if reasons::is_removed_flag(name) => {
            return draft.remark(origin, format!("`{name}` has no equivalent: Kubernetes has removed it"));
        }
        _ => match (key_in(SINGLE), key_in(PAIRED)) {
            (Some(path), _) => (path, typed(&joined)),
            (_, Some(path)) => (path, pairs().collect()),
            _ => (Path::of("kubelet.args").key(name), typed(&joined)),
        },
    };
    pool_settings.insert(path, (value, origin.clone()));
}
