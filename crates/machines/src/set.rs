//! Reconciles one MachineSet: creates or deletes Machines to match `replicas`, and counts them in its status.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use seatrial_api::{Api, NodeExt, ObjectExt};
use seatrial_base::digest;
use seatrial_render::machine_api::{NAMESPACE, POOL_SET};
use seatrial_render::machine_types::{DeletePolicy, Machine, MachineSet, MachineSetStatus};
use serde_json::json;

use crate::bootstrap_token::may_still_join;
use crate::machine::Progress;
use crate::snapshot::Snapshot;

const DELETE_FIRST: &str = "machine.openshift.io/delete-machine";

#[derive(Debug, PartialEq)]
enum Membership {
    Member,
    /// The Machine matches the selector and has no controller, so the set adopts it.
    Orphan,
    Unrelated,
}

pub(crate) async fn reconcile(api: &Api, snapshot: &Snapshot, set: &MachineSet) -> Result<Progress> {
    let machines = api.namespaced::<Machine>(NAMESPACE);
    let mut members = Vec::new();
    for machine in snapshot.machines.values() {
        match membership(set, machine) {
            Membership::Member => members.push(machine),
            Membership::Orphan => {
                let mut owners = machine.owner_references().to_vec();
                owners.push(set.owner_reference());
                let patch =
                    json!({"metadata": {"resourceVersion": machine.resource_version(), "ownerReferences": owners}});
                machines.patch(machine.name(), &patch).await?;
                members.push(machine);
            }
            Membership::Unrelated => {}
        }
    }
    for _ in members.len()..set.spec.replicas {
        machines.create_if_absent(&new_machine(set)).await?;
    }
    sort_for_deletion(&mut members, set.spec.delete_policy);
    let (surplus, staying) = members.split_at(members.len().saturating_sub(set.spec.replicas));
    for machine in surplus {
        machines.delete(machine.name()).await?;
    }

    let status = status_of(set, staying, snapshot);
    if status != set.status {
        let patch = json!({"status": status});
        api.namespaced::<MachineSet>(NAMESPACE).patch_subresource(set.name(), "status", &patch).await?;
    }
    // Nodes are not watched, so the set is polled while one of its nodes is expected to become ready.
    let is_expected = |machine: &&Machine| {
        !machine.has_failed() && may_still_join(machine) && ready_node(machine, snapshot).is_none()
    };
    Ok(if staying.iter().any(is_expected) { Progress::Changing } else { Progress::Settled })
}

fn membership(set: &MachineSet, machine: &Machine) -> Membership {
    let selector = &set.spec.selector.match_labels;
    let matches = !selector.is_empty() && selector.iter().all(|(key, value)| machine.label(key) == Some(value));
    match machine.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        _ if machine.is_deleting() => Membership::Unrelated,
        Some(owner) if set.metadata.uid.as_ref() == Some(&owner.uid) => Membership::Member,
        None if matches => Membership::Orphan,
        _ => Membership::Unrelated,
    }
}

/// The name is chosen here and not by the server, so that a repeated request makes no second Machine.
fn new_machine(set: &MachineSet) -> Machine {
    let mut machine = set.machine(&format!("{}-{}", set.name(), &digest::of(digest::random::<16>())[..5]));
    machine.owner_references_mut().push(set.owner_reference());
    if set.is_of_a_pool() {
        machine.annotations_mut().insert(POOL_SET.into(), set.name_any());
    }
    machine
}

/// Annotated and failed Machines come first. Under `Random`, those without a Node come next, and then the newest.
fn sort_for_deletion(members: &mut [&Machine], policy: Option<DeletePolicy>) {
    members.sort_by_key(|machine| (machine.creation_timestamp(), machine.name_any()));
    if policy != Some(DeletePolicy::Oldest) {
        members.reverse();
    }
    if matches!(policy, None | Some(DeletePolicy::Random)) {
        members.sort_by_key(|machine| machine.status.node_ref.is_some());
    }
    members.sort_by_key(|machine| machine.annotation(DELETE_FIRST).is_none_or(str::is_empty) && !machine.has_failed());
}

fn ready_node<'s>(machine: &Machine, snapshot: &'s Snapshot) -> Option<&'s Node> {
    snapshot.nodes.get(machine.name()).filter(|node| machine.status.node_ref.is_some() && node.is_ready())
}

fn status_of(set: &MachineSet, members: &[&Machine], snapshot: &Snapshot) -> MachineSetStatus {
    let ready: Vec<_> = members.iter().filter_map(|machine| ready_node(machine, snapshot)).collect();
    let min_ready_seconds = set.spec.min_ready_seconds.unwrap_or(0);
    let is_available = |node: &Node| {
        let since = node.ready_condition().and_then(|condition| condition.last_transition_time.as_ref());
        let seconds = since.map(|since| Timestamp::now().duration_since(since.0).as_secs());
        min_ready_seconds == 0 || seconds.is_some_and(|seconds| seconds >= min_ready_seconds)
    };
    let selector: Vec<_> = set.spec.selector.match_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    MachineSetStatus {
        replicas: members.len(),
        ready_replicas: ready.len(),
        available_replicas: ready.iter().filter(|node| is_available(node)).count(),
        observed_generation: set.metadata.generation,
        label_selector: selector.join(","),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use seatrial_render::machine_types::{MachineSetSpec, Phase};

    use super::*;

    fn set(uid: &str) -> MachineSet {
        let mut spec = MachineSetSpec::default();
        spec.selector.match_labels.insert("set".into(), "a".into());
        spec.template.metadata.labels = spec.selector.match_labels.clone();
        let mut set = MachineSet::of_pool("a", Default::default(), spec);
        set.metadata.uid = Some(uid.into());
        set
    }

    #[test]
    fn a_set_adopts_only_a_matching_machine_that_has_no_owner_and_is_not_being_deleted() {
        let ours = set("1");
        assert_eq!(membership(&ours, &new_machine(&ours)), Membership::Member);
        assert_eq!(membership(&ours, &new_machine(&set("2"))), Membership::Unrelated);
        let mut machine = ours.machine("orphan");
        assert_eq!(membership(&ours, &machine), Membership::Orphan);
        machine.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        assert_eq!(membership(&ours, &machine), Membership::Unrelated);
        machine.metadata = Default::default();
        assert_eq!(membership(&ours, &machine), Membership::Unrelated);
    }

    #[test]
    fn failed_and_annotated_machines_are_deleted_first_and_the_policy_orders_the_rest() {
        let mut machines = Vec::new();
        for (second, name) in (0..).zip(["old", "failed", "unjoined", "annotated", "new"]) {
            let mut machine = set("1").machine(name);
            machine.metadata.creation_timestamp = Some(Time(Timestamp::from_second(second).unwrap()));
            machine.status.node_ref = (name != "unjoined").then(Default::default);
            machines.push(machine);
        }
        machines[1].status.phase = Some(Phase::Failed);
        machines[3].annotations_mut().insert(DELETE_FIRST.into(), "true".into());
        let order = |policy| {
            let mut members: Vec<_> = machines.iter().collect();
            sort_for_deletion(&mut members, policy);
            members.into_iter().map(Machine::name).collect::<Vec<_>>()
        };
        assert_eq!(order(None), ["annotated", "failed", "unjoined", "new", "old"]);
        assert_eq!(order(Some(DeletePolicy::Newest)), ["annotated", "failed", "new", "unjoined", "old"]);
        assert_eq!(order(Some(DeletePolicy::Oldest)), ["failed", "annotated", "old", "unjoined", "new"]);
    }
}
