//! What destroy finds in the project: by marks and by references, never by how a name starts.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use seatrial_cloud::{CLUSTER_MARK, Json, instance_outline, locked, route_outline};
use seatrial_engine::{Id, Outline};
use seatrial_render::balancer_uid;
use serde_json::Value;

use crate::accounts::account_id;
use crate::api::{Key, Kind};
use crate::network::outline;
use crate::{Gcp, Seen, last};

impl Gcp {
    /// What Google's controller has made for Services. It marks nothing, but each load balancer has a firewall rule
    /// for the cluster's nodes that is named after it, and what several share has the cluster's uid in its name.
    fn for_services(&self, seen: &Seen) -> BTreeSet<Key> {
        let (tag, uid) = (self.cloud.name("node"), balancer_uid(&self.cloud));
        let is_for_nodes =
            |(key, rule): &(&Key, &Value)| key.kind == Kind::Firewall && rule["targetTags"].texts() == [&tag];
        let rules = seen
            .things
            .iter()
            .filter(is_for_nodes)
            .filter(|(_, it)| it.text("/description").contains("kubernetes.io/service-name"));
        let balancers: Vec<_> = rules.filter_map(|(key, _)| key.name.strip_prefix("k8s-fw-")).collect();
        let is_theirs = |key: &&Key| {
            let name = key.name.strip_prefix("k8s-fw-").or(key.name.strip_prefix("k8s-")).unwrap_or(&key.name);
            let is_shared = key.name.starts_with("k8s-") && name.split('-').any(|word| word == uid);
            let is_own = balancers
                .contains(&name.trim_end_matches("-http-hc").trim_end_matches("-hc").trim_end_matches("-deny"));
            (is_shared || is_own)
                && !matches!(
                    key.kind,
                    Kind::Network | Kind::Subnet | Kind::Router | Kind::Disk | Kind::Instance | Kind::Route
                )
        };
        seen.things.keys().filter(is_theirs).cloned().collect()
    }

    pub(crate) fn marked(&self, with_volumes: bool) -> Vec<Outline> {
        let identities = self.identities();
        let seen = locked(&self.seen);
        let for_services = self.for_services(&seen);
        let instances = seen.things.iter().filter(|(key, it)| key.kind == Kind::Instance && self.owns(it));
        let attached = instances.flat_map(|(_, it)| it.each("/disks")).filter(|disk| disk["autoDelete"] == true);
        let boot_disks: BTreeSet<_> = attached.map(|disk| relative(disk.text("/source"))).collect();

        let mut found = Vec::new();
        for (key, thing) in &seen.things {
            let outline = match key.kind {
                Kind::Disk if boot_disks.contains(&*self.api.link(key)) => continue,
                // Someone else's instance has it now.
                Kind::Disk if self.is_lent_out(thing, &seen) => {
                    outline(key).borrowed().because("an instance that is not the cluster's uses it")
                }
                Kind::Disk if with_volumes => outline(key).because("it holds a volume, and --delete-volumes was given"),
                Kind::Disk => {
                    outline(key).borrowed().because("it holds a volume's data; --delete-volumes would delete it")
                }
                _ if for_services.contains(key) => outline(key).because("it was made for a LoadBalancer Service"),
                _ if !self.owns(thing) => continue,
                Kind::Instance => instance_outline(&key.name),
                Kind::Route => match thing.text("/destRange").parse() {
                    Ok(pods) => route_outline(last(thing.text("/nextHopInstance")), pods),
                    Err(_) => continue,
                },
                _ => outline(key),
            };
            found.push((key, thing, outline));
        }

        // Nothing keeps an instance from being deleted, and a forwarding rule names its address by its number.
        let mut known: HashMap<String, (Kind, Id)> = HashMap::new();
        for (key, thing, outline) in found.iter().filter(|(key, ..)| key.kind != Kind::Instance) {
            let number = (key.kind == Kind::Address).then(|| thing.text("/address").to_owned());
            known.extend(
                [self.api.link(key)].into_iter().chain(number).map(|name| (name, (key.kind, outline.id.clone()))),
            );
        }
        // The rules go last, as they are the evidence for the rest.
        let evidence: Vec<_> = for_services.iter().filter(|key| key.kind == Kind::Firewall).map(Key::id).collect();
        let with_needs = |(key, thing, outline): (&Key, &Value, Outline)| {
            let referred = thing.texts().into_iter().filter_map(|text| known.get(relative(text)));
            let earlier: Vec<_> = referred.filter(|(kind, _)| *kind < key.kind).map(|(_, id)| id.clone()).collect();
            let accounts = thing.each("/serviceAccounts").map(|account| account_id(account.text("/email")));
            let evidence =
                evidence.iter().filter(|_| for_services.contains(key) && key.kind != Kind::Firewall).cloned();
            outline.needs(earlier).needs(accounts).needs(evidence)
        };
        let lent = self.lent().into_iter().map(|key| outline(&key).borrowed());
        found.into_iter().map(with_needs).chain(identities).chain(lent).collect()
    }

    fn is_lent_out(&self, disk: &Value, seen: &Seen) -> bool {
        let is_ours = |user: &str| {
            let key = Key::new(Kind::Instance, last(disk.text("/zone")), last(user));
            seen.things.get(&key).is_some_and(|instance| self.owns(instance))
        };
        !disk["users"].texts().into_iter().all(is_ours)
    }

    /// Whatever the ledger says, only what still bears the mark is deleted.
    pub(crate) async fn delete_thing(&self, key: &Key) -> Result<()> {
        let Some(thing) = self.api.get(key).await? else { return Ok(()) };
        let is_volume = key.kind == Kind::Disk && thing["labels"][CLUSTER_MARK] == *self.cloud.cluster_id;
        let is_ours = self.owns(&thing) || is_volume || self.for_services(&locked(&self.seen)).contains(key);
        if is_ours {
            self.api.delete(key).await?;
        }
        Ok(())
    }
}

/// Replies name another host than the one that was asked.
fn relative(link: &str) -> &str {
    link.find("projects/").map_or(link, |start| &link[start..])
}
