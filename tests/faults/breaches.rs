//! Tests the checks, by breaking each promise on purpose after a campaign.

use std::time::Instant;

use super::checker::Checker;
use super::checker::Promise::{self, *};
use super::cluster::Cluster;
use super::skills::CALLS_PER_RUN;
use crate::harness::*;

/// No delivery or order has a number as high.
const UNUSED: usize = 1 << 30;

pub fn assert_each_is_noticed(checker: &Checker) {
    let Cluster { errand, outside, .. } = checker.cluster;
    let sql = |sql: &str| drop(errand.sql(sql));
    let send = |path: &str, numbers: &[usize]| {
        for n in numbers {
            http("POST", &format!("{}{path}?n={n}", outside.provider.url), &[], "");
        }
    };
    let last_run = |skill| &checker.receipts_of(skill).last().unwrap().run;
    let last_record = |dataset: &str| {
        format!(
            "(file, position) = (SELECT file, position FROM records JOIN files ON files.id = file
                WHERE path = 'data/{dataset}.jsonl' ORDER BY position DESC LIMIT 1)"
        )
    };
    let delete_last = |dataset| sql(&format!("DELETE FROM records WHERE {}", last_record(dataset)));
    let breaches: [(Promise, &dyn Fn()); 16] = [
        (AcknowledgedWebhooksRan, &|| {
            sql(&format!("UPDATE run_data SET actor = '' WHERE id = {}", last_run("paged")))
        }),
        (NoReadFailed, &|| {
            sql(&format!(
                "UPDATE outcomes SET state = 'failed', error = 'its worker stopped in mid-run'
                WHERE run = {}",
                last_run("note")
            ))
        }),
        (MirrorEqualsDatabase, &|| std::fs::write(errand.path("data/note.jsonl"), "").unwrap()),
        (AuditChainVerifies, &|| {
            sql("SET errand.pruning = on;
                UPDATE audit SET actor = '' WHERE id = (SELECT min(id) FROM audit)")
        }),
        (NoCursorIsAhead, &|| {
            sql("UPDATE cursors SET value = value::int + 1 WHERE name = 'cursors/paged'")
        }),
        (RecordsAreThereOnce, &|| delete_last("note")),
        (NoWriteHappenedTwice, &|| send("/write/pay", &[UNUSED; 2])),
        (BudgetsHeld, &|| send("/crawl", &[UNUSED; CALLS_PER_RUN + 1])),
        (KeysKeptTheirOrder, &|| send("/lots/ordered", &[UNUSED + 2, UNUSED])),
        (KeysKeptTheirOrder, &|| {
            sql("INSERT INTO claims (started_at, lease_until, lane, is_rated, key, runs)
                SELECT now(), now(), id, false, '0', '{0, -1}' FROM lanes WHERE skill = 'ordered'")
        }),
        (NoDebouncedEventWasDropped, &|| {
            let run = last_run("debounced");
            sql(&format!(r#"UPDATE run_data SET inputs = '{{"n": 0}}' WHERE id = {run}"#))
        }),
        (NoDelayedRunWasEarly, &|| {
            checker.outcome.application.delayed.lock().unwrap().insert(UNUSED, Instant::now());
            send("/echo/job", &[UNUSED]);
        }),
        (OnlyCommittedJobsRanOnce, &|| sql("DELETE FROM public.orders WHERE n % 2 = 0")),
        (OnlyCommittedJobsRanOnce, &|| {
            sql(&format!("INSERT INTO public.orders VALUES ({UNUSED})"))
        }),
        (ChangesFiredOnceInOrder, &|| delete_last("follower")),
        (CopiesEqualTheStore, &|| delete_last("keyed")),
    ];
    for (number, (promise, breach)) in breaches.into_iter().enumerate() {
        let before = checker.breaches(promise).len();
        breach();
        assert!(checker.breaches(promise).len() > before, "{promise:?} missed breach {number}");
    }
}
