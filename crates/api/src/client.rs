//! The connection to the Kubernetes API, through whichever of a kubeconfig's contexts answers.

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use seatrial_base::retry::Retry;
use seatrial_base::{ExitCode, Failure, one_of};
use seatrial_spec::KubeconfigContext;
use tokio::time::timeout;

use crate::error::Error;
use crate::wait::until;

/// Retries last long enough to cover a restart of the only API server.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// Each context is probed this much later than the one before it, so that the first is preferred.
const PROBE_STAGGER: Duration = Duration::from_millis(150);

pub struct Api {
    contexts: Vec<(String, Client)>,
    current: AtomicUsize,
    kubeconfig: Source,
}

enum Source {
    Ours(String),
    Users(PathBuf),
}

/// The flags with which helm reaches the same server.
pub struct HelmAccess {
    flags: [String; 2],
    /// The file has no name, so a killed command cannot leave the key behind.
    _file: Option<std::fs::File>,
}

impl HelmAccess {
    pub fn flags(&self) -> Vec<&str> {
        self.flags.iter().map(String::as_str).collect()
    }
}

impl Api {
    pub async fn new(kubeconfig: &str) -> Result<Self> {
        // The parser's error is dropped, because it could quote the private key.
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

    /// Returns a client whose requests all fail, for a plan that is made before the cloud has given the API an address.
    pub fn without_server() -> Self {
        let refuse = tower::service_fn(async |_| {
            Err::<http::Response<kube::client::Body>, _>(anyhow::anyhow!("the API has no address"))
        });
        let contexts = vec![("none".into(), Client::new(refuse, "default"))];
        Self { contexts, current: AtomicUsize::new(0), kubeconfig: Source::Ours(String::new()) }
    }

    pub async fn from_file(path: &str) -> Result<Self> {
        Self::new(&std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?).await
    }

    /// Uses the user's own kubeconfig. Its current context is ignored, as that changes with whatever the user did last.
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
        let (context, _) = until(RETRY_TIMEOUT, || self.find_ready_server()).await?;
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

    /// Switches to a context whose server is ready. Returns its name, and whether it is the first.
    pub async fn find_ready_server(&self) -> Result<(&str, bool)> {
        self.find_server_with("/readyz").await
    }

    /// Switches to a context whose server answers a GET of `path` successfully.
    pub async fn find_server_with(&self, path: &str) -> Result<(&str, bool)> {
        let probe = async |index: usize| {
            tokio::time::sleep(PROBE_STAGGER * index as u32).await;
            self.probe(index, path).await.map(|()| index)
        };
        let mut probes: FuturesUnordered<_> = (0..self.contexts.len()).map(probe).collect();
        let mut errors = Vec::new();
        while let Some(outcome) = probes.next().await {
            match outcome {
                Ok(index) => {
                    self.current.store(index, Ordering::Relaxed);
                    return Ok((&self.contexts[index].0, index == 0));
                }
                Err(error) => errors.push(error),
            }
        }
        // A retryable error is preferred, so that the caller keeps waiting while any server may still come up.
        let error = errors.into_iter().max_by_key(Error::is_retryable).context("the kubeconfig has no context")?;
        Err(error).context("the API does not answer")
    }

    /// Fails unless a ready server answers through the kubeconfig's current context, which is all that kubectl tries.
    pub async fn try_current_context(&self) -> Result<()> {
        Ok(self.probe(0, "/readyz").await?)
    }

    async fn probe(&self, context: usize, path: &str) -> Result<(), Error> {
        timeout(PROBE_TIMEOUT, self.contexts[context].1.request_text(get_request(path)?)).await??;
        Ok(())
    }

    pub async fn version(&self) -> Result<Info, Error> {
        self.call(async |client| client.apiserver_version().await).await
    }

    /// The current server's own metrics.
    pub async fn metrics(&self) -> Result<String, Error> {
        let request = get_request("/metrics")?;
        self.call_once(async |client| client.request_text(request).await).await
    }

    /// The client of the current server, for watches and `exec`. It neither retries nor fails over.
    pub fn client(&self) -> Client {
        self.contexts[self.current.load(Ordering::Relaxed)].1.clone()
    }

    pub(crate) async fn call_once<T, F>(&self, request: impl FnOnce(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = kube::Result<T>>,
    {
        Ok(timeout(REQUEST_TIMEOUT, request(self.client())).await??)
    }

    /// Retries a request after a retryable error, on another server if one is ready.
    pub(crate) async fn call<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let attempt = || async { Ok(self.call_and_fail_over(&request).await?) };
        let is_retryable = |error: &anyhow::Error| error.downcast_ref().is_some_and(Error::is_retryable);
        let outcome = Retry::polling(RETRY_TIMEOUT).run_if(attempt, is_retryable).await;
        outcome.map_err(|error| error.downcast().expect("an attempt fails only with an API error"))
    }

    /// After a failure of the current server, the next call goes to another one that is ready.
    async fn call_and_fail_over<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let error = match self.call_once(&request).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        if error.is_retryable() {
            tracing::debug!("a request to the API failed: {error}");
            let _ = self.find_ready_server().await;
        } else if matches!(error, Error::WrongCa(_)) && self.find_ready_server().await.is_ok() {
            // This context's address leads to a server with another CA, but a different context works.
            return self.call_once(&request).await;
        }
        Err(error)
    }
}

fn get_request(path: &str) -> Result<http::Request<Vec<u8>>, Error> {
    Ok(http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest)?)
}

async fn connect(file: &Kubeconfig, context: String) -> Result<(String, Client)> {
    let options = KubeConfigOptions { context: Some(context.clone()), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(file.clone(), &options).await?;
    config.proxy_url = None;
    config.connect_timeout = Some(PROBE_TIMEOUT);
    config.default_retry = false;
    Ok((context, Client::try_from(config)?))
}
