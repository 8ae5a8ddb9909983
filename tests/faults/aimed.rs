//! Single faults, each at the one instant at which it does harm.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::thread::scope;

use super::disk::limited_command;
use super::proxy::{Caught, Link, Proxy, Side};
use crate::harness::*;

const NOTE: &str = "{ runner: store, inputs: [{ name: text }], outputs: [notes.jsonl] }";

/// A home in the tests' Postgres, whose roles can be started behind a proxy.
struct Tapped<'e> {
    errand: &'e Errand,
    proxy: Arc<Proxy>,
    link: Arc<Link>,
    url: String,
}

impl<'e> Tapped<'e> {
    fn new(errand: &'e Errand) -> Self {
        let (login, socket_folder) = errand.variable("DATABASE_URL").split_once("?host=").unwrap();
        let proxy = Proxy::to(format!("{socket_folder}/.s.PGSQL.5432").into());
        let link = proxy.link("any");
        let url = login.replace("localhost", &format!("127.0.0.1:{}", link.port));
        Self { errand, proxy, link, url: url + "?sslmode=disable" }
    }

    fn start(&self, role: &str) -> Daemon {
        let log = self.errand.root.path().join("tapped.log");
        Daemon::spawn(self.errand.command(role).env("DATABASE_URL", &self.url), log).ready()
    }

    /// Catches the first such statement from when `cause` begins.
    fn catch<T>(&self, sql: &'static str, side: Side, cause: impl FnOnce() -> T) -> (Caught, T) {
        let trap = self.proxy.set_trap("any", sql, side);
        let caused = cause();
        (trap(), caused)
    }
}

fn files_in(errand: &Errand, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(errand.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_checkpoint_whose_reply_is_lost_costs_no_attempt() {
    let provider = Provider::new(|request| {
        let page = request.number("cursor");
        json!({ "items": [page], "next": page + 1, "more": page < 2 })
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", "{ runner: api, budget: { attempts: 1 }, outputs: [rows.jsonl], http: { url: '/?cursor=${cursor}', response: { each: '$.items[*]', cursor: $.next, more: $.more, checkpoint: page } } }");
    let (tapped, id) = (Tapped::new(&errand), errand.queue("sync"));
    let (reply, _worker) = tapped.catch("runs_checkpoint", Side::Reply, || tapped.start("worker"));
    reply.connection.cut();
    drop(reply);
    errand.await_count("runs WHERE finished_at IS NOT NULL", 1);
    let run = errand.json(&format!("runs show {id}"));
    assert_eq!((&run["state"], provider.count()), (&json!("succeeded"), 3), "{run}");
    assert_eq!(errand.count("records"), 3);
}

#[test]
fn a_call_whose_permit_was_held_up_still_keeps_to_the_rate() {
    let (provider, model) = (Provider::replaying([json!({})]), Model::saying([Say::text("Done.")]));
    let errand = Errand::new().calling(&provider).asking(&model);
    errand.skill("api", "{ runner: api, budget: { rate: 1/s }, http: { url: / } }");
    errand.llm_skill("llm", "budget: { rate: 1/s }", "Answer.");
    errand.json("skills");
    let tapped = Tapped::new(&errand);
    let _worker = tapped.start("worker");
    for (skill, sql) in [("api", "runs_permit"), ("llm", "spend_reserve")] {
        let (reply, late) = tapped.catch(sql, Side::Reply, || errand.queue(skill));
        errand.await_state(&errand.queue(skill), "succeeded");
        drop(reply);
        errand.await_state(&late, "succeeded");
    }
    assert_eq!((provider.count(), provider.peak_per_second()), (2, 1));
    let turns = model.turns();
    assert!(turns[1].request.at.duration_since(turns[0].request.at).as_secs() >= 1);
}

#[test]
fn a_write_is_not_sent_if_its_run_is_taken_back_while_it_is_marked() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::new();
    errand.manifest(json!({ "autonomy": "act", "http": { "base_url": provider.url } }));
    errand.skill("send", "{ runner: api, op: act, http: { url: /, body: {} } }");
    let (tapped, id) = (Tapped::new(&errand), errand.queue("send"));
    let (mark, _worker) = tapped.catch("SET has_effect", Side::Request, || tapped.start("worker"));
    // The rescuer's transaction stays open until the mark waits for it.
    let rescue = "UPDATE claims SET lease_until = now() - interval '1 s'; SELECT runs_rescue();
        DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND transactionid = pg_current_xact_id()::xid)
            LOOP PERFORM pg_sleep(0.01); END LOOP; END $$";
    scope(|scope| {
        scope.spawn(|| errand.sql(rescue));
        let waiting =
            "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
        errand.await_count(waiting, 1);
        drop(mark);
    });
    errand.await_count("runs WHERE finished_at IS NOT NULL", 1);
    let run = errand.json(&format!("runs show {id}"));
    assert_eq!((&run["state"], provider.count()), (&json!("succeeded"), 1), "{run}");
}

#[test]
fn a_write_whose_reply_is_lost_with_the_staging_tables_ends_uncertain() {
    let provider = Provider::new(|request| match request.path() {
        "/down" => Reply::empty(503),
        // A smaller one would go with the commit, and never be staged.
        _ => json!({ "text": "x".repeat(100_000) }).into(),
    });
    let errand = Errand::new();
    errand.manifest(json!({ "autonomy": "act", "http": { "base_url": provider.url } }));
    let tapped = Tapped::new(&errand);
    let _worker = tapped.start("worker");
    // One finds the loss as it commits, and the other as its next attempt begins.
    for (skill, next) in [("commits", ""), ("resumes", "{ url: /down }")] {
        let write = "{ url: /write, body: {}, response: { append_to: sent.jsonl } }";
        errand.skill(
            skill,
            &format!("{{ runner: api, op: act, outputs: [sent.jsonl], steps: [{write}, {next}] }}"),
        );
        let (commit, id) = tapped.catch("runs_finish", Side::Request, || errand.queue(skill));
        errand.sql("TRUNCATE staged_batches");
        drop(commit);
        errand.await_count("runs WHERE finished_at IS NULL", 0);
        assert_eq!(errand.json(&format!("runs show {id}"))["state"], "uncertain");
    }
    assert_eq!(provider.targets(), ["/write", "/write", "/down"]);
}

#[test]
fn a_run_that_is_handed_off_with_a_lost_reply_is_done_once() {
    let errand = Errand::new().with("ERRAND_LEASE", "2s");
    errand.skill("note", NOTE);
    let authorization = errand.agent("app", "skills: [demo/note]");
    let tapped = Tapped::new(&errand);
    let server = tapped.start("serve --listen 127.0.0.1:0");
    let trap = tapped.proxy.set_trap("any", "run_insert_claimed", Side::Reply);
    scope(|threads| {
        threads.spawn(move || trap().connection.cut());
        let mut calls = 0;
        wait_until("a call loses its reply", || {
            calls += 1;
            server.post("/v1/demo/note", &[("authorization", &authorization)], "{}").0 == 503
        });
        errand.await_count("runs WHERE state = 'succeeded'", calls);
        wait_until("the mirror", || errand.read("data/notes.jsonl").lines().count() == calls);
    });
}

#[test]
fn a_worker_that_is_paused_in_a_large_claim_does_not_stop_the_others() {
    let errand = Errand::new().with("ERRAND_LEASE", "2s");
    errand.skill("note", NOTE);
    errand.run("note");
    let tapped = Tapped::new(&errand);
    let (claim, worker) = tapped.catch("runs_claim", Side::Request, || tapped.start("worker"));
    worker.signal(Signal::STOP);
    // More than the sockets on the way can hold.
    errand.copy_run("1", "SELECT to_json(repeat('x', 30 << 20))::text AS payload");
    drop(claim);
    errand.await_count(
        "pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite'",
        1,
    );
    assert_eq!(errand.spawn("run demo/note").exit_code(), Some(0));
}

#[test]
fn runs_schedules_and_the_mirror_go_on_when_every_connection_goes_silent() {
    let errand = Errand::new();
    errand.skill("note", NOTE);
    errand.skill("tick", "{ runner: subprocess, command: ls, trigger: 'cron(\"0 0 * * *\")' }");
    let tapped = Tapped::new(&errand);
    let server = tapped.start("serve --listen 127.0.0.1:0");
    // The mirror and a commit each wait for a reply that never comes. Neither has a deadline.
    let (mirror, _) = tapped.catch("SET mirrored", Side::Reply, || errand.queue("note -i text=1"));
    let (commit, id) =
        tapped.catch("runs_finish", Side::Request, || errand.queue("note -i text=2"));
    let _silent = tapped.link.black_hole();
    drop((mirror, commit));

    errand.pretend_downtime("1 day");
    errand.await_state(&id, "succeeded");
    errand.await_count("runs WHERE kind = 'schedule' AND state = 'succeeded'", 1);
    wait_until("the mirror", || errand.read("data/notes.jsonl").lines().count() == 2);
    wait_until("the server", || http("GET", &server.url("/readyz"), &[], "").0 == 200);
    let listeners = "pg_stat_activity WHERE datname = current_database() AND query ~ '^LISTEN'
        AND backend_start > (SELECT max(created_at) FROM runs WHERE kind <> 'schedule')";
    errand.await_count(listeners, 1);
}

#[test]
fn a_mirror_that_is_killed_again_and_again_still_knows_its_own_files() {
    let errand = Errand::new();
    errand.skill("note", NOTE);
    errand.run("note -i text=first");
    let (tapped, _worker) = (Tapped::new(&errand), errand.start("worker"));
    let add = |text: &str| {
        errand.await_state(&errand.queue(&format!("note -i text={text}")), "succeeded")
    };
    let catch = |side| tapped.catch("SET mirrored", side, || tapped.start("scheduler"));

    // It has appended to the first file, and its note of that is on the way.
    add("second");
    let (intent, scheduler) = catch(Side::Reply);
    let (last_words, ()) = tapped.catch("SET mirrored", Side::Request, || drop(intent));
    drop(scheduler);
    // Its successor has said that it will replace the file, with more.
    add("third");
    drop(catch(Side::Reply).1);
    add("fourth");
    errand.json("mirror");
    let connection = Arc::downgrade(&last_words.connection);
    drop(last_words);
    wait_until("the first one's note to arrive", || connection.strong_count() == 0);
    errand.await_count(
        "pg_stat_activity WHERE datname = current_database() AND query ~ '^UPDATE files'",
        0,
    );

    errand.run("note -i text=fifth");
    assert_eq!(files_in(&errand, "data"), ["_meta.json", "notes.jsonl"]);
    assert_eq!(errand.lines("data/notes.jsonl").len(), 5);
}

#[test]
fn a_full_disk_stops_no_scheduler_leaves_no_litter_and_costs_no_rewrite() {
    let errand = Errand::new();
    errand.skill("note", NOTE);
    errand.run("note -i text=first");
    let file = || fs::metadata(errand.path("data/notes.jsonl")).unwrap();
    let (before, worker) = (file(), errand.start("worker"));
    errand.await_state(&errand.queue(&format!("note -i text={}", "x".repeat(600))), "succeeded");
    drop(worker);

    let log = errand.root.path().join("full.log");
    let mut scheduler = Daemon::spawn(&mut limited_command(&errand, "0", "scheduler"), log);
    errand.await_count("presences WHERE role = 'scheduler'", 1);
    scheduler.signal(Signal::TERM);
    assert_eq!(scheduler.exit_code(), Some(0));
    assert!(!files_in(&errand, "../../state").iter().any(|name| name.ends_with(".draft")));

    Finished::from(limited_command(&errand, "1", "mirror").output().unwrap()).exits(1);
    assert_eq!(file().len(), before.len());
    errand.json("mirror");
    assert_eq!((errand.lines("data/notes.jsonl").len(), file().ino()), (2, before.ino()));
}
