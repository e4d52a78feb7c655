//! Hands each resource and each change to exactly one phase.

use std::collections::{BTreeMap, BTreeSet};

use seatrial_engine::{Action, Change, ResourceId, ResourceMeta, diff};
use seatrial_render::Node;

use crate::input::Input;
use crate::phase::{Batch, Phase, Plan, Readiness, ReplanReason};

pub(crate) struct Builder<'a> {
    pub input: &'a Input<'a>,
    /// The resources that no phase has taken yet.
    remaining: BTreeMap<&'a ResourceId, &'a ResourceMeta>,
    /// The changes that no phase has taken yet, in the graph's order.
    changes: Vec<Change>,
    has_changes: bool,
    phases: Vec<Phase>,
}

impl<'a> Builder<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        let resources = &input.observation.resources;
        let changes = diff(resources, input.state.ledger);
        Self {
            input,
            remaining: resources.iter().map(|resource| (&resource.meta.id, &resource.meta)).collect(),
            has_changes: !changes.is_empty() || input.completed.has_changed || input.is_upgrade(),
            changes,
            phases: Vec::new(),
        }
    }

    pub fn push(&mut self, phase: Phase) {
        self.phases.push(phase);
    }

    pub fn finish(self) -> Plan {
        Plan { phases: self.phases }
    }

    pub fn has_changes(&self) -> bool {
        self.has_changes
    }

    /// Whether one of the chosen resources must be made, started or updated.
    pub fn will_change(&self, is_chosen: impl Fn(&ResourceId) -> bool) -> bool {
        self.changes.iter().any(|change| !change.action.removes() && is_chosen(&change.id))
    }

    /// Whether this resource was seen, and differs from what is wanted.
    pub fn will_update(&self, id: &ResourceId) -> bool {
        self.changes.iter().any(|change| change.id == *id && change.action == Action::Update)
    }

    /// Takes the chosen resources, and nothing that they need.
    pub fn take(&mut self, is_chosen: impl Fn(&ResourceId) -> bool) -> Batch {
        let resources: BTreeSet<_> = self.remaining.keys().copied().filter(|id| is_chosen(id)).cloned().collect();
        self.remaining.retain(|id, _| !resources.contains(id));
        let changes = self.changes.extract_if(.., |change| resources.contains(&change.id)).collect();
        Batch { resources, changes }
    }

    /// Takes the chosen resources, and all that they need.
    pub fn take_with_prerequisites(&mut self, is_chosen: impl Fn(&ResourceId) -> bool) -> Batch {
        let needed = seatrial_engine::with_prerequisites(self.remaining.values().copied(), is_chosen);
        self.take(|id| needed.contains(id))
    }

    pub fn take_rest(&mut self) -> Batch {
        self.take(|_| true)
    }

    pub fn remaining(&self) -> impl Iterator<Item = &'a ResourceMeta> {
        self.remaining.values().copied()
    }

    /// A cloud assigns the nodes' addresses, so its resources must exist before anything is rendered for a node.
    pub fn provision(&mut self) {
        let is_due = self.input.spec.cloud().is_some() && !self.input.completed.provision;
        if is_due && self.will_change(ResourceId::is_infrastructure) {
            let batch = self.take(ResourceId::is_infrastructure);
            self.push(Phase::Provision(batch));
            self.push(Phase::Replan(ReplanReason::Provisioned));
        }
    }

    pub fn save_state(&mut self, has_changes: bool) {
        if !self.input.completed.save_state {
            self.push(Phase::SaveState { has_changes });
        }
    }

    pub fn wait_ready(&mut self, readiness: Readiness) {
        if self.input.spec.platform.has_nodes() {
            self.push(Phase::WaitReady(readiness));
        }
    }

    /// Drains and removes `nodes`, and removes the other resources that `is_chosen` accepts.
    pub fn remove(&mut self, nodes: &[&Node], is_chosen: impl Fn(&Change) -> bool) {
        let nodes: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
        let is_of_nodes = |change: &Change| nodes.iter().any(|name| change.node() == Some(name));
        let is_removed = |change: &mut Change| change.action.removes() && (is_of_nodes(change) || is_chosen(change));
        let changes: Vec<_> = self.changes.extract_if(.., is_removed).collect();

        // A node that never registered has no pods.
        let mut drained = Vec::new();
        for change in changes.iter().filter(|change| change.action == Action::Delete) {
            if let ResourceId::Node(name) = &change.id {
                drained.push(name.clone());
            }
        }
        if !drained.is_empty() {
            self.push(Phase::Drain(drained));
        }
        let has_nodes = !nodes.is_empty();
        if has_nodes || !changes.is_empty() {
            self.push(Phase::Remove { changes, nodes });
        }
        // The routes to the removed nodes had to stay until the drain ended. The next plan deletes them.
        if has_nodes {
            self.push(Phase::Replan(ReplanReason::NodesRemoved));
        }
    }
}
