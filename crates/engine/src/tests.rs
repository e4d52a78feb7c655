use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use proptest::prelude::*;
use seatrial_base::ExitCode;
use seatrial_base::progress::Silent;

use crate::*;

/// Fake resources by name, with a budget of operations after which the simulated process crashes.
#[derive(Default)]
struct World {
    things: BTreeMap<String, String>,
    log: Vec<String>,
    budget: Option<usize>,
    broken: Option<String>,
    busy: usize,
}

type Shared = Arc<Mutex<World>>;

struct Thing {
    world: Shared,
    meta: ResourceMeta,
    value: String,
}

/// The operation that uses up the budget still takes effect, as when a reply is lost.
async fn operate(world: &Shared, entry: String, effect: impl FnOnce(&mut World)) -> Result<usize> {
    {
        let mut world = world.lock().unwrap();
        ensure!(world.budget != Some(0), "dead");
        ensure!(world.broken.as_ref() != Some(&entry), "{entry} is broken");
        world.budget = world.budget.map(|left| left - 1);
        world.busy += 1;
        world.log.push(entry);
        effect(&mut world);
    }
    tokio::task::yield_now().await;
    let mut world = world.lock().unwrap();
    world.busy -= 1;
    if world.budget == Some(0) { bail!("dead") } else { Ok(world.busy) }
}

#[async_trait]
impl Resource for Thing {
    fn meta(&self) -> ResourceMeta {
        self.meta.clone()
    }

    fn wanted(&self) -> Fields {
        [("value".into(), Field::text(&self.value))].into()
    }

    async fn observe(&self) -> Result<Found> {
        let value = self.world.lock().unwrap().things.get(&self.meta.title).cloned();
        let opaque = |value| [("value".into(), Field::opaque(Field::text(value).digest))].into();
        Ok(value.map_or(Found::Absent, |value| Found::Present(opaque(value))))
    }

    async fn apply(&self) -> Result<()> {
        let name = &self.meta.title;
        let existed = self.world.lock().unwrap().things.contains_key(name);
        let others = operate(&self.world, format!("+{name}"), |world| {
            assert!(self.meta.prerequisites().all(|id| world.things.contains_key(id.as_platform().unwrap().1)));
            world.things.insert(name.clone(), self.value.clone());
        });
        let others = others.await?;
        assert!(!existed || others == 0, "an update ran beside another step");
        Ok(())
    }

    fn disruption(&self, _: &Change) -> Option<String> {
        Some("restarts".into())
    }
}

#[async_trait]
impl Remover for Shared {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        let inner = format!("{}.", meta.title);
        let delete =
            |world: &mut World| world.things.retain(|name, _| *name != meta.title && !name.starts_with(&inner));
        operate(self, format!("-{}", meta.title), delete).await.map(drop)
    }
}

/// Builds a fake resource. The parent of `a.b` is `a`.
fn thing(world: &Shared, name: &str, value: &str, needs: &[&str]) -> Arc<dyn Resource> {
    let id = |name: &str| ResourceId::platform("thing", name);
    let mut meta =
        ResourceMeta::new(id(name), Scope::Cluster, name, ExitCode::Install).needs(needs.iter().map(|name| id(name)));
    meta.parent = name.rsplit_once('.').map(|(outer, _)| id(outer));
    let meta = if name == "borrowed" { meta.borrowed() } else { meta };
    Arc::new(Thing { world: world.clone(), meta, value: value.into() })
}

fn converge(world: &Shared, folder: &tempfile::TempDir, resources: &[Arc<dyn Resource>]) -> Result<Vec<Change>> {
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        let ledger = Ledger::open(folder.path())?;
        let changes = diff(&observe(resources, &ledger.entries(), |_| true).await?, &ledger.entries());
        apply(resources, &changes, &ledger, &Silent).await?;
        remove(&changes, world, &ledger, &Silent).await?;
        ledger.compact()?;
        Ok(changes)
    })
}

fn setting() -> (Shared, tempfile::TempDir) {
    (Shared::default(), tempfile::tempdir().unwrap())
}

#[test]
fn a_failed_update_reaches_no_second_resource() {
    let (world, folder) = setting();
    let all = |value| ["a", "b", "c"].map(|name| thing(&world, name, value, &[]));
    converge(&world, &folder, &all("old")).unwrap();
    world.lock().unwrap().broken = Some("+b".into());
    let error = converge(&world, &folder, &all("new")).unwrap_err();
    assert_eq!(error.downcast_ref::<seatrial_base::Failure>().unwrap().exit_code, ExitCode::Install);
    assert_eq!(world.lock().unwrap().things.values().collect::<Vec<_>>(), ["new", "old", "old"]);
}

#[test]
fn drift_is_told_from_a_change_of_the_file() {
    let (world, folder) = setting();
    converge(&world, &folder, &[thing(&world, "a", "1", &[]), thing(&world, "b", "1", &[])]).unwrap();
    world.lock().unwrap().things.insert("a".into(), "by hand".into());
    let changes = converge(&world, &folder, &[thing(&world, "a", "1", &[]), thing(&world, "b", "2", &[])]).unwrap();
    let seen: Vec<_> =
        changes.iter().map(|it| &it.differences[0]).map(|it| (it.drifted, it.before.as_deref())).collect();
    assert_eq!(seen, [(true, Some("1")), (false, Some("1"))]);
}

#[test]
fn destroy_spares_what_was_borrowed_and_goes_on_past_a_failure() {
    let (world, folder) = setting();
    let resources =
        [("borrowed", &[][..]), ("borrowed.ours", &[]), ("base", &[]), ("top", &["base"]), ("top.inner", &[])];
    converge(&world, &folder, &resources.map(|(name, needs)| thing(&world, name, "", needs))).unwrap();
    world.lock().unwrap().broken = Some("-top".into());
    assert!(converge(&world, &folder, &[]).is_err());
    assert_eq!(world.lock().unwrap().things.keys().collect::<Vec<_>>(), ["base", "borrowed", "top", "top.inner"]);
    world.lock().unwrap().broken = None;
    converge(&world, &folder, &[]).unwrap();
    assert!(world.lock().unwrap().log.ends_with(&["-borrowed.ours", "-top", "-base"].map(String::from)));
    assert!(Ledger::open(folder.path()).unwrap().entries().is_empty());
}

#[test]
fn a_torn_journal_line_loses_no_later_one() {
    let (world, folder) = setting();
    std::fs::write(folder.path().join("journal.jsonl"), "\n{\"set\":{\"outl").unwrap();
    world.lock().unwrap().budget = Some(1);
    assert!(converge(&world, &folder, &[thing(&world, "a", "", &[])]).is_err());
    assert_eq!(Ledger::open(folder.path()).unwrap().entries().len(), 1);
}

#[test]
fn a_drain_that_a_released_seatrial_left_in_the_journal_is_dropped() {
    let (_, folder) = setting();
    let entry = |id: &str| {
        let meta = r#""lane":"n1","title":"t","needs":["deed/first-answer"],"within":null,"ownership":"made","stage":"Install""#;
        format!("\n{{\"set\":{{\"outline\":{{\"id\":\"{id}\",{meta},\"precious\":false}},\"applied\":null}}}}")
    };
    std::fs::write(folder.path().join("journal.jsonl"), entry("deed/n1/drain") + &entry("node/n1")).unwrap();
    let entries = Ledger::open(folder.path()).unwrap().entries();
    assert_eq!(entries.into_keys().collect::<Vec<_>>(), [ResourceId::Node("n1".into())]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn after_a_crash_at_any_step_the_next_run_finishes_or_cleans_up(
        shape in prop::collection::vec((any::<prop::sample::Index>(), 0..3u8), 1..10),
        budget in 1..10usize,
        finish_first: bool,
    ) {
        let (world, folder) = setting();
        let (mut names, mut resources) = (Vec::<String>::new(), Vec::new());
        for (at, (earlier, link)) in shape.iter().enumerate() {
            let earlier = (at > 0).then(|| earlier.get(&names).clone());
            let name = earlier.as_ref().filter(|_| *link == 1).map_or(format!("t{at}"), |outer| format!("{outer}.t{at}"));
            resources.push(thing(&world, &name, "", &Vec::from_iter(earlier.as_deref().filter(|_| *link == 2))));
            names.push(name);
        }
        let run = |resources: &[Arc<dyn Resource>], budget| {
            let things = std::mem::take(&mut world.lock().unwrap().things);
            *world.lock().unwrap() = World { things, budget, ..World::default() };
            converge(&world, &folder, resources)
        };
        let _ = run(&resources, Some(budget));
        if finish_first {
            run(&resources, None).unwrap();
            prop_assert_eq!(world.lock().unwrap().things.len(), names.len());
            prop_assert!(run(&resources, None).unwrap().is_empty());
        }
        let _ = run(&[], Some(budget));
        run(&[], None).unwrap();
        prop_assert!(world.lock().unwrap().things.is_empty());
    }
}
