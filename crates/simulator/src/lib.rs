//! GCP and IBM Cloud for the tests: HTTP servers that keep state, fail on demand, and boot a machine per instance.
//!
//! A simulator listens on [`ADDRESS`] in the calling thread's network namespace, which must be the test's own. Its
//! rules and tables are its own, written from the providers' documents, so that it can disagree with the product.

mod chains;
mod front;
pub mod gcp;
mod ground;
pub mod ibm;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use seatrial_cloud::locked;
use serde_json::Value;

pub use crate::chains::Chains;
use crate::ground::{Ground, World};

/// Where every service of a simulator answers, to the test and to the instances.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// The address that this computer has on the simulated internet.
pub const COMPUTER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);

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

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub body: Value,
    pub token: String,
    pub peer: Ipv4Addr,
}

pub struct Reply(pub u16, pub Value);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request is refused for now.
    Throttle,
    /// It never arrives.
    Drop,
    /// It is carried out, and the reply never arrives.
    LoseReply,
}

/// Sees each request, and whether it changes anything.
pub type Hook = Box<dyn FnMut(&Request, bool) -> Option<Fault> + Send>;

/// One provider's state and rules.
pub trait Cloud: Send + Sized + 'static {
    /// The platform's name in the file.
    const NAME: &str;
    /// What the platform's section must say, and the services that it must be told the address of.
    fn settings() -> (String, &'static [&'static str]);
    /// The variable with made-up credentials. A file that they need goes into `folder`.
    fn login(folder: &Path) -> (&'static str, String);
    /// `None` holds the request until something has happened.
    fn handle(&mut self, request: &Request) -> Option<Reply>;

    fn is_change(request: &Request) -> bool;

    fn throttled() -> Reply;

    fn clock(&mut self) -> &mut Clock<Self>;

    /// What the instances and the network should be like.
    fn world(&self) -> World;

    /// An instance has made its SSH host key.
    fn publish_host_key(&mut self, _instance: &str, _key: &str) {}

    fn chains(&mut self) -> &mut Chains;
    /// All that a user would see in the account, for comparing before and after.
    fn inventory(&self) -> Vec<String>;
}

type Event<C> = Box<dyn FnOnce(&mut C) + Send>;

/// What will happen to a cloud by itself.
pub struct Clock<C> {
    pub delay: Duration,
    events: Vec<(Instant, Event<C>)>,
}

impl<C> Clock<C> {
    fn new(delay: Duration) -> Self {
        Self { delay, events: Vec::new() }
    }

    fn later(&mut self, event: impl FnOnce(&mut C) + Send + 'static) {
        self.events.push((Instant::now() + self.delay, Box::new(event)));
    }
}

impl Request {
    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

struct Shared<C> {
    cloud: Mutex<C>,
    hook: Mutex<Option<Hook>>,
    /// Counts whatever may have changed the cloud.
    changes: tokio::sync::watch::Sender<u64>,
}

pub struct Simulator<C: Cloud> {
    shared: Arc<Shared<C>>,
    runtime: Option<tokio::runtime::Runtime>,
    ground: Option<Arc<Ground>>,
}

impl<C: Cloud> Simulator<C> {
    /// With `boots_with`, the calling thread moves into the network of the machines.
    fn start(cloud: C, options: &Options) -> Self {
        let ground = options
            .boots_with
            .as_ref()
            .map(|binary| Arc::new(Ground::lay(binary, options.has_vpn).expect("the machines' network is made")));
        ground::run("ip", &["-batch", "-"], &format!("address replace {ADDRESS}/32 dev lo\n"))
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
        runtime.spawn(front::serve(listener, shared.clone()));
        runtime.spawn(front::keep_time(shared.clone()));
        if let Some(ground) = ground.clone() {
            runtime.spawn(ground.follow(shared.clone()));
        }
        Self { shared, runtime: Some(runtime), ground }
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

    /// A request of the account's owner, which no fault befalls. It returns once all that it began has ended.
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
        let ground = self.ground.as_ref().expect("the instances are booted");
        ground.site.enter(instance, &["sh", "-ec", script]).expect("it runs").into_std()
    }
}

/// The token of [`Simulator::call`].
const OWNER: &str = "owner";

impl<C: Cloud> Drop for Simulator<C> {
    fn drop(&mut self) {
        drop(self.runtime.take());
        self.ground.iter().for_each(|ground| ground.clear().expect("the machines are removed"));
    }
}

/// `items` cut into a page that starts at `start`, and where the next does.
fn page(items: Vec<Value>, start: Option<&str>, size: usize) -> (Vec<Value>, Option<usize>) {
    let start: usize = start.and_then(|start| start.parse().ok()).unwrap_or(0);
    let next = (start + size < items.len()).then_some(start + size);
    (items.into_iter().skip(start).take(size).collect(), next)
}

/// The first address of a subnet that is not in use. Both clouds keep a few at its start.
fn free_address<'v>(subnet: &str, things: impl Iterator<Item = &'v Value>) -> Option<Ipv4Addr> {
    use seatrial_cloud::Json;
    let pointers = [
        "/address",
        "/networkInterfaces/0/networkIP",
        "/primary_network_interface/primary_ip/address",
        "/private_ips/0/address",
    ];
    let used: std::collections::HashSet<_> =
        things.flat_map(|thing| pointers.map(|pointer| thing.text(pointer))).collect();
    subnet.parse::<ipnet::Ipv4Net>().ok()?.hosts().skip(3).find(|address| !used.contains(&*address.to_string()))
}

/// A public address that nothing has. `number` only says where to begin.
fn free_public_address<'v>(number: u64, things: impl Iterator<Item = &'v Value>) -> String {
    let used: std::collections::HashSet<_> = things.flat_map(seatrial_cloud::Json::texts).collect();
    let mut all = (number..number + 250).map(|at| format!("203.0.113.{}", at % 250 + 1));
    all.find(|address| !used.contains(&**address)).expect("no test holds 250 at once")
}
