//! Each pod as it changes, for the webhook, which cannot wait for a pass.

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};

use super::Cluster;
use crate::fleet::Object;

pub enum PodEvent {
    Listing,
    Listed,
    Present(Object),
    Gone(Object),
}

impl Cluster {
    /// Every pod of the cluster, for ever. After a gap they are all listed again.
    pub fn pod_events(&self) -> impl Stream<Item = PodEvent> + use<> {
        let pods = Api::all_with(self.own_client.clone(), &ApiResource::erase::<Pod>(&()));
        let events = watcher::watcher(pods, watcher::Config::default()).default_backoff();
        events.filter_map(|event| std::future::ready(event.ok())).map(|event| match event {
            Event::Init => PodEvent::Listing,
            Event::InitDone => PodEvent::Listed,
            Event::InitApply(pod) | Event::Apply(pod) => PodEvent::Present(as_object(&pod)),
            Event::Delete(pod) => PodEvent::Gone(as_object(&pod)),
        })
    }
}

/// Items of a list come without their kind.
fn as_object(pod: &DynamicObject) -> Object {
    let mut object = Object(serde_json::json!(pod));
    object.set(&["apiVersion"], "v1");
    object.set(&["kind"], "Pod");
    object
}
