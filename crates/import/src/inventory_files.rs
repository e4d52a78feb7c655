//! Reads an inventory, with the `group_vars` and `host_vars` beside it.

use std::path::Path;

use seatrial_base::{ExitCode, Failure};
use seatrial_config::read_limited;

use crate::inventory::{Inventory, Variables, is_vault};
use crate::{Place, Remark, ini, yaml};

impl Inventory {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let text = read_text(path)?;
        let name = path.display().to_string();
        if is_vault(&text) {
            return Err(Place { file: name, line: 1 }
                .failure("the inventory is encrypted", "decrypt a copy with `ansible-vault decrypt`"));
        }
        // Ansible reads a file without an extension as YAML if it is a YAML mapping.
        let first =
            text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
        let is_yaml = has_yaml_extension(path) || first == "---" || first.ends_with(':') || first.starts_with('{');
        let mut inventory =
            if is_yaml { yaml::File::parse(&text, &name)?.inventory()? } else { ini::read(&text, &name)? };
        inventory.group("all");
        inventory.measure_depths(&name)?;

        let folder = path.parent().unwrap_or(Path::new(""));
        let Self { groups, hosts, remarks } = &mut inventory;
        for (name, group) in groups {
            group.from_files = variable_files(&folder.join("group_vars"), name, remarks)?;
        }
        for (name, host) in hosts {
            host.variables.extend(variable_files(&folder.join("host_vars"), name, remarks)?);
        }
        Ok(inventory)
    }
}

fn has_yaml_extension(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "yml" || it == "yaml" || it == "json")
}

fn read_text(path: &Path) -> Result<String, Failure> {
    let failure = |why: &dyn std::fmt::Display| {
        Failure::new(ExitCode::Configuration, format!("cannot read {}: {why}", path.display()))
    };
    let bytes = read_limited(path).map_err(|error| failure(&error).help("name the inventory's file"))?;
    let text = String::from_utf8(bytes).map_err(|_| failure(&"it is not UTF-8 text").help("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads the first of `NAME`, `NAME.yml`, `NAME.yaml` and `NAME.json`. If that is a folder, its files are read.
fn variable_files(folder: &Path, name: &str, remarks: &mut Vec<Remark>) -> Result<Variables, Failure> {
    let candidates = ["", ".yml", ".yaml", ".json"].map(|extension| folder.join(format!("{name}{extension}")));
    let mut open = Vec::from_iter(candidates.into_iter().find(|path| !name.contains('/') && path.exists()));
    let mut variables = Variables::new();
    while let Some(path) = open.pop() {
        if let Ok(entries) = path.read_dir() {
            let is_read = |path: &std::path::PathBuf| {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                !name.starts_with('.')
                    && !name.ends_with('~')
                    && (path.extension().is_none() || has_yaml_extension(path))
            };
            let mut inner: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_read).collect();
            inner.sort_by(|a, b| b.cmp(a));
            open.extend(inner);
            continue;
        }
        let text = read_text(&path)?;
        let file = path.display().to_string();
        if is_vault(&text) {
            remarks.push(Remark {
                place: Place { file, line: 1 },
                variable: "the whole file".into(),
                text: "it is encrypted, and was not read".into(),
            });
        } else {
            variables.extend(yaml::File::parse(&text, &file)?.variables()?);
        }
    }
    Ok(variables)
}
