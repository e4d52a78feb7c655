//! Finds the values that do nothing, by rendering the chart again with each one changed.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, stream};
use seatrial_config::nearest::{certain, nearest};
use seatrial_config::{Code, Finding, Path, Step};
use seatrial_spec::Release;
use serde_json::{Map, Value};

use crate::templates::Templates;
use crate::{Capabilities, Chart, Helm};

/// A random choice among few outcomes can repeat by chance, so a chart that has any is rendered this often.
const RANDOM_BASELINES: usize = 6;
const SWITCHES: [&str; 4] = ["enabled", "enable", "create", "install"];

pub struct Search<'a> {
    pub helm: &'a Helm,
    pub release: &'a Release,
    pub chart: &'a Chart,
    pub cluster: &'a Capabilities,
}

/// The lines that every rendering of the same values shares, which excludes random and time-dependent lines.
struct Baseline {
    first: String,
    stable: HashMap<String, usize>,
    lengths: std::ops::RangeInclusive<usize>,
    is_stable: bool,
}

fn line_counts(text: &str) -> HashMap<&str, usize> {
    text.lines().fold(HashMap::new(), |mut counts, line| {
        *counts.entry(line).or_default() += 1;
        counts
    })
}

impl Baseline {
    fn of(mut renderings: Vec<String>) -> Option<Self> {
        let counts: Vec<_> = renderings.iter().map(|text| line_counts(text)).collect();
        let least = |line: &str| counts.iter().map(|it| it.get(line).copied().unwrap_or(0)).min().unwrap_or(0);
        let stable = counts.first()?.keys().map(|line| ((*line).to_owned(), least(line))).collect();
        let lengths = || renderings.iter().map(|text| text.lines().count());
        let lengths = lengths().min()?..=lengths().max()?;
        let is_stable = renderings.iter().all(|text| *text == renderings[0]);
        Some(Self { first: renderings.swap_remove(0), stable, lengths, is_stable })
    }

    /// A value whose change makes the rendering fail is read by the chart, so a failure counts as a difference.
    fn differs_from(&self, rendering: &Result<String>) -> bool {
        let Ok(text) = rendering else { return true };
        let counts = line_counts(text);
        match self.is_stable {
            true => *text != self.first,
            false => {
                !self.lengths.contains(&text.lines().count())
                    || self.stable.iter().any(|(line, least)| counts.get(line.as_str()).unwrap_or(&0) < least)
            }
        }
    }
}

/// A list counts as one value: it is mostly copied whole, and the API server checks what is in it.
fn leaves(path: &Path, value: &Value, found: &mut Vec<(Path, Value)>) {
    match value.as_object().filter(|map| !map.is_empty() || path.0.is_empty()) {
        Some(map) => map.iter().for_each(|(key, inner)| leaves(&path.key(key), inner, found)),
        None => found.push((path.clone(), value.clone())),
    }
}

fn with(values: &Value, changes: impl IntoIterator<Item = (Path, Value)>) -> Value {
    let mut changed = values.clone();
    for (path, value) in changes {
        let slot = path.key_names().fold(&mut changed, |parent, key| {
            if !parent.is_object() {
                *parent = Map::new().into();
            }
            &mut parent[key]
        });
        *slot = value;
    }
    changed
}

/// Returns other values to try. Two strings may take the same branch, so the default and an empty value are included.
fn alternatives(value: &Value, default: Option<&Value>) -> Vec<Value> {
    let mut others = match value {
        Value::Bool(value) => vec![(!value).into()],
        Value::Number(number) => vec![number.as_i64().map_or(7, |integer| integer.saturating_add(1)).into(), 0.into()],
        Value::String(text) => vec![format!("{text}x").into(), "".into()],
        Value::Array(items) if !items.is_empty() => vec![Value::Array(Vec::new())],
        Value::Array(_) => vec![Value::Array(vec![Value::from_iter([("name", "probe")])])],
        Value::Object(_) | Value::Null => vec![Value::from_iter([("probe", "probe")])],
    };
    others.extend(default.filter(|default| !default.is_null() && !others.contains(default)).cloned());
    others.retain(|other| other != value);
    others
}

impl Search<'_> {
    /// `values` are the effective values, including the preset. Only the user's own values are checked.
    pub async fn findings(&self, values: &Value) -> Vec<Finding> {
        let templates = Templates::of(self.chart);
        let mut suspects = Vec::new();
        leaves(&Path::default(), &self.release.values, &mut suspects);
        // A value that only repeats the chart's default is at worst the chart's own mistake.
        suspects.retain(|(path, value)| path.find(values).is_some() && path.find(&templates.defaults) != Some(value));
        suspects.retain(|(path, value)| {
            !(value.as_object().is_some() && path.find(&templates.defaults).is_some_and(Value::is_object))
        });
        let all: Vec<_> = suspects.iter().map(|(path, _)| path.clone()).collect();
        let mut dead = self.without_effect(values, suspects, &templates).await;

        let mut findings = BTreeMap::new();
        let mut by_switches: BTreeMap<Vec<Path>, Vec<(Path, Value)>> = BTreeMap::new();
        for leaf in &dead {
            by_switches.entry(switches(&leaf.0, values, &templates)).or_default().push(leaf.clone());
        }
        for (switches, leaves) in by_switches.into_iter().filter(|(switches, _)| !switches.is_empty()) {
            let switched_on = with(values, switches.iter().map(|path| (path.clone(), true.into())));
            let still_dead = self.without_effect(&switched_on, leaves.clone(), &templates).await;
            for (path, _) in leaves.iter().filter(|leaf| !still_dead.contains(leaf)) {
                let message = format!("`{path}` does nothing while {} off", describe(&switches));
                findings.insert(
                    path.clone(),
                    Finding::warning(Code::Inactive, &self.in_file(path), message, "switch that on, or remove this")
                        .at_key(),
                );
                dead.retain(|(other, _)| other != path);
            }
        }
        let is_alive = |inside: &Path| {
            all.iter().any(|path| path.starts_with(inside) && dead.iter().all(|(dead, _)| dead != path))
        };
        for (path, _) in &dead {
            let (at, finding) = self.finding_for(path, &templates, is_alive);
            findings.entry(at).or_insert(finding);
        }
        findings.into_values().collect()
    }

    fn in_file(&self, path: &Path) -> Path {
        self.release.values_path.join(path)
    }

    async fn render(&self, values: Value) -> Result<String> {
        self.helm.render(self.release, self.chart, &values, self.cluster, false).await
    }

    async fn render_all(&self, all: Vec<Value>) -> Vec<Result<String>> {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        stream::iter(all).map(|values| self.render(values)).buffered(cores).collect().await
    }

    /// Returns the suspects for which no other value changes the rendering, or all of them if `values` do not render.
    async fn without_effect(
        &self,
        values: &Value,
        mut suspects: Vec<(Path, Value)>,
        templates: &Templates,
    ) -> Vec<(Path, Value)> {
        let Some(Ok(first)) = (if suspects.is_empty() { None } else { Some(self.render(values.clone()).await) }) else {
            return suspects;
        };
        let began = Instant::now();
        // Each string gets a unique suffix, so a single rendering shows which of the strings reach the output.
        let suffix = |at: usize| format!("q{at}zseatrial");
        let texts = suspects.iter().enumerate().filter_map(|(at, (path, value))| {
            Some((path.clone(), format!("{}{}", value.as_str()?, suffix(at)).into()))
        });
        let with_suffixes = self.render(with(values, texts)).await.unwrap_or_default();
        suspects = suspects
            .into_iter()
            .enumerate()
            .filter(|(at, _)| !with_suffixes.contains(&suffix(*at)))
            .map(|(_, leaf)| leaf)
            .collect();

        let mut baselines = vec![first];
        for round in 0.. {
            let other = |(path, value): &(Path, Value)| {
                Some((path.clone(), alternatives(value, path.find(&templates.defaults)).into_iter().nth(round)?))
            };
            let (paths, probes): (Vec<_>, Vec<_>) =
                suspects.iter().filter_map(other).map(|it| (it.0.clone(), with(values, [it]))).unzip();
            if probes.is_empty() {
                break;
            }
            let renderings = self.render_all(probes).await;
            // The probes are rendered between two baselines, so any line that the clock changes is
            // recognised as unstable.
            if templates.is_nondeterministic {
                tokio::time::sleep(Duration::from_millis(1100).saturating_sub(began.elapsed())).await;
            }
            let more = if templates.is_nondeterministic && round == 0 { RANDOM_BASELINES - 1 } else { 1 };
            baselines.extend(self.render_all(vec![values.clone(); more]).await.into_iter().flatten());
            let Some(baseline) = Baseline::of(baselines.clone()) else { break };
            let alive: Vec<_> = paths
                .iter()
                .zip(&renderings)
                .filter(|(_, it)| baseline.differs_from(it))
                .map(|(path, _)| path)
                .collect();
            suspects.retain(|(path, _)| !alive.contains(&path));
        }
        suspects
    }

    /// Returns the finding for a value that changes nothing, and the key at which to report it.
    fn finding_for(&self, path: &Path, templates: &Templates, is_alive: impl Fn(&Path) -> bool) -> (Path, Finding) {
        let is_known = |path: &Path| {
            templates.names(path) || path.find(&templates.defaults).is_some() || templates.may_reach(path)
        };
        let at = (1..=path.0.len())
            .map(|length| path.prefix(length))
            .find(|above| !is_known(above) && !is_alive(above))
            .unwrap_or(path.clone());
        let key = at.last_key();
        let siblings = templates.keys_in(&at.parent());
        let others = || siblings.iter().copied().filter(|sibling| *sibling != key);
        let intended = certain(key, others());
        let is_default = at.find(&templates.defaults).is_some();
        // A mapping that the chart copies whole may take any key, unless a sibling's effect shows that it is rendered.
        let is_unseen =
            templates.passed_ancestor(&at).is_some_and(|ancestor| !is_alive(&ancestor)) && intended.is_none();
        let is_real = at == *path && (templates.names(path) || templates.may_reach(path));
        if is_real || is_unseen || at.0.first() == Some(&Step::Key("tags".into())) {
            let help = "the chart may read it, but only with other settings, or on a real cluster or an upgrade";
            return (
                at.clone(),
                Finding::warning(Code::Inactive, &self.in_file(&at), format!("`{at}` changes nothing here"), help)
                    .at_key(),
            );
        }
        let help = match (intended.or(nearest(key, others())), templates.elsewhere(&at)) {
            _ if is_default => "the chart lists it among its defaults, but no template reads it; remove it".into(),
            (Some(sibling), other) if intended.is_some() || other.is_none() => format!("did you mean `{sibling}`?"),
            (_, Some(home)) => format!("did you mean `{home}`? Check its indentation"),
            _ => "remove it; it may belong to another version of the chart".into(),
        };
        let message = format!(
            "`{at}` has no effect: {} {} does not read it",
            self.chart.name,
            self.release.version.as_ref().unwrap_or(&self.chart.version)
        );
        let is_free = |sibling: &&str| !is_default && at.parent().key(sibling).find(&self.release.values).is_none();
        (
            at.clone(),
            Finding::error(Code::NoEffect, &self.in_file(&at), message, help)
                .at_key()
                .fixed_by(intended.filter(is_free)),
        )
    }
}

/// Returns the chart's key of which the last key of `path` may be a typo.
pub fn likely_key(chart: &Chart, path: &Path) -> Option<String> {
    let templates = Templates::of(chart);
    nearest(path.last_key(), templates.keys_in(&path.parent()).into_iter().filter(|key| *key != path.last_key()))
        .map(Into::into)
}

/// Returns the switches that are off in the sections around a value, and in its sub-charts' conditions.
fn switches(path: &Path, values: &Value, templates: &Templates) -> Vec<Path> {
    let is_off = |switch: &Path| {
        switch != path && switch.find(values).or(switch.find(&templates.defaults)) == Some(&false.into())
    };
    let around = (0..path.0.len()).flat_map(|length| SWITCHES.map(|name| path.prefix(length).key(name)));
    around
        .chain(templates.conditions_of(path))
        .filter(is_off)
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn describe(switches: &[Path]) -> String {
    let names: Vec<_> = switches.iter().map(|path| format!("`{path}`")).collect();
    format!("{} {}", names.join(" and "), if names.len() == 1 { "is" } else { "are" })
}
