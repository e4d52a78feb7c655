//! The security groups. No rule is ever added to a group of the user's.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use reqwest::Method;
use seatrial_base::retry::Retry;
use seatrial_cloud::{Json, Purpose, locked};
use seatrial_render::paths::{API_PORT, ARTIFACT_SERVER_PORT};
use serde_json::Value;

use crate::api::{RETRY_TIMEOUT, is_name_taken, is_uncertain, status};
use crate::bodies::{RuleEnd, SecurityRule};
use crate::inventory::Ibm;
use crate::kinds::{Key, Kind};
use crate::service::Service;

const ANYWHERE: &str = "0.0.0.0/0";

#[derive(Clone)]
enum Peer {
    Range(String),
    Group(Key),
}

/// A rule that a security group should have.
#[derive(Clone)]
pub(crate) struct Rule {
    direction: &'static str,
    protocol: &'static str,
    /// The first and the last port of the range.
    ports: Option<(u16, u16)>,
    remote: Peer,
    local_range: Option<String>,
}

impl Rule {
    fn inbound(protocol: &'static str, remote: &Peer) -> Self {
        Self { direction: "inbound", protocol, ports: None, remote: remote.clone(), local_range: None }
    }

    fn outbound(protocol: &'static str) -> Self {
        Self { direction: "outbound", ..Self::inbound(protocol, &Peer::Range(ANYWHERE.into())) }
    }

    fn ports(self, first: u16, last: u16) -> Self {
        Self { ports: Some((first, last)), ..self }
    }

    fn port(self, port: u16) -> Self {
        self.ports(port, port)
    }

    /// The other group that the rule names, which must exist first.
    pub fn remote_group(&self) -> Option<&Key> {
        match &self.remote {
            Peer::Group(key) => Some(key),
            Peer::Range(_) => None,
        }
    }

    /// Ledgers store these lines, and [`found_line`] writes the same for a rule that exists.
    fn line(&self) -> String {
        let remote = match &self.remote {
            Peer::Range(range) => range,
            Peer::Group(key) => &key.name,
        };
        let ports = self.ports.map(|(first, last)| format!(" {first}-{last}")).unwrap_or_default();
        let local = self.local_range.as_deref().unwrap_or(ANYWHERE);
        format!("{} {}{ports}, remote {remote}, local {local}\n", self.direction, self.protocol)
    }
}

fn found_line(rule: &Value) -> String {
    let end = |key: &str| {
        ["name", "cidr_block", "address"].iter().find_map(|field| rule[key][field].as_str()).unwrap_or(ANYWHERE)
    };
    let ports = rule["port_min"].as_u64().map(|first| format!(" {first}-{}", rule["port_max"])).unwrap_or_default();
    format!(
        "{} {}{ports}, remote {}, local {}\n",
        rule.text("/direction"),
        rule.text("/protocol"),
        end("remote"),
        end("local")
    )
}

pub(crate) fn wanted_lines(rules: &[Rule]) -> BTreeSet<String> {
    rules.iter().map(Rule::line).collect()
}

pub(crate) fn found_lines(group: &Value) -> BTreeSet<String> {
    group.each("/rules").map(found_line).collect()
}

fn tcp_from(sources: Vec<String>, port: u16) -> Vec<Rule> {
    sources.into_iter().map(|source| Rule::inbound("tcp", &Peer::Range(source)).port(port)).collect()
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

    /// A security group denies everything by default, including outbound traffic. No two groups refer to each other, so
    /// they can be deleted in order.
    pub(crate) fn security_groups(&self) -> Vec<(Key, Vec<Rule>)> {
        let key = |name| self.key(Kind::SecurityGroup, name);
        let tcp_from_group = |name| Rule::inbound("tcp", &Peer::Group(key(name)));
        let control_plane_rules = vec![
            tcp_from_group("control-plane").ports(2379, 2380),
            tcp_from_group("api").port(API_PORT),
            tcp_from_group("nodes").port(API_PORT),
            tcp_from_group("nodes").port(ARTIFACT_SERVER_PORT),
        ];
        let mut api_rules = tcp_from(self.cloud.api_sources(), API_PORT);
        api_rules.push(Rule::outbound("tcp").port(API_PORT));
        let mut groups = vec![
            (key("nodes"), self.node_rules()),
            (key("control-plane"), control_plane_rules),
            (key("api"), api_rules),
        ];
        if self.cloud.is_public {
            let mut bastion_rules = tcp_from(self.cloud.ssh_sources(), 22);
            bastion_rules.push(Rule::outbound("tcp").port(22));
            groups.push((key("bastion"), bastion_rules));
        }
        groups
    }

    fn node_rules(&self) -> Vec<Rule> {
        let nodes = Peer::Group(self.key(Kind::SecurityGroup, "nodes"));
        let mut rules = vec![
            Rule::outbound("any"),
            Rule::inbound("icmp", &nodes),
            Rule::inbound("tcp", &nodes).port(10250),
            Rule::inbound("tcp", &nodes).ports(30000, 32767),
            Rule::inbound("udp", &nodes).ports(30000, 32767),
        ];
        let pod_ranges: Vec<_> = self.cloud.pod_networks.iter().map(ToString::to_string).collect();
        for local in &pod_ranges {
            for remote in pod_ranges.iter().cloned().map(Peer::Range).chain([nodes.clone()]) {
                rules.push(Rule { local_range: Some(local.clone()), ..Rule::inbound("any", &remote) });
            }
        }
        if !self.cloud.is_routed {
            // Network plugins such as Cilium and Calico use these ports for tunnels, BGP and health checks.
            rules.extend([179, 4240, 5473].map(|port| Rule::inbound("tcp", &nodes).port(port)));
            rules.extend([4789, 6081, 8472, 51871].map(|port| Rule::inbound("udp", &nodes).port(port)));
            rules.push(Rule::inbound("ip_in_ip", &nodes));
        }
        if self.cloud.is_public {
            rules.push(Rule::inbound("tcp", &Peer::Group(self.key(Kind::SecurityGroup, "bastion"))).port(22));
        } else {
            rules.extend(tcp_from(self.cloud.ssh_sources(), 22));
        }
        rules
    }

    fn rule_body(&self, rule: &Rule) -> Result<SecurityRule> {
        Ok(SecurityRule {
            direction: rule.direction,
            protocol: rule.protocol,
            remote: match &rule.remote {
                Peer::Range(range) => RuleEnd::Range { cidr_block: range.clone() },
                Peer::Group(key) => RuleEnd::Group(self.id_of(key)?),
            },
            local: rule.local_range.clone().map(|cidr_block| RuleEnd::Range { cidr_block }),
            port_min: rule.ports.map(|(first, _)| first),
            port_max: rule.ports.map(|(_, last)| last),
        })
    }

    /// Adds the missing rules first, and only then deletes the extra ones.
    pub(crate) async fn set_rules(&self, group: &Value, wanted: &[Rule]) -> Result<()> {
        let path = format!("/security_groups/{}", group.text("/id"));
        let rules = format!("{path}/rules");
        let read = async || self.api.get(Service::Vpc, &path).await?.context("the security group has vanished");
        let attempt = async || {
            let found = read().await?;
            let present = found_lines(&found);
            let missing = wanted.iter().filter(|rule| !present.contains(&rule.line()));
            let missing = missing.map(|rule| self.rule_body(rule)).collect::<Result<Vec<_>>>()?;
            let additions = missing.iter().map(|rule| self.api.write(Service::Vpc, Method::POST, &rules, rule));
            for outcome in join_all(additions).await {
                outcome?;
            }
            let kept = wanted_lines(wanted);
            let extra = found.each("/rules").filter(|rule| !kept.contains(&found_line(rule)));
            let extra: Vec<_> = extra.map(|rule| format!("{rules}/{}", rule.text("/id"))).collect();
            try_join_all(extra.iter().map(|path| self.api.delete(Service::Vpc, path))).await
        };
        Retry::backoff(RETRY_TIMEOUT)
            .run_if(attempt, |error| is_uncertain(error) || is_name_taken(error) || status(error) == Some(404))
            .await?;
        let now = read().await?;
        locked(&self.inventory).insert(Kind::SecurityGroup, &now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wanted_rule_and_the_same_rule_from_the_cloud_have_the_stored_line() {
        let wanted = Rule::inbound("tcp", &Peer::Group(Key::new(Kind::SecurityGroup, "nodes"))).ports(2379, 2380);
        let found = json!({
            "direction": "inbound", "protocol": "tcp", "port_min": 2379, "port_max": 2380,
            "remote": {"id": "r-1", "name": "nodes"}, "local": {"cidr_block": ANYWHERE},
        });
        assert_eq!(wanted.line(), "inbound tcp 2379-2380, remote nodes, local 0.0.0.0/0\n");
        assert_eq!(found_line(&found), wanted.line());
    }
}
