//! Compute Engine's API, with paging, waits for operations, and retries that never create a duplicate.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use google_cloud_compute_v1::model::{self, Operation, operation};
use seatrial_base::retry::Retry;
use seatrial_spec::{Caller, Cloud};

use crate::clients::Clients;
use crate::error::{ApiError, RETRY_TIMEOUT, is_not_ready, status, unless_missing, with_retries};
use crate::kinds::{Key, Kind, Scope};
use crate::object::{Object, linked_name, name_in, text};

const OPERATION_TIMEOUT: Duration = Duration::from_secs(1800);

pub(crate) struct Api {
    pub clients: Clients,
    pub project: String,
    pub region: String,
}

impl Api {
    pub fn new(cloud: &Cloud, project: &str, caller: Caller) -> Self {
        Self { clients: Clients::new(cloud, caller), project: project.into(), region: cloud.region().into() }
    }

    /// Returns the link by which other resources refer to this one, from `projects/` on.
    pub fn link(&self, key: &Key) -> String {
        let scope = match key.kind.scope() {
            Scope::Global => "global".into(),
            Scope::Region => format!("regions/{}", self.region),
            Scope::Zone => format!("zones/{}", key.zone),
        };
        format!("projects/{}/{scope}/{}/{}", self.project, key.kind.collection(), key.name)
    }

    pub async fn get_project(&self) -> Result<Option<model::Project>> {
        let get = || async { Ok(self.clients.projects().await?.get().set_project(&self.project).send().await?) };
        unless_missing(with_retries(get).await)
    }

    pub async fn get_region(&self) -> Result<Option<model::Region>> {
        let get = || async {
            let request = self.clients.regions().await?.get().set_project(&self.project);
            Ok(request.set_region(&self.region).send().await?)
        };
        unless_missing(with_retries(get).await)
    }

    pub async fn get_machine_type(&self, zone: &str, name: &str) -> Result<Option<model::MachineType>> {
        let get = || async {
            let request = self.clients.machine_types().await?.get().set_project(&self.project).set_zone(zone);
            Ok(request.set_machine_type(name).send().await?)
        };
        unless_missing(with_retries(get).await)
    }

    pub async fn get_accelerator_type(&self, zone: &str, name: &str) -> Result<Option<model::AcceleratorType>> {
        let get = || async {
            let request = self.clients.accelerator_types().await?.get().set_project(&self.project).set_zone(zone);
            Ok(request.set_accelerator_type(name).send().await?)
        };
        unless_missing(with_retries(get).await)
    }

    /// `link` starts with `projects/`, and names an image or a family of images.
    pub async fn get_image(&self, link: &str) -> Result<Option<model::Image>> {
        let project = link.split('/').nth(1).unwrap_or_default();
        let name = name_in(link);
        let get = || async {
            let images = self.clients.images().await?;
            if link.contains("/family/") {
                Ok(images.get_from_family().set_project(project).set_family(name).send().await?)
            } else {
                Ok(images.get().set_project(project).set_image(name).send().await?)
            }
        };
        unless_missing(with_retries(get).await)
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Object>> {
        unless_missing(with_retries(|| self.send_get(key)).await)
    }

    /// A page can be empty and still not be the last, so only the token says when to stop.
    pub async fn list(&self, kind: Kind, zone: &str, filter: Option<&str>) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        let mut token = None;
        loop {
            let page = with_retries(|| self.send_list(kind, zone, filter, token.as_deref())).await?;
            objects.extend(page.items);
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// A name conflict is no error, as an earlier run may have created the resource. The caller checks the owner.
    pub async fn insert(&self, key: &Key, object: &Object) -> Result<()> {
        match self.run_operation(|request_id| self.send_insert(key, object, request_id)).await {
            Err(error) if status(&error) == Some(409) => Ok(()),
            other => other,
        }
    }

    pub async fn delete(&self, key: &Key) -> Result<()> {
        unless_missing(self.run_operation(|request_id| self.send_delete(key, request_id)).await).map(drop)
    }

    pub async fn update_firewall(&self, firewall: &model::Firewall) -> Result<()> {
        let update = |request_id: String| async {
            let request = self.clients.firewalls().await?.update().set_project(&self.project);
            let request = request.set_firewall(text(&firewall.name)).set_body(firewall.clone());
            Ok(request.set_request_id(request_id).send().await?)
        };
        self.run_operation(update).await
    }

    pub async fn update_backend_service(&self, service: &model::BackendService) -> Result<()> {
        let update = |request_id: String| async {
            let request = self.clients.backend_services().await?.update().set_project(&self.project);
            let request = request.set_region(&self.region).set_backend_service(text(&service.name));
            Ok(request.set_body(service.clone()).set_request_id(request_id).send().await?)
        };
        self.run_operation(update).await
    }

    pub async fn set_labels(&self, key: &Key, labels: &model::RegionSetLabelsRequest) -> Result<()> {
        let Self { clients, project, region } = self;
        let set = |request_id: String| async {
            match key.kind {
                Kind::Address => {
                    let request = clients.addresses().await?.set_labels().set_project(project).set_region(region);
                    let request = request.set_resource(&key.name).set_body(labels.clone());
                    Ok(request.set_request_id(request_id).send().await?)
                }
                Kind::Rule => {
                    let request =
                        clients.forwarding_rules().await?.set_labels().set_project(project).set_region(region);
                    let request = request.set_resource(&key.name).set_body(labels.clone());
                    Ok(request.set_request_id(request_id).send().await?)
                }
                _ => bail!("seatrial does not label the {}", key.title()),
            }
        };
        self.run_operation(set).await
    }

    pub async fn start_instance(&self, key: &Key) -> Result<()> {
        let start = |request_id: String| async {
            let request = self.clients.instances().await?.start().set_project(&self.project).set_zone(&key.zone);
            Ok(request.set_instance(&key.name).set_request_id(request_id).send().await?)
        };
        self.run_operation(start).await
    }

    /// The list is empty until the instance has published something under `path`.
    pub async fn guest_attributes(&self, key: &Key, path: &str) -> Result<Vec<model::GuestAttributesEntry>> {
        let get = || async {
            let request = self.clients.instances().await?.get_guest_attributes().set_project(&self.project);
            Ok(request.set_zone(&key.zone).set_instance(&key.name).set_query_path(path).send().await?)
        };
        let attributes = unless_missing(with_retries(get).await)?;
        Ok(attributes.and_then(|attributes| attributes.query_value).unwrap_or_default().items)
    }

    /// Returns the names of the instances in a group. A group that does not exist has none.
    pub async fn members(&self, group: &Key) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut token = None;
        loop {
            let list = || async {
                let request = self.clients.instance_groups().await?.list_instances().set_project(&self.project);
                let request = request.set_zone(&group.zone).set_instance_group(&group.name);
                let request = request.set_body(model::InstanceGroupsListInstancesRequest::new());
                Ok(request.set_or_clear_page_token(token.as_deref()).send().await?)
            };
            let Some(page) = unless_missing(with_retries(list).await)? else { return Ok(Vec::new()) };
            names.extend(page.items.iter().map(|member| linked_name(&member.instance).to_owned()));
            token = page.next_page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(names);
            }
        }
    }

    pub async fn add_member(&self, group: &Key, instance: &Key) -> Result<()> {
        let member = model::InstanceReference::new().set_instance(self.link(instance));
        let body = model::InstanceGroupsAddInstancesRequest::new().set_instances([member]);
        let add = |request_id: String| async {
            let request = self.clients.instance_groups().await?.add_instances().set_project(&self.project);
            let request = request.set_zone(&group.zone).set_instance_group(&group.name).set_body(body.clone());
            Ok(request.set_request_id(request_id).send().await?)
        };
        self.run_operation(add).await
    }

    /// Starts an operation and waits for it to succeed. `start` gets the request id, by which Google drops duplicates.
    async fn run_operation<F>(&self, start: impl Fn(String) -> F) -> Result<()>
    where
        F: Future<Output = Result<Operation>> + Send,
    {
        let attempt = || async {
            let request_id = uuid::Uuid::new_v4().to_string();
            let operation = with_retries(|| start(request_id.clone())).await?;
            self.wait_for(operation).await
        };
        Retry::backoff(RETRY_TIMEOUT).run_if(attempt, is_not_ready).await
    }

    async fn wait_for(&self, mut operation: Operation) -> Result<()> {
        let is_done = |operation: &Operation| operation.status == Some(operation::Status::Done);
        if !is_done(&operation) {
            // Google's `wait` may answer before the operation is done.
            let ask = || async {
                // The error loses its status here, so that no caller takes a failed wait for a failed operation.
                let waited = with_retries(|| self.send_wait(&operation)).await.map_err(|error| anyhow!("{error:#}"));
                Ok(Some(waited.context("its outcome is unknown")?).filter(is_done))
            };
            let done = Retry::slow_polling(OPERATION_TIMEOUT).poll(ask).await?;
            let name = text(&operation.name);
            operation = done.with_context(|| format!("the operation \"{name}\" has not ended in 30 minutes"))?;
        }
        // A failed operation comes in a successful reply.
        match operation.clone().to_result() {
            Ok(_) => Ok(()),
            Err(_) => Err(ApiError::of_failed_operation(&operation).into()),
        }
    }

    async fn send_wait(&self, operation: &Operation) -> Result<Operation> {
        let Self { clients, project, .. } = self;
        let name = text(&operation.name);
        Ok(match (linked_name(&operation.zone), linked_name(&operation.region)) {
            ("", "") => {
                let request = clients.global_operations().await?.wait().set_project(project);
                request.set_operation(name).send().await?
            }
            ("", region) => {
                let request = clients.region_operations().await?.wait().set_project(project).set_region(region);
                request.set_operation(name).send().await?
            }
            (zone, _) => {
                let request = clients.zone_operations().await?.wait().set_project(project).set_zone(zone);
                request.set_operation(name).send().await?
            }
        })
    }
}
