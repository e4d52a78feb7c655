use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use seatrial_artifacts::Stored;
use seatrial_base::progress::Progress;
use seatrial_base::{Arch, Artifact};
use seatrial_render::{Blueprint, Node, NodeUnit};
use tokio::sync::OnceCell;

use crate::Shell;
use crate::survey::{self, Survey};

/// The stored file, with its digest, for each artifact that the cluster needs.
pub type Artifacts = HashMap<(Artifact, Arch), Stored>;

/// The machine of one node. The node's resources share it, so its facts and files are queried only once.
pub struct NodeHost {
    pub node: Node,
    pub shell: Shell,
    pub(crate) blueprint: Arc<Blueprint>,
    pub(crate) artifacts: Arc<Artifacts>,
    pub(crate) progress: Arc<dyn Progress>,
    likely: OnceLock<Vec<NodeUnit>>,
    observed: OnceCell<Vec<NodeUnit>>,
    survey: OnceCell<Survey>,
}

impl NodeHost {
    pub fn new(
        node: Node,
        shell: Shell,
        blueprint: Arc<Blueprint>,
        artifacts: Arc<Artifacts>,
        progress: Arc<dyn Progress>,
    ) -> Self {
        let (likely, observed, survey) = Default::default();
        Self { node, shell, blueprint, artifacts, progress, likely, observed, survey }
    }

    /// The node's units, rendered for the machine's facts. Until those are known, the likely facts are used.
    pub fn units(&self) -> &[NodeUnit] {
        self.observed.get().unwrap_or_else(|| {
            self.likely.get_or_init(|| self.blueprint.units(&self.node, &self.shell.0.likely_facts()))
        })
    }

    pub async fn learn_facts(&self) -> Result<()> {
        let render =
            async || anyhow::Ok(self.blueprint.units(&self.node, &survey::facts(&self.shell, &self.node).await?));
        self.observed.get_or_try_init(render).await.map(drop)
    }

    /// The machine's state when it was first observed. The result is cached.
    pub(crate) async fn survey(&self) -> Result<&Survey> {
        self.learn_facts().await?;
        let take = async || {
            let artifacts = self.units().iter().flat_map(|unit| self.artifacts_of(unit));
            let artifacts: Vec<_> = artifacts.map(|(_, path, stored)| (path, stored.sha256.as_str())).collect();
            survey::take(&self.shell, self.units(), &artifacts).await
        };
        self.survey.get_or_try_init(take).await
    }

    /// Whether the machine was observed, and this unit was running.
    pub fn was_seen_running(&self, unit: &str) -> bool {
        self.survey.get().is_some_and(|survey| survey.running.contains(unit))
    }

    /// Whether the machine was observed, and this unit had been installed successfully on it before.
    pub(crate) fn was_seen_installed(&self, unit: &str) -> bool {
        self.survey.get().and_then(|survey| survey.records.get(unit)).is_some_and(|record| record.settled)
    }

    pub(crate) fn was_seen_with(&self, path: &str, digest: &str) -> bool {
        self.survey.get().and_then(|survey| survey.files.get(path)).is_some_and(|found| found == digest)
    }

    /// A unit's artifacts that the artifact source has, each with its path on the node.
    pub(crate) fn artifacts_of<'m>(
        &'m self,
        unit: &'m NodeUnit,
    ) -> impl Iterator<Item = (Artifact, &'m str, &'m Stored)> {
        let described = |(artifact, path): &'m (Artifact, String)| {
            Some((*artifact, path.as_str(), self.artifacts.get(&(*artifact, self.node.arch))?))
        };
        unit.artifacts.iter().filter_map(described)
    }

    /// Fails if one of the machine's units keeps crashing. The error includes that unit's log.
    pub async fn watch_units(&self) -> Result<()> {
        let units = self.units().iter().filter(|unit| unit.process.is_some()).map(|unit| unit.name.name());
        self.shell.agent(&["watch"].into_iter().chain(units).collect::<Vec<_>>(), &[]).await.map(drop)
    }
}
