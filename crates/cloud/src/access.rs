//! SSH access to an instance. It uses the cluster's own key and the bastion, and accepts only known host keys.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::future::BoxFuture;
use seatrial_base::retry::Retry;
use seatrial_base::{ExitCode, Failure};
use seatrial_node::{Host, Power, Prompt, Session};
use seatrial_render::Facts;
use seatrial_spec::{Login, SshSettings};
use seatrial_ssh::Connection;
use tokio::sync::OnceCell;

use crate::listing::{LazyListing, bastion_name};
use crate::{Instance, Purpose, SshKeys, State, locked};

/// sshd may take this long to accept a login after the cloud reports the instance as running.
const BOOT_TIMEOUT: Duration = Duration::from_secs(420);

/// Keeps one tunnel for each instance.
pub(crate) struct Tunnels {
    listing: Arc<LazyListing>,
    prompt: Arc<dyn Prompt>,
    /// A new cluster has no keys here until its first instance is launched.
    keys: Arc<OnceLock<SshKeys>>,
    by_instance: Mutex<HashMap<String, Arc<SshTunnel>>>,
    /// The instances that this command has started, and has not waited for.
    booting: Mutex<HashSet<String>>,
}

pub(crate) struct SshTunnel {
    name: String,
    listing: Arc<LazyListing>,
    prompt: Arc<dyn Prompt>,
    keys: Arc<OnceLock<SshKeys>>,
    bastion: Option<Arc<SshTunnel>>,
    opened: OnceCell<Opened>,
}

struct Opened {
    connection: Arc<Connection>,
    /// The private key and `known_hosts` are unnamed files, so a killed process cannot leave the key behind.
    _files: [File; 2],
}

impl Tunnels {
    pub fn new(listing: Arc<LazyListing>, keys: Option<SshKeys>, prompt: Arc<dyn Prompt>) -> Self {
        let keys = Arc::new(keys.map_or_else(OnceLock::new, OnceLock::from));
        Self { listing, prompt, keys, by_instance: Mutex::default(), booting: Mutex::default() }
    }

    pub fn to(&self, name: &str) -> Arc<SshTunnel> {
        let bastion = bastion_name(self.listing.cloud()).filter(|bastion| bastion != name);
        let tunnel = SshTunnel {
            name: name.into(),
            listing: self.listing.clone(),
            prompt: self.prompt.clone(),
            keys: self.keys.clone(),
            bastion: bastion.map(|bastion| self.to(&bastion)),
            opened: OnceCell::new(),
        };
        locked(&self.by_instance).entry(name.into()).or_insert(Arc::new(tunnel)).clone()
    }

    /// Marks the instance as booting, and drops the connections that its start has broken.
    pub fn note_start(&self, instance: &Instance, keys: &SshKeys) {
        self.keys.get_or_init(|| keys.clone());
        let is_bastion = instance.tags.purpose == Purpose::Bastion;
        locked(&self.by_instance).retain(|name, _| *name != instance.name && !is_bastion);
        locked(&self.booting).insert(instance.name.clone());
    }

    pub fn take_booting(&self) -> HashSet<String> {
        std::mem::take(&mut *locked(&self.booting))
    }
}

fn unnamed_file(content: &str) -> Result<(File, PathBuf)> {
    let mut file = tempfile::tempfile()?;
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    file.write_all(content.as_bytes())?;
    let path = seatrial_base::files::path_of(&file);
    Ok((file, path))
}

impl SshTunnel {
    pub fn is_open(&self) -> bool {
        self.opened.initialized()
    }

    fn connection(&self) -> BoxFuture<'_, Result<Arc<Connection>>> {
        Box::pin(async { Ok(self.opened.get_or_try_init(|| self.connect()).await?.connection.clone()) })
    }

    pub async fn wait_for_boot(&self) -> Result<()> {
        Retry::slow_polling(BOOT_TIMEOUT).run(|| self.connection()).await.map(drop)
    }

    async fn connect(&self) -> Result<Opened> {
        let listing = self.listing.get().await?;
        let keys = self.keys.get().context("the instances' SSH key is in the folder `state`, which is missing")?;
        let instance = listing.instance(&self.name).with_context(|| format!("there is no instance {}", self.name))?;
        let address =
            if instance.tags.purpose == Purpose::Bastion { instance.public_address } else { instance.address };
        let address = address.with_context(|| format!("{} has no address yet", self.name))?.to_string();
        let host_keys = listing.provider.host_keys(&instance, keys).await?;
        ensure!(!host_keys.is_empty(), "{} has not told the cloud its SSH host keys", self.name);
        let through = match &self.bastion {
            Some(bastion) => Some(bastion.connection().await.context("the bastion")?),
            None => None,
        };
        let (key, key_path) = unnamed_file(&keys.login()?.private)?;
        let (known, known_path) =
            unnamed_file(&host_keys.iter().map(|key| format!("{address} {key}\n")).collect::<String>())?;
        let settings =
            SshSettings { private_key_file: Some(key_path), known_hosts_file: Some(known_path), api_address: None };
        let login = Login { address, port: None, user: Some(self.listing.login_user().into()) };
        let connection =
            Arc::new(Connection::new(login, Arc::new(settings), self.prompt.clone()).without_user_config(through));
        let help = match self.listing.cloud().is_public {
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

    async fn power(&self) -> Result<Power> {
        Ok(match self.listing.get().await?.instance(&self.name).map(|instance| instance.state) {
            Some(State::Running) => Power::Running,
            Some(State::Starting | State::Stopped) => Power::Stopped,
            Some(State::Gone) | None => Power::Absent,
        })
    }

    fn likely_facts(&self) -> Facts {
        let resolv_conf = Some("/run/systemd/resolve/resolv.conf".into());
        Facts { login_user: self.listing.login_user().into(), resolv_conf, ..Facts::default() }
    }

    fn may_have_volume_folders(&self) -> bool {
        self.listing.cloud().has_node_volumes
    }
}
