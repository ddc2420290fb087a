//! The search, held against the checker and against brute force on generated fleets.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::check::{Occupancy, Scheduler};
use super::*;
use crate::fleet::{Admission, ClusterName, Fleet, Object, PriceTable, Replicas, Snapshot};
use crate::render::{Revision, Scopes};
use crate::repo::{PlacementSettings, Tree};

/// Rules below this number bear on the node alone, and those from `ORDERED` on depend on which pod came first.
const BETWEEN_PODS: usize = 10;
const ORDERED: usize = 14;
const RULES: usize = 18;

fn node(index: usize, (cpu, price, zone, flaw): (u32, u32, u32, u32)) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": format!("n{index}"), "labels": {"zone": zone.to_string(), "kubernetes.io/hostname": format!("n{index}")}, "annotations": {"stowage.dev/hourly-price": price.to_string()}},
        "spec": {"unschedulable": flaw == 0, "taints": if flaw == 1 { json!([{"key": "special", "effect": "NoSchedule"}]) } else { json!([]) }},
        "status": {"allocatable": {"cpu": cpu, "pods": 5}, "conditions": [{"type": "Ready", "status": if flaw == 2 { "False" } else { "True" }}]},
    })
}

fn workload(index: usize, (replicas, cpu, rule): (u32, u32, usize)) -> Value {
    let affinity = |operator, values| {
        let term =
            json!({"matchExpressions": [{"key": "zone", "operator": operator, "values": values}]});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}})
    };
    let (own, neighbour) = (index, index ^ 1);
    let near = |kind: &str, other: usize, key| {
        let term = json!({"labelSelector": {"matchLabels": {"app": format!("w{other}")}}, "topologyKey": key});
        json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
    };
    let spread = |key| json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": format!("w{own}")}}}]});
    let rules: [Value; RULES] = [
        json!({"nodeSelector": {"zone": "1"}}),
        json!({"tolerations": [{"key": "special", "operator": "Exists"}]}),
        json!({"tolerations": [{"operator": "Exists"}]}),
        affinity("In", json!(["0", "2"])),
        affinity("NotIn", json!(["0"])),
        affinity("Gt", json!(["0"])),
        affinity("Lt", json!(["2"])),
        json!({}),
        json!({}),
        json!({}),
        near("podAntiAffinity", own, "kubernetes.io/hostname"),
        near("podAntiAffinity", own, "zone"),
        near("podAntiAffinity", neighbour, "zone"),
        json!({"containers": [{"ports": [{"containerPort": 80, "hostPort": 80}]}]}),
        near("podAffinity", own, "zone"),
        near("podAffinity", neighbour, "kubernetes.io/hostname"),
        spread("zone"),
        spread("kubernetes.io/hostname"),
    ];
    let mut pod = rules[rule].clone();
    let ports = pod["containers"][0]["ports"].clone();
    pod["containers"] =
        json!([{"name": "main", "ports": ports, "resources": {"requests": {"cpu": cpu}}}]);
    let template = json!({"metadata": {"labels": {"app": format!("w{own}")}}, "spec": pod});
    let (kind, spec) = match replicas {
        5 => ("DaemonSet", json!({"template": template})),
        _ => (
            if index % 3 == 2 { "StatefulSet" } else { "Deployment" },
            json!({"replicas": replicas, "template": template}),
        ),
    };
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": format!("w{index}"), "namespace": "default"}, "spec": spec})
}

struct Case {
    revision: Revision,
    fleet: Fleet,
    demands: Demands,
    leaving: BTreeMap<Address, AppName>,
    settings: PlacementSettings,
    past: Past,
}

impl Case {
    fn new(workloads: &[Value], per_application: usize, cluster: &[Value], spread: bool) -> Self {
        let file = |(index, workload): (usize, &Value)| {
            (
                format!("a{}/{index}.json", index / per_application).into(),
                workload.to_string().into(),
            )
        };
        let tree =
            Tree { files: workloads.iter().enumerate().map(file).collect(), ..Tree::default() };
        let objects: Vec<Object> = cluster.iter().cloned().map(Object).collect();
        let fleet = Fleet::from([(
            ClusterName::local(),
            Snapshot::from_objects(&objects, &PriceTable::new()).0,
        )]);
        Self {
            revision: crate::render::Memo::default().render(
                None,
                Ok(tree),
                &Scopes::built_in(),
                &Default::default(),
            ),
            fleet,
            demands: Demands::default(),
            leaving: BTreeMap::new(),
            settings: PlacementSettings { spread, ..PlacementSettings::default() },
            past: Past::default(),
        }
    }

    fn input(&self) -> PlanInput<'_> {
        let applications = self.revision.applications.values().collect();
        PlanInput {
            applications,
            keeping_size: BTreeSet::new(),
            fleet: &self.fleet,
            demands: &self.demands,
            settings: &self.settings,
            leaving: &self.leaving,
            past: &self.past,
            mode: Mode::Move,
            report: &|_| {},
        }
    }

    fn checked_plan(&self) -> Result<CheckedPlan, TestCaseError> {
        check(&self.input(), plan(&self.input()))
            .map_err(|violations| TestCaseError::fail(format!("{violations:?}")))
    }

    /// The least cost over every order in which the scheduler could take the pods.
    fn brute_force(&self) -> Option<Price> {
        let (nodes, admission) = (&self.fleet[&ClusterName::local()].nodes, &Admission::default());
        let workloads: Vec<Workload> = self
            .revision
            .objects()
            .map(|object| Workload::from_object(object, admission).unwrap().unwrap())
            .collect();
        let (mut seen, mut open, mut best) = (BTreeSet::new(), vec![Vec::new()], None);
        while let Some(seats) = open.pop() {
            let mut occupancy = Occupancy::default();
            for &(index, node) in &seats {
                let Workload { shape, .. }: &Workload = &workloads[index];
                occupancy.add(node, shape, &shape.requests);
            }
            let scheduler = Scheduler { nodes, admission, occupancy: &occupancy };
            let seated = |index| seats.iter().filter(|(other, _)| *other == index).count() as u32;
            let waiting: Vec<usize> = (0..workloads.len())
                .filter(|index| workloads[*index].replicas != Replicas::Count(seated(*index)))
                .collect();
            if waiting.is_empty() {
                let used =
                    nodes.values().filter(|node| seats.iter().any(|(_, name)| **name == node.name));
                best = best.into_iter().chain([used.filter_map(|node| node.price).sum()]).min();
            }
            for index in waiting {
                for node in nodes
                    .values()
                    .filter(|node| scheduler.refusal(&workloads[index].shape, node).is_none())
                {
                    let mut next = [&seats[..], &[(index, &node.name)]].concat();
                    next.sort();
                    open.extend(seen.insert(next.clone()).then_some(next));
                }
            }
        }
        best
    }
}

fn pod(workload: &Value, node: &Value, number: usize) -> Value {
    let (name, mut pod) =
        (workload["metadata"]["name"].as_str().unwrap(), workload["spec"]["template"].clone());
    let mut owner = json!({"apiVersion": "apps/v1", "kind": workload["kind"], "name": name, "controller": true});
    if workload["kind"] == "Deployment" {
        (owner["kind"], owner["name"]) = (json!("ReplicaSet"), json!(format!("{name}-abc")));
        pod["metadata"]["labels"]["pod-template-hash"] = json!("abc");
    }
    pod["spec"]["nodeName"] = node.clone();
    let metadata = json!({"name": format!("{name}-{number}"), "namespace": "default", "labels": pod["metadata"]["labels"], "ownerReferences": [owner]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]})
}

/// The objects that a cluster has once it has followed the plan.
fn carried_out(plan: &Plan) -> Vec<Value> {
    let mut objects = Vec::new();
    for (_, application) in plan.accepted() {
        for ((_, manifest), placement) in application.manifests().zip(&application.placements) {
            for PlacedPod { node, ordinal, turn, .. } in &placement.pods {
                objects.push(pod(
                    &manifest.object.0,
                    &json!(node),
                    ordinal.map_or(*turn, |ordinal| ordinal as usize),
                ));
            }
            objects.push(manifest.object.0.clone());
        }
    }
    objects
}

fn nodes(most: usize) -> impl Strategy<Value = Vec<Value>> {
    prop::collection::vec((1..9_u32, 0..5_u32, 0..3_u32, 0..16_u32), 2..=most)
        .prop_map(|all| all.into_iter().enumerate().map(|(i, n)| node(i, n)).collect())
}

fn workloads(most: usize, most_replicas: u32, rules: usize) -> impl Strategy<Value = Vec<Value>> {
    prop::collection::vec((0..=most_replicas, 0..4_u32, 0..rules), 1..=most)
        .prop_map(|all| all.into_iter().enumerate().map(|(i, w)| workload(i, w)).collect())
}

fn cost_if_placed(plan: &Plan) -> Option<Price> {
    plan.accepted().next().map(|_| plan.cost.hourly)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 300, ..ProptestConfig::default() })]

    #[test]
    fn plans_pass_the_checker_whatever_runs(nodes in nodes(6), first in workloads(6, 5, RULES), second in workloads(6, 5, RULES), spread: bool) {
        let before = Case::new(&first, 2, &nodes, spread).checked_plan()?;
        let cluster = [nodes, carried_out(&before)].concat();
        let again = Case::new(&first, 2, &cluster, spread).checked_plan()?;
        for (name, _) in before.accepted() {
            prop_assert_eq!(again.applications[name].refusal, None);
        }
        Case::new(&second, 2, &cluster, spread).checked_plan()?;
    }

    #[test]
    fn plans_pass_the_checker_when_pods_run_against_every_rule(mut nodes in nodes(6), workloads in workloads(4, 5, RULES), strays in prop::collection::vec((0..4_usize, 0..6_usize), 0..7), spread: bool) {
        nodes[0]["spec"]["taints"] = json!([{"key": "busy", "effect": "PreferNoSchedule"}]);
        nodes[1]["metadata"]["labels"].as_object_mut().unwrap().remove("zone");
        let mut cluster = nodes.clone();
        for (number, (workload, node)) in strays.into_iter().enumerate() {
            let (workload, node) = (&workloads[workload % workloads.len()], &nodes[node % nodes.len()]);
            cluster.extend([pod(workload, &node["metadata"]["name"], number), workload.clone()]);
        }
        Case::new(&workloads, 1, &cluster, spread).checked_plan()?;
    }

    #[test]
    fn p39_an_unchanged_world_gives_no_moves(nodes in nodes(6), workloads in workloads(5, 4, RULES), spread: bool) {
        let before = Case::new(&workloads, 9, &nodes, spread).checked_plan()?;
        let cluster = [nodes, carried_out(&before)].concat();
        let again = Case::new(&workloads, 9, &cluster, spread).checked_plan()?;
        let pods = again.placements().flat_map(|(_, placement)| &placement.pods);
        prop_assert_eq!(pods.filter(|pod| !matches!(pod.origin, Origin::Kept(_))).count(), 0);
    }

    #[test]
    fn moves_pass_the_checker_and_cost_less(nodes in nodes(6), workloads in workloads(5, 4, RULES), spread: bool) {
        let mut unpriced = nodes.clone();
        unpriced.iter_mut().for_each(|node| node["metadata"]["annotations"] = json!({}));
        let careless = Case::new(&workloads, 9, &unpriced, true).checked_plan()?;
        let case = Case::new(&workloads, 9, &[nodes, carried_out(&careless)].concat(), spread);
        let (plan, current) = (case.checked_plan()?, case.fleet[&ClusterName::local()].hourly_cost());
        prop_assert!(plan.moves().is_empty() || plan.cost.hourly < current);
    }

    #[test]
    fn the_search_agrees_with_brute_force(nodes in nodes(4), workloads in prop_oneof![workloads(4, 2, BETWEEN_PODS), workloads(4, 2, ORDERED)]) {
        let case = Case::new(&workloads, 9, &nodes, false);
        prop_assert_eq!(cost_if_placed(&*case.checked_plan()?), case.brute_force());
    }

    #[test]
    fn what_is_called_proven_holds_under_every_rule(nodes in nodes(4), workloads in workloads(4, 2, RULES)) {
        let case = Case::new(&workloads, 9, &nodes, false);
        let (plan, best) = (case.checked_plan()?, case.brute_force());
        match (cost_if_placed(&plan), best) {
            (Some(cost), best) => prop_assert!(best.is_some_and(|best| (plan.cost.hourly_bound..=cost).contains(&best))),
            (None, Some(_)) => prop_assert_eq!(plan.applications.values().next().unwrap().refusal, Some(Refusal::Unplaced { proven: false })),
            (None, None) => {}
        }
    }
}

#[test]
fn pods_that_must_be_apart_stay_apart_when_they_are_packed_in_several_groups() {
    let nodes = [node(0, (8, 1, 0, 9)), node(1, (8, 5, 1, 9))];
    let mut choosy = workload(0, (2, 1, BETWEEN_PODS));
    let zone = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["0"]}]});
    choosy["spec"]["template"]["spec"]["affinity"]["nodeAffinity"] = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "preference": zone}]});
    for workload in [choosy, workload(0, (3, 1, RULES - 1))] {
        let plan = Case::new(&[workload], 1, &nodes, false).checked_plan().unwrap();
        assert_eq!(plan.cost.hourly.to_string(), "6.000");
    }
}

#[test]
fn p39_a_pod_that_rests_is_not_moved() {
    let web = workload(0, (1, 1, BETWEEN_PODS - 1));
    let cluster =
        [node(0, (4, 1, 0, 9)), node(1, (4, 3, 0, 9)), pod(&web, &json!("n1"), 0), web.clone()];
    let address = (ClusterName::local(), Object(web.clone()).key());
    let mut case = Case::new(&[web], 1, &cluster, false);
    for (rests_on, moves) in [(Some("n0"), 1), (Some("n1"), 0), (None, 0)] {
        case.past.resting = [(address.clone(), rests_on.map(NodeName::new))].into();
        assert_eq!(case.checked_plan().unwrap().moves().len(), moves, "{rests_on:?}");
    }
}

#[test]
fn priority_decides_who_gets_the_last_room_but_displaces_nobody() {
    let [plain, mut urgent] = [0, 1].map(|index| workload(index, (1, 1, BETWEEN_PODS - 1)));
    urgent["spec"]["template"]["spec"]["priorityClassName"] = json!("urgent");
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000});
    let placed = |cluster: &[Value]| {
        let plan =
            Case::new(&[plain.clone(), urgent.clone()], 1, cluster, false).checked_plan().unwrap();
        plan.accepted().map(|(name, _)| name.to_string()).collect::<Vec<_>>()
    };
    let cluster = [node(0, (1, 1, 0, 9)), class, pod(&plain, &json!("n0"), 0), plain.clone()];
    assert_eq!(placed(&cluster[..1]), ["a0"]);
    assert_eq!(placed(&cluster[..2]), ["a1"]);
    assert_eq!(placed(&cluster), ["a0"]);
}

#[test]
fn the_checker_catches_each_kind_of_wrong_plan() {
    let nodes = [
        node(0, (4, 1, 1, 9)),
        node(1, (1, 1, 1, 9)),
        node(2, (4, 1, 0, 9)),
        node(3, (4, 1, 1, 1)),
    ];
    let case = Case::new(&[workload(0, (2, 1, 0))], 1, &nodes, true);
    let violations = |spoil: &dyn Fn(&mut Placement)| {
        let mut plan = plan(&case.input());
        spoil(&mut plan.applications.values_mut().next().unwrap().placements[0]);
        format!("{:?}", check(&case.input(), plan).err())
    };
    let pod = |node: &&str| PlacedPod {
        node: NodeName::new(node),
        origin: Origin::New,
        ordinal: None,
        turn: 0,
    };
    assert_eq!(violations(&|_| {}), "None");
    let wrong_nodes: [(&[&str], _); 7] = [
        (&["n1", "n1"], "may not run on n1: too little cpu"),
        (&["n0", "n2"], "may not run on n2"),
        (&["n0", "n3"], "may not run on n3"),
        (&["n0", "gone"], "may not run on gone"),
        (&["n0", "n0"], "where two could serve"),
        (&["n0"], "has 1 of 2 pods"),
        (&["n0"], "cost 1.000, not 2.000"),
    ];
    for (nodes, message) in wrong_nodes {
        assert!(
            violations(&|placement| placement.pods = nodes.iter().map(pod).collect())
                .contains(message),
            "{message}"
        );
    }
    assert!(
        violations(&|placement| placement.pods[0].origin = Origin::Kept("ghost".into()))
            .contains("keeps pods that do not run")
    );
    assert!(violations(&|placement| placement.pending = 1).contains("pods without a node"));
    assert!(violations(&|placement| placement.workload.may_move ^= true).contains("do not match"));
}
