//! The rules for the `args`, `env` and `config` of every component.

use seatrial_config::{Code, Document, Finding, Path};
use seatrial_spec::{Component, managed};

use super::section::Section;
use crate::Input;

/// The kernel's limit for one argument or variable is 128 KiB.
const LONGEST_VALUE: usize = 100_000;

/// These flags make a program print something and exit.
const ONE_SHOT_FLAGS: &[&str] = &["help", "h", "version"];

/// With `--config`, kube-proxy ignores all flags but these.
const KUBE_PROXY_FLAGS: &[&str] = &["v", "vmodule", "logging-format", "log-flush-frequency"];

/// With `--config`, kube-scheduler ignores these flags and reads the paired configuration key.
const SCHEDULER_KEYS: &[(&str, &str)] = &[
    ("kube-api-qps", "clientConnection.qps"),
    ("kube-api-burst", "clientConnection.burst"),
    ("kube-api-content-type", "clientConnection.contentType"),
    ("profiling", "enableProfiling"),
    ("contention-profiling", "enableContentionProfiling"),
];

pub(super) fn check(section: &Section<'_>, input: &Input, document: &mut Document) {
    for (name, values) in &section.process.args {
        flag(section, name, values, document);
        values.iter().for_each(|value| named_file(section, name, value, input, document));
    }
    for (name, value) in &section.process.env {
        variable(section, name, value, input, document);
    }
    config(section, document);
}

fn flag(section: &Section<'_>, name: &str, values: &[String], document: &mut Document) {
    let (path, program) = (section.flag_path(name), section.component.name());
    let at_key = |code, message: String, help: &str| Finding::error(code, &path, message, help).at_key();
    let is_name = |name: &str| {
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    // Kubernetes reads `_` as `-`, which would get a flag past every rule here.
    let plain = name.trim_start_matches('-').replace('_', "-");
    let scheduler_key =
        SCHEDULER_KEYS.iter().find(|(flag, _)| section.component == Component::Scheduler && *flag == name);
    let finding = if !is_name(name) {
        let fix = Some(&plain).filter(|plain| is_name(plain) && !section.process.args.contains_key(*plain));
        let help = fix.map_or("write `name: value`".into(), |plain| format!("write `{plain}`"));
        at_key(Code::InvalidName, format!("`{name}` is not a flag's name"), &help).fixed_by(fix)
    } else if let Some(help) = managed::flag(section.component, name) {
        at_key(Code::ManagedSetting, format!("seatrial controls `--{name}` of {program}"), help)
    } else if ONE_SHOT_FLAGS.contains(&name) {
        at_key(Code::InvalidValue, format!("with `--{name}`, {program} would print a text and exit"), "remove it")
    } else if values.is_empty() {
        at_key(Code::NoEffect, format!("`{name}` has no value"), "give it one; for a switch, `true`")
    } else if section.component == Component::KubeProxy && !KUBE_PROXY_FLAGS.contains(&name) {
        let help = "write the setting under `kubeProxy.config`, such as `mode: nftables` for `--proxy-mode`";
        at_key(Code::NoEffect, format!("kube-proxy ignores `--{name}`, since it has a configuration file"), help)
    } else if let Some((_, key)) = scheduler_key {
        let message = format!("kube-scheduler ignores `--{name}`, since it has a configuration file");
        at_key(Code::NoEffect, message, &format!("set `{key}` under `scheduler.config`"))
    } else if let Some(finding) = values.iter().find_map(|value| unpassable(value, &path)) {
        finding
    } else if values.iter().any(|value| document.secrets.contains(value)) {
        let help = "if the component can, have it read the value from `env` or from one of its `files`";
        Finding::warning(Code::ExposedSecret, &path, "a flag is visible to every process on the node", help)
    } else {
        return;
    };
    document.report(finding);
}

/// systemd passes on no control character but the tab and the line feed, and no Unicode noncharacter.
fn unpassable(value: &str, path: &Path) -> Option<Finding> {
    let is_noncharacter = |c: char| ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe;
    let message = match value
        .chars()
        .find(|&c| (c.is_control() && c != '\n' && c != '\t') || is_noncharacter(c) || c == '\u{feff}')
    {
        Some(c) => format!("the value holds the character U+{:04X}, which cannot be passed to a process", u32::from(c)),
        None if value.len() > LONGEST_VALUE => "the value is longer than 100,000 bytes".into(),
        None => return None,
    };
    Some(Finding::error(Code::InvalidValue, path, message, "put such content in one of the component's `files`"))
}

/// Whether a flag's value is a file that the component reads.
pub fn names_input_file(flag: &str, value: &str) -> bool {
    let is_input = ["-file", "config", "-certificate", "-key"].iter().any(|end| flag.ends_with(end));
    // Flags such as `runtime-config` take `key=value` lists, whose keys hold slashes too.
    is_input && !flag.ends_with("log-file") && value.contains('/') && !value.contains([',', '='])
}

fn named_file(section: &Section<'_>, name: &str, value: &str, input: &Input, document: &mut Document) {
    let shared = &input.config.kubernetes.kubelet.process.files;
    let mut provided =
        section.process.files.iter().chain(shared.iter().filter(|_| section.component == Component::Kubelet));
    let is_there = managed::is_path(value) || value.starts_with("/etc/ssl/") || provided.any(|file| file.path == value);
    if names_input_file(name, value) && !is_there {
        let files = section.path.key("files");
        let help = format!("add it under `{files}`, with an absolute `path` and `from: ./FILE`");
        let finding = Finding::error(
            Code::MissingNodeFile,
            &section.flag_path(name),
            format!("nothing puts `{value}` on the node"),
            help,
        );
        if !document.has_doubts(&files) {
            document.report(finding);
        } else {
            document.doubt(&finding.path);
        }
    }
}

fn variable(section: &Section<'_>, name: &str, value: &str, input: &Input, document: &mut Document) {
    let path = section.path.key("env").key(name);
    let etcd_flag = name.strip_prefix("ETCD_").filter(|_| section.component == Component::Etcd);
    let etcd_flag = etcd_flag.map(|flag| flag.to_lowercase().replace('_', "-"));
    let is_name = !name.is_empty()
        && !name.starts_with(char::is_numeric)
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let owner = match name.to_uppercase().as_str() {
        "HTTP_PROXY" | "HTTPS_PROXY" | "NO_PROXY" if input.config.proxy.is_some() => Some("it follows from `proxy`"),
        "NOTIFY_SOCKET" | "INVOCATION_ID" => Some("remove it: systemd sets it"),
        _ => etcd_flag.and_then(|flag| managed::flag(Component::Etcd, &flag)),
    };
    if !is_name {
        let help = "use letters, digits and underscores, with no digit first";
        document.report(
            Finding::error(Code::InvalidName, &path, format!("`{name}` is not a variable's name"), help).at_key(),
        );
    } else if let Some(help) = owner {
        document
            .report(Finding::error(Code::ManagedSetting, &path, format!("seatrial controls `{name}`"), help).at_key());
    } else if let Some(finding) = unpassable(value, &path) {
        document.report(finding);
    }
}

fn config(section: &Section<'_>, document: &mut Document) {
    let fixed = managed::fixed_config(section.component);
    for (inner, value) in Path::default().leaves(&section.config).into_iter().filter(|(inner, _)| !inner.0.is_empty()) {
        let path = section.config_path().join(&inner);
        let keys: Vec<_> = inner.key_names().collect();
        let owner = (1..=keys.len()).find_map(|length| managed::key(section.component, &keys[..length].join("/")));
        let ours = inner.find(&fixed);
        let finding = match (ours, owner) {
            (Some(ours), _) if ours == value || value.as_object().is_some() => continue,
            (_, Some(help)) => {
                let message = format!("seatrial controls `{inner}` of {}", section.component.name());
                Finding::error(Code::ManagedSetting, &path, message, help).at_key()
            }
            (Some(ours), None) if !ours.is_object() => {
                let message = format!("seatrial writes this configuration with `{inner}: {ours}`");
                Finding::error(
                    Code::ManagedSetting,
                    &path,
                    message,
                    "remove the line, and write the settings in that form",
                )
            }
            (Some(_), None) => {
                Finding::error(Code::WrongType, &path, format!("`{inner}` must be a mapping"), "fill or remove it")
            }
            _ if value.is_null() => {
                Finding::error(Code::NoEffect, &path, format!("`{inner}` has no value"), "give it one, or remove it")
            }
            _ => continue,
        };
        document.report(finding);
    }
}
