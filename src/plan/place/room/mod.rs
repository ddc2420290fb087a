//! The room that one application has, as rows of its model, so that sizes and nodes are one decision.
//!
//! A count for each workload and node stands for the pods there. The placer has the last word on
//! whatever comes out: these rows know only the end state, and not the way to it.

mod elastic;
mod running;
mod shortlist;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use self::elastic::addable_kinds;

use super::board::Board;
use super::layout::{Seat, Start};
use super::need::{Gathered, Need, gather};
use super::site::{Amounts, times_within};
use super::tie_rows::{Group, add_tie_rows};
use super::{Plans, admit_most};
use crate::fleet::{Address, AppName, MOST_PODS, NodeName};
use crate::plan::PlanInput;
use crate::solver::{Linear, Problem, Row, Variable, VariableId};

/// What a model can change about a workload. The application is given at its least size.
#[derive(Clone, Default)]
pub struct Variation {
    pub replicas: Option<VariableId>,
    /// By resource: what a pod asks for, and how many thousandths the unit of that is.
    pub requests: BTreeMap<String, (Linear, f64)>,
    /// 1 if the pods are as large as those that run. `None` if nothing can change that.
    pub is_same_size: Option<Linear>,
    /// Whether the model decides its nodes.
    pub is_pinned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Leeway {
    /// Running pods of pinned workloads may be moved, where that is safe.
    pub may_move: bool,
    /// Pods that are missing now may go on waiting for room. If the model tells nodes apart, it is
    /// also what lets pods wait for nodes that have yet to be added, of which it knows nothing.
    pub may_wait: bool,
    /// Every node is a choice, as the model tells them apart.
    pub has_all_nodes: bool,
    /// Other applications' new pods could go elsewhere, and do not count.
    pub goes_first: bool,
}

#[derive(Default)]
pub struct Room {
    pub on: BTreeMap<Address, BTreeMap<NodeName, VariableId>>,
    pub uses: BTreeMap<NodeName, VariableId>,
    /// In an elastic cluster: how many nodes are added that are like the one named.
    pub added: Vec<(NodeName, VariableId)>,
    /// Each workload's pods on those.
    pub arriving: Vec<(Address, NodeName, VariableId)>,
    /// Pods left without a node.
    pub waiting: Linear,
    /// Pinned workloads with several pods, all on one node.
    pub lumped: Linear,
    /// What the application adds to the fleet's objective.
    pub fleet_cost: Linear,
    /// Pods on nodes where they do not run now.
    pub started: Linear,
    /// Whether every placement is a solution, so that there is none if the rows have none.
    pub is_complete: bool,
}

/// One workload of the application.
struct Tenant<'a> {
    need: &'a Need,
    variation: Variation,
    replicas: Linear,
    most: u32,
    /// Its running pods by node, if they can stay.
    running: BTreeMap<usize, u32>,
    /// What a pod asks for of each resource, in the builder's units.
    requests: Vec<Linear>,
}

struct Builder<'a, 'b> {
    input: &'b PlanInput<'a>,
    /// With everything on it but the application's own pods.
    board: &'b Board<'a>,
    problem: &'b mut Problem,
    leeway: Leeway,
    /// Thousandths in the unit of each resource.
    units: Vec<f64>,
    room: Room,
}

/// Adds the room of `name`, beside the other `applications`, to its model. `None` if it is invalid.
pub fn room(
    input: &PlanInput,
    (applications, name): (&Plans, &AppName),
    variations: &BTreeMap<Address, Variation>,
    leeway: Leeway,
    problem: &mut Problem,
) -> Option<Room> {
    let sized: Vec<&str> =
        variations.values().flat_map(|it| it.requests.keys().map(String::as_str)).collect();
    let Gathered { board, requests, .. } = gather(input, applications, &sized);
    let own = requests.iter().find(|request| request.application == *name)?;
    let others = requests.iter().filter(|request| request.application != *name);
    let mut board = admit_most(&board, others.filter(|_| !leeway.goes_first), input).0.board;
    let running = own.needs.iter().flat_map(|need| &need.running);
    running.chain(&own.leaving).for_each(|pod| board.remove(pod.node, &pod.load));
    let (daemons, needs): (Vec<&Need>, Vec<&Need>) =
        own.needs.iter().partition(|it| it.load.is_daemon);
    for need in daemons {
        for &node in need.eligible.iter() {
            if board.has_room(node, &need.load) {
                board.add(node, &need.load);
            }
        }
    }

    let unit = |(index, resource): (usize, &String)| {
        let sized = variations.values().find_map(|it| it.requests.get(resource));
        let largest = needs.iter().map(|need| need.load.amounts[index]).max().unwrap_or(0);
        sized.map_or(largest.max(1) as f64, |(_, unit)| *unit)
    };
    let units = board.site.resources.iter().enumerate().map(unit).collect();
    let room = Room { is_complete: true, ..Room::default() };
    let mut builder = Builder { input, board: &board, problem, leeway, units, room };
    let tenants: Vec<Tenant> = (needs.iter())
        .map(|need| {
            builder.tenant(need, variations.get(&need.address).cloned().unwrap_or_default())
        })
        .collect();
    builder.build(&tenants);
    Some(builder.room)
}

impl<'a> Builder<'a, '_> {
    fn tenant(&self, need: &'a Need, variation: Variation) -> Tenant<'a> {
        let (site, live) = (&self.board.site, self.input.running(&need.address));
        let (replicas, most) = match variation.replicas {
            Some(id) => {
                (id.into(), self.problem.program.variables[id.0].upper.min(MOST_PODS.into()) as u32)
            }
            None => (f64::from(need.replicas).into(), need.replicas),
        };
        let may_stay = need.keeps_pods
            || variation.is_same_size.is_some()
                && live.is_some_and(|live| need.workload.is_no_tighter_than(live));
        let mut running = BTreeMap::new();
        for pod in need.running.iter().filter(|pod| may_stay && site.node(pod.node).ready) {
            *running.entry(pod.node).or_default() += 1;
        }
        let requests = site.resources.iter().zip(&need.load.amounts).zip(&self.units).map(
            |((name, amount), unit)| {
                variation
                    .requests
                    .get(name)
                    .map_or((*amount as f64 / unit).into(), |(request, _)| request.clone())
            },
        );
        Tenant { need, requests: requests.collect(), variation, replicas, most, running }
    }

    fn build(&mut self, tenants: &[Tenant<'a>]) {
        let nodes = self.shortlist(tenants);
        let groups: Vec<Group> = tenants.iter().map(|tenant| self.counts(tenant, &nodes)).collect();
        let rooms: Vec<_> = nodes.iter().map(|node| self.fill(*node, tenants, &groups)).collect();
        self.limit_in_all(tenants, &rooms);
        let arriving = self.add_nodes(tenants);
        for ((tenant, group), arriving) in tenants.iter().zip(&groups).zip(arriving) {
            let total = Linear::sum_of(group.counts.values().copied())
                .plus(1.0, &arriving)
                .plus(1.0, &self.waiting(tenant));
            self.problem.require(Row::equal(total.minus(tenant.replicas.clone()), 0.0));
            self.hold_running(tenant, group);
            self.follow_volumes(tenant, group);
            self.note_lumping(tenant, group);
            let by_name = group
                .counts
                .iter()
                .map(|(node, count)| (self.board.site.node(*node).name.clone(), *count));
            self.room.on.insert(tenant.need.address.clone(), by_name.collect());
        }
        self.room.is_complete &= add_tie_rows(self.board, &groups, &mut self.problem.program);
    }

    /// How many of its smallest pods the node could take as new ones.
    fn capacity_for(&self, tenant: &Tenant, node: usize) -> u32 {
        let is_eligible = tenant.need.eligible.binary_search(&node).is_ok();
        if is_eligible {
            times_within(&tenant.need.load.amounts, self.board.free(node)).min(tenant.most)
        } else {
            0
        }
    }

    fn counts(&mut self, tenant: &Tenant<'a>, nodes: &BTreeSet<usize>) -> Group<'a> {
        let mut counts = BTreeMap::new();
        for &node in nodes {
            let (new, running) =
                (self.capacity_for(tenant, node), tenant.running.get(&node).copied().unwrap_or(0));
            if new == 0 && running == 0 {
                continue;
            }
            let count = self.problem.add(Variable::count(new.max(running).into()));
            // A pod may stay where no new one could go, but not if it has to be replaced.
            if let Some(is_same_size) =
                tenant.variation.is_same_size.as_ref().filter(|_| running > new)
            {
                let staying = Linear::from(count).plus(-f64::from(running - new), is_same_size);
                self.problem.require(Row::at_most(staying, new.into()));
            }
            let started = self.problem.add(Variable::AMOUNT);
            self.problem.require(Row::at_most(Linear::from(count).minus(started), running.into()));
            self.room.started.add(1.0, &started.into());
            counts.insert(node, count);
        }
        let need = tenant.need;
        let sample =
            Seat { need, ordinal: None, load: need.load.clone(), start: Start::New, node: None };
        Group { sample, most: tenant.most, counts }
    }

    /// Limits what is on the node. Returns whether it is used, and its room.
    fn fill(&mut self, node: usize, tenants: &[Tenant], groups: &[Group]) -> (VariableId, Amounts) {
        let here: Vec<(&Tenant, VariableId)> = tenants
            .iter()
            .zip(groups)
            .filter_map(|(tenant, group)| Some((tenant, *group.counts.get(&node)?)))
            .collect();
        let uses = self.problem.add(Variable::SWITCH);
        for (_, count) in &here {
            let most = self.problem.program.variables[count.0].upper;
            self.problem.require(Row::at_most(Linear::from(*count).plus(-most, &uses.into()), 0.0));
        }
        self.problem.require(Row::at_least(
            Linear::sum_of(here.iter().map(|(_, count)| *count)).minus(uses),
            0.0,
        ));
        // What runs on an overcommitted node does not have to leave it.
        let room = self.board.free(node).iter().enumerate().map(|(resource, free)| {
            let own = here.iter().filter(|(tenant, _)| tenant.running.contains_key(&node));
            let pods =
                own.flat_map(|(tenant, _)| &tenant.need.running).filter(|pod| pod.node == node);
            pods.map(|pod| pod.load.amounts[resource]).sum::<i128>().max(*free)
        });
        let room: Amounts = room.collect();
        self.limit(&here, &room, uses);
        self.room.fleet_cost.add(self.board.opening_weight(node) as f64 / 1e6, &uses.into());
        self.room.uses.insert(self.board.site.node(node).name.clone(), uses);
        (uses, room)
    }

    /// Follows from the rows of the nodes, but only this one shows the solver at once what a size costs.
    fn limit_in_all(&mut self, tenants: &[Tenant], rooms: &[(VariableId, Amounts)]) {
        let is_all_on_nodes = !self.leeway.may_wait && tenants.iter().all(|it| !it.need.is_elastic);
        for resource in (0..self.units.len()).filter(|_| is_all_on_nodes) {
            let mut excess: Linear = rooms
                .iter()
                .map(|(uses, room)| (*uses, -(room[resource] as f64) / self.units[resource]))
                .collect();
            for Tenant { replicas, requests, .. } in tenants {
                excess
                    .add(1.0, &self.problem.product(replicas.clone(), requests[resource].clone()));
            }
            self.problem.require(Row::at_most(excess, 0.0));
        }
    }

    /// The pods must fit into so many times the room.
    fn limit(&mut self, pods: &[(&Tenant, VariableId)], room: &[i128], times: VariableId) {
        for (resource, room) in room.iter().enumerate() {
            let mut excess = Linear::from(times).times(-(*room as f64) / self.units[resource]);
            for (tenant, count) in pods {
                excess.add(
                    1.0,
                    &self.problem.product((*count).into(), tenant.requests[resource].clone()),
                );
            }
            self.problem.require(Row::at_most(excess, 0.0));
        }
    }

    fn note_lumping(&mut self, tenant: &Tenant, group: &Group) {
        let has_choice =
            group.counts.len() > 1 && tenant.most > 1 && tenant.need.workload.quota.is_none();
        if has_choice && tenant.variation.is_pinned && self.input.settings.spread {
            let is_lumped = self.problem.add(Variable::SWITCH);
            let is_single = self.problem.is_at_most_zero(tenant.replicas.clone().minus(1.0));
            for count in group.counts.values() {
                let elsewhere = tenant.replicas.clone().minus(*count);
                self.problem.require(Row::at_least(
                    elsewhere.plus(1.0, &is_lumped.into()).plus(1.0, &is_single),
                    1.0,
                ));
            }
            self.room.lumped.add(1.0, &is_lumped.into());
        }
    }
}
