//! Errors and findings for cloud resources that others own and that conflict with the cluster.

use ipnet::Ipv4Net;
use seatrial_base::{ExitCode, Failure};
use seatrial_config::{Code, Finding, Path};
use seatrial_spec::Spec;

pub fn in_the_way(what: &str) -> anyhow::Error {
    let failure = Failure::new(ExitCode::Infrastructure, format!("{what} exists, but was not made for this cluster"));
    failure.help("seatrial takes nothing over: rename or remove it").into()
}

/// Reports a borrowed subnet that overlaps the pod or Service network, or lies outside the machine network.
pub fn overlap(spec: &Spec, subnet: &str, range: &str, path: &Path) -> Option<Finding> {
    let range: Ipv4Net = range.parse().ok()?;
    let mut inner = spec.pod_networks().into_iter().chain([spec.service_network()]);
    let Some(other) = inner.find(|other| other.contains(&range) || range.contains(other)) else {
        let machines = Some(spec.cloud()?.machine_network).filter(|machines| !machines.contains(&range))?;
        let message = format!("the subnet `{subnet}`, {range}, lies outside the machine network {machines}");
        return Some(Finding::error(
            Code::Conflict,
            path,
            message,
            "set `networking.machineNetwork` to a range that holds every subnet",
        ));
    };
    let message = format!("the subnet `{subnet}`, {range}, overlaps {other}");
    Some(Finding::error(Code::NetworkOverlap, path, message, "choose other ranges under `networking`"))
}

/// Reports someone else's route into the pod network, such as one of another cluster in the same network.
pub fn shadowing_route(spec: &Spec, name: &str, destination: &str) -> Option<Finding> {
    let destination: Ipv4Net = destination.parse().ok()?;
    let message = format!("the network has a route `{name}` to {destination} already, which is in the pods' range");
    let finding = Finding::error(
        Code::NetworkOverlap,
        &Path::of("networking.clusterNetwork"),
        message,
        "choose another `clusterNetwork`",
    );
    spec.pod_networks().iter().any(|pods| pods.contains(&destination)).then_some(finding)
}
