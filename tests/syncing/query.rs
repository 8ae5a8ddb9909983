//! `errand query`, and the data tools of a model.

use std::sync::Arc;

use errand_query::{Filter, Library};
use errand_store::{Database, Key, Store};
use errand_worker::data::{StoredData, StoredSources};

use crate::harness::*;

const SYNC: &str = "
    runner: api
    outputs: [data/<YYYY-MM>.jsonl]
    http:
      url: /items
      paginate: { token: $.next, param: page }
      response: { each: '$.items[*]', key: $.id, append_to: 'data/${slice(.date,0,7)}.jsonl' }";

pub fn query(errand: &Errand, line: &str, sql: &str) -> Finished {
    errand.command(&format!("query {line}")).arg(sql).output().unwrap().into()
}

/// With `items`, a JSON list, in the dataset `sync-transactions`.
fn synced(items: &'static str) -> Errand {
    let provider =
        Provider::new(move |_| Reply::bytes("application/json", format!(r#"{{"items":{items}}}"#)));
    let errand = Errand::new().calling(&provider);
    errand.skill("sync-transactions", SYNC);
    errand.run("sync-transactions");
    errand
}

pub fn store(errand: &Errand) -> Store {
    let options = errand.variable("DATABASE_URL").parse().unwrap();
    let database = block_on(Database::migrate(options)).unwrap();
    block_on(database.open(&[Key::from_secret(errand.variable("ERRAND_KEY"))])).unwrap()
}

fn library(errand: &Errand, instance: &str) -> Library {
    Library::new(Arc::new(StoredData::new(store(errand), instance.parse().unwrap())))
}

#[test]
fn what_i_spent_in_march_is_exact_over_100_000_records() {
    let cents = |id: usize| id * 7919 % 100_003;
    let provider = Provider::new(move |request| {
        let page = request.param("page").map_or(0, |page| page.parse().unwrap());
        let item = |id| {
            format!(
                r#"{{"id":{id},"date":"2027-{:02}-15","amount":{}.{:02}}}"#,
                id % 12 + 1,
                cents(id) / 100,
                cents(id) % 100
            )
        };
        let items: Vec<String> = (page * 10_000..(page + 1) * 10_000).map(item).collect();
        let next = json!((page < 9).then_some(page + 1));
        Reply::bytes(
            "application/json",
            format!(r#"{{"items":[{}],"next":{next}}}"#, items.join(",")),
        )
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("sync-transactions", SYNC);
    errand.run("sync-transactions");

    let spent = |cents: usize| {
        format!("{}.{:02}", cents / 100, cents % 100)
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned()
    };
    let (march, year) = ((2..100_000).step_by(12).map(cents).sum(), (0..100_000).map(cents).sum());
    let sql = "SELECT sum(amount) FILTER (WHERE date LIKE '2027-03%') AS march, sum(amount), count(*) FROM sync_transactions";
    assert_eq!(
        query(&errand, "demo --csv", sql).exits(0).stdout,
        format!("march,sum(amount),count(*)\n{},{},100000\n", spent(march), spent(year))
    );
    assert_eq!(errand.json("query demo")[0]["rows"], 100_000);

    let library = library(&errand, "demo");
    let page = block_on(library.query("SELECT * FROM sync_transactions")).unwrap();
    assert!(page.len() < 21_000);
    assert_has(&page, " of 100000 rows");
    assert_has(&page, "From data/2027-01.jsonl, data/2027-02.jsonl");
    assert_eq!(library.files_used().len(), 12);
}

#[test]
fn each_format_keeps_digits_and_disarms_text() {
    let errand = synced(
        r#"[{"id":18446744073709551617,"date":"2027-03-01","amount":-1.10,"memo":"=1+1","tags":["a"],"paid":true},
        {"id":2,"date":"2027-03-02","amount":"-12.50","memo":"a\u001b[2J\u009b,\nb","paid":false}]"#,
    );
    let printed = |format: &str| {
        let sql = "SELECT id, amount, memo, tags, paid FROM \"sync-transactions\"";
        query(&errand, &format!("demo {format}"), sql).exits(0).stdout
    };
    assert_eq!(
        printed("--json"),
        r#"[
{"id":18446744073709551617,"amount":-1.10,"memo":"=1+1","tags":["a"],"paid":true},
{"id":2,"amount":"-12.50","memo":"a\u001b[2J\u009b,\nb","tags":null,"paid":false}
]
"#
    );
    assert_eq!(
        printed("--format csv"),
        "id,amount,memo,tags,paid\n18446744073709551617,-1.10,'=1+1,\"[\"\"a\"\"]\",true\n2,-12.50,\"a�[2J�,\nb\",,false\n"
    );
    assert_eq!(
        printed(""),
        r#"id                    amount  memo        tags   paid
18446744073709551617  -1.10   =1+1        ["a"]  true
2                     -12.50  a�[2J�,\nb         false
"#
    );
    assert_has(
        errand.cli("query demo").exits(0).stdout,
        "sync_transactions  2     amount  number or text  -1.10",
    );
    assert_eq!(query(&errand, "demo --json", "SELECT 1 WHERE false").exits(0).json(), json!([]));
    let many = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c LIMIT 5000) SELECT x FROM c";
    assert_eq!(query(&errand, "demo", many).exits(0).stdout.lines().count(), 5001);
}

#[test]
fn anything_but_one_select_is_refused() {
    let errand = synced(r#"[{"id":1,"date":"2027-03-01"}]"#);
    let file = errand.root.path().join("out.db");
    for sql in [
        &format!("ATTACH '{}' AS other", file.display()),
        &format!("VACUUM INTO '{}'", file.display()),
        &format!("SELECT load_extension('{}')", file.display()),
        "PRAGMA database_list",
        "SELECT * FROM pragma_database_list",
        "SELECT * FROM sqlite_master",
        "CREATE TABLE t (a)",
        "DROP TABLE sync_transactions",
        "DELETE FROM sync_transactions",
        "WITH c AS (SELECT 1) UPDATE sync_transactions SET id = 2 RETURNING id",
        "SELECT 1; SELECT 2",
        "EXPLAIN SELECT 1",
        "",
    ] {
        let refused = query(&errand, "demo", sql).exits(2);
        assert!(refused.stderr.contains("one SELECT statement"), "{sql}: {}", refused.stderr);
    }
    assert!(!file.exists());
    assert_has(
        query(&errand, "demo", "SELECT * FROM credentials").exits(2).stderr,
        "no table `credentials`",
    );
    assert_has(
        query(&errand, "demo", "SELECT \"dat\" FROM sync_transactions").exits(2).stderr,
        "Did you mean `date`?",
    );
    assert_eq!(
        query(&errand, "demo --json", "SELECT sum(date) FROM sync_transactions").exits(2).stdout,
        ""
    );
    query(&errand, "dome", "SELECT 1").exits(2);
}

#[test]
fn an_instance_sees_only_its_own_data() {
    let provider = Provider::new(
        |request| json!({ "items": [{ "id": request.number, "date": "2027-03-01" }] }),
    );
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", SYNC);
    errand.write("../other/manifest.json", errand.read("manifest.json"));
    errand.write("../other/skills/sync.md", errand.read("skills/sync.md"));
    errand.json("add demo@work");
    let instances = ["demo", "demo@work", "other"];
    for instance in instances {
        errand.json(&format!("run {instance}/sync"));
    }
    for (id, instance) in instances.into_iter().enumerate() {
        let found = query(&errand, &format!("{instance} --json"), "SELECT id FROM sync").exits(0);
        assert_eq!(found.json(), json!([{ "id": id }]));
    }

    let (default, work) = (library(&errand, "demo"), library(&errand, "demo@work"));
    let log = &errand.sql("SELECT path FROM files WHERE starts_with(path, '_log/')")[0];
    for path in
        ["data/@work/2027-03.jsonl", "@work/2027-03.jsonl", "_meta.json", log, "../manifest.json"]
    {
        assert_has(block_on(default.read(path, 0)).unwrap_err(), "there is no file");
    }
    let overview = block_on(default.overview("")).unwrap();
    assert!(overview.ends_with("Files\ndata/2027-03.jsonl (29 bytes)\n"), "{overview}");
    for path in ["2027-03.jsonl", "data/2027-03.jsonl", "data/@work/2027-03.jsonl"] {
        assert_eq!(block_on(work.read(path, 0)).unwrap(), errand.read("data/@work/2027-03.jsonl"));
    }
    assert_eq!(work.files_used(), ["data/@work/2027-03.jsonl"]);
}

#[test]
fn a_model_reads_files_in_pages_as_the_mirror_writes_them() {
    let provider = Provider::new(|request| {
        match request.path() {
        "/logo" => Reply::bytes("image/png", *b"\x89PNG\0"),
        _ => json!({ "accounts": [{ "balance": 0.1 }, { "balance": 0.2 }], "note": "€".repeat(15_000) }).into(),
    }
    });
    let errand = Errand::new().calling(&provider);
    let skill = |id, outputs, response| {
        errand.skill(id, &format!("{{ runner: api, outputs: [{outputs}], http: {{ url: /{id}, response: {response} }} }}"));
        errand.run(id);
    };
    skill("list", "data/list.json", "{ each: '$.accounts[*]' }");
    skill(
        "whole",
        "data/bank/accounts.json, data/note.md",
        "{ save: { data/bank/accounts.json: $.accounts, data/note.md: $.note } }",
    );
    skill("logo", "data/logo.png", "{ download: data/logo.png }");

    let library = library(&errand, "demo");
    let overview = block_on(library.overview("")).unwrap();
    assert_has(&overview, "bank_accounts: 2 rows\n  balance (number) 0.1\n");
    for path in ["data/list.json", "data/bank/accounts.json", "data/note.md"] {
        let mirrored = errand.read(path);
        std::fs::remove_file(errand.path(path)).unwrap();
        assert_has(&overview, &format!("{path} ({} bytes)", mirrored.len()));
        let mut text = String::new();
        loop {
            let page = block_on(library.read(path, text.len() as u64)).unwrap();
            assert!(page.len() < 21_000);
            let Some((part, rest)) = page.split_once("\n[The file goes on. ") else {
                break assert_eq!(text + &page, mirrored);
            };
            text += part;
            assert_has(rest, &format!("offset {}.", text.len()));
        }
    }
    assert_has(block_on(library.read("logo.png", 0)).unwrap(), "is binary");
    assert_has(block_on(library.read("note.md", 99_999)).unwrap_err(), "smaller offset");
    assert_has(block_on(library.read("notes.md", 0)).unwrap_err(), "Did you mean `data/note.md`?");
    assert_eq!(
        block_on(library.query("SELECT sum(balance) FROM bank_accounts")).unwrap(),
        "[\"sum(balance)\"]\n[0.3]\n1 row.\nFrom data/bank/accounts.json"
    );
}

#[test]
fn one_query_joins_connectors_and_instances_as_far_as_the_caller_may_read_them() {
    let errand = Errand::new();
    let skill = |connector: &str, id: &str, file: &str| {
        let keys = format!("runner: store\ninputs: [{{ name: n }}]\noutputs: [{file}]");
        errand.write(&format!("../{connector}/skills/{id}.md"), format!("---\n{keys}\n---\n"));
    };
    errand.skill("mail", "{ runner: store, inputs: [{ name: n }], outputs: [mail.jsonl] }");
    skill("demo", "secrets", "secrets.jsonl");
    skill("bank-csv", "paid", "paid.jsonl");
    skill("bank-csv", "owed", "paid.jsonl");
    errand.json("add demo@work");
    for run in [
        "demo/mail n=1",
        "demo@work/mail n=2",
        "demo/secrets n=3",
        "bank-csv/paid n=1",
        "bank-csv/owed n=4",
    ] {
        errand.json(&format!("run {}", run.replace(' ', " --input ")));
    }
    for (sql, rows) in [
        ("SELECT mail.n FROM demo.mail JOIN bank_csv.paid USING (n)", "n\n1\n"),
        ("SELECT 'é\n' <> '' AS a, p.n FROM \"bank-csv\" . /* */ [paid] p", "a,n\n1,1\n"),
        (
            "SELECT demo.mail.n, \"demo@work\".mail.n FROM demo.mail, \"demo@work\".mail",
            "n,n_2\n1,2\n",
        ),
        ("WITH mail AS (SELECT n FROM DEMO_WORK.mail) SELECT * FROM mail", "n\n2\n"),
        ("SELECT(1+1)two", "two\n2\n"),
    ] {
        assert_eq!(query(&errand, "--csv", sql).exits(0).stdout, rows, "{sql}");
    }
    for (line, sql, advice) in [
        ("", "SELECT * FROM paid", "Did you mean `bank_csv.paid`?"),
        ("", "SELECT * FROM mail", "demo.mail, demo_work.mail"),
        ("", "SELECT * FROM demo.mial", "Did you mean `demo.mail`?"),
        ("", "SELECT * FROM demo@work.mail", "double quotes"),
        ("", "DELETE FROM demo.mail", "one SELECT statement"),
        ("", "INSERT INTO demo.mail VALUES (1)", "one SELECT statement"),
        ("demo", "SELECT * FROM bank_csv.paid", "there is no table `bank_csv.paid`"),
    ] {
        assert_has(query(&errand, line, sql).exits(2).stderr, advice);
    }
    let all = ["bank_csv.owed", "bank_csv.paid", "demo.mail", "demo.secrets", "demo_work.mail"];
    assert_eq!(column(errand.json("query").as_array().unwrap(), "table"), json!(all));
    let (server, operator) = (errand.start("server"), [("Authorization", "Bearer operator")]);
    let sql = json!({ "sql": "SELECT sum(a.n + b.n) FROM demo.mail a, demo_work.mail b" });
    assert_eq!(server.post("/api/query", &operator, sql.to_string()).1["rows"], json!([[3]]));
    assert_has(http("GET", &server.url("/api/tables"), &operator, "").1, "demo_work.mail");

    let filter: Filter = Arc::new(|connector, instance, dataset| {
        [("demo", "", Some("mail")), ("bank-csv", "", Some("paid"))]
            .contains(&(connector, instance, dataset))
    });
    let limited = Library::across(None, Arc::new(StoredSources::new(store(&errand), filter)));
    assert_has(block_on(limited.query("SELECT n FROM demo.mail")).unwrap(), "demo/data/mail.jsonl");
    assert_has(block_on(limited.read("demo/data/mail.jsonl", 0)).unwrap(), "\"n\"");
    let mut told = block_on(limited.overview("")).unwrap();
    assert_has(&told, "bank_csv.paid");
    for table in [
        "demo.secrets",
        "\"demo.secrets\"",
        "secrets",
        "demo.secret",
        "main.secrets",
        "demo_work.mail",
        "\"demo@work\".mail",
        "bank_csv.owed",
        "demo.mail, sqlite_temp_master",
        "demo.mail, temp.sqlite_master",
        "demo.mail, pragma_table_list",
    ] {
        let refusal = block_on(limited.query(&format!("SELECT * FROM {table}"))).unwrap_err();
        told += refusal.split_once("`. ").unwrap_or_default().1;
    }
    // The last holds a dataset that may be read, and one that may not.
    for path in
        ["demo/data/secrets.jsonl", "demo/data/@work/mail.jsonl", "bank-csv/data/paid.jsonl"]
    {
        told += block_on(limited.read(path, 0)).unwrap_err().split_once("`. ").unwrap().1;
    }
    for hidden in ["secret", "work", "owed", "paid.jsonl"] {
        assert!(!told.contains(hidden), "{hidden} in {told}");
    }
}
