//! Registry logins and image names.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use seatrial_config::SecretText;
use serde_json::Value;

/// The `user:password` of each registry in a pull secret.
pub fn logins(pull_secret: &SecretText) -> Vec<(String, String)> {
    let parsed: Value = serde_json::from_str(pull_secret.expose()).unwrap_or_default();
    let login = |(host, entry): (&String, &Value)| {
        let login = match entry["auth"].as_str() {
            Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?,
            None => format!("{}:{}", entry["username"].as_str()?, entry["password"].as_str()?),
        };
        login.contains(':').then(|| (host.clone(), login))
    };
    parsed["auths"].as_object().into_iter().flatten().filter_map(login).collect()
}

/// Splits an image name into its registry and its repository path.
pub fn split_repository(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or((name, ""))
}
