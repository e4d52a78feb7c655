use seatrial_check::{Checked, Options};
use seatrial_config::model::{GcpMachine, ProviderSpec};
use seatrial_node::Replace;
use seatrial_render::{Layout, NodeAddress};
use seatrial_spec::Spec;

use crate::layout::{Set, arrange};
use crate::{Instance, InstanceTags, Purpose, State};

const CONFIG: &str =
    "apiVersion: v1\nmetadata: {name: test}\nplatform: {gcp: {projectID: example-project, region: us-central1}}
compute: [{name: worker}]\n";

fn spec() -> Spec {
    Checked::text("test", CONFIG.into(), Options::default(), seatrial_platforms::REGISTRY).spec().unwrap()
}

fn workers(replicas: usize, machine_type: &str) -> Set {
    let machine =
        GcpMachine { zone: "us-central1-a".into(), machine_type: Some(machine_type.into()), ..GcpMachine::default() };
    Set { name: "test-worker-a".into(), pool: 1, replicas, template: ProviderSpec::Gcp(Box::new(machine)) }
}

fn lay_out(set: Set, instances: &[Instance], replace: Replace) -> Layout {
    let spec = spec();
    arrange(&spec, spec.cloud().unwrap(), &[set], instances, &Layout::default(), replace).unwrap().layout
}

/// The instances that a first apply makes for this set.
fn launch(replicas: usize, machine_type: &str) -> Vec<Instance> {
    let mut instances = Vec::new();
    for (node, host) in lay_out(workers(replicas, machine_type), &[], Replace::All).0.into_iter().zip(2..) {
        instances.push(Instance {
            tags: workers(replicas, machine_type).tags(node.pod_subnet),
            provider_id: format!("gce://{}", node.name),
            name: node.name,
            zone: "us-central1-a".into(),
            instance_type: machine_type.into(),
            state: State::Running,
            address: Some([10, 0, 0, host].into()),
            public_address: None,
            driver_labels: Default::default(),
        });
    }
    instances
}

fn pending(layout: &Layout) -> Vec<&str> {
    layout.0.iter().filter(|node| node.address == NodeAddress::Pending).map(|node| node.name.as_str()).collect()
}

#[test]
fn instances_that_match_their_set_stay() {
    let layout = lay_out(workers(3, "small"), &launch(3, "small"), Replace::All);
    assert_eq!((layout.0.len(), pending(&layout).len()), (3, 0));
}

#[test]
fn outdated_instances_are_replaced_by_ones_with_other_names_and_subnets() {
    let old = launch(3, "small");
    assert_eq!(pending(&lay_out(workers(3, "large"), &old, Replace::One)).len(), 1);
    let layout = lay_out(workers(3, "large"), &old, Replace::All);
    assert_eq!(pending(&layout).len(), 3);
    for node in &layout.0 {
        assert!(old.iter().all(|instance| instance.name != node.name && instance.tags.pod_subnet != node.pod_subnet));
    }
}

#[test]
fn an_instance_that_never_came_up_gives_its_name_to_the_next_try() {
    let mut instances = launch(2, "small");
    instances[1].state = State::Gone;
    assert_eq!(pending(&lay_out(workers(2, "small"), &instances, Replace::All)), [&instances[1].name]);
}

#[test]
fn an_instance_of_a_users_machine_does_not_count_for_a_pool() {
    let mut instances = launch(1, "small");
    instances[0].tags.purpose = Purpose::Users;
    let layout = lay_out(workers(1, "small"), &instances, Replace::All);
    assert!(pending(&layout).len() == 1 && layout.node(&instances[0].name).is_none());
}

#[test]
fn the_tags_of_released_instances_keep_their_form() {
    let text = "pool-0a1b2c3d-4e5f6a7b-0a800200-23";
    let tags = InstanceTags::parse(text).unwrap();
    assert_eq!((tags.purpose, tags.pod_subnet.to_string().as_str()), (Purpose::Pool, "10.128.2.0/23"));
    assert_eq!(tags.to_string(), text);
    assert_eq!(InstanceTags::parse("someone-elses-name"), None);
}
