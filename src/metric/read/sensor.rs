//! Sensors, as a map or as `<type> <metric>`.

use super::fields::{Report, one_or_many};
use crate::diagnostic::closest;
use crate::metric::{Endpoint, Resource, Sensor};
use crate::repo::{Content, Node};

const POLLED: [&str; 3] = ["prometheus", "netdata", "kubernetes"];
const ADDRESS_KEYS: [&str; 5] = ["address", "host", "ip", "server", "url"];

impl Report<'_> {
    pub fn sensor(&mut self, node: &Node) -> Option<Sensor> {
        self.keys(node, &["type", "affinity", "config", "install", "push", "pull"]);
        let head = match node.get("type") {
            None if !node.fields().is_empty() => "netdata".to_owned(),
            kind => self.text(kind.unwrap_or(node))?,
        };
        let (kind, rest) = head.split_once(char::is_whitespace).unwrap_or((&head, ""));
        let config = node.field_or_empty("config");
        let subject = |keys: &[&str]| {
            let stated = keys.iter().filter_map(|key| config.text_at(&[key]));
            let all = stated.chain(node.text_at(&["affinity"])).chain([rest]);
            all.map(str::trim).find(|text| !text.is_empty()).map(str::to_owned)
        };
        if let Some(install) = node.get("install") {
            self.warn(
                install,
                "`install` is never run",
                "put the sensor into the component's image",
            );
        }
        let kind = kind.to_lowercase();
        if is_set(node, "push") || !POLLED.contains(&kind.as_str()) {
            return match closest(&kind, POLLED).filter(|meant| *meant != kind) {
                Some(meant) => self.refuse(
                    node,
                    format!("unknown sensor `{kind}`"),
                    format!("did you mean `{meant}`?"),
                ),
                None => Some(Sensor::Pushed(subject(&["metric"]))),
            };
        }
        if let Some(address) = ADDRESS_KEYS.iter().find_map(|key| config.get(key)) {
            let hint = "the operator names servers, with --prometheus and --netdata; `port` reaches the component's own pods";
            return self.refuse(address, "a sensor cannot name an address", hint);
        }
        let Some(subject) = subject(&["query", "metric", "scope_contexts", "context"]) else {
            return self.refuse(
                node,
                "this sensor does not say what to measure",
                format!("write `{kind} NAME`"),
            );
        };
        match kind.as_str() {
            "prometheus" => self.prometheus(subject, &config),
            "netdata" => Some(self.netdata(&subject, &config)),
            _ => self
                .choice(
                    node,
                    "resource",
                    &subject,
                    &[("cpu", Resource::Cpu), ("memory", Resource::Memory)],
                )
                .map(Sensor::Usage),
        }
    }

    fn prometheus(&mut self, subject: String, config: &Node) -> Option<Sensor> {
        let is_name = !subject.starts_with(|first: char| first.is_ascii_digit())
            && subject.chars().all(|it| it.is_ascii_alphanumeric() || "_:".contains(it));
        let Some(port) = config.get("port") else {
            self.keys(config, &["metric", "query", "components", "namespace", "delay", "port"]);
            return Some(if is_name { Sensor::Series(subject) } else { Sensor::Query(subject) });
        };
        let known = [
            "metric",
            "port",
            "path",
            "endpoint",
            "rate",
            "allowed-tags",
            "components",
            "namespace",
            "delay",
        ];
        self.keys(config, &known);
        if !is_name {
            return self.refuse(
                port,
                "a pod's endpoint cannot answer PromQL",
                "name one metric, or remove `port` to ask the server",
            );
        }
        let Some(port) = self.text(port)?.parse().ok().filter(|port| *port > 0) else {
            return self.refuse(
                port,
                "`port` must lie between 1 and 65535",
                "give the container's port",
            );
        };
        let path =
            config.text_at(&["path"]).or(config.text_at(&["endpoint"])).unwrap_or("/metrics");
        if !path.starts_with('/') || path.starts_with("//") {
            return self.refuse(
                config,
                "the path must start with one `/`",
                "write one such as `/metrics`",
            );
        }
        let allowed =
            config.text_at(&["allowed-tags"]).unwrap_or_default().split(';').map(|entry| {
                let (label, values) = entry.split_once('=').unwrap_or((entry, ""));
                (label.trim().to_owned(), words(values).collect())
            });
        let allowed_labels = allowed.filter(|(label, _)| !label.is_empty()).collect();
        Some(Sensor::Endpoint(Endpoint {
            metric: subject,
            port,
            path: path.to_owned(),
            is_rate: is_set(config, "rate"),
            allowed_labels,
        }))
    }

    /// NebulOuS also spells the chart `system.cpu` and a dimension as `netdata__system__cpu__user`.
    fn netdata(&mut self, subject: &str, config: &Node) -> Sensor {
        let stated = one_or_many(config.get("dimensions")).iter().filter_map(|it| self.text(it));
        let mut dimensions: Vec<String> =
            stated.flat_map(|text| words(&text).collect::<Vec<_>>()).collect();
        let (context, last) = match subject
            .strip_prefix("netdata__")
            .and_then(|rest| rest.rsplit_once("__"))
        {
            Some((chart, last)) if chart.contains("__") => (chart.replace("__", "."), Some(last)),
            Some((group, chart)) => (format!("{group}.{chart}"), None),
            None => (subject.to_owned(), None),
        };
        dimensions.extend(last.map(str::to_owned));
        dimensions.retain(|dimension| dimension != "*");
        Sensor::Netdata { context, dimensions }
    }
}

fn is_set(node: &Node, key: &str) -> bool {
    node.get(key).is_some_and(|flag| {
        matches!(flag.content, Content::Bool(true)) || flag.text() == Some("true")
    })
}

fn words(list: &str) -> impl Iterator<Item = String> {
    list.split([',', '|']).map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned)
}
