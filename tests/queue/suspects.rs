//! Runs that were on a worker when it died.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

use rustix::process::{Pid, kill_process};

use crate::harness::*;

const GET: &str = "{ runner: api, inputs: [{ name: path }], http: { url: '/${path}' } }";

#[test]
fn a_run_that_kills_its_worker_fails_and_takes_no_other_run_along_again() {
    let (victim, first_death) = (Arc::new(AtomicI32::new(0)), Gate::default());
    let (pid, died) = (victim.clone(), first_death.clone());
    let provider = Provider::new(move |request| {
        if request.path() == "/deadly" {
            kill_process(Pid::from_raw(pid.load(Ordering::SeqCst)).unwrap(), Signal::KILL).ok();
            died.open();
            return Reply::Hangup;
        }
        died.pass();
        // A slow provider, so that a write is under way at nearly any time.
        std::thread::sleep(Duration::from_millis(300));
        json!({}).into()
    });
    let errand = Errand::new().with("ERRAND_LEASE", "3s").calling(&provider);
    errand.skill("get", GET);
    errand.skill("send", "{ runner: api, op: act, http: { method: POST, url: /send } }");
    errand.json("config demo --autonomy act");
    let start = || {
        let worker = errand.spawn("worker");
        victim.store(worker.pid().cast_signed(), Ordering::SeqCst);
        worker
    };
    let mut worker = start();
    (0..3).for_each(|_| drop(errand.queue("get -i path=harmless")));
    provider.await_count(3);
    let guilty = errand.queue("get -i path=deadly");
    first_death.pass();

    let mut deaths = 0;
    wait_until("the guilty run to fail", || {
        if !is_alive(worker.pid()) {
            (worker, deaths) = (start(), deaths + 1);
        }
        if errand.count(&format!("runs WHERE id > {guilty} AND finished_at IS NULL")) < 2 {
            errand.queue("send");
        }
        errand.count(&format!("runs WHERE id = {guilty} AND state = 'failed'")) == 1
    });
    errand.await_count("runs WHERE finished_at IS NULL", 0);
    assert_eq!(deaths, 4);
    assert_has(&errand.sql(&format!("SELECT error FROM runs WHERE id = {guilty}"))[0], "in a row");
    assert_eq!(errand.sql("SELECT id::text FROM runs WHERE state <> 'succeeded'"), [&*guilty]);
    assert_eq!(errand.count(&format!("runs WHERE id < {guilty} AND crashes = 1")), 3);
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
    let suspects = "SELECT 1 + (n <= 20)::integer AS suspicion FROM generate_series(1, 2000) n";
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
fn a_suspect_is_not_blamed_for_leases_that_its_worker_outlives() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().with("ERRAND_LEASE", "3s").calling(&provider);
    errand.skill("get", GET);
    let id = errand.queue("get -i path=slow");
    let _worker = errand.start("worker");
    for requests in 1..=4 {
        provider.await_count(requests);
        errand.sql(
            "UPDATE claims SET token = gen_random_uuid(), lease_until = now() - interval '1 s'",
        );
    }
    provider.await_count(5);
    gate.open();
    errand.await_state(&id, "succeeded");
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
    // As after two more deaths, when no suspect shares a worker with another.
    errand.sql("UPDATE run_data SET suspicion = 2");
    gate.open();
    let _worker = errand.start("worker --concurrency 1");
    errand.await_state(&caller, "succeeded");
}
