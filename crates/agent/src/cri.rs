//! The few calls of the Container Runtime Interface that show whether containerd can start a pod.
//!
//! The messages hold only the fields that are needed, with their numbers from `k8s.io/cri-api`, `runtime/v1/api.proto`.

use std::time::Duration;

use anyhow::{Context, Result};
use http::uri::PathAndQuery;
use prost::Message;
use seatrial_base::digest;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request};
use tonic_prost::ProstCodec;

const SOCKET: &str = "unix:///run/containerd/containerd.sock";
const CALL_TIMEOUT: Duration = Duration::from_secs(45);
const NAMESPACE_MODE_POD: i32 = 0;
const NAMESPACE_MODE_NODE: i32 = 2;

#[derive(Clone, Message)]
struct RunPodSandboxRequest {
    #[prost(message, required, tag = "1")]
    config: PodSandboxConfig,
}

#[derive(Clone, Message)]
struct PodSandboxConfig {
    #[prost(message, required, tag = "1")]
    metadata: PodSandboxMetadata,
    #[prost(message, required, tag = "8")]
    linux: LinuxPodSandboxConfig,
}

#[derive(Clone, Message)]
struct PodSandboxMetadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

#[derive(Clone, Message)]
struct LinuxPodSandboxConfig {
    #[prost(string, tag = "1")]
    cgroup_parent: String,
    #[prost(message, required, tag = "2")]
    security_context: LinuxSandboxSecurityContext,
}

#[derive(Clone, Message)]
struct LinuxSandboxSecurityContext {
    #[prost(message, required, tag = "1")]
    namespace_options: NamespaceOption,
}

#[derive(Clone, Message)]
struct NamespaceOption {
    #[prost(int32, tag = "1")]
    network: i32,
}

/// The answer of `RunPodSandbox`, and the request of `StopPodSandbox` and `RemovePodSandbox`.
#[derive(Clone, Message)]
struct PodSandboxId {
    #[prost(string, tag = "1")]
    pod_sandbox_id: String,
}

/// A call that containerd has answered with an error.
#[derive(Debug)]
pub(crate) struct CriError(tonic::Status);

impl std::fmt::Display for CriError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.message())
    }
}

impl std::error::Error for CriError {}

impl CriError {
    /// containerd keeps running when a plugin fails to load, and then answers its calls with `Unimplemented`.
    pub fn is_plugin_missing(&self) -> bool {
        self.0.code() == Code::Unimplemented
    }
}

pub(crate) struct Runtime(Grpc<Channel>);

impl Runtime {
    /// Succeeds once the CRI plugin has recovered its pods and answers.
    pub async fn connect() -> Result<Self> {
        let channel = Endpoint::try_from(SOCKET)?.timeout(CALL_TIMEOUT).connect().await;
        let mut runtime = Self(Grpc::new(channel.context("cannot connect to containerd")?));
        runtime.call::<_, ()>("/runtime.v1.RuntimeService/Version", ()).await?;
        Ok(runtime)
    }

    /// Runs a pod sandbox and removes it. This tests the pause image, the shim, runc and, with `pod_network`, CNI.
    pub async fn run_sandbox(&mut self, pod_network: bool) -> Result<()> {
        let metadata = PodSandboxMetadata {
            name: "seatrial-probe".into(),
            uid: digest::of(digest::random::<16>())[..32].into(),
            namespace: "kube-system".into(),
        };
        let network = if pod_network { NAMESPACE_MODE_POD } else { NAMESPACE_MODE_NODE };
        let linux = LinuxPodSandboxConfig {
            cgroup_parent: "system.slice".into(),
            security_context: LinuxSandboxSecurityContext { namespace_options: NamespaceOption { network } },
        };
        let request = RunPodSandboxRequest { config: PodSandboxConfig { metadata, linux } };
        let id: PodSandboxId = self.call("/runtime.v1.RuntimeService/RunPodSandbox", request).await?;
        // Errors are ignored: the kubelet removes unknown sandboxes, so it may be first, or will clean up later.
        for method in ["/runtime.v1.RuntimeService/StopPodSandbox", "/runtime.v1.RuntimeService/RemovePodSandbox"] {
            let _ = self.call::<_, ()>(method, id.clone()).await;
        }
        Ok(())
    }

    async fn call<In, Out>(&mut self, method: &'static str, request: In) -> Result<Out>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        self.0.ready().await?;
        let answer =
            self.0.unary(Request::new(request), PathAndQuery::from_static(method), ProstCodec::default()).await;
        Ok(answer.map_err(CriError)?.into_inner())
    }
}
