//! A simulated cloud in the test's own network namespace.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use seatrial_simulator::{Cloud, Fault, Options, Request, Simulator};

use super::schedule::Turn;
use super::{BINARY, Outcome, Project, assert_same_lines, certificates, eventually, isolate};

/// One control plane and one worker, whose volumes need no driver from a registry.
pub const SMALL: &str = "controlPlane: {replicas: 1}\ncompute: [{name: worker, replicas: 1}]\nstorage: {defaultClass: {provisioner: local}}\n";
pub const MACHINES: &str = "-n openshift-machine-api";

pub struct Rig<C: Cloud> {
    simulator: Simulator<C>,
    _turn: Option<Turn>,
}

/// Small pages, and instances that are only entries in a list.
pub fn unbooted() -> Options {
    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).join("python");
    Options { delay: Duration::from_millis(10), page: 4, boots_with: None, has_vpn: false, python }
}

pub fn booted() -> Options {
    Options { boots_with: Some(BINARY.into()), ..unbooted() }
}

impl<C: Cloud> Deref for Rig<C> {
    type Target = Simulator<C>;

    fn deref(&self) -> &Simulator<C> {
        &self.simulator
    }
}

impl<C: Cloud> Rig<C> {
    pub fn new(start: fn(&Options) -> Simulator<C>, options: &Options) -> Self {
        Self::in_turn(start, options, Some(isolate()))
    }

    /// The same for a thread that is isolated already.
    pub fn in_turn(start: fn(&Options) -> Simulator<C>, options: &Options, _turn: Option<Turn>) -> Self {
        Self { simulator: start(options), _turn }
    }

    /// `settings` are lines of the platform's section, and `rest` follows that.
    pub fn project(&self, name: &str, settings: &str, rest: &str) -> Project {
        let mut project = Project::new(&(self.config(name, settings) + rest));
        // No real server can be trusted, and no time goes into reading the system's authorities.
        project.write("trusted/ca.pem", &certificates("a")[0]);
        let trust =
            [("SSL_CERT_DIR", "trusted"), ("SSL_CERT_FILE", "trusted/ca.pem")].map(|(name, path)| (name, path.into()));
        project.env.extend([C::login(project.folder.path())].into_iter().chain(trust));
        project
    }

    #[track_caller]
    pub fn assert_as_before(&self, before: &[String]) {
        assert_same_lines(&before.join("\n"), &self.inventory().join("\n"));
    }

    /// Runs a command, and kills it at the first changing call for which `fate` says what becomes of that call.
    /// Returns whether it did; if not, the command has succeeded.
    #[track_caller]
    pub fn kill(
        &self,
        project: &Project,
        args: &str,
        mut fate: impl FnMut(&Request) -> Option<Fault> + Send + 'static,
    ) -> bool {
        let pid = Arc::new(AtomicI32::new(0));
        let (victim, mut is_dead) = (pid.clone(), false);
        self.hook(Some(Box::new(move |request, is_change| {
            if is_dead {
                return Some(Fault::Drop);
            }
            let fault = is_change.then(|| fate(request))??;
            kill_process(Pid::from_raw(victim.load(Ordering::SeqCst))?, Signal::KILL).ok()?;
            is_dead = true;
            Some(fault)
        })));
        let child = project.spawn(args);
        pid.store(Pid::from_child(&child).as_raw_pid(), Ordering::SeqCst);
        let outcome = Outcome::from(child.wait_with_output().unwrap());
        std::thread::sleep(Duration::from_millis(5));
        self.hook(None);
        let was_killed = outcome.code == -1;
        assert!(was_killed || outcome.code == 0, "{}", outcome.stderr);
        was_killed
    }
}

/// Waits until the Machines of a set are in these phases, and returns their names.
#[track_caller]
pub fn await_machines(project: &Project, set: &str, phases: &[&str]) -> Vec<String> {
    let get = |field: &str| {
        let selector = format!("-l machine.openshift.io/cluster-api-machineset={set}");
        let listed = project.kubectl(&format!(
            "{MACHINES} get machines {selector} -o 'jsonpath={{range .items[*]}}{{{field}}}{{\"\\n\"}}{{end}}'"
        ));
        listed.lines().map(String::from).collect::<Vec<_>>()
    };
    eventually(&format!("the Machines of {set} are {phases:?}"), || get(".status.phase") == phases);
    get(".metadata.name")
}
