//! Scans a chart's source for its default values and for the value paths that its templates use.
//!
//! The scan never marks a value as dead. It only tells whether the chart may still read a value that changes nothing.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use seatrial_base::pattern;
use seatrial_config::{Path, Step};
use seatrial_spec::merge;
use serde_json::Value;

use crate::Chart;
use crate::chart::{Files, read_yaml};

static ACTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\{\{.*?\}\}"));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.Values((?:\)?\.[A-Za-z0-9_]+)*)"));
/// Matches a field of a scope other than `.Values`, or a key in a string literal.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\.([A-Za-z0-9_]+)|"([A-Za-z0-9_./-]+)""#));
static NONDETERMINISTIC: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\b(rand[A-Z][A-Za-z]*|uuidv4|now|ago|shuffle|gen[A-Z][A-Za-z]*|htpasswd|bcrypt|encryptAES)\b")
});
/// Matches an `if` that only tests whether a mapping is present, and so reads nothing inside it.
static BARE_TEST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\{\{-?\s*(else )?if (and |or |not |\(?\$?\.Values[A-Za-z0-9_.]*\)?\s*)+-?\}\}$"));

#[derive(Default)]
pub(crate) struct Templates {
    pub defaults: Value,
    /// The paths that templates name in full.
    named: BTreeSet<Path>,
    /// The named paths that are passed on whole, so that anything inside may be read.
    passed_whole: HashSet<Path>,
    /// The paths that templates loop over, whose keys the user may choose freely.
    looped: HashSet<Path>,
    words: HashSet<String>,
    /// The path of each sub-chart's values, and a condition that enables the sub-chart.
    conditions: Vec<(Path, Path)>,
    pub is_nondeterministic: bool,
}

impl Templates {
    pub fn of(chart: &Chart) -> Self {
        let mut templates = Self::default();
        templates.defaults = templates.read(&chart.files, "", &Path::default());
        templates
    }

    /// Reads the chart under `prefix`, whose values are at `base`, and returns its defaults.
    fn read(&mut self, files: &Files, prefix: &str, base: &Path) -> Value {
        let yaml = |name: &str| files.get(&format!("{prefix}{name}")).map(|bytes| read_yaml(bytes)).unwrap_or_default();
        let own = || files.iter().filter_map(|(name, content)| Some((name.strip_prefix(prefix)?, content)));
        // Defaults and other files go through `tpl`, so they can name values too.
        for (_, content) in own()
            .filter(|(name, _)| !name.starts_with("charts/") && !name.starts_with("crds/") && !name.ends_with(".md"))
        {
            for action in ACTION.find_iter(&String::from_utf8_lossy(content)) {
                self.read_action(action.as_str(), base);
            }
        }
        let about = yaml("Chart.yaml");
        let mut defaults = serde_json::Map::new();
        let dependencies: Vec<_> = about["dependencies"].as_array().into_iter().flatten().collect();
        for dependency in &dependencies {
            let key = dependency["alias"].as_str().or(dependency["name"].as_str()).unwrap_or_default();
            for condition in dependency["condition"].as_str().into_iter().flat_map(|list| list.split(',')) {
                self.named.insert(base.keys(condition.trim()));
                self.conditions.push((base.key(key), base.keys(condition.trim())));
            }
        }

        for folder in own()
            .filter_map(|(name, _)| name.strip_suffix("Chart.yaml"))
            .filter(|it| it.starts_with("charts/") && it.matches('/').count() == 2)
        {
            let inner = yaml(&format!("{folder}Chart.yaml"));
            let name = inner["name"].as_str().unwrap_or_default();
            let mut keys: Vec<_> = dependencies
                .iter()
                .filter(|it| it["name"] == name)
                .map(|it| it["alias"].as_str().unwrap_or(name))
                .collect();
            if keys.is_empty() {
                keys.push(name);
            }
            for key in keys {
                // A library's helpers are called with the values of the chart that uses it.
                let at = if inner["type"] == "library" { base.clone() } else { base.key(key) };
                let values = self.read(files, &format!("{prefix}{folder}"), &at);
                defaults.extend(values.get("global").map(|global| ("global".into(), global.clone())));
                defaults.insert(key.into(), values);
            }
        }
        if let Some(own) = yaml("values.yaml").as_object() {
            merge(&mut defaults, own);
        }
        defaults.into()
    }

    fn read_action(&mut self, action: &str, base: &Path) {
        self.is_nondeterministic |= NONDETERMINISTIC.is_match(action);
        for (_, [chain]) in REFERENCE.captures_iter(action).map(|it| it.extract()) {
            let keys =
                Path(chain.split([')', '.']).filter(|key| !key.is_empty()).map(|key| Step::Key(key.into())).collect());
            let global = chain.starts_with(".global").then(|| keys.clone());
            for path in [base.join(&keys)].into_iter().chain(global) {
                if !BARE_TEST.is_match(action) {
                    self.passed_whole.insert(path.clone());
                }
                if action.contains("range ") {
                    self.looped.insert(path.clone());
                }
                self.named.insert(path);
            }
        }
        let rest = REFERENCE.replace_all(action, "");
        self.words
            .extend(WORD.captures_iter(&rest).filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str().to_owned())));
    }

    /// Returns the conditions of the sub-charts that contain this path.
    pub fn conditions_of(&self, path: &Path) -> impl Iterator<Item = Path> {
        self.conditions.iter().filter(|(values, _)| path.starts_with(values)).map(|(_, switch)| switch.clone())
    }

    /// Whether a template names this path or one inside it.
    pub fn names(&self, path: &Path) -> bool {
        self.named.range(path..).next().is_some_and(|named| named.starts_with(path))
    }

    /// Whether a template could reach this path from a mapping above it, by keys that it spells out.
    pub fn may_reach(&self, path: &Path) -> bool {
        let is_spelt = |from: usize| Path(path.0[from..].into()).key_names().all(|key| self.words.contains(key));
        (0..path.0.len()).any(|length| {
            let is_inside_item = self.looped.contains(&path.prefix(length)) && length + 1 < path.0.len();
            self.passed_whole.contains(&path.prefix(length)) && is_spelt(length + usize::from(is_inside_item))
        })
    }

    /// Returns the deepest mapping above this path, other than the root, that is passed on whole.
    pub fn passed_ancestor(&self, path: &Path) -> Option<Path> {
        (1..path.0.len()).rev().map(|length| path.prefix(length)).find(|above| self.passed_whole.contains(above))
    }

    /// The keys that the defaults or the templates know inside `parent`.
    pub fn keys_in(&self, parent: &Path) -> BTreeSet<&str> {
        let named = self.named.range(parent..).take_while(|named| named.starts_with(parent));
        let named =
            named.filter_map(
                |named| if let Step::Key(key) = named.0.get(parent.0.len())? { Some(key.as_str()) } else { None },
            );
        parent
            .find(&self.defaults)
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(|map| map.keys().map(String::as_str))
            .chain(named)
            .collect()
    }

    /// Returns the known path that ends with the same key as `path` and shares the most keys with it.
    pub fn elsewhere(&self, path: &Path) -> Option<Path> {
        let known =
            Path::default().leaves(&self.defaults).into_iter().map(|(path, _)| path).chain(self.named.iter().cloned());
        let cut = |known: Path| Some(known.prefix(known.0.iter().rposition(|step| Some(step) == path.0.last())? + 1));
        let shared = |known: &Path| known.key_names().filter(|key| path.key_names().any(|own| own == *key)).count();
        known
            .filter_map(cut)
            .filter(|known| known != path)
            .max_by_key(|known| (shared(known), std::cmp::Reverse(known.0.len())))
    }
}
