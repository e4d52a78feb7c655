//! SSH to an instance: with the cluster's own key, through the bastion, and only to a host key that is known.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::future::BoxFuture;
use seatrial_base::{ExitCode, Failure};
use seatrial_node::{Host, Power, Session};
use seatrial_spec::{Login, SshSettings};
use seatrial_ssh::Connection;
use tokio::sync::OnceCell;

use crate::{CloudPlatform, State};

/// From `running` until sshd lets seatrial in.
const BOOT: Duration = Duration::from_secs(420);

pub(crate) struct SshTunnel {
    pub platform: Weak<CloudPlatform>,
    pub name: String,
    pub open: OnceCell<Opened>,
}

pub(crate) struct Opened {
    connection: Arc<Connection>,
    /// They have no names, so no kill can leave the key behind.
    _files: [File; 2],
}

fn nameless(content: &str) -> Result<(File, PathBuf)> {
    let mut file = tempfile::tempfile()?;
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    file.write_all(content.as_bytes())?;
    let path = seatrial_base::files::path_of(&file);
    Ok((file, path))
}

impl SshTunnel {
    fn platform(&self) -> Result<Arc<CloudPlatform>> {
        self.platform.upgrade().context("the command has ended")
    }

    fn connection(&self) -> BoxFuture<'_, Result<Arc<Connection>>> {
        Box::pin(async { Ok(self.open.get_or_try_init(|| self.connect()).await?.connection.clone()) })
    }

    /// Waits for an instance that has just been started.
    pub async fn await_boot(&self) -> Result<()> {
        let began = Instant::now();
        loop {
            match self.connection().await {
                Err(_) if began.elapsed() < BOOT => {}
                outcome => return outcome.map(drop),
            }
            tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(200), Duration::from_secs(5))).await;
        }
    }

    async fn connect(&self) -> Result<Opened> {
        let platform = self.platform()?;
        let (keys, bastion) = (platform.keys()?, platform.bastion_name());
        let instance = platform.instance(&self.name).with_context(|| format!("there is no instance {}", self.name))?;
        let address = if bastion.as_ref() == Some(&self.name) { instance.public_address } else { instance.address };
        let address = address.with_context(|| format!("{} has no address yet", self.name))?.to_string();
        let host_keys = platform.provider.host_keys(&instance, &keys).await?;
        ensure!(!host_keys.is_empty(), "{} has not told the cloud its SSH host keys", self.name);
        let through = match bastion.filter(|name| *name != self.name) {
            Some(name) => Some(platform.tunnel(&name).connection().await.context("the bastion")?),
            None => None,
        };
        let (key, key_path) = nameless(&keys.login()?.private)?;
        let (known, known_path) =
            nameless(&host_keys.iter().map(|key| format!("{address} {key}\n")).collect::<String>())?;
        let settings =
            SshSettings { private_key_file: Some(key_path), known_hosts_file: Some(known_path), api_address: None };
        let login = Login { address, port: None, user: Some(platform.provider.login_user().into()) };
        let connection = Arc::new(Connection::new(login, Arc::new(settings), platform.prompt.clone()).fixed(through));
        let help = match platform.provider.cloud().is_public {
            true => {
                "`allowedCIDRs` must hold this computer's public address; `seatrial create infrastructure` applies a change of it"
            }
            false => {
                "with `publish: Internal`, this computer must reach the machines' network from within `allowedCIDRs`"
            }
        };
        connection.socket().await.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure).help(help))?;
        Ok(Opened { connection, _files: [key, known] })
    }
}

#[async_trait]
impl Host for SshTunnel {
    async fn session(&self, words: &[&str], terminal: bool) -> Result<Session> {
        self.connection().await?.session(words, terminal).await
    }

    fn power(&self) -> Result<Power> {
        Ok(match self.platform()?.instance(&self.name).map(|instance| instance.state) {
            Some(State::Running) => Power::Running,
            Some(State::Starting | State::Stopped) => Power::Stopped,
            Some(State::Gone) | None => Power::Absent,
        })
    }
}
