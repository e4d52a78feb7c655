//! Pages and free addresses, which both providers hand out alike.

use std::net::Ipv4Addr;

use serde_json::Value;

/// `items` cut into a page that starts at `start`, and where the next does.
pub(crate) fn page(items: Vec<Value>, start: Option<&str>, size: usize) -> (Vec<Value>, Option<usize>) {
    let start: usize = start.and_then(|start| start.parse().ok()).unwrap_or(0);
    let next = (start + size < items.len()).then_some(start + size);
    (items.into_iter().skip(start).take(size).collect(), next)
}

/// The first address of a subnet that is not in use. Both clouds keep a few at its start.
pub(crate) fn free_address<'v>(subnet: &str, resources: impl Iterator<Item = &'v Value>) -> Option<Ipv4Addr> {
    use seatrial_cloud::Json;
    let pointers = [
        "/address",
        "/networkInterfaces/0/networkIP",
        "/primary_network_interface/primary_ip/address",
        "/private_ips/0/address",
    ];
    let used: std::collections::HashSet<_> =
        resources.flat_map(|resource| pointers.map(|pointer| resource.text(pointer))).collect();
    subnet.parse::<ipnet::Ipv4Net>().ok()?.hosts().skip(3).find(|address| !used.contains(&*address.to_string()))
}

/// A public address that nothing has. `number` only says where to begin.
pub(crate) fn free_public_address<'v>(number: u64, resources: impl Iterator<Item = &'v Value>) -> String {
    let used: std::collections::HashSet<_> = resources.flat_map(seatrial_cloud::Json::texts).collect();
    let mut all = (number..number + 250).map(|at| format!("203.0.113.{}", at % 250 + 1));
    all.find(|address| !used.contains(&**address)).expect("no test holds 250 at once")
}
