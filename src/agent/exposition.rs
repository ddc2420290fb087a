//! An agent's values as Prometheus text.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Resources;

type Labels = Vec<(&'static str, String)>;

pub fn exposition(
    Resources { name, region, tier, compute, energy, network, extra, problems, .. }: &Resources,
) -> String {
    let mut registry = Registry::with_prefix("stowage_agent");
    let mut families: BTreeMap<&str, Family<Labels, Gauge<f64, AtomicU64>>> = BTreeMap::new();
    let mut add =
        |metric: &'static str, help: &str, labels: &[(&'static str, &str)], value: Option<f64>| {
            let Some(value) = value else { return };
            let family = families.entry(metric).or_insert_with(|| {
                let family = Family::default();
                registry.register(metric, help, family.clone());
                family
            });
            family
                .get_or_create(&labels.iter().map(|(key, it)| (*key, (*it).to_owned())).collect())
                .set(value);
        };
    let facts = [
        ("name", name.as_str()),
        ("region", region.as_deref().unwrap_or_default()),
        ("tier", tier),
        ("architecture", &compute.architecture),
        ("energy_source", energy.source.as_deref().unwrap_or_default()),
    ];
    add("info", "What the machine is", &facts, Some(1.0));
    let whole = |it: Option<u64>| it.map(|it| it as f64);
    let plain = [
        ("cpu_cores", "Logical processors", compute.cpu_cores),
        ("cpu_free_cores", "Those that were idle", compute.cpu_free_cores),
        ("memory_bytes", "All memory", whole(compute.memory_bytes)),
        ("memory_free_bytes", "Memory that is available", whole(compute.memory_free_bytes)),
        ("disk_bytes", "The size of the root file system", whole(compute.disk_bytes)),
        ("disk_free_bytes", "What of it is available", whole(compute.disk_free_bytes)),
        ("gpus", "Graphics processors", Some(compute.gpus.into())),
        ("power_watts", "The power that is drawn", energy.watts),
        ("carbon_grams_per_kwh", "The carbon intensity of that", energy.carbon_intensity),
        (
            "received_bytes_per_second",
            "Network throughput inwards",
            network.received_bytes_per_second,
        ),
        ("sent_bytes_per_second", "Network throughput outwards", network.sent_bytes_per_second),
        ("failing_plugins", "Plugins that gave no values", Some(problems.len() as f64)),
    ];
    plain.into_iter().for_each(|(metric, help, value)| add(metric, help, &[], value));
    for (peer, link) in &network.peers {
        let peer = &[("peer", peer.as_str())];
        add("latency_seconds", "The median round trip", peer, link.latency_ms.map(|it| it / 1e3));
        add(
            "jitter_seconds",
            "The mean change between round trips",
            peer,
            link.jitter_ms.map(|it| it / 1e3),
        );
        add("loss_ratio", "The share of probes without an answer", peer, Some(link.loss));
    }
    extra
        .iter()
        .for_each(|(key, value)| add("extra", "What plugins add", &[("key", key)], Some(*value)));
    let mut text = String::new();
    encode(&mut text, &registry).map_or(String::new(), |()| text)
}
