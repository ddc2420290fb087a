//! A pod's requests, summed a second time: as the highest point of a timeline, resource by resource.

use serde_json::Value;

use crate::fleet::{CPU, MEMORY, PODS, Quantity, Resources, json};

/// Whether `claimed` covers what a pod with this spec asks for.
pub fn are_covered(spec: &Value, claimed: &Resources) -> bool {
    let [init, main] = ["initContainers", "containers"].map(|list| json::items(&spec[list]));
    let holders = init.iter().chain(main).chain([spec]);
    let lists = holders
        .flat_map(|holder| [&holder["resources"]["requests"], &holder["resources"]["limits"]])
        .chain([&spec["overhead"]]);
    let mut names = lists.filter_map(Value::as_object).flat_map(serde_json::Map::keys);
    claimed.get(PODS) == Quantity::from_units(1)
        && names.all(|name| {
            request(spec, init, main, name) <= u128::from(claimed.get(name).thousandths())
        })
}

fn request(spec: &Value, init: &[Value], main: &[Value], name: &str) -> u128 {
    let amount = |list: &Value| {
        Quantity::from_json(&list[name]).ok().map(|amount| u128::from(amount.thousandths()))
    };
    let asked = |holder: &Value| {
        amount(&holder["resources"]["requests"]).or(amount(&holder["resources"]["limits"]))
    };
    let (mut running, mut peak) = (0, 0);
    for container in init {
        let while_it_runs = running + asked(container).unwrap_or(0);
        peak = peak.max(while_it_runs);
        if container["restartPolicy"] == "Always" {
            running = while_it_runs;
        }
    }
    let of_containers = init
        .iter()
        .chain(main)
        .any(|container| asked(container).is_some())
        .then(|| peak.max(running + main.iter().filter_map(asked).sum::<u128>()));
    let total = match name {
        CPU | MEMORY => amount(&spec["resources"]["requests"]).or(of_containers).or(asked(spec)),
        _ if name.starts_with("hugepages-") => asked(spec).or(of_containers),
        _ => of_containers,
    };
    total.unwrap_or(0) + amount(&spec["overhead"]).unwrap_or(0)
}
