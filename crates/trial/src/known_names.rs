//! Learns the flags, gates and keys that a binary knows from the binary itself, and uses them in findings.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use anyhow::Result;
use seatrial_config::nearest::{certain, nearest};
use seatrial_config::{Code, Document, Finding};
use seatrial_spec::{Component, Spec};
use tokio::sync::OnceCell;

use crate::harness::Harness;
use crate::setting::{Kind, Setting};

/// pflag's names for the kinds of flag that collect repeated values.
const REPEATABLE_TYPES: [&str; 7] = ["strings", "stringArray", "Slice", "map", "Map", "stringTo", "namedCertKey"];

/// The help text and the binary are read only when a finding needs them.
pub(crate) struct KnownNames<'c> {
    harness: &'c Harness,
    pub component: Component,
    help: OnceCell<String>,
    fields: OnceCell<BTreeSet<String>>,
}

impl<'c> KnownNames<'c> {
    pub fn new(harness: &'c Harness, component: Component) -> Self {
        Self { harness, component, help: OnceCell::new(), fields: OnceCell::new() }
    }

    async fn help(&self) -> Result<&str> {
        Ok(self.help.get_or_try_init(|| self.harness.help(self.component)).await?)
    }

    /// Returns each flag, and the word after it, which is its type.
    async fn flags(&self) -> Result<impl Iterator<Item = (&str, &str)>> {
        Ok(self.help().await?.lines().filter_map(|line| {
            let mut words = line.split_whitespace().skip_while(|word| word.len() == 3 && word.ends_with(','));
            Some((words.next()?.strip_prefix("--")?, words.next().unwrap_or_default()))
        }))
    }

    pub async fn can_repeat(&self, flag: &str) -> Result<bool> {
        Ok(self.flags().await?.any(|(name, kind)| name == flag && REPEATABLE_TYPES.iter().any(|it| kind.contains(it))))
    }

    /// Returns the keys of the component's configuration, from the struct tags that Go keeps in a binary.
    async fn fields(&self) -> Result<&BTreeSet<String>> {
        let tag: &[u8] = if self.component == Component::Containerd { b"toml:" } else { b"json:" };
        let path = self.harness.programs[&self.component].clone();
        let read = move || {
            let mut reader = BufReader::with_capacity(1 << 18, std::fs::File::open(path)?);
            let mut piece = Vec::new();
            let mut fields = BTreeSet::new();
            let mut is_name = false;
            while reader.read_until(b'"', &mut piece)? > 0 {
                let text = &piece[..piece.len() - 1];
                if is_name && let Ok(tag_value) = std::str::from_utf8(text) {
                    fields.extend(tag_value.split(',').next().map(String::from));
                }
                is_name = text.ends_with(tag);
                piece.clear();
            }
            anyhow::Ok(fields)
        };
        self.fields.get_or_try_init(async || tokio::task::spawn_blocking(read).await?).await
    }

    /// Returns a "did you mean" for a flag, a gate, or a variable of etcd's.
    pub async fn help_for_name(&self, setting: &Setting) -> Result<Option<String>> {
        Ok(self.near_name(setting).await?.map(|(name, _)| format!("did you mean `{name}`?")))
    }

    /// Returns the nearest name that the binary knows, and whether it is certainly the intended one.
    async fn near_name(&self, setting: &Setting) -> Result<Option<(String, bool)>> {
        let known: Vec<String> = match setting.kind {
            Kind::Flag => self.flags().await?.map(|(name, _)| name.into()).collect(),
            Kind::Variable => {
                self.flags().await?.map(|(name, _)| format!("ETCD_{}", name.to_uppercase().replace('-', "_"))).collect()
            }
            _ => self
                .help()
                .await?
                .split_whitespace()
                .filter_map(|it| Some(it.split_once("=true|false")?.0.trim_start_matches("kube:").into()))
                .collect(),
        };
        let is_offered =
            |name: &&str| setting.kind != Kind::Flag || seatrial_spec::managed::flag(self.component, name).is_none();
        let known = || known.iter().map(String::as_str).filter(is_offered);
        let near = nearest(&setting.name, known()).filter(|name| *name != setting.name);
        let is_typo = |name: &&str| name.len().abs_diff(setting.name.len()) <= 3;
        Ok(near.filter(is_typo).map(|name| (name.into(), certain(&setting.name, known()).is_some())))
    }

    pub async fn unknown_field(&self, setting: &Setting, field: &str, document: &Document) -> Result<Finding> {
        let known = self.fields().await?;
        let others = || known.iter().map(String::as_str).filter(|name| *name != field);
        let fix = certain(field, others()).filter(|_| setting.kind == Kind::Key && !known.contains(field));
        let help = match nearest(field, others()).filter(|name| name.len().abs_diff(field.len()) <= 2) {
            _ if known.contains(field) => "the name exists elsewhere in this program; check its indentation".into(),
            Some(name) => format!("did you mean `{name}`?"),
            None => "remove it, or look it up in this version's configuration reference".into(),
        };
        let place = if setting.kind == Kind::File { format!(" in {}", setting.name) } else { String::new() };
        let message = format!("{} knows no field `{field}`{place}", self.component.name());
        Ok(locate_in_file(
            Finding::error(Code::UnknownField, &setting.path, message, help).at_key().fixed_by(fix),
            setting,
            field,
            document,
        ))
    }

    pub async fn refusal(&self, setting: &Setting, reason: &str, spec: &Spec, document: &Document) -> Result<Finding> {
        if let Some((_, rest)) = reason.split_once("unknown field \"") {
            let field = rest.split('"').next().and_then(|path| path.rsplit('.').next()).unwrap_or_default();
            if setting.kind == Kind::File || setting.name == field {
                return self.unknown_field(setting, field, document).await;
            }
        }
        let name = &setting.name;
        let program = self.component.name();
        let release =
            if self.component.takes_feature_gates() { format!("{program} {}", spec.version) } else { program.into() };
        let refused = |message: String, help: String| Finding::error(Code::Refused, &setting.path, message, help);
        let is_unknown =
            ["unknown flag", "not defined", "unrecognized feature gate"].iter().any(|words| reason.contains(words));
        if is_unknown && matches!(setting.kind, Kind::Flag | Kind::Gate) {
            let near = self.near_name(setting).await?;
            let help = near.as_ref().map_or("remove it: it was dropped, or belongs to another release".into(), |it| {
                format!("did you mean `{}`?", it.0)
            });
            let message = match setting.kind {
                Kind::Flag => format!("{release} has no flag `--{name}`"),
                _ => format!("Kubernetes {} has no feature gate `{name}`", spec.version),
            };
            return Ok(refused(message, help).at_key().fixed_by(near.filter(|it| it.1).map(|it| it.0)));
        }
        if reason.contains("`config_path` is provided") {
            let help = "seatrial sets `config_path`; use `imageDigestSources` for mirrors, and `additionalTrustBundle` \
                for a registry's CA";
            return Ok(refused(format!("{release} refuses `{name}`: {reason}"), help.into()).at_key());
        }
        let words: Vec<_> = self.help().await?.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let items = setting.values.iter().flat_map(|value| value.split(',')).filter(|item| !words.contains(item));
        let near = items.filter(|_| setting.kind == Kind::Flag).find_map(|item| certain(item, words.iter().copied()));
        let help =
            near.map_or("change the value, or remove the setting".into(), |word| format!("did you mean `{word}`?"));
        Ok(locate_in_file(refused(format!("{release} refuses `{name}`: {reason}"), help), setting, "", document))
    }
}

/// Points a finding about a file at its `from` or `content`, and at `key` itself if the content is inline.
fn locate_in_file(mut finding: Finding, setting: &Setting, key: &str, document: &Document) -> Finding {
    if setting.kind != Kind::File {
        return finding;
    }
    let content = setting.path.key("content");
    finding.path = if document.has(&content) { content } else { setting.path.key("from") };
    match document.key_inside(&finding.path, key).filter(|_| !key.is_empty()) {
        Some(span) => finding.at(span),
        None => finding.at_key(),
    }
}
