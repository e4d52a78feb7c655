//! An instance and its pods' route, as resources.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use seatrial_base::ExitCode;
use seatrial_engine::Scope;
use seatrial_engine::{Change, Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_node::machine_id;

use crate::{CloudPlatform, LaunchRequest, Purpose, State};

const SETTINGS: &str = "settings";

pub fn instance_meta(name: &str) -> ResourceMeta {
    ResourceMeta::new(
        machine_id(name),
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

/// Something of the user's that the cluster stands on. The live check has seen that it is there.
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
    pub platform: Arc<CloudPlatform>,
    pub order: LaunchRequest,
}

impl InstanceResource {
    /// A node is replaced by one of another name. The bastion holds nothing, so it is made anew under its own.
    fn settings(&self, shape: &str) -> Fields {
        let is_bastion = self.order.marks.purpose == Purpose::Bastion;
        is_bastion.then(|| (SETTINGS.into(), Field::opaque(shape))).into_iter().collect()
    }
}

#[async_trait]
impl Resource for InstanceResource {
    fn meta(&self) -> ResourceMeta {
        let LaunchRequest { name, spec, marks, .. } = &self.order;
        let meta = instance_meta(name).needs(self.platform.provider.needs(spec, marks.purpose));
        ResourceMeta { title: format!("{} instance in {}", spec.instance_type(), spec.zone()), ..meta }
    }

    fn wanted(&self) -> Fields {
        self.settings(&self.order.marks.shape)
    }

    async fn observe(&self) -> Result<Found> {
        Ok(match self.platform.instance(&self.order.name) {
            // What is on it cannot be seen until the way in has been mended.
            Some(it)
                if it.state == State::Running
                    && it.marks.purpose != Purpose::Bastion
                    && self.platform.is_bastion_down() =>
            {
                Found::Stopped
            }
            Some(it) if it.state == State::Running => Found::Present(self.settings(&it.marks.shape)),
            Some(it) if it.state != State::Gone => Found::Stopped,
            _ => Found::Absent,
        })
    }

    async fn apply(&self) -> Result<()> {
        let (platform, order) = (&self.platform, &self.order);
        if let Some(old) = platform.instance(&order.name).filter(|it| self.settings(&it.marks.shape) != self.wanted()) {
            platform.provider.terminate(&old).await?;
        }
        platform.note(platform.provider.launch(order, &platform.keys()?).await?);
        Ok(())
    }

    fn disruption(&self, _: &Change) -> Option<String> {
        Some("replaces the bastion".into())
    }
}

pub(crate) struct RouteResource {
    pub platform: Arc<CloudPlatform>,
    pub node: String,
    pub pods: Ipv4Net,
}

#[async_trait]
impl Resource for RouteResource {
    fn meta(&self) -> ResourceMeta {
        route_meta(&self.node, self.pods).needs([machine_id(&self.node)])
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::present_if(
            self.platform.instance(&self.node).is_some_and(|it| self.platform.provider.is_routed(&it)),
        ))
    }

    async fn apply(&self) -> Result<()> {
        self.platform.provider.route(&self.platform.instance(&self.node).context("the instance is gone")?).await
    }
}
