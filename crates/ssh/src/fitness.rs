//! Preflight checks on the hosts' reports, for each host and across hosts. This module does not contact them.

use std::collections::HashMap;
use std::io::Read;
use std::net::Ipv4Addr;

use seatrial_base::{Arch, Failure};
use seatrial_config::model::NetworkType;
use seatrial_config::{Code, Finding, Path};
use seatrial_node::Preflight;
use seatrial_render::{Identity, paths};
use seatrial_spec::{Component, Login, Machine, Pool, Spec, is_node_name};

use crate::report::Report;

const NODE_PORTS: [&str; 5] = ["7443", "10248", "10249", "10250", "10256"];
const CONTROL_PLANE_PORTS: [&str; 5] = ["2379", "2380", "6443", "10257", "10259"];
/// Certificates and tokens tolerate a few minutes of clock skew, and etcd warns from one second.
const LARGEST_SKEW_SECONDS: i64 = 30;
const MIB: u64 = 1024;
/// Destroying a cluster relies on `openat2`.
const OLDEST_KERNEL: (u32, u32) = (5, 6);
/// Debian's and upstream's builds of containerd link against this glibc version.
const OLDEST_LIBC: (u32, u32) = (2, 34);

pub(crate) struct Asked<'s> {
    pub pool: &'s Pool,
    pub machine: &'s Machine,
    pub login: &'s Login,
    pub is_control_plane: bool,
    pub report: Result<Report, Failure>,
}

/// A host that answered, and the findings so far.
struct Judge<'a> {
    spec: &'a Spec,
    host: &'a Asked<'a>,
    report: &'a Report,
    findings: &'a mut Vec<Finding>,
}

pub(crate) fn judge(spec: &Spec, cluster_id: Option<&str>, hosts: &[Asked<'_>]) -> Preflight {
    let mut found = Preflight::default();
    let answered: Vec<_> = hosts.iter().filter_map(|host| Some((host, host.report.as_ref().ok()?))).collect();
    let is_ours =
        |owner: &seatrial_node::Owner| cluster_id.map_or(owner.cluster_name == spec.name, |id| owner.cluster_id == id);
    found.owner = answered.iter().filter_map(|(_, report)| report.owner()).find(is_ours);
    for (host, error) in hosts.iter().filter_map(|host| Some((host, host.report.as_ref().err()?))) {
        let message = error.message();
        let (message, help) = match error.help.clone() {
            Some(help) => (message, help),
            None => (
                format!("cannot become root on {}: {message}", host.login.address),
                "log in as root, or give the user passwordless sudo".into(),
            ),
        };
        found.findings.push(Finding::error(Code::HostUnreachable, &host.machine.path.key("address"), message, help));
    }

    let mut seen: HashMap<(&str, String), &Login> = HashMap::new();
    for (host, report) in &answered {
        let mut judge = Judge { spec, host, report, findings: &mut found.findings };
        judge.system();
        match report.owner() {
            None => judge.vacancy(),
            Some(owner) if found.owner.as_ref().is_some_and(|ours| ours.cluster_id == owner.cluster_id) => {
                judge.taken_paths()
            }
            Some(owner) => {
                let problem =
                    format!("belongs to another cluster, `{}` with the id {}", owner.cluster_name, owner.cluster_id);
                judge.fail(Code::HostInUse, &problem, "destroy that cluster from its own folder, or use another host");
            }
        }
        let Some(identity) = judge.identity() else { continue };
        let unique = [
            ("name", Some(identity.name.clone())),
            ("address", identity.address.map(|it| it.to_string())),
            ("machine id", report.get("machine-id").map(Into::into)),
        ];
        for (what, value) in unique.into_iter().filter_map(|(what, value)| Some((what, value?))) {
            if let Some(other) = seen.insert((what, value.clone()), host.login) {
                let help = match what {
                    "name" => "give each host a `name`",
                    _ => "list each machine once; on a clone, empty /etc/machine-id and reboot",
                };
                judge.fail(Code::HostUnfit, &format!("has the same {what} as {}: {value}", other.address), help);
            }
        }
        found.identities.insert(host.login.clone(), identity);
    }
    if spec.networking.network_type == NetworkType::Routed {
        neighbours(spec, &answered, &mut found);
    }
    found
}

/// Checks that the hosts share a link, because a route to another node's pods needs that node as its next hop.
fn neighbours(spec: &Spec, answered: &[(&Asked<'_>, &Report)], found: &mut Preflight) {
    let address = |host: &Asked<'_>| found.identities.get(host.login)?.address;
    let direct: Vec<Vec<_>> =
        answered.iter().map(|(_, report)| report.routes().filter(|it| it.1).map(|it| it.0).collect()).collect();
    let reaches = |from: usize, to: usize| {
        address(answered[to].0).is_none_or(|to| direct[from].iter().any(|it| it.contains(&to)))
    };
    // Each host is compared with the first only, so that one misplaced host gets one finding.
    for (_, (host, report)) in
        answered.iter().enumerate().skip(1).filter(|(at, _)| !(reaches(*at, 0) && reaches(0, *at)))
    {
        let problem = format!("is not on one link with {}, which `Routed` needs", answered[0].0.login.address);
        let mut judge = Judge { spec, host, report, findings: &mut found.findings };
        judge.fail(Code::HostUnfit, &problem, "put the hosts in one subnet, or choose another `networkType`");
    }
}

fn release(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    numbers.next().zip(numbers.next())
}

impl Judge<'_> {
    fn fail(&mut self, code: Code, problem: &str, help: &str) {
        let message = format!("{} {problem}", self.host.login.address);
        self.findings.push(Finding::error(code, &self.host.machine.path.key("address"), message, help));
    }

    fn unfit_if(&mut self, is_so: bool, problem: &str, help: &str) {
        if is_so {
            self.fail(Code::HostUnfit, problem, help);
        }
    }

    fn listed(&self, key: &str) -> String {
        self.report.all(key).collect::<Vec<_>>().join(", ")
    }

    fn system(&mut self) {
        let report = self.report;
        self.unfit_if(report.get("systemd").is_none(), "does not run systemd", "use a distribution that does");
        let needs_nft =
            self.spec.components[&Component::KubeProxy].config.get("mode").is_some_and(|mode| mode == "nftables");
        let tools: Vec<_> = report.all("missing-tool").filter(|tool| needs_nft || *tool != "nft").collect();
        self.unfit_if(
            !tools.is_empty(),
            &format!("lacks {}", tools.join(", ")),
            "install iproute2, iptables and util-linux, and nftables for that mode",
        );
        let modules = self.listed("missing-module");
        self.unfit_if(
            !modules.is_empty(),
            &format!("cannot load the kernel modules {modules}"),
            "install its kernel's modules",
        );
        let controllers = self.listed("missing-controller");
        self.unfit_if(
            !controllers.is_empty(),
            &format!("lacks the cgroup controllers {controllers}"),
            "switch them on in the kernel's command line",
        );
        let (kernel, libc) = (self.listed("kernel"), self.listed("libc"));
        self.unfit_if(release(&kernel) < Some(OLDEST_KERNEL), &format!("runs Linux {kernel}"), "it needs 5.6 or later");
        self.unfit_if(
            release(&libc) < Some(OLDEST_LIBC),
            &format!("has an old or other C library ({libc})"),
            "it needs glibc 2.34 or later",
        );

        let kubelet = &self.host.pool.kubelet;
        let takes_swap = kubelet.config.get("failSwapOn").is_some_and(|it| it == false)
            || kubelet.args.get("fail-swap-on").is_some_and(|it| it == &["false"]);
        let has_swap = report.get("swap").is_some() && report.get("container").is_none();
        self.unfit_if(
            has_swap && !takes_swap,
            "has swap on, so the kubelet would not start",
            "turn it off, in /etc/fstab too, or set the kubelet's `failSwapOn: false`",
        );
        let (memory, least) =
            (report.number("memory").unwrap_or(0) / MIB, if self.host.is_control_plane { 1700 } else { 700 });
        self.unfit_if(
            memory < least,
            &format!("has {memory} MiB of memory"),
            &format!("it needs at least {least} MiB"),
        );
        let skew = report.clock_skew.abs();
        self.unfit_if(
            skew > LARGEST_SKEW_SECONDS,
            &format!("has a clock {skew} s off this computer's"),
            "set both by NTP",
        );
    }

    /// These checks apply only before the first install, since afterwards seatrial's own components would fail them.
    fn vacancy(&mut self) {
        let report = self.report;
        if report.get("own-units").is_some() {
            let problem = format!("has seatrial's units, but has lost its records in {}", paths::STATE);
            let help = "mount or put back that folder; if it is gone for good, reinstall the host";
            return self.fail(Code::HostInUse, &problem, help);
        }
        let foreign = self.listed("foreign");
        if !foreign.is_empty() {
            let help = "seatrial never overwrites what it did not install; remove that first, or use another host";
            return self.fail(Code::HostInUse, &format!("already has {foreign}"), help);
        }
        self.taken_paths();
        let ours = NODE_PORTS.iter().chain(CONTROL_PLANE_PORTS.iter().filter(|_| self.host.is_control_plane));
        let taken: Vec<_> = ours.filter(|port| report.all("port").any(|used| used == **port)).copied().collect();
        if !taken.is_empty() {
            self.fail(
                Code::HostInUse,
                &format!("has something listening on port {}", taken.join(", ")),
                "stop it, as Kubernetes needs that port",
            );
        }
        let disk = report.number("disk").unwrap_or(0) / MIB;
        self.unfit_if(disk < 2048, &format!("has {disk} MiB free under /var/lib"), "it needs at least 2 GiB");

        let pods = self.spec.pod_networks().into_iter().map(|network| (network, "clusterNetwork"));
        for (ours, key) in pods.chain([(self.spec.service_network(), "serviceNetwork")]) {
            // A wider route through a gateway is no conflict: ours wins, and hides no directly connected network.
            let clashes = |(theirs, is_direct): &(ipnet::Ipv4Net, bool)| {
                ours.contains(theirs) || (*is_direct && theirs.contains(&ours))
            };
            if let Some((theirs, _)) = report.routes().find(clashes) {
                let help = format!("set `{}` to a range that the hosts do not use", Path::of("networking").key(key));
                self.fail(
                    Code::HostUnfit,
                    &format!("uses the network {theirs}, which overlaps the cluster's {ours}"),
                    &help,
                );
            }
        }
    }

    fn taken_paths(&mut self) {
        let taken = self.listed("taken");
        if !taken.is_empty() {
            self.fail(
                Code::HostInUse,
                &format!("already has {taken}"),
                "seatrial never overwrites what it did not install; move it away",
            );
        }
    }

    fn identity(&mut self) -> Option<Identity> {
        let (arch, address) = (self.arch(), self.address());
        let installed = self.report.owner().map(|owner| owner.node);
        if let (Some(installed), Some(given)) = (&installed, &self.host.machine.name)
            && installed != given
        {
            let message = format!("this host is the node `{installed}`, and a node cannot be renamed");
            let help = "remove the host, apply, and add it again under the new name";
            self.findings.push(Finding::error(Code::CannotChange, &self.host.machine.path.key("name"), message, help));
        }
        let is_bare = installed.is_none();
        let name =
            self.host.machine.name.clone().or(installed).unwrap_or_else(|| self.listed("hostname").to_lowercase());
        self.unfit_if(
            !is_node_name(&name) || name == "localhost",
            &format!("is called `{name}`, which cannot be a node's name"),
            "give the host a `name`",
        );
        Some(Identity { name, address: Some(address?), arch: arch?, is_bare })
    }

    fn arch(&mut self) -> Option<Arch> {
        let machine = self.listed("arch");
        let arch = Arch::from_machine(&machine);
        self.unfit_if(arch.is_none(), &format!("has the architecture {machine}"), "seatrial runs on amd64 and arm64");
        let arch = arch?;
        self.unfit_if(
            self.host.pool.arch.is_some_and(|wanted| wanted != arch),
            &format!("is {arch}, unlike its pool"),
            "correct the pool's `architecture`",
        );
        let mut header = Vec::new();
        let agent = self
            .spec
            .artifacts
            .agent
            .as_ref()
            .and_then(|path| std::fs::File::open(path).ok()?.take(20).read_to_end(&mut header).ok());
        let has_agent = arch == Arch::NATIVE || agent.and_then(|_| Arch::of_program(&header)) == Some(arch);
        let help = format!("set `artifacts.agent` to a seatrial binary built for {arch}");
        self.unfit_if(!has_agent, &format!("is {arch}, and there is no agent for that"), &help);
        Some(arch)
    }

    /// Picks the node's address from the machine network, and prefers the one that SSH connected to.
    fn address(&mut self) -> Option<Ipv4Addr> {
        let networks = &self.spec.networking.machine_network;
        let is_allowed =
            |address: &Ipv4Addr| networks.is_empty() || networks.iter().any(|network| network.cidr.contains(address));
        let rank = |address: &Ipv4Addr| {
            let text = address.to_string();
            (
                text != self.host.login.address,
                !self.report.all("connected").any(|it| it == text),
                self.report.default_address() != Some(*address),
            )
        };
        let address = self.report.addresses().map(|network| network.addr()).filter(is_allowed).min_by_key(rank);
        let has_ip = !self.report.all("missing-tool").any(|tool| tool == "ip");
        self.unfit_if(
            address.is_none() && has_ip,
            "has no IPv4 address in the machine network",
            "correct `networking.machineNetwork`",
        );
        address
    }
}
