//! Shows what the planner is doing, on a terminal and once it has taken a second.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

pub struct Progress {
    bar: ProgressBar,
    /// Dropping it tells the timer that there is no need any more.
    _running: Sender<()>,
}

impl Progress {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
            .with_style(style)
            .with_message("reading");
        let (running, has_ended) = channel();
        let shown = bar.clone();
        std::thread::spawn(move || {
            if has_ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout)
                && !shown.is_finished()
            {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                shown.enable_steady_tick(Duration::from_millis(100));
            }
        });
        Self { bar, _running: running }
    }

    pub fn report(&self, step: &str) {
        self.bar.set_message(step.to_owned());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
