//! Guards for workloads that a commit takes from one cluster to another.

use std::collections::{BTreeMap, BTreeSet};

use super::compare::Comparison;
use super::roster::{Hold, Roster};
use super::step::{Finding, Step};
use super::{Decision, prune};
use crate::cluster::Inventory;
use crate::diagnostic::Diagnostic;
use crate::fleet::{Address, AppName, ClusterName, Contact, Fleet, ObjectKey, pod_template_path};
use crate::render::{Application, Piece, pieces};

/// So many clusters may refuse an application before its objects are taken to be at fault.
const MOST_BARRED: usize = 2;

/// The workloads that each application has left behind, in a cluster or altogether.
fn left_behind<'a>(
    roster: &Roster,
    inventory: &'a Inventory,
) -> BTreeMap<&'a AppName, Vec<&'a Address>> {
    let mut left: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for address in prune::leftovers(roster.head, inventory)
        .into_iter()
        .filter(|it| pod_template_path(&it.1.kind).is_some())
    {
        left.entry(&inventory.objects[address].application).or_default().push(address);
    }
    left
}

/// Holds what would leave its data, or would run twice.
pub fn hold(roster: &mut Roster, inventory: &Inventory, fleet: &Fleet) {
    if fleet.len() < 2 {
        return;
    }
    for (name, left) in left_behind(roster, inventory) {
        let Some(application) =
            roster.head.applications.get(name).filter(|_| !roster.is_held(name))
        else {
            continue;
        };
        let is_new = |it: &Piece| {
            inventory.objects.keys().all(|(cluster, key)| {
                *key != it.key || !it.floats() && *cluster != it.component.cluster
            })
        };
        let arriving: Vec<Piece> =
            pieces(&application.components).into_iter().filter(is_new).collect();
        let was_chosen = inventory.divisions.contains_key(name);
        let uprooted = arriving
            .iter()
            .filter(|it| it.is_rooted && was_chosen)
            .find_map(|piece| Some((piece, left.iter().find(|it| it.1 == piece.key)?)));
        let unseen = left.iter().find(|(cluster, _)| {
            fleet.get(cluster).is_some_and(|it| it.contact == Contact::Unknown)
        });
        let doubled = arriving.iter().find(|it| is_single(it, application)).zip(unseen);
        let (hold, piece, problem) = match (uprooted, doubled) {
            (Some((piece, (cluster, _))), _) => {
                let problem = Diagnostic::error(format!(
                    "`{}` would leave its data in `{cluster}`",
                    piece.names[0]
                ));
                (Hold::INVALID, piece, problem.hint("name that cluster under `topology`; or move it under `placement` first, with `failOver`"))
            }
            (_, Some((piece, (cluster, key)))) => {
                let problem = Diagnostic::error(format!(
                    "`{}` might run twice, as {key} may still run in `{cluster}`",
                    piece.names[0]
                ));
                (
                    Hold::Failed,
                    piece,
                    problem.hint("it starts once that cluster answers, or counts as lost"),
                )
            }
            _ => continue,
        };
        let position = piece.component.manifests.first().map(|it| it.position.clone());
        roster.hold(name, hold, vec![Diagnostic { position, ..problem }]);
    }
}

fn is_single(piece: &Piece, application: &Application) -> bool {
    let is_opted_in = application
        .placement
        .iter()
        .any(|it| piece.names.iter().any(|name| it.fail_over.contains(name)));
    !is_opted_in
        && (piece.is_rooted
            || piece.object.at(&["spec", "replicas"]).as_u64().is_none_or(|it| it == 1))
}

/// The clusters that an application may not leave yet, as a workload of it is not ready in its new one.
pub fn unfinished<'a>(
    roster: &Roster,
    inventory: &'a Inventory,
    steps: &[Step],
) -> BTreeSet<(&'a AppName, &'a ClusterName)> {
    let unready: BTreeSet<&ObjectKey> =
        steps.iter().filter(|it| !it.is_ready()).map(|it| &it.address.1).collect();
    let left = left_behind(roster, inventory)
        .into_iter()
        .flat_map(|(name, all)| all.into_iter().map(move |it| (name, it)));
    left.filter(|(_, (_, key))| unready.contains(key))
        .map(|(name, (cluster, _))| (name, cluster))
        .collect()
}

/// The clusters that have refused an application which could go to others.
#[derive(Default)]
pub struct Bars {
    pub clusters: BTreeMap<AppName, BTreeSet<ClusterName>>,
    reasons: BTreeMap<AppName, Vec<Diagnostic>>,
    exhausted: BTreeSet<AppName>,
}

impl Bars {
    /// Says whether to plan again.
    pub fn learn(
        &mut self,
        decision: &Decision,
        comparison: &Comparison,
        inventory: &Inventory,
    ) -> bool {
        let before = self.clusters.clone();
        let is_unplaced = |name: &&AppName| decision.roster.lacks_room(name);
        let mut hopeless: Vec<AppName> =
            self.clusters.keys().filter(is_unplaced).cloned().collect();
        for (name, (_, problems)) in
            comparison.refused.iter().filter(|(it, _)| !self.exhausted.contains(it))
        {
            let has_choice =
                decision.plan.applications.get(name).is_some_and(|it| it.divided.is_some());
            let own = || comparison.steps.iter().filter(|it| it.application == *name);
            let runs_in = |cluster: &ClusterName| {
                own().any(|it| {
                    it.address.0 == *cluster
                        && pod_template_path(&it.address.1.kind).is_some()
                        && it.seen.is_some()
                        && inventory.objects.contains_key(&it.address)
                })
            };
            let refusing: BTreeSet<_> = own()
                .filter(|it| it.finding == Finding::Refused)
                .map(|it| it.address.0.clone())
                .collect();
            if !has_choice || refusing.is_empty() || refusing.iter().any(runs_in) {
                continue;
            }
            let barred = self.clusters.entry(name.clone()).or_default();
            hopeless.extend(
                (barred.len() >= MOST_BARRED || refusing.is_subset(barred)).then(|| name.clone()),
            );
            barred.extend(refusing);
            self.reasons.entry(name.clone()).or_default().extend_from_slice(problems);
        }
        for name in hopeless {
            self.clusters.remove(&name);
            self.reasons.remove(&name);
            self.exhausted.insert(name);
        }
        self.clusters != before
    }

    pub fn tell(self, roster: &mut Roster) {
        for (name, problems) in self.reasons {
            let warning = |it: Diagnostic| Diagnostic {
                position: it.position,
                hint: it.hint,
                ..Diagnostic::warning(format!("another cluster is chosen, as {}", it.message))
            };
            roster.note(&name, problems.into_iter().map(warning).collect());
        }
    }
}
