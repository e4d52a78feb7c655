use std::path::Path;

use anyhow::{Context, Result};
use seatrial_base::Artifact;
use seatrial_base::process::call;
use seatrial_render::paths;

pub(crate) async fn import() -> Result<()> {
    let import = async |image: Artifact| {
        let (file, ctr) = (format!("{}/{}", paths::IMAGES, image.file_name()), paths::program(Artifact::Ctr));
        if Path::new(&file).exists() {
            let name = image.image_name().context("it is no image")?;
            call(&ctr, &["-n", "k8s.io", "images", "import", "--local", &file]).await?;
            // No registry could give it back, so the kubelet must never collect it.
            call(&ctr, &["-n", "k8s.io", "images", "label", &name, "io.cri-containerd.pinned=pinned"]).await?;
        }
        anyhow::Ok(())
    };
    futures::future::try_join_all(Artifact::IMAGES.map(import)).await.map(drop)
}
