use serde::{Deserialize, Serialize};

use crate::{Code, Path, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// What a finding points at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum At {
    #[default]
    Value,
    Key,
    #[serde(skip)]
    Span(Span),
}

/// The change to a key or value that fixes a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fix {
    Replace(String),
    Quote,
    /// Inserts a new entry above the key.
    InsertBefore {
        key: String,
        value: String,
    },
}

/// One mistake, with its place and its fix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub path: Path,
    pub at: At,
    pub message: String,
    pub help: String,
    /// Other values that the finding depends on. If one is in doubt, the finding is dropped.
    pub given: Vec<Path>,
    /// This is set only if there is exactly one right fix.
    pub fix: Option<Fix>,
}

impl Finding {
    pub fn error(code: Code, path: &Path, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            code,
            path: path.clone(),
            at: At::Value,
            message: message.into(),
            help: help.into(),
            given: Vec::new(),
            fix: None,
        }
    }

    pub fn warning(code: Code, path: &Path, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, path, message, help) }
    }

    #[must_use]
    pub fn at_key(self) -> Self {
        Self { at: At::Key, ..self }
    }

    #[must_use]
    pub fn at(self, span: Span) -> Self {
        Self { at: At::Span(span), ..self }
    }

    #[must_use]
    pub fn given(mut self, path: &Path) -> Self {
        self.given.push(path.clone());
        self
    }

    #[must_use]
    pub fn fixed_by(self, replacement: Option<impl Into<String>>) -> Self {
        Self { fix: replacement.map(|text| Fix::Replace(text.into())), ..self }
    }
}
