//! Anonymous requests reach the API server's health endpoints, and nothing else.
//!
//! Only an `AuthenticationConfiguration` can say that. The API server takes one such file, and no `--oidc-` flag beside
//! it. So seatrial's file also carries the user's own file, or what the user's `--oidc-` flags mean.

use indexmap::IndexMap;
use seatrial_spec::{Component, Settings, UserFile};
use serde::Serialize;
use serde_json::{Value, json};

use crate::addon::to_value;
use crate::context::{Context, flags};
use crate::keys::Ca;
use crate::paths::{CA, CONFIG};
use crate::{File, yaml};

const HEALTH_PATHS: [&str; 3] = ["/healthz", "/livez", "/readyz"];
const ANONYMOUS_GATE: &str = "AnonymousAuthConfigurableEndpoints";
const GATES: [&str; 2] = [ANONYMOUS_GATE, "StructuredAuthenticationConfiguration"];
/// seatrial's authentication file replaces these flags.
const REPLACED_FLAGS: [&str; 10] = [
    "authentication-config",
    "oidc-ca-file",
    "oidc-client-id",
    "oidc-groups-claim",
    "oidc-groups-prefix",
    "oidc-issuer-url",
    "oidc-required-claim",
    "oidc-signing-algs",
    "oidc-username-claim",
    "oidc-username-prefix",
];
const SIGNING_ALGORITHMS: [&str; 9] = ["RS256", "RS384", "RS512", "ES256", "ES384", "ES512", "PS256", "PS384", "PS512"];

/// The field order here and below is the key order in the file. Changing it would restart the API server.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JwtAuthenticator {
    issuer: Issuer,
    claim_mappings: ClaimMappings,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    claim_validation_rules: Vec<RequiredClaim>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Issuer {
    url: String,
    audiences: [String; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_authority: Option<String>,
}

#[derive(Serialize)]
struct ClaimMappings {
    username: PrefixedClaim,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<PrefixedClaim>,
}

#[derive(Serialize)]
struct PrefixedClaim {
    claim: String,
    prefix: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RequiredClaim {
    claim: String,
    required_value: String,
}

impl Context<'_> {
    /// Adds the flags and the file that limit anonymous requests, and returns the gates that this needs.
    pub(crate) fn anonymous_access(
        &self,
        flags: &mut Vec<(&'static str, String)>,
        files: &mut Vec<File>,
    ) -> &'static [&'static str] {
        let settings = self.unmasked_settings();
        let Some(config) = self.authentication_config() else {
            // The API server refuses `--anonymous-auth` if its authentication file has an `anonymous` section.
            if users_config(settings).is_none_or(|config| config["anonymous"].is_null()) {
                flags.extend(flags! {"anonymous-auth": false});
            }
            return &[];
        };
        let path = format!("{CONFIG}/authentication.yaml");
        let values: Vec<_> = REPLACED_FLAGS.iter().filter_map(|name| settings.args.get(*name)).flatten().collect();
        let is_secret = values.iter().any(|value| {
            self.blueprint.spec.secrets.contains(value) || file_at(settings, value).is_some_and(|file| file.secret)
        });
        files.push(if is_secret {
            File::secret(&path, yaml(&config))
        } else if values.is_empty() {
            File::public(&path, yaml(&config))
        } else {
            File::private(&path, yaml(&config))
        });
        flags.extend(flags! {"authentication-config": path});
        if self.spec.version.minor < 32 { &[ANONYMOUS_GATE] } else { &[] }
    }

    /// Whether one of the user's flags is moved into seatrial's authentication file instead of being passed as a flag.
    pub(crate) fn is_replaced_flag(&self, component: Component, name: &str) -> bool {
        component == Component::ApiServer && REPLACED_FLAGS.contains(&name) && self.authentication_config().is_some()
    }

    /// Masking a secret must not change which flags and files there are.
    fn unmasked_settings(&self) -> &Settings {
        &self.blueprint.spec.components[&Component::ApiServer]
    }

    /// Returns `None`, which keeps the user's settings unchanged, if those configure anonymous requests, name a file
    /// that only the node has, or have a mistake that the API server should report.
    fn authentication_config(&self) -> Option<Value> {
        let settings = self.unmasked_settings();
        let is_gated_off = GATES.iter().any(|gate| self.spec.feature_gates.get(*gate) == Some(&false));
        if is_gated_off || settings.args.contains_key("anonymous-auth") {
            return None;
        }
        let has_oidc = settings.args.keys().any(|name| name.starts_with("oidc-"));
        let mut config = if settings.args.contains_key("authentication-config") {
            users_config(settings).filter(|config| !has_oidc && config["anonymous"].is_null())?
        } else {
            let version = if self.spec.version.minor < 34 { "v1beta1" } else { "v1" };
            json!({"apiVersion": format!("apiserver.config.k8s.io/{version}"), "kind": "AuthenticationConfiguration"})
        };
        if has_oidc {
            config["jwt"] = to_value([self.jwt_authenticator(settings)?]);
        }
        config["anonymous"] = json!({"enabled": true, "conditions": HEALTH_PATHS.map(|path| json!({"path": path}))});
        Some(config)
    }

    /// Converts the `--oidc-` flags as the API server's own `ToAuthenticationConfig` does.
    fn jwt_authenticator(&self, settings: &Settings) -> Option<JwtAuthenticator> {
        let all = |name: &str| settings.args.get(name).into_iter().flatten();
        let given = |name: &str| last(settings, name).filter(|value| !value.is_empty());
        if !all("oidc-signing-algs").flat_map(|list| list.split(',')).all(|name| SIGNING_ALGORITHMS.contains(&name)) {
            return None;
        }
        let issuer = given("oidc-issuer-url")?;
        let claim = last(settings, "oidc-username-claim").unwrap_or("sub");
        let prefix = match given("oidc-username-prefix") {
            None if claim != "email" => format!("{issuer}#"),
            None | Some("-") => String::new(),
            Some(prefix) => prefix.into(),
        };
        let groups = given("oidc-groups-claim").map(|claim| PrefixedClaim {
            claim: claim.into(),
            prefix: given("oidc-groups-prefix").unwrap_or_default().into(),
        });
        let certificate_authority = match given("oidc-ca-file") {
            None => None,
            Some(CA) => Some(self.blueprint.keys.authority(Ca::Cluster).certificate.clone()),
            Some(path) => Some(std::str::from_utf8(&file_at(settings, path)?.content).ok()?.into()),
        };
        let mut required = IndexMap::new();
        for pair in all("oidc-required-claim") {
            let (claim, value) = pair.split_once('=')?;
            required.insert(
                claim.trim(),
                RequiredClaim { claim: claim.trim().into(), required_value: value.trim().into() },
            );
        }
        Some(JwtAuthenticator {
            issuer: Issuer { url: issuer.into(), audiences: [given("oidc-client-id")?.into()], certificate_authority },
            claim_mappings: ClaimMappings { username: PrefixedClaim { claim: claim.into(), prefix }, groups },
            claim_validation_rules: required.into_values().collect(),
        })
    }
}

fn last<'s>(settings: &'s Settings, flag: &str) -> Option<&'s str> {
    settings.args.get(flag)?.last().map(String::as_str)
}

fn file_at<'s>(settings: &'s Settings, path: &str) -> Option<&'s UserFile> {
    settings.files.iter().find(|file| file.path == path)
}

fn users_config(settings: &Settings) -> Option<Value> {
    let file = file_at(settings, last(settings, "authentication-config")?)?;
    serde_saphyr::from_slice(&file.content).ok().filter(Value::is_object)
}
