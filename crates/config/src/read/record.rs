//! Reads mappings with known fields, and works out what an unknown key was meant to be.

use std::collections::VecDeque;

use seatrial_base::one_of;
use serde_json::{Map, Value};

use super::reader::Reader;
use crate::document::Origin;
use crate::model::CloudKind;
use crate::nearest::{certain, nearest};
use crate::openshift::{self, Verdict};
use crate::shape::{Field, INSTALL_CONFIG, Shape};
use crate::yaml::{Entry, Kind, Node};
use crate::{Code, Finding, Path, Step};

impl Reader<'_> {
    pub(super) fn record(&mut self, node: &Node, fields: &[Field], path: &Path, origin: &mut Origin) -> Value {
        let mut map = Map::new();
        for (position, entry) in node.entries().iter().enumerate() {
            if self.document.is_full() {
                break;
            }
            let known = fields.iter().find(|field| field.name == entry.key);
            let Some(field) = known.or_else(|| self.unknown(node, position, fields, path)) else { continue };
            if is_unset(&entry.value, field, path) {
                continue;
            }
            let (value, inner) = self.read(&entry.value, &field.shape, &path.key(&field.name));
            origin.add_entry(&field.name, entry, inner);
            map.extend(value.map(|value| (field.name.clone(), value)));
        }
        self.config_file(&mut map, path, origin);
        for field in fields.iter().filter(|field| field.required && !map.contains_key(&field.name)) {
            let path = path.key(&field.name);
            let help =
                field.example.as_ref().map_or("add it".into(), |it| format!("add it, as in `{}: {it}`", field.name));
            self.missing.push(Finding::error(Code::MissingField, &path, format!("`{path}` is missing"), help));
        }
        map.into()
    }

    /// Reports an unknown key. Returns the intended field if that is obvious, so that its value is checked too.
    fn unknown<'f>(&mut self, node: &Node, position: usize, fields: &'f [Field], parent: &Path) -> Option<&'f Field> {
        let entry = &node.entries()[position];
        let (key, path) = (entry.key.as_str(), parent.key(&entry.key));
        let names = || fields.iter().map(|field| field.name.as_str());
        let unused = |name: &str| fields.iter().find(|field| field.name == name && node.get(name).is_none());
        let error = |code, message: String, help: String| Finding::error(code, &path, message, help).at(entry.key_span);

        match openshift::field(&path) {
            Some(Verdict::Alias(name)) if unused(name).is_some() => return unused(name),
            Some(Verdict::Alias(name) | Verdict::Renamed(name)) => {
                let message = format!("the spelling `{key}` is not supported here");
                let finding = error(Code::Unsupported, message, format!("write only `{name}`"));
                self.document.report(finding.fixed_by(unused(name).map(|_| *name)));
                return unused(name);
            }
            Some(Verdict::Replaced(name, help)) => {
                let finding = error(Code::Unsupported, format!("`{key}` is called `{name}` here"), (*help).into());
                self.document.report(finding.fixed_by(unused(name).map(|_| *name)));
                return None;
            }
            Some(Verdict::Unsupported { accepted, help }) => {
                if !asks_for_nothing_new(entry, accepted) {
                    let setting = entry.value.text().filter(|_| !accepted.is_empty());
                    let setting = setting.map_or(key.into(), |value| format!("{key}: {value}"));
                    self.document.report(error(
                        Code::Unsupported,
                        format!("`{setting}` is not supported"),
                        (*help).into(),
                    ));
                }
                return None;
            }
            Some(Verdict::OtherPlatform) => {
                self.document.report(other_platform(&path).at(entry.key_span));
                return None;
            }
            None => {}
        }

        let message = format!("unknown field `{key}`");
        let meant = certain(key, names());
        let above = position.checked_sub(1).map(|position| node.entries()[position].key.as_str());
        let may_be_misplaced = self.is_install_config && !meant.is_some_and(|name| name.eq_ignore_ascii_case(key));
        let home = may_be_misplaced.then(|| home_of(key, parent, above)).flatten();
        if let Some(home) = home.as_ref().filter(|home| meant.is_none() || parent.starts_with(&home.parent())) {
            let help = format!("it belongs at `{home}`: check its indentation");
            self.document.report(error(Code::MisplacedField, format!("`{key}` stands at the wrong level"), help));
            self.strays.push(home.clone());
            return None;
        }
        let close = meant.or_else(|| nearest(key, names()));
        let help = close
            .map_or_else(|| format!("the fields here are {}", one_of(names())), |it| format!("did you mean `{it}`?"));
        let field = meant.and_then(unused);
        self.document.report(error(Code::UnknownField, message, help).fixed_by(field.map(|field| &field.name)));
        if let Some(name) = close.filter(|name| field.is_none() && unused(name).is_some()) {
            self.document.doubt(&parent.key(name));
        }
        field
    }
}

pub(super) fn other_platform(path: &Path) -> Finding {
    let message = format!("the platform `{}` is not supported", path.last_key());
    let with_machines = ["local"].into_iter().chain(CloudKind::ALL.iter().map(|cloud| cloud.name()));
    let help = format!("use {}; for machines anywhere else, make them yourself and use `ssh`", one_of(with_machines));
    Finding::error(Code::Unsupported, path, message, help)
}

/// Generated files write `null` or `""` for unset fields. Only a platform key such as `local:` counts when empty.
fn is_unset(value: &Node, field: &Field, parent: &Path) -> bool {
    match field.shape {
        Shape::Record(_) => value.is_null() && *parent != Path::of("platform"),
        Shape::Text | Shape::Choice(_) if field.name != "content" => value.is_null() || value.text() == Some(""),
        _ => value.is_null(),
    }
}

fn asks_for_nothing_new(entry: &Entry, accepted: &[&str]) -> bool {
    match &entry.value.kind {
        Kind::Scalar { text, .. } => entry.value.is_null() || text.is_empty() || accepted.contains(&text.as_str()),
        Kind::List(items) => items.is_empty(),
        Kind::Map(entries) => entries.is_empty(),
    }
}

/// Finds where a field called `key` belongs. The search tries the preceding key's section, then the enclosing sections,
/// then the sections near those.
fn home_of(key: &str, parent: &Path, above: Option<&str>) -> Option<Path> {
    let shape_at =
        |path: &Path| path.key_names().try_fold(&INSTALL_CONFIG.shape, |it, name| Some(&it.field(name)?.shape));
    let outwards = || (0..=parent.0.len()).rev().map(|length| parent.prefix(length));
    let is_record =
        |path: &Path| matches!(path.0.last(), Some(Step::Index(_))) || matches!(shape_at(path), Some(Shape::Record(_)));
    let below = |start: Path, levels: usize| {
        let mut queue = VecDeque::from([(shape_at(&start)?, start, levels)]);
        while let Some((shape, mut path, levels)) = queue.pop_front() {
            if !is_record(&path) {
                path = path.index(0);
            }
            if shape.field(key).is_some() {
                return Some(path.key(key));
            }
            let deeper = shape.fields().iter().filter(|field| levels > 0 && !field.shape.fields().is_empty());
            queue.extend(deeper.map(|field| (&field.shape, path.key(&field.name), levels - 1)));
        }
        None
    };
    (above.and_then(|above| below(parent.key(above), 1)))
        .or_else(|| outwards().filter(is_record).find_map(|path| below(path, 0)))
        .or_else(|| outwards().filter(is_record).find_map(|path| below(path, 2)))
}
