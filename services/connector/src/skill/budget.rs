//! Limits on a skill's runs, or on all of a connector's.

use std::time::Duration;

use super::Spending;
use crate::node::Node;
use crate::text;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_RETRY_FOR: Duration = Duration::from_secs(3 * 86_400);
const DEFAULT_TURNS: u32 = 50;
const MAX_RATE: u32 = 1_000_000;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "rate", "concurrency", "requests", "timeout", "attempts", "retry_for", "turns", "tokens",
    "daily_tokens", "daily_usd",
];

#[derive(Debug, Clone, Copy, Default)]
pub struct Budget {
    pub rate: Option<Rate>,
    /// For all of a connector's instances together. Only a manifest has one.
    pub total_rate: Option<Rate>,
    pub concurrency: Option<u32>,
    pub requests: Option<u32>,
    pub spending: Spending,
    turns: Option<u32>,
    timeout: Option<Duration>,
    attempts: Option<u32>,
    retry_for: Option<Duration>,
}

/// At most `count` requests in any stretch of `period`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}

impl Budget {
    pub(crate) fn read(node: &Node) -> Self {
        node.allow(KEYS);
        Self::read_limits(node)
    }

    pub(crate) fn read_in_manifest(node: &Node) -> Self {
        node.allow(&[KEYS, &["total_rate"]].concat());
        Self {
            total_rate: node.field("total_rate", |rate| rate.parse("invalid-value", Rate::parse)),
            ..Self::read_limits(node)
        }
    }

    fn read_limits(node: &Node) -> Self {
        Self {
            rate: node.field("rate", |rate| rate.parse("invalid-value", Rate::parse)),
            total_rate: None,
            concurrency: node.field("concurrency", |node| node.count(10_000)),
            requests: node.field("requests", |node| node.count(1_000_000_000)),
            spending: Spending::read(node),
            turns: node.field("turns", |node| node.count(100_000)),
            timeout: node.field("timeout", Node::duration),
            attempts: node.field("attempts", |node| node.count(100)),
            retry_for: node.field("retry_for", Node::duration),
        }
    }

    pub(crate) fn within(self, connector: Self) -> Self {
        fn stricter<T: Ord>(own: Option<T>, shared: Option<T>) -> Option<T> {
            own.into_iter().chain(shared).min()
        }
        Self {
            requests: stricter(self.requests, connector.requests),
            turns: stricter(self.turns, connector.turns),
            timeout: stricter(self.timeout, connector.timeout),
            attempts: stricter(self.attempts, connector.attempts),
            retry_for: stricter(self.retry_for, connector.retry_for),
            ..self
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// The most calls of a model.
    pub fn turns(&self) -> u32 {
        self.turns.unwrap_or(DEFAULT_TURNS)
    }

    pub fn attempts(&self) -> u32 {
        self.attempts.unwrap_or(DEFAULT_ATTEMPTS)
    }

    /// How long a run that nobody waits for outlasts an outage.
    pub fn retry_for(&self) -> Duration {
        self.retry_for.unwrap_or(DEFAULT_RETRY_FOR)
    }

    /// Where only `attempts` is written, it counts every failure, an outage's too.
    pub fn outlasts_outages(&self) -> bool {
        self.retry_for.is_some() || self.attempts.is_none()
    }
}

impl Rate {
    pub(crate) fn parse(source: &str) -> Result<Self, String> {
        let read = || {
            let (count, period) = source.split_once('/')?;
            let count = count.trim().parse().ok().filter(|count| (1..=MAX_RATE).contains(count))?;
            let one =
                if period.trim().starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            Some(Self { count, period: text::duration(&format!("{one}{}", period.trim())).ok()? })
        };
        read().ok_or_else(|| {
            format!(
                "`{source}` is not a rate; write a whole count up to {MAX_RATE} and a period, as \
                in 10/s, 5000/h or 100/15m"
            )
        })
    }
}
