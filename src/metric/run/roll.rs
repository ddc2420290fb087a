//! Which instances a metric has heard from. One that falls silent while its pod is still there may
//! be too busy to answer, and a sum without it would shrink the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::fleet::Moment;
use crate::metric::{INSTANCE, Labels};

/// After this long, an instance is taken to be gone for good.
const PATIENCE: Duration = Duration::from_mins(10);

#[derive(Debug, Default)]
pub struct Roll {
    silent: BTreeMap<String, Moment>,
}

impl Roll {
    pub fn call<'a>(
        &mut self,
        now: Moment,
        before: impl Iterator<Item = &'a Labels>,
        live: &BTreeSet<Labels>,
    ) {
        let mut lost =
            before.filter(|it| !live.contains(it)).filter_map(|it| it.get(INSTANCE)).peekable();
        if lost.peek().is_some() || !self.silent.is_empty() {
            self.silent.extend(lost.map(|instance| (instance.to_owned(), now)));
            live.iter().filter_map(|it| it.get(INSTANCE)).for_each(|it| _ = self.silent.remove(it));
        }
    }

    pub fn misses_any(&mut self, now: Moment, departed: &BTreeSet<String>) -> bool {
        self.silent.retain(|name, since| now.since(*since) < PATIENCE && !departed.contains(name));
        !self.silent.is_empty()
    }
}
