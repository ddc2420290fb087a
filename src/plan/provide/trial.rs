//! One plan with a given number of nested and founding machines, and any number of the others.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::json;

use super::Market;
use super::demand::{self, Classes, Kind};
use super::furnish::{furnish, hosting, used};
use super::outcome::{Trial, Wants, forgone};
use super::shortlist::shortlist;
use crate::fleet::{
    AppName, ClusterName, Fleet, Lodging, MACHINE_LABEL, Machine, MachineState, Machines, NodeName,
    OFFER_LABEL, Object, Price, SYSTEM_NAMESPACE, json, pod_template_path,
};
use crate::plan::{Mode, Plan, PlanInput};
use crate::render::{Application, Component};
use crate::repo::{Manifest, PlacementSettings};
use crate::supply::{Host, Hosting, Offer};

/// How often a plan that is over the cap is cut down, and what is left of the cap offered again.
const MOST_CUTS: usize = 3;
/// Of the offers that could host a guest, so many of the cheapest are tried, and so many that are cheapest for each guest.
const MOST_HOSTS: usize = 6;

pub struct Trier<'t, 'a> {
    input: &'t PlanInput<'a>,
    pub market: &'t Market<'t>,
    /// With the machines that were planned before.
    fleet: &'t Fleet,
    pub classes: Classes,
    /// These three go by the market's offers.
    pub kinds: Vec<Kind>,
    shown: Vec<u32>,
    pub is_complete: bool,
    pub present: Vec<Kind>,
    pub budget: Price,
    /// If any has a hard spread: the applications without that.
    unspread: Option<Vec<Application>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    AsAsked,
    /// Machines that will not be made would count as empty domains.
    Unspread,
    /// Only the rent counts.
    Thrifty,
}

impl<'t, 'a> Trier<'t, 'a> {
    pub fn new(input: &'t PlanInput<'a>, market: &'t Market<'t>, fleet: &'t Fleet) -> Self {
        let ((left, budget), furnished) =
            (market.leeway(input), PlanInput { fleet, ..input.clone() });
        let mut kinds =
            market.offers.iter().map(|it| Kind::of(it, left[&it.name], input)).collect_vec();
        let classes = demand::wanted(&furnished, &mut kinds);
        let present = demand::present(fleet, &classes, input.settings, true);
        let (shown, is_complete) = shortlist(&classes, &kinds, &present);
        let hosts = |hosting| market.offers.iter().filter(|it| takes(it, hosting)).count();
        let has_all_hosts =
            market.offers.iter().flat_map(|it| &it.hosting).all(|it| hosts(it) <= MOST_HOSTS);
        let unspread = without_spread(&input.applications);
        let is_complete = is_complete && has_all_hosts && unspread.is_none();
        Self { input, market, fleet, classes, kinds, shown, is_complete, present, budget, unspread }
    }

    /// No plan with these pods costs less, with any offers.
    pub fn bound(&self, plan: &Plan) -> f64 {
        let classes = demand::placed(plan);
        let present = demand::present(self.fleet, &classes, self.input.settings, false);
        let relaxed = demand::relax(
            &classes,
            &self.kinds.iter().chain(&present).collect_vec(),
            plan.cost.objective,
        );
        // A little under, for the solver's tolerances.
        relaxed.map_or(0.0, |it| it.cost * (1.0 - 1e-7))
    }

    pub fn is_unfounded(&self, cluster: &ClusterName) -> bool {
        self.fleet.get(cluster).is_some_and(|it| it.is_unfounded)
    }

    pub fn without_offers(&self) -> Option<Trial> {
        self.plan(&Machines::new(), Manner::AsAsked)
    }

    /// `guests` are by offer, founders among them. `None` if they find no hosts, or cost too much.
    pub fn attempt(&self, guests: &[u32]) -> Option<Trial> {
        let mut candidates = self.machines(&self.with_hosts(guests), &Machines::new());
        let mut best: Option<Trial> = None;
        for cuts in 0..=MOST_CUTS {
            let mut trial = self.choose_among(&candidates)?;
            if rent(&trial.new) <= self.budget {
                trial.is_proven &= cuts == 0;
                return best.filter(|it| !trial.beats(it)).or(Some(trial));
            }
            let thrifty = self
                .plan(&candidates, Manner::Thrifty)
                .filter(|it| rent(&it.new) < rent(&trial.new));
            let within = self
                .plan(&self.cut(thrifty.unwrap_or(trial))?, Manner::AsAsked)
                .filter(|it| rent(&it.new) <= self.budget)?;
            let rest = self.budget.millionths() - rent(&within.new).millionths();
            let affordable = self.market.offers.iter().zip(&self.shown).map(|(offer, shown)| {
                let taken = within.new.values().filter(|it| it.offer == offer.name).count() as u32;
                let is_open = !offer.is_counted() && offer.build.price.millionths() <= rest;
                if is_open { shown.saturating_sub(taken) } else { 0 }
            });
            candidates = self.machines(&affordable.collect_vec(), &within.new);
            best =
                best.filter(|it| !within.beats(it)).or(Some(Trial { is_proven: false, ..within }));
        }
        best
    }

    fn choose_among(&self, candidates: &Machines) -> Option<Trial> {
        let mut best = self.plan(candidates, Manner::AsAsked)?;
        let loose = self.unspread.as_ref().and_then(|_| self.plan(candidates, Manner::Unspread));
        let mut chosen = loose.map(|it| it.new).unwrap_or_default();
        // Evening out may take a few more than packing.
        for _ in (0..MOST_CUTS).filter(|_| self.unspread.is_some()) {
            if let Some(trial) = self.plan(&chosen, Manner::AsAsked).filter(|it| it.beats(&best)) {
                best = trial;
            }
            let more = candidates.iter().find(|(name, it)| {
                !chosen.contains_key(*name) && chosen.values().any(|own| own.offer == it.offer)
            });
            chosen.extend(more.map(|(name, it)| (name.clone(), it.clone())));
        }
        Some(best)
    }

    /// Keeps the machines of whole applications, in their order, as far as the cap goes. Of the next it keeps a part.
    fn cut(&self, Trial { plan, new, .. }: Trial) -> Option<Machines> {
        let nodes = plan.tenants().flat_map(|(_, it)| &it.pods).map(|it| &it.node);
        let mut kept: Machines = new
            .iter()
            .filter(|(_, it)| it.lodging.is_some() || it.build.founds)
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect();
        let hosts = new.values().filter_map(|it| Some(&it.lodging.as_ref()?.host));
        for name in hosts.chain(nodes) {
            let Some(machine) = new.get(name).filter(|_| !kept.contains_key(name)) else {
                continue;
            };
            if rent(&kept).millionths() + machine.build.price.millionths()
                <= self.budget.millionths()
            {
                kept.insert(name.clone(), machine.clone());
            }
        }
        (rent(&kept) <= self.budget).then_some(kept)
    }

    /// For each offer: so many guests, and of the others those that are shown or could host them.
    fn with_hosts(&self, guests: &[u32]) -> Vec<u32> {
        let offers = || self.market.offers.iter().enumerate();
        let mut counts = offers()
            .map(|(place, it)| if it.is_counted() { guests[place] } else { self.shown[place] })
            .collect_vec();
        for (hosting, guests) in
            offers().filter_map(|(place, it)| Some((it.hosting.as_ref()?, guests[place])))
        {
            let hosts = offers().filter(|(place, it)| {
                !it.is_counted() && self.kinds[*place].count > 0 && takes(it, hosting)
            });
            let each = |it: &Offer| {
                it.build.price.millionths()
                    / u64::from(hosting.needs.times_within(&it.build.resources).min(guests).max(1))
            };
            let roomy = hosts.clone().sorted_by_key(|(_, it)| each(it)).take(MOST_HOSTS);
            for (place, _) in hosts
                .sorted_by_key(|(_, it)| it.build.price)
                .take(MOST_HOSTS)
                .chain(roomy)
                .unique_by(|it| it.0)
            {
                counts[place] = counts[place].saturating_add(guests).min(self.kinds[place].count);
            }
        }
        counts
    }

    /// So many more of each offer, beside `kept`, under names that no node has.
    fn machines(&self, counts: &[u32], kept: &Machines) -> Machines {
        let nodes = self.fleet.values().flat_map(|it| it.nodes.values());
        let nodes = nodes
            .flat_map(|it| {
                [Some(it.name.as_str()), it.labels.get(MACHINE_LABEL).map(String::as_str)]
            })
            .flatten();
        let taken: BTreeSet<&str> = nodes
            .chain(self.market.machines.keys().chain(kept.keys()).map(NodeName::as_str))
            .collect();
        let mut all = kept.clone();
        for (offer, count) in self.market.offers.iter().zip(counts) {
            let names = (1..)
                .map(|it: u32| format!("{}-{it}", offer.name))
                .filter(|it| !taken.contains(it.as_str()));
            let machine = Machine {
                offer: offer.name.clone(),
                build: offer.build.clone(),
                lodging: None,
                state: MachineState::Planned,
                node: None,
                holds_strangers: None,
            };
            all.extend(names.take(*count as usize).map(|it| (NodeName::new(&it), machine.clone())));
        }
        all
    }

    fn plan(&self, candidates: &Machines, manner: Manner) -> Option<Trial> {
        let offer =
            |machine: &Machine| self.market.offers.iter().find(|it| it.name == machine.offer);
        let guests: BTreeMap<&NodeName, &Offer> = candidates
            .iter()
            .filter_map(|(name, it)| Some((name, *offer(it).filter(|it| it.hosting.is_some())?)))
            .collect();
        let (fleet, lodgers) = (self.fleet_with(candidates, manner), self.lodgers(&guests));
        // Spreading is a default, and no reason to spend.
        let settings = PlacementSettings {
            objective: match manner {
                Manner::Thrifty => PlacementSettings::default().objective,
                _ => self.input.settings.objective.with_price_for_ties(),
            },
            spread: false,
            elastic: Some(false),
            ..self.input.settings.clone()
        };
        let applications = match self.unspread.as_ref().filter(|_| manner == Manner::Unspread) {
            Some(all) => [&lodgers].into_iter().chain(all).collect(),
            None => [&lodgers].into_iter().chain(self.input.applications.iter().copied()).collect(),
        };
        let mut plan = crate::plan::plan(&PlanInput {
            applications,
            fleet: &fleet,
            settings: &settings,
            mode: Mode::Place,
            ..self.input.clone()
        });
        let lodged = plan.applications.remove(&lodgers.name).filter(|it| it.refusal.is_none())?;
        let mut new = candidates.clone();
        for placement in &lodged.placements {
            let (name, node) =
                (NodeName::new(&placement.address.1.name), &placement.pods.first()?.node);
            let host = self
                .market
                .machines
                .iter()
                .find(|(_, it)| it.node.as_ref() == Some(node))
                .map_or(node, |(name, _)| name);
            let Hosting { cluster, needs, .. } = guests.get(&name)?.hosting.clone()?;
            new.get_mut(&name)?.lodging = Some(Lodging { cluster, host: host.clone(), needs });
        }
        let in_use = hosting(&plan);
        let paid =
            self.market.machines.iter().map(|(name, it)| (&it.build.cluster, it.node_name(name)));
        let is_busy = |it: &(_, &NodeName)| {
            in_use.contains(it)
                || fleet.get(it.0).is_some_and(|all| {
                    all.pods.iter().any(|pod| pod.node == *it.1 && !pod.is_daemon())
                })
        };
        let paid: f64 = paid
            .filter(is_busy)
            .filter_map(|(cluster, name)| fleet.get(cluster)?.nodes.get(name))
            .map(|it| demand::weight(it, &settings))
            .sum();
        let is_proven = plan.cost.objective == plan.cost.objective_bound
            && paid == 0.0
            && plan.accepted().all(|(_, it)| !it.is_unproven);
        let cost = plan.cost.objective - paid + forgone(&plan);
        Some(Trial { new: used(&new, &plan), wants: Wants::of(&plan), cost, is_proven, plan })
    }

    /// What there is wins a tie, and a node whose cost is not known is taken to be paid for.
    fn fleet_with(&self, candidates: &Machines, manner: Manner) -> Fleet {
        let mut fleet = self.fleet.clone();
        for node in fleet.values_mut().flat_map(|it| it.nodes.values_mut()) {
            node.price = Some(Price::from_millionths(
                node.price
                    .filter(|_| manner != Manner::Thrifty)
                    .map_or(0, Price::millionths)
                    .saturating_sub(1),
            ));
            (node.watts, node.carbon_intensity) =
                (node.watts.or(Some(Default::default())), node.carbon_intensity.or(Some(0.0)));
        }
        let hungriest = self
            .market
            .offers
            .iter()
            .filter_map(|it| it.build.watts)
            .chain([crate::fleet::Watts::from_millionths(1_000_000)])
            .max();
        let unlodged = candidates.iter().map(|(name, it)| {
            let mut machine = Machine { lodging: None, ..it.clone() };
            machine.build.price = machine.build.price.max(Price::from_millionths(1));
            machine.build.watts = machine.build.watts.or(hungriest);
            (name.clone(), machine)
        });
        furnish(&fleet, &unlodged.collect())
    }

    /// An application with a pod for each guest. Its name puts it first among those that are new.
    fn lodgers(&self, guests: &BTreeMap<&NodeName, &Offer>) -> Application {
        let nested = self.market.offers.iter().filter(|it| it.hosting.is_some()).map(|it| &it.name);
        let nested = nested
            .chain(
                self.market.machines.values().filter(|it| it.lodging.is_some()).map(|it| &it.offer),
            )
            .unique()
            .collect_vec();
        let component = |(name, offer): (&&NodeName, &&Offer)| {
            let Hosting { cluster, host, tolerates, needs } = offer.hosting.as_ref()?;
            let (selector, rule) = match host {
                Host::Offer(host) => {
                    (json!({}), json!({"key": OFFER_LABEL, "operator": "In", "values": [host]}))
                }
                Host::Labels(labels) => (
                    json!(labels),
                    json!({"key": OFFER_LABEL, "operator": "NotIn", "values": nested}),
                ),
            };
            let tolerations =
                tolerates.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect_vec();
            let mut spec = json!({"nodeSelector": selector, "tolerations": tolerations, "containers": [{"name": "guest", "resources": {"requests": needs}}]});
            crate::fleet::require_nodes(&mut spec, &[json!({"matchExpressions": [rule]})]);
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": SYSTEM_NAMESPACE}, "spec": spec});
            let manifest =
                Manifest { object: Object(pod).into(), position: offer.position.clone() };
            Some(Component::new(name.as_str(), cluster.clone(), vec![manifest]))
        };
        Application::imagined(
            &AppName::new(" guests"),
            guests.iter().filter_map(component).collect(),
        )
    }
}

/// Whether a machine of this offer could be the host.
fn takes(offer: &Offer, Hosting { cluster, host, needs, tolerates }: &Hosting) -> bool {
    let is_meant = match host {
        Host::Offer(name) => *name == offer.name,
        Host::Labels(labels) => {
            offer.hosting.is_none()
                && labels.iter().all(|(key, it)| offer.build.labels.get(key) == Some(it))
        }
    };
    is_meant
        && offer.build.taints.iter().all(|it| it.is_soft() || tolerates.contains(&it.key))
        && *cluster == offer.build.cluster
        && needs.is_within(&offer.build.resources)
}

fn without_spread(applications: &[&Application]) -> Option<Vec<Application>> {
    let path = |it: &Object| {
        Some([pod_template_path(&it.kind())?, &["spec", "topologySpreadConstraints"]].concat())
    };
    let is_hard = |it: &Object| {
        path(it).is_some_and(|path| {
            json::items(it.at(&path)).iter().any(|it| it["whenUnsatisfiable"] != "ScheduleAnyway")
        })
    };
    let loosen = |application: &&Application| {
        let mut application = Application::clone(application);
        for object in application
            .components
            .iter_mut()
            .flat_map(|it| &mut it.manifests)
            .map(|it| &mut it.object)
            .filter(|it| is_hard(it))
        {
            path(object).into_iter().for_each(|path| _ = json::remove(&mut object.0, &path));
        }
        application
    };
    applications
        .iter()
        .flat_map(|it| it.manifests())
        .any(|it| is_hard(&it.object))
        .then(|| applications.iter().map(loosen).collect())
}

fn rent(machines: &Machines) -> Price {
    machines.values().map(|it| it.build.price).sum()
}
