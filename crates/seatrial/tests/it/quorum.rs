//! Three control planes: etcd's members, partitions, hosts that are away, and the lock.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::hosts::{Hosts, address};
use crate::support::writer::Writer;
use crate::support::*;

const ETCD_UNIT: &str = "/etc/systemd/system/etcd.service";

/// `verb` is `-I` to cut a host's etcd off from its peers, and `-D` to fix that.
fn partition(hosts: &Hosts, host: u8, verb: &str) {
    hosts.run(
        host,
        &format!("for chain in INPUT OUTPUT; do iptables {verb} $chain -p tcp -m multiport --ports 2380 -j DROP; done"),
    );
}

#[test]
fn a_change_that_etcd_does_not_start_on_is_rolled_back_and_loses_no_write() {
    let cluster = shared::three_hosts();
    let others = || ["host2", "host3"].map(|node| cluster.invocation_ids(node).remove(1));
    let (writer, before) = (Writer::start(&cluster), others());
    // The trial cannot know that sshd has this port.
    cluster.append("kubernetes: {etcd: {args: {listen-metrics-urls: 'http://0.0.0.0:22'}}}");
    cluster.run("apply").fails(5, &["host1", "address already in use", "rolled back"]);
    writer.assert_nothing_is_lost(&cluster, "a change that is rolled back");
    assert_eq!(others(), before);
    cluster.revert();
    cluster.assert_no_changes();
}

#[test]
fn no_etcd_restarts_while_another_is_cut_off() {
    let cluster = shared::three_hosts();
    let writer = Writer::start(&cluster);
    let etcd = || cluster.invocation_ids("host1").remove(1);
    let before = etcd();
    partition(cluster.platform(), 3, "-I");
    cluster.platform().run(1, &format!("echo '# by hand' >>{ETCD_UNIT}"));
    cluster.run("apply").fails(7, &["nothing was changed", "etcd on host3 is cut off"]);
    assert_eq!(etcd(), before);
    cluster.run("status").fails(7, &["NoQuorum", "etcd on host3 is cut off"]);
    partition(cluster.platform(), 3, "-D");
    eventually("etcd has found its peers again", || cluster.run("apply").code == 0);
    writer.assert_nothing_is_lost(&cluster, "a partition");
}

#[test]
fn quorum_is_asked_for_again_before_each_restart() {
    let cluster = shared::three_hosts();
    let hosts = cluster.platform();
    let etcd = || cluster.invocation_ids("host2").remove(1);
    let before = etcd();
    // The partition begins as host1's etcd stops for its restart, which is long after the plan was judged.
    for host in [1, 2] {
        hosts.run(host, &format!("echo '# by hand' >>{ETCD_UNIT}"));
    }
    let applying = cluster.spawn("apply");
    let pid = Pid::from_child(&applying);
    eventually("host1's unit is restored", || !hosts.run(1, &format!("cat {ETCD_UNIT}")).contains("by hand"));
    kill_process(pid, Signal::STOP).unwrap();
    eventually("host1's etcd is back", || hosts.run(1, "pgrep -f '[a]gent install' || true").is_empty());
    partition(hosts, 3, "-I");
    kill_process(pid, Signal::CONT).unwrap();
    Outcome::from(applying.wait_with_output().unwrap()).fails(7, &["host2: etcd", "etcd on host3 is cut off"]);
    assert_eq!(etcd(), before);
    partition(hosts, 3, "-D");
    eventually("etcd has found its peers again", || cluster.run("apply").code == 0);
}

#[test]
fn a_member_that_has_lost_its_data_joins_again() {
    let cluster = shared::three_hosts();
    cluster.platform().run(2, "systemctl stop etcd; cd /var/lib/etcd/member; rm -r snap; truncate -s 0 wal/*");
    cluster.run("status").fails(7, &["host2: etcd", "seatrial apply"]);
    cluster.ok("apply");
    eventually("the cluster is healthy", || cluster.run("status").code == 0);
    let status = cluster.ok("status");
    assert_eq!((status.matches("Leader").count(), status.matches("Follower").count()), (1, 2), "{status}");
    assert_has(&status, &["No changes"]);
}

#[test]
fn nothing_is_invented_about_a_host_that_is_away() {
    let cluster = shared::three_hosts();
    cluster.platform().cut_power(3);
    let status = cluster.run("status").fails(7, &["host3: cannot log in", "Unknown", "0 to create, 0 to change"]);
    assert!(!status.contains("restrict_oom_score_adj") && !status.contains("is started"), "{status}");
    cluster.run("apply").fails(4, &["host-unreachable", &address(3).to_string()]);
    cluster.platform().power_on(3);
    eventually("the cluster is healthy", || cluster.run("status").code == 0);
}

#[test]
fn a_lock_that_is_held_for_a_moment_is_waited_for() {
    let cluster = shared::three_hosts();
    // It is let go three seconds after someone has begun to wait for it.
    let hold = "until pgrep -f '^flock --*w'; do sleep 0.1; done; sleep 3";
    cluster.platform().run(2, &format!("systemd-run --quiet flock --shared /run sh -c \"{hold}\""));
    cluster.ok("apply");
}

#[test]
fn copies_of_the_folder_cannot_apply_at_once_or_undo_each_other() {
    let cluster = shared::three_hosts();
    let colleague = cluster.copy();
    colleague.edit("install-config.yaml", "controlPlane: {", "controlPlane: {labels: {from: colleague}, ");
    let applying = colleague.spawn("apply");
    eventually("the colleague's apply has begun", || colleague.read("metadata.json") != cluster.read("metadata.json"));
    kill_process(Pid::from_child(&applying), Signal::STOP).unwrap();
    let refused = cluster.run("apply");
    kill_process(Pid::from_child(&applying), Signal::CONT).unwrap();
    refused.fails(1, &["another seatrial command is changing this cluster"]);
    Outcome::from(applying.wait_with_output().unwrap()).ok();

    cluster.run("apply").fails(1, &["another copy of this folder", "--supersede"]);
    assert_has(&cluster.kubectl("get node host1 --show-labels"), &["from=colleague"]);
    cluster.ok("apply --supersede");
    assert!(!cluster.kubectl("get node host1 --show-labels").contains("from=colleague"));
}

/// Makes a program fail on a host, until the result is dropped.
struct Broken<'a>(&'a Hosts, u8, &'static str);

impl<'a> Broken<'a> {
    fn new(hosts: &'a Hosts, host: u8, program: &'static str) -> Self {
        hosts.run(host, &format!("ln -s /bin/false /usr/local/bin/{program}"));
        Self(hosts, host, program)
    }
}

impl Drop for Broken<'_> {
    fn drop(&mut self) {
        self.0.run(self.1, &format!("rm /usr/local/bin/{}", self.2));
    }
}

#[test]
fn a_control_plane_that_cannot_be_locked_is_not_passed_over() {
    let cluster = shared::three_hosts();
    let _flock = Broken::new(cluster.platform(), 2, "flock");
    cluster.run("apply").fails(4, &["host2: cannot take the lock"]);
}

#[test]
fn the_state_must_reach_most_control_planes() {
    let cluster = shared::three_hosts();
    let _first = Broken::new(cluster.platform(), 2, "sync");
    cluster.ok("apply");
    let _second = Broken::new(cluster.platform(), 3, "sync");
    cluster.run("apply").fails(1, &["cannot copy the state", "host2"]);
}
