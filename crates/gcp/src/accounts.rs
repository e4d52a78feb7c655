//! The nodes' service accounts. The workers' account has no role at all.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures::future::try_join_all;
use google_cloud_iam_admin_v1::model::ServiceAccount;
use google_cloud_iam_v1::model::{Binding, GetPolicyOptions, Policy};
use seatrial_base::ExitCode;
use seatrial_base::retry::Retry;
use seatrial_cloud::{in_the_way, locked};
use seatrial_engine::Scope;
use seatrial_engine::{Found, Resource, ResourceId, ResourceMeta};
use seatrial_spec::Spec;

use crate::defaults::pool_settings;
use crate::error::{RETRY_TIMEOUT, is_not_ready, status, unless_missing, with_retries};
use crate::inventory::{Gcp, PolicyTarget};

/// Control planes need these for Machines and their routes, load balancers and their firewall rules, and volumes.
pub(crate) const PROJECT_ROLES: [&str; 3] =
    ["roles/compute.instanceAdmin.v1", "roles/compute.networkAdmin", "roles/compute.securityAdmin"];
/// This role is granted only on the nodes' accounts. On the project it would let a control plane act as any account.
const ACCOUNT_ROLES: [&str; 1] = ["roles/iam.serviceAccountUser"];

pub(crate) fn account_id(email: &str) -> ResourceId {
    ResourceId::platform("gcp-account", email)
}

fn account_meta(email: &str) -> ResourceMeta {
    ResourceMeta::new(account_id(email), Scope::Cloud, format!("service account {email}"), ExitCode::Infrastructure)
}

/// Returns the accounts that the pools run as, with the control planes' first.
pub(crate) fn used(gcp: &Gcp, spec: &Spec) -> Vec<String> {
    let mut accounts = Vec::new();
    for (at, pool) in spec.pools.iter().enumerate() {
        let email = pool_settings(pool).service_account.unwrap_or_else(|| gcp.own_account(at == 0));
        if !accounts.contains(&email) {
            accounts.push(email);
        }
    }
    accounts
}

pub(crate) fn resources(gcp: &Arc<Gcp>, spec: &Spec) -> Vec<Arc<dyn Resource>> {
    let used = used(gcp, spec);
    let own = used.iter().filter(|email| !gcp.cloud.lent_accounts.contains(email));
    let mut resources: Vec<Arc<dyn Resource>> =
        own.map(|email| Arc::new(Account { gcp: gcp.clone(), email: email.clone() }) as _).collect();
    if used[0] == gcp.own_account(true) {
        for target in [PolicyTarget::Project].into_iter().chain(used.into_iter().map(PolicyTarget::Account)) {
            resources.push(Arc::new(Grant { gcp: gcp.clone(), target }));
        }
    }
    resources
}

impl Gcp {
    pub(crate) fn own_account(&self, for_control_planes: bool) -> String {
        // An account id has at most 30 characters, so the cluster id is shortened, but keeps its unique suffix.
        let (stem, unique) = self.cloud.cluster_id.rsplit_once('-').unwrap_or_default();
        let project = self.settings.project_id.rsplit(':').collect::<Vec<_>>().join(".");
        let role = if for_control_planes { 'm' } else { 'w' };
        format!("{}-{unique}-{role}@{project}.iam.gserviceaccount.com", &stem[..stem.len().min(19)])
    }

    fn member(&self) -> String {
        format!("serviceAccount:{}", self.own_account(true))
    }

    pub(crate) fn project_name(&self) -> String {
        format!("projects/{}", self.settings.project_id)
    }

    /// A borrowed account may belong to another project, and `-` stands for any.
    fn account_name(&self, email: &str) -> String {
        let is_borrowed = self.cloud.lent_accounts.iter().any(|it| it == email);
        let project = if is_borrowed { "-" } else { &self.settings.project_id };
        format!("projects/{project}/serviceAccounts/{email}")
    }

    fn owns_account(&self, account: &ServiceAccount) -> bool {
        self.has_owner_tag(&account.name, &account.description)
    }

    pub(crate) async fn get_account(&self, email: &str) -> Result<ServiceAccount> {
        let get = || async {
            let request = self.api.clients.iam().await?.get_service_account();
            Ok(request.set_name(self.account_name(email)).send().await?)
        };
        with_retries(get).await
    }

    async fn get_policy(&self, target: &PolicyTarget) -> Result<Policy> {
        let get = || async {
            // Version 3 is requested, because an older version would lose its conditions when it is written back.
            let options = GetPolicyOptions::new().set_requested_policy_version(3);
            Ok(match target {
                PolicyTarget::Project => {
                    let request = self.api.clients.resource_manager().await?.get_iam_policy();
                    request.set_resource(self.project_name()).set_options(options).send().await?
                }
                PolicyTarget::Account(email) => {
                    let request = self.api.clients.iam().await?.get_iam_policy();
                    request.set_resource(self.account_name(email)).set_options(options).send().await?
                }
            })
        };
        with_retries(get).await
    }

    async fn set_policy(&self, target: &PolicyTarget, policy: &Policy) -> Result<Policy> {
        let set = || async {
            Ok(match target {
                PolicyTarget::Project => {
                    let request = self.api.clients.resource_manager().await?.set_iam_policy();
                    request.set_resource(self.project_name()).set_policy(policy.clone()).send().await?
                }
                PolicyTarget::Account(email) => {
                    let request = self.api.clients.iam().await?.set_iam_policy();
                    request.set_resource(self.account_name(email)).set_policy(policy.clone()).send().await?
                }
            })
        };
        with_retries(set).await
    }

    pub(crate) async fn refresh_accounts(&self) -> Result<()> {
        let own = [self.own_account(true), self.own_account(false)];
        let account = async |email: &String| {
            anyhow::Ok(if_visible(self.get_account(email).await)?.map(|account| (email.clone(), account)))
        };
        let policy = async |target: PolicyTarget| {
            anyhow::Ok(if_visible(self.get_policy(&target).await)?.map(|policy| (target, policy)))
        };
        let emails = own.iter().chain(&self.cloud.lent_accounts).cloned();
        let targets = emails.map(PolicyTarget::Account).chain([PolicyTarget::Project]);
        let (accounts, policies) =
            tokio::try_join!(try_join_all(own.iter().map(account)), try_join_all(targets.map(policy)))?;
        let mut inventory = locked(&self.inventory);
        inventory.accounts = accounts.into_iter().flatten().collect();
        inventory.policies = policies.into_iter().flatten().collect();
        Ok(())
    }

    /// Returns the roles that the control planes' account has without a condition.
    fn roles_in<'p>(&self, policy: &'p Policy) -> Vec<&'p str> {
        let member = self.member();
        let bindings = policy.bindings.iter().filter(|it| it.condition.is_none() && it.members.contains(&member));
        bindings.map(|binding| binding.role.as_str()).collect()
    }

    /// Gives the control planes' account these roles and no others, and leaves everybody else's as they are.
    async fn set_roles(&self, target: &PolicyTarget, roles: &[&str]) -> Result<()> {
        let member = self.member();
        let attempt = async || {
            let mut policy = self.get_policy(target).await?;
            let mut bindings = policy.bindings.clone();
            for binding in &mut bindings {
                binding.members.retain(|other| *other != member);
            }
            bindings.retain(|binding| !binding.members.is_empty());
            for role in roles {
                match bindings.iter_mut().find(|binding| binding.role == *role && binding.condition.is_none()) {
                    Some(binding) => binding.members.push(member.clone()),
                    None => bindings.push(Binding::new().set_role(*role).set_members([&member])),
                }
            }
            if policy.bindings != bindings {
                policy.bindings = bindings;
                policy = self.set_policy(target, &policy).await?;
            }
            locked(&self.inventory).policies.insert(target.clone(), policy);
            Ok(())
        };
        // These errors mean that someone else has changed the policy, or that a new account has not propagated yet.
        let is_retryable = |error: &anyhow::Error| match status(error) {
            Some(409) => true,
            Some(404) => !roles.is_empty(),
            _ => is_not_ready(error),
        };
        Retry::backoff(RETRY_TIMEOUT).run_if(attempt, is_retryable).await
    }

    fn grant_outline(&self, target: &PolicyTarget) -> ResourceMeta {
        let (name, title) = match target {
            PolicyTarget::Project => ("project", "the project"),
            PolicyTarget::Account(email) => (email.as_str(), email.as_str()),
        };
        let mut needs = vec![account_id(&self.own_account(true))];
        if name == self.own_account(false) {
            needs.push(account_id(name));
        }
        let title = format!("control planes' roles on {title}");
        ResourceMeta::new(ResourceId::platform("gcp-grant", name), Scope::Cloud, title, ExitCode::Infrastructure)
            .needs(needs)
    }

    /// Returns the accounts that have the cluster's tag, and the roles that the control planes' account holds.
    pub(crate) fn identities(&self) -> Vec<ResourceMeta> {
        let inventory = locked(&self.inventory);
        let accounts = inventory.accounts.iter().filter(|(_, account)| self.owns_account(account));
        let grants = inventory.policies.iter().filter(|(_, policy)| !self.roles_in(policy).is_empty());
        accounts
            .map(|(email, _)| account_meta(email))
            .chain(grants.map(|(target, _)| self.grant_outline(target)))
            .collect()
    }

    async fn delete_account_if_owned(&self, email: &str) -> Result<()> {
        if !self.owns_account(&self.get_account(email).await?) {
            return Ok(());
        }
        let delete = || async {
            let request = self.api.clients.iam().await?.delete_service_account();
            Ok(request.set_name(self.account_name(email)).send().await?)
        };
        with_retries(delete).await
    }

    pub(crate) async fn delete_identity(&self, id: &ResourceId) -> Result<()> {
        let outcome = match id.as_platform() {
            Some(("gcp-grant", "project")) => self.set_roles(&PolicyTarget::Project, &[]).await,
            Some(("gcp-grant", email)) => self.set_roles(&PolicyTarget::Account(email.into()), &[]).await,
            Some(("gcp-account", email)) => self.delete_account_if_owned(email).await,
            _ => bail!("{id} is not seatrial's to delete"),
        };
        unless_missing(outcome).map(drop)
    }
}

/// Treats 403 as missing, since a user who may not read an account or a policy has not created it. Preflight reports
/// the permission if it is needed.
fn if_visible<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(status(&error), Some(403 | 404)) => Ok(None),
        other => other.map(Some),
    }
}

struct Account {
    gcp: Arc<Gcp>,
    email: String,
}

#[async_trait]
impl Resource for Account {
    fn meta(&self) -> ResourceMeta {
        account_meta(&self.email)
    }

    async fn observe(&self) -> Result<Found> {
        let Self { gcp, email } = self;
        match locked(&gcp.inventory).accounts.get(email) {
            Some(account) if !gcp.owns_account(account) => Err(in_the_way(&format!("the service account {email}"))),
            found => Ok(Found::present_if(found.is_some())),
        }
    }

    async fn apply(&self) -> Result<()> {
        let Self { gcp, email } = self;
        let id = email.split('@').next().unwrap_or_default();
        let wanted = ServiceAccount::new()
            .set_display_name(format!("Nodes of {}", gcp.cloud.cluster_id))
            .set_description(gcp.owner_tag(email));
        let create = || async {
            let request = gcp.api.clients.iam().await?.create_service_account().set_name(gcp.project_name());
            Ok(request.set_account_id(id).set_service_account(wanted.clone()).send().await?)
        };
        let account = match with_retries(create).await {
            // The account exists already, as happens when the reply to the first attempt is lost.
            Err(error) if status(&error) == Some(409) => {
                Retry::backoff(RETRY_TIMEOUT)
                    .run_if(|| gcp.get_account(email), |error| status(error) == Some(404))
                    .await?
            }
            other => other?,
        };
        locked(&gcp.inventory).accounts.insert(email.clone(), account);
        self.observe().await.map(drop)
    }
}

/// The control planes' roles on the project, or on an account.
struct Grant {
    gcp: Arc<Gcp>,
    target: PolicyTarget,
}

impl Grant {
    fn roles(&self) -> &'static [&'static str] {
        match self.target {
            PolicyTarget::Project => &PROJECT_ROLES,
            PolicyTarget::Account(_) => &ACCOUNT_ROLES,
        }
    }
}

#[async_trait]
impl Resource for Grant {
    fn meta(&self) -> ResourceMeta {
        self.gcp.grant_outline(&self.target)
    }

    async fn observe(&self) -> Result<Found> {
        let inventory = locked(&self.gcp.inventory);
        let held = inventory.policies.get(&self.target).map(|policy| self.gcp.roles_in(policy)).unwrap_or_default();
        Ok(Found::present_if(self.roles().iter().all(|role| held.contains(role))))
    }

    async fn apply(&self) -> Result<()> {
        self.gcp.set_roles(&self.target, self.roles()).await
    }
}
