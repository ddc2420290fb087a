//! The reconciler's own cluster, and the others that flags and Secrets give it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::join_all;
use itertools::Itertools;
use kube::Config;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;
use tokio::sync::Notify;

use super::link::Link;
use super::{Cluster, ClusterError, Connection};
use crate::fleet::{
    ClusterName, Fingerprint, GroupKind, InstanceName, Object, ObjectKey, is_dns_label, json,
};
use crate::repo::Query;

/// On a Secret that has a kubeconfig, with the name of the reconciler that is to use it.
pub const MEMBER_LABEL: &str = "stowage.dev/cluster-of";
/// Stowage's own key, and that of Cluster API.
const KUBECONFIG_KEYS: [&str; 2] = ["kubeconfig", "value"];

#[derive(Clone)]
pub struct Clusters {
    pub home: Cluster,
    /// Is told when one stops or starts answering.
    pub changed: Arc<Notify>,
    home_id: Option<String>,
    connection: Connection,
    members: BTreeMap<ClusterName, Member>,
}

#[derive(Clone)]
struct Member {
    /// If it is from one: that Secret without its data, and their fingerprint.
    secret: Option<(Object, Fingerprint)>,
    cluster: Result<(Cluster, Arc<Link>), String>,
    /// The name under which the same cluster is known already.
    twin_of: Option<ClusterName>,
}

impl Clusters {
    pub async fn connect(connection: &Connection, instance: InstanceName) -> Result<Self> {
        Self::around(Cluster::connect(connection, instance).await?, connection).await
    }

    /// A context that does not exist is an error. One that does not answer is not.
    pub async fn around(home: Cluster, connection: &Connection) -> Result<Self> {
        let (changed, members) = Default::default();
        let mut clusters =
            Self { home, changed, home_id: None, connection: connection.clone(), members };
        for (name, context) in &connection.members {
            let config =
                Connection { context: Some(context.clone()), ..connection.clone() }.config().await;
            let cluster = config.and_then(|it| clusters.join(name, it));
            let cluster = cluster.with_context(|| {
                format!("cannot use the context `{context}` for the cluster `{name}`")
            })?;
            clusters
                .members
                .insert(name.clone(), Member { secret: None, cluster: Ok(cluster), twin_of: None });
        }
        clusters.refresh(&BTreeSet::new()).await?;
        Ok(clusters)
    }

    /// Follows the Secrets, and finds out which kinds each cluster serves that is not known yet.
    /// Of two names for one cluster, that which is `in_use` counts.
    pub async fn refresh(&mut self, in_use: &BTreeSet<&ClusterName>) -> Result<()> {
        self.follow_secrets().await?;
        if self.members.is_empty() {
            return Ok(());
        }
        let links =
            self.members.values().flat_map(|it| &it.cluster).map(|(_, link)| link.first_answer());
        join_all(links).await;
        let home_id = match self.home_id.clone() {
            Some(id) => id,
            None => self.home_id.insert(self.home.id().await?).clone(),
        };
        // Under two names, what left one would be pruned from the other.
        let mut names = BTreeMap::from([(home_id, ClusterName::local())]);
        for (name, member) in
            self.members.iter_mut().sorted_by_key(|(name, _)| !in_use.contains(name))
        {
            if let Some(id) = member.cluster.iter().find_map(|(_, link)| link.id().ok()) {
                member.twin_of = Some(names.entry(id).or_insert_with(|| name.clone()).clone())
                    .filter(|it| it != name);
            }
        }
        self.discover_members(|it| it.kinds.all().next().is_none()).await;
        Ok(())
    }

    pub async fn discover(&mut self) -> Result<(), ClusterError> {
        self.discover_members(|_| true).await;
        self.home.discover().await
    }

    async fn discover_members(&mut self, is_due: fn(&Cluster) -> bool) {
        let members = self
            .members
            .values_mut()
            .filter(|it| it.twin_of.is_none())
            .flat_map(|it| &mut it.cluster);
        let discoveries = members.filter(|(it, _)| is_due(it)).map(async |(cluster, link)| {
            if let Err(error) = link.guard(cluster.discover()).await {
                link.note(Err(error.reason()));
            }
        });
        join_all(discoveries).await;
    }

    /// Also one that does not answer just now.
    pub fn get(&self, name: &ClusterName) -> Option<&Cluster> {
        match self.members.get(name) {
            Some(Member { twin_of: None, cluster, .. }) => cluster.as_ref().ok().map(|(it, _)| it),
            Some(Member { twin_of: Some(other), .. }) => other.is_local().then_some(&self.home),
            None => name.is_local().then_some(&self.home),
        }
    }

    /// The reconciler's own comes first.
    pub fn all(&self) -> impl Iterator<Item = &Cluster> {
        let members = self.members.values().filter(|it| it.twin_of.is_none());
        [&self.home].into_iter().chain(members.flat_map(|it| &it.cluster).map(|(it, _)| it))
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Cluster> {
        let members = self.members.values_mut().filter(|it| it.twin_of.is_none());
        [&mut self.home].into_iter().chain(members.flat_map(|it| &mut it.cluster).map(|(it, _)| it))
    }

    pub fn reachable(&self) -> impl Iterator<Item = &Cluster> {
        let unreached = self.unreached();
        self.all().filter(move |it| !unreached.contains_key(&it.name))
    }

    /// Each with why.
    pub fn unreached(&self) -> BTreeMap<ClusterName, String> {
        let trouble = |member: &Member| match (&member.twin_of, &member.cluster) {
            (Some(other), _) => {
                (!other.is_local()).then(|| format!("it is the same cluster as `{other}`"))
            }
            (_, Err(why)) => Some(why.clone()),
            (_, Ok((cluster, link))) => link.id().err().or_else(|| {
                cluster.kinds.all().next().is_none().then(|| "it has only just answered".to_owned())
            }),
        };
        self.members.iter().filter_map(|(name, it)| Some((name.clone(), trouble(it)?))).collect()
    }

    /// The other names of the reconciler's own cluster.
    pub fn aliases(&self) -> BTreeSet<ClusterName> {
        let twins = self
            .members
            .iter()
            .filter(|(_, it)| it.twin_of.as_ref().is_some_and(ClusterName::is_local));
        twins.map(|(name, _)| name.clone()).collect()
    }

    pub fn is_given(&self, name: &ClusterName) -> bool {
        name.is_local() || self.members.contains_key(name)
    }

    /// Those of --cluster-secret, whether they are there or not.
    pub fn announced(&self) -> impl Iterator<Item = &(ClusterName, ObjectKey)> {
        self.connection.member_secrets.iter()
    }

    pub fn foundable(&self) -> BTreeSet<ClusterName> {
        self.announced().map(|(name, _)| name.clone()).collect()
    }

    /// Without its data.
    pub fn secret_of(&self, name: &ClusterName) -> Option<&Object> {
        self.members.get(name)?.secret.as_ref().map(|(it, _)| it)
    }

    pub fn cluster_wide(&self) -> impl Iterator<Item = GroupKind> {
        self.all().flat_map(|it| it.kinds.cluster_wide())
    }

    /// Of an object that may be in any cluster, the newest copy counts.
    pub async fn query(&self, query: &Query) -> Result<Vec<Object>, ClusterError> {
        let name = query.cluster.as_deref().map_or_else(ClusterName::local, ClusterName::new);
        if !name.is_any() {
            let missing = || ClusterError::Refused {
                code: 400,
                message: format!("there is no cluster `{name}`"),
            };
            return match self.unreached().remove(&name) {
                Some(why) => Err(ClusterError::Away(why)),
                None => self.get(&name).ok_or_else(missing)?.query(query).await,
            };
        }
        let answers = join_all(self.reachable().map(|it| it.query(query))).await;
        let answers =
            answers.into_iter().filter(|it| !matches!(it, Err(ClusterError::NotServed { .. })));
        let found = answers.collect::<Result<Vec<_>, _>>()?.concat().into_iter();
        let newest = found.max_by_key(|it| it.metadata("creationTimestamp").map(str::to_owned));
        match self.unreached().pop_first() {
            Some((_, why)) if newest.is_none() => Err(ClusterError::Away(why)),
            _ => Ok(Vec::from_iter(newest)),
        }
    }

    fn join(&self, name: &ClusterName, config: Config) -> Result<(Cluster, Arc<Link>)> {
        let cluster = Cluster::unexplored(config, &self.connection, self.home.instance.clone())?;
        let link = Link::open(cluster.own_client.clone(), Arc::clone(&self.changed));
        let leadership = self.home.leadership.clone();
        Ok((
            Cluster { name: name.clone(), link: Some(Arc::clone(&link)), leadership, ..cluster },
            link,
        ))
    }

    /// Those that flags name come first. One that may not be read stands for a cluster that may be there.
    async fn secrets(&self) -> Result<Vec<(ClusterName, Object, Option<ClusterError>)>> {
        let (home, mut found) = (self.home.own(), Vec::new());
        for (name, key) in &self.connection.member_secrets {
            match home.get(key, None).await {
                Err(error) if error.has_code(403) => {
                    let metadata = json!({"name": key.name, "namespace": key.namespace});
                    let blank = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
                    found.push((name.clone(), Object(blank), Some(error)));
                }
                secret => found.extend(secret?.map(|it| (name.clone(), it, None))),
            }
        }
        let params = ListParams::default().labels(&format!("{MEMBER_LABEL}={}", home.instance));
        let resource = home.kinds.resource(&GroupKind::new("", "Secret"), None)?;
        let labelled = match home.list_in(resource, Some(home.home()), params, |it| it).await {
            // One cluster needs no such right.
            Err(error) if error.has_code(403) => Vec::new(),
            secrets => secrets?,
        };
        found.extend(labelled.into_iter().map(|it| (ClusterName::new(it.name()), it, None)));
        Ok(found)
    }

    async fn follow_secrets(&mut self) -> Result<()> {
        let secrets = self.secrets().await?;
        let mut known: BTreeMap<_, _> =
            self.members.extract_if(.., |_, it| it.secret.is_some()).collect();
        for (name, mut secret, refusal) in secrets {
            if self.is_given(&name) {
                continue;
            }
            let content = Fingerprint::of(&secret.0["data"]);
            let is_same = |it: &Member| it.secret.as_ref().is_some_and(|(_, it)| *it == content);
            let (cluster, twin_of) = match (refusal, known.remove(&name).filter(is_same)) {
                (Some(why), _) => (Err(format!("{} cannot be read: {why}", secret.key())), None),
                (_, Some(member)) => (member.cluster, member.twin_of),
                (_, None) => {
                    let cluster =
                        config_in(&name, &secret).await.and_then(|it| self.join(&name, it));
                    (cluster.map_err(|why| format!("its Secret cannot be used: {why}")), None)
                }
            };
            json::remove(&mut secret.0, &["data"]);
            self.members.insert(name, Member { secret: Some((secret, content)), cluster, twin_of });
        }
        Ok(())
    }
}

/// No message quotes it.
async fn config_in(name: &ClusterName, secret: &Object) -> Result<Config> {
    ensure!(
        is_dns_label(name.as_str()),
        "a cluster's name has only lower-case letters, digits and `-`"
    );
    let text =
        KUBECONFIG_KEYS.iter().find_map(|key| json::decoded(secret.0["data"][key].as_str()?));
    let text = text.context("it has no key `kubeconfig`")?;
    let kubeconfig = Kubeconfig::from_yaml(&text).map_err(|_| anyhow!("it is no kubeconfig"))?;
    // Whoever writes such a Secret must not get to run programs as the reconciler, or to send its files elsewhere.
    let users = kubeconfig.auth_infos.iter().flat_map(|it| &it.auth_info);
    let reaches_out = users.into_iter().any(|it| {
        it.exec.is_some()
            || it.auth_provider.is_some()
            || [&it.token_file, &it.client_key, &it.client_certificate]
                .iter()
                .any(|it| it.is_some())
    });
    let reads_file = kubeconfig
        .clusters
        .iter()
        .flat_map(|it| &it.cluster)
        .any(|it| it.certificate_authority.is_some());
    ensure!(
        !reaches_out && !reads_file,
        "it names a program or a file; put the credentials into it, as `kubectl config view --flatten --minify` does"
    );
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    config.map_err(|_| anyhow!("it has no usable current context"))
}
