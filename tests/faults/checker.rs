//! The promises, each judged from what the senders, the provider and the model saw.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::injector::Allowances;
use super::load::{Outcome, Receipt};
use super::outside::{Call, changes};
use super::skills::{CALLS_PER_RUN, CONCURRENCY, RATE_PER_SECOND, SYNCS, Skill};
use crate::harness::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    AcknowledgedWebhooksRan,
    NoReadFailed,
    RecordsAreThereOnce,
    NoCursorIsAhead,
    NoWriteHappenedTwice,
    BudgetsHeld,
    MirrorEqualsDatabase,
    AuditChainVerifies,
    KeysKeptTheirOrder,
    NoDebouncedEventWasDropped,
    NoDelayedRunWasEarly,
    OnlyCommittedJobsRanOnce,
    ChangesFiredOnceInOrder,
    CopiesEqualTheStore,
}
use Promise::*;

const PROMISES: [Promise; 14] = [
    AcknowledgedWebhooksRan,
    NoReadFailed,
    RecordsAreThereOnce,
    NoCursorIsAhead,
    NoWriteHappenedTwice,
    BudgetsHeld,
    MirrorEqualsDatabase,
    AuditChainVerifies,
    KeysKeptTheirOrder,
    NoDebouncedEventWasDropped,
    NoDelayedRunWasEarly,
    OnlyCommittedJobsRanOnce,
    ChangesFiredOnceInOrder,
    CopiesEqualTheStore,
];

/// What must hold in every snapshot of the database, as queries for what does not.
/// The last change of `keyed` may have been a removal.
const AT_ALL_TIMES: [(Promise, &str); 3] = [
    (
        NoCursorIsAhead,
        "SELECT format('%s is at %s, and its data at %s', name, value, reach)
        FROM cursors, LATERAL (
            SELECT CASE WHEN name = 'cursors/keyed' THEN 2 + coalesce(
                max((body::json->>'n')::int) FILTER (WHERE name = 'cursors/keyed'), 0)
                ELSE count(*) END AS reach
            FROM records WHERE file = (
                SELECT id FROM files WHERE path = replace(name, 'cursors', 'data') || '.jsonl')
        ) data WHERE value::int > reach",
    ),
    (
        BudgetsHeld,
        "SELECT format('%s runs of %s at once', count(*), skill)
        FROM running JOIN lanes ON lanes.id = lane
        WHERE skill IN ('crawl', 'ramble') GROUP BY skill HAVING count(*) > CONCURRENCY",
    ),
    (
        KeysKeptTheirOrder,
        "SELECT format('%s runs of %s at once with the key %s', count(*), skill, key)
        FROM running JOIN lanes ON lanes.id = lane
        WHERE skill IN ('ordered', 'follower') GROUP BY skill, key HAVING count(*) > 1",
    ),
];

pub type Breaches = BTreeSet<(Promise, String)>;

/// What is wrong at this moment. Nothing, if Postgres is down.
pub fn watch(cluster: &Cluster) -> Breaches {
    let found = |(promise, sql): (Promise, &str)| {
        let rows = cluster.postgres.ask(&sql.replace("CONCURRENCY", &CONCURRENCY.to_string()));
        rows.into_iter().flatten().map(move |breach| (promise, breach))
    };
    AT_ALL_TIMES.into_iter().flat_map(found).collect()
}

/// For a cluster that has stopped.
pub struct Checker<'c> {
    pub cluster: &'c Cluster,
    pub outcome: Outcome,
    /// What [`watch`] found meanwhile.
    pub seen: Breaches,
    pub allowances: Allowances,
    /// The most that `spend` may have been charged.
    pub tokens: usize,
}

impl Checker<'_> {
    /// The promises that were broken, each with its first few breaches.
    pub fn broken(&self) -> BTreeMap<Promise, Vec<String>> {
        let first_few = |promise| (promise, self.breaches(promise).into_iter().take(10).collect());
        let mut broken: BTreeMap<_, Vec<_>> = PROMISES.into_iter().map(first_few).collect();
        broken.retain(|_, breaches| !breaches.is_empty());
        broken
    }

    pub fn breaches(&self, promise: Promise) -> Vec<String> {
        let mut breaches = match promise {
            AcknowledgedWebhooksRan => self.webhooks(),
            NoReadFailed => self.failed_reads(),
            RecordsAreThereOnce => self.records(),
            NoCursorIsAhead => Vec::new(),
            NoWriteHappenedTwice => self.writes(),
            BudgetsHeld => self.budgets(),
            MirrorEqualsDatabase => super::files::differences(self.cluster),
            AuditChainVerifies => self.audit(),
            KeysKeptTheirOrder => self.order_of_keys(),
            NoDebouncedEventWasDropped => self.debounced_events(),
            NoDelayedRunWasEarly => self.delays(),
            OnlyCommittedJobsRanOnce => self.jobs(),
            ChangesFiredOnceInOrder => self.triggers(),
            CopiesEqualTheStore => self.copies(),
        };
        let watched = self.seen.iter().cloned().chain(watch(self.cluster));
        breaches.extend(watched.filter(|(of, _)| *of == promise).map(|(_, breach)| breach));
        breaches
    }

    /// Each has one run, the one that it was told, which ended as its skill may.
    fn webhooks(&self) -> Vec<String> {
        let rows = self.cluster.errand.sql(
            "SELECT concat_ws('|', inputs::json->>'n', id, state, coalesce(waiting_for, error, ''))
            FROM runs WHERE actor LIKE 'webhook:%'",
        );
        let mut runs = HashMap::<usize, Vec<Vec<&str>>>::new();
        for row in &rows {
            let (n, run) = row.split_once('|').unwrap();
            runs.entry(n.parse().unwrap()).or_default().push(run.splitn(3, '|').collect());
        }
        let judge = |Receipt { skill, n, run }: &Receipt| {
            let found = runs.get(n).map_or(&[][..], Vec::as_slice);
            let excuses = Skill::named(skill).may_end_with;
            let is_excused = |error: &str| excuses.iter().any(|excuse| error.contains(excuse));
            let ran = matches!(found, [only]
                if only[0] == run && (only[1] == "succeeded" || is_excused(only[2])));
            (!ran).then(|| format!("{skill} {n} was given run {run}, and has {found:?}"))
        };
        let unmerged = self.outcome.receipts.iter().filter(|receipt| receipt.skill != "debounced");
        unmerged.filter_map(judge).collect()
    }

    /// Whatever else happened, only a run's own budget or its own guilt may fail it.
    fn failed_reads(&self) -> Vec<String> {
        let mut failures = self.cluster.errand.sql(
            "SELECT format('%s run %s failed: %s', skill, runs.id, error)
            FROM runs JOIN lanes ON lanes.id = lane WHERE kind = 'webhook' AND state = 'failed'",
        );
        failures.retain(|failure| {
            let skill = Skill::named(failure.split(' ').next().unwrap());
            skill.only_reads() && !skill.may_end_with.iter().any(|own| failure.contains(own))
        });
        failures
    }

    fn records(&self) -> Vec<String> {
        let mut breaches = Vec::new();
        let mut compare = |skill: &str, expected: Vec<usize>| {
            let stored = format!(
                "SELECT body::json->>'n' FROM records JOIN files ON files.id = file
                WHERE path = 'data/{skill}.jsonl'"
            );
            let (stored, expected) = (tally(self.numbers(&stored)), tally(expected));
            let numbers: BTreeSet<_> = stored.keys().chain(expected.keys()).collect();
            for n in numbers.into_iter().filter(|n| stored.get(n) != expected.get(n)) {
                breaches
                    .push(format!("{skill} {n} is there {} times", stored.get(n).unwrap_or(&0)));
            }
        };
        for sync in SYNCS {
            let (records, _) = changes(sync, 0..self.cluster.outside.length(sync));
            compare(
                sync,
                records.iter().map(|record| record["n"].as_u64().unwrap() as usize).collect(),
            );
        }
        let notes = self.receipts_of("note");
        compare("note", tally(notes.map(|receipt| receipt.n)).into_keys().collect());
        for skill in ["pay", "think", "shell", "tool", "debounced", "job"] {
            compare(skill, self.succeeded(skill));
        }
        compare("receipt", self.succeeded("pay"));
        breaches
    }

    /// A write whose run succeeded happened once, and any other at most once.
    fn writes(&self) -> Vec<String> {
        let mut breaches = Vec::new();
        for skill in ["pay", "mail"] {
            let arrived = served(&self.cluster.outside.calls_of(skill));
            let repeated = arrived.iter().filter(|(_, times)| **times > 1);
            breaches
                .extend(repeated.map(|(n, times)| format!("{skill} {n} arrived {times} times")));
            let lost = self.succeeded(skill).into_iter().filter(|n| !arrived.contains_key(n));
            breaches.extend(lost.map(|n| format!("{skill} {n} succeeded and never arrived")));
        }
        breaches
    }

    fn budgets(&self) -> Vec<String> {
        const SECOND: Duration = Duration::from_secs(1);
        let (outside, mut breaches) = (&self.cluster.outside, Vec::new());
        for skill in ["crawl", "ramble"] {
            let calls = outside.calls_of(skill);
            let by_run = served(&calls).into_iter();
            // A redelivery queues a failed run again, with a new budget.
            let retried = self.numbers(&format!(
                "SELECT inputs::json->>'n' FROM audit JOIN runs ON runs.id = run
                WHERE skill = '{skill}' AND event = 'retried'"
            ));
            let budgets = |n: &usize| 1 + retried.iter().filter(|other| *other == n).count();
            let over = by_run.filter(|(n, calls)| *calls > CALLS_PER_RUN * budgets(n));
            breaches.extend(over.map(|(n, calls)| format!("{skill} {n} made {calls} calls")));
            for (index, Call { at, n, .. }) in calls.iter().enumerate() {
                let within =
                    calls[index..].iter().take_while(|next| next.at < *at + SECOND).count();
                let is_near =
                    |time: &Range<Instant>| time.start < *at + SECOND && *at < time.end + SECOND;
                let near = || self.allowances.requests.iter().filter(|(time, _)| is_near(time));
                let extra = || near().map(|(_, extra)| extra);
                if within > RATE_PER_SECOND && within > RATE_PER_SECOND + extra().sum::<usize>() {
                    breaches
                        .push(format!("{skill} made {within} calls in a second, from one of {n}"));
                }
            }
        }
        if outside.tokens_spent() > self.tokens {
            breaches.push(format!(
                "spend took {} tokens of {}",
                outside.tokens_spent(),
                self.tokens
            ));
        }
        breaches
    }

    /// The chain is sound, and has the ending of every run that ended.
    fn audit(&self) -> Vec<String> {
        let verdict = self.cluster.cli("audit verify --json").json();
        let mut breaches = self.cluster.errand.sql(
            "SELECT format('the log lacks that run %s is %s', id, state) FROM (
                SELECT run AS id, state COLLATE \"default\" FROM outcomes
                EXCEPT SELECT run, event FROM audit) lacking",
        );
        breaches.extend((verdict["valid"] != true).then(|| verdict.to_string()));
        breaches
    }

    pub fn receipts_of(&self, skill: &'static str) -> impl Iterator<Item = &Receipt> {
        self.outcome.receipts.iter().filter(move |receipt| receipt.skill == skill)
    }

    /// In the order of their file.
    pub fn stored(&self, dataset: &str) -> Vec<Value> {
        let bodies = self.cluster.errand.sql(&format!(
            "SELECT body FROM records JOIN files ON files.id = file
            WHERE path = 'data/{dataset}.jsonl' ORDER BY position"
        ));
        bodies.iter().map(|body| serde_json::from_str(body).unwrap()).collect()
    }

    pub fn succeeded(&self, skill: &str) -> Vec<usize> {
        self.numbers(&format!(
            "SELECT inputs::json->>'n' FROM runs JOIN lanes ON lanes.id = lane
            WHERE skill = '{skill}' AND state = 'succeeded'"
        ))
    }

    pub fn numbers(&self, sql: &str) -> Vec<usize> {
        self.cluster.errand.sql(sql).iter().map(|n| n.parse().unwrap()).collect()
    }
}

/// How many calls were served for each delivery.
fn served(calls: &[Call]) -> BTreeMap<usize, usize> {
    tally(calls.iter().filter(|call| call.is_served).map(|call| call.n))
}

/// How often each item occurs.
pub fn tally<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
