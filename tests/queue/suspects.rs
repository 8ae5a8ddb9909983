//! Runs that were on a worker when it died.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::harness::*;

const GET: &str = "{ runner: api, inputs: [{ name: path }], http: { url: '/${path}' } }";

/// The test plays the kernel, which kills a process that has grown and tells nobody why.
#[cfg(target_os = "linux")]
#[test]
fn a_run_that_kills_its_worker_fails_and_takes_no_other_run_along_again() {
    let first_death = Gate::default();
    let died = first_death.clone();
    let provider = Provider::new(move |request| {
        match request.path() {
            "/deadly" => return Reply::StallAfter(24 << 20),
            "/harmless" => died.pass(),
            // A slow provider, so that a write is under way at nearly any time.
            _ => std::thread::sleep(Duration::from_millis(300)),
        }
        json!({}).into()
    });
    let errand = Errand::new().with("ERRAND_LEASE", "3s").calling(&provider);
    errand.skill("get", GET);
    errand.skill("send", "{ runner: api, op: act, http: { method: POST, url: /send } }");
    errand.json("config demo --autonomy act");
    let first = errand.start("worker");
    (0..3).for_each(|_| drop(errand.queue("get -i path=harmless")));
    provider.await_count(3);
    let guilty = errand.queue("get -i path=deadly");
    provider.await_count(4);
    drop(first);
    first_death.open();

    for suspicion in [15, 30, 45] {
        let _worker = errand.start("worker");
        wait_until("the guilty run's memory to climb", || {
            if errand.count(&format!("runs WHERE id > {guilty} AND finished_at IS NULL")) < 2 {
                errand.queue("send");
            }
            errand.count(&format!("runs WHERE id = {guilty} AND suspicion = {suspicion}")) == 1
        });
    }
    let _worker = errand.start("worker");
    errand.await_count("runs WHERE finished_at IS NULL", 0);
    let run = errand.json(&format!("runs show {guilty}"));
    assert_eq!((&run["state"], &run["attempts"]), (&json!("failed"), &json!(4)));
    assert_has(&run["error"], "more memory");
    assert_eq!(errand.sql("SELECT id::text FROM runs WHERE state <> 'succeeded'"), [&*guilty]);
    assert_eq!(errand.count(&format!("runs WHERE id < {guilty} AND attempts = 2")), 3);
    assert!(errand.count(&format!("runs WHERE id > {guilty}")) >= 4, "writes went on meanwhile");
}

#[test]
fn a_long_suspect_holds_up_neither_other_suspects_nor_new_runs() {
    let (gate, is_first_worker) = (Gate::default(), Arc::new(AtomicBool::new(true)));
    let (held, holds_all) = (gate.clone(), is_first_worker.clone());
    let provider = Provider::new(move |request| {
        if request.path() == "/long" || holds_all.load(Ordering::SeqCst) {
            held.pass();
        }
        json!({})
    });
    let errand = Errand::new().with("ERRAND_LEASE", "3s").calling(&provider);
    errand.skill("get", GET);
    errand.skill("note", "runner: store");
    let [long, short] = ["long", "short"].map(|path| errand.queue(&format!("get -i path={path}")));
    let worker = errand.start("worker");
    provider.await_count(2);
    drop(worker);
    is_first_worker.store(false, Ordering::SeqCst);
    let note = errand.queue("note");
    let suspects = "SELECT 1 + 5 * (n <= 20)::integer AS suspicion FROM generate_series(1, 2000) n";
    errand.copy_run(&note, suspects);

    let _worker = errand.start("worker");
    errand.await_state(&short, "succeeded");
    errand.await_state(&errand.queue("get -i path=new"), "succeeded");
    errand.await_count("runs WHERE state <> 'succeeded'", 1);
    errand.await_state(&long, "running");
    gate.open();
    errand.await_state(&long, "succeeded");
}

#[test]
fn a_suspect_is_blamed_only_for_a_worker_that_never_shows_itself_again() {
    let (provider, _never_opened) = Provider::gated();
    let errand = Errand::new().with("ERRAND_LEASE", "10s").calling(&provider);
    errand.skill("get", GET);
    let id = errand.queue("get -i path=slow");
    // One more death would fail it.
    errand.sql("UPDATE run_data SET suspicion = 41; UPDATE queue SET is_suspect = true");
    let rescue = || {
        errand.sql("UPDATE claims SET lease_until = now() - interval '1 s'; SELECT runs_rescue()");
        errand.sql("SELECT runs_rescue()");
        assert_eq!(errand.count("runs WHERE waiting_for ~ 'its last worker is alive'"), 1);
    };
    let worker = errand.start("worker");
    provider.await_count(1);
    worker.signal(Signal::STOP);
    rescue();
    worker.signal(Signal::CONT);
    errand.await_count("run_data WHERE suspicion = 42", 1);

    errand.make_due();
    provider.await_count(2);
    drop(worker);
    rescue();
    errand.make_due();
    errand.sql("SELECT runs_rescue()");
    assert_has(&errand.json(&format!("runs show {id}"))["error"], "too many times in a row");
}

#[test]
fn a_suspect_that_waits_for_another_does_not_deadlock() {
    let (provider, gate) = Provider::gated();
    let model = Model::new(|turn| match turn.results.first() {
        Some(_) => Say::text("done"),
        None => Say::call("demo__get", json!({ "path": "slow" })),
    });
    let errand = Errand::new().with("ERRAND_LEASE", "3s").calling(&provider).asking(&model);
    errand.skill("get", GET);
    errand.llm_skill("ask", "tools: [get]", "Ask.");
    let caller = errand.queue("ask");
    let worker = errand.start("worker --concurrency 1");
    provider.await_count(1);
    drop(worker);
    // As after more deaths, when no suspect shares a worker with another.
    errand.sql("UPDATE run_data SET suspicion = 30");
    gate.open();
    let _worker = errand.start("worker --concurrency 1");
    errand.await_state(&caller, "succeeded");
}
