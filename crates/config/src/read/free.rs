//! Mappings that another program defines, written in place or in a `configFile`.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::reader::Reader;
use super::scalar::{Plain, ambiguous, reference};
use crate::document::Origin;
use crate::shape::Shape;
use crate::toml_tree::toml_tree;
use crate::yaml::{CODE_FENCE, Entry, Kind, Node, is_odd_space, odd_space_name};
use crate::{Code, Finding, Format, Path, Span, Step, read_limited};

impl Reader<'_> {
    pub(super) fn free(&mut self, node: &Node, path: &Path, origin: &mut Origin) -> Option<Value> {
        let mut inner = |reader: &mut Self, node: &Node, step: Step, key: Option<Span>| {
            let mut place = Origin { key, ..Origin::of(node) };
            let value = reader.free(node, &path.with(step.clone()), &mut place);
            origin.inner.insert(step, place);
            value
        };
        match &node.kind {
            _ if node.is_tagged => self.tagged(node, path),
            _ if node.is_null() => Some(Value::Null),
            Kind::Scalar { text, plain: false } => Some(text.as_str().into()),
            Kind::Scalar { text, plain: true } => match Plain::of(text) {
                Plain::Clear(value) => Some(value),
                Plain::OldBoolean(value) if text.eq_ignore_ascii_case(&value.to_string()) => Some(value.into()),
                Plain::OldBoolean(value) => {
                    self.fail(node, ambiguous(text, path, format!("write `{value}`, or `\"{text}\"` for text")))
                }
                Plain::OddNumber => {
                    let help = format!("write `\"{text}\"` for text, or a number in its shortest decimal form");
                    self.fail(node, ambiguous(text, path, help))
                }
            },
            Kind::List(items) => {
                let items = items.iter().enumerate().map(|(index, item)| inner(self, item, Step::Index(index), None));
                Some(items.map(Option::unwrap_or_default).collect())
            }
            Kind::Map(_) if self.is_install_config && reference(node).is_some() && !is_top(path) => {
                self.referenced(node, path).map(Into::into)
            }
            Kind::Map(entries) => {
                let value = |entry: &Entry| {
                    let value = inner(self, &entry.value, Step::Key(entry.key.clone()), Some(entry.key_span));
                    Some((entry.key.clone(), value?))
                };
                Some(entries.iter().filter_map(value).collect::<Map<_, _>>().into())
            }
        }
    }

    /// Reads a record's `configFile` as if its content were written under `config`.
    pub(super) fn config_file(&mut self, record: &mut Map<String, Value>, parent: &Path, origin: &mut Origin) {
        let Some(name) = record.get("configFile").and_then(Value::as_str) else { return };
        let (file_path, config_path) = (parent.key("configFile"), parent.key("config"));
        if record.contains_key("config") {
            let (message, help) = ("`config` and `configFile` are both set", "keep one of them");
            return self.document.report(Finding::error(Code::Conflict, &file_path, message, help).at_key());
        }
        let file = crate::resolve_path(&self.folder, name);
        let bytes = match read_limited(&file) {
            Ok(bytes) => bytes,
            Err(error) => {
                let help = "a relative path starts at the folder of this file";
                let message = format!("cannot read `{name}`: {error}");
                return self.document.report(Finding::error(Code::Unreadable, &file_path, message, help));
            }
        };
        let shown = file.strip_prefix(".").unwrap_or(&file).components().collect::<std::path::PathBuf>();
        let shown = shown.display().to_string();
        let is_toml = is_toml(&file, &bytes);
        let root = if is_toml { self.parse_toml(&shown, bytes) } else { self.document.parse(&shown, bytes) };
        let Some(root) = root else { return self.document.doubt(&config_path) };
        let (value, inner) = self.read(&root, &Shape::Free, &config_path);
        origin.inner.insert(Step::Key("config".into()), inner);
        record.extend(value.map(|value| ("config".into(), value)));
    }

    fn parse_toml(&mut self, name: &str, bytes: Vec<u8>) -> Option<Arc<Node>> {
        let file = self.document.add_source(name, bytes)?;
        let source = &mut self.document.sources[file as usize];
        source.format = Format::Toml;
        match toml_tree(&source.text, file) {
            Ok(root) => {
                self.document.find_secrets(&root, false);
                Some(root)
            }
            Err(error) => {
                let message = format!("not valid TOML: {}", error.message());
                let span = Span::new(file, error.span().unwrap_or_default());
                let help = toml_help(&source.text[source.line(source.position(span.start).0)]);
                self.document.unparsed(Finding::error(Code::Syntax, &Path::default(), message, help).at(span), file);
                None
            }
        }
    }
}

/// No YAML mapping is also valid TOML, so the content decides if the extension is not `.toml`.
fn is_toml(file: &std::path::Path, bytes: &[u8]) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        || toml::from_slice::<toml::Table>(bytes).is_ok_and(|table| !table.is_empty())
}

/// Explains mistakes in text pasted from a web page or chat, which the TOML parser's message does not name.
fn toml_help(line: &str) -> String {
    match line.chars().find(|c| is_odd_space(*c)) {
        Some(space) => format!("this line holds {}; type an ordinary space", odd_space_name(space)),
        None if line.starts_with(CODE_FENCE) => "remove this Markdown code fence".into(),
        None => "check the quotes, brackets and line ends".into(),
    }
}

/// Whether `path` is the root of a free-form mapping, which cannot be a `fromFile` or `fromEnv` reference.
fn is_top(path: &Path) -> bool {
    path.0.len() == 1 || (path.0.len() <= 4 && matches!(path.last_key(), "config" | "values"))
}
