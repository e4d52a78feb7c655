//! Learns the API servers from the `kubernetes` EndpointSlice, for nodes that `apply` does not tell of new ones.

use std::net::SocketAddrV4;
use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher;
use seatrial_api::{Api, follow};
use seatrial_base::files;
use seatrial_render::{ApiEndpoints, paths};

pub(crate) async fn learn(api: &Api) -> Result<()> {
    let note = async |slice: EndpointSlice| {
        let addresses = slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses);
        let servers: Vec<_> =
            addresses.filter_map(|it| Some(SocketAddrV4::new(it.parse().ok()?, paths::API_PORT))).collect();
        // The list is empty while the only API server restarts, so an empty list is not stored.
        if servers.is_empty() { Ok(()) } else { files::write_json(Path::new(paths::LEARNT_SERVERS), &servers, 0o644) }
    };
    let selection = watcher::Config::default().fields("metadata.name=kubernetes");
    follow(kube::Api::namespaced(api.client(), "default"), selection, note).await
}

/// The configured servers, and after them those that were learnt.
pub(crate) fn with_learnt(mut balancer: ApiEndpoints) -> ApiEndpoints {
    let mut learnt: Vec<SocketAddrV4> =
        files::read_json(Path::new(paths::LEARNT_SERVERS)).ok().flatten().unwrap_or_default();
    learnt.retain(|server| !balancer.servers.contains(server));
    balancer.servers.extend(learnt);
    balancer
}
