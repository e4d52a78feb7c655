//! Reads YAML inventories and variable files, with YAML 1.1's rules for types.

use std::sync::Arc;

use seatrial_base::Failure;
use seatrial_config::yaml::{self, Entry, Kind, Node};
use seatrial_config::{At, Source, Span};
use serde_json::Value;

use crate::Place;
use crate::inventory::{Inventory, Variable, Variables};

pub(crate) struct File {
    source: Source,
    root: Option<Arc<Node>>,
}

impl File {
    pub fn parse(text: &str, name: &str) -> Result<Self, Failure> {
        let mut file = Self { source: Source::new(name.into(), text.into()), root: None };
        let failure = |finding: &seatrial_config::Finding| {
            let span = if let At::Span(span) = finding.at { span } else { Span::default() };
            file.place(span).failure(&finding.message, &finding.help)
        };
        let parsed = yaml::parse_strictly(text, 0).map_err(|finding| failure(&finding))?;
        if let Some(finding) = parsed.findings.first() {
            return Err(failure(finding));
        }
        if let Some(second) = parsed.documents.get(1) {
            return Err(file
                .place(second.span)
                .failure("a second YAML document starts here", "Ansible reads only one"));
        }
        file.root = parsed.documents.into_iter().next();
        Ok(file)
    }

    fn place(&self, span: Span) -> Place {
        Place { file: self.source.name.clone(), line: self.source.position(span.start).0 }
    }

    fn mapping<'n>(&self, node: &'n Node) -> Result<&'n [Entry], Failure> {
        if node.is_null() || matches!(node.kind, Kind::Map(_)) {
            return Ok(node.entries());
        }
        Err(self.place(node.span).failure("a mapping is needed here", "write `name: value` lines"))
    }

    pub fn variables(&self) -> Result<Variables, Failure> {
        self.root.as_ref().map_or(Ok(Variables::new()), |root| self.variables_of(root))
    }

    fn variables_of(&self, node: &Node) -> Result<Variables, Failure> {
        Ok(self
            .mapping(node)?
            .iter()
            .map(|it| (it.key.clone(), Variable::new(value(&it.value), self.place(it.key_span))))
            .collect())
    }

    pub fn inventory(&self) -> Result<Inventory, Failure> {
        let mut inventory = Inventory::default();
        for group in self.root.as_ref().map(|root| self.mapping(root)).transpose()?.unwrap_or_default() {
            self.group(group, &mut inventory)?;
        }
        Ok(inventory)
    }

    fn group(&self, group: &Entry, inventory: &mut Inventory) -> Result<(), Failure> {
        inventory.group(&group.key);
        for part in self.mapping(&group.value)? {
            match part.key.as_str() {
                "vars" => inventory.group(&group.key).variables.extend(self.variables_of(&part.value)?),
                "hosts" => self.mapping(&part.value)?.iter().try_for_each(|host| {
                    inventory.add_hosts(
                        &group.key,
                        &host.key,
                        self.variables_of(&host.value)?,
                        &self.place(host.key_span),
                    )
                })?,
                "children" => self.mapping(&part.value)?.iter().try_for_each(|child| {
                    inventory.add_child(&group.key, &child.key);
                    self.group(child, inventory)
                })?,
                other => {
                    return Err(self
                        .place(part.key_span)
                        .failure(format!("a group has no `{other}`"), "it has `hosts`, `vars` and `children`"));
                }
            }
        }
        Ok(())
    }
}

fn value(node: &Node) -> Value {
    match &node.kind {
        _ if node.is_null() => Value::Null,
        Kind::Scalar { text, plain: true } => plain(text).unwrap_or_else(|| text.as_str().into()),
        Kind::Scalar { text, .. } => text.as_str().into(),
        Kind::List(items) => items.iter().map(|item| value(item)).collect(),
        Kind::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), value(&entry.value))).collect(),
    }
}

fn plain(text: &str) -> Option<Value> {
    let digits = text.replace('_', "");
    match text {
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false.into()),
        _ if !text.trim_start_matches(['-', '+']).starts_with(|c: char| c.is_ascii_digit()) => None,
        _ if text.contains(':') => {
            let mut parts = digits.split(':').map(|part| part.parse::<i64>().ok());
            let first = parts.next()?.filter(|_| !text.starts_with('0'))?;
            parts
                .try_fold(first, |sum, part| sum.checked_mul(60)?.checked_add(part.filter(|it| *it < 60)?))
                .map(Into::into)
        }
        _ if text.contains('.') => digits.parse::<f64>().ok().map(Into::into),
        _ if text.starts_with("0x") => i64::from_str_radix(&digits[2..], 16).ok().map(Into::into),
        _ => i64::from_str_radix(&digits, if text.starts_with('0') { 8 } else { 10 }).ok().map(Into::into),
    }
}
