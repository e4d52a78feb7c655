//! Clusters that several tests use, one after another. A test leaves its cluster healthy, and the file is put back for
//! it. After a test that fails, the next one gets a new cluster.

use std::fs::File;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, Once, TryLockError};
use std::time::{Duration, Instant};

use seatrial_simulator::gcp::Gcp;
use seatrial_simulator::{Options, Simulator};

use super::cloud::{Rig, SMALL, booted};
use super::hosts::{Hosts, machines};
use super::schedule::{Demand, Turn};
use super::{LOCAL, Project, isolate_as};

struct Cluster<T> {
    project: Project,
    platform: T,
    config: String,
    network: File,
    last_used: Instant,
}

type Slot<T> = Mutex<Option<Cluster<T>>>;

/// Most of the tests need this kind, so there are two.
static ON_LOCAL: [Slot<()>; 2] = [Mutex::new(None), Mutex::new(None)];
static ON_HOSTS: Slot<Hosts> = Mutex::new(None);
static ON_GCP: Slot<Rig<Gcp>> = Mutex::new(None);

pub struct Shared<T: 'static> {
    slot: MutexGuard<'static, Option<Cluster<T>>>,
    _turn: Turn,
}

/// `master-0` and `worker-0`, with the tests' chart in the folder.
pub fn local() -> Shared<()> {
    Shared::take("local", &ON_LOCAL, || {
        (Project::new(&format!("{LOCAL}compute: [{{replicas: 1}}]\n")).with_chart(), ())
    })
}

/// Three control planes on SSH hosts.
pub fn three_hosts() -> Shared<Hosts> {
    Shared::take("ssh", std::slice::from_ref(&ON_HOSTS), || {
        let hosts = Hosts::boot_in_turn(3, None);
        (hosts.project(&machines(&[1, 2, 3], &[])), hosts)
    })
}

/// One control plane and one worker, on the simulator.
pub fn gcp() -> Shared<Rig<Gcp>> {
    Shared::take("gcp", std::slice::from_ref(&ON_GCP), || {
        let rig = Rig::in_turn(Simulator::gcp, &Options { has_vpn: true, ..booted() }, None);
        let pools = SMALL.replace("worker, replicas: 1", "worker, replicas: 1, platform: {gcp: {type: n2-standard-2}}");
        (rig.project("demo", "", &format!("publish: Internal\n{pools}")), rig)
    })
}

/// Destroys the clusters that no test has used for this long, since even those take a share of the cores.
pub(super) fn destroy_idle(time: Duration) {
    fn destroy<T>(slot: &Slot<T>, time: Duration) {
        let Some(mut slot) = try_lock(slot) else { return };
        if let Some(cluster) = slot.take_if(|cluster| cluster.last_used.elapsed() >= time) {
            cluster.enter();
        }
    }
    // The thread enters each cluster's network namespace.
    let worker = std::thread::spawn(move || {
        ON_LOCAL.iter().for_each(|slot| destroy(slot, time));
        destroy(&ON_HOSTS, time);
        destroy(&ON_GCP, time);
    });
    worker.join().unwrap();
}

extern "C" fn destroy_all() {
    destroy_idle(Duration::ZERO);
}

fn try_lock<T>(slot: &Slot<T>) -> Option<MutexGuard<'_, Option<Cluster<T>>>> {
    match slot.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

impl<T> Cluster<T> {
    fn enter(&self) {
        rustix::thread::move_into_link_name_space(self.network.as_fd(), None).unwrap();
    }
}

impl<T> Shared<T> {
    fn take(platform: &'static str, slots: &'static [Slot<T>], make: impl FnOnce() -> (Project, T)) -> Self {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the function takes no arguments, and lives as long as the program.
        AT_EXIT.call_once(|| assert_eq!(unsafe { libc::atexit(destroy_all) }, 0));
        let _turn = isolate_as(Demand::SharedCluster { platform, count: slots.len() });
        let mut slot = loop {
            match slots.iter().find_map(try_lock) {
                Some(slot) => break slot,
                None => std::thread::sleep(Duration::from_millis(100)),
            }
        };
        let cluster = slot.get_or_insert_with(|| {
            let (project, platform) = make();
            project.ok("create cluster");
            let network = File::open("/proc/thread-self/ns/net").unwrap();
            Cluster {
                config: project.read("install-config.yaml"),
                project,
                platform,
                network,
                last_used: Instant::now(),
            }
        });
        cluster.enter();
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
        *self.slot = Some(Cluster { last_used: Instant::now(), ..cluster });
    }
}
