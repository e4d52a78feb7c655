//! Real clusters on plain SSH hosts.

use std::process::Command;

use seatrial_base::Artifact;
use serde_json::{Value, json};

use crate::support::hosts::{GATEWAY, Hosts, address, config, machines};
use crate::support::mirror::{Registry, Server, packaged, upstream};
use crate::support::schedule::Demand;
use crate::support::writer::Writer;
use crate::support::*;

const CONTROL_PLANES: [&str; 3] = ["host1", "host2", "host3"];

fn scheduler(strategy: &str) -> String {
    let fit = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}});
    let score = json!({"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit", "weight": 1}]});
    json!({"env": {"FROM_FILE": strategy}, "config": {"profiles": [{"pluginConfig": [fit], "plugins": {"score": score}}]}}).to_string()
}

/// How many of four bare pods land on the fullest node. They are large against what runs already, and never start.
fn fullest(project: &Project) -> usize {
    let total: u64 = project
        .kubectl("get node host4 -o jsonpath={.status.allocatable.memory}")
        .trim_end_matches("Ki")
        .parse()
        .unwrap();
    let container = json!({"name": "a", "image": "none.invalid/a:1", "imagePullPolicy": "Never", "resources": {"requests": {"memory": format!("{}Ki", total / 5), "cpu": "1m"}}});
    let pod = |n| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("bare-{n}")}, "spec": {"containers": [container]}});
    project
        .create(&json!({"apiVersion": "v1", "kind": "List", "items": (0..4).map(pod).collect::<Value>()}).to_string())
        .ok();
    let nodes = || project.kubectl("get pods -o jsonpath={.items[*].spec.nodeName}");
    eventually("the pods are scheduled", || nodes().split_whitespace().count() == 4);
    let on_first = nodes().matches("host4").count();
    project.kubectl("delete pods --all --force");
    on_first.max(4 - on_first)
}

/// Runs `check` with each control plane's scheduler as the leader in turn.
fn on_every_leader(project: &Project, hosts: &Hosts, check: impl Fn()) {
    for leader in 1..=3 {
        let others = || (1..=3).filter(move |host| *host != leader);
        others().for_each(|host| drop(hosts.run(host, "systemctl stop kube-scheduler")));
        let holder = || project.kubectl("-n kube-system get lease kube-scheduler -o jsonpath={.spec.holderIdentity}");
        eventually("the lease has moved", || holder().starts_with(&format!("host{leader}")));
        check();
        others().for_each(|host| drop(hosts.run(host, "systemctl start kube-scheduler")));
    }
}

/// The units of these nodes that restart while `work` runs.
fn restarts(project: &Project, nodes: &[&str], work: impl FnOnce()) -> Vec<String> {
    let state = || nodes.iter().flat_map(|node| project.invocation_ids(node)).collect::<Vec<_>>();
    let before = state();
    work();
    let unit = |line: String| line.split(".service").next().unwrap().replace("Id=", "");
    state().into_iter().filter(|line| !before.contains(line)).map(unit).collect()
}

#[test]
#[ignore = "make soak"]
fn five_bare_hosts_become_a_cluster_that_the_file_governs() {
    let hosts = Hosts::boot_in_turn(5, Some(isolate_as(Demand::Alone)));
    let before: Vec<_> = (1..=5).map(|host| hosts.inventory(host)).collect();
    let all = machines(&[1, 2, 3], &[4, 5]);
    let project = hosts.project(&format!("{all}kubernetes: {{scheduler: {}}}\n", scheduler("MostAllocated")));
    assert_eq!(project.ok("check"), "no findings\n");
    assert_has(&project.ok("stage"), &["5 machines"]);
    assert_eq!(hosts.run(1, "ls /etc/systemd/system | grep -c kube || true"), "0\n");
    let created = project.run("create cluster");
    assert!(!created.stderr.contains("copy of"), "{}", created.stderr);
    created.ok();
    project.ok("verify");
    on_every_leader(&project, &hosts, || assert_eq!(fullest(&project), 4));

    let spread = format!("{all}kubernetes: {{scheduler: {}}}\n", scheduler("LeastAllocated"));
    project.configure(&config(&spread));
    assert_has(
        &project.ok("plan"),
        &[
            "host3\n  ~ kube-scheduler (restarts kube-scheduler)",
            "-   FROM_FILE=\"MostAllocated\"",
            "type: LeastAllocated",
        ],
    );
    let restarted = restarts(&project, &["host1", "host2", "host3", "host4"], || drop(project.ok("apply")));
    assert_eq!(restarted, CONTROL_PLANES.map(|node| format!("{node} kube-scheduler")));
    assert!(
        CONTROL_PLANES.iter().all(|node| project
            .process(node, "kube-scheduler", "environ")
            .contains(&"FROM_FILE=LeastAllocated".into()))
    );
    on_every_leader(&project, &hosts, || assert_eq!(fullest(&project), 2));

    a_client_rides_out_every_change(&project, &hosts, &all);
    hand_edits_are_shown_restored_and_kept(&project, &hosts);
    a_lost_state_is_recovered(&project, &all);

    (1..=3).for_each(|host| {
        drop(hosts.run(host, "systemctl kill -s KILL kube-apiserver; systemctl stop kubelet kube-apiserver etcd"))
    });
    project.ok("apply");
    project.ok("status");

    hosts.run(4, "mkdir /srv/remote /var/lib/kubelet/volume; echo precious >/srv/remote/data; mount --bind /srv/remote /var/lib/kubelet/volume");
    hosts.cut_power(5);
    project.run("destroy cluster --yes").fails(4, &["host5", "stays in the ledger"]);
    assert_eq!(hosts.run(4, "cat /srv/remote/data; rm -r /srv/remote"), "precious\n");
    hosts.power_on(5);
    project.ok("destroy cluster --yes");
    for (host, before) in (1..=5).zip(before) {
        hosts.assert_as_before(host, &before);
    }
}

fn a_client_rides_out_every_change(project: &Project, hosts: &Hosts, all: &str) {
    let rolled = format!(
        "{all}kubernetes: {{apiServer: {{args: {{event-ttl: 2h}}}}, etcd: {{args: {{snapshot-count: 9999}}}}}}\n"
    );
    let writer = Writer::start(project);
    project.configure(&config(&rolled));
    project.ok("apply");
    writer.finish(project, "a rolling change");
    assert!(!project.process("host2", "kube-scheduler", "environ").iter().any(|entry| entry.starts_with("FROM_FILE")));

    let writer = Writer::start(project);
    hosts.cut_power(1);
    project.run("status").fails(7, &["host1"]);
    // The nodes that went through the dead server must find another by themselves.
    project.kubectl(&format!("run after --image {BUSYBOX} -- sleep 1000"));
    project.kubectl("wait --for=condition=Ready --timeout=120s pod/after");
    writer.finish(project, "the death of a control plane");
    project.run("apply").fails(4, &["host-unreachable", &address(1).to_string()]);
    hosts.power_on(1);
    project.ok("apply");
    // With nothing to change, `apply` waits for some API server, and host1's may still be starting.
    eventually("host1's API server is ready", || project.run("status").stdout.contains("is healthy"));
}

fn hand_edits_are_shown_restored_and_kept(project: &Project, hosts: &Hosts) {
    hosts.run(
        2,
        "echo '# by hand' >>/etc/seatrial/kube-scheduler.yaml; mkdir /etc/systemd/system/kubelet.service.d
        printf '[Service]\\nEnvironment=A=b\\n' >/etc/systemd/system/kubelet.service.d/override.conf",
    );
    hosts.run(
        4,
        "rm /etc/cni/net.d/10-seatrial.conflist; echo >>/opt/cni/bin/portmap; systemctl disable --quiet kube-proxy",
    );
    project.kubectl("label node host5 node-role.kubernetes.io/worker- theirs=kept");
    let drift = [
        "kube-scheduler.yaml: was changed outside",
        "override.conf: was added outside",
        "10-seatrial.conflist: was removed outside",
        "portmap",
        "at boot",
        "labels",
    ];
    assert_has(&project.ok("status"), &drift);
    assert_has(&project.ok("plan"), &drift);
    project.ok("apply");
    assert_eq!(project.changes(), [Value::Null; 0]);
    assert_has(
        &hosts.run(2, "grep -r '' /var/lib/seatrial/edits"),
        &["kube-scheduler.yaml:# by hand", "override.conf:Environment=A=b"],
    );
    assert_has(&project.kubectl("get node host5 --show-labels"), &["theirs=kept", "node-role.kubernetes.io/worker="]);
}

fn a_lost_state_is_recovered(project: &Project, all: &str) {
    let original = project.read("install-config.yaml");
    let kubeconfig = project.read("auth/kubeconfig");
    sh(&format!("cd '{}'; rm -r state auth", project.folder.path().display()));
    assert_has(&project.ok("apply"), &["nothing changed"]);
    assert_eq!(project.read("auth/kubeconfig"), kubeconfig);

    project.configure(&config(&format!("{all}networking:\n  serviceNetwork: [172.31.0.0/16]\n")));
    project.run("apply").fails(3, &["cannot-change", "install-config.yaml:8:"]);
    project.configure(&original);
}

#[test]
fn control_planes_and_workers_come_and_go() {
    let hosts = Hosts::boot(5);
    let before = hosts.inventory(4);
    let project = hosts.project(&machines(&[1], &[4]));
    project.ok("create cluster");
    let members = |node: &str| {
        let tls = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";
        project
            .on(node, &format!("cd /etc/kubernetes/pki/etcd; etcdctl {tls} member list | cut -d, -f3,6 | sort | xargs"))
    };
    project.kubectl(&format!("create deployment web --replicas 0 --image {BUSYBOX} -- httpd -f"));
    project.kubectl(
        "patch deployment web -p '{\"spec\": {\"template\": {\"spec\": {\"terminationGracePeriodSeconds\": 0}}}}'",
    );
    project.kubectl("scale deployment web --replicas 1");
    project.kubectl("rollout status deployment web");
    project.kubectl("create poddisruptionbudget web --selector app=web --min-available 1");

    project.configure(&config(&machines(&[1, 2, 3], &[5])));
    project.run("apply").fails(2, &["host4", "needs approval"]);
    let applying = project.spawn("apply --yes");
    assert_eq!(
        signal_at(applying, "a disruption budget does not let the pod default/web", rustix::process::Signal::INT),
        Some(8)
    );
    assert_eq!(project.kubectl("get pods -o jsonpath={.items[*].spec.nodeName}"), "host4");
    assert_eq!(members("host1"), "host1, false host2, false host3, false\n");
    project.kubectl("delete poddisruptionbudget web");
    project.ok("apply --yes");
    project.kubectl("rollout status deployment web");
    hosts.assert_as_before(4, &before);
    assert_eq!(project.changes(), [Value::Null; 0]);

    // The first control plane dies for good, and a former worker takes its place.
    let dns = project.kubectl("-n kube-system get pods -l k8s-app=kube-dns -o jsonpath={.items[*].spec.nodeName}");
    assert!(dns.split(' ').any(|node| node != "host1"), "{dns}");
    hosts.cut_power(1);
    project.configure(&config(&machines(&[2, 3, 4], &[5])));
    project.run("apply --yes").fails(4, &["host1", "--forget host1"]);
    project.ok("apply --yes --forget host1");
    assert_eq!(members("host4"), "host2, false host3, false host4, false\n");

    project.configure(&config(&machines(&[4], &[5])));
    project.ok("apply --yes");
    assert_eq!(members("host4"), "host4, false\n");
    assert_eq!(project.kubectl("get nodes -o name"), "node/host4\nnode/host5\n");
    project.kubectl("get deployment web");
    project.ok("verify");
}

#[test]
fn the_live_check_reports_every_host_at_once_and_changes_none() {
    let hosts = Hosts::boot(8);
    hosts.run(2, "rm /etc/sudoers.d/admin");
    hosts.run(3, "mkdir -p /var/lib/etcd/member; touch /etc/systemd/system/containerd.service");
    hosts
        .run(4, "systemd-run --quiet --socket-property ListenStream=10250 true; ip address add 10.128.5.1/24 dev eth0");
    hosts.run(
        5,
        &format!(
            "hostname host1; echo {} >/etc/machine-id; rm /usr/sbin/iptables",
            hosts.run(1, "cat /etc/machine-id").trim()
        ),
    );
    hosts.run(8, "ip route add 10.77.0.1 dev eth0; ip route delete 10.77.0.0/24; touch /etc/mine
        printf '#!/bin/sh\\necho 1000000000\\n' | install /dev/stdin /usr/local/bin/date
        printf '#!/bin/sh\\n[ $1 = -m ] && echo aarch64 || /usr/bin/uname $1\\n' | install /dev/stdin /usr/local/bin/uname");
    let project = hosts.project(&format!(
        "{}kubernetes: {{kubelet: {{files: [{{path: /etc/mine, content: x}}]}}}}\n",
        machines(&[1], &[2, 3, 4, 5, 6, 7, 8, 9])
    ));
    let known = project.read("known_hosts");
    let key = |host: usize| known.lines().nth(host - 1).unwrap().split_once(' ').unwrap().1;
    let others: String = known
        .lines()
        .filter(|line| !line.contains(key(6)) && !line.contains(key(7)))
        .flat_map(|line| [line, "\n"])
        .collect();
    project.write("known_hosts", format!("{others}{} {}\n", address(7), key(1)));
    let before = (hosts.inventory(1), project.read("known_hosts"));

    let findings = project.findings("");
    for (host, code, text) in [
        (2, "host-unreachable", "passwordless sudo"),
        (3, "host-in-use", "the unit containerd.service, files in /var/lib/etcd"),
        (4, "host-in-use", "port 10250"),
        (4, "host-unfit", "10.128.5.0/24"),
        (5, "host-unfit", "lacks iptables"),
        (5, "host-unfit", "same name"),
        (5, "host-unfit", "same machine id"),
        (6, "host-unreachable", "is unknown: ssh-ed25519 SHA256:"),
        (7, "host-unreachable", "has changed"),
        (8, "host-unfit", "clock"),
        (8, "host-unfit", "artifacts.agent"),
        (8, "host-unfit", "one link"),
        (8, "host-in-use", "/etc/mine"),
        (9, "host-unreachable", "cannot log in"),
    ] {
        let is_it = |it: &Value| {
            it["code"] == code
                && it["path"] == format!("compute[0].platform.ssh.hosts[{}].address", host - 2)
                && it.to_string().contains(text)
        };
        assert!(findings.iter().any(is_it), "host{host} lacks `{text}` in {findings:#?}");
    }
    assert_eq!(findings.len(), 14, "{findings:#?}");
    project.run("create cluster").fails(3, &["nothing was changed"]);
    hosts.assert_as_before(1, &before.0);
    assert_eq!(project.read("known_hosts"), before.1);

    // On a terminal an unknown key is offered for approval, and a changed one never is.
    let on_terminal = |host| {
        project.configure(&config(&machines(&[host], &[])));
        let answer = format!("until grep -qsE 'Trust it|has changed' screen{host}; do sleep 0.1; done; sleep 1");
        let script =
            format!("(timeout 120 sh -c \"{answer}\"; printf 'y\\r') | script -qefc '{BINARY} check' screen{host}");
        Outcome::of(Command::new("sh").args(["-c", &script]).current_dir(project.folder.path()))
    };
    assert_has(&on_terminal(6).ok(), &["SHA256:", "Trust it", "no findings"]);
    assert_has(&project.read("known_hosts"), &[key(6).split(' ').nth(1).unwrap()]);
    assert!(!on_terminal(7).fails(3, &["has changed"]).contains("Trust it"));
}

#[test]
fn upstream_artifacts_registries_keys_and_proxy_reach_the_nodes() {
    let hosts = Hosts::boot(1);
    let before = hosts.inventory(1);
    let (mirror, proxy, cache) = (
        Server::start("127.0.0.1", upstream()),
        Server::start(GATEWAY, Default::default()),
        tempfile::tempdir().unwrap(),
    );
    let registry = format!("{GATEWAY}:5000");
    let mut project = hosts.project(&format!(
        "{}artifacts: {{mirror: '{}'}}
kubernetes: {{version: 1.34.3}}
networking: {{machineNetwork: [{{cidr: 10.77.0.0/24}}]}}
sshKey: {{fromFile: second.pub}}
proxy: {{httpsProxy: '{}'}}
additionalTrustBundle: {{fromFile: ca.pem}}
pullSecret: '{{\"auths\": {{\"{registry}\": {{\"auth\": \"dGVzdGVyOm1hZGUtdXAtcGFzc3dvcmQ=\"}}}}}}'
imageDigestSources: [{{source: source.example.test/team, mirrors: ['{registry}/cache/team']}}]
",
        machines(&[1], &[]),
        mirror.url,
        proxy.url
    ));
    project.env.push(("SEATRIAL_CACHE", cache.path().display().to_string()));
    ["ca.pem", "registry.crt", "registry.key"]
        .iter()
        .zip(certificates(GATEWAY))
        .for_each(|(name, pem)| project.write(name, pem));
    let in_folder = |script: &str| sh(&format!("cd '{}'; {script}", project.folder.path().display()));
    in_folder("ssh-keygen -q -t ed25519 -N '' -f second; htpasswd -Bbc htpasswd tester made-up-password");
    let settings = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": "images"}},
        "http": {"addr": registry, "tls": {"certificate": "registry.crt", "key": "registry.key"}},
        "auth": {"htpasswd": {"realm": "test", "path": "htpasswd"}},
    });
    project.write("registry.yaml", settings.to_string());
    let _registry = Registry::start(&project);

    project.ok("stage");
    assert_has(&hosts.run(1, "find /var/lib/containerd -name coredns"), &["bin/coredns"]);
    assert!(!hosts.run(1, "ps -eo args").contains("/opt/seatrial"));
    project.ok("create cluster");
    let imports =
        || hosts.run(1, "journalctl --sync; journalctl -u containerd | grep -c 'Image.*pause:bundled' || true");
    let at_first = imports();
    hosts.run(1, "systemctl restart seatrial-images");
    assert_eq!(imports(), at_first);
    hosts.run(1, "touch /opt/seatrial/images/pause.tar; systemctl restart seatrial-images");
    eventually("a changed archive is imported again", || imports() != at_first);
    assert_has(&project.read("seatrial.lock"), &["source: upstream", "https://dl.k8s.io/release/v1.34.3/bin/linux/"]);
    project.ok("verify");
    in_folder(&format!(
        "ssh -F /dev/null -i second -o IdentitiesOnly=yes -o UserKnownHostsFile=known_hosts admin@{} true",
        address(1)
    ));

    std::fs::copy(packaged(Artifact::BusyboxImage), project.path("busybox.tar")).unwrap();
    project.ok("image load busybox.tar");
    let push = format!(
        "ctr -n k8s.io images push --tlscacert /etc/seatrial/trust/containerd/bundle.pem -u tester:made-up-password {registry}/cache/team/app:1 {BUSYBOX}"
    );
    let digest =
        project.on("host1", &format!("{push} >/dev/null; ctr -n k8s.io images ls | awk '/busybox/ {{print $3}}'"));
    for (name, image) in [
        ("direct", format!("{registry}/cache/team/app:1")),
        ("mirrored", format!("source.example.test/team/app@{}", digest.trim())),
    ] {
        project.kubectl(&format!("run {name} --image {image} --image-pull-policy Always -- sleep 1000"));
        let waited = project.run(&format!("kubectl -- wait --for=condition=Ready --timeout=40s pod/{name}"));
        assert_eq!(waited.code, 0, "{}", project.kubectl(&format!("describe pod {name}")));
    }
    // A tag is never taken from a mirror, so this goes to its own registry, by way of the proxy.
    project.kubectl("run tagged --image source.example.test/team/app:1");
    eventually("the proxy is asked", || {
        proxy.requests().iter().any(|line| line.starts_with("CONNECT source.example.test:443"))
    });
    assert!(proxy.requests().iter().all(|line| line.contains("example.test")), "{:?}", proxy.requests());

    project.configure(
        &project
            .read("install-config.yaml")
            .replace("sshKey: {fromFile: second.pub}\n", "")
            .replace("dGVzdGVyOm1hZGUtdXAtcGFzc3dvcmQ=", "YTpvdGhlci1zZWNyZXQ="),
    );
    let plan = project.ok("plan") + &project.ok("plan --format json");
    assert!(
        plan.contains("config.json")
            && ["made-up-password", "other-secret", "YTpvdGhl"].iter().all(|it| !plan.contains(it)),
        "{plan}"
    );
    project.ok("apply");
    assert!(!hosts.run(1, "cat ~admin/.ssh/authorized_keys").contains("seatrial"));

    // With no state and no copy of it, a living cluster gets no new keys. metadata.json is still enough to destroy it.
    hosts.run(1, "rm /var/lib/seatrial/cluster.json");
    in_folder("rm -r state");
    project.run("apply").fails(1, &["keys are lost"]);
    project.configure("broken: [");
    project.ok("destroy cluster --yes");
    hosts.assert_as_before(1, &before);
}
