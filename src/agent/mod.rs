//! The agent, which measures one machine and reports it, and the reconciler's register of agents.

mod compute;
mod energy;
mod exposition;
mod listing;
mod network;
mod plugin;
mod register;
mod resources;
mod smoothing;
mod uplink;

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use self::exposition::exposition;
pub use self::listing::{Filter, Listing, Table};
pub use self::network::{Peer, is_place};
pub use self::register::{LARGEST_REPORT, Refusal, Register};
pub use self::resources::Resources;
pub use self::smoothing::MOST_PEERS;
pub use self::uplink::{Uplink, kept_key};
use self::{compute::ComputeSensor, energy::EnergySensor, network::NetworkSensor};

/// The peer that every agent which reports has.
pub const RECONCILER: &str = "reconciler";

pub struct Agent {
    /// What the operator has stated, which goes before what is measured.
    stated: Resources,
    compute: ComputeSensor,
    energy: EnergySensor,
    network: NetworkSensor,
    plugins: Vec<PathBuf>,
}

impl Agent {
    /// `root` is where the machine's own files are.
    pub fn new(stated: Resources, root: PathBuf, peers: Vec<Peer>, plugins: Vec<PathBuf>) -> Self {
        let (energy, network) = (EnergySensor::new(&root), NetworkSensor::new(&root, peers));
        Self { stated, compute: ComputeSensor::new(root), energy, network, plugins }
    }

    pub async fn collect(&mut self, patience: Duration) -> Resources {
        let plugins =
            futures::future::join_all(self.plugins.iter().map(|it| plugin::run(it, patience)));
        let (network, answers) = tokio::join!(self.network.read(patience), plugins);
        let (stated, mut energy) = (&self.stated.energy, self.energy.read());
        energy.source = stated.source.clone().or(energy.source);
        energy.carbon_intensity = stated.carbon_intensity;
        let mut resources =
            Resources { compute: self.compute.read(), energy, network, ..self.stated.clone() };
        for (program, answer) in self.plugins.iter().zip(answers) {
            match answer.and_then(|it| resources.with(&it)) {
                Ok(amended) => resources = amended,
                Err(why) => resources.problems.push(format!(
                    "the plugin {}: {why}",
                    program.file_name().unwrap_or_default().display()
                )),
            }
        }
        resources
    }

    pub async fn keep_collecting(mut self, period: Duration, latest: watch::Sender<Resources>) {
        // The second collection is the first that has rates.
        let mut ticks = interval_at(Instant::now() + period.min(Duration::from_secs(1)), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut known = Vec::new();
        loop {
            latest
                .borrow()
                .problems
                .iter()
                .filter(|it| !known.contains(*it))
                .for_each(|it| tracing::warn!("{it}"));
            known.clone_from(&latest.borrow().problems);
            ticks.tick().await;
            latest.send_replace(self.collect(period).await);
        }
    }
}
