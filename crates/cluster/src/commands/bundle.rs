//! `bundle`: all that a file needs from the network, in one archive.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use seatrial_artifacts::{Store, is_bundle, write_bundle};
use seatrial_base::{Arch, Artifact, files};
use seatrial_helm::{Capabilities, Helm, manifests};
use seatrial_render::{Blueprint, objects, yaml};
use seatrial_spec::{self as spec, Spec, releases_between};

use crate::Validation;
use crate::persistence::state::State;
use crate::validation::validate::store_in;

/// The artifacts that run on the same computer as seatrial: for the trial, for `kubectl` and for backups.
const HERE: [Artifact; 11] = [
    Artifact::Etcd,
    Artifact::Etcdctl,
    Artifact::Etcdutl,
    Artifact::ApiServer,
    Artifact::ControllerManager,
    Artifact::Scheduler,
    Artifact::Containerd,
    Artifact::Kubelet,
    Artifact::KubeProxy,
    Artifact::Kubectl,
    Artifact::Helm,
];

pub struct Bundled {
    pub bytes: u64,
    /// The images that are not in the bundle, and must come from a registry or its mirror.
    pub images: Vec<String>,
}

impl Validation {
    /// For an existing cluster, the bundle also has its current Kubernetes version and each intermediate version.
    pub async fn write_bundle(&mut self, path: &Path) -> Result<Bundled> {
        let (spec, folder) = self.checked.spec().zip(self.folder.clone()).context("the file has errors")?;
        files::require_replaceable(path, "bundle", || is_bundle(path))?;
        let (state, cache) = (State::read(&folder)?, self.store(&spec)?.cache.clone());
        let current = state.as_ref().and_then(|state| state.current_version);
        // A bundle is often made from a copy of the folder that has only what is in git.
        let current = current.or(self.lock.as_ref().map(|lock| lock.kubernetes));
        let earlier = current
            .into_iter()
            .flat_map(|it| [vec![it], releases_between(it, spec.version, spec.artifacts.source)].concat());
        let of_hosts = state.iter().flat_map(|state| &state.layout.0).map(|node| node.arch);
        let arches: BTreeSet<_> =
            spec.pools.iter().map(|pool| pool.arch.unwrap_or(Arch::NATIVE)).chain(of_hosts).collect();
        let (mut locks, mut images) = (Vec::new(), BTreeSet::new());
        for version in earlier.chain([spec.version]).collect::<BTreeSet<_>>() {
            let spec = Spec { version, ..spec.clone() };
            let store = store_in(cache.clone(), &spec, self.lock.clone(), &self.context);
            let of_nodes =
                if spec.platform.has_nodes() { Blueprint::provisional(spec.clone())?.artifacts() } else { Vec::new() };
            let of_nodes = of_nodes.iter().flat_map(|(artifact, _)| arches.iter().map(|arch| (*artifact, *arch)));
            let wanted = of_nodes
                .chain(HERE.map(|it| (it, Arch::NATIVE)))
                .filter(|(it, _)| *it != Artifact::Agent && store.provides(*it));
            // An image is assembled where it is needed, so the bundle holds the program that the image is built from.
            let programs = wanted.map(|(artifact, arch)| {
                store.verified(seatrial_artifacts::program_of(artifact).unwrap_or(artifact), arch)
            });
            try_join_all(programs).await?;
            images.extend(self.images(&spec, &store).await?);
            locks.push(store.lockfile());
        }
        if matches!(spec.platform, spec::Platform::Local { .. }) {
            seatrial_local::image(&cache, spec.artifacts.mirror.as_deref(), &*self.context.progress).await?;
        }
        let images: Vec<_> = images.into_iter().filter(|image| !image.starts_with("seatrial.invalid/")).collect();
        let task = self.context.progress.begin("bundle", "write the archive", None);
        let bytes = write_bundle(path, cache.handed_out(), &locks, images.clone())?;
        task.finish();
        if let Some(lock) = locks.pop().filter(|_| self.lock.is_none()) {
            lock.write(&folder.lock_file())?;
        }
        Ok(Bundled { bytes, images })
    }

    async fn images(&self, spec: &Spec, store: &Store) -> Result<Vec<String>> {
        let own = if spec.platform.has_nodes() { objects(spec, seatrial_platforms::REGISTRY) } else { Vec::new() };
        let mut rendered: Vec<_> = own.iter().map(yaml).collect();
        for release in &spec.releases {
            let helm = Helm::new(store).await?;
            let chart = seatrial_helm::fetch(release, store, &helm, &*self.context.progress).await?;
            let cluster = Capabilities { kubernetes: spec.version, api_versions: Vec::new() };
            let text = helm.render(release, &chart, &release.effective_values(&|_| false), &cluster, false).await;
            rendered.push(text.with_context(|| format!("cannot list the images of {}", release.name))?);
        }
        Ok(rendered.iter().flat_map(|text| manifests(text)).filter(|it| !it.is_test).flat_map(|it| it.images).collect())
    }
}
