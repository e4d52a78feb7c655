//! Translates the old scheduler Policy into a KubeSchedulerConfiguration.
//!
//! Today's default filters all stay on: an old list that omits the taint filter would put pods on tainted nodes.

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::{
    NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PreferredSchedulingTerm,
    TopologySpreadConstraint,
};
use seatrial_config::Path;
use serde_json::Value;

use crate::draft::{Draft, Scope, Setting, boolean, text};
use crate::scheduler_config::{
    Args, Configuration, Plugin, PluginConfig, PluginSet, Plugins, Profile, Ratio, ScoringStrategy,
};

/// Predicates that a default filter, or a taint that one enforces, has taken over.
const COVERED_PREDICATES: &str = "CheckNodeCondition CheckNodeDiskPressure CheckNodeMemoryPressure CheckNodePIDPressure \
    CheckNodeUnschedulable CheckVolumeBinding EvenPodsSpread GeneralPredicates HostName MatchInterPodAffinity \
    MatchNodeSelector MaxAzureDiskVolumeCount MaxCSIVolumeCountPred MaxCinderVolumeCount MaxEBSVolumeCount \
    MaxGCEPDVolumeCount NoDiskConflict NoVolumeNodeConflict NoVolumeZoneConflict PodFitsHostPorts PodFitsPorts \
    PodFitsResources PodToleratesNodeNoExecuteTaints PodToleratesNodeTaints";

const FIT: &str = "NodeResourcesFit";
const SPREAD: &str = "PodTopologySpread";
const AFFINITY: &str = "NodeAffinity";

/// Priorities that became a plugin with no arguments.
const PLAIN_PRIORITIES: [(&str, &str); 5] = [
    ("BalancedResourceAllocation", "NodeResourcesBalancedAllocation"),
    ("ImageLocalityPriority", "ImageLocality"),
    ("InterPodAffinityPriority", "InterPodAffinity"),
    ("NodeAffinityPriority", AFFINITY),
    ("TaintTolerationPriority", "TaintToleration"),
];

#[derive(Default)]
struct Translation {
    weights: IndexMap<&'static str, i64>,
    args: IndexMap<&'static str, Args>,
    required: Vec<NodeSelectorRequirement>,
    preferred: Vec<PreferredSchedulingTerm>,
    spread_over: Vec<String>,
}

pub(crate) fn translate(scope: &Scope<'_>, draft: &mut Draft) {
    let mut profile = Translation::default();
    let predicates = draft.list(scope, "openshift_master_scheduler_predicates");
    if let Some((origin, list)) = &predicates {
        for entry in list {
            profile.predicate(entry, origin, draft);
        }
        draft.remark(origin, "today's default filters all stay on, which are more than this lists");
    }
    let priorities = draft.list(scope, "openshift_master_scheduler_priorities");
    if let Some((origin, list)) = &priorities {
        for entry in list {
            profile.priority(entry, origin, draft);
        }
        draft.remark(origin, "as before, only the listed priorities score; preferred affinities and PreferNoSchedule count only if listed");
    }
    let has_priorities = priorities.is_some();
    if let Some((origin, _)) = priorities.or(predicates.filter(|_| !profile.required.is_empty())) {
        let configuration = Configuration { profiles: vec![profile.finish(has_priorities)] };
        let value = serde_json::to_value(configuration).expect("the configuration has only text for keys");
        draft.set(&Path::of("kubernetes.scheduler.config"), value, &origin);
    }
}

fn label_test(label: &Value, presence: &Value) -> NodeSelectorRequirement {
    let operator = if boolean(presence) == Some(true) { "Exists" } else { "DoesNotExist" };
    NodeSelectorRequirement { key: text(label), operator: operator.into(), values: None }
}

fn all_of(tests: Vec<NodeSelectorRequirement>) -> NodeSelectorTerm {
    NodeSelectorTerm { match_expressions: Some(tests), match_fields: None }
}

fn spread(defaulting_type: &'static str) -> Args {
    Args::Spread { defaulting_type, default_constraints: Vec::new() }
}

impl Translation {
    fn predicate(&mut self, entry: &Value, origin: &Setting, draft: &mut Draft) {
        let name = text(&entry["name"]);
        let argument = &entry["argument"];
        let presence = &argument["labelsPresence"];
        // A built-in predicate's name takes precedence over its `argument`.
        let why = match presence["labels"].as_array() {
            _ if COVERED_PREDICATES.split(' ').any(|known| known == name) => return,
            Some(labels) => {
                self.required.extend(labels.iter().map(|label| label_test(label, &presence["presence"])));
                "became a node affinity of every pod, so DaemonSet pods obey it too"
            }
            None if argument["serviceAffinity"].is_object() => {
                "has no equivalent; give each workload a required podAffinity on that label"
            }
            None => "is unknown, and is left out",
        };
        draft.remark(origin, format!("the predicate `{name}` {why}"));
    }

    fn priority(&mut self, entry: &Value, origin: &Setting, draft: &mut Draft) {
        let name = text(&entry["name"]);
        let argument = &entry["argument"];
        let weight = text(&entry["weight"]).parse().unwrap_or(1_i64);
        let mut say = |why: &str| draft.remark(origin, format!("the priority `{name}` {why}"));
        let ratio = &argument["requestedToCapacityRatioArguments"];
        let preference = &argument["labelPreference"];
        let strategy = match name.as_str() {
            "LeastRequestedPriority" => Some(ScoringStrategy::LeastAllocated),
            "MostRequestedPriority" => Some(ScoringStrategy::MostAllocated),
            _ if ratio.is_object() => Some(ScoringStrategy::RequestedToCapacityRatio {
                requested_to_capacity_ratio: Ratio { shape: ratio["shape"].clone() },
                resources: ratio.get("resources").cloned(),
            }),
            _ => None,
        };
        let plugin = match (strategy, PLAIN_PRIORITIES.iter().find(|(old, _)| *old == name)) {
            (Some(_), _) if self.args.contains_key(FIT) => {
                return say("is left out: a profile has one strategy for resources, and an earlier one is set");
            }
            (Some(strategy), _) => {
                self.args.insert(FIT, Args::Fit { scoring_strategy: strategy });
                FIT
            }
            (_, Some((_, plugin))) => plugin,
            _ if name == "SelectorSpreadPriority" || name == "ServiceSpreadingPriority" => {
                self.args.insert(SPREAD, spread("System"));
                SPREAD
            }
            _ if name == "EvenPodsSpreadPriority" => {
                self.args.entry(SPREAD).or_insert(spread("List"));
                SPREAD
            }
            _ if argument["serviceAntiAffinity"].is_object() => {
                say("became a soft spread over its label, which is the nearest that Kubernetes has");
                self.spread_over.push(text(&argument["serviceAntiAffinity"]["label"]));
                SPREAD
            }
            _ if preference.is_object() => {
                let test = label_test(&preference["label"], &preference["presence"]);
                self.preferred.push(PreferredSchedulingTerm {
                    weight: weight.clamp(1, 100) as i32,
                    preference: all_of(vec![test]),
                });
                AFFINITY
            }
            _ if name == "NodePreferAvoidPodsPriority" => {
                return say("has no equivalent; a PreferNoSchedule taint is the nearest");
            }
            _ if name == "EqualPriority" || name == "ResourceLimitsPriority" => {
                return say("has no equivalent, and is left out");
            }
            _ => return say("is unknown, and is left out"),
        };
        self.weights.entry(plugin).and_modify(|known| *known = weight.max(*known)).or_insert(weight);
    }

    fn finish(mut self, has_priorities: bool) -> Profile {
        if !self.spread_over.is_empty() {
            // A list replaces the system's default constraints, so their spread over hostnames is added back.
            self.spread_over.push("kubernetes.io/hostname".into());
            let keys: indexmap::IndexSet<_> = self.spread_over.iter().collect();
            let constraint = |key: &String| TopologySpreadConstraint {
                max_skew: 1,
                topology_key: key.clone(),
                when_unsatisfiable: "ScheduleAnyway".into(),
                ..Default::default()
            };
            let default_constraints = keys.into_iter().map(constraint).collect();
            self.args.insert(SPREAD, Args::Spread { defaulting_type: "List", default_constraints });
        }
        let mut affinity = NodeAffinity::default();
        if !self.required.is_empty() {
            let selector = NodeSelector { node_selector_terms: vec![all_of(self.required)] };
            affinity.required_during_scheduling_ignored_during_execution = Some(selector);
        }
        if !self.preferred.is_empty() {
            affinity.preferred_during_scheduling_ignored_during_execution = Some(self.preferred);
        }
        if affinity != NodeAffinity::default() {
            self.args.insert(AFFINITY, Args::Affinity { added_affinity: affinity });
        }
        let score = PluginSet {
            disabled: vec![Plugin { name: "*", weight: None }],
            enabled: self.weights.into_iter().map(|(name, weight)| Plugin { name, weight: Some(weight) }).collect(),
        };
        Profile {
            scheduler_name: "default-scheduler",
            plugins: has_priorities.then_some(Plugins { score }),
            plugin_config: self.args.into_iter().map(|(name, args)| PluginConfig { name, args }).collect(),
        }
    }
}
