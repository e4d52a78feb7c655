//! `certs` and `certs renew`.

use anyhow::Result;
use futures::{StreamExt, stream};
use seatrial_plan::Plan;
use seatrial_render::keys::{Ca, expiry, now};
use seatrial_render::{Node, paths};
use seatrial_spec::Spec;

use crate::{Approvals, Cluster, Installed};

/// The kubelet keeps its keys in the same files, so only the certificate is printed.
const LIST: &str = r#"
for file in "$1"/*.crt "$1"/*/*.crt /var/lib/kubelet/pki/*-current.pem; do
  [ ! -f "$file" ] || { echo "@$file"; sed -n '/-BEGIN CERTIFICATE-/,/-END CERTIFICATE-/p' "$file"; }
done"#;
/// Nothing renews a CA, so the warning comes a year before it expires.
const AUTHORITY_WARNING: i64 = 365 * 86_400;

pub struct Certificate {
    /// The node or the folder that holds the certificate.
    pub holder: String,
    pub name: String,
    /// Seconds since 1970.
    pub expires: i64,
    pub renewed_by: &'static str,
    /// The certificate should have been renewed by now, or it expires soon and nothing renews it.
    pub is_overdue: bool,
}

#[derive(Default)]
pub struct Certificates {
    pub listed: Vec<Certificate>,
    /// The error of each node that could not be queried.
    pub unasked: Vec<String>,
}

impl Installed {
    /// Lists the certificates. Those of the nodes are read from the nodes, since each node renews its own.
    pub async fn certificates(&self) -> Result<Certificates> {
        self.require_nodes()?;
        let mut all = Certificates::default();
        let life = self
            .state
            .as_ref()
            .and_then(|state| state.last.as_ref())
            .map_or(Spec::DEFAULT_VALIDITY, |it| it.spec.certificate_validity);
        let mut add = |holder: &str, name: &str, expires: i64, renewed_by, warning: i64| {
            all.listed.push(Certificate {
                holder: holder.into(),
                name: name.into(),
                expires,
                renewed_by,
                is_overdue: expires - now() < warning,
            });
        };
        if let Some(keys) = self.state.as_ref().map(|state| &state.keys) {
            for authority in Ca::ALL {
                add("all", short(&authority.stem()), keys.authority(authority).expires, "nothing", AUTHORITY_WARNING);
            }
        }
        if let Some((certificate, _)) = self.kubeconfig().ok().as_deref().and_then(seatrial_render::read_kubeconfig) {
            add(
                "this folder",
                "auth/kubeconfig",
                expiry(&certificate).unwrap_or(0),
                "any command",
                Spec::DEFAULT_VALIDITY / 4,
            );
        }
        let ask = async |node: &Node| {
            self.platform.require_access(true)?;
            self.platform.shell(node).run(LIST, &[paths::PKI]).await
        };
        let nodes = self.machines().0;
        let answers: Vec<_> = stream::iter(nodes.iter().map(ask)).buffered(32).collect().await;
        for (node, answer) in nodes.iter().zip(answers) {
            let answer =
                answer.inspect_err(|error| all.unasked.push(format!("{}: {error:#}", node.name))).unwrap_or_default();
            for (path, pem) in answer.split('@').filter_map(|file| file.split_once('\n')) {
                let is_authority = Ca::ALL.iter().any(|it| path == format!("{}.crt", it.stem()));
                // The kubelet may wait to rotate its certificate until a tenth of the lifetime is left.
                let (renewer, warning) =
                    if path.ends_with(".pem") { ("the kubelet", life / 20) } else { ("the agent", life / 4) };
                if !is_authority {
                    add(&node.name, short(path), expiry(pem.as_bytes()).unwrap_or(0), renewer, warning);
                }
            }
        }
        Ok(all)
    }
}

fn short(path: &str) -> &str {
    let name = path.split_once("/pki/").map_or(path, |(_, name)| name);
    name.trim_end_matches(".crt").trim_end_matches(".pem")
}

impl Cluster {
    /// Gives every node new keys and certificates. They are reloaded without a restart, unless the old ones have
    /// expired.
    pub async fn renew_certificates(&mut self, approvals: &Approvals, show: impl Fn(&Plan)) -> Result<()> {
        anyhow::ensure!(
            self.current_version().is_some(),
            "there is no cluster of seatrial's making whose certificates could be renewed"
        );
        if self.state.last.as_ref().is_some_and(|last| last.spec.digest() != self.spec.digest()) {
            approvals
                .confirm(&self.context, "install-config.yaml has changed since it was applied. Apply that too?")?;
        }
        for node in &self.user_managed.0 {
            self.context
                .progress
                .note(&format!("{} is left out, as it is a Machine of yours; delete that to replace it", node.name));
        }
        self.state.keys.renew_all();
        self.apply(approvals, show).await.map(drop)
    }
}
