//! Decides when each test may start.
//!
//! `make test` gives every test a thread, and all wait here. Many tests mostly wait for a timeout, so one test for each
//! core always runs, and a few more are started while the cores have time to spare.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

/// More tests than this beyond the number of cores would risk the product's timeouts whenever all are busy at once.
const EXTRA_TESTS: usize = 2;
/// Another test starts if the cores were idle for this share of the window.
const SPARE_PERCENT: u64 = 20;
const WINDOW: Duration = Duration::from_secs(3);

/// Tests start in this order, which puts the long ones first, and then in the order of their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// The test measures time, so nothing else may run.
    Alone,
    /// The test has many machines, and counts as two.
    Heavy,
    /// The test needs one of `count` shared clusters on this platform.
    SharedCluster {
        platform: &'static str,
        count: usize,
    },
    Ordinary,
}

/// A test's share of this machine, which ends when it is dropped.
pub struct Turn(Demand);

struct Schedule {
    /// Each waiting test has its demand and its name, and is started through its channel.
    waiting: BTreeMap<(Demand, String), Sender<Turn>>,
    running: Vec<Demand>,
}

static SCHEDULE: Mutex<Schedule> = Mutex::new(Schedule { waiting: BTreeMap::new(), running: Vec::new() });

fn schedule() -> MutexGuard<'static, Schedule> {
    SCHEDULE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn wait_for_turn(demand: Demand) -> Turn {
    static DISPATCHER: Once = Once::new();
    DISPATCHER.call_once(|| drop(std::thread::spawn(dispatch)));
    let (sender, receiver) = channel();
    let thread = std::thread::current();
    let name = format!("{} {:?}", thread.name().unwrap_or_default(), thread.id());
    schedule().waiting.insert((demand, name), sender);
    receiver.recv().unwrap()
}

fn dispatch() {
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    let mut window = CpuTime::now();
    loop {
        std::thread::sleep(Duration::from_millis(100));
        let mut limit = cores;
        if window.at.elapsed() >= WINDOW {
            let start = std::mem::replace(&mut window, CpuTime::now());
            if window.idle.saturating_sub(start.idle) * 100 >= window.total.saturating_sub(start.total) * SPARE_PERCENT
            {
                limit += EXTRA_TESTS;
            }
        }
        let mut schedule = schedule();
        if let Some(demand) = schedule.next(limit) {
            schedule.start(demand);
            window = CpuTime::now();
        }
    }
}

impl Schedule {
    fn has_alone(&self) -> bool {
        self.running.contains(&Demand::Alone) || self.waiting.keys().any(|(demand, _)| *demand == Demand::Alone)
    }

    /// Returns the demand of the test to start, if fewer than `limit` run.
    fn next(&self, limit: usize) -> Option<Demand> {
        if self.has_alone() {
            return self.running.is_empty().then_some(Demand::Alone);
        }
        let load: usize = self.running.iter().map(|demand| if *demand == Demand::Heavy { 2 } else { 1 }).sum();
        let can_start = |demand: &Demand| match demand {
            Demand::SharedCluster { count, .. } => {
                self.running.iter().filter(|other| *other == demand).count() < *count
            }
            _ => true,
        };
        self.waiting.keys().map(|(demand, _)| *demand).find(can_start).filter(|_| load < limit)
    }

    /// Starts the first test that waits with this demand, if there is one.
    fn start(&mut self, demand: Demand) {
        if let Some((_, sender)) = self.waiting.extract_if(.., |(wanted, _), _| *wanted == demand).next() {
            self.running.push(demand);
            sender.send(Turn(demand)).unwrap();
        }
    }

    fn finish(&mut self, demand: Demand) {
        let at = self.running.iter().position(|other| *other == demand).unwrap();
        self.running.swap_remove(at);
    }
}

impl Turn {
    /// Lets other tests run beside one that has finished measuring.
    pub fn share(&mut self) {
        let mut schedule = schedule();
        schedule.finish(std::mem::replace(&mut self.0, Demand::Heavy));
        schedule.running.push(self.0);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut schedule = schedule();
        schedule.finish(self.0);
        // An idle cluster takes a share of the cores too, so its next test starts whatever the load.
        if matches!(self.0, Demand::SharedCluster { .. }) && !schedule.has_alone() {
            schedule.start(self.0);
        }
    }
}

/// The kernel's counters of all cores' time.
struct CpuTime {
    at: Instant,
    idle: u64,
    total: u64,
}

impl CpuTime {
    fn now() -> Self {
        let text = std::fs::read_to_string("/proc/stat").unwrap();
        let ticks: Vec<u64> = text.split_whitespace().skip(1).take(8).map(|number| number.parse().unwrap()).collect();
        Self { at: Instant::now(), idle: ticks[3], total: ticks.iter().sum() }
    }
}
