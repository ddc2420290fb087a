//! Keeps at each device the guard that its terms call for.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use super::Tender;
use crate::cluster::{Guard, Inventory};
use crate::fleet::{GUARD_LABEL, Moment, NodeName, has_finished};

/// No watch tells of a policy that someone has deleted.
const POLICY_LASTS: Duration = Duration::from_mins(1);

pub struct Guards {
    image: String,
    /// The guard that each device's policy was last found to fit, and when.
    policies: BTreeMap<NodeName, (Option<String>, Moment)>,
}

/// How a change of guard has gone.
pub(super) struct Relief {
    /// Whether an old one has just been sent away. The scheduler may still count it.
    pub is_under_way: bool,
    pub trouble: Option<String>,
}

impl Guards {
    pub fn new(image: String) -> Self {
        Self { image, policies: BTreeMap::new() }
    }

    pub(super) fn forget_all_but(&mut self, inventory: &Inventory) {
        self.policies.retain(|name, _| inventory.devices.contains_key(name));
    }
}

impl Tender<'_, '_> {
    /// The new guard comes before the old one goes. The pod and the policy each serve without the other.
    pub(super) async fn guard(&mut self, is_closed: bool) -> Relief {
        let (cluster, node, now) = (self.cluster, &self.record.device.name, self.upkeep.now);
        let Guards { image, policies } = &mut *self.guards;
        let passes = if is_closed { Some(Vec::new()) } else { self.record.device.passes() };
        let wanted = passes.map(|passes| Guard { node, passes, image });
        let name = wanted.as_ref().map(Guard::name);
        let posted = self.residents.on(node).filter(|it| {
            it.label(GUARD_LABEL) == Some(node.as_str())
                && it.metadata("namespace") == Some(cluster.home())
        });
        let (current, stale): (Vec<_>, Vec<_>) =
            posted.partition(|it| Some(it.name()) == name.as_deref() && !has_finished(it));

        let lacking = wanted.as_ref().filter(|_| current.is_empty());
        let of_pods = async {
            if let Some(guard) = lacking {
                cluster.post_guard(guard).await?;
            }
            for pod in &stale {
                cluster.own().delete(pod).await?;
            }
            Ok(())
        };
        let of_pods = of_pods.await;
        let is_known = policies
            .get(node)
            .is_some_and(|(known, when)| *known == name && now.since(*when) < POLICY_LASTS);
        let of_policy = match &wanted {
            _ if is_known && lacking.is_none() => None,
            Some(guard) => Some(cluster.post_guard_policy(guard).await),
            None => Some(cluster.lift_guard_policy(node).await),
        };
        policies.extend(matches!(of_policy, Some(Ok(()))).then(|| (node.clone(), (name, now))));
        let is_under_way = of_pods.is_ok() && !stale.is_empty();
        let errors = [of_pods].into_iter().chain(of_policy).filter_map(Result::err).join("; ");
        self.upkeep.outcome.has_more |= is_under_way || !errors.is_empty();
        Relief {
            is_under_way,
            trouble: (!errors.is_empty()).then(|| format!("its guard cannot be changed: {errors}")),
        }
    }
}
