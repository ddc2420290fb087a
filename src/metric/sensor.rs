//! Where a raw metric comes from. No sensor has an address: the operator and the cluster give those.

#[derive(Clone, Debug, PartialEq)]
pub enum Sensor {
    /// The operator's Prometheus server, asked in PromQL.
    Query(String),
    /// The same server, asked for the series of this name.
    Series(String),
    /// The Prometheus endpoint of each of the owner's pods.
    Endpoint(Endpoint),
    Netdata {
        /// Or the id of a chart.
        context: String,
        /// All, if there are none.
        dimensions: Vec<String>,
    },
    /// The Kubernetes metrics API.
    Usage(Resource),
    /// The application sends it, under the metric's name or this one.
    Pushed(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub metric: String,
    pub port: u16,
    pub path: String,
    /// Whether the metric is a counter, of which the increase per second is wanted.
    pub is_rate: bool,
    /// A series counts if it has one of these labels, with one of its values if any are listed.
    pub allowed_labels: Vec<(String, Vec<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

impl Sensor {
    /// What the source calls it.
    pub fn alias(&self) -> Option<&str> {
        match self {
            Self::Query(name)
            | Self::Series(name)
            | Self::Endpoint(Endpoint { metric: name, .. })
            | Self::Netdata { context: name, .. } => Some(name),
            Self::Pushed(name) => name.as_deref(),
            Self::Usage(_) => None,
        }
    }

    pub fn is_pushed(&self) -> bool {
        matches!(self, Self::Pushed(_))
    }
}
