//! What the change log holds, and for how long.

use std::sync::{Arc, Mutex};

use crate::harness::*;

/// Serves `rows` in pages of `size` at `?after=N`, and fails on reaching a null.
fn source(size: usize) -> (Provider, impl Fn(Value)) {
    let rows = Arc::new(Mutex::new(Vec::<Value>::new()));
    let served = rows.clone();
    let provider = Provider::new(move |request| -> Reply {
        let (rows, after) = (served.lock().unwrap(), request.param("after"));
        let after: usize = after.and_then(|after| after.parse().ok()).unwrap_or(0);
        let page = Vec::from_iter(rows.iter().skip(after).take(size));
        let next = after + page.len();
        if page.iter().any(|row| row.is_null()) {
            return Reply::empty(400);
        }
        json!({ "rows": page, "next": next.to_string(), "more": next < rows.len() }).into()
    });
    (provider, move |new| *rows.lock().unwrap() = serde_json::from_value(new).unwrap())
}

fn syncing(errand: &Errand, id: &str, kind: &str, url: &str, response: &str) {
    errand.skill(
        id,
        &format!(
            "
            runner: api
            outputs: [{{ path: {id}.jsonl, kind: {kind} }}]
            http:
              url: '{url}'
              response: {{ each: '$.rows[*]', {response} }}"
        ),
    );
}

fn rows(ids: impl IntoIterator<Item = u32>) -> Value {
    ids.into_iter().map(|id| json!({ "id": id })).collect()
}

/// A run's changes, each as its kind, the record's id, and `backfill` if it is that.
fn logged(errand: &Errand, run: &Value) -> Vec<String> {
    errand.sql(&format!(
        "SELECT concat_ws(' ', kind, coalesce(record, previous)::json->>'id',
            CASE WHEN is_backfill THEN 'backfill' END)
        FROM feeds f, changes_read(f.id, 0, 10000, 1 << 30, true) WHERE run = {}",
        run["id"].as_str().unwrap()
    ))
}

fn counts(run: &Value) -> Value {
    json!([run["added"], run["updated"], run["removed"]])
}

/// A reader's copy of a dataset.
#[derive(Default)]
struct Replica {
    records: std::collections::BTreeMap<String, String>,
    after: String,
}

impl Replica {
    /// Reads on, and must then hold what the dataset's file does.
    #[track_caller]
    fn catch_up(&mut self, errand: &Errand, dataset: &str) {
        let read = errand.cli(&format!("changes demo/{dataset}{}", self.after)).exits(0);
        for line in read.stdout.lines() {
            let change: Value = serde_json::from_str(line).unwrap();
            let key = change["key"].as_str().unwrap().to_owned();
            let was_there = match change.get("record") {
                Some(record) => self.records.insert(key, record.to_string()),
                None => self.records.remove(&key),
            };
            assert_eq!(was_there.is_none(), change["change"] == "added", "{change}");
            self.after = format!(" --after {}", change["cursor"].as_str().unwrap());
        }
        let file = errand.read(&format!("data/{dataset}.jsonl"));
        let mut stored = Vec::from_iter(file.lines());
        let mut copied = Vec::from_iter(self.records.values().map(String::as_str));
        stored.sort();
        copied.sort();
        assert_eq!(copied, stored);
    }
}

#[test]
fn a_listing_logs_only_its_differences_with_keys_or_without() {
    let (provider, serve) = source(1000);
    let errand = Errand::new().calling(&provider);
    for (id, kind, response) in [
        ("keyed", "replace", "key: $.id"),
        ("keyless", "replace", ""),
        ("listed", "append", "snapshot: true"),
    ] {
        syncing(&errand, id, kind, "/", response);
        let mut replica = Replica::default();
        let mut list = |listing: Value| {
            serve(listing.clone());
            let run = errand.run(id);
            assert_eq!(Value::from(errand.lines(&format!("data/{id}.jsonl"))), listing, "{id}");
            replica.catch_up(&errand, id);
            run
        };
        assert_eq!(logged(&errand, &list(rows(1..3))), ["added 1 backfill", "added 2 backfill"]);
        let row_versions = || errand.sql("SELECT xmin::text FROM records ORDER BY position");
        let before = row_versions();
        assert_eq!((counts(&list(rows(1..3))), row_versions()), (json!([0, 0, 0]), before));
        assert_eq!(logged(&errand, &list(rows([3, 2]))), ["removed 1", "added 3"]);
        assert_eq!(logged(&errand, &list(rows([2, 3]))), [""; 0]);
        let edited = list(json!([{ "id": 2, "text": "new" }, { "id": 3 }]));
        let expected = if id == "keyed" { vec!["updated 2"] } else { vec!["removed 2", "added 2"] };
        assert_eq!(logged(&errand, &edited), expected);

        list(rows(0..120));
        serve(rows([500, 7]));
        let held = errand.run(id);
        errand.json(&format!("removals confirm {}", held["id"].as_str().unwrap()));
        let changes = logged(&errand, &held);
        assert_eq!((changes.len(), changes.contains(&"removed 7".into())), (120, false), "{id}");
        replica.catch_up(&errand, id);
    }
}

#[test]
fn backfill_lasts_from_no_cursor_until_a_run_succeeds() {
    let (provider, serve) = source(1);
    let errand = Errand::new().calling(&provider);
    let paging = "key: $.id, cursor: $.next, more: $.more, checkpoint: page";
    syncing(&errand, "feed", "append", "/?after=${cursor}", paging);
    let run = |id: &str, listing: Value| {
        serve(listing);
        logged(&errand, &errand.cli(&format!("run demo/{id} --json")).json())
    };
    assert_eq!(run("feed", json!([{ "id": 1 }, null])), ["added 1 backfill"]);
    assert_eq!(run("feed", json!([{ "id": 1 }, { "id": 2 }, null])), ["added 2 backfill"]);
    assert_eq!(run("feed", rows(1..3)), [""; 0]);
    assert_eq!(run("feed", rows(1..4)), ["added 3"]);
    errand.cli("cursors demo --reset feed").exits(0);
    assert_eq!(run("feed", rows([4, 2, 5])), ["added 4 backfill", "added 5 backfill"]);
    assert_eq!(run("feed", rows([4, 2, 5, 6])), ["added 6"]);

    // A first sync that finds nothing is still the first.
    syncing(&errand, "poll", "append", "/", "key: $.id");
    assert_eq!(run("poll", rows([])), [""; 0]);
    assert_eq!(run("poll", rows([1])), ["added 1"]);

    let note = "runner: store\ninputs: [{ name: id }]\noutputs: [notes.jsonl]";
    errand.skill("note", note);
    assert_eq!(logged(&errand, &errand.run("note -i id=1")), ["added 1"]);
}

#[test]
fn a_large_first_sync_shows_nothing_until_it_commits_and_leaves_nothing_if_it_fails() {
    let (provider, serve) = source(2000);
    let errand = Errand::new().calling(&provider);
    let paging = "key: $.id, cursor: $.next, more: $.more";
    syncing(&errand, "big", "append", "/?after=${cursor}", paging);
    let mut listing = rows(0..4000).as_array().unwrap().clone();
    serve([listing.clone(), vec![Value::Null]].concat().into());
    errand.fails("big");
    assert_eq!(errand.count("records"), 4000, "they were written early");
    assert_eq!(errand.cli("records demo").stdout, "");
    assert_eq!(errand.count("feeds"), 0);
    errand.sql("DELETE FROM saved_progress; DELETE FROM staged_batches");
    assert_eq!(errand.count("records"), 0);

    // A key that comes again ends the early writing.
    listing.extend([json!({ "id": 0, "text": "again" }), json!({ "id": 4000 })]);
    serve(listing.into());
    assert_eq!(counts(&errand.run("big")), json!([4001, 1, 0]));
    assert_eq!(errand.lines("data/big.jsonl")[0]["text"], "again");
    assert_eq!(errand.count("old_records"), 1);
    Replica::default().catch_up(&errand, "big");
}

#[test]
fn a_first_sync_gives_way_to_what_was_committed_while_it_ran() {
    let gate = Gate::default();
    let held = gate.clone();
    let provider = Provider::new(move |request| {
        if request.number == 0 {
            return json!({ "rows": rows(0..2000), "next": "1", "more": true });
        }
        held.pass();
        json!({ "rows": rows([2000]), "next": "2", "more": false })
    });
    let errand = Errand::new().calling(&provider);
    let paging = "key: $.id, cursor: $.next, more: $.more";
    syncing(&errand, "big", "append", "/?after=${cursor}", paging);
    errand.skill(
        "note",
        "
        runner: store
        inputs: [{ name: id }]
        outputs: [big.jsonl]
        records: { key: $.id, dataset: big }",
    );
    let mut sync = errand.spawn("run demo/big");
    errand.await_count("records", 2000);
    errand.run("note -i id=5");
    let mut replica = Replica::default();
    replica.catch_up(&errand, "big");
    gate.open();
    assert_eq!(sync.exit_code(), Some(0));
    replica.catch_up(&errand, "big");
    assert_eq!((replica.records.len(), errand.count("records")), (2001, 2001));
}

#[test]
fn a_slow_commit_is_not_missed_and_the_log_is_pruned_by_age() {
    let errand = Errand::new();
    errand.skill(
        "put",
        "
        runner: store
        inputs: [{ name: id }, { name: text, default: x }]
        outputs: [put.jsonl]
        records: { key: $.id }",
    );
    errand.cli("add demo@work").exits(0);
    errand.sql(
        "CREATE TABLE public.stall AS SELECT 1;
        CREATE FUNCTION public.stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE EXISTS (TABLE public.stall) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NULL;
        END $$;
        CREATE TRIGGER stall AFTER INSERT ON change_batches FOR EACH ROW
        WHEN (NEW.keys = '{slow}') EXECUTE FUNCTION public.stall()",
    );
    let read = |after: &str| -> Vec<Value> {
        let lines = errand.cli(&format!("changes demo/put {after}")).exits(0).stdout;
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let after = |change: &Value| format!("--after {}", change["cursor"].as_str().unwrap());
    let mut slow = errand.spawn("run demo@work/put -i id=slow");
    errand.await_count(
        "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
        1,
    );
    errand.run("put -i id=quick");
    let first = read("");
    assert_eq!(column(&first, "key"), json!(["quick"]));
    errand.sql("DELETE FROM public.stall");
    assert_eq!(slow.exit_code(), Some(0));
    errand.run("put -i id=quick -i text=y");
    errand.run("put -i id=quick -i text=z");
    let later = read(&after(&first[0]));
    assert_eq!(column(&later, "instance"), json!(["work", "", ""]));
    assert_eq!(later[1]["record"]["text"], "y");

    errand.sql(
        "UPDATE change_batches SET logged_at = now() - '8d'::interval WHERE last_position < 4",
    );
    let _scheduler = errand.start("scheduler");
    errand.await_count("feeds WHERE pruned_through = 3", 1);
    assert_eq!((errand.count("change_batches"), errand.count("old_records")), (1, 1));
    assert_has(errand.cli(&format!("changes demo/put {}", after(&later[0]))).stderr, "too old");
    assert_eq!(read(&after(&later[1]))[0]["record"]["text"], "z");
    errand.cli("remove demo@work --purge").exits(0);
    assert_has(errand.cli(&format!("changes demo/put {}", after(&later[2]))).stderr, "a purge");
    assert_eq!(column(&read(""), "key"), json!(["quick"]));
}

#[test]
fn runs_that_commit_together_keep_their_own_counts_and_changes() {
    let errand = Errand::new();
    errand.skill(
        "put",
        "
        runner: store
        inputs: [{ name: id }, { name: n }]
        outputs: [put.jsonl]
        records: { key: $.id, version: $.n }",
    );
    let first = errand.queue("put -i id=0 -i n=0");
    errand.copy_run(
        &first,
        "SELECT json_build_object('id', (n % 10)::text, 'n', n::text)::text AS inputs
        FROM generate_series(1, 29) n",
    );
    let _daemon = errand.start("serve");
    errand.await_count("runs WHERE state = 'succeeded' AND files = '{data/put.jsonl}'", 30);
    let disagreeing = "runs r, LATERAL (
            SELECT count(*) FILTER (WHERE kind = 'added') AS added,
                count(*) FILTER (WHERE kind = 'updated') AS updated, max(record) AS record
            FROM feeds f, changes_read(f.id, 0, 100, 1 << 30, false) WHERE run = r.id
        ) c WHERE (r.added, r.updated) <> (c.added, c.updated)
            OR record::jsonb <> inputs::jsonb";
    assert_eq!((errand.count(disagreeing), errand.count("runs WHERE added = 1")), (0, 10));
    assert_eq!(errand.count("records WHERE (body::json->>'n')::integer >= 20"), 10);
}
