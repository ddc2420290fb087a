//! Checks that components have names of their own and that `dependsOn` can be satisfied.

use std::collections::BTreeMap;

use crate::diagnostic::{Diagnostic, did_you_mean, quoted_list};
use crate::repo::Node;

/// Works on nodes, so that a component with another mistake still counts as present.
pub fn check(components: &[Node], problems: &mut Vec<Diagnostic>) {
    let mut by_name: BTreeMap<&str, &Node> = BTreeMap::new();
    for (name, node) in components.iter().filter_map(|node| Some((node.text_at(&["name"])?, node)))
    {
        if let Some(first) = by_name.insert(name, node) {
            let problem = Diagnostic::error(format!("two components are called `{name}`"));
            problems.push(
                problem
                    .at(&node.position)
                    .hint(format!("the other is on line {}", first.position.line)),
            );
        }
    }
    let mut waiting_for: BTreeMap<&str, usize> = BTreeMap::new();
    let mut dependents: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (&name, node) in &by_name {
        let waiting = waiting_for.entry(name).or_default();
        for entry in node.get("dependsOn").map_or(&[][..], Node::items) {
            let Some(needed) = entry.text() else { continue };
            if by_name.contains_key(needed) {
                *waiting += 1;
                dependents.entry(needed).or_default().push(name);
            } else {
                let problem = Diagnostic::error(format!(
                    "`{name}` depends on `{needed}`, which is not a component"
                ));
                problems.push(
                    problem.at(&entry.position).hint(did_you_mean(needed, by_name.keys().copied())),
                );
            }
        }
    }
    let mut free: Vec<&str> =
        waiting_for.iter().filter(|(_, count)| **count == 0).map(|(name, _)| *name).collect();
    while let Some(name) = free.pop() {
        waiting_for.remove(name);
        for dependent in dependents.remove(name).unwrap_or_default() {
            let waiting = waiting_for.entry(dependent).or_insert(1);
            *waiting -= 1;
            free.extend((*waiting == 0).then_some(dependent));
        }
    }
    if let Some(first) = waiting_for.keys().next().and_then(|name| by_name.get(name)) {
        let stuck = quoted_list(waiting_for.keys());
        let problem = Diagnostic::error(format!(
            "`dependsOn` runs in a circle, so {stuck} would never start"
        ));
        problems.push(
            problem.at(first.position_of(&["dependsOn"])).hint("remove one of the dependencies"),
        );
    }
}
