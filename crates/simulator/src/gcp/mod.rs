//! One project in one region of GCP.

mod catalog;
mod compute;
mod discovery;
mod identity;
mod topology;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use seatrial_cloud::Json;
use serde_json::{Value, json};

use self::discovery::Discovery;
use crate::topology::Topology;
use crate::{Clock, Cloud, CriticalPath, Options, Reply, Request, Simulator};

pub const PROJECT: &str = "demo-project";
pub const REGION: &str = "us-central1";
/// The start of the path of a request to Compute Engine.
pub const COMPUTE: &str = "/compute/v1/projects/demo-project";
const LINKS: &str = "https://www.googleapis.com/compute/v1/";
/// The start of the token that the metadata server gives, followed by the account.
const INSTANCE_TOKEN: &str = "instance:";

type Answer<T = Value> = Result<T, Reply>;

pub struct Gcp {
    discovery: &'static Discovery,
    clock: Clock<Self>,
    page: usize,
    numbers: u64,
    /// The keys are links, from `projects/` on.
    resources: BTreeMap<String, Value>,
    /// An operation is still creating or deleting these.
    busy: Vec<String>,
    members: BTreeMap<String, Vec<String>>,
    usage: HashMap<String, Vec<(&'static str, f64)>>,
    operations: HashMap<String, Value>,
    /// The operation that each `requestId` began.
    requests: HashMap<String, String>,
    host_keys: HashMap<String, String>,
    /// Each account has the moment from which it can be used.
    accounts: BTreeMap<String, (Value, Instant)>,
    policies: BTreeMap<String, Value>,
    pub limits: BTreeMap<&'static str, f64>,
    /// Permissions that the user lacks.
    pub denied: Vec<String>,
    /// Zones that have no instance to give.
    pub exhausted: Vec<String>,
    /// Requests that disagree with Google's documents.
    pub violations: Vec<String>,
    critical_path: CriticalPath,
}

fn refusal(status: u16, reason: &str, message: &str) -> Reply {
    Reply(
        status,
        json!({"error": {"code": status, "message": message, "errors": [{"reason": reason, "domain": "global", "message": message}]}}),
    )
}

fn last(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}

fn relative(link: &str) -> &str {
    link.find("projects/").map_or(link, |start| &link[start..])
}

impl Simulator<Gcp> {
    pub fn gcp(options: &Options) -> Self {
        let plenty = ["CPUS", "N2_CPUS", "SSD_TOTAL_GB", "DISKS_TOTAL_GB", "IN_USE_ADDRESSES", "ROUTES"]
            .map(|metric| (metric, 1e6));
        let few =
            ["NVIDIA_T4_GPUS", "NVIDIA_P100_GPUS", "NVIDIA_L4_GPUS", "GPUS_ALL_REGIONS"].map(|metric| (metric, 4.0));
        let (resources, busy, members, usage, operations, requests, host_keys, accounts, policies) = Default::default();
        let (denied, exhausted, violations, critical_path) = Default::default();
        let (discovery, clock, limits) =
            (Discovery::of(&options.python), Clock::new(options.delay), plenty.into_iter().chain(few).collect());
        let cloud = Gcp {
            discovery,
            clock,
            page: options.page,
            numbers: 0,
            resources,
            busy,
            members,
            usage,
            operations,
            requests,
            host_keys,
            accounts,
            policies,
            limits,
            denied,
            exhausted,
            violations,
            critical_path,
        };
        Self::start(cloud, options)
    }
}

impl Gcp {
    fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    /// Every resource of a collection, such as `instances`.
    pub fn all(&self, collection: &str) -> impl Iterator<Item = &Value> {
        self.resources
            .iter()
            .filter(move |(link, _)| link.rsplit('/').nth(1) == Some(collection))
            .map(|(_, resource)| resource)
    }

    /// Each binding of each policy, as `ON ROLE MEMBER`.
    pub fn grants(&self) -> Vec<String> {
        let of_binding = |on: &String, it: &Value| {
            let line = |member| format!("{on} {} {member}{}", it.text("/role"), it["condition"].text("/expression"));
            it["members"].texts().into_iter().map(line).collect::<Vec<_>>()
        };
        self.policies
            .iter()
            .flat_map(|(on, policy)| policy.each("/bindings").flat_map(move |it| of_binding(on, it)))
            .collect()
    }

    fn metadata_server(&self, request: &Request) -> Answer {
        let instance =
            self.all("instances").find(|it| it["networkInterfaces"][0]["networkIP"] == request.peer.to_string());
        match instance
            .and_then(|it| it["serviceAccounts"][0]["email"].as_str())
            .filter(|_| request.path.ends_with("/default/token"))
        {
            Some(email) => Ok(
                json!({"access_token": format!("{}{email}", INSTANCE_TOKEN), "expires_in": 3599, "token_type": "Bearer"}),
            ),
            None => Err(Reply(404, "not found".into())),
        }
    }

    fn answer(&mut self, request: &Request) -> Answer<Option<Value>> {
        if request.path.starts_with("/computeMetadata/") {
            return self.metadata_server(request).map(Some);
        }
        let method = self.discovery.validate(request).map_err(|violation| {
            self.violations.push(format!("{} {}: {violation}", request.method, request.path));
            refusal(400, "invalid", &violation)
        })?;
        self.authorize(&method.id, request)?;
        if method.id.starts_with("compute.") {
            self.compute(&method.id, request)
        } else {
            self.identity(&method.id, request).map(Some)
        }
    }
}

impl Cloud for Gcp {
    const NAME: &str = "gcp";

    fn settings() -> (String, &'static [&'static str]) {
        (format!("    projectID: {PROJECT}\n    region: {REGION}\n"), &["compute", "iam", "cloudresourcemanager"])
    }

    fn login(folder: &Path) -> (&'static str, String) {
        static KEY: LazyLock<String> = LazyLock::new(|| {
            rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).expect("a key is made").serialize_pem()
        });
        let (email, path) = (format!("installer@{PROJECT}.iam.gserviceaccount.com"), folder.join("key.json"));
        let file = json!({"type": "service_account", "project_id": PROJECT, "private_key_id": "1", "private_key": *KEY, "client_email": email});
        std::fs::write(&path, file.to_string()).expect("the folder exists");
        ("GOOGLE_APPLICATION_CREDENTIALS", path.display().to_string())
    }

    fn critical_path(&mut self) -> &mut CriticalPath {
        &mut self.critical_path
    }
    fn handle(&mut self, request: &Request) -> Option<Reply> {
        self.answer(request).map_or_else(Some, |body| body.map(|body| Reply(200, body)))
    }

    fn is_change(request: &Request) -> bool {
        let only_reads = ["/wait", "/listInstances", ":getIamPolicy", ":testIamPermissions"];
        request.method != "GET" && !only_reads.iter().any(|end| request.path.ends_with(end))
    }

    fn throttled() -> Reply {
        refusal(403, "rateLimitExceeded", "Rate Limit Exceeded")
    }

    fn clock(&mut self) -> &mut Clock<Self> {
        &mut self.clock
    }

    fn topology(&self) -> Topology {
        self.describe()
    }

    fn publish_host_key(&mut self, instance: &str, key: &str) {
        self.host_keys.insert(instance.into(), key.into());
    }

    fn inventory(&self) -> Vec<String> {
        let resources = self.resources.iter().map(|(link, resource)| format!("{link} {resource}"));
        let members = self
            .members
            .iter()
            .flat_map(|(group, members)| members.iter().map(move |it| format!("{group} holds {it}")));
        resources.chain(members).chain(self.accounts.keys().cloned()).chain(self.grants()).collect()
    }
}
