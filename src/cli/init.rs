//! `stowage init`: the files of a first repository.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Success;
use super::output::Output;
use crate::diagnostic::quoted_list;
use crate::git::worktree;

const FILES: [(&str, &str); 7] = [
    ("apps/hello/app.yaml", include_str!("starter/app.yaml")),
    ("apps/hello/metrics.yaml", include_str!("starter/metrics.yaml")),
    ("apps/hello/size.ampl", include_str!("starter/size.ampl")),
    ("policies/no-privileged.ncl", include_str!("../../policies/no-privileged.ncl")),
    ("policies/pinned-images.ncl", include_str!("../../policies/pinned-images.ncl")),
    ("snapshot/local.json", include_str!("../../sample-repo/snapshot/local.json")),
    ("stowage.toml", include_str!("starter/stowage.toml")),
];

pub fn init(dir: &Path, output: &Output) -> Result<Success> {
    let names = FILES.map(|(name, _)| name);
    write_new(dir, &FILES)?;
    worktree::ensure_repository(dir)?;
    output.result(&json!({"files": names}), || {
        names.iter().map(|name| format!("{}\n", dir.join(name).display())).collect()
    })?;
    output.note(format_args!(
        "\nNext, in {}:\n  \
         stowage plan --metric requests_per_second=250   see the plan for the example nodes\n  \
         git add . && git commit -m 'Add hello'\n  \
         stowage run --repo .                            deploy it to the current cluster",
        dir.display()
    ));
    Ok(true)
}

/// All of them, or none if one is there already.
pub(super) fn write_new(dir: &Path, files: &[(&str, impl AsRef<[u8]>)]) -> Result<()> {
    let names = files.iter().map(|(name, _)| *name);
    let taken: Vec<&str> = names.filter(|name| dir.join(name).symlink_metadata().is_ok()).collect();
    ensure!(
        taken.is_empty(),
        "{} already has {}, so nothing was written",
        dir.display(),
        quoted_list(taken)
    );
    for (name, content) in files {
        let path = dir.join(name);
        let written = fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| fs::write(&path, content));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
