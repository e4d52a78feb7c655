//! Imports the bundled images into containerd's store.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use seatrial_base::process::{command, run};
use seatrial_base::retry::Retry;
use seatrial_base::{Artifact, files, mounts};
use seatrial_render::paths;

use crate::protocol::Preload;

/// This image label holds the size and modification time of the archive that the image came from.
const SOURCE: &str = "seatrial/archive";
/// No registry has the bundled images, so the kubelet must never garbage-collect them.
const PINNED: &str = "io.cri-containerd.pinned=pinned";

const RECHECK: Duration = Duration::from_secs(20);
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// This configuration runs containerd only as an image store: it has no CRI or NRI, and creates nothing under `/opt`.
const STORE_ONLY: &str = r#"version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt"]"#;

struct Ctr {
    program: PathBuf,
    socket: Option<PathBuf>,
}

impl Ctr {
    async fn images(&self, args: &[&str]) -> Result<String> {
        let mut ctr = command(&self.program);
        ctr.args(self.socket.iter().flat_map(|socket| ["--address".as_ref(), socket.as_os_str()]));
        run(ctr.args(["--namespace", "k8s.io", "images"]).args(args)).await
    }

    /// Imports each archive unless the store has its image complete. `archives` pairs each image name with a file.
    async fn import(&self, archives: &[(String, String)]) -> Result<()> {
        let stamp =
            |file: &String| fs::metadata(file).map(|it| format!("{}-{}.{}", it.size(), it.mtime(), it.mtime_nsec()));
        let stamps = archives.iter().map(|(_, file)| stamp(file)).collect::<Result<Vec<_>, _>>()?;
        let filters: Vec<_> = stamps.iter().map(|stamp| format!(r#"labels."{SOURCE}"=="{stamp}""#)).collect();
        let check: Vec<_> = ["check", "--quiet"].into_iter().chain(filters.iter().map(String::as_str)).collect();
        let whole = self.images(&check).await?;
        let missing = archives.iter().zip(&stamps).filter(|((name, _), _)| whole.lines().all(|line| line != name));
        let import = async |((name, file), stamp): (&(String, String), &String)| {
            self.images(&["import", "--local", file]).await?;
            self.images(&["label", name, PINNED, &format!("{SOURCE}={stamp}")]).await
        };
        futures::future::try_join_all(missing.map(import)).await.map(drop)
    }
}

fn archive_path(image: Artifact) -> String {
    format!("{}/{}", paths::IMAGES, image.file_name())
}

/// A new node gets the archives only after containerd has started.
pub(crate) fn has_pause_archive() -> bool {
    Path::new(&archive_path(Artifact::PauseImage)).exists()
}

/// Imports an image again if someone has removed it, since no pod starts without the pause image.
pub(crate) async fn keep_imported() -> Result<()> {
    loop {
        tokio::time::sleep(RECHECK).await;
        if has_pause_archive()
            && let Err(error) = import().await
        {
            tracing::debug!("cannot look at the images: {error:#}");
        }
    }
}

pub(crate) async fn import() -> Result<()> {
    // containerd refuses a second import of a layer while the first runs.
    let lock = fs::File::open(paths::IMAGES)?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    let archive = |image: Artifact| Some((image.image_name()?, archive_path(image)));
    let archives = Artifact::IMAGES.into_iter().filter_map(archive).filter(|(_, file)| Path::new(file).exists());
    Ctr { program: paths::program(Artifact::Ctr).into(), socket: None }.import(&Vec::from_iter(archives)).await
}

/// Fills the image store of a host that has no containerd unit yet, using a temporary containerd.
pub(crate) async fn preload(request: Preload) -> Result<()> {
    if Path::new(&paths::unit("containerd")).exists() {
        return Ok(());
    }
    let state = Path::new(paths::STATE).join("preload");
    files::make_folder(&state, 0o700)?;
    let [config, socket, log] = ["config.toml", "socket", "log"].map(|name| state.join(name));
    fs::write(&config, STORE_ONLY)?;
    files::remove(&socket)?;
    let mut containerd = command(&request.containerd);
    containerd.arg("--config").arg(&config).arg("--state").arg(&state).arg("--address").arg(&socket);
    let spawned = containerd.stdout(Stdio::null()).stderr(fs::File::create(&log)?).spawn();
    let mut containerd = spawned.context("cannot run containerd")?;
    let import = async {
        let has_socket = async || Ok(socket.exists().then_some(()));
        Retry::polling(START_TIMEOUT).poll(has_socket).await?.context("containerd has not opened its socket")?;
        Ctr { program: request.ctr.into(), socket: Some(socket.clone()) }.import(&request.images).await
    };
    tokio::select! {
        outcome = import => outcome?,
        _ = containerd.wait() => bail!("containerd ended: {}", fs::read_to_string(&log)?.lines().last().unwrap_or_default()),
    }
    containerd.kill().await?;
    mounts::remove_folder(&state)
}
