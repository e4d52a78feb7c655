//! Reads scalars and `fromFile` or `fromEnv` references, and reports scalars that YAML tools read ambiguously.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use regex::Regex;
use seatrial_base::{Version, one_of};
use serde_json::Value;

use super::reader::Reader;
use crate::nearest::{certain, nearest};
use crate::shape::Shape;
use crate::yaml::{Entry, Kind, Node};
use crate::{Code, Finding, Fix, Path, openshift, read_limited};

/// Matches what YAML 1.1, which Kubernetes' own tools use, reads as a number.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    seatrial_base::pattern(r"^[-+]?(0[xob][0-9a-fA-F_]+|([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?)$")
});

/// How YAML tools interpret an unquoted scalar.
pub(super) enum Plain {
    /// Every YAML reader takes it for this value, and prints it the same way again.
    Clear(Value),
    /// A YAML 1.1 boolean, such as `no` or `on`.
    OldBoolean(bool),
    /// A number that would be printed differently, such as `0123` or `1.30`.
    OddNumber,
}

impl Plain {
    pub(super) fn of(text: &str) -> Self {
        match text {
            "true" | "false" => Self::Clear((text == "true").into()),
            "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Self::OldBoolean(true),
            "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Self::OldBoolean(false),
            _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) || !NUMBER.is_match(text) => {
                Self::Clear(text.into())
            }
            _ => match text.parse::<serde_json::Number>() {
                Ok(number) if number.to_string() == text => Self::Clear(number.into()),
                _ => Self::OddNumber,
            },
        }
    }
}

impl Reader<'_> {
    pub(super) fn scalar(&mut self, node: &Node, shape: &Shape, path: &Path) -> Option<Value> {
        let (text, plain) = match &node.kind {
            Kind::Scalar { text, plain } if !node.is_null() => (text.clone(), *plain),
            Kind::Map(_) if self.is_install_config && reference(node).is_some() => {
                (self.referenced(node, path)?, false)
            }
            _ => return self.wrong_type(node, shape, path),
        };
        match convert(&text, plain, shape, path) {
            Ok(value) => Some(value),
            Err(finding) if node.text().is_none() => self.fail(node, finding.fixed_by(None::<String>)),
            Err(finding) => self.fail(node, *finding),
        }
    }

    /// Reads the text that `{fromFile: …}` or `{fromEnv: …}` refers to, and records it as a secret.
    pub(super) fn referenced(&mut self, node: &Node, path: &Path) -> Option<String> {
        let entry = reference(node)?;
        let name = entry.value.text().unwrap_or_default();
        let (found, help) = if entry.key == "fromEnv" {
            let found = std::env::var(name).map_err(|error| match error {
                std::env::VarError::NotPresent => format!("the environment variable `{name}` is not set"),
                std::env::VarError::NotUnicode(_) => format!("the environment variable `{name}` is not UTF-8 text"),
            });
            (found, "export it before running seatrial; sudo passes it on only with --preserve-env")
        } else {
            let bytes = read_limited(&crate::resolve_path(&self.folder, name)).map_err(|error| error.to_string());
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text".into()));
            let found = text.map(|text| as_value(&text)).map_err(|error| format!("cannot read `{name}`: {error}"));
            (found, "a relative path starts at the folder of this file")
        };
        match found {
            Ok(text) => {
                self.document.mark_secret(path, &text);
                Some(text)
            }
            Err(message) => self.fail(&entry.value, Finding::error(Code::Unreadable, path, message, help)),
        }
    }
}

/// Strips a byte order mark and, if the file has only one line, its line ending.
fn as_value(file: &str) -> String {
    let text = file.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let line = text.trim_end_matches('\n');
    if line.contains('\n') { text } else { line.into() }
}

pub(super) fn reference(node: &Node) -> Option<&Entry> {
    match node.entries() {
        [entry] if matches!(entry.key.as_str(), "fromFile" | "fromEnv") && entry.value.text().is_some() => Some(entry),
        _ => None,
    }
}

pub(super) fn ambiguous(text: &str, path: &Path, help: String) -> Finding {
    let reading = if matches!(Plain::of(text), Plain::OldBoolean(_)) { "a boolean" } else { "a number" };
    Finding::error(Code::AmbiguousValue, path, format!("YAML tools read an unquoted `{text}` as {reading}"), help)
}

fn convert(text: &str, plain: bool, shape: &Shape, path: &Path) -> Result<Value, Box<Finding>> {
    let invalid = |message: String, help: String| Finding::error(Code::InvalidValue, path, message, help);
    let finding = match shape {
        Shape::Text if plain && !matches!(Plain::of(text), Plain::Clear(_)) => {
            let finding = ambiguous(text, path, format!("text is meant here: write `\"{text}\"`"));
            Finding { fix: Some(Fix::Quote), ..finding }
        }
        Shape::Boolean => match Plain::of(text) {
            Plain::Clear(Value::Bool(value)) | Plain::OldBoolean(value) => return Ok(value.into()),
            _ => Finding::error(Code::WrongType, path, format!("`{text}` is not a boolean"), "write `true` or `false`"),
        },
        Shape::Integer { min, max } => match text.parse::<i64>() {
            Ok(_) if text.len() > 1 && text.starts_with('0') => {
                let message = format!("`{text}` starts with a zero, which makes it octal to some YAML tools");
                Finding::error(Code::AmbiguousValue, path, message, "remove the leading zero")
            }
            Ok(number) if (*min..=*max).contains(&number) => return Ok(number.into()),
            Ok(_) => invalid(format!("`{text}` is out of range"), format!("write a number from {min} to {max}")),
            Err(_) => {
                Finding::error(Code::WrongType, path, format!("`{text}` is not a whole number"), "write digits only")
            }
        },
        Shape::Choice(choices) if !choices.iter().any(|choice| choice == text) => {
            let names = || choices.iter().map(String::as_str);
            if let Some(help) = openshift::value_help(path, text) {
                Finding::error(Code::Unsupported, path, format!("`{}: {text}` is not supported", path.last_key()), help)
            } else {
                let help = nearest(text, names())
                    .map_or(format!("write {}", one_of(names())), |it| format!("did you mean `{it}`?"));
                // `v2` is one edit away from `v1` but is not a typo, so a value with digits is only fixed for case.
                let fix = certain(text, names())
                    .filter(|it| it.eq_ignore_ascii_case(text) || !text.contains(char::is_numeric));
                invalid(format!("`{text}` is not a value of `{}`", path.last_key()), help).fixed_by(fix)
            }
        }
        Shape::Version => match text.parse::<Version>() {
            Ok(version) => return Ok(version.to_string().into()),
            Err(message) => invalid(message, "write all three numbers, as in `1.34.3`".into()),
        },
        Shape::Cidr => match (text.parse::<IpNet>(), text.parse::<IpAddr>()) {
            (Ok(IpNet::V4(net)), _) if net == net.trunc() => return Ok(text.into()),
            (Ok(IpNet::V4(net)), _) => {
                invalid(format!("`{text}` has bits set beyond its prefix"), format!("the network is `{}`", net.trunc()))
            }
            (Ok(IpNet::V6(_)), _) | (_, Ok(IpAddr::V6(_))) => {
                Finding::error(Code::Unsupported, path, "IPv6 networks are not supported yet", "use an IPv4 network")
            }
            _ => invalid(
                format!("`{text}` is not a network in CIDR notation"),
                "write an address and a prefix length of at most 32, as in 10.0.0.0/16".into(),
            ),
        },
        _ => return Ok(text.into()),
    };
    Err(Box::new(finding))
}
