//! A claim looks at a bounded number of lanes, waits for no row, and leaves waiting lanes alone.

use crate::harness::*;

/// The skills of the runs that a worker with four slots of each kind gets.
const CLAIM: &str = "SELECT skill FROM runs_claim(NULL, '1 min', '{4,4}', 0, '{}', NULL,
    '{100000,100000}') WHERE token IS NOT NULL ORDER BY skill";

#[test]
fn lanes_that_cannot_start_hide_no_other_and_are_not_woken_for_nothing() {
    let errand = Errand::new();
    errand.skill("stuck", "{ runner: subprocess, needs: [nonesuch], command: [nonesuch] }");
    errand.skill("fetch", "{ runner: api, http: { url: 'https://shop.example' } }");
    errand.skill("note", "runner: store");
    let stuck = errand.queue("stuck");
    errand.sql(
        "INSERT INTO instances (connector, name) SELECT 'demo', n FROM generate_series(1, 250) n;
        INSERT INTO lanes (connector, instance, skill)
        SELECT 'demo', n, 'stuck' FROM generate_series(1, 250) n",
    );
    errand.copy_run(&stuck, "SELECT id AS lane FROM lanes WHERE instance <> ''");
    errand.queue("fetch");
    errand.queue("note");

    // In one transaction, so that the lanes which step aside have no time to come back.
    let claims = ["1", "2", "3"].map(|n| format!("SELECT '{n} ' || skill FROM ({CLAIM}) c"));
    assert_eq!(errand.sql(&claims.join("; ")), ["1 note", "3 fetch"]);

    errand.sql("UPDATE turns SET due_at = now() + interval '1 day'; DELETE FROM wakes");
    errand.sql("SELECT clock_clamp()");
    assert_eq!(errand.count("wakes"), 0);
    // This one was put off while the clock was ahead.
    errand.sql(
        "UPDATE turns SET noted_at = due_at WHERE lane = (SELECT min(lane) FROM turns);
        SELECT clock_clamp()",
    );
    assert_eq!(errand.count("wakes"), 1);
}

#[test]
fn a_slow_jq_expression_holds_up_no_run_that_was_claimed_with_it() {
    let errand = Errand::new();
    let records = "{ result: 'last(range(input.n + 1))' }";
    let inputs = "[{ name: n, type: integer }]";
    errand.skill("count", &format!("{{ runner: store, inputs: {inputs}, records: {records} }}"));
    let _worker = errand.start("worker");
    errand.await_state(&errand.queue("count -i n=1"), "succeeded");
    errand.cli("hold demo").exits(0);
    errand.queue("count -i n=1000000000000");
    let quick = errand.queue("count -i n=1");
    errand.cli("release demo").exits(0);
    errand.await_state(&quick, "succeeded");
    assert_eq!(errand.count("running"), 1);
}
