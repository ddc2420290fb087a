//! The documents that describe machines: offers, their templates, and devices.

mod device;
mod hours;
mod links;
mod offer;
mod pass;
mod template;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::device::{Capacity, DEVICE_LABEL, Device, Terms};
pub use self::offer::{Host, Hosting, Offer};
pub use self::pass::{PASS_LABEL, Pass};
pub use self::template::HOST_PLACEHOLDER;
use crate::diagnostic::{Diagnostic, Severity, has_errors};
use crate::fleet::{AppName, NodeName, OfferName, is_dns_label};
use crate::repo::{Decoder, Located, Node};

pub const API_VERSION: &str = "stowage.dev/v1";
/// A machine's name is that of its offer and a number, and must be the value of a label.
pub const LONGEST_NAME: usize = 56;

/// Only what has no mistake.
#[derive(Clone, Debug, Default)]
pub struct Supply {
    pub offers: BTreeMap<OfferName, Offer>,
    pub devices: BTreeMap<NodeName, Device>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct Document<T> {
    api_version: IgnoredAny,
    kind: IgnoredAny,
    metadata: Metadata,
    spec: T,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct Metadata {
    name: Located<String>,
    labels: Option<IgnoredAny>,
    annotations: Option<IgnoredAny>,
}

impl Supply {
    /// The applications that any device's terms name.
    pub fn users(&self) -> BTreeSet<&AppName> {
        self.devices.values().flat_map(|it| &it.spec.terms.applications).flatten().collect()
    }

    pub fn read(documents: &[&Node], problems: &mut Vec<Diagnostic>) -> Self {
        let mut by_kind: BTreeMap<&str, BTreeMap<&str, &Node>> = BTreeMap::new();
        for document in documents {
            let [kind, name] = [&["kind"][..], &["metadata", "name"]]
                .map(|it| document.text_at(it).unwrap_or_default());
            let problem = if !["Offer", "OfferTemplate", "Device"].contains(&kind)
                || document.text_at(&["apiVersion"]) != Some(API_VERSION)
            {
                Diagnostic::error("Stowage has no such kind")
                    .hint(format!("`{API_VERSION}` has Offer, OfferTemplate and Device"))
            } else if let Some(other) = by_kind.entry(kind).or_default().insert(name, document) {
                Diagnostic::error(format!("two of the kind {kind} are called `{name}`"))
                    .hint(format!("the other is at {}", other.position))
            } else {
                continue;
            };
            problems.push(problem.at(&document.position));
        }
        let mut all = |kind| by_kind.remove(kind).unwrap_or_default();
        let templates = all("OfferTemplate")
            .into_iter()
            .map(|(name, it)| (name, template::read(it, problems).map(Arc::new)))
            .collect();
        let offers = all("Offer");
        let read = offers.values().filter_map(|it| offer::read(it, &templates, problems));
        let mut read = read.map(|it| (it.name.clone(), it)).collect();
        links::link(&mut read, &offers.into_keys().collect(), problems);
        let devices = all("Device").into_values().filter_map(|it| device::read(it, problems));
        Self { offers: read, devices: devices.map(|it| (it.name.clone(), it)).collect() }
    }
}

/// Its name and its `spec`. A key that is not understood may be a limit, so it is an error.
fn decode<T: DeserializeOwned>(
    document: &Node,
    problems: &mut Vec<Diagnostic>,
) -> Option<(String, T)> {
    let mut found = Vec::new();
    let decoded: Option<Document<T>> = Decoder::new("", &mut found).decode(document);
    found.iter_mut().for_each(|it| it.severity = Severity::Error);
    let name = decoded.as_ref().map(|it| &it.metadata.name);
    found.extend(name.filter(|it| it.value.len() > LONGEST_NAME || !is_dns_label(&it.value)).map(
        |it| {
            let hint = format!("use at most {LONGEST_NAME} lower-case letters, digits and `-`");
            Diagnostic::error("this cannot be the name of a node").at(&it.position).hint(hint)
        },
    ));
    let decoded = decoded.filter(|_| !has_errors(&found));
    problems.append(&mut found);
    decoded.map(|it| (it.metadata.name.value, it.spec))
}
