//! Plans, judges and checks, holding applications back until what is left may be applied.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};

use super::provision::{Provision, Shop};
use super::prune;
use super::roster::{Hold, Roster, Version};
use super::verdicts::Verdicts;
use crate::ampl::MetricValues;
use crate::cluster::Inventory;
use crate::diagnostic::{Diagnostic, Redactor, has_errors, quoted_list};
use crate::fleet::{Address, AppName, ClusterName, Fleet};
use crate::plan::{
    self, CheckedPlan, Demand, Demands, Mode, Past, Plan, PlanInput, Provided, Refusal,
};
use crate::policy::Case;
use crate::render::{Application, reservations};
use crate::supply::PASS_LABEL;

/// Everything besides the repository that a decision depends on.
pub struct World<'a> {
    pub fleet: &'a Fleet,
    /// The values of `--metric`.
    pub metrics: &'a MetricValues,
    /// What an application with a metric model is planned for instead.
    pub demand: &'a dyn Fn(&PlanInput, &Application) -> Option<Demand>,
    pub inventory: &'a Inventory,
    /// The clusters whose kubeconfig the reconciler would find. `None` if its flags are not known.
    pub foundable: Option<&'a BTreeSet<ClusterName>>,
    pub past: &'a Past,
    pub mode: Mode,
    pub report: &'a dyn Fn(&str),
    pub verdicts: &'a Verdicts,
    pub redactor: &'a Redactor,
}

pub struct Decision<'a> {
    pub roster: Roster<'a>,
    pub plan: CheckedPlan,
    pub provision: Provision,
    pub demands: Demands,
    /// The objects that have left Git, and whose room the plan may count on.
    pub leaving: BTreeMap<Address, AppName>,
}

impl Decision<'_> {
    /// That which the plan is for.
    pub fn fleet<'f>(&'f self, real: &'f Fleet) -> &'f Fleet {
        self.provision.fleet.as_ref().unwrap_or(real)
    }
}

pub fn decide<'a>(mut roster: Roster<'a>, world: &World) -> Result<Decision<'a>> {
    let widened = super::provision::with_unfounded(roster.head, world);
    let fleet = widened.as_ref().unwrap_or(world.fleet);
    let mut shop = Shop::open(roster.head, fleet, world);
    let (users, mut running) =
        (roster.head.supply.users(), fleet.values().flat_map(|it| it.workloads.values()));
    let has_passes =
        !users.is_empty() || running.any(|it| it.shape.labels.contains_key(PASS_LABEL));
    loop {
        let active = roster.active();
        let astray: Vec<_> = active
            .iter()
            .filter_map(|it| Some((&it.application.name, missing_cluster(it.application, fleet)?)))
            .collect();
        if !astray.is_empty() {
            let hold = Hold::Refused(Refusal::Unplaced { proven: true });
            astray
                .into_iter()
                .for_each(|(name, problem)| _ = roster.hold(name, hold, vec![problem]));
            continue;
        }
        if super::provision::hold_without_namespace(&mut roster, fleet) {
            continue;
        }
        let mut leaving = prune::leaving(&roster, world.inventory);
        let common = Demands::from(Demand::from(world.metrics.clone()));
        let carry_over = |it: &Version| {
            reservations::carry_over(it.application, roster.earlier(it), &users, fleet)
                .map(Box::new)
        };
        let carried: Vec<_> = active.iter().map(|it| has_passes.then(|| carry_over(it))?).collect();
        let applications = active.iter().zip(&carried);
        let input = PlanInput {
            applications: applications
                .map(|(it, carried)| carried.as_deref().unwrap_or(it.application))
                .collect(),
            keeping_size: active
                .iter()
                .filter(|version| version.keeps_size)
                .map(|version| &version.application.name)
                .collect(),
            fleet,
            demands: &common,
            settings: &roster.head.config.placement,
            past: world.past,
            mode: world.mode,
            report: world.report,
            leaving: &leaving,
        };
        let own = input
            .applications
            .iter()
            .filter_map(|it| Some((it.name.clone(), (world.demand)(&input, it)?)));
        let demands = Demands { own: own.collect(), ..common.clone() };
        let input = PlanInput { demands: &demands, ..input };
        let Provided { plan, setting, new, ending } = plan::provide(&input, &shop.market());
        if shop.vet(&new, roster.head, world) {
            continue;
        }
        let input = setting.as_ref().map_or(input.clone(), |(fleet, past)| PlanInput {
            fleet,
            past,
            ..input
        });

        // Policies come first: what they refuse must not be the reason that another has no room.
        let (denied, warned): (Vec<_>, Vec<_>) = findings(&active, &plan, input.fleet, world)
            .into_iter()
            .partition(|(_, it)| has_errors(it));
        if !denied.is_empty() {
            denied
                .into_iter()
                .for_each(|(name, problems)| _ = roster.hold(name, Hold::Denied, problems));
            continue;
        }
        let mut fell_back = false;
        for (name, application) in &plan.applications {
            if let Some(refusal) = application.refusal {
                fell_back |=
                    roster.hold(name, Hold::Refused(refusal), application.problems.clone());
            }
        }
        if fell_back || super::provision::hold_followers(&mut roster, &plan, &new, world.inventory)
        {
            continue;
        }
        warned.into_iter().for_each(|(name, problems)| roster.note(name, problems));
        plan.accepted()
            .for_each(|(name, application)| roster.note(name, application.problems.clone()));
        let accepted: Vec<AppName> = plan.accepted().map(|(name, _)| name.clone()).collect();
        let checked = plan::check(&input, plan).or_else(|violations| {
            // A slip in saving money must not stop every deployment.
            tracing::warn!(?violations, "the cheapest plan failed its check, which is a fault in Stowage; taking any that fits");
            let input = PlanInput { mode: Mode::Fit, ..input.clone() };
            let simple = plan::plan(&input);
            let is_same = simple.accepted().map(|(name, _)| name).eq(&accepted);
            if is_same { plan::check(&input, simple) } else { Err(violations) }
        });
        let checked = checked.and_then(|plan| {
            let violations = plan::check_machines(&input, &plan, &shop.market(), &new);
            if violations.is_empty() { Ok(plan) } else { Err(violations) }
        });
        let plan = checked.map_err(|violations| {
            let violations: Vec<String> = violations.iter().map(ToString::to_string).collect();
            anyhow!(
                "the plan failed its check and was dropped, which is a fault in Stowage: {}",
                violations.join("; ")
            )
        })?;
        let mut provision = shop.close(&roster, &input, &plan, &new, world);
        (provision.fleet, provision.ending) = (setting.map(|(fleet, _)| fleet).or(widened), ending);
        leaving.retain(|_, owner| !roster.is_held(owner));
        return Ok(Decision { roster, plan, provision, demands, leaving });
    }
}

fn missing_cluster(application: &Application, fleet: &Fleet) -> Option<Diagnostic> {
    let component = application
        .components
        .iter()
        .find(|it| !it.cluster.is_any() && !fleet.contains_key(&it.cluster))?;
    let (what, hint) = match component.cluster.as_str() {
        labels if labels.contains('=') => {
            ("with the labels ", "labels are under [clusters.NAME] in stowage.toml".to_owned())
        }
        name => (
            "",
            format!(
                "the clusters are {}; another comes from --cluster, a Secret, or snapshot/{name}.json",
                quoted_list(fleet.keys())
            ),
        ),
    };
    let problem = Diagnostic::error(format!(
        "`{}` is to go to a cluster {what}`{}`, and there is none",
        component.name, component.cluster
    ));
    let position = component.manifests.first().map(|it| it.position.clone());
    Some(Diagnostic { position, ..problem.hint(hint) })
}

/// Each application answers to the policies of its own revision.
fn findings<'a>(
    active: &[Version<'a>],
    plan: &Plan,
    fleet: &Fleet,
    world: &World,
) -> Vec<(&'a AppName, Vec<Diagnostic>)> {
    let mut by_revision: BTreeMap<_, (&[_], Vec<_>, Vec<_>)> = BTreeMap::new();
    for Version { application, revision, .. } in active {
        let Some(sized) = plan
            .applications
            .get(&application.name)
            .filter(|sized| sized.refusal != Some(Refusal::Invalid))
        else {
            continue;
        };
        let (_, names, cases) =
            by_revision.entry(&revision.id).or_insert((&revision.policies, Vec::new(), Vec::new()));
        names.push(&application.name);
        let manifests = sized.manifests().map(|(_, manifest)| manifest).collect();
        let placed = sized.refusal.is_none().then_some((&sized.placements[..], fleet));
        cases.push(Case { placed, ..Case::of(&application.name, manifests) });
    }
    let judged = by_revision.into_values().flat_map(|(policies, names, cases)| {
        names.into_iter().zip(world.verdicts.judge(policies, &cases, world.redactor))
    });
    judged.filter(|(_, problems)| !problems.is_empty()).collect()
}
