//! `restore`: new control planes from a backup. The workers stay as they are, and find them again.

use std::io::Seek;
use std::path::Path;

use anyhow::{Context as _, Result};
use futures::future::join_all;
use seatrial_base::{ExitCode, Failure, count, files, mounts};
use seatrial_config::{Code, Path as Place};
use seatrial_engine::Ledger;
use seatrial_engine::ResourceId;
use seatrial_node::Power;
use seatrial_render::{Node, Role, paths};
use seatrial_spec::{Platform, Spec};

use crate::archive::Backup;
use crate::backup::{Epoch, unpack_snapshot};
use crate::ready::After;
use crate::saved::{Metadata, State};
use crate::{
    Approvals, Cluster, Context, Depth, Folder, Installed, Purpose, Validation, backup_store, issuers, moment,
};

/// An API server without its etcd is slow to stop, and has nothing to lose.
const STOP: &str = r#"
for unit in kube-scheduler kube-controller-manager kube-apiserver etcd; do
  [ -e "/etc/systemd/system/$unit.service" ] || continue
  systemctl stop --no-block "$unit"
  systemctl kill --signal=KILL "$unit" 2>/dev/null || true
  systemctl stop "$unit"
done"#;

/// The new data is whole before the old is moved, and the old is never deleted.
const SWAP: &str = r#"
data=$1 kept=$2
umask 077
rm -rf "$data/incoming"
mkdir -p "$data/incoming"
tar -x --no-same-owner -C "$data/incoming"
sync -f "$data/incoming"
if [ -e "$data/member" ]; then mkdir -p "$kept"; mv "$data/member" "$kept"; echo kept; fi
mv "$data/incoming/member" "$data"
rmdir "$data/incoming""#;

/// A backup that is whole.
pub struct Restoration(Backup);

fn old_control_planes(cluster: &Cluster) -> Vec<Node> {
    cluster.leaving().into_iter().filter(|node| node.role == Role::ControlPlane).collect()
}

/// No API can be asked which volumes a control plane that must go has on its disk.
async fn require_consent(cluster: &Cluster, approvals: &Approvals) -> Result<()> {
    let platform = &cluster.platform;
    for node in old_control_planes(cluster).iter().filter(|_| platform.deletes_disks() && !approvals.delete_volumes) {
        if platform.shell(node).0.power()? != Power::Absent && platform.may_have_volumes(node).await? {
            let message =
                format!("the control plane {} is not in the file, and may hold the data of volumes", node.name);
            let help = "make `controlPlane` in install-config.yaml as it was last applied, or pass --delete-volumes";
            return Err(Failure::new(ExitCode::Other, message).help(help).into());
        }
    }
    Ok(())
}

/// Sets up the rest, and removes the old control planes. A worker that the file lacks is for `apply` to ask about.
async fn rejoin(cluster: &mut Cluster, approvals: &Approvals) -> Result<()> {
    let servers: Vec<_> =
        cluster.layout.control_planes().map(|node| format!("{}:{}", node.address, paths::API_PORT)).collect();
    let leaving = cluster.leaving().into_iter().filter(|node| node.role == Role::Worker);
    for node in leaving.chain(cluster.platform.user_managed_machines().0) {
        if let Err(error) =
            cluster.platform.shell(&node).write(paths::LEARNT_SERVERS, &serde_json::to_vec(&servers)?).await
        {
            cluster.context.progress.note(&format!("{} was not told of the control planes: {error:#}", node.name));
        }
    }
    loop {
        let old = old_control_planes(cluster);
        let is_old = |name: &str| old.iter().any(|node| node.name == name);
        let (graph, mut plan) = cluster.planned(cluster.leaving()).await?;
        plan.changes.retain(|change| !change.action.removes() || change.node().is_some_and(is_old));
        cluster.carry_out(&graph, &plan, After::Change, approvals).await?;
        cluster.state.layout.0.retain(|node| !is_old(&node.name));
        if old.is_empty() {
            return cluster.tell_of_volumes(&graph.api).await;
        }
    }
}

impl Restoration {
    /// A plain name that is no file here may be that of a backup which the control planes keep.
    pub async fn read(file: &Path, identity: Option<&Path>, folder: &Folder, context: &Context) -> Result<Self> {
        if let Some(name) = file.to_str().filter(|name| !name.contains('/') && !file.exists())
            && let Some(mut installed) = Installed::find(folder, context)?.filter(Installed::is_ours)
        {
            return backup_store::get(&mut installed, name).await.map(Self);
        }
        Backup::read(file, identity).map(Self)
    }

    /// Asks, and gives the folder whatever it lacks of the cluster.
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
        let (name, taken) = (&theirs.cluster_name, moment(backup.taken));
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

    /// The file says where the control planes are now. Where the files and variables that it names are lost, the backup's
    /// own settings stand.
    pub async fn validation(&self, folder: &Folder, context: &Context) -> Result<Validation> {
        let applied = self.0.applied()?;
        let mut validation = Validation::of_release(&folder.config(), applied.spec.version, context)?;
        let (document, written) = (&validation.checked.document, validation.checked.sound_part(&[]));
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

    /// With those of its files that can still be found.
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
        crate::removal::check_forgotten(&approvals.forget, &cluster.leaving())?;
        // The snapshot has the releases as they were, and the next `apply` sees to those.
        let whole = cluster.spec.clone();
        require_consent(&cluster, approvals).await?;
        cluster.state.reached = Some(whole.version);
        // The restored pods may hold tokens of any issuer that the backup knows.
        let restored = &self.0.remote_state.state;
        let mut known = issuers::used(&cluster.state);
        known.extend(issuers::used(restored).into_iter().filter(|it| !issuers::used(&cluster.state).contains(it)));
        cluster.state.issuers = known;
        cluster.platform.prefetch().await?;
        cluster.provision().await?;
        cluster.meet_machines().await?;
        cluster.begin(true).await?;
        cluster.spec.releases.clear();
        let mut outcome = self.rebuild(&mut cluster).await;
        let is_served = outcome.is_ok();
        if is_served {
            outcome = rejoin(&mut cluster, approvals).await;
        }
        cluster.spec = whole;
        if outcome.is_ok() {
            cluster.record_success();
        }
        let help =
            "the backup's data is in place, and the API serves it; mend the cause, and go on with `seatrial apply`";
        let outcome = outcome.and(cluster.finish().await);
        if let Err(error) = outcome {
            return Err(if is_served {
                Failure::from_error(error, ExitCode::Install).help(help).into()
            } else {
                error
            });
        }
        let control_planes = count(cluster.layout.control_planes().count(), "control plane");
        Ok(format!("The cluster {} is as it was at {}, on {control_planes}.", cluster.name(), moment(self.0.taken)))
    }

    /// Up to an API that serves the backup's data.
    async fn rebuild(&self, cluster: &mut Cluster) -> Result<()> {
        // They all found a new etcd, and none joins an old one.
        cluster.control_plane_status.uninitialized.clear();
        let members: Vec<_> = cluster.layout.control_planes().cloned().collect();
        let is_member = |name: &str| members.iter().any(|node| node.name == name);
        let graph = cluster.graph(Vec::new()).await?;
        cluster
            .build(&graph.with_needs(|it| matches!(&it.id, ResourceId::Installation(node) if is_member(node))))
            .await?;

        cluster.state.restoring = true;
        cluster.state.uid.clone_from(&self.0.remote_state.state.uid);
        cluster.save()?;
        let everyone: Vec<_> = cluster.everyone().control_planes().cloned().collect();
        let stopped =
            join_all(everyone.iter().map(async |node| cluster.platform.shell(node).run(STOP, &[]).await)).await;
        for (node, outcome) in everyone.iter().zip(stopped).filter(|(node, _)| is_member(&node.name)) {
            outcome.with_context(|| format!("{}: cannot stop the control plane", node.name))?;
        }
        let epoch = Epoch::new();
        for node in &members {
            self.put_data(cluster, node, &members, &epoch).await.with_context(|| node.name.clone())?;
        }

        let graph = cluster.graph(cluster.leaving()).await?;
        cluster.build(&graph.with_needs(|it| it.id == ResourceId::Api)).await?;
        // No kubelet will ever answer for a node that has gone since.
        let gone = self.0.remote_state.state.layout.with_leaving(&cluster.state.layout);
        let is_gone = |node: &&Node| {
            cluster.layout.node(&node.name).is_none()
                && (node.role == members[0].role || cluster.state.layout.node(&node.name).is_none())
        };
        for node in gone.0.iter().filter(is_gone) {
            graph.api.all::<k8s_openapi::api::core::v1::Node>().delete(&node.name).await?;
        }
        cluster.state.restoring = false;
        cluster.save()
    }

    async fn put_data(&self, cluster: &Cluster, node: &Node, members: &[Node], epoch: &Epoch) -> Result<()> {
        let (progress, scratch) = (&cluster.context.progress, cluster.folder.scratch());
        let task = progress.begin(&node.name, "the backup's data", None);
        mounts::remove_folder(&scratch)?;
        unpack_snapshot(&self.0, &cluster.store, node, members, epoch, &scratch).await?;
        let mut archive = tar::Builder::new(tempfile::tempfile()?);
        archive.sparse(false);
        archive.append_dir_all("member", scratch.join("member"))?;
        let mut file = archive.into_inner()?;
        mounts::remove_folder(&scratch)?;
        file.rewind()?;
        let kept = format!("{}/{}-{}", paths::REPLACED, epoch.began, epoch.token);
        if !cluster.platform.shell(node).stream(SWAP, &[paths::ETCD_DATA, &kept], file).await?.is_empty() {
            progress.note(&format!("{}: the data that it had is kept in {kept}", node.name));
        }
        task.finish();
        Ok(())
    }
}
