//! `import inventory`.

use std::process::Command;

use seatrial_import::inventory::Inventory;
use serde_json::{Value, json};

use crate::support::*;

const AWKWARD: &str = r#"
lonely a=1
; a comment
[masters]
m[01:03].example.test:2222 quoted="1" float=3.10 octal=010 yes=yes true=True map="{'x': 'y'}" lost={'x':'y'} cut=abc#d
[nodes] # a comment
n[a:e:2] list="[1, 'two', None]" level=host json='{"enabled": true}' escaped=a\ b
h[:1]-[x:y] hex=0x10 big=1_000 tuple=1,2 negative=-5 empty=
[2001:db8::1]:22
[nodes]
na again=1
[OSEv3:children]
masters
nodes
[OSEv3:vars]
level=parent
text = "1"
map={'a': [1, 2.5, (3,)], 4: u'b' 'c\n',}
wrapped="{'x': 'y'}"
json={"enabled": true}
remark=abc # c
number=5 # c
template={{ other }}
repeated=1
repeated=2
from_files=ini
[nodes:vars]
level=child
[a]
nc
[b]
nc
[a:vars]
tie=a
ansible_group_priority=5
[b:vars]
tie=b
"#;

const AS_YAML: &str = "all:
  vars: {octal: 010, sixty: '1:30', plain_sixty: 1:30, switch: off}
  children:
    OSEv3:
      vars: {level: parent}
      children:
        masters:
          hosts:
            m[1:2].example.test:
        nodes:
          vars: {level: child}
          hosts:
            n1:2222: {labels: {a: yes}}
";

#[test]
fn the_reader_agrees_with_ansible() {
    let project = Project::new("");
    project.write("group_vars/all.yml", "from_files: all\nswitch: no\n");
    project.write("group_vars/masters/b.json", r#"{"from_files": "masters-b"}"#);
    project.write("group_vars/masters/a", "from_files: masters-a\nonly_a: 0x1f\n");
    project.write("host_vars/na", "level: host file\n");
    for (name, text) in [("hosts", AWKWARD), ("crlf", &AWKWARD.replace('\n', "\r\n")), ("hosts.yml", AS_YAML)] {
        project.write(name, text);
        let mut ansible = Command::new("ansible-inventory");
        ansible
            .args(["--list", "-i", name])
            .current_dir(project.folder.path())
            .env("ANSIBLE_INVENTORY_UNPARSED_FAILED", "true");
        let theirs: Value =
            serde_json::from_str(&Outcome::of(ansible.env("LC_ALL", "C.UTF-8").env("HOME", project.path("home"))).ok())
                .unwrap();

        let ours = Inventory::read(&project.path(name)).unwrap();
        let variables = |host| {
            ours.variables_of(host).into_iter().map(|(name, it)| (name, Value::clone(&it.value))).collect::<Value>()
        };
        assert_eq!(
            ours.hosts().map(|(host, _)| (host, variables(host))).collect::<Value>(),
            theirs["_meta"]["hostvars"]
        );
        for (group, hosts) in
            theirs.as_object().unwrap().iter().filter_map(|(group, it)| Some((group, it["hosts"].as_array()?)))
        {
            assert!(
                hosts.iter().all(|host| ours.groups_of(host.as_str().unwrap()).contains(&group.as_str())),
                "{group}"
            );
        }
    }
}

#[test]
fn what_carries_over_passes_the_trial_and_the_rest_is_listed_by_line() {
    let _turn = isolate();
    let mut project = Project::new("");
    project.write(
        "hosts",
        r#"[OSEv3:children]
masters
nodes
lb
[OSEv3:vars]
ansible_user=admin
openshift_hosted_router_replicas=2
osm_api_server_args={'max-requests-inflight': ['800'], 'insecure-port': ['0'], 'secure-port': ['8443']}
osm_controller_args={{ elsewhere }}
openshift_master_api_env_vars={"GOGC": 80}
openshift_https_proxy=http://user:made-up-password@proxy.example.test:3128
openshift_node_kubelet_args={'max-pods': ['120'], 'kube-reserved': ['cpu=200m,memory=512M'], 'eviction-hard': ['memory.available<100Mi']}
openshift_master_audit_config={"enabled": true, "auditFilePath": "/var/log/audit.log", "maximumRetainedFiles": 5}
openshift_master_scheduler_predicates=[{"name": "PodFitsPorts"}, {"name": "Region", "argument": {"serviceAffinity": {"labels": ["region"]}}}, {"name": "NotOld", "argument": {"labelsPresence": {"labels": ["retiring"], "presence": false}}}]
openshift_master_scheduler_priorities=[{"name": "MostRequestedPriority", "weight": 5}, {"name": "SelectorSpreadPriority", "weight": 1}, {"name": "Zone", "weight": 2, "argument": {"serviceAntiAffinity": {"label": "zone"}}}]
openshift_cloudprovider_kind=gce
openshift_storageclass_parameters={'type': 'pd-ssd'}
osm_host_subnet_length=8
[masters]
m[1:2].example.test
[lb]
lb.example.test
[nodes]
m[1:2].example.test openshift_node_group_name=node-config-master
n[1:2].example.test openshift_node_labels="{'zone': 'east'}"
i1 ansible_host=192.0.2.9 ansible_user=root openshift_node_group_name=node-config-infra openshift_schedulable=false
"#,
    );
    let imported = project.run("import inventory hosts");
    let remarks = [
        "hosts:7: openshift_hosted_router_replicas: no equivalent",
        "hosts:8: osm_api_server_args: `insecure-port` has no equivalent",
        "hosts:8: osm_api_server_args: `secure-port` is left out",
        "hosts:9: osm_controller_args: it is a template",
        "hosts:11: openshift_https_proxy: it holds a secret",
        "hosts:14: openshift_master_scheduler_predicates: the predicate `Region` has no equivalent",
        "hosts:22: lb.example.test: this host is neither",
    ];
    assert_has(&imported.stderr, &remarks);
    assert!(!format!("{imported:?}").contains("made-up-password"));
    project.configure(&imported.ok());
    project.env.push(("HTTPSPROXY", "http://proxy.example.test:3128".into()));
    assert_eq!(project.findings("--depth trial --artifacts packages"), [Value::Null; 0]);

    let config: Value = serde_saphyr::from_str(&project.read("install-config.yaml")).unwrap();
    for (pointer, value) in [
        ("/platform/ssh", json!({"user": "admin", "cloudProvider": "gce"})),
        ("/compute/0/labels", json!({"zone": "east"})),
        ("/compute/0/platform/ssh/hosts/1/address", json!("n2.example.test")),
        ("/compute/1/platform/ssh/hosts", json!([{"address": "192.0.2.9", "user": "root"}])),
        ("/compute/1/taints/0/effect", json!("NoSchedule")),
        ("/networking/clusterNetwork/0/hostPrefix", json!(24)),
        ("/kubernetes/apiServer/args/max-requests-inflight", json!(800)),
        ("/kubernetes/apiServer/args/audit-log-maxbackup", json!(5)),
        ("/kubernetes/apiServer/env/GOGC", json!("80")),
        ("/kubernetes/kubelet/config/kubeReserved", json!({"cpu": "200m", "memory": "512M"})),
        (
            "/kubernetes/scheduler/config/profiles/0/plugins/score/enabled",
            json!([{"name": "NodeResourcesFit", "weight": 5}, {"name": "PodTopologySpread", "weight": 2}]),
        ),
        ("/kubernetes/scheduler/config/profiles/0/pluginConfig/0/args/scoringStrategy/type", json!("MostAllocated")),
        ("/storage/defaultClass/parameters/type", json!("pd-ssd")),
    ] {
        assert_eq!(config.pointer(pointer), Some(&value), "{pointer}");
    }
    assert!(config.pointer("/kubernetes/scheduler/config/profiles/0/plugins/filter").is_none());
}

#[test]
fn a_broken_inventory_gets_its_line_and_no_output() {
    for (text, complaint) in [
        ("[masters]\nm1 ; comment\n", "hosts:2: word 2 has no `=`"),
        ("[masters:child]\n", "hosts:1: `[masters:child]` is no section"),
        ("[masters]\nm1\n[OSEv3:vars]\na=1\n", "hosts:3: the group `OSEv3` is never defined"),
        ("[masters]\nm[0:9999][0:9999]\n", "more than 10,000"),
        ("[masters]\nm1\n[a:children]\nb\n[b:children]\na\n", "its own children"),
        ("[nodes]\nn1\n", "no host in the group `masters`"),
    ] {
        let project = Project::new("");
        project.write("hosts", text);
        let outcome = project.run("import inventory hosts");
        assert_eq!(outcome.stdout, "");
        outcome.fails(3, &[complaint]);
    }
}

fn imported(text: &str) -> Outcome {
    let project = Project::new("");
    project.write("hosts", text);
    project.run("import inventory hosts")
}

#[test]
fn an_inventory_with_cr_line_ends_means_the_same() {
    let text = "# ours\n[masters]\nm1\n[nodes]\nn1 ansible_user=admin\n";
    assert_eq!(imported(&text.replace('\n', "\r")).ok(), imported(text).ok());
}

#[test]
fn a_range_that_runs_backwards_is_refused() {
    for range in ["05:01", "b:a", "z:a"] {
        imported(&format!("[masters]\nm1\n[nodes]\nnode[{range}]\n")).fails(3, &["hosts:4:", "runs backwards"]);
    }
}

#[test]
fn a_no_break_space_between_a_hosts_words_is_named() {
    imported("[masters]\nm1 ansible_user=admin\u{a0}ansible_port=2222\n").fails(3, &["hosts:2:", "no-break space"]);
}
