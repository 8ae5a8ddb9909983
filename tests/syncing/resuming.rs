//! What a sync has fetched survives whatever stops it, and never lands on newer data.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::harness::*;

const SNAPSHOT: &str = "{ runner: api, outputs: [rows.jsonl], budget: { timeout: 5m }, \
    http: { url: /, paginate: { token: $.next, param: p }, \
    response: { each: '$.items[*]', key: $.id, snapshot: true } } }";
const FEED: &str = "{ runner: api, outputs: [rows.jsonl], http: { url: '/?p=${cursor}', \
    response: { each: '$.items[*]', key: $.id, cursor: $.saved, more: '.next != null' } } }";

/// One of 40 pages, each with one record.
fn page(request: &Request) -> Reply {
    let page = request.param("p").and_then(|page| page.parse().ok()).unwrap_or(0);
    let next = (page < 39).then_some(page + 1);
    json!({ "items": [{ "id": page }], "next": next, "saved": page + 1 }).into()
}

/// Its reply to the first request for page 25 waits for the gate.
fn hanging() -> (Provider, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let provider = Provider::new(move |request| {
        if request.number == 25 {
            held.pass();
        }
        page(request)
    });
    (provider, gate)
}

/// Refuses the requests with these numbers.
fn refusing(numbers: &'static [usize]) -> Provider {
    Provider::new(move |request| match numbers.contains(&request.number) {
        true => Reply::empty(400),
        false => page(request),
    })
}

#[track_caller]
fn assert_complete(errand: &Errand) {
    let records = errand.json("records demo");
    assert_eq!(column(records.as_array().unwrap(), "id"), json!(Vec::from_iter(0..40)));
}

fn retry(errand: &Errand, state: &str) -> Value {
    errand.json("runs retry 1");
    let _worker = errand.start("worker");
    errand.await_state("1", state);
    errand.json("runs show 1")
}

/// Waits until the saved progress covers the 25 pages before the one that hangs.
fn await_save(errand: &Errand, provider: &Provider) {
    provider.await_count(26);
    // After the first save, batches go straight to that table, so the save must be the later write.
    errand.await_count(
        "saved_progress p WHERE (
            SELECT sum(cardinality(keys)) = 25 AND max(b.xmin::text::bigint) <= p.xmin::text::bigint
            FROM saved_batches b)",
        1,
    );
}

#[test]
fn a_snapshot_goes_on_after_sigterm_and_removes_only_what_the_whole_listing_lacked() {
    let old = Provider::replaying([json!({ "items": [{ "id": 0 }, { "id": "gone" }] })]);
    let errand = Errand::new().calling(&old);
    errand.skill("sync", SNAPSHOT);
    errand.run("sync");
    let (provider, _never_opened) = hanging();
    let errand = errand.calling(&provider);
    let id = errand.queue("sync");
    let mut worker = errand.start("worker --drain 10ms");
    provider.await_count(26);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(errand.count("records"), 2, "nothing is visible before the commit");
    let _successor = errand.start("worker");
    errand.await_state(&id, "succeeded");
    assert_eq!(provider.count(), 41);
    assert_complete(&errand);
    assert_eq!(errand.sql("SELECT removed::text FROM runs ORDER BY id"), ["0", "1"]);
    assert_eq!(errand.count("staged_batches") + errand.count("saved_progress"), 0);
}

#[test]
fn a_sync_goes_on_after_its_worker_is_killed_and_the_unlogged_tables_are_emptied() {
    let (provider, _never_opened) = hanging();
    let errand = Errand::new().calling(&provider).with("ERRAND_LEASE", "3s");
    errand.skill("sync", FEED);
    let id = errand.queue("sync");
    let worker = errand.start("worker");
    await_save(&errand, &provider);
    drop(worker);
    // As a crash or a promotion does. The copied batch stands for one staged after the save.
    errand.sql(
        "TRUNCATE ONLY staged_batches;
        INSERT INTO saved_batches SELECT run, pass, number + 1, dataset, partition, paths, cleared,
            '{late}', '{NULL}', '{1}', '{1}' FROM saved_batches ORDER BY number DESC LIMIT 1",
    );
    let _successor = errand.start("worker");
    errand.await_state(&id, "succeeded");
    assert_eq!(provider.count(), 41);
    assert_complete(&errand);
}

#[test]
fn a_sync_that_gets_further_is_not_blamed_for_the_deaths_of_its_workers() {
    let (provider, _never_opened) = hanging();
    let errand = Errand::new().calling(&provider).with("ERRAND_LEASE", "3s");
    errand.skill("sync", FEED);
    let id = errand.queue("sync");
    errand.sql("UPDATE run_data SET suspicion = 45; UPDATE queue SET is_suspect = true");
    let worker = errand.start("worker");
    await_save(&errand, &provider);
    drop(worker);
    let _successor = errand.start("worker");
    errand.await_state(&id, "succeeded");
    assert_complete(&errand);
}

#[test]
fn a_sync_keeps_its_pages_through_a_crash_of_postgres() {
    let (provider, gate) = hanging();
    let errand = Errand::private().calling(&provider);
    errand.skill("sync", SNAPSHOT);
    let mut serve = errand.start("serve");
    let id = errand.queue("sync");
    await_save(&errand, &provider);
    let pids = std::fs::read_to_string(errand.home.join("postgres/data/postmaster.pid")).unwrap();
    let pid: u32 = pids.lines().next().unwrap().parse().unwrap();
    let postmaster = rustix::process::Pid::from_raw(pid as i32).unwrap();
    rustix::process::kill_process(postmaster, Signal::QUIT).unwrap();
    wait_until("Postgres to go", || !is_alive(pid));
    gate.open();
    errand.await_state(&id, "succeeded");
    assert!(provider.count() <= 41, "{:?}", provider.targets());
    assert_complete(&errand);
    serve.signal(Signal::TERM);
    assert_eq!(serve.exit_code(), Some(0));
}

#[test]
fn a_sync_that_is_longer_than_its_timeout_ends() {
    // No attempt gets past ten pages, and there are more timeouts than `attempts` allows.
    let provider = Provider::new(|request| match request.number % 10 {
        9 => Reply::Stall,
        _ => page(request),
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", &SNAPSHOT.replace("5m", "900ms"));
    let id = errand.queue("sync");
    let _worker = errand.start("worker");
    errand.await_state(&id, "succeeded");
    assert!(errand.count("audit WHERE event = 'retrying'") >= 4);
    assert_complete(&errand);
}

#[test]
fn a_retry_goes_on_from_the_item_that_failed_and_items_are_sealed_meanwhile() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let provider = Provider::new(move |request| match request.number("id") {
        0 => json!(Vec::from_iter((1..=60).map(|id| json!({ "id": id, "pin": "hunter" })))).into(),
        50 if !mended.load(SeqCst) => Reply::empty(400),
        id => json!({ "id": id }).into(),
    });
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "sync",
        "{ runner: api, outputs: [rows.jsonl], steps: [
        { id: list, url: /, response: { each: '$[*]' } },
        { from: list, url: '/?id=${item.id}', response: { key: $.id, snapshot: true } } ] }"
            .replace('\n', "")
            .as_str(),
    );
    errand.fails("sync");
    assert_eq!(errand.count("runs WHERE holds_lock"), 0);
    assert_eq!(errand.count("staged_items WHERE body IS NULL AND sealed NOT LIKE '%hunter%'"), 60);
    is_mended.store(true, SeqCst);
    let before = provider.count();
    retry(&errand, "succeeded");
    assert_eq!((provider.count() - before, errand.count("records")), (11, 60));
}

#[test]
fn the_sweeper_keeps_a_failed_runs_work_for_a_week() {
    let provider = refusing(&[25, 51]);
    let errand = Errand::new().calling(&provider);
    errand.skill("old", FEED);
    errand.skill("new", FEED);
    errand.fails("old");
    errand.fails("new");
    errand.sql("UPDATE outcomes SET finished_at = now() - (10 - 2 * run) * interval '1 day'");
    let _serve = errand.start("serve");
    errand
        .await_count("(SELECT run FROM staged_batches UNION SELECT run FROM saved_progress) s", 1);
    errand.json("runs retry 2");
    errand.await_state("2", "succeeded");
    assert_eq!(provider.count(), 52 + 15);
}

#[test]
fn a_refused_page_token_starts_the_sync_again_once_with_a_notice() {
    let provider = refusing(&[25, 26]);
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", SNAPSHOT);
    errand.fails("sync");
    assert_has(&retry(&errand, "succeeded")["notices"], "page token had expired");
    assert_eq!(provider.count(), 27 + 40);
    assert_complete(&errand);

    let provider = refusing(&[25, 26, 27]);
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", SNAPSHOT);
    errand.fails("sync");
    retry(&errand, "failed");
    assert_eq!(provider.count(), 28);
}

#[test]
fn kept_work_is_dropped_after_another_commit_a_reset_or_a_change_of_skill_or_settings() {
    for (change, first) in [("commit", "40"), ("reset", ""), ("skill", ""), ("settings", "")] {
        let provider = refusing(&[25]);
        let errand = Errand::new();
        errand.manifest(json!({ "http": { "base_url": provider.url }, "config": { "a": "1" } }));
        errand.skill("sync", FEED);
        errand.fails("sync");
        match change {
            "commit" => drop(errand.run("sync")),
            "reset" => {
                errand.sql(
                    "INSERT INTO cursors (connector, instance, name, value)
                    SELECT 'demo', '', split_part(lock_key, ' ', 3), 'null' FROM runs",
                );
                let name = errand.sql("SELECT name FROM cursors").remove(0);
                errand.cli(&format!("cursors demo --reset {name}")).exits(0);
            }
            "skill" => errand.skill("sync", &FEED.replace("key: $.id", "key: .id")),
            _ => drop(errand.json("config demo a=2")),
        }
        let before = provider.count();
        retry(&errand, "succeeded");
        assert_eq!(provider.requests()[before].param("p").unwrap_or_default(), first, "{change}");
    }
}

#[test]
fn kept_work_does_not_overwrite_a_record_that_was_written_since() {
    let provider = refusing(&[25]);
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", &FEED.replace("key: $.id", "key: $.id, dataset: rows"));
    errand.skill(
        "note",
        "{ runner: subprocess, command: 'echo 3', outputs: [rows.jsonl], \
        records: { dataset: rows, key: $.id, map: '{id: 3, is_new: true}' } }",
    );
    errand.fails("sync");
    errand.run("note");
    retry(&errand, "succeeded");
    assert_eq!((provider.count(), errand.count("records")), (41, 40));
    assert_eq!(errand.count("records WHERE key = '3' AND body LIKE '%is_new%'"), 1);
}

#[test]
fn a_commit_that_the_database_always_refuses_fails_its_run_and_no_other() {
    for code in ["configuration_limit_exceeded", "out_of_memory"] {
        let errand = Errand::new().calling(&refusing(&[]));
        errand.skill("sync", FEED);
        errand.skill("note", "{ runner: subprocess, command: 'echo 7', outputs: [n.jsonl] }");
        let ids = [errand.queue("sync"), errand.queue("note")];
        errand.sql(&format!(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
                BEGIN RAISE 'too much' USING ERRCODE = '{code}'; END $$;
            CREATE TRIGGER refuse BEFORE INSERT ON records
            FOR EACH ROW WHEN (NEW.key IS NOT NULL) EXECUTE FUNCTION refuse()"
        ));
        let _worker = errand.start("worker");
        errand.await_state(&ids[0], "failed");
        errand.await_state(&ids[1], "succeeded");
        assert_has(&errand.json("runs show 1")["error"], "too much");
    }
}

#[test]
fn a_connectors_file_is_mirrored_ahead_of_anothers_backlog() {
    let errand = Errand::new();
    errand.skill("note", "{ runner: subprocess, command: 'echo 7', outputs: [n.jsonl] }");
    errand.write("../other/manifest.json", "{}");
    errand.run("note");
    errand.sql(
        "INSERT INTO files (connector, instance, path)
        SELECT 'demo', '', 'data/' || n || '.txt' FROM generate_series(1, 200) n;
        INSERT INTO files (connector, instance, path) VALUES ('other', '', 'data/one.txt')",
    );
    let _scheduler = errand.start("scheduler");
    errand.await_count("files WHERE is_stale", 0);
    // `stale_since` is now when each was written.
    let earlier = "files WHERE stale_since < (SELECT stale_since FROM files WHERE path ~ 'one')";
    assert!(errand.count(earlier) < 50);
}
