//! What is deleted, and above all what is not.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use rustix::process::Signal;

use crate::support::{Run, Scenario, Verdict, Webhook, app, config_map, deployment, eventually};

/// A scenario in which `keep` and `x` are deployed, and `x` has just left the working tree.
fn with_x_leaving() -> Scenario {
    let scenario = Scenario::new();
    scenario.write("keep.yaml", config_map("keep", "1"));
    scenario.write("x.yaml", config_map("x", "1"));
    scenario.deploy().ok();
    scenario.remove("x.yaml");
    scenario
}

#[test]
fn p6_an_empty_repository_prunes_only_when_allowed() {
    let scenario = with_x_leaving();
    scenario.remove("keep.yaml");
    scenario.deploy().says("allow_empty");
    assert!(scenario.exists("configmap/x") && scenario.exists("configmap/keep"));
    scenario.write("stowage.toml", "[prune]\nallow_empty = true");
    scenario.deploy().ok();
    assert!(!scenario.exists("configmap/x") && !scenario.exists("configmap/keep"));
}

#[test]
fn p18_an_object_made_before_a_failure_or_a_crash_is_pruned() {
    for crashes in [false, true] {
        let scenario = Scenario::new();
        let (reached, is_reached) = mpsc::channel();
        let (release, is_released) = mpsc::channel::<()>();
        let is_released = Mutex::new(is_released);
        Webhook::install(&scenario, move |request| {
            if request["name"] != "second" || request["dryRun"] == true {
                return Verdict::Allow;
            }
            reached.send(()).unwrap();
            let _ = is_released.lock().unwrap().recv();
            Verdict::Deny("not today".into())
        });
        scenario.write("first.yaml", config_map("first", "1"));
        scenario.write("second.yaml", deployment("second", "", "image: a"));
        scenario.commit();
        let mut reconciler = scenario.start(&["--once"]);
        eventually("the second object is being written", || is_reached.try_recv().is_ok());
        if crashes {
            reconciler.stop(Signal::KILL);
        }
        drop(release);
        if !crashes {
            reconciler.wait_for("At commit");
            assert!(reconciler.log().contains("1 failed"), "{}", reconciler.log());
        }
        assert!(scenario.exists("configmap/first"));

        scenario.remove("first.yaml");
        scenario.write("second.yaml", config_map("other", "1"));
        scenario.deploy().ok();
        assert!(!scenario.exists("configmap/first"), "crashes: {crashes}");
    }
}

#[test]
fn p19_a_refused_delete_is_tried_again() {
    let scenario = with_x_leaving();
    let refuses = Arc::new(AtomicBool::new(true));
    let still_refuses = Arc::clone(&refuses);
    Webhook::install(&scenario, move |_| {
        if still_refuses.load(Ordering::SeqCst) {
            Verdict::Deny("protected".into())
        } else {
            Verdict::Allow
        }
    });
    scenario.deploy().exits(1).says("protected");
    refuses.store(false, Ordering::SeqCst);
    scenario.once_with(&[]).ok();
    assert!(!scenario.exists("configmap/x"));
}

#[test]
fn p20_an_object_that_is_recreated_just_before_the_delete_survives() {
    let scenario = Arc::new(with_x_leaving());
    let old = scenario.uid("configmap/x");
    let other_hand = Arc::downgrade(&scenario);
    // The pass has read `x` and will delete it right after this write.
    Webhook::install(&scenario, move |request| {
        if let Some(scenario) =
            other_hand.upgrade().filter(|_| request["name"] == "keep" && request["dryRun"] == false)
        {
            scenario.kubectl(&["delete", "configmap/x"]).ok();
            scenario.create(&config_map("x", "theirs"));
        }
        Verdict::Allow
    });
    scenario.write("keep.yaml", config_map("keep", "2"));
    scenario.deploy().ok();
    assert_eq!(
        scenario.writes().iter().filter(|request| request.starts_with("\"delete\"")).count(),
        2,
        "theirs, and ours"
    );
    scenario.once_with(&[]).ok();
    assert_ne!(scenario.uid("configmap/x"), old);
}

#[test]
fn p21_what_holds_data_is_kept_and_reported_until_allowed() {
    let scenario = Scenario::new();
    scenario.write("keep.yaml", config_map("keep", "1"));
    scenario.write("inside.yaml", config_map("inside", "1").replace("$NS", "$NS-data"));
    scenario.write(
        "data.yaml",
        "{apiVersion: v1, kind: Namespace, metadata: {name: $NS-data}}\n---\n\
         {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim, namespace: $NS}, \
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}\n---\n\
         {apiVersion: v1, kind: PersistentVolume, metadata: {name: $NS}, \
          spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}}\n---\n\
         {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.$NS.example.com}, \
          spec: {group: $NS.example.com, scope: Cluster, names: {kind: Thing, plural: things}, \
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}",
    );
    scenario.deploy().ok();
    let name = &scenario.namespace;
    let objects = [
        format!("namespace/{name}-data"),
        "pvc/claim".into(),
        format!("pv/{name}"),
        format!("crd/things.{name}.example.com"),
    ];
    let present = || objects.each_ref().map(|object| scenario.exists(object));

    scenario.remove("data.yaml");
    assert_eq!(scenario.deploy().ok().json()["retained"].as_array().unwrap().len(), 4);
    assert_eq!(present(), [true; 4]);
    scenario.write("stowage.toml", "[prune]\nnamespaces = true\nvolumes = true\ncrds = true");
    scenario.deploy().ok().says("deleting it would delete ConfigMap");
    assert_eq!(present(), [true, false, false, false]);
    scenario.remove("inside.yaml");
    scenario.deploy().ok();
    assert_eq!(present(), [false; 4]);
}

#[test]
fn p22_moving_or_renaming_an_application_keeps_its_objects() {
    let scenario = Scenario::new();
    let component =
        "{name: web, type: webservice, properties: {image: a, ports: [{port: 80, expose: true}]}}";
    scenario.write("old/app.yaml", app("shop", &[component]));
    scenario.write("old/map.yaml", config_map("map", "1"));
    scenario.deploy().ok();
    let uids =
        || ["deployment/web", "service/web", "configmap/map"].map(|object| scenario.uid(object));
    let before = uids();
    scenario.git(&["mv", "old", "new"]);
    scenario.deploy().ok();
    scenario.write("new/app.yaml", app("store", &[component]));
    scenario.deploy().ok();
    assert_eq!(uids(), before);
    assert!(!scenario.writes().iter().any(|request| request.starts_with("\"delete\"")));
}

#[test]
fn a_rename_that_fails_does_not_cost_the_old_application() {
    let scenario = Scenario::new();
    scenario.write("app.yaml", app("shop", &["{name: web, type: worker, properties: {image: a}}"]));
    scenario.deploy().ok();
    scenario.write(
        "app.yaml",
        app("store", &["{name: site, type: worker, properties: {image: a, cpu: 900}}"]),
    );
    scenario.deploy().exits(1).says("`shop` may have been renamed to `store`");
    assert!(scenario.exists("deployment/web"));
    scenario.edit("app.yaml", "900", "1");
    scenario.deploy().ok();
    assert!(scenario.exists("deployment/site") && !scenario.exists("deployment/web"));
}

#[test]
fn p23_copied_labels_prove_nothing() {
    let scenario = Scenario::new();
    scenario.write("keep.yaml", config_map("keep", "1"));
    scenario.write("app.yaml", app("shop", &["{name: web, type: webservice, properties: {image: a, ports: [{port: 80, expose: true}]}}"]));
    scenario.deploy().ok();
    let labels = scenario.get("service/web")["metadata"]["labels"].take();
    let copy = |name| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}, namespace: $NS, labels: {labels}}}, spec: {{ports: [{{port: 1}}]}}}}"
        )
    };
    scenario.create(&copy("operators"));
    scenario.kubectl(&["delete", "service/web"]).ok();
    scenario.create(&copy("web"));
    scenario.remove("app.yaml");
    scenario.deploy().ok();
    assert!(
        scenario.exists("service/operators")
            && scenario.exists("service/web")
            && !scenario.exists("deployment/web")
    );
}

#[test]
fn after_a_change_of_path_nothing_is_pruned_until_confirmed() {
    let scenario = Scenario::new();
    scenario.write("a/a.yaml", config_map("a", "1"));
    scenario.write("b/b.yaml", config_map("b", "1"));
    scenario.commit();
    for path in ["a", "b", "a", "b"] {
        scenario.once_with(&["--path", path]).ok();
    }
    scenario.once_with(&["--path", "./b/"]).says("stowage confirm");
    assert!(!scenario.writes().iter().any(|request| request.starts_with("\"delete\"")));
    Run::of(&mut scenario.named(&["confirm"])).ok().says("Confirmed");
    scenario.git(&["tag", "--annotate", "--message", "Release", "v1"]);
    scenario.once_with(&["--path", "b", "--ref", "v1"]).ok();
    assert!(!scenario.exists("configmap/a") && scenario.exists("configmap/b"));
}

#[test]
fn an_inventory_of_a_later_format_stops_the_pass() {
    let scenario = with_x_leaving();
    let inventory = format!("configmap/inventory-{}", scenario.namespace);
    // Or it would keep the namespaces that other tests expect to go.
    scenario.kubectl(&["label", &inventory, "-n", "stowage-system", "stowage.dev/inventory-"]).ok();
    scenario
        .kubectl(&[
            "patch",
            &inventory,
            "-n",
            "stowage-system",
            "-p",
            r#"{"data": {"format": "3"}}"#,
        ])
        .ok();
    let writes = scenario.writes();
    scenario.deploy().exits(1).says("it has format `3`");
    assert_eq!(scenario.writes(), writes);
}

#[test]
fn a_slip_in_what_an_object_is_deletes_nothing() {
    let scenario = Scenario::new();
    let shop = app("shop", &["{name: web, type: worker, properties: {image: a}}"]);
    scenario.write("shop/app.yaml", &shop);
    scenario.write("shop/map.yaml", config_map("map", "1"));
    scenario.write("old/keep.yaml", config_map("keep", "1"));
    scenario.write("old/moved.yaml", config_map("moved", "1"));
    scenario.deploy().ok();
    for (right, wrong) in [
        ("core.oam.dev/v1beta1", "core.oam.dev"),
        ("oam.dev", "oam.io"),
        ("Application", "application"),
        ("core.oam.dev", "vela.example.com"),
    ] {
        scenario.write("shop/app.yaml", shop.replace(right, wrong));
        scenario.deploy().exits(1);
        assert!(scenario.exists("deployment/web"), "{wrong}");
    }
    scenario.write("shop/app.yaml", shop);
    scenario.remove("old/moved.yaml");
    for (right, wrong) in [("ConfigMap", "configmap"), ("$NS", "nowhere")] {
        scenario.write("shop/moved.yaml", config_map("moved", "1").replace(right, wrong));
        scenario.deploy().exits(1);
        assert!(scenario.exists("configmap/moved"), "{wrong}");
    }
}

#[test]
fn a_namespace_stays_while_another_name_has_objects_in_it() {
    let (landlord, tenant) = (Scenario::new(), Scenario::new());
    let shared = format!("{}-shared", landlord.namespace);
    landlord.write("keep.yaml", config_map("keep", "1"));
    landlord.write(
        "namespace.yaml",
        format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {shared}}}}}"),
    );
    landlord.write("stowage.toml", "[prune]\nnamespaces = true");
    landlord.deploy().ok();
    tenant.write("theirs.yaml", config_map("theirs", "1").replace("$NS", &shared));
    tenant.deploy().ok();
    landlord.remove("namespace.yaml");
    landlord.deploy().ok().says(&format!("deleting it would delete ConfigMap {shared}/theirs"));
    assert!(landlord.exists(&format!("namespace/{shared}")));
}

#[test]
fn one_run_with_a_mistyped_path_does_not_stop_pruning() {
    let scenario = with_x_leaving();
    scenario.once_with(&["--path", "missing"]).exits(1);
    scenario.deploy().ok();
    assert!(!scenario.exists("configmap/x"));
}

#[tokio::test]
async fn an_inventory_beyond_one_config_map_is_kept_in_parts() {
    use stowage::cluster::{Cluster, Connection, Inventory, InventoryEntry};
    use stowage::fleet::{AppName, ClusterName, GroupKind, ObjectKey};

    let scenario = Scenario::new();
    let (kubeconfig, namespace) =
        (Some(scenario.kubeconfig.clone()), Some(scenario.namespace.clone()));
    let connection = Connection { kubeconfig, namespace, ..Connection::default() };
    let cluster = Cluster::connect(&connection, "large".parse().unwrap()).await.unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut inventory = Inventory::default();
    for _ in 0..20_000 {
        let name: String = (0..120).map(|_| rng.lowercase()).collect();
        let entry = InventoryEntry::of(&AppName::new(&name[..20]));
        let key =
            ObjectKey { kind: GroupKind::new("", "Secret"), namespace: None, name: name.into() };
        inventory.objects.insert((ClusterName::local(), key), entry);
    }
    for (objects, maps) in [(20_000, 9), (14_000, 7), (10, 1)] {
        while inventory.objects.len() > objects {
            inventory.objects.pop_first();
        }
        cluster.save_inventory(&mut inventory).await.unwrap();
        assert!(cluster.load_inventory().await.unwrap() == inventory);
        assert_eq!(
            scenario
                .kubectl(&["get", "configmaps", "-o", "name"])
                .stdout
                .matches("inventory")
                .count(),
            maps
        );
    }
}
