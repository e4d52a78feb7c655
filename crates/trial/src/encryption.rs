//! Reads the user's `EncryptionConfiguration`.

use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
struct EncryptionConfiguration {
    resources: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
struct Provider {
    kms: Option<IgnoredAny>,
}

/// The sandbox cannot reach a KMS plugin. A file that cannot be parsed is left for the API server to refuse.
pub(crate) fn uses_kms(file: &[u8]) -> bool {
    let Ok(config) = serde_saphyr::from_slice::<EncryptionConfiguration>(file) else { return false };
    config.resources.iter().flat_map(|rule| &rule.providers).any(|provider| provider.kms.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kms_provider_counts() {
        let uses = |provider: &str| {
            uses_kms(format!("resources:\n- resources: [secrets]\n  providers:\n  - {provider}\n").as_bytes())
        };
        assert!(uses("kms: {apiVersion: v2, name: vault, endpoint: 'unix:///run/kms.sock'}"));
        assert!(!uses("aescbc: {keys: [{name: before-kms, secret: kmsA}]} # no kms yet"));
    }
}
