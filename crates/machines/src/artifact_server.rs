//! Serves a control plane's binaries to joining machines. A client sends a SHA-256 and a newline, and gets the file.
//!
//! The binaries are public and the client verifies the digest, so this needs no TLS, and a shell can be the client.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use seatrial_base::retry::Retry;
use seatrial_base::{digest, files};
use seatrial_render::paths::{ARTIFACT_SERVER_PORT, STORE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

const TRANSFER: Duration = Duration::from_secs(300);

pub(crate) async fn serve() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, ARTIFACT_SERVER_PORT)).await?;
    loop {
        // An error here, such as too many open files, must not end the controllers that run beside this server.
        let accept = async || Ok(listener.accept().await?);
        let (mut client, _) = Retry::backoff(TRANSFER).run(accept).await?;
        tokio::spawn(timeout(TRANSFER, async move {
            let mut line = [0; 65];
            timeout(Duration::from_secs(5), client.read_exact(&mut line)).await??;
            let sha256 = str::from_utf8(&line[..64])?;
            ensure!(sha256.bytes().all(|byte| byte.is_ascii_hexdigit()), "that is no digest");
            let file = tokio::fs::File::open(Path::new(STORE).join(sha256)).await?;
            tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(1 << 20, file), &mut client).await?;
            Ok(client.shutdown().await?)
        }));
    }
}

/// Downloads a file into this machine's store, from the first server whose copy matches the digest.
pub(crate) async fn fetch(servers: &[Ipv4Addr], sha256: &str) -> Result<()> {
    let path = Path::new(STORE).join(sha256);
    let is_whole = || digest::of_file(&path).is_ok_and(|found| found == sha256);
    let from = async |server: Ipv4Addr| {
        let mut stream = timeout(Duration::from_secs(5), TcpStream::connect((server, ARTIFACT_SERVER_PORT))).await??;
        stream.write_all(format!("{sha256}\n").as_bytes()).await?;
        let mut content = Vec::new();
        timeout(TRANSFER, stream.read_to_end(&mut content)).await??;
        ensure!(digest::of(&content) == sha256, "it sent something else");
        files::write(&path, content, 0o755)
    };
    if is_whole() {
        return Ok(());
    }
    for server in servers {
        match from(*server).await {
            Ok(()) => return Ok(()),
            Err(error) => tracing::warn!("{server}: {error:#}"),
        }
    }
    bail!("no control plane has the file {sha256}")
}
