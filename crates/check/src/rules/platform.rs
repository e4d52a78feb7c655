//! Checks the choice of platform, the cluster's name and its Kubernetes version.

use std::io::Read;

use seatrial_base::{Arch, Version, one_of};
use seatrial_config::model::{ArtifactSource, CloudKind, PlatformKind, Publish};
use seatrial_config::syntax::{DNS_LABEL_RULE, is_dns_label, is_dns_name, is_web_url};
use seatrial_config::{Code, Document, Finding, Path, resolve_path};
use seatrial_spec::versions::NEWEST_PACKAGE;

use crate::Input;

const OLDEST: Version = Version::new(1, 31, 0);
const NEWEST_UPSTREAM: Version = Version::new(1, 37, u32::MAX);

/// These fields apply only to a cluster that seatrial builds itself.
const NODE_FIELDS: &[&str] = &[
    "baseDomain",
    "controlPlane",
    "compute",
    "networking",
    "kubernetes",
    "sshKey",
    "pullSecret",
    "proxy",
    "additionalTrustBundle",
    "imageDigestSources",
];

pub(super) fn check(input: &Input, document: &mut Document) {
    choice(input, document);
    names(input, document);
    release(input, document);
    if input.certificate_validity().is_none() {
        let (message, help) = ("this is no time from a minute to five years", "write it as in `90d` or `12h`");
        document.report(Finding::error(Code::InvalidValue, &Path::of("kubernetes.certificateValidity"), message, help));
    }
    artifacts(input, document);
}

fn choice(input: &Input, document: &mut Document) {
    let path = Path::of("platform");
    match input.config.platform.kinds()[..] {
        [] => {
            let clouds: Vec<_> = CloudKind::ALL.iter().map(|cloud| cloud.name()).collect();
            let help =
                format!("set one of `local`, `ssh`, `{}` and `existing`, as in `local: {{}}`", clouds.join("`, `"));
            document.report(Finding::error(Code::MissingField, &path, "no platform is set", help).given(&path));
        }
        [_] => {}
        [first, second, ..] => {
            let message = format!("`{first}` and `{second}` are both set, but a cluster has exactly one platform");
            document.report(Finding::error(Code::Conflict, &path.key(second.name()), message, "keep one").at_key());
        }
    }
    let Some(platform) = input.platform() else { return };
    let no_effect = |path: &Path, help: &str| {
        let message = format!("`{}` has no effect on the `{platform}` platform", path.last_key());
        Finding::error(Code::NoEffect, path, message, help).at_key()
    };
    if let Some(existing) = &input.config.platform.existing {
        for path in
            NODE_FIELDS.iter().map(|field| Path::of(field)).filter(|path| document.has(path)).collect::<Vec<_>>()
        {
            document.report(no_effect(&path, "remove it: on someone else's cluster seatrial only installs add-ons"));
        }
        super::files::read(input, &existing.kubeconfig, &path.keys("existing.kubeconfig"), document);
    }
    if input.config.publish == Publish::Internal && platform.cloud().is_none() {
        document.report(no_effect(&Path::of("publish"), "remove it: only a cloud's API can have a public address"));
    }
    if input.config.artifacts.agent.is_some() && matches!(platform, PlatformKind::Local | PlatformKind::Existing) {
        document.report(no_effect(&Path::of("artifacts.agent"), "remove it: it is for hosts of another architecture"));
    }
    for pool in input.pools() {
        for other in PlatformKind::all().filter(|other| ![platform, PlatformKind::Existing].contains(other)) {
            let path = pool.path.key("platform").key(other.name());
            if document.has(&path) {
                document.report(no_effect(&path, &format!("remove it, or write the pool's settings for `{platform}`")));
            }
        }
        if platform == PlatformKind::Local
            && pool.pool.architecture.is_some_and(|arch| Arch::from(arch) != Arch::NATIVE)
        {
            let message = format!("local machines have this computer's architecture, {}", Arch::NATIVE);
            document.report(Finding::error(Code::InvalidValue, &pool.path.key("architecture"), message, "remove it"));
        }
    }
}

fn names(input: &Input, document: &mut Document) {
    let (name, name_path) = (&input.config.metadata.name, Path::of("metadata.name"));
    if !is_dns_label(name) {
        let message = format!("`{name}` is not a valid cluster name");
        document.report(Finding::error(Code::InvalidName, &name_path, message, DNS_LABEL_RULE));
    }
    if let Some(domain) = &input.config.base_domain {
        let path = Path::of("baseDomain");
        let help = "write a lower-case DNS name with no final dot, such as example.com";
        if !is_dns_name(domain) {
            document.report(Finding::error(Code::InvalidName, &path, format!("`{domain}` is not a DNS name"), help));
        } else if !is_dns_name(&format!("api.{name}.{domain}")) {
            let message = "the API's name, api.NAME.DOMAIN, is longer than 253 characters";
            document.report(Finding::error(Code::InvalidName, &path, message, "shorten it").given(&name_path));
        }
    }
}

fn release(input: &Input, document: &mut Document) {
    let (version, source) = (input.version(), input.source());
    let (newest, range) = match source {
        ArtifactSource::Packages => {
            (NEWEST_PACKAGE, format!("{OLDEST} to {NEWEST_PACKAGE}; `upstream` has later ones"))
        }
        ArtifactSource::Upstream => (NEWEST_UPSTREAM, format!("{OLDEST} to 1.{}", NEWEST_UPSTREAM.minor)),
    };
    if !(OLDEST..=newest).contains(&version) {
        let message = format!("Kubernetes {version} is not supported with the `{source}` source");
        let finding =
            Finding::error(Code::Unsupported, &Path::of("kubernetes.version"), message, format!("choose from {range}"));
        document.report(finding.given(&Path::of("artifacts.source")));
    }
}

fn artifacts(input: &Input, document: &mut Document) {
    let (artifacts, path) = (&input.config.artifacts, Path::of("artifacts"));
    if artifacts.mirror.as_ref().is_some_and(|mirror| !is_web_url(mirror)) {
        let help = "write it as in https://mirror.example.com/cache";
        document.report(Finding::error(Code::InvalidValue, &path.key("mirror"), "the mirror is not an HTTP URL", help));
    }
    let bundle = artifacts.bundle.as_ref().filter(|_| !input.options.makes_bundle);
    for (key, file) in [("bundle", bundle), ("agent", artifacts.agent.as_ref())] {
        let Some(file) = file else { continue };
        let mut header = Vec::new();
        let opened = std::fs::File::open(resolve_path(&input.folder, file));
        if let Err(error) = opened.and_then(|opened| opened.take(20).read_to_end(&mut header)) {
            document.report(super::files::unreadable(file, &path.key(key), &error));
        } else if key == "agent" && Arch::of_program(&header).is_none() {
            let message = format!("`{file}` is not a Linux program for {}", one_of([Arch::Amd64, Arch::Arm64]));
            document.report(Finding::error(Code::InvalidValue, &path.key(key), message, "name a seatrial binary"));
        }
    }
}
