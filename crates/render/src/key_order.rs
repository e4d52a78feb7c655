//! The order of the keys in the manifests that every cluster gets.
//!
//! A digest of each manifest's text is stored in the ledger and on the live object, so the order is a stored format.
//! `k8s-openapi` writes keys alphabetically, and any key that is not listed here stays so, after the listed ones.

use serde_json::Value;

const COMMON: &str = "apiVersion apiGroup kind metadata name namespace labels annotations \
    apiGroups apiVersions operations";

pub(crate) const ACCESS: &str = "nonResourceURLs resources resourceNames verbs";
pub(crate) const STORAGE: &str = "resources verbs provisioner reclaimPolicy volumeBindingMode allowVolumeExpansion \
    parameters mountOptions matchConstraints";
pub(crate) const DNS: &str = "serviceAccountName priorityClassName dnsPolicy tolerations affinity \
    image imagePullPolicy args volumeMounts resources requests securityContext volumes containers \
    allowPrivilegeEscalation readOnlyRootFilesystem readinessProbe httpGet periodSeconds initialDelaySeconds \
    clusterIP replicas maxUnavailable selector";

/// Sorts the keys at every level of `manifest` by one of the lists above.
pub(crate) fn ordered(manifest: Value, order: &str) -> Value {
    match manifest {
        Value::Object(map) => {
            let rank = |key: &str| COMMON.split(' ').chain(order.split(' ')).position(|listed| listed == key);
            let mut entries: Vec<_> = map.into_iter().collect();
            entries.sort_by_key(|(key, _)| rank(key).unwrap_or(usize::MAX));
            entries.into_iter().map(|(key, inner)| (key, ordered(inner, order))).collect()
        }
        Value::Array(items) => items.into_iter().map(|item| ordered(item, order)).collect(),
        other => other,
    }
}
