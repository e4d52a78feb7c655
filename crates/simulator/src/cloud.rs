//! What a simulated provider is to the server in front of it: requests, replies, faults and time.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::critical_path::CriticalPath;
use crate::topology::Topology;

/// Where every service of a simulator answers, to the test and to the instances.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// The address that this computer has on the simulated internet.
pub const COMPUTER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);

/// This is the token of the account's owner, who has every permission.
pub(crate) const OWNER: &str = "owner";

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
    fn topology(&self) -> Topology;

    /// An instance has made its SSH host key.
    fn publish_host_key(&mut self, _instance: &str, _key: &str) {}

    fn critical_path(&mut self) -> &mut CriticalPath;
    /// All that a user would see in the account, for comparing before and after.
    fn inventory(&self) -> Vec<String>;
}

type Event<C> = Box<dyn FnOnce(&mut C) + Send>;

/// What will happen to a cloud by itself.
pub struct Clock<C> {
    pub delay: Duration,
    pub(crate) events: Vec<(Instant, Event<C>)>,
}

impl<C> Clock<C> {
    pub(crate) fn new(delay: Duration) -> Self {
        Self { delay, events: Vec::new() }
    }

    pub(crate) fn later(&mut self, event: impl FnOnce(&mut C) + Send + 'static) {
        self.events.push((Instant::now() + self.delay, Box::new(event)));
    }
}

impl Request {
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

pub(crate) struct Shared<C> {
    pub(crate) cloud: Mutex<C>,
    pub(crate) hook: Mutex<Option<Hook>>,
    /// Counts whatever may have changed the cloud.
    pub(crate) changes: tokio::sync::watch::Sender<u64>,
}
