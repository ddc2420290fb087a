//! The temporary folder that a remote repository is fetched into.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "stowage-clone-";
const LOCK: &str = "in-use";

pub struct Cache {
    folder: TempDir,
    /// The kernel lets go of it however the process ends.
    _lock: File,
}

impl Cache {
    /// Also removes those of processes that were killed, which would fill a pod's volume.
    pub fn new() -> std::io::Result<Self> {
        let entries = fs::read_dir(std::env::temp_dir())?.flatten();
        for entry in entries.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
            if File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(owner_only).tempdir()?;
        // It gets its name only once it is locked.
        let lock = tempfile::NamedTempFile::new_in(folder.path())?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
