//! What each workload needs, in the board's terms, and what it has now.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::board::{Board, Load};
use super::rules::obstacle;
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::{
    Address, AppName, ClusterName, ComponentName, PodShape, Replicas, Rules, Workload,
};
use crate::plan::{ApplicationPlan, PlanInput, Refusal};
use crate::render::Component;
use crate::repo::Manifest;

pub struct Request {
    pub application: AppName,
    pub needs: Vec<Need>,
    /// Pods that go when the application is applied, because their workload has left Git.
    pub leaving: Vec<(usize, Load)>,
}

pub struct Need {
    /// Its place among all workloads as written.
    pub order: usize,
    pub application: AppName,
    pub component: ComponentName,
    pub address: Address,
    pub position: Position,
    pub shape: PodShape,
    pub load: Load,
    pub replicas: u32,
    pub eligible: Rc<[usize]>,
    /// Its pods that run now, with the room that each really takes.
    pub running: Vec<(usize, Load)>,
    /// Whether those pods can stand for the new ones, as their shape is the same.
    pub keeps_pods: bool,
    /// More or larger pods than now, or tighter rules. Only then can it be refused.
    pub asks_for_more: bool,
}

impl Request {
    pub fn is_new(&self) -> bool {
        self.needs.iter().all(|need| need.running.is_empty())
    }
}

struct Wanted {
    component: ComponentName,
    address: Address,
    position: Position,
    workload: Workload,
}

/// The board with every running pod on it, and a request for each application that is not refused.
pub fn gather<'a>(
    input: &PlanInput<'a>,
    applications: &mut BTreeMap<AppName, ApplicationPlan>,
) -> (Board<'a>, Vec<Request>) {
    let wanted: Vec<(&AppName, Vec<Wanted>)> =
        applications.iter_mut().filter_map(|(name, plan)| Some((name, workloads(plan)?))).collect();
    let asked = wanted
        .iter()
        .flat_map(|(_, all)| all)
        .flat_map(|wanted| wanted.workload.shape.requests.iter());
    let resources: BTreeSet<&str> = asked.map(|(name, _)| name).collect();
    let mut board = Board::new(input.fleet, resources.into_iter().map(str::to_owned).collect());

    let present: BTreeSet<&AppName> =
        input.applications.iter().map(|application| &application.name).collect();
    let mut running: BTreeMap<Address, Vec<(usize, Load)>> = BTreeMap::new();
    let mut leaving: BTreeMap<&AppName, Vec<(usize, Load)>> = BTreeMap::new();
    for (cluster, pod) in input
        .fleet
        .iter()
        .flat_map(|(cluster, snapshot)| snapshot.pods.iter().map(move |pod| (cluster, pod)))
    {
        let Some(node) = board.number_of(cluster, &pod.node) else { continue };
        let (owner, load) =
            ((cluster.clone(), pod.owner.clone()), board.load(&pod.requests, pod.is_daemon()));
        let pods = match input.leaving.get(&owner) {
            Some(application) if present.contains(application) => {
                leaving.entry(application).or_default()
            }
            Some(_) => continue,
            None => running.entry(owner).or_default(),
        };
        board.add(node, &load, 1);
        pods.push((node, load));
    }

    let mut reader = Reader { input, board: &board, running, eligible: BTreeMap::new(), read: 0 };
    let requests = (wanted.into_iter())
        .map(|(application, wanted)| Request {
            application: application.clone(),
            needs: wanted.into_iter().map(|wanted| reader.need(application, wanted)).collect(),
            leaving: leaving.remove(application).unwrap_or_default(),
        })
        .collect();
    (board, requests)
}

fn workloads(plan: &mut ApplicationPlan) -> Option<Vec<Wanted>> {
    let read = |(component, manifest): (&Component, &Manifest)| {
        let (address, position) = (component.address_of(manifest), manifest.position.clone());
        match Workload::from_object(&manifest.object) {
            Ok(workload) => Some(Ok(Wanted {
                component: component.name.clone(),
                address,
                position,
                workload: workload?,
            })),
            Err(why) => Some(Err(Diagnostic::error(format!("{} as sized: {why}", address.1))
                .at(&position)
                .hint("lower the upper bounds of the variables that size it"))),
        }
    };
    let all: Result<Vec<Wanted>, Diagnostic> = plan.manifests().filter_map(read).collect();
    all.map_err(|problem| plan.refuse(Refusal::Invalid, problem))
        .ok()
        .filter(|_| plan.refusal.is_none())
}

struct Reader<'a, 'b> {
    input: &'b PlanInput<'a>,
    board: &'b Board<'a>,
    running: BTreeMap<Address, Vec<(usize, Load)>>,
    /// Most workloads share their rules with others.
    eligible: BTreeMap<(ClusterName, Rules, bool), Rc<[usize]>>,
    read: usize,
}

impl Reader<'_, '_> {
    fn need(&mut self, application: &AppName, wanted: Wanted) -> Need {
        let Wanted { component, address, position, workload: Workload { replicas, shape, .. } } =
            wanted;
        let live = self
            .input
            .fleet
            .get(&address.0)
            .and_then(|snapshot| snapshot.workloads.get(&address.1));
        let is_daemon = replicas == Replicas::OnEveryNode;
        let eligible = self.eligible(&address.0, &shape.rules, is_daemon);
        let live_count = match live.map(|live| live.replicas) {
            Some(Replicas::Count(count)) => Some(count),
            Some(Replicas::Unstated) => Some(1),
            _ => None,
        };
        let replicas = match replicas {
            _ if live.is_some_and(|live| live.replicas == Replicas::Finished) => 0,
            Replicas::Count(count) => count,
            Replicas::Unstated => live_count.unwrap_or(1),
            Replicas::Finished => 0,
            Replicas::OnEveryNode => u32::try_from(eligible.len()).unwrap_or(u32::MAX),
        };
        let compatible = live.filter(|live| shape.rules.are_no_tighter_than(&live.shape.rules));
        let asks_for_no_more = compatible
            .is_some_and(|live| shape.requests.is_within(&live.shape.requests))
            && Some(replicas) <= live_count;
        self.read += 1;
        Need {
            order: self.read,
            application: application.clone(),
            load: self.board.load(&shape.requests, is_daemon),
            running: self.running.remove(&address).unwrap_or_default(),
            keeps_pods: compatible.is_some_and(|live| live.shape.requests == shape.requests),
            // One full node must not keep a DaemonSet off all the others.
            asks_for_more: !(asks_for_no_more || is_daemon || replicas == 0),
            component,
            address,
            position,
            shape,
            replicas,
            eligible,
        }
    }

    fn eligible(&mut self, cluster: &ClusterName, rules: &Rules, is_daemon: bool) -> Rc<[usize]> {
        let find = || {
            let allowed = self.board.nodes().filter(|(_, home, node)| {
                *home == cluster && obstacle(rules, is_daemon, node).is_none()
            });
            allowed.map(|(number, ..)| number).collect()
        };
        Rc::clone(
            self.eligible.entry((cluster.clone(), rules.clone(), is_daemon)).or_insert_with(find),
        )
    }
}
