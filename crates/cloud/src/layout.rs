//! Decides which instances stay and which are added, without any I/O.

use std::collections::{HashMap, HashSet};

use crate::instance::placement;
use anyhow::{Context, Result};
use seatrial_config::model::ProviderSpec;
use seatrial_node::Replace;
use seatrial_render::NodeAddress;
use seatrial_render::{Layout, Node, Role};
use seatrial_spec::{Cloud, Spec};

use crate::tags::short;
use crate::{Instance, InstanceTags, Purpose, State};

/// One pool's share of one zone.
pub(crate) struct Set {
    pub name: String,
    /// Its pool's position in the spec.
    pub pool: usize,
    pub replicas: usize,
    pub template: ProviderSpec,
}

pub(crate) struct Arrangement<'i> {
    pub layout: Layout,
    /// For each instance to create, the index of its set and the outdated instance that it replaces.
    pub additions: Vec<(usize, Option<&'i Instance>)>,
}

pub(crate) fn set_name(cloud: &Cloud, pool: &str, zone: &str) -> String {
    cloud.name(&format!("{pool}-{}", zone.rsplit('-').next().unwrap_or(zone)))
}

impl Set {
    pub fn tags(&self, pod_subnet: ipnet::Ipv4Net) -> InstanceTags {
        let purpose = if self.pool == 0 { Purpose::ControlPlane } else { Purpose::Pool };
        InstanceTags::new(purpose, &self.name, &self.template, pod_subnet)
    }
}

/// `known` holds the nodes that are recorded in the cluster folder.
pub(crate) fn arrange<'i>(
    spec: &Spec,
    cloud: &Cloud,
    sets: &[Set],
    instances: &'i [Instance],
    known: &Layout,
    replace: Replace,
) -> Result<Arrangement<'i>> {
    let ages: HashMap<_, _> = known.0.iter().enumerate().map(|(at, node)| (node.name.as_str(), at)).collect();
    // An instance that never started frees its name and pod subnet for the retry.
    let living = || instances.iter().filter(|it| it.state != State::Gone);
    let taken: HashSet<_> = living().map(|it| it.name.as_str()).chain(ages.keys().copied()).collect();
    let used = living().map(|it| it.tags.pod_subnet).chain(known.0.iter().map(|node| node.pod_subnet));
    let mut subnets = Layout::free_subnets(spec, used.collect());
    let (mut nodes, mut additions) = (Vec::new(), Vec::new());
    let mut may_replace = match replace {
        Replace::One => 1,
        Replace::All => usize::MAX,
    };
    for (position, set) in sets.iter().enumerate() {
        let (wanted, pool) = (set.tags(Default::default()), &spec.pools[set.pool].name);
        let mut members: Vec<_> =
            living().filter(|it| it.tags.set == wanted.set && it.tags.purpose == wanted.purpose).collect();
        members.sort_by_key(|it| {
            (
                it.tags.template_digest != wanted.template_digest,
                *ages.get(it.name.as_str()).unwrap_or(&usize::MAX),
                &it.name,
            )
        });
        members.truncate(set.replicas);
        // Names are derived from the template's digest, so a rerun after an interruption picks the same names.
        let name =
            |serial: usize| format!("{}-{}", set.name, &short(&format!("{} {serial}", wanted.template_digest))[..5]);
        let mut seen = HashSet::new();
        let mut names = (0..).map(name).filter(|name| !taken.contains(name.as_str()) && seen.insert(name.clone()));
        for member in (0..set.replicas).map(|at| members.get(at).copied()) {
            let is_replaced =
                member.is_some_and(|it| it.tags.template_digest != wanted.template_digest) && may_replace > 0;
            may_replace -= usize::from(is_replaced);
            if let Some(kept) = member.filter(|_| !is_replaced) {
                nodes.push(Node { pool: pool.clone(), ..kept.node(cloud) });
                continue;
            }
            additions.push((position, member));
            let name = names.next().unwrap_or_default();
            let full = || format!("no pod subnet is free for {name}; remove the old nodes first, then add the new");
            nodes.push(Node {
                pool: pool.clone(),
                role: if set.pool == 0 { Role::ControlPlane } else { Role::Worker },
                arch: cloud.arch,
                address: NodeAddress::Pending,
                pod_subnet: subnets.next().with_context(full)?,
                login: None,
                placement: Some(placement(cloud, set.template.zone(), set.template.instance_type())),
                name,
            });
        }
    }
    Ok(Arrangement { layout: Layout(nodes), additions })
}
