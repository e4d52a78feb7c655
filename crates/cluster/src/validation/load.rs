//! Loads a cluster: queries the hosts, and merges the folder's state with the control planes' copy.

use crate::platforms::api_port;
use anyhow::Result;
use seatrial_base::Observed;
use seatrial_base::{ExitCode, Failure};
use seatrial_config::{Code, Path};
use seatrial_engine::Ledger;
use seatrial_engine::ResourceId;
use seatrial_node::{Inventory, Replace};
use seatrial_render::Layout;
use seatrial_spec::{self as spec, Spec};

use crate::existing::Contact;
use crate::persistence::folder::LEDGER_HELP;
use crate::persistence::immutable::{cannot_change, layout_violations};
use crate::persistence::remote_state::{self, RemoteState};
use crate::persistence::state::{ExistingMetadata, Metadata, State};
use crate::platforms::{Setting, platform};
use crate::{Cluster, Folder, Purpose, Validation};

impl Validation {
    /// Runs preflight, locks the control planes if the command changes the cluster, and takes the newest state.
    pub(crate) async fn load_cluster(
        &mut self,
        spec: Spec,
        contact: Option<Contact>,
        purpose: Purpose,
    ) -> Result<Option<Cluster>> {
        let saved = self.folder.as_ref().map(Metadata::read).transpose()?.flatten();
        let saved_state = self.folder.as_ref().map(State::read).transpose()?.flatten();
        if let Some(saved) = &saved
            && !self.is_same_cluster(&spec, saved)
        {
            return Ok(None);
        }
        // Another region or network would make the cluster's own resources look absent.
        let changes: Vec<_> = saved_state.iter().flat_map(|state| state.immutable.violations(&spec, purpose)).collect();
        if spec.cloud().is_some() && !changes.is_empty() {
            self.checked.document.report_all(changes);
            return Ok(None);
        }
        let mut metadata = saved.clone().unwrap_or_else(|| Metadata::new(&spec.name, spec.platform.kind()));
        if let (spec::Platform::Existing(access), Some(contact)) = (&spec.platform, &contact) {
            metadata.existing = Some(ExistingMetadata { access: access.clone(), uid: contact.uid.clone() });
        }
        let api_port = api_port(&spec.platform, &metadata.cluster_id, saved_state.as_ref())?;
        let (ledger, damage) = self.folder.as_ref().map_or((Ledger::new("".as_ref()), None), Folder::open_ledger);
        let store = self.store(&spec)?;
        let (cache, mirror) = (store.cache.clone(), spec.artifacts.mirror.clone());
        let keys = saved_state.as_ref().map(|state| &state.keys);
        let setting = Setting { cluster_id: &metadata.cluster_id, api_port, keys, ledger: &ledger, cache, mirror };
        let platform = platform(&spec.platform, setting, &self.context)?;
        let found = platform.preflight(&spec, saved.as_ref().map(|saved| saved.cluster_id.as_str())).await?;
        let is_blind = found.findings.iter().any(|finding| finding.code == Code::CloudAccess);
        self.checked.document.report_all(found.findings);
        let has_errors = self.checked.document.has_errors();
        if is_blind {
            return Ok(None);
        }
        if let Err(error) = platform.require_access(purpose.changes()) {
            changes.into_iter().for_each(|finding| self.checked.document.report(finding));
            return if purpose == Purpose::Check || has_errors { Ok(None) } else { Err(error) };
        }
        if let Some(owner) = found.owner {
            metadata.cluster_id = owner.cluster_id;
        }

        // The Machine controller adds machines without updating any folder, so the cloud is asked for them.
        let inventory = if spec.cloud().is_some() { platform.inventory().await? } else { Inventory::default() };
        let with_found = |known: &Layout| known.with_leaving(&inventory.nodes);
        let lay_out = async |known: &Layout| {
            let layout = platform.lay_out(&spec, known, &found.identities, Replace::All).await;
            layout.map_err(|error| Failure::from_error(error, ExitCode::Configuration))
        };
        let known = with_found(&saved_state.as_ref().map(|state| state.layout.clone()).unwrap_or_default());
        let control_planes: Vec<_> = lay_out(&known).await?.with_leaving(&known).control_planes().cloned().collect();
        let mut control_plane_status = remote_state::ControlPlaneStatus::default();
        control_plane_status
            .ask(&*platform, &control_planes, &metadata.cluster_id, purpose.changes() || purpose == Purpose::Stage)
            .await?;

        if let Some((own, theirs)) = saved_state.as_ref().zip(control_plane_status.newest.as_ref())
            && !own.keys.has_roots_of(&theirs.state.keys)
        {
            let help = "restore `state` from a copy or a backup, or move it away to take the control planes' copy";
            return Err(lost("the keys in `state` are not the ones that the cluster runs on", help).into());
        }
        // Without a ledger, a running cluster would pass for a new one.
        match (&control_plane_status.newest, damage) {
            (Some(remote_state), damage) if ledger.entries().is_empty() => {
                if let Some(damage) = damage {
                    self.context.progress.note(&format!("{damage}; a control plane's copy is used"));
                }
                ledger.adopt(remote_state.ledger.clone());
            }
            (_, Some(damage)) => return Err(lost(&damage, LEDGER_HELP).into()),
            _ => {}
        }
        let is_newer =
            |remote_state: &RemoteState| saved_state.as_ref().is_none_or(|own| own.rank() < remote_state.state.rank());
        let mut state = match (control_plane_status.newest.take().filter(is_newer), saved_state) {
            (Some(remote_state), _) => {
                let note =
                    "a control plane has a newer copy of the cluster's state than this folder, so that one is used";
                self.context.progress.note(note);
                ledger.adopt(remote_state.ledger);
                remote_state.state
            }
            (None, Some(state))
                if saved.is_some() || !state.layout.0.is_empty() && !control_plane_status.reachable.is_empty() =>
            {
                state
            }
            (None, Some(_)) => {
                return Err(lost("metadata.json is missing, though `state` is there", "restore it from git").into());
            }
            (None, None)
                if control_plane_status.is_alive
                    || control_plane_status.uninitialized.len() < control_planes.len()
                        && saved.is_some()
                        && !has_errors =>
            {
                let help = "put back `state` from a copy, start a control plane that has one, or run `seatrial restore` with a backup";
                return Err(lost("the cluster's keys are lost, and no control plane has a copy to give", help).into());
            }
            (None, None) => State::new(api_port)?,
        };
        if state.destroying && purpose != Purpose::Check {
            return Err(
                lost("this cluster is half destroyed", "run `seatrial destroy cluster` to finish that first").into()
            );
        }
        if state.restoring && purpose == Purpose::Change {
            return Err(
                lost("a restore was begun, and has not ended", "run `seatrial restore` again to finish it").into()
            );
        }

        let before = std::mem::take(&mut state.layout);
        (state.layout, state.api_port) = (with_found(&before), api_port);
        let layout = lay_out(&state.layout).await?;
        let mut violations = state.immutable.violations(&spec, purpose);
        if !has_errors && state.generation > 0 {
            let is_bootstrapped = ledger.was_applied(&ResourceId::Api) || purpose == Purpose::Restore;
            violations.extend(layout_violations(&spec, &before, &layout, is_bootstrapped, purpose));
        }
        violations.into_iter().for_each(|finding| self.checked.document.report(finding));
        let Some(folder) = self.folder.clone() else { return Ok(None) };
        Ok(Some(Cluster {
            config: self.checked.document.sources[0].text.clone(),
            spec,
            layout,
            folder,
            metadata,
            state,
            ledger,
            control_plane_status,
            platform,
            store,
            intermediate_versions: Vec::new(),
            context: self.context.clone(),
            user_managed: inventory.user_managed,
            existing_api: contact.map(|contact| contact.api),
            makes_class: true,
            api_reachable: Observed::Unknown(Failure::new(ExitCode::NotStable, "the API has not been asked")),
        }))
    }

    fn is_same_cluster(&mut self, spec: &Spec, saved: &Metadata) -> bool {
        let checks = [
            ("metadata.name", saved.cluster_name.as_str(), spec.name.as_str()),
            ("platform", saved.platform.name(), spec.platform.name()),
        ];
        let changed: Vec<_> = checks.into_iter().filter(|(_, was, is)| was != is).collect();
        changed.iter().for_each(|(path, was, _)| {
            self.checked.document.report(cannot_change(&Path::of(path), &format!("`{was}`")))
        });
        changed.is_empty()
    }
}

fn lost(message: &str, help: &str) -> Failure {
    Failure::new(ExitCode::Other, message).help(help)
}
