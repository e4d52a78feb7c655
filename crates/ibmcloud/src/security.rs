//! The security groups. No rule is ever added to a group of the user's.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use reqwest::Method;
use seatrial_cloud::{Json, Purpose, locked, retry};
use seatrial_render::paths::{API_PORT, ARTIFACT_SERVER_PORT};
use serde_json::{Value, json};

use crate::Ibm;
use crate::api::{RETRY_TIMEOUT, Service, is_name_taken, is_uncertain, status};
use crate::kinds::{Key, Kind};

const ANYWHERE: &str = "0.0.0.0/0";

/// Writes a rule as one line, so that a wanted rule and a found one can be compared.
fn line(rule: &Value) -> String {
    let end = |end: &Value| {
        let text = ["name", "cidr_block", "address"].iter().find_map(|key| end[key].as_str()).unwrap_or(ANYWHERE);
        Key::referred_by(end).map_or(text.into(), |key| key.name)
    };
    let ports = rule["port_min"].as_u64().map(|first| format!(" {first}-{}", rule["port_max"])).unwrap_or_default();
    format!(
        "{} {}{ports}, remote {}, local {}\n",
        rule.text("/direction"),
        rule.text("/protocol"),
        end(&rule["remote"]),
        end(&rule["local"])
    )
}

pub(crate) fn lines(rules: &Value) -> String {
    rules.each("").map(line).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

impl Ibm {
    pub(crate) fn security_groups_of(&self, purpose: Purpose) -> Vec<Key> {
        let names: &[_] = match purpose {
            Purpose::Bastion => &["bastion"],
            Purpose::ControlPlane => &["nodes", "control-plane"],
            Purpose::Pool | Purpose::Users => &["nodes"],
        };
        names.iter().map(|name| self.key(Kind::SecurityGroup, name)).collect()
    }

    /// A group allows nothing by itself, outbound included. None names a group that names it, so they can be deleted.
    pub(crate) fn security_groups(&self) -> Vec<(Key, Vec<Value>)> {
        let [nodes, control, api, bastion] =
            ["nodes", "control-plane", "api", "bastion"].map(|it| self.key(Kind::SecurityGroup, it));
        let range = |cidr: &str| json!({"cidr_block": cidr});
        let all = |direction: &str, protocol: &str, remote: Value| json!({"direction": direction, "protocol": protocol, "remote": remote});
        let ports = |direction: &str, protocol: &str, (first, last): (u16, u16), remote: Value| {
            let mut rule = all(direction, protocol, remote);
            rule["port_min"] = first.into();
            rule["port_max"] = last.into();
            rule
        };
        let tcp = |port: u16, remote: Value| ports("inbound", "tcp", (port, port), remote);
        let from =
            |sources: Vec<String>, port: u16| sources.iter().map(|source| tcp(port, range(source))).collect::<Vec<_>>();

        let mut of_nodes = vec![
            all("outbound", "any", range(ANYWHERE)),
            all("inbound", "icmp", nodes.reference()),
            tcp(10250, nodes.reference()),
        ];
        of_nodes.extend(["tcp", "udp"].map(|protocol| ports("inbound", protocol, (30000, 32767), nodes.reference())));
        let pods: Vec<_> = self.cloud.pod_networks.iter().map(|pods| range(&pods.to_string())).collect();
        for (local, remote) in
            pods.iter().flat_map(|local| pods.iter().cloned().chain([nodes.reference()]).map(move |it| (local, it)))
        {
            of_nodes.push(json!({"direction": "inbound", "protocol": "any", "remote": remote, "local": local}));
        }
        if !self.cloud.is_routed {
            // Cilium, Calico and their kind use these for tunnels, BGP and health checks.
            of_nodes.extend([179, 4240, 5473].map(|port| tcp(port, nodes.reference())));
            of_nodes
                .extend([4789, 6081, 8472, 51871].map(|port| ports("inbound", "udp", (port, port), nodes.reference())));
            of_nodes.push(all("inbound", "ip_in_ip", nodes.reference()));
        }
        let ssh_rules = from(self.cloud.ssh_sources(), 22);
        of_nodes.extend(if self.cloud.is_public { vec![tcp(22, bastion.reference())] } else { ssh_rules.clone() });
        let of_control_planes = vec![
            ports("inbound", "tcp", (2379, 2380), control.reference()),
            tcp(API_PORT, api.reference()),
            tcp(API_PORT, nodes.reference()),
            tcp(ARTIFACT_SERVER_PORT, nodes.reference()),
        ];
        let outbound = |port: u16| vec![ports("outbound", "tcp", (port, port), range(ANYWHERE))];
        let mut groups = vec![
            (nodes, of_nodes),
            (control, of_control_planes),
            (api, [from(self.cloud.api_sources(), API_PORT), outbound(API_PORT)].concat()),
        ];
        if self.cloud.is_public {
            groups.push((bastion, [ssh_rules, outbound(22)].concat()));
        }
        groups
    }

    /// Adds what is missing, and only then takes out the rest.
    pub(crate) async fn set_rules(&self, group: &Value, wanted: &Value) -> Result<()> {
        let path = format!("/security_groups/{}", group.text("/id"));
        let rules = format!("{path}/rules");
        let read = async || self.api.get(Service::Vpc, &path).await?.context("it has vanished");
        let attempt = async || {
            let found = read().await?;
            let missing = wanted.each("").filter(|rule| !found.each("/rules").any(|it| line(it) == line(rule)));
            let missing = missing.map(|rule| self.resolve(rule)).collect::<Result<Vec<_>>>()?;
            let added = missing.iter().map(|rule| self.api.call(Service::Vpc, Method::POST, &rules, Some(rule)));
            futures::future::join_all(added).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
            let extra = found.each("/rules").filter(|rule| !wanted.each("").any(|it| line(it) == line(rule)));
            let extra: Vec<_> = extra.map(|rule| format!("{rules}/{}", rule.text("/id"))).collect();
            try_join_all(extra.iter().map(|path| self.api.call(Service::Vpc, Method::DELETE, path, None))).await
        };
        retry(RETRY_TIMEOUT, attempt, |error, _| {
            is_uncertain(error) || is_name_taken(error) || status(error) == Some(404)
        })
        .await?;
        let now = read().await?;
        locked(&self.inventory).insert(Kind::SecurityGroup, &now);
        Ok(())
    }
}
