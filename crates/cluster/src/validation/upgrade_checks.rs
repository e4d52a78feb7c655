//! The preflight checks of an upgrade, and the intermediate versions that it passes through.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::core::v1 as k8s;
use regex::Regex;
use seatrial_api::{Api, ObjectExt};
use seatrial_base::Version;
use seatrial_config::{Code, Finding, Path};
use seatrial_plan::checks::UPGRADE_HELP;
use seatrial_spec::releases_between;

use crate::Cluster;
use crate::executor::upgrade::kubelet_version;

/// How many minor versions a kubelet may be behind the API servers.
const SKEW: u32 = 3;

impl Cluster {
    /// The versions to pass through before the file's: that of an unfinished upgrade, and one for each minor in
    /// between.
    pub(crate) fn intermediate_version_numbers(&self) -> Vec<Version> {
        let Some((reached, begun)) = self.current_version().zip(self.state.immutable.target_version()) else {
            return Vec::new();
        };
        let unfinished = (reached != begun && begun.minor < self.spec.version.minor).then_some(begun);
        unfinished.into_iter().chain(releases_between(begun, self.spec.version, self.spec.artifacts.source)).collect()
    }

    /// Finds what in the running cluster blocks an upgrade to the file's version.
    pub(crate) async fn upgrade_findings(&self, api: &Api) -> Result<Vec<Finding>> {
        let (target, path) = (self.spec.version, Path::of("kubernetes.version"));
        if self.current_version().is_none_or(|reached| reached.minor >= target.minor) {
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
                    findings.push(Finding::error(Code::RemovedApi, &path, message, UPGRADE_HELP));
                }
            }
        }
        // An interrupted upgrade may have left a server down. It passed this check when it began, so those errors are
        // dropped.
        if self.state.immutable.target_version() == Some(target) {
            findings.clear();
        }
        metrics += &api.metrics().await?;
        let called = |(resource, minor): (String, u32)| {
            let message = format!("clients still call {resource}, which Kubernetes 1.{minor} no longer serves");
            let help = "find them in the audit log by `k8s.io/removed-release`, and update them; a call counts until the API \
                server restarts, so allow this finding once they are fixed";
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

/// The APIs that clients have called and that `target` no longer serves, each with the minor version that removes it.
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
