//! Decides what `destroy` deletes. It keeps borrowed resources, and those of ours that a remaining resource needs.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::Method;
use seatrial_base::retry::Retry;
use seatrial_cloud::{Json, Purpose, State, instance_meta, locked, poll, route_meta};
use seatrial_engine::{Ownership, ResourceMeta};
use serde_json::Value;

use crate::api::{OPERATION_TIMEOUT, status};
use crate::bodies::HostPatch;
use crate::inventory::{Ibm, Inventory};
use crate::kinds::{Key, Kind};
use crate::service::Service;

/// IBM still counts a deleted resource for a while, so a deletion that it blocks is retried for this long.
const DELETE_TIMEOUT: Duration = Duration::from_secs(600);

/// The CRN resource types that seatrial lists itself, and the ones that are created and deleted along with them.
const LISTED: &str = "vpc public-gateway subnet security-group key dedicated-host-group dedicated-host volume floating-ip \
                      load-balancer instance network-acl vpc-routing-table virtual-network-interface";

struct Item<'s> {
    kind: Kind,
    resource: &'s Value,
    /// `None` if the resource is not the cluster's.
    meta: Option<ResourceMeta>,
}

impl Item<'_> {
    fn is_deleted(&self) -> bool {
        self.meta.as_ref().is_some_and(|meta| meta.ownership == Ownership::Made)
    }

    /// Whether `other` cannot be deleted while this exists.
    fn depends_on(&self, other: &Self) -> bool {
        let id = other.resource.text("/id");
        let names_it = || self.resource.texts().contains(&id) && id != self.resource.text("/id");
        match (self.kind, other.kind) {
            (_, Kind::Instance | Kind::Route | Kind::Prefix) => false,
            (Kind::SecurityGroup, Kind::SecurityGroup) => names_it(),
            (Kind::Instance, Kind::SecurityGroup) => self
                .resource
                .each("/network_interfaces")
                .any(|it| other.resource.each("/targets").any(|target| target["id"] == it["id"])),
            (Kind::Route, _) => other.kind == Kind::Vpc && self.resource.text("/href").contains(id),
            (own, theirs) => theirs < own && names_it(),
        }
    }
}

impl Ibm {
    /// Returns everything in the region, except what the cloud has made on the cluster's behalf and deletes with it.
    fn items<'s>(&self, inventory: &'s Inventory, with_volumes: bool) -> Vec<Item<'s>> {
        let meta = |kind: Kind, resource: &Value| match kind {
            Kind::Instance => self.instance(inventory, resource).map(|instance| instance_meta(&instance.name)),
            Kind::Route => {
                let hop = resource.text("/next_hop/address").parse().ok();
                let node = inventory
                    .all(Kind::Instance)
                    .filter_map(|it| self.instance(inventory, it))
                    .find(|it| it.address == hop);
                let pods = resource.text("/destination").parse().ok().filter(|_| self.owns_route(resource))?;
                Some(route_meta(node.as_ref().map_or("cloud", |node| &node.name), pods))
            }
            Kind::Volume if resource["user_tags"].texts().contains(&&*self.tag()) => {
                let meta = ResourceMeta {
                    handle: Some(resource.text("/id").into()),
                    ..Key::new(kind, resource.text("/name")).meta()
                };
                Some(match with_volumes {
                    true => meta.because("it holds a volume, and --delete-volumes was given"),
                    false => meta.borrowed().because("it holds a volume's data; --delete-volumes would delete it"),
                })
            }
            Kind::Volume | Kind::Prefix => None,
            _ => self
                .own_key(inventory, kind, resource)
                .map(|key| ResourceMeta { handle: Some(resource.text("/id").into()), ..key.meta() }),
        };
        let mut items: Vec<_> = inventory
            .resources
            .iter()
            .map(|((kind, _), resource)| Item { kind: *kind, resource, meta: meta(*kind, resource) })
            .collect();
        let pointers = ["/default_security_group/id", "/floating_ip/id", "/boot_volume_attachment/volume/id"];
        let implied: HashSet<_> = items
            .iter()
            .filter(|it| it.meta.is_some())
            .flat_map(|it| pointers.map(|at| it.resource.text(at)))
            .collect();
        // A user's route does not keep the VPC from being deleted, as the route is useless without it.
        items.retain(|it| {
            !implied.contains(it.resource.text("/id"))
                && (it.meta.is_some() || !matches!(it.kind, Kind::Route | Kind::Prefix))
        });
        items
    }

    /// Returns the names of a resource group's contents that belong to other services or other regions.
    async fn other_contents(&self, group: &str) -> Result<Vec<String>> {
        let query = [("resource_group_id", group)];
        let all = self.api.pages(Service::ResourceController, "/v2/resource_instances", "resources", &query).await?;
        // The resource controller notices deletions late, so kinds that seatrial lists itself are not taken from it.
        let is_listed = |it: &&Value| match it.text("/crn").split(':').collect::<Vec<_>>()[..] {
            [.., "is", place, _, _, kind, _] => {
                place.starts_with(self.cloud.region()) && LISTED.split(' ').any(|it| it == kind)
            }
            _ => false,
        };
        Ok(all.iter().filter(|it| !is_listed(it)).map(|it| it.text("/name").into()).collect())
    }

    pub(crate) async fn owned_and_borrowed(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        let own_group = self.find(&self.group()).filter(|_| self.settings.resource_group_name.is_none());
        let mut others = Vec::new();
        if let Some(group) = own_group {
            others = self.other_contents(group.text("/id")).await?;
            // Without a ledger the group is recognised by its contents, which are deleted first. So its id is kept now.
            let mut inventory = locked(&self.inventory);
            let key = self.own_key(&inventory, Kind::Group, &group);
            inventory.made.extend(key.map(|key| (key.id(), group.text("/id").into())));
        }
        let inventory = locked(&self.inventory);
        let mut items = self.items(&inventory, with_volumes);
        loop {
            let reason = |item: &Item<'_>| {
                let holder = items.iter().find(|other| !other.is_deleted() && other.depends_on(item));
                let holder = holder
                    .map(|it| (format!("the {} {}", it.kind.title(), it.resource.text("/name")), it.meta.is_some()));
                let (holder, is_ours) =
                    holder.or(others.first().filter(|_| item.kind == Kind::Group).map(|name| (name.clone(), false)))?;
                Some(format!(
                    "seatrial made it, but {holder}, which {}, needs it",
                    if is_ours { "stays" } else { "is someone else's" }
                ))
            };
            let spared = items
                .iter()
                .enumerate()
                .filter(|(_, item)| item.is_deleted())
                .find_map(|(at, item)| Some((at, reason(item)?)));
            let Some((at, reason)) = spared else { break };
            items[at].meta = items[at].meta.take().map(|meta| meta.borrowed().because(reason));
        }

        let ours: Vec<_> = items.iter().filter_map(|item| Some((item, item.meta.as_ref()?))).collect();
        let with_needs = |(item, meta): &(&Item<'_>, &ResourceMeta)| {
            (*meta).clone().needs(ours.iter().filter(|(other, _)| item.depends_on(other)).map(|(_, it)| it.id.clone()))
        };
        let hosts = ours
            .iter()
            .filter_map(|(item, _)| item.resource["dedicated_host"]["name"].as_str())
            .map(|name| Key::new(Kind::Host, name));
        let borrowed = self.borrowed().into_iter().chain(hosts).map(|key| self.borrowed_meta(&inventory, &key));
        // Several routes share one id, and a host that is ours is not borrowed, so later entries replace earlier ones.
        let by_id: BTreeMap<_, _> =
            borrowed.chain(ours.iter().map(with_needs)).map(|meta| (meta.id.clone(), meta)).collect();
        Ok(by_id.into_values().collect())
    }

    /// Whatever the ledger says, a resource is deleted only if the inventory shows that it is the cluster's.
    pub(crate) async fn delete_if_owned(&self, meta: &ResourceMeta) -> Result<Option<String>> {
        let Some(key) = Key::of(&meta.id) else { return Ok(None) };
        let is_it = |item: &&Item<'_>| item.is_deleted() && item.meta.as_ref().is_some_and(|it| it.id == meta.id);
        let id = self
            .items(&locked(&self.inventory), true)
            .iter()
            .find(is_it)
            .map(|item| item.resource.text("/id").to_owned());
        let Some(id) = id else { return Ok(None) };
        let path = format!("{}/{id}", key.kind.path());
        let Some(resource) = self.api.get(key.kind.service(), &path).await? else { return Ok(None) };
        match key.kind {
            Kind::Host => {
                // One run may delete both a host and our last instance on it, so this waits until the host is empty.
                let emptied = async || {
                    self.refresh(Kind::Instance).await?;
                    let inventory = locked(&self.inventory);
                    let hosted: Vec<_> =
                        inventory.all(Kind::Instance).filter(|it| it["dedicated_host"]["id"] == id).collect();
                    let foreign = hosted.iter().find(|instance| self.instance(&inventory, instance).is_none());
                    let is_users =
                        |it: &seatrial_cloud::Instance| it.tags.purpose == Purpose::Users && it.state != State::Gone;
                    if let Some(it) =
                        hosted.iter().filter_map(|instance| self.instance(&inventory, instance)).find(is_users)
                    {
                        bail!("your Machine {} is on it; move or delete its MachineSet, and run this again", it.name);
                    }
                    Ok(foreign.map(|it| Some(it.text("/name").to_owned())).or(hosted.is_empty().then_some(None)))
                };
                if let Some(foreign) = poll("the host to be empty", OPERATION_TIMEOUT, emptied).await? {
                    return Ok(Some(format!("the instance {foreign} on it is someone else's")));
                }
                if resource["instance_placement_enabled"] == true {
                    let patch = HostPatch { instance_placement_enabled: false };
                    self.api.write(Service::Vpc, Method::PATCH, &path, &patch).await?;
                }
            }
            Kind::HostGroup if resource.each("/dedicated_hosts").next().is_some() => {
                return Ok(Some(format!("it holds the host {}", resource.text("/dedicated_hosts/0/name"))));
            }
            _ => {}
        }
        self.remove(key.kind, key.kind.path(), &resource).await.map(|()| None)
    }

    /// Deletes a resource, and waits until it is gone. A failed deletion is retried.
    pub(crate) async fn remove(&self, kind: Kind, path: &str, resource: &Value) -> Result<()> {
        let own_path = format!("{path}/{}", resource.text("/id"));
        let attempt = async || {
            if !self.api.get(kind.service(), &own_path).await?.is_none_or(|now| kind.is_deleting(&now)) {
                self.api.delete(kind.service(), &own_path).await?;
            }
            self.await_gone(kind, path, resource.text("/id")).await
        };
        // The resource manager answers 500 until it has noticed that the group is empty.
        let is_retryable = |error: &anyhow::Error| match status(error) {
            Some(code) => matches!(code, 404 | 409 | 500..),
            None => error.is::<Failed>() || crate::api::is_uncertain(error),
        };
        Retry::backoff(DELETE_TIMEOUT).run_if(attempt, is_retryable).await
    }

    pub(crate) async fn await_gone(&self, kind: Kind, path: &str, id: &str) -> Result<()> {
        let path = format!("{path}/{id}");
        let ask = async || match self.api.get(kind.service(), &path).await? {
            Some(now) if kind.state(&now) == "failed" => None.context(Failed),
            Some(now) if now["state"] != "DELETED" => Ok(None),
            _ => Ok(Some(())),
        };
        poll(&format!("the {} to go", kind.title()), OPERATION_TIMEOUT, ask).await?;
        locked(&self.inventory).resources.remove(&(kind, id.into()));
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("IBM Cloud reports that the deletion has failed")]
struct Failed;
