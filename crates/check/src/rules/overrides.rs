//! Keys of `config` that a flag overrides.

use seatrial_config::{Code, Document, Finding, Path};
use seatrial_spec::Component;

use super::section::Section;
use crate::Input;

const LOGGING: &[(&str, &str)] = &[
    ("v", "logging.verbosity"),
    ("vmodule", "logging.vmodule"),
    ("logging-format", "logging.format"),
    ("log-flush-frequency", "logging.flushFrequency"),
];

/// The kubelet's flags whose key is not simply their name in camel case.
const KUBELET: &[(&str, &str)] = &[
    ("authentication-token-webhook-cache-ttl", "authentication.webhook.cacheTTL"),
    ("authorization-webhook-cache-authorized-ttl", "authorization.webhook.cacheAuthorizedTTL"),
    ("authorization-webhook-cache-unauthorized-ttl", "authorization.webhook.cacheUnauthorizedTTL"),
    ("contention-profiling", "enableContentionProfiling"),
    ("event-qps", "eventRecordQPS"),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("kube-api-content-type", "contentType"),
    ("manifest-url", "staticPodURL"),
    ("manifest-url-header", "staticPodURLHeader"),
    ("minimum-image-ttl-duration", "imageMinimumGCAge"),
    ("pod-manifest-path", "staticPodPath"),
    ("pod-max-pids", "podPidsLimit"),
    ("registry-qps", "registryPullQPS"),
    ("reserved-cpus", "reservedSystemCPUs"),
];

const SCHEDULER: &[(&str, &str)] = &[
    ("leader-elect", "leaderElection.leaderElect"),
    ("leader-elect-lease-duration", "leaderElection.leaseDuration"),
    ("leader-elect-renew-deadline", "leaderElection.renewDeadline"),
    ("leader-elect-resource-lock", "leaderElection.resourceLock"),
    ("leader-elect-resource-name", "leaderElection.resourceName"),
    ("leader-elect-resource-namespace", "leaderElection.resourceNamespace"),
    ("leader-elect-retry-period", "leaderElection.retryPeriod"),
];

const CONTAINERD: &[(&str, &str)] = &[("log-level", "debug.level")];

pub(super) fn check(section: &Section<'_>, input: &Input, document: &mut Document) {
    let mut flags: Vec<_> = section.process.args.keys().map(|flag| (flag, section.flag_path(flag))).collect();
    if section.component == Component::Kubelet {
        // A pool's kubelet also gets the cluster-wide flags, which override the pool's `config`.
        let shared = Component::Kubelet.path().key("args");
        flags.extend(input.config.kubernetes.kubelet.process.args.keys().map(|flag| (flag, shared.key(flag))));
    }
    for (flag, flag_path) in flags {
        let Some(key) = overridden_key(section, flag) else { continue };
        let message = format!("`{key}` has no effect, as the flag `--{flag}` overrides it");
        let help = if flag_path.starts_with(&section.path) {
            "remove the flag".into()
        } else {
            format!("write `{flag_path}` under `config` instead, or set the flag in this pool")
        };
        let finding = Finding::error(Code::NoEffect, &section.config_path().join(&key), message, help);
        document.report(finding.at_key().given(&flag_path));
    }
}

/// Returns the key in this section's `config` that `flag` overrides.
fn overridden_key(section: &Section<'_>, flag: &str) -> Option<Path> {
    let pairs = match section.component {
        Component::Kubelet => [KUBELET, LOGGING].concat(),
        Component::KubeProxy => LOGGING.into(),
        Component::Scheduler => SCHEDULER.into(),
        Component::Containerd => CONTAINERD.into(),
        _ => return None,
    };
    if let Some((_, keys)) = pairs.iter().find(|(name, _)| *name == flag) {
        return Some(Path::of(keys)).filter(|key| key.find(&section.config).is_some());
    }
    let mut keys = section.config.as_object().filter(|_| section.component == Component::Kubelet)?.keys();
    keys.find(|key| key.eq_ignore_ascii_case(&flag.replace('-', ""))).map(|key| Path::default().key(key))
}
