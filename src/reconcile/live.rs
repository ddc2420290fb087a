//! The live objects that one pass deals with, each read once.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use crate::cluster::{CONCURRENT_REQUESTS, Cluster, ClusterError, ownership};
use crate::fleet::{GroupKind, Object, ObjectKey};

pub type Lookup = Result<Option<Object>, ClusterError>;

#[derive(Default)]
pub struct Live {
    objects: BTreeMap<ObjectKey, Lookup>,
    listed: BTreeSet<(GroupKind, Option<String>)>,
    remembered: BTreeSet<ObjectKey>,
}

impl Live {
    /// Reads what is not known yet, in the given `apiVersion` if there is one. Only a cluster that
    /// cannot be reached is an error here; any other stays with its object.
    pub async fn read(
        &mut self,
        cluster: &Cluster,
        wanted: Vec<(ObjectKey, Option<&str>)>,
    ) -> Result<(), ClusterError> {
        let mut listed = BTreeMap::new();
        for (key, api_version) in &wanted {
            if !self.knows(key, *api_version)
                && self.listed.insert((key.kind.clone(), api_version.map(str::to_owned)))
            {
                match cluster
                    .list(
                        &key.kind,
                        *api_version,
                        Some(ownership::selector(&cluster.instance)),
                        |object| object,
                    )
                    .await
                {
                    Ok(objects) => listed.extend(
                        objects.into_iter().map(|object| ((object.key(), *api_version), object)),
                    ),
                    Err(error @ ClusterError::Unreachable(_)) => return Err(error),
                    Err(_) => {}
                }
            }
        }
        let mut unlabelled = Vec::new();
        for request in wanted
            .into_iter()
            .filter(|(key, api_version)| !self.knows(key, *api_version))
            .collect::<Vec<_>>()
        {
            match listed.remove(&request) {
                Some(object) => _ = self.objects.insert(request.0, Ok(Some(object))),
                None => unlabelled.push(request),
            }
        }
        let get = async |(key, api_version): (ObjectKey, Option<&str>)| {
            (cluster.get(&key, api_version).await, key)
        };
        let mut lookups = stream::iter(unlabelled).map(get).buffered(CONCURRENT_REQUESTS);
        while let Some((lookup, key)) = lookups.next().await {
            if let Err(error @ ClusterError::Unreachable(_)) = lookup {
                return Err(error);
            }
            self.objects.insert(key, lookup);
        }
        Ok(())
    }

    fn knows(&self, key: &ObjectKey, api_version: Option<&str>) -> bool {
        match self.objects.get(key) {
            Some(Ok(Some(object))) => {
                api_version.is_none_or(|wanted| wanted == object.api_version())
            }
            Some(Ok(None)) => true,
            // A version that is not served says nothing of the object in another.
            Some(Err(_)) | None => false,
        }
    }

    /// Lets an object that has done its work and gone count as present.
    pub fn remember(&mut self, object: Object) {
        self.remembered.insert(object.key());
        self.objects.insert(object.key(), Ok(Some(object)));
    }

    pub fn is_remembered(&self, key: &ObjectKey) -> bool {
        self.remembered.contains(key)
    }

    pub fn get(&self, key: &ObjectKey) -> &Lookup {
        self.objects.get(key).unwrap_or(&Ok(None))
    }

    pub fn object(&self, key: &ObjectKey) -> Option<&Object> {
        self.get(key).as_ref().ok()?.as_ref()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values().flatten().flatten()
    }
}
