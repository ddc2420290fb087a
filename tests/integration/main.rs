//! Tests of the real binary. Those that need a cluster share one sandbox, each in a namespace and
//! under a `--name` of its own.
#![expect(
    clippy::unwrap_used,
    clippy::panic,
    clippy::print_stderr,
    reason = "helpers fail the test"
)]

mod support;

mod agents;
mod applying;
mod charts;
mod clusters;
mod commands;
mod control;
mod corpus;
mod dashboard;
mod definitions;
mod devices;
mod dividing;
mod faults;
mod files;
mod forges;
mod founding;
mod holding;
mod importing;
mod installing;
mod metric_models;
mod metric_properties;
mod model_corpus;
mod model_properties;
mod models;
mod moving;
mod offers;
mod operations;
mod outages;
mod overlays;
mod overload;
mod pacing;
mod placing;
mod planning;
mod policies;
mod ports;
mod previews;
mod properties;
mod provisioning;
mod pruning;
mod recordings;
mod remotes;
mod rendering;
mod replicas;
mod sandbox;
mod scaling;
mod scheduler;
mod secrets;
mod sensors;
mod server;
mod sizing;
mod status;
mod steering;
mod steps;
mod takeover;
mod traits;
mod trust;
mod untrusted;
mod webhooks;
mod workflows;
