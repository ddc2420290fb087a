//! From a pull request to its preview, and from that to its comment and commit status.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::spawn_blocking;

use super::{Preview, Setting, Verdict, markdown};
use crate::fleet::InstanceName;
use crate::forge::{Check, Forge, Pull};
use crate::git::{Source, TooLarge};

/// A forge moves the ref of a pull request a moment after its branch.
const FETCHES: usize = 10;
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);

pub async fn preview_pull(
    source: &Arc<Source>,
    setting: &Arc<Setting>,
    pull: &Pull,
) -> Result<Preview> {
    let (source, setting, pull) = (Arc::clone(source), Arc::clone(setting), pull.clone());
    let work = move || {
        for _ in 0..FETCHES {
            match source.fetch_untrusted(&pull.reference, &pull.head) {
                Ok(true) => return setting.preview(&pull.head),
                Ok(false) => std::thread::sleep(BETWEEN_FETCHES),
                Err(error) if error.is::<TooLarge>() => {
                    let summary = format!("No preview: {error}.");
                    return Ok(Preview::without_plan(
                        Verdict::Stopped,
                        summary,
                        &setting.base,
                        &pull.head,
                    ));
                }
                Err(error) => return Err(error),
            }
        }
        bail!(
            "{} does not have commit {} under {}",
            source.location(),
            pull.head.short(),
            pull.reference
        )
    };
    spawn_blocking(work).await?
}

/// Says whether it commented. It does not once the pull request has moved on, as the comment may
/// then be about the newer commit already.
pub async fn post(
    forge: &mut Forge,
    pull: &Pull,
    name: &InstanceName,
    preview: &Preview,
) -> Result<bool> {
    let is_current = forge.pull(pull.number).await?.head == pull.head;
    let marker = format!("<!-- stowage preview for {name} -->");
    let comment = match is_current {
        true => forge.comment(pull, &marker, &markdown(preview, name)).await,
        false => Ok(None),
    };
    // A locked conversation must not leave an earlier success standing.
    let check = Check {
        name: &format!("stowage/{name}"),
        passes: preview.verdict.passes(),
        description: &preview.summary,
        link: comment.as_ref().ok().and_then(Option::as_ref),
    };
    forge.set_status(pull, &check).await?;
    comment.map(|_| is_current)
}
