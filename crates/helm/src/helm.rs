//! Runs the `helm` program.

use std::path::PathBuf;

use anyhow::Result;
use seatrial_artifacts::Store;
use seatrial_base::{Arch, Artifact, Version, process};
use seatrial_config::Step;
use seatrial_spec::Release;
use serde_json::Value;

use crate::Chart;

/// Helm ran and failed. A retry with the same input would not help.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct HelmError {
    /// Helm's error message.
    pub reason: String,
}

#[derive(Clone)]
pub struct Helm(PathBuf);

/// What a chart's templates are told of the cluster.
#[derive(Clone)]
pub struct Capabilities {
    pub kubernetes: Version,
    pub api_versions: Vec<String>,
}

impl Helm {
    pub async fn new(store: &Store) -> Result<Self> {
        Ok(Self(store.verified(Artifact::Helm, Arch::NATIVE).await?.path))
    }

    /// Runs helm with the user's repositories and logins, but without variables that select another cluster or store.
    pub async fn run(&self, args: &[&str], input: &[u8]) -> Result<String> {
        let mut command = process::command(&self.0);
        let misleads = |name: &str| {
            name.starts_with("HELM_KUBE")
                || matches!(name, "HELM_DRIVER" | "HELM_NAMESPACE" | "HELM_DEBUG" | "KUBECONFIG")
        };
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(misleads)) {
            command.env_remove(name);
        }
        // seatrial connects to a cluster without a proxy, so helm must too.
        command.envs(args.iter().any(|arg| arg.starts_with("--kubeconfig=")).then_some(("NO_PROXY", "*")));
        let output = process::output(command.args(args), input).await?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let reason = match reason_in(&String::from_utf8_lossy(&output.stderr)) {
            "" => format!("helm ended with {}", output.status),
            reason => reason.into(),
        };
        Err(HelmError { reason }.into())
    }

    /// Runs a command of the form `helm VERB NAME CHART`. The values go in on standard input, as they may be secret.
    pub async fn with_values(
        &self,
        verb: &str,
        release: &Release,
        chart: &Chart,
        values: &Value,
        more: &[&str],
    ) -> Result<String> {
        let integers = release
            .integers
            .iter()
            .filter_map(|path| Some(format!("--set={}={}", set_path(path), path.find(values)?.as_i64()?)));
        let integers: Vec<_> = integers.collect();
        let path = chart.path.to_string_lossy();
        let fixed = [verb, &release.name, &path, "--namespace", &release.namespace, "--values=-"];
        let args: Vec<_> =
            fixed.into_iter().chain(more.iter().copied()).chain(integers.iter().map(String::as_str)).collect();
        self.run(&args, values.to_string().as_bytes()).await
    }

    /// Returns the release's objects, hooks and tests included. `crds` adds the chart's `crds/` folders.
    pub async fn render(
        &self,
        release: &Release,
        chart: &Chart,
        values: &Value,
        cluster: &Capabilities,
        crds: bool,
    ) -> Result<String> {
        let version = format!("--kube-version={}", cluster.kubernetes);
        let apis = format!("--api-versions={}", cluster.api_versions.join(","));
        self.with_values("template", release, chart, values, &[&version, &apis, &format!("--include-crds={crds}")])
            .await
    }
}

fn reason_in(stderr: &str) -> &str {
    let reason = stderr.split_once("Error: ").map_or(stderr, |(_, reason)| reason);
    reason.split("\n\nUse --debug").next().unwrap_or(reason).trim()
}

fn set_path(path: &seatrial_config::Path) -> String {
    let step = |step: &Step| match step {
        Step::Index(index) => format!("[{index}]"),
        Step::Key(key) => key.chars().fold(".".into(), |text, c| {
            if r"\.,=[]".contains(c) { format!("{text}\\{c}") } else { format!("{text}{c}") }
        }),
    };
    path.0.iter().map(step).collect::<String>().split_off(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_is_helms_error_without_its_warnings_and_advice() {
        let stderr = "WARNING: old\nError: parse error at (a.yaml:1)\n\nUse --debug flag to render out invalid YAML\n";
        assert_eq!(reason_in(stderr), "parse error at (a.yaml:1)");
    }

    #[test]
    fn a_key_is_escaped_for_set() {
        assert_eq!(set_path(&seatrial_config::Path::of("env").index(0).key("a.b=c")), r"env[0].a\.b\=c");
    }
}
