//! The phases of `create cluster` and `apply`.

use seatrial_base::{Observed, Unit};
use seatrial_engine::ResourceId;

use crate::builder::Builder;
use crate::input::{Input, PlanScope};
use crate::phase::{Phase, Plan, Readiness, ReplanReason};
use crate::upgrade;

pub fn plan_apply(input: &Input<'_>) -> Plan {
    let mut plan = Builder::new(input);
    split_into_rounds(&mut plan);
    if input.is_bootstrapped() {
        change(&mut plan);
    } else {
        create(&mut plan);
    }
    // Removal comes last, because the new resources must work before the old ones are deleted.
    let keeps_infrastructure = *input.scope == PlanScope::Round { has_outdated_machines: true };
    plan.remove(&input.leaving_nodes(), |_| !keeps_infrastructure);
    plan.finish()
}

/// On the `existing` platform there are only add-ons, so every apply takes this path.
fn create(plan: &mut Builder<'_>) {
    let input = plan.input;
    let has_served = |name: &String| input.state.was_applied(&ResourceId::Unit(name.clone(), Unit::ApiServer));
    let is_first_start =
        input.spec.platform.has_nodes() && !input.layout.control_planes().any(|node| has_served(&node.name));

    plan.provision();
    plan.save_state(plan.has_changes());
    let batch = plan.take_rest();
    plan.push(if is_first_start { Phase::Bootstrap(batch) } else { Phase::Apply(batch) });
    plan.wait_ready(Readiness::Created);
}

fn change(plan: &mut Builder<'_>) {
    let input = plan.input;
    if input.state.is_new_target(input.spec.version) && !input.completed.backup {
        plan.push(Phase::BackUp { before: input.spec.version });
    }
    plan.provision();
    start_machines(plan);
    plan.save_state(plan.has_changes());
    repair_api(plan);
    if input.is_upgrade() {
        upgrade::control_plane_then_nodes(plan);
    }
    let batch = plan.take_rest();
    plan.push(Phase::Apply(batch));
    let needs_probe = plan.has_changes() || input.state.needs_probe;
    plan.wait_ready(if needs_probe { Readiness::Changed } else { Readiness::Unchanged });
}

/// Kubernetes cannot skip a minor version, and etcd's quorum survives the replacement of only one member at a time.
fn split_into_rounds(plan: &mut Builder<'_>) {
    let PlanScope::WholeChange { intermediate_versions, has_rolling_replacement } = plan.input.scope else { return };
    if !intermediate_versions.is_empty() {
        plan.push(Phase::Replan(ReplanReason::IntermediateVersions(intermediate_versions.clone())));
    }
    if *has_rolling_replacement {
        plan.push(Phase::Replan(ReplanReason::RollingReplacement));
    }
}

/// A stopped control plane may hold newer state than the folder, so it is started before the state is saved.
fn start_machines(plan: &mut Builder<'_>) {
    let stopped = &plan.input.observation.stopped_machines;
    let is_stopped = |id: &ResourceId| matches!(id, ResourceId::Machine(name) if stopped.contains(name));
    if plan.will_change(is_stopped) && !plan.input.completed.start_machines {
        let batch = plan.take_with_prerequisites(is_stopped);
        plan.push(Phase::StartMachines(batch));
        plan.push(Phase::Replan(ReplanReason::MachinesStarted));
    }
}

/// Probes, drains and the volume check need an API that answers and can write.
fn repair_api(plan: &mut Builder<'_>) {
    let is_broken = match plan.input.observation.kubelets {
        Observed::Known(_) => plan.will_update(&ResourceId::EtcdAlarms),
        Observed::Unknown(_) => true,
    };
    if is_broken && !plan.input.completed.repair_api {
        let batch = plan.take_with_prerequisites(|id| *id == ResourceId::Api);
        plan.push(Phase::RepairApi(batch));
        plan.push(Phase::Replan(ReplanReason::ApiRepaired));
    }
}
