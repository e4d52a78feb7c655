//! Walks a YAML tree beside a [`Shape`].

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::document::Origin;
use crate::shape::Shape;
use crate::yaml::{Entry, Kind, Node};
use crate::{Code, Document, Finding, Path, Step};

pub(super) struct Reader<'d> {
    pub document: &'d mut Document,
    /// The folder that relative paths start from.
    pub folder: PathBuf,
    /// Missing fields are reported last, since one may turn up misplaced further down.
    pub missing: Vec<Finding>,
    /// The paths at which the misplaced fields belong.
    pub strays: Vec<Path>,
    /// False for Kubernetes objects, which do not support `fromFile` or `fromEnv`.
    pub is_install_config: bool,
}

impl<'d> Reader<'d> {
    pub(super) fn new(document: &'d mut Document, name: &str) -> Self {
        Self {
            document,
            folder: FilePath::new(name).parent().unwrap_or(FilePath::new("")).into(),
            missing: Vec::new(),
            strays: Vec::new(),
            is_install_config: true,
        }
    }

    pub(super) fn finish(self, origin: Origin) {
        self.document.origin = origin;
        for home in &self.strays {
            let absent = (1..=home.0.len()).map(|length| home.prefix(length)).find(|path| !self.document.has(path));
            absent.inspect(|path| self.document.doubt(path));
        }
        self.missing.into_iter().for_each(|finding| self.document.report(finding));
    }

    /// Returns the value and its position. The value is `None` if it is unset or was reported.
    pub(super) fn read(&mut self, node: &Node, shape: &Shape, path: &Path) -> (Option<Value>, Origin) {
        let mut origin = Origin::of(node);
        let value = match (shape, &node.kind) {
            _ if node.is_tagged => self.tagged(node, path),
            (Shape::Record(fields), _) if node.is_null() || matches!(node.kind, Kind::Map(_)) => {
                Some(self.record(node, fields, path, &mut origin))
            }
            (Shape::Map(inner), Kind::Map(entries)) => Some(self.map(entries, inner, path, &mut origin)),
            (Shape::List(inner), Kind::List(items)) => Some(self.list(items, inner, path, &mut origin)),
            (Shape::Flag, Kind::List(items)) => Some(self.list(items, &Shape::Scalar, path, &mut origin)),
            (Shape::Flag, _) => self.scalar(node, &Shape::Scalar, path).map(|text| Value::Array(vec![text])),
            (Shape::Free, Kind::Map(_)) => self.free(node, path, &mut origin),
            (Shape::Record(_) | Shape::Map(_) | Shape::List(_) | Shape::Free, _) => self.wrong_type(node, shape, path),
            _ => self.scalar(node, shape, path),
        };
        (value, origin)
    }

    pub(super) fn map(&mut self, entries: &[Entry], shape: &Shape, path: &Path, origin: &mut Origin) -> Value {
        let mut map = Map::new();
        for entry in entries {
            let (value, inner) = self.read(&entry.value, shape, &path.key(&entry.key));
            origin.add_entry(&entry.key, entry, inner);
            map.extend(value.map(|value| (entry.key.clone(), value)));
        }
        map.into()
    }

    pub(super) fn list(&mut self, items: &[Arc<Node>], shape: &Shape, path: &Path, origin: &mut Origin) -> Value {
        let mut list = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let (value, inner) = self.read(item, shape, &path.index(index));
            origin.inner.insert(Step::Index(index), inner);
            // A placeholder keeps the later items at their indexes.
            list.push(value.unwrap_or_else(|| stand_in(shape)));
        }
        list.into()
    }

    pub(super) fn wrong_type(&mut self, node: &Node, shape: &Shape, path: &Path) -> Option<Value> {
        let found = match &node.kind {
            _ if node.is_null() => "nothing",
            Kind::Scalar { .. } => "a single value",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a mapping",
        };
        let (wanted, help) = match shape {
            Shape::Record(_) | Shape::Map(_) | Shape::Free => (
                "a mapping",
                match node.text() {
                    Some(text) if shape.field(text).is_some() => "make that word a key, as in `{word: {}}`",
                    Some(text) if text.contains(':') => "put a space after the colon",
                    _ => "write `key: value` lines, indented below it",
                },
            ),
            Shape::List(_) => ("a list", "start each item with `- `, or write `[a, b]`"),
            Shape::Integer { .. } => ("a whole number", "write a number"),
            Shape::Boolean => ("true or false", "write `true` or `false`"),
            _ if node.is_null() => ("text", "give it a value; for empty text write `\"\"`"),
            _ => ("text", "put it in quotes, or write `{fromFile: PATH}` or `{fromEnv: NAME}`"),
        };
        let subject = if path.0.is_empty() { "the file".into() } else { format!("`{path}`") };
        self.fail(node, Finding::error(Code::WrongType, path, format!("{subject} must be {wanted}, not {found}"), help))
    }

    pub(super) fn tagged(&mut self, node: &Node, path: &Path) -> Option<Value> {
        let help = "quote text that starts with `!`; for a value kept elsewhere, use fromFile or fromEnv";
        self.fail(node, Finding::error(Code::Syntax, path, "this value has a YAML tag, which is not supported", help))
    }

    /// Reports a finding at a value.
    pub(super) fn fail<T>(&mut self, node: &Node, finding: Finding) -> Option<T> {
        let is_visible = node.text().is_some() && node.span.end > node.span.start;
        self.document.report(if is_visible { finding.at(node.span) } else { finding });
        None
    }
}

fn stand_in(shape: &Shape) -> Value {
    match shape {
        Shape::Record(_) | Shape::Map(_) | Shape::Free => Map::new().into(),
        Shape::Cidr => "0.0.0.0/32".into(),
        _ => "".into(),
    }
}

impl Origin {
    pub(crate) fn of(node: &Node) -> Self {
        let start = node.entries().first().map_or(node.span, |entry| entry.key_span);
        Self { scalar: node.text().map(|_| node.span), start, ..Self::default() }
    }

    pub(super) fn add_entry(&mut self, name: &str, entry: &Entry, inner: Self) {
        self.inner.insert(Step::Key(name.into()), Self { key: Some(entry.key_span), ..inner });
    }
}
