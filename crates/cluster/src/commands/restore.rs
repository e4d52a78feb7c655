//! `restore`: rebuilds the control planes from a backup. The workers stay as they are, and reconnect.

use std::path::Path;

use anyhow::Result;
use seatrial_base::{ExitCode, Failure, count, files};
use seatrial_config::{Code, Path as Place};
use seatrial_engine::Ledger;
use seatrial_engine::ResourceId;
use seatrial_plan::{Input, PlanScope, ReplanReason, RestoreStage, plan_restore};
use seatrial_render::Role;
use seatrial_spec::{Platform, Spec};

use crate::executor::phases::Run;
use crate::observe::Observe;
use crate::persistence::archive::Backup;
use crate::persistence::backup_store;
use crate::persistence::issuers;
use crate::persistence::state::{Metadata, State};
use crate::resources::removal::check_forgotten;
use crate::{Approvals, Cluster, Context, Depth, Folder, Installed, Purpose, Validation, format_time};

/// A backup that has been read and has passed its checksums.
pub struct Restoration(Backup);

/// Requires `--delete-volumes` to remove a control plane that may hold volume data. The API is not available to tell
/// which volumes it has.
async fn require_consent(cluster: &Cluster, approvals: &Approvals) -> Result<()> {
    if approvals.delete_volumes || !cluster.platform.deletes_disks() {
        return Ok(());
    }
    for node in cluster.leaving_nodes().iter().filter(|node| node.role == Role::ControlPlane) {
        let shell = cluster.platform.shell(node);
        if !shell.is_absent().await && shell.0.may_have_volumes().await? {
            let message =
                format!("the control plane {} is not in the file, and may hold the data of volumes", node.name);
            let help = "make `controlPlane` in install-config.yaml as it was last applied, or pass --delete-volumes";
            return Err(Failure::new(ExitCode::Other, message).help(help).into());
        }
    }
    Ok(())
}

impl Restoration {
    /// Reads the backup. A bare name that is not a local file is looked up among the backups on the control planes.
    pub async fn read(file: &Path, identity: Option<&Path>, folder: &Folder, context: &Context) -> Result<Self> {
        if let Some(name) = file.to_str().filter(|name| !name.contains('/') && !file.exists())
            && let Some(mut installed) = Installed::find(folder, context)?.filter(Installed::is_ours)
        {
            return backup_store::get(&mut installed, name).await.map(Self);
        }
        Backup::read(file, identity).map(Self)
    }

    /// Asks for approval, then restores from the backup whatever files the folder lacks.
    pub fn begin(&self, folder: &Folder, context: &Context, approvals: &Approvals) -> Result<()> {
        let Self(backup) = self;
        let (theirs, applied) = (&backup.metadata, backup.applied()?);
        context.secrets.add(&applied.spec.secrets);
        let own = Metadata::read(folder)?;
        let state =
            State::read(folder).ok().flatten().filter(|state| state.keys.has_roots_of(&backup.remote_state.state.keys));
        if let Some(own) = own.as_ref().filter(|own| own.cluster_id != theirs.cluster_id) {
            let message =
                format!("the backup is of the cluster {}, and this folder is {}'s", theirs.cluster_id, own.cluster_id);
            return Err(Failure::new(ExitCode::Usage, message)
                .help("name that cluster's folder, or an empty one, with --dir")
                .into());
        }
        let (name, taken) = (&theirs.cluster_name, format_time(backup.taken));
        approvals
            .confirm(context, &format!("Put {name} back to {taken}? All that it has stored since is set aside."))?;

        folder.prepare()?;
        if own.is_none() {
            theirs.write(folder, &backup.remote_state.state.secrets_used())?;
        }
        if state.is_none() || folder.open_ledger().1.is_some() {
            folder.set_state_aside()?;
            let ledger = Ledger::new(&folder.state());
            ledger.adopt(backup.remote_state.ledger.clone());
            ledger.compact()?;
            backup.remote_state.state.write(folder)?;
        }
        files::write(&folder.lock_file(), &backup.lock, 0o644)?;
        if !folder.config().exists() {
            files::write(&folder.config(), &applied.config, 0o600)?;
        }
        Ok(())
    }

    /// Validates the file, which says where the control planes are now. If the files or variables that it refers to are
    /// lost, the backup's settings are used instead.
    pub async fn validation(&self, folder: &Folder, context: &Context) -> Result<Validation> {
        let applied = self.0.applied()?;
        let mut validation = Validation::of_version(&folder.config(), applied.spec.version, context)?;
        let (document, written) = (&validation.checked.document, validation.checked.valid_part(&[]));
        let is_unchanged = document.sources[0].text == applied.config;
        let lacks_files = document.findings().iter().any(|finding| finding.code == Code::Unreadable);
        let hosts = written
            .filter(|it| matches!(it.platform, Platform::Ssh(_)) && !document.has_doubts(&Place::of("platform")));
        if document.has_errors() && (is_unchanged || lacks_files && hosts.is_some()) {
            let mut spec = self.relocated(folder)?;
            if let Some(written) = hosts.filter(|_| !is_unchanged) {
                context.progress.note("install-config.yaml cannot be read whole, so only its hosts are taken from it");
                for pool in &mut spec.pools {
                    let now = written.pools.iter().find(|it| it.name == pool.name);
                    pool.machines = now.map(|it| it.machines.clone()).unwrap_or_default();
                }
                spec.platform = written.platform;
            }
            validation.take_as_read(spec, &applied.config).await?;
        } else {
            validation.validate(Depth::Live, Purpose::Restore).await?;
        }
        Ok(validation)
    }

    /// The backup's spec, with its SSH files looked up in `folder` first. Paths that no longer exist are dropped.
    fn relocated(&self, folder: &Folder) -> Result<Spec> {
        let mut spec = self.0.applied()?.spec.clone();
        if let (Platform::Ssh(settings), Some(saved)) = (&mut spec.platform, &self.0.metadata.ssh) {
            let files = [
                (&mut settings.private_key_file, &saved.settings.private_key_file),
                (&mut settings.known_hosts_file, &saved.settings.known_hosts_file),
            ];
            for (path, from_folder) in files {
                let here = from_folder.as_ref().and_then(|it| std::path::absolute(folder.0.join(it)).ok());
                *path = [here, path.take()].into_iter().flatten().find(|it| it.exists());
            }
        }
        spec.artifacts.bundle.take_if(|path| !path.exists());
        Ok(spec)
    }

    pub async fn carry_out(&self, mut cluster: Cluster, approvals: &Approvals) -> Result<String> {
        check_forgotten(&approvals.forget, &cluster.leaving_nodes())?;
        require_consent(&cluster, approvals).await?;
        cluster.state.current_version = Some(cluster.spec.version);
        // The restored pods may hold tokens of any issuer that the backup knows.
        cluster.state.issuers = issuers::used(&cluster.state);
        for issuer in issuers::used(&self.0.remote_state.state) {
            if !cluster.state.issuers.contains(&issuer) {
                cluster.state.issuers.push(issuer);
            }
        }
        cluster.platform.prefetch().await?;
        if cluster.spec.cloud().is_some() {
            cluster.connect_to_machines().await?;
        }

        let mut run = Run { backup: Some(&self.0), ..Run::new(approvals) };
        let mut stage = RestoreStage::NotBegun;
        let outcome = self.run_plans(&mut cluster, &mut run, &mut stage).await;
        if outcome.is_ok() {
            cluster.record_success();
        }
        let recorded = if run.completed.save_state { cluster.record_end().await } else { Ok(()) };
        match outcome.and(recorded) {
            Err(error) if stage == RestoreStage::ApiServes => {
                let help = "the backup's data is in place, and the API serves it; fix the cause, and go on with `seatrial apply`";
                return Err(Failure::from_error(error, ExitCode::Install).help(help).into());
            }
            outcome => outcome?,
        }
        let control_planes = count(cluster.layout.control_planes().count(), "control plane");
        Ok(format!(
            "The cluster {} is as it was at {}, on {control_planes}.",
            cluster.name(),
            format_time(self.0.taken)
        ))
    }

    async fn run_plans(&self, cluster: &mut Cluster, run: &mut Run<'_>, stage: &mut RestoreStage) -> Result<()> {
        let scope = PlanScope::Round { has_outdated_machines: false };
        loop {
            // The control planes all start one new etcd cluster, so none joins the old one.
            cluster.control_plane_status.uninitialized.clear();
            let is_chosen = |id: &ResourceId| stage.observes(id, &cluster.layout);
            // The snapshot has the Helm releases as they were. The next `apply` reconciles them.
            let observe = Observe { is_chosen: &is_chosen, with_releases: false, approvals: run.approvals };
            let planner = |input: &Input<'_>| plan_restore(input, *stage, &self.0.remote_state.state.layout);
            let planned = cluster.observe_and_plan(observe, &scope, run.completed, planner).await?;
            match cluster.execute(&planned, run).await? {
                None => return cluster.warn_of_volumes(&planned.graph.api).await,
                Some(ReplanReason::DataRestored) => *stage = RestoreStage::DataRestored,
                Some(ReplanReason::ApiRestored) => {
                    *stage = RestoreStage::ApiServes;
                    cluster.state.restoring = false;
                    cluster.save().await?;
                }
                Some(_) => {}
            }
        }
    }
}
