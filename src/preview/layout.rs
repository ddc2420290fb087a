//! What a preview says, and in which order. Terminal text, Markdown and HTML are made from this.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use itertools::Itertools;

use super::effect::{Effect, Resizing, Size};
use super::findings::{Fault, NewSlo};
use super::nodes::NodeChange;
use super::{Preview, SnapshotSource};
use crate::diagnostic::{Diagnostic, count};
use crate::fleet::AppName;
use crate::metric::SloState;
use crate::plan::Explanation;

/// With more changed nodes than this, their zones are summed up first.
const MANY_NODES: usize = 8;
const MOST_IN_A_LINE: usize = 6;

#[derive(Clone)]
pub enum Span {
    Words(String),
    /// Whatever a pull request or a cluster had a part in.
    Quoted(String),
}

pub type Line = Vec<Span>;

pub struct Section {
    pub title: &'static str,
    /// With none, each row is an item of a list, followed by its details.
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<Line>>,
}

fn words(text: impl Display) -> Span {
    Span::Words(text.to_string())
}

fn quoted(text: impl Display) -> Span {
    Span::Quoted(text.to_string())
}

/// Only those that have something to say.
pub fn sections(Preview { conflicts, effect, .. }: &Preview) -> Vec<Section> {
    let findings = &effect.findings;
    let section = |title, columns, rows| Section { title, columns, rows };
    let problems = |all: &BTreeSet<Diagnostic>| all.iter().map(problem).collect_vec();
    let item = |name: &String| vec![vec![quoted(name)]];
    let kept = effect
        .kept
        .iter()
        .map(|it| vec![vec![quoted(&it.object), words(": "), quoted(&it.reason)]]);
    let policies = findings.edited_policies.iter().map(|path| {
        vec![vec![
            quoted(path),
            words(" is changed or removed; the base's version still judges this preview"),
        ]]
    });
    let restarts = effect.restarts.iter().map(|it| {
        let fields = listed(it.changed_fields.iter().map(|field| vec![quoted(field)]));
        vec![
            vec![quoted(&it.application)],
            vec![quoted(&it.workload)],
            vec![words(it.pods)],
            fields,
        ]
    });
    let moves = effect.moves.iter().map(|it| {
        [it.pod.as_str(), it.from.as_str(), it.to.as_str()].map(|name| vec![quoted(name)]).to_vec()
    });
    let misfits =
        findings.misfits.iter().map(problem).chain(findings.explanations.iter().map(misfit));
    let mut all = vec![
        section("Files in conflict", &[][..], conflicts.iter().map(item).collect()),
        section(
            "Replicas and sizes",
            &["Application", "Workload", "Replicas", "Each pod asks for"],
            effect.sizes.iter().map(resizing).collect(),
        ),
        section(
            "Machines",
            &["Machine", "Offer", "Step", "An hour"],
            effect
                .provision
                .iter()
                .map(|it| {
                    vec![
                        vec![quoted(&it.machine)],
                        vec![quoted(&it.offer)],
                        vec![quoted(it.describe())],
                        vec![words(it.hourly_cost)],
                    ]
                })
                .collect(),
        ),
        section(
            "Devices",
            &[],
            effect
                .devices
                .iter()
                .map(|(name, joins)| {
                    vec![vec![
                        quoted(name),
                        words(if *joins {
                            " is a node on these terms, if its probe and the policies agree"
                        } else {
                            " is emptied, and leaves"
                        }),
                    ]]
                })
                .collect(),
        ),
        section(
            "Placement by zone",
            &["Cluster", "Zone", "Pods", "Nodes in use"],
            zones(&effect.nodes),
        ),
        section(
            "Placement",
            &["Cluster", "Zone", "Node", "Pods", "Change"],
            effect.nodes.iter().map(node).collect(),
        ),
        section(
            "Pods that restart",
            &["Application", "Workload", "Pods", "For a change of"],
            restarts.collect(),
        ),
        section("Pods that move", &["Pod", "From", "To"], moves.collect()),
        section("Deleted", &[], effect.deleted.iter().map(item).collect()),
        section("Leaves Git, but is kept", &[], kept.collect()),
        section(
            "Policy findings",
            &[],
            problems(&findings.policy_findings).into_iter().chain(policies).collect(),
        ),
        section("Metrics without a value", &[], problems(&findings.missing_metrics)),
        section("New SLOs", &[], findings.slos.iter().map(slo).collect()),
        section("Why it does not fit", &[], misfits.collect()),
        section(
            "Mistakes and warnings",
            &[],
            findings.problems.iter().sorted_by_key(|it| it.severity).map(problem).collect(),
        ),
        section("Notes", &[], notes(effect).into_iter().map(|note| vec![note]).collect()),
    ];
    all.retain(|section| !section.rows.is_empty());
    all
}

/// What the preview rests on, in one sentence that is safe anywhere.
pub fn basis(preview: &Preview) -> String {
    let commits = format!("{} into {}", preview.head.short(), preview.base.short());
    if preview.head == preview.base {
        return format!("The head is the base, {}; only commits count.", preview.base.short());
    }
    let Some(snapshot) = &preview.snapshot else {
        return format!("This is about the merge of {commits}.");
    };
    let source = match snapshot.source {
        SnapshotSource::StatusBranch => "the status branch",
        SnapshotSource::Reconciler => "the reconciler",
        SnapshotSource::Base => "the base",
        SnapshotSource::PullRequest => "this change itself",
    };
    let age = match snapshot.age_seconds as usize {
        seconds @ ..120 => count(seconds, "second"),
        seconds @ ..7_200 => count(seconds / 60, "minute"),
        seconds @ ..172_800 => count(seconds / 3_600, "hour"),
        seconds => count(seconds / 86_400, "day"),
    };
    format!(
        "Planned for the merge of {commits}, on a snapshot from {source} that was {age} old ({}).",
        snapshot.time
    )
}

fn change(before: impl Display, after: impl Display) -> Span {
    let (before, after) = (before.to_string(), after.to_string());
    words(if before == after { after } else { format!("{before} → {after}") })
}

fn listed(items: impl ExactSizeIterator<Item = Line>) -> Line {
    let rest = items.len().saturating_sub(MOST_IN_A_LINE);
    let shown = Itertools::intersperse(items.take(MOST_IN_A_LINE), vec![words(", ")]).flatten();
    shown.chain((rest > 0).then(|| words(format!(" and {rest} more")))).collect()
}

fn resizing(Resizing { application, workload, before, after }: &Resizing) -> Vec<Line> {
    let replicas = |size: &Option<Size>, absent: &str| {
        size.as_ref().map_or(absent.to_owned(), |it| it.replicas.to_string())
    };
    let sizes = || before.iter().chain(after);
    let steps = |part: fn(&Size) -> &String| {
        let steps = sizes()
            .map(part)
            .dedup()
            .map(|it| if it.is_empty() { words("nothing") } else { quoted(it) });
        Itertools::intersperse(steps, words(" → ")).collect_vec()
    };
    let mut asks = steps(|size| &size.requests);
    // Limits that only mirror the requests are no news.
    if !sizes().map(|it| &it.limits).all_equal() && sizes().any(|it| it.limits != it.requests) {
        asks.extend([words("; limits ")].into_iter().chain(steps(|size| &size.limits)));
    }
    let replicas = change(replicas(before, "new"), replicas(after, "deleted"));
    vec![vec![quoted(application)], vec![quoted(workload)], vec![replicas], asks]
}

fn zone(zone: &Option<String>) -> Line {
    vec![zone.as_ref().map_or(words("none"), quoted)]
}

fn node(it: &NodeChange) -> Vec<Line> {
    let mut changes = listed(
        it.workloads.iter().map(|(name, pods)| vec![words(format!("{pods:+} ")), quoted(name)]),
    );
    let price = |sign| {
        it.monthly_price.map_or(String::new(), |price| format!(", {sign}{price:.2} a month"))
    };
    changes.extend(match it.in_use {
        [false, true] => Some(words(format!("; comes into use{}", price('+')))),
        [true, false] => Some(words(format!("; is emptied{}", price('-')))),
        _ => None,
    });
    vec![
        vec![quoted(&it.cluster)],
        zone(&it.zone),
        vec![quoted(&it.node)],
        vec![change(it.pods[0], it.pods[1])],
        changes,
    ]
}

fn zones(nodes: &[NodeChange]) -> Vec<Vec<Line>> {
    let mut growth: BTreeMap<_, [i64; 2]> = BTreeMap::new();
    for node in nodes.iter().filter(|_| nodes.len() > MANY_NODES) {
        let [pods, used] = growth.entry((&node.cluster, &node.zone)).or_default();
        *pods += i64::from(node.pods[1]) - i64::from(node.pods[0]);
        *used += i64::from(node.in_use[1]) - i64::from(node.in_use[0]);
    }
    let row = |((cluster, name), [pods, used]): (_, [i64; 2])| {
        vec![
            vec![quoted(cluster)],
            zone(name),
            vec![words(format!("{pods:+}"))],
            vec![words(format!("{used:+}"))],
        ]
    };
    growth.into_iter().map(row).collect()
}

fn problem(problem: &Diagnostic) -> Vec<Line> {
    let severity = if problem.is_error() { "error: " } else { "warning: " };
    let hint = problem.hint.iter().map(|hint| vec![words("hint: "), quoted(hint)]);
    [vec![words(severity), quoted(problem.headline())]].into_iter().chain(hint).collect()
}

fn misfit(it: &Explanation) -> Vec<Line> {
    let conflict = listed(it.conflict.iter().map(|demand| vec![quoted(demand)]));
    let first = [
        vec![
            quoted(&it.workload),
            words(if it.conflict.len() > 1 { " cannot have all of: " } else { " cannot have " }),
        ],
        conflict,
    ]
    .concat();
    let remedies = it.remedies.iter().take(MOST_IN_A_LINE);
    [first]
        .into_iter()
        .chain(remedies.map(|remedy| vec![words("it would help to "), quoted(remedy)]))
        .collect()
}

fn slo(NewSlo { application, status, planned }: &NewSlo) -> Vec<Line> {
    let state = if status.state == SloState::Violated {
        " is already violated: "
    } else {
        " cannot be judged: "
    };
    let detail = quoted(status.detail.as_deref().unwrap_or_default());
    let first =
        vec![quoted(&status.name), words(" of "), quoted(application), words(state), detail];
    let planned = planned.map(|state| vec![words(format!("{state} at the planned size"))]);
    [first, vec![words("violated when "), quoted(&status.violated_when)]]
        .into_iter()
        .chain(planned)
        .collect()
}

fn notes(effect: &Effect) -> Vec<Line> {
    let findings = &effect.findings;
    let names = |start: &str, names: Vec<&AppName>| {
        (!names.is_empty())
            .then(|| [vec![words(start)], listed(names.iter().map(|it| vec![quoted(it)]))].concat())
    };
    let held = |fault| {
        findings.held.iter().filter(|(_, it)| **it == fault).map(|(name, _)| name).collect()
    };
    let is_busy = effect.changes_cluster() || !findings.held.is_empty();
    let notes = [
        names("Held as invalid: ", held(Fault::Invalid)),
        names("Held by a policy: ", held(Fault::Refused)),
        names("Held for want of room: ", held(Fault::Unplaced)),
        names("Held already, and not by this change: ", findings.held_in_base.iter().filter(|_| is_busy).collect()),
        effect.awaits_confirmation.then(|| vec![words("So much is deleted that it waits for "), quoted("stowage confirm"), words(", and runs until then")]),
        effect.edits_settings.then(|| vec![quoted("stowage.toml"), words(" changes, and the merge result is planned with its new settings and prices")]),
        (findings.edits_models && effect.sizes.iter().any(Resizing::shrinks)).then(|| {
            vec![words("Where metrics set a size, shrinking may wait for the stabilisation window")]
        }),
        (effect.places_afresh && !effect.nodes.is_empty()).then(|| {
            vec![words("Some pods of the base do not run in the snapshot, so each plan places them afresh")]
        }),
        (!effect.is_steered && !effect.nodes.is_empty()).then(|| {
            vec![words("Stowage does not steer pods in this cluster, so the scheduler may choose other nodes, at another cost")]
        }),
    ];
    notes.into_iter().flatten().collect()
}
