//! Google's clients, spoken to in the JSON of the REST reference, with retries that never make a second of anything.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use google_cloud_auth::credentials::{self, Credentials};
use google_cloud_compute_v1::{client, model};
use google_cloud_gax::retry_policy::NeverRetry;
use seatrial_base::{Failure, Stage};
use seatrial_check::cloud::Cloud;
use seatrial_cloud::{Json, insist};
use seatrial_engine::Id;
use seatrial_render::paths::METADATA_ADDRESS;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::last;

/// An operation's `wait` answers within two minutes.
const ATTEMPT: Duration = Duration::from_secs(150);
/// A new service account is unknown elsewhere for about a minute, and what was just deleted stays in use for a while.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);
const OPERATION: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy)]
pub enum Login {
    /// Google's application default credentials.
    User,
    /// The account of the instance that this runs on.
    Instance,
}

/// Google's no, to a request or in a finished operation.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: u16,
    /// In lower case, without `_`.
    reasons: String,
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

impl Refusal {
    fn new(status: u16, details: &Value, message: String) -> Self {
        Self { status, reasons: details.texts().join(" ").to_lowercase().replace('_', ""), message }
    }

    pub fn is(&self, reason: &str) -> bool {
        self.reasons.contains(reason)
    }

    /// The request may or may not have arrived, so it is sent again under the same id.
    fn is_passing(&self) -> bool {
        self.status == 429 || self.status >= 500 || self.is("ratelimitexceeded")
    }

    /// The request was refused for now, so it is made anew.
    fn is_early(&self) -> bool {
        let message = self.message.to_lowercase();
        let lacks_account =
            self.status == 400 && message.contains("service account") && message.contains("does not exist");
        self.is("resourcenotready")
            || self.is("resourceinusebyanother")
            || self.is("ratelimitexceeded")
            || lacks_account
    }
}

pub(crate) fn status(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.status)
}

pub(crate) fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if status(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn is_early(error: &anyhow::Error, _: Duration) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(Refusal::is_early)
}

fn interpret(error: google_cloud_gax::error::Error) -> anyhow::Error {
    match (error.http_status_code(), error.status()) {
        (Some(code), Some(status)) => Refusal::new(code, &json!(status.details), status.message.clone()).into(),
        (Some(code), None) => {
            Refusal::new(code, &Value::Null, format!("Google's API answered with the status {code}")).into()
        }
        _ if error.is_authentication() => no_credentials(&anyhow::Error::from(error)).into(),
        _ => error.into(),
    }
}

fn no_credentials(error: &anyhow::Error) -> Failure {
    Failure::new(Stage::Infrastructure, format!("there are no credentials for GCP that work: {}", error.root_cause()))
        .help(
            "run `gcloud auth application-default login`, or name a key file in GOOGLE_APPLICATION_CREDENTIALS; \
             with neither, the metadata server is asked",
        )
}

/// Declares each call as a method that takes the named parameters and gives the reply, and keeps one client for each service.
macro_rules! services {
    ($($field:ident: $client:ty = $endpoint:literal { $($name:ident = $method:ident($request:ty, $($parameter:ident)*)),* $(,)? })*) => {
        #[derive(Default)]
        struct Clients { $($field: OnceCell<$client>),* }

        impl Api {$($(
            pub fn $name(&self, mut parameters: Value) -> BoxFuture<'_, Result<Value>> {
                Box::pin(async move {
                    let build = async || {
                        let builder = <$client>::builder().with_credentials(self.credentials().await?);
                        let builder = builder.with_retry_policy(NeverRetry).with_attempt_timeout(ATTEMPT);
                        let builder = self.cloud.endpoint($endpoint).into_iter().fold(builder, |it, url| it.with_endpoint(url));
                        anyhow::Ok(builder.build().await?)
                    };
                    let (client, mut request) = (self.clients.$field.get_or_try_init(build).await?, <$request>::default());
                    $(request.$parameter = serde_json::from_value::<Option<_>>(parameters[stringify!($parameter)].take())?.unwrap_or_default();)*
                    let attempt = || -> BoxFuture<'_, Result<Value>> {
                        let sent = client.$method().with_request(request.clone()).send();
                        Box::pin(async { Ok(serde_json::to_value(sent.await.map_err(interpret)?)?) })
                    };
                    repeat(&attempt).await
                })
            }
        )*)*}
    };
}

async fn repeat<'a>(attempt: &(dyn Fn() -> BoxFuture<'a, Result<Value>> + Sync)) -> Result<Value> {
    let may_pass = |error: &anyhow::Error, spent: Duration| match error.downcast_ref::<google_cloud_gax::error::Error>()
    {
        // A wrong address must not take minutes to show.
        Some(error) if error.is_connect() => spent < Duration::from_secs(3),
        Some(error) => error.is_io() || error.is_timeout() || error.is_transport(),
        None => error.downcast_ref::<Refusal>().is_some_and(Refusal::is_passing),
    };
    insist(PATIENCE, attempt, may_pass).await
}

/// Declares the kinds of resources, in an order in which each refers only to earlier ones, and their four calls.
macro_rules! kinds {
    ($($kind:ident $title:literal $scope:ident($($place:ident)*) $plural:literal $parameter:ident
       $module:ident $client:ident [$get:ident $list:ident $insert:ident $delete:ident] {$($more:tt)*};)*
     + $($others:tt)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// What it is called, where it lives, and its names in a path and in a request.
            fn traits(self) -> (&'static str, Scope, &'static str, &'static str) {
                match self { $(Self::$kind => ($title, Scope::$scope, $plural, stringify!($parameter))),* }
            }

            /// Get, list, insert and delete.
            fn calls(self) -> [Call; 4] {
                match self { $(Self::$kind => [Api::$get, Api::$list, Api::$insert, Api::$delete]),* }
            }
        }

        services! {
            $($module: client::$client = "compute" {
                $get = get(model::$module::GetRequest, $($place)* $parameter),
                $list = list(model::$module::ListRequest, $($place)* filter page_token),
                $insert = insert(model::$module::InsertRequest, $($place)* request_id body),
                $delete = delete(model::$module::DeleteRequest, $($place)* $parameter request_id),
                $($more)*
            })*
            $($others)*
        }
    };
}

pub(crate) type Call = for<'a> fn(&'a Api, Value) -> BoxFuture<'a, Result<Value>>;

#[derive(PartialEq)]
enum Scope {
    Global,
    Region,
    Zone,
}

use google_cloud_iam_admin_v1 as admin;
use google_cloud_iam_v1::model as iam;

kinds! {
    Network "network" Global(project) "networks" network
        networks Networks [get_network list_networks insert_network delete_network] {};
    Subnet "subnet" Region(project region) "subnetworks" subnetwork
        subnetworks Subnetworks [get_subnet list_subnets insert_subnet delete_subnet] {};
    Firewall "firewall rule" Global(project) "firewalls" firewall
        firewalls Firewalls [get_firewall list_firewalls insert_firewall delete_firewall] {
        update_firewall = update(model::firewalls::UpdateRequest, project firewall request_id body)
    };
    Router "router" Region(project region) "routers" router
        routers Routers [get_router list_routers insert_router delete_router] {};
    Address "address" Region(project region) "addresses" address
        addresses Addresses [get_address list_addresses insert_address delete_address] {
        label_address = set_labels(model::addresses::SetLabelsRequest, project region resource request_id body)
    };
    Check "health check" Region(project region) "healthChecks" health_check
        region_health_checks RegionHealthChecks [get_check list_checks insert_check delete_check] {};
    GlobalCheck "health check" Global(project) "healthChecks" health_check
        health_checks HealthChecks [get_global_check list_global_checks insert_global_check delete_global_check] {};
    HttpCheck "health check" Global(project) "httpHealthChecks" http_health_check
        http_health_checks HttpHealthChecks [get_http_check list_http_checks insert_http_check delete_http_check] {};
    Disk "disk" Zone(project zone) "disks" disk
        disks Disks [get_disk list_disks insert_disk delete_disk] {};
    Instance "instance" Zone(project zone) "instances" instance
        instances Instances [get_instance list_instances insert_instance delete_instance] {
        start_instance = start(model::instances::StartRequest, project zone instance request_id),
        guest_attributes = get_guest_attributes(model::instances::GetGuestAttributesRequest, project zone instance query_path)
    };
    Group "instance group" Zone(project zone) "instanceGroups" instance_group
        instance_groups InstanceGroups [get_group list_groups insert_group delete_group] {
        add_members = add_instances(model::instance_groups::AddInstancesRequest, project zone instance_group request_id body),
        list_members = list_instances(model::instance_groups::ListInstancesRequest, project zone instance_group page_token body)
    };
    Backend "backend service" Region(project region) "backendServices" backend_service
        region_backend_services RegionBackendServices [get_backend list_backends insert_backend delete_backend] {
        update_backend = update(model::region_backend_services::UpdateRequest, project region backend_service request_id body)
    };
    TargetPool "target pool" Region(project region) "targetPools" target_pool
        target_pools TargetPools [get_target_pool list_target_pools insert_target_pool delete_target_pool] {};
    Rule "forwarding rule" Region(project region) "forwardingRules" forwarding_rule
        forwarding_rules ForwardingRules [get_rule list_rules insert_rule delete_rule] {
        label_rule = set_labels(model::forwarding_rules::SetLabelsRequest, project region resource request_id body)
    };
    Route "route" Global(project) "routes" route
        routes Routes [get_route list_routes insert_route delete_route] {};

    +
    projects: client::Projects = "compute" { get_project = get(model::projects::GetRequest, project) }
    regions: client::Regions = "compute" { get_region = get(model::regions::GetRequest, project region) }
    machine_types: client::MachineTypes = "compute" { get_machine_type = get(model::machine_types::GetRequest, project zone machine_type) }
    accelerators: client::AcceleratorTypes = "compute" { get_accelerator = get(model::accelerator_types::GetRequest, project zone accelerator_type) }
    images: client::Images = "compute" {
        get_image = get(model::images::GetRequest, project image),
        get_image_family = get_from_family(model::images::GetFromFamilyRequest, project family)
    }
    global_operations: client::GlobalOperations = "compute" { wait_global = wait(model::global_operations::WaitRequest, project operation) }
    region_operations: client::RegionOperations = "compute" { wait_in_region = wait(model::region_operations::WaitRequest, project region operation) }
    zone_operations: client::ZoneOperations = "compute" { wait_in_zone = wait(model::zone_operations::WaitRequest, project zone operation) }
    accounts: admin::client::Iam = "iam" {
        get_account = get_service_account(admin::model::GetServiceAccountRequest, name),
        create_account = create_service_account(admin::model::CreateServiceAccountRequest, name account_id service_account),
        delete_account = delete_service_account(admin::model::DeleteServiceAccountRequest, name),
        get_account_policy = get_iam_policy(iam::GetIamPolicyRequest, resource options),
        set_account_policy = set_iam_policy(iam::SetIamPolicyRequest, resource policy)
    }
    manager: google_cloud_resourcemanager_v3::client::Projects = "cloudresourcemanager" {
        get_project_policy = get_iam_policy(iam::GetIamPolicyRequest, resource options),
        set_project_policy = set_iam_policy(iam::SetIamPolicyRequest, resource policy),
        test_permissions = test_iam_permissions(iam::TestIamPermissionsRequest, resource permissions)
    }
}

/// One resource of the project.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub kind: Kind,
    /// Empty unless its kind is zonal.
    pub zone: String,
    pub name: String,
}

impl Kind {
    pub fn is_zonal(self) -> bool {
        self.traits().1 == Scope::Zone
    }

    /// Ledgers store these, so they must never change.
    fn id_kind(self) -> &'static str {
        match self {
            Self::Network => "gcp-network",
            Self::Subnet => "gcp-subnet",
            Self::Firewall => "gcp-firewall",
            Self::Router => "gcp-router",
            Self::Address => "gcp-address",
            Self::Check => "gcp-check",
            Self::GlobalCheck => "gcp-globalcheck",
            Self::HttpCheck => "gcp-httpcheck",
            Self::Disk => "gcp-disk",
            Self::Instance => "gcp-instance",
            Self::Group => "gcp-group",
            Self::Backend => "gcp-backend",
            Self::TargetPool => "gcp-targetpool",
            Self::Rule => "gcp-rule",
            Self::Route => "gcp-route",
        }
    }
}

impl Key {
    pub fn new(kind: Kind, zone: &str, name: &str) -> Self {
        Self { kind, zone: zone.into(), name: name.into() }
    }

    pub fn id(&self) -> Id {
        Id::new(self.kind.id_kind(), format!("{}/{}", self.zone, self.name).trim_start_matches('/'))
    }

    pub fn of(id: &Id) -> Option<Self> {
        let (kind, place) = id.parts();
        let (zone, name) = place.split_once('/').unwrap_or(("", place));
        Some(Self::new(*Kind::ALL.iter().find(|it| it.id_kind() == kind)?, zone, name))
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind.traits().0, self.name)
    }
}

pub(crate) struct Api {
    cloud: Cloud,
    project: String,
    login: Login,
    credentials: OnceCell<Credentials>,
    clients: Clients,
}

impl Api {
    pub fn new(cloud: &Cloud, project: &str, login: Login) -> Self {
        Self {
            cloud: cloud.clone(),
            project: project.into(),
            login,
            credentials: OnceCell::new(),
            clients: Clients::default(),
        }
    }

    async fn credentials(&self) -> Result<Credentials> {
        let build = async || match self.login {
            Login::User => {
                let scopes = ["https://www.googleapis.com/auth/cloud-platform"];
                let found = credentials::Builder::default().with_scopes(scopes).build()?;
                // A client would take half a minute to learn that there is no metadata server either.
                found.headers(Default::default()).await?;
                anyhow::Ok(found)
            }
            Login::Instance => {
                Ok(credentials::mds::Builder::default().with_endpoint(format!("http://{METADATA_ADDRESS}")).build()?)
            }
        };
        Ok(self.credentials.get_or_try_init(build).await.map_err(|error| no_credentials(&error))?.clone())
    }

    /// The link by which others refer to a resource, from `projects/` on.
    pub fn link(&self, key: &Key) -> String {
        let (_, scope, plural, _) = key.kind.traits();
        let scope = match scope {
            Scope::Global => "global".into(),
            Scope::Region => format!("regions/{}", self.cloud.region()),
            Scope::Zone => format!("zones/{}", key.zone),
        };
        format!("projects/{}/{scope}/{plural}/{}", self.project, key.name)
    }

    /// A request about a resource. Each call reads only the parameters that it has.
    pub fn about(&self, key: &Key, mut more: Value) -> Value {
        for (parameter, value) in [("project", &*self.project), ("region", self.cloud.region()), ("zone", &key.zone)] {
            more[parameter] = value.into();
        }
        more[key.kind.traits().3] = key.name.as_str().into();
        more
    }

    pub async fn project(&self) -> Result<Option<Value>> {
        unless_missing(self.get_project(json!({"project": self.project})).await)
    }

    pub async fn region(&self) -> Result<Option<Value>> {
        unless_missing(self.get_region(json!({"project": self.project, "region": self.cloud.region()})).await)
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Value>> {
        unless_missing(key.kind.calls()[0](self, self.about(key, json!({}))).await)
    }

    pub async fn list(&self, kind: Kind, zone: &str, filter: Option<&str>) -> Result<Vec<Value>> {
        self.pages(kind.calls()[1], self.about(&Key::new(kind, zone, ""), json!({"filter": filter}))).await
    }

    pub async fn members(&self, group: &Key) -> Result<Vec<String>> {
        let members = unless_missing(self.pages(Self::list_members, self.about(group, json!({"body": {}}))).await)?;
        Ok(members.iter().flatten().map(|member| last(member.text("/instance")).into()).collect())
    }

    /// A page can be empty and still not be the last.
    async fn pages(&self, call: Call, mut request: Value) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        loop {
            let page = call(self, request.clone()).await?;
            all.extend(page.each("/items").cloned());
            match page.text("/nextPageToken") {
                "" => return Ok(all),
                token => request["page_token"] = token.into(),
            }
        }
    }

    /// Returns whether it made it, or found its name taken.
    pub async fn insert(&self, key: &Key, body: &Value) -> Result<bool> {
        match self.change(key.kind.calls()[2], key, json!({"body": body})).await {
            Err(error) if status(&error) == Some(409) => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub async fn delete(&self, key: &Key) -> Result<()> {
        unless_missing(self.change(key.kind.calls()[3], key, json!({})).await).map(drop)
    }

    /// Makes a call that starts an operation, and waits for that to succeed.
    pub async fn change(&self, call: Call, key: &Key, more: Value) -> Result<()> {
        let attempt = || {
            let mut request = self.about(key, more.clone());
            request["request_id"] = uuid::Uuid::new_v4().to_string().into();
            async move { self.finish(call(self, request).await?).await }
        };
        insist(PATIENCE, attempt, is_early).await
    }

    async fn finish(&self, mut operation: Value) -> Result<()> {
        let began = Instant::now();
        while operation["status"] != "DONE" {
            let (zone, region) = (last(operation.text("/zone")), last(operation.text("/region")));
            let wait: Call = match (zone, region) {
                ("", "") => Self::wait_global,
                ("", _) => Self::wait_in_region,
                _ => Self::wait_in_zone,
            };
            let request =
                json!({"project": self.project, "zone": zone, "region": region, "operation": operation["name"]});
            anyhow::ensure!(
                began.elapsed() < OPERATION,
                "the operation {} has not ended in 30 minutes",
                operation["name"]
            );
            // It may answer at once, so the next call keeps its distance.
            let pause =
                tokio::time::sleep(Duration::from_millis(50) + began.elapsed().min(Duration::from_secs(20)) / 10);
            operation = wait(self, request)
                .await
                .map_err(|error| anyhow::anyhow!("{error:#}"))
                .context("its outcome is unknown")?;
            if operation["status"] != "DONE" {
                pause.await;
            }
        }
        // A failed operation is a successful reply.
        if serde_json::from_value::<model::Operation>(operation.clone())?.to_result().is_ok() {
            return Ok(());
        }
        let messages: Vec<_> = operation.each("/error/errors").map(|error| error.text("/message")).collect();
        let message = if messages.is_empty() { operation.text("/httpErrorMessage").into() } else { messages.join(" ") };
        let codes = operation.each("/error/errors").map(|error| error["code"].clone()).collect();
        Err(Refusal::new(operation["httpErrorStatusCode"].as_u64().unwrap_or(400) as u16, &codes, message).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_that_released_ledgers_hold() {
        let stored = [
            "gcp-network/a",
            "gcp-subnet/a",
            "gcp-firewall/a",
            "gcp-router/a",
            "gcp-address/a",
            "gcp-check/a",
            "gcp-globalcheck/a",
            "gcp-httpcheck/a",
            "gcp-disk/a",
            "gcp-instance/a",
            "gcp-group/a",
            "gcp-backend/a",
            "gcp-targetpool/a",
            "gcp-rule/a",
            "gcp-route/a",
        ];
        assert_eq!(Kind::ALL.len(), stored.len());
        for (kind, id) in Kind::ALL.iter().zip(stored) {
            let key = Key::new(*kind, "", "a");
            assert_eq!(key.id().to_string(), id);
            assert_eq!(Key::of(&key.id()), Some(key));
        }
        let zonal = Key::new(Kind::Disk, "us-central1-a", "a");
        assert_eq!(zonal.id().to_string(), "gcp-disk/us-central1-a/a");
        assert_eq!(Key::of(&zonal.id()), Some(zonal));
    }
}
