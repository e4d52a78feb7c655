//! Runs the components side by side, each after the servers that it needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use seatrial_check::Checked;
use seatrial_config::Finding;
use seatrial_spec::{Component, Spec};
use tokio::process::Child;

use crate::bisect::Bisector;
use crate::harness::{Harness, Mode};
use crate::sample::{SERVERS, distinct_pools};

/// The server processes that passed. They run until this is dropped.
pub(crate) type Running = Vec<Child>;
type Findings = BTreeMap<Component, Vec<Finding>>;

/// Returns the findings of each of `components`, which must include their own prerequisites.
pub(crate) async fn check(
    harness: &Harness,
    checked: &Checked,
    spec: &Spec,
    components: &BTreeSet<Component>,
) -> Result<(Findings, Running)> {
    let bisector =
        |component, pool| components.contains(&component).then(|| Bisector::new(harness, checked, component, pool));
    let servers = async {
        let mut findings = Findings::new();
        let mut running = Running::new();
        for component in SERVERS {
            let Some(mut server) = bisector(component, 0) else { continue };
            running.extend(server.run_until_accepted(Mode::Live).await?);
            findings.insert(component, server.findings());
        }
        anyhow::Ok((findings, running))
    };
    let control_plane = async {
        let Some(mut controllers) = bisector(Component::ControllerManager, 0) else { return servers.await };
        let ((mut findings, running), _) = tokio::try_join!(servers, controllers.run_until_accepted(Mode::ParseOnly))?;
        controllers.run_until_accepted(Mode::Live).await?;
        findings.insert(Component::ControllerManager, controllers.findings());
        Ok((findings, running))
    };
    let standalone = async {
        let mut findings = Findings::new();
        // The kubelets come last, because they add their pools' files to the sandbox.
        for component in [Component::Scheduler, Component::KubeProxy, Component::Containerd, Component::Kubelet] {
            for pool in distinct_pools(spec, component) {
                let Some(mut bisector) = bisector(component, pool) else { continue };
                bisector.run_until_accepted(Mode::ParseOnly).await?;
                if needs_live_run(spec, component) {
                    bisector.run_until_accepted(Mode::Live).await?;
                }
                findings.entry(component).or_default().extend(bisector.findings());
            }
        }
        anyhow::Ok(findings)
    };
    let ((mut findings, running), more) = tokio::try_join!(control_plane, standalone)?;
    findings.extend(more);
    Ok((findings, running))
}

fn needs_live_run(spec: &Spec, component: Component) -> bool {
    match component {
        Component::Containerd => true,
        // The parse-only run checks all but the scheduler's serving flags, so only flags call for a live run.
        Component::Scheduler => !spec.components[&component].args.is_empty(),
        _ => false,
    }
}
