//! Each scenario is planned three times: with no outage, with the API down, and with a host unreachable.

use seatrial_engine::{Entry, Field, Found, ResourceId};
use seatrial_plan::{Completed, PlanScope, RestoreStage, plan_apply, plan_destroy, plan_restore};

use super::fixture::{Outage, Past, Request, describe};
use crate::resources::addons::ReleaseResource;

const OUTAGES: [Outage; 3] = [Outage::None, Outage::Api, Outage::Host("cp1")];
const GCP: &str =
    "apiVersion: v1\nmetadata: {name: test}\nplatform: {gcp: {projectID: example-project, region: us-central1}}
controlPlane: {replicas: 1}\ncompute: [{replicas: 1}]\n";

/// A file whose hosts are `cpN` and `wN`, for the given numbers.
fn config(control_planes: &[u8], workers: &[u8], kubernetes: &str) -> String {
    let hosts = |prefix: &str, first_address: u8, numbers: &[u8]| {
        let host = |number: &u8| format!("{{name: {prefix}{number}, address: 192.0.2.{}}}", first_address + number);
        format!("[{}]", numbers.iter().map(host).collect::<Vec<_>>().join(", "))
    };
    let version = if kubernetes.contains("version") { "" } else { "version: 1.32.3, " };
    format!(
        "apiVersion: v1\nmetadata: {{name: test}}\nplatform: {{ssh: {{}}}}\nartifacts: {{source: packages}}
controlPlane: {{platform: {{ssh: {{hosts: {}}}}}}}\ncompute: [{{name: worker, platform: {{ssh: {{hosts: {}}}}}}}]
kubernetes: {{{version}{kubernetes}}}\n",
        hosts("cp", 10, control_planes),
        hosts("w", 20, workers)
    )
}

fn three_and_two(kubernetes: &str) -> String {
    config(&[1, 2, 3], &[1, 2], kubernetes)
}

async fn in_each_outage(plan: impl AsyncFn(Outage) -> String) -> String {
    let mut text = String::new();
    for outage in OUTAGES {
        text += &format!("# Outage: {outage:?}\n{}\n", plan(outage).await);
    }
    text
}

async fn apply(past: &Past, config: &str) -> String {
    in_each_outage(async |outage| past.plan(&Request::new(config, outage), plan_apply).await).await
}

async fn change(before: &str, after: &str) -> String {
    apply(&Past::after_applying(before).await, after).await
}

#[tokio::test]
async fn create() {
    insta::assert_snapshot!(apply(&Past::nothing(), &three_and_two("")).await);
}

#[tokio::test]
async fn create_on_a_cloud_provisions_once() {
    let (past, mut request) = (Past::nothing(), Request::new(GCP, Outage::None));
    let first = past.plan(&request, plan_apply).await;
    request.completed.provision = true;
    insta::assert_snapshot!(format!("{first}\n# Planned again\n{}", past.plan(&request, plan_apply).await));
}

#[tokio::test]
async fn no_change() {
    insta::assert_snapshot!(change(&three_and_two(""), &three_and_two("")).await);
}

#[tokio::test]
async fn change_the_scheduler() {
    insta::assert_snapshot!(change(&three_and_two(""), &three_and_two("scheduler: {args: {v: 2}}")).await);
}

#[tokio::test]
async fn change_etcd() {
    insta::assert_snapshot!(change(&three_and_two(""), &three_and_two("etcd: {args: {snapshot-count: 5000}}")).await);
}

#[tokio::test]
async fn change_the_kubelets() {
    insta::assert_snapshot!(change(&three_and_two(""), &three_and_two("kubelet: {config: {maxPods: 50}}")).await);
}

#[tokio::test]
async fn change_labels() {
    let labelled = three_and_two("").replace("name: worker,", "name: worker, labels: {tier: web},");
    insta::assert_snapshot!(change(&three_and_two(""), &labelled).await);
}

#[tokio::test]
async fn remove_a_release() {
    let mut past = Past::after_applying(&three_and_two("")).await;
    let meta = ReleaseResource::meta_of("web", "shop");
    past.ledger.insert(meta.id.clone(), Entry { meta, applied: Some(Default::default()) });
    insta::assert_snapshot!(apply(&past, &three_and_two("")).await);
}

#[tokio::test]
async fn start_a_stopped_machine() {
    let mut past = Past::after_applying(&three_and_two("")).await;
    past.found.insert(ResourceId::Machine("w1".into()), Found::Stopped);
    insta::assert_snapshot!(apply(&past, &three_and_two("")).await);
}

#[tokio::test]
async fn clear_an_etcd_alarm() {
    let mut past = Past::after_applying(&three_and_two("")).await;
    past.found.insert(ResourceId::EtcdAlarms, Found::Present([("alarms".into(), Field::text("NOSPACE"))].into()));
    insta::assert_snapshot!(apply(&past, &three_and_two("")).await);
}

#[tokio::test]
async fn add_a_worker() {
    insta::assert_snapshot!(change(&config(&[1], &[1], ""), &config(&[1], &[1, 2], "")).await);
}

#[tokio::test]
async fn remove_a_worker() {
    insta::assert_snapshot!(change(&config(&[1], &[1, 2], ""), &config(&[1], &[1], "")).await);
}

#[tokio::test]
async fn grow_the_control_plane() {
    insta::assert_snapshot!(change(&config(&[1], &[1], ""), &config(&[1, 2, 3], &[1], "")).await);
}

#[tokio::test]
async fn replace_a_control_plane() {
    insta::assert_snapshot!(change(&config(&[1, 2, 3], &[1], ""), &config(&[2, 3, 4], &[1], "")).await);
}

#[tokio::test]
async fn upgrade() {
    insta::assert_snapshot!(change(&three_and_two(""), &three_and_two("version: 1.33.4")).await);
}

#[tokio::test]
async fn a_node_that_is_down_is_upgraded_before_the_others_of_its_pool() {
    let mut past = Past::after_applying(&config(&[1], &[1, 2, 3], "")).await;
    past.not_ready.push("w2");
    let plan = past.plan(&Request::new(&config(&[1], &[1, 2, 3], "version: 1.33.4"), Outage::None), plan_apply).await;
    assert!(plan.contains("uncordon w2, w1, w3 (1 at a time)"), "{plan}");
}

#[tokio::test]
async fn upgrade_of_a_lone_node_drains_nothing() {
    let lone = |kubernetes| {
        config(&[1], &[], kubernetes).lines().filter(|line| !line.starts_with("compute")).collect::<Vec<_>>().join("\n")
    };
    insta::assert_snapshot!(change(&lone(""), &lone("version: 1.33.4")).await);
}

#[tokio::test]
async fn a_change_in_several_rounds_says_so_first() {
    let past = Past::after_applying(&config(&[1], &[1], "")).await;
    let scope = PlanScope::WholeChange {
        intermediate_versions: vec!["1.33.4".parse().unwrap()],
        has_rolling_replacement: true,
    };
    let newer = config(&[1], &[1], "version: 1.34.3");
    insta::assert_snapshot!(past.plan(&Request { scope, ..Request::new(&newer, Outage::None) }, plan_apply).await);
}

#[tokio::test]
async fn a_round_that_is_not_the_last_removes_only_nodes() {
    let mut past = Past::after_applying(&config(&[1], &[1], "")).await;
    let meta = ReleaseResource::meta_of("web", "shop");
    past.ledger.insert(meta.id.clone(), Entry { meta, applied: None });
    let replaced = config(&[1], &[2], "");
    let request =
        Request { scope: PlanScope::Round { has_outdated_machines: true }, ..Request::new(&replaced, Outage::None) };
    let plan = past.plan(&request, plan_apply).await;
    assert!(plan.contains("asks: Remove 1 node?") && !plan.contains("web/shop"), "{plan}");
}

#[tokio::test]
async fn an_api_that_stays_down_is_not_repaired_twice() {
    let file = config(&[1], &[1], "");
    let completed = Completed { save_state: true, repair_api: true, ..Completed::default() };
    let request = Request { completed, ..Request::new(&file, Outage::Api) };
    let plan = Past::after_applying(&file).await.plan(&request, plan_apply).await;
    assert!(plan.starts_with("Apply\n") && !plan.contains("Plan again"), "{plan}");
}

#[tokio::test]
async fn restore_onto_another_control_plane() {
    let past = Past::after_applying(&config(&[1], &[1], "")).await;
    let backup = Past::after_applying(&config(&[1], &[1, 2], "")).await.layout;
    let file = config(&[2], &[1], "");
    let plan = async |outage| {
        let request = Request { is_restore: true, ..Request::new(&file, outage) };
        past.plan(&request, |input| plan_restore(input, RestoreStage::NotBegun, &backup)).await
    };
    insta::assert_snapshot!(in_each_outage(plan).await);
}

/// A destroy is planned from the ledger alone, so no outage changes the plan.
#[tokio::test]
async fn destroy() {
    let past = Past::after_applying(&three_and_two("")).await;
    insta::assert_snapshot!(describe(&plan_destroy(&past.ledger, &past.layout)));
}
