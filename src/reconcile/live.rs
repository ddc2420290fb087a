//! What one pass knows of the live objects.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::cluster::{CONCURRENT_REQUESTS, Cluster, ClusterError, Sighting};
use crate::fleet::{Object, ObjectKey};

/// With so many objects of one kind to look for, one list of names is less work for the server.
const MANY: usize = 20;

pub type Lookup = Result<Option<Object>, ClusterError>;

#[derive(Default)]
pub struct Live {
    seen: BTreeMap<ObjectKey, Sighting>,
    /// Read afresh and whole.
    fetched: BTreeMap<ObjectKey, Lookup>,
    remembered: BTreeSet<ObjectKey>,
}

impl Live {
    pub fn new(seen: BTreeMap<ObjectKey, Sighting>) -> Self {
        Self { seen, ..Self::default() }
    }

    /// Only an error that ends the pass is one here; any other stays with its object.
    pub async fn fetch(
        &mut self,
        cluster: &Cluster,
        keys: Vec<ObjectKey>,
    ) -> Result<(), ClusterError> {
        let get = async |key: ObjectKey| (cluster.get(&key, None).await, key);
        let mut lookups = stream::iter(keys).map(get).buffer_unordered(CONCURRENT_REQUESTS);
        while let Some((lookup, key)) = lookups.next().await {
            match &lookup {
                Err(error) if error.is_fatal() => return Err(error.clone()),
                Ok(Some(live)) => {
                    _ = self.seen.insert(key.clone(), Sighting::of(live, &cluster.instance))
                }
                _ => _ = self.seen.remove(&key),
            }
            self.fetched.insert(key, lookup);
        }
        Ok(())
    }

    /// Lets an object that has done its work and gone count as present.
    pub fn remember(&mut self, cluster: &Cluster, object: &Object) {
        self.remembered.insert(object.key());
        self.seen.insert(object.key(), Sighting::of(object, &cluster.instance));
    }

    pub fn is_remembered(&self, key: &ObjectKey) -> bool {
        self.remembered.contains(key)
    }

    /// `None` unless it was fetched.
    pub fn fetched(&self, key: &ObjectKey) -> Option<&Lookup> {
        self.fetched.get(key)
    }

    pub fn sighting(&self, key: &ObjectKey) -> Option<&Sighting> {
        self.seen.get(key)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &serde_json::Value> {
        self.seen.values().filter_map(|seen| seen.secret.as_deref())
    }
}

/// Those of these that surely do not exist. Of the others it says nothing.
pub async fn surely_absent<'a>(
    cluster: &Cluster,
    keys: impl Iterator<Item = &'a ObjectKey>,
) -> BTreeSet<ObjectKey> {
    let of_kinds =
        keys.into_group_map_by(|key| &key.kind).into_iter().filter(|(_, keys)| keys.len() >= MANY);
    let absent = of_kinds.map(async |(kind, keys)| {
        let namespace =
            keys.iter().map(|key| key.namespace.as_deref()).all_equal_value().ok().flatten();
        let existing = cluster.names(kind, namespace, None).await.ok()?;
        Some(keys.into_iter().filter(move |key| !existing.contains(key)).cloned())
    });
    futures::future::join_all(absent).await.into_iter().flatten().flatten().collect()
}
