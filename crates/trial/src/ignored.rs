//! Finds the settings that a component accepts but, by its own output, ignores.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use seatrial_base::pattern;
use seatrial_config::{Code, Document, Finding};
use seatrial_spec::{Component, Spec};
use serde_json::Value;

use crate::known_names::KnownNames;
use crate::setting::{Kind, Setting};

static UNKNOWN_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"unknown field \\*"([^"\\]+)|Ignoring unknown key in TOML.* key="?([^"\s][^"\n]*?)"?(?: [a-z]+=|\n)"#)
});
static DEPRECATED: LazyLock<Regex> = LazyLock::new(|| pattern(r"Flag --(\S+) has been deprecated, (.*)"));
static GATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"Setting (?:GA|deprecated) feature gate ([A-Za-z0-9]+)="));
static IGNORED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)\bignor(ed|ing)\b|no effect|no-op|does nothing|not? longer (used|functional)|non-?functional|unrecognized",
    )
});

pub(crate) async fn findings(
    output: &str,
    settings: &[Setting],
    known_names: &KnownNames<'_>,
    spec: &Spec,
    document: &Document,
) -> Result<Vec<Finding>> {
    let program = known_names.component.name();
    let of_kind = |kind| settings.iter().filter(move |setting| setting.kind == kind);
    let mut findings = Vec::new();

    let unknown = UNKNOWN_FIELD.captures_iter(output).filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str()));
    for field in unknown {
        let last = field.rsplit(['.', ' ']).next().unwrap_or(field);
        let exact: Vec<_> = of_kind(Kind::Key).filter(|key| key.inner.to_string() == field).collect();
        let keys = if exact.is_empty() { of_kind(Kind::Key).filter(|key| key.name == last).collect() } else { exact };
        let holds_it = |file: &&Setting| {
            let files = spec.components[&known_names.component].files.iter().filter(|it| it.path == file.name);
            files.into_iter().any(|it| String::from_utf8_lossy(&it.content).contains(last))
        };
        for setting in keys.into_iter().chain(of_kind(Kind::File).find(holds_it)) {
            findings.push(known_names.unknown_field(setting, last, document).await?);
        }
    }
    if known_names.component == Component::Containerd {
        for key in dropped_keys(output, of_kind(Kind::Key)) {
            findings.push(known_names.unknown_field(key, &key.name, document).await?);
        }
    }

    for (_, [name, advice]) in DEPRECATED.captures_iter(output).map(|it| it.extract()) {
        for flag in of_kind(Kind::Flag).filter(|flag| flag.name == name) {
            let help = if advice.contains("config file") { "write it under `config` instead" } else { advice };
            let finding = match IGNORED.is_match(advice) {
                true => Finding::error(Code::NoEffect, &flag.path, format!("{program} ignores `--{name}`"), help),
                false => Finding::warning(
                    Code::Deprecated,
                    &flag.path,
                    format!("`--{name}` of {program} is deprecated"),
                    help,
                ),
            };
            findings.push(finding.at_key());
        }
    }
    for (_, [name]) in GATE.captures_iter(output).map(|it| it.extract()) {
        let message =
            format!("the gate `{name}` is final in Kubernetes {}, and a later release will refuse it", spec.version);
        let gates = of_kind(Kind::Gate).filter(|gate| gate.name == name);
        findings.extend(gates.map(|gate| {
            Finding::warning(Code::Deprecated, &gate.path, &message, "remove it before you upgrade").at_key()
        }));
    }
    // Only warnings of klog and etcd count. At `-v`, the lines that only list the flags start with an I.
    let is_warning = |line: &&str| line.starts_with('W') || line.contains(r#""level":"warn""#);
    for line in output.lines().filter(is_warning).filter(|line| IGNORED.is_match(line)) {
        let is_named = |setting: &&Setting| match setting.kind {
            Kind::Flag => line
                .split(|c: char| !c.is_alphanumeric() && c != '-')
                .any(|word| word.strip_prefix("--") == Some(&setting.name)),
            Kind::Variable => line.contains(&format!("\"{}=", setting.name)),
            _ => false,
        };
        for setting in settings.iter().filter(is_named) {
            let help = known_names.help_for_name(setting).await?.unwrap_or_else(|| "remove it".into());
            findings.push(
                Finding::error(
                    Code::NoEffect,
                    &setting.path,
                    format!("{program} says that it ignores `{}`", setting.name),
                    help,
                )
                .at_key(),
            );
        }
    }

    for flag in of_kind(Kind::Flag).filter(|flag| flag.values.len() > 1) {
        if !known_names.can_repeat(&flag.name).await? {
            let message = format!("{program} takes only the last value of `--{}`", flag.name);
            findings.push(Finding::error(
                Code::NoEffect,
                &flag.path,
                message,
                "give one value; if the flag takes several, join them with commas",
            ));
        }
    }
    Ok(findings)
}

/// containerd 1 silently drops unknown keys, so they are missing from its dump. containerd 2 reports them itself.
fn dropped_keys<'s>(output: &str, keys: impl Iterator<Item = &'s Setting>) -> Vec<&'s Setting> {
    let toml: String = output.lines().filter(|line| !line.starts_with("time=")).flat_map(|line| [line, "\n"]).collect();
    let Some(dump) = toml::from_str::<Value>(&toml).ok().filter(|dump| dump["version"] == 2) else { return Vec::new() };
    keys.filter(|key| key.inner.find(&dump).is_none() && key.inner.parent().find(&dump).is_some_and(Value::is_object))
        .collect()
}
