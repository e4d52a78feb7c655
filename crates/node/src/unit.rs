//! A unit on a machine, as a resource.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_agent::protocol::{Install, InstallFile, Installed, drop_in_folder};
use seatrial_base::Unit;
use seatrial_base::{ExitCode, Failure, digest};
use seatrial_engine::Scope;
use seatrial_engine::{Action, Change, Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_render::NodeUnit;

use crate::staging::ARTIFACT_MODE;
use crate::survey::file_digest;
use crate::{NodeHost, Shell};

/// The field that differs for a unit that is down.
const STATE: &str = "state";
const AT_BOOT: &str = "at boot";
const LAST_CHANGE: &str = "last change";
const RUNNING: &str = "running";
const ENABLED: &str = "starts";
const FINISHED: &str = "finished";

pub struct UnitResource {
    pub machine: Arc<NodeHost>,
    /// The unit's position among the machine's units.
    pub index: usize,
    /// The unit's prerequisites, other than the units of its own machine.
    pub needs: Vec<ResourceId>,
}

impl UnitResource {
    pub fn unit(&self) -> &NodeUnit {
        &self.machine.units()[self.index]
    }

    /// Whether this update changes something that is in service.
    pub fn is_disruptive(&self, update: &Change) -> bool {
        // A unit that is down or never came up serves nobody, and may need its peers to start at the same time.
        let is_down = update.differences.iter().any(|it| it.name == STATE || (it.name == LAST_CHANGE && !it.drifted));
        !is_down && self.needs_restart(update)
    }

    /// Whether this update restarts the unit. Starting or enabling it does not, nor does a file that it reloads itself.
    pub fn needs_restart(&self, update: &Change) -> bool {
        let files = &self.unit().files;
        let is_live =
            |name: &str| [AT_BOOT, STATE].contains(&name) || files.iter().any(|file| file.live && file.path == name);
        update.action == Action::Update && update.differences.iter().any(|it| !is_live(&it.name))
    }

    /// Whether a command was interrupted while it changed this unit.
    pub fn was_left_unfinished(update: &Change) -> bool {
        update.differences.iter().any(|it| it.name == LAST_CHANGE && it.drifted)
    }

    /// Installs the unit. With `hold`, the node keeps the previous files. Returns whether it did, in which case the
    /// node waits for [`Self::commit`] or [`Self::roll_back`].
    pub async fn install(&self, hold: bool) -> Result<bool> {
        self.machine.learn_facts().await?;
        let unit = self.unit();
        let files = unit.files.iter().map(|file| InstallFile {
            path: file.path.clone(),
            mode: file.mode,
            sha256: digest::of(&file.content),
            content: Some(file.content.to_vec()),
            live: file.live,
            identity: file.identity.clone(),
        });
        let artifacts = self.machine.artifacts_of(unit).map(|(_, path, stored)| InstallFile {
            path: path.into(),
            mode: ARTIFACT_MODE,
            sha256: stored.sha256.clone(),
            content: None,
            live: false,
            identity: None,
        });
        let request = Install { files: files.chain(artifacts).collect(), hold, ..self.request() };
        let answer = self.machine.shell.agent(&["install"], &serde_json::to_vec(&request)?).await?;
        let installed: Installed = serde_json::from_str(&answer).context("the agent's answer is garbled")?;
        for (path, copy) in installed.kept_edits {
            self.machine
                .progress
                .note(&format!("{}: {path} was edited by hand; the edit is kept as {copy}", self.machine.node.name));
        }
        Ok(installed.is_held)
    }

    pub async fn commit(&self) -> Result<()> {
        self.machine.shell.agent(&["commit", self.unit().name.name()], &[]).await.map(drop)
    }

    /// Restores the previous files, and returns a sentence that describes the outcome.
    pub async fn roll_back(&self) -> String {
        let outcome = async { self.machine.shell.agent(&["roll-back"], &serde_json::to_vec(&self.request())?).await };
        outcome.await.unwrap_or_else(|error| format!("the change could not be rolled back: {error:#}"))
    }

    fn request(&self) -> Install {
        let unit = self.unit();
        Install {
            name: unit.name.name().into(),
            probe: unit.probe.clone(),
            first_probe: unit.first_probe.clone(),
            stands_on: unit.stands_on.map(|unit| unit.name().into()),
            ..Install::default()
        }
    }

    /// Stops a unit that the file no longer asks for, and removes its files.
    pub async fn remove(shell: &Shell, unit: Unit) -> Result<()> {
        shell
            .agent(&["install"], &serde_json::to_vec(&Install { name: unit.name().into(), ..Install::default() })?)
            .await
            .map(drop)
    }
}

#[async_trait]
impl Resource for UnitResource {
    fn meta(&self) -> ResourceMeta {
        let (node, unit) = (&self.machine.node.name, self.unit());
        let stage =
            if matches!(unit.name, Unit::Etcd | Unit::ApiServer) { ExitCode::Bootstrap } else { ExitCode::Install };
        let staged = [Unit::Agent].into_iter().chain((!unit.artifacts.is_empty()).then_some(unit.name));
        ResourceMeta::new(ResourceId::Unit(node.into(), unit.name), Scope::Node(node.into()), unit.name.name(), stage)
            .parent(ResourceId::Installation(node.into()))
            .needs(staged.map(|name| ResourceId::Artifacts(node.into(), name)))
            .needs(unit.after.iter().map(|name| ResourceId::Unit(node.into(), *name)))
            .needs(self.needs.iter().cloned())
    }

    fn wanted(&self) -> Fields {
        let unit = self.unit();
        let files = unit.files.iter().map(|file| {
            let identity = file.identity.clone().unwrap_or_else(|| digest::of(&file.content));
            (file.path.clone(), Field { text: file.shown.clone(), ..Field::opaque(file_digest(&identity, file.mode)) })
        });
        let artifacts = self
            .machine
            .artifacts_of(unit)
            .map(|(_, path, it)| (path.into(), Field::opaque(file_digest(&it.sha256, ARTIFACT_MODE))));
        let unit_states = [(STATE, RUNNING), (AT_BOOT, ENABLED)].into_iter().filter(|_| unit.process.is_some());
        let states = unit_states.chain([(LAST_CHANGE, FINISHED)]).map(|(name, text)| (name.into(), Field::text(text)));
        files.chain(artifacts).chain(states).collect()
    }

    async fn observe(&self) -> Result<Found> {
        let survey = self.machine.survey().await?;
        let name = self.unit().name.name();
        let Some(record) = survey.records.get(name) else { return Ok(Found::Absent) };
        let (wanted, drop_ins) = (self.wanted(), drop_in_folder(name));
        // The survey skips a file that is no longer wanted, so it is assumed to be unedited.
        let unwanted = record.files.iter().filter(|(path, _)| !wanted.contains_key(*path));
        let mut found: Fields = unwanted
            .map(|(path, sha256)| (path.clone(), Field { is_unedited: true, ..Field::opaque(sha256) }))
            .collect();
        let seen = survey.files.iter().filter(|(path, _)| wanted.contains_key(*path) || path.starts_with(&drop_ins));
        // A certificate that is unchanged since the node wrote it is compared by its identity, not by its bytes.
        let meaning = |path: &String, digest: &String| {
            let rest = digest.strip_prefix(record.files.get(path)?)?;
            Some(format!("{}{rest}", record.identities.get(path)?))
        };
        for (path, digest) in seen {
            // The node's record is ahead of the ledger after an interrupted command.
            let mode = wanted.get(path).and_then(|field| field.digest.rsplit_once(' ')).unwrap_or_default().1;
            let is_unedited = record.files.get(path).is_some_and(|sha256| *digest == format!("{sha256} {mode}"));
            found.insert(
                path.clone(),
                Field { is_unedited, ..Field::opaque(meaning(path, digest).unwrap_or(digest.clone())) },
            );
        }
        let states = [
            (STATE, if survey.running.contains(name) { RUNNING } else { "not running" }),
            (AT_BOOT, if survey.enabled.contains(name) { ENABLED } else { "does not start" }),
            (LAST_CHANGE, if record.settled { FINISHED } else { "unfinished" }),
        ];
        found.extend(
            states
                .into_iter()
                .filter(|(key, _)| wanted.contains_key(*key))
                .map(|(key, text)| (key.into(), Field::text(text))),
        );
        Ok(Found::Present(found))
    }

    async fn apply(&self) -> Result<()> {
        let Err(error) = self.install(false).await else { return Ok(()) };
        if self.unit().name != Unit::Etcd || !self.machine.was_seen_installed("etcd") {
            return Err(error);
        }
        let help = "if its data is damaged and the other members have a quorum, move /var/lib/etcd/member away and apply \
                    again; without a quorum, run `seatrial restore`";
        Err(Failure::from_error(error, ExitCode::Bootstrap).help(help).into())
    }

    fn disruption(&self, update: &Change) -> Option<String> {
        let unit = self.unit();
        let effect = match unit.process {
            Some(_) => format!("restarts {}", unit.name),
            None => "changes the pod network".into(),
        };
        self.is_disruptive(update).then_some(effect)
    }
}
