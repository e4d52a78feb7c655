//! The `ibmcloud` platform, on the simulator.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use seatrial_cloud::Json;
use seatrial_simulator::ibm::{API_KEY, Ibm};
use seatrial_simulator::{Options, Simulator};
use serde_json::{Value, json};

use crate::clouds;
use crate::support::cloud::{MACHINES, Rig, SMALL, await_machines, booted, unbooted};
use crate::support::*;

const ZONE: &str = "eu-de-1";

fn start(options: &Options) -> Rig<Ibm> {
    Rig::new(Simulator::ibm, options)
}

/// The account's owner, who makes things in one resource group.
struct Owner<'r> {
    rig: &'r Rig<Ibm>,
    group: Value,
}

impl<'r> Owner<'r> {
    fn of_new_group(rig: &'r Rig<Ibm>, name: &str) -> Self {
        Self { rig, group: json!({"id": rig.call("POST", "/v2/resource_groups", json!({"name": name}))["id"]}) }
    }

    fn make(&self, collection: &str, mut body: Value) -> Value {
        body["resource_group"] = self.group.clone();
        json!({"id": self.rig.call("POST", &format!("/v1/{collection}"), body)["id"]})
    }

    /// A VPC, and a subnet in it with the same name and a gateway.
    fn network(&self, name: &str) -> (Value, Value) {
        let (vpc, zone) = (self.make("vpcs", json!({"name": name})), json!({"name": ZONE}));
        self.rig.call(
            "POST",
            &format!("/v1/vpcs/{}/address_prefixes", vpc.text("/id")),
            json!({"name": name, "zone": zone, "cidr": "10.0.0.0/18"}),
        );
        let gateway = self.make("public_gateways", json!({"name": name, "vpc": vpc, "zone": zone}));
        let subnet = json!({"name": name, "vpc": vpc, "zone": zone, "ipv4_cidr_block": "10.0.0.0/20", "public_gateway": gateway});
        (vpc, self.make("subnets", subnet))
    }

    fn host(&self, name: &str, zone: &str) -> Value {
        let group = self.make(
            "dedicated_host/groups",
            json!({"name": name, "zone": {"name": zone}, "class": "bx2", "family": "balanced"}),
        );
        self.make("dedicated_hosts", json!({"name": name, "group": group, "profile": {"name": "bx2-host-152x608"}}))
    }

    fn instance(&self, name: &str, (vpc, subnet): &(Value, Value), host: &Value) {
        let instance = json!({
            "name": name, "zone": {"name": ZONE}, "profile": {"name": "bx2-48x192"}, "vpc": vpc,
            "primary_network_interface": {"subnet": subnet}, "placement_target": host,
        });
        self.make("instances", instance);
    }
}

/// Every pool in one zone, on a host if one is given.
fn placed(host: Option<&str>) -> String {
    let hosts = host.map(|host| format!(", dedicatedHosts: [{{{host}}}]")).unwrap_or_default();
    format!("defaultMachinePlatform: {{zones: [{ZONE}]{hosts}}}")
}

#[test]
fn a_cluster_on_a_borrowed_host_leaves_the_account_as_it_was() {
    let rig = start(&booted());
    let owner = Owner::of_new_group(&rig, "demo-shared");
    let host = owner.host("demo-host", ZONE);
    owner.instance("strangers", &owner.network("strangers"), &host);
    let before = rig.inventory();

    let project =
        rig.project("demo", &format!("resourceGroupName: demo-shared\n{}", placed(Some("name: demo-host"))), SMALL);
    let created = project.run("create cluster --log-level debug");
    assert!(!created.stderr.contains(API_KEY));
    created.ok();
    project.ok("verify");
    assert_eq!(project.changes(), [Value::Null; 0]);
    let service =
        "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, ports: [{port: 80}]}}";
    project.create(service).fails(1, &["would stay pending"]);

    let set = format!("{}-worker-1", project.cluster_id());
    let typo = r#"'{"spec": {"template": {"spec": {"providerSpec": {"value": {"dedicatedHosts": "a"}}}}}}'"#;
    project
        .run(&format!("kubectl -- {MACHINES} patch machineset {set} --type merge -p {typo}"))
        .fails(1, &["unknown field"]);
    project.kubectl(&format!("{MACHINES} scale machineset {set} --replicas 2"));
    await_machines(&project, &set, &["Running"; 2]);
    project.kubectl("wait --for=condition=Ready --timeout=120s nodes --all");
    assert_has(&project.ok("verify"), &["each of 3 nodes"]);
    assert_eq!(rig.state().all("instances").filter(|it| it["dedicated_host"]["id"] == host["id"]).count(), 4);

    let listed = project.ok("destroy cluster --yes");
    let (deleted, kept) = listed.split_once("Will keep").unwrap();
    assert_has(deleted, &["Will delete", "-vpc, which seatrial made"]);
    assert_has(kept, &["resource group demo-shared, which is yours", "dedicated host demo-host, which is yours"]);
    rig.assert_as_before(&before);
    let (agrees, said) = rig.ask_the_sdk(&unbooted());
    assert!(agrees, "{said}");
}

#[test]
#[ignore = "make soak"]
fn an_internal_cluster_that_borrows_nothing_leaves_an_empty_account() {
    let rig = start(&Options { has_vpn: true, ..booted() });
    rig.state().token_life = Duration::from_secs(5);
    let pools = "publish: Internal\ngpuOperator: {enabled: false}\nstorage: {defaultClass: {provisioner: local}}\n\
                 compute: [{name: gpu, replicas: 1, platform: {ibmcloud: {type: gx3-16x80x1l4}}}]\n";
    let project = rig.project("demo", "", pools);
    project.ok("create cluster");
    assert_has(&project.ok("verify"), &["each of 4 nodes"]);
    assert!(rig.state().all("floating_ips").all(|it| it["target"].is_null()));
    project.ok("destroy cluster --yes");
    rig.assert_as_before(&[]);
}

#[test]
fn any_mix_of_made_and_borrowed_is_put_back() {
    let rig = start(&unbooted());
    rig.state().token_life = Duration::from_secs(1);
    let (owner, of_network) = (Owner::of_new_group(&rig, "demo-shared"), Owner::of_new_group(&rig, "demo-network"));
    of_network.network("demo-vpc");
    let choices: [&[&str]; 4] = [
        &["", "resourceGroupName: demo-shared\n"],
        &[
            "",
            "networkResourceGroupName: demo-network\nvpcName: demo-vpc\ncontrolPlaneSubnets: [demo-vpc]\ncomputeSubnets: [demo-vpc]\n",
        ],
        &["", "name: demo-host", "profile: bx2-host-152x608"],
        &["", "publish: Internal\n"],
    ];
    for case in sample(2 * 2 * 3 * 2 * 2, 5) {
        let mut left = case;
        let [group, network, host, publish] = choices.map(|options| {
            let chosen = options[left % options.len()];
            left /= options.len();
            chosen
        });
        let (loses_ledger, lent) = (left == 1, host.starts_with("name").then(|| owner.host("demo-host", ZONE)));
        let before = rig.inventory();
        let pools = format!("controlPlane: {{replicas: 1}}\n{publish}");
        let project =
            rig.project("demo", &format!("{group}{network}{}", placed(Some(host).filter(|it| !it.is_empty()))), &pools);
        println!("{}ledger lost: {loses_ledger}", project.read("install-config.yaml"));
        project.ok("create infrastructure");
        rig.settle();
        if loses_ledger {
            std::fs::remove_dir_all(project.path("state")).unwrap();
        }
        // The file no longer says that anything is borrowed.
        project.configure(&(rig.config("demo", "") + &pools));
        project.ok("destroy cluster --yes");
        rig.assert_as_before(&before);
        if let Some(host) = lent {
            let path = format!("/v1/dedicated_hosts/{}", host.text("/id"));
            let group = rig.call("PATCH", &path, json!({"instance_placement_enabled": false}))["group"].take();
            rig.call("DELETE", &path, Value::Null);
            rig.call("DELETE", &format!("/v1/dedicated_host/groups/{}", group.text("/id")), Value::Null);
        }
    }
    let (agrees, said) = rig.ask_the_sdk(&unbooted());
    assert!(agrees, "{said}");
}

#[test]
fn what_we_made_stays_once_it_holds_someone_elses() {
    let rig = start(&unbooted());
    let elsewhere = Owner::of_new_group(&rig, "other");
    let network = elsewhere.network("strangers");
    let project = rig.project("demo", &placed(Some("profile: bx2-host-152x608")), "controlPlane: {replicas: 1}\n");
    project.ok("create infrastructure");
    let first = |kind: &str| json!({"id": rig.state().all(kind).last().unwrap()["id"]});
    elsewhere.instance("guest", &network, &first("dedicated_hosts"));
    rig.call(
        "POST",
        "/v2/resource_instances",
        json!({"name": "bucket", "resource_group": first("resource_groups")["id"]}),
    );

    let listed = project.ok("destroy cluster --yes");
    assert_has(
        listed.split_once("Will keep").unwrap().1,
        &["the instance guest, which is someone else's", "resource group demo-"],
    );
    let count = |kind| rig.state().all(kind).count();
    assert_eq!(
        ["instances", "dedicated_hosts", "resource_groups", "vpcs", "resource_instances"].map(count),
        [1, 1, 2, 1, 1]
    );
}

#[test]
fn a_snapshot_keeps_our_group_and_a_renamed_network_loses_our_routes() {
    let rig = start(&unbooted());
    let (vpc, subnet) = Owner::of_new_group(&rig, "network").network("vpc");
    let settings = "networkResourceGroupName: network\nvpcName: vpc\ncontrolPlaneSubnets: [vpc]\ncomputeSubnets: [vpc]";
    let project = rig.project("demo", settings, SMALL);
    project.ok("create infrastructure");
    for (collection, thing) in [("vpcs", vpc), ("subnets", subnet)] {
        rig.call("PATCH", &format!("/v1/{collection}/{}", thing.text("/id")), json!({"name": "renamed"}));
    }
    let group = json!({"id": rig.state().all("resource_groups").last().unwrap()["id"]});
    Owner { rig: &rig, group }.make("snapshots", json!({"name": "monday"}));
    assert_has(&project.ok("destroy cluster --yes"), &["monday, which is someone else's"]);
    assert_eq!(["routes", "instances", "resource_groups"].map(|kind| rig.state().all(kind).count()), [0, 0, 2]);
}

#[test]
fn something_of_the_same_name_is_never_claimed() {
    let rig = start(&unbooted());
    let owner = Owner::of_new_group(&rig, "shared");
    let project = rig.project("demo", "resourceGroupName: shared", SMALL);
    assert!(rig.kill(&project, "create infrastructure", |_| Some(seatrial_simulator::Fault::Drop)));
    owner.make(
        "load_balancers",
        json!({"name": format!("{}-api", project.cluster_id()), "subnets": [owner.network("theirs").1]}),
    );
    let before = rig.inventory();
    project.run("create infrastructure").fails(4, &["was not made for this cluster"]);
    project.ok("destroy cluster --yes");
    rig.assert_as_before(&before);
}

#[test]
fn the_live_check_reports_all_at_once_and_changes_nothing() {
    let rig = start(&unbooted());
    let owner = Owner::of_new_group(&rig, "shared");
    let host = owner.host("host", ZONE);
    owner.instance("strangers", &owner.network("vpc"), &host);
    rig.call(
        "PATCH",
        &format!("/v1/dedicated_hosts/{}", host.text("/id")),
        json!({"instance_placement_enabled": false}),
    );
    rig.state().role = "Viewer";
    let settings = "resourceGroupName: sharde\nnetworkResourceGroupName: shared\nvpcName: vpc\ncontrolPlaneSubnets: [vpc]\ncomputeSubnets: [none]";
    let pool = |name: &str, replicas: u32, profile: &str, zone: &str, host: &str| {
        let hosts = if host.is_empty() { String::new() } else { format!(", dedicatedHosts: [{{name: {host}}}]") };
        format!(
            "- {{name: {name}, replicas: {replicas}, platform: {{ibmcloud: {{type: {profile}, zones: [{zone}]{hosts}}}}}}}\n"
        )
    };
    let pools = [
        pool("full", 3, "bx2-48x192", ZONE, "host"),
        pool("family", 1, "mx2-4x32", ZONE, "host"),
        pool("zone", 1, "bx2-2x8", "eu-de-2", "host"),
        pool("absent", 1, "bx2-2x8", ZONE, "gone"),
        pool("profile", 1, "bx2-3x9", ZONE, ""),
        pool("quota", 2, "bx2-48x192", ZONE, ""),
    ];
    let (before, mut project) =
        (rig.inventory(), rig.project("demo", settings, &format!("compute:\n{}", pools.concat())));
    let report = project.run("create cluster").fails(3, &["nothing was changed"]);
    assert_has(
        &report,
        &[
            "no resource group sharde",
            "`shared`",
            "no subnet none",
            "no dedicated host `gone`",
            "no instance profile `bx2-3x9`",
        ],
    );
    assert_has(
        &report,
        &[
            "is in eu-de-1, not in eu-de-2",
            "is disabled",
            "another family",
            "has 104 vCPUs",
            "more vCPUs",
            "the role Editor",
        ],
    );
    rig.assert_as_before(&before);

    project.env = vec![("IC_API_KEY", "another-made-up-key".into())];
    assert!(!project.run("check").fails(3, &["refuses the API key"]).contains("another-made-up-key"));
}

#[test]
fn permissions_that_cannot_be_read_get_a_warning() {
    let rig = start(&unbooted());
    rig.state().may_read_policies = false;
    let findings = rig.project("demo", "", SMALL).findings("");
    assert_eq!(findings.iter().map(|it| &it["code"]).collect::<Vec<_>>(), ["unjudged"]);
    assert_has(findings[0].text("/message"), &["permissions were not checked"]);
}

#[test]
fn the_volume_drivers_key_is_out_of_a_workers_reach() {
    let config = "apiVersion: v1\nmetadata: {name: a}\nplatform: {ibmcloud: {region: eu-de}}\n";
    let project = Project::new(config);
    project.ok("create manifests");
    let object = |name: &str| -> Value {
        serde_saphyr::from_str(&project.read(&format!("manifests/cluster/{name}.yaml"))).unwrap()
    };
    let (controller, plugin) =
        (object("deployment-ibm-vpc-block-csi-controller"), object("daemonset-ibm-vpc-block-csi-node"));
    assert!(plugin.each("/spec/template/spec/volumes").all(|volume| volume["secret"].is_null()));
    assert!(
        controller["spec"]["template"]["spec"]["nodeSelector"]["node-role.kubernetes.io/control-plane"].is_string()
    );
    let home = controller.text("/metadata/namespace");
    assert_ne!(object("role-ibm-vpc-block-csi-node").text("/metadata/namespace"), home);
    assert!(!object("clusterrole-ibm-vpc-block-csi-node").to_string().contains("secrets"));

    // `create manifests` shows no Secret.
    let mut spec = seatrial_check::Checked::text("a", config.into(), Default::default(), seatrial_platforms::REGISTRY)
        .spec()
        .unwrap();
    spec.storage.as_mut().unwrap().credentials = Some(API_KEY.into());
    let objects = seatrial_render::objects(&spec, seatrial_platforms::REGISTRY);
    let holders = objects.iter().filter(|it| it.to_string().contains(&BASE64_STANDARD.encode(API_KEY)));
    assert_eq!(holders.map(|it| it.text("/metadata/namespace")).collect::<Vec<_>>(), [home]);
}

#[test]
fn explain_says_what_destroy_keeps() {
    let explain = |path: &str| {
        Project::new("").ok(&format!("explain installconfig.{path}")).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_has(
        &explain("platform.ibmcloud.resourceGroupName"),
        &["need not be empty", "Destroy keeps the group, its dedicated hosts"],
    );
    assert_has(
        &explain("compute.platform.ibmcloud.dedicatedHosts"),
        &["need not be empty", "keeps an existing group and its hosts"],
    );
    let of_ibm = ["networkResourceGroupName", "vpcName", "controlPlaneSubnets", "computeSubnets"]
        .map(|it| format!("platform.ibmcloud.{it}"));
    let of_gcp =
        ["projectID", "network", "controlPlaneSubnet", "computeSubnet", "defaultMachinePlatform.serviceAccount"]
            .map(|it| format!("platform.gcp.{it}"));
    for path in of_ibm.iter().chain(&of_gcp) {
        assert_has(&explain(path).to_lowercase(), &["destroy keeps"]);
    }
}

#[test]
fn a_command_that_is_killed_at_every_call_gets_there() {
    clouds::a_command_that_is_killed_at_every_call_gets_there(&start(&unbooted()));
}

#[test]
fn what_a_killed_command_leaves_is_destroyed() {
    clouds::what_a_killed_command_leaves_is_destroyed(&start(&unbooted()));
}

#[test]
fn retries_make_no_duplicate_and_tags_are_enough_to_destroy() {
    clouds::retries_make_no_duplicate_and_tags_are_enough_to_destroy(&start(&unbooted()));
}
