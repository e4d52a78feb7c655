//! The install-config under construction, and the variable that each value came from.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path as FilePath;

use seatrial_base::{ExitCode, Failure};
use seatrial_check::{Checked, Options};
use seatrial_config::{Path, Secrets, Severity, Step};
use serde_json::{Map, Value, json};

use crate::inventory::{Inventory, Variable, is_vault};
use crate::{Place, Remark, literal, reasons};

pub struct Imported {
    pub config: String,
    pub remarks: Vec<Remark>,
}

/// A variable that was read, and whose value can be resolved without Ansible.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub name: String,
    pub place: Place,
    pub value: Value,
}

pub(crate) struct Draft {
    file: String,
    config: Value,
    origins: Vec<(Path, Setting)>,
    read: HashSet<(Place, String)>,
    remarks: BTreeSet<Remark>,
}

pub(crate) type Scope<'i> = HashMap<&'i str, &'i Variable>;

pub(crate) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub(crate) fn boolean(value: &Value) -> Option<bool> {
    match text(value).to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Returns a flag's values, which openshift-ansible writes as a list.
pub(crate) fn values(value: &Value) -> Vec<String> {
    value.as_array().map_or_else(|| vec![text(value)], |list| list.iter().map(text).collect())
}

/// Converts text that is plainly an integer or a boolean, so that the output has no needless quotes.
pub(crate) fn typed(text: &str) -> Value {
    serde_json::from_str(text)
        .ok()
        .filter(|it: &Value| (it.is_i64() || it.is_boolean()) && self::text(it) == text)
        .unwrap_or_else(|| text.into())
}

impl Draft {
    pub fn new(inventory: &FilePath) -> Self {
        let config = json!({"apiVersion": "v1", "metadata": {"name": "imported"}, "platform": {"ssh": {}}});
        Self {
            file: inventory.display().to_string(),
            config,
            origins: Vec::new(),
            read: HashSet::new(),
            remarks: BTreeSet::new(),
        }
    }

    /// Returns the first of `names` that is set. A template or vault value is reported and counts as unset.
    pub fn get(&mut self, scope: &Scope<'_>, names: &[&str]) -> Option<Setting> {
        let (name, variable) = names.iter().find_map(|name| Some((*name, scope.get(name)?)))?;
        self.read.insert((variable.place.clone(), name.into()));
        let mut setting =
            Setting { name: name.into(), place: variable.place.clone(), value: Value::clone(&variable.value) };
        // Ansible's templating converts text that looks like a mapping or a list into one, and
        // inventories rely on that.
        if let Some(text) = setting.value.as_str().filter(|text| text.starts_with(['{', '['])) {
            setting.value =
                literal::parse(text).or_else(|| serde_json::from_str(text).ok()).unwrap_or_else(|| text.into());
        }
        let texts: Vec<_> =
            Path::default().leaves(&setting.value).into_iter().filter_map(|(_, leaf)| leaf.as_str()).collect();
        let why = match () {
            () if texts.iter().any(|text| is_vault(text)) => "it is encrypted, so it is unresolved; set it by hand",
            () if texts.iter().any(|text| text.contains("{{") || text.contains("{%")) => {
                "it is a template, so it is unresolved; set it by hand"
            }
            () => return Some(setting),
        };
        self.remark(&setting, why);
        None
    }

    pub fn mapping(&mut self, scope: &Scope<'_>, names: &[&str]) -> Option<(Setting, Map<String, Value>)> {
        let setting = self.get(scope, names)?;
        let map = setting.value.as_object().cloned();
        map.is_none().then(|| self.remark(&setting, "it is not a mapping, so it is left out; check its quotes"));
        map.map(|map| (setting, map))
    }

    pub fn list(&mut self, scope: &Scope<'_>, name: &str) -> Option<(Setting, Vec<Value>)> {
        let setting = self.get(scope, &[name])?;
        let list = setting.value.as_array().cloned();
        list.is_none().then(|| self.remark(&setting, "it is not a list, so it is left out; check its quotes"));
        list.map(|list| (setting, list))
    }

    pub fn remark(&mut self, about: &Setting, text: impl Into<String>) {
        self.remarks.insert(Remark { place: about.place.clone(), variable: about.name.clone(), text: text.into() });
    }

    /// Writes a value that came from `origin`. If `check` refuses it later, it is taken out again and reported.
    pub fn set(&mut self, path: &Path, value: impl Into<Value>, origin: &Setting) {
        let mut value = value.into();
        if value.as_str().is_some_and(|text| {
            Secrets::is_secret_name(path.last_key()) || (Secrets::looks_secret(text) && !text.contains('\n'))
        }) {
            let name = path.last_key().to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            self.remark(origin, format!("it holds a secret, which is not printed; export it as {name}"));
            value = json!({"fromEnv": name});
        }
        self.put(path, value);
        self.origins.push((path.clone(), origin.clone()));
    }

    pub fn put(&mut self, path: &Path, value: Value) {
        let slot = path.0.iter().fold(&mut self.config, |parent, step| match step {
            Step::Key(key) => {
                if !parent.is_object() {
                    *parent = serde_json::Map::new().into();
                }
                &mut parent[key]
            }
            Step::Index(index) => {
                let mut list = if let Value::Array(list) = parent.take() { list } else { Vec::new() };
                list.resize(list.len().max(index + 1), Value::Null);
                *parent = list.into();
                &mut parent[index]
            }
        });
        *slot = value;
    }

    pub fn finish(mut self, inventory: &Inventory) -> Result<Imported, Failure> {
        while self.remove_refused()? {}
        let read_names: HashSet<_> = self.read.iter().map(|(_, name)| name.as_str()).collect();
        let unread =
            inventory.definitions().filter(|(name, it)| !self.read.contains(&(it.place.clone(), (*name).clone())));
        let unread = unread.filter(|(name, _)| *name != "ansible_group_priority").map(|(name, variable)| {
            let text = match read_names.contains(name.as_str()) {
                true => "another definition wins, or this one applies to no host that it could be set for".into(),
                false => format!("no equivalent: {}", reasons::of(name)),
            };
            Remark { place: variable.place.clone(), variable: name.clone(), text }
        });
        let unopened = inventory.remarks.iter().map(|it| Remark {
            place: it.place.clone(),
            variable: it.variable.clone(),
            text: it.text.clone(),
        });
        self.remarks.extend(unread.chain(unopened).collect::<Vec<_>>());
        let header =
            "# Imported from an openshift-ansible inventory. `seatrial check` tries it on today's Kubernetes.\n";
        Ok(Imported {
            config: header.to_owned() + &seatrial_render::yaml(&self.config),
            remarks: self.remarks.into_iter().collect(),
        })
    }

    /// Removes the values that `check` refuses, and returns whether there were any.
    fn remove_refused(&mut self) -> Result<bool, Failure> {
        let document = Checked::text(
            "install-config.yaml",
            seatrial_render::yaml(&self.config).into_bytes(),
            Options::default(),
            seatrial_platforms::REGISTRY,
        )
        .document;
        let awaits_export = |path: &Path| path.find(&self.config).is_some_and(|value| value.get("fromEnv").is_some());
        let errors: Vec<_> = document
            .findings()
            .into_iter()
            .filter(|it| it.severity == Severity::Error && !awaits_export(&it.path))
            .collect();
        let mut has_changed = false;
        for finding in &errors {
            let mut suspects = [&finding.path].into_iter().chain(&finding.given);
            let origin = suspects.find_map(|path| self.origins.iter().rposition(|(set, _)| path.starts_with(set)));
            let Some((path, origin)) = origin.map(|at| self.origins.remove(at)) else { continue };
            self.remark(
                &origin,
                format!(
                    "`{}` is left out: {}; {}",
                    path.last_key(),
                    document.secrets.redact(&finding.message),
                    finding.help
                ),
            );
            if let Some(Value::Object(parent)) = path.parent().find_mut(&mut self.config) {
                parent.shift_remove(path.last_key());
            }
            has_changed = true;
        }
        match errors.first().filter(|_| !has_changed) {
            Some(finding) => Err(Failure::new(ExitCode::Configuration, format!("{}: {}", self.file, finding.message))
                .help(&finding.help)),
            None => Ok(has_changed),
        }
    }
}
