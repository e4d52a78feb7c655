//! Running other programs.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// The path of the running binary. It stays valid after the binary's file is replaced.
pub const SELF: &str = "/proc/self/exe";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Builds a command that is killed when it is dropped or this process dies. It has its own process group, so Ctrl-C
/// reaches only this process.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.kill_on_drop(true).stdin(Stdio::null()).process_group(0);
    die_with_parent(&mut command);
    command
}

pub fn die_with_parent(command: &mut Command) {
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// Where a program is installed. The `sbin` folders count, though they are not on every user's `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    folders.map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// Runs the command to completion, with `input` on standard input unless that is empty.
pub async fn output(command: &mut Command, input: &[u8]) -> Result<Output> {
    let program = command.as_std().get_program().display().to_string();
    if !input.is_empty() {
        command.stdin(Stdio::piped());
    }
    tracing::trace!("running {program}");
    let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {program}"))?;
    let stdin = child.stdin.take();
    let feed = async {
        let Some(mut stdin) = stdin else { return Ok(()) };
        // A program that stops reading says why in its own output.
        stdin.write_all(input).await.or_else(|e| if e.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(e) })
    };
    Ok(tokio::try_join!(feed, child.wait_with_output())?.1)
}

/// Returns the program's standard output. If the program fails, the error is what it wrote to standard error.
pub async fn run_with(command: &mut Command, input: &[u8]) -> Result<String> {
    let output = output(command, input).await?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    match String::from_utf8_lossy(&output.stderr).trim() {
        "" => bail!("{} ended with {}", command.as_std().get_program().display(), output.status),
        complaint => bail!("{complaint}"),
    }
}

pub async fn run(command: &mut Command) -> Result<String> {
    run_with(command, &[]).await
}

pub async fn call(program: &str, args: &[&str]) -> Result<String> {
    run(command(program).args(args)).await
}
