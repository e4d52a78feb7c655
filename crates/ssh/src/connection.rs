//! One multiplexed connection to a host. Its master is this process's child, so it never outlives the command.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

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

/// Runs the rest as root. Which of the two applies is only known on the host.
const AS_ROOT: &str = r#"if [ "$(id -u)" = 0 ]; then exec "$@"; else exec sudo -n -- "$@"; fi"#;

pub struct Connection {
    pub(crate) login: Login,
    pub(crate) settings: Arc<SshSettings>,
    pub(crate) prompt: Arc<dyn Prompt>,
    route: Route,
    master: Mutex<Option<Result<Master, Failure>>>,
    sessions: Arc<Semaphore>,
}

#[derive(Default)]
enum Route {
    /// As the user's own configuration says, with the user's word on a new host key.
    #[default]
    Users,
    /// By the settings alone, through another connection if there is one.
    Fixed(Option<Arc<Connection>>),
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
        let (route, master) = Default::default();
        Self { login, settings, prompt, route, master, sessions: Arc::new(Semaphore::new(SESSIONS)) }
    }

    /// For a machine of seatrial's own: the user's SSH configuration has no say, and no unknown key is asked about.
    #[must_use]
    pub fn fixed(self, bastion: Option<Arc<Self>>) -> Self {
        Self { route: Route::Fixed(bastion), ..self }
    }

    /// `ssh` up to the host. The first value of an option counts, so `options` beat ours, and ours the user's files.
    pub(crate) fn ssh(&self, mut command: Command, options: &[&str]) -> Command {
        let ours = [
            "BatchMode=yes",
            "StrictHostKeyChecking=yes",
            "UpdateHostKeys=no",
            "ConnectTimeout=10",
            "ServerAliveInterval=5",
            "ControlPersist=no",
            "ClearAllForwardings=yes",
            "ForwardAgent=no",
            "RemoteCommand=none",
            "RequestTTY=no",
            "LogLevel=ERROR",
        ];
        command.args(options.iter().chain(&ours).flat_map(|option| ["-o", option]));
        if matches!(self.route, Route::Fixed(_)) {
            command.args(["-F", "none", "-o", "GlobalKnownHostsFile=none", "-o", "IdentityAgent=none"]);
        }
        if let Some(file) = &self.settings.known_hosts_file {
            command.args(["-o", &path_option("UserKnownHostsFile", file)]);
        }
        if let Some(file) = &self.settings.private_key_file {
            command.args(["-o", "IdentitiesOnly=yes", "-o", &path_option("IdentityFile", file)]);
        }
        command.args(self.login.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.args(self.login.user.iter().flat_map(|user| ["-l", user]));
        command.args(["--", &self.login.address]);
        command
    }

    /// A host that could not be reached is not tried again in this run; a connection that broke is.
    pub fn socket(&self) -> BoxFuture<'_, Result<PathBuf>> {
        Box::pin(self.living_socket())
    }

    async fn living_socket(&self) -> Result<PathBuf> {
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
        let complaint = match self.start_master().await? {
            Ok(master) => return Ok(master),
            Err(complaint) if host_keys::is_unknown(&complaint) && matches!(self.route, Route::Users) => {
                host_keys::approve(self).await?;
                match self.start_master().await? {
                    Ok(master) => return Ok(master),
                    Err(complaint) => complaint,
                }
            }
            Err(complaint) => complaint,
        };
        let address = &self.login.address;
        let failure = |message: String| Failure::new(ExitCode::Infrastructure, message);
        Err(if complaint.contains("HAS CHANGED") || complaint.contains("has changed") {
            failure(format!("the SSH host key of {address} has changed")).help(
                "someone may be posing as the host; if it was reinstalled, remove the old key with `ssh-keygen -R`",
            )
        } else {
            failure(format!("cannot log in to {address}: {}", complaint.lines().last().unwrap_or("ssh ended").trim()))
                .help("check that `ssh` reaches it with this user, port and key, and asks for no password")
        }
        .into())
    }

    /// The master, or what `ssh` said instead.
    async fn start_master(&self) -> Result<Result<Master, String>> {
        let folder = tempfile::Builder::new().prefix("seatrial-ssh-").tempdir()?;
        let (socket, log) = (folder.path().join("socket"), folder.path().join("log"));
        let (control, mut jump) = (path_option("ControlPath", &socket), None);
        if let Route::Fixed(Some(bastion)) = &self.route {
            let socket = bastion.socket().await?.display().to_string().replace('%', "%%%%");
            // Should that master be gone, `false` keeps ssh from dialling anything by itself.
            jump = Some(format!(
                "ProxyCommand=ssh -F none -o ProxyCommand=false -S {} -W %h:%p bastion",
                shell_words::quote(&socket)
            ));
        }
        let options: Vec<_> =
            ["ControlMaster=yes", "SessionType=none", &control].into_iter().chain(jump.as_deref()).collect();
        let mut ssh = self.ssh(process::command("ssh"), &options);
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

/// OpenSSH splits an option's value at blanks, and expands `%` in a path.
pub(crate) fn path_option(name: &str, path: &std::path::Path) -> String {
    format!("{name}=\"{}\"", path.display().to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

#[async_trait]
impl Host for Connection {
    async fn session(&self, words: &[&str], terminal: bool) -> Result<Session> {
        let socket = path_option("ControlPath", &self.socket().await?);
        let permit = Some(self.sessions.clone().acquire_owned().await?);
        let (base, tty) =
            if terminal { (Command::new("ssh"), "RequestTTY=yes") } else { (process::command("ssh"), "RequestTTY=no") };
        let mut command = self.ssh(base, &["ControlMaster=no", &socket, tty]);
        command.arg(shell_words::join([&["sh", "-c", AS_ROOT, "sh"], words].concat()));
        Ok(Session { command, permit })
    }
}
