//! Boots a process as a machine. The machine shares the host's kernel, so it gets no access to kernel-wide settings.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{CapabilitySet, UnshareFlags, remove_capability_from_bounding_set};
use seatrial_base::{files, process};

use crate::cluster::{PID, REBOOTING, SETTINGS};
use crate::gateway::{BRIDGE, feed, unshare};
use crate::{MachineSettings, NetworkSettings, cgroups};

/// The kubelet writes these kernel-wide sysctls at startup, so plain files are mounted over them.
const KUBELET_SYSCTLS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];
/// systemd runs the scripts in this folder at the end of a shutdown, with the argument `reboot` or `poweroff`.
const SHUTDOWN_HOOKS: &str = "usr/lib/systemd/system-shutdown";
const DEVICES: [(&str, u32, u32); 8] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
    ("fuse", 10, 229),
    ("net/tun", 10, 200),
];

fn settings(folder: &Path) -> Result<MachineSettings> {
    files::read_json(&folder.join(SETTINGS))?.context("no settings")
}

pub(crate) fn launch(folder: &Path) -> Result<()> {
    let MachineSettings { address, network, gateway, .. } = settings(folder)?;
    unshare(UnshareFlags::NEWNET)?;
    // An earlier boot's veth may still exist, so the name includes this process's id. The MAC address stays the same.
    let link = format!("m{}", std::process::id());
    let [a, b, c, d] = address.octets();
    let own = format!(
        "link set lo up\nlink add eth0 address 02:01:{a:02x}:{b:02x}:{c:02x}:{d:02x} type veth peer name {link} netns {gateway}\n\
         link set eth0 up\naddress add {address}/{} dev eth0\nroute add default via {}\n",
        network.prefix_len(),
        NetworkSettings::gateway_address(network),
    );
    feed(Command::new("ip").args(["-batch", "-"]), &own)?;
    let in_gateway = ["--target", &gateway.to_string(), "--net", "ip", "-batch", "-"];
    feed(Command::new("nsenter").args(in_gateway), &format!("link set {link} master {BRIDGE} up\n"))?;

    unshare(
        UnshareFlags::NEWPID
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWCGROUP,
    )?;
    // The file is opened first, because the child's `pivot_root` changes this process's root too.
    let mut pid_file = fs::File::create(folder.join(PID))?;
    let init = Command::new(process::SELF).arg0("seatrial").args(["local", "init"]).arg(folder).spawn()?;
    Ok(std::io::Write::write_all(&mut pid_file, init.id().to_string().as_bytes())?)
}

pub(crate) fn init(folder: &Path) -> Result<()> {
    ensure!(std::process::id() == 1, "only `launch` runs this, in new namespaces");
    let is_v2 = cgroups::is_v2();
    rustix::process::umask(Mode::from(0o022));
    rustix::system::sethostname(settings(folder)?.name.as_bytes())?;
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    std::env::set_current_dir(folder)?;
    // With metacopy, installing a shared artifact under another name does not copy its content.
    mount_new("overlay", "root", "lowerdir=../root,upperdir=upper,workdir=work,metacopy=on")?;
    std::env::set_current_dir("root")?;
    mount::mount_bind("../var-lib", "var/lib")?;
    files::remove(Path::new(REBOOTING))?;
    fs::create_dir_all(SHUTDOWN_HOOKS)?;
    let hook = format!("#!/bin/sh\n[ \"$1\" != reboot ] || : >/{REBOOTING}\n");
    fs::write(format!("{SHUTDOWN_HOOKS}/seatrial"), hook)?;
    fs::set_permissions(format!("{SHUTDOWN_HOOKS}/seatrial"), fs::Permissions::from_mode(0o755))?;
    mount_proc()?;
    mount_sys(is_v2)?;
    mount_dev()?;

    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")?;
    mount::mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
    for capability in [CapabilitySet::SYS_TIME, CapabilitySet::SYS_MODULE] {
        remove_capability_from_bounding_set(capability)?;
    }
    let mut systemd = Command::new("/usr/lib/systemd/systemd");
    if !is_v2 {
        systemd.args(["systemd.unified_cgroup_hierarchy=0", "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"]);
    }
    Err(systemd.env_clear().env("container", "seatrial").exec()).context("cannot start systemd")
}

fn mount_new(kind: &str, target: &str, options: &str) -> Result<()> {
    if !Path::new(target).exists() {
        fs::create_dir_all(target)?;
    }
    let options = CString::new(options)?;
    mount::mount(kind, target, kind, MountFlags::empty(), options.as_c_str())
        .with_context(|| format!("cannot mount {kind} at /{target}"))
}

fn make_read_only(target: &str) -> Result<()> {
    mount::mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, "")
        .with_context(|| format!("cannot protect /{target}"))
}

/// Mounts `/proc` with read-only sysctls, except for `net`, which is per network namespace.
fn mount_proc() -> Result<()> {
    mount_new("proc", "proc", "")?;
    mount::mount_bind("proc/sys", "proc/sys")?;
    mount::mount_bind("proc/sys/net", "proc/sys/net")?;
    make_read_only("proc/sys")?;
    for name in KUBELET_SYSCTLS {
        let (real, stand_in) = (format!("proc/sys/{name}"), format!("../sysctl/{}", name.replace('/', ".")));
        fs::write(&stand_in, fs::read(&real).with_context(|| format!("cannot read /{real}"))?)?;
        mount::mount_bind(&stand_in, &real)?;
    }
    Ok(())
}

/// Mounts `/sys` and the host's cgroup hierarchies, each rooted at the machine's own cgroup.
fn mount_sys(is_v2: bool) -> Result<()> {
    mount_new("sysfs", "sys", "")?;
    make_read_only("sys")?;
    if is_v2 {
        return mount_new("cgroup2", "sys/fs/cgroup", "");
    }
    mount_new("tmpfs", "sys/fs/cgroup", "mode=755")?;
    for (controllers, _) in cgroups::memberships()?.into_iter().filter(|(_, own)| own == "/") {
        let name = controllers.trim_start_matches("name=");
        match name {
            "" => mount_new("cgroup2", "sys/fs/cgroup/unified", "")?,
            _ => mount_new("cgroup", &format!("sys/fs/cgroup/{name}"), &controllers)?,
        }
        for part in name.split(',').filter(|part| *part != name) {
            symlink(name, format!("sys/fs/cgroup/{part}"))?;
        }
    }
    // If this were writable, systemd would add hierarchies, and those are kernel-wide.
    make_read_only("sys/fs/cgroup")
}

fn mount_dev() -> Result<()> {
    mount_new("tmpfs", "dev", "mode=755")?;
    fs::create_dir("dev/net")?;
    for (name, major, minor) in DEVICES {
        let path = format!("dev/{name}");
        mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), makedev(major, minor))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
    }
    mount_new("devpts", "dev/pts", "newinstance,ptmxmode=0666,mode=620,gid=5")?;
    symlink("pts/ptmx", "dev/ptmx")?;
    // The kubelet needs `/dev/kmsg`, but the real one is the host's kernel log.
    Ok(symlink("null", "dev/kmsg")?)
}
