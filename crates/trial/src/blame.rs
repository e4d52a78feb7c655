//! Tracing each complaint of one component to the user's setting.

use anyhow::{Context, Result, ensure};
use seatrial_check::spec::Settings;
use seatrial_check::{Checked, Component, Spec};
use seatrial_config::{Code, Finding, Path, Step};
use serde_json::Value;
use tokio::process::Child;

use crate::hearing::{Court, Heard, Mode};
use crate::vocabulary::Vocabulary;
use crate::{complaint, containerd, remarks, sample};

/// Each costs a run of the binary. Suspects come in order of likelihood, so the rest would hardly be it.
const MOST_SUSPECTS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Flag,
    Variable,
    File,
    Key,
    Gate,
}

/// Something that the user set, and that can be left out.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub kind: Kind,
    pub path: Path,
    /// For a key, its path inside the configuration.
    pub inner: Path,
    pub name: String,
    pub values: Vec<String>,
}

impl Setting {
    /// Each key, and each single item of a list, in a mapping that stands at `base`.
    pub fn inside(base: &Path, mapping: &Value) -> Vec<Self> {
        let (mut open, mut settings) = (Path::default().children(mapping), Vec::new());
        while let Some((inner, value)) = open.pop() {
            open.extend(inner.children(value));
            let text =
                value.as_str().map(Into::into).or((value.is_number() || value.is_boolean()).then(|| value.to_string()));
            if text.is_some() || matches!(inner.0.last(), Some(Step::Key(_))) {
                let (path, name) = (base.join(&inner), inner.last_key().into());
                settings.push(Self { kind: Kind::Key, path, inner, name, values: Vec::from_iter(text) });
            }
        }
        settings
    }
}

pub(crate) struct Judge<'a> {
    court: &'a Court,
    checked: &'a Checked,
    component: Component,
    pool: usize,
    withheld: Vec<Path>,
    findings: Vec<Finding>,
}

impl<'a> Judge<'a> {
    pub fn new(court: &'a Court, checked: &'a Checked, component: Component, pool: usize) -> Self {
        Self { court, checked, component, pool, withheld: Vec::new(), findings: Vec::new() }
    }

    pub fn findings(self) -> Vec<Finding> {
        self.findings
    }

    /// Asks until the component accepts what is left. A live one is returned running.
    pub async fn settle(&mut self, mode: Mode) -> Result<Option<Child>> {
        self.withhold_what_cannot_be_judged()?;
        let vocabulary = Vocabulary::new(self.court, self.component);
        let mut heard = self.hear(&[], mode).await?;
        while let Some(complaint) = heard.complaint.take() {
            let spec = self.spec(&[])?;
            let starts_containerd = (self.component, mode) == (Component::Containerd, Mode::Live);
            let Some((culprit, next)) = self.culprit(&complaint, mode).await? else {
                // It asks much more of this computer's kernel than the others do.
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
            self.findings.push(if starts_containerd && containerd::may_pass_on_a_node(&complaint, self.of(&spec)) {
                let message = format!("containerd needs something for this that the trial lacks: {reason}");
                Finding::warning(Code::Unjudged, &culprit.path, message, "make sure that every node has it")
            } else {
                vocabulary.refusal(&culprit, &reason, &spec, &self.checked.document).await?
            });
            self.withheld.push(culprit.path);
            heard = next;
        }
        let spec = self.spec(&[])?;
        let settings = self.settings(&spec);
        self.findings
            .extend(remarks::findings(&heard.output, &settings, &vocabulary, &spec, &self.checked.document).await?);
        Ok(heard.running)
    }

    fn spec(&self, also_withheld: &[Path]) -> Result<Spec> {
        self.checked.sound_part(&[&self.withheld, also_withheld].concat()).map(sample).context("nothing is left to try")
    }

    async fn hear(&self, also_withheld: &[Path], mode: Mode) -> Result<Heard> {
        self.court.hear(&self.spec(also_withheld)?, self.component, self.pool, mode).await
    }

    /// The setting without which the complaint changes, and what was heard then.
    async fn culprit(&self, complaint: &str, mode: Mode) -> Result<Option<(Setting, Heard)>> {
        let mut suspects = self.settings(&self.spec(&[])?);
        suspects.sort_by_cached_key(|setting| std::cmp::Reverse(suspicion(setting, complaint)));
        suspects.truncate(MOST_SUSPECTS);
        let paths: Vec<_> = suspects.iter().map(|setting| setting.path.clone()).collect();
        // Where two settings make the same mistake, leaving out either changes nothing, so then they are piled up.
        for piles_up in [false, true] {
            for (at, suspect) in suspects.iter().enumerate() {
                let heard = self.hear(&paths[if piles_up { 0 } else { at }..=at], mode).await?;
                if !heard.complaint.as_ref().is_some_and(|now| complaint::is_same(now, complaint)) {
                    let heard =
                        if piles_up { drop_then(heard, self.hear(&paths[at..=at], mode)).await? } else { heard };
                    return Ok(Some((suspect.clone(), heard)));
                }
            }
        }
        Ok(None)
    }

    /// Leaves out flags that need what the sandbox lacks: a file that is the host's own, or a key service.
    fn withhold_what_cannot_be_judged(&mut self) -> Result<()> {
        let spec = self.spec(&[])?;
        for flag in self.settings(&spec).into_iter().filter(|setting| setting.kind == Kind::Flag) {
            let file = self.of(&spec).files.iter().find(|file| flag.values.contains(&file.path));
            let holds = |word: &str| file.is_some_and(|file| String::from_utf8_lossy(&file.content).contains(word));
            if flag.name == "encryption-provider-config" && holds("kms") {
                let message = "the trial cannot reach a KMS plugin, so it did not judge this file";
                self.findings.push(Finding::warning(
                    Code::Unjudged,
                    &flag.path,
                    message,
                    "try it on a cluster that does not matter first",
                ));
            } else if !flag.values.iter().any(|value| {
                seatrial_check::names_input_file(&flag.name, value) && !self.court.has_file(value) && file.is_none()
            }) {
                continue;
            }
            self.withheld.push(flag.path);
        }
        Ok(())
    }

    fn of<'s>(&self, spec: &'s Spec) -> &'s Settings {
        if self.component == Component::Kubelet {
            &spec.pools[self.pool].kubelet
        } else {
            &spec.components[&self.component]
        }
    }

    /// What the user wrote for this component and is still in force. A pool's own settings come before the shared ones.
    fn settings(&self, spec: &Spec) -> Vec<Setting> {
        let Some(input) = &self.checked.input else { return Vec::new() };
        let mut settings = Vec::new();
        for (section, process, config) in input.sections_of(self.component, self.pool) {
            let mut add = |kind, path, name: &str, values| {
                settings.push(Setting { kind, path, inner: Path::default(), name: name.into(), values })
            };
            for (name, values) in process.args.iter().filter(|(name, _)| self.of(spec).args.contains_key(*name)) {
                add(Kind::Flag, section.key("args").key(name), name, values.clone());
            }
            for (name, value) in &process.env {
                add(Kind::Variable, section.key("env").key(name), name, vec![value.clone()]);
            }
            for (index, file) in process.files.iter().enumerate() {
                let flags =
                    process.args.iter().filter(|(_, values)| values.contains(&file.path)).map(|(name, _)| name.clone());
                add(Kind::File, section.key("files").index(index), &file.path, flags.collect());
            }
            settings.extend(Setting::inside(&section.key("config"), &config.cloned().unwrap_or_default().into()));
        }
        for gate in spec.feature_gates.keys().filter(|_| self.component.takes_feature_gates()) {
            let path = Path::of("kubernetes.featureGates").key(gate);
            settings.push(Setting {
                kind: Kind::Gate,
                path,
                inner: Path::default(),
                name: gate.clone(),
                values: Vec::new(),
            });
        }
        settings.retain(|setting| !self.checked.document.is_out(&setting.path, &self.withheld));
        settings
    }
}

/// A live process must have let go of its port before the next one starts.
async fn drop_then(heard: Heard, next: impl Future<Output = Result<Heard>>) -> Result<Heard> {
    if let Some(mut running) = heard.running {
        running.kill().await?;
    }
    next.await
}

/// How much of a setting the complaint mentions, and then how narrow the setting is.
pub(crate) fn suspicion(setting: &Setting, complaint: &str) -> (usize, usize) {
    let complaint = complaint.to_lowercase();
    let mentions = |word: &str| {
        let word = word.to_lowercase();
        let stands_alone = |(at, _): (usize, &str)| {
            !complaint[..at].ends_with(char::is_alphanumeric)
                && !complaint[at + word.len()..].starts_with(char::is_alphanumeric)
        };
        !word.is_empty() && complaint.match_indices(&word).any(stands_alone)
    };
    let named = usize::from(mentions(&setting.name) || mentions(&setting.name.replace('-', " ")));
    let valued = usize::from(
        setting
            .values
            .iter()
            .flat_map(|value| value.split(','))
            .any(|item| mentions(item.split('=').next().unwrap_or(item))),
    );
    let score = match setting.kind {
        // What is wrong with a file is in the file, though the complaint may name only its flag.
        Kind::File if !complaint.contains("unknown flag") => 6 * named.max(valued),
        Kind::File => 0,
        Kind::Gate => 5 * named,
        Kind::Key
            if complaint.contains(&format!("{}\"", setting.name.to_lowercase()))
                && complaint.contains("unknown field") =>
        {
            6
        }
        _ => 2 * named + 3 * valued,
    };
    // Among those that it does not mention at all, a file is the likeliest.
    (2 * score + usize::from(setting.kind == Kind::File), setting.path.0.len())
}
