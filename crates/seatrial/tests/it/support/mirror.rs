//! A small HTTP server, and the real programs laid out on it as their projects publish them.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use seatrial_artifacts::{Cache, Settings, Store};
use seatrial_base::progress::Silent;
use seatrial_base::{Arch, Artifact, Version, digest};
use seatrial_config::model::ArtifactSource;

use super::block_on;

pub type Files = HashMap<String, Arc<[u8]>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Cut,
    Corrupt,
}

#[derive(Default)]
pub struct Served {
    pub files: Files,
    /// Hits the file whose path ends with this.
    pub fault: Option<(&'static str, Fault)>,
    /// The request lines so far.
    pub requests: Vec<String>,
}

pub struct Server {
    pub url: String,
    pub served: Arc<Mutex<Served>>,
}

impl Server {
    pub fn start(address: &str, files: Files) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            served: Arc::new(Mutex::new(Served { files, ..Served::default() })),
        };
        let served = server.served.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let served = served.clone();
                std::thread::spawn(move || answer(stream, &served));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<String> {
        self.served.lock().unwrap().requests.clone()
    }
}

fn answer(mut stream: TcpStream, served: &Mutex<Served>) -> std::io::Result<()> {
    let head: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(request) = head.first() else { return Ok(()) };
    let path = request.split(' ').nth(1).unwrap_or_default();
    let (body, fault) = {
        let mut served = served.lock().unwrap();
        served.requests.push(request.clone());
        (served.files.get(path).cloned(), served.fault.filter(|(end, _)| path.ends_with(end)).map(|(_, fault)| fault))
    };
    let status = if body.is_some() { "200 OK" } else { "404 Not Found" };
    let body = body.unwrap_or_default();
    write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len())?;
    match fault {
        None => stream.write_all(&body),
        Some(Fault::Cut) => stream.write_all(&body[..body.len() / 2]),
        Some(Fault::Corrupt) => stream.write_all(&[&body[1..], b"x"].concat()),
    }
}

/// A program of the `packages` source, from the warm cache.
pub fn packaged(artifact: Artifact) -> PathBuf {
    let settings =
        Settings { source: ArtifactSource::Packages, kubernetes: Version::new(1, 34, 3), mirror: None, agent: None };
    block_on(Store::new(Cache::of_user().unwrap(), settings, None, Arc::new(Silent)).verified(artifact, Arch::NATIVE))
        .unwrap()
        .path
}

/// What `upstream` needs for Kubernetes 1.34.3. The paths and checksum files are the projects'; the builds are not.
pub fn upstream() -> Files {
    static FILES: OnceLock<Files> = OnceLock::new();
    FILES.get_or_init(lay_out).clone()
}

fn lay_out() -> Files {
    use Artifact::*;
    let (arch, mut files) = (Arch::NATIVE, Files::new());
    let program = |artifact| std::fs::read(packaged(artifact)).unwrap();
    let archive = |folder: &str, artifacts: &[Artifact]| {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none()));
        for artifact in artifacts {
            tar.append_path_with_name(packaged(*artifact), format!("{folder}/{}", artifact.file_name())).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    };
    let mut publish = |folder: &str, name: &str, checksums: &str, line: fn(&str, &str) -> String, content: Vec<u8>| {
        let checksums = if checksums.starts_with('.') { format!("{name}{checksums}") } else { checksums.into() };
        files.insert(format!("/{folder}/{checksums}"), line(&digest::of(&content), name).into_bytes().into());
        files.insert(format!("/{folder}/{name}"), content.into());
    };
    let (bare, named) = (
        |sum: &str, _: &str| sum.to_owned(),
        |sum: &str, name: &str| format!("{}  other\n{sum}  {name}\n", "0".repeat(64)),
    );
    for artifact in [ApiServer, ControllerManager, Scheduler, Kubelet, KubeProxy, Kubectl] {
        publish(
            &format!("dl.k8s.io/release/v1.34.3/bin/linux/{arch}"),
            artifact.file_name(),
            ".sha256",
            bare,
            program(artifact),
        );
    }
    let github = |project: &str, version: &str| format!("github.com/{project}/releases/download/v{version}");
    let etcd = format!("etcd-v3.5.36-linux-{arch}");
    publish(
        &github("etcd-io/etcd", "3.5.36"),
        &format!("{etcd}.tar.gz"),
        "SHA256SUMS",
        named,
        archive(&etcd, &[Etcd, Etcdctl]),
    );
    let containerd = archive("bin", &[Containerd, ContainerdShim, Ctr]);
    publish(
        &github("containerd/containerd", "2.1.5"),
        &format!("containerd-2.1.5-linux-{arch}.tar.gz"),
        ".sha256sum",
        named,
        containerd,
    );
    publish(&github("opencontainers/runc", "1.4.4"), &format!("runc.{arch}"), "runc.sha256sum", named, program(Runc));
    let plugins = archive(".", &[CniBridge, CniHostLocal, CniLoopback, CniPortmap]);
    publish(
        &github("containernetworking/plugins", "1.10.0"),
        &format!("cni-plugins-linux-{arch}-v1.10.0.tgz"),
        ".sha256",
        named,
        plugins,
    );
    publish(
        &github("coredns/coredns", "1.13.1"),
        &format!("coredns_1.13.1_linux_{arch}.tgz"),
        ".sha256",
        named,
        archive(".", &[CoreDns]),
    );
    publish(
        &github("openSUSE/catatonit", "0.2.1"),
        &format!("catatonit.{}", arch.machine()),
        "catatonit.sha256sum",
        named,
        program(Catatonit),
    );
    files
}

/// Debian's registry server, on the settings in a project's `registry.yaml`.
pub struct Registry(std::process::Child);

impl Registry {
    pub fn start(project: &super::Project) -> Self {
        let mut serve =
            std::process::Command::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/registry/usr/bin/docker-registry"));
        serve.args(["serve", "registry.yaml"]).current_dir(project.folder.path());
        serve.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
        Self(serve.spawn().expect("`make test` unpacks Debian's registry server"))
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
