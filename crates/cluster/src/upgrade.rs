//! From one release to the next: what stands in the way, and the order in which nodes are drained.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::future::join_all;
use k8s_openapi::api::core::v1 as k8s;
use regex::Regex;
use seatrial_api::drain::{self, Cause};
use seatrial_api::{Api, LONG, NodeExt, ObjectExt, until};
use seatrial_base::Unit;
use seatrial_base::progress::Progress;
use seatrial_base::{ExitCode, Failure, Version};
use seatrial_config::{Code, Finding, Path};
use seatrial_engine::Scope;
use seatrial_engine::{Found, Resource, ResourceId, ResourceMeta};
use seatrial_node::unit_id;
use seatrial_render::{Layout, Role};
use seatrial_spec::releases_between;

use crate::Cluster;
use crate::graph::{MANAGERS, TASK};
use crate::node_object::NodeObject;

/// How many minors a kubelet may be behind the API servers.
const SKEW: u32 = 3;
/// What a drained node restarts.
const ON_DRAINED: [Unit; 3] = [Unit::Containerd, Unit::Kubelet, Unit::KubeProxy];

fn kubelet_version(node: &k8s::Node) -> Option<Version> {
    node.kubelet_version()?.split(['-', '+']).next()?.parse().ok()
}

impl Cluster {
    /// The release that every node has had, if the cluster has come up.
    pub(crate) fn reached(&self) -> Option<Version> {
        self.state.reached.filter(|_| self.is_established())
    }

    /// The releases to pass through on the way to the file's: one that was begun, and one of each minor between.
    pub(crate) fn versions_on_the_way(&self) -> Vec<Version> {
        let Some((reached, begun)) = self.reached().zip(self.state.immutable.version()) else { return Vec::new() };
        let unfinished = (reached != begun && begun.minor < self.spec.version.minor).then_some(begun);
        unfinished.into_iter().chain(releases_between(begun, self.spec.version, self.spec.artifacts.source)).collect()
    }

    /// What the running cluster has against the file's release.
    pub(crate) async fn upgrade_findings(&self, api: &Api) -> Result<Vec<Finding>> {
        let (target, path) = (self.spec.version, Path::of("kubernetes.version"));
        if self.reached().is_none_or(|reached| reached.minor >= target.minor) {
            return Ok(Vec::new());
        }
        // Each API server counts only the calls that it has served.
        let servers = self
            .control_plane_status
            .reachable
            .iter()
            .filter(|node| !self.control_plane_status.uninitialized.contains(&node.name));
        let asked = servers.map(async |node| (node, self.platform.shell(node).agent(&["metrics"], &[]).await));
        let (mut metrics, mut findings) = (String::new(), Vec::new());
        for (node, answer) in join_all(asked).await {
            match answer {
                Ok(text) => metrics += &text,
                Err(error) => {
                    let message =
                        format!("cannot ask the API server on {} which APIs are still called: {error:#}", node.name);
                    findings.push(Finding::error(Code::RemovedApi, &path, message, crate::backup::UPGRADE_HELP));
                }
            }
        }
        // An upgrade that was cut short may have left a server down, and has been through this check.
        if self.state.immutable.version() == Some(target) {
            findings.clear();
        }
        metrics += &api.metrics().await?;
        let called = |(resource, minor): (String, u32)| {
            let message = format!("clients still call {resource}, which Kubernetes 1.{minor} no longer serves");
            let help = "find them in the audit log by `k8s.io/removed-release`, and update them; a call counts until the API \
                server restarts, so allow this finding once they are mended";
            Finding::error(Code::RemovedApi, &path, message, help)
        };
        findings.extend(removed_apis(&metrics, target).into_iter().map(called));
        let known = self.layout.with_leaving(&self.state.layout);
        for node in api.all::<k8s::Node>().list().await?.iter().filter(|node| known.node(node.name()).is_none()) {
            if let Some(version) = kubelet_version(node).filter(|version| version.minor + SKEW < target.minor) {
                let message =
                    format!("the node {} is not in this file and runs {version}, too far behind {target}", node.name());
                findings.push(Finding::error(
                    Code::CannotChange,
                    &path,
                    message,
                    "delete its Machine, so that a new one replaces it",
                ));
            }
        }
        Ok(findings)
    }
}

/// The APIs that were called and are gone by `target`, each with the minor that drops it.
fn removed_apis(metrics: &str, target: Version) -> BTreeSet<(String, u32)> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| seatrial_base::pattern(r#"(\w+)="([^"]*)""#));
    let removed = |line: &str| {
        let labels: HashMap<_, _> = LABEL.captures_iter(line).map(|found| found.extract::<2>().1.into()).collect();
        let minor =
            labels.get("removed_release")?.strip_prefix("1.")?.parse().ok().filter(|minor| *minor <= target.minor)?;
        Some((format!("{} in {}/{}", labels.get("resource")?, labels.get("group")?, labels.get("version")?), minor))
    };
    metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_requested_deprecated_apis{"))
        .filter_map(removed)
        .collect()
}

/// The order of one upgrade: every API server, then their peers, then node after node.
#[derive(Default)]
pub(crate) struct Rollout {
    api_servers: Vec<ResourceId>,
    drained: HashSet<String>,
    pub steps: Vec<Arc<dyn Resource>>,
}

impl Rollout {
    pub async fn plan(cluster: &Cluster, api: &Arc<Api>) -> Result<Self> {
        let (version, Layout(nodes)) = (cluster.spec.version, &cluster.layout);
        if cluster.reached().is_none_or(|reached| reached == version) {
            return Ok(Self::default());
        }
        let of_control_planes = |name| cluster.layout.control_planes().map(move |node| unit_id(&node.name, name));
        let mut rollout = Self { api_servers: of_control_planes(Unit::ApiServer).collect(), ..Self::default() };
        // A lone node's pods have nowhere to go.
        if nodes.len() > 1 && api.choose().await.is_err() {
            // No node is known to be upgraded already.
            rollout.drained = nodes.iter().map(|node| node.name.clone()).collect();
        } else if nodes.len() > 1 {
            let live = api.all::<k8s::Node>().list().await?;
            // One that is still drained has the new kubelet perhaps, but has not come back.
            let behind = live
                .iter()
                .filter(|node| drain::is_draining(node) || kubelet_version(node).is_some_and(|own| own != version));
            rollout.drained = behind.map(|node| node.name().to_owned()).collect();
        }
        let mut start: Vec<_> = MANAGERS.into_iter().flat_map(of_control_planes).collect();
        for pool in &cluster.spec.pools {
            let members: Vec<_> =
                nodes.iter().filter(|it| it.pool == pool.name && rollout.drained.contains(&it.name)).collect();
            for (at, node) in members.iter().enumerate() {
                let before = at.checked_sub(pool.max_unavailable).map(|at| Step::id(&members[at].name, true));
                let step = |is_return, needs| {
                    let (api, progress) = (api.clone(), cluster.context.progress.clone());
                    Arc::new(Step { api, progress, node: node.name.clone(), version, is_return, needs }) as _
                };
                let needs =
                    before.map_or(start.clone(), |before| vec![before]).into_iter().chain([NodeObject::id(&node.name)]);
                rollout.steps.extend([
                    step(false, needs.collect()),
                    step(true, ON_DRAINED.map(|it| unit_id(&node.name, it)).into()),
                ]);
            }
            start.extend(
                members.last().filter(|node| node.role == Role::ControlPlane).map(|node| Step::id(&node.name, true)),
            );
        }
        Ok(rollout)
    }

    pub fn drains_for(&self, node: &str, service: Unit) -> bool {
        self.drained.contains(node) && ON_DRAINED.contains(&service)
    }

    /// Nothing may be newer than an API server that it can reach.
    pub fn needs(&self, node: &str, service: Unit) -> Vec<ResourceId> {
        let waits = MANAGERS.contains(&service) || matches!(service, Unit::Kubelet | Unit::KubeProxy);
        let drain = self.drains_for(node, service).then(|| Step::id(node, false));
        self.api_servers.iter().filter(|_| waits).cloned().chain(drain).collect()
    }
}

/// Draining a node, or letting it take pods again.
pub(crate) struct Step {
    api: Arc<Api>,
    progress: Arc<dyn Progress>,
    node: String,
    version: Version,
    is_return: bool,
    needs: Vec<ResourceId>,
}

impl Step {
    fn id(node: &str, is_return: bool) -> ResourceId {
        ResourceId::platform(TASK, &format!("{node}/{}", if is_return { "return" } else { "drain" }))
    }
}

#[async_trait]
impl Resource for Step {
    fn meta(&self) -> ResourceMeta {
        let title = if self.is_return { format!("back in service on {}", self.version) } else { "drain".into() };
        ResourceMeta::new(
            Self::id(&self.node, self.is_return),
            Scope::Node(self.node.clone()),
            title,
            ExitCode::Install,
        )
        .needs(self.needs.iter().cloned())
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::Absent)
    }

    async fn apply(&self) -> Result<()> {
        let is_back = async || {
            let node = self.api.all::<k8s::Node>().get(&self.node).await?.context("its Node is gone")?;
            ensure!(
                kubelet_version(&node) == Some(self.version) && node.is_ready(),
                "it is not Ready on the new release"
            );
            drain::uncordon(&self.api, &node).await
        };
        let outcome = match self.is_return {
            true => until(LONG, is_back).await,
            false => drain::drain(&self.api, &self.node, Cause::Upgrade, &*self.progress).await,
        };
        let help = "the node stays cordoned, and the cluster works as it is; mend the cause and apply again to go on";
        Ok(outcome.map_err(|error| Failure::from_error(error, ExitCode::Install).help(help))?)
    }
}
