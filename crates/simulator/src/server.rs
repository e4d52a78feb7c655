//! HTTP, faults and time, for either cloud.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use axum::serve::ListenerExt;
use seatrial_cloud::locked;
use serde_json::Value;

use crate::cloud::{Cloud, Fault, Reply, Request, Shared};

pub(crate) async fn serve<C: Cloud>(listener: tokio::net::TcpListener, shared: Arc<Shared<C>>) -> std::io::Result<()> {
    let service =
        Router::new().fallback(answer::<C>).with_state(shared).into_make_service_with_connect_info::<SocketAddr>();
    axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), service).await
}

pub(crate) async fn run_clock<C: Cloud>(shared: Arc<Shared<C>>) {
    loop {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let (mut cloud, now) = (locked(&shared.cloud), Instant::now());
        let due: Vec<_> = cloud.clock().events.extract_if(.., |(when, _)| *when <= now).collect();
        if !due.is_empty() {
            due.into_iter().for_each(|(_, event)| event(&mut cloud));
            shared.changes.send_modify(|count| *count += 1);
        }
    }
}

async fn answer<C: Cloud>(
    State(shared): State<Arc<Shared<C>>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let pairs = |text: &[u8]| url::form_urlencoded::parse(text).into_owned().collect::<Vec<_>>();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let request = Request {
        method: method.to_string(),
        path: uri.path().replace("%40", "@"),
        query: pairs(uri.query().unwrap_or_default().as_bytes()),
        body: match header("content-type") {
            "application/x-www-form-urlencoded" => pairs(&body).into_iter().collect(),
            _ => serde_json::from_slice(&body).unwrap_or_default(),
        },
        token: header("authorization").trim_start_matches("Bearer ").into(),
        peer: if let IpAddr::V4(address) = peer.ip() { address } else { Ipv4Addr::UNSPECIFIED },
    };
    let is_change = C::is_change(&request);
    let fault = locked(&shared.hook).as_mut().and_then(|hook| hook(&request, is_change));
    let mut changes = shared.changes.subscribe();
    let Reply(status, body) = loop {
        let reply = match fault {
            Some(Fault::Throttle | Fault::Drop) => Some(C::throttled()),
            _ => locked(&shared.cloud).handle(&request),
        };
        match reply {
            Some(reply) => break reply,
            None => drop(changes.changed().await),
        }
    };
    if is_change {
        shared.changes.send_modify(|count| *count += 1);
    }
    let body = match (fault, body) {
        (Some(Fault::Drop | Fault::LoseReply), _) => Body::from_stream(futures::stream::iter([Err::<Bytes, _>("cut")])),
        (_, Value::Null) => Body::empty(),
        (_, Value::String(text)) => text.into(),
        (_, json) => json.to_string().into(),
    };
    let mut response = Response::builder().status(status).header("content-type", "application/json");
    if let Some(flavor) = headers.get("metadata-flavor") {
        response = response.header("metadata-flavor", flavor);
    }
    response.body(body).expect("it is well formed")
}
