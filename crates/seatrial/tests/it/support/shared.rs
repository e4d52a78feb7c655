//! Clusters that several tests use, one after another. A test leaves its cluster healthy, and the file is put back for
//! it. After a test that fails, the next one gets a new cluster.

use std::fs::File;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use seatrial_simulator::gcp::Gcp;
use seatrial_simulator::{Options, Simulator};

use super::cloud::{Rig, SMALL, booted};
use super::hosts::{Hosts, machines};
use super::{LOCAL, Project, Turn, isolate};

struct Cluster<T> {
    project: Project,
    platform: T,
    config: String,
    network: File,
}

type Slot<T> = Mutex<Option<Cluster<T>>>;

static ON_LOCAL: Slot<()> = Mutex::new(None);
static ON_HOSTS: Slot<Hosts> = Mutex::new(None);
static ON_GCP: Slot<Rig<Gcp>> = Mutex::new(None);

pub struct Shared<T: 'static> {
    slot: MutexGuard<'static, Option<Cluster<T>>>,
    _turn: Turn,
}

/// `master-0` and `worker-0`, with the tests' chart in the folder.
pub fn local() -> Shared<()> {
    Shared::take(&ON_LOCAL, || (Project::new(&format!("{LOCAL}compute: [{{replicas: 1}}]\n")).with_chart(), ()))
}

/// Three control planes on SSH hosts.
pub fn three_hosts() -> Shared<Hosts> {
    Shared::take(&ON_HOSTS, || {
        let hosts = Hosts::boot_in_turn(3, Box::new(()));
        (hosts.project(&machines(&[1, 2, 3], &[])), hosts)
    })
}

/// One control plane and one worker, on the simulator.
pub fn gcp() -> Shared<Rig<Gcp>> {
    Shared::take(&ON_GCP, || {
        let rig = Rig::in_turn(Simulator::gcp, &Options { has_vpn: true, ..booted() }, Box::new(()));
        let pools = SMALL.replace("worker, replicas: 1", "worker, replicas: 1, platform: {gcp: {type: n2-standard-2}}");
        (rig.project("demo", "", &format!("publish: Internal\n{pools}")), rig)
    })
}

pub(super) extern "C" fn destroy_all() {
    fn destroy<T>(slot: &Slot<T>) {
        slot.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
    // At exit, the main thread's thread-locals are gone.
    let worker = std::thread::spawn(|| {
        destroy(&ON_LOCAL);
        destroy(&ON_HOSTS);
        destroy(&ON_GCP);
    });
    worker.join().unwrap();
}

impl<T> Shared<T> {
    fn take(slot: &'static Slot<T>, make: impl FnOnce() -> (Project, T)) -> Self {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the function takes no arguments, and lives as long as the program.
        AT_EXIT.call_once(|| assert_eq!(unsafe { libc::atexit(destroy_all) }, 0));
        let _turn = isolate();
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = slot.get_or_insert_with(|| {
            let (project, platform) = make();
            project.ok("create cluster");
            let network = File::open("/proc/thread-self/ns/net").unwrap();
            Cluster { config: project.read("install-config.yaml"), project, platform, network }
        });
        rustix::thread::move_into_link_name_space(cluster.network.as_fd(), None).unwrap();
        Self { slot, _turn }
    }

    fn cluster(&self) -> &Cluster<T> {
        self.slot.as_ref().unwrap()
    }

    pub fn platform(&self) -> &T {
        &self.cluster().platform
    }

    /// Puts back the file that the cluster was made from.
    pub fn revert(&self) {
        self.configure(&self.cluster().config);
    }

    /// Makes the file as it is now the one to go back to.
    pub fn keep_config(&mut self) {
        let config = self.read("install-config.yaml");
        self.slot.as_mut().unwrap().config = config;
    }
}

impl<T> Deref for Shared<T> {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.cluster().project
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let cluster = self.slot.take().unwrap();
        if std::thread::panicking() {
            return;
        }
        if cluster.project.read("install-config.yaml") != cluster.config {
            cluster.project.configure(&cluster.config);
            cluster.project.ok("apply --yes --delete-volumes");
        }
        *self.slot = Some(cluster);
    }
}
