//! The parts of a KubeSchedulerConfiguration that an old Policy can become.

use k8s_openapi::api::core::v1::{NodeAffinity, TopologySpreadConstraint};
use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
pub(crate) struct Configuration {
    pub profiles: Vec<Profile>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Profile {
    pub scheduler_name: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugins: Option<Plugins>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plugin_config: Vec<PluginConfig>,
}

#[derive(Serialize)]
pub(crate) struct Plugins {
    pub score: PluginSet,
}

#[derive(Serialize)]
pub(crate) struct PluginSet {
    pub disabled: Vec<Plugin>,
    pub enabled: Vec<Plugin>,
}

#[derive(Serialize)]
pub(crate) struct Plugin {
    pub name: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<i64>,
}

#[derive(Serialize)]
pub(crate) struct PluginConfig {
    pub name: &'static str,
    pub args: Args,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(crate) enum Args {
    Fit {
        scoring_strategy: ScoringStrategy,
    },
    Spread {
        defaulting_type: &'static str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        default_constraints: Vec<TopologySpreadConstraint>,
    },
    Affinity {
        added_affinity: NodeAffinity,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub(crate) enum ScoringStrategy {
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio {
        requested_to_capacity_ratio: Ratio,
        #[serde(skip_serializing_if = "Option::is_none")]
        resources: Option<Value>,
    },
}

/// The inventory's `shape` is passed on unchanged, and `check` validates it.
#[derive(Serialize)]
pub(crate) struct Ratio {
    pub shape: Value,
}
