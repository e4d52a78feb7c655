//! A TCP proxy that hands each connection to an API server that is ready.

use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::sockopt;
use seatrial_render::ApiEndpoints;
use tokio::net::{TcpListener, TcpStream};

use crate::health;

const TIMEOUT: Duration = Duration::from_secs(1);
/// A host that died sends no TCP reset, so the kernel drops the connection after this long without a reply.
const SILENCE_MILLISECONDS: u32 = 4000;

/// The server that last took a connection is tried first, so that a dead one delays only one client.
type LastGood = Arc<Mutex<Option<SocketAddrV4>>>;

pub async fn serve(listener: TcpListener, current: impl Fn() -> ApiEndpoints) -> Result<()> {
    let last_good = LastGood::default();
    loop {
        let mut client = match listener.accept().await {
            Ok((client, _)) => client,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(TIMEOUT).await;
                continue;
            }
        };
        let (balancer, last_good) = (current(), last_good.clone());
        tokio::spawn(async move {
            let mut server = connect(balancer, &last_good).await?;
            client.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.context("the connection broke")
        });
    }
}

async fn connect(ApiEndpoints { mut servers, authority }: ApiEndpoints, last_good: &LastGood) -> Result<TcpStream> {
    let last = *last_good.lock().unwrap_or_else(PoisonError::into_inner);
    servers.sort_by_key(|server| Some(*server) != last);
    if let Some(ready) = first_ready(&servers, &authority).await {
        servers.sort_by_key(|server| *server != ready);
    }
    for server in servers {
        if let Ok(Ok(stream)) = tokio::time::timeout(TIMEOUT, TcpStream::connect(server)).await {
            *last_good.lock().unwrap_or_else(PoisonError::into_inner) = Some(server);
            stream.set_nodelay(true)?;
            sockopt::set_socket_keepalive(&stream, true)?;
            sockopt::set_tcp_keepidle(&stream, 2 * TIMEOUT)?;
            sockopt::set_tcp_keepintvl(&stream, TIMEOUT)?;
            sockopt::set_tcp_user_timeout(&stream, SILENCE_MILLISECONDS)?;
            return Ok(stream);
        }
    }
    anyhow::bail!("no API server answers")
}

/// Returns the first ready server, as one listens well before it is ready. A 401 or 403 on `/readyz` counts as ready.
async fn first_ready(servers: &[SocketAddrV4], authority: &str) -> Option<SocketAddrV4> {
    let client = (servers.len() > 1).then(|| health::client(Some(authority), None).build())?.ok()?;
    for server in servers {
        let answer = client.get(format!("https://{server}/readyz")).timeout(TIMEOUT).send().await;
        if answer.is_ok_and(|answer| !answer.status().is_server_error()) {
            return Some(*server);
        }
    }
    None
}
