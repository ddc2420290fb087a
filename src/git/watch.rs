//! Notices at once when a local repository gets a commit or a push.

use std::path::Path;

use anyhow::{Context, Result};
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

/// Watches for as long as it is kept.
pub struct RefWatcher {
    _watcher: RecommendedWatcher,
}

impl RefWatcher {
    pub(super) fn start(git_dir: &Path, on_change: impl Fn() + Send + 'static) -> Result<Self> {
        let watch = || {
            let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
                // Reading a ref is an event too, and would wake the reader for ever.
                if !event.is_ok_and(|event| event.kind.is_access()) {
                    on_change();
                }
            })?;
            watcher.watch(&git_dir.join("refs"), RecursiveMode::Recursive)?;
            // For `packed-refs`.
            watcher.watch(git_dir, RecursiveMode::NonRecursive)?;
            notify::Result::Ok(Self { _watcher: watcher })
        };
        watch().with_context(|| format!("cannot watch {}", git_dir.display()))
    }
}
