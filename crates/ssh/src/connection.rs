//! One multiplexed connection to a host. Its master is this process's child, so it never outlives the command.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use crate::destination::{Destination, path_option};
use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::BoxFuture;
use seatrial_base::{ExitCode, Failure, process};
use seatrial_node::{Host, Prompt, Session};
use seatrial_spec::{Login, SshSettings};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, Semaphore};

use crate::host_keys;

/// sshd allows ten sessions on a connection by default, and the cluster's lock takes one.
const SESSIONS: usize = 8;

/// Runs the arguments as root, directly or through sudo. Only the host knows whether the login user is root.
const AS_ROOT: &str = r#"if [ "$(id -u)" = 0 ]; then exec "$@"; else exec sudo -n -- "$@"; fi"#;

pub struct Connection {
    destination: Destination,
    prompt: Arc<dyn Prompt>,
    bastion: Option<Arc<Connection>>,
    master: Mutex<Option<Result<Master, Failure>>>,
    sessions: Arc<Semaphore>,
}

struct Master {
    child: Child,
    folder: TempDir,
}

impl Master {
    fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }
}

impl Connection {
    pub fn new(login: Login, settings: Arc<SshSettings>, prompt: Arc<dyn Prompt>) -> Self {
        let destination = Destination { login, settings, uses_user_config: true };
        Self {
            destination,
            prompt,
            bastion: None,
            master: Mutex::default(),
            sessions: Arc::new(Semaphore::new(SESSIONS)),
        }
    }

    /// Ignores the user's SSH configuration and never prompts for an unknown host key, for seatrial's own machines.
    #[must_use]
    pub fn without_user_config(self, bastion: Option<Arc<Self>>) -> Self {
        Self { destination: Destination { uses_user_config: false, ..self.destination }, bastion, ..self }
    }

    /// Returns the master's socket. A broken connection is reopened, but an unreachable host is not retried.
    pub fn socket(&self) -> BoxFuture<'_, Result<PathBuf>> {
        Box::pin(self.open_socket())
    }

    async fn open_socket(&self) -> Result<PathBuf> {
        let mut slot = self.master.lock().await;
        if let Some(Ok(master)) = &mut *slot
            && master.child.try_wait()?.is_some()
        {
            *slot = None;
        }
        let master = match &mut *slot {
            Some(master) => master,
            None => {
                slot.insert(self.open().await.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure)))
            }
        };
        Ok(master.as_ref().map_err(Clone::clone)?.socket())
    }

    async fn open(&self) -> Result<Master> {
        let stderr = match self.start_master().await? {
            Ok(master) => return Ok(master),
            Err(stderr) if host_keys::is_unknown(&stderr) && self.destination.uses_user_config => {
                host_keys::approve(&self.destination, self.prompt.clone()).await?;
                match self.start_master().await? {
                    Ok(master) => return Ok(master),
                    Err(stderr) => stderr,
                }
            }
            Err(stderr) => stderr,
        };
        let address = &self.destination.login.address;
        let failure = |message: String| Failure::new(ExitCode::Infrastructure, message);
        Err(if stderr.contains("HAS CHANGED") || stderr.contains("has changed") {
            failure(format!("the SSH host key of {address} has changed")).help(
                "someone may be posing as the host; if it was reinstalled, remove the old key with `ssh-keygen -R`",
            )
        } else {
            failure(format!("cannot log in to {address}: {}", stderr.lines().last().unwrap_or("ssh ended").trim()))
                .help("check that `ssh` reaches it with this user, port and key, and asks for no password")
        }
        .into())
    }

    /// Returns the master, or the error output of `ssh` if it exited.
    async fn start_master(&self) -> Result<Result<Master, String>> {
        let folder = tempfile::Builder::new().prefix("seatrial-ssh-").tempdir()?;
        let (socket, log) = (folder.path().join("socket"), folder.path().join("log"));
        let (control, mut jump) = (path_option("ControlPath", &socket), None);
        if let Some(bastion) = &self.bastion {
            let socket = bastion.socket().await?.display().to_string().replace('%', "%%%%");
            // If the bastion's master is gone, `ProxyCommand=false` keeps ssh from opening a connection of its own.
            jump = Some(format!(
                "ProxyCommand=ssh -F none -o ProxyCommand=false -S {} -W %h:%p bastion",
                shell_words::quote(&socket)
            ));
        }
        let options: Vec<_> =
            ["ControlMaster=yes", "SessionType=none", &control].into_iter().chain(jump.as_deref()).collect();
        let mut ssh = self.destination.ssh(process::command("ssh"), &options);
        let spawned = ssh.stdout(Stdio::null()).stderr(std::fs::File::create(&log)?).spawn();
        let mut child = spawned.context("cannot run ssh; install OpenSSH's client")?;
        while !socket.exists() {
            if child.try_wait()?.is_some() {
                return Ok(Err(String::from_utf8_lossy(&std::fs::read(log)?).into()));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(Ok(Master { child, folder }))
    }
}

#[async_trait]
impl Host for Connection {
    async fn session(&self, words: &[&str], terminal: bool) -> Result<Session> {
        let socket = path_option("ControlPath", &self.socket().await?);
        let permit = Some(self.sessions.clone().acquire_owned().await?);
        let (base, tty) =
            if terminal { (Command::new("ssh"), "RequestTTY=yes") } else { (process::command("ssh"), "RequestTTY=no") };
        let mut command = self.destination.ssh(base, &["ControlMaster=no", &socket, tty]);
        command.arg(shell_words::join([&["sh", "-c", AS_ROOT, "sh"], words].concat()));
        Ok(Session { command, permit })
    }
}
