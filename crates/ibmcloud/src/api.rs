//! HTTP to IBM's services: the token, retries and paging.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::{Client, Method, RequestBuilder, Url};
use seatrial_base::retry::Retry;
use seatrial_base::{ExitCode, Failure};
use seatrial_cloud::Json;
use seatrial_config::SecretText;
use seatrial_spec::Cloud;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::bodies::{AttachTags, Search, TagTarget};
use crate::kinds::Kind;
use crate::service::Service;

/// The date selects the API's behaviour.
const VERSION: [(&str, &str); 2] = [("version", "2026-10-06"), ("generation", "2")];
pub(crate) const RETRY_TIMEOUT: Duration = Duration::from_secs(180);
/// Creating or deleting a load balancer or a dedicated host can take this long.
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    pub status: u16,
    pub code: String,
    message: String,
}

pub(crate) fn status(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ApiError>().map(|refusal| refusal.status)
}

pub(crate) fn is_name_taken(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<ApiError>()
        .is_some_and(|it| it.code.to_lowercase().contains("unique") || it.code.contains("duplicate"))
}

pub(crate) fn is_over_quota(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|refusal| refusal.code.contains("quota"))
}

/// Whether the error leaves it unknown if the request was carried out.
pub(crate) fn is_uncertain(error: &anyhow::Error) -> bool {
    error.downcast_ref::<reqwest::Error>().is_some_and(|it| !it.is_connect())
        || status(error).is_some_and(|code| code >= 500)
}

#[derive(Clone)]
struct Token {
    text: SecretText,
    claims: Value,
    renew_at: Instant,
}

pub(crate) struct Api {
    cloud: Cloud,
    key: Option<SecretText>,
    client: Client,
    token: Mutex<Option<Token>>,
}

impl Api {
    pub fn new(cloud: &Cloud, key: Option<SecretText>) -> Result<Self> {
        let client =
            Client::builder().connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(120)).build()?;
        Ok(Self { cloud: cloud.clone(), key, client, token: Mutex::default() })
    }

    /// The storage driver and the Machine controller are each given the key in a Secret.
    pub fn exposed_key(&self) -> &str {
        self.key.as_ref().map_or("", SecretText::expose)
    }

    /// Returns a service's base URL. Only the VPC's has a version in it.
    pub fn root(&self, service: Service) -> String {
        let default_host = match service {
            Service::Iam => "iam",
            Service::Vpc => &format!("{}.iaas", self.cloud.region()),
            Service::ResourceManager | Service::ResourceController => "resource-controller",
            Service::GlobalTagging => "tags.global-search-tagging",
            Service::GlobalSearch => "api.global-search-tagging",
        };
        let root =
            self.cloud.endpoint(service.name()).map_or(format!("https://{default_host}.cloud.ibm.com"), Into::into);
        let bare = ["/v1", "/v2", "/v3"].iter().find_map(|version| root.strip_suffix(version)).unwrap_or(&root);
        format!("{bare}{}", if service == Service::Vpc { "/v1" } else { "" })
    }

    /// Returns a token, and renews it after 80% of its lifetime, as IBM's SDK does, or when it was `refused`.
    async fn token(&self, refused: Option<&SecretText>) -> Result<Token> {
        let mut slot = self.token.lock().await;
        if let Some(token) =
            slot.as_ref().filter(|token| Instant::now() < token.renew_at && Some(&token.text) != refused)
        {
            return Ok(token.clone());
        }
        let failure = |message: String| {
            Failure::new(ExitCode::Infrastructure, message).help("put an API key of IBM Cloud in IC_API_KEY")
        };
        let key = self.key.as_ref().ok_or_else(|| failure("IC_API_KEY is not set".into()))?;
        let form = [("grant_type", "urn:ibm:params:oauth:grant-type:apikey"), ("apikey", key.expose())];
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let url = format!("{}/identity/token", self.root(Service::Iam));
        let asked = Instant::now();
        let ask = || {
            send_once(
                self.client.post(&url).header("content-type", "application/x-www-form-urlencoded").body(form.clone()),
            )
        };
        let reply =
            match Retry::backoff(RETRY_TIMEOUT).run_if(ask, |error| is_retryable(error, asked.elapsed(), true)).await {
                Err(error) if status(&error).is_some() => {
                    return Err(failure(format!("IBM Cloud refuses the API key: {error}")).into());
                }
                other => other?,
            };
        let text = reply.text("/access_token").to_owned();
        let claims = text.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claims: Value =
            claims.and_then(|json| serde_json::from_slice(&json).ok()).context("IAM's answer holds no token")?;
        let life = claims["exp"].as_f64().zip(claims["iat"].as_f64()).map_or(0.0, |(end, start)| end - start);
        Ok(slot
            .insert(Token {
                text: text.into(),
                claims,
                renew_at: asked + Duration::from_secs_f64(life.clamp(0.0, 86_400.0) * 0.8),
            })
            .clone())
    }

    pub async fn account(&self) -> Result<String> {
        Ok(self.token(None).await?.claims.text("/account/bss").into())
    }

    pub async fn identity(&self) -> Result<String> {
        Ok(self.token(None).await?.claims.text("/iam_id").into())
    }

    /// `repeatable` says that sending the request twice does no harm.
    async fn send(
        &self,
        service: Service,
        method: Method,
        url: &Url,
        body: Option<String>,
        repeatable: bool,
    ) -> Result<Value> {
        let once = |token: &SecretText| {
            let mut request = self.client.request(method.clone(), url.clone()).bearer_auth(token.expose());
            if let Some(body) = &body {
                let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
                request = request.header("content-type", kind).body(body.clone());
            }
            send_once(request)
        };
        let attempt = async || {
            let token = self.token(None).await?.text;
            match once(&token).await {
                // The token may have expired while this computer slept.
                Err(error) if status(&error) == Some(401) => once(&self.token(Some(&token)).await?.text).await,
                other => other,
            }
        };
        // The resource manager also answers 500 when it refuses a deletion, so the caller decides about that retry.
        let repeatable = repeatable && (service, &method) != (Service::ResourceManager, &Method::DELETE);
        let began = Instant::now();
        Retry::backoff(RETRY_TIMEOUT).run_if(attempt, |error| is_retryable(error, began.elapsed(), repeatable)).await
    }

    fn url(&self, service: Service, path: &str, query: &[(&str, &str)]) -> Result<Url> {
        let version = VERSION.iter().filter(|_| service == Service::Vpc);
        Ok(Url::parse_with_params(&format!("{}{path}", self.root(service)), version.chain(query))?)
    }

    /// A POST is not retried if it may have reached the server.
    pub async fn write(
        &self,
        service: Service,
        method: Method,
        path: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<Value> {
        let repeatable = method != Method::POST;
        self.send(service, method, &self.url(service, path, &[])?, Some(serde_json::to_string(body)?), repeatable).await
    }

    pub async fn delete(&self, service: Service, path: &str) -> Result<()> {
        self.send(service, Method::DELETE, &self.url(service, path, &[])?, None, true).await.map(drop)
    }

    pub async fn get(&self, service: Service, path: &str) -> Result<Option<Value>> {
        match self.send(service, Method::GET, &self.url(service, path, &[])?, None, true).await {
            Err(error) if status(&error) == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn list(&self, kind: Kind, path: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        if kind == Kind::Group {
            return self.pages(kind.service(), path, kind.list(), &[("account_id", &self.account().await?)]).await;
        }
        self.pages(Service::Vpc, path, kind.list(), &[query, &[("limit", "100")]].concat()).await
    }

    /// Only `start` is taken from the link to the next page, because the link's host may be unreachable from here.
    pub async fn pages(&self, service: Service, path: &str, key: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        let mut start = None::<String>;
        loop {
            let query: Vec<_> = query.iter().copied().chain(start.as_deref().map(|start| ("start", start))).collect();
            let page = self.send(service, Method::GET, &self.url(service, path, &query)?, None, true).await?;
            all.extend(page[key].each("").cloned());
            let next =
                page["next"]["href"].as_str().or(page["next_url"].as_str()).and_then(|link| link.split_once('?'));
            let mut pairs = url::form_urlencoded::parse(next.unwrap_or_default().1.as_bytes());
            match pairs.find(|(name, _)| name == "start") {
                Some((_, next)) => start = Some(next.into()),
                None => return Ok(all),
            }
        }
    }

    /// Returns the CRNs that are known to have a tag. The index lags, so a missing CRN proves nothing.
    pub async fn tagged(&self, tag: &str) -> Result<Vec<String>> {
        let url = self.url(Service::GlobalSearch, "/v3/resources/search", &[("limit", "1000")])?;
        let mut all = Vec::new();
        let mut request = Search { query: format!("tags:\"{tag}\""), fields: vec!["crn"], search_cursor: None };
        loop {
            let body = serde_json::to_string(&request)?;
            let page = self.send(Service::GlobalSearch, Method::POST, &url, Some(body), true).await?;
            all.extend(page.each("/items").map(|item| item.text("/crn").to_owned()));
            if page.each("/items").next().is_none() || page["search_cursor"].is_null() {
                return Ok(all);
            }
            request.search_cursor = Some(page.text("/search_cursor").into());
        }
    }

    /// Retries while the tagging service does not know a new resource, which it reports inside a successful reply.
    pub async fn attach(&self, crn: &str, tags: &[String]) -> Result<()> {
        let url = self.url(Service::GlobalTagging, "/v3/tags/attach", &[("tag_type", "user")])?;
        let request = AttachTags { resources: vec![TagTarget { resource_id: crn.into() }], tag_names: tags.to_vec() };
        let body = serde_json::to_string(&request)?;
        let attempt = async || {
            let reply = self.send(Service::GlobalTagging, Method::POST, &url, Some(body.clone()), true).await?;
            ensure!(
                !reply.each("/results").any(|result| result["is_error"] == true),
                "the tagging service does not take it"
            );
            Ok(())
        };
        Retry::backoff(RETRY_TIMEOUT).run_if(attempt, |error| status(error).is_none_or(|code| code == 404)).await
    }
}

fn is_retryable(error: &anyhow::Error, elapsed: Duration, repeatable: bool) -> bool {
    // Connection errors are retried only briefly, so that a wrong endpoint fails fast.
    let was_not_sent =
        error.downcast_ref::<reqwest::Error>().is_some_and(|it| it.is_connect()) && elapsed < Duration::from_secs(3);
    was_not_sent || status(error) == Some(429) || (repeatable && is_uncertain(error))
}

async fn send_once(request: RequestBuilder) -> Result<Value> {
    let response = request.header("accept", "application/json").send().await?;
    let status = response.status();
    let body = response.bytes().await?;
    if status.is_success() {
        return if body.is_empty() {
            Ok(Value::Null)
        } else {
            serde_json::from_slice(&body).context("the answer is not JSON")
        };
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let first = |pointers: [&str; 3]| pointers.iter().map(|pointer| body.text(pointer)).find(|text| !text.is_empty());
    let mut message = first(["/errors/0/message", "/errorMessage", "/message"]).map_or(status.to_string(), Into::into);
    message.extend(body["trace"].as_str().map(|trace| format!(" (trace {trace})")));
    let code = first(["/errors/0/code", "/errorCode", "/code"]).unwrap_or_default().into();
    Err(ApiError { status: status.as_u16(), code, message }.into())
}
