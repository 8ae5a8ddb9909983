//! A backup brings an installation back whole, and a restore harms nothing.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use tar::EntryType;

use crate::harness::*;

const SYNC: &str = "
    runner: api
    auth: [API_KEY]
    outputs: [rows.jsonl]
    http:
      url: /feed
      headers: { X-Key: '${env.API_KEY}' }
      query: { after: '${meta:cursors/feed}' }
      response: { each: '$.rows[*]', key: $.id, cursor: $.next, more: $.more }";

type Entries = Vec<(String, EntryType, Vec<u8>)>;

fn back_up(errand: &Errand) -> PathBuf {
    let said = errand.cli("backup saved.tar.gz").exits(0).stderr;
    assert!(!said.contains("are not Errand's"), "add these to HOME_ENTRIES or MADE_ANEW: {said}");
    errand.root.path().join("saved.tar.gz")
}

fn restore(errand: &Errand, archive: &Path) -> Finished {
    errand.cli(&format!("restore {}", archive.display()))
}

fn log_in(server: &Daemon) {
    assert_eq!(server.post("/api/session", &[("authorization", "Bearer operator")], "").0, 200);
}

fn unpack(archive: &Path) -> Entries {
    let mut tar = tar::Archive::new(GzDecoder::new(fs::File::open(archive).unwrap()));
    let entries = tar.entries().unwrap().map(Result::unwrap).map(|mut entry| {
        let mut content = Vec::new();
        entry.read_to_end(&mut content).unwrap();
        (entry.path().unwrap().display().to_string(), entry.header().entry_type(), content)
    });
    entries.collect()
}

/// Names go in unchecked. The content of a link is its target.
fn pack(entries: &Entries) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, kind, content) in entries {
        let (mut header, mut content) = (tar::Header::new_gnu(), &content[..]);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_link_name_literal(std::mem::take(&mut content)).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_mode(0o600);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_restored_backup_resumes_its_syncs_and_repeats_no_write() {
    const AWKWARD: &str = "tab\t, line\n\\.\n, \\N and 😀";
    let gate = Gate::default();
    let own = gate.clone();
    let provider = Provider::new(move |request| {
        if request.path() != "/feed" {
            own.pass();
        }
        let next = request.number("after") + 1;
        // Enough for the table to need several parts.
        let rows = [json!({ "id": next, "text": AWKWARD.repeat(100_000) })];
        json!({ "rows": rows, "next": next, "more": false })
    });
    let old = Errand::private();
    old.manifest(
        json!({ "autonomy": "act", "domains": "money", "http": { "base_url": provider.url } }),
    );
    old.skill("sync", SYNC);
    old.skill("look", "{ runner: api, http: { url: /look } }");
    old.skill("send", "{ runner: api, op: act, trigger: 'cron(\"0 0 29 2 *\")', budget: { concurrency: 1 }, http: { url: /send, body: {} } }");
    old.write("../../agents/helper/agent.yml", "tools: [demo/look]");
    let server = old.start("serve");
    old.cli_with_input("auth set demo API_KEY", "only-in-the-database").exits(0);
    (0..3).for_each(|_| drop(old.run("sync")));
    old.write("data/my notes.md", "mine");
    symlink("../manifest.json", old.path("data/link")).unwrap();
    // One write is being sent, one waits behind it, and a read is under way.
    let [sent, queued, read] = ["send", "send", "look"].map(|skill| old.queue(skill));
    provider.await_count(5);
    old.sql("UPDATE schedules SET fired_through = now() - interval '5 years'");
    log_in(&server);
    let archive = back_up(&old);
    gate.open();
    old.await_state(&queued, "succeeded");
    drop(server);

    assert_eq!(archive.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let names: Vec<String> = unpack(&archive).into_iter().map(|(name, ..)| name).collect();
    assert!(
        !names.iter().any(|name| name.ends_with(".jsonl") || name.contains("postgres")),
        "{names:?}"
    );
    assert!(names.iter().filter(|name| name.starts_with("database/records/")).count() > 1);
    assert_has(old.cli("backup saved.tar.gz").exits(2).stderr, "exists");

    // From the private Postgres to one of the operator's, whose empty dashboard they have seen.
    let new = Errand::blank().with("ERRAND_KEY", "");
    let server = new.start("serve");
    log_in(&server);
    new.await_count("audit_seals", 1);
    assert_has(restore(&new, &archive).exits(2).stderr, "stop it first");
    drop(server);
    new.await_count(
        "pg_stat_activity WHERE datname = current_database() AND application_name ^@ 'errand '",
        0,
    );
    let restored = restore(&new, &archive).exits(0);
    assert_has(restored.stdout, "Restored 3 records, 6 runs");
    assert_eq!(new.read("data/rows.jsonl"), old.read("data/rows.jsonl"));
    assert_eq!(
        (new.read("data/my notes.md"), new.read("data/link")),
        ("mine".into(), old.read("manifest.json"))
    );
    assert_eq!(new.read("../../agents/helper/agent.yml"), "tools: [demo/look]");
    assert_eq!(new.cli("audit verify").exits(0).stderr, "", "it has the chain's head");
    assert_eq!(new.count("operator_sessions"), 0);

    let _server = new.start("serve");
    new.await_state(&read, "succeeded");
    assert_eq!(new.run("sync")["id"], "7");
    let resumed = provider.requests().pop().unwrap();
    assert_eq!(
        (resumed.target.as_str(), resumed.header("x-key")),
        ("/feed?after=3", "only-in-the-database")
    );
    assert_eq!(column(&new.lines("data/rows.jsonl"), "id"), json!([1, 2, 3, 4]));
    new.await_count("schedules WHERE next_at > now()", 1);
    assert_eq!(
        new.sql("SELECT id FROM runs WHERE state <> 'succeeded' ORDER BY id"),
        [sent, queued]
    );
    assert_eq!(new.count("runs WHERE state = 'uncertain'"), 2);
    assert_eq!(provider.targets().iter().filter(|target| *target == "/send").count(), 2);
    new.cli("audit verify").exits(0);
    assert_has(new.try_sql("DELETE FROM audit").unwrap_err(), "append-only");

    assert_has(restore(&new, &archive).exits(2).stderr, "nothing is overwritten");
    assert_has(restore(&new.elsewhere(), &archive).exits(2).stderr, "the database has data");
}

#[test]
fn a_damaged_or_hostile_archive_changes_nothing() {
    let old = Errand::blank();
    old.skill("note", "{ runner: store, outputs: [notes.jsonl] }");
    old.run("note");
    old.skill("take", "{ runner: import, outputs: [rows.jsonl] }");
    fs::write(old.root.path().join("rent.csv"), "amt\n5\n").unwrap();
    old.run("take --input file=rent.csv");
    old.write("../../.env", "DATABASE_URL=postgres:///in-use\nOTHER=kept\n");
    old.sql("CREATE TABLE \"My Table\" AS SELECT 1");
    let archive = back_up(&old);
    let (bytes, sound) = (fs::read(&archive).unwrap(), unpack(&archive));
    let new = Errand::blank();
    let outside = new.root.path().join("outside").display().to_string();

    let with = |name: &str, kind, content: &str| {
        let mut entries = sound.clone();
        entries.insert(1, (name.into(), kind, content.into()));
        pack(&entries)
    };
    let edited = |name: &str, from: &str, to: &str| {
        let mut entries = sound.clone();
        let entry = entries.iter_mut().find(|entry| entry.0.starts_with(name)).unwrap();
        entry.2 = String::from_utf8_lossy(&entry.2).replace(from, to).into();
        pack(&entries)
    };
    let mut without_records = sound.clone();
    without_records.retain(|(name, ..)| !name.starts_with("database/records/"));
    let mut bad_checksum = bytes.clone();
    bad_checksum[bytes.len() - 6] ^= 1;
    for (archive, refusal) in [
        (b"not a backup".to_vec(), "not a backup that"),
        (bytes[..bytes.len() / 2].to_vec(), "damaged"),
        (bad_checksum, "damaged"),
        (pack(&without_records), "records should have 2 rows"),
        (edited("errand-backup.json", "\"format\":1", "\"format\":2"), "a newer Errand"),
        (edited("database.json", "[1,2,", "[1,2,9999,"), "a newer Errand"),
        (
            edited("database.json", "\"body\"", "\"body) FROM PROGRAM 'true' --\""),
            "not as Errand makes it",
        ),
        (edited("database/files/", "data/notes.jsonl", "../../../outside"), "unsafe path"),
        (edited("database/drops/", "rent.csv", "../../../outside"), "unsafe path"),
        (edited("database/outcomes/", "succeeded", "unheard-of"), "cannot load outcomes"),
        (with("home/connectors/../../../outside", EntryType::Regular, "x"), "unsafe path"),
        (with("home/postgres/data/postgresql.conf", EntryType::Regular, "x"), "unsafe path"),
        (with(&outside, EntryType::Regular, "x"), "damaged"),
        (with("home/connectors/demo/data", EntryType::Symlink, &outside), "unsafe path"),
        (with("home/connectors/demo/file", EntryType::Link, &outside), "unsafe path"),
        (with("././@LongLink", EntryType::GNULongName, &"x".repeat(5 << 20)), "too long"),
    ] {
        fs::write(new.root.path().join("bad"), archive).unwrap();
        let refused = new.cli("restore bad");
        assert_ne!(refused.code, 0, "{refusal}");
        assert_has(refused.stderr, refusal);
        assert_eq!(new.count("pg_tables WHERE schemaname IN ('errand', 'public')"), 0, "{refusal}");
        assert_eq!(fs::read_dir(&new.home).unwrap().count(), 0, "{refusal}");
        assert!(!Path::new(&outside).exists());
    }
    let keyless = new.elsewhere().with("ERRAND_KEY", "");
    assert_has(restore(&keyless, &archive).exits(2).stderr, "set ERRAND_KEY");

    let piped = old.command("backup -").stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut piped = piped.unwrap();
    let restored = new.command("restore -").stdin(piped.stdout.take().unwrap()).output().unwrap();
    assert!(piped.wait().unwrap().success());
    assert_has(Finished::from(restored).exits(0).stderr, "\"My Table\" is not Errand's");
    assert_eq!(new.read("../../.env"), "# DATABASE_URL=postgres:///in-use\nOTHER=kept\n");
    assert_eq!(new.read("data/notes.jsonl"), old.read("data/notes.jsonl"));
    assert_eq!(new.read("inbox/imported/rent.csv"), "amt\n5\n");
}
