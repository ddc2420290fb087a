//! Rules between pods, compiled to tallies.
//!
//! A tally counts some pods by domain: a zone, say, or a single node. Every rule between pods
//! then becomes a test of one count, and no selector is matched during the search.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::rules::{Obstacle, is_tolerated, selects, unselected};
use super::site::Site;
use crate::fleet::{
    Admission, ClusterName, HostPort, Labels, Node, PodShape, PodTerm, Spread, Workload,
};
use crate::plan::Shares;

pub struct Tally {
    /// For each node, its domain.
    pub domains: Rc<[Option<u32>]>,
    pub domain_count: usize,
    pub is_per_node: bool,
    /// Whether pods are drawn to what it counts, rather than kept from it.
    pub attracts: bool,
    /// The planned workloads that it counts, and those whose rules read it, by their numbers.
    pub counted: BTreeSet<usize>,
    pub readers: BTreeSet<usize>,
    cluster: ClusterName,
    subject: Subject,
}

/// Which pods a tally counts.
enum Subject {
    MatchingAll(Vec<PodTerm>),
    /// Those that have this anti-affinity term.
    Carrying(PodTerm),
    UsingAny(Vec<HostPort>),
    OfWorkload(usize),
}

/// How one pod is bound to others.
#[derive(Debug, Default)]
pub struct Ties {
    pub counted_in: Vec<usize>,
    pub checks: Vec<Check>,
    pub wishes: Vec<(usize, Wish)>,
}

#[derive(Debug)]
pub enum Check {
    Absent(usize, Obstacle),
    /// The first pod of a group that is drawn to itself may start anywhere.
    Present {
        tallies: Vec<usize>,
        may_found: bool,
    },
    /// The domain may be ahead of the emptiest one by `headroom`, before this pod.
    Even {
        tally: usize,
        headroom: i64,
        has_enough_domains: bool,
    },
    Quota(usize, BTreeMap<usize, u32>),
}

#[derive(Clone, Copy, Debug)]
pub enum Wish {
    Near(u32),
    Away(u32),
    Even,
}

impl Ties {
    pub fn is_loose(&self) -> bool {
        self.counted_in.is_empty() && self.checks.is_empty() && self.wishes.is_empty()
    }

    pub fn read(&self) -> impl Iterator<Item = usize> {
        let checked = self.checks.iter().flat_map(|check| match check {
            Check::Present { tallies, .. } => tallies.as_slice(),
            Check::Absent(tally, _) | Check::Even { tally, .. } | Check::Quota(tally, _) => {
                std::slice::from_ref(tally)
            }
        });
        checked.copied().chain(self.wishes.iter().map(|(tally, _)| *tally))
    }
}

pub struct Compiler<'a> {
    site: &'a Site<'a>,
    admissions: &'a BTreeMap<ClusterName, Admission>,
    pub tallies: Vec<Tally>,
    /// By topology key; the empty key makes each node a domain.
    domains: BTreeMap<(ClusterName, String), Rc<[Option<u32>]>>,
    namespaces: BTreeMap<(ClusterName, String), Labels>,
}

impl<'a> Compiler<'a> {
    pub fn new(site: &'a Site<'a>, admissions: &'a BTreeMap<ClusterName, Admission>) -> Self {
        Self {
            site,
            admissions,
            tallies: Vec::new(),
            domains: BTreeMap::new(),
            namespaces: BTreeMap::new(),
        }
    }

    /// The ties of each planned workload, whose `shares` are in the same order. `running` are the shapes of all pods that exist.
    pub fn compile(
        &mut self,
        planned: &[(&ClusterName, &Workload)],
        shares: &[Option<&Shares>],
        running: &[(&ClusterName, &PodShape)],
    ) -> Vec<Ties> {
        let all = || {
            planned
                .iter()
                .map(|(cluster, workload)| (*cluster, &*workload.shape))
                .chain(running.iter().copied())
        };
        for (cluster, namespace) in
            all().map(|(cluster, shape)| (cluster, &shape.namespace)).collect::<BTreeSet<_>>()
        {
            let labels =
                self.admissions.get(cluster).map(|admission| admission.namespace_labels(namespace));
            self.namespaces
                .insert((cluster.clone(), namespace.clone()), labels.unwrap_or_default());
        }
        let mut ties: Vec<Ties> = planned
            .iter()
            .enumerate()
            .map(|(number, (cluster, workload))| {
                self.own_rules(number, cluster, workload, shares[number])
            })
            .collect();
        // Anti-affinity also keeps out the pods that it names.
        let terms: BTreeSet<_> = all()
            .flat_map(|(cluster, shape)| {
                shape.pod_rules.anti_affinity.iter().map(move |term| (cluster, term))
            })
            .collect();
        for (cluster, term) in terms {
            let is_named = |number: &usize| {
                planned[*number].0 == cluster
                    && self.matches(cluster, term, &planned[*number].1.shape)
            };
            let named: Vec<usize> = (0..planned.len()).filter(is_named).collect();
            if !named.is_empty() {
                let tally =
                    self.by_key(cluster, &term.topology_key, Subject::Carrying(term.clone()));
                named.iter().for_each(|number| {
                    ties[*number].checks.push(Check::Absent(tally, Obstacle::AntiAffinity))
                });
            }
        }
        for (number, ((cluster, workload), ties)) in planned.iter().zip(&mut ties).enumerate() {
            ties.counted_in = self.counting(cluster, &workload.shape, Some(number));
            ties.counted_in
                .iter()
                .for_each(|tally| _ = self.tallies[*tally].counted.insert(number));
            ties.read().for_each(|tally| _ = self.tallies[tally].readers.insert(number));
        }
        ties
    }

    /// The tallies that count such a pod.
    pub fn counting(
        &self,
        cluster: &ClusterName,
        shape: &PodShape,
        workload: Option<usize>,
    ) -> Vec<usize> {
        let counts = |tally: &Tally| match &tally.subject {
            Subject::MatchingAll(terms) => {
                terms.iter().all(|term| self.matches(cluster, term, shape))
            }
            Subject::Carrying(term) => shape.pod_rules.anti_affinity.contains(term),
            Subject::UsingAny(ports) => ports
                .iter()
                .any(|port| shape.pod_rules.host_ports.iter().any(|other| collide(port, other))),
            Subject::OfWorkload(number) => workload == Some(*number),
        };
        self.tallies
            .iter()
            .enumerate()
            .filter(|(_, tally)| tally.cluster == *cluster && counts(tally))
            .map(|(number, _)| number)
            .collect()
    }

    fn own_rules(
        &mut self,
        number: usize,
        cluster: &ClusterName,
        Workload { shape, quota, .. }: &Workload,
        shares: Option<&Shares>,
    ) -> Ties {
        let (rules, mut ties) = (&shape.pod_rules, Ties::default());
        if !rules.host_ports.is_empty() {
            ties.checks.push(Check::Absent(
                self.by_key(cluster, "", Subject::UsingAny(rules.host_ports.clone())),
                Obstacle::HostPort,
            ));
        }
        // A model's shares are within the quota.
        if let Some(quota) = shares.or(quota.as_ref()) {
            let limits = quota
                .iter()
                .filter_map(|(node, pods)| Some((self.site.number_of(cluster, node)?, *pods)))
                .collect();
            ties.checks
                .push(Check::Quota(self.by_key(cluster, "", Subject::OfWorkload(number)), limits));
        }
        for term in &rules.anti_affinity {
            ties.checks.push(Check::Absent(
                self.matching(cluster, term, std::slice::from_ref(term), false),
                Obstacle::AntiAffinity,
            ));
        }
        if !rules.affinity.is_empty() {
            // The scheduler counts only pods that match all of the terms.
            let tallies = rules
                .affinity
                .iter()
                .map(|term| self.matching(cluster, term, &rules.affinity, true))
                .collect();
            ties.checks.push(Check::Present {
                tallies,
                may_found: rules.affinity.iter().all(|term| self.matches(cluster, term, shape)),
            });
        }
        for spread in &rules.spread {
            let tally = self.spreading(cluster, shape, spread, &rules.spread);
            let headroom =
                i64::from(spread.max_skew) - i64::from(selects(&spread.pods, &shape.labels));
            ties.checks.push(Check::Even {
                tally,
                headroom,
                has_enough_domains: self.tallies[tally].domain_count >= spread.min_domains as usize,
            });
        }
        for (weight, term) in &shape.preferences.pods {
            let wish = if *weight > 0 {
                Wish::Near(weight.unsigned_abs())
            } else {
                Wish::Away(weight.unsigned_abs())
            };
            ties.wishes.push((
                self.matching(cluster, term, std::slice::from_ref(term), *weight > 0),
                wish,
            ));
        }
        for spread in &shape.preferences.spread {
            ties.wishes.push((
                self.spreading(cluster, shape, spread, std::slice::from_ref(spread)),
                Wish::Even,
            ));
        }
        ties
    }

    fn matches(&self, cluster: &ClusterName, term: &PodTerm, shape: &PodShape) -> bool {
        let namespace_is_selected = || {
            self.namespaces
                .get(&(cluster.clone(), shape.namespace.clone()))
                .is_some_and(|labels| selects(&term.namespace_selector, labels))
        };
        selects(&term.pods, &shape.labels)
            && (term.namespaces.contains(&shape.namespace) || namespace_is_selected())
    }

    fn matching(
        &mut self,
        cluster: &ClusterName,
        term: &PodTerm,
        all: &[PodTerm],
        attracts: bool,
    ) -> usize {
        let tally = self.by_key(cluster, &term.topology_key, Subject::MatchingAll(all.to_vec()));
        self.tallies[tally].attracts = attracts;
        tally
    }

    /// Only nodes with the keys of `all` the pod's constraints count, and only those it could use.
    fn spreading(
        &mut self,
        cluster: &ClusterName,
        shape: &PodShape,
        spread: &Spread,
        all: &[Spread],
    ) -> usize {
        let counts = |node: &Node| {
            all.iter().all(|spread| node.labels.contains_key(&spread.topology_key))
                && !(spread.honours_affinity && unselected(&shape.node_rules, node).is_some())
                && !(spread.honours_taints
                    && node
                        .taints
                        .iter()
                        .any(|taint| !is_tolerated(&shape.node_rules.tolerations, taint)))
        };
        let every_node = self.domains_of(cluster, &spread.topology_key);
        let domains = self
            .site
            .nodes()
            .map(|(number, _, node)| every_node[number].filter(|_| counts(node)))
            .collect();
        // Here, unlike elsewhere, the scheduler takes an empty selector to count no pod.
        let pods = spread.pods.clone().filter(|rules| !rules.is_empty());
        let term = PodTerm {
            pods,
            namespaces: [shape.namespace.clone()].into(),
            namespace_selector: None,
            topology_key: String::new(),
        };
        self.add(cluster, domains, Subject::MatchingAll(vec![term]))
    }

    fn by_key(&mut self, cluster: &ClusterName, key: &str, subject: Subject) -> usize {
        let domains = self.domains_of(cluster, key);
        self.add(cluster, domains, subject)
    }

    fn add(
        &mut self,
        cluster: &ClusterName,
        domains: Rc<[Option<u32>]>,
        subject: Subject,
    ) -> usize {
        let mut members: Vec<u32> = domains.iter().flatten().copied().collect();
        let nodes = members.len();
        members.sort_unstable();
        members.dedup();
        let (counted, readers) = Default::default();
        let (domain_count, is_per_node, cluster) =
            (members.len(), members.len() == nodes, cluster.clone());
        self.tallies.push(Tally {
            domains,
            domain_count,
            is_per_node,
            attracts: false,
            counted,
            readers,
            cluster,
            subject,
        });
        self.tallies.len() - 1
    }

    fn domains_of(&mut self, cluster: &ClusterName, key: &str) -> Rc<[Option<u32>]> {
        let number_them = || {
            let mut numbers: BTreeMap<&str, u32> = BTreeMap::new();
            let domains = self.site.nodes().map(|(_, home, node)| {
                let value = if key.is_empty() {
                    Some(node.name.as_str())
                } else {
                    node.labels.get(key).map(String::as_str)
                };
                let next = numbers.len() as u32;
                Some(*numbers.entry(value.filter(|_| home == cluster)?).or_insert(next))
            });
            domains.collect()
        };
        Rc::clone(self.domains.entry((cluster.clone(), key.to_owned())).or_insert_with(number_them))
    }
}

fn collide(a: &HostPort, b: &HostPort) -> bool {
    a.port == b.port
        && a.protocol == b.protocol
        && (a.address.is_none() || b.address.is_none() || a.address == b.address)
}
