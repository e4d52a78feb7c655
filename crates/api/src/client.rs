//! The Kubernetes API, through whichever of a kubeconfig's contexts answers.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::future::select_ok;
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use seatrial_base::{ExitCode, Failure, one_of};
use seatrial_helm::discovery;
use seatrial_spec::KubeconfigContext;
use serde_json::Value;

/// Long enough to ride out the restart of the only API server.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const ONE_TRY: Duration = Duration::from_secs(15);
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// How much of a head start each context has on the next.
const PREFERENCE: Duration = Duration::from_millis(150);

pub struct Api {
    contexts: Vec<(String, Client)>,
    current: AtomicUsize,
    kubeconfig: Source,
}

enum Source {
    Ours(String),
    Users(PathBuf),
}

/// How helm reaches the same server.
pub struct HelmAccess {
    flags: [String; 2],
    /// It has no name, so no kill can leave the key behind.
    _file: Option<std::fs::File>,
}

impl HelmAccess {
    pub fn flags(&self) -> Vec<&str> {
        self.flags.iter().map(String::as_str).collect()
    }
}

/// What a request has besides its method and path.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Nothing,
    /// A media type's second half, and the body.
    Body(&'static str, &'a Value),
    /// The media type of the answer.
    Accept(&'static str),
}

/// The status code of a request that the server refused.
pub fn refusal(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refused>().map(|refused| refused.0)
}

#[derive(Debug)]
struct Refused(u16, String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Refused {}

impl Api {
    pub async fn new(kubeconfig: &str) -> Result<Self> {
        // The parser's own message would quote the key.
        let file = Kubeconfig::from_yaml(kubeconfig)
            .ok()
            .context("the kubeconfig is damaged; `seatrial apply` writes it again")?;
        let mut names: Vec<_> = file.contexts.iter().map(|context| context.name.clone()).collect();
        names.sort_by_key(|name| Some(name) != file.current_context.as_ref());
        let mut contexts = Vec::new();
        for name in names {
            contexts.push(connect(&file, name).await?);
        }
        anyhow::ensure!(!contexts.is_empty(), "the kubeconfig has no context");
        Ok(Self { contexts, current: AtomicUsize::new(0), kubeconfig: Source::Ours(kubeconfig.into()) })
    }

    /// Its current context never counts, as that changes with whatever the user did last.
    pub async fn of_user(access: &KubeconfigContext) -> Result<Self> {
        let failure = |what: &str| Failure::new(ExitCode::Configuration, format!("{} {what}", access.file.display()));
        let file = Kubeconfig::read_from(&access.file).map_err(|_| failure("is not a kubeconfig that can be read"))?;
        let names: Vec<_> = file.contexts.iter().map(|context| &context.name).collect();
        let choose = || format!("set `platform.existing.context` to {}", one_of(&names));
        let name = match (&access.context, &names[..]) {
            (_, []) => return Err(failure("has no context").into()),
            (Some(name), _) if names.contains(&name) => name,
            (Some(name), _) => return Err(failure(&format!("has no context `{name}`")).help(choose()).into()),
            (None, [only]) => only,
            (None, _) => return Err(failure("has several contexts").help(choose()).into()),
        };
        let contexts = vec![connect(&file, name.clone()).await?];
        Ok(Self { contexts, current: AtomicUsize::new(0), kubeconfig: Source::Users(access.file.clone()) })
    }

    pub async fn for_helm(&self) -> Result<HelmAccess> {
        let (context, _) = crate::until(RETRY_TIMEOUT, || self.choose()).await?;
        let (path, _file) = match &self.kubeconfig {
            Source::Users(path) => (path.display().to_string(), None),
            Source::Ours(text) => {
                let mut file = tempfile::tempfile()?;
                file.write_all(text.as_bytes())?;
                (seatrial_base::files::path_of(&file).display().to_string(), Some(file))
            }
        };
        Ok(HelmAccess { flags: [format!("--kubeconfig={path}"), format!("--kube-context={context}")], _file })
    }

    /// Finds a context whose server is ready, and goes on with it. Returns its name, and whether it is the first.
    pub async fn choose(&self) -> Result<(&str, bool)> {
        self.choose_by("/readyz").await
    }

    /// The same for a server that has something at `path`.
    pub async fn choose_by(&self, path: &str) -> Result<(&str, bool)> {
        let probe = async |at: usize| {
            tokio::time::sleep(PREFERENCE * at as u32).await;
            self.probe(at, path).await.map(|()| at)
        };
        let (at, _) = select_ok((0..self.contexts.len()).map(|at| Box::pin(probe(at))))
            .await
            .context("the API does not answer")?;
        self.current.store(at, Ordering::Relaxed);
        Ok((&self.contexts[at].0, at == 0))
    }

    /// Fails unless a ready server answers through the kubeconfig's current context, which is all that kubectl tries.
    pub async fn try_current_context(&self) -> Result<()> {
        self.probe(0, "/readyz").await
    }

    async fn probe(&self, context: usize, path: &str) -> Result<()> {
        let request = Request::get(path).body(Vec::new())?;
        tokio::time::timeout(PROBE_TIMEOUT, self.contexts[context].1.request_text(request))
            .await?
            .map(drop)
            .map_err(simplify)
    }

    /// That of the namespace `kube-system`, which lasts as long as etcd's data does.
    pub async fn cluster_uid(&self) -> Result<String> {
        let system = self.get("/api/v1/namespaces/kube-system").await?.context("the cluster has no kube-system")?;
        Ok(system["metadata"]["uid"].as_str().unwrap_or_default().into())
    }

    /// Every kind that the server has.
    pub async fn kinds(&self) -> Result<discovery::Kinds> {
        let list = |root| self.items(root, Payload::Accept(discovery::DISCOVERY));
        let (core, groups) = tokio::try_join!(list("/api"), list("/apis"))?;
        Ok(discovery::kinds(&[core, groups].concat()))
    }

    pub fn client(&self) -> Client {
        self.contexts[self.current.load(Ordering::Relaxed)].1.clone()
    }

    /// One request to the current server.
    pub async fn once(&self, method: Method, path: &str, body: Payload<'_>) -> Result<String> {
        let request = Request::builder().method(method).uri(path);
        let request = match body {
            Payload::Accept(kind) => request.header("accept", kind).body(Vec::new()),
            Payload::Body(kind, body) => {
                request.header("content-type", format!("application/{kind}")).body(serde_json::to_vec(body)?)
            }
            Payload::Nothing => request.body(Vec::new()),
        };
        tokio::time::timeout(ONE_TRY, self.client().request_text(request?))
            .await
            .context("the API does not answer")?
            .map_err(simplify)
    }

    /// A request that may be repeated, on another server if this one fails.
    pub async fn send(&self, method: Method, path: &str, body: Payload<'_>) -> Result<Value> {
        let deadline = Instant::now() + RETRY_TIMEOUT;
        loop {
            match self.once(method.clone(), path, body).await {
                Err(error) if is_retryable(&error) && Instant::now() < deadline => {
                    tracing::debug!("{method} {path} is tried again after: {error:#}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    let _ = self.choose().await;
                }
                outcome => return Ok(serde_json::from_str(&outcome?)?),
            }
        }
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        unless_missing(self.send(Method::GET, path, Payload::Nothing).await)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        self.items(path, Payload::Nothing).await
    }

    pub async fn list_metadata(&self, path: &str) -> Result<Vec<Value>> {
        self.items(path, Payload::Accept("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")).await
    }

    /// What a chart finds in `.Capabilities.APIVersions`, beyond Kubernetes' own core.
    pub async fn api_versions(&self) -> Result<BTreeSet<String>> {
        Ok(discovery::api_versions(&discovery::kinds(
            &self.items("/apis", Payload::Accept(discovery::DISCOVERY)).await?,
        )))
    }

    async fn items(&self, path: &str, payload: Payload<'_>) -> Result<Vec<Value>> {
        let mut list = self.send(Method::GET, path, payload).await?;
        Ok(if let Value::Array(items) = list["items"].take() { items } else { Vec::new() })
    }

    /// A server-side apply, which also takes away the fields that an earlier one set and this one does not.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let path =
            format!("{}?fieldManager=seatrial&force=true&fieldValidation=Strict", seatrial_render::api_path(object));
        self.send(Method::PATCH, &path, Payload::Body("apply-patch+yaml", object)).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Option<Value>> {
        unless_missing(self.send(Method::PATCH, path, Payload::Body("merge-patch+json", patch)).await)
    }

    /// `None` if one of that name exists.
    pub async fn create(&self, object: &Value) -> Result<Option<Value>> {
        let path = seatrial_render::api_path(object);
        match self.send(Method::POST, path.rsplit_once('/').unwrap_or_default().0, Payload::Body("json", object)).await
        {
            Err(error) if refusal(&error) == Some(409) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub async fn replace(&self, object: &Value) -> Result<Value> {
        self.send(Method::PUT, &seatrial_render::api_path(object), Payload::Body("json", object)).await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        unless_missing(self.send(Method::DELETE, path, Payload::Nothing).await).map(drop)
    }
}

async fn connect(file: &Kubeconfig, context: String) -> Result<(String, Client)> {
    let options = KubeConfigOptions { context: Some(context.clone()), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(file.clone(), &options).await?;
    (config.proxy_url, config.connect_timeout, config.default_retry) = (None, Some(PROBE_TIMEOUT), false);
    Ok((context, Client::try_from(config)?))
}

fn is_retryable(error: &anyhow::Error) -> bool {
    // An earlier try that timed out may still hold a Service's address.
    refusal(error).is_none_or(|code| code >= 500 || code == 429) || error.to_string().contains("already allocated")
}

fn unless_missing(outcome: Result<Value>) -> Result<Option<Value>> {
    match outcome {
        Err(error) if refusal(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// kube's errors print their causes twice, and the whole status with them.
fn simplify(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => {
            Refused(status.code, status.message.lines().next().unwrap_or_default().into()).into()
        }
        other => anyhow!("{}", anyhow::Error::from(other).root_cause()),
    }
}

/// Whether a node or pod has the condition `Ready`.
pub fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"])
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
