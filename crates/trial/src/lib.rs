//! The trial: the real binaries judge what `apply` would ship, in a sandbox that has no network and no disk.
//!
//! A binary stops at its first complaint. So the setting that caused it is found, by leaving out suspects until the
//! complaint changes, and the binary is asked again without it.

mod blame;
mod complaint;
mod hearing;
mod objects;
mod remarks;
pub mod sandbox;
mod vocabulary;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use seatrial_artifacts::Store;
use seatrial_base::progress::Progress;
use seatrial_base::{Arch, Artifact, digest, files};
use seatrial_check::spec::Platform;
use seatrial_check::{Checked, Component, Spec};
use seatrial_config::Finding;
use seatrial_render::Blueprint;

use crate::blame::Judge;
use crate::hearing::{Court, Mode};
use crate::sandbox::Sandbox;

/// Adds the binaries' findings to `checked`. Returns false if the file is too broken to be tried.
pub async fn run(checked: &mut Checked, store: &Store, progress: &dyn Progress) -> Result<bool> {
    let Some(spec) = checked.sound_part(&[]).filter(|spec| !matches!(spec.platform, Platform::Existing)) else {
        return Ok(false);
    };
    let programs = Component::ALL.map(Component::program);
    let described =
        try_join_all(programs.iter().chain([&Artifact::Agent]).map(|it| store.describe(*it, Arch::NATIVE))).await?;
    // The agent is seatrial itself, so a new release of ours judges afresh.
    let inputs: String =
        described.iter().map(|stored| stored.sha256.as_str()).chain([spec.digest().as_str()]).collect();
    let verdict = store.cache.private_folder("verdicts")?.join(digest::of(inputs));
    if verdict.exists() {
        tracing::debug!("this configuration has passed the trial before");
        return Ok(true);
    }

    let task = progress.begin("trial", &format!("Kubernetes {} judges the configuration", spec.version), None);
    let findings = hold(checked, spec, store).await?;
    task.finish();
    if findings.is_empty() {
        files::write(&verdict, "", 0o600)?;
    }
    findings.into_iter().for_each(|finding| checked.document.report(finding));
    Ok(true)
}

async fn hold(checked: &Checked, spec: Spec, store: &Store) -> Result<Vec<Finding>> {
    let verified =
        Component::ALL.map(async |it| anyhow::Ok((it, store.verified(it.program(), Arch::NATIVE).await?.path)));
    let programs = try_join_all(verified).await?;
    let sandbox = Sandbox::start(&programs).await?;
    let court = Court::new(sandbox, programs.into_iter().collect(), Blueprint::provisional(sample(spec.clone()))?);
    let judge = |component, pool| Judge::new(&court, checked, component, pool);

    let in_need_of_etcd = async {
        let (mut etcd, mut api, mut controllers, mut scheduler) = (
            judge(Component::Etcd, 0),
            judge(Component::ApiServer, 0),
            judge(Component::ControllerManager, 0),
            judge(Component::Scheduler, 0),
        );
        let servers = async { anyhow::Ok((etcd.settle(Mode::Live).await?, api.settle(Mode::Live).await?)) };
        let (_running, ..) = tokio::try_join!(servers, controllers.settle(Mode::Quick), scheduler.settle(Mode::Quick))?;
        // Only its serving flags go unread in the quick hearing.
        let has_flags = !spec.components[&Component::Scheduler].args.is_empty();
        let scheduling = async { if has_flags { scheduler.settle(Mode::Live).await } else { Ok(None) } };
        tokio::try_join!(controllers.settle(Mode::Live), scheduling)?;
        anyhow::Ok([etcd, api, controllers, scheduler].into_iter().flat_map(Judge::findings).collect::<Vec<_>>())
    };
    let on_their_own = async {
        let kubelets = spec
            .pools
            .iter()
            .enumerate()
            .filter(|(at, pool)| spec.pools[..*at].iter().all(|it| it.kubelet != pool.kubelet));
        let kubelets = kubelets.map(|(at, _)| (Component::Kubelet, at));
        let mut findings = Vec::new();
        for (component, pool) in kubelets.chain([(Component::KubeProxy, 0), (Component::Containerd, 0)]) {
            let mut judge = judge(component, pool);
            judge.settle(Mode::Quick).await?;
            findings.extend(judge.findings());
        }
        anyhow::Ok(findings)
    };
    let (first, second) = tokio::try_join!(in_need_of_etcd, on_their_own).context("the trial could not be held")?;
    Ok([first, second].concat())
}

/// The cluster with one machine in each pool, as a pool's machines differ only in their names and addresses.
fn sample(mut spec: Spec) -> Spec {
    for (at, pool) in spec.pools.iter_mut().enumerate() {
        let name = Some(format!("node-{at}"));
        pool.machines = vec![seatrial_check::spec::Machine { name, login: None, path: pool.path.clone() }];
    }
    // Empty pools have a machine now, for which the real networks may have no room.
    spec.networking.machine_network.clear();
    spec.networking.cluster_network.iter_mut().for_each(|network| network.host_prefix = 30);
    spec
}
