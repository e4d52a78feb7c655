//! The old scheduler Policy as a KubeSchedulerConfiguration.
//!
//! Today's default filters all stay on: an old list that omits the taint filter would put pods on tainted nodes.

use indexmap::IndexMap;
use seatrial_config::Path;
use serde_json::{Map, Value, json};

use crate::draft::{Draft, Scope, Setting, boolean, text};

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
struct Profile {
    weights: IndexMap<&'static str, i64>,
    args: IndexMap<&'static str, Value>,
    required: Vec<Value>,
    preferred: Vec<Value>,
    spread_over: Vec<String>,
}

pub(crate) fn translate(scope: &Scope<'_>, draft: &mut Draft) {
    let mut profile = Profile::default();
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
        draft.set(
            &Path::of("kubernetes.scheduler.config"),
            json!({"profiles": [profile.finish(has_priorities)]}),
            &origin,
        );
    }
}

fn label_test(label: &Value, presence: &Value) -> Value {
    json!({"key": text(label), "operator": if boolean(presence) == Some(true) { "Exists" } else { "DoesNotExist" }})
}

impl Profile {
    fn predicate(&mut self, entry: &Value, origin: &Setting, draft: &mut Draft) {
        let name = text(&entry["name"]);
        let argument = &entry["argument"];
        let presence = &argument["labelsPresence"];
        // A built-in name wins over an argument.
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
        let weight = text(&entry["weight"]).parse().unwrap_or(1);
        let mut say = |why: &str| draft.remark(origin, format!("the priority `{name}` {why}"));
        let ratio = &argument["requestedToCapacityRatioArguments"];
        let preference = &argument["labelPreference"];
        let strategy = match name.as_str() {
            "LeastRequestedPriority" => Some(json!({"type": "LeastAllocated"})),
            "MostRequestedPriority" => Some(json!({"type": "MostAllocated"})),
            _ if ratio.is_object() => {
                let mut strategy =
                    json!({"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": ratio["shape"]}});
                ratio.get("resources").inspect(|resources| strategy["resources"] = (*resources).clone());
                Some(strategy)
            }
            _ => None,
        };
        let plugin = match (strategy, PLAIN_PRIORITIES.iter().find(|(old, _)| *old == name)) {
            (Some(_), _) if self.args.contains_key(FIT) => {
                return say("is left out: a profile has one strategy for resources, and an earlier one is set");
            }
            (Some(strategy), _) => {
                self.args.insert(FIT, json!({"scoringStrategy": strategy}));
                FIT
            }
            (_, Some((_, plugin))) => plugin,
            _ if name == "SelectorSpreadPriority" || name == "ServiceSpreadingPriority" => {
                self.args.insert(SPREAD, json!({"defaultingType": "System"}));
                SPREAD
            }
            _ if name == "EvenPodsSpreadPriority" => {
                self.args.entry(SPREAD).or_insert(json!({"defaultingType": "List"}));
                SPREAD
            }
            _ if argument["serviceAntiAffinity"].is_object() => {
                say("became a soft spread over its label, which is the nearest that Kubernetes has");
                self.spread_over.push(text(&argument["serviceAntiAffinity"]["label"]));
                SPREAD
            }
            _ if preference.is_object() => {
                let test = label_test(&preference["label"], &preference["presence"]);
                self.preferred
                    .push(json!({"weight": weight.clamp(1, 100), "preference": {"matchExpressions": [test]}}));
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

    fn finish(mut self, has_priorities: bool) -> Value {
        if !self.spread_over.is_empty() {
            // A list replaces the system's own constraints, of which this one is still wanted.
            self.spread_over.push("kubernetes.io/hostname".into());
            let keys: indexmap::IndexSet<_> = self.spread_over.iter().collect();
            let constraints: Value = keys
                .iter()
                .map(|key| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"}))
                .collect();
            self.args.insert(SPREAD, json!({"defaultingType": "List", "defaultConstraints": constraints}));
        }
        let mut affinity = Map::new();
        if !self.required.is_empty() {
            affinity.insert(
                "requiredDuringSchedulingIgnoredDuringExecution".into(),
                json!({"nodeSelectorTerms": [{"matchExpressions": self.required}]}),
            );
        }
        if !self.preferred.is_empty() {
            affinity.insert("preferredDuringSchedulingIgnoredDuringExecution".into(), self.preferred.into());
        }
        self.args.extend((!affinity.is_empty()).then(|| (AFFINITY, json!({"addedAffinity": affinity}))));

        let mut profile = json!({"schedulerName": "default-scheduler"});
        if has_priorities {
            let enabled: Value =
                self.weights.iter().map(|(name, weight)| json!({"name": name, "weight": weight})).collect();
            profile["plugins"] = json!({"score": {"disabled": [{"name": "*"}], "enabled": enabled}});
        }
        if !self.args.is_empty() {
            profile["pluginConfig"] =
                self.args.iter().map(|(name, args)| json!({"name": name, "args": args})).collect();
        }
        profile
    }
}
