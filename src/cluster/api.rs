//! Reading and writing objects of any kind.

use std::time::Duration;

use kube::api::{
    DeleteParams, DynamicObject, GetParams, ListParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::core::{ApiResource, Request, Resource};
use serde_json::Value;

use super::{Cluster, ClusterError, ownership};
use crate::fleet::{GroupKind, Object, ObjectKey, json};

/// Longer than the 30 seconds that a webhook may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
const PAGE_SIZE: u32 = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Write {
    DryRun,
    Real,
}

pub(super) async fn limited<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ClusterError> {
    Ok(in_time(request).await??)
}

async fn in_time<T>(request: impl Future<Output = T>) -> Result<T, ClusterError> {
    let late = |_| {
        ClusterError::Unreachable(format!("no answer in {} seconds", REQUEST_TIMEOUT.as_secs()))
    };
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(late)
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

impl Cluster {
    /// `None` if there is no such object. Without an `api_version`, in the preferred one.
    pub async fn get(
        &self,
        key: &ObjectKey,
        api_version: Option<&str>,
    ) -> Result<Option<Object>, ClusterError> {
        match self.send(key, api_version, |path| path.get(&key.name, &GetParams::default())).await {
            Err(error) if error.has_code(404) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Every object of a kind, in pages. Each goes through `keep`, so that only that much is held.
    pub async fn list(
        &self,
        kind: &GroupKind,
        api_version: Option<&str>,
        selector: Option<String>,
        keep: impl Fn(Object) -> Object,
    ) -> Result<Vec<Object>, ClusterError> {
        let resource = self.kinds.resource(kind, api_version)?;
        self.list_in(
            resource,
            None,
            ListParams { label_selector: selector, ..ListParams::default() },
            keep,
        )
        .await
    }

    pub(super) async fn list_in(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        params: ListParams,
        keep: impl Fn(Object) -> Object,
    ) -> Result<Vec<Object>, ClusterError> {
        let (mut params, mut objects) = (params.limit(PAGE_SIZE), Vec::new());
        loop {
            let request =
                path(resource, namespace).list(&params).map_err(kube::Error::BuildRequest)?;
            let mut page: Value = limited(self.client.request(request)).await?;
            if let Some(Value::Array(items)) = json::remove(&mut page, &["items"]) {
                objects.extend(items.into_iter().map(Object).map(|mut object| {
                    // Items of built-in kinds come without these.
                    object.set(&["apiVersion"], resource.api_version.as_str());
                    object.set(&["kind"], resource.kind.as_str());
                    keep(object)
                }));
            }
            match json::text(&page["metadata"]["continue"]) {
                "" => return Ok(objects),
                token => params.continue_token = Some(token.to_owned()),
            }
        }
    }

    /// Server-side apply, taking over contested fields and refusing unknown ones.
    pub async fn apply(&self, object: &Object, write: Write) -> Result<Object, ClusterError> {
        let mut params = PatchParams::apply(&ownership::manager(self.instance.as_str()))
            .force()
            .validation_strict();
        params.dry_run = write == Write::DryRun;
        self.write(object, |path| path.patch(object.name(), &params, &Patch::Apply(&object.0)))
            .await
    }

    pub async fn merge_patch(
        &self,
        object: &Object,
        patch: &Value,
    ) -> Result<Object, ClusterError> {
        self.write(object, |path| {
            path.patch(object.name(), &PatchParams::default(), &Patch::Merge(patch))
        })
        .await
    }

    /// Creates the object, or replaces it if it names the version that it was read at.
    pub(super) async fn put(&self, object: &Object) -> Result<Object, ClusterError> {
        let (params, body) = (PostParams::default(), object.0.to_string().into_bytes());
        self.write(object, |path| match object.metadata("resourceVersion") {
            Some(_) => path.replace(object.name(), &params, body),
            None => path.create(&params, body),
        })
        .await
    }

    /// Deletes this very object. One that has taken its name meanwhile is left, and gives `false`.
    pub async fn delete(&self, object: &Object) -> Result<bool, ClusterError> {
        let uid = object.metadata("uid").map(str::to_owned);
        // Jobs orphan their pods unless told otherwise.
        let params =
            DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        match self.write(object, |path| path.delete(object.name(), &params)).await {
            Err(error) if error.has_code(404) || error.has_code(409) => {
                // A webhook can refuse with these codes too, so the object itself has the last word.
                let now = self.get(&object.key(), None).await?;
                if now.is_some_and(|now| now.metadata("uid") == object.metadata("uid")) {
                    Err(error)
                } else {
                    Ok(false)
                }
            }
            result => result.map(|_| true),
        }
    }

    /// Through the Eviction API, which asks the disruption budgets.
    pub async fn evict(&self, pod: &Object, write: Write) -> Result<(), ClusterError> {
        let eviction = serde_json::json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name(), "namespace": pod.metadata("namespace")},
            "deleteOptions": {"preconditions": {"uid": pod.metadata("uid")}},
        });
        let params = PostParams { dry_run: write == Write::DryRun, ..PostParams::default() };
        self.write(pod, |path| {
            path.create_subresource(
                "eviction",
                pod.name(),
                &params,
                eviction.to_string().into_bytes(),
            )
        })
        .await
        .map(|_| ())
    }

    async fn write(
        &self,
        object: &Object,
        build: impl FnOnce(Request) -> Built,
    ) -> Result<Object, ClusterError> {
        self.send(&object.key(), Some(object.api_version()), build).await
    }

    async fn send(
        &self,
        key: &ObjectKey,
        api_version: Option<&str>,
        build: impl FnOnce(Request) -> Built,
    ) -> Result<Object, ClusterError> {
        let resource = self.kinds.resource(&key.kind, api_version)?;
        let request = build(path(resource, key.namespace.as_deref()))
            .map_err(|why| ClusterError::Refused { code: 400, message: why.to_string() })?;
        let explain =
            if key.kind.is_secret() { ClusterError::withheld } else { ClusterError::from };
        in_time(self.client.request(request)).await?.map_err(explain)
    }
}

fn path(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(DynamicObject::url_path(resource, namespace))
}
