//! Two replicas, a real forge and a seeded run of pushes and faults. `STOWAGE_FAULT_ROUNDS` and
//! `STOWAGE_FAULT_SEED` change it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{
    Background, Forge, Gate, Passage, Relay, Run, Scenario, announce, config_map, deployment,
    eventually,
};

const APPLICATIONS: usize = 4;
/// More could add up to a deletion that waits for consent.
const MOST_UNSETTLED_ROUNDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    /// For longer than the Lease lasts, so that the other replica takes over meanwhile.
    Freeze,
    ApiOutage,
    GitOutage,
    ForcePush,
}

/// Goes off at a request of either replica, before or after the server has carried it out.
#[derive(Default)]
struct Trap {
    fault: Option<Fault>,
    requests_left: usize,
    is_after: bool,
    processes: [Option<Pid>; 2],
    sprung_by: Option<usize>,
    /// While it is set, every request is refused.
    refused: Option<usize>,
}

struct Trial<'a> {
    scenario: &'a Scenario,
    rng: Rng,
    trap: Arc<Mutex<Trap>>,
    relays: [Relay; 2],
    git: Gate,
    url: String,
    replicas: [Option<Background>; 2],
    /// By `kind/name`, the application and the value. No name is used twice.
    wanted: BTreeMap<String, (usize, usize)>,
    uids: BTreeMap<String, Value>,
    serial: usize,
}

#[test]
fn it_converges_deletes_nothing_that_is_in_git_and_leaks_nothing() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let (rounds, seed) = (setting("STOWAGE_FAULT_ROUNDS", 15), setting("STOWAGE_FAULT_SEED", 1));
    let scenario = Scenario::new();
    let (mut trial, mut struck) = (Trial::new(&scenario, seed), BTreeMap::<Fault, u32>::new());
    let mut faults = [
        Fault::Kill,
        Fault::Kill,
        Fault::Freeze,
        Fault::ApiOutage,
        Fault::GitOutage,
        Fault::ForcePush,
    ];
    let mut unsettled = 0;
    for round in 0..rounds as usize {
        if round % faults.len() == 0 {
            trial.rng.shuffle(&mut faults);
        }
        let fault = faults[round % faults.len()];
        trial.strike(fault);
        *struck.entry(fault).or_default() += 1;
        unsettled += 1;
        if unsettled == MOST_UNSETTLED_ROUNDS || trial.rng.u8(..3) == 0 {
            trial.converge();
            unsettled = 0;
        }
    }
    trial.converge();
    let deletes = scenario.writes().iter().filter(|it| it.starts_with("\"delete\"")).count();
    assert!(deletes > 0);
    announce(&format!(
        "{rounds} rounds of seed {seed}: {struck:?}; {} objects, {deletes} deletes",
        trial.uids.len()
    ));
}

impl<'a> Trial<'a> {
    fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let (forge, trap) = (Forge::get(), Arc::<Mutex<Trap>>::default());
        let git = Gate::to(forge.https_port);
        let url = forge.with_login(&forge.host(scenario), Forge::PASSWORD);
        let relays = [0, 1].map(|index| {
            let trap = Arc::clone(&trap);
            Relay::start(scenario, move |line, pass_on| Trap::meet(&trap, index, line, pass_on))
        });
        let url = url.replace(&forge.https_port.to_string(), &git.address.port().to_string());
        let (replicas, wanted, uids) = Default::default();
        let mut trial = Self {
            scenario,
            rng: Rng::with_seed(seed),
            trap,
            relays,
            git,
            url,
            replicas,
            wanted,
            uids,
            serial: 0,
        };
        (0..6).for_each(|_| trial.add());
        trial.push();
        for index in [0, 1] {
            trial.start(index);
        }
        trial.converge();
        trial
    }

    fn start(&mut self, index: usize) {
        let flags = [
            "run",
            "--repo",
            &self.url,
            "--interval=300ms",
            "--lease-duration=3s",
            &self.relays[index].flag(),
        ];
        let mut command = self.scenario.named(&flags);
        command
            .env("SSL_CERT_FILE", Forge::get().certificate())
            .env("TMPDIR", self.scenario.home());
        let replica = Background::start(self.scenario, &mut command);
        eventually("the replica is up", || {
            ["standing by", "starting"].iter().any(|it| replica.log().contains(it))
        });
        self.trap.lock().unwrap().processes[index] = Pid::from_raw(replica.id() as i32);
        self.replicas[index] = Some(replica);
    }

    fn add(&mut self) {
        self.serial += 1;
        let kind = if self.rng.bool() { "ConfigMap" } else { "Deployment" };
        self.wanted.insert(
            format!("{kind}/o{}", self.serial),
            (self.rng.usize(..APPLICATIONS), self.serial),
        );
    }

    /// Adds an object, changes one, moves one to another application, and removes one.
    fn push(&mut self) {
        self.add();
        let [changed, moved, removed] =
            [(); 3].map(|()| self.rng.choice(self.wanted.keys()).unwrap().clone());
        self.wanted.get_mut(&changed).unwrap().1 = self.serial;
        self.wanted.get_mut(&moved).unwrap().0 = self.rng.usize(..APPLICATIONS);
        self.check_deletes();
        self.wanted.remove(&removed);
        Run::of(self.scenario.command("rm").args(["-rf", "apps"])).ok();
        for (key, (application, value)) in &self.wanted {
            let (kind, name) = key.split_once('/').unwrap();
            let text = match kind {
                "ConfigMap" => config_map(name, &value.to_string()),
                _ => deployment(name, "replicas: 0,", &format!("image: '{value}'")),
            };
            self.scenario.write(&format!("apps/{application}/{name}.yaml"), text);
        }
        self.scenario.push();
    }

    fn strike(&mut self, fault: Fault) {
        let trap = Arc::clone(&self.trap);
        match fault {
            Fault::ForcePush => {
                self.scenario.git(&[
                    "checkout",
                    "--quiet",
                    "--orphan",
                    &format!("fresh-{}", self.serial),
                ]);
                return self.push();
            }
            Fault::GitOutage => {
                let failures = |trial: &Self| trial.logs().matches("cannot fetch").count();
                let before = failures(self);
                self.push();
                self.git.set(Passage::Closed);
                self.push();
                eventually("a fetch fails", || failures(self) > before);
                return self.git.set(Passage::Open);
            }
            _ => {}
        }
        let (requests_left, is_after) = (self.rng.usize(..10), self.rng.bool());
        let processes = trap.lock().unwrap().processes;
        *trap.lock().unwrap() =
            Trap { fault: Some(fault), requests_left, is_after, processes, ..Trap::default() };
        let has_sprung = || trap.lock().unwrap().sprung_by.is_some();
        while !has_sprung() {
            self.push();
            eventually("the trap goes off, or the push is through", || {
                has_sprung() || self.agrees()
            });
        }
        let index = trap.lock().unwrap().sprung_by.unwrap();
        match fault {
            Fault::Kill => {
                self.replicas[index] = None;
                self.push();
                self.start(index);
            }
            Fault::Freeze => {
                self.push();
                self.converge();
                self.replicas[index].as_ref().unwrap().signal(Signal::CONT);
            }
            _ => {
                self.relays.iter().for_each(|it| {
                    [Passage::Closed, Passage::Open]
                        .into_iter()
                        .for_each(|passage| it.gate.set(passage))
                });
                self.push();
                let enough = Some(self.rng.usize(1..20));
                eventually("requests fail", || trap.lock().unwrap().refused >= enough);
                trap.lock().unwrap().refused = None;
            }
        }
    }

    fn logs(&self) -> String {
        self.replicas.iter().flatten().map(Background::log).collect()
    }

    fn converge(&mut self) {
        eventually("the cluster and the status branch agree with Git", || self.agrees());
        self.check_deletes();
        assert!(!self.replicas.iter_mut().flatten().any(Background::has_ended));
    }

    fn agrees(&mut self) -> bool {
        let wanted: BTreeMap<String, String> =
            self.wanted.iter().map(|(key, it)| (key.clone(), it.1.to_string())).collect();
        let revision = self.scenario.git(&["rev-parse", "HEAD"]);
        let status = format!("origin/{}:status.json", self.scenario.status_branch());
        let listed = self.scenario.get("configmaps,deployments");
        let own = listed["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["metadata"]["name"] != "kube-root-ca.crt");
        let live = own.map(|it| {
            let key = format!(
                "{}/{}",
                it["kind"].as_str().unwrap(),
                it["metadata"]["name"].as_str().unwrap()
            );
            let uid = self.uids.entry(key.clone()).or_insert(it["metadata"]["uid"].clone());
            assert!(
                *uid == it["metadata"]["uid"] || !wanted.contains_key(&key),
                "{key} was made anew"
            );
            let value = it["data"]["value"]
                .as_str()
                .or(it["spec"]["template"]["spec"]["containers"][0]["image"].as_str());
            (key, value.unwrap().to_owned())
        });
        live.collect::<BTreeMap<_, _>>() == wanted && {
            self.scenario.git(&["fetch", "--quiet", "origin"]);
            let status = Run::of(self.scenario.command("git").args(["show", &status])).stdout;
            serde_json::from_str::<Value>(&status).is_ok_and(|it| it["revision"] == revision)
        }
    }

    /// By the API server's audit log, which misses none.
    fn check_deletes(&self) {
        let writes = self.scenario.writes();
        let deleted = writes
            .iter()
            .filter(|it| it.starts_with("\"delete\""))
            .filter_map(|it| it.rsplit('/').next()?.split(['?', '"']).next());
        let deleted: BTreeSet<&str> = deleted.collect();
        assert_eq!(
            self.wanted.keys().find(|it| deleted.contains(it.split_once('/').unwrap().1)),
            None
        );
    }
}

impl Trap {
    fn meet(
        trap: &Mutex<Self>,
        index: usize,
        line: &str,
        pass_on: &dyn Fn() -> Vec<u8>,
    ) -> Option<Vec<u8>> {
        let mut this = trap.lock().unwrap();
        if let Some(refused) = &mut this.refused {
            *refused += 1;
            return Some(if refused.is_multiple_of(2) {
                Relay::answer("503 Service Unavailable", "")
            } else {
                Vec::new()
            });
        }
        let fault = this.fault.filter(|_| !line.starts_with("GET") && !line.contains("/leases"))?;
        if this.requests_left > 0 {
            this.requests_left -= 1;
            return None;
        }
        let answer = this.is_after.then(pass_on);
        (this.fault, this.sprung_by) = (None, Some(index));
        let signal = |signal| kill_process(this.processes[index].unwrap(), signal).unwrap();
        match fault {
            Fault::Kill => signal(Signal::KILL),
            Fault::Freeze => {
                signal(Signal::STOP);
                return answer;
            }
            _ => this.refused = Some(0),
        }
        Some(Vec::new())
    }
}
