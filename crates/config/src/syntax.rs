//! The syntax of Kubernetes and DNS names, and of quantities.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Code, Document, Finding, Path};

pub const DNS_LABEL_RULE: &str = "use at most 63 lower-case letters, digits and hyphens, with no hyphen at either end";

fn is_word(text: &str, edge: impl Fn(char) -> bool + Copy, inner: &str) -> bool {
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

pub fn is_dns_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// Whether `text` is a DNS name or IPv4 address, with an optional port.
pub fn is_authority(text: &str) -> bool {
    let (host, port) = text.split_once(':').unwrap_or((text, "1"));
    is_dns_name(host) && port.parse::<u16>().is_ok_and(|port| port > 0)
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
    is_dns_name(prefix) && !name.is_empty() && is_label_value(name)
}

/// Whether `text` is a non-negative quantity, such as `400Mi` or `500m`.
pub fn is_quantity(text: &str) -> bool {
    static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
        seatrial_base::pattern(r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$")
    });
    QUANTITY.is_match(text)
}

pub fn is_web_url(text: &str) -> bool {
    let has_host = |url: url::Url| matches!(url.scheme(), "http" | "https") && url.has_host();
    !text.contains(|c: char| c.is_whitespace() || c.is_control()) && text.parse().is_ok_and(has_host)
}

/// A node's name is also the value of its hostname label, which limits it to 63 characters.
pub fn is_node_name(name: &str) -> bool {
    is_dns_name(name) && name.len() <= 63
}

/// Whether the clouds accept `name` as a resource name.
pub fn is_resource_name(name: &str) -> bool {
    is_dns_label(name) && name.starts_with(char::is_alphabetic)
}

pub fn check_resource_name(name: &str, path: &Path, document: &mut Document) {
    if !is_resource_name(name) {
        let message = format!("`{name}` is not a valid name on this cloud");
        let help = "use at most 63 lower-case letters, digits and hyphens, starting with a letter";
        document.report(Finding::error(Code::InvalidName, path, message, help));
    }
}
