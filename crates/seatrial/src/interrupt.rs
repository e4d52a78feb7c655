//! SIGINT and SIGTERM end a command at once, whatever it is doing.
//!
//! A command's progress is recorded at every moment, so its future can simply be dropped.

use std::io::IsTerminal;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use seatrial_base::{ExitCode, Failure};
use tokio::signal::unix::{SignalKind, signal};

use crate::display::Display;

/// The time that a command gets to remove its temporary files. A command blocked in a system call never starts to.
const GRACE: Duration = Duration::from_millis(500);
const BRIEFLY: Duration = Duration::from_millis(100);

pub async fn until_interrupted<T>(work: impl Future<Output = Result<T>>, display: Arc<Display>) -> Result<T> {
    let mut interrupted = watch(display)?;
    tokio::select! {
        biased;
        _ = &mut interrupted => {}
        outcome = work => {
            // Ctrl-C at a prompt fails the prompt, just before the signal is noticed.
            let may_be_ctrl_c = outcome.is_err() && std::io::stderr().is_terminal();
            if !may_be_ctrl_c || tokio::time::timeout(BRIEFLY, interrupted).await.is_err() {
                return outcome;
            }
        }
    }
    Err(failure().into())
}

fn failure() -> Failure {
    Failure::new(ExitCode::Interrupted, "interrupted").help("run the same command to go on from here")
}

/// Waits for a signal on a thread of its own, which ends the process if the command does not.
fn watch(display: Arc<Display>) -> Result<tokio::sync::oneshot::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let terminal = TerminalModes::save();
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        // The command may have ended already, and be blocked on its last message.
        let _ = sender.send(());
        thread::sleep(GRACE);
        // The message is printed on another thread, since a write to standard error may block.
        thread::spawn(move || {
            if let Some(terminal) = terminal {
                terminal.restore();
            }
            display.fail(&failure());
        });
        thread::sleep(BRIEFLY);
        std::process::exit(ExitCode::Interrupted as i32);
    });
    Ok(receiver)
}

/// The saved terminal modes. An interrupted prompt leaves the terminal in raw mode, with its cursor hidden.
struct TerminalModes(libc::termios);

impl TerminalModes {
    fn save() -> Option<Self> {
        let mut modes = MaybeUninit::uninit();
        // SAFETY: the pointer is to a `termios`, which the call fills if it succeeds.
        unsafe { (libc::tcgetattr(libc::STDERR_FILENO, modes.as_mut_ptr()) == 0).then(|| Self(modes.assume_init())) }
    }

    fn restore(&self) {
        // SAFETY: the one pointer is to a `termios` that outlives the call.
        unsafe {
            // A background job would be stopped for changing the terminal's modes.
            if libc::tcgetpgrp(libc::STDERR_FILENO) == libc::getpgrp() {
                libc::tcsetattr(libc::STDERR_FILENO, libc::TCSANOW, &raw const self.0);
            }
        }
        let _ = console::Term::stderr().show_cursor();
    }
}
