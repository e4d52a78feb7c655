//! Finds the user's data in PersistentVolumes, so that it is not deleted by accident. Both the API and the machines'
//! disks are queried.

use std::path::Path;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{self as k8s, PersistentVolume};
use seatrial_agent::protocol::DATA_FOLDERS;
use seatrial_api::volumes::{Location, location, may_be_on, phase};
use seatrial_api::{Api, ListParams, ObjectExt};
use seatrial_base::Observed;
use seatrial_base::{ExitCode, Failure};
use seatrial_node::Platform;
use seatrial_plan::checks::require_volume_consent;
use seatrial_render::{Node, VOLUME_NODE, VOLUME_PENDING, paths};

use crate::parallel::PARALLEL_MACHINES;

/// Prints the owner, the content and the name of each folder, and of each record whose folder is gone.
const LIST: &str = r#"
for path in "$1"/* "$2"/*; do
  name=${path##*/} owner=-
  if [ ! -e "$path" ] || [ "$name" = lost+found ]; then continue; fi
  [ ! -f "$2/$name" ] || read -r owner <"$2/$name" || true
  if [ "$path" = "$2/$name" ]; then
    [ -e "$1/$name" ] || printf '%s gone %s\0' "$owner" "$name"
  elif [ -n "$(ls -A "$path")" ]; then
    printf '%s data %s\0' "$owner" "$name"
  else
    printf '%s empty %s\0' "$owner" "$name"
  fi
done"#;

/// A folder under [`paths::VOLUMES`].
struct VolumeFolder {
    node: String,
    name: String,
    /// The folder is recorded as this cluster's, or has no record and one of this cluster's volumes names it.
    is_ours: bool,
    has_volume: bool,
    has_data: bool,
    /// The folder was deleted, and only its ownership record is left.
    is_gone: bool,
}

/// The volumes and volume folders that a set of nodes may hold.
#[derive(Default)]
pub(crate) struct Volumes {
    deletes_disks: bool,
    listed: Vec<PersistentVolume>,
    folders: Vec<VolumeFolder>,
    /// The nodes whose disks were read.
    asked: Vec<String>,
    /// The reason for each query that failed, and so may have missed data.
    pub unknown: Vec<String>,
}

/// Which volumes are of interest.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Cluster,
    /// Only the volumes that may have data on the given nodes.
    Nodes,
}

impl Volumes {
    /// `api` is `None` if the API does not answer.
    pub async fn find(
        api: Option<&Api>,
        platform: &dyn Platform,
        cluster_id: &str,
        nodes: &[Node],
        scope: Scope,
    ) -> Result<Self> {
        let mut found = Self { deletes_disks: platform.deletes_disks(), ..Self::default() };
        let mut existing = Vec::new();
        for node in nodes {
            if !platform.shell(node).is_absent().await {
                existing.push(node);
            }
        }
        let nodes = existing;
        match api {
            Some(api) => found.listed = list(api, &nodes, scope).await?,
            None => {
                for node in &nodes {
                    if platform.shell(node).0.may_have_volumes().await? {
                        found.add_unknown("the API does not answer".into());
                    }
                }
            }
        }
        let ask = async |node: &Node| platform.shell(node).run(LIST, &[paths::VOLUMES, paths::VOLUME_OWNERS]).await;
        let asks: Vec<_> = nodes.iter().map(|node| ask(node)).collect();
        let answers: Vec<_> = stream::iter(asks).buffered(PARALLEL_MACHINES).collect().await;
        for (node, answer) in nodes.into_iter().zip(answers) {
            match answer {
                Ok(listing) => found.add_folders(&node.name, &listing, cluster_id),
                Err(error) if platform.shell(node).0.may_have_volume_folders() => {
                    found.add_unknown(format!("the disk of {} cannot be read: {error:#}", node.name));
                }
                Err(_) => {}
            }
        }
        Ok(found)
    }

    pub fn add_unknown(&mut self, reason: String) {
        if !self.unknown.contains(&reason) {
            self.unknown.push(reason);
        }
    }

    fn add_folders(&mut self, node: &str, listing: &str, cluster_id: &str) {
        self.asked.push(node.into());
        for entry in listing.split_terminator('\0') {
            let [owner, content, name] = entry.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
            let has_volume =
                self.listed.iter().any(|volume| volume.name() == name && folder_node(volume) == Some(node));
            self.folders.push(VolumeFolder {
                node: node.into(),
                name: name.into(),
                is_ours: owner == cluster_id || owner == "-" && has_volume,
                has_volume,
                has_data: content == "data",
                is_gone: content == "gone",
            });
        }
    }

    /// The folders, or the records of missing folders, to delete when seatrial is removed from a host.
    pub fn folders_to_delete(&self, node: &str, delete_volumes: bool) -> Vec<String> {
        let goes = |folder: &&VolumeFolder| folder.node == node && folder.is_ours && (delete_volumes || folder.is_gone);
        self.folders.iter().filter(goes).map(|folder| folder.name.clone()).collect()
    }

    /// Folders that hold data, and that no PersistentVolume is known to name.
    fn unowned_folders(&self) -> impl Iterator<Item = &VolumeFolder> {
        self.folders.iter().filter(|folder| folder.has_data && !folder.has_volume)
    }

    fn is_at_risk(&self, volume: &PersistentVolume) -> bool {
        match location(volume) {
            Location::Path(path) => {
                self.deletes_disks || DATA_FOLDERS.iter().any(|folder| Path::new(&path).starts_with(folder))
            }
            Location::Unknown(_) => self.deletes_disks,
            Location::External => false,
        }
    }

    /// Describes what happens to each volume if the nodes are removed. `loses_disk` says whether the cloud disk with a
    /// volume's name will be deleted.
    pub fn lines(&self, delete_volumes: bool, loses_disk: impl Fn(&str) -> bool) -> Vec<String> {
        let fate = if delete_volumes { "is deleted" } else { "stays, unless --delete-volumes is given" };
        let mut lines = Vec::new();
        for volume in &self.listed {
            let name = volume.name();
            let is_at_risk = self.is_at_risk(volume);
            let is_our_folder =
                self.folders.iter().any(|folder| folder.name == name && folder.has_volume && folder.is_ours);
            let what = match location(volume) {
                Location::Path(path) if is_at_risk => {
                    format!("has its data in {path} on a machine, and would go with it")
                }
                Location::Path(path) if is_our_folder => format!("has its data in {path} on its host, which {fate}"),
                Location::Path(path) => format!("keeps its data in {path} on its host"),
                Location::Unknown(driver) => {
                    let driver = driver.map(|driver| format!("is of the driver {driver}, and ")).unwrap_or_default();
                    let fate = if is_at_risk { "would go with them" } else { "stays there" };
                    format!("{driver}may have its data on the machines, which {fate}")
                }
                Location::External if loses_disk(name) => "loses its data, as its disk is deleted".into(),
                Location::External => "keeps its data, which is outside the machines".into(),
            };
            lines.push(format!("the volume {name} {what}"));
        }
        for VolumeFolder { node, name, is_ours, .. } in self.unowned_folders() {
            let fate = match is_ours {
                _ if self.deletes_disks => "would go with the machine",
                true => fate,
                false => "stays, as it is not on record as this cluster's",
            };
            lines.push(format!("the data in {}/{name} on {node} {fate}", paths::VOLUMES));
        }
        lines.extend(self.unknown.iter().map(|reason| format!("there may be more, as {reason}")));
        lines
    }

    pub fn require_consent(&self, delete_volumes: bool) -> Result<(), Failure> {
        require_volume_consent(&self.loses_data(), delete_volumes)
    }

    fn loses_data(&self) -> Observed<bool> {
        let has_volumes = self.listed.iter().any(|volume| self.is_at_risk(volume));
        if has_volumes || self.deletes_disks && self.unowned_folders().next().is_some() {
            return Observed::Known(true);
        }
        match self.unknown.first() {
            Some(reason) if self.deletes_disks => Observed::Unknown(Failure::new(ExitCode::Other, reason)),
            _ => Observed::Known(false),
        }
    }

    /// This cluster's folders that hold data, though no volume names them.
    pub fn orphans(&self) -> Vec<String> {
        let line = |VolumeFolder { node, name, .. }: &VolumeFolder| {
            format!("{}/{name} on {node} holds data that no PersistentVolume owns any more", paths::VOLUMES)
        };
        self.unowned_folders().filter(|folder| folder.is_ours || self.deletes_disks).map(line).collect()
    }

    /// The claimed volumes whose folder is gone, or whose node is not among `nodes`.
    pub fn losses(&self, nodes: &[Node]) -> Vec<String> {
        let mut lines = Vec::new();
        for volume in self.listed.iter().filter(|volume| phase(volume) == Some("Bound")) {
            let name = volume.name();
            let Some(node) = folder_node(volume) else { continue };
            let has_folder =
                self.folders.iter().any(|folder| folder.name == name && folder.node == node && !folder.is_gone);
            let is_pending = volume.annotation(VOLUME_PENDING).is_some();
            let reason = if nodes.iter().all(|known| known.name != node) {
                format!("its node {node} has left the cluster")
            } else if self.asked.iter().any(|asked| asked == node) && !has_folder && !is_pending {
                format!("{}/{name} is gone from {node}", paths::VOLUMES)
            } else {
                continue;
            };
            let claim = volume.spec.as_ref().and_then(|spec| spec.claim_ref.clone()).unwrap_or_default();
            let claim = format!("{}/{}", claim.namespace.unwrap_or_default(), claim.name.unwrap_or_default());
            lines.push(format!(
                "the volume of the claim {claim} has lost its data, as {reason}; no pod starts on it until \
                 you put the data back or delete the claim"
            ));
        }
        lines
    }
}

/// The node that holds a volume of the default class.
fn folder_node(volume: &PersistentVolume) -> Option<&str> {
    volume.label(VOLUME_NODE)
}

async fn list(api: &Api, nodes: &[&Node], scope: Scope) -> Result<Vec<PersistentVolume>> {
    let mut volumes = api.all::<PersistentVolume>().list().await?;
    if scope == Scope::Nodes {
        let live = api.all::<k8s::Node>().list_metadata(&ListParams::default()).await?;
        let metadata = |name: &str| live.iter().find(|object| object.name() == name).map(|object| &object.metadata);
        volumes.retain(|volume| nodes.iter().any(|node| may_be_on(volume, &node.name, metadata(&node.name))));
    }
    Ok(volumes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_folders(listing: &str, deletes_disks: bool) -> Volumes {
        let mut volumes = Volumes { deletes_disks, ..Volumes::default() };
        volumes.add_folders("w1", listing, "ours");
        volumes
    }

    #[test]
    fn only_this_clusters_folders_are_deleted_and_only_with_consent() {
        let volumes = with_folders("ours data a\0theirs data b\0- data c\0ours gone d\0", false);
        assert_eq!(volumes.folders_to_delete("w1", false), ["d"]);
        assert_eq!(volumes.folders_to_delete("w1", true), ["a", "d"]);
        assert!(volumes.folders_to_delete("w2", true).is_empty());
    }

    #[test]
    fn deleting_a_disk_that_has_data_or_cannot_be_read_needs_consent() {
        assert!(with_folders("- data a\0", true).require_consent(false).is_err());
        assert!(with_folders("- data a\0", true).require_consent(true).is_ok());
        assert!(with_folders("- data a\0", false).require_consent(false).is_ok());
        let mut volumes = with_folders("ours empty a\0", true);
        assert!(volumes.require_consent(false).is_ok());
        volumes.add_unknown("the API does not answer".into());
        assert!(volumes.require_consent(false).is_err());
    }
}
