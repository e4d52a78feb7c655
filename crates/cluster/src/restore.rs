//! `restore`: new control planes from a backup. The workers stay as they are, and find them again.

use std::io::Seek;
use std::path::Path;

use anyhow::{Context as _, Result};
use futures::future::join_all;
use seatrial_api::drain::node_path;
use seatrial_base::{Failure, Stage, count, files, mounts};
use seatrial_check::Spec;
use seatrial_check::spec::Platform;
use seatrial_engine::Ledger;
use seatrial_render::{Node, keys, paths};

use crate::archive::Backup;
use crate::backup::{new_token, unpack_snapshot};
use crate::saved::{Metadata, State};
use crate::{Approvals, Cluster, Context, Depth, Folder, Purpose, Review, moment};

/// Where a control plane keeps the data that a restore has replaced.
const REPLACED: &str = "/var/lib/seatrial/replaced";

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

/// A backup that is whole and this folder's, and that the user has agreed to.
pub struct Restoration(Backup);

impl Restoration {
    /// Gives the folder whatever it lacks of the cluster.
    pub fn begin(
        file: &Path,
        identity: Option<&Path>,
        folder: &Folder,
        context: &Context,
        approvals: &Approvals,
    ) -> Result<Self> {
        let backup = Backup::read(file, identity)?;
        let (theirs, applied) = (&backup.metadata, backup.applied()?);
        context.secrets.add(&applied.spec.secrets);
        let own = Metadata::read(folder)?;
        let state =
            State::read(folder).ok().flatten().filter(|state| state.keys.has_roots_of(&backup.replica.state.keys));
        if let Some(own) = own.as_ref().filter(|own| own.cluster_id != theirs.cluster_id) {
            let message =
                format!("the backup is of the cluster {}, and this folder is {}'s", theirs.cluster_id, own.cluster_id);
            return Err(Failure::new(Stage::Usage, message)
                .help("name that cluster's folder, or an empty one, with --dir")
                .into());
        }
        let (name, taken) = (&theirs.cluster_name, moment(backup.taken));
        approvals
            .confirm(context, &format!("Put {name} back to {taken}? All that it has stored since is set aside."))?;

        folder.prepare()?;
        if own.is_none() {
            theirs.write(folder)?;
        }
        if state.is_none() {
            folder.set_state_aside()?;
            let ledger = Ledger::new(&folder.state());
            ledger.adopt(backup.replica.ledger.clone());
            ledger.compact()?;
            backup.replica.state.write(folder)?;
        }
        files::write(&folder.lock_file(), &backup.lock, 0o644)?;
        if !folder.config().exists() {
            files::write(&folder.config(), &applied.config, 0o600)?;
        }
        Ok(Self(backup))
    }

    /// A file that was changed since the backup says where the control planes are now. Otherwise the backup's own
    /// settings stand, as the files and variables that they came from may be lost.
    pub async fn review(&self, folder: &Folder, context: &Context) -> Result<Review> {
        let applied = self.0.applied()?;
        let mut review = Review::of_release(&folder.config(), applied.spec.version, context)?;
        if review.checked.spec().is_none() && review.checked.document.sources[0].text == applied.config {
            review.take_as_read(self.relocated(folder)?, &applied.config).await?;
        } else {
            review.deepen(Depth::Live, Purpose::Restore).await?;
        }
        Ok(review)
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
        cluster.state.restoring = true;
        cluster.state.reached = Some(whole.version);
        cluster.platform.prefetch().await?;
        cluster.provision().await?;
        cluster.meet_machines().await?;
        cluster.begin(true).await?;
        cluster.spec.releases.clear();
        let outcome = self.rebuild(&mut cluster, approvals).await;
        cluster.spec = whole;
        cluster.state.restoring = outcome.is_err();
        outcome.and(cluster.finish().await)?;
        let control_planes = count(cluster.layout.control_planes().count(), "control plane");
        Ok(format!("The cluster {} is as it was at {}, on {control_planes}.", cluster.name(), moment(self.0.taken)))
    }

    async fn rebuild(&self, cluster: &mut Cluster, approvals: &Approvals) -> Result<()> {
        // They all found a new etcd, and none joins an old one.
        cluster.visit.newcomers.clear();
        let members: Vec<_> = cluster.layout.control_planes().cloned().collect();
        let is_member = |name: &str| members.iter().any(|node| node.name == name);
        let graph = cluster.graph(Vec::new()).await?;
        cluster.build(&graph.with_needs(|it| it.id.parts().0 == "installation" && is_member(&it.lane))).await?;

        let everyone: Vec<_> = cluster.everyone().control_planes().cloned().collect();
        let stopped =
            join_all(everyone.iter().map(async |node| cluster.platform.shell(node).run(STOP, &[]).await)).await;
        for (node, outcome) in everyone.iter().zip(stopped).filter(|(node, _)| is_member(&node.name)) {
            outcome.with_context(|| format!("{}: cannot stop the control plane", node.name))?;
        }
        let token = new_token();
        for node in &members {
            self.put_data(cluster, node, &members, &token).await.with_context(|| node.name.clone())?;
        }

        let graph = cluster.graph(cluster.leaving()).await?;
        cluster.build(&graph.with_needs(|it| it.id == seatrial_node::api_id())).await?;
        // No kubelet will ever answer for a node that has gone since.
        let gone = self.0.replica.state.layout.with_leaving(&cluster.state.layout);
        let is_gone = |node: &&Node| {
            cluster.layout.node(&node.name).is_none()
                && (node.role == members[0].role || cluster.state.layout.node(&node.name).is_none())
        };
        for node in gone.0.iter().filter(is_gone) {
            graph.api.delete(&node_path(&node.name)).await?;
        }
        cluster.converge(None, false, approvals).await
    }

    async fn put_data(&self, cluster: &Cluster, node: &Node, members: &[Node], token: &str) -> Result<()> {
        let (progress, scratch) = (&cluster.context.progress, cluster.folder.scratch());
        let task = progress.begin(&node.name, "the backup's data", None);
        mounts::remove_folder(&scratch)?;
        unpack_snapshot(&self.0, &cluster.store, node, members, token, &scratch).await?;
        let mut archive = tar::Builder::new(tempfile::tempfile()?);
        archive.sparse(false);
        archive.append_dir_all("member", scratch.join("member"))?;
        let mut file = archive.into_inner()?;
        mounts::remove_folder(&scratch)?;
        file.rewind()?;
        let kept = format!("{REPLACED}/{}-{token}", keys::now());
        if !cluster.platform.shell(node).stream(SWAP, &[paths::ETCD_DATA, &kept], file).await?.is_empty() {
            progress.note(&format!("{}: the data that it had is kept in {kept}", node.name));
        }
        task.finish();
        Ok(())
    }
}
