//! A `kube` client for a server in the sandbox, which is reached through a Unix socket.

use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use kube::{Client, Config};
use seatrial_render::keys::Pair;
use tokio::net::UnixStream;
use tower::ServiceBuilder;

pub(crate) fn connect(socket: PathBuf, ca: &Pair, identity: &Pair) -> Result<Client> {
    let mut config = Config::new(Uri::from_static("https://localhost"));
    config.root_cert = Some(vec![x509_parser::pem::parse_x509_pem(ca.certificate.as_bytes())?.1.contents]);
    config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(&identity.certificate));
    config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(&identity.key).into());

    let connector = tower::service_fn(move |_: Uri| {
        let socket = socket.clone();
        Box::pin(async move { UnixStream::connect(socket).await.map(TokioIo::new) })
    });
    let tls = config.rustls_https_connector_with_connector(connector)?;
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(tls);
    Ok(Client::new(ServiceBuilder::new().layer(config.base_uri_layer()).service(http), "default"))
}
