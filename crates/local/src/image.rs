//! The machines' root file system: a small Debian, made once per cache.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use seatrial_artifacts::{Cache, debian};
use seatrial_base::progress::Progress;
use seatrial_base::{Arch, digest};
use tokio::sync::OnceCell;

const MMDEBSTRAP_ARGS: [&str; 7] = [
    "--variant=apt",
    "--format=tar",
    "--include=systemd,systemd-sysv,dbus,iproute2,iptables,nftables,conntrack,procps,ca-certificates,openssh-server,sudo",
    "--dpkgopt=path-exclude=/usr/share/doc/*\npath-exclude=/usr/share/man/*\npath-exclude=/usr/share/locale/*\npath-exclude=/usr/share/info/*",
    concat!(
        r#"--customize-hook=cd "$1" && rm -f etc/ssh/ssh_host_* etc/machine-id var/lib/dbus/machine-id && "#,
        // sshd starts on the first connection, and only then generates the machine's host keys.
        r#"mkdir -p etc/systemd/system/ssh.service.d && "#,
        r#"printf '[Service]\nExecStartPre=\nExecStartPre=/usr/bin/ssh-keygen -A\n' >etc/systemd/system/ssh.service.d/keys.conf && "#,
        r#"chroot . systemctl --quiet disable ssh.service && chroot . systemctl --quiet enable ssh.socket"#,
    ),
    // The post-update units have nothing to do in a new image, so masking them speeds up boot. logind starts on demand.
    concat!(
        r#"--customize-hook=cd "$1" && rm usr/lib/systemd/system/multi-user.target.wants/systemd-logind.service && "#,
        "chroot . journalctl --update-catalog && chroot . systemctl --quiet mask ldconfig.service ",
        "systemd-journal-catalog-update.service systemd-sysusers.service systemd-update-done.service",
    ),
    // These units would act on the kernel or the disk, which the machines share with the host.
    concat!(
        r#"--customize-hook=chroot "$1" systemctl --quiet mask systemd-sysctl.service systemd-binfmt.service "#,
        "systemd-modules-load.service systemd-pstore.service systemd-random-seed.service dev-hugepages.mount ",
        "proc-sys-fs-binfmt_misc.automount sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount ",
        "fstrim.timer apt-daily.timer apt-daily-upgrade.timer getty.target",
    ),
];

/// mmdebstrap runs in its own namespaces, so its children and mounts are cleaned up if this process dies.
const CONTAINED: [&str; 6] = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];

/// The image as a verified tar file. Making it needs root.
pub async fn image(cache: &Cache, mirror: Option<&str>, progress: &dyn Progress) -> Result<PathBuf> {
    let key = format!("machines/{}-{}-{}", debian::SUITE, Arch::NATIVE, &digest::of(MMDEBSTRAP_ARGS.concat())[..16]);
    let make = async |mut entry: seatrial_artifacts::Entry| {
        let task = progress.begin("download", "Debian for the machines", None);
        let mut command = debian::mmdebstrap(&CONTAINED, Arch::NATIVE, mirror)?;
        debian::run(command.args(MMDEBSTRAP_ARGS).arg(debian::SUITE).arg(entry.scratch())).await?;
        entry.add_scratch("root.tar")?;
        task.finish();
        Ok(entry)
    };
    Ok(cache.file(&key, "root.tar", true, make).await.context("cannot make the machines' root file system")?.path)
}

/// The root file system, which is made when it is first needed.
pub(crate) struct LazyImage {
    cache: Cache,
    mirror: Option<String>,
    progress: Arc<dyn Progress>,
    path: OnceCell<PathBuf>,
}

impl LazyImage {
    pub fn new(cache: Cache, mirror: Option<String>, progress: Arc<dyn Progress>) -> Self {
        Self { cache, mirror, progress, path: OnceCell::new() }
    }

    pub async fn get(&self) -> Result<&PathBuf> {
        self.path.get_or_try_init(|| image(&self.cache, self.mirror.as_deref(), &*self.progress)).await
    }
}
