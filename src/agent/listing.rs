//! The resources that agents report, chosen and summed, for the API, the dashboard and the command line.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Resources;
use crate::fleet::{NodeName, Quantity};

const GIBI: f64 = (1u64 << 30) as f64;

#[derive(Default)]
pub struct Filter {
    region: Option<String>,
    tier: Option<String>,
    energy_source: Option<String>,
    free_cpu: Option<f64>,
    free_memory: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub agents: Vec<Resources>,
    /// By region and tier.
    pub totals: Vec<Total>,
    pub unapproved: Vec<Applicant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Applicant {
    pub name: NodeName,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Total {
    region: Option<String>,
    tier: String,
    agents: usize,
    cpu_cores: Option<f64>,
    cpu_free_cores: Option<f64>,
    memory_bytes: Option<f64>,
    memory_free_bytes: Option<f64>,
    gpus: u64,
    /// Of those that know theirs.
    watts: Option<f64>,
}

pub struct Table {
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Filter {
    /// From the query of a URL.
    pub fn parse(query: &str) -> Result<Self, String> {
        let mut filter = Self::default();
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let amount = || {
                Quantity::from_json(&value.as_ref().into())
                    .map(Quantity::units)
                    .map_err(|why| format!("`{key}` {why}; write one such as 500m or 2Gi"))
            };
            match &*key {
                "region" => filter.region = Some(value.to_string()),
                "tier" => filter.tier = Some(value.to_string()),
                "energy_source" => filter.energy_source = Some(value.to_string()),
                "free_cpu" => filter.free_cpu = Some(amount()?),
                "free_memory" => filter.free_memory = Some(amount()?),
                _ => {
                    return Err(format!(
                        "`{key}` is none of region, tier, energy_source, free_cpu and free_memory"
                    ));
                }
            }
        }
        Ok(filter)
    }

    fn takes(&self, it: &Resources) -> bool {
        let texts = [
            (&self.region, it.region.as_ref()),
            (&self.tier, Some(&it.tier)),
            (&self.energy_source, it.energy.source.as_ref()),
        ];
        texts.iter().all(|(wanted, own)| wanted.is_none() || wanted.as_ref() == *own)
            && it.compute.cpu_free_cores >= self.free_cpu
            && it.compute.memory_free_bytes.map(|it| it as f64) >= self.free_memory
    }
}

impl Listing {
    pub(super) fn new<'a>(
        all: impl Iterator<Item = &'a Resources>,
        unapproved: Vec<Applicant>,
        filter: &Filter,
    ) -> Self {
        let agents: Vec<Resources> = all.filter(|it| filter.takes(it)).cloned().collect();
        let groups = agents.iter().into_group_map_by(|it| (it.region.clone(), it.tier.clone()));
        let total = |((region, tier), members): (_, Vec<&Resources>)| {
            let sum =
                |of: fn(&Resources) -> Option<f64>| members.iter().filter_map(|it| of(it)).sum1();
            Total {
                region,
                tier,
                agents: members.len(),
                cpu_cores: sum(|it| it.compute.cpu_cores),
                cpu_free_cores: sum(|it| it.compute.cpu_free_cores),
                memory_bytes: sum(|it| Some(it.compute.memory_bytes? as f64)),
                memory_free_bytes: sum(|it| Some(it.compute.memory_free_bytes? as f64)),
                gpus: members.iter().map(|it| u64::from(it.compute.gpus)).sum(),
                watts: sum(|it| it.energy.watts),
            }
        };
        let totals = groups.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(total).collect();
        Self { agents, totals, unapproved }
    }

    pub fn in_detail(&self) -> Table {
        let row = |Resources { name, region, tier, compute, energy, network, .. }: &Resources| {
            let latency = |(peer, link): (&String, &super::resources::Link)| {
                link.latency_ms.map_or(format!("{peer} lost"), |it| format!("{peer} {it:.1} ms"))
            };
            vec![
                name.to_string(),
                region.clone().unwrap_or_default(),
                tier.clone(),
                share([compute.cpu_free_cores, compute.cpu_cores], 1.0, ""),
                share(
                    [compute.memory_free_bytes, compute.memory_bytes]
                        .map(|it| it.map(|it| it as f64)),
                    GIBI,
                    " Gi",
                ),
                compute.gpus.to_string(),
                energy.source.iter().cloned().chain(energy.watts.map(power)).join(", "),
                network.peers.iter().map(latency).join(", "),
            ]
        };
        Table {
            header: &[
                "Name",
                "Region",
                "Tier",
                "Free CPU",
                "Free memory",
                "GPUs",
                "Energy",
                "Latency",
            ],
            rows: self.agents.iter().map(row).collect(),
        }
    }

    pub fn summed(&self) -> Table {
        let row = |it: &Total| {
            vec![
                it.region.clone().unwrap_or_default(),
                it.tier.clone(),
                it.agents.to_string(),
                share([it.cpu_free_cores, it.cpu_cores], 1.0, ""),
                share([it.memory_free_bytes, it.memory_bytes], GIBI, " Gi"),
                it.gpus.to_string(),
                it.watts.map(power).unwrap_or_default(),
            ]
        };
        Table {
            header: &["Region", "Tier", "Agents", "Free CPU", "Free memory", "GPUs", "Power"],
            rows: self.totals.iter().map(row).collect(),
        }
    }
}

fn share(amounts: [Option<f64>; 2], size: f64, unit: &str) -> String {
    let [free, all] = amounts.map(|it| it.map_or("?".to_owned(), |it| format!("{:.1}", it / size)));
    format!("{free} of {all}{unit}")
}

fn power(watts: f64) -> String {
    format!("{watts:.0} W")
}
