//! Real processes under mixed load, with faults and without. `docs/faults.md` has the method.

mod aimed;
mod breaches;
mod changes;
mod checker;
mod cluster;
mod disk;
mod files;
mod gauges;
mod injector;
mod jobs;
mod keys;
mod load;
mod memory;
mod outside;
mod plan;
mod postgres;
mod proxy;
mod role;
pub mod server;
mod skills;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::checker::{Breaches, Checker, Promise, tally};
use self::cluster::{Cluster, LEASE};
use self::injector::{Allowances, Injector};
use self::plan::{Fault, Kind, Timing};
use self::skills::{SKILLS, Skill, TOKENS_PER_SPEND};
use crate::harness::*;

fn binary() -> PathBuf {
    std::env::var_os("FAULTS_BINARY").unwrap_or(env!("CARGO_BIN_EXE_errand").into()).into()
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[test]
fn every_promise_holds_through_a_campaign_of_faults() {
    let (seed, count) = (setting("FAULTS_SEED", 1), setting("FAULTS_COUNT", plan::DECK_SIZE));
    let faults = plan::faults(seed as u64, count, setting("FAULTS_EXTRA", 0));
    let cluster = Cluster::start(LEASE, disk::attach);
    cluster.postgres.add_standby();
    // It runs out while the faults go on.
    let daily_tokens = TOKENS_PER_SPEND * (2 + count * load::percent() / 800);
    cluster.cli(&format!("budget demo/spend --daily-tokens {daily_tokens}")).exits(0);
    // The calls that faults cut off stay charged in full, which the default would not cover.
    cluster.cli("budget --daily-tokens 1000M").exits(0);
    let began = Instant::now();
    let checker =
        under_load(&cluster, &SKILLS.each_ref(), |injector| injector.inflict_all(&faults));
    // The jumps make several days, and each has its budget.
    let tokens = cluster.errand.sql(&format!(
        "SELECT coalesce(sum(least(tokens, {daily_tokens})), 0) FROM daily_spend
        WHERE scope LIKE '%/spend'"
    ));
    let checker = Checker { tokens: tokens[0].parse().unwrap(), ..checker };
    report(&checker);
    let broken = checker.broken();
    eprintln!(
        "seed {seed}: {count} faults in {} s, {} promises broken, {:?}",
        began.elapsed().as_secs(),
        broken.len(),
        tally(faults.iter().map(|fault| fault.kind))
    );
    assert!(broken.is_empty(), "{broken:#?}");
    breaches::assert_each_is_noticed(&checker);
}

#[test]
fn without_fencing_a_stalled_worker_stores_records_twice() {
    let cluster = Cluster::start(LEASE, |_| ());
    remove_fence(&cluster.errand);
    let stall = Fault {
        number: 1,
        kind: Kind::StallLink,
        step: plan::FINISH,
        timing: Timing::Before,
        lasts: 2 * LEASE,
        skill: "note",
    };
    let duplicates = "(SELECT FROM records JOIN files ON files.id = file
        WHERE path = 'data/note.jsonl' GROUP BY body HAVING count(*) > 1) repeated";
    let checker = under_load(&cluster, &[Skill::named("note")], |injector| {
        wait_until("a commit that a fence would have stopped", || {
            cluster.errand.count(duplicates) > 0 || {
                injector.inflict(&stall);
                false
            }
        });
    });
    let broken = checker.broken();
    assert_eq!(Vec::from_iter(broken.keys()), [&Promise::RecordsAreThereOnce], "{broken:?}");
    assert_has(&broken[&Promise::RecordsAreThereOnce][0], "is there 2 times");
}

#[test]
fn memory_handles_and_the_queue_stay_flat_under_steady_load() {
    let length = Duration::from_secs(setting("FAULTS_SOAK_SECONDS", 6) as u64);
    let (cluster, mut samples) = (Cluster::start(Duration::from_secs(15), |_| ()), Vec::new());
    // `spend` would only fill the queue with runs that wait for tomorrow.
    let skills: Vec<_> = SKILLS.iter().filter(|skill| skill.id != "spend").collect();
    let checker = under_load(&cluster, &skills, |_| {
        cluster.postgres.await_none(
            "a run of each skill",
            "SELECT id FROM lanes WHERE skill NOT IN ('spend', 'greedy', '_chat')
                AND id NOT IN (SELECT lane FROM lane_health)",
        );
        let began = Instant::now();
        while began.elapsed() < length || samples.len() < 12 {
            samples.push(gauges::sample(&cluster));
            std::thread::sleep((length / 240).max(Duration::from_millis(250)));
        }
    });
    report(&checker);
    assert_eq!(gauges::growing(&samples), []);
    assert_eq!(checker.broken(), [].into());
}

fn under_load<'c>(
    cluster: &'c Cluster,
    skills: &[&'static Skill],
    work: impl FnOnce(&Injector),
) -> Checker<'c> {
    let (mut seen, mut allowances) = (Breaches::new(), Allowances::default());
    let watch = || seen.extend(checker::watch(cluster));
    let outcome = load::during(cluster, skills, watch, |load| {
        let injector = Injector::on(cluster, load);
        work(&injector);
        allowances = injector.allowances();
    });
    cluster.stop();
    Checker { cluster, outcome, seen, allowances, tokens: 0 }
}

/// Redefines, in this database alone, the function that stores a note if its claim holds.
fn remove_fence(errand: &Errand) {
    const FENCE: &str = "(run, claim) IN (";
    let function = errand.sql("SELECT pg_get_functiondef('runs_write_small'::regproc)").remove(0);
    assert_has(&function, FENCE);
    errand.sql(&function.replace(FENCE, &format!("true OR {FENCE}")));
}

fn report(Checker { cluster, outcome, tokens, .. }: &Checker) {
    let Cluster { errand, outside, .. } = cluster;
    let runs = "SELECT skill || ' ' || state FROM runs JOIN lanes ON lanes.id = lane";
    eprintln!("acknowledged: {}", outcome.receipts.len());
    eprintln!("runs: {:?}", tally(errand.sql(runs)));
    eprintln!("audit: {:?}", tally(errand.sql("SELECT event FROM audit")));
    let retries = "SELECT detail::json->>'error' FROM audit WHERE event = 'retrying'";
    eprintln!("retried for: {:?}", tally(errand.sql(retries)));
    eprintln!("records: {}", errand.count("records WHERE body IS NOT NULL"));
    let paths = outside.provider.requests().into_iter().map(|request| request.path().to_owned());
    eprintln!("requests: {:?}", tally(paths));
    eprintln!("refused in outages: {}", outside.requests_refused());
    eprintln!("model calls: {}", outside.model.count());
    eprintln!("tokens of spend: {} of {tokens}", outside.tokens_spent());
}
