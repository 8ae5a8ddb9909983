//! Old history goes when the operator says so, and what remains can still be trusted.

use crate::harness::*;

/// Whatever happens until [`return_to_today`] is audited as if that many days ago.
fn go_back(errand: &Errand, days: u32) {
    errand.sql(&format!("ALTER TABLE audit ALTER at SET DEFAULT now() - interval '{days} days'"));
}

fn return_to_today(errand: &Errand) {
    go_back(errand, 0);
    errand.sql(
        "UPDATE run_data SET created_at = created_at - interval '40 days';
        UPDATE outcomes SET finished_at = finished_at - interval '40 days';
        UPDATE lane_health SET succeeded_at = succeeded_at - interval '40 days', failed_at = failed_at - interval '40 days'",
    );
}

fn with_notes() -> Errand {
    let errand = Errand::new();
    errand.cli("runs").exits(0);
    errand.manifest(json!({ "domains": ["work"] }));
    errand.skill("note", "runner: store\ninputs: [{ name: n }]\noutputs: [notes.jsonl]");
    go_back(&errand, 40);
    errand
}

fn unguarded(errand: &Errand, sql: &str) {
    errand.sql(&format!("SET errand.pruning = on; {sql}"));
}

fn files_in(errand: &Errand, folder: &str) -> usize {
    std::fs::read_dir(errand.path(folder)).unwrap().count()
}

#[test]
fn old_runs_and_entries_go_and_what_is_still_needed_stays() {
    let errand = with_notes();
    errand.skill("rare", "runner: store");
    for skill in ["note --input n=1", "note --input n=2", "rare", "rare"] {
        errand.run(skill);
    }
    let other_home = errand.elsewhere();
    other_home.cli("audit verify").exits(0);
    // 5 is uncertain; 6 and 7 are a chat that 8 goes on with; 9 and 10 are over; then a long history.
    errand.copy_run(
        "1",
        "SELECT * FROM (
            VALUES (5, NULL, 'uncertain'), (6, NULL, 'succeeded'), (7, 6, 'failed'), (8, 6, 'succeeded'), (9, NULL, 'failed'), (10, 9, 'cancelled')
            UNION ALL SELECT generate_series(11, 1500), NULL, 'succeeded'
        ) new (id, parent, state)",
    );
    errand.sql(
        "SELECT setval('runs_id_seq', 1500);
        INSERT INTO run_events (run, kind, data) VALUES (6, 'tool', '{}'), (9, 'tool', '{}')",
    );
    errand.sql("DELETE FROM open_failures WHERE run = 9");
    return_to_today(&errand);
    errand.sql("UPDATE outcomes SET finished_at = now() WHERE run = 8");
    errand.run("note --input n=3");
    let (notes, before) = (errand.read("data/notes.jsonl"), errand.json("audit verify"));
    assert_eq!((files_in(&errand, "_log"), files_in(&errand, "../../domains/work")), (2, 2));

    let by_default = errand.start("scheduler");
    errand.await_count("presences WHERE role = 'scheduler'", 1);
    drop(by_default);
    assert_eq!(errand.count("runs"), 1501);

    let _scheduler = errand.start("scheduler --retention 30d");
    errand.await_count("audit", 1);
    assert_eq!(errand.sql("SELECT id FROM runs ORDER BY id"), ["4", "5", "6", "7", "8", "1501"]);
    assert_eq!(errand.sql("SELECT run FROM run_events"), ["6"]);
    wait_until("the old log and feed to go", || {
        (files_in(&errand, "_log"), files_in(&errand, "../../domains/work")) == (1, 1)
    });
    assert_eq!(errand.read("data/notes.jsonl"), notes);
    let after = errand.json("audit verify");
    assert_eq!(after["pruned"].as_i64().unwrap() + 1, before["entries"]);
    other_home.cli("audit verify").exits(0);
    assert_has(errand.try_sql("DELETE FROM audit").unwrap_err(), "append-only");

    // Someone without the key prunes one seal further.
    errand.run("note --input n=4");
    unguarded(
        &errand,
        "UPDATE audit_checkpoint c SET number = s.number, mac = s.mac FROM audit_seals s WHERE s.number = c.number + 1;
        DELETE FROM audit WHERE run = 1501; DELETE FROM audit_seals WHERE number = (SELECT number FROM audit_checkpoint)",
    );
    assert_has(errand.cli("audit verify").exits(1).stdout, "checkpoint of pruning is not genuine");
    errand.sql("DELETE FROM audit_checkpoint");
    assert_has(errand.cli("audit verify").exits(1).stdout, "were removed");
}

#[test]
fn a_failure_is_kept_until_it_is_dealt_with() {
    let errand = with_notes();
    errand.skill("broken", "{ runner: subprocess, command: 'exit 1', budget: { attempts: 1 } }");
    (0..3).for_each(|_| drop(errand.fails("broken")));
    errand.json("runs dismiss 2");
    return_to_today(&errand);
    let _scheduler = errand.start("scheduler --retention 30d");
    errand.await_count("runs WHERE id = 2", 0);
    assert_eq!(errand.sql("SELECT id FROM runs ORDER BY id"), ["1", "3"]);
}

#[test]
fn an_entry_that_was_made_to_look_old_is_evidence_and_is_not_pruned() {
    let errand = with_notes();
    errand.run("note");
    return_to_today(&errand);
    errand.run("note");
    errand.run("note");
    unguarded(&errand, "UPDATE audit SET at = at - interval '40 days' WHERE id = 3");
    let scheduler = errand.start("scheduler --retention 30d");
    wait_until("a refusal", || scheduler.log().contains("entry 3 was altered, so the log is kept"));
    assert_eq!(errand.sql("SELECT id FROM audit ORDER BY id"), ["3", "4"]);
    assert_has(errand.cli("audit verify").exits(1).stdout, "entry 3 was altered");
}
