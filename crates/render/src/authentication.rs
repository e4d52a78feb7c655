//! Who may call the API server without credentials.

use seatrial_check::Component;
use serde_json::json;

use crate::paths::CONFIG;
use crate::service::flags;
use crate::{Context, File, yaml};

const HEALTH_PATHS: [&str; 3] = ["/healthz", "/livez", "/readyz"];

impl Context<'_> {
    /// Lets anonymous requests reach the health endpoints only, and returns the gates that this needs.
    ///
    /// That takes the one authentication file, which also excludes the `--oidc-` flags. Where the user needs either,
    /// anonymous access is off unless the user's own settings speak of it.
    pub(crate) fn anonymous_access(
        &self,
        flags: &mut Vec<(&'static str, String)>,
        files: &mut Vec<File>,
    ) -> &'static [&'static str] {
        let settings = self.settings(Component::ApiServer);
        let is_theirs =
            |name: &String| name.starts_with("oidc-") || name == "anonymous-auth" || name == "authentication-config";
        if settings.args.keys().any(is_theirs) {
            let named = settings.args.get("authentication-config").and_then(|values| values.last());
            let file = settings.files.iter().find(|file| Some(&file.path) == named);
            let parsed = file.and_then(|file| serde_saphyr::from_slice::<serde_json::Value>(&file.content).ok());
            if parsed.is_none_or(|config| config["anonymous"].is_null()) {
                flags.extend(flags! {"anonymous-auth": false});
            }
            return &[];
        }
        let config = json!({
            "apiVersion": if self.spec.version.minor < 34 { "apiserver.config.k8s.io/v1beta1" } else { "apiserver.config.k8s.io/v1" },
            "kind": "AuthenticationConfiguration",
            "anonymous": {"enabled": true, "conditions": HEALTH_PATHS.map(|path| json!({"path": path}))},
        });
        let file = File::public(&format!("{CONFIG}/authentication.yaml"), yaml(&config));
        flags.extend(flags! {"authentication-config": file.path});
        files.push(file);
        if self.spec.version.minor < 32 { &["AnonymousAuthConfigurableEndpoints"] } else { &[] }
    }
}
