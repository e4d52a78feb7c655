//! A running simulator, as a test sees it.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use seatrial_cloud::locked;
use serde_json::Value;

use crate::cloud::{ADDRESS, COMPUTER, Cloud, Hook, OWNER, Reply, Request, Shared};
use crate::machines::{self, Machines};
use crate::server;

#[derive(Clone)]
pub struct Options {
    /// How long each operation takes.
    pub delay: Duration,
    /// The most items in a page.
    pub page: usize,
    /// The seatrial binary, with which each instance is booted as a real machine.
    pub boots_with: Option<PathBuf>,
    /// Whether this computer can reach the machines' own addresses.
    pub has_vpn: bool,
    /// The folder of the pinned Python packages.
    pub python: PathBuf,
}

pub struct Simulator<C: Cloud> {
    shared: Arc<Shared<C>>,
    runtime: Option<tokio::runtime::Runtime>,
    machines: Option<Arc<Machines>>,
}

impl<C: Cloud> Simulator<C> {
    /// With `boots_with`, the calling thread moves into the network of the machines.
    pub(crate) fn start(cloud: C, options: &Options) -> Self {
        let machines = options
            .boots_with
            .as_ref()
            .map(|binary| Arc::new(Machines::start(binary, options.has_vpn).expect("the machines' network is made")));
        machines::run("ip", &["-batch", "-"], &format!("address replace {ADDRESS}/32 dev lo\n"))
            .expect("the simulator gets its address");
        let shared = Arc::new(Shared { cloud: Mutex::new(cloud), hook: Mutex::default(), changes: Default::default() });
        // Its threads begin in this one's network namespace.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .expect("a runtime starts");
        let listener =
            runtime.block_on(tokio::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, 80))).expect("port 80 is free");
        runtime.spawn(server::serve(listener, shared.clone()));
        runtime.spawn(server::run_clock(shared.clone()));
        if let Some(machines) = machines.clone() {
            runtime.spawn(machines.follow(shared.clone()));
        }
        Self { shared, runtime: Some(runtime), machines }
    }

    pub fn url(&self) -> String {
        format!("http://{ADDRESS}")
    }

    /// The start of an install-config for this cloud. `more` are further entries of the platform's section.
    pub fn config(&self, name: &str, more: &str) -> String {
        let (settings, services) = C::settings();
        let endpoints: Vec<_> =
            services.iter().map(|name| format!("{{name: {name}, url: '{}'}}", self.url())).collect();
        let more: String = more.lines().map(|line| format!("    {line}\n")).collect();
        format!(
            "apiVersion: v1\nmetadata: {{name: {name}}}\nartifacts: {{source: packages}}\nplatform:\n  {}:\n{settings}    \
             serviceEndpoints: [{}]\n{more}",
            C::NAME,
            endpoints.join(", ")
        )
    }

    pub fn state(&self) -> MutexGuard<'_, C> {
        locked(&self.shared.cloud)
    }

    pub fn hook(&self, hook: Option<Hook>) {
        *locked(&self.shared.hook) = hook;
    }

    /// Sends a request as the account's owner, with no fault, and waits for the operations that it starts.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let request = Request {
            method: method.into(),
            path: path.into(),
            query: Vec::new(),
            body,
            token: OWNER.into(),
            peer: COMPUTER,
        };
        let Reply(status, reply) = self.state().handle(&request).expect("it is answered at once");
        assert!(status < 300, "{method} {path}: {reply}");
        self.shared.changes.send_modify(|count| *count += 1);
        self.settle();
        reply
    }

    /// Waits until no operation is under way.
    pub fn settle(&self) {
        while !self.state().clock().events.is_empty() {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn inventory(&self) -> Vec<String> {
        self.settle();
        self.state().inventory()
    }

    /// A command that runs as root on an instance.
    pub fn enter(&self, instance: &str, script: &str) -> std::process::Command {
        let machines = self.machines.as_ref().expect("the instances are booted");
        machines.site.enter(instance, &["sh", "-ec", script]).expect("it runs").into_std()
    }
}

impl<C: Cloud> Drop for Simulator<C> {
    fn drop(&mut self) {
        drop(self.runtime.take());
        self.machines.iter().for_each(|machines| machines.destroy().expect("the machines are removed"));
    }
}
