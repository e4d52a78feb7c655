//! The order of an upgrade to the next Kubernetes version.

use std::collections::HashSet;

use seatrial_base::{Observed, Unit};
use seatrial_engine::ResourceId;
use seatrial_render::Role;

use crate::builder::Builder;
use crate::input::{Input, KubeletStatus};
use crate::phase::{NodeUpgrade, Phase, PoolUpgrade};

/// The units that are restarted only while their node is drained.
const ON_DRAINED_NODE: [Unit; 4] = [Unit::Containerd, Unit::Images, Unit::Kubelet, Unit::KubeProxy];

/// Upgrades the API servers first, because the version skew policy allows no component to be newer than an API server
/// that it can reach. The caller then applies what needs the upgraded nodes: MachineSets and Helm releases.
pub(crate) fn control_plane_then_nodes(plan: &mut Builder<'_>) {
    let to_drain = nodes_to_drain(plan.input);

    // The binaries are copied first, so that a failed download leaves no node cordoned.
    let is_first = |id: &ResourceId| {
        matches!(id, ResourceId::Artifacts(..) | ResourceId::Unit(_, Unit::ApiServer) | ResourceId::Api)
    };
    let batch = plan.take_with_prerequisites(is_first);
    plan.push(Phase::UpgradeEtcdAndApiServers(batch));

    let later = waiting_for_drains(plan, &to_drain);
    let batch = plan.take(|id| !later.contains(id));
    plan.push(Phase::Apply(batch));

    for role in [Role::ControlPlane, Role::Worker] {
        let pools = pools_of(plan, role, &to_drain);
        if !pools.is_empty() {
            plan.push(Phase::UpgradeNodes(pools));
        }
    }
}

fn nodes_to_drain<'a>(input: &Input<'a>) -> HashSet<&'a str> {
    let nodes = &input.layout.0;
    match &input.observation.kubelets {
        // In a single-node cluster, evicted pods would have no other node to run on.
        _ if nodes.len() == 1 => HashSet::new(),
        // Without the API, no node is known to be upgraded already.
        Observed::Unknown(_) => nodes.iter().map(|node| node.name.as_str()).collect(),
        Observed::Known(kubelets) => {
            // An unavailable node may have the new kubelet, but has not been seen to work with it.
            let is_outdated =
                |kubelet: &KubeletStatus| kubelet.version.is_some_and(|version| version != input.spec.version);
            let behind = kubelets.iter().filter(|kubelet| is_outdated(kubelet) || is_unavailable(kubelet));
            behind.map(|kubelet| kubelet.node.as_str()).collect()
        }
    }
}

fn is_unavailable(kubelet: &KubeletStatus) -> bool {
    // A node that has not reported yet is new, and has no pods.
    kubelet.is_cordoned_by_seatrial || !kubelet.is_ready && kubelet.version.is_some()
}

/// The resources that wait for the drains: the drained nodes' units, MachineSets and Helm releases. A Node object
/// exists already, so it does not wait for its kubelet.
fn waiting_for_drains(plan: &Builder<'_>, to_drain: &HashSet<&str>) -> HashSet<ResourceId> {
    let is_drained_unit = |id: &ResourceId| matches!(id, ResourceId::Unit(node, unit) if to_drain.contains(node.as_str()) && ON_DRAINED_NODE.contains(unit));
    let waits = |id: &ResourceId| matches!(id, ResourceId::MachineSet(_) | ResourceId::Release { .. });
    plan.remaining().map(|meta| &meta.id).filter(|id| is_drained_unit(id) || waits(id)).cloned().collect()
}

fn pools_of(plan: &mut Builder<'_>, role: Role, to_drain: &HashSet<&str>) -> Vec<PoolUpgrade> {
    let input = plan.input;
    let mut pools = Vec::new();
    for pool in &input.spec.pools {
        let mut nodes = Vec::new();
        for node in input.layout.0.iter().filter(|node| node.role == role && node.pool == pool.name) {
            if !to_drain.contains(node.name.as_str()) {
                continue;
            }
            let mut batch = plan.take(|id| id.node() == Some(&node.name));
            // No user notices a restart on a drained node.
            for change in &mut batch.changes {
                change.disruption = None;
            }
            nodes.push(NodeUpgrade { node: node.name.clone(), batch });
        }
        // A node that is unavailable already goes first, so that it counts towards `maxUnavailable`.
        if let Observed::Known(kubelets) = &input.observation.kubelets {
            let unavailable: HashSet<_> =
                kubelets.iter().filter(|kubelet| is_unavailable(kubelet)).map(|kubelet| &kubelet.node).collect();
            nodes.sort_by_key(|upgrade| !unavailable.contains(&upgrade.node));
        }
        if !nodes.is_empty() {
            pools.push(PoolUpgrade { max_unavailable: pool.max_unavailable, nodes });
        }
    }
    pools
}
