//! The engine against two oracles: integer arithmetic, and SQLite as it comes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use serde_json::json;

use futures::{StreamExt, stream};

use super::*;

/// Datasets with their records, and which of them were fetched.
struct Fixed(Vec<(&'static str, Vec<String>)>, Mutex<Vec<String>>);

#[async_trait]
impl Source for Fixed {
    fn folder(&self) -> String {
        "data".into()
    }

    async fn datasets(&self) -> Result<Vec<String>, String> {
        Ok(self.0.iter().map(|(name, _)| name.to_string()).collect())
    }

    async fn count(&self, dataset: &str) -> Result<u64, String> {
        Ok(self.records(dataset, None).count().await as u64)
    }

    fn records<'a>(&'a self, dataset: &'a str, _: Option<u32>) -> Records<'a> {
        self.1.lock().unwrap().push(dataset.into());
        let (_, bodies) = self.0.iter().find(|(name, _)| *name == dataset).unwrap();
        let record = move |body: &String| {
            Ok(Record {
                file: format!("data/{dataset}.jsonl"),
                body: body.clone(),
                ..Record::default()
            })
        };
        stream::iter(bodies).map(record).boxed()
    }

    async fn documents(&self) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }

    async fn files(&self, _: &str, _: u32) -> Result<Vec<File>, String> {
        Ok(Vec::new())
    }

    async fn content(&self, _: &str, _: &mut Take<'_>) -> Result<bool, String> {
        Ok(false)
    }
}

impl Sink for Vec<Value> {
    fn columns(&mut self, names: Vec<String>) -> std::io::Result<()> {
        self.row(names.into_iter().map(Value::from).collect())
    }

    fn row(&mut self, cells: Vec<Value>) -> std::io::Result<()> {
        self.push(cells.into());
        Ok(())
    }
}

fn source(tables: &[(&'static str, &str)]) -> Arc<Fixed> {
    let tables = tables
        .iter()
        .map(|(name, lines)| (*name, lines.lines().map(|line| line.trim().into()).collect()));
    Arc::new(Fixed(tables.collect(), Mutex::default()))
}

/// The names, then the rows.
async fn ask(engine: &Engine, sql: &str) -> Result<Vec<Value>, String> {
    Ok(engine.query(sql, Vec::new()).await?.0)
}

/// Each query with its rows, as `[1,2] [3,4]`, or with `!` and a part of its error.
async fn check(engine: &Engine, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (sql, expected) in cases {
        let got = match ask(engine, sql).await {
            Ok(rows) => rows[1..].iter().map(Value::to_string).collect::<Vec<_>>().join(" "),
            Err(error) if expected.strip_prefix('!').is_some_and(|part| error.contains(part)) => {
                continue;
            }
            Err(error) => error,
        };
        if got != *expected {
            wrong.push(format!("{sql}\n  expected {expected}\n  got {got}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

const AMOUNTS: &str = r#"{"id":1,"n":18446744073709551617,"s":"12.50","j":{"n":0.1,"l":[0.1,0.2]}}
    {"id":2,"n":9007199254740993,"s":"9.00","j":{"n":12345678901234567.89,"l":[18446744073709551617]}}
    {"id":3,"n":12345678901234567.89,"s":"-0.10","j":{"n":0.2}}
    {"id":4,"n":1.10,"s":"100"}
    {"id":5,"n":-18446744073709551617.5}"#;

#[tokio::test]
async fn numbers_keep_every_digit() {
    check(&Engine::new(source(&[("t", AMOUNTS)])), &[
        ("SELECT 0.1+0.2 = 0.3, 19.99*3, 7/2, 1/3, 2/3, 1/0, -5.5 % 2, 1e2, 0x10, - -1", "[1,59.97,3.5,0.33333333333333333333,0.66666666666666666667,null,-1.5,100,16,1]"),
        ("SELECT 9223372036854775807 + 1, abs(-9223372036854775808), 1/3e30 > 0", "[9223372036854775808,9223372036854775808,1]"),
        ("SELECT round(2.675, 2), round(-0.5), round(1250, -2), floor(-1.5), ceil(1.01)", "[2.68,-1,1300,-2,2]"),
        ("SELECT CAST('0.1' AS REAL) * 3, CAST('1.005' AS DECIMAL(9,2)), CAST('18446744073709551617.9' AS INTEGER)", "[0.3,1.01,18446744073709551617]"),
        ("SELECT n FROM t ORDER BY n", "[-18446744073709551617.5] [1.10] [9007199254740993] [12345678901234567.89] [18446744073709551617]"),
        ("SELECT sum(n), min(n), max(n) FROM t", "[21352878155975561.49,-18446744073709551617.5,18446744073709551617]"),
        ("SELECT id, min(n) FROM t", "[5,-18446744073709551617.5]"),
        ("SELECT id FROM t WHERE n > 9007199254740992 AND n < 12345678901234567.9", "[2] [3]"),
        ("SELECT id FROM t WHERE n IN (1.1, 18446744073709551617) OR n BETWEEN -1e30 AND 0", "[1] [4] [5]"),
        ("SELECT -sum(n) AS n FROM t GROUP BY id ORDER BY n LIMIT 1", "[-18446744073709551617]"),
        ("SELECT * FROM (SELECT id, n FROM t) ORDER BY 2 LIMIT 1", "[5,-18446744073709551617.5]"),
        ("SELECT 1/3 UNION SELECT 0.5 UNION SELECT 0.50 UNION SELECT 0.1 ORDER BY 1", "[0.1] [0.33333333333333333333] [0.5]"),
        ("SELECT a.id, b.id FROM t a, t b UNION SELECT 1, 2 ORDER BY 2", "!give the column one with AS"),
        ("SELECT group_concat(id ORDER BY n) FROM t", r#"["5,4,2,3,1"]"#),
        ("SELECT rank() OVER (ORDER BY n) FROM t ORDER BY id", "[5] [3] [4] [2] [1]"),
        ("SELECT sum(s), avg(s), min(s), max(s), total(NULL) FROM t", r#"[121.4,30.35,"-0.10","100",0]"#),
        ("SELECT id FROM t WHERE s > 10 OR s = 9 ORDER BY s", "[2] [1] [4]"),
        ("SELECT sum(j ->> 'n'), sum(json_extract(j, '$.n')), max(1 + j ->> 'n' * 2) FROM t", "[12345678901234568.19,12345678901234568.19,24691357802469136.78]"),
        ("SELECT sum(e.value) FROM t, json_each(j, '$.l') e", "[18446744073709551617.3]"),
        ("SELECT json_object('n', n, 'l', json_extract(j, '$.l')), '$' || 0.00001, typeof(n) FROM t WHERE id = 1", r#"["{\"n\":18446744073709551617,\"l\":[0.1,0.2]}","$0.00001","real"]"#),
        ("SELECT sign(-1/3), 0.00001 LIKE '0.0%', substr(1/3, 1, 4)", r#"[-1,1,"0.33"]"#),
        ("SELECT sum('n/a')", "!\"n/a\" is not a number"),
        ("SELECT sum(CAST('1,200' AS REAL))", "!is not a number"),
        ("SELECT number('n/a'), number(' 1.50')", "[null,1.5]"),
        ("SELECT 1e999 * 1e999", "!more than 1000 digits"),
    ]).await;
}

/// As Errand prints `units` / 10^`places`.
fn decimal(units: i128, places: u32) -> String {
    let (unit, sign, width) =
        (10_i128.pow(places), if units < 0 { "-" } else { "" }, places as usize);
    let text = format!("{sign}{}.{:0width$}", units.abs() / unit, units.abs() % unit);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

#[tokio::test]
async fn random_amounts_agree_with_integer_cents() {
    let mut random = rand::rngs::StdRng::seed_from_u64(4);
    let mut draw = || {
        let most = 10_i128.pow(random.random_range(1..26));
        random.random_range(-most..most)
    };
    let mut pairs: Vec<(i128, i128)> = (0..1500).map(|_| (draw(), draw() % 100_000)).collect();
    let lines = pairs
        .iter()
        .map(|&(a, b)| format!(r#"{{"a":{0},"b":"{1}","j":[{0}]}}"#, decimal(a, 2), decimal(b, 2)));
    let engine = Engine::new(source(&[("t", &lines.collect::<Vec<_>>().join("\n"))]));
    let sql = "SELECT a, a + b, j ->> 0 - b, e.value * b, a % b, round(a / b, 2), round(a, 1), a < b, a * b / b = a,
        sum(a) OVER (ORDER BY a, b ROWS 2 PRECEDING) FROM t, json_each(j) e ORDER BY a, b";
    let rows = ask(&engine, sql).await.unwrap();
    pairs.sort_unstable();
    assert_eq!(rows.len(), pairs.len() + 1);
    let rounded =
        |a: i128, b: i128| (2 * a.abs() + b.abs()) / (2 * b.abs()) * a.signum() * b.signum();
    for (index, &(a, b)) in pairs.iter().enumerate() {
        let unless_zero = |cell: &dyn Fn() -> String| if b == 0 { "null".into() } else { cell() };
        let expected = [
            decimal(a, 2),
            decimal(a + b, 2),
            decimal(a - b, 2),
            decimal(a * b, 4),
            unless_zero(&|| decimal(a % b, 2)),
            unless_zero(&|| decimal(rounded(a * 100, b), 2)),
            decimal(rounded(a, 10), 1),
            u8::from(a < b).to_string(),
            unless_zero(&|| "1".into()),
            decimal(pairs[index.saturating_sub(2)..=index].iter().map(|pair| pair.0).sum(), 2),
        ];
        assert_eq!(rows[index + 1].to_string(), format!("[{}]", expected.join(",")));
    }
}

#[tokio::test]
async fn ordinary_queries_give_what_plain_sqlite_gives() {
    let lines = r#"{"id":1,"name":"b'c","date":"2027-03-01","n":5,"user":2,"tags":["x","y"]}
        {"id":2,"name":"Alice","date":"2027-03-31","n":-3,"user":1,"tags":[]}
        {"id":3,"name":"alice","date":"2027-04-02","n":5,"user":null,"tags":["x"]}
        {"id":4,"name":"","date":"2026-12-31","n":null,"user":1,"tags":[{"k":7}]}"#;
    let (engine, plain) =
        (Engine::new(source(&[("t", lines)])), rusqlite::Connection::open_in_memory().unwrap());
    let fields = ["id", "name", "date", "n", "user", "tags"]
        .map(|name| format!("value ->> '{name}' AS {name}"));
    let create = format!("CREATE TABLE t AS SELECT {} FROM json_each(?)", fields.join(", "));
    plain.execute(&create, [format!("[{}]", lines.replace('\n', ","))]).unwrap();
    let mut wrong = Vec::new();
    for sql in [
        "SELECT a.id, b.name FROM t a LEFT JOIN t b ON b.id = a.user ORDER BY b.name DESC NULLS LAST, 1",
        "SELECT strftime('%Y-%m', date) m, count(*), sum(n) FROM t GROUP BY m HAVING count(*) >= 1 ORDER BY 2 DESC, m;",
        "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x+1 FROM c WHERE x < 5 ORDER BY 1) SELECT sum(x), count(*) FROM c",
        "WITH t AS (SELECT 1 AS one) SELECT * FROM t -- shadowed",
        "SELECT id, lag(n) OVER w, sum(n) OVER w, max(name) OVER w FROM t WINDOW w AS (ORDER BY date) ORDER BY id",
        "SELECT sum(id) OVER (ORDER BY julianday(date) RANGE BETWEEN 30 PRECEDING AND CURRENT ROW) FROM t",
        "SELECT id FROM t WHERE name LIKE 'a%' AND NOT n < 0 OR name GLOB '*''*'",
        "SELECT name LIKE 'a%' = 0, n IS NULL = 1, n NOT BETWEEN 0 AND user, n NOT IN (5, 6), n IS NOT 5 FROM t",
        "SELECT CASE WHEN n > 0 THEN 'in' WHEN n < 0 THEN 'out' END, CASE n WHEN 5 THEN 1 ELSE 0 END FROM t",
        "SELECT id FROM t WHERE date BETWEEN '2027-03-01' AND '2027-03-31' AND date >= '2027' AND id IN (SELECT user FROM t)",
        "SELECT t.id, j.key, j.value, j.type FROM t, json_each(t.tags) j",
        "SELECT tags ->> '$[0].k', tags -> 0, tags -> 0 ->> '$', json_extract(tags, '$[0]'), json_array_length(tags) FROM t",
        "SELECT DISTINCT name FROM t ORDER BY name COLLATE NOCASE, name DESC LIMIT 1, 3",
        "SELECT name FROM t UNION SELECT date FROM t EXCEPT SELECT '' ORDER BY name DESC",
        "SELECT count(DISTINCT n), sum(DISTINCT n), sum(n) FILTER (WHERE n > 0), min(date), max(name), min(1, 2) FROM t",
        "SELECT 1 + 2 * 3 || 4, -1 || 'x', 2 - -n, 7 & 3 + 1, 'a''''b\\''', CAST(date AS INTEGER), substr(date, 6, 2) + 0 FROM t",
        "SELECT (SELECT max(n) FROM t u WHERE u.id < t.id), EXISTS (SELECT 1 WHERE (n, id) > (0, 1)) FROM t",
        "SELECT iif(n, 'y', 'n'), coalesce(n, 0), trim(name, 'a'), printf('%03d', id), date(date, '+' || id || ' day'), [user], `n` FROM t",
        "SELECT json_group_array(json_object('id', id, 'tags', json(tags))), group_concat(name, '|') FROM t",
        "SELECT sum(n), avg(n), max(n), count(n) FROM t WHERE false",
        "SELECT top, interval - 1, trim, top NOT GLOB 'a*' FROM (SELECT name top, n interval, id trim FROM t) WHERE interval = 5",
        "SELECT 5 'five', 1 ISNULL, 1 NOT NULL, 1 IS DISTINCT FROM 2, 0.5 LIKE '0.%', date(1700000000123456789 / 1e9, 'unixepoch') LIMIT 4 / 2",
        "VALUES (1, 'a'), (2, NULL)",
    ] {
        let mut statement = plain.prepare(sql).unwrap();
        let (mut expected, width) =
            (vec![statement.column_names().collect::<Value>()], statement.column_count());
        let cell = |value: rusqlite::types::ValueRef| {
            value.as_i64().map_or_else(|_| json!(value.as_str_or_null().unwrap()), Value::from)
        };
        let rows = statement.query_map([], |row| {
            Ok((0..width).map(|index| cell(row.get_ref_unwrap(index))).collect::<Value>())
        });
        expected.extend(rows.unwrap().map(Result::unwrap));
        let got = ask(&engine, sql).await;
        if got.as_ref() != Ok(&expected) {
            wrong.push(format!("{sql}\n  expected {}\n  got {}", json!(expected), json!(got)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn any_record_finds_its_columns() {
    let wide = Value::Object((0..3000).map(|n| (format!("f{n}"), json!(n))).collect()).to_string();
    let odd = r#"{"id":1,"ID":2,"_key":"k","a \"b\"":true,"":[1.10]}"#;
    let engine = Engine::new(source(&[
        ("a-b", odd),
        ("wide", &wide),
        ("loose", "7\n\"x\"\n[1]\nnull"),
        ("none", ""),
    ]));
    let names = json!(["id", "ID_2", "_key_2", "a \"b\"", "_"]);
    assert_eq!(ask(&engine, "SELECT * FROM a_b").await.unwrap()[0], names);
    check(
        &engine,
        &[
            ("SELECT * FROM \"a-b\" ORDER BY 4", r#"[1,2,"k",true,[1.10]]"#),
            ("SELECT _file, _key FROM A_B", r#"["data/a-b.jsonl",null]"#),
            ("SELECT f489, _record ->> 'f2999' FROM wide", "[489,2999]"),
            ("SELECT value FROM loose", r#"[7] ["x"] ["[1]"] [null]"#),
            ("SELECT count(*) FROM none", "[0]"),
            ("SELECT * FROM wode", "!Did you mean `wide`?"),
            ("SELECT l.valeu FROM loose l", "!Did you mean `value`?"),
            ("SELECT \"valeu\" FROM loose", "!Did you mean `value`?"),
            ("SELECT * FROM a-b", "!double quotes"),
        ],
    )
    .await;
}

#[tokio::test]
async fn only_named_tables_are_loaded_and_only_once() {
    let source = source(&[("a", "1"), ("b", "2"), ("c", "3")]);
    let engine = Engine::new(source.clone());
    check(&engine, &[("SELECT a.value FROM a, b", "[1]")]).await;
    let (_, files) = engine.query("SELECT count(*) FROM b", Vec::new()).await.unwrap();
    assert_eq!(Vec::from_iter(files), ["data/b.jsonl"]);
    assert_eq!(*source.1.lock().unwrap(), ["a", "b"]);
}

const ENDLESS: &str =
    "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x FROM c) SELECT count(*) FROM c";

#[tokio::test]
async fn a_runaway_query_is_stopped_and_the_next_one_works() {
    let mut engine = Engine::new(source(&[("t", "1")]));
    engine.time = Duration::from_secs(3600);
    let dropped = tokio::time::timeout(Duration::from_millis(100), ask(&engine, ENDLESS));
    assert!(dropped.await.is_err());
    check(
        &engine,
        &[
            ("SELECT length(zeroblob(999999999))", "!too much memory"),
            (&format!("SELECT 1{} FROM t", "+1".repeat(45_000)), "!too large"),
            (&format!("SELECT 1{}", " + 1".repeat(400)), "[401]"),
            (
                &format!("SELECT {}1{}", "(SELECT ".repeat(13), " AS a ORDER BY a)".repeat(13)),
                "!too deeply nested",
            ),
            ("SELECT * FROM t", "[1]"),
        ],
    )
    .await;
    engine.time = Duration::from_millis(50);
    check(&engine, &[(ENDLESS, "!ran for over")]).await;
}

#[test]
fn the_authorizer_refuses_without_help_from_the_parser() {
    let mut database = guard::open().unwrap();
    database.execute_batch("CREATE TABLE kept (a); COMMIT").unwrap();
    guard::Guard::new(Duration::from_secs(60), Default::default()).post(&mut database).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("out.db");
    for sql in [
        &format!("ATTACH '{}' AS other", file.display()),
        &format!("VACUUM INTO '{}'", file.display()),
        &format!("SELECT load_extension('{}')", file.display()),
        "PRAGMA temp_store = 2",
        "CREATE TABLE t (a)",
        "DELETE FROM kept",
        "SELECT * FROM pragma_database_list",
    ] {
        let error = database.execute_batch(sql).unwrap_err().to_string();
        assert!(error.contains("authoriz") || error.contains("prohibited"), "{sql}: {error}");
    }
    assert!(!file.exists());
}

#[test]
fn millionths_agree_with_big_decimals() {
    use rusqlite::types::{Value, ValueRef};
    let texts = "0 -0 0.0 1 -1 100 0.5 -0.000001 0.0000001 19.99 -12.50 007 5. 999999999.999999 \
        1000000000.5 123456789012345.678 9223372036854 9223372036854775807 1.2.3 2027-03 -";
    let both = |text: &str| [number::from_json(text), Value::Text(text.into())];
    let mut quick = 0;
    for value in texts.split(' ').flat_map(both) {
        let value = ValueRef::from(&value);
        let Some(units) = millionths::read(value) else { continue };
        let exact = number::comparable(value).unwrap();
        assert_eq!(bigdecimal::BigDecimal::new(units.into(), 6), exact);
        if let Some(stored) = millionths::store(units, 6) {
            assert_eq!(stored, number::store(&exact));
            let key = millionths::sortable(value).unwrap();
            assert_eq!(key.split_once(' ').unwrap().0, number::sortable(&exact));
            quick += 1;
        }
    }
    assert!(quick > 20, "{quick}");
}
