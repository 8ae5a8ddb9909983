//! `errand.enqueue`, as an application's role calls it.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::failures::OPERATOR;
use crate::harness::*;

/// Makes a role with no rights, and gives its way into the database. Roles are shared by all tests.
pub fn application(errand: &Errand, role: &str) -> String {
    let url = errand.variable("DATABASE_URL");
    let create = format!("SET password_encryption = md5; CREATE ROLE {role} LOGIN PASSWORD 'test'");
    try_query(&as_superuser(url), &create).unwrap();
    url.replace("tester:", &format!("{role}:"))
}

fn with_notes(role: &str) -> (Errand, String) {
    let errand = Errand::new();
    errand.skill("note", "runner: store\ninputs: [{ name: n, type: integer }]");
    errand.skill("write", "runner: store\nop: act");
    errand.json("add demo@work");
    let url = application(&errand, role);
    let refused = try_query(&url, "SELECT errand.enqueue('demo/note')").unwrap_err();
    assert_has(refused, "permission denied for function enqueue");
    errand.sql(&format!("GRANT EXECUTE ON FUNCTION errand.enqueue TO {role}"));
    (errand, url)
}

fn enqueue(url: &str, arguments: &str) -> String {
    try_query(url, &format!("SELECT errand.enqueue({arguments})")).unwrap().remove(0)
}

/// Makes the next command install the functions again, as a new release would.
fn pretend_upgrade(errand: &Errand) {
    let comments = errand.sql(
        "SELECT format('COMMENT ON %s %s IS ''Errand 0.0.1 other''', type, identity)
        FROM pg_description, pg_identify_object(classoid, objoid, 0)
        WHERE description ~ '^Errand [0-9]'",
    );
    errand.sql(&comments.join(";"));
}

#[test]
fn one_grant_queues_through_the_same_door_and_reaches_nothing_else() {
    let (errand, url) = with_notes("queuer");
    errand.sql("GRANT SELECT ON lane_rates TO queuer");
    pretend_upgrade(&errand);
    errand.json("runs");
    let reached = try_query(
        &url,
        "SELECT proname FROM pg_proc
        WHERE pronamespace = 'errand'::regnamespace AND has_function_privilege(oid, 'EXECUTE')
        UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'errand'::regnamespace
            AND has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')",
    );
    assert_eq!(reached.unwrap(), ["enqueue", "lane_rates"]);

    for (arguments, problem) in [
        ("'demo/nope'", "there is no skill demo/nope"),
        ("'demo@home/note'", "there is no skill"),
        ("'note'", "CONNECTOR/SKILL"),
        ("NULL", "CONNECTOR/SKILL"),
        ("'demo/note', '[1]'", "must be a JSON object"),
        ("'demo/note', '{'", "invalid input syntax for type json"),
        ("'demo/note', 1", "json, jsonb or text, not integer"),
        ("'demo/note', run_at => now(), delay => '1s'", "not both"),
        ("'demo/note', delay => '-1s'", "negative"),
        ("'demo/note', run_at => 'infinity'", "366 days"),
        ("'demo/note', priority => 1001", "from -1000 to 1000"),
    ] {
        let refused = try_query(&url, &format!("SELECT errand.enqueue({arguments})"));
        assert_has(refused.unwrap_err(), problem);
    }
    try_query(&url, "BEGIN; SELECT errand.enqueue('demo/note', idempotency_key => 'k'); ROLLBACK")
        .unwrap();
    assert_eq!(errand.count("submissions") + errand.count("submission_keys"), 0);

    // With no scheduler, asking for the run makes it.
    let keyed = r#"'demo/note', '{"n": 12345678901234567890123}', idempotency_key => 'k'"#;
    let first = enqueue(&url, keyed);
    assert_eq!(enqueue(&url, keyed), first);
    let run = errand.json(&format!("runs show {first}"));
    assert_eq!(run["inputs"].to_string(), r#"{"n":12345678901234567890123}"#);
    assert_eq!(run["actor"], "sql:queuer");
    assert_eq!(enqueue(&url, keyed), first);

    errand.json("disable demo@work");
    let cases = [
        ("'demo/note', jsonb_build_object('n', 1), priority => 5", "succeeded", ""),
        ("'demo/note', NULL, run_at => '-infinity', priority => NULL", "succeeded", ""),
        ("'demo/note', delay => '1h'", "queued", ""),
        ("'demo/write'", "awaiting_approval", ""),
        (r#"'demo/note', '{"n": "x"}'"#, "failed", "must be of type integer"),
        (r#"'demo/note', '{"\u0000": 1}'"#, "failed", "is not an input"),
        (
            r#"'demo/note', '{"n":' || repeat('[', 200) || repeat(']', 200) || '}'"#,
            "failed",
            "cannot be read",
        ),
        ("'demo@work/note'", "failed", "is disabled"),
    ]
    .map(|(arguments, state, error)| (enqueue(&url, arguments), state, error));
    let _server = errand.start("serve");
    errand.await_state(&first, "succeeded");
    for (id, state, error) in cases {
        errand.await_state(&id, state);
        assert_has(&errand.sql(&format!("SELECT error FROM runs WHERE id = {id}"))[0], error);
    }
    assert_eq!(errand.count("open_failures"), 4);
    assert_eq!(errand.count("runs WHERE run_at > now() + interval '50 min'"), 1);
}

#[test]
fn an_open_transaction_holds_up_nobody_and_each_run_is_made_once() {
    let (errand, url) = with_notes("lingerer");
    let mut open = block_on(PgConnection::connect(&url)).unwrap();
    let mut send = |sql: &str| {
        block_on(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut open)).map(drop).unwrap()
    };
    send("BEGIN; SELECT errand.enqueue('demo/note', idempotency_key => 'k')");
    pretend_upgrade(&errand);
    let (server, _scheduler) = (errand.start("serve"), errand.start("scheduler"));
    let ids = try_query(
        &url,
        "SELECT errand.enqueue('demo/note', json_build_object('n', n))
        FROM generate_series(2, 2500) n",
    );
    assert_eq!(ids.unwrap().len(), 2499);
    let run = r#"{"skill": "demo/note", "idempotency_key": "k"}"#;
    assert_eq!(server.post("/v1/_runs", &OPERATOR, run).0, 202);
    errand.await_count("runs WHERE state = 'succeeded'", 2500);
    assert_eq!(errand.count("runs WHERE inputs = format('{\"n\":%s}', id)"), 2499);
    errand.cli("audit verify").exits(0);

    // Its id is below all that the schedulers have seen.
    send("COMMIT");
    errand.await_state("1", "succeeded");
    assert_eq!(enqueue(&url, "'demo/note', idempotency_key => 'k'"), "1");
    assert_eq!((errand.count("runs"), errand.count("submissions")), (2501, 0));
    errand.sql("DELETE FROM outcomes WHERE run = 1; DELETE FROM run_data WHERE id = 1");
    assert_ne!(enqueue(&url, "'demo/note', idempotency_key => 'k'"), "1", "its run was pruned");
}

#[test]
fn a_restore_repeats_no_write_that_was_queued_from_sql() {
    let old = Errand::new();
    old.manifest(json!({ "autonomy": "act" }));
    old.skill("note", "runner: store");
    old.skill("write", "runner: store\nop: act");
    old.json("skills");
    old.sql("SELECT enqueue('demo/note'), enqueue('demo/write')");
    let archive = old.root.path().join("saved.tar.gz");
    old.cli(&format!("backup {}", archive.display())).exits(0);
    let new = Errand::blank();
    new.cli(&format!("restore {}", archive.display())).exits(0);
    assert_eq!(new.json("runs show 1")["state"], "queued");
    assert_has(&new.json("runs show 2")["error"], "may have written since");
}
