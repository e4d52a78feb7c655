//! The data in PersistentVolumes is the user's. Both the API and the machines' disks are asked for it.

use std::path::Path;

use anyhow::Result;
use futures::{StreamExt, stream};
use seatrial_agent::protocol::DATA_FOLDERS;
use seatrial_api::volumes::{Location, location, may_be_on};
use seatrial_api::{Api, name_of};
use seatrial_base::{ExitCode, Failure};
use seatrial_node::{Platform, Power};
use seatrial_render::{Node, VOLUME_NODE, VOLUME_PENDING, paths};
use serde_json::{Value, json};

use crate::Approvals;
use crate::graph::PARALLEL_MACHINES;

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
    /// It is on record as this cluster's, or has no record and one of this cluster's volumes names it.
    is_ours: bool,
    has_volume: bool,
    has_data: bool,
    /// Only its record is left.
    is_gone: bool,
}

/// What some nodes may hold.
#[derive(Default)]
pub(crate) struct Volumes {
    deletes_disks: bool,
    listed: Vec<Value>,
    folders: Vec<VolumeFolder>,
    /// The nodes whose disks were read.
    asked: Vec<String>,
    /// What could not be asked, and may hide data.
    pub unknown: Vec<String>,
}

/// Which volumes are of interest.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Cluster,
    /// Those that may have data on the nodes that are asked.
    Nodes,
}

impl Volumes {
    /// `api` is `None` if it does not answer.
    pub async fn find(
        api: Option<&Api>,
        platform: &dyn Platform,
        cluster_id: &str,
        nodes: &[Node],
        scope: Scope,
    ) -> Result<Self> {
        let mut found = Self { deletes_disks: platform.deletes_disks(), ..Self::default() };
        let exists = |node: &&Node| !platform.shell(node).0.power().is_ok_and(|power| power == Power::Absent);
        let nodes: Vec<_> = nodes.iter().filter(exists).collect();
        match api {
            Some(api) => found.listed = list(api, &nodes, scope).await?,
            None => {
                for node in &nodes {
                    if platform.may_have_volumes(node).await? {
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
                Err(error) if platform.may_have_folders(node) => {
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
                self.listed.iter().any(|volume| name_of(volume) == name && folder_node(volume) == Some(node));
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

    /// The folders, or only the records, that go when seatrial is taken off a host.
    pub fn folders_to_delete(&self, node: &str, approvals: &Approvals) -> Vec<String> {
        let goes = |it: &&VolumeFolder| it.node == node && it.is_ours && (approvals.delete_volumes || it.is_gone);
        self.folders.iter().filter(goes).map(|folder| folder.name.clone()).collect()
    }

    /// Folders that hold data, and that no PersistentVolume is known to name.
    fn strays(&self) -> impl Iterator<Item = &VolumeFolder> {
        self.folders.iter().filter(|folder| folder.has_data && !folder.has_volume)
    }

    fn is_at_risk(&self, volume: &Value) -> bool {
        match location(volume) {
            Location::Path(path) => {
                self.deletes_disks || DATA_FOLDERS.iter().any(|folder| Path::new(&path).starts_with(folder))
            }
            Location::Unknown(_) => self.deletes_disks,
            Location::External => false,
        }
    }

    /// What becomes of each if the nodes go. `loses_disk` says whether the cloud's disk of a volume's name is to be deleted.
    pub fn lines(&self, approvals: &Approvals, loses_disk: impl Fn(&str) -> bool) -> Vec<String> {
        let fate = if approvals.delete_volumes { "is deleted" } else { "stays, unless --delete-volumes is given" };
        let mut lines = Vec::new();
        for volume in &self.listed {
            let (name, is_at_risk) = (name_of(volume), self.is_at_risk(volume));
            let is_our_folder = self.folders.iter().any(|it| it.name == name && it.has_volume && it.is_ours);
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
        for VolumeFolder { node, name, is_ours, .. } in self.strays() {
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

    pub fn require_consent(&self, approvals: &Approvals) -> Result<(), Failure> {
        let has_data =
            self.listed.iter().any(|it| self.is_at_risk(it)) || self.deletes_disks && self.strays().next().is_some();
        let (message, first) = match self.unknown.first() {
            _ if approvals.delete_volumes => return Ok(()),
            _ if has_data => (
                "the data of volumes may be on machines that would be removed".into(),
                "copy the data and delete it there",
            ),
            Some(reason) if self.deletes_disks => (
                format!("cannot tell whether the machines hold the data of volumes, as {reason}"),
                "`seatrial apply` starts what is stopped",
            ),
            _ => return Ok(()),
        };
        Err(Failure::new(ExitCode::Other, message)
            .help(format!("{first}; or pass --delete-volumes to give the data up")))
    }

    /// This cluster's folders that hold data, though no volume names them.
    pub fn orphans(&self) -> Vec<String> {
        let line = |VolumeFolder { node, name, .. }: &VolumeFolder| {
            format!("{}/{name} on {node} holds data that no PersistentVolume owns any more", paths::VOLUMES)
        };
        self.strays().filter(|folder| folder.is_ours || self.deletes_disks).map(line).collect()
    }

    /// The claimed volumes whose folder is gone, or whose node is not among `nodes`.
    pub fn losses(&self, nodes: &[Node]) -> Vec<String> {
        let mut lines = Vec::new();
        for volume in self.listed.iter().filter(|volume| volume["status"]["phase"] == "Bound") {
            let (name, claim) = (name_of(volume), &volume["spec"]["claimRef"]);
            let Some(node) = folder_node(volume) else { continue };
            let has_folder = self.folders.iter().any(|it| it.name == name && it.node == node && !it.is_gone);
            let is_pending = !volume["metadata"]["annotations"][VOLUME_PENDING].is_null();
            let reason = if nodes.iter().all(|it| it.name != node) {
                format!("its node {node} has left the cluster")
            } else if self.asked.iter().any(|it| it == node) && !has_folder && !is_pending {
                format!("{}/{name} is gone from {node}", paths::VOLUMES)
            } else {
                continue;
            };
            let [namespace, claim] = ["namespace", "name"].map(|key| claim[key].as_str().unwrap_or_default());
            lines.push(format!(
                "the volume of the claim {namespace}/{claim} has lost its data, as {reason}; no pod starts on it until \
                 you put the data back or delete the claim"
            ));
        }
        lines
    }
}

/// The node that holds a volume of the default class.
fn folder_node(volume: &Value) -> Option<&str> {
    volume["metadata"]["labels"][VOLUME_NODE].as_str()
}

async fn list(api: &Api, nodes: &[&Node], scope: Scope) -> Result<Vec<Value>> {
    let mut volumes = api.list("/api/v1/persistentvolumes").await?;
    if scope == Scope::Nodes {
        let live = api.list_metadata("/api/v1/nodes").await?;
        let object = |node: &&Node| {
            let registered = live.iter().find(|object| name_of(object) == node.name).cloned();
            registered.unwrap_or_else(|| json!({"metadata": {"name": node.name}}))
        };
        let objects: Vec<_> = nodes.iter().map(object).collect();
        volumes.retain(|volume| objects.iter().any(|node| may_be_on(volume, node)));
    }
    Ok(volumes)
}
