//! Parses TOML into the same tree as YAML, so that the reader handles only one kind of tree.

use std::sync::Arc;

use serde_json::Value;
use toml::Spanned;
use toml::de::DeValue;

use crate::sources::{Format, Span};
use crate::yaml::{self, Entry, Kind, Node};

impl Format {
    /// Returns the text's documents, followed by the values dropped as duplicate keys. `None` if it does not parse.
    pub fn parse(self, text: &str, file: u32) -> Option<Vec<Arc<Node>>> {
        match self {
            Self::Toml => Some(vec![toml_tree(text, file).ok()?]),
            Self::Yaml => {
                let parsed = yaml::parse(text, file).ok()?;
                Some(parsed.documents.into_iter().chain(parsed.dropped.into_iter().map(|entry| entry.value)).collect())
            }
        }
    }
}

pub(crate) fn toml_tree(text: &str, file: u32) -> Result<Arc<Node>, toml::de::Error> {
    let table = toml::de::DeTable::parse(text)?;
    Ok(toml_node(&Spanned::new(table.span(), DeValue::Table(table.into_inner())), file))
}

fn toml_node(value: &Spanned<DeValue<'_>>, file: u32) -> Arc<Node> {
    let plain = |text: String| Kind::Scalar { text, plain: true };
    let kind = match value.get_ref() {
        DeValue::String(text) => Kind::Scalar { text: text.to_string(), plain: false },
        DeValue::Datetime(time) => Kind::Scalar { text: time.to_string(), plain: false },
        DeValue::Integer(it) => {
            plain(i128::from_str_radix(it.as_str(), it.radix()).map_or(it.to_string(), |n| n.to_string()))
        }
        DeValue::Float(it) => plain(it.as_str().parse::<f64>().map_or(it.to_string(), |n| Value::from(n).to_string())),
        DeValue::Boolean(value) => plain(value.to_string()),
        DeValue::Array(items) => Kind::List(items.iter().map(|item| toml_node(item, file)).collect()),
        DeValue::Table(table) => Kind::Map(
            (table.iter())
                .map(|(key, value)| Entry {
                    key: key.get_ref().to_string(),
                    key_span: Span::new(file, key.span()),
                    value: toml_node(value, file),
                })
                .collect(),
        ),
    };
    Node::new(Span::new(file, value.span()), kind)
}
