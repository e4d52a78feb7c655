//! Proving a snapshot: a throw-away etcd starts on it, and an API server with the cluster's keys reads it.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use seatrial_artifacts::Store;
use seatrial_render::{Blueprint, Keyring, Layout, Node, paths};
use seatrial_spec::{Component, Settings, Spec};
use serde_json::Value;

use crate::harness::Mode;
use crate::{SERVERS, sample, start_harness};

const ENCRYPTION: &str = "encryption-provider-config";

/// What the API server has read.
pub struct Proof {
    pub nodes: usize,
    /// `None` where a key service of the user's holds their key. Then only etcd has read the snapshot.
    pub secrets: Option<usize>,
    /// That of the namespace `kube-system`, if an API server has read it.
    pub cluster_uid: Option<String>,
}

/// `restore` makes a member's data in a folder.
pub async fn prove(
    spec: &Spec,
    keys: &Keyring,
    store: &Store,
    restore: impl AsyncFn(&Node, &Path) -> Result<()>,
) -> Result<Proof> {
    let mut spec = sample(spec.clone());
    let users = std::mem::take(spec.components.entry(Component::ApiServer).or_default());
    let own_keys =
        users.files.iter().find(|file| users.args.get(ENCRYPTION).is_some_and(|paths| paths.contains(&file.path)));
    let is_readable = !users.args.contains_key(ENCRYPTION)
        || own_keys.is_some_and(|it| !String::from_utf8_lossy(&it.content).contains("kms"));
    // Nothing that it would call is in the sandbox.
    let mut settings = Settings { files: Vec::from_iter(own_keys.cloned()), ..Settings::default() };
    settings.args.extend(own_keys.map(|file| (ENCRYPTION.into(), vec![file.path.clone()])));
    settings
        .args
        .insert("disable-admission-plugins".into(), vec!["MutatingAdmissionWebhook,ValidatingAdmissionWebhook".into()]);
    spec.components.insert(Component::ApiServer, settings);

    let (layout, mut keys) = (Layout::provisional(&spec)?, keys.clone());
    keys.provide(&spec, &layout)?;
    let node = layout.0[0].clone();
    let harness =
        start_harness(Blueprint { spec: spec.clone(), layout, leaving: Vec::new(), keys }, &SERVERS, store).await?;
    restore(&node, &harness.outside(paths::ETCD_DATA)).await?;
    let mut running = Vec::new();
    for component in SERVERS.into_iter().filter(|it| is_readable || *it == Component::Etcd) {
        let outcome = harness.run(&spec, component, 0, Mode::Restored).await?;
        if let Some(complaint) = outcome.complaint {
            bail!("{} does not start on it: {complaint}", component.name());
        }
        running.push(outcome.running);
    }
    if !is_readable {
        return Ok(Proof { nodes: 0, secrets: None, cluster_uid: None });
    }
    let api = harness.client(paths::API_PORT)?;
    let list = async |kind: &str| {
        let request = api.get(format!("https://localhost/api/v1/{kind}"));
        let answer =
            request.header("accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").send().await?;
        ensure!(answer.status().is_success(), "the API server cannot read its {kind}");
        Ok(serde_json::from_slice::<Value>(&answer.bytes().await?)?["items"].as_array().cloned().unwrap_or_default())
    };
    let system = list("namespaces").await?.into_iter().find(|it| it["metadata"]["name"] == "kube-system");
    let cluster_uid = system.and_then(|it| it["metadata"]["uid"].as_str().map(Into::into));
    Ok(Proof { nodes: list("nodes").await?.len(), secrets: Some(list("secrets").await?.len()), cluster_uid })
}
