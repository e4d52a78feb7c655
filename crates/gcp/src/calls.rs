//! Get, list, insert and delete for each kind. Each function sends one request, and [`crate::api`] adds the retries.

use anyhow::{Result, bail};
use google_cloud_compute_v1::model::Operation;

use crate::api::Api;
use crate::kinds::{Key, Kind};
use crate::object::Object;

pub(crate) struct Page {
    pub items: Vec<Object>,
    pub next_token: Option<String>,
}

impl Page {
    fn new<T>(items: Vec<T>, variant: fn(T) -> Object, next_token: Option<String>) -> Self {
        Self { items: items.into_iter().map(variant).collect(), next_token }
    }
}

impl Api {
    pub(crate) async fn send_get(&self, key: &Key) -> Result<Object> {
        let Self { clients, project, region } = self;
        let Key { kind, zone, name } = key;
        Ok(match kind {
            Kind::Network => {
                let request = clients.networks().await?.get().set_project(project);
                Object::Network(request.set_network(name).send().await?)
            }
            Kind::Subnet => {
                let request = clients.subnetworks().await?.get().set_project(project).set_region(region);
                Object::Subnet(request.set_subnetwork(name).send().await?)
            }
            Kind::Firewall => {
                let request = clients.firewalls().await?.get().set_project(project);
                Object::Firewall(request.set_firewall(name).send().await?)
            }
            Kind::Router => {
                let request = clients.routers().await?.get().set_project(project).set_region(region);
                Object::Router(request.set_router(name).send().await?)
            }
            Kind::Address => {
                let request = clients.addresses().await?.get().set_project(project).set_region(region);
                Object::Address(request.set_address(name).send().await?)
            }
            Kind::Check => {
                let request = clients.region_health_checks().await?.get().set_project(project).set_region(region);
                Object::Check(request.set_health_check(name).send().await?)
            }
            Kind::GlobalCheck => {
                let request = clients.health_checks().await?.get().set_project(project);
                Object::GlobalCheck(request.set_health_check(name).send().await?)
            }
            Kind::HttpCheck => {
                let request = clients.http_health_checks().await?.get().set_project(project);
                Object::HttpCheck(request.set_http_health_check(name).send().await?)
            }
            Kind::Disk => {
                let request = clients.disks().await?.get().set_project(project).set_zone(zone);
                Object::Disk(request.set_disk(name).send().await?)
            }
            Kind::Instance => {
                let request = clients.instances().await?.get().set_project(project).set_zone(zone);
                Object::Instance(request.set_instance(name).send().await?)
            }
            Kind::Group => {
                let request = clients.instance_groups().await?.get().set_project(project).set_zone(zone);
                Object::Group(request.set_instance_group(name).send().await?)
            }
            Kind::Backend => {
                let request = clients.backend_services().await?.get().set_project(project).set_region(region);
                Object::Backend(request.set_backend_service(name).send().await?)
            }
            Kind::TargetPool => {
                let request = clients.target_pools().await?.get().set_project(project).set_region(region);
                Object::TargetPool(request.set_target_pool(name).send().await?)
            }
            Kind::Rule => {
                let request = clients.forwarding_rules().await?.get().set_project(project).set_region(region);
                Object::Rule(request.set_forwarding_rule(name).send().await?)
            }
            Kind::Route => {
                let request = clients.routes().await?.get().set_project(project);
                Object::Route(request.set_route(name).send().await?)
            }
        })
    }

    pub(crate) async fn send_list(
        &self,
        kind: Kind,
        zone: &str,
        filter: Option<&str>,
        token: Option<&str>,
    ) -> Result<Page> {
        let Self { clients, project, region } = self;
        Ok(match kind {
            Kind::Network => {
                let request = clients.networks().await?.list().set_project(project);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Network, page.next_page_token)
            }
            Kind::Subnet => {
                let request = clients.subnetworks().await?.list().set_project(project).set_region(region);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Subnet, page.next_page_token)
            }
            Kind::Firewall => {
                let request = clients.firewalls().await?.list().set_project(project);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Firewall, page.next_page_token)
            }
            Kind::Router => {
                let request = clients.routers().await?.list().set_project(project).set_region(region);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Router, page.next_page_token)
            }
            Kind::Address => {
                let request = clients.addresses().await?.list().set_project(project).set_region(region);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Address, page.next_page_token)
            }
            Kind::Check => {
                let request = clients.region_health_checks().await?.list().set_project(project).set_region(region);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Check, page.next_page_token)
            }
            Kind::GlobalCheck => {
                let request = clients.health_checks().await?.list().set_project(project);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::GlobalCheck, page.next_page_token)
            }
            Kind::HttpCheck => {
                let request = clients.http_health_checks().await?.list().set_project(project);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::HttpCheck, page.next_page_token)
            }
            Kind::Disk => {
                let request = clients.disks().await?.list().set_project(project).set_zone(zone);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Disk, page.next_page_token)
            }
            Kind::Instance => {
                let request = clients.instances().await?.list().set_project(project).set_zone(zone);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Instance, page.next_page_token)
            }
            Kind::Group => {
                let request = clients.instance_groups().await?.list().set_project(project).set_zone(zone);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Group, page.next_page_token)
            }
            Kind::Backend => {
                let request = clients.backend_services().await?.list().set_project(project).set_region(region);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Backend, page.next_page_token)
            }
            Kind::TargetPool => {
                let request = clients.target_pools().await?.list().set_project(project).set_region(region);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::TargetPool, page.next_page_token)
            }
            Kind::Rule => {
                let request = clients.forwarding_rules().await?.list().set_project(project).set_region(region);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Rule, page.next_page_token)
            }
            Kind::Route => {
                let request = clients.routes().await?.list().set_project(project);
                let page = request.set_or_clear_filter(filter).set_or_clear_page_token(token).send().await?;
                Page::new(page.items, Object::Route, page.next_page_token)
            }
        })
    }

    pub(crate) async fn send_insert(&self, key: &Key, object: &Object, request_id: String) -> Result<Operation> {
        let Self { clients, project, region } = self;
        let zone = &key.zone;
        Ok(match object {
            Object::Network(body) => {
                let request = clients.networks().await?.insert().set_project(project);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Subnet(body) => {
                let request = clients.subnetworks().await?.insert().set_project(project).set_region(region);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Firewall(body) => {
                let request = clients.firewalls().await?.insert().set_project(project);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Router(body) => {
                let request = clients.routers().await?.insert().set_project(project).set_region(region);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Address(body) => {
                let request = clients.addresses().await?.insert().set_project(project).set_region(region);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Check(body) => {
                let request = clients.region_health_checks().await?.insert().set_project(project).set_region(region);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Instance(body) => {
                let request = clients.instances().await?.insert().set_project(project).set_zone(zone);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Group(body) => {
                let request = clients.instance_groups().await?.insert().set_project(project).set_zone(zone);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Backend(body) => {
                let request = clients.backend_services().await?.insert().set_project(project).set_region(region);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Rule(body) => {
                let request = clients.forwarding_rules().await?.insert().set_project(project).set_region(region);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::Route(body) => {
                let request = clients.routes().await?.insert().set_project(project);
                request.set_body(body.clone()).set_request_id(request_id).send().await?
            }
            Object::GlobalCheck(_) | Object::HttpCheck(_) | Object::Disk(_) | Object::TargetPool(_) => {
                bail!("seatrial does not create the {}", key.title())
            }
        })
    }

    pub(crate) async fn send_delete(&self, key: &Key, request_id: String) -> Result<Operation> {
        let Self { clients, project, region } = self;
        let Key { kind, zone, name } = key;
        Ok(match kind {
            Kind::Network => {
                let request = clients.networks().await?.delete().set_project(project);
                request.set_network(name).set_request_id(request_id).send().await?
            }
            Kind::Subnet => {
                let request = clients.subnetworks().await?.delete().set_project(project).set_region(region);
                request.set_subnetwork(name).set_request_id(request_id).send().await?
            }
            Kind::Firewall => {
                let request = clients.firewalls().await?.delete().set_project(project);
                request.set_firewall(name).set_request_id(request_id).send().await?
            }
            Kind::Router => {
                let request = clients.routers().await?.delete().set_project(project).set_region(region);
                request.set_router(name).set_request_id(request_id).send().await?
            }
            Kind::Address => {
                let request = clients.addresses().await?.delete().set_project(project).set_region(region);
                request.set_address(name).set_request_id(request_id).send().await?
            }
            Kind::Check => {
                let request = clients.region_health_checks().await?.delete().set_project(project).set_region(region);
                request.set_health_check(name).set_request_id(request_id).send().await?
            }
            Kind::GlobalCheck => {
                let request = clients.health_checks().await?.delete().set_project(project);
                request.set_health_check(name).set_request_id(request_id).send().await?
            }
            Kind::HttpCheck => {
                let request = clients.http_health_checks().await?.delete().set_project(project);
                request.set_http_health_check(name).set_request_id(request_id).send().await?
            }
            Kind::Disk => {
                let request = clients.disks().await?.delete().set_project(project).set_zone(zone);
                request.set_disk(name).set_request_id(request_id).send().await?
            }
            Kind::Instance => {
                let request = clients.instances().await?.delete().set_project(project).set_zone(zone);
                request.set_instance(name).set_request_id(request_id).send().await?
            }
            Kind::Group => {
                let request = clients.instance_groups().await?.delete().set_project(project).set_zone(zone);
                request.set_instance_group(name).set_request_id(request_id).send().await?
            }
            Kind::Backend => {
                let request = clients.backend_services().await?.delete().set_project(project).set_region(region);
                request.set_backend_service(name).set_request_id(request_id).send().await?
            }
            Kind::TargetPool => {
                let request = clients.target_pools().await?.delete().set_project(project).set_region(region);
                request.set_target_pool(name).set_request_id(request_id).send().await?
            }
            Kind::Rule => {
                let request = clients.forwarding_rules().await?.delete().set_project(project).set_region(region);
                request.set_forwarding_rule(name).set_request_id(request_id).send().await?
            }
            Kind::Route => {
                let request = clients.routes().await?.delete().set_project(project);
                request.set_route(name).set_request_id(request_id).send().await?
            }
        })
    }
}
