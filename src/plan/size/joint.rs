//! Joins a model to the room that its application has.

use std::collections::BTreeMap;

use super::task::{Setting, Task};
use crate::ampl::{Instance, Placed, Surroundings};
use crate::fleet::{Address, Workload};
use crate::plan::place::{self, Leeway, Plans, Room, Variation};
use crate::plan::{ApplicationPlan, Shares};
use crate::render::Dimension;
use crate::solver::{Linear, Problem, Row, Variable};

/// A model with the rows of its room.
pub struct Joint {
    pub instance: Instance,
    pub room: Room,
    pub pinned: Vec<Address>,
    /// 1 if all pods are as large as those that run.
    pub keeps_sizes: Linear,
}

impl Task<'_> {
    pub fn joint(&self, others: &Plans, leeway: Leeway) -> Option<Joint> {
        let mut instance = self.instance.clone();
        let probe = self.at_least_size();
        let variations = self.variations(&probe, &mut instance.problem);
        let mut all = others.clone();
        all.insert(self.name, &probe);
        let room =
            place::room(self.input, (&all, self.name), &variations, leeway, &mut instance.problem)?;
        let counted = self.counted();
        for (placed, variable) in &self.instance.placed {
            let meaning: Linear = match placed {
                Placed::On(owner, node) => {
                    let workloads = counted.get(&**owner).map_or(&[][..], Vec::as_slice);
                    let there =
                        workloads.iter().filter_map(|address| room.on.get(address)?.get(node));
                    // A node that is added counts as the one that it is like.
                    let arriving = room
                        .arriving
                        .iter()
                        .filter(|(address, like, _)| like == node && workloads.contains(address));
                    Linear::sum_of(there.chain(arriving.map(|(.., count)| count)).copied())
                }
                Placed::Uses(node) => Linear::sum_of(room.uses.get(node).copied()),
                Placed::Cost => {
                    let nodes = room
                        .uses
                        .iter()
                        .chain(room.added.iter().map(|(like, count)| (like, count)));
                    nodes.map(|(node, count)| (*count, self.nodes.price(node))).collect()
                }
            };
            instance.problem.require(Row::equal(meaning.minus(*variable), 0.0));
        }
        let same = variations.values().filter_map(|variation| variation.is_same_size.clone());
        let keeps_sizes = instance.problem.all(same.collect());
        // So that every answer has its value.
        instance.problem.require(Row::defined(keeps_sizes.clone()));
        let pinned = variations
            .into_iter()
            .filter(|(_, it)| it.is_pinned)
            .map(|(address, _)| address)
            .collect();
        Some(Joint { instance, room, pinned, keeps_sizes })
    }

    /// For each workload of `least`, which is the application at its least size.
    fn variations(
        &self,
        least: &ApplicationPlan,
        problem: &mut Problem,
    ) -> BTreeMap<Address, Variation> {
        let most = self.sized(|setting| {
            let upper = problem.program.variables[setting.variable.0].upper;
            if upper < 1e9 && setting.binding.dimension != Dimension::Replicas {
                upper
            } else {
                self.lower_bound(setting)
            }
        });
        let (least, most, counted) = (self.workloads(least), self.workloads(&most), self.counted());
        let pins_all = self.instance.placed.keys().any(|placed| !matches!(placed, Placed::On(..)));
        let is_counted = |address: &Address| {
            self.speaks_of_nodes() && counted.values().flatten().any(|it| it == address)
        };
        let mut variations = BTreeMap::new();
        for (address, small) in &least {
            let mut variation =
                Variation { is_pinned: pins_all || is_counted(address), ..Variation::default() };
            let mut same = Vec::new();
            for setting in self.settings.iter().filter(|it| it.address == *address) {
                let dimension = setting.binding.dimension;
                let Some(resource) = dimension.resource() else {
                    variation.replicas = Some(setting.variable);
                    continue;
                };
                let unit = dimension.quantity(dimension.step()).thousandths() as f64;
                let in_steps = |workload: &Workload| {
                    [&workload.shape.requests, &workload.main_requests]
                        .map(|it| it.get(resource).thousandths() as f64 / unit)
                };
                let ([least_pod, least_main], [most_pod, most_main]) =
                    (in_steps(small), in_steps(most.get(address).unwrap_or(small)));
                if variation.requests.contains_key(resource)
                    || setting.binding.is_limit && least_pod == most_pod
                {
                    continue;
                }
                let count = self.settings.iter().find(|it| {
                    it.address == *address && it.binding.dimension == Dimension::Replicas
                });
                let main = steps_of(setting, count, problem);
                // Other containers add to it. An init container that is larger sets a floor.
                let mut request = main.clone().minus(most_main - most_pod);
                if least_pod - least_main > most_pod - most_main {
                    request = problem.max(vec![request, least_pod.into()]);
                }
                variation.requests.insert(resource.to_owned(), (request, unit));
                let live = self.input.running(address).map_or(-1.0, |live| in_steps(live)[1]);
                same.extend([main.clone().minus(live), Linear::from(live).minus(main)]);
            }
            let same: Vec<Linear> =
                same.into_iter().map(|excess| problem.is_at_most_zero(excess)).collect();
            variation.is_same_size = (!same.is_empty()).then(|| problem.all(same));
            variations.insert(address.clone(), variation);
        }
        variations
    }

    fn workloads(&self, plan: &ApplicationPlan) -> BTreeMap<Address, Workload> {
        let admissions = self.input.admissions();
        let workloads = plan.manifests().filter_map(|(component, manifest)| {
            let workload =
                Workload::from_object(&manifest.object, admissions.get(&component.cluster)?);
            Some((component.address_of(manifest), workload.ok()??))
        });
        workloads.collect()
    }
}

/// The variable as Kubernetes will be told it: a whole number of its dimension's steps.
fn steps_of(setting: &Setting, count: Option<&Setting>, problem: &mut Problem) -> Linear {
    let exact =
        Linear::from(setting.variable).times(setting.scale / setting.binding.dimension.step());
    if problem.program.variables[setting.variable.0].integer {
        return exact;
    }
    let steps = Linear::from(problem.add(Variable::count(f64::INFINITY)));
    // Models speak of count times size. This ties that product to the one in the room's rows.
    if let Some(count) = count {
        let [rounded, plain] =
            [&steps, &exact].map(|size| problem.product(count.variable.into(), size.clone()));
        problem.require(Row::at_least(rounded.minus(plain), 0.0));
    }
    problem.require(Row { expression: steps.clone().minus(exact), lower: 0.0, upper: 0.998 });
    steps
}

impl Joint {
    pub fn shares(&self, values: &[f64]) -> BTreeMap<Address, Shares> {
        let shares = |address: &Address| {
            let counts = self
                .room
                .on
                .get(address)?
                .iter()
                .map(|(node, count)| (node.clone(), values[count.0] as u32));
            Some((address.clone(), counts.filter(|(_, pods)| *pods > 0).collect()))
        };
        self.pinned.iter().filter_map(shares).collect()
    }
}
