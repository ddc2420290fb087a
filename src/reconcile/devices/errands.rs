//! Sends a visit to a device, and acts on what it brings back.

use anyhow::Result;
use itertools::Itertools;

use super::visits::{Errand, Return};
use super::{BETWEEN_TRIES, Tender};
use crate::cluster::DeviceState;
use crate::device::{Failure, SCRIPT_PATIENCE};

const MOST_VISITS: usize = 16;

impl Tender<'_, '_> {
    /// The record is saved first, so that a crash cannot leave a device joined that nothing lists.
    pub(super) async fn visit(&mut self, errand: Errand) -> Result<()> {
        if !self.is_due() || self.visits.count() >= MOST_VISITS {
            return Ok(());
        }
        match self.visits.prepare(&self.record.device, &self.upkeep.clusters.home).await {
            Ok(visit) => {
                self.record.is_touched |= matches!(errand, Errand::Join(..));
                self.upkeep
                    .inventory
                    .devices
                    .insert(self.record.device.name.clone(), self.record.clone());
                self.upkeep.clusters.home.save_inventory(self.upkeep.inventory).await?;
                self.visits.begin(visit, errand, self.upkeep.clusters.changed.clone());
                Ok(())
            }
            Err(why) => match errand {
                Errand::Probe => self.hear(Return::Probed(Err(Failure::Passing(why)))).await,
                Errand::Leave => self.hear(Return::Left(Err(Failure::Passing(why)))).await,
                // Nothing has run, so nothing has failed.
                Errand::Join(..) => Err(anyhow::anyhow!(why)),
            },
        }
    }

    pub(super) async fn hear(&mut self, news: Return) -> Result<()> {
        match news {
            Return::Probed(Ok(measured)) => {
                let found = format!(
                    "cpu {}, memory {}, {} GPUs",
                    measured.cpu, measured.memory, measured.gpu
                );
                self.record.measured = Some(measured);
                self.enter(DeviceState::Probed, &found);
            }
            Return::Probed(Err(Failure::Lasting(why))) => self.enter(DeviceState::Refused, &why),
            Return::Probed(Err(why)) => self.try_later(&why),
            Return::Joined(Ok(())) => {
                (self.record.retry_at, self.upkeep.outcome.has_more) =
                    (Some(self.upkeep.now + SCRIPT_PATIENCE), true)
            }
            Return::Joined(Err(why)) => self.fail(&why.to_string()),
            // One whose node is down may never answer again.
            Return::Left(Err(why))
                if self.node().is_some_and(|it| it.ready) && !self.has_been_silent_too_long() =>
            {
                self.try_later(&why)
            }
            Return::Left(outcome) => {
                self.remove_node().await?;
                self.record.is_touched = outcome.is_err();
                let litter = outcome.err().map(|why| format!("it is not cleaned up, as {why}"));
                let (state, cause) =
                    match self.record.failure.take().filter(|_| self.wanted.is_some()) {
                        Some(why) => (DeviceState::Refused, Some(why)),
                        None => (DeviceState::Gone, None),
                    };
                self.enter(state, &cause.into_iter().chain(litter).join("; "));
                self.record.retry_at = Some(self.upkeep.now + BETWEEN_TRIES);
            }
        }
        Ok(())
    }

    fn try_later(&mut self, why: &Failure) {
        (self.record.reason, self.record.retry_at) =
            (Some(why.to_string()), Some(self.upkeep.now + BETWEEN_TRIES));
        self.upkeep.has_come(self.upkeep.now + BETWEEN_TRIES);
    }
}
