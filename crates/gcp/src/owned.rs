//! What `destroy` finds in the project, by owner tags and by references.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use google_cloud_compute_v1::model::Disk;
use seatrial_cloud::{CLUSTER_TAG, instance_meta, locked, route_meta};
use seatrial_engine::{ResourceId, ResourceMeta};

use crate::accounts::account_id;
use crate::inventory::{Gcp, Inventory};
use crate::kinds::{Key, Kind};
use crate::load_balancers::balancer_uid;
use crate::network::meta;
use crate::object::{Object, linked_name, name_in, text};

impl Gcp {
    /// Returns the resources that Google's controller has created for Services. The controller sets no tags, but each
    /// load balancer has a firewall rule that targets the cluster's nodes and is named after it. Shared resources have
    /// the cluster's uid in their names.
    fn service_resources(&self, inventory: &Inventory) -> BTreeSet<Key> {
        let node_tag = self.cloud.name("node");
        let uid = balancer_uid(&self.cloud);
        let mut balancers = Vec::new();
        for (key, object) in &inventory.objects {
            if let Object::Firewall(rule) = object
                && rule.target_tags == [node_tag.as_str()]
                && object.description().contains("kubernetes.io/service-name")
            {
                balancers.extend(key.name.strip_prefix("k8s-fw-"));
            }
        }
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
        inventory.objects.keys().filter(is_theirs).cloned().collect()
    }

    pub(crate) fn owned_resources(&self, with_volumes: bool) -> Vec<ResourceMeta> {
        let identities = self.identities();
        let inventory = locked(&self.inventory);
        let of_services = self.service_resources(&inventory);
        let mut boot_disks = BTreeSet::new();
        for object in inventory.objects.values().filter(|object| self.owns(object)) {
            if let Object::Instance(instance) = object {
                let disks = instance.disks.iter().filter(|disk| disk.auto_delete == Some(true));
                boot_disks.extend(disks.map(|disk| relative(text(&disk.source))));
            }
        }

        let mut found = Vec::new();
        for (key, object) in &inventory.objects {
            let meta = match object {
                Object::Disk(_) if boot_disks.contains(&*self.api.link(key)) => continue,
                Object::Disk(disk) if self.has_foreign_user(disk, &inventory) => {
                    meta(key).borrowed().because("an instance that is not the cluster's uses it")
                }
                Object::Disk(_) if with_volumes => {
                    meta(key).because("it holds a volume, and --delete-volumes was given")
                }
                Object::Disk(_) => {
                    meta(key).borrowed().because("it holds a volume's data; --delete-volumes would delete it")
                }
                _ if of_services.contains(key) => meta(key).because("it was made for a LoadBalancer Service"),
                _ if !self.owns(object) => continue,
                Object::Instance(_) => instance_meta(&key.name),
                Object::Route(route) => match text(&route.dest_range).parse() {
                    Ok(pods) => route_meta(linked_name(&route.next_hop_instance), pods),
                    Err(_) => continue,
                },
                _ => meta(key),
            };
            found.push((key, object, meta));
        }

        // Instances are left out, as no reference blocks their deletion. An address is indexed by its IP too, because
        // forwarding rules refer to it that way.
        let mut by_reference: HashMap<String, (Kind, ResourceId)> = HashMap::new();
        for (key, object, meta) in found.iter().filter(|(key, ..)| key.kind != Kind::Instance) {
            by_reference.insert(self.api.link(key), (key.kind, meta.id.clone()));
            if let Object::Address(reserved) = object
                && let Some(ip) = &reserved.address
            {
                by_reference.insert(ip.clone(), (key.kind, meta.id.clone()));
            }
        }
        // The Services' firewall rules are deleted last, because the rest is found through them.
        let service_rules: Vec<_> = of_services.iter().filter(|key| key.kind == Kind::Firewall).map(Key::id).collect();
        let mut metas = Vec::new();
        for (key, object, mut meta) in found {
            for reference in object.references() {
                if let Some((kind, id)) = by_reference.get(relative(reference))
                    && *kind < key.kind
                {
                    meta.needs.push(id.clone());
                }
            }
            if let Object::Instance(instance) = object {
                meta.needs.extend(instance.service_accounts.iter().map(|account| account_id(text(&account.email))));
            }
            if of_services.contains(key) && key.kind != Kind::Firewall {
                meta.needs.extend(service_rules.iter().cloned());
            }
            metas.push(meta);
        }
        metas.extend(identities);
        metas.extend(self.borrowed().iter().map(|key| meta(key).borrowed()));
        metas
    }

    fn has_foreign_user(&self, disk: &Disk, inventory: &Inventory) -> bool {
        let is_ours = |user: &String| {
            let key = Key::new(Kind::Instance, linked_name(&disk.zone), name_in(user));
            inventory.objects.get(&key).is_some_and(|instance| self.owns(instance))
        };
        !disk.users.iter().all(is_ours)
    }

    /// Whatever the ledger says, a resource is deleted only if it still has the cluster's tag.
    pub(crate) async fn delete_if_owned(&self, key: &Key) -> Result<()> {
        let Some(object) = self.api.get(key).await? else { return Ok(()) };
        let is_volume =
            matches!(&object, Object::Disk(disk) if disk.labels.get(CLUSTER_TAG) == Some(&self.cloud.cluster_id));
        let is_ours = self.owns(&object) || is_volume || self.service_resources(&locked(&self.inventory)).contains(key);
        if is_ours {
            self.api.delete(key).await?;
        }
        Ok(())
    }
}

/// Drops the host from a link, because links in replies name a different host than the endpoint.
fn relative(link: &str) -> &str {
    link.find("projects/").map_or(link, |start| &link[start..])
}
