//! `check --depth file`. A line that must get a finding ends with its code and a part of its text.

use serde_json::Value;

use crate::support::*;

#[track_caller]
fn local(marked: &str) {
    assert_findings(&Project::new(""), "--depth file", &format!("{LOCAL}{marked}"));
}

#[track_caller]
fn whole(marked: &str) {
    assert_findings(&Project::new(""), "--depth file", marked);
}

#[test]
fn a_field_that_is_wrong_gets_one_finding_and_its_content_is_still_checked() {
    whole("apiVersion: v1\nmetadata:\nname: demo  # misplaced-field: metadata.name\nplatform: {local: {}}");
    whole(
        "apiVersion: v2  # invalid-value: v1\nmetadata: {nmae: demo}  # unknown-field: `name`\nplatform:\n  locl: {}  # unknown-field: `local`",
    );
    whole("apiVersion: v1\nmetadata: {name: demo}\nplatform:\nlocal: {}  # misplaced-field: platform.local");
    whole("metadata: {name: demo}  # missing-field: apiVersion\nplatform: {local: }");
    local(
        "Compute:  # unknown-field: `compute`
- name: worker
  replicas: many  # wrong-type: whole number
  taints: {key: a}  # wrong-type: a list
  platform:
    labels: {a: b}  # misplaced-field: compute[0].labels
networking:
  clusterNetwork:
  - cidr: 10.128.0.0/14
  hostPrefix: 24  # misplaced-field: networking.clusterNetwork[0].hostPrefix
kubernetes:
  kubelet:
  config: {maxPods: 10}  # misplaced-field: kubernetes.kubelet.config
  etcd:
    args:
      --snapshot-count: 5  # invalid-name: `snapshot-count`
      v:  # wrong-type: give it a value
  etcd: {}  # duplicate-key: already",
    );
}

#[test]
fn yamls_traps_are_named() {
    local(
        "compute:
- replicas: 010  # ambiguous-value: octal
  labels:
    a: no  # ambiguous-value: \"no\"
    b: 0123  # ambiguous-value: \"0123\"
    c: 'no'
    d: 12
kubernetes:
  version: 1.30  # invalid-value: `1.30`
  apiServer:
    args: {a: no, b: 0123, c: 1.30, d: true}
  kubelet:
    config:
      failSwapOn: off  # ambiguous-value: `false`",
    );
    local("kubernetes:\n\tversion: 1.34.3  # syntax: tab");
    local("---\napiVersion: v1  # syntax: second YAML document");
    local("sshKey: !include key.pub  # syntax: tag");
}

#[test]
fn rules_across_fields() {
    local("networking:\n  machineNetwork: [{cidr: 10.128.0.0/24}]  # network-overlap: default pod network");
    local(
        "networking:\n  serviceNetwork: ['fd00::/108']  # unsupported: IPv6\n  clusterNetwork: [{cidr: 10.1.2.3/16}]  # invalid-value: 10.1.0.0/16",
    );
    local(
        "networking:\n  clusterNetwork: [{cidr: 10.64.0.0/24, hostPrefix: 23}]  # network-too-small: does not fit\ncompute: [{replicas: 9}]",
    );
    local(
        "networking:\n  clusterNetwork: [{cidr: 10.64.0.0/16, hostPrefix: 26}]  # too-many-pods: 61\ncompute: [{replicas: 2}]",
    );
    local(
        "networking:\n  machineNetwork: [{cidr: 10.0.0.0/29}]  # network-too-small: 6 nodes\ncompute: [{replicas: 5}]",
    );
    local("networking:\n  networkType: None\n  unenforcedPolicies: Allow  # no-effect: Routed");
    local("controlPlane: {replicas: 4}  # even-control-planes: odd\npublish: Internal  # no-effect: cloud");
    local(
        "compute:
- name: a
  labels: {'a b': c}  # invalid-name: label key
  taints: [{key: a, value: '-', effect: NoSchedule}]  # invalid-value: valid value
- name: a  # conflict: two pools
- name: Big  # invalid-name: lower-case
  labels: {kubernetes.io/hostname: x}  # managed-setting: kubelet",
    );
    let long = "a".repeat(50);
    whole(&format!(
        "apiVersion: v1\nmetadata: {{name: {long}}}  # invalid-name: 63 is the limit\nplatform: {{ibmcloud: {{region: eu-de}}}}"
    ));
    whole(
        "apiVersion: v1\nmetadata: {name: 1st}  # invalid-name: starting with a letter\nplatform: {gcp: {projectID: made-up, region: us-east1}}",
    );
    whole(
        "apiVersion: v1\nmetadata: {name: a}\nplatform:\n  aws: {region: x}  # unsupported: `ssh`\nfips: true\ncompute: [{platform: {aws: {}}}]",
    );
    whole(
        "apiVersion: v1
metadata: {name: a}
platform:
  ssh: {user: '-oProxyCommand=x'}  # invalid-value: user name
controlPlane:
  replicas: 3  # conflict: 1 host
  platform: {ssh: {hosts: [{address: a.example.test, name: one}]}}
compute:
- platform:
    ssh:
      hosts:
      - address: A.example.test  # conflict: twice
      - {address: b, name: one}  # conflict: named `one`
      - address: 172.30.0.9  # network-overlap: serviceNetwork",
    );
}

#[test]
fn keys_files_and_flags() {
    local(
        r#"sshKey: ssh-ed25519 AAAA  # invalid-value: public key
pullSecret: '{"auths": {"a": {"auth": "!"}}}'  # invalid-value: base64
additionalTrustBundle: {fromFile: nowhere.pem}  # unreadable-file: nowhere.pem
baseDomain: {fromEnv: SEATRIAL_TEST_UNSET}  # unreadable-file: not set
proxy: {httpProxy: proxy.example.test}  # invalid-value: URL
imageDigestSources: [{source: quay.io/a, mirrors: [m.example.test/b]}]  # unsupported: /a
kubernetes:
  apiServer:
    args:
      etcd-servers: x  # managed-setting: controls
      etcd_cafile: x  # invalid-name: etcd-cafile
      enable-admission-plugins: [A, AlwaysPullImages]  # breaks-cluster: no registry
      audit-log-path: /var/log/a  # no-effect: audit-policy-file
      token-auth-file: /etc/tokens  # missing-node-file: /etc/tokens
      encryption-provider-config: /etc/e
    env:
      A-B: c  # invalid-name: variable
      C: "a\rb"  # invalid-value: U+000D
    files:
    - {path: /etc/e, content: 'resources: [{resources: [secrest]}]'}  # no-effect: `secrets`
  controllerManager:
    args: {controllers: tokencleaner}  # breaks-cluster: `*`
    files:
    - {path: /etc/kubernetes/pki/ca.key, content: x}  # managed-setting: belongs
    - {path: /etc/../x, content: x}  # invalid-value: absolute
    - {path: /etc/y, from: nowhere}  # unreadable-file: nowhere
  scheduler:
    args: {kube-api-qps: 5}  # no-effect: clientConnection.qps
    config:
      apiVersion: kubescheduler.config.k8s.io/v1beta3  # managed-setting: /v1"
      profiles:
      - schedulerName: mine  # breaks-cluster: default-scheduler
        pluginConfig: [{name: NodeResourceFit}]  # no-effect: NodeResourcesFit
  kubelet:
    args: {max-pods: 20}
    config:
      maxPods: 30  # no-effect: overrides
      authorization: {mode: AlwaysAllow}  # managed-setting: protection
      evictionSoft: {memory.available: 1Gi}  # missing-field: grace
      kubeReserved: {memroy: 1Gi}  # invalid-value: `memory`
  kubeProxy:
    args: {proxy-mode: ipvs}  # no-effect: config
    config: {ipvs: {scheduler: rr}}  # no-effect: `iptables` mode"#,
    );
}

#[test]
fn allow_overrules_one_finding_and_is_reported_when_it_matches_none() {
    let even = "controlPlane: {replicas: 2}";
    local(&format!("{even}\nallow: [{{code: even-control-planes, path: controlPlane.replicas, reason: a test}}]"));
    local("allow:\n- {code: even-control-planes, path: controlPlane, reason: a test}  # unused-allow: remove");
    local(&format!(
        "{even}  # even-control-planes: odd\nallow:\n- {{code: even-control-planes, path: controlPlane}}  # missing-field: reason"
    ));
    local("allow:\n- {code: syntax, path: a, reason: b}  # invalid-value: cannot be overruled");
}

#[test]
fn fix_fixes_what_has_one_answer_and_keeps_the_rest_byte_for_byte() {
    let file = |keys: [&str; 5]| {
        let [compute, replicas, label, effect, flag] = keys;
        let text = format!(
            "\u{feff}# ours\n{LOCAL}{compute}:   # pools\n\n- {replicas}: 2\n  labels: {{a: {label}}}\n  taints: [{{key: a, effect: '{effect}'}}]\nkubernetes: {{etcd: {{args: {{{flag}: 1}}}}}}\nnonsense: 1\n"
        );
        text.replace('\n', "\r\n")
    };
    let project = Project::new(&file(["Compute", "replica", "no", "noschedule", "--max-wals"]));
    project.run("check --depth file --fix").fails(3, &["nonsense", "1 error\n"]);
    assert_eq!(project.read("install-config.yaml"), file(["compute", "replicas", "\"no\"", "NoSchedule", "max-wals"]));
}

/// Runs `--fix` on a pool, and returns what is then written and what is then reported.
fn fixed_pool(pool: &str) -> (String, String) {
    let start = format!("{LOCAL}compute:\n");
    let project = Project::new(&format!("{start}{pool}"));
    let report = project.run("check --depth file --fix").stdout;
    (project.read("install-config.yaml").replacen(&start, "", 1), report)
}

#[test]
fn fix_keeps_the_lines_after_a_block_scalar() {
    let pool = "- taints:\n  - key: a\n    effect: >-\n      noschedule\n  - key: b\n    effect: >-\n      noschedule\n  # end\n";
    assert_eq!(fixed_pool(pool), (pool.replace("noschedule", "NoSchedule"), "no findings\n".into()));
}

#[test]
fn fix_does_not_choose_between_two_slips_of_one_key() {
    let pool = "- replcas: 2\n  replica: 3\n  Name: a\n";
    let (written, report) = fixed_pool(pool);
    assert_eq!(written, pool.replace("Name", "name"));
    assert_has(&report, &["`replcas`", "`replica`", "2 errors\n"]);
}

#[test]
fn fix_changes_an_anchored_value_only_if_every_use_is_wrong() {
    let pool = "- labels: {kind: &e noschedule}\n  taints: [{key: a, effect: *e}]\n";
    let (written, report) = fixed_pool(pool);
    assert_eq!(written, pool);
    assert_has(&report, &["1 error\n"]);
    let pool = "- taints: [{key: a, effect: &e noschedule}, {key: b, effect: *e}]\n";
    assert_eq!(fixed_pool(pool).0, pool.replace("noschedule", "NoSchedule"));
}

#[test]
fn a_key_that_a_flag_overrides_is_reported_across_levels_and_names() {
    local(
        "compute:
- kubelet:
    config:
      maxPods: 50  # no-effect: --max-pods
- name: other
  kubelet: {args: {max-pods: 50, registry-burst: 9}}
kubernetes:
  kubelet:
    args: {max-pods: 20, pod-max-pids: 100}
    config:
      registryBurst: 5
      podPidsLimit: 200  # no-effect: --pod-max-pids
  scheduler:
    args: {leader-elect-retry-period: 3s}
    config: {leaderElection: {retryPeriod: 4s}}  # no-effect: overrides
  containerd:
    args: {log-level: warn}
    config: {debug: {level: debug}}  # no-effect: overrides",
    );
}

#[test]
fn a_disabled_admission_plugin_is_reported_where_the_file_rests_on_it() {
    let disabled = "kubernetes:\n  apiServer:\n    args:\n      disable-admission-plugins:";
    local(&format!("{disabled} ValidatingAdmissionPolicy  # no-effect: unenforcedPolicies"));
    local(&format!(
        "networking: {{unenforcedPolicies: Allow}}\n{disabled} ValidatingAdmissionPolicy  # breaks-cluster: PersistentVolume"
    ));
    local(&format!(
        "{disabled} PodSecurity
      admission-control-config-file: /etc/a
    files: [{{path: /etc/a, content: 'plugins: [{{name: PodSecurity}}]'}}]  # no-effect: switched off"
    ));
}

#[test]
fn a_toml_file_is_read_as_toml_whatever_its_name() {
    for name in ["x.TOML", "containerd.conf"] {
        let project = Project::new(&format!("{LOCAL}kubernetes: {{containerd: {{configFile: ./{name}}}}}\n"));
        project.write(name, "version = 2\noom_score = 1\n");
        assert_eq!(project.ok("check --depth file"), "no findings\n");
    }
}

#[test]
fn what_toml_cannot_hold_is_refused_whatever_is_allowed() {
    local(
        "allow: [{code: no-effect, path: kubernetes.containerd, reason: a test}]
kubernetes:
  containerd:
    config:
      oom_score: null  # invalid-value: TOML
      grpc: {uid: 18446744073709551615}  # invalid-value: TOML",
    );
}

#[test]
fn a_no_break_space_is_named() {
    for lines in [
        "baseDomain:\u{a0}example.test  # syntax: no-break space\npublish: External",
        "baseDomain\u{a0}: example.test  # syntax: no-break space",
        "networking:\n  networkType:\u{a0}None  # syntax: no-break space",
        "networking:\n\u{a0}\u{a0}networkType: None  # syntax: no-break space",
        "networking: {networkType:\u{a0}None}  # syntax: no-break space",
        "networking:\n  networkType: None\u{a0}  # invalid-value: None<U+00A0>",
        "kubernetes: {etcd: {env: {A: 10\u{a0}km, B: 'a:\u{a0}b'}}}\n# note:\u{a0}fine",
    ] {
        local(lines);
    }
}

#[test]
fn the_remains_of_pasting_are_named_in_yaml_and_toml() {
    Project::new(&format!("```yaml\n{LOCAL}```\n")).run("check --depth file").fails(3, &["code fence"]);
    let project = Project::new(&format!("{LOCAL}kubernetes: {{containerd: {{configFile: a.toml}}}}\n"));
    for (text, cause) in [("```toml\nversion = 2\n```\n", "code fence"), ("version =\u{a0}2\n", "no-break space")] {
        project.write("a.toml", text);
        project.run("check --depth file").fails(3, &[cause]);
    }
}

#[test]
fn reports_name_the_place_in_every_format() {
    let project = Project::new(&format!("{LOCAL}compute:\n- {{labels: {{a: b}}, replica: 3}}\n"));
    let text = "error[unknown-field]: unknown field `replica`
 --> install-config.yaml:5:20
  |
5 | - {labels: {a: b}, replica: 3}
  |                    ^^^^^^^
  |
  = help: did you mean `replicas`?

1 error; `seatrial check --fix` fixes 1
";
    assert_eq!(project.run("check --depth file").stdout, text);
    let finding = &project.findings("--depth file")[0];
    assert_eq!((&finding["column"], &finding["path"]), (&20.into(), &"compute[0].replica".into()));
    let sarif: Value = serde_json::from_str(&project.run("check --depth file --format sarif").stdout).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert_eq!(
        (&result["ruleId"], &result["locations"][0]["physicalLocation"]["region"]["startLine"]),
        (&"unknown-field".into(), &5.into())
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let chain: String = (1..70).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (text, cause) in [
        (format!("{LOCAL}#{}", "x".repeat(8 << 20)), "8 MiB"),
        (format!("a: {}", "[".repeat(1 << 20)), "64 levels"),
        ("- ".repeat(100_000), "64 levels"),
        (format!("a0: &a0 x\n{bomb}"), "aliases"),
        (format!("a0: &a0 x\n{chain}"), "64 levels"),
    ] {
        Project::new(&text).run("check --depth file").fails(3, &["too-large", cause]);
    }
    let project = Project::new("");
    project.write("install-config.yaml", b"\xff\xfea\0");
    project.run("check --depth file").fails(3, &["UTF-8"]);
    project.run("check --depth file elsewhere.yaml").fails(3, &["elsewhere.yaml"]);
}

#[test]
fn a_file_that_is_no_bundle_changes_nothing() {
    let _turn = isolate();
    let project = Project::new(&format!("{LOCAL}artifacts: {{bundle: install-config.yaml}}\n"));
    project.ok("check --depth file");
    project.run("apply").fails(3, &["bundle"]);
    assert_eq!(std::fs::read_dir(project.folder.path()).unwrap().count(), 1);
}

const MACHINE_SET: &str = "apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata: {name: gpu, namespace: openshift-machine-api, resourceVersion: '7'}
spec:
  selector: {matchLabels: {set: gpu}}
  template:
    metadata: {labels: {set: gpu}}
    spec:
      providerSpec:
        value:
          kind: GCPMachineProviderSpec
          region: us-central1
          zone: us-central1-a
          machineType: n1-standard-4 # the smallest that will do
          guestAccelerators:
          - acceleratorCount: 2
            acceleratorType: nvidia-tesla-v100
status: {replicas: 0}
";

#[test]
fn machine_sets_are_checked_as_oc_prints_them_and_their_gpus_are_fixed() {
    let project = Project::new("");
    let item = MACHINE_SET.trim_end().replace('\n', "\n  ");
    for (text, sets) in [
        (MACHINE_SET.to_owned(), 1),
        (format!("\u{feff}{MACHINE_SET}---\n{MACHINE_SET}").replace('\n', "\r\n"), 2),
        (format!("apiVersion: v1\nkind: List\nitems:\n- {item}\n- {item}\n"), 2),
    ] {
        project.write("sets.yaml", &text);
        let lines: Vec<_> =
            (1..).zip(text.lines()).filter(|(_, it)| it.contains("guestAccelerators")).map(|(at, _)| at).collect();
        let findings = project.findings("sets.yaml");
        let errors = findings.iter().filter(|it| it["severity"] == "error");
        assert_eq!(errors.map(|it| it["line"].as_u64().unwrap()).collect::<Vec<_>>(), lines);
        project.ok("check --fix sets.yaml");
        for part in ["gpus:", "count: 2", "type: nvidia-tesla-v100", "onHostMaintenance: Terminate", "# the smallest"] {
            assert_eq!(project.read("sets.yaml").matches(part).count(), sets, "{}", project.read("sets.yaml"));
        }
    }
    for (kind, cause) in [("kind: machineset", "this is a `machineset`"), ("", "`kind` is missing")] {
        project.write("sets.yaml", MACHINE_SET.replace("kind: MachineSet", kind));
        let findings = project.findings("sets.yaml");
        assert_eq!(findings.len(), 1, "{findings:?}");
        assert_has(findings[0]["message"].as_str().unwrap(), &[cause]);
    }
    assert_has(&project.ok("explain machineset.spec.template.spec.providerSpec.value.gpus"), &["count <integer>"]);
}

#[test]
fn a_pool_with_gpus_gets_the_operator_unless_the_file_says_no() {
    for (platform, pool) in [
        ("gcp: {projectID: made-up, region: us-central1}", "gcp: {type: g2-standard-4}"),
        ("ibmcloud: {region: eu-de}", "ibmcloud: {type: gx3-16x80x1l4}"),
    ] {
        let config = format!(
            "apiVersion: v1\nmetadata: {{name: a}}\nplatform: {{{platform}}}\ncompute: [{{platform: {{{pool}}}}}]\n"
        );
        let releases = |more: &str| {
            let checked = seatrial_check::Checked::text(
                "a",
                format!("{config}{more}").into(),
                Default::default(),
                seatrial_platforms::REGISTRY,
            );
            checked.spec().unwrap().releases.into_iter().map(|release| release.name).collect::<Vec<_>>()
        };
        assert_eq!(releases(""), ["gpu-operator"]);
        assert_eq!(releases("gpuOperator: {enabled: false}"), [""; 0]);
    }
}
