//! Watches on nodes, and on the objects that a reconciler owns. An event only prompts a pass, which reads the
//! cluster afresh, so a missed or late event can delay a correction but never cause a wrong one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use super::{Cluster, ownership};
use crate::fleet::{GroupKind, Object, planning_fields};

#[derive(Default)]
pub struct Watches {
    tasks: JoinSet<()>,
    by_kind: BTreeMap<GroupKind, AbortHandle>,
    changed: Arc<Notify>,
}

pub enum PodEvent {
    Listing,
    Listed,
    Present(Object),
    Gone(Object),
}

impl Cluster {
    /// Every pod of the cluster, for ever. After a gap they are all listed again.
    pub fn pod_events(&self) -> impl Stream<Item = PodEvent> + use<> {
        self.events(ApiResource::erase::<Pod>(&())).map(|event| match event {
            Event::Init => PodEvent::Listing,
            Event::InitDone => PodEvent::Listed,
            Event::InitApply(pod) | Event::Apply(pod) => PodEvent::Present(as_object(pod, "Pod")),
            Event::Delete(pod) => PodEvent::Gone(as_object(pod, "Pod")),
        })
    }

    fn events(&self, resource: ApiResource) -> impl Stream<Item = Event<DynamicObject>> + use<> {
        let events = watcher::watcher(
            Api::all_with(self.client.clone(), &resource),
            watcher::Config::default(),
        );
        events.default_backoff().filter_map(|event| std::future::ready(event.ok()))
    }
}

/// Items of a list come without their kind.
fn as_object(item: DynamicObject, core_kind: &str) -> Object {
    let mut object = Object(serde_json::json!(item));
    object.set(&["apiVersion"], "v1");
    object.set(&["kind"], core_kind);
    object
}

impl Watches {
    /// Starts with the nodes. Their heartbeats are no news; only what planning reads is.
    pub fn new(cluster: &Cluster) -> Self {
        let mut watches = Self::default();
        let (changed, mut known) = (Arc::clone(&watches.changed), BTreeMap::new());
        watches.tasks.spawn(cluster.events(ApiResource::erase::<Node>(&())).for_each(
            move |event| {
                let is_news = match event {
                    Event::Apply(node) | Event::InitApply(node) => {
                        let node = planning_fields(&as_object(node, "Node"));
                        known.insert(node.name().to_owned(), node.clone()) != Some(node)
                    }
                    Event::Delete(node) => {
                        known.remove(&node.metadata.name.unwrap_or_default()).is_some()
                    }
                    Event::Init | Event::InitDone => false,
                };
                if is_news {
                    changed.notify_one();
                }
                std::future::ready(())
            },
        ));
        watches
    }

    /// Watches exactly these kinds from now on.
    pub fn follow(&mut self, cluster: &Cluster, kinds: &BTreeSet<GroupKind>) {
        self.by_kind
            .extract_if(.., |kind, _| !kinds.contains(kind))
            .for_each(|(_, task)| task.abort());
        while self.tasks.try_join_next().is_some() {}
        for kind in kinds {
            let (false, Ok(resource)) =
                (self.by_kind.contains_key(kind), cluster.kinds.resource(kind, None))
            else {
                continue;
            };
            let api: Api<PartialObjectMeta<DynamicObject>> =
                Api::all_with(cluster.client.clone(), resource);
            let config = watcher::Config::default().labels(&ownership::selector(&cluster.instance));
            let changed = Arc::clone(&self.changed);
            let task = watcher::watcher(api, config).default_backoff().for_each(move |event| {
                match event {
                    // After a listing too, since anything may have happened before it.
                    Ok(Event::Apply(_) | Event::Delete(_) | Event::InitDone) => {
                        changed.notify_one()
                    }
                    Ok(Event::Init | Event::InitApply(_)) => {}
                    Err(error) => tracing::debug!(%error, "a watch will be restarted"),
                }
                std::future::ready(())
            });
            self.by_kind.insert(kind.clone(), self.tasks.spawn(task));
        }
    }

    /// Returns at once if anything changed since the last call.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
