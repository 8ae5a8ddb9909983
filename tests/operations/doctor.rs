//! `errand doctor` finds what is wrong with an installation, and says what to do.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// Each fault as a line, but for those that depend on the machine under the tests.
#[track_caller]
fn faults(errand: &Errand, code: i32) -> String {
    let report = errand.cli("doctor --json").exits(code).json();
    assert_eq!(report["healthy"], code == 0);
    let findings = report["findings"].as_array().unwrap().iter();
    let faults = findings.filter(|found| {
        let is_the_machines = found["check"] == "disk" || found["check"] == "sandbox";
        found["level"] != "ok"
            && !is_the_machines
            && !found["message"].to_string().contains("connection")
    });
    let line = |found: &Value| {
        let [level, check, message, advice] =
            ["level", "check", "message", "advice"].map(|name| found[name].as_str().unwrap());
        format!("{level} {check}: {message} → {advice}\n")
    };
    faults.map(line).collect()
}

#[test]
fn it_changes_nothing_in_a_new_installation_and_works_without_the_database() {
    let errand = Errand::private();
    assert_has(errand.cli("doctor").exits(0).stdout, "will be made on first use");
    assert_has(errand.cli("backup saved").exits(2).stderr, "nothing to back up");
    assert!(!errand.home.exists());

    let nowhere =
        format!("postgres://me:hunter2@localhost/errand?host={}", errand.root.path().display());
    let report = errand.with("DATABASE_URL", &nowhere).cli("doctor").exits(1).stdout;
    assert_has(&report, "PROBLEM  database");
    assert_has(&report, "→ Start Postgres, or correct DATABASE_URL");
    assert!(report.contains("sandbox") && !report.contains("hunter2"), "{report}");
}

#[test]
fn each_fault_is_named_with_its_cure_and_no_provider_is_called() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::blank().calling(&provider);
    let chmod = |path: &str, mode| {
        fs::set_permissions(errand.home.join(path), Permissions::from_mode(mode)).unwrap()
    };
    chmod("", 0o700);
    assert_eq!(faults(&errand, 0), "");
    assert_eq!(errand.count("pg_tables WHERE schemaname IN ('errand', 'public')"), 0);
    errand.skill("note", "{ runner: store, outputs: [notes.jsonl] }");
    errand.run("note");
    let server = errand.start("serve");
    errand.await_count("presences, workers", 2);
    assert_eq!(faults(&errand, 0), "");
    assert_has(errand.cli("doctor").stdout, "1 server, 1 scheduler, 1 worker");
    drop(server);
    errand.sql("UPDATE presences SET alive_until = now(); DELETE FROM workers");
    assert_has(
        faults(&errand.elsewhere().with("ERRAND_KEY", "another"), 1),
        "problem key: the key does not open",
    );

    errand.skill("sync", "{ runner: api, trigger: 'cron(\"0 2 * * *\")', auth: [API_KEY], http: { url: '/${env.API_KEY}' } }");
    errand.skill("convert", "{ runner: subprocess, needs: [pandoc], command: [pandoc] }");
    errand.llm_skill("think", "panelist: anthropic", "Think.");
    errand.skill("broken", "runner: nonesuch");
    errand.write("../portal/manifest.json", r#"{"browser":{"url":"https://portal.example"}}"#);
    errand.queue("note");
    errand.sql("UPDATE queue SET run_at = now() - interval '1 hour'; UPDATE schedules SET next_at = now() - interval '1 hour'");
    errand.sql("SET errand.pruning = on; DELETE FROM audit_seals");
    errand.write("data/notes.jsonl", "edited");
    errand.write("../../.env", "A=b");
    chmod(".env", 0o644);
    chmod("", 0o755);
    let found = faults(&errand, 1);
    for fault in [
        "problem permissions: other users can read",
        "problem roles: skills have schedules, but no scheduler is running → Start `errand serve`",
        "problem roles: no worker is running, with 1 run due",
        "problem connectors: demo is broken",
        "problem credentials: demo has no API_KEY → Run `errand auth set demo API_KEY`",
        "warning credentials: portal has no auth/session.json → Run `errand auth login portal`",
        "warning programs: pandoc is not installed here, for demo/convert",
        "warning models: demo/think has no model",
        "problem audit: the log once reached entry",
        "warning mirror: 1 file behind, missing or edited",
    ] {
        assert_has(&found, fault);
    }
    assert_eq!(provider.count(), 0);

    errand.sql("DELETE FROM _sqlx_migrations WHERE version = 12");
    assert_has(
        faults(&errand, 0),
        "warning migrations: the database is an older Errand's, 1 migration behind",
    );
}
