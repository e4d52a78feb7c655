//! The real binaries as judges.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::mirror::Server;
use crate::support::*;

const TRIAL: &str = "--depth trial --artifacts packages";

#[test]
fn every_default_passes_on_every_platform_and_minor() {
    let _turn = isolate();
    let platforms = [
        "{local: {}}",
        "{ssh: {}}\ncontrolPlane: {platform: {ssh: {hosts: [{address: a.example.test}]}}}",
        "{gcp: {projectID: made-up, region: us-central1}}",
        "{ibmcloud: {region: eu-de}}",
    ];
    // Each platform and each release once; `make soak` tries every pair.
    let pairs = (0..if is_soak() { 16 } else { 4 }).map(|at| (platforms[at % 4], RELEASES[(3 - at % 4 + at / 4) % 4]));
    for (platform, version) in pairs {
        let project = Project::new(&format!(
            "apiVersion: v1\nmetadata: {{name: a}}\nplatform: {platform}\nkubernetes: {{version: {version}}}\n"
        ));
        assert_eq!(project.findings(TRIAL), [Value::Null; 0], "{platform} {version}");
    }
}

#[test]
fn every_refusal_is_traced_to_its_line_in_one_run() {
    let _turn = isolate();
    let marked = "apiVersion: v1
metadata: {name: test}
platform: {local: {}}
compute:
- replica: 2  # unknown-field: replicas
  kubelet:
    config:
      topologyManagerPolicy: nearby  # refused: nearby
kubernetes:
  featureGates:
    ImageVolum: true  # refused: ImageVolume
    ImageVolume: true
    EphemeralContainers: true  # refused: has no feature gate
  apiServer:
    args:
      insecure-port: 0  # refused: was dropped
      max-requests-inflight: -1  # refused: negative
      request-timeout: 90  # refused: unit
      event-ttl: [1h, 2h]  # no-effect: only the last
      tls-cipher-suites: [TLS_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]
      enable-admission-plugins: AlwaysPullImage  # refused: AlwaysPullImages
      runtime-config: policy/v1=false  # refused: PodDisruptionBudget
      audit-policy-file: /etc/audit.yaml
      audit-log-path: '-'
    files:
    - path: /etc/audit.yaml
      content: |
        apiVersion: audit.k8s.io/v1
        kind: Policy
        rules:
        - level: Metadata
          user: [someone]  # unknown-field: knows no field `user`
  controllerManager:
    args:
      controllers: '*,nonsense'  # refused: nonsense
      cluster-signing-duration: 1h
  scheduler:
    args:
      tls-min-version: TLS9  # refused: TLS9
    config:
      percentageOfNodesToScore: 101  # refused: 101
      paralelism: 4  # unknown-field: parallelism
      profiles:
      - schedulerName: default-scheduler
        plugins:
          filter:
            enabled:
            - name: NodePorts
            - name: EBSLimits  # refused: EBSLimits
  kubelet:
    args:
      max-open-files: 2000  # deprecated: under `config`
      network-plugin: cni  # refused: has no flag
    config:
      maxPod: 60  # unknown-field: maxPods
      podPidsLimit: many  # refused: podPidsLimit
      logging: {verbosty: 2}  # unknown-field: verbosity
  kubeProxy:
    config:
      mode: userspace  # refused: userspace
      conntrack: {minn: 1}  # unknown-field: minn
  etcd:
    args:
      election-timeout: 150  # refused: heartbeat
    env:
      ETCD_SNAPSHOT_COUNTT: 5  # no-effect: ETCD_SNAPSHOT_COUNT
  containerd:
    config:
      oom_scor: 1  # unknown-field: oom_score
      grpc: {uid: root}  # refused: uid
      plugins:
        io.containerd.grpc.v1.cri: {sandbox_imag: x}  # unknown-field: sandbox_image";
    assert_findings(&Project::new(""), TRIAL, marked);
}

const CONTAINERD: &str = "kubernetes:\n  containerd:\n    config:";

#[test]
fn a_setting_with_which_cri_does_not_load_is_refused_at_its_line() {
    let _turn = isolate();
    let marked = format!(
        "{LOCAL}{CONTAINERD}
      debug: {{level: error, format: json}}
      plugins:
        io.containerd.grpc.v1.cri:
          max_concurrent_downloads: 5
          stream_idle_timeout: soon  # refused: idle timeout
          containerd:
            snapshotter: overlay  # refused: failed to find snapshotter
          registry:
            mirrors:  # refused: imageDigestSources
              docker.io:
                endpoint: ['https://mirror.invalid']"
    );
    assert_findings(&Project::new(""), TRIAL, &marked);
}

#[test]
fn what_containerd_finds_only_on_a_node_is_no_error() {
    let _turn = isolate();
    let marked = format!(
        "{LOCAL}{CONTAINERD}
      oom_score: -999
      cgroup: {{path: /runtime}}
      grpc: {{gid: 1234}}
      debug: {{address: /run/containerd/debug.sock, uid: 1234}}
      metrics: {{address: '192.0.2.7:1338'}}
      plugins:
        io.containerd.grpc.v1.cri:
          sandbox_image: registry.invalid/pause:1
          containerd:
            snapshotter: zfs  # unjudged: zfs
            default_runtime_name: kata
            runtimes:
              kata: {{runtime_type: io.containerd.kata.v2}}
              runc:
                options: {{BinaryName: /usr/bin/crun}}
                base_runtime_spec: /etc/base.json  # unjudged: /etc/base.json"
    );
    assert_findings(&Project::new(""), TRIAL, &marked);
}

#[test]
fn a_finding_points_into_the_users_own_file_and_is_fixed_there() {
    let _turn = isolate();
    let settings =
        "kubernetes: {kubelet: {configFile: conf/kubelet.yaml}, containerd: {configFile: conf/containerd.toml}}\n";
    let project = Project::new(&format!("{LOCAL}{settings}"));
    project.write("conf/kubelet.yaml", "kind: KubeletConfiguration\n# a comment\nmaxpods: 60\n");
    project.write("conf/containerd.toml", "version = 2\n\n[debug]\nlevl = \"warn\"\n");
    let places: Vec<_> = project
        .findings(TRIAL)
        .iter()
        .map(|it| format!("{}:{}:{}", it["file"].as_str().unwrap(), it["line"], it["column"]))
        .collect();
    assert_eq!(places, ["conf/kubelet.yaml:3:1", "conf/containerd.toml:4:1"]);
    project.write("conf/containerd.toml", "");
    project.ok(&format!("check --fix {TRIAL}"));
    assert_eq!(project.read("conf/kubelet.yaml"), "kind: KubeletConfiguration\n# a comment\nmaxPods: 60\n");
}

#[test]
fn the_trial_needs_no_root_touches_nothing_and_remembers_a_clean_verdict() {
    let _turn = isolate();
    let (listener, scratch) = (Server::start("127.0.0.1", Default::default()), tempfile::tempdir().unwrap());
    let (url, log) = (&listener.url, scratch.path().join("audit.log"));
    let mut project = Project::new(&format!(
        "{LOCAL}kubernetes:
  apiServer:
    args: {{audit-policy-file: /etc/policy, audit-log-path: {}, audit-webhook-config-file: /etc/hook, audit-webhook-mode: blocking, audit-webhook-initial-backoff: 1ms}}
    files:
    - {{path: /etc/policy, content: \"apiVersion: audit.k8s.io/v1\\nkind: Policy\\nrules: [{{level: Metadata, resources: [{{resources: [namespaces]}}]}}]\"}}
    - {{path: /etc/hook, content: \"apiVersion: v1\\nkind: Config\\ncurrent-context: a\\ncontexts: [{{name: a, context: {{cluster: a}}}}]\\nclusters: [{{name: a, cluster: {{server: '{url}'}}}}]\"}}
",
        log.display()
    ));
    // An ordinary user, with a copy of the cache and a binary that this user can reach.
    let (home, cache) = (scratch.path().display(), seatrial_artifacts::Cache::of_user().unwrap().folder("").unwrap());
    let kept = "$(find . -name etcd -o -name containerd -o -name kubelet -o -name kube-apiserver | xargs dirname)";
    sh(&format!(
        "cd '{}'; mkdir {home}/cache; cp -r --parents index {kept} {home}/cache; cp {BINARY} {home}; chown -R 4321 {home}",
        cache.display()
    ));
    sh(&format!("chmod 755 '{}'", project.folder.path().display()));
    project.env.push(("SEATRIAL_CACHE", format!("{home}/cache")));
    let as_user = || {
        let mut command = std::process::Command::new(scratch.path().join("seatrial"));
        command
            .args(["check", "--depth", "trial", "--log-level", "debug"])
            .current_dir(project.folder.path())
            .envs(project.env.clone())
            .uid(4321)
            .gid(4321);
        command
    };

    signal_at(as_user().stderr(std::process::Stdio::piped()).spawn().unwrap(), "etcd works", Signal::KILL);
    eventually("nothing of the trial runs", || sh("ps -U 4321 -o stat= | grep -v Z || true").is_empty());
    let first = Outcome::of(&mut as_user());
    assert_has(&first.stderr, &["kube-apiserver works", "containerd has loaded its CRI plugin"]);
    first.ok();
    assert_has(&Outcome::of(&mut as_user()).stderr, &["passed the trial before"]);
    assert_eq!(listener.requests(), [""; 0]);
    assert!(!log.exists() && !std::path::Path::new("/etc/policy").exists());
}

/// A folder whose cache has the artifacts but no verdict.
fn with_no_verdicts(config: &str) -> Project {
    let mut project = Project::new(config).with_chart();
    let (shared, own) = (seatrial_artifacts::Cache::of_user().unwrap().folder("").unwrap(), project.path("cache"));
    std::fs::create_dir(&own).unwrap();
    for folder in ["index", "packages"] {
        std::os::unix::fs::symlink(shared.join(folder), own.join(folder)).unwrap();
    }
    project.env.push(("SEATRIAL_CACHE", own.display().to_string()));
    project
}

/// Returns the programs that a trial runs, which must have no finding.
#[track_caller]
fn programs_run(project: &Project) -> String {
    let outcome = project.run(&format!("check {TRIAL} --log-level debug"));
    let programs: BTreeSet<_> =
        outcome.stderr.lines().filter_map(|line| line.strip_prefix("DEBUG the trial runs ")).collect();
    assert_eq!(outcome.stdout, "no findings\n", "{outcome:?}");
    Vec::from_iter(programs).join(" ")
}

#[test]
fn only_what_an_edit_touches_is_run_again() {
    let _turn = isolate();
    let project = with_no_verdicts(LOCAL);
    let all = "containerd etcd kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubelet";
    assert_eq!(programs_run(&project), all);
    for (lines, programs) in [
        ("controlPlane: {replicas: 3}", ""),
        ("kubernetes: {scheduler: {args: {v: 2}}}", "kube-scheduler"),
        ("kubernetes: {kubelet: {config: {maxPods: 50}}}", "kubelet"),
        (
            "kubernetes: {containerd: {config: {oom_score: 1}}, kubeProxy: {config: {mode: nftables}}}",
            "containerd kube-proxy",
        ),
        ("charts: [{name: shop, chart: chart}]", "etcd kube-apiserver kube-controller-manager"),
        ("charts: [{name: shop, chart: chart}]\nkubernetes: {kubelet: {config: {maxPods: 51}}}", "kubelet"),
    ] {
        project.configure(&format!("{LOCAL}{lines}\n"));
        assert_eq!(programs_run(&project), programs, "{lines}");
    }
}

#[test]
fn a_kept_verdict_hides_no_finding_of_a_full_trial() {
    let _turn = isolate();
    let good = format!(
        "{LOCAL}compute: [{{name: worker, kubelet: {{config: {{maxPods: 50}}}}}}]
kubernetes:
  scheduler:
    args: {{tls-min-version: VersionTLS13}}
  kubeProxy:
    config: {{mode: nftables}}
  containerd:
    config: {{imports: [/etc/more.toml]}}
  kubelet:
    files: [{{path: /etc/more.toml, from: more.toml}}]
charts:
- {{name: shop, chart: chart}}
- {{name: user, chart: user}}
"
    );
    let project = with_no_verdicts(&good);
    project.write("more.toml", "version = 2\n");
    project.write("user/Chart.yaml", "{apiVersion: v2, name: user, version: 1.0.0}");
    let widget = "{apiVersion: example.test/v1, kind: Widget, metadata: {name: mine}, spec: {env: [{name: a}]}}";
    project.write("user/templates/widget.yaml", widget);
    assert_eq!(project.findings(TRIAL), [Value::Null; 0]);
    let verdicts = project.path("cache/verdicts");

    // The second chart is refused by the CRD of the first, which has its verdict. The rest need no API server.
    project.edit("user/templates/widget.yaml", "name: a}", "nam: a}");
    project.configure(
        &good.replace("maxPods", "maxPod").replace("VersionTLS13", "TLS9").replace("mode: nftables", "mode: userspace"),
    );
    let with_verdicts = project.findings(TRIAL);
    assert_eq!(with_verdicts.len(), 4, "{with_verdicts:#?}");
    assert_eq!(project.findings(TRIAL), with_verdicts);
    std::fs::rename(&verdicts, project.path("verdicts")).unwrap();
    assert_eq!(project.findings(TRIAL), with_verdicts);
    std::fs::remove_dir_all(&verdicts).unwrap();
    std::fs::rename(project.path("verdicts"), &verdicts).unwrap();

    // A chart that has passed is refused once the chart before it no longer brings its CRD.
    project.write("user/templates/widget.yaml", widget);
    project.configure(&good.replace("- {name: shop, chart: chart}\n", ""));
    project.run(&format!("check {TRIAL}")).fails(3, &["missing-kind", "Widget"]);

    // containerd's own settings are the same, but it reads a file of the kubelet's.
    project.configure(good.split("charts:").next().unwrap());
    project.write("more.toml", "version = [\n");
    project.run(&format!("check {TRIAL}")).fails(3, &["containerd refuses", "imports"]);
}
