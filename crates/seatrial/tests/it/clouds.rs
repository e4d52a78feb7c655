//! What must hold on every cloud, with instances that are not booted.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use seatrial_simulator::{Cloud, Fault, Request};

use crate::support::cloud::{Rig, SMALL};
use crate::support::*;

const CREATE: &str = "create infrastructure";
const DESTROY: &str = "destroy cluster --yes";

/// Another cluster whose name starts like the one under test, and the account with it.
fn neighbour<C: Cloud>(rig: &Rig<C>) -> (Project, Vec<String>) {
    let project = rig.project("demo-2", "", SMALL);
    project.ok(CREATE);
    (project, rig.inventory())
}

fn call(request: &Request) -> String {
    format!("{} {} {}", request.method, request.path, request.body)
}

/// Returns how many changing calls the command makes.
fn count_calls<C: Cloud>(rig: &Rig<C>, project: &Project, args: &str) -> usize {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    rig.kill(project, args, move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        None
    });
    calls.load(Ordering::Relaxed)
}

/// One create and one destroy, each killed before and after every changing call, and run again each time.
pub fn a_command_that_is_killed_at_every_call_gets_there<C: Cloud>(rig: &Rig<C>) {
    let empty = rig.inventory().len();
    let (_neighbour, before) = neighbour(rig);
    let project = rig.project("demo", "", SMALL);
    for (args, expected) in [(CREATE, 2 * before.len() - empty), (DESTROY, before.len())] {
        let sightings = Arc::new(Mutex::new(HashMap::<String, usize>::new()));
        let fate = |sightings: Arc<Mutex<HashMap<String, usize>>>| {
            move |request: &Request| {
                let count =
                    *sightings.lock().unwrap().entry(call(request)).and_modify(|count| *count += 1).or_default();
                [Fault::Drop, Fault::LoseReply].get(count).copied()
            }
        };
        let kills = (0..1000).take_while(|_| rig.kill(&project, args, fate(sightings.clone()))).count();
        println!("{}: `{args}` was killed {kills} times", C::NAME);
        assert!((30..1000).contains(&kills));
        assert_eq!(rig.inventory().len(), expected, "{:#?}", rig.inventory());
    }
    rig.assert_as_before(&before);
}

/// Each time a new cluster, killed once. Half of the creates are destroyed as they are.
pub fn what_a_killed_command_leaves_is_destroyed<C: Cloud>(rig: &Rig<C>) {
    let empty = rig.inventory().len();
    let (_neighbour, before) = neighbour(rig);
    let project = rig.project("demo", "", SMALL);
    let [creating, destroying] = [CREATE, DESTROY].map(|args| count_calls(rig, &project, args));
    for case in sample(2 * (2 * creating + destroying), 6) {
        let (fault, at) = ([Fault::Drop, Fault::LoseReply][case % 2], case / 2);
        let nth = |skipped: usize| {
            let mut calls = 0..;
            move |_: &Request| (calls.next() == Some(skipped)).then_some(fault)
        };
        println!("{fault:?} at {at}, of twice {creating} and {destroying}");
        if at < 2 * creating {
            rig.kill(&project, CREATE, nth(at % creating));
        }
        if at >= creating {
            project.ok(CREATE);
            assert_eq!(rig.inventory().len(), 2 * before.len() - empty);
        }
        if at >= 2 * creating {
            rig.kill(&project, DESTROY, nth(at - 2 * creating));
        }
        project.ok(DESTROY);
        rig.assert_as_before(&before);
    }
}

/// Every changing call is throttled, then dropped, then carried out with its reply lost. So is every seventh read.
pub fn retries_make_no_duplicate_and_tags_are_enough_to_destroy<C: Cloud>(rig: &Rig<C>) {
    let empty = rig.inventory().len();
    let (_neighbour, before) = neighbour(rig);
    let (mut sightings, mut reads) = (HashMap::<String, usize>::new(), 0);
    rig.hook(Some(Box::new(move |request, is_change| {
        let faults = [Fault::Throttle, Fault::Drop, Fault::LoseReply];
        reads += usize::from(!is_change);
        match is_change {
            true => faults.get(*sightings.entry(call(request)).and_modify(|count| *count += 1).or_default()).copied(),
            false => (reads % 7 == 0).then_some(faults[reads % 3]),
        }
    })));
    let project = rig.project("demo", "", SMALL);
    project.ok(CREATE);
    assert_eq!(rig.inventory().len(), 2 * before.len() - empty, "{:#?}", rig.inventory());

    std::fs::remove_dir_all(project.path("state")).unwrap();
    project.configure("broken: [");
    project.ok("destroy cluster --yes --delete-volumes");
    rig.assert_as_before(&before);
}
