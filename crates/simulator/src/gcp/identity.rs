//! Service accounts, policies, and who may do what.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use seatrial_cloud::Json;
use serde_json::{Value, json};

use super::{Answer, Gcp, INSTANCE_TOKEN, PROJECT, last, refusal};
use crate::Request;

impl Gcp {
    fn has_role(&self, on: &str, role: &str, account: &str) -> bool {
        let bindings = self.policies.get(on).into_iter().flat_map(|policy| policy.each("/bindings"));
        bindings
            .filter(|it| it["role"] == role)
            .any(|it| it["members"].texts().contains(&&*format!("serviceAccount:{account}")))
    }

    pub(super) fn authorize(&self, method: &str, request: &Request) -> Answer<()> {
        let permission = method.replace(".insert", ".create");
        let is_allowed = match request.token.strip_prefix(INSTANCE_TOKEN) {
            Some(account) => {
                let role = if method.contains(".routes.") {
                    "roles/compute.networkAdmin"
                } else {
                    "roles/compute.instanceAdmin.v1"
                };
                let may_use =
                    |other: &Value| self.has_role(other.text("/email"), "roles/iam.serviceAccountUser", account);
                self.has_role(PROJECT, role, account) && request.body.each("/serviceAccounts").all(may_use)
            }
            None if request.token == crate::cloud::OWNER => true,
            None if request.token.split('.').count() != 3 => {
                return Err(refusal(401, "authError", "Invalid credentials."));
            }
            None => !self.denied.contains(&permission),
        };
        if is_allowed {
            Ok(())
        } else {
            Err(refusal(403, "forbidden", &format!("Required '{permission}' permission.")))
        }
    }

    pub(super) fn identity(&mut self, method: &str, request: &Request) -> Answer {
        let name = last(&request.path).split(':').next().unwrap_or_default().to_owned();
        let verb = method.rsplit('.').next().unwrap_or_default();
        if verb != "create" && name != PROJECT && !self.accounts.contains_key(&name) {
            return Err(refusal(404, "notFound", "Unknown service account."));
        }
        match verb {
            "create" => {
                let id = request.body.text("/accountId");
                let email = format!("{id}@{PROJECT}.iam.gserviceaccount.com");
                if !(6..=30).contains(&id.len()) {
                    return Err(refusal(400, "invalid", "The account id has 6 to 30 characters."));
                }
                if self.accounts.contains_key(&email) {
                    return Err(refusal(409, "alreadyExists", "The service account already exists."));
                }
                let mut account = request.body["serviceAccount"].clone();
                (account["name"], account["email"]) =
                    (format!("projects/{PROJECT}/serviceAccounts/{email}").into(), email.as_str().into());
                self.accounts.insert(email, (account.clone(), Instant::now() + self.clock.delay));
                Ok(account)
            }
            "get" => Ok(self.accounts[&name].0.clone()),
            "delete" => {
                self.accounts.remove(&name);
                self.policies.remove(&name);
                Ok(json!({}))
            }
            "testIamPermissions" => {
                let held = request.body["permissions"]
                    .texts()
                    .into_iter()
                    .filter(|it| !self.denied.iter().any(|denied| denied == it));
                Ok(json!({"permissions": held.collect::<Vec<_>>()}))
            }
            "getIamPolicy" => {
                let mut policy = self.policies.get(&name).cloned().unwrap_or(json!({"etag": "AA=="}));
                let version = request.body["options"]["requestedPolicyVersion"] == 3
                    || request.parameter("options.requestedPolicyVersion") == Some("3");
                // An older reader is not shown the conditions, and so writes them away.
                for binding in policy["bindings"].as_array_mut().filter(|_| !version).into_iter().flatten() {
                    binding.as_object_mut().map(|binding| binding.remove("condition"));
                }
                Ok(policy)
            }
            _ => {
                let mut policy = request.body["policy"].clone();
                if self.policies.get(&name).map_or("AA==", |old| old.text("/etag")) != policy.text("/etag")
                    && request.token != crate::cloud::OWNER
                {
                    return Err(refusal(409, "aborted", "There were concurrent policy changes."));
                }
                let members = policy.each("/bindings").flat_map(|it| it["members"].texts());
                members
                    .filter_map(|member| member.strip_prefix("serviceAccount:"))
                    .try_for_each(|email| self.require_account(email))?;
                policy["etag"] = BASE64_STANDARD.encode(self.next_number().to_string()).into();
                self.policies.insert(name, policy.clone());
                Ok(policy)
            }
        }
    }

    /// A new account takes a while to be known everywhere.
    pub(super) fn require_account(&self, email: &str) -> Answer<()> {
        match self.accounts.get(email) {
            Some((_, known_from)) if *known_from <= Instant::now() => Ok(()),
            _ => Err(refusal(400, "invalid", &format!("Service account {email} does not exist."))),
        }
    }
}
