//! What others own in a cloud, and would clash with the cluster.

use ipnet::Ipv4Net;
use seatrial_base::{ExitCode, Failure};
use seatrial_config::{Code, Finding, Path};
use seatrial_spec::Spec;

pub fn in_the_way(what: &str) -> anyhow::Error {
    let failure = Failure::new(ExitCode::Infrastructure, format!("{what} exists, but was not made for this cluster"));
    failure.help("seatrial takes nothing over: rename or remove it").into()
}

/// A borrowed subnet that pods or Services would shadow, or that is not where the file has the machines.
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

/// Someone else's route into the pods' range, as another cluster in the same network would have.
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
