//! A home is private, stays with its database, and outlives the loss of its key.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::*;

const NOTE: &str = "{ runner: store, outputs: [notes.jsonl] }";

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o7777
}

fn copy_of(errand: &Errand) -> Errand {
    let copy = errand.elsewhere();
    let mut cp = std::process::Command::new("cp");
    assert!(cp.arg("-a").args([&errand.home, &copy.home]).status().unwrap().success());
    copy
}

#[test]
fn a_home_that_was_made_by_hand_is_closed_to_other_users() {
    let errand = Errand::new();
    errand.skill("note", NOTE);
    for (before, after) in [(0o755, 0o700), (0o750, 0o750)] {
        fs::set_permissions(&errand.home, Permissions::from_mode(before)).unwrap();
        errand.run("note");
        assert_eq!(mode(&errand.home), after);
    }
    // In a folder that serves others too, only Errand's own parts are closed.
    fs::create_dir(errand.home.join("www")).unwrap();
    errand.write("../../.env", "A=b");
    for path in ["", "www", "connectors", ".env"] {
        fs::set_permissions(errand.home.join(path), Permissions::from_mode(0o755)).unwrap();
    }
    errand.run("note");
    let modes =
        ["", "www", "connectors", "domains", ".env"].map(|path| mode(errand.home.join(path)));
    assert_eq!(modes, [0o755, 0o755, 0o700, 0o700, 0o700]);
}

#[test]
fn a_copy_of_a_home_is_refused_until_it_takes_the_originals_place() {
    let original = Errand::new();
    original.skill("note", NOTE);
    original.run("note");
    let copy = copy_of(&original);
    fs::remove_dir_all(copy.path("")).unwrap();
    for command in ["connectors", "scheduler", "mirror"] {
        let refusal = copy.cli(command).exits(1).stderr;
        assert_has(&refusal, original.home.to_str().unwrap());
        assert_has(&refusal, "errand adopt");
    }
    assert_eq!(original.count("connectors WHERE active"), 1);
    drop(copy.start("worker"));

    let (heir, mut scheduler) = (copy_of(&original), original.start("scheduler"));
    original.await_count("presences", 1);
    assert_has(heir.cli("adopt").exits(1).stderr, "stop it first");
    scheduler.signal(Signal::TERM);
    scheduler.exit_code();
    heir.cli("adopt").exits(0);
    heir.run("note");
    assert_eq!(heir.lines("data/notes.jsonl").len(), 2);
    assert_has(original.cli("connectors").exits(1).stderr, "is a copy of");

    // With an id of its own, it is just another home.
    fs::remove_file(copy.home.join("state/id")).unwrap();
    assert_eq!(copy.json("connectors")[0]["connector"], "demo");
}

#[test]
fn a_home_that_moved_goes_on_and_one_copied_from_another_host_does_not() {
    let mut errand = Errand::new();
    errand.skill("note", NOTE);
    errand.run("note");
    let moved = errand.root.path().join("moved");
    fs::rename(&errand.home, &moved).unwrap();
    errand.home = moved;
    errand.run("note");

    let copy = copy_of(&errand);
    errand.sql("UPDATE homes SET host = 'another-host'");
    assert_has(copy.cli("connectors").exits(1).stderr, "a copy of another-host:");
    errand.run("note");
    assert_eq!(errand.lines("data/notes.jsonl").len(), 3);
}

#[test]
fn a_home_whose_database_is_gone_stops_and_says_so() {
    let errand = Errand::private();
    errand.skill("note", NOTE);
    errand.run("note");
    let (postgres, aside) = (errand.home.join("postgres"), errand.root.path().join("aside"));
    fs::rename(&postgres, &aside).unwrap();
    for command in ["run demo/note", "serve", "records demo", "backup saved"] {
        assert_has(errand.cli(command).exits(1).stderr, "postgres/ is empty or gone");
    }
    assert_has(errand.cli("doctor").exits(1).stdout, "postgres/ is empty or gone");
    assert!(!postgres.exists(), "nothing is in the way of putting it back");
    fs::rename(&aside, &postgres).unwrap();
    assert_eq!(errand.json("records demo"), json!([{}]));

    let (empty, used) = (Errand::blank(), Errand::new());
    used.json("runs");
    let errand = errand.with("DATABASE_URL", used.variable("DATABASE_URL"));
    assert_has(errand.cli("runs").exits(1).stderr, "is another installation's");
    let errand = errand.with("DATABASE_URL", empty.variable("DATABASE_URL"));
    assert_has(errand.cli("runs").exits(1).stderr, "is empty or gone");
    // A released home has no note of its database.
    fs::remove_file(errand.home.join("state/database")).unwrap();
    assert_has(errand.cli("runs").exits(1).stderr, "is empty or gone");

    fs::remove_dir_all(errand.home.join("state")).unwrap();
    assert_eq!(errand.json("runs"), json!([]));
}

#[test]
fn without_the_key_everything_but_the_credentials_is_recovered() {
    let provider = Provider::new(|request| match request.number("page") {
        1 => Reply::from(json!([{ "id": request.header("x-key").len() }])),
        _ if request.number == 1 => Reply::empty(429).header("retry-after", 3600),
        _ => json!([]).into(),
    });
    let errand = Errand::new().with("ERRAND_KEY", "").calling(&provider);
    errand.skill("note", NOTE);
    errand.skill(
        "sync",
        "
        runner: api
        auth: [API_KEY, FROM_FILE]
        outputs: [rows.jsonl]
        http:
          url: /
          headers: { X-Key: '${env.API_KEY}' }
          paginate: { page: page }
          response: { each: '$[*]' }",
    );
    errand.write("../../.env", "FROM_FILE=kept");
    errand.cli_with_input("auth set demo API_KEY", "lost").exits(0);
    errand.run("note");
    let (parked, worker) = (errand.queue("sync"), errand.start("worker"));
    errand.await_count("runs WHERE state = 'queued' AND progress IS NOT NULL", 1);
    assert_has(errand.cli("key reset --yes").exits(2).stderr, "the key is not lost");

    fs::remove_file(errand.home.join("key")).unwrap();
    assert_has(errand.cli("run demo/note").exits(1).stderr, "errand key reset");
    assert_eq!(errand.json("records demo"), json!([{}]));
    errand.cli("query demo").exits(0);
    assert_has(errand.cli("backup saved").exits(0).stderr, "--reset-key");
    errand.cli("key reset").exits(2);
    assert_has(errand.cli("key reset --yes").exits(2).stderr, "some process has the key");
    drop(worker);
    let others =
        "pg_stat_activity WHERE datname = current_database() AND application_name ^@ 'errand '";
    errand.await_count(others, 0);
    assert_has(errand.cli("key reset --yes").exits(0).stderr, "demo API_KEY");
    assert_eq!(errand.sql("SELECT name FROM credentials"), ["FROM_FILE"]);
    errand.cli_with_input("auth set demo API_KEY", "another").exits(0);
    errand.make_due();
    let _worker = errand.start("worker");
    errand.await_state(&parked, "succeeded");
    assert_eq!(errand.json("records demo/sync"), json!([{ "id": 7 }]));
    errand.run("note");
    errand.cli("audit verify").exits(0);
    assert_eq!(errand.count("audit WHERE event = 'key-reset'"), 1);

    let new = Errand::blank().with("ERRAND_KEY", "");
    let restore = format!("restore {}", errand.root.path().join("saved").display());
    assert_has(new.cli(&restore).exits(2).stderr, "--reset-key");
    new.cli(&format!("{restore} --reset-key")).exits(0);
    assert_eq!(new.read("data/notes.jsonl"), "{}\n");
    new.cli("audit verify").exits(0);
}
