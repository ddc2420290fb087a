//! Which nodes a pod may use, room aside. The checker has its own reading of these rules.

use crate::fleet::{Node, NodeTerm, Operator, Requirement, Rules, Taint, Toleration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Selector,
    Affinity,
    NotReady,
    Cordon,
    Taint,
}

/// The first rule that keeps the pod off the node.
pub fn obstacle(rules: &Rules, is_daemon: bool, node: &Node) -> Option<Obstacle> {
    let selected = rules.node_name.as_ref().is_none_or(|name| *name == node.name)
        && rules.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value));
    if !selected {
        return Some(Obstacle::Selector);
    }
    if rules.node_terms.as_ref().is_some_and(|terms| !terms.iter().any(|term| matches(term, node)))
    {
        return Some(Obstacle::Affinity);
    }
    if !node.ready {
        return Some(Obstacle::NotReady);
    }
    let repels = |taint: &&Taint| {
        // The DaemonSet controller gives its pods a toleration for cordons.
        !(is_daemon && taint.is_cordon()
            || rules.tolerations.iter().any(|toleration| tolerates(toleration, taint)))
    };
    node.taints
        .iter()
        .find(repels)
        .map(|taint| if taint.is_cordon() { Obstacle::Cordon } else { Obstacle::Taint })
}

fn matches(term: &NodeTerm, node: &Node) -> bool {
    // A term without requirements selects nothing.
    *term != NodeTerm::default()
        && term
            .match_expressions
            .iter()
            .all(|rule| holds(rule, node.labels.get(&rule.key).map(String::as_str)))
        && term
            .match_fields
            .iter()
            .all(|rule| holds(rule, (rule.key == "metadata.name").then(|| node.name.as_str())))
}

fn holds(rule: &Requirement, value: Option<&str>) -> bool {
    let listed = value.is_some_and(|value| rule.values.iter().any(|allowed| allowed == value));
    let order = || match rule.values.as_slice() {
        [limit] => Some(value?.parse::<i64>().ok()?.cmp(&limit.parse().ok()?)),
        _ => None,
    };
    match rule.operator {
        Operator::In => listed,
        Operator::NotIn => !listed,
        Operator::Exists => value.is_some(),
        Operator::DoesNotExist => value.is_none(),
        Operator::Gt => order().is_some_and(|order| order.is_gt()),
        Operator::Lt => order().is_some_and(|order| order.is_lt()),
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    (toleration.effect.is_empty() || toleration.effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && (toleration.operator == "Exists" || toleration.value == taint.value)
}
