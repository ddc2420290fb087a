//! Jobs that delete themselves when they finish. Their absence is no drift: making one again would
//! repeat its work for ever. So the inventory remembers the run, until the Job changes in Git.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::roster::Version;
use crate::cluster::{InventoryEntry, JobRun};
use crate::fleet::{Address, Object};

/// Such Jobs as they are written in Git.
pub struct ExpiringJobs<'a>(BTreeMap<Address, &'a Object>);

impl<'a> ExpiringJobs<'a> {
    pub fn among(versions: &[Version<'a>]) -> Self {
        let objects = versions
            .iter()
            .flat_map(|version| version.application.addressed())
            .map(|(address, manifest)| (address, &manifest.object));
        let expires = |job: &Object| {
            job.kind().pair() == ("batch", "Job")
                && !job.at(&["spec", "ttlSecondsAfterFinished"]).is_null()
        };
        Self(objects.filter(|(_, object)| expires(object)).collect())
    }

    /// What to remember of a live object, if it is one of them.
    pub fn run(&self, address: &Address, live: &Object) -> Option<JobRun> {
        Some(JobRun {
            digest: digest(self.0.get(address)?, live.metadata("uid")?),
            failed: live.condition_holds("Failed"),
        })
    }

    /// The Job as it ended, if the entry tells of a run of just this Job.
    pub fn remembered(&self, address: &Address, entry: &InventoryEntry) -> Option<Object> {
        let (written, uid) = (*self.0.get(address)?, entry.uid.as_deref()?);
        let run = entry.run.as_ref().filter(|run| run.digest == digest(written, uid))?;
        let mut job = written.clone();
        job.set(&["metadata", "uid"], uid);
        job.set(
            &["status", "conditions"],
            json!([{"type": if run.failed { "Failed" } else { "Complete" }, "status": "True"}]),
        );
        Some(job)
    }
}

fn digest(job: &Object, uid: &str) -> String {
    BASE64_STANDARD.encode(Sha256::digest(format!("{uid}{}", job.at(&["spec"]))))
}
