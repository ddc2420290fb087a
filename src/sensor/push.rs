//! Samples that an application sends itself, with the token from its own Secret.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Site, exposition};
use crate::cluster::Cluster;
use crate::diagnostic::did_you_mean;
use crate::metric::{Labels, MetricId, MetricModel};

const SHORTEST_TOKEN: usize = 16;
const MOST_PER_SECOND: u32 = 500;

#[derive(Debug)]
pub enum Refusal {
    /// Also for an application that does not exist, so that names cannot be guessed.
    Unauthorised,
    TooOften,
    TooLarge(String),
    Unreadable(String),
}

/// Who may push to one application, and how often.
pub struct Door {
    /// The token's hash, or why there is none.
    pub lock: Result<[u8; 32], String>,
    second: (Instant, u32),
}

impl Default for Door {
    fn default() -> Self {
        Self { lock: Err(String::new()), second: (Instant::now(), 0) }
    }
}

impl Door {
    pub fn admit(&mut self, token: &str) -> Result<(), Refusal> {
        let offered: [u8; 32] = Sha256::digest(token).into();
        if !self.lock.as_ref().is_ok_and(|wanted| wanted.ct_eq(&offered).into()) {
            return Err(Refusal::Unauthorised);
        }
        if self.second.0.elapsed() >= Duration::from_secs(1) {
            self.second = (Instant::now(), 0);
        }
        self.second.1 += 1;
        if self.second.1 > MOST_PER_SECOND { Err(Refusal::TooOften) } else { Ok(()) }
    }
}

/// `None` if the cluster cannot say just now.
pub async fn read_lock(cluster: &Cluster, site: &Site) -> Option<Result<[u8; 32], String>> {
    let name = format!("{}-push", site.application);
    let token =
        cluster.secret_value(&site.namespace, &name, "token").await.ok()?.unwrap_or_default();
    Some(match token.trim_ascii() {
        token if token.len() >= SHORTEST_TOKEN => Ok(Sha256::digest(token).into()),
        _ => Err(format!(
            "pushes need the Secret {}/{name}, with a `token` of {SHORTEST_TOKEN} characters or more",
            site.namespace
        )),
    })
}

pub fn read(
    body: &str,
    model: &MetricModel,
    site: &Site,
) -> Result<BTreeMap<MetricId, Vec<(Labels, f64)>>, Refusal> {
    let mut pushed: BTreeMap<&str, Vec<MetricId>> = BTreeMap::new();
    for (id, metric, sensor) in model.sensors().filter(|(.., sensor)| sensor.is_pushed()) {
        let alias = sensor.alias().filter(|alias| *alias != metric.name.as_str());
        alias
            .into_iter()
            .chain([metric.name.as_str()])
            .for_each(|name| pushed.entry(name).or_default().push(id));
    }
    let mut samples: BTreeMap<MetricId, Vec<_>> = BTreeMap::new();
    for (number, line) in (1..)
        .zip(body.lines())
        .filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
    {
        let refuse = |why: String| Refusal::Unreadable(format!("line {number}: {why}"));
        let line = exposition::parse(line).filter(|line| line.value.is_finite());
        let line =
            line.ok_or_else(|| refuse(r#"write `name 1.5` or `name{pod="a"} 1.5`"#.to_owned()))?;
        let unknown = || {
            refuse(format!(
                "no pushed metric is called `{}`; {}",
                line.name,
                did_you_mean(line.name, pushed.keys().copied())
            ))
        };
        for id in pushed.get(line.name).ok_or_else(unknown)? {
            samples.entry(*id).or_default().push((site.locate(&line.labels), line.value));
        }
    }
    Ok(samples)
}
