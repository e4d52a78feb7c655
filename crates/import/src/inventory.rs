//! Groups, hosts and variables, and which variable wins for a host.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use seatrial_base::{ExitCode, Failure};
use serde_json::Value;

use crate::patterns::{self, MAX_HOSTS};
use crate::{Place, Remark};

const MAX_GROUP_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub value: Arc<Value>,
    pub place: Place,
}

pub type Variables = IndexMap<String, Variable>;

#[derive(Default)]
pub(crate) struct Group {
    pub variables: Variables,
    /// The variables from `group_vars/`.
    pub from_files: Variables,
    parents: IndexSet<String>,
    depth: usize,
}

#[derive(Default)]
pub(crate) struct Host {
    pub variables: Variables,
    groups: IndexSet<String>,
    place: Place,
}

#[derive(Default)]
pub struct Inventory {
    pub(crate) groups: IndexMap<String, Group>,
    pub(crate) hosts: IndexMap<String, Host>,
    /// Remarks on files that could not be read because they are encrypted.
    pub(crate) remarks: Vec<Remark>,
}

impl Variable {
    pub(crate) fn new(value: Value, place: Place) -> Self {
        Self { value: Arc::new(value), place }
    }
}

impl Inventory {
    pub(crate) fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    pub(crate) fn add_child(&mut self, parent: &str, child: &str) {
        self.group(child).parents.insert(parent.into());
    }

    pub(crate) fn add_hosts(
        &mut self,
        group: &str,
        pattern: &str,
        mut variables: Variables,
        place: &Place,
    ) -> Result<(), Failure> {
        let (names, port) = patterns::expand(pattern, place)?;
        if let Some(port) = port {
            variables.entry("ansible_port".into()).or_insert(Variable::new(port.into(), place.clone()));
        }
        self.group(group);
        for name in names {
            let host = self.hosts.entry(name).or_insert_with(|| Host { place: place.clone(), ..Host::default() });
            host.groups.insert(group.into());
            host.variables.extend(variables.clone());
        }
        if self.hosts.len() > MAX_HOSTS { Err(patterns::too_many(place)) } else { Ok(()) }
    }

    /// Sets each group's depth to one more than that of its deepest parent. Every group is below `all`.
    pub(crate) fn measure_depths(&mut self, file: &str) -> Result<(), Failure> {
        for _ in 0..=MAX_GROUP_DEPTH {
            let below = |(name, group): (&String, &Group)| {
                group.parents.iter().map(|it| self.groups[it].depth).max().unwrap_or(0) + usize::from(name != "all")
            };
            let depths: Vec<_> = self.groups.iter().map(below).collect();
            if self.groups.values().map(|group| group.depth).eq(depths.iter().copied()) {
                return Ok(());
            }
            for (group, depth) in self.groups.values_mut().zip(depths) {
                group.depth = depth;
            }
        }
        Err(Failure::new(
            ExitCode::Configuration,
            format!("{file}: a group is among its own children, or they nest deeper than 64 levels"),
        )
        .help("check the `children`"))
    }

    /// Returns a host's groups and their ancestors, from the lowest precedence to the highest.
    pub fn groups_of(&self, host: &str) -> Vec<&str> {
        let mut found: IndexSet<&str> = self.hosts[host].groups.iter().map(String::as_str).chain(["all"]).collect();
        let mut next = 0;
        while let Some(name) = found.get_index(next).copied() {
            found.extend(self.groups[name].parents.iter().map(String::as_str));
            next += 1;
        }
        let priority =
            |group: &Group| group.variables.get("ansible_group_priority").and_then(|it| it.value.as_i64()).unwrap_or(1);
        let mut groups: Vec<_> = found.into_iter().collect();
        groups.sort_by_key(|name| (self.groups[*name].depth, priority(&self.groups[*name]), *name));
        groups
    }

    pub fn hosts(&self) -> impl Iterator<Item = (&str, &Place)> {
        self.hosts.iter().map(|(name, host)| (name.as_str(), &host.place))
    }

    /// Returns a host's effective variables. A mapping is replaced whole, never merged.
    pub fn variables_of(&self, host: &str) -> HashMap<&str, &Variable> {
        let groups: Vec<_> = self.groups_of(host).into_iter().map(|name| &self.groups[name]).collect();
        let layers = groups.iter().map(|group| &group.variables).chain(groups.iter().map(|group| &group.from_files));
        let all =
            layers.chain([&self.hosts[host].variables]).flatten().filter(|(name, _)| *name != "ansible_group_priority");
        all.map(|(name, variable)| (name.as_str(), variable)).collect()
    }

    pub(crate) fn definitions(&self) -> impl Iterator<Item = (&String, &Variable)> {
        let of_groups = self.groups.values().flat_map(|group| [&group.variables, &group.from_files]);
        of_groups.chain(self.hosts.values().map(|host| &host.variables)).flatten()
    }
}

pub(crate) fn is_vault(text: &str) -> bool {
    text.starts_with("$ANSIBLE_VAULT;")
}
