//! The little that is kept of a live object which this reconciler owns.

use std::sync::Arc;

use serde_json::{Value, json};

use super::health::{self, Health};
use super::ownership;
use crate::fleet::{Fingerprint, InstanceName, Object};

#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub uid: Arc<str>,
    /// Of all that bears on whether an apply would change it, and of nothing else.
    pub state: Fingerprint,
    /// Whether it was read in the version that it was applied in, whose fields alone can be compared.
    pub is_comparable: bool,
    pub health: Health,
    pub is_rolling_out: bool,
    pub replicas: Option<u64>,
    /// All pods, the updated ones and the ready ones.
    pub pods: [u64; 3],
    /// The `data` of a Secret, to keep it out of messages.
    pub secret: Option<Arc<Value>>,
}

impl Sighting {
    pub fn of(live: &Object, instance: &InstanceName) -> Self {
        let own = ownership::applied_entry(live, instance.as_str());
        let fields = own.map_or(&Value::Null, |entry| &entry["fieldsV1"]);
        let mut values = Vec::new();
        super::fields::values_of(&live.0, fields, &mut values);
        let marks = [live.metadata("uid"), live.metadata("deletionTimestamp")];
        let others = ownership::handed_over_fields(live, instance);
        let is_secret = live.0["kind"] == "Secret";
        Self {
            uid: live.metadata("uid").unwrap_or_default().into(),
            state: Fingerprint::of(&(marks, fields, values, others, live.is_hands_off())),
            is_comparable: own.is_some_and(|entry| entry["apiVersion"] == live.api_version()),
            health: health::of(live),
            is_rolling_out: health::is_rolling_out(live),
            replicas: live.at(&["spec", "replicas"]).as_u64(),
            pods: ["replicas", "updatedReplicas", "readyReplicas"]
                .map(|field| live.at(&["status", field]).as_u64().unwrap_or(0)),
            secret: is_secret.then(|| Arc::new(json!({"kind": "Secret", "data": live.0["data"]}))),
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.health == Health::Healthy
    }

    pub fn ready_pods(&self) -> u64 {
        self.pods[2]
    }
}
