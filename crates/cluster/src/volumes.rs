//! The data in PersistentVolumes is the user's.

use anyhow::Result;
use seatrial_base::{Failure, Stage};
use seatrial_engine::{Action, Plan};
use seatrial_node::Platform;
use seatrial_render::{Node, paths};
use serde_json::Value;

use crate::Approvals;
use crate::addons::Addons;
use seatrial_api::{Api, items, name_of};

struct Volume {
    name: String,
    /// Its folder, if the data is on a node's own disk.
    path: Option<String>,
}

#[derive(Default)]
pub(crate) struct Volumes {
    listed: Vec<Volume>,
    /// The API could not be asked, and the disks show signs of some.
    unknown: bool,
}

/// The volumes of the whole cluster, or those that may have data on the `leaving` nodes.
pub(crate) async fn find(
    api: &Api,
    platform: &dyn Platform,
    nodes: &[Node],
    leaving: Option<&[Node]>,
) -> Result<Volumes> {
    if api.choose().await.is_err() {
        return unasked(platform, nodes).await;
    }
    let volume = |object: &Value| {
        let path =
            ["hostPath", "local"].iter().find_map(|kind| object["spec"][kind]["path"].as_str()).map(String::from);
        let is_concerned =
            leaving.is_none_or(|nodes| path.is_some() && nodes.iter().any(|node| may_be_on(object, &node.name)));
        is_concerned.then(|| Volume { name: name_of(object).into(), path })
    };
    Ok(Volumes {
        listed: api.list("/api/v1/persistentvolumes").await?.iter().filter_map(volume).collect(),
        unknown: false,
    })
}

pub(crate) async fn unasked(platform: &dyn Platform, nodes: &[Node]) -> Result<Volumes> {
    let signs = nodes.iter().map(|node| platform.may_have_volumes(node));
    Ok(Volumes { listed: Vec::new(), unknown: futures::future::try_join_all(signs).await?.contains(&true) })
}

/// Each removal looks again when its turn comes, so a cluster that is stopped is not asked here.
pub(crate) async fn require_consent_for_releases(addons: &Addons, plan: &Plan, approvals: &Approvals) -> Result<()> {
    for change in plan.changes.iter().filter(|change| change.action == Action::Delete && !approvals.delete_volumes) {
        if change.id.parts().0 == "release" && addons.api.choose().await.is_ok() {
            addons.forbid_losses(&change.id).await?;
        }
    }
    Ok(())
}

/// A volume is surely elsewhere only if each of its terms ties it to other nodes by name.
fn may_be_on(volume: &Value, node: &str) -> bool {
    let rules_out = |rule: &Value| {
        rule["key"] == "kubernetes.io/hostname"
            && rule["operator"] == "In"
            && !items(&rule["values"]).any(|it| it == node)
    };
    let terms = &volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"];
    terms.is_null() || items(terms).any(|term| !items(&term["matchExpressions"]).any(rules_out))
}

impl Volumes {
    fn are_at_risk(&self, platform: &dyn Platform) -> bool {
        platform.deletes_disks() && (self.unknown || self.listed.iter().any(|volume| volume.path.is_some()))
    }

    /// `loses_disk` says whether the cloud's disk of a volume's name is to be deleted.
    pub fn lines(&self, platform: &dyn Platform, loses_disk: impl Fn(&str) -> bool) -> Vec<String> {
        let line = |Volume { name, path }: &Volume| match path {
            Some(path) if platform.deletes_disks() => {
                format!("the volume {name} has its data in {path} on a machine, and would go with it")
            }
            Some(path) if path.starts_with(paths::VOLUMES) => {
                format!("the volume {name} keeps its data in {path} on its host, unless --delete-volumes is given")
            }
            Some(path) => format!("the volume {name} keeps its data in {path} on its host"),
            None if loses_disk(name) => format!("the volume {name} loses its data, as its disk is deleted"),
            None => format!("the volume {name} keeps its data, which is outside the machines"),
        };
        self.listed.iter().map(line).collect()
    }

    pub fn require_consent(&self, platform: &dyn Platform, approvals: &Approvals) -> Result<(), Failure> {
        if approvals.delete_volumes || !self.are_at_risk(platform) {
            return Ok(());
        }
        let (message, first) = match self.unknown {
            true => (
                "the cluster has had PersistentVolumes, and its API is down, so their data may be on the machines",
                "`seatrial apply` starts it again",
            ),
            false => (
                "PersistentVolumes have their data on machines that would be deleted",
                "copy the data and delete the volumes",
            ),
        };
        Err(Failure::new(Stage::Other, message).help(format!("{first}; or pass --delete-volumes to give the data up")))
    }
}
