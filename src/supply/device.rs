//! `kind: Device`: a machine that its owner asks to have joined.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hours::{Span, Zone};
use super::pass::{Pass, USER_PREFIX};
use crate::diagnostic::Diagnostic;
use crate::fleet::{
    AppName, ClusterName, JURISDICTION_LABEL, Labels, Moment, NodeName, Price, Quantity,
    REGION_LABEL, RESERVED_TAINT, TIER_LABEL, Watts, ZONE_LABEL, is_dns_label, is_label_value,
};
use crate::repo::{Located, Node};

pub const DEVICE_LABEL: &str = "stowage.dev/device";
const MINUTES_A_WEEK: u64 = 7 * 24 * 60;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub name: NodeName,
    pub spec: Spec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub address: Endpoint,
    pub host_key: HostKey,
    /// The name of a Secret. By default it is the device's.
    pub credentials: Option<String>,
    pub owner: String,
    #[serde(default)]
    pub location: Location,
    pub capacity: Capacity,
    pub price: Option<Price>,
    pub watts: Option<Watts>,
    pub cluster: Option<ClusterName>,
    #[serde(default)]
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostKey(pub ssh_key::PublicKey);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    pub region: Option<String>,
    pub zone: Option<String>,
    pub jurisdiction: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub cpu: Quantity,
    pub memory: Quantity,
    #[serde(default)]
    pub gpu: u32,
    pub architecture: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    /// `None` for all.
    pub applications: Option<BTreeSet<AppName>>,
    pub share: Option<Share>,
    pub hours: Option<Vec<Span>>,
    pub time_zone: Option<Zone>,
}

/// In percent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Share(u64);

pub fn read(document: &Node, problems: &mut Vec<Diagnostic>) -> Option<Device> {
    let (name, Located { value: spec, position }) =
        super::decode::<Located<Spec>>(document, problems)?;
    let device = Device { name: NodeName::new(&name), spec };
    let (message, hint) = match &device.spec {
        _ if !device.labels().values().all(|it| is_label_value(it)) => {
            ("its location cannot be the value of a label", "use letters, digits, `-`, `_` and `.`")
        }
        _ if !device.secret().split('.').all(is_dns_label) => {
            ("`credentials` is not the name of a Secret", "the key itself does not belong in Git")
        }
        Spec { capacity, .. }
            if capacity.cpu == Quantity::ZERO || capacity.memory < Quantity::from_mebibytes(1) =>
        {
            ("this device has next to no CPU or memory", "memory needs its unit, as in 4Gi")
        }
        _ => return Some(device),
    };
    problems.push(Diagnostic::error(message).at(&position).hint(hint));
    None
}

impl Device {
    pub fn cluster(&self) -> ClusterName {
        self.spec.cluster.clone().unwrap_or_else(ClusterName::local)
    }

    pub fn secret(&self) -> &str {
        self.spec.credentials.as_deref().unwrap_or(self.name.as_str())
    }

    /// `None` unless it is reserved.
    pub fn passes(&self) -> Option<Vec<Pass>> {
        Some(self.spec.terms.applications.as_ref()?.iter().map(Pass::of).collect())
    }

    pub fn labels(&self) -> Labels {
        let own =
            self.fixed_labels().into_iter().filter_map(|(key, it)| Some((key.to_owned(), it?)));
        let users = self.passes().into_iter().flatten().map(|it| (it.node_label(), String::new()));
        own.chain(users).collect()
    }

    /// Whether its node has this label only if `labels` has it.
    pub fn decides_label(&self, key: &str) -> bool {
        key.starts_with(USER_PREFIX) || self.fixed_labels().iter().any(|(it, _)| *it == key)
    }

    fn fixed_labels(&self) -> [(&'static str, Option<String>); 6] {
        let Location { region, zone, jurisdiction } = self.spec.location.clone();
        [
            (DEVICE_LABEL, Some(self.name.to_string())),
            (TIER_LABEL, Some("edge".to_owned())),
            (REGION_LABEL, region),
            (ZONE_LABEL, zone),
            (JURISDICTION_LABEL, jurisdiction),
            (RESERVED_TAINT, self.spec.terms.applications.as_ref().map(|_| String::new())),
        ]
    }

    /// Now, and for so long.
    pub fn stays_open(&self, now: Moment, time: Duration) -> bool {
        let minutes = 0..(time.as_secs() / 60).min(MINUTES_A_WEEK);
        minutes.map(Duration::from_mins).chain([time]).all(|it| self.is_open(now + it))
    }

    pub fn is_open(&self, moment: Moment) -> bool {
        let Terms { hours, time_zone, .. } = &self.spec.terms;
        hours.as_ref().is_none_or(|all| all.iter().any(|it| it.covers(moment, time_zone.as_ref())))
    }

    /// Whether a node that has joined as `self` can go on as `other`.
    pub fn joins_like(&self, other: &Self) -> bool {
        let gist = |it: &Self| {
            (
                it.spec.address.clone(),
                it.spec.host_key.clone(),
                it.spec.capacity.clone(),
                it.spec.terms.share,
                it.cluster(),
            )
        };
        gist(self) == gist(other)
    }

    /// Each way in which it has less than it claims. A kernel keeps up to a tenth of the memory for itself.
    pub fn overstatements(&self, measured: &Capacity) -> Vec<String> {
        let claimed = &self.spec.capacity;
        let says = |what: &str, claimed: &dyn ToString, found: &dyn ToString| {
            format!("it claims {} for {what}, and has {}", claimed.to_string(), found.to_string())
        };
        let architecture = claimed
            .architecture
            .as_deref()
            .map(crate::fleet::architecture)
            .zip(measured.architecture.as_deref());
        let found = [
            (claimed.cpu > measured.cpu).then(|| says("cpu", &claimed.cpu, &measured.cpu)),
            (claimed.memory.units() * 0.9 > measured.memory.units())
                .then(|| says("memory", &claimed.memory, &measured.memory)),
            (claimed.gpu > measured.gpu).then(|| says("gpu", &claimed.gpu, &measured.gpu)),
            architecture.filter(|(a, b)| a != b).map(|(a, b)| says("architecture", &a, &b)),
        ];
        found.into_iter().flatten().collect()
    }

    /// The CPU and memory that pods may ask for.
    pub fn allowance(&self, measured: &Capacity) -> [Quantity; 2] {
        let (claimed, Share(percent)) =
            (&self.spec.capacity, self.spec.terms.share.unwrap_or(Share(100)));
        let share = |amount: Quantity| {
            Quantity::from_thousandths(
                (u128::from(amount.thousandths()) * u128::from(percent) / 100) as u64,
            )
        };
        [
            share(claimed.cpu.min(measured.cpu)),
            Quantity::from_mebibytes(share(claimed.memory.min(measured.memory)).mebibytes() as u64),
        ]
    }
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bare = text.parse::<std::net::IpAddr>().ok().map(|it| (it.to_string(), 22));
        let with_port =
            || text.parse::<std::net::SocketAddr>().ok().map(|it| (it.ip().to_string(), it.port()));
        let named = || {
            let (host, port) = text.split_once(':').unwrap_or((&text, "22"));
            let host = host.to_lowercase();
            host.split('.').all(is_dns_label).then_some(host).zip(port.parse().ok())
        };
        let (host, port) = bare
            .or_else(with_port)
            .or_else(named)
            .ok_or("is not HOST or HOST:PORT; the user's name goes into the Secret")?;
        Ok(Self { host, port })
    }
}

impl From<Endpoint> for String {
    fn from(Endpoint { host, port }: Endpoint) -> Self {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl TryFrom<String> for HostKey {
    type Error = &'static str;

    /// Also with the host before it, as `ssh-keyscan` prints it.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut pairs = text.split_whitespace().tuple_windows();
        let key = pairs.find_map(|(kind, key)| {
            ssh_key::PublicKey::from_openssh(&format!("{kind} {key}")).ok()
        });
        key.map(Self)
            .ok_or("is no public key; copy it from the device's /etc/ssh/ssh_host_ed25519_key.pub")
    }
}

impl From<HostKey> for String {
    fn from(key: HostKey) -> Self {
        key.0.to_openssh().unwrap_or_default()
    }
}

impl TryFrom<Value> for Share {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let percent = value.as_str().and_then(|it| it.strip_suffix('%')?.trim().parse().ok());
        percent
            .filter(|it| (1..=100).contains(it))
            .map(Self)
            .ok_or("is no share; write one such as 50%")
    }
}

impl From<Share> for String {
    fn from(Share(percent): Share) -> Self {
        format!("{percent}%")
    }
}
