//! The `ssh` platform's hosts and login.

use std::collections::HashMap;

use seatrial_config::syntax::{is_authority, is_node_name};
use seatrial_config::{Code, Document, Finding, Path};

use crate::Input;

pub(super) fn check(input: &Input, document: &mut Document) {
    let Some(ssh) = input.config.platform.ssh.as_ref().filter(|_| input.platform().is_some()) else { return };
    let path = Path::of("platform.ssh");
    user(ssh.user.as_deref(), &path, document);
    if let Some(address) = ssh.api_address.as_ref().filter(|address| !is_authority(address)) {
        let help = "write a lower-case name or an IPv4 address, with no scheme, as in k8s.example.com:6443";
        let message = format!("`{address}` is not a host with an optional port");
        document.report(Finding::error(Code::InvalidValue, &path.key("apiAddress"), message, help));
    }
    if let Some(file) = &ssh.private_key_file
        && let Some((bytes, _)) = super::files::read(input, file, &path.key("privateKeyFile"), document)
    {
        // OpenSSH also takes a public key here, to pick that key from its agent.
        let text = String::from_utf8_lossy(&bytes);
        if !text.contains("PRIVATE KEY-----") && ssh_key::PublicKey::from_openssh(text.trim()).is_err() {
            let help = "name a key that `ssh -i` takes";
            document.report(Finding::error(
                Code::InvalidValue,
                &path.key("privateKeyFile"),
                format!("`{file}` holds no key"),
                help,
            ));
        }
    }

    let (mut addresses, mut names) = (HashMap::new(), HashMap::new());
    for pool in input.pools() {
        let (count, list) = (input.size(&pool), pool.path.keys("platform.ssh.hosts"));
        if count == 0 && (pool.is_control_plane || !document.has(&list)) {
            let help = "list them under the pool, as in `platform: {ssh: {hosts: [{address: 192.0.2.11}]}}`";
            let finding =
                Finding::error(Code::MissingField, &list, format!("the pool `{}` has no hosts", pool.name()), help);
            document.report(finding.given(&pool.path.key("platform")));
        }
        if let Some(replicas) = pool.pool.replicas.filter(|replicas| *replicas as usize != count) {
            let message =
                format!("`replicas` is {replicas}, but the pool lists {}", seatrial_base::count(count, "host"));
            let help = "remove `replicas`: on `ssh` the hosts decide";
            document.report(Finding::error(Code::Conflict, &pool.path.key("replicas"), message, help).given(&list));
        }
        for (path, host) in pool.hosts() {
            let (address, name) = (path.key("address"), path.key("name"));
            user(host.user.as_deref(), &path, document);
            if host.address.parse::<std::net::Ipv6Addr>().is_ok() {
                document.report(Finding::error(Code::Unsupported, &address, "IPv6 is not supported yet", "use IPv4"));
            } else if !is_plain_word(&host.address) {
                let help = "write only the name or address; `user` and `port` are fields of their own";
                document.report(Finding::error(
                    Code::InvalidValue,
                    &address,
                    format!("`{}` is not a host", host.address),
                    help,
                ));
            } else if let Some(first) =
                addresses.insert((host.address.to_lowercase(), host.port.unwrap_or(22)), address.clone())
            {
                let message = format!("the host {} is listed twice", host.address);
                document.report(
                    Finding::error(Code::Conflict, &address, message, "a host is one node of one pool").given(&first),
                );
            }
            let Some(given) = &host.name else { continue };
            if !is_node_name(given) {
                let help = "use at most 63 lower-case letters, digits, dots and hyphens";
                document.report(Finding::error(
                    Code::InvalidName,
                    &name,
                    format!("`{given}` is not a valid node name"),
                    help,
                ));
            } else if let Some(first) = names.insert(given, name.clone()) {
                let message = format!("two hosts are named `{given}`");
                document.report(Finding::error(Code::Conflict, &name, message, "rename one").given(&first));
            }
        }
    }
}

fn user(user: Option<&str>, parent: &Path, document: &mut Document) {
    if let Some(user) = user.filter(|user| !is_plain_word(&user.replace('@', ""))) {
        let help = "use letters, digits, dots, underscores and hyphens";
        document.report(Finding::error(
            Code::InvalidValue,
            &parent.key("user"),
            format!("`{user}` is not a user name"),
            help,
        ));
    }
}

/// Whether `text` is free of anything that `ssh` or a `ProxyCommand` could read as an option or as shell syntax.
fn is_plain_word(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
