//! The search and the checker, held against each other on generated fleets.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::fleet::{Object, PriceTable, Snapshot};
use crate::render::{Revision, Scopes, render};
use crate::repo::{Tree, load};

fn node(index: usize, (cpu, price, zone, flaw): (u32, u32, u32, u32)) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": format!("n{index}"), "labels": {"zone": zone.to_string()}, "annotations": {"stowage.dev/hourly-price": price.to_string()}},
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
    let rules = [
        json!({"nodeSelector": {"zone": "1"}}),
        json!({"tolerations": [{"key": "special", "operator": "Exists"}]}),
        json!({"tolerations": [{"operator": "Exists"}]}),
        affinity("In", json!(["0", "2"])),
        affinity("NotIn", json!(["0"])),
        affinity("Gt", json!(["0"])),
        affinity("Lt", json!(["2"])),
    ];
    let mut pod = rules.get(rule).cloned().unwrap_or(json!({}));
    pod["containers"] = json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
    let (kind, spec) = match replicas {
        5 => ("DaemonSet", json!({"template": {"spec": pod}})),
        _ => ("StatefulSet", json!({"replicas": replicas, "template": {"spec": pod}})),
    };
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": format!("w{index}"), "namespace": "default"}, "spec": spec})
}

struct Case {
    revision: Revision,
    fleet: Fleet,
    metrics: MetricValues,
    leaving: BTreeMap<Address, AppName>,
}

impl Case {
    /// Two workloads make an application.
    fn new(workloads: &[Value], cluster: &[Value]) -> Self {
        let file = |(index, workload): (usize, &Value)| {
            (format!("a{}/{index}.json", index / 2).into(), workload.to_string().into())
        };
        let tree =
            Tree { files: workloads.iter().enumerate().map(file).collect(), ..Tree::default() };
        let objects: Vec<Object> = cluster.iter().cloned().map(Object).collect();
        let fleet = Fleet::from([(
            ClusterName::local(),
            Snapshot::from_objects(&objects, &PriceTable::new()).0,
        )]);
        Self {
            revision: render(None, load(tree), &Scopes::built_in()),
            fleet,
            metrics: MetricValues::new(),
            leaving: BTreeMap::new(),
        }
    }

    fn input(&self, spread: bool) -> PlanInput<'_> {
        let applications = self.revision.applications.values().collect();
        PlanInput {
            applications,
            keeping_size: BTreeSet::new(),
            fleet: &self.fleet,
            metrics: &self.metrics,
            spread,
            leaving: &self.leaving,
        }
    }
}

/// The objects that a cluster has once it has followed the plan.
fn carried_out(plan: &Plan) -> Vec<Value> {
    let mut objects = Vec::new();
    for (_, application) in plan.accepted() {
        for ((_, manifest), placement) in application.manifests().zip(&application.placements) {
            let workload = &manifest.object.0;
            let owner = json!({"apiVersion": "apps/v1", "kind": workload["kind"], "name": manifest.object.name(), "controller": true});
            for node in placement
                .nodes
                .iter()
                .flat_map(|(node, pods)| std::iter::repeat_n(node, *pods as usize))
            {
                let mut spec = workload["spec"]["template"]["spec"].clone();
                spec["nodeName"] = json!(node);
                let metadata = json!({"name": format!("p{}", objects.len()), "namespace": "default", "ownerReferences": [owner]});
                objects.push(
                    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
                );
            }
            objects.push(workload.clone());
        }
    }
    objects
}

fn nodes() -> impl Strategy<Value = Vec<Value>> {
    prop::collection::vec((1..9_u32, 0..5_u32, 0..3_u32, 0..10_u32), 1..7)
        .prop_map(|all| all.into_iter().enumerate().map(|(i, n)| node(i, n)).collect())
}

fn workloads() -> impl Strategy<Value = Vec<Value>> {
    prop::collection::vec((0..6_u32, 0..4_u32, 0..12_usize), 1..7)
        .prop_map(|all| all.into_iter().enumerate().map(|(i, w)| workload(i, w)).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn plans_pass_the_checker_and_leave_what_runs(nodes in nodes(), first in workloads(), second in workloads(), spread: bool) {
        let checked = |workloads: &[Value], cluster: &[Value]| {
            let case = Case::new(workloads, cluster);
            check(&case.input(spread), plan(&case.input(spread))).map_err(|violations| TestCaseError::fail(format!("{violations:?}")))
        };
        let before = checked(&first, &nodes)?;
        let cluster = [nodes, carried_out(&before)].concat();
        let again = checked(&first, &cluster)?;
        for (name, application) in before.accepted() {
            for (old, new) in application.placements.iter().zip(&again.applications[name].placements) {
                prop_assert_eq!(&new.kept, &old.nodes);
            }
            prop_assert_eq!(again.applications[name].refusal, None);
        }
        checked(&second, &cluster)?;
    }
}

#[test]
fn the_checker_catches_each_kind_of_wrong_plan() {
    let nodes = [
        node(0, (4, 1, 1, 9)),
        node(1, (1, 1, 1, 9)),
        node(2, (4, 1, 0, 9)),
        node(3, (4, 1, 1, 1)),
    ];
    let case = Case::new(&[workload(0, (2, 1, 0))], &nodes);
    let violations = |spoil: &dyn Fn(&mut Placement)| {
        let mut plan = plan(&case.input(true));
        spoil(&mut plan.applications.values_mut().next().unwrap().placements[0]);
        format!("{:?}", check(&case.input(true), plan).err())
    };
    let on = |pairs: &[(&str, u32)]| {
        pairs.iter().map(|(node, pods)| (NodeName::new(node), *pods)).collect::<BTreeMap<_, _>>()
    };
    assert_eq!(violations(&|_| {}), "None");
    let wrong_nodes = [
        (on(&[("n1", 2)]), "n1 is over its cpu"),
        (on(&[("n0", 1), ("n2", 1)]), "may not run on n2"),
        (on(&[("n0", 1), ("n3", 1)]), "may not run on n3"),
        (on(&[("n0", 1), ("gone", 1)]), "may not run on gone"),
        (on(&[("n0", 2)]), "where two could serve"),
        (on(&[("n0", 1)]), "has 1 of 2 pods"),
        (on(&[("n0", 1)]), "cost 1.000, not 2.000"),
    ];
    for (nodes, message) in wrong_nodes {
        assert!(
            violations(&|placement| placement.nodes = nodes.clone()).contains(message),
            "{message}"
        );
    }
    assert!(
        violations(&|placement| placement.kept = on(&[("n0", 1)]))
            .contains("keeps pods that do not run")
    );
    assert!(violations(&|placement| placement.pending = 1).contains("pods without a node"));
    assert!(violations(&|placement| placement.workload.name.clear()).contains("do not match"));
}
