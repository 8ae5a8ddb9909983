//! The query cache, against an engine in this process, which has none.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use errand_query::{Engine, Sink};
use errand_store::Store;
use errand_worker::data::StoredData;

use super::query::{query, store};
use crate::harness::*;

const ROWS: usize = 1100;
const QUESTIONS: [&str; 14] = [
    "SELECT *, _file, _key FROM t LIMIT 40",
    "SELECT group_concat(_record), count(*) FROM t",
    "SELECT group_concat(id) FROM t",
    "SELECT amount, paid FROM t WHERE amount < 2",
    "SELECT kind, sum(amount), min(amount), id, group_concat(id) FROM t GROUP BY kind",
    "SELECT kind, paid FROM t WHERE amount > 100",
    "SELECT kind, count(*) > 0 FROM t GROUP BY 1 ORDER BY 2 DESC",
    "SELECT substr(kind, 1, 1) AS k, paid, avg(amount) FROM t WHERE k IN ('b', 'a') GROUP BY k, 2",
    "SELECT amount FROM t ORDER BY amount DESC LIMIT 5",
    "SELECT * FROM t WHERE id IN (9, 3, 5000)",
    "SELECT a.id, b.kind FROM t a JOIN t b ON b.id = a.id + 1 WHERE a.amount < 2",
    "SELECT poison + 1, count(*) FROM t WHERE id < 9 AND id > 7 GROUP BY 1",
    "SELECT late FROM t WHERE late IS NOT NULL",
    "SELECT count(*) FROM \"#state\"",
];

fn item(id: usize) -> String {
    let (kind, paid) = (["b", "ab", "c", "aa"][id % 4], id.is_multiple_of(3));
    let (amount, poison) = (id * 37 % 10_500, if id == 8 { "1" } else { "n/a" });
    format!(
        r#"{{"id":{id},"kind":"{kind}","amount":{}.{:02},"paid":{paid},"poison":"{poison}"}}"#,
        amount / 100,
        amount % 100
    )
}

fn items(ids: impl Iterator<Item = usize>) -> String {
    ids.map(item).collect::<Vec<_>>().join(",")
}

#[derive(Default)]
struct Answer(Vec<String>, Vec<Vec<Value>>);

impl Sink for Answer {
    fn columns(&mut self, names: Vec<String>) -> std::io::Result<()> {
        self.0 = names;
        Ok(())
    }

    fn row(&mut self, cells: Vec<Value>) -> std::io::Result<()> {
        self.1.push(cells);
        Ok(())
    }
}

struct Rig {
    server: Daemon,
    errand: Errand,
    store: Store,
    reply: Arc<Mutex<String>>,
    _provider: Provider,
}

impl Rig {
    fn new() -> Self {
        let reply = Arc::new(Mutex::new(String::new()));
        let shared = reply.clone();
        let provider = Provider::new(move |_| {
            Reply::bytes("application/json", shared.lock().unwrap().clone())
        });
        let errand = Errand::new().calling(&provider);
        let (server, store) = (errand.start("server"), store(&errand));
        Self { server, errand, store, reply, _provider: provider }
    }

    fn sync(&self, output: &str, key: &str, items: &str, gone: &str) -> Value {
        *self.reply.lock().unwrap() = format!(r#"{{"items":[{items}],"gone":[{gone}]}}"#);
        let response = format!("each: '$.items[*]', dataset: t, {key}");
        let http = format!("{{ url: /items, response: {{ {response} }} }}");
        self.errand.skill("sync", &format!("{{ runner: api, outputs: [{output}], http: {http} }}"));
        self.errand.run("sync")
    }

    fn put(&self, file: &str, items: &str, gone: &str) {
        self.sync(file, "key: $.id, remove: '$.gone[*]'", items, gone);
    }

    fn folder(&self) -> PathBuf {
        self.errand.home.join("cache/query/demo@@t")
    }

    /// Compares the answers, and gives the cache's file, which has a new name if it was made again.
    #[track_caller]
    fn compare(&self, questions: &[&str]) -> PathBuf {
        let data = StoredData::new(self.store.clone(), "demo".parse().unwrap());
        let fresh = Engine::new(Arc::new(data));
        for sql in questions {
            let (operator, body) = ([("Authorization", "Bearer operator")], json!({ "sql": sql }));
            let (status, cached) =
                self.server.post("/api/connectors/demo/query", &operator, body.to_string());
            match block_on(fresh.query(sql, Answer::default())) {
                Ok((Answer(columns, rows), _)) => {
                    let expected = json!({ "columns": columns, "rows": rows, "total": rows.len() });
                    assert_eq!(cached.to_string(), expected.to_string(), "{sql}");
                }
                Err(error) => {
                    assert!(sql.contains("late") || sql.contains('#'), "{sql}: {error:?}");
                    assert_eq!(status, 400, "{sql}: {cached}");
                }
            }
        }
        assert!(!self.server.log().contains("query is slower"), "{}", self.server.log());
        let paths = fs::read_dir(self.folder()).unwrap().map(|entry| entry.unwrap().path());
        let files: Vec<_> = paths.filter(|path| path.extension().unwrap() == "sqlite").collect();
        assert_eq!(files.len(), 1, "{files:?}");
        files[0].clone()
    }
}

#[test]
fn a_cache_follows_each_kind_of_change_and_answers_as_a_fresh_load_does() {
    let rig = Rig::new();
    let errand = &rig.errand;
    rig.put("m.jsonl", &items(0..ROWS), "");
    let count = "SELECT count(*) AS n FROM t";
    let rivals = || {
        std::thread::scope(|scope| {
            let ask = || query(errand, "demo --json", count).exits(0).json()[0]["n"].clone();
            [scope.spawn(ask), scope.spawn(ask)].map(|thread| thread.join().unwrap())
        })
    };
    assert_eq!(rivals(), [json!(ROWS), json!(ROWS)]);
    let file = rig.compare(&QUESTIONS);
    for path in [&file, &rig.folder()] {
        assert_eq!(fs::metadata(path).unwrap().mode() & 0o077, 0, "{path:?}");
    }

    // Any other record would fail the sum, so these do not scan.
    for key in ["id = 8", "_key = '8'", "_key = 8", "id IN (8, -1)"] {
        let sql = format!("SELECT kind FROM t WHERE poison + 0 = 1 AND {key}");
        assert_eq!(query(errand, "demo --csv", &sql).exits(0).stdout, "kind\nb\n", "{key}");
    }
    query(errand, "demo", "SELECT kind FROM t WHERE poison + 0 = 1 AND amount = 2.96").exits(2);

    let odd = r#"{"late":[1.10],"ID":"x","id":5000,"amount":18446744073709551617.50,"paid":2}"#;
    let respelt = r#"{"paid":null,"id":3,"amount":1.5,"kind":"a"},{"id":4,"amount":1.500}"#;
    for (path, items, gone) in [
        // A new file goes first, with new columns and new types; some records change, and one goes.
        ("a.jsonl", odd, "9"),
        ("m.jsonl", respelt, "0"),
        // A record moves unchanged, which is not in the log.
        ("z.jsonl", &item(1), ""),
        // Columns, types and spellings go with their last record.
        ("m.jsonl", &item(9), "5000,4"),
    ] {
        rig.put(path, items, gone);
        rivals();
        assert_eq!(rig.compare(&QUESTIONS), file, "{path}");
    }

    let (few, mut last) = (&QUESTIONS[..5], file);
    let mut assert_made_again = |why: &str| {
        let file = rig.compare(few);
        assert_ne!(file, std::mem::replace(&mut last, file.clone()), "{why}");
        file
    };
    rig.put("m.jsonl", "", "20");
    errand.sql("DELETE FROM change_batches; UPDATE feeds SET pruned_through = last_position");
    assert_made_again("the log is pruned");
    errand.sql("UPDATE feeds SET epoch = DEFAULT");
    let file = assert_made_again("a restore");
    fs::write(&file, "not a database").unwrap();
    fs::write(rig.folder().join("left-by-a-crash.draft"), "").unwrap();
    let file = assert_made_again("damage");
    assert!(!rig.folder().join("left-by-a-crash.draft").exists());
    let mut bytes = fs::read(&file).unwrap();
    let kept = bytes.len() / 4;
    bytes[kept..].fill(0xff);
    fs::write(&file, bytes).unwrap();
    assert_made_again("damage that only a query meets");
    let wide: String = (0..500).map(|n| format!(r#""f{n}":{n},"#)).collect();
    rig.put("a.jsonl", &format!(r#"{},{{{wide}"id":6000}}"#, item(2)), "");
    assert_made_again("more fields than columns");

    // Another host has a cache of its own, or none if its home cannot hold one.
    let (other, homeless) = (errand.elsewhere(), errand.elsewhere());
    fs::create_dir(&homeless.home).unwrap();
    fs::set_permissions(&homeless.home, fs::Permissions::from_mode(0o700)).unwrap();
    fs::write(homeless.home.join("cache"), "").unwrap();
    let answers =
        [errand, &other, &homeless].map(|home| query(home, "demo", count).exits(0).stdout);
    assert_eq!(answers, ["n\n1098\n"; 3]);

    assert!(!errand.cli("backup saved").exits(0).stderr.contains("cache"));
    errand.cli("remove demo --purge").exits(0);
    assert!(!rig.folder().exists());
    let theirs = other.home.join("cache/query/demo@@t");
    assert!(theirs.exists());
    let _worker = other.start("worker");
    wait_until("the other host sweeps", || !theirs.exists());
}

#[test]
fn a_cache_follows_records_with_no_key_as_a_listing_replaces_them() {
    let rig = Rig::new();
    let replace = |ids: Vec<usize>| {
        rig.sync("{ path: t.jsonl, kind: replace }", "", &items(ids.into_iter()), "")
    };
    let few = &QUESTIONS[..5];
    replace((0..ROWS).collect());
    let file = rig.compare(few);
    // One goes, two swap, one comes, and one comes twice.
    replace((1..ROWS - 2).chain([ROWS - 1, ROWS - 2, ROWS, 7]).collect());
    assert_eq!(rig.compare(few), file);

    let held = replace(vec![30, 20, 10, 2000]);
    assert_eq!(rig.compare(few), file);
    rig.errand.cli(&format!("removals confirm {}", held["id"].as_str().unwrap())).exits(0);
    rig.compare(few);
    assert_eq!(
        query(&rig.errand, "demo --csv", "SELECT id FROM t").stdout,
        "id\n30\n20\n10\n2000\n"
    );
}
