//! Selects the iptables rules to delete with the cluster. Chains are matched by full name or by pod, never by prefix.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

/// The chains of the agent, the kubelet and kube-proxy. kube-proxy names a Service's chains after a hash.
static OWN_CHAIN: LazyLock<Regex> = LazyLock::new(|| {
    seatrial_base::pattern(
        "^(SEATRIAL-(PREROUTING|FORWARD|POSTROUTING)\
         |KUBE-(FIREWALL|KUBELET-CANARY|IPTABLES-HINT|PROXY-CANARY|PROXY-FIREWALL|MARK-MASQ|SERVICES|EXTERNAL-SERVICES\
         |NODEPORTS|FORWARD|POSTROUTING|NODE-PORT|LOAD-BALANCER|SOURCE-RANGES-FIREWALL|IPVS-FILTER|IPVS-OUT-FILTER)\
         |KUBE-(SVC|SVL|EXT|FW|SEP)-[A-Z2-7]{16})$",
    )
});
/// The portmap plugin shares these chains among all container runtimes on the host.
const PORTMAP_DNAT: &str = "CNI-HOSTPORT-DNAT";
const PORTMAP_CHAINS: [&str; 3] = [PORTMAP_DNAT, "CNI-HOSTPORT-SETMARK", "CNI-HOSTPORT-MASQ"];

struct Rule<'a> {
    /// The line of `iptables-save`, without its `-A`.
    text: &'a str,
    chain: &'a str,
    target: Option<&'a str>,
}

impl<'a> Rule<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let text = line.strip_prefix("-A ")?;
        let target = text.rsplit_once(" -j ").or_else(|| text.rsplit_once(" -g ")).map(|(_, target)| target);
        Some(Self { text, chain: text.split(' ').next()?, target })
    }

    /// The sandbox that portmap names in the rule's comment.
    fn sandbox(&self) -> Option<&'a str> {
        self.text.split_once(r#" id: \""#)?.1.split('\\').next()
    }
}

/// Returns input for `iptables-restore --noflush` that deletes our chains and the jumps to them, and no other rule.
/// `was_there` says whether a table had a chain before the install. A chain stays if someone else's chain jumps to it.
pub(crate) fn script(saved: &str, was_there: &dyn Fn(&str, &str) -> bool, is_our_pod: &dyn Fn(&str) -> bool) -> String {
    let mut script = String::from("#\n");
    for section in saved.split_inclusive("\nCOMMIT\n") {
        let Some(table) = section.lines().find_map(|line| line.strip_prefix('*')) else { continue };
        let rules: Vec<_> = section.lines().filter_map(Rule::parse).collect();
        let (our_ports, other_ports): (Vec<_>, Vec<_>) = rules
            .iter()
            .filter(|rule| rule.chain == PORTMAP_DNAT)
            .partition(|rule| rule.sandbox().is_some_and(is_our_pod));

        let mut chains: BTreeSet<_> = our_ports.iter().filter_map(|rule| rule.target).collect();
        for chain in section.lines().filter_map(|line| line.strip_prefix(':')?.split(' ').next()) {
            let is_unused_portmap = PORTMAP_CHAINS.contains(&chain) && other_ports.is_empty();
            if (OWN_CHAIN.is_match(chain) || is_unused_portmap) && !was_there(table, chain) {
                chains.insert(chain);
            }
        }

        let is_built_in =
            |chain: &str| ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING", PORTMAP_DNAT].contains(&chain);
        // A chain that stays may jump to another of ours in turn.
        while let Some(needed) = rules
            .iter()
            .filter(|rule| !chains.contains(rule.chain) && !is_built_in(rule.chain))
            .find_map(|rule| rule.target.filter(|target| chains.contains(target)))
        {
            chains.remove(needed);
        }

        let _ = writeln!(script, "*{table}");
        // Declaring a chain empties it.
        script.extend(chains.iter().map(|chain| format!(":{chain} - [0:0]\n")));
        for rule in rules.iter().filter(|rule| !chains.contains(rule.chain)) {
            if rule.target.is_some_and(|target| chains.contains(target)) {
                let _ = writeln!(script, "-D {}", rule.text);
            }
        }
        script.extend(chains.iter().map(|chain| format!("-X {chain}\n")));
        script += "COMMIT\n";
    }
    script
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chains_of_the_cluster_and_its_pods_go() {
        let saved = r#"*nat
:PREROUTING ACCEPT [0:0]
:KUBE-API-ALLOW - [0:0]
:KUBE-MARK-MASQ - [0:0]
:KUBE-POSTROUTING - [0:0]
:KUBE-SVC-TCOU7JCQXEZGVUNU - [0:0]
:CNI-HOSTPORT-DNAT - [0:0]
:CNI-DN-aaa - [0:0]
:CNI-DN-bbb - [0:0]
-A PREROUTING -j KUBE-API-ALLOW
-A KUBE-API-ALLOW -j KUBE-POSTROUTING
-A PREROUTING -j CNI-HOSTPORT-DNAT
-A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"seatrial\" id: \"ours\"" -j CNI-DN-aaa
-A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"podman\" id: \"theirs\"" -j CNI-DN-bbb
COMMIT
"#;
        let expected = r#"#
*nat
:CNI-DN-aaa - [0:0]
:KUBE-SVC-TCOU7JCQXEZGVUNU - [0:0]
-D CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"seatrial\" id: \"ours\"" -j CNI-DN-aaa
-X CNI-DN-aaa
-X KUBE-SVC-TCOU7JCQXEZGVUNU
COMMIT
"#;
        assert_eq!(script(saved, &|_, chain| chain == "KUBE-MARK-MASQ", &|id| id == "ours"), expected);
    }
}
