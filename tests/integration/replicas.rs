//! Several reconcilers: replicas of one name, and shards of one repository.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Passage, Relay, Run, Scenario, config_map, deployment, eventually};

const SHORT_LEASE: &str = "--lease-duration=3s";

#[test]
fn a_leader_that_was_frozen_past_its_lease_writes_nothing_more() {
    let scenario = Scenario::new();
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.commit();
    let relay = Relay::start(&scenario, |_, _| None);
    let old = scenario.start(&[SHORT_LEASE, &relay.flag()]);
    old.wait_for("committed status");
    let mut new = scenario.start(&[SHORT_LEASE]);
    new.wait_for("standing by");
    scenario.once_with(&["--timeout", "1ms"]).exits(1).says("another replica leads");

    old.signal(Signal::STOP);
    scenario.write("a.yaml", config_map("b", "2"));
    scenario.commit();
    new.wait_for("committed status");
    relay.take_requests();
    old.signal(Signal::CONT);
    old.wait_for("no longer leads");
    let writes = relay
        .take_requests()
        .into_iter()
        .filter(|it| !it.starts_with("GET") && !it.contains("dryRun") && !it.contains("/leases"));
    assert_eq!(writes.collect::<Vec<_>>(), [""; 0]);
    assert!(scenario.exists("configmap/b") && !scenario.exists("configmap/a"));

    assert_eq!(new.stop(Signal::TERM), Some(0));
    scenario.write("a.yaml", config_map("b", "3"));
    scenario.commit();
    eventually("the first leads again", || scenario.value("b") == "3");

    let _third = scenario.start(&[SHORT_LEASE]);
    relay.gate.set(Passage::Closed);
    scenario.write("a.yaml", config_map("b", "4"));
    scenario.commit();
    eventually("one that is cut off is replaced", || scenario.value("b") == "4");
    eventually("it steps down", || old.log().matches("no longer leads").count() == 2);
}

#[test]
fn while_only_a_standby_answers_pods_are_admitted_unchanged() {
    let scenario = Scenario::new();
    scenario.write("web.yaml", deployment("web", "", "image: a"));
    let leader = scenario.steer_with(&["--lease-duration=1h"]);
    scenario.wait_until_healthy();
    let standby = scenario.steer_with(&["--lease-duration=1h"]);
    standby.wait_for("standing by");
    let configuration = format!("mutatingwebhookconfiguration/stowage-{}", scenario.namespace);
    let registered = scenario.get(&configuration);
    leader.signal(Signal::STOP);
    scenario.kubectl(&["scale", "deployment/web", "--replicas=2"]).ok();
    eventually("there is a second pod", || scenario.pods().len() == 2);
    assert!(scenario.pods().iter().all(|pod| pod["spec"]["affinity"].is_null()));
    assert_eq!(scenario.get(&configuration), registered);
    drop(leader);
    scenario.kubectl(&["delete", &configuration]).ok();
}

#[test]
fn shards_divide_the_applications_and_hand_them_over_without_deleting() {
    let scenario = Scenario::new();
    (0..24).for_each(|it| {
        scenario.write(&format!("app{it}/a.yaml"), config_map(&format!("m{it}"), "1"))
    });
    scenario.commit();
    let pass = |number: u32, of: u32| {
        let name = format!("{}-{number}", scenario.namespace);
        let flags =
            ["run", "--once", "--repo=.", "--name", &name, "--shard", &format!("{number}/{of}")];
        Run::of(scenario.cluster_command(crate::support::STOWAGE).args(flags))
    };
    let live = |field: &str| -> Vec<Value> {
        let maps = scenario
            .kubectl(&["get", "configmaps", "-l", "stowage.dev/owner", "-o", "json"])
            .json();
        maps["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.pointer(field).unwrap().clone())
            .collect()
    };
    let shares = || {
        let mut shares = BTreeMap::new();
        live("/metadata/labels/stowage.dev~1owner")
            .iter()
            .for_each(|it| *shares.entry(it.to_string()).or_insert(0) += 1);
        (shares.len(), shares.values().sum::<u32>())
    };
    for number in [1, 2] {
        pass(number, 2).ok();
    }
    assert_eq!(shares(), (2, 24));
    let uids = live("/metadata/uid");

    pass(3, 3).exits(1).says("belongs to the reconciler");
    for number in [1, 2, 3] {
        pass(number, 3).ok();
    }
    assert_eq!((shares(), live("/metadata/uid")), ((3, 24), uids));
    (0..6).for_each(|it| scenario.remove(&format!("app{it}")));
    scenario.commit();
    for number in [1, 2, 3] {
        pass(number, 3).ok();
    }
    assert_eq!(shares().1, 18);

    pass(3, 1).ok().says("waits for its new shard");
    pass(2, 1).ok();
    (6..12).for_each(|it| scenario.remove(&format!("app{it}")));
    scenario.commit();
    for number in [1, 2, 3] {
        pass(number, 1).ok();
    }
    assert_eq!(shares(), (1, 12));
    assert_eq!(
        scenario.get("configmaps")["items"].as_array().unwrap().len(),
        12 + 1,
        "and the CA's"
    );
}

#[test]
fn a_handover_restarts_no_pod_and_runs_no_job_again() {
    let scenario = Scenario::new();
    scenario.write("stowage.toml", "[apply]\nrestart_on_config_change = true\n");
    scenario.write("a.yaml", config_map("a", "1"));
    scenario
        .write("web.yaml", deployment("web", "", "image: a, envFrom: [{configMapRef: {name: a}}]"));
    let pod = "{spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}";
    scenario.write("job.yaml", format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: j, namespace: $NS}}, spec: {{ttlSecondsAfterFinished: 0, template: {pod}}}}}"));
    scenario.settle();
    eventually("the Job has gone", || !scenario.exists("job/j"));
    let before = scenario.get("deployment/web")["spec"].take();
    scenario.once_with(&["--shard=2/1"]).ok();
    let flags = [
        "run",
        "--once",
        "--repo=.",
        "--shard=1/1",
        "--name",
        &format!("{}-new", scenario.namespace),
    ];
    let run = Run::of(scenario.cluster_command(crate::support::STOWAGE).args(flags)).ok();
    assert!(!run.stderr.contains("created"), "{run}");
    assert_eq!(scenario.get("deployment/web")["spec"], before);
    assert_eq!(scenario.once_with(&["--shard=2/1"]).ok().json()["retained"], serde_json::json!([]));
}
