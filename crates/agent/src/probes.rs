//! The small clients and the server with which `create cluster` and `verify` test the network.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use seatrial_base::retry::Retry;
use seatrial_render::paths;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
const QUERY_TIME: Duration = Duration::from_millis(250);

pub(crate) async fn resolve(server: Ipv4Addr, name: &str, address: Ipv4Addr) -> Result<()> {
    let ask = async |id| {
        let mut query = Packet::new_query(id);
        query.questions.push(Question::new(Name::new(name)?, TYPE::A.into(), CLASS::IN.into(), false));
        // Each query uses a new port, or conntrack would send it the same way as the first, failed one.
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        socket.connect((server, 53)).await?;
        socket.send(&query.build_bytes_vec()?).await?;
        let mut reply = [0; 512];
        let length = timeout(QUERY_TIME, socket.recv(&mut reply)).await??;
        let is_right = |data: &RData<'_>| matches!(data, RData::A(record) if record.address == address.to_bits());
        ensure!(
            Packet::parse(&reply[..length])?.answers.iter().any(|answer| is_right(&answer.rdata)),
            "it is not {address}"
        );
        Ok(())
    };
    let mut id = 0;
    let attempt = || {
        id += 1;
        ask(id)
    };
    Retry::polling(RESOLVE_TIMEOUT)
        .run(attempt)
        .await
        .with_context(|| format!("DNS at {server} does not resolve {name}"))
}

pub(crate) async fn api_metrics() -> Result<()> {
    let client = crate::health::client(Some(paths::CA), Some(&paths::pki("seatrial/agent"))).build()?;
    let answer = client.get(format!("https://127.0.0.1:{}/metrics", paths::API_PORT)).send().await?;
    print!("{}", answer.error_for_status()?.text().await?);
    Ok(())
}

/// Checks that the API server authenticates `token`. A 403 passes too, since only a rejected token gets 401.
pub(crate) async fn check_token(token: &str) -> Result<()> {
    let client = crate::health::client(Some(paths::CA), None).build()?;
    let answer = client.get(format!("https://127.0.0.1:{}/api", paths::API_PORT)).bearer_auth(token).send().await?;
    let status = answer.status();
    ensure!(status.is_success() || status == reqwest::StatusCode::FORBIDDEN, "it answers {status}");
    Ok(())
}

pub(crate) async fn serve_hostname(port: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
    let greeting = format!("{}\n", rustix::system::uname().nodename().to_string_lossy());
    print!("{greeting}");
    loop {
        // A client that hangs up early is no reason to stop.
        let _ = listener.accept().await?.0.write_all(greeting.as_bytes()).await;
    }
}

pub(crate) async fn connect(address: &str) -> Result<()> {
    let mut greeting = String::new();
    let hear = async { TcpStream::connect(address).await?.take(1024).read_to_string(&mut greeting).await };
    timeout(Duration::from_secs(3), hear)
        .await
        .with_context(|| format!("no answer from {address}"))?
        .with_context(|| address.to_owned())?;
    print!("{greeting}");
    Ok(())
}
