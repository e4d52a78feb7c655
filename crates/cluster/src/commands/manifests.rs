//! `create manifests`: writes out everything that would be installed, for the user to read. It is never applied.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use seatrial_base::progress::Progress;
use seatrial_base::{ExitCode, Failure, digest, files, mounts};
use seatrial_render::Node;
use seatrial_render::{Blueprint, Facts, Keyring, Layout, node_object, objects, storage_class, yaml};
use seatrial_spec::Spec;

use crate::Folder;
use seatrial_api::name_of;

/// This file lists the digest of each written file, so that the user's edits and additions can be detected.
const LISTING: &str = ".written.json";
const LEFT_OUT: &str = "# Left out: this file holds a key, a certificate or a secret.\n";

pub(crate) fn write(folder: &Folder, spec: Spec, layout: Layout, facts: impl Fn(&Node) -> Facts) -> Result<usize> {
    let root = folder.0.join("manifests");
    if let Some(foreign) = foreign_file(&root)? {
        let failure = Failure::new(ExitCode::Other, format!("{} was added or edited by hand", foreign.display()));
        return Err(failure.help("move it away; to change the cluster, change install-config.yaml").into());
    }
    let mut keys = Keyring::generate()?;
    keys.provide(&spec, &layout)?;
    let blueprint = Blueprint { spec, layout, leaving: Vec::new(), keys };
    let (spec, nodes) = (&blueprint.spec, &blueprint.layout.0);

    let mut texts = BTreeMap::new();
    let own = if spec.platform.has_nodes() { objects(spec, seatrial_platforms::REGISTRY) } else { Vec::new() };
    let class = spec.storage.as_ref().map(storage_class);
    for object in own.into_iter().chain(class).chain(nodes.iter().map(|node| node_object(spec, node))) {
        let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
        texts.insert(
            format!("cluster/{kind}-{}.yaml", name_of(&object).replace(':', "-")),
            if kind == "secret" { LEFT_OUT.into() } else { spec.secrets.redact(&yaml(&object)) },
        );
    }
    for release in &spec.releases {
        let values = yaml(&spec.masked_values(&release.effective_values(&|_| false)));
        texts.insert(format!("releases/{}/{}/values.yaml", release.namespace, release.name), values);
    }
    for node in nodes {
        let mut programs = String::new();
        for service in blueprint.units(node, &facts(node)) {
            programs.extend(service.artifacts.iter().map(|(_, path)| format!("{path}\n")));
            texts.extend(
                service
                    .files
                    .into_iter()
                    .map(|it| (format!("nodes/{}{}", node.name, it.path), it.shown.unwrap_or(LEFT_OUT.into()))),
            );
        }
        texts.insert(format!("nodes/{}/artifacts.txt", node.name), programs);
    }

    mounts::empty_folder(&root)?;
    files::make_folder(&root, 0o755)?;
    let listing: BTreeMap<_, _> = texts.iter().map(|(name, text)| (name, digest::of(text))).collect();
    files::write_json(&root.join(LISTING), &listing, 0o644)?;
    for (path, text) in texts.iter().map(|(name, text)| (root.join(name), text)) {
        files::make_folder(path.parent().unwrap_or(&root), 0o755)?;
        files::write(&path, text, 0o644)?;
    }
    Ok(texts.len())
}

/// `openshift-install` applies the files in `manifests/`, so a user may well expect seatrial to do the same.
pub(crate) fn warn_of_edits(folder: &Folder, progress: &dyn Progress) {
    if let Ok(Some(file)) = foreign_file(&folder.0.join("manifests")) {
        progress
            .note(&format!("{} is not applied: seatrial installs only what install-config.yaml says", file.display()));
    }
}

/// A file under `root` that was added or edited.
fn foreign_file(root: &Path) -> Result<Option<PathBuf>> {
    let listing: BTreeMap<PathBuf, String> = files::read_json(&root.join(LISTING))?.unwrap_or_default();
    let mut open = vec![root.to_owned()];
    while let Some(folder) = open.pop() {
        for entry in files::unless_missing(std::fs::read_dir(folder))?.into_iter().flatten() {
            let (entry, path) = entry.map(|entry| (entry.file_type(), entry.path()))?;
            let written = listing.get(path.strip_prefix(root)?);
            if entry?.is_dir() {
                open.push(path);
            } else if !path.ends_with(LISTING)
                && !written.is_some_and(|it| digest::of_file(&path).is_ok_and(|now| now == *it))
            {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}
