//! The files are a mirror of the database, and never cost anyone their own work.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use crate::harness::*;

fn notes() -> Errand {
    let errand = Errand::new();
    errand.skill(
        "put",
        "
        runner: store
        inputs: [{ name: id }, { name: file, default: a }, { name: text, default: x }]
        outputs: ['data/notes/*.jsonl']
        records: { key: $.id, append_to: 'data/notes/${.file}.jsonl' }",
    );
    errand
}

fn set_aside(errand: &Errand, folder: &str) -> Vec<String> {
    let paths = fs::read_dir(errand.path(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.to_string_lossy().contains(".set-aside-"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

#[test]
fn new_records_are_appended_in_place_and_other_files_left_alone() {
    let errand = notes();
    let stamp = |file: &str| {
        fs::metadata(errand.path(file))
            .map(|found| (found.ino(), found.modified().unwrap()))
            .unwrap()
    };
    errand.run("put -i id=1");
    errand.run("put -i id=2 -i file=b");
    let (a, b) = (stamp("data/notes/a.jsonl"), stamp("data/notes/b.jsonl"));
    errand.run("put -i id=3");
    errand.run("put -i id=2 -i file=b");
    assert_eq!((stamp("data/notes/a.jsonl").0, stamp("data/notes/b.jsonl")), (a.0, b));
    errand.run("put -i id=1 -i text=changed");
    assert_ne!(stamp("data/notes/a.jsonl").0, a.0);
    assert_eq!(column(&errand.lines("data/notes/a.jsonl"), "text"), json!(["changed", "x"]));
}

#[test]
fn everything_can_be_rebuilt_from_the_database() {
    let errand = notes();
    errand.run("put -i id=1");
    errand.run("put -i id=2");
    let log = fs::read_dir(errand.path("_log")).unwrap().next().unwrap().unwrap().path();
    let files = || {
        [
            errand.read("data/notes/a.jsonl"),
            errand.read("data/_meta.json"),
            fs::read_to_string(&log).unwrap(),
        ]
    };
    let before = files();
    assert_has(&before[2], "demo/put  ·  ✓ succeeded");
    for folder in ["data", "_log"] {
        fs::remove_dir_all(errand.path(folder)).unwrap();
    }
    assert!(errand.json("mirror --rebuild")["written"].as_u64() >= Some(3));
    assert_eq!(files(), before);
    errand.json("mirror --rebuild");
    assert!(set_aside(&errand, "data/notes").is_empty());
}

#[test]
fn a_file_that_a_person_wrote_or_edited_is_set_aside() {
    let errand = notes();
    errand.write("data/notes/a.jsonl", "mine\n");
    errand.run("put -i id=1");
    assert_eq!(set_aside(&errand, "data/notes"), ["mine\n"]);

    let edited = errand.read("data/notes/a.jsonl").replace('x', "y");
    fs::write(errand.path("data/notes/a.jsonl"), &edited).unwrap();
    errand.run("put -i id=2");
    assert!(set_aside(&errand, "data/notes").contains(&edited));
    assert_eq!(column(&errand.lines("data/notes/a.jsonl"), "text"), json!(["x", "x"]));

    // A copy, as a backup tool makes, is not an edit.
    errand.write("data/notes/a.jsonl", errand.read("data/notes/a.jsonl"));
    errand.run("put -i id=3");
    assert_eq!(set_aside(&errand, "data/notes").len(), 2);
}

#[test]
fn a_link_in_the_way_does_not_lead_a_write_out_of_the_folder() {
    let errand = notes();
    let outside = errand.root.path().join("outside");
    fs::create_dir_all(errand.path("data")).and_then(|()| fs::create_dir(&outside)).unwrap();
    std::os::unix::fs::symlink(&outside, errand.path("data/notes")).unwrap();
    errand.run("put -i id=1");
    assert_eq!(
        (fs::read_dir(outside).unwrap().count(), errand.lines("data/notes/a.jsonl").len()),
        (0, 1)
    );
}

#[test]
fn case_5_records_arrive_although_their_first_write_failed() {
    let provider = Provider::new(|request| match request.param("cursor") {
        None => json!({ "items": [1, 2], "next": "b" }),
        Some(_) => json!({ "items": [], "next": "b" }),
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", "{ runner: api, outputs: [rows.jsonl], http: { url: '/?cursor=${cursor}', response: { each: '$.items[*]', cursor: $.next } } }");
    // As when `data` lives on a disk that is not mounted.
    std::os::unix::fs::symlink("/nonexistent/disk", errand.path("data")).unwrap();
    assert_has(errand.cli("run demo/sync").exits(1).stderr, "data is safe in the database");
    fs::remove_file(errand.path("data")).unwrap();
    errand.run("sync");
    assert_eq!(errand.read("data/rows.jsonl"), "1\n2\n");
}

#[test]
fn case_6_an_append_that_a_crash_cut_short_is_repaired() {
    let errand = notes();
    errand.run("put -i id=1");
    let worker = errand.start("worker");
    errand.await_state(&errand.queue("put -i id=2"), "succeeded");
    drop(worker);
    // What a mirror leaves when it is killed halfway through the line.
    errand.sql(r#"UPDATE files SET mirrored = replace(mirrored, '"intent":null', '"intent":"Append"') WHERE path LIKE '%a.jsonl'"#);
    fs::OpenOptions::new()
        .append(true)
        .open(errand.path("data/notes/a.jsonl"))
        .unwrap()
        .write_all(br#"{"id":"2","fi"#)
        .unwrap();
    errand.json("mirror");
    assert_eq!(column(&errand.lines("data/notes/a.jsonl"), "id"), json!(["1", "2"]));
    assert!(set_aside(&errand, "data/notes").is_empty());
}

#[test]
fn only_the_home_that_owns_a_connector_publishes_and_mirrors_it() {
    let errand = notes();
    errand.run("put -i id=1");
    let other = errand.elsewhere();
    other.skill("put", "{ runner: store, inputs: [{ name: id }], outputs: [other.jsonl] }");
    assert_has(other.cli("run demo/put -i id=2").exits(0).stderr, "errand adopt demo");
    assert!(!other.path("data").exists());
    other.cli("adopt demo").exits(0);
    assert_eq!(other.lines("data/notes/a.jsonl").len(), 2);
}

#[test]
fn a_large_first_sync_is_mirrored_without_a_sort_on_disk() {
    let record = |id: usize| json!({ "id": id, "text": format!("{id:0600}") });
    let provider = Provider::replaying([(0..30_000).map(record).collect()]);
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", "{ runner: api, outputs: [rows.jsonl], http: { url: /, response: { each: '$[*]', key: $.id } } }");
    errand.run("sync");
    assert_eq!(errand.lines("data/rows.jsonl").len(), 30_000);
    // A session's statistics are in once it has ended.
    errand.await_count(
        "pg_stat_activity WHERE datname = current_database() AND application_name ^@ 'errand '",
        0,
    );
    assert_eq!(
        errand.count("pg_stat_database WHERE datname = current_database() AND temp_files > 0"),
        0
    );
}

#[test]
fn a_large_file_waits_between_rewrites_while_a_small_one_and_a_run_do_not() {
    let errand = notes();
    errand.run("put -i id=1");
    errand.run("put -i id=2 -i file=b");
    errand.sql(
        "INSERT INTO records (position, as_of, collection, file, body)
        SELECT position + n, as_of, collection, file, to_json(repeat('x', 1000000))
        FROM records, generate_series(1, 60) n WHERE key = '1'",
    );
    let _daemon = errand.start("serve");
    let has = |file: &str, text: &str| {
        let file = fs::File::open(errand.path(&format!("data/notes/{file}.jsonl"))).unwrap();
        std::io::read_to_string(std::io::Read::take(file, 100)).unwrap().contains(text)
    };
    errand.queue("put -i id=1 -i text=first");
    wait_until("the large file is rewritten", || has("a", "first"));
    errand.await_state(&errand.queue("put -i id=1 -i text=second"), "succeeded");
    for text in ["third", "fourth"] {
        errand.queue(&format!("put -i id=2 -i file=b -i text={text}"));
        wait_until("the small file is rewritten", || has("b", text));
    }
    assert!(has("a", "first"));
    errand.run("put -i id=3 -i file=b");
    assert!(has("a", "second"));
}
