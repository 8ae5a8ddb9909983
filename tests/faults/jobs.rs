//! An application that queues runs from SQL, in transactions of its own, and what it is promised.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::checker::{Checker, tally};
use super::cluster::Cluster;
use super::outside::Call;

const DELAY: Duration = Duration::from_millis(1500);

/// It stores an order and queues its run together, so its table says which transactions committed.
pub struct Application {
    orders: AtomicUsize,
    /// When each order whose run has a delay was sent.
    pub delayed: Mutex<HashMap<usize, Instant>>,
}

impl Application {
    pub fn install(cluster: &Cluster) -> Self {
        cluster.errand.sql("CREATE TABLE public.orders (n integer)");
        Self { orders: 0.into(), delayed: Mutex::default() }
    }

    /// Of three orders, one is rolled back and one is delayed.
    pub fn order(&self, cluster: &Cluster) {
        let (n, sent_at) = (self.orders.fetch_add(1, SeqCst), Instant::now());
        let (is_delayed, end) = (n % 3 == 1, if n % 3 == 2 { "ROLLBACK" } else { "COMMIT" });
        let delay = if is_delayed { format!("'{} ms'", DELAY.as_millis()) } else { "NULL".into() };
        // Until Errand has noticed a jump of the clock, it cannot tell a run's side of it.
        let is_clock_known = cluster.postgres.ask(&format!(
            r#"BEGIN; INSERT INTO public.orders VALUES ({n});
            SELECT (abs(extract(epoch FROM now() - checked_at)) < 3600)::text
            FROM clock, errand.enqueue('demo/job', '{{"n": {n}}}', delay => {delay});
            {end}"#
        ));
        if is_delayed && is_clock_known.is_some_and(|rows| rows == ["true"]) {
            self.delayed.lock().unwrap().insert(n, sent_at);
        }
    }
}

impl Checker<'_> {
    /// An order that was committed has one run, which succeeded, and any other has none.
    pub fn jobs(&self) -> Vec<String> {
        let committed = BTreeSet::from_iter(self.numbers("SELECT n::text FROM public.orders"));
        let runs = tally(self.numbers(
            "SELECT inputs::json->>'n' FROM runs JOIN lanes ON lanes.id = lane WHERE skill = 'job'",
        ));
        let succeeded = BTreeSet::from_iter(self.succeeded("job"));
        let lost = committed.difference(&succeeded).map(|n| format!("order {n} did not succeed"));
        let extra = runs.iter().filter(|(n, runs)| **runs > usize::from(committed.contains(n)));
        lost.chain(extra.map(|(n, runs)| format!("order {n} has {runs} runs"))).collect()
    }

    /// The provider hears of no order within its delay, unless the clock jumped meanwhile.
    pub fn delays(&self) -> Vec<String> {
        let delayed = self.outcome.application.delayed.lock().unwrap();
        let judge = |Call { at, n, .. }: &Call| {
            let sent_at = *delayed.get(n)?;
            let waited = at.duration_since(sent_at);
            let has_jumped =
                self.allowances.jumps.iter().any(|jump| jump.start < *at && sent_at < jump.end);
            (waited < DELAY && !has_jumped).then(|| format!("order {n} ran after {waited:?}"))
        };
        self.cluster.outside.calls_of("job").iter().filter_map(judge).collect()
    }
}
