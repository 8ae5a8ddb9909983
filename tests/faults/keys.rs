//! What is promised of runs that share a key. A delivery's key is its `lot`.

use std::collections::HashMap;
use std::time::Instant;

use super::checker::Checker;
use super::load::Receipt;
use super::outside::{Call, LATENCY};

const LOTS: usize = 2;

pub fn lot(n: usize) -> usize {
    n % LOTS
}

impl Checker<'_> {
    /// The provider first hears of a delivery after it has answered for the one before in its lot.
    /// A later call may be from a worker that has yet to learn that it has lost the run.
    pub fn order_of_keys(&self) -> Vec<String> {
        let (mut breaches, mut latest) = (Vec::new(), HashMap::<usize, usize>::new());
        let mut answers = HashMap::<usize, Option<Instant>>::new();
        for Call { at, n, is_served, .. } in self.cluster.outside.calls_of("ordered") {
            if !answers.contains_key(&n)
                && let Some(last) = latest.insert(lot(n), n)
            {
                if last > n {
                    breaches.push(format!("ordered {n} started after {last}"));
                } else if answers[&last].is_none_or(|answered_at| at < answered_at) {
                    breaches.push(format!("ordered {n} started before {last} had ended"));
                }
            }
            let answered_at = answers.entry(n).or_insert(None);
            *answered_at = answered_at.or(is_served.then_some(at + LATENCY));
        }
        breaches
    }

    /// The run that an event was told of succeeded, with that event or a later one of its lot.
    pub fn debounced_events(&self) -> Vec<String> {
        let rows = self.cluster.errand.sql(
            "SELECT runs.id || ' ' || (inputs::json->>'n') FROM runs JOIN lanes ON lanes.id = lane
            WHERE skill = 'debounced' AND state = 'succeeded'",
        );
        let ran_with: HashMap<_, _> = rows.iter().filter_map(|row| row.split_once(' ')).collect();
        let judge = |Receipt { n, run, .. }: &Receipt| {
            let last = ran_with.get(run.as_str()).map(|last| last.parse::<usize>().unwrap());
            let is_covered = last.is_some_and(|last| last >= *n && lot(last) == lot(*n));
            (!is_covered).then(|| format!("event {n} was given run {run}, which ran with {last:?}"))
        };
        self.receipts_of("debounced").filter_map(judge).collect()
    }
}
