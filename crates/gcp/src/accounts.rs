//! The nodes' service accounts. A worker's has no role at all.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures::future::try_join_all;
use seatrial_base::Stage;
use seatrial_check::Spec;
use seatrial_cloud::{Json, LANE, in_the_way, insist, locked};
use seatrial_engine::{Found, Id, Outline, Resource};
use serde_json::{Value, json};

use crate::Gcp;
use crate::api::{PATIENCE, is_early, status, unless_missing};
use crate::instances::pool_settings;

/// For Machines and their routes, load balancers and their firewall rules, and volumes.
pub(crate) const PROJECT_ROLES: [&str; 3] =
    ["roles/compute.instanceAdmin.v1", "roles/compute.networkAdmin", "roles/compute.securityAdmin"];
/// Given on the nodes' accounts alone: on the project it would let a control plane act as any account.
const ACCOUNT_ROLES: [&str; 1] = ["roles/iam.serviceAccountUser"];
/// The name of the project's policy.
const PROJECT: &str = "";

pub(crate) fn account_id(email: &str) -> Id {
    Id::new("gcp-account", email)
}

fn account_outline(email: &str) -> Outline {
    Outline::new(account_id(email), LANE, format!("service account {email}"), Stage::Infrastructure)
}

/// The accounts that the pools run as, the control planes' first.
pub(crate) fn used(gcp: &Gcp, spec: &Spec) -> Vec<String> {
    let mut accounts = Vec::new();
    for (at, pool) in spec.pools.iter().enumerate() {
        let email = pool_settings(pool).service_account.unwrap_or_else(|| gcp.own_account(at == 0));
        accounts.extend((!accounts.contains(&email)).then_some(email));
    }
    accounts
}

pub(crate) fn resources(gcp: &Arc<Gcp>, spec: &Spec) -> Vec<Arc<dyn Resource>> {
    let used = used(gcp, spec);
    let own = used.iter().filter(|email| !gcp.cloud.lent_accounts.contains(email));
    let mut resources: Vec<Arc<dyn Resource>> =
        own.map(|email| Arc::new(Account(gcp.clone(), email.clone())) as _).collect();
    if used[0] == gcp.own_account(true) {
        resources.extend([PROJECT.into()].into_iter().chain(used).map(|on| Arc::new(Grant(gcp.clone(), on)) as _));
    }
    resources
}

impl Gcp {
    pub(crate) fn own_account(&self, for_control_planes: bool) -> String {
        // An account's id has at most 30 characters, and the cluster's id ends in what makes it unique.
        let (stem, unique) = self.cloud.cluster_id.rsplit_once('-').unwrap_or_default();
        let project = self.settings.project_id.rsplit(':').collect::<Vec<_>>().join(".");
        let role = if for_control_planes { 'm' } else { 'w' };
        format!("{}-{unique}-{role}@{project}.iam.gserviceaccount.com", &stem[..stem.len().min(19)])
    }

    fn member(&self) -> String {
        format!("serviceAccount:{}", self.own_account(true))
    }

    fn resource_name(&self, on: &str) -> String {
        match on {
            PROJECT => format!("projects/{}", self.settings.project_id),
            lent if self.cloud.lent_accounts.iter().any(|it| it == lent) => {
                format!("projects/-/serviceAccounts/{lent}")
            }
            own => format!("projects/{}/serviceAccounts/{own}", self.settings.project_id),
        }
    }

    pub(crate) async fn account(&self, email: &str) -> Result<Option<Value>> {
        unless_missing(self.api.get_account(json!({"name": self.resource_name(email)})).await)
    }

    /// An older version of a policy would lose its conditions when it is written back.
    async fn policy(&self, on: &str) -> Result<Value> {
        let request = json!({"resource": self.resource_name(on), "options": {"requestedPolicyVersion": 3}});
        if on == PROJECT { self.api.get_project_policy(request) } else { self.api.get_account_policy(request) }.await
    }

    /// Whoever may not see these has not made them. The live check tells of that if they are needed.
    pub(crate) async fn look_at_accounts(&self) -> Result<()> {
        let visible = |outcome: Result<Value>| match outcome {
            Err(error) if matches!(status(&error), Some(403 | 404)) => Ok(None),
            other => other.map(Some),
        };
        let own = [true, false].map(|it| self.own_account(it));
        let account = async |email: &String| {
            let found = self.api.get_account(json!({"name": self.resource_name(email)})).await;
            anyhow::Ok(visible(found)?.map(|account| (email.clone(), account)))
        };
        let policy = async |on: String| anyhow::Ok(visible(self.policy(&on).await)?.map(|policy| (on, policy)));
        let holders = own.iter().chain(&self.cloud.lent_accounts).cloned().chain([PROJECT.into()]);
        let (accounts, policies) =
            tokio::try_join!(try_join_all(own.iter().map(account)), try_join_all(holders.map(policy)))?;
        let mut seen = locked(&self.seen);
        (seen.accounts, seen.policies) =
            (accounts.into_iter().flatten().collect(), policies.into_iter().flatten().collect());
        Ok(())
    }

    fn roles_in<'p>(&self, policy: &'p Value) -> Vec<&'p str> {
        let has_member =
            |binding: &&Value| binding["condition"].is_null() && binding["members"].texts().contains(&&*self.member());
        policy.each("/bindings").filter(has_member).map(|binding| binding.text("/role")).collect()
    }

    /// Gives the control planes' account these roles and no others, and leaves everybody else's as they are.
    async fn set_roles(&self, on: &str, roles: &[&str]) -> Result<()> {
        let attempt = async || {
            let mut policy = self.policy(on).await?;
            let (mut bindings, member): (Vec<_>, _) = (policy.each("/bindings").cloned().collect(), self.member());
            for binding in &mut bindings {
                binding["members"] = binding["members"].texts().into_iter().filter(|it| *it != member).collect();
            }
            bindings.retain(|binding| binding.each("/members").next().is_some());
            for role in roles {
                match bindings.iter_mut().find(|it| it["role"] == *role && it["condition"].is_null()) {
                    Some(binding) => {
                        binding["members"] = binding["members"].texts().into_iter().chain([&*member]).collect()
                    }
                    None => bindings.push(json!({"role": role, "members": [member]})),
                }
            }
            if !policy.each("/bindings").eq(&bindings) {
                policy["bindings"] = bindings.into();
                let request = json!({"resource": self.resource_name(on), "policy": policy});
                policy = if on == PROJECT {
                    self.api.set_project_policy(request)
                } else {
                    self.api.set_account_policy(request)
                }
                .await?;
            }
            locked(&self.seen).policies.insert(on.into(), policy);
            Ok(())
        };
        // Someone else wrote the policy meanwhile, or the account is too new to be known everywhere.
        let may_pass = |error: &anyhow::Error, spent| match status(error) {
            Some(409) => true,
            Some(404) => !roles.is_empty(),
            _ => is_early(error, spent),
        };
        insist(PATIENCE, attempt, may_pass).await
    }

    fn grant_outline(&self, on: &str) -> Outline {
        let (name, title) = if on == PROJECT { ("project", "the project") } else { (on, on) };
        let outline = Outline::new(
            Id::new("gcp-grant", name),
            LANE,
            format!("control planes' roles on {title}"),
            Stage::Infrastructure,
        );
        let accounts = [self.own_account(true)].into_iter().chain((on == self.own_account(false)).then(|| on.into()));
        outline.needs(accounts.map(|email| account_id(&email)))
    }

    /// The accounts and the roles that bear the cluster's mark.
    pub(crate) fn identities(&self) -> Vec<Outline> {
        let seen = locked(&self.seen);
        let accounts = seen.accounts.iter().filter(|(_, it)| self.owns(it)).map(|(email, _)| account_outline(email));
        let grants = seen.policies.iter().filter(|(_, policy)| !self.roles_in(policy).is_empty());
        accounts.chain(grants.map(|(on, _)| self.grant_outline(on))).collect()
    }

    pub(crate) async fn delete_identity(&self, id: &Id) -> Result<()> {
        let outcome = match id.parts() {
            ("gcp-grant", on) => self.set_roles(if on == "project" { PROJECT } else { on }, &[]).await,
            ("gcp-account", email) if self.account(email).await?.is_some_and(|account| self.owns(&account)) => {
                self.api.delete_account(json!({"name": self.resource_name(email)})).await.map(drop)
            }
            ("gcp-account", _) => Ok(()),
            _ => bail!("{id} is not seatrial's to delete"),
        };
        unless_missing(outcome).map(drop)
    }
}

struct Account(Arc<Gcp>, String);

#[async_trait]
impl Resource for Account {
    fn outline(&self) -> Outline {
        account_outline(&self.1)
    }

    async fn observe(&self) -> Result<Found> {
        match locked(&self.0.seen).accounts.get(&self.1) {
            Some(account) if !self.0.owns(account) => Err(in_the_way(&format!("the service account {}", self.1))),
            found => Ok(Found::present_if(found.is_some())),
        }
    }

    async fn apply(&self) -> Result<()> {
        let Self(gcp, email) = self;
        let account =
            json!({"displayName": format!("Nodes of {}", gcp.cloud.cluster_id), "description": gcp.mark(email)});
        let request = json!({"name": gcp.resource_name(PROJECT), "account_id": email.split('@').next(), "service_account": account});
        let account = match gcp.api.create_account(request).await {
            // The first try's reply was lost.
            Err(error) if status(&error) == Some(409) => {
                let get = || gcp.api.get_account(json!({"name": gcp.resource_name(email)}));
                insist(PATIENCE, get, |error, _| status(error) == Some(404)).await?
            }
            other => other?,
        };
        locked(&gcp.seen).accounts.insert(email.clone(), account);
        self.observe().await.map(drop)
    }
}

/// The control planes' roles on the project, or on an account.
struct Grant(Arc<Gcp>, String);

impl Grant {
    fn roles(&self) -> &'static [&'static str] {
        if self.1 == PROJECT { &PROJECT_ROLES } else { &ACCOUNT_ROLES }
    }
}

#[async_trait]
impl Resource for Grant {
    fn outline(&self) -> Outline {
        self.0.grant_outline(&self.1)
    }

    async fn observe(&self) -> Result<Found> {
        let seen = locked(&self.0.seen);
        let held = seen.policies.get(&self.1).map(|policy| self.0.roles_in(policy)).unwrap_or_default();
        Ok(Found::present_if(self.roles().iter().all(|role| held.contains(role))))
    }

    async fn apply(&self) -> Result<()> {
        self.0.set_roles(&self.1, self.roles()).await
    }
}
