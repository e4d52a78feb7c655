//! `gather`: what someone who helps needs to see, and no secret.

use std::path::Path;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use seatrial_base::files;
use seatrial_config::Secrets;
use seatrial_render::Node;
use seatrial_spec::{Spec, logins};
use serde_json::{Value, json};

use crate::Installed;

/// Starts each part of a node's answer, followed by its name.
const PART: &str = "\n\u{1e}";

/// What is asked of the API, and which parts of each object are kept. A pod's spec may hold anything.
const LISTS: [(&str, &str, &[&str]); 6] = [
    ("nodes", "/api/v1/nodes", &["spec", "status"]),
    ("pods", "/api/v1/pods", &["status"]),
    ("events", "/api/v1/events", &["involvedObject", "reason", "message", "count", "lastTimestamp"]),
    ("persistentvolumes", "/api/v1/persistentvolumes", &["status"]),
    ("certificatesigningrequests", "/apis/certificates.k8s.io/v1/certificatesigningrequests", &["status"]),
    ("machines", "/apis/machine.openshift.io/v1beta1/machines", &["status"]),
];

/// All of a configuration that a log must not quote.
pub(crate) fn secrets_of(spec: &Spec) -> Secrets {
    let mut secrets = spec.secrets.clone();
    let settings = spec.components.values().chain(spec.pools.iter().map(|pool| &pool.kubelet));
    let private =
        settings.flat_map(|it| &it.files).filter(|file| file.secret).map(|file| String::from_utf8_lossy(&file.content));
    let credentials = spec.storage.iter().filter_map(|class| class.credentials()).map(Into::into);
    private.chain(credentials).for_each(|text| secrets.add_pieces(&text));
    for (_, login) in spec.pull_secret.as_ref().map(logins).unwrap_or_default() {
        secrets.add(login.split_once(':').unwrap_or_default().1);
    }
    secrets
}

impl Installed {
    /// Returns what could not be collected, which the archive says too.
    pub async fn gather(&mut self, path: &Path) -> Result<Vec<String>> {
        self.require_nodes()?;
        self.platform.require_access(true)?;
        files::require_replaceable(path, "empty file", || false)?;
        let mut gaps = Vec::from_iter(self.catch_up(false).await.err().map(|error| format!("{error:#}")));
        let mut secrets = self.context.secrets.all();
        self.state.iter().flat_map(|state| state.keys.secrets()).for_each(|key| secrets.add_pieces(key));
        self.state.iter().for_each(|state| secrets.extend(&state.secrets_used()));
        self.current.iter().for_each(|current| secrets.extend(&secrets_of(&current.spec)));

        let mut parts = vec![("seatrial-version".to_owned(), env!("CARGO_PKG_VERSION").to_owned())];
        for file in [self.folder.metadata(), self.folder.lock_file()] {
            let name = file.file_name().unwrap_or_default().display().to_string();
            parts.extend(files::read(&file)?.map(|content| (name, String::from_utf8_lossy(&content).into())));
        }
        parts.push((crate::folder::CONFIG.into(), self.shown_config.clone()));
        let ask = async |node: &Node| {
            let task = self.context.progress.begin(&node.name, "logs and settings", None);
            self.platform.shell(node).run(include_str!("gather.sh"), &[]).await.inspect(|_| task.finish())
        };
        let nodes = self.machines().0;
        let (answers, objects) =
            tokio::join!(stream::iter(nodes.iter().map(ask)).buffered(16).collect::<Vec<_>>(), self.api_objects());
        for (node, answer) in nodes.iter().zip(answers) {
            let answer = answer.inspect_err(|error| gaps.push(format!("{}: {error:#}", node.name))).unwrap_or_default();
            let files = answer.split(PART).skip(1).map(|part| part.split_once('\n').unwrap_or((part, "")));
            parts.extend(
                files
                    .filter(|(name, _)| !name.contains(".."))
                    .map(|(name, text)| (format!("nodes/{}/{name}", node.name), text.into())),
            );
        }
        parts.extend(objects.inspect_err(|error| gaps.push(format!("{error:#}"))).unwrap_or_default());
        parts.push(("missing.txt".into(), gaps.iter().map(|gap| format!("{gap}\n")).collect()));

        files::write_with(path, 0o600, |file| {
            let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
            for (name, text) in &parts {
                files::append(
                    &mut archive,
                    &format!("{}/{name}", self.metadata.cluster_id),
                    secrets.scrub(text).as_bytes(),
                )?;
            }
            archive.into_inner()?.finish().map(drop)
        })?;
        Ok(gaps)
    }

    async fn api_objects(&self) -> Result<Vec<(String, String)>> {
        let (api, mut parts) = (self.api().await?, Vec::new());
        api.choose().await?;
        for (name, path, kept) in
            LISTS.into_iter().filter(|(name, ..)| *name != "machines" || self.metadata.cloud.is_some())
        {
            let trim = |object: Value| {
                let metadata = &object["metadata"];
                let mut trimmed = json!({"name": metadata["name"], "namespace": metadata["namespace"], "node": object["spec"]["nodeName"]});
                kept.iter().for_each(|key| trimmed[key] = object[key].clone());
                trimmed
            };
            let objects: Value = api.list(path).await?.into_iter().map(trim).collect();
            parts.push((format!("api/{name}.json"), format!("{objects:#}\n")));
        }
        Ok(parts)
    }
}
