//! Clusters that are not there until a machine founds them.

use std::collections::BTreeMap;

use crate::diagnostic::Diagnostic;
use crate::fleet::{AppName, ClusterName, Snapshot};
use crate::plan::{ApplicationPlan, PlanInput, Refusal};
use crate::render::Application;

/// Refuses the applications that name a cluster which has no founder in this fleet.
pub fn refuse_homeless(input: &PlanInput, plans: &mut BTreeMap<AppName, ApplicationPlan>) {
    let is_unfounded = |it: &ClusterName| input.fleet.get(it).is_some_and(|it| it.is_unfounded);
    if !input.fleet.keys().any(is_unfounded) {
        return;
    }
    for application in &input.applications {
        let homeless = application.components.iter().find(|it| is_unfounded(&it.cluster));
        let plan = plans.get_mut(&application.name);
        let plan = plan.filter(|it| it.refusal != Some(Refusal::Invalid));
        let Some((component, plan)) = homeless.zip(plan) else { continue };
        let problem = Diagnostic::error(format!(
            "`{}` is to go to the cluster `{}`, and no offer founds that with room for it",
            component.name, component.cluster
        ));
        let position = component.manifests.first().map(|it| it.position.clone());
        let hint = "see to the offers' sizes and limits, and to the cap";
        plan.problems.retain(|it| !it.is_error());
        plan.refuse(
            Refusal::Unplaced { proven: false },
            Diagnostic { position, ..problem.hint(hint) },
        );
    }
}

/// Whether it names the cluster, or lets Stowage choose it.
pub fn may_use(application: &Application, cluster: &ClusterName, snapshot: &Snapshot) -> bool {
    application.components.iter().any(|it| it.cluster == *cluster)
        || application.placement.iter().any(|it| it.allows(cluster, &snapshot.settings))
}
