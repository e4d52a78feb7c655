//! Keeps the GPU toolkit's edits to containerd's configuration, since undoing them would take the GPUs away from pods.

use seatrial_base::digest;
use seatrial_config::Path;
use seatrial_spec::gpu;
use serde_json::Value;

use crate::File;
use crate::context::Context;

/// This file holds the digest of seatrial's own configuration, which tells whether the edited file is based on it.
const MEANT: &str = "/etc/seatrial/containerd.sha256";
const CRI: &str = "io.containerd.grpc.v1.cri";

impl Context<'_> {
    pub(crate) fn with_toolkit_edits(&self, ours: File) -> Vec<File> {
        if !gpu::is_installed(self.spec) {
            return vec![ours];
        }
        let meant = digest::of(&ours.content);
        let edited =
            self.facts.containerd.as_ref().and_then(|(found, was_meant)| {
                edited(&String::from_utf8_lossy(&ours.content), found, *was_meant == meant)
            });
        let content = edited.map_or(ours.content.clone(), |text| text.as_bytes().into());
        vec![File { content, ..ours }, File { live: true, ..File::secret(MEANT, meant) }]
    }
}

/// Returns the configuration with the toolkit's edits kept, or `None` if the toolkit has not edited it.
fn edited(ours: &str, found_text: &str, started_from_ours: bool) -> Option<String> {
    let (mut ours, found): (Value, Value) = (toml::from_str(ours).ok()?, toml::from_str(found_text).ok()?);
    if !found_text.contains("nvidia") && found["imports"] == ours["imports"] {
        return None;
    }
    // Some toolkit versions write back all of `containerd config dump` in the newest format, where our keys have moved.
    let has_ours = Path::default().leaves(&ours).iter().all(|(path, value)| path.find(&found) == Some(value));
    if started_from_ours && (has_ours || found["version"] != ours["version"]) {
        return Some(found_text.into());
    }
    if found["imports"].is_array() {
        ours["imports"] = found["imports"].clone();
    }
    let (cri, theirs) = (&mut ours["plugins"][CRI], &found["plugins"][CRI]);
    let runtimes = theirs["containerd"]["runtimes"].as_object().into_iter().flatten();
    for (name, runtime) in runtimes.filter(|(name, _)| name.starts_with("nvidia")) {
        cri["containerd"]["runtimes"][name] = runtime.clone();
        if theirs["containerd"]["default_runtime_name"] == **name {
            cri["containerd"]["default_runtime_name"] = name.as_str().into();
        }
    }
    if theirs["enable_cdi"] == true {
        cri["enable_cdi"] = true.into();
    }
    toml::to_string(&ours).ok()
}
