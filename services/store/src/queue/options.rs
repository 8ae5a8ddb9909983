//! When a new run may start, and where it stands in the queue.

use std::time::Duration;

use errand_connector::text::indexable;
use jiff::Timestamp;

use super::enqueue::{CLASSES, WEBHOOK};
use crate::{NewRun, RunKind, Time};

/// What a caller may ask for besides the inputs.
#[derive(Debug, Clone, Copy, Default)]
pub struct RunOptions {
    pub run_at: Option<Timestamp>,
    /// From the database's time.
    pub delay: Option<Duration>,
    /// A higher one goes first.
    pub priority: i32,
}

/// The part of its lane that a run belongs to. See `sql/keys.sql`.
#[derive(Debug, Clone)]
pub struct QueueKey {
    pub key: String,
    /// The key's runs go one at a time, in the order in which they were made.
    pub is_ordered: bool,
    pub debounce: Option<Debounce>,
}

#[derive(Debug, Clone, Copy)]
pub struct Debounce {
    pub wait: Duration,
    pub max_wait: Duration,
}

impl RunOptions {
    pub const MAX_PRIORITY: i32 = 1000;
}

impl NewRun {
    /// A run with a time of its own is not debounced.
    pub fn with_options(mut self, options: RunOptions) -> Self {
        let most = RunOptions::MAX_PRIORITY;
        self.priority -= options.priority.clamp(-most, most) * CLASSES;
        self.run_at = options.run_at.map(Time);
        self.delay_seconds = options.delay.map(|delay| delay.as_secs_f64());
        if self.run_at.is_some() || self.delay_seconds.is_some() {
            self.undebounced()
        } else {
            self
        }
    }

    pub fn with_key(mut self, QueueKey { key, is_ordered, debounce }: QueueKey) -> Self {
        use RunKind::{Call, Hook, Schedule, Watch};
        // In the database, an empty key means none.
        self.key = Some(if key.is_empty() { "\"\"".into() } else { indexable(&key) });
        self.is_ordered = is_ordered;
        if is_ordered {
            self = self.in_one_class();
        }
        self.debounce_seconds = debounce.map(|debounce| debounce.wait.as_secs_f64());
        self.max_wait_seconds = debounce.map(|debounce| debounce.max_wait.as_secs_f64());
        let is_needed_as_it_is =
            self.is_awaited || matches!(self.kind, Call | Hook | Schedule | Watch);
        if is_needed_as_it_is { self.undebounced() } else { self }
    }

    /// Makes its place in the queue the same whatever started it, unless a run waits for it.
    pub(super) fn in_one_class(mut self) -> Self {
        if !matches!(self.kind, RunKind::Call | RunKind::Hook) {
            self.priority += WEBHOOK - self.priority.rem_euclid(CLASSES);
        }
        self
    }

    pub(super) fn undebounced(mut self) -> Self {
        (self.debounce_seconds, self.max_wait_seconds) = (None, None);
        self
    }
}
