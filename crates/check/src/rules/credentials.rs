//! Keys, certificates, registry logins, proxies and mirrors.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use seatrial_config::syntax::{is_authority, is_web_url};
use seatrial_config::{Code, Document, Finding, Path, SecretText};
use seatrial_spec::{logins, split_repository};
use serde_json::Value;

use crate::Input;

pub(super) fn check(input: &Input, document: &mut Document) {
    let config = &input.config;
    type Judge = fn(&str) -> Option<String>;
    for (key, value, judge, help) in [
        (
            "sshKey",
            config.ssh_key.as_deref(),
            ssh_keys as Judge,
            "paste the `.pub` file's line, or write `{fromFile: ~/.ssh/id_ed25519.pub}`",
        ),
        (
            "pullSecret",
            config.pull_secret.as_ref().map(SecretText::expose),
            pull_secret,
            r#"it looks like '{"auths": {"HOST": {"auth": "BASE64"}}}'"#,
        ),
        (
            "additionalTrustBundle",
            config.additional_trust_bundle.as_deref(),
            certificates,
            "paste PEM after `|`, or use fromFile",
        ),
    ] {
        if let Some(message) = value.and_then(judge) {
            document.report(Finding::error(Code::InvalidValue, &Path::of(key), message, help));
        }
    }
    for (_, login) in config.pull_secret.as_ref().map(logins).unwrap_or_default() {
        document.secrets.add(&BASE64_STANDARD.encode(&login));
        document.secrets.add(login.split_once(':').unwrap_or_default().1);
    }
    proxy(input, document);
    mirrors(input, document);
}

pub(crate) fn key_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn ssh_keys(text: &str) -> Option<String> {
    if text.contains("PRIVATE KEY") {
        return Some("this is a private key, where the public one is needed".into());
    }
    let is_key = |line: &str| !line.contains(char::is_control) && ssh_key::PublicKey::from_openssh(line).is_ok();
    key_lines(text)
        .position(|line| !is_key(line))
        .map(|at| format!("line {} of `sshKey` is not an SSH public key", at + 1))
}

fn pull_secret(text: &str) -> Option<String> {
    let parsed: Value = match serde_json::from_str(text) {
        Ok(parsed) => parsed,
        Err(error) => return Some(format!("`pullSecret` is not valid JSON, from column {}", error.column())),
    };
    let Some(auths) = parsed["auths"].as_object() else {
        return Some("the JSON of `pullSecret` has no `auths`".into());
    };
    let usable: HashMap<_, _> = logins(&text.into()).into_iter().collect();
    let broken = auths.keys().position(|host| !usable.contains_key(host))?;
    Some(format!("entry {} of `pullSecret` has no `auth` that is the base64 of user:password", broken + 1))
}

fn certificates(text: &str) -> Option<String> {
    let blocks: Vec<_> = x509_parser::pem::Pem::iter_from_buffer(text.as_bytes()).take(10_000).collect();
    let is_certificate = |pem: &x509_parser::pem::Pem| pem.label == "CERTIFICATE" && pem.parse_x509().is_ok();
    if blocks.is_empty() {
        return Some("`additionalTrustBundle` holds no PEM certificate".into());
    }
    let broken = blocks.iter().position(|block| !block.as_ref().is_ok_and(is_certificate))?;
    Some(format!("block {} of `additionalTrustBundle` is not a certificate", broken + 1))
}

fn proxy(input: &Input, document: &mut Document) {
    let Some(proxy) = &input.config.proxy else { return };
    let path = Path::of("proxy");
    for (key, url) in [("httpProxy", &proxy.http_proxy), ("httpsProxy", &proxy.https_proxy)] {
        if url.as_ref().is_some_and(|url| !is_web_url(url)) {
            let help = "write it as in http://proxy.example.com:3128";
            document.report(Finding::error(
                Code::InvalidValue,
                &path.key(key),
                format!("`{key}` is not an HTTP URL"),
                help,
            ));
        }
    }
    let Some(exempt) = &proxy.no_proxy else { return };
    let at = path.key("noProxy");
    let is_entry = |entry: &str| entry.trim().chars().all(|c| c.is_ascii_alphanumeric() || "-_.*/:[]".contains(c));
    if !exempt.split(',').all(is_entry) {
        let message = "`noProxy` is not a list of domains and networks";
        document.report(Finding::error(Code::InvalidValue, &at, message, "separate the entries with commas"));
    } else if proxy.http_proxy.is_none() && proxy.https_proxy.is_none() {
        let finding =
            Finding::error(Code::NoEffect, &at, "`noProxy` is set, but no proxy is", "set `httpsProxy`, or remove it");
        document.report(finding.given(&path));
    }
}

fn mirrors(input: &Input, document: &mut Document) {
    let is_repository = |name: &str| {
        let (host, repository) = split_repository(name);
        let is_part =
            |part: &str| !part.is_empty() && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-'));
        is_authority(host)
            && (host.contains(['.', ':']) || host == "localhost")
            && (host == name || repository.split('/').all(is_part))
    };
    let invalid = |name: &str, path: &Path| {
        let help = "write a registry with an optional path and no scheme or tag, as in quay.io/team";
        Finding::error(Code::InvalidValue, path, format!("`{name}` is not a registry or repository"), help)
    };
    for (index, entry) in input.config.image_digest_sources.iter().enumerate() {
        let path = Path::of("imageDigestSources").index(index);
        let (source_path, repository) = (path.key("source"), split_repository(&entry.source).1);
        if !is_repository(&entry.source) {
            document.report(invalid(&entry.source, &source_path));
        }
        if entry.mirrors.is_empty() {
            document.report(Finding::error(Code::NoEffect, &path.key("mirrors"), "the list is empty", "name a mirror"));
        }
        if entry.source_policy == seatrial_config::model::SourcePolicy::Never && !repository.is_empty() {
            let message = "containerd can shut out a whole registry, but not one repository of it";
            let help = "give only the registry as `source`, or remove `sourcePolicy`";
            document.report(
                Finding::error(Code::Unsupported, &path.key("sourcePolicy"), message, help).given(&source_path),
            );
        }
        for (index, mirror) in entry.mirrors.iter().enumerate() {
            let path = path.key("mirrors").index(index);
            if !is_repository(mirror) {
                document.report(invalid(mirror, &path));
            } else if !repository.is_empty() && !mirror.ends_with(&format!("/{repository}")) {
                let message =
                    "renaming a repository in a mirror is not supported: containerd can only put a prefix before it";
                let help = format!("mirror it at a path that ends with `/{repository}`");
                document.report(Finding::error(Code::Unsupported, &path, message, help).given(&source_path));
            }
        }
    }
}
