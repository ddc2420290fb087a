//! The kube-scheduler's filters, written a second time and as plainly as possible, so that one slip
//! cannot pass both the search and the checker.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::fleet::{
    Admission, Labels, Node, NodeName, NodeTerm, Operator, PodShape, PodTerm, Requirement,
    Resources, STRICT_TAINTS, Selector, Spread, Taint,
};

/// Why a node turns a pod away.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    NodeSelector,
    NodeAffinity,
    NotReady,
    Taint(String),
    Volume,
    Resource(String),
    HostPort(u64),
    PodAffinity,
    AntiAffinity,
    OthersAntiAffinity,
    Spread(String),
}

/// The pods on a cluster's nodes.
#[derive(Clone, Default)]
pub struct Occupancy {
    requested: BTreeMap<NodeName, Resources>,
    /// Pods by shape and node: first those without anti-affinity, then those with.
    pods: [BTreeMap<Arc<PodShape>, BTreeMap<NodeName, u32>>; 2],
}

impl Occupancy {
    pub fn add(&mut self, node: &NodeName, shape: &Arc<PodShape>, requests: &Resources) {
        self.requested.entry(node.clone()).or_default().add(requests, 1);
        *self.like(shape).entry(Arc::clone(shape)).or_default().entry(node.clone()).or_default() +=
            1;
    }

    pub fn remove(&mut self, node: &NodeName, shape: &Arc<PodShape>, requests: &Resources) {
        self.requested.entry(node.clone()).or_default().subtract(requests);
        let Some(nodes) = self.like(shape).get_mut(shape) else { return };
        let left = nodes.remove(node).unwrap_or(1) - 1;
        nodes.extend((left > 0).then(|| (node.clone(), left)));
        if nodes.is_empty() {
            self.like(shape).remove(shape);
        }
    }

    fn like(&mut self, shape: &PodShape) -> &mut BTreeMap<Arc<PodShape>, BTreeMap<NodeName, u32>> {
        &mut self.pods[usize::from(!shape.pod_rules.anti_affinity.is_empty())]
    }

    pub fn requested_on(&self, node: &NodeName) -> Resources {
        self.requested.get(node).cloned().unwrap_or_default()
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Arc<PodShape>> {
        self.pods.iter().flat_map(BTreeMap::keys)
    }
}

pub struct Scheduler<'a> {
    pub nodes: &'a BTreeMap<NodeName, Node>,
    pub admission: &'a Admission,
    pub occupancy: &'a Occupancy,
}

impl Scheduler<'_> {
    /// The first filter that the pod fails on this node. Spread comes last.
    pub fn refusal(&self, pod: &PodShape, node: &Node) -> Option<Rule> {
        node_refusal(pod, node)
            .or_else(|| self.scarce_resource(pod, node))
            .or_else(|| self.taken_port(pod, node))
            .or_else(|| self.affinity_refusal(pod, node))
            .or_else(|| {
                pod.pod_rules
                    .spread
                    .iter()
                    .find(|spread| !self.keeps(spread, pod, node))
                    .map(|spread| Rule::Spread(spread.topology_key.clone()))
            })
    }

    fn scarce_resource(&self, pod: &PodShape, node: &Node) -> Option<Rule> {
        let taken = |name| {
            self.occupancy
                .requested
                .get(&node.name)
                .map_or(0, |requested| requested.get(name).thousandths())
        };
        let (name, _) = pod.requests.iter().find(|(name, amount)| {
            taken(name).saturating_add(amount.thousandths())
                > node.allocatable.get(name).thousandths()
        })?;
        Some(Rule::Resource(name.to_owned()))
    }

    fn taken_port(&self, pod: &PodShape, node: &Node) -> Option<Rule> {
        let neighbours = || {
            self.occupancy.pods.iter().flatten().filter(|(_, nodes)| nodes.contains_key(&node.name))
        };
        let taken = pod.pod_rules.host_ports.iter().find(|wanted| {
            neighbours().flat_map(|(other, _)| &other.pod_rules.host_ports).any(|used| {
                let addresses_differ =
                    matches!((&used.address, &wanted.address), (Some(a), Some(b)) if a != b);
                (used.port, &used.protocol) == (wanted.port, &wanted.protocol) && !addresses_differ
            })
        });
        taken.map(|port| Rule::HostPort(port.port))
    }

    fn affinity_refusal(&self, pod: &PodShape, node: &Node) -> Option<Rule> {
        let is_near = |term: &PodTerm, other: &Node| {
            node.labels
                .get(&term.topology_key)
                .is_some_and(|value| other.labels.get(&term.topology_key) == Some(value))
        };
        let drawn_to = &pod.pod_rules.affinity;
        if !drawn_to.is_empty() {
            let hosts: Vec<&Node> = self
                .hosts(|other| drawn_to.iter().all(|term| self.names(term, other)))
                .map(|(host, _)| host)
                .collect();
            let nobody_counts = !hosts.iter().any(|host| {
                drawn_to.iter().any(|term| host.labels.contains_key(&term.topology_key))
            });
            let is_first = nobody_counts
                && drawn_to.iter().all(|term| {
                    self.names(term, pod) && node.labels.contains_key(&term.topology_key)
                });
            if !is_first
                && !drawn_to.iter().all(|term| hosts.iter().any(|host| is_near(term, host)))
            {
                return Some(Rule::PodAffinity);
            }
        }
        if pod.pod_rules.anti_affinity.iter().any(|term| {
            self.hosts(|other| self.names(term, other)).any(|(host, _)| is_near(term, host))
        }) {
            return Some(Rule::AntiAffinity);
        }
        let is_shunned = self.occupancy.pods[1].iter().any(|(other, hosts)| {
            let mut terms =
                other.pod_rules.anti_affinity.iter().filter(|term| self.names(term, pod));
            terms.any(|term| {
                hosts.keys().filter_map(|name| self.nodes.get(name)).any(|host| is_near(term, host))
            })
        });
        is_shunned.then_some(Rule::OthersAntiAffinity)
    }

    /// Whether the pod on this node keeps within one spread constraint.
    pub fn keeps(&self, spread: &Spread, pod: &PodShape, node: &Node) -> bool {
        let Some(own_domain) = node.labels.get(&spread.topology_key) else { return false };
        let counts = |node: &Node| {
            pod.pod_rules.spread.iter().all(|any| node.labels.contains_key(&any.topology_key))
                && (!spread.honours_affinity || selection_refusal(pod, node).is_none())
                && (!spread.honours_taints || untolerated(pod, node).is_none())
        };
        let mut domains: BTreeMap<_, i64> = self
            .nodes
            .values()
            .filter(|node| counts(node))
            .map(|node| (node.labels.get(&spread.topology_key), 0))
            .collect();
        let is_peer = |other: &PodShape| {
            other.namespace == pod.namespace
                && spread.pods != Some(Vec::new())
                && is_selected(&spread.pods, &other.labels)
        };
        for (host, pods) in self.hosts(is_peer).filter(|(host, _)| counts(host)) {
            *domains.entry(host.labels.get(&spread.topology_key)).or_default() += i64::from(pods);
        }
        let least = domains
            .values()
            .min()
            .copied()
            .filter(|_| domains.len() >= spread.min_domains as usize)
            .unwrap_or(0);
        let here = domains.get(&Some(own_domain)).copied().unwrap_or(0);
        here + i64::from(is_selected(&spread.pods, &pod.labels)) - least
            <= i64::from(spread.max_skew)
    }

    /// The nodes with pods of the wanted shapes, and how many.
    fn hosts(&self, is_wanted: impl Fn(&PodShape) -> bool) -> impl Iterator<Item = (&Node, u32)> {
        let wanted =
            self.occupancy.pods.iter().flatten().filter(move |(shape, _)| is_wanted(shape));
        wanted
            .flat_map(|(_, nodes)| nodes)
            .filter_map(|(name, pods)| Some((self.nodes.get(name)?, *pods)))
    }

    fn names(&self, term: &PodTerm, pod: &PodShape) -> bool {
        let by_selector = || {
            term.namespace_selector.is_some()
                && is_selected(
                    &term.namespace_selector,
                    &self.admission.namespace_labels(&pod.namespace),
                )
        };
        is_selected(&term.pods, &pod.labels)
            && (term.namespaces.contains(&pod.namespace) || by_selector())
    }
}

/// The filters that look at the node alone.
pub fn node_refusal(pod: &PodShape, node: &Node) -> Option<Rule> {
    if pod.node_rules.node_name.iter().any(|name| name != &node.name) {
        return Some(Rule::NodeSelector);
    }
    selection_refusal(pod, node)
        .or_else(|| (!node.ready).then_some(Rule::NotReady))
        .or_else(|| untolerated(pod, node).map(|taint| Rule::Taint(taint.key.clone())))
        .or_else(|| {
            pod.node_rules
                .volumes
                .iter()
                .find(|terms| !meets_a_term(terms, node))
                .map(|_| Rule::Volume)
        })
}

fn selection_refusal(pod: &PodShape, node: &Node) -> Option<Rule> {
    for (key, wanted) in &pod.node_rules.selector {
        if node.labels.get(key).is_none_or(|label| label != wanted) {
            return Some(Rule::NodeSelector);
        }
    }
    (!meets_a_term(pod.node_rules.terms.as_ref()?, node)).then_some(Rule::NodeAffinity)
}

fn untolerated<'n>(pod: &PodShape, node: &'n Node) -> Option<&'n Taint> {
    node.taints.iter().find(|taint| {
        !pod.node_rules.tolerations.iter().any(|toleration| {
            let covers = |stated: &str, actual: &str| ["", actual].contains(&stated);
            let value_matches = match toleration.operator.as_str() {
                "Exists" => true,
                _ => toleration.value == taint.value,
            };
            covers(&toleration.key, &taint.key)
                && !(toleration.key.is_empty() && STRICT_TAINTS.contains(&&*taint.key))
                && covers(&toleration.effect, &taint.effect)
                && value_matches
        })
    })
}

fn meets_a_term(terms: &[NodeTerm], node: &Node) -> bool {
    terms.iter().any(|term| {
        let labels = term
            .match_expressions
            .iter()
            .map(|rule| is_met(rule, node.labels.get(&rule.key).map(String::as_str)));
        let fields = term.match_fields.iter().map(|rule| {
            is_met(rule, Some(node.name.as_str()).filter(|_| rule.key == "metadata.name"))
        });
        labels.chain(fields).reduce(|all, next| all && next).unwrap_or(false)
    })
}

fn is_selected(selector: &Selector, labels: &Labels) -> bool {
    matches!(selector, Some(rules) if rules.iter().all(|rule| is_met(rule, labels.get(&rule.key).map(String::as_str))))
}

fn is_met(rule: &Requirement, value: Option<&str>) -> bool {
    let Some(value) = value else {
        return matches!(rule.operator, Operator::NotIn | Operator::DoesNotExist);
    };
    let numbers = || {
        Some((
            value.parse::<i64>().ok()?,
            rule.values.first().filter(|_| rule.values.len() == 1)?.parse::<i64>().ok()?,
        ))
    };
    match rule.operator {
        Operator::Exists => true,
        Operator::DoesNotExist => false,
        Operator::In => rule.values.iter().any(|listed| listed == value),
        Operator::NotIn => rule.values.iter().all(|listed| listed != value),
        Operator::Gt => numbers().is_some_and(|(actual, limit)| actual > limit),
        Operator::Lt => numbers().is_some_and(|(actual, limit)| actual < limit),
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeSelector => write!(f, "its node selector"),
            Self::NodeAffinity => write!(f, "its node affinity"),
            Self::NotReady => write!(f, "the node is not ready"),
            Self::Taint(key) => write!(f, "the taint {key}"),
            Self::Volume => write!(f, "the topology of a volume"),
            Self::Resource(name) => write!(f, "too little {name} left"),
            Self::HostPort(port) => write!(f, "host port {port} is taken"),
            Self::PodAffinity => write!(f, "its pod affinity"),
            Self::AntiAffinity => write!(f, "its pod anti-affinity"),
            Self::OthersAntiAffinity => write!(f, "another pod's anti-affinity"),
            Self::Spread(key) => write!(f, "its spread over {key}"),
        }
    }
}
