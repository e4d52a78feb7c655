//! `gather`: collects logs and settings for troubleshooting, without any secret.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1 as k8s;
use kube::api::ApiResource;
use seatrial_api::Api;
use seatrial_base::files;
use seatrial_base::progress::Progress;
use seatrial_config::Secrets;
use seatrial_node::Platform;
use seatrial_render::Node;
use seatrial_render::machine_types::Machine;
use seatrial_spec::{Spec, logins};
use serde_json::{Value, json};

/// This separator starts each part of a node's output, and the part's name follows it.
const PART: &str = "\n\u{1e}";
const PARALLEL_NODES: usize = 16;

/// Every secret in a configuration, so that it can be redacted from logs.
pub(crate) fn secrets_of(spec: &Spec) -> Secrets {
    let mut secrets = spec.secrets.clone();
    let settings = spec.components.values().chain(spec.pools.iter().map(|pool| &pool.kubelet));
    let private = settings
        .flat_map(|settings| &settings.files)
        .filter(|file| file.secret)
        .map(|file| String::from_utf8_lossy(&file.content));
    let credentials = spec.storage.iter().filter_map(|class| class.credentials()).map(Into::into);
    for text in private.chain(credentials) {
        secrets.add_pieces(&text);
    }
    for (_, login) in spec.pull_secret.as_ref().map(logins).unwrap_or_default() {
        secrets.add(login.split_once(':').unwrap_or_default().1);
    }
    secrets
}

/// The files of an archive, as they are collected.
pub(crate) struct Archive {
    /// Each file's name and text.
    files: Vec<(String, String)>,
    /// Why something could not be collected.
    pub gaps: Vec<String>,
}

impl Archive {
    pub fn new() -> Self {
        Self { files: vec![("seatrial-version".into(), env!("CARGO_PKG_VERSION").into())], gaps: Vec::new() }
    }

    pub fn add(&mut self, name: impl Into<String>, text: impl Into<String>) {
        self.files.push((name.into(), text.into()));
    }

    /// Adds a file of this computer, if it exists.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        if let Some(content) = files::read(path)? {
            self.add(path.file_name().unwrap_or_default().to_string_lossy(), String::from_utf8_lossy(&content));
        }
        Ok(())
    }

    /// Adds each node's logs and settings, and the state of the API's objects.
    pub async fn add_cluster(
        &mut self,
        nodes: &[Node],
        platform: &dyn Platform,
        api: Result<Arc<Api>>,
        has_machine_api: bool,
        progress: &dyn Progress,
    ) {
        let ask = async |node: &Node| {
            let task = progress.begin(&node.name, "logs and settings", None);
            platform.shell(node).run(include_str!("gather.sh"), &[]).await.inspect(|_| task.finish())
        };
        let answers = stream::iter(nodes.iter().map(ask)).buffered(PARALLEL_NODES).collect::<Vec<_>>();
        let (answers, objects) = tokio::join!(answers, async { api_objects(&*api?, has_machine_api).await });
        for (node, answer) in nodes.iter().zip(answers) {
            match answer {
                Ok(answer) => self.add_answer(&node.name, &answer),
                Err(error) => self.gaps.push(format!("{}: {error:#}", node.name)),
            }
        }
        match objects {
            Ok(files) => self.files.extend(files),
            Err(error) => self.gaps.push(format!("{error:#}")),
        }
    }

    fn add_answer(&mut self, node: &str, answer: &str) {
        for part in answer.split(PART).skip(1) {
            let (name, text) = part.split_once('\n').unwrap_or((part, ""));
            if !name.contains("..") {
                self.add(format!("nodes/{node}/{name}"), text);
            }
        }
    }

    /// Writes a tar file with the files under `folder`, and `secrets` redacted. Returns the gaps, which the archive
    /// also lists.
    pub fn write(mut self, path: &Path, folder: &str, secrets: &Secrets) -> Result<Vec<String>> {
        self.add("missing.txt", self.gaps.iter().map(|gap| format!("{gap}\n")).collect::<String>());
        files::write_with(path, 0o600, |file| {
            let mut tar = tar::Builder::new(GzEncoder::new(file, Compression::default()));
            for (name, text) in &self.files {
                files::append(&mut tar, &format!("{folder}/{name}"), secrets.scrub(text).as_bytes())?;
            }
            tar.into_inner()?.finish().map(drop)
        })?;
        Ok(self.gaps)
    }
}

/// Only some parts of each object are kept, since a pod's spec may hold anything. They are read untyped, so that the
/// fields of a newer Kubernetes are kept too.
async fn api_objects(api: &Api, has_machine_api: bool) -> Result<Vec<(String, String)>> {
    let mut kinds: Vec<(ApiResource, &[&str])> = vec![
        (ApiResource::erase::<k8s::Node>(&()), &["spec", "status"]),
        (ApiResource::erase::<k8s::Pod>(&()), &["status"]),
        (ApiResource::erase::<k8s::Event>(&()), &["involvedObject", "reason", "message", "count", "lastTimestamp"]),
        (ApiResource::erase::<k8s::PersistentVolume>(&()), &["status"]),
        (ApiResource::erase::<CertificateSigningRequest>(&()), &["status"]),
    ];
    if has_machine_api {
        kinds.push((ApiResource::erase::<Machine>(&()), &["status"]));
    }
    api.find_ready_server().await?;
    let mut files = Vec::new();
    for (resource, kept) in kinds {
        let objects: Value =
            api.dynamic(&resource, None).list().await?.iter().map(|object| trim(object, kept)).collect();
        files.push((format!("api/{}.json", resource.plural), format!("{objects:#}\n")));
    }
    Ok(files)
}

fn trim(object: &Value, kept: &[&str]) -> Value {
    let metadata = &object["metadata"];
    let mut trimmed =
        json!({"name": metadata["name"], "namespace": metadata["namespace"], "node": object["spec"]["nodeName"]});
    for key in kept {
        trimmed[key] = object[key].clone();
    }
    trimmed
}
