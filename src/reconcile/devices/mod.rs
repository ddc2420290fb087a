//! Takes each device from its file to a node, and back.

mod errands;
mod guards;
mod node;
mod terms;
mod visits;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::guards::Guards;
pub use self::visits::Visits;
use self::visits::{Errand, Return};
use super::Verdicts;
use super::residents::Residents;
use super::upkeep::{Upkeep, unless_fatal};
use crate::cluster::{Cluster, DeviceRecord, DeviceState, Inventory};
use crate::fleet::{AppName, NodeName};
use crate::policy::Case;
use crate::supply::{Capacity, Device, Terms};

const BETWEEN_TRIES: Duration = Duration::from_secs(30);
/// How long one that has gone is still listed.
const REMEMBERED: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceStatus {
    pub name: NodeName,
    pub owner: String,
    pub state: DeviceState,
    pub since: String,
    pub reason: Option<String>,
    pub measured: Option<Capacity>,
}

pub fn report(inventory: &Inventory) -> Vec<DeviceStatus> {
    let status = |it: &DeviceRecord| DeviceStatus {
        name: it.device.name.clone(),
        owner: it.device.spec.owner.clone(),
        state: it.state,
        since: it.since.to_string(),
        reason: it.reason.clone(),
        measured: it.measured.clone(),
    };
    inventory.devices.values().map(status).collect()
}

/// One device, during one pass.
struct Tender<'t, 'a> {
    upkeep: &'t mut Upkeep<'a>,
    visits: &'t mut Visits,
    verdicts: &'t Verdicts,
    guards: &'t mut Guards,
    cluster: &'a Cluster,
    /// Of that cluster's devices.
    residents: &'t Residents,
    record: DeviceRecord,
    /// What Git has now. While that cannot be told, it is what the record has.
    wanted: Option<Device>,
}

impl Upkeep<'_> {
    pub async fn tend_devices(
        &mut self,
        visits: &mut Visits,
        guards: &mut Guards,
        verdicts: &Verdicts,
    ) -> Result<()> {
        let written = &self.draft.decision.roster.head.supply.devices;
        for (name, device) in written.iter().filter(|_| !self.suspension.everything) {
            if !self.inventory.devices.contains_key(name) {
                self.say(format!("device {name} of {} is requested", device.spec.owner));
                self.inventory
                    .devices
                    .insert(name.clone(), DeviceRecord::requested(device.clone(), false, self.now));
            }
        }
        guards.forget_all_but(self.inventory);
        let mut residents = BTreeMap::new();
        for (name, mut record) in self.inventory.devices.clone() {
            let wanted =
                written.get(&name).or((!self.may_let_go()).then_some(&record.device)).cloned();
            let has_node = matches!(
                record.state,
                DeviceState::Onboarding | DeviceState::Ready | DeviceState::Withdrawing
            );
            let home = wanted.as_ref().filter(|_| !has_node).unwrap_or(&record.device).cluster();
            let Some(cluster) = self
                .cluster(&home)
                .or((wanted.is_none() && !has_node).then_some(&self.clusters.home))
            else {
                record.reason =
                    Some(format!("the cluster `{home}` is not given, or cannot be reached"));
                self.inventory.devices.insert(name, record);
                continue;
            };
            let residents = residents.entry(cluster.name.clone()).or_insert_with(|| {
                Residents::of(self.draft, &cluster.name, |it| {
                    self.inventory.devices.contains_key(it)
                })
            });
            let mut tender = Tender {
                upkeep: self,
                visits,
                verdicts,
                guards,
                cluster,
                residents,
                record,
                wanted,
            };
            let outcome = unless_fatal(tender.tend().await)?;
            let Tender { mut record, wanted, .. } = tender;
            if let Err(error) = outcome {
                (record.reason, self.outcome.has_more) = (Some(format!("{error:#}")), true);
            }
            self.inventory.devices.remove(&name);
            let is_forgotten = wanted.is_none()
                && record.state == DeviceState::Gone
                && self.has_come(record.since + REMEMBERED);
            self.inventory.devices.extend((!is_forgotten).then_some((name, record)));
        }
        self.outcome.has_more |= visits.count() > 0 && !self.suspension.everything;
        Ok(())
    }
}

impl Tender<'_, '_> {
    async fn tend(&mut self) -> Result<()> {
        if self.upkeep.suspension.everything {
            return self.stand_by().await;
        }
        if self.visits.is_away(&self.record.device.name) {
            return Ok(());
        }
        if let Some(news) = self.visits.take(&self.record.device.name).await {
            return self.hear(news).await;
        }
        let is_changed = self.wanted.as_ref() != Some(&self.record.device);
        match (self.record.state, self.wanted.clone()) {
            (DeviceState::Withdrawing, Some(new)) if self.may_stay(&new) => {
                self.enter(DeviceState::Ready, "it need not leave after all")
            }
            (DeviceState::Withdrawing, new) => {
                if let Some(new) = new.filter(|it| is_changed && self.objection(it).is_none()) {
                    let terms = &mut self.record.device.spec.terms;
                    *terms = Terms { share: terms.share, ..new.spec.terms };
                }
                self.withdraw().await?
            }
            (DeviceState::Onboarding | DeviceState::Ready, None) => {
                self.enter(DeviceState::Withdrawing, "its file is removed")
            }
            (DeviceState::Onboarding | DeviceState::Ready, Some(new))
                if !new.joins_like(&self.record.device) =>
            {
                self.enter(DeviceState::Withdrawing, "it joins anew, as its file has changed");
            }
            (DeviceState::Onboarding, _) => self.onboard().await?,
            (DeviceState::Ready, Some(new)) => {
                let objection = self.objection(&new);
                if is_changed && objection.is_none() {
                    self.upkeep.say(format!("device {} has new terms", new.name));
                    self.record.device = new;
                }
                self.keep().await?;
                let what =
                    if is_changed { "its change is not taken" } else { "it would be refused now" };
                self.record.reason =
                    objection.map(|it| format!("{what}: {it}")).or(self.record.reason.take());
            }
            (DeviceState::Gone, None) => {}
            (_, None) if self.record.is_touched => {
                self.enter(DeviceState::Withdrawing, "its file is removed")
            }
            (_, None) => self.enter(DeviceState::Gone, "its file is removed"),
            (DeviceState::Refused, Some(new)) if !is_changed => {
                if self.record.is_denied && self.objection(&new).is_none() {
                    self.request(new);
                }
            }
            (DeviceState::Gone, Some(new)) if !is_changed => {
                if self.upkeep.may_let_go() && self.is_due() {
                    self.request(new);
                }
            }
            (_, Some(new)) if is_changed => self.request(new),
            (DeviceState::Probed, Some(device)) => self.admit(&device).await?,
            (_, Some(_)) => self.visit(Errand::Probe).await?,
        }
        Ok(())
    }

    /// The owner's terms are not the operator's to suspend.
    async fn stand_by(&mut self) -> Result<()> {
        let Some(node) = self.node() else { return Ok(()) };
        match self.record.state {
            DeviceState::Ready => {
                let is_changed = self.wanted.as_ref() != Some(&self.record.device);
                let waiting =
                    is_changed.then(|| "its change waits for `stowage resume`".to_owned());
                self.record.reason = self.uphold_terms(node).await?.or(waiting);
            }
            DeviceState::Withdrawing if node.ready => _ = self.clear().await?,
            _ => {}
        }
        Ok(())
    }

    fn enter(&mut self, state: DeviceState, reason: &str) {
        let (record, reason) =
            (&mut self.record, Some(reason.to_owned()).filter(|it| !it.is_empty()));
        self.upkeep.say(format!(
            "device {} is {state}{}",
            record.device.name,
            reason.iter().map(|it| format!(": {it}")).join("")
        ));
        (record.state, record.since, record.reason) = (state, self.upkeep.now, reason);
        (record.retry_at, record.silent_since) = (None, None);
    }

    fn request(&mut self, device: Device) {
        let (old, new) = (&self.record.device.spec, &device.spec);
        let is_touched =
            self.record.is_touched && (old.host_key == new.host_key || old.address == new.address);
        self.record = DeviceRecord::requested(device, is_touched, self.upkeep.now);
        self.enter(DeviceState::Requested, "");
    }

    fn is_due(&mut self) -> bool {
        self.record.retry_at.is_none_or(|it| self.upkeep.has_come(it))
    }

    /// It is taken out again, and then refused.
    fn fail(&mut self, why: &str) {
        self.record.failure = Some(why.to_owned());
        self.enter(DeviceState::Withdrawing, why);
    }

    fn grace(&self) -> Duration {
        self.upkeep.draft.decision.roster.head.config.placement.failover_after
    }

    /// Starts the clock, if it does not run yet.
    fn has_been_silent_too_long(&mut self) -> bool {
        let since = *self.record.silent_since.get_or_insert(self.upkeep.now);
        self.upkeep.has_come(since + self.grace())
    }

    /// Whether the reason to withdraw has passed before the leave command was tried.
    fn may_stay(&self, wanted: &Device) -> bool {
        let record = &self.record;
        wanted.joins_like(&record.device)
            && record.failure.is_none()
            && record.retry_at.is_none()
            && record.measured.as_ref().is_some_and(|it| self.delivery(it) == Ok(true))
    }

    fn objection(&self, device: &Device) -> Option<String> {
        let (draft, name) = (self.upkeep.draft, AppName::new(device.name.as_str()));
        let case = Case {
            device: self.record.measured.as_ref().map(|it| (device, it)),
            ..Case::of(&name, Vec::new())
        };
        let problems = self
            .verdicts
            .judge(&draft.decision.roster.head.policies, &[case], &draft.redactor)
            .concat();
        let said = problems
            .iter()
            .filter(|it| it.is_error())
            .map(|it| it.message.trim_start_matches("it is refused: "))
            .join("; ");
        Some(said).filter(|it| !it.is_empty())
    }

    async fn admit(&mut self, device: &Device) -> Result<()> {
        let overstated =
            self.record.measured.iter().flat_map(|it| device.overstatements(it)).join("; ");
        if !overstated.is_empty() {
            self.enter(DeviceState::Refused, &overstated);
        } else if let Some(why) = self.objection(device) {
            self.record.is_denied = true;
            self.enter(DeviceState::Refused, &why);
        } else if self.cluster.node(&device.name).await?.is_some_and(|it| !self.is_own(&it)) {
            self.enter(DeviceState::Refused, "the cluster has a node of this name already");
        } else {
            self.enter(DeviceState::Onboarding, "");
        }
        Ok(())
    }

    /// `retry_at` is set once the join command has succeeded. Without it, none has run, or a restart has cut one short.
    async fn onboard(&mut self) -> Result<()> {
        let Some(measured) = self.record.measured.clone() else { return Ok(()) };
        let Some(deadline) = self.record.retry_at else {
            self.register().await?;
            return self.visit(Errand::Join(measured, self.record.is_touched)).await;
        };
        match self.delivery(&measured) {
            Ok(true) => self.enter(DeviceState::Ready, ""),
            Ok(false) if self.upkeep.has_come(deadline) => {
                self.fail("its node has not become ready")
            }
            Ok(false) => {
                (self.record.reason, self.upkeep.outcome.has_more) =
                    (Some("its node is not ready yet".into()), true)
            }
            Err(why) => self.fail(&why),
        }
        Ok(())
    }

    /// Takes the pods one step further off one that withdraws, and says whether none is left.
    async fn clear(&mut self) -> Result<bool> {
        let (name, is_open) =
            (self.record.device.name.clone(), self.record.device.is_open(self.upkeep.now));
        let unguarded = self.guard(true).await.trouble;
        let Some(why) = self.upkeep.empty(self.cluster, &name, self.residents, !is_open).await?
        else {
            return Ok(true);
        };
        let why = self.expel_strangers().await?.unwrap_or(why);
        self.record.reason = Some([why].into_iter().chain(unguarded).join("; "));
        Ok(false)
    }

    async fn withdraw(&mut self) -> Result<()> {
        // The pods of a node that is down cannot end, and go with it.
        if self.node().is_some_and(|it| it.ready) && !self.clear().await? {
            return Ok(());
        }
        if self.record.is_touched {
            self.visit(Errand::Leave).await
        } else {
            self.hear(Return::Left(Ok(()))).await
        }
    }
}
