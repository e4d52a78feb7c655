pub mod cloud;
pub mod hosts;
pub mod mirror;
pub mod schedule;
pub mod shared;
pub mod writer;

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::schedule::{Demand, Turn, wait_for_turn};

pub const BINARY: &str = env!("CARGO_BIN_EXE_seatrial");
pub const LOCAL: &str = "apiVersion: v1\nmetadata: {name: test}\nplatform: {local: {}}\n";
pub const BUSYBOX: &str = "seatrial.invalid/busybox:bundled";
/// The newest release of each minor that the `packages` source has.
pub const RELEASES: [&str; 4] = ["1.31.4", "1.32.3", "1.33.4", "1.34.3"];

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")).into()
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Returns all that was printed, which must hold each of `texts`.
    #[track_caller]
    pub fn fails(self, code: i32, texts: &[&str]) -> String {
        let all = self.stdout + &self.stderr;
        assert_eq!(self.code, code, "{all}");
        assert_has(&all, texts);
        all
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

#[track_caller]
pub fn sh(script: &str) -> String {
    Outcome::of(Command::new("sh").args(["-ec", script])).ok()
}

/// A cluster folder. Whatever was made from it is destroyed with it.
pub struct Project {
    pub folder: tempfile::TempDir,
    pub env: Vec<(&'static str, String)>,
    pub binary: PathBuf,
}

impl Project {
    pub fn new(config: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("seatrial test ").tempdir().unwrap();
        let project = Self { folder, env: Vec::new(), binary: BINARY.into() };
        project.configure(config);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert_has(&self.read(name), &[from]);
        self.write(name, self.read(name).replace(from, to));
    }

    /// Adds a copy of the tests' own chart, as the folder `chart`.
    pub fn with_chart(self) -> Self {
        Outcome::of(
            Command::new("cp").args(["-r", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/chart")]).arg(self.path("")),
        )
        .ok();
        self
    }

    pub fn configure(&self, config: &str) {
        self.write("install-config.yaml", config);
    }

    /// A second copy of the folder, as a colleague would have.
    pub fn copy(&self) -> Self {
        let mut copy = Self::new("");
        copy.env = self.env.clone();
        Outcome::of(Command::new("cp").arg("-a").arg(self.path(".")).arg(copy.folder.path())).ok();
        copy
    }

    /// `args` are split as a shell would.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(shell_words::split(args).unwrap()).current_dir(self.folder.path()).envs(self.env.clone());
        command.env("KUBECACHEDIR", self.path(".kube")).stdin(Stdio::null());
        command
    }

    pub fn run(&self, args: &str) -> Outcome {
        Outcome::of(&mut self.command(args))
    }

    #[track_caller]
    pub fn ok(&self, args: &str) -> String {
        self.run(args).ok()
    }

    pub fn spawn(&self, args: &str) -> Child {
        self.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        self.ok(&format!("kubectl -- {args}"))
    }

    pub fn create(&self, manifest: &str) -> Outcome {
        self.write("manifest.yaml", manifest);
        self.run("kubectl -- create -f manifest.yaml")
    }

    #[track_caller]
    pub fn on(&self, node: &str, script: &str) -> String {
        Outcome::of(self.command(&format!("shell {node} -- sh -ec")).arg(script)).ok()
    }

    /// Adds lines to the file.
    pub fn append(&self, lines: &str) {
        self.configure(&format!("{}{lines}\n", self.read("install-config.yaml")));
    }

    /// Makes a claim of the default class, and has a pod write to it, on `node` if that is not empty. Returns its folder.
    #[track_caller]
    pub fn fill_claim(&self, claim: &str, node: &str) -> String {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        let object =
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": spec});
        self.create(&object.to_string()).ok();
        self.start_with_claim(claim, node, "echo precious >/data/file");
        self.kubectl(&format!("wait --for=jsonpath={{.status.phase}}=Succeeded --timeout=120s pod/{claim}"));
        self.kubectl(&format!("delete pod {claim}"));
        let volume = self.kubectl(&format!("get pvc {claim} -o jsonpath={{.spec.volumeName}}"));
        format!("/var/lib/seatrial-volumes/{volume}")
    }

    /// Creates a pod of the claim's name, which runs `script` with the claim at `/data`.
    #[track_caller]
    pub fn start_with_claim(&self, claim: &str, node: &str, script: &str) {
        let container = json!({"name": "a", "image": BUSYBOX, "command": ["sh", "-c", script], "volumeMounts": [{"name": "a", "mountPath": "/data"}]});
        let volume = json!({"name": "a", "persistentVolumeClaim": {"claimName": claim}});
        let mut spec = json!({"restartPolicy": "Never", "containers": [container], "volumes": [volume]});
        if !node.is_empty() {
            spec["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        }
        self.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": claim}, "spec": spec}).to_string())
            .ok();
    }

    /// Makes a PersistentVolume by hand. `source` holds further fields of its spec, in flow style.
    #[track_caller]
    pub fn add_volume(&self, name: &str, source: &str) {
        let spec = format!("{{capacity: {{storage: 1Gi}}, accessModes: [ReadWriteOnce], {source}}}");
        self.create(&format!("apiVersion: v1\nkind: PersistentVolume\nmetadata: {{name: {name}}}\nspec: {spec}\n"))
            .ok();
    }

    /// Without waiting for its clients.
    #[track_caller]
    pub fn stop_api(&self, node: &str) {
        self.on(node, "systemctl stop --no-block kube-apiserver; systemctl kill -s KILL kube-apiserver || true");
    }

    #[track_caller]
    pub fn assert_no_changes(&self) {
        assert_eq!(self.changes(), [Value::Null; 0]);
    }

    /// The arguments or the environment of a unit's running process.
    #[track_caller]
    pub fn process(&self, node: &str, unit: &str, part: &str) -> Vec<String> {
        self.on(node, &format!("cat /proc/$(systemctl show --value -p MainPID {unit})/{part}"))
            .split('\0')
            .map(Into::into)
            .collect()
    }

    /// Changes whenever one of a node's units restarts.
    #[track_caller]
    pub fn invocation_ids(&self, node: &str) -> Vec<String> {
        let units =
            "seatrial-agent etcd kube-apiserver kube-controller-manager kube-scheduler containerd kubelet kube-proxy";
        let listed = self.on(node, &format!("systemctl show -p Id,InvocationID {units}"));
        listed.split("\n\n").map(|unit| format!("{node} {}", unit.trim().replace('\n', " "))).collect()
    }

    #[track_caller]
    pub fn changes(&self) -> Vec<Value> {
        serde_json::from_str::<Value>(&self.ok("plan --format json")).unwrap()["changes"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn findings(&self, args: &str) -> Vec<Value> {
        let outcome = self.run(&format!("check --format json {args}"));
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
        let findings = report["findings"].as_array().unwrap().clone();
        assert_eq!(
            outcome.code,
            if findings.iter().any(|it| it["severity"] == "error") { 3 } else { 0 },
            "{outcome:?}"
        );
        findings
    }

    pub fn cluster_id(&self) -> String {
        serde_json::from_str::<Value>(&self.read("metadata.json")).unwrap()["clusterID"].as_str().unwrap().into()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if fs::read_to_string(self.path("metadata.json")).is_ok_and(|it| it.contains("\"local\"")) {
            self.run("destroy cluster --yes --delete-volumes");
        }
    }
}

/// Checks a file in which each line that must get a finding ends with `# CODE: TEXT`.
#[track_caller]
pub fn assert_findings(project: &Project, args: &str, marked: &str) {
    let split = |line: &'_ str| {
        line.split_once("  # ").map_or((line.to_owned(), None), |(text, mark)| (text.into(), Some(mark.to_owned())))
    };
    let (lines, tags): (Vec<_>, Vec<_>) = marked.lines().map(split).unzip();
    project.configure(&(lines.join("\n") + "\n"));
    let findings = project.findings(args);
    let expected: Vec<_> =
        tags.iter().enumerate().filter_map(|(at, mark)| Some((at + 1, mark.as_ref()?.split_once(": ")?))).collect();
    let places: Vec<_> =
        findings.iter().map(|it| (it["line"].as_u64().unwrap() as usize, it["code"].as_str().unwrap())).collect();
    assert_eq!(
        places,
        expected.iter().map(|(line, (code, _))| (*line, *code)).collect::<Vec<_>>(),
        "{marked}\n{findings:#?}"
    );
    for (finding, (_, (_, text))) in findings.iter().zip(expected) {
        assert_has(&format!("{} {}", finding["message"].as_str().unwrap(), finding["help"].as_str().unwrap()), &[text]);
    }
}

/// Waits for the test's turn, and moves this thread to a network namespace that has only a loopback.
pub fn isolate() -> Turn {
    isolate_as(Demand::Ordinary)
}

pub fn isolate_as(demand: Demand) -> Turn {
    enter_own_network();
    let turn = wait_for_turn(demand);
    shared::destroy_idle(if demand == Demand::Alone { Duration::ZERO } else { Duration::from_secs(60) });
    turn
}

/// It fills the cache first, while the network is still there.
fn enter_own_network() {
    static WARM: Once = Once::new();
    assert!(seatrial_base::process::is_root(), "this test needs root; `make test` uses sudo for it");
    WARM.call_once_force(|_| {
        RELEASES
            .iter()
            .for_each(|version| drop(Project::new(&format!("{LOCAL}kubernetes: {{version: {version}}}")).ok("stage")));
        Project::new(&format!("{LOCAL}charts: [{{name: a, chart: chart}}]")).with_chart().ok("stage");
    });
    // SAFETY: only sharing the table of file descriptors is unsafe to give up.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
    sh("ip link set lo up");
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let began = Instant::now();
        if is_so() {
            return;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        // A costly question, such as a run of kubectl, is asked less often, so that waiting leaves the cores free.
        std::thread::sleep((3 * began.elapsed()).clamp(Duration::from_millis(200), Duration::from_secs(1)));
    }
}

#[track_caller]
pub fn assert_same_lines(before: &str, now: &str) {
    assert!(now == before, "{}", similar::TextDiff::from_lines(before, now).unified_diff().context_radius(0));
}

/// All of `0..count` under `make soak`, and otherwise `few` of them, always the same.
pub fn sample(count: usize, few: usize) -> Vec<usize> {
    use proptest::strategy::{Strategy, ValueTree};
    let size = if is_soak() { count } else { few.min(count) };
    let chosen = proptest::sample::subsequence(Vec::from_iter(0..count), size);
    chosen.new_tree(&mut proptest::test_runner::TestRunner::deterministic()).unwrap().current()
}

/// A test that asks this must be in the Makefile's `SAMPLED`, or `make soak` would leave it out.
pub fn is_soak() -> bool {
    let thread = std::thread::current();
    let test = thread.name().unwrap().rsplit("::").next().unwrap();
    assert!(test == "main" || include_str!("../../../../../Makefile").contains(test), "add {test} to SAMPLED");
    std::env::var_os("SEATRIAL_SOAK").is_some()
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Reads a running command's progress up to a line that holds `text`, and then sends it a signal.
pub fn signal_at(mut child: Child, text: &str, signal: rustix::process::Signal) -> Option<i32> {
    use std::io::BufRead;
    let mut lines = std::io::BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut seen = Vec::new();
    assert!(
        lines.by_ref().inspect(|line| seen.push(line.clone())).any(|line| line.contains(text)),
        "no `{text}` in {seen:#?}"
    );
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), signal).unwrap();
    child.wait().unwrap().code()
}

/// A throw-away authority, and a certificate with its key for a server at `address`, as PEM.
pub fn certificates(address: &str) -> [String; 3] {
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let (authority_key, key) = (rcgen::KeyPair::generate().unwrap(), rcgen::KeyPair::generate().unwrap());
    let authority = params.self_signed(&authority_key).unwrap();
    let server = rcgen::CertificateParams::new([address.into()])
        .unwrap()
        .signed_by(&key, &rcgen::Issuer::new(params, authority_key));
    [authority.pem(), server.unwrap().pem(), key.serialize_pem()]
}
