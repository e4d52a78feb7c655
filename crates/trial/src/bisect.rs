//! Traces each complaint of one component to the user's setting.

use anyhow::{Context, Result, ensure};
use seatrial_check::Checked;
use seatrial_config::{Code, Finding, Path};
use seatrial_spec::{Component, Settings, Spec};
use tokio::process::Child;

use crate::encryption::uses_kms;
use crate::harness::{Harness, Mode, Outcome};
use crate::known_names::KnownNames;
use crate::sample::sample;
use crate::setting::{self, Kind, Setting, suspicion};
use crate::{complaint, containerd, ignored};

/// Each suspect costs a run of the binary. Suspects come in order of likelihood, so later ones are rarely the cause.
const MAX_SUSPECTS: usize = 100;

pub(crate) struct Bisector<'a> {
    harness: &'a Harness,
    checked: &'a Checked,
    component: Component,
    pool: usize,
    withheld: Vec<Path>,
    findings: Vec<Finding>,
}

impl<'a> Bisector<'a> {
    pub fn new(harness: &'a Harness, checked: &'a Checked, component: Component, pool: usize) -> Self {
        Self { harness, checked, component, pool, withheld: Vec::new(), findings: Vec::new() }
    }

    pub fn findings(self) -> Vec<Finding> {
        self.findings
    }

    /// Runs the component, leaving out each setting that it refuses, until it accepts the rest. Returns a live process.
    pub async fn run_until_accepted(&mut self, mode: Mode) -> Result<Option<Child>> {
        self.withhold_untestable_flags()?;
        let known_names = KnownNames::new(self.harness, self.component);
        let mut outcome = self.run(&[], mode).await?;
        while let Some(complaint) = outcome.complaint.take() {
            let spec = self.spec(&[])?;
            let starts_containerd = (self.component, mode) == (Component::Containerd, Mode::Live);
            let Some((culprit, next)) = self.culprit(&complaint, mode).await? else {
                // containerd needs much more from this computer's kernel than the others, so only
                // it may fail on defaults.
                ensure!(
                    starts_containerd,
                    "{} refuses even seatrial's own settings: {complaint}",
                    self.component.name()
                );
                let message =
                    format!("containerd does not start in the trial's sandbox, so it was not judged: {complaint}");
                let help = "run the check on another computer, or try the settings on a cluster that does not matter";
                self.findings.push(Finding::warning(Code::Unjudged, &self.component.path(), message, help));
                return Ok(None);
            };
            let reason = complaint::without(&complaint, next.complaint.as_deref());
            self.findings.push(
                if starts_containerd && containerd::may_work_on_a_node(&complaint, self.settings_in(&spec)) {
                    let message = format!("containerd needs something for this that the trial lacks: {reason}");
                    Finding::warning(Code::Unjudged, &culprit.path, message, "make sure that every node has it")
                } else {
                    known_names.refusal(&culprit, &reason, &spec, &self.checked.document).await?
                },
            );
            self.withheld.push(culprit.path);
            outcome = next;
        }
        let spec = self.spec(&[])?;
        let settings = self.suspects(&spec);
        self.findings
            .extend(ignored::findings(&outcome.output, &settings, &known_names, &spec, &self.checked.document).await?);
        Ok(outcome.running)
    }

    fn spec(&self, also_withheld: &[Path]) -> Result<Spec> {
        self.checked.valid_part(&[&self.withheld, also_withheld].concat()).map(sample).context("nothing is left to try")
    }

    async fn run(&self, also_withheld: &[Path], mode: Mode) -> Result<Outcome> {
        self.harness.run(&self.spec(also_withheld)?, self.component, self.pool, mode).await
    }

    /// Returns the setting without which the complaint changes, and the outcome of the run without it.
    async fn culprit(&self, complaint: &str, mode: Mode) -> Result<Option<(Setting, Outcome)>> {
        let mut suspects = self.suspects(&self.spec(&[])?);
        suspects.sort_by_cached_key(|setting| std::cmp::Reverse(suspicion(setting, complaint)));
        suspects.truncate(MAX_SUSPECTS);
        let paths: Vec<_> = suspects.iter().map(|setting| setting.path.clone()).collect();
        // Where two settings make the same mistake, leaving out either changes nothing, so a second pass leaves
        // out more and more at once.
        for is_cumulative in [false, true] {
            for (at, suspect) in suspects.iter().enumerate() {
                let outcome = self.run(&paths[if is_cumulative { 0 } else { at }..=at], mode).await?;
                if !outcome.complaint.as_ref().is_some_and(|now| complaint::is_same(now, complaint)) {
                    let outcome = if is_cumulative {
                        stop_then(outcome, self.run(&paths[at..=at], mode)).await?
                    } else {
                        outcome
                    };
                    return Ok(Some((suspect.clone(), outcome)));
                }
            }
        }
        Ok(None)
    }

    /// Leaves out flags that need what the sandbox lacks: a file that exists only on the host, or a KMS plugin.
    fn withhold_untestable_flags(&mut self) -> Result<()> {
        let spec = self.spec(&[])?;
        for flag in self.suspects(&spec).into_iter().filter(|setting| setting.kind == Kind::Flag) {
            let file = self.settings_in(&spec).files.iter().find(|file| flag.values.contains(&file.path));
            let needs_kms =
                flag.name == "encryption-provider-config" && file.is_some_and(|file| uses_kms(&file.content));
            let is_host_file =
                |value: &String| seatrial_check::names_input_file(&flag.name, value) && !self.harness.has_file(value);
            let needs_host_file = file.is_none() && flag.values.iter().any(is_host_file);
            if needs_kms {
                let message = "the trial cannot reach a KMS plugin, so it did not judge this file";
                let help = "try it on a cluster that does not matter first";
                self.findings.push(Finding::warning(Code::Unjudged, &flag.path, message, help));
            }
            if needs_kms || needs_host_file {
                self.withheld.push(flag.path);
            }
        }
        Ok(())
    }

    fn suspects(&self, spec: &Spec) -> Vec<Setting> {
        let mut settings = setting::of_component(self.checked, spec, self.component, self.pool);
        settings.retain(|setting| !self.checked.document.is_out(&setting.path, &self.withheld));
        settings
    }

    fn settings_in<'s>(&self, spec: &'s Spec) -> &'s Settings {
        setting::in_force(spec, self.component, self.pool)
    }
}

/// A live process must release its port before the next one starts.
async fn stop_then(outcome: Outcome, next: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    if let Some(mut running) = outcome.running {
        running.kill().await?;
    }
    next.await
}
