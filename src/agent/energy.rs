//! Power, from a battery that is discharging, or else from the processors' own counters (RAPL).

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::compute::entries;
use super::resources::Energy;

pub struct EnergySensor {
    classes: PathBuf,
    /// The microjoules of each package, when they were last read.
    last: Option<(Instant, BTreeMap<PathBuf, f64>)>,
}

impl EnergySensor {
    pub fn new(root: &Path) -> Self {
        Self { classes: root.join("sys/class"), last: None }
    }

    pub fn read(&mut self) -> Energy {
        let supplies: Vec<PathBuf> = entries(&self.classes.join("power_supply"), "").collect();
        // That of a mouse is listed too.
        let is_draining =
            |it: &&PathBuf| text(it, "status") == "Discharging" && text(it, "scope") != "Device";
        let batteries: Vec<&PathBuf> = supplies.iter().filter(is_draining).collect();
        let drawn = |it: &&PathBuf| {
            let product = || Some(number(it, "current_now")? * number(it, "voltage_now")? / 1e6);
            number(it, "power_now").or_else(product).map(|microwatts| microwatts.abs() / 1e6)
        };
        let source = match batteries.is_empty() {
            false => Some("battery"),
            true => supplies.iter().any(|it| text(it, "online") == "1").then_some("grid"),
        };
        let watts =
            batteries.iter().map(drawn).sum::<Option<f64>>().filter(|_| !batteries.is_empty());
        Energy {
            source: source.map(str::to_owned),
            watts: watts.or(self.processors(Instant::now())),
            carbon_intensity: None,
        }
    }

    fn processors(&mut self, now: Instant) -> Option<f64> {
        // The other zones are parts of a package, or contain them.
        let packages = entries(&self.classes.join("powercap"), "intel-rapl:")
            .filter(|it| text(it, "name").starts_with("package"));
        let counters: BTreeMap<PathBuf, f64> =
            packages.filter_map(|it| Some((it.clone(), number(&it, "energy_uj")?))).collect();
        let (then, earlier) =
            self.last.replace((now, counters.clone())).filter(|_| !counters.is_empty())?;
        let used = |(zone, counter): (&PathBuf, &f64)| match counter - earlier.get(zone)? {
            wrapped @ ..0.0 => Some(wrapped + number(zone, "max_energy_range_uj")?),
            used => Some(used),
        };
        let microjoules: f64 = counters.iter().map(used).sum::<Option<f64>>()?;
        Some(microjoules / 1e6 / now.duration_since(then).as_secs_f64()).filter(|it| it.is_finite())
    }
}

fn text(folder: &Path, file: &str) -> String {
    std::fs::read_to_string(folder.join(file)).unwrap_or_default().trim().to_owned()
}

fn number(folder: &Path, file: &str) -> Option<f64> {
    text(folder, file).parse().ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn packages_add_up_across_a_wrap_and_a_battery_goes_first() {
        let root = tempfile::tempdir().unwrap();
        let write = |folder: &str, files: &[(&str, &str)]| {
            let folder = root.path().join("sys/class").join(folder);
            std::fs::create_dir_all(&folder).unwrap();
            files.iter().for_each(|(name, text)| {
                std::fs::write(folder.join(name), format!("{text}\n")).unwrap()
            });
        };
        let zones = |[first, second, core]: [&str; 3]| {
            write(
                "powercap/intel-rapl:0",
                &[
                    ("name", "package-0"),
                    ("energy_uj", first),
                    ("max_energy_range_uj", "100000000"),
                ],
            );
            write("powercap/intel-rapl:1", &[("name", "package-1"), ("energy_uj", second)]);
            write("powercap/intel-rapl:0:0", &[("name", "core"), ("energy_uj", core)]);
        };
        let (mut sensor, start) = (EnergySensor::new(root.path()), Instant::now());
        zones(["90000000", "0", "0"]);
        assert_eq!(sensor.processors(start), None);
        zones(["10000000", "40000000", "9000000"]);
        assert_eq!(sensor.processors(start + Duration::from_secs(2)), Some(30.0));

        write("power_supply/mouse", &[("status", "Discharging"), ("scope", "Device")]);
        write(
            "power_supply/BAT0",
            &[("status", "Discharging"), ("current_now", "-500000"), ("voltage_now", "12000000")],
        );
        let Energy { source, watts, .. } = sensor.read();
        assert_eq!((source.as_deref(), watts), (Some("battery"), Some(6.0)));
    }
}
