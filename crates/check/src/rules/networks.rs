//! Checks that the networks do not overlap and are large enough.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use seatrial_base::count;
use seatrial_config::model::{NetworkType, PlatformKind};
use seatrial_config::{Code, Document, Finding, Path};

use super::pools::size_path;
use crate::Input;

const RESERVED: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 8),
    Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3),
];
const MAX_RANGES: usize = 32;
const DEFAULT_MAX_PODS: u64 = 110;

/// Each network reserves its own address, its gateway and its broadcast address.
const UNUSABLE_ADDRESSES: u64 = 3;

pub(super) fn check(input: &Input, document: &mut Document) {
    lengths(input, document);
    overlaps(input, document);
    capacity(input, document);
    let networking = &input.config.networking;
    if networking.network_type == NetworkType::Routed {
        return pod_addresses(input, document);
    }
    for key in ["clusterNetworkMTU", "unenforcedPolicies"] {
        let path = Path::of("networking").key(key);
        if document.has(&path) {
            let message = format!("`{key}` has no effect with `networkType: {}`", networking.network_type);
            let finding = Finding::error(Code::NoEffect, &path, message, "remove it: it applies to `Routed`");
            document.report(finding.at_key().given(&Path::of("networking.networkType")));
        }
    }
}

fn list(key: &str) -> Path {
    Path::of("networking").key(key)
}

fn lengths(input: &Input, document: &mut Document) {
    let networking = &input.config.networking;
    let most_machine_ranges = if input.is_on(PlatformKind::Ssh) { MAX_RANGES } else { 1 };
    for (key, length, least, most) in [
        ("clusterNetwork", networking.cluster_network.len(), 1, MAX_RANGES),
        ("serviceNetwork", networking.service_network.len(), 1, 1),
        ("machineNetwork", networking.machine_network.len(), 0, most_machine_ranges),
    ] {
        if !(least..=most).contains(&length) {
            let message = format!("`{key}` has {}", count(length, "range"));
            let help =
                if length == 0 { "remove the field to get the default".into() } else { format!("give at most {most}") };
            document.report(Finding::error(Code::InvalidValue, &list(key), message, help).given(&list(key)));
        }
    }
}

fn overlaps(input: &Input, document: &mut Document) {
    let networking = &input.config.networking;
    let pods = networking.cluster_network.iter().enumerate();
    let pods = pods.map(|(index, it)| ("pod", it.cidr, list("clusterNetwork").index(index).key("cidr")));
    let services = networking.service_network.iter().enumerate();
    let services = services.map(|(index, cidr)| ("Service", *cidr, list("serviceNetwork").index(index)));
    let machines = input.machine_networks().into_iter().enumerate();
    let machines = machines.map(|(index, cidr)| ("machine", cidr, list("machineNetwork").index(index).key("cidr")));
    let mut ranges: Vec<_> =
        pods.chain(services).chain(machines).filter(|it| !document.is_in_doubt(&it.2)).take(3 * MAX_RANGES).collect();
    // Of two overlapping ranges the later one gets the finding, so defaults are sorted before the user's ranges.
    ranges.sort_by_key(|(_, _, path)| document.has(path));

    let overlap = |a: &Ipv4Net, b: &Ipv4Net| a.contains(b) || b.contains(a);
    for (position, (kind, cidr, path)) in ranges.iter().enumerate() {
        if let Some(reserved) = RESERVED.iter().find(|reserved| overlap(reserved, cidr)) {
            let message = format!("the {kind} network `{cidr}` overlaps the reserved range {reserved}");
            document.report(Finding::error(Code::NetworkOverlap, path, message, "use a private range"));
        }
        for (other_kind, other, other_path) in ranges[..position].iter().filter(|other| overlap(&other.1, cidr)) {
            let origin = if document.has(other_path) { "" } else { "default " };
            let message = format!("the {kind} network `{cidr}` overlaps the {origin}{other_kind} network `{other}`");
            let help = format!("choose another range, here or at `{other_path}`");
            document.report(Finding::error(Code::NetworkOverlap, path, message, help).given(other_path));
        }
    }
    for (path, host) in input.pools().iter().flat_map(|pool| pool.hosts()) {
        let Ok(address) = host.address.parse::<Ipv4Addr>() else { continue };
        for (kind, cidr, range) in ranges.iter().filter(|(kind, cidr, _)| *kind != "machine" && cidr.contains(&address))
        {
            let message = format!("the {kind} network `{cidr}` overlaps the address of the host {address}");
            let help = format!("set `{}` to a range that your hosts do not use", range.prefix(2));
            let at = if document.has(range) { range.clone() } else { path.key("address") };
            document.report(Finding::error(Code::NetworkOverlap, &at, message, help).given(range));
            document.doubt(range);
        }
    }
}

fn capacity(input: &Input, document: &mut Document) {
    let networking = &input.config.networking;
    if let Some(cidr) = networking.service_network.first().filter(|cidr| !(12..=28).contains(&cidr.prefix_len())) {
        let (code, size) =
            if cidr.prefix_len() < 12 { (Code::InvalidValue, "large") } else { (Code::NetworkTooSmall, "small") };
        let message = format!("the Service network `{cidr}` is too {size}");
        document.report(Finding::error(
            code,
            &list("serviceNetwork").index(0),
            message,
            "use a prefix from /12 to /28",
        ));
    }
    let mut subnets = 0u64;
    for (index, network) in networking.cluster_network.iter().enumerate() {
        let path = list("clusterNetwork").index(index);
        match network.host_prefix.checked_sub(network.cidr.prefix_len()) {
            Some(bits) => subnets += 1 << bits,
            None => {
                let message = format!("a node's /{} subnet does not fit into `{}`", network.host_prefix, network.cidr);
                let help = "make `hostPrefix` larger than the range's own prefix length";
                document
                    .report(Finding::error(Code::NetworkTooSmall, &path.key("hostPrefix"), message, help).given(&path));
            }
        }
    }

    let pools = input.pools();
    if pools.iter().any(|pool| document.is_in_doubt(&size_path(input, pool))) {
        return;
    }
    let nodes = pools.iter().map(|pool| input.size(pool)).sum::<usize>();
    let largest =
        pools.iter().max_by_key(|pool| input.size(pool)).map(|pool| size_path(input, pool)).unwrap_or_default();
    let mut too_small = |range: Path, message: String, help: &str| {
        let at = if document.has(&range) { &range } else { &largest };
        document.report(Finding::error(Code::NetworkTooSmall, at, message, help).given(&range.prefix(2)));
    };
    if nodes as u64 > subnets {
        let message = format!("the pod network has {} for {nodes} nodes", count(subnets as usize, "subnet"));
        let help = "widen `networking.clusterNetwork`, or raise its `hostPrefix`";
        too_small(list("clusterNetwork").index(0).key("cidr"), message, help);
    }
    if let [network] = input.machine_networks()[..]
        && nodes as u64 > addresses(network.prefix_len())
    {
        let message = format!("the machine network `{network}` has too few addresses for {}", count(nodes, "node"));
        too_small(list("machineNetwork").index(0).key("cidr"), message, "widen `networking.machineNetwork`");
    }
}

fn addresses(prefix: u8) -> u64 {
    (1u64 << (32 - prefix)).saturating_sub(UNUSABLE_ADDRESSES)
}

fn pod_addresses(input: &Input, document: &mut Document) {
    let networks = input.config.networking.cluster_network.iter().enumerate();
    let Some((index, tightest)) = networks.max_by_key(|(_, network)| network.host_prefix) else { return };
    let (prefix_path, room) = (list("clusterNetwork").index(index).key("hostPrefix"), addresses(tightest.host_prefix));
    for pool in input.pools() {
        let layers = [
            (&pool.pool.kubelet, pool.path.key("kubelet")),
            (&input.config.kubernetes.kubelet, Path::of("kubernetes.kubelet")),
        ];
        let flag = layers.iter().find_map(|(it, path)| {
            Some((it.process.args.get("max-pods")?.last()?.parse().ok(), path.keys("args.max-pods")))
        });
        let key = layers
            .iter()
            .find_map(|(it, path)| Some((it.config.get("maxPods")?.as_u64(), path.keys("config.maxPods"))));
        let (Some(pods), path) = flag.or(key).unwrap_or((Some(DEFAULT_MAX_PODS), prefix_path.clone())) else {
            continue;
        };
        let is_unsure = layers.iter().any(|(_, path)| document.is_in_doubt(&path.keys("config.maxPods")));
        if pods > room && !is_unsure {
            let message = format!(
                "`maxPods` is {pods}, but a node's /{} subnet has {room} addresses for pods",
                tightest.host_prefix
            );
            let help = format!("set the kubelet's `maxPods` to {room} or less, or lower `hostPrefix`");
            document.report(Finding::error(Code::TooManyPods, &path, message, help).given(&prefix_path));
        }
    }
}
