//! The command line: arguments and display only.

mod args;
mod check;
mod commands;
mod display;
mod interrupt;
mod life_cycle;
mod plan_view;
mod starter;
mod status;
mod timings;

use std::process::ExitCode as ProcessExit;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use seatrial_base::{ExitCode, Failure};
use seatrial_cluster::{Context, Folder};

use crate::args::{Args, Command};
use crate::display::Display;

fn main() -> ProcessExit {
    keep_to_built_in_resolvers();
    let args = Args::parse();
    let display = Arc::new(Display::new(args.log_level));
    let outcome = match args.command {
        // These commands enter namespaces, which only a single-threaded process can do.
        Command::Local(command) => seatrial_local::run(command).map(|()| ProcessExit::SUCCESS),
        Command::TrialSandbox { programs } => seatrial_trial::sandbox::hold(&programs).map(|()| ProcessExit::SUCCESS),
        Command::Agent(command) => {
            on_runtime(seatrial_agent::run(command, &seatrial_machines::Controllers::default()), 1)
                .map(|()| ProcessExit::SUCCESS)
        }
        Command::Join => on_runtime(seatrial_machines::join(), 1).map(|()| ProcessExit::SUCCESS),
        Command::User(command) => {
            let (source, secrets) = (args.artifacts.map(Into::into), display.secrets.clone());
            let context = Context { progress: display.clone(), prompt: display.clone(), source, secrets };
            let folder = Folder(args.dir);
            on_runtime(interrupt::until_interrupted(commands::run(command, &folder, &context), display.clone()), 2)
        }
    };
    if args.timings {
        display::eprint(&timings::critical_path(&display.finished()));
    }
    outcome.unwrap_or_else(|error| {
        let failure = Failure::from_error(error, ExitCode::Other);
        display.fail(&failure);
        ProcessExit::from(failure.exit_code as u8)
    })
}

fn on_runtime<T>(work: impl Future<Output = Result<T>>, threads: usize) -> Result<T> {
    let mut builder = if threads == 1 {
        tokio::runtime::Builder::new_current_thread()
    } else {
        tokio::runtime::Builder::new_multi_thread()
    };
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A thread that waits for a lock or for an answer at the prompt must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// A static glibc would load the system's other NSS modules, which expect the shared glibc.
fn keep_to_built_in_resolvers() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are static C strings, and no other thread runs yet.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
