//! IAM, resource groups, tags and search.

use std::time::Instant;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use seatrial_cloud::Json;
use serde_json::{Value, json};

use super::{ACCOUNT, API_KEY, Answer, Ibm, refusal, shown};
use crate::lists::page;
use crate::{Reply, Request};

impl Ibm {
    pub(super) fn token(&mut self, request: &Request) -> Answer<Reply> {
        if request.body["apikey"] != API_KEY || request.body["grant_type"] != "urn:ibm:params:oauth:grant-type:apikey" {
            return Err(Reply(
                400,
                json!({"errorCode": "BXNIM0415E", "errorMessage": "Provided API key could not be found."}),
            ));
        }
        self.tokens_issued += 1;
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let claims = json!({"iat": now, "exp": now + self.token_life.as_secs(), "iam_id": "IBMid-1", "account": {"bss": ACCOUNT}, "jti": self.tokens_issued});
        let token = [json!({"alg": "RS256", "typ": "JWT"}), claims, json!("unsigned")]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        self.tokens.insert(token.clone(), Instant::now() + self.token_life);
        Ok(Reply(
            200,
            json!({"access_token": token, "refresh_token": "not_supported", "expires_in": self.token_life.as_secs()}),
        ))
    }

    pub(super) fn platform(&mut self, request: &Request) -> Answer<Reply> {
        let (body, segments): (_, Vec<_>) = (&request.body, request.path.split('/').skip(2).collect());
        let unknown = || Reply(404, json!({"message": "not found"}));
        let reply = match (request.method.as_str(), &segments[..]) {
            ("GET", ["policies"]) if !self.may_read_policies => {
                return Err(refusal(403, "insufficent_permissions", "You are not allowed to retrieve the policies."));
            }
            ("GET", ["policies"]) => {
                let roles = [json!({"role_id": format!("crn:v1:bluemix:public:iam::::role:{}", self.role)})];
                let policy = |kind| json!({"roles": roles, "resources": [{"attributes": [{"name": "serviceType", "value": kind}]}]});
                // The rights come through an access group, as they mostly do.
                let policies =
                    request.parameter("access_group_id").map(|_| ["service", "platform_service"].map(policy));
                json!({"policies": policies.map_or(json!([]), |it| json!(it))})
            }
            ("GET", ["groups"]) => json!({"groups": [{"id": "AccessGroupId-1"}]}),
            ("GET", ["resource_groups"]) => {
                json!({"resources": self.all("resource_groups").map(shown).collect::<Value>()})
            }
            ("GET", ["resource_groups", id]) => shown(self.resources.get(*id).ok_or_else(unknown)?),
            ("POST", ["resource_groups"]) if self.all("resource_groups").any(|it| it["name"] == body["name"]) => {
                return Err(Reply(
                    400,
                    json!({"code": "RESOURCE_GROUP_NAME_UNIQUENESS", "message": "The name is in use."}),
                ));
            }
            ("POST", ["resource_groups"]) => {
                let id = self.add("resource_groups", "", json!({"name": body["name"], "state": "ACTIVE"}));
                self.critical_path.made(&id, Vec::new(), 0);
                json!({"id": id, "crn": self.resources[&id]["crn"]})
            }
            ("DELETE", ["resource_groups", id])
                if self.resources.values().any(|it| it["resource_group"]["id"] == *id) =>
            {
                return Err(Reply(500, json!({"message": "Resource groups with active instances can't be deleted."})));
            }
            ("DELETE", ["resource_groups", id]) => {
                self.resources.remove(*id).map(|_| Value::Null).ok_or_else(unknown)?
            }
            // Stands for any service outside the VPC, such as Object Storage.
            ("POST", ["resource_instances"]) => {
                json!({"id": self.add("resource_instances", "", json!({"name": body["name"], "resource_group": {"id": body["resource_group"]}}))})
            }
            ("GET", ["resource_instances"]) => {
                let inside = self
                    .resources
                    .values()
                    .filter(|it| it["resource_group"]["id"].as_str() == request.parameter("resource_group_id"));
                let (items, next) = page(
                    inside.map(|it| json!({"name": it["name"], "crn": it["crn"]})).collect(),
                    request.parameter("start"),
                    self.page,
                );
                json!({"resources": items, "next_url": next.map(|next| format!("/v2/resource_instances?start={next}"))})
            }
            ("POST", ["tags", "attach"]) => {
                let (crn, shows) = (body.text("/resources/0/resource_id"), Instant::now() + self.tag_lag);
                let known = self.tags.get_mut(crn).filter(|(since, tags)| *since <= Instant::now() || !tags.is_empty());
                let is_error = known.is_none();
                if let Some((since, tags)) = known {
                    let new: Vec<_> = body["tag_names"]
                        .texts()
                        .into_iter()
                        .map(str::to_lowercase)
                        .filter(|it| !tags.contains(it))
                        .collect();
                    tags.extend(new);
                    *since = shows;
                }
                json!({"results": [{"resource_id": crn, "is_error": is_error}]})
            }
            ("POST", ["resources", "search"]) => {
                let tag = body.text("/query").trim_start_matches("tags:").trim_matches('"');
                let has_it = |crn: &&str| {
                    self.tags
                        .get(*crn)
                        .is_some_and(|(since, tags)| *since <= Instant::now() && tags.iter().any(|it| it == tag))
                };
                let found = self
                    .resources
                    .values()
                    .map(|resource| resource.text("/crn"))
                    .filter(has_it)
                    .map(|crn| json!({"crn": crn}));
                let start = body["search_cursor"].as_str();
                let (items, _) = page(found.collect(), start, self.page);
                // There is a cursor even after the last item.
                let cursor = start.and_then(|start| start.parse().ok()).unwrap_or(0) + items.len();
                json!({"items": items, "search_cursor": cursor.to_string()})
            }
            _ => return Err(refusal(404, "not_found", "There is no such path.")),
        };
        Ok(Reply(200, reply))
    }
}
