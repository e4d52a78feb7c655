//! The `gcp` platform and the Machine API, on the simulator.

use seatrial_cloud::Json;
use seatrial_simulator::gcp::{COMPUTE, Gcp};
use seatrial_simulator::{Options, Simulator};
use serde_json::{Value, json};

use crate::clouds;
use crate::support::cloud::{MACHINES, Rig, SMALL, await_machines, booted, unbooted};
use crate::support::*;

/// Runs a test, in which no request may disagree with Google's documents.
fn with_gcp(options: &Options, test: impl FnOnce(&Rig<Gcp>)) {
    let rig = Rig::new(Simulator::gcp, options);
    test(&rig);
    assert_eq!(rig.state().violations, [""; 0]);
}

#[test]
fn a_service_account_that_cannot_be_looked_up_gets_a_warning() {
    with_gcp(&unbooted(), |rig| {
        rig.state().denied.push("iam.projects.serviceAccounts.get".into());
        let pool = "compute: [{platform: {gcp: {serviceAccount: ours@made-up.iam.gserviceaccount.com}}}]\n";
        let report = rig.project("demo", "", pool).ok("check");
        assert_has(&report, &["warning[unjudged]", "could not be looked up"]);
    });
}

fn instance(rig: &Rig<Gcp>, name: &str) -> Option<Value> {
    rig.state().all("instances").find(|it| it["name"] == name).cloned()
}

fn patch_set(project: &Project, set: &str, provider: Value) -> Outcome {
    project.write(
        "patch.json",
        json!({"spec": {"template": {"spec": {"providerSpec": {"value": provider}}}}}).to_string(),
    );
    project.run(&format!("kubectl -- {MACHINES} patch machineset {set} --type merge --patch-file patch.json"))
}

/// A network with two subnets, as a user would have made it.
fn shared_network(rig: &Rig<Gcp>) -> &'static str {
    rig.call("POST", &format!("{COMPUTE}/global/networks"), json!({"name": "shared", "autoCreateSubnetworks": false}));
    for (name, range) in [("control", "10.0.0.0/24"), ("compute", "10.0.1.0/24")] {
        let subnet =
            json!({"name": name, "network": "projects/demo-project/global/networks/shared", "ipCidrRange": range});
        rig.call("POST", &format!("{COMPUTE}/regions/us-central1/subnetworks"), subnet);
    }
    "network: shared\ncontrolPlaneSubnet: control\ncomputeSubnet: compute"
}

#[test]
fn a_machine_set_gets_its_gpu_or_is_refused() {
    with_gcp(&booted(), |rig| {
        let before = rig.inventory();
        let project = rig.project("demo", "", SMALL);
        project.ok("create cluster");
        project.ok("verify");
        assert_eq!(project.changes(), [Value::Null; 0]);
        let id = project.cluster_id();
        let (pool_set, set) = (format!("{id}-worker-a"), format!("{id}-worker-c"));
        let first = await_machines(&project, &pool_set, &["Running"]).remove(0);
        let table = project.kubectl(&format!("{MACHINES} get machine"));
        let words: Vec<_> = table.split_whitespace().take(11).collect();
        assert_eq!(
            words.join(" "),
            format!("NAME PHASE TYPE REGION ZONE AGE {first} Running n2-standard-4 us-central1 us-central1-a")
        );
        assert_has(
            &project.kubectl(&format!("get node {first} -o yaml")),
            &[
                &format!("providerID: gce://demo-project/us-central1-a/{first}"),
                "zone: us-central1-a",
                "region: us-central1",
                "instance-type: n2-standard-4",
            ],
        );

        no_field_is_dropped(&project, &set);
        let gpus = json!([{"count": 1, "type": "nvidia-tesla-p100"}]);
        patch_set(&project, &set, json!({"machineType": "n1-standard-1", "gpus": gpus, "onHostMaintenance": "Terminate", "restartPolicy": "Always"})).ok();
        project.kubectl(&format!("{MACHINES} scale machineset {set} --replicas 1"));
        let name = await_machines(&project, &set, &["Running"]).remove(0);
        project.kubectl(&format!("wait --for=condition=Ready --timeout=120s node/{name}"));
        let made = instance(rig, &name).unwrap();
        assert!(
            made.text("/guestAccelerators/0/acceleratorType")
                .ends_with("/zones/us-central1-c/acceleratorTypes/nvidia-tesla-p100")
        );
        assert_eq!(made["guestAccelerators"][0]["acceleratorCount"], 1);
        assert_eq!(made["scheduling"], json!({"onHostMaintenance": "TERMINATE", "automaticRestart": true}));
        assert!(!made.to_string().contains("PRIVATE KEY"));
        assert_has(&project.ok("verify"), &["each of 3 nodes"]);
        assert!(!project.kubectl("-n kube-system get secrets").contains("bootstrap-token"));
        assert_has(&project.ok("plan"), &[&format!("MachineSet {set}"), "changed outside", "nvidia-tesla-p100"]);
        pods_cannot_reach_the_metadata_server(&project, &name);

        project.kubectl(&format!("{MACHINES} scale machineset {set} --replicas 0"));
        await_machines(&project, &set, &[]);
        assert_eq!((instance(rig, &name), rig.state().all("routes").count()), (None, 2));
        assert!(!project.kubectl("get nodes").contains(&name));

        failures_show_with_their_reason(rig, &project, &set);
        project.ok("destroy cluster --yes");
        rig.assert_as_before(&before);
    });
}

fn no_field_is_dropped(project: &Project, set: &str) {
    let accelerators = json!({"guestAccelerators": [{"acceleratorCount": 1, "acceleratorType": "nvidia-tesla-p100"}]});
    for (provider, text) in [
        (accelerators.clone(), "write gpus"),
        (json!({"machineTyp": "n1-standard-1"}), "unknown field spec.template.spec.providerSpec.value.machineTyp"),
        (json!({"gpus": [{"type": "nvidia-tesla-t4", "count": 1, "memory": 16}]}), "gpus.memory"),
        (json!({"targetPools": ["web"]}), "targetPools is not supported"),
    ] {
        patch_set(project, set, provider).fails(1, &[text]);
    }
    let mut copy: Value =
        serde_json::from_str(&project.kubectl(&format!("{MACHINES} get machineset {set} -o json"))).unwrap();
    copy["metadata"] = json!({"name": "copy", "namespace": "openshift-machine-api"});
    copy["spec"]["template"]["spec"]["providerSpec"]["value"]["guestAccelerators"] =
        accelerators["guestAccelerators"].clone();
    project.write("copy.json", copy.to_string());
    project.run("kubectl -- apply --validate=false -f copy.json").fails(1, &["write gpus"]);
    project.write("live.yaml", project.kubectl(&format!("{MACHINES} get machinesets,machines -o yaml")));
    assert_eq!(project.findings("live.yaml"), [Value::Null; 0]);
}

fn pods_cannot_reach_the_metadata_server(project: &Project, node: &str) {
    let connect = "timeout 2 bash -c ': </dev/tcp/169.254.169.254/80'";
    project.on(node, connect);
    let probe = "timeout 2 nc 169.254.169.254 80 -e true && echo reached || echo blocked";
    project.kubectl(&format!("run probe --image {BUSYBOX} --restart Never -- sh -c '{probe}'"));
    project.kubectl("wait --for=jsonpath={.status.phase}=Succeeded --timeout=60s pod/probe");
    assert_has(&project.kubectl("logs probe"), &["blocked"]);
}

fn failures_show_with_their_reason(rig: &Rig<Gcp>, project: &Project, set: &str) {
    rig.state().exhausted.push("us-central1-c".into());
    project.kubectl(&format!("{MACHINES} scale machineset {set} --replicas 1"));
    let name = await_machines(project, set, &["Provisioning"]).remove(0);
    project.kubectl(&format!("{MACHINES} wait --for=jsonpath={{.status.errorMessage}} --timeout=60s machine/{name}"));
    // The zone may have stock later, so the controller keeps trying.
    assert_has(
        &project.kubectl(&format!("{MACHINES} get machine {name} -o yaml")),
        &["the zone us-central1-c is out of", "phase: Provisioning"],
    );
}

#[test]
#[ignore = "make conformance"]
fn conformance_the_api_server_refuses_the_case_of_the_dropped_field() {
    with_gcp(&booted(), |rig| {
        let project = rig.project("demo", "", &SMALL.replace("worker, replicas: 1", "worker, replicas: 0"));
        project.ok("create cluster");
        let case =
            std::fs::read(std::env::var("SHARED").unwrap() + "/cases/machineset/guest-accelerators.yaml").unwrap();
        project.write("case.yaml", case);
        project.run("kubectl -- apply --validate=false -f case.yaml").fails(1, &["guestAccelerators", "write gpus"]);
    });
}

#[test]
#[ignore = "make soak"]
fn day_two_on_an_internal_cluster_in_a_borrowed_network() {
    with_gcp(&Options { has_vpn: true, ..booted() }, |rig| {
        let settings = shared_network(rig);
        let before = rig.inventory();
        let pools = "publish: Internal\ngpuOperator: {enabled: false}\nstorage: {defaultClass: {provisioner: local}}\n\
                     compute: [{name: worker, replicas: 2, platform: {gcp: {type: n2-standard-2, zones: [us-central1-a]}}}]\n";
        let project = rig.project("demo", settings, pools);
        project.ok("create cluster");
        project.ok("verify");
        assert!(rig.state().all("instances").all(|it| it["networkInterfaces"][0]["accessConfigs"].is_null()));
        let set = format!("{}-worker-a", project.cluster_id());

        // A user's own set is left alone by apply, and its instance goes with the cluster.
        let live = project.kubectl(&format!("{MACHINES} get machineset {set} -o json"));
        let mut own: Value = serde_json::from_str(&live.replace(&set, "own")).unwrap();
        own["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| ["name", "namespace", "annotations"].contains(&key.as_str()));
        own["spec"]["replicas"] = 1.into();
        project.create(&own.to_string()).ok();
        let users = await_machines(&project, "own", &["Running"]).remove(0);
        assert_eq!(project.changes(), [Value::Null; 0]);

        let old = await_machines(&project, &set, &["Running"; 2]);
        project.edit("install-config.yaml", "type: n2-standard-2", "type: g2-standard-4");
        project.run("apply").fails(2, &["needs approval"]);
        project.run("create infrastructure").fails(2, &["replaces machines"]);
        let hook = |hooks: Value| {
            let patch = json!({"spec": {"lifecycleHooks": {"preTerminate": hooks}}});
            project.kubectl(&format!("{MACHINES} patch machine {} --type merge -p '{patch}'", old[0]))
        };
        hook(json!([{"name": "hold", "owner": "test"}]));
        project.run("apply --yes").fails(1, &["has the hook \"hold\""]);
        hook(Value::Null);
        let (sender, changes) = std::sync::mpsc::channel();
        rig.hook(Some(Box::new(move |request, is_change| {
            let is_about_instances = request.path.ends_with("/instances")
                || request.method == "DELETE" && request.path.contains("/instances/");
            (is_change && is_about_instances).then(|| sender.send(request.method.clone()));
            None
        })));
        project.ok("apply --yes");
        assert_eq!(changes.try_iter().collect::<Vec<_>>(), ["POST", "DELETE", "POST", "DELETE"]);
        rig.hook(None);
        let new = await_machines(&project, &set, &["Running"; 2]);
        assert!(
            new.iter().all(|name| !old.contains(name)
                && instance(rig, name).unwrap().text("/machineType").ends_with("g2-standard-4"))
        );
        assert_eq!(project.changes(), [Value::Null; 0]);

        rig.call("DELETE", &format!("{COMPUTE}/zones/us-central1-a/instances/{}", new[1]), Value::Null);
        await_machines(&project, &set, &["Running", "Failed"]);
        assert_has(&project.kubectl(&format!("{MACHINES} get machine {} -o yaml", new[1])), &["its instance is gone"]);
        project.ok("apply --yes");
        await_machines(&project, &set, &["Running"; 2]);
        assert!(instance(rig, &users).is_some());
        assert_has(&project.ok("verify"), &["each of 6 nodes"]);

        // Every control plane is deleted. The workers, the user's among them, find the new ones.
        project.ok("backup a.backup");
        let masters: Vec<_> =
            rig.state().all("instances").filter(|it| it.text("/name").contains("-master-")).cloned().collect();
        for master in masters {
            rig.call(
                "DELETE",
                &format!("{COMPUTE}/{}", master.text("/selfLink").split_once("demo-project/").unwrap().1),
                Value::Null,
            );
        }
        project.ok("restore a.backup --yes");
        assert_has(&project.ok("verify"), &["each of 6 nodes"]);
        assert_eq!(project.changes(), [Value::Null; 0]);

        assert_has(&project.ok("destroy cluster --yes"), &["network shared, which is yours", &users]);
        rig.assert_as_before(&before);
    });
}

#[test]
fn the_live_check_reports_all_at_once_and_changes_nothing() {
    with_gcp(&unbooted(), |rig| {
        rig.state().denied.push("compute.routes.create".into());
        rig.state().limits.extend([("N2_CPUS", 8.0), ("SSD_TOTAL_GB", 100.0), ("IN_USE_ADDRESSES", 1.0)]);
        let (before, project) = (rig.inventory(), rig.project("demo", "", ""));
        let pools = "gpuOperator: {enabled: false}
controlPlane: {replicas: 3}
compute:
- name: many
  replicas: 5
  platform: {gcp: {type: n1-standard-4, zones: [us-central1-a], gpus: [{type: nvidia-tesla-t4, count: 1}]}}
- name: elsewhere
  replicas: 1
  platform: {gcp: {type: n1-standard-4, zones: [us-central1-f], gpus: [{type: nvidia-tesla-t4, count: 1}]}}
- name: unknown
  replicas: 1
  platform: {gcp: {type: g2-standard-4, zones: [us-central1-c]}}
";
        project.configure(&(rig.config("demo", "") + pools));
        let report = project.run("create cluster").fails(3, &["nothing was changed"]);
        let quotas = ["N2_CPUS", "SSD_TOTAL_GB", "IN_USE_ADDRESSES", "NVIDIA_T4_GPUS"];
        assert_has(&report, &quotas);
        assert_has(
            &report,
            &[
                "compute.routes.create",
                "us-central1-f has no GPU `nvidia-tesla-t4`",
                "us-central1-c has no machine type",
            ],
        );
        rig.assert_as_before(&before);

        let mut bare = std::process::Command::new(BINARY);
        bare.args(["plan", "--dir"]).arg(project.folder.path()).env("HOME", project.folder.path());
        bare.env_remove("GOOGLE_APPLICATION_CREDENTIALS").env("GCE_METADATA_HOST", "127.0.0.1:9");
        Outcome::of(&mut bare).fails(3, &["no credentials for GCP that work", "metadata server"]);
        project.write("key.json", "{}");
        project.run("check").fails(3, &["no credentials for GCP that work", "GOOGLE_APPLICATION_CREDENTIALS"]);
    });
}

#[test]
fn destroy_spares_what_is_borrowed_and_the_disks_of_volumes() {
    with_gcp(&unbooted(), |rig| {
        let settings = shared_network(rig);
        let binding =
            json!({"role": "roles/viewer", "members": ["user:a@example.test"], "condition": {"expression": "true"}});
        rig.call(
            "POST",
            "/v3/projects/demo-project:setIamPolicy",
            json!({"policy": {"version": 3, "bindings": [binding]}}),
        );
        let before = rig.inventory();
        let project = rig.project("demo", settings, SMALL);
        rig.state().exhausted.push("us-central1-a".into());
        project.run("create infrastructure").fails(4, &["the zone us-central1-a is out of"]);
        rig.state().exhausted.clear();
        project.ok("create infrastructure");
        let id = project.cluster_id();
        assert!(rig.state().grants().iter().all(|grant| !grant.ends_with("-w@demo-project.iam.gserviceaccount.com")));

        // What Google's storage driver and its controller would have made.
        let disk = json!({"name": "pvc-1", "labels": {"seatrial-cluster": id}});
        rig.call("POST", &format!("{COMPUTE}/zones/us-central1-a/disks"), disk);
        let (region, description) =
            (format!("{COMPUTE}/regions/us-central1"), r#"{"kubernetes.io/service-name":"default/web"}"#);
        let rule = json!({"name": "k8s-fw-a123", "description": description, "targetTags": [format!("{id}-node")]});
        rig.call("POST", &format!("{COMPUTE}/global/firewalls"), rule);
        rig.call("POST", &format!("{region}/targetPools"), json!({"name": "a123"}));
        let target = "projects/demo-project/regions/us-central1/targetPools/a123";
        rig.call("POST", &format!("{region}/forwardingRules"), json!({"name": "a123", "target": target}));

        let copy = project.copy();
        project.configure(&(rig.config("demo", "") + SMALL));
        project.run("apply").fails(3, &["cannot-change"]);
        let listed = project.ok("destroy cluster --yes");
        assert_has(
            &listed,
            &[
                "network shared, which is yours",
                "disk pvc-1, as it holds a volume's data",
                "a123, as it was made for a LoadBalancer",
            ],
        );
        assert_eq!(rig.inventory().len(), before.len() + 1);
        copy.ok("destroy cluster --yes --delete-volumes");
        rig.assert_as_before(&before);
    });
}

#[test]
fn a_command_that_is_killed_at_every_call_gets_there() {
    with_gcp(&unbooted(), clouds::a_command_that_is_killed_at_every_call_gets_there);
}

#[test]
fn what_a_killed_command_leaves_is_destroyed() {
    with_gcp(&unbooted(), clouds::what_a_killed_command_leaves_is_destroyed);
}

#[test]
fn retries_make_no_duplicate_and_tags_are_enough_to_destroy() {
    with_gcp(&unbooted(), clouds::retries_make_no_duplicate_and_tags_are_enough_to_destroy);
}
