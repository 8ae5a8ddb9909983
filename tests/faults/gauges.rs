//! What must not grow under steady load.

use std::collections::BTreeMap;
use std::fs;

use super::cluster::Cluster;
use super::memory::status_kib;
use crate::harness::wait_for;

/// What only unfinished runs occupy.
const QUEUE: &str = "queue,claims,turns,key_turns,wakes,approvals,submissions";
/// What a run passes through or overwrites.
const WORKING_TABLES: &str = "staged_batches,saved_batches,saved_progress,staged_items,\
    rate_buckets,rate_permits,lanes,lane_health,cursors,files,workers,daily_spend";
/// It grows by design.
const HISTORY: &str = "run_data,outcomes";
const RUNS: &str = "SELECT last_value::text FROM runs_id_seq";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gauge {
    MemoryKib(String),
    Handles(String),
    QueueKib,
    WorkingTablesKib,
    /// Of the history and its indexes, which shows whether dead rows are reused.
    BytesPerRun,
    Runs,
}

pub type Sample = BTreeMap<Gauge, u64>;

pub fn sample(cluster: &Cluster) -> Sample {
    let number =
        |sql: &str| wait_for("a size", || cluster.postgres.ask(sql))[0].parse::<u64>().unwrap();
    let kib = |relations: &str| {
        number(&format!(
            "SELECT (sum(pg_total_relation_size(name::regclass)) / 1024)::bigint::text
            FROM unnest('{{{relations}}}'::text[]) name"
        ))
    };
    let runs = number(RUNS);
    let mut sample = Sample::from([
        (Gauge::QueueKib, kib(QUEUE)),
        (Gauge::WorkingTablesKib, kib(WORKING_TABLES)),
        (Gauge::BytesPerRun, kib(HISTORY) * 1024 / runs),
        (Gauge::Runs, runs),
    ]);
    for role in &cluster.roles {
        let (name, pid) = (&role.link.name, role.with(|process| process.pid()));
        // The pages of the program itself come and go with the machine's cache.
        let memory = status_kib(pid, "RssAnon");
        let handles = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        sample.insert(Gauge::MemoryKib(name.clone()), memory);
        sample.insert(Gauge::Handles(name.clone()), handles as u64);
    }
    sample
}

/// Prints each gauge's median in each quarter, and gives those that rose over the second half.
/// The first quarter is for warming up.
pub fn growing(samples: &[Sample]) -> Vec<Gauge> {
    let rises = |gauge: &&Gauge| {
        let medians = [0, 1, 2, 3].map(|quarter| {
            let part = &samples[quarter * samples.len() / 4..(quarter + 1) * samples.len() / 4];
            let mut values: Vec<u64> = part.iter().map(|sample| sample[*gauge]).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        let peak = samples.iter().map(|sample| sample[*gauge]).max().unwrap();
        eprintln!("{gauge:?}: medians {medians:?}, peak {peak}");
        let noise = match gauge {
            Gauge::MemoryKib(_) => 4096,
            Gauge::Handles(_) => 8,
            // Both gain pages until a vacuum lets them reuse some.
            Gauge::QueueKib | Gauge::WorkingTablesKib => 1024,
            Gauge::BytesPerRun => medians[1] / 4,
            Gauge::Runs => return false,
        };
        medians[3] > medians[1] + noise
    };
    samples[0].keys().filter(rises).cloned().collect()
}
