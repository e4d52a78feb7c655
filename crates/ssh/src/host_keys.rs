//! Shows an unknown host key to the user, and trusts it only after approval.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use seatrial_base::{ExitCode, Failure, files, process};
use seatrial_node::Prompt;
use ssh_key::{HashAlg, PublicKey};

use crate::destination::{Destination, path_option};

pub(crate) fn is_unknown(stderr: &str) -> bool {
    stderr.contains("host key is known for")
}

pub(crate) async fn approve(destination: &Destination, prompt: Arc<dyn Prompt>) -> Result<()> {
    // `ssh` itself fetches the key, so that jump hosts and aliases work. It offers no credentials, so it cannot log in.
    let scratch = tempfile::NamedTempFile::new()?;
    let file = path_option("UserKnownHostsFile", scratch.path());
    let options = [
        "StrictHostKeyChecking=accept-new",
        &file,
        "PreferredAuthentications=none",
        "ControlPath=none",
        "SessionType=none",
    ];
    let mut ssh = destination.ssh(process::command("ssh"), &options);
    // The timeout is needed because a server without authentication would keep the connection open.
    let _ = tokio::time::timeout(std::time::Duration::from_secs(15), process::output(&mut ssh, &[])).await;
    let line = std::fs::read_to_string(scratch.path())?;
    let address = &destination.login.address;
    let key = line.lines().next().and_then(|line| PublicKey::from_openssh(line.split_once(' ')?.1).ok());
    let key = key.with_context(|| format!("cannot fetch the SSH host key of {address}"))?;
    let shown = format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256));

    let known_hosts = match &destination.settings.known_hosts_file {
        Some(file) => file.clone(),
        None => default_file(destination).await?,
    };
    let question = format!("The host key of {address} is {shown}. Trust it, and add it to {}?", known_hosts.display());
    if tokio::task::spawn_blocking(move || prompt.confirm(&question)).await? != Some(true) {
        let failure =
            Failure::new(ExitCode::Infrastructure, format!("the SSH host key of {address} is unknown: {shown}"));
        return Err(failure
            .help(format!("add it to {}, or run seatrial on a terminal to approve it", known_hosts.display()))
            .into());
    }
    known_hosts.parent().map(|folder| files::make_folder(folder, 0o700)).transpose()?;
    let is_open_ended = files::read(&known_hosts)?.is_some_and(|old| old.last().is_some_and(|&last| last != b'\n'));
    let mut file = std::fs::File::options().create(true).append(true).open(&known_hosts)?;
    Ok(file.write_all(format!("{}{line}", if is_open_ended { "\n" } else { "" }).as_bytes())?)
}

/// Returns the `known_hosts` file that the user's SSH configuration names.
async fn default_file(destination: &Destination) -> Result<PathBuf> {
    let mut ssh = process::command("ssh");
    ssh.arg("-G");
    let settings = process::run(&mut destination.ssh(ssh, &[])).await?;
    let first = settings.lines().find_map(|line| line.strip_prefix("userknownhostsfile ")?.split(' ').next());
    Ok(seatrial_config::resolve_path("".as_ref(), first.context("ssh names no file for host keys")?))
}
