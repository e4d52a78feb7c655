//! A user, mount and network namespace with only a loopback interface, which has the node's files at their real paths.
//!
//! Its root is a tmpfs and every host mount is read-only, so nothing is left however the trial ends. A holder process
//! keeps it alive, and forwards Unix sockets to the ports inside.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use seatrial_base::{ExitCode, Failure, process};
use seatrial_render::{Process, paths};
use seatrial_spec::Component;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpStream, UnixListener};
use tokio::process::{Child, Command};

const PORTS: [u16; 4] = [2379, paths::API_PORT, 10257, 10259];
/// The programs need the C library, and what Go reads from the kernel.
const HOST_PATHS: [&str; 8] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/proc", "/sys", "/dev/urandom"];

pub(crate) struct Sandbox {
    _holder: Child,
    root: PathBuf,
    namespaces: Arc<[File]>,
}

impl Sandbox {
    pub async fn start(programs: &[(Component, PathBuf)]) -> Result<Self> {
        let mut command = process::command(process::SELF);
        command.arg0("seatrial").arg("trial-sandbox").args(programs.iter().map(|(_, path)| path));
        let mut holder = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        // The holder prints an empty line once it is ready, or else why it has failed.
        let mut line = String::new();
        BufReader::new(holder.stdout.as_mut().context("no pipe")?).read_line(&mut line).await?;
        if line != "\n" {
            let reason =
                if line.is_empty() { format!("it ended with {}", holder.wait().await?) } else { line.trim().into() };
            let failure = Failure::new(ExitCode::Infrastructure, format!("cannot make the trial's sandbox: {reason}"));
            return Err(failure
                .help("it needs user namespaces; run with sudo, or allow them as docs/check.md shows")
                .into());
        }
        let process = PathBuf::from(format!("/proc/{}", holder.id().context("the sandbox ended")?));
        let open = |name| File::open(process.join("ns").join(name));
        let namespaces = ["user", "net", "mnt"].into_iter().map(open).collect::<io::Result<_>>()?;
        Ok(Self { _holder: holder, root: process.join("root"), namespaces })
    }

    /// Returns the path under which a file of the sandbox is seen from outside.
    pub fn outside(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let path = self.outside(path);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
        }
        fs::write(path, content)
    }

    pub fn socket(&self, port: u16) -> PathBuf {
        self.outside(&socket(port))
    }

    pub fn command(&self, process: &Process) -> Command {
        let mut command = Command::new(&process.program);
        command
            .args(&process.args)
            .env_clear()
            .envs(&process.env)
            .kill_on_drop(true)
            .stdin(Stdio::null())
            .process_group(0);
        let namespaces = self.namespaces.clone();
        let enter = move || namespaces.iter().try_for_each(|it| Ok(move_into_link_name_space(it.as_fd(), None)?));
        // SAFETY: the closure makes system calls only, and allocates nothing.
        unsafe { command.pre_exec(enter) };
        // This comes last, because a change of credentials clears the parent-death signal.
        process::die_with_parent(&mut command);
        command
    }
}

fn socket(port: u16) -> String {
    format!("/run/ports/{port}")
}

/// Runs the holder process. This must be called while the process has one thread.
pub fn hold(programs: &[PathBuf]) -> Result<()> {
    set_up_and_forward(programs).inspect_err(|error| println!("{error:#}"))
}

fn set_up_and_forward(programs: &[PathBuf]) -> Result<()> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    // SAFETY: `unshare` is only unsafe with `CLONE_FILES`, which is not passed here.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }.context("cannot make a user namespace")?;
    for (file, text) in
        [("setgroups", "deny".into()), ("uid_map", format!("0 {user} 1")), ("gid_map", format!("0 {group} 1"))]
    {
        fs::write(format!("/proc/self/{file}"), text).with_context(|| format!("cannot write {file}"))?;
    }
    // SAFETY: as above.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET) }?;
    loopback_up().context("cannot bring up the loopback")?;
    // etcd can then listen on the node's own address. The setting belongs to the new namespace.
    fs::write("/proc/sys/net/ipv4/ip_nonlocal_bind", "1").context("cannot set up the network")?;
    build_root(programs)?;

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listeners = PORTS.map(|port| UnixListener::bind(socket(port)).map(|listener| forward(listener, port)));
        let listeners = listeners.into_iter().collect::<io::Result<Vec<_>>>()?;
        println!();
        futures::future::try_join_all(listeners).await.map(drop)
    })
}

async fn forward(listener: UnixListener, port: u16) -> Result<()> {
    loop {
        let (mut outer, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut inner = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            inner.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut outer, &mut inner).await
        });
    }
}

fn build_root(programs: &[PathBuf]) -> Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    // The new root needs a mount point, and this folder never holds the cache.
    let root = Path::new("/sys/fs/cgroup");
    let sources = HOST_PATHS.iter().chain(&["/dev/null"]).map(|path| (PathBuf::from(path), (*path).to_owned()));
    let programs = programs
        .iter()
        .map(|path| (path.clone(), format!("{}/{}", paths::BIN, path.file_name().unwrap_or_default().display())));
    let clone = |(source, target): (PathBuf, String)| {
        let flags = mount::OpenTreeFlags::OPEN_TREE_CLONE
            | mount::OpenTreeFlags::AT_RECURSIVE
            | mount::OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let tree = mount::open_tree(rustix::fs::CWD, &source, flags)
            .with_context(|| format!("cannot show {}", source.display()))?;
        make_read_only(&tree)?;
        anyhow::Ok((tree, source.is_dir(), root.join(&target[1..])))
    };
    let trees = sources.filter(|(source, _)| source.exists()).chain(programs).map(clone).collect::<Result<Vec<_>>>()?;
    mount::mount("tmpfs", root, "tmpfs", MountFlags::empty(), None)?;
    for (tree, is_folder, target) in trees {
        fs::create_dir_all(if is_folder { &target } else { target.parent().unwrap_or(root) })?;
        if !is_folder {
            File::create(&target)?;
        }
        mount::move_mount(&tree, "", rustix::fs::CWD, &target, mount::MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    std::env::set_current_dir(root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    ["/tmp", "/run/ports", "/var/lib", "/var/log"].iter().try_for_each(fs::create_dir_all)?;
    Ok(fs::write("/etc/hosts", "127.0.0.1 localhost\n")?)
}

fn make_read_only(tree: &impl AsRawFd) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let here = CString::default();
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: both pointers outlive the call, and the size is that of what the second points to.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            here.as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn loopback_up() -> io::Result<()> {
    let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let request =
        libc::ifreq { ifr_name: name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ } };
    // SAFETY: this request takes a pointer to an `ifreq`, which outlives the call.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
