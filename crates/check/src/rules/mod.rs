//! Rules across fields. Earlier rules put values in doubt, so the order runs from causes to effects.

pub(crate) mod allow;
mod api_server;
mod clouds;
mod controllers;
pub(crate) mod credentials;
mod files;
mod hosts;
mod kubelet;
pub(crate) mod machines;
mod networks;
mod overrides;
mod platform;
mod pools;
pub(crate) mod processes;
mod scheduler;

use seatrial_config::model::{FreeMap, Process};
use seatrial_config::{Document, Path};
use seatrial_spec::Component;
use serde_json::Value;

use crate::Input;

/// Returns the `allow` entries that were put in force.
pub(crate) fn run(input: &mut Input, document: &mut Document) -> Vec<(usize, usize)> {
    let allowances = allow::register(&input.config, document);
    platform::check(input, document);
    hosts::check(input, document);
    pools::check(input, document);
    clouds::check(input, document);
    networks::check(input, document);
    credentials::check(input, document);
    crate::addons::check(input, document);
    input.copies = files::check(input, document);
    for section in sections(input) {
        processes::check(&section, input, document);
        overrides::check(&section, input, document);
        match section.component {
            Component::ApiServer => api_server::check(&section, input, document),
            Component::Scheduler => scheduler::check(&section, input.version(), document),
            Component::Kubelet => kubelet::check(&section, document),
            _ => controllers::check(&section, document),
        }
    }
    allowances
}

/// One component's settings, or one pool's for the kubelet.
pub(crate) struct Section<'c> {
    component: Component,
    path: Path,
    process: &'c Process,
    config: Value,
}

impl Section<'_> {
    fn flag_path(&self, name: &str) -> Path {
        self.path.key("args").key(name)
    }

    fn config_path(&self) -> Path {
        self.path.key("config")
    }

    /// The value that counts for a flag that takes one.
    fn flag(&self, name: &str) -> Option<&str> {
        self.process.args.get(name)?.last().map(String::as_str)
    }

    /// The items of a flag that takes a list, however they are spread over repeats and commas.
    fn flag_items(&self, name: &str) -> Vec<&str> {
        self.process.args.get(name).into_iter().flatten().flat_map(|value| value.split(',')).map(str::trim).collect()
    }
}

fn sections(input: &Input) -> Vec<Section<'_>> {
    let section = |component, path, process, config: Option<&FreeMap>| Section {
        component,
        path,
        process,
        config: config.cloned().unwrap_or_default().into(),
    };
    let shared = Component::ALL.into_iter().map(|component| {
        let (process, config) = component.section(&input.config.kubernetes);
        section(component, component.path(), process, config)
    });
    let per_pool = input.pools().into_iter().map(|at| {
        section(Component::Kubelet, at.path.key("kubelet"), &at.pool.kubelet.process, Some(&at.pool.kubelet.config))
    });
    shared.chain(per_pool).collect()
}
