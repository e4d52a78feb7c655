use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The location of a value in a document, such as `compute[0].replicas`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Path(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl Path {
    /// A path of plain keys, separated by dots.
    pub fn of(keys: &str) -> Self {
        Self::default().keys(keys)
    }

    #[must_use]
    pub fn keys(&self, keys: &str) -> Self {
        Self(self.0.iter().cloned().chain(keys.split('.').map(|key| Step::Key(key.into()))).collect())
    }

    #[must_use]
    pub fn key(&self, key: &str) -> Self {
        self.with(Step::Key(key.into()))
    }

    #[must_use]
    pub fn index(&self, index: usize) -> Self {
        self.with(Step::Index(index))
    }

    #[must_use]
    pub fn with(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    #[must_use]
    pub fn join(&self, rest: &Self) -> Self {
        Self([&self.0[..], &rest.0[..]].concat())
    }

    #[must_use]
    pub fn prefix(&self, length: usize) -> Self {
        Self(self.0[..length.min(self.0.len())].to_vec())
    }

    #[must_use]
    pub fn parent(&self) -> Self {
        self.prefix(self.0.len().saturating_sub(1))
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    /// Whether this path, as it is printed, is `section` or lies inside it.
    pub fn is_within(&self, section: &str) -> bool {
        self.to_string().strip_prefix(section).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    pub fn key_names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None })
    }

    pub fn last_key(&self) -> &str {
        self.key_names().next_back().unwrap_or_default()
    }

    pub fn find<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.get(index),
        })
    }

    pub fn find_mut<'v>(&self, root: &'v mut Value) -> Option<&'v mut Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Key(key) => value.get_mut(key),
            Step::Index(index) => value.get_mut(index),
        })
    }

    /// Returns the values directly inside `value` with their paths. `self` is the path of `value`.
    pub fn children<'v>(&self, value: &'v Value) -> Vec<(Self, &'v Value)> {
        match value {
            Value::Object(map) => map.iter().map(|(key, inner)| (self.key(key), inner)).collect(),
            Value::Array(list) => list.iter().enumerate().map(|(index, inner)| (self.index(index), inner)).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns the scalars and empty collections inside `value` with their paths. `self` is the path of `value`.
    pub fn leaves<'v>(&self, value: &'v Value) -> Vec<(Self, &'v Value)> {
        match self.children(value) {
            children if children.is_empty() => vec![(self.clone(), value)],
            children => children.iter().flat_map(|(path, inner)| path.leaves(inner)).collect(),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) if key.is_empty() || key.contains(['.', '[', ' ']) => write!(f, "[{key:?}]")?,
                Step::Key(key) if position == 0 => f.write_str(key)?,
                Step::Key(key) => write!(f, ".{key}")?,
            }
        }
        Ok(())
    }
}
