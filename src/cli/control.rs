//! `suspend`, `resume` and `confirm`, which tell a reconciler something through the cluster.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::Success;
use super::args::Suspend;
use super::flags::ClusterFlags;
use super::output::Output;
use super::planning::connect;
use crate::cluster::{Consent, Inventory, Suspension};
use crate::diagnostic::{count, did_you_mean, printable, quoted_list};
use crate::fleet::AppName;

const MOST_LISTED: usize = 20;

pub async fn suspend(args: &Suspend, output: &Output) -> Result<Success> {
    let cluster = connect(&args.cluster).await?;
    let inventory = cluster.load_inventory().await?;
    let owners = inventory.objects.values().map(|entry| &entry.application);
    let known: BTreeSet<&str> =
        owners.chain(inventory.revisions.keys()).map(AppName::as_str).collect();
    // After a slip, someone would go on to edit by hand what is not suspended at all.
    ensure!(
        !known.is_empty(),
        "the reconciler `{}` in {} has deployed nothing; check --name and --namespace",
        cluster.instance,
        cluster.home()
    );
    if let Some(name) = args.application.as_deref().filter(|name| !known.contains(name)) {
        bail!("`{name}` is not deployed; {}", did_you_mean(name, known));
    }
    let edit = |suspension: &mut Suspension| {
        suspension.everything |= args.application.is_none();
        suspension.applications.extend(args.application.as_deref().map(AppName::new));
        Ok(())
    };
    report(&cluster.edit_suspension(edit).await?, output)
}

pub async fn resume(args: &Suspend, output: &Output) -> Result<Success> {
    let edit = |suspension: &mut Suspension| {
        let Some(name) = &args.application else {
            *suspension = Suspension::default();
            return Ok(());
        };
        ensure!(
            !suspension.everything,
            "everything is suspended; run `stowage resume` without a name"
        );
        ensure!(suspension.applications.remove(&AppName::new(name)), "`{name}` is not suspended");
        Ok(())
    };
    report(&connect(&args.cluster).await?.edit_suspension(edit).await?, output)
}

fn report(suspension: &Suspension, output: &Output) -> Result<Success> {
    const MEANING: &str =
        "Nothing is applied, pruned, scaled, pinned or moved there until `stowage resume`.";
    output.result(suspension, || match suspension {
        Suspension { everything: true, .. } => format!("Everything is suspended. {MEANING}\n"),
        Suspension { applications, .. } if applications.is_empty() => {
            "Nothing is suspended.\n".to_owned()
        }
        Suspension { applications, .. } => {
            format!("Suspended: {}. {MEANING}\n", printable(&quoted_list(applications)))
        }
    })?;
    Ok(true)
}

pub async fn confirm(args: &ClusterFlags, output: &Output) -> Result<Success> {
    let cluster = connect(args).await?;
    let mut tries = 1..5;
    let (inventory, said) = loop {
        let mut inventory = cluster.load_inventory().await?;
        let said = consent(&mut inventory);
        match if said.is_empty() { Ok(()) } else { cluster.save_inventory(&mut inventory).await } {
            // The reconciler has written it meanwhile.
            Err(_) if tries.next().is_some() => {}
            saved => break saved.map(|()| (inventory, said))?,
        }
    };
    if !said.is_empty() {
        cluster.edit_suspension(|_| Ok(())).await?;
    }
    let report =
        json!({"confirmed": !said.is_empty(), "source": inventory.source, "details": said});
    output.result(&report, || match said.is_empty() {
        true => format!("Nothing waits for confirmation under the name `{}`.\n", args.name),
        false => said.iter().map(|line| printable(line) + "\n").collect(),
    })?;
    Ok(true)
}

/// To just what waits now. Gives that, line by line.
fn consent(inventory: &mut Inventory) -> Vec<String> {
    let mut said = Vec::new();
    if let Some((previous, source)) =
        inventory.previous_source.take().zip(inventory.source.as_ref())
    {
        said.push(format!("Confirmed: {source} replaces {previous}."));
        said.push("The next pass prunes what is not in it.".to_owned());
    }
    if let Some((commit, consent @ Consent::Awaited)) = &mut inventory.rewind {
        *consent = Consent::Given;
        said.push(format!("Confirmed: going back to commit {}.", commit.short()));
    }
    let awaiting =
        inventory.objects.iter_mut().filter(|(_, it)| it.deletion == Some(Consent::Awaited));
    let deleted: Vec<String> = awaiting
        .map(|((_, key), entry)| {
            entry.deletion = Some(Consent::Given);
            format!("  {key}")
        })
        .collect();
    if !deleted.is_empty() {
        said.push(format!("Confirmed: deleting {}.", count(deleted.len(), "object")));
        said.extend(deleted.iter().take(MOST_LISTED).cloned());
        said.extend(
            (deleted.len() > MOST_LISTED)
                .then(|| format!("  and {} more", deleted.len() - MOST_LISTED)),
        );
    }
    said
}
