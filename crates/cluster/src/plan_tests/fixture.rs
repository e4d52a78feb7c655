//! Builds the real graph for a file, and answers each observation from a ledger.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_api::Api;
use seatrial_artifacts::{Cache, Settings, Store, Stored};
use seatrial_base::progress::Silent;
use seatrial_base::{Artifact, ExitCode, Failure, Observed, Unit, digest};
use seatrial_check::{Checked, Options};
use seatrial_engine::{Action, Change, Entries, Entry, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_node::{Identities, Prompt, lay_out_hosts};
use seatrial_plan::checks::{self, Removals};
use seatrial_plan::{Completed, Input, KubeletStatus, Observation, Phase, Plan, PlanScope, StoredState, membership};
use seatrial_render::{Blueprint, Keyring, Layout};
use seatrial_spec::Spec;

use crate::resources::addons::Addons;
use crate::resources::graph::{Graph, GraphInput};

/// Which part of the cluster is unreachable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    None,
    Api,
    Host(&'static str),
}

/// A cluster as earlier commands have left it.
pub struct Past {
    pub spec: Option<Spec>,
    pub layout: Layout,
    pub ledger: Entries,
    /// The observed state of the resources that differ from the ledger.
    pub found: HashMap<ResourceId, Found>,
    pub not_ready: Vec<&'static str>,
    keys: Keyring,
}

pub struct Request<'a> {
    pub config: &'a str,
    pub outage: Outage,
    pub scope: PlanScope,
    pub completed: Completed,
    /// A restore starts a new etcd cluster, so no control plane joins.
    pub is_restore: bool,
}

impl<'a> Request<'a> {
    pub fn new(config: &'a str, outage: Outage) -> Self {
        let scope = PlanScope::WholeChange { intermediate_versions: Vec::new(), has_rolling_replacement: false };
        Self { config, outage, scope, completed: Completed::default(), is_restore: false }
    }
}

impl Past {
    pub fn nothing() -> Self {
        let keys = Keyring::generate().unwrap();
        Self {
            spec: None,
            layout: Layout::default(),
            ledger: Entries::new(),
            found: HashMap::new(),
            not_ready: Vec::new(),
            keys,
        }
    }

    pub async fn after_applying(config: &str) -> Self {
        let mut past = Self::nothing();
        let spec = spec_of(config);
        let layout = lay_out_hosts(&spec, &past.layout, &Identities::new()).unwrap();
        // The second round adds what only a running cluster has.
        for _ in 0..2 {
            for resource in past.graph(&spec, &layout, &HashSet::new()).await.unwrap().resources {
                let entry = Entry { meta: resource.meta(), applied: Some(resource.wanted()) };
                past.ledger.insert(entry.meta.id.clone(), entry);
            }
        }
        Self { spec: Some(spec), layout, ..past }
    }

    fn state(&self) -> StoredState<'_> {
        let version = self.spec.as_ref().map(|spec| spec.version);
        StoredState {
            ledger: &self.ledger,
            layout: &self.layout,
            current_version: version,
            target_version: version,
            needs_probe: false,
        }
    }

    async fn graph(&self, spec: &Spec, layout: &Layout, uninitialized: &HashSet<String>) -> Result<Graph> {
        let leaving = layout.with_leaving(&self.layout).0.split_off(layout.0.len());
        let mut blueprint = Blueprint { spec: spec.clone(), layout: layout.clone(), leaving, keys: self.keys.clone() };
        blueprint.keys.provide(spec, layout)?;
        let stored = |artifact: Artifact| {
            let is_kubernetes = artifact.file_name().starts_with("kube");
            let version = if is_kubernetes { spec.version.to_string() } else { String::new() };
            Stored {
                path: Default::default(),
                sha256: digest::of(format!("{} {version}", artifact.file_name())),
                size: 1,
            }
        };
        let artifacts = blueprint.artifacts().into_iter().map(|key| (key, stored(key.0))).collect();
        let settings = Settings { source: spec.artifacts.source, kubernetes: spec.version, mirror: None, agent: None };
        let store = Arc::new(Store::new(Cache::at("/nonexistent".as_ref()), settings, None, Arc::new(Silent)));
        let input = GraphInput {
            blueprint,
            artifacts,
            etcd: Some(membership(layout, &self.state(), uninitialized)?),
            is_bootstrapped: self.state().was_applied(&ResourceId::Api),
            is_upgrade: self.spec.as_ref().is_some_and(|last| last.version != spec.version),
            last_spec: self.spec.as_ref(),
            makes_class: true,
            cluster_id: "test",
            // The SSH platform gives each node a machine resource, and connects only when it is asked to observe.
            platform: &seatrial_ssh::Ssh::new(Default::default(), Arc::new(NoTerminal)),
            addons: Addons::new(Arc::new(Api::without_server()), store.clone(), "test", Arc::new(Silent)),
            store,
            progress: Arc::new(Silent),
        };
        Graph::build(input).await
    }

    fn find(&self, resource: &dyn Resource, outage: Outage, is_cloud: bool) -> Found {
        let id = resource.meta().id;
        let applied = self.ledger.get(&id).and_then(|entry| entry.applied.clone());
        match (&id, applied) {
            _ if self.found.contains_key(&id) => self.found[&id].clone(),
            (ResourceId::Machine(name), _) if matches!(outage, Outage::Host(away) if away == name) => Found::Unknown,
            (ResourceId::Machine(_), None) if !is_cloud => Found::present_if(true),
            (ResourceId::Api, Some(_)) if outage == Outage::Api => Found::Stopped,
            // Binaries are stored under their digests, so a new version's are absent.
            (ResourceId::Artifacts(..), Some(fields)) if fields != resource.wanted() => Found::Absent,
            (_, applied) => applied.map_or(Found::Absent, Found::Present),
        }
    }

    /// Returns the plan as text, followed by the results of the planner's checks.
    pub async fn plan(&self, request: &Request<'_>, planner: impl Fn(&Input<'_>) -> Plan) -> String {
        let (spec, outage) = (spec_of(request.config), request.outage);
        let layout = lay_out_hosts(&spec, &self.layout, &Identities::new()).unwrap();
        let is_new = |name: &String| self.layout.node(name).is_none() && !request.is_restore;
        let uninitialized = layout.control_planes().map(|node| node.name.clone()).filter(is_new).collect();
        let graph = match self.graph(&spec, &layout, &uninitialized).await {
            Ok(graph) => graph,
            Err(error) => return format!("refused: {error:#}\n"),
        };
        let canned = |resource: &Arc<dyn Resource>| {
            let found = self.find(&**resource, outage, spec.cloud().is_some());
            Arc::new(Canned { resource: resource.clone(), found }) as _
        };
        let resources: Vec<_> = graph.resources.iter().map(canned).collect();
        let kubelet = |node: &seatrial_render::Node| KubeletStatus {
            node: node.name.clone(),
            version: self.state().current_version,
            is_ready: !self.not_ready.contains(&node.name.as_str()),
            is_cordoned_by_seatrial: false,
        };
        let answers = |is_away: bool| if is_away { unknown() } else { Observed::Known(()) };
        let is_stopped = |name: &String| self.found.get(&ResourceId::Machine(name.clone())) == Some(&Found::Stopped);
        let observation = Observation {
            resources: seatrial_engine::observe(&resources, &self.ledger, |_| true).await.unwrap(),
            kubelets: match outage {
                Outage::Api => unknown(),
                _ => Observed::Known(self.layout.0.iter().map(kubelet).collect()),
            },
            stopped_machines: layout.0.iter().map(|node| node.name.clone()).filter(is_stopped).collect(),
        };
        let Request { scope, completed, .. } = request;
        let plan = planner(&Input {
            spec: &spec,
            layout: &layout,
            scope,
            state: self.state(),
            observation: &observation,
            completed: *completed,
        });
        require_order(&plan, &observation);

        let mut text = describe(&plan);
        if request.is_restore {
            return text;
        }
        let health = |(node, _): &(seatrial_render::Node, _)| {
            let is_away = matches!(outage, Outage::Host(away) if away == node.name);
            (node.name.clone(), answers(is_away || uninitialized.contains(&node.name)))
        };
        let verdicts = [
            checks::require_no_repair_before_upgrade(&plan),
            checks::require_api_for_upgrade(&spec, &self.state(), &answers(outage == Outage::Api)),
            checks::require_quorum(
                &plan,
                &layout,
                &uninitialized,
                &graph.quorum.0.iter().map(health).collect::<Vec<_>>(),
            ),
        ];
        for refusal in verdicts.into_iter().filter_map(Result::err) {
            writeln!(text, "refused: {}", refusal.message()).unwrap();
        }
        if let Some(question) = Removals::default().add(Removals::of(&plan)) {
            writeln!(text, "asks: {question}").unwrap();
        }
        text
    }
}

fn unknown<T>() -> Observed<T> {
    Observed::Unknown(Failure::new(ExitCode::NotStable, "it does not answer"))
}

fn spec_of(config: &str) -> Spec {
    let checked = Checked::text("test", config.into(), Options::default(), seatrial_platforms::REGISTRY);
    checked.spec().unwrap_or_else(|| panic!("{:?}", checked.document.findings()))
}

/// Asserts that no resource changes in two phases, or in an earlier phase than one of its prerequisites.
fn require_order(plan: &Plan, observation: &Observation) {
    let mut positions = HashMap::new();
    for (position, phase) in plan.phases.iter().enumerate() {
        for change in phase.changes() {
            assert!(positions.insert(&change.id, position).is_none(), "{} is changed twice", change.id);
        }
    }
    for meta in observation.resources.iter().map(|resource| &resource.meta) {
        let Some(position) = positions.get(&meta.id) else { continue };
        for needed in meta.prerequisites() {
            // In an upgrade the Node exists already, so it need not wait for its kubelet.
            let is_registered = matches!((&meta.id, needed), (ResourceId::Node(_), ResourceId::Unit(_, Unit::Kubelet)));
            assert!(
                is_registered || positions.get(needed).is_none_or(|at| at <= position),
                "{} needs {needed}",
                meta.id
            );
        }
    }
}

/// A line for each phase, and under it a line for each action on each node.
pub fn describe(plan: &Plan) -> String {
    let mut text = String::new();
    for phase in &plan.phases {
        if matches!(phase, Phase::Apply(_)) && !phase.has_changes() {
            continue;
        }
        writeln!(text, "{}", phase.title()).unwrap();
        let mut lines: BTreeMap<_, Vec<&Change>> = BTreeMap::new();
        for change in phase.changes() {
            let action = if change.disruption.is_some() {
                "restart".into()
            } else {
                format!("{:?}", change.action).to_lowercase()
            };
            lines.entry((change.scope.as_str(), action)).or_default().push(change);
        }
        for ((scope, action), changes) in lines {
            let is_long = changes.len() > 6 && matches!(changes[0].action, Action::Create | Action::Check);
            let titles: Vec<_> = changes.iter().map(|change| change.title.as_str()).collect();
            let what = if is_long { format!("{} resources", titles.len()) } else { titles.join(", ") };
            writeln!(text, "  {scope}: {action} {what}").unwrap();
        }
    }
    text
}

struct Canned {
    resource: Arc<dyn Resource>,
    found: Found,
}

#[async_trait]
impl Resource for Canned {
    fn meta(&self) -> ResourceMeta {
        self.resource.meta()
    }

    fn wanted(&self) -> Fields {
        self.resource.wanted()
    }

    async fn observe(&self) -> Result<Found> {
        Ok(self.found.clone())
    }

    async fn apply(&self) -> Result<()> {
        panic!("planning must change nothing")
    }

    fn disruption(&self, update: &Change) -> Option<String> {
        self.resource.disruption(update)
    }
}

struct NoTerminal;

impl Prompt for NoTerminal {
    fn confirm(&self, _: &str) -> Option<bool> {
        None
    }
}
