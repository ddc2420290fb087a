//! Processors, memory, disk and GPUs.

use std::path::{Path, PathBuf};

use sysinfo::{MemoryRefreshKind, System};

use super::resources::Compute;

pub struct ComputeSensor {
    system: System,
    root: PathBuf,
    /// Use is the difference of two readings.
    has_read: bool,
}

impl ComputeSensor {
    pub fn new(root: PathBuf) -> Self {
        Self { system: System::new(), root, has_read: false }
    }

    pub fn read(&mut self) -> Compute {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let cores = Some(self.system.cpus().len() as f64).filter(|it| *it > 0.0);
        let idle = 1.0 - f64::from(self.system.global_cpu_usage()) / 100.0;
        let memory = Some(self.system.total_memory()).filter(|it| *it > 0);
        let disk = rustix::fs::statvfs(&self.root).ok();
        let has_read = std::mem::replace(&mut self.has_read, true);
        let count =
            |folder: &str, start: &str| entries(&self.root.join(folder), start).count() as u32;
        Compute {
            architecture: match std::env::consts::ARCH {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                other => other,
            }
            .to_owned(),
            cpu_cores: cores,
            cpu_free_cores: cores.filter(|_| has_read).map(|it| (it * idle * 1e3).round() / 1e3),
            memory_bytes: memory,
            memory_free_bytes: memory.map(|_| self.system.available_memory()),
            disk_bytes: disk.as_ref().map(|it| it.f_blocks.saturating_mul(it.f_frsize)),
            disk_free_bytes: disk.map(|it| it.f_bavail.saturating_mul(it.f_frsize)),
            gpus: count("proc/driver/nvidia/gpus", "").max(count("sys/class/drm", "renderD")),
        }
    }
}

/// Those whose names begin so.
pub fn entries<'a>(folder: &Path, start: &'a str) -> impl Iterator<Item = PathBuf> + use<'a> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(move |it| it.file_name().to_string_lossy().starts_with(start)).map(|it| it.path())
}
