//! Watches on the objects that a reconciler owns. An event only prompts a pass, which reads the
//! cluster afresh, so a missed or late event can delay a correction but never cause a wrong one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use kube::Api;
use kube::api::{DynamicObject, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use super::{Cluster, ownership};
use crate::fleet::GroupKind;

#[derive(Default)]
pub struct Watches {
    tasks: JoinSet<()>,
    by_kind: BTreeMap<GroupKind, AbortHandle>,
    changed: Arc<Notify>,
}

impl Watches {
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
