use std::fs::File;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use seatrial_base::process;
use seatrial_render::Facts;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::OwnedSemaphorePermit;

/// Makes every script behave alike, whatever the login's settings.
const PRELUDE: &str =
    "set -eu; umask 022; export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n";

/// Writes a file atomically. Comparing the size detects a truncated transfer.
const WRITE: &str = r#"umask 077; trap 'rm -f "$1.$$"' EXIT
cat >"$1.$$"; [ "$(wc -c <"$1.$$")" = "$2" ]; sync "$1.$$"; mv "$1.$$" "$1""#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Absent,
    Stopped,
    Running,
}

/// A command that is ready to spawn, and the permit that limits how many sessions share the connection.
pub struct Session {
    pub command: Command,
    pub permit: Option<OwnedSemaphorePermit>,
}

/// A way to run programs as root on one machine.
#[async_trait]
pub trait Host: Send + Sync {
    /// `words` reach the machine unchanged. `terminal` allocates an interactive terminal.
    async fn session(&self, words: &[&str], terminal: bool) -> Result<Session>;

    async fn power(&self) -> Result<Power> {
        Ok(Power::Running)
    }

    /// What the machine will probably be like, for a plan that is made before it exists.
    fn likely_facts(&self) -> Facts {
        Facts::default()
    }

    /// Whether the disk may have folders of the default StorageClass. This is used when the machine is unreachable.
    fn may_have_volume_folders(&self) -> bool {
        true
    }

    /// Whether the disk shows signs of PersistentVolumes of any kind. This is used when the API is unreachable.
    async fn may_have_volumes(&self) -> Result<bool> {
        Ok(true)
    }
}

/// Runs fixed scripts on a host. Data goes in as arguments or, if it is secret, on standard input.
#[derive(Clone)]
pub struct Shell(pub Arc<dyn Host>);

impl Shell {
    /// Whether the machine is known not to exist. It is false if the platform cannot tell.
    pub async fn is_absent(&self) -> bool {
        matches!(self.0.power().await, Ok(Power::Absent))
    }

    async fn session(&self, script: &str, args: &[&str]) -> Result<Session> {
        let script = format!("{PRELUDE}{script}");
        self.0.session(&[&["sh", "-c", &script, "sh"], args].concat(), false).await
    }

    pub async fn run(&self, script: &str, args: &[&str]) -> Result<String> {
        self.feed(script, args, &[]).await
    }

    pub async fn feed(&self, script: &str, args: &[&str], input: &[u8]) -> Result<String> {
        let mut session = self.session(script, args).await?;
        process::run_with(&mut session.command, input).await
    }

    pub async fn stream(&self, script: &str, args: &[&str], input: File) -> Result<String> {
        let mut session = self.session(script, args).await?;
        process::run(session.command.stdin(input)).await
    }

    /// Writes the script's standard output to a file.
    pub async fn fetch(&self, script: &str, args: &[&str], output: File) -> Result<()> {
        let mut session = self.session(script, args).await?;
        let ended = session.command.stdout(output).stderr(Stdio::piped()).spawn()?.wait_with_output().await?;
        anyhow::ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr).trim());
        Ok(())
    }

    /// Runs one of the agent's commands.
    pub async fn agent(&self, args: &[&str], input: &[u8]) -> Result<String> {
        // SIGHUP is ignored, so that an installation finishes or rolls back even if the connection drops.
        let script = r#"trap '' HUP; exec "$@""#;
        self.feed(script, &[&[seatrial_render::paths::INSTALLER, "agent"], args].concat(), input).await
    }

    /// Atomically replaces a private file, streaming the content from a file that may be large.
    pub async fn upload(&self, path: &str, content: File) -> Result<()> {
        self.stream(WRITE, &[path, &content.metadata()?.len().to_string()], content).await.map(drop)
    }

    /// Atomically replaces a private file.
    pub async fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        self.feed(WRITE, &[path, &content.len().to_string()], content).await.map(drop)
    }

    /// Takes the host's lock, or returns `None` if another process holds it. The lock is released when the child exits
    /// or its connection closes.
    pub async fn lock(&self) -> Result<Option<Child>> {
        // The wait covers the Machine controller's brief check of the lock, and the closing of the previous command's
        // connection.
        let script = r#"exec 9</run
            flock --wait 10 --conflict-exit-code 75 9 || { [ $? = 75 ] && echo busy; exit; }
            echo held; exec cat"#;
        let mut session = self.session(script, &[]).await?;
        let mut child = session.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut answer = String::new();
        if let Some(output) = &mut child.stdout {
            BufReader::new(output).read_line(&mut answer).await?;
        }
        match answer.trim() {
            "held" => Ok(Some(child)),
            "busy" => Ok(None),
            _ => bail!(
                "cannot take the lock: {}",
                String::from_utf8_lossy(&child.wait_with_output().await?.stderr).trim()
            ),
        }
    }
}
