//! The scheduler's node rules, written a second time so that one slip cannot pass both.

use crate::fleet::{Node, Operator, Replicas, Requirement, Workload};

pub fn admits(node: &Node, workload: &Workload) -> bool {
    let rules = &workload.shape.rules;
    if !node.ready || rules.node_name.iter().any(|name| name != &node.name) {
        return false;
    }
    for (key, wanted) in &rules.node_selector {
        if node.labels.get(key).is_none_or(|label| label != wanted) {
            return false;
        }
    }
    for taint in &node.taints {
        let tolerated = rules.tolerations.iter().any(|toleration| {
            let covers = |stated: &str, actual: &str| ["", actual].contains(&stated);
            let value_matches = match toleration.operator.as_str() {
                "Exists" => true,
                _ => toleration.value == taint.value,
            };
            covers(&toleration.key, &taint.key)
                && covers(&toleration.effect, &taint.effect)
                && value_matches
        });
        if !(tolerated || workload.replicas == Replicas::OnEveryNode && taint.is_cordon()) {
            return false;
        }
    }
    let Some(terms) = &rules.node_terms else { return true };
    let name = node.name.to_string();
    terms.iter().any(|term| {
        let labels =
            term.match_expressions.iter().map(|rule| is_met(rule, node.labels.get(&rule.key)));
        let fields = term
            .match_fields
            .iter()
            .map(|rule| is_met(rule, Some(&name).filter(|_| rule.key == "metadata.name")));
        labels.chain(fields).reduce(|all, next| all && next).unwrap_or(false)
    })
}

fn is_met(rule: &Requirement, value: Option<&String>) -> bool {
    let Some(value) = value else {
        return matches!(rule.operator, Operator::NotIn | Operator::DoesNotExist);
    };
    let numbers: Option<Vec<i64>> =
        std::iter::once(value).chain(&rule.values).map(|text| text.parse().ok()).collect();
    match (rule.operator, numbers.as_deref()) {
        (Operator::Exists, _) => true,
        (Operator::In, _) => rule.values.contains(value),
        (Operator::NotIn, _) => !rule.values.contains(value),
        (Operator::Gt, Some([actual, limit])) => actual > limit,
        (Operator::Lt, Some([actual, limit])) => actual < limit,
        (Operator::DoesNotExist | Operator::Gt | Operator::Lt, _) => false,
    }
}
