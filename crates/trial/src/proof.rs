//! Verifies a snapshot: a throw-away etcd starts on it, and an API server with the cluster's keys reads it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use seatrial_artifacts::Store;
use seatrial_render::{Blueprint, Keyring, Layout, Node, paths};
use seatrial_spec::{Component, Settings, Spec};

use crate::encryption::uses_kms;
use crate::harness::{Harness, Mode};
use crate::sample::{SERVERS, sample};

const ENCRYPTION: &str = "encryption-provider-config";

/// What the API server has read.
pub struct Proof {
    pub nodes: usize,
    /// `None` if the user's KMS plugin holds the encryption key. Then only etcd has read the snapshot.
    pub secrets: Option<usize>,
    /// This is the UID of the namespace `kube-system`, if an API server has read it.
    pub cluster_uid: Option<String>,
}

/// `restore` restores the snapshot into the given member's data folder.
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
    let is_readable = !users.args.contains_key(ENCRYPTION) || own_keys.is_some_and(|file| !uses_kms(&file.content));
    // The user's other settings and the cluster's webhooks may call services that the sandbox lacks.
    let mut settings = Settings { files: Vec::from_iter(own_keys.cloned()), ..Settings::default() };
    settings.args.extend(own_keys.map(|file| (ENCRYPTION.into(), vec![file.path.clone()])));
    settings
        .args
        .insert("disable-admission-plugins".into(), vec!["MutatingAdmissionWebhook,ValidatingAdmissionWebhook".into()]);
    spec.components.insert(Component::ApiServer, settings);

    let (layout, mut keys) = (Layout::provisional(&spec)?, keys.clone());
    keys.provide(&spec, &layout)?;
    let node = layout.0[0].clone();
    let blueprint = Blueprint { spec: spec.clone(), layout, leaving: Vec::new(), keys };
    let harness = Harness::start(blueprint, &SERVERS.into(), store).await?;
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
    let client = harness.api()?;
    let all = ListParams::default();
    let unreadable = |kind| format!("the API server cannot read its {kind}");
    let namespaces = Api::<core::Namespace>::all(client.clone()).list_metadata(&all).await;
    let nodes = Api::<core::Node>::all(client.clone()).list_metadata(&all).await;
    let secrets = Api::<core::Secret>::all(client).list_metadata(&all).await;
    let system =
        namespaces.context(unreadable("namespaces"))?.into_iter().find(|item| item.name_any() == "kube-system");
    Ok(Proof {
        nodes: nodes.context(unreadable("nodes"))?.items.len(),
        secrets: Some(secrets.context(unreadable("secrets"))?.items.len()),
        cluster_uid: system.and_then(|namespace| namespace.uid()),
    })
}
