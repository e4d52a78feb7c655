//! Which units a node gets, and in which order.

use seatrial_base::{Arch, Artifact};

use crate::context::Context;
use crate::{Blueprint, Facts, Node, NodeUnit, Role, runtime};

impl Blueprint {
    /// Returns the artifacts that the nodes need. The list may have duplicates.
    pub fn artifacts(&self) -> Vec<(Artifact, Arch)> {
        let mut kinds: Vec<_> = self.layout.0.iter().collect();
        kinds.sort_by_key(|node| (node.role.name(), node.arch));
        kinds.dedup_by_key(|node| (node.role, node.arch));
        let of_node = |node: &Node| {
            let artifacts = self.units(node, &Facts::default()).into_iter().flat_map(|unit| unit.artifacts);
            artifacts.map(|(artifact, _)| (artifact, node.arch)).collect::<Vec<_>>()
        };
        kinds.into_iter().flat_map(of_node).collect()
    }

    /// Returns a node's units in dependency order.
    pub fn units(&self, node: &Node, facts: &Facts) -> Vec<NodeUnit> {
        let mut units = Context { blueprint: self, spec: &self.spec, node, facts }.units();
        if !self.spec.secrets.is_empty() {
            let masked = Context { blueprint: self, spec: &self.spec.masked(), node, facts }.units();
            let files = units.iter_mut().flat_map(|service| &mut service.files);
            for (file, masked) in files.zip(masked.into_iter().flat_map(|unit| unit.files)) {
                file.shown = masked.shown.map(|text| self.spec.secrets.redact(&text));
            }
        }
        units
    }
}

impl Context<'_> {
    fn units(&self) -> Vec<NodeUnit> {
        let mut units = vec![self.agent()];
        if self.node.role == Role::ControlPlane {
            units.extend([self.etcd(), self.api_server(), self.controller_manager(), self.scheduler()]);
        }
        units.extend([self.cni(), self.containerd(), runtime::images(), self.kubelet(), self.kube_proxy()]);
        units.extend(self.ssh_keys());
        units
    }
}
