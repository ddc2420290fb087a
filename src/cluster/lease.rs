//! Which of a reconciler's replicas may write: the holder of the Lease `stowage-NAME`.
//!
//! No clock is compared with another's. A replica takes the Lease once it has seen it unchanged for
//! its whole duration, and the holder stops writing a third of that earlier.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{Cluster, ClusterError};
use crate::fleet::{GroupKind, Moment, Object, ObjectKey, digest, json};

/// On the leader's pod, so that a Service can lead to it alone.
pub const LEADER_LABEL: &str = "stowage.dev/leader";
/// How many times within its duration the Lease is renewed or looked at.
const LOOKS: u32 = 5;

pub struct Leadership {
    cluster: Cluster,
    /// `host_process_machine`. Only processes with the same last part can see each other.
    identity: String,
    duration: Duration,
    term: watch::Sender<Term>,
    /// The Lease's version, and when that was first seen. Also keeps requests for it in turn.
    seen: Mutex<Option<(String, Instant)>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Term {
    #[default]
    Unbegun,
    Held {
        until: Instant,
    },
    /// Another replica may have led since, so whatever this one has planned is stale.
    Lost,
}

impl Cluster {
    /// From now on each write needs the Lease, and takes it if it is free.
    pub fn stand_for_election(&mut self, duration: Duration) -> Arc<Leadership> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let identity = format!("{host}_{}_{}", std::process::id(), machine());
        let (term, seen) = Default::default();
        let leadership =
            Arc::new(Leadership { cluster: self.own(), identity, duration, term, seen });
        Arc::clone(self.leadership.insert(leadership))
    }

    /// For a write that goes elsewhere than to the cluster.
    pub async fn ensure_leading(&self) -> Result<(), ClusterError> {
        match &self.leadership {
            Some(leadership) => leadership.ensure().await,
            None => Ok(()),
        }
    }
}

/// The same for processes that share their numbers.
fn machine() -> String {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let numbers = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    digest(&[&boot, numbers.as_os_str().as_encoded_bytes()].concat())
}

impl Leadership {
    pub async fn ensure(&self) -> Result<(), ClusterError> {
        if self.is_held() {
            return Ok(());
        }
        let mut seen = self.seen.lock().await;
        if !self.is_held() && *self.term.borrow() != Term::Lost {
            self.claim(&mut seen).await?;
        }
        if self.is_held() { Ok(()) } else { Err(ClusterError::NotLeading) }
    }

    /// Who else holds the Lease, if anyone does. It only reads.
    pub async fn other_holder(&self) -> Result<Option<String>, ClusterError> {
        let mut seen = self.seen.lock().await;
        let lease = self.cluster.get(&self.key(), None).await?;
        Ok(lease.and_then(|lease| self.rival_in(&lease, &mut seen)))
    }

    /// Forgets the last term. Whatever was planned in that must have been dropped.
    pub fn begin_afresh(&self) {
        self.term.send_replace(Term::Unbegun);
    }

    /// Renews the Lease once it is held. Returns when another replica has taken it, or must be
    /// assumed to have.
    pub async fn keep(&self) {
        let mut term = self.term.subscribe();
        while term.wait_for(|it| *it != Term::Unbegun).await.is_ok_and(|it| *it != Term::Lost) {
            sleep(self.pause()).await;
            let renew = async { self.claim(&mut *self.seen.lock().await).await };
            if let Ok(Err(error)) = timeout(self.duration / 3, renew).await {
                tracing::warn!("the Lease could not be renewed: {error}");
            }
            if matches!(*self.term.borrow(), Term::Held { until } if until.elapsed() > self.duration)
            {
                break;
            }
        }
        self.term.send_replace(Term::Lost);
    }

    /// So that another replica need not wait.
    pub async fn release(&self) {
        let _turn = self.seen.lock().await;
        if matches!(self.term.send_replace(Term::Lost), Term::Held { .. })
            && let Ok(Some(mut lease)) = self.cluster.get(&self.key(), None).await
            && lease.at(&["spec", "holderIdentity"]) == self.identity.as_str()
        {
            lease.set(&["spec", "holderIdentity"], "");
            let _ = self.cluster.put(&lease).await;
        }
    }

    pub fn pause(&self) -> Duration {
        self.duration / LOOKS
    }

    /// Labels this replica's pod as the leader and no other, or else takes its own label off.
    pub async fn mark_pod(&self, pod: &str, leads: bool) -> Result<(), ClusterError> {
        let (cluster, name) = (&self.cluster, self.cluster.instance.as_str());
        let mark = async |pod: &str, value: Value| {
            let named = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod, "namespace": cluster.home()}});
            cluster
                .merge_patch(
                    &Object(named),
                    &json!({"metadata": {"labels": {LEADER_LABEL: value}}}),
                )
                .await
        };
        let marked = cluster
            .names(
                &GroupKind::new("", "Pod"),
                Some(cluster.home()),
                Some(format!("{LEADER_LABEL}={name}")),
            )
            .await?;
        for other in marked.iter().filter(|it| (it.name == pod) != leads) {
            mark(&other.name, Value::Null).await?;
        }
        if leads {
            mark(pod, name.into()).await?;
        }
        Ok(())
    }

    fn is_held(&self) -> bool {
        matches!(*self.term.borrow(), Term::Held { until } if Instant::now() < until)
    }

    /// Takes the Lease if it is free, or renews it.
    async fn claim(&self, seen: &mut Option<(String, Instant)>) -> Result<(), ClusterError> {
        let (started, key, term) = (Instant::now(), self.key(), *self.term.borrow());
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        let blank = || {
            Object(
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}),
            )
        };
        let mut lease = self.cluster.get(&key, None).await?.unwrap_or_else(blank);
        let is_own = lease.at(&["spec", "holderIdentity"]) == self.identity.as_str();
        if !is_own && term != Term::Unbegun || term == Term::Lost {
            self.term.send_replace(Term::Lost);
            return Ok(());
        }
        if self.rival_in(&lease, seen).is_some() {
            return Ok(());
        }
        let now = Moment::now().format("%Y-%m-%dT%H:%M:%S%.6fZ");
        if !is_own {
            let changes = lease.at(&["spec", "leaseTransitions"]).as_u64().map_or(0, |it| it + 1);
            lease.set(&["spec"], json!({"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": changes}));
        }
        lease.set(&["spec", "renewTime"], now);
        lease.set(&["spec", "leaseDurationSeconds"], self.duration.as_secs_f64().ceil() as u64);
        match self.cluster.store(&lease).await {
            Ok(_) => {
                _ = self.term.send_replace(Term::Held { until: started + self.duration * 2 / 3 })
            }
            // Another replica came first.
            Err(error) if error.has_code(409) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn rival_in(&self, lease: &Object, seen: &mut Option<(String, Instant)>) -> Option<String> {
        let holder = json::text(lease.at(&["spec", "holderIdentity"]));
        let version = lease.metadata("resourceVersion").unwrap_or_default();
        seen.take_if(|(known, _)| known != version);
        let (_, since) = seen.get_or_insert_with(|| (version.to_owned(), Instant::now()));
        let lasts = lease
            .at(&["spec", "leaseDurationSeconds"])
            .as_u64()
            .map_or(self.duration, Duration::from_secs);
        // A process of this machine that has ended need not be waited for.
        let mut parts = holder.rsplit('_');
        let has_ended = parts.next() == self.identity.rsplit('_').next()
            && parts.next().is_some_and(|process| !Path::new("/proc").join(process).exists());
        let is_free =
            holder.is_empty() || holder == self.identity || has_ended || since.elapsed() >= lasts;
        (!is_free).then(|| holder.to_owned())
    }

    fn key(&self) -> ObjectKey {
        let kind = GroupKind::new("coordination.k8s.io", "Lease");
        ObjectKey { kind, ..self.cluster.own_key("", "stowage") }
    }
}
