//! The file's pools as objects of the Machine API.

use seatrial_spec::Cloud;
use std::collections::BTreeMap;

use seatrial_config::model::Taint;
use seatrial_render::machine_api::{CLUSTER_LABEL, SET_LABEL};
use seatrial_render::machine_types::{Machine, MachineSet, MachineSetSpec, MachineTaint};
use seatrial_render::{Blueprint, Node};

use crate::layout::Set;
use crate::tags::provider_value;

/// A MachineSet, and a Machine for each of `nodes`.
pub(crate) fn objects(cloud: &Cloud, set: &Set, nodes: &[&Node], blueprint: &Blueprint) -> (MachineSet, Vec<Machine>) {
    let pool = &blueprint.spec.pools[set.pool];
    let cluster_labels = BTreeMap::from([(CLUSTER_LABEL.to_owned(), cloud.cluster_id.clone())]);
    let mut spec = MachineSetSpec { replicas: set.replicas, ..MachineSetSpec::default() };
    spec.selector.match_labels = cluster_labels.clone();
    spec.selector.match_labels.insert(SET_LABEL.into(), set.name.clone());

    let template = &mut spec.template;
    template.metadata.labels = spec.selector.match_labels.clone();
    for key in ["machine.openshift.io/cluster-api-machine-role", "machine.openshift.io/cluster-api-machine-type"] {
        template.metadata.labels.insert(key.into(), "worker".into());
    }
    template.spec.metadata.labels.extend(pool.labels.clone());
    template.spec.taints = pool.taints.iter().map(machine_taint).collect();
    template.spec.provider_spec.value = provider_value(&set.template);

    let machine_set = MachineSet::of_pool(&set.name, cluster_labels, spec);
    let mut machines = Vec::new();
    for node in nodes {
        let mut machine = machine_set.machine(&node.name);
        machine.spec.provider_id = node.placement.as_ref().and_then(|placement| placement.provider_id.clone());
        machines.push(machine);
    }
    (machine_set, machines)
}

fn machine_taint(taint: &Taint) -> MachineTaint {
    MachineTaint {
        key: taint.key.clone(),
        value: taint.value.clone().filter(|value| !value.is_empty()),
        effect: taint.effect.to_string(),
        ..MachineTaint::default()
    }
}
