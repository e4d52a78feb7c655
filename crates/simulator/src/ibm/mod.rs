//! One account with one region of IBM Cloud.

mod catalog;
mod platform;
mod topology;
mod vpc;

use std::collections::{BTreeMap, HashMap};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use seatrial_cloud::Json;
use serde_json::{Value, json};

use crate::topology::Topology;
use crate::{Clock, Cloud, CriticalPath, Options, Reply, Request, Simulator};

pub const REGION: &str = "eu-de";
pub const API_KEY: &str = "made-up-api-key-for-the-simulator";
const ACCOUNT: &str = "0123456789abcdef";

type Answer<T = Value> = Result<T, Reply>;

pub struct Ibm {
    clock: Clock<Self>,
    page: usize,
    numbers: u64,
    /// The keys are ids, which sort by age. Each has its collection's name under `@kind`.
    resources: BTreeMap<String, Value>,
    /// When each CRN's tags begin to show, and what they are.
    tags: HashMap<String, (Instant, Vec<String>)>,
    tokens: HashMap<String, Instant>,
    /// The last request of each kind and shape to the VPC API, with its reply.
    exchanges: BTreeMap<String, Value>,
    pub token_life: Duration,
    pub tokens_issued: usize,
    /// How late the tagging service is.
    pub tag_lag: Duration,
    /// The key's role on everything.
    pub role: &'static str,
    pub may_read_policies: bool,
    /// Zones that have no instance to give.
    pub exhausted: Vec<String>,
    critical_path: CriticalPath,
}

fn refusal(status: u16, code: &str, message: &str) -> Reply {
    Reply(status, json!({"errors": [{"code": code, "message": message}], "trace": "trace-0001"}))
}

/// Returns a resource without the simulator's own notes, whose keys start with `@`.
fn shown(resource: &Value) -> Value {
    resource
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !key.starts_with('@'))
        .map(|(key, it)| (key.clone(), it.clone()))
        .collect()
}

impl Simulator<Ibm> {
    pub fn ibm(options: &Options) -> Self {
        let (resources, tags, tokens, exchanges, exhausted, critical_path) = Default::default();
        let (clock, token_life) = (Clock::new(options.delay), Duration::from_secs(3600));
        let cloud = Ibm {
            clock,
            page: options.page,
            numbers: 0,
            resources,
            tags,
            tokens,
            exchanges,
            token_life,
            tokens_issued: 0,
            tag_lag: options.delay,
            role: "Administrator",
            may_read_policies: true,
            exhausted,
            critical_path,
        };
        Self::start(cloud, options)
    }

    /// Has IBM's own SDK judge every kind of request and reply so far. Returns what it says, and whether it agrees.
    pub fn ask_the_sdk(&self, options: &Options) -> (bool, String) {
        let exchanges: Value = self.state().exchanges.values().cloned().collect();
        let mut python = Command::new("python3");
        python
            .args(["-c", include_str!("sdk_check.py"), &self.url(), API_KEY])
            .env("PYTHONPATH", &options.python)
            .env("no_proxy", "*");
        let mut child =
            python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("python3 runs");
        serde_json::to_writer(child.stdin.take().expect("it has a pipe"), &exchanges).expect("it reads");
        let output = child.wait_with_output().expect("it ends");
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }
}

impl Ibm {
    /// Every resource of a collection, such as `instances`.
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.resources.values().filter(move |resource| resource["@kind"] == kind)
    }

    /// The tags of a CRN, late or not.
    pub fn tags_of(&self, crn: &str) -> &[String] {
        self.tags.get(crn).map_or(&[], |(_, tags)| tags)
    }

    fn answer(&mut self, request: &Request) -> Answer<Reply> {
        if request.path == "/identity/token" {
            return self.token(request);
        }
        if request.token != crate::cloud::OWNER
            && self.tokens.get(&request.token).is_none_or(|end| *end < Instant::now())
        {
            return Err(refusal(401, "token_expired", "The token is not valid."));
        }
        if request.token != crate::cloud::OWNER && Self::is_change(request) && self.role == "Viewer" {
            return Err(refusal(403, "not_authorized", "The request is not authorized."));
        }
        let Some(path) = request.path.strip_prefix("/v1").filter(|path| *path != "/policies") else {
            return self.platform(request);
        };
        if request.token == crate::cloud::OWNER {
            return self.vpc(path, request);
        }
        if request.parameter("version").is_none_or(|date| date > "2026-10-07")
            || request.parameter("generation") != Some("2")
        {
            return Err(refusal(400, "missing_version", "`version` and `generation` are required."));
        }
        let reply = self.vpc(path, request)?;
        let names = |value: &Value| value.to_string().replace(|c: char| c.is_ascii_digit(), "").len();
        let shape = format!(
            "{} {} {} {}",
            request.method,
            path.replace(|c: char| c.is_ascii_digit(), ""),
            names(&request.body),
            names(&reply.1) / 200
        );
        let query: Value = request.query.iter().cloned().collect();
        self.exchanges.insert(
            shape,
            json!({"method": request.method, "path": path, "query": query, "body": request.body, "reply": reply.1}),
        );
        Ok(reply)
    }
}

impl Cloud for Ibm {
    const NAME: &str = "ibmcloud";

    fn settings() -> (String, &'static [&'static str]) {
        (
            format!("    region: {REGION}\n"),
            &["IAM", "VPC", "ResourceManager", "ResourceController", "GlobalTagging", "GlobalSearch"],
        )
    }

    fn login(_: &std::path::Path) -> (&'static str, String) {
        ("IC_API_KEY", API_KEY.into())
    }

    fn critical_path(&mut self) -> &mut CriticalPath {
        &mut self.critical_path
    }
    fn handle(&mut self, request: &Request) -> Option<Reply> {
        Some(self.answer(request).unwrap_or_else(|refusal| refusal))
    }

    fn is_change(request: &Request) -> bool {
        request.method != "GET" && !["/identity/token", "/v3/resources/search"].contains(&request.path.as_str())
    }

    fn throttled() -> Reply {
        refusal(429, "too_many_requests", "Too many requests.")
    }

    fn clock(&mut self) -> &mut Clock<Self> {
        &mut self.clock
    }

    fn topology(&self) -> Topology {
        self.describe()
    }

    fn inventory(&self) -> Vec<String> {
        let line = |resource: &Value| {
            format!(
                "{} {} {:?} {}",
                resource.text("/@kind"),
                resource.text("/name"),
                self.tags_of(resource.text("/crn")),
                self.view(resource)
            )
        };
        self.resources.values().map(line).collect()
    }
}
