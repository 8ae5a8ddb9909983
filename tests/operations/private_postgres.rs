//! With no `DATABASE_URL`, a home runs its own Postgres.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, kill_process};

use crate::harness::*;

const NOTE: &str = "{ runner: store, outputs: [notes.jsonl] }";

fn postmaster(errand: &Errand) -> Option<u32> {
    fs::read_to_string(errand.home.join("postgres/data/postmaster.pid"))
        .ok()?
        .lines()
        .next()?
        .parse()
        .ok()
}

fn kill(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[test]
fn commands_that_start_at_once_share_one_cluster_under_a_long_path_and_leave_none() {
    let mut errand = Errand::private();
    errand.home = errand.home.join("a long name, with spaces ".repeat(6));
    errand.skill("note", NOTE);
    let mut commands: Vec<Daemon> = (0..4).map(|_| errand.spawn("run demo/note")).collect();
    commands.iter_mut().for_each(|command| assert_eq!(command.exit_code(), Some(0)));
    assert_eq!(errand.lines("data/notes.jsonl").len(), 4);
    wait_until("Postgres to stop", || postmaster(&errand).is_none());
    assert_eq!(fs::metadata(errand.home.join("key")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn it_is_durable_private_and_stops_when_its_last_user_is_killed() {
    let errand = Errand::private();
    let worker = errand.start("worker");
    assert_eq!(errand.sql("SELECT current_setting(name) FROM unnest(ARRAY['fsync', 'synchronous_commit', 'listen_addresses']) name"), ["on", "on", ""]);
    let pid = postmaster(&errand).unwrap();
    errand.json("runs");
    assert_eq!(
        postmaster(&errand),
        Some(pid),
        "a command that leaves does not stop it under the worker"
    );
    drop(worker);
    wait_until("Postgres to stop", || !is_alive(pid));
}

#[test]
fn a_worker_rides_out_a_restart_and_a_crash_of_postgres_in_mid_sync() {
    let gates = [Gate::default(), Gate::default()];
    let held = gates.clone();
    let provider = Provider::new(move |request| {
        let page = request.number("page");
        held.get(page.wrapping_sub(2)).inspect(|gate| gate.pass());
        // Each page fills a batch, so that there is staged work for the crash to lose.
        json!(if page <= 3 { (page * 2000..page * 2000 + 2000).collect() } else { Vec::new() })
    });
    let errand = Errand::private().calling(&provider);
    errand.skill("sync", "{ runner: api, outputs: [rows.jsonl], http: { url: /, paginate: { page: page }, response: { each: '$[*]' } } }");
    let mut serve = errand.start("serve");
    let id = errand.queue("sync");
    for (page, (gate, signal)) in gates.iter().zip([Signal::INT, Signal::KILL]).enumerate() {
        provider.await_count(page + 2);
        let pid = postmaster(&errand).unwrap();
        kill(pid, signal);
        wait_until("Postgres to go", || !is_alive(pid));
        gate.open();
    }
    errand.await_state(&id, "succeeded");
    serve.signal(Signal::TERM);
    assert_eq!(serve.exit_code(), Some(0));
    assert_eq!(json!(errand.lines("data/rows.jsonl")), json!((2000..8000).collect::<Vec<_>>()));
}

#[test]
fn it_works_for_an_ordinary_user() {
    const NOBODY: u32 = 65534;
    let errand = Errand::private();
    let program = errand.root.path().join("errand");
    fs::hard_link(env!("CARGO_BIN_EXE_errand"), &program)
        .or_else(|_| fs::copy(env!("CARGO_BIN_EXE_errand"), &program).map(drop))
        .unwrap();
    let mut command = errand.command_of(&program, "runs --json");
    // The other tests are the ones that run as root, when the suite does.
    if rustix::process::getuid().is_root() {
        std::os::unix::fs::chown(errand.root.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = wait_for("the copy to be runnable", || command.output().ok());
    assert_eq!(Finished::from(output).exits(0).json(), json!([]));
}

#[test]
fn a_cluster_of_another_major_version_is_refused_with_the_way_forward() {
    let errand = Errand::private();
    errand.json("runs");
    fs::write(errand.home.join("postgres/data/PG_VERSION"), "99\n").unwrap();
    let error = errand.cli("runs").exits(1).stderr;
    assert_has(&error, "Postgres 99");
    assert_has(&error, "pg_dump");
}

#[test]
fn case_116_a_library_that_postgres_lacks_is_named() {
    let binaries = tempfile::tempdir_in("/tmp").unwrap();
    // For root, another user runs them.
    let open = || fs::Permissions::from_mode(0o755);
    fs::set_permissions(binaries.path(), open()).unwrap();
    for name in ["postgres", "initdb"] {
        let program = binaries.path().join(name);
        fs::write(&program, "#!/bin/sh\necho 'libxml2.so.2: cannot open' >&2; exit 127").unwrap();
        fs::set_permissions(program, open()).unwrap();
    }
    let errand = Errand::private().with("ERRAND_POSTGRES_BIN", binaries.path().to_str().unwrap());
    assert_has(errand.cli("runs").exits(1).stderr, "libxml2.so.2: cannot open");
}
