//! The sections of the file that configure a component.

use seatrial_config::Path;
use seatrial_config::model::{FreeMap, Process};
use seatrial_spec::Component;
use serde_json::Value;

use crate::Input;

/// One component's settings, or one pool's for the kubelet.
pub(crate) struct Section<'c> {
    pub component: Component,
    pub path: Path,
    pub process: &'c Process,
    pub config: Value,
}

impl Section<'_> {
    pub fn flag_path(&self, name: &str) -> Path {
        self.path.key("args").key(name)
    }

    pub fn config_path(&self) -> Path {
        self.path.key("config")
    }

    /// Returns a single-valued flag's last value, which is the one that takes effect.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.process.args.get(name)?.last().map(String::as_str)
    }

    /// Returns all items of a list flag, whether it is repeated or comma-separated.
    pub fn flag_items(&self, name: &str) -> Vec<&str> {
        self.process.args.get(name).into_iter().flatten().flat_map(|value| value.split(',')).map(str::trim).collect()
    }
}

pub(super) fn sections(input: &Input) -> Vec<Section<'_>> {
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
