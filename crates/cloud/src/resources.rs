//! An instance and its pods' route, as resources.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use seatrial_base::ExitCode;
use seatrial_engine::Scope;
use seatrial_engine::{Change, Field, Fields, Found, Resource, ResourceId, ResourceMeta};

use crate::access::Tunnels;
use crate::listing::Listing;
use crate::{LaunchRequest, Purpose, SshKeys, State};

const SETTINGS: &str = "settings";

pub fn instance_meta(name: &str) -> ResourceMeta {
    ResourceMeta::new(
        ResourceId::Machine(name.into()),
        Scope::Node(name.into()),
        "instance and its boot disk",
        ExitCode::Infrastructure,
    )
}

pub fn route_meta(node: &str, pods: Ipv4Net) -> ResourceMeta {
    ResourceMeta::new(
        ResourceId::Route(pods),
        Scope::Node(node.into()),
        format!("route to {pods}"),
        ExitCode::Infrastructure,
    )
}

/// A resource of the user's that the cluster depends on. Preflight has checked that it exists.
pub struct ExternalResource(pub ResourceMeta);

#[async_trait]
impl Resource for ExternalResource {
    fn meta(&self) -> ResourceMeta {
        self.0.clone().borrowed()
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::present_if(true))
    }

    async fn apply(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct InstanceResource {
    pub listing: Arc<Listing>,
    pub tunnels: Arc<Tunnels>,
    pub keys: SshKeys,
    pub request: LaunchRequest,
}

impl InstanceResource {
    /// Only the bastion has settings to compare. It holds no state, so it is recreated under the same name, while a
    /// node is replaced by one with a new name.
    fn settings(&self, template_digest: &str) -> Fields {
        let is_bastion = self.request.tags.purpose == Purpose::Bastion;
        is_bastion.then(|| (SETTINGS.into(), Field::opaque(template_digest))).into_iter().collect()
    }
}

#[async_trait]
impl Resource for InstanceResource {
    fn meta(&self) -> ResourceMeta {
        let LaunchRequest { name, spec, tags, .. } = &self.request;
        let meta = instance_meta(name).needs(self.listing.provider.needs(spec, tags.purpose));
        ResourceMeta { title: format!("{} instance in {}", spec.instance_type(), spec.zone()), ..meta }
    }

    fn wanted(&self) -> Fields {
        self.settings(&self.request.tags.template_digest)
    }

    async fn observe(&self) -> Result<Found> {
        Ok(match self.listing.instance(&self.request.name) {
            // A node cannot be inspected while the bastion is down, so it counts as stopped.
            Some(instance)
                if instance.state == State::Running
                    && instance.tags.purpose != Purpose::Bastion
                    && self.listing.is_bastion_down() =>
            {
                Found::Stopped
            }
            Some(instance) if instance.state == State::Running => {
                Found::Present(self.settings(&instance.tags.template_digest))
            }
            Some(instance) if instance.state != State::Gone => Found::Stopped,
            _ => Found::Absent,
        })
    }

    async fn apply(&self) -> Result<()> {
        let (listing, request) = (&self.listing, &self.request);
        if let Some(old) = listing
            .instance(&request.name)
            .filter(|instance| self.settings(&instance.tags.template_digest) != self.wanted())
        {
            listing.provider.terminate(&old).await?;
        }
        let instance = listing.provider.launch(request, &self.keys).await?;
        self.tunnels.note_start(&instance, &self.keys);
        listing.insert(instance);
        Ok(())
    }

    fn disruption(&self, _: &Change) -> Option<String> {
        Some("replaces the bastion".into())
    }
}

pub(crate) struct RouteResource {
    pub listing: Arc<Listing>,
    pub node: String,
    pub pods: Ipv4Net,
}

#[async_trait]
impl Resource for RouteResource {
    fn meta(&self) -> ResourceMeta {
        route_meta(&self.node, self.pods).needs([ResourceId::Machine(self.node.clone())])
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::present_if(
            self.listing.instance(&self.node).is_some_and(|instance| self.listing.provider.is_routed(&instance)),
        ))
    }

    async fn apply(&self) -> Result<()> {
        self.listing.provider.route(&self.listing.instance(&self.node).context("the instance is gone")?).await
    }
}
