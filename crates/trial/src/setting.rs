//! The user's settings one by one, and how likely each is to have caused a complaint.

use seatrial_check::Checked;
use seatrial_config::{Path, Step};
use seatrial_spec::{Component, Settings, Spec};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum Kind {
    Flag,
    Variable,
    File,
    Key,
    Gate,
}

/// Something that the user set, and that can be left out.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Setting {
    pub kind: Kind,
    pub path: Path,
    /// For a key, its path inside the configuration.
    pub inner: Path,
    pub name: String,
    pub values: Vec<String>,
}

impl Setting {
    /// Returns each key and each scalar list item in `mapping`, whose own path is `base`.
    pub fn inside(base: &Path, mapping: &Value) -> Vec<Self> {
        let mut open = Path::default().children(mapping);
        let mut settings = Vec::new();
        while let Some((inner, value)) = open.pop() {
            open.extend(inner.children(value));
            let text =
                value.as_str().map(Into::into).or((value.is_number() || value.is_boolean()).then(|| value.to_string()));
            if text.is_some() || matches!(inner.0.last(), Some(Step::Key(_))) {
                let path = base.join(&inner);
                let name = inner.last_key().into();
                settings.push(Self { kind: Kind::Key, path, inner, name, values: Vec::from_iter(text) });
            }
        }
        settings
    }
}

/// Returns a component's effective settings. For the kubelet, `pool` selects the pool.
pub(crate) fn in_force(spec: &Spec, component: Component, pool: usize) -> &Settings {
    if component == Component::Kubelet { &spec.pools[pool].kubelet } else { &spec.components[&component] }
}

/// Returns what the user wrote for a component and was not reported. A pool's own settings come before the shared ones.
pub(crate) fn of_component(checked: &Checked, spec: &Spec, component: Component, pool: usize) -> Vec<Setting> {
    let Some(input) = &checked.input else { return Vec::new() };
    let plain =
        |kind, path, name: &str, values| Setting { kind, path, inner: Path::default(), name: name.into(), values };
    let mut settings = Vec::new();
    for (section, process, config) in input.sections_of(component, pool) {
        for (name, values) in &process.args {
            if in_force(spec, component, pool).args.contains_key(name) {
                settings.push(plain(Kind::Flag, section.key("args").key(name), name, values.clone()));
            }
        }
        for (name, value) in &process.env {
            settings.push(plain(Kind::Variable, section.key("env").key(name), name, vec![value.clone()]));
        }
        for (index, file) in process.files.iter().enumerate() {
            let flags =
                process.args.iter().filter(|(_, values)| values.contains(&file.path)).map(|(name, _)| name.clone());
            settings.push(plain(Kind::File, section.key("files").index(index), &file.path, flags.collect()));
        }
        settings.extend(Setting::inside(&section.key("config"), &config.cloned().unwrap_or_default().into()));
    }
    if component.takes_feature_gates() {
        for gate in spec.feature_gates.keys() {
            settings.push(plain(Kind::Gate, Path::of("kubernetes.featureGates").key(gate), gate, Vec::new()));
        }
    }
    settings.retain(|setting| !checked.document.is_in_doubt(&setting.path));
    settings
}

/// Ranks a setting by how much of it the complaint mentions, and then by how narrow it is.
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
        // A file ranks above its flag, since the mistake is in the file even if the complaint names only the flag.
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
    // Among the settings that the complaint does not mention, a file is the likeliest.
    (2 * score + usize::from(setting.kind == Kind::File), setting.path.0.len())
}
