//! Routes to a node's pods. A route applies to one zone in one routing table, so each node needs several.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use ipnet::Ipv4Net;
use seatrial_base::digest;
use seatrial_cloud::{Instance, Json, locked};
use serde_json::Value;

use crate::bodies::{ByAddress, ByName, Route};
use crate::inventory::Ibm;
use crate::kinds::{Key, Kind};

impl Ibm {
    /// Returns, for each of the cluster's subnets, the API path of its routing table's routes, and its zone.
    pub(crate) fn route_tables(&self) -> BTreeSet<(String, String)> {
        let zones: BTreeSet<String> =
            locked(&self.inventory).all(Kind::Subnet).map(|it| it.text("/zone/name").into()).collect();
        let own = zones
            .iter()
            .flat_map(|zone| [true, false].map(|is_control_plane| self.subnet(is_control_plane, zone)))
            .flatten();
        let table = |subnet: Value| {
            let path =
                format!("/vpcs/{}/routing_tables/{}/routes", subnet.text("/vpc/id"), subnet.text("/routing_table/id"));
            (path, subnet.text("/zone/name").into())
        };
        own.filter_map(|key: Key| self.find(&key)).map(table).collect()
    }

    /// A route cannot be tagged, so its name is a digest of the cluster id, the destination and the zone.
    fn route_name(&self, pods: &str, zone: &str) -> String {
        format!("seatrial-{}", &digest::of(format!("{} {pods} {zone}", self.cloud.cluster_id))[..24])
    }

    pub(crate) fn owns_route(&self, route: &Value) -> bool {
        route["name"] == self.route_name(route.text("/destination"), route.text("/zone/name"))
    }

    fn route_in(&self, (path, zone): &(String, String), pods: Ipv4Net) -> Option<Value> {
        let name = self.route_name(&pods.to_string(), zone);
        locked(&self.inventory)
            .all(Kind::Route)
            .find(|it| it["name"] == name && it.text("/href").contains(path))
            .cloned()
    }

    pub(crate) fn has_routes(&self, instance: &Instance) -> bool {
        let is_right = |route: Value| {
            route.text("/next_hop/address").parse().ok() == instance.address && Kind::Route.is_ready(&route)
        };
        self.route_tables().iter().all(|table| self.route_in(table, instance.tags.pod_subnet).is_some_and(is_right))
    }

    async fn load_route_tables(&self) -> Result<()> {
        if self.route_tables().is_empty() {
            tokio::try_join!(self.refresh(Kind::Vpc), self.refresh(Kind::Subnet))?;
        }
        Ok(())
    }

    pub(crate) async fn add_routes(&self, instance: &Instance) -> Result<()> {
        self.load_route_tables().await?;
        let pods = instance.tags.pod_subnet;
        let hop = instance.address.context("the instance has no address")?;
        let add = async |table: &(String, String)| {
            let (path, zone) = table;
            let name = self.route_name(&pods.to_string(), zone);
            let body = Route {
                name: name.clone(),
                destination: pods,
                zone: ByName::new(zone),
                action: "deliver",
                next_hop: ByAddress { address: hop },
            };
            let find = async || self.refresh(Kind::Route).await.map(|()| self.route_in(table, pods));
            let mut route = self.create(Kind::Route, path, &name, &body, find).await?;
            if route["next_hop"]["address"] != hop.to_string() || Kind::Route.is_deleting(&route) {
                self.remove(Kind::Route, path, &route).await?;
                route = self.create(Kind::Route, path, &name, &body, find).await?;
            }
            self.await_ready(Kind::Route, path, route).await
        };
        try_join_all(self.route_tables().iter().map(add)).await.map(drop)
    }

    pub(crate) async fn remove_routes(&self, pods: Ipv4Net) -> Result<()> {
        self.load_route_tables().await?;
        let tables = self.route_tables();
        if tables.iter().any(|table| self.route_in(table, pods).is_none()) {
            self.refresh(Kind::Route).await?;
        }
        let routes: Vec<_> = tables.iter().filter_map(|table| Some((&table.0, self.route_in(table, pods)?))).collect();
        try_join_all(routes.iter().map(|(path, route)| self.remove(Kind::Route, path, route))).await.map(drop)
    }
}
