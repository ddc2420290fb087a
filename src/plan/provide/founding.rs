//! Clusters that are not there until a machine founds them.

use std::collections::BTreeMap;

use crate::diagnostic::Diagnostic;
use crate::fleet::{
    AppName, ClusterName, MACHINE_LABEL, Machines, Node, ObjectKey, Snapshot, is_system_namespace,
};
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
            "`{}` is to go to the cluster `{}`, which is not there",
            component.name, component.cluster
        ));
        let position = component.manifests.first().map(|it| it.position.clone());
        let hint =
            "no offer can found it now, with room for this; the warnings about offers say why";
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

/// What is in a cluster besides its own parts, these machines, and the workloads that `may_leave`.
pub fn tenant(
    snapshot: &Snapshot,
    machines: &Machines,
    may_leave: impl Fn(&ObjectKey) -> bool,
) -> Option<String> {
    let is_made = |node: &Node| {
        let label = node.labels.get(MACHINE_LABEL).map(String::as_str);
        machines
            .iter()
            .any(|(own, it)| *it.node_name(own) == node.name || label == Some(own.as_str()))
    };
    let workload = snapshot.workloads.keys().find(|it| {
        !is_system_namespace(it.namespace.as_deref().unwrap_or_default()) && !may_leave(it)
    });
    (snapshot.admission.volumes().next().map(|it| it.key().to_string()))
        .or(workload.map(ToString::to_string))
        .or(snapshot
            .nodes
            .values()
            .find(|it| !is_made(it))
            .map(|it| format!("the node {}", it.name)))
}
