//! A run that is enqueued beside an idle worker skips the queue, and nothing else.

use crate::harness::*;

/// Whether a new run of the skill is claimed as it is made, by a worker with room.
fn is_handed_off(errand: &Errand, skill: &str) -> bool {
    let claimed = errand.sql(&format!(
        r#"SELECT ((claimed).token IS NOT NULL)::text
        FROM lanes l JOIN skills s ON s.id = l.skill, run_insert_claimed(
            jsonb_populate_record(NULL::new_run, '{{"state": "queued", "priority": 1, "depth": 0,
                "actor": "test", "kind": "operator", "inputs": "{{}}", "is_attended": false,
                "is_awaited": false, "is_ordered": false}}'
                || jsonb_build_object('lane', l.id, 'version', s.version)),
            NULL, '1 h', 4, '{{}}')
        WHERE l.skill = '{skill}'"#
    ));
    claimed == ["true"]
}

#[test]
fn a_run_is_handed_off_only_if_a_claim_would_have_taken_it_next() {
    let errand = Errand::new();
    let fetch =
        |more: &str| format!("{{ runner: api, http: {{ url: 'https://shop.example' }}, {more} }}");
    errand.skill("free", &fetch(""));
    errand.skill("held", &fetch(""));
    errand.skill("single", &fetch("budget: { concurrency: 1 }"));
    errand.skill("rated", &fetch("budget: { rate: 1/h }"));
    errand.skill("stuck", "{ runner: subprocess, needs: [nonesuch], command: [nonesuch] }");
    errand.cli("hold demo/held").exits(0);
    let forget_queued = || errand.sql("DELETE FROM queue; DELETE FROM turns");
    for (skill, outcomes) in [
        ("free", [true, true]),
        ("held", [false, false]),
        ("single", [true, false]),
        ("rated", [true, false]),
        ("stuck", [false, false]),
    ] {
        assert_eq!([(); 2].map(|()| is_handed_off(&errand, skill)), outcomes, "{skill}");
        assert_eq!(errand.count("queue"), outcomes.iter().filter(|it| !**it).count(), "{skill}");
        forget_queued();
    }

    errand.queue("free --delay 1h");
    assert!(is_handed_off(&errand, "free"), "a run for later is in nobody's way");
    errand.queue("stuck");
    assert!(!is_handed_off(&errand, "free"), "it overtook another skill's run");
    errand.sql("UPDATE turns SET due_at = now() + interval '1 h'");
    assert!(!is_handed_off(&errand, "free"), "it overtook a run whose lane had stepped aside");
}

#[test]
fn an_enqueue_that_waits_with_the_offered_slot_holds_up_no_claim() {
    let errand = Errand::new().with("ERRAND_LEASE", "10m");
    errand.skill("note", "runner: store");
    let authorization = errand.agent("app", "skills: [demo/note]");
    // Only a hand-off waits here, until there is a row in `gate`.
    errand.sql(
        "CREATE TABLE gate ();
        CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE current_query() ~ 'run_insert_claimed' AND NOT EXISTS (TABLE gate) LOOP
                PERFORM pg_sleep(0.01);
            END LOOP;
            RETURN NEW;
        END $$;
        CREATE TRIGGER gate BEFORE INSERT ON run_data FOR EACH ROW EXECUTE FUNCTION pass_gate()",
    );
    let server = errand.start("serve");
    let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    std::thread::scope(|threads| {
        threads.spawn(|| {
            wait_until("the gate opens", || {
                let headers = [("authorization", &*authorization)];
                assert_eq!(server.post("/v1/demo/note", &headers, "{}").0, 200);
                errand.count("gate") > 0
            })
        });
        errand.await_count(waiting, 1);
        errand.await_state(&errand.queue("note"), "succeeded");
        errand.sql("INSERT INTO gate DEFAULT VALUES");
    });
    assert_eq!(errand.count("runs WHERE state <> 'succeeded' OR attempts > 1"), 0);
}

#[test]
fn handed_off_runs_keep_to_the_workers_slots_and_are_done_once() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().calling(&provider).with("ERRAND_CONCURRENCY", "2");
    errand.skill("note", "runner: store");
    errand.skill("fetch", "{ runner: api, http: { url: / } }");
    errand.sql(
        "CREATE TABLE queued (run bigint);
        CREATE FUNCTION note_queued() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO queued VALUES (NEW.run); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON queue FOR EACH ROW EXECUTE FUNCTION note_queued()",
    );
    let server = errand.start("serve");
    let authorization = errand.agent("app", "skills: [demo/*]");
    let mut key = 0;
    let note = |key: u32| {
        let headers = [("authorization", &*authorization), ("idempotency-key", &key.to_string())];
        assert_eq!(server.post("/v1/demo/note", &headers, "{}").0, 200);
    };
    wait_until("a run skips the queue", || {
        key += 1;
        note(key);
        errand.count("queued") < key as usize
    });
    note(key);
    assert_eq!(errand.count("runs WHERE state = 'succeeded' AND attempts = 1"), key as usize);

    for _ in 0..5 {
        let headers = [("authorization", &*authorization), ("prefer", "respond-async")];
        assert_eq!(server.post("/v1/demo/fetch", &headers, "{}").0, 202);
    }
    provider.await_count(2);
    assert_eq!((errand.count("running"), errand.count("queue")), (2, 3));
    gate.open();
    errand.await_count("runs WHERE finished_at IS NULL", 0);
    assert_eq!(provider.count(), 5);
}
