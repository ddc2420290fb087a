//! The rules that depend on the node alone, and selectors. The checker has its own reading of them.

use crate::fleet::{
    Labels, Node, NodeRules, NodeTerm, Operator, PodShape, Requirement, STRICT_TAINTS, Selector,
    Taint, Toleration,
};

/// What keeps a pod off a node, room aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Selector,
    Affinity,
    NotReady,
    Cordon,
    Taint,
    Volume,
    HostPort,
    PodAffinity,
    AntiAffinity,
    Spread,
    Quota,
}

pub fn obstacle(rules: &NodeRules, node: &Node) -> Option<Obstacle> {
    let repelling = || node.taints.iter().find(|taint| !is_tolerated(&rules.tolerations, taint));
    let unreachable = |terms: &Vec<NodeTerm>| !terms.iter().any(|term| matches(term, node));
    unselected(rules, node)
        .or_else(|| {
            rules.node_name.as_ref().filter(|name| **name != node.name).map(|_| Obstacle::Selector)
        })
        .or_else(|| (!node.ready).then_some(Obstacle::NotReady))
        .or_else(|| {
            repelling()
                .map(|taint| if taint.is_cordon() { Obstacle::Cordon } else { Obstacle::Taint })
        })
        .or_else(|| rules.volumes.iter().any(unreachable).then_some(Obstacle::Volume))
}

/// Only the node selector and the required node affinity.
pub fn unselected(rules: &NodeRules, node: &Node) -> Option<Obstacle> {
    if rules.selector.iter().any(|(key, value)| node.labels.get(key) != Some(value)) {
        return Some(Obstacle::Selector);
    }
    rules
        .terms
        .as_ref()
        .filter(|terms| !terms.iter().any(|term| matches(term, node)))
        .map(|_| Obstacle::Affinity)
}

/// The weight of the preferences about nodes that this one goes against.
pub fn dislike(shape: &PodShape, node: &Node) -> u32 {
    let unmet = shape
        .preferences
        .nodes
        .iter()
        .filter(|(_, term)| !matches(term, node))
        .map(|(weight, _)| weight.unsigned_abs());
    let unwelcome =
        node.soft_taints.iter().filter(|taint| !is_tolerated(&shape.node_rules.tolerations, taint));
    unmet.chain(unwelcome.map(|_| 100)).sum()
}

pub fn selects(selector: &Selector, labels: &Labels) -> bool {
    selector.as_ref().is_some_and(|rules| {
        rules.iter().all(|rule| holds(rule, labels.get(&rule.key).map(String::as_str)))
    })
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

pub fn is_tolerated(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| {
        (toleration.effect.is_empty() || toleration.effect == taint.effect)
            && (toleration.key.is_empty() && !STRICT_TAINTS.contains(&taint.key.as_str())
                || toleration.key == taint.key)
            && (toleration.operator == "Exists" || toleration.value == taint.value)
    })
}
