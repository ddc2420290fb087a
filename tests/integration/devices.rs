//! Devices, from their file to a node and back, over a real SSH server.

use itertools::Itertools;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fleet::{self, node, worker};
use crate::support::{
    Background, Repo, Run, Scenario, Sshd, app, eventually, free_address, request,
};

/// It does a kubelet's part.
const JOIN: &str = r#"
cat >/dev/null
printf '%s\n' "$STOWAGE_OWNER" "$STOWAGE_RESERVED_CPU" >"$HOME/joined-$STOWAGE_NODE_NAME"
test ! -e "$HOME/broken"
while [ -e "$HOME/slow" ]; do sleep 0.1; done
KUBECTL patch node "$STOWAGE_NODE_NAME" --subresource=status --patch '{"status": {"allocatable": {"cpu": "500m", "memory": "256Mi", "pods": "10"},
  "capacity": {"cpu": "1", "memory": "1Gi", "pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]}}'
"#;
const LEAVE: &str = r#"test ! -e "$HOME/stuck"; rm -f "$HOME/joined-$STOWAGE_NODE_NAME"; echo >>"$HOME/left-$STOWAGE_NODE_NAME""#;

struct Site {
    sshd: Sshd,
    scenario: Scenario,
}

impl Site {
    fn new(settings: &str) -> Self {
        let scenario = Scenario::alone(fleet::repo(
            &[("stowage.toml", settings)],
            &[vec![node("cloud", 4, "1")]],
        ));
        let sshd = Sshd::start(&scenario);
        let kubectl =
            Run::of(scenario.command("sh").args(["-c", "command -v kubectl"])).ok().stdout;
        scenario.write(
            "../join.sh",
            JOIN.replace(
                "KUBECTL",
                &format!("{} --kubeconfig {}", kubectl.trim(), scenario.kubeconfig.display()),
            ),
        );
        scenario.write("../leave.sh", LEAVE);
        scenario.kubectl(&["create", "namespace", "stowage-system"]).ok();
        let site = Self { sshd, scenario };
        site.give_credentials();
        site
    }

    fn give_credentials(&self) {
        let key = format!("--from-file=ssh-privatekey={}", self.sshd.login_key);
        self.scenario
            .kubectl(&[
                "-n",
                "stowage-system",
                "create",
                "secret",
                "generic",
                "login",
                &key,
                "--from-literal=username=device",
            ])
            .ok();
    }

    fn add(&self, name: &str, flags: &[&str]) {
        let (address, file) = (self.sshd.address.to_string(), format!("devices/{name}.yaml"));
        let usual = [
            ("--owner", "team"),
            ("--cpu", "1"),
            ("--memory", "1Gi"),
            ("--address", &address),
            ("--host-key", &self.sshd.host_key),
        ];
        let usual =
            usual.into_iter().filter(|(flag, _)| !flags.contains(flag)).flat_map(<[&str; 2]>::from);
        self.scenario
            .stowage(&[&["device", "add", name], flags, &usual.collect::<Vec<_>>()].concat())
            .ok();
        self.scenario.write(&file, self.scenario.read(&file) + "  credentials: login\n");
    }

    fn start(&self, flags: &[&str]) -> Background {
        self.scenario.commit();
        let own = [
            "--device-range=127.0.0.1/32",
            "--join-command=../join.sh",
            "--leave-command=../leave.sh",
        ];
        self.scenario.start(&[&own, flags].concat())
    }

    #[track_caller]
    fn wait_for(&self, name: &str, state: &str, reason: &str) {
        eventually(&format!("{name} is {state}: {reason}"), || {
            let all: Value =
                serde_json::from_str(&self.scenario.stowage(&["device", "-ojson"]).stdout)
                    .unwrap_or_default();
            let mut all = all["devices"].as_array().into_iter().flatten();
            all.any(|it| {
                it["name"] == name
                    && it["state"] == state
                    && it["reason"].as_str().unwrap_or_default().contains(reason)
            })
        });
    }

    fn is_joined(&self, name: &str) -> [bool; 2] {
        [
            self.scenario.home().join(format!("joined-{name}")).exists(),
            self.scenario.exists(&format!("node/{name}")),
        ]
    }
}

fn another_day() -> String {
    (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72)).strftime("%a").to_string()
}

fn at_the_edge(name: &str) -> String {
    let term =
        "{weight: 100, preference: {matchExpressions: [{key: stowage.dev/tier, values: [edge]}]}}";
    let affinity = format!(
        "traits: [{{type: affinity, properties: {{nodeAffinity: {{preferred: [{term}]}}, tolerations: [{{key: other, operator: Exists}}]}}}}, "
    );
    app(name, &[&worker(name, 1, "100m", "").replace("traits: [", &affinity)])
}

#[test]
fn a_device_goes_from_its_merge_to_ready_and_its_pods_move_before_it_is_gone() {
    let (site, address) = (Site::new(""), free_address().to_string());
    let (scenario, owner) = (&site.scenario, "a'; touch \"$HOME/ran\" #<b>$(touch ran)");
    site.add(
        "gate",
        &[
            "--owner", owner, "--share", "50%", "--for", "own", "--price", "0.01", "--region",
            "north",
        ],
    );
    scenario.write("../slow", "");
    let mut reconciler = site.start(&[]);
    eventually("the join command runs", || site.is_joined("gate") == [true; 2]);
    reconciler.stop(Signal::KILL);
    scenario.remove("../slow");
    scenario.kubectl(&["-n", "stowage-system", "delete", "secret/login"]).ok();
    let _reconciler = site.start(&["--listen", &address, "--lease-duration=3s"]);
    site.wait_for("gate", "onboarding", "there is no Secret stowage-system/login");
    site.give_credentials();
    site.wait_for("gate", "ready", "");
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(scenario.read("../joined-gate"), format!("{owner}\n{}m\n", cores * 1000 - 500));
    assert_eq!(
        (scenario.read("../left-gate").len(), scenario.home().join("ran").exists()),
        (1, false)
    );
    assert!(
        request(&format!("http://{address}/"), &[])
            .body
            .contains("#&lt;b&gt;$(touch ran)</td><td>ready")
    );

    eventually("it is open", || {
        scenario.get("node/gate")["spec"]["taints"].as_array().unwrap().len() == 1
    });
    ["own", "other"].iter().for_each(|it| scenario.write(&format!("{it}.yaml"), at_the_edge(it)));
    scenario.commit();
    scenario.wait_until_healthy();
    assert_eq!(scenario.occupancy(), json!({"gate": 1, "cloud": 1}));
    assert_eq!(
        scenario.get("node/gate")["metadata"]["labels"]["topology.kubernetes.io/region"],
        "north"
    );

    scenario.write("devices/gate.yaml", scenario.read("devices/gate.yaml") + "broken: [");
    let commit = scenario.commit();
    eventually("it is read", || scenario.status()["revision"] == commit);
    site.wait_for("gate", "ready", "");
    scenario.remove("devices");
    scenario.commit();
    site.wait_for("gate", "gone", "");
    assert_eq!((site.is_joined("gate"), scenario.occupancy()), ([false; 2], json!({"cloud": 2})));
    let trail = scenario.git(&["log", "--reverse", "--format=%b", "stowage/status"]);
    let states: Vec<&str> = trail
        .lines()
        .filter_map(|it| it.strip_prefix("device gate is ")?.split(':').next())
        .collect();
    assert_eq!(states, ["probed", "onboarding", "ready", "withdrawing", "gone"], "{trail}");
}

#[test]
fn a_device_that_overstates_has_another_key_or_is_not_allowed_is_not_joined() {
    let site = Site::new("");
    let scenario = &site.scenario;
    site.add("stranger", &["--host-key", &scenario.ssh_key("other").1]);
    site.add("outside", &["--address", &format!("127.0.0.2:{}", site.sshd.address.port())]);
    let _reconciler = site.start(&[]);
    site.wait_for("stranger", "refused", "its host key is not the one in its file");
    site.wait_for("outside", "requested", "in no --device-range");
    assert_eq!(site.sshd.logins(), 0);

    site.add("boaster", &["--memory", "4Ti"]);
    site.add("cloud", &[]);
    site.add("foreign", &["--owner", "nobody"]);
    site.add("greedy", &["--share", "10%"]);
    scenario.write("policies/owners.ncl", r#"{deny_device = fun {device, ..} => if device.owner == "team" && device.measured.cpu >= 1 then [] else ["no such owner"]}"#);
    scenario.commit();
    site.wait_for("boaster", "refused", "it claims 4096Gi for memory, and has");
    site.wait_for("cloud", "refused", "a node of this name already");
    site.wait_for("foreign", "refused", "no such owner");
    site.wait_for("greedy", "refused", "more cpu than its share of 100m");
    assert_eq!(["boaster", "foreign", "greedy"].map(|it| site.is_joined(it)), [[false; 2]; 3]);

    scenario.write("../broken", "");
    scenario.remove("policies");
    scenario.remove("devices/cloud.yaml");
    scenario.commit();
    site.wait_for("foreign", "refused", "the join command ended with 1");
    site.wait_for("cloud", "gone", "");
    assert_eq!((site.is_joined("foreign"), scenario.exists("node/cloud")), ([false; 2], true));
    scenario.remove("../broken");
    scenario.control(&["device", "retry", "foreign"]).ok();
    site.wait_for("foreign", "ready", "");
    scenario.write("policies/none.ncl", r#"{deny_device = fun _ => ["no more devices"]}"#);
    scenario.commit();
    site.wait_for("foreign", "ready", "it would be refused now: no more devices");
}

#[test]
fn a_device_is_emptied_outside_its_hours_and_leaves_when_it_stays_unreachable() {
    let site = Site::new("[placement]\nfailover_after = '2s'");
    let scenario = &site.scenario;
    site.add("gate", &["--hours", "Mon-Sun"]);
    let _reconciler = site.start(&[]);
    let is_open = || scenario.get("node/gate")["spec"]["taints"].is_null();
    let fill = |name: &str| {
        site.wait_for("gate", "ready", "");
        eventually("it is open", is_open);
        scenario.write("a.yaml", at_the_edge(name));
        scenario.commit();
        eventually("the pod is there", || scenario.occupancy() == json!({"gate": 1}));
    };
    fill("first");
    let other_day = another_day();
    scenario.edit("devices/gate.yaml", "Mon-Sun", &other_day);
    scenario.commit();
    site.wait_for("gate", "ready", "outside its hours");
    eventually("the pod has gone", || scenario.occupancy() == json!({"cloud": 1}));

    scenario.edit("devices/gate.yaml", &other_day, "Mon-Sun");
    scenario.commit();
    fill("second");
    let down = r#"{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}"#;
    scenario.kubectl(&["patch", "node/gate", "--subresource=status", "--patch", down]).ok();
    site.wait_for("gate", "gone", "");
    assert_eq!((site.is_joined("gate"), scenario.occupancy()), ([false; 2], json!({"cloud": 1})));
}

#[test]
fn a_device_waits_for_a_pod_without_room_and_keeps_its_terms_until_it_has_left() {
    let site = Site::new("[placement]\nfailover_after = '0s'");
    let scenario = &site.scenario;
    site.add("gate", &["--hours", "Mon-Sun"]);
    let _reconciler = site.start(&[]);
    site.wait_for("gate", "ready", "");
    scenario.create(
        "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, \
         spec: {nodeSelector: {stowage.dev/tier: edge}, containers: [{name: db, image: db}]}}}}",
    );
    eventually("the pod is there", || scenario.occupancy() == json!({"gate": 1}));
    let uid = scenario.get("pod/db-0")["metadata"]["uid"].clone();
    let change = |old: &str, new: &str| {
        scenario.edit("devices/gate.yaml", old, new);
        scenario.commit();
    };
    change("1Gi", "2Gi");
    site.wait_for("gate", "withdrawing", "the pod db-0 has room on no other node");
    change("2Gi", "1Gi");
    site.wait_for("gate", "ready", "");
    assert_eq!(scenario.get("pod/db-0")["metadata"]["uid"], uid);

    change("1Gi", "2Gi");
    site.wait_for("gate", "withdrawing", "has room on no other node");
    change("Mon-Sun", &another_day());
    site.wait_for("gate", "ready", "outside its hours");
    scenario.write("../stuck", "");
    scenario.remove("devices");
    scenario.commit();
    site.wait_for("gate", "gone", "it is not cleaned up");
    scenario.remove("../stuck");
    scenario.control(&["device", "retry", "gate"]).ok();
    eventually("it is cleaned up", || site.is_joined("gate") == [false; 2]);
}

#[test]
fn a_node_that_registers_anew_gets_its_terms_back_and_is_held_to_its_share() {
    let site = Site::new("");
    let scenario = &site.scenario;
    site.add("gate", &["--for", "own", "--share", "50%"]);
    let _reconciler = site.start(&[]);
    site.wait_for("gate", "ready", "");
    let status = scenario.get("node/gate")["status"].clone();
    scenario.kubectl(&["delete", "node/gate"]).ok();
    scenario.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gate"}, "status": status}).to_string());
    eventually("it is reserved", || {
        scenario.get("node/gate")["spec"]["taints"].to_string().contains("stowage.dev/reserved")
    });
    let whole = r#"{"status": {"allocatable": {"cpu": "1"}}}"#;
    scenario.kubectl(&["patch", "node/gate", "--subresource=status", "--patch", whole]).ok();
    site.wait_for("gate", "refused", "more cpu than its share");
    assert_eq!(site.is_joined("gate"), [false; 2]);
    scenario.control(&["suspend"]).ok();
}

#[test]
fn a_device_with_a_new_host_key_is_cleaned_up_before_it_joins_again() {
    let mut site = Site::new("[placement]\nfailover_after = '0s'");
    site.add("gate", &[]);
    let _reconciler = site.start(&[]);
    site.wait_for("gate", "ready", "");
    site.sshd.rotate(&site.scenario);
    site.scenario.remove("devices");
    site.add("gate", &[]);
    site.scenario.commit();
    eventually("the leave command runs", || site.scenario.home().join("left-gate").exists());
    site.wait_for("gate", "ready", "");
    eventually("the trail tells why", || {
        let trail = site.scenario.git(&["log", "--format=%b", "stowage/status"]);
        trail.contains("it is not cleaned up, as its host key is not the one in its file")
    });
    assert_eq!((site.is_joined("gate"), site.scenario.read("../left-gate").len()), ([true; 2], 1));
}

/// The spec of a pod that tolerates every taint, and would rather be on a device.
fn pushy(more: &str) -> String {
    let edge = "{weight: 100, preference: {matchExpressions: [{key: stowage.dev/tier, operator: In, values: [edge]}]}}";
    format!(
        "{{{more} tolerations: [{{operator: Exists}}], containers: [{{name: a, image: a}}], \
         affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{edge}]}}}}}}"
    )
}

fn pushy_workload(kind: &str, name: &str, more: &str) -> String {
    format!(
        "{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}}}, spec: {{selector: {{matchLabels: {{app: {name}}}}}, \
         template: {{metadata: {{labels: {{app: {name}}}}}, spec: {}}}}}}}",
        pushy(more)
    )
}

#[test]
fn the_terms_hold_against_pods_that_tolerate_everything_even_without_the_reconciler() {
    let site = Site::new("");
    let scenario = &site.scenario;
    let nodes = |name: &str| {
        let own = scenario.pods().into_iter().filter(|it| it["metadata"]["labels"]["app"] == name);
        own.map(|it| it["spec"]["nodeName"].as_str().unwrap_or_default().to_owned())
            .sorted()
            .join(" ")
    };
    let guards = || {
        scenario
            .kubectl(&["get", "pods,validatingadmissionpolicies", "-A", "-oname"])
            .stdout
            .matches("guard-gate")
            .count()
    };
    let may_name_the_node = || {
        scenario.write(
            "../pod.yaml",
            format!(
                "{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {}}}",
                pushy("nodeName: gate,")
            ),
        );
        let run = scenario.kubectl(&["create", "--dry-run=server", "-f", "../pod.yaml"]);
        assert!(run.code == 0 || run.stderr.contains("the terms of the device gate"), "{run}");
        run.code == 0
    };
    scenario
        .kubectl(&[
            "create",
            "quota",
            "all",
            "--hard=requests.cpu=1,limits.memory=1Gi",
            "-n",
            "stowage-system",
        ])
        .ok();
    site.add("gate", &["--for", "own", "--hours", "Mon-Sun"]);
    let mut reconciler = site.start(&["--lease-duration=3s"]);
    site.wait_for("gate", "ready", "");
    eventually("it is open", || {
        scenario.get("node/gate")["spec"]["taints"].as_array().unwrap().len() == 1 && guards() == 2
    });
    scenario.write("own/a.yaml", pushy_workload("Deployment", "own", ""));
    scenario.commit();
    eventually("its user is there", || nodes("own") == "gate");

    reconciler.stop(Signal::KILL);
    scenario.create(&pushy_workload(
        "Deployment",
        "stranger",
        "priorityClassName: system-node-critical,",
    ));
    scenario.create(&pushy_workload("DaemonSet", "network", ""));
    eventually("both are placed", || {
        !nodes("stranger").is_empty() && nodes("network") == "cloud gate"
    });
    assert_eq!((nodes("stranger"), may_name_the_node()), ("cloud".into(), false));

    scenario
        .kubectl(&[
            "run",
            "helper",
            "--image=a",
            "-n",
            "kube-system",
            r#"--overrides={"spec": {"nodeName": "gate"}}"#,
        ])
        .ok();
    scenario.kubectl(&["delete", "validatingadmissionpolicybindings", "--all"]).ok();
    eventually("the policy is off", may_name_the_node);

    let _reconciler = site.start(&[]);
    eventually("it is back", || !may_name_the_node());
    scenario.git(&["commit", "--allow-empty", "-m", "Nothing"]);
    scenario.wait_until_healthy();
    scenario.edit("devices/gate.yaml", "Mon-Sun", &another_day());
    scenario.commit();
    eventually("its user has gone", || nodes("own") == "cloud");
    scenario.write(
        "own/b.yaml",
        pushy_workload("Deployment", "bound", "nodeSelector: {stowage.dev/tier: edge},"),
    );
    scenario.commit();
    eventually("nothing is planned there", || {
        scenario.status()["applications"][0]["state"] == "unplaced"
    });

    scenario.create("{apiVersion: v1, kind: Pod, metadata: {name: early, labels: {app: early}}, spec: {nodeSelector: {stowage.dev/tier: edge}, containers: [{name: a, image: a}]}}");
    scenario.kubectl(&["delete", "pod/helper", "-n", "kube-system"]).ok();
    scenario.control(&["suspend"]).ok();
    scenario.kubectl(&["delete", "pods", "--all", "-n", "stowage-system"]).ok();
    scenario.git(&["commit", "--allow-empty", "-m", "Nothing"]);
    eventually("the guard is back", || guards() == 2);
    scenario.control(&["resume"]).ok();
    scenario.remove("devices");
    site.add("gate", &[]);
    scenario.commit();
    eventually("all may come", || guards() == 0 && may_name_the_node() && nodes("bound") == "gate");
    eventually("what has waited is placed", || nodes("early") == "gate");
    assert_eq!(nodes("network"), "cloud gate");
}

#[test]
fn a_change_of_terms_restarts_no_pod_of_an_application_that_they_name() {
    let site = Site::new("");
    let scenario = &site.scenario;
    let job = |name: &str| {
        let spec = "{restartPolicy: Never, containers: [{name: a, image: a}]}";
        scenario.write(&format!("own/{name}.yaml"), format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}, annotations: {{stowage.dev/recreate: 'true'}}}}, spec: {{template: {{spec: {spec}}}}}}}"));
    };
    let pass = |job: &str| {
        scenario.get(job)["spec"]["template"]["metadata"]["labels"]["stowage.dev/pass"].clone()
    };
    job("before");
    let _reconciler = site.start(&[]);
    scenario.wait_until_healthy();
    site.add("gate", &["--for", "own", "--for", "other"]);
    site.add("theirs", &["--for", "other"]);
    scenario.commit();
    let is_open = |name: &str| {
        scenario.get(name)["spec"]["taints"]
            == json!([{"key": "stowage.dev/reserved", "effect": "NoSchedule"}])
    };
    eventually("both are open", || is_open("node/gate") && is_open("node/theirs"));
    job("after");
    let marked = pushy_workload("StatefulSet", "db", "").replace(
        "labels: {app: db}}, spec",
        "labels: {app: db, stowage.dev/do-not-move: ''}}, spec",
    );
    scenario.write("own/db.yaml", marked);
    scenario.commit();
    scenario.wait_until_healthy();
    assert_eq!((pass("job/before"), pass("job/after")), (Value::Null, json!("own")));
    scenario.edit("own/before.yaml", "image: a", "image: b");
    scenario.commit();
    eventually("a Job that is made anew has it", || pass("job/before") == "own");
    let first = scenario.uid("pod/db-0");
    let is_untouched = || {
        let commit = scenario.commit();
        eventually("it is applied", || {
            let all = scenario.status()["applications"].as_array().cloned().unwrap_or_default();
            all.iter().any(|it| it["name"] == "own" && it["revision"] == commit)
        });
        let live = scenario.get("statefulset/db");
        assert_eq!(
            (&live["metadata"]["generation"], scenario.uid("pod/db-0")),
            (&json!(1), first.clone())
        );
        assert_eq!(scenario.get("pod/db-0")["spec"]["nodeName"], "gate");
    };

    scenario.edit("devices/gate.yaml", "other", "third");
    is_untouched();
    eventually("the node follows", || {
        let labels = scenario.get("node/gate")["metadata"]["labels"].to_string();
        labels.contains("reserved.stowage.dev/third") && !labels.contains("other")
    });
    scenario.edit("devices/gate.yaml", "owner:", "onwer:");
    is_untouched();
    scenario.remove("devices");
    is_untouched();
    site.wait_for("gate", "withdrawing", "the pod db-0 cannot be moved");

    site.add("again", &["--for", "own"]);
    scenario.edit("own/db.yaml", "image: a", "image: a, resources: {requests: {cpu: 99}}");
    scenario.commit();
    eventually("it is held", || scenario.status().to_string().contains(r#""state":"unplaced""#));
    assert_eq!(scenario.get("statefulset/db")["metadata"]["generation"], 1);
}

#[test]
fn mistakes_in_a_device_are_named_and_nothing_is_written() {
    let repo = Repo::new();
    let key = repo.ssh_key("host").1;
    let add = |name: &str, more: &[&str]| {
        let usual = [
            "device",
            "add",
            name,
            "--address=10.0.0.5",
            "--owner=team",
            "--cpu=4",
            "--host-key",
            &key,
        ];
        repo.stowage(&[&usual, more].concat())
    };
    add("a", &["--memory=8"]).exits(1).says("memory needs its unit");
    add("../a", &["--memory=8Gi"]).exits(1).says("cannot be the name of a node");
    add("a", &["--memory=8Gi", "--hours=evenings"]).exits(1).says("is not written like");
    add("a", &["--memory=8Gi", "--hours=Monkey"]).exits(1).says("is not written like");
    add("a", &["--memory=8Gi", "--share=0.5"]).exits(1).says("such as 50%");
    add("a", &["--memory=8Gi", "--share=50%", "--hours=Tues-Saturday", "--for=shpo"]).ok();
    repo.write("shop.yaml", at_the_edge("shop"));
    repo.stowage(&["check"]).ok().says("did you mean `shop`?");
    repo.edit("devices/a.yaml", "share:", "percent:");
    repo.stowage(&["check"]).exits(1).says("devices/a.yaml:").says("percent");
}
