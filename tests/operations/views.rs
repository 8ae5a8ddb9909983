//! The views of datasets in Postgres, and the roles that read them.

use crate::harness::*;

const ODD: &str = r#"{"items":[{"id":1,"n":1.10},{"id":2,"s":"a\u0000b \\u0000"},
    {"id":3,"n":1e999999,"s":"1e999999,"}]}"#;

fn syncing(errand: Errand, provider: &Provider) -> Errand {
    let errand = errand.calling(provider);
    sync_skill(&errand, "items");
    errand
}

fn sync_skill(errand: &Errand, dataset: &str) {
    let response = format!("{{ each: '$.items[*]', key: $.id, dataset: {dataset} }}");
    let http = format!("{{ url: /items, response: {response} }}");
    errand.skill("sync", &format!("{{ runner: api, outputs: [items.jsonl], http: {http} }}"));
}

fn provider() -> Provider {
    Provider::new(|_| Reply::bytes("application/json", ODD))
}

/// Roles are shared by all the tests' databases.
fn role_of(errand: &Errand) -> String {
    format!("reader_{}", errand.sql("SELECT current_database()")[0])
}

#[test]
fn a_reader_sees_every_dataset_and_nothing_else() {
    let (provider, errand) = (provider(), Errand::new());
    let admin = as_superuser(errand.variable("DATABASE_URL"));
    let errand = syncing(errand.with("DATABASE_URL", &admin), &provider);
    let role = role_of(&errand);
    let url = errand.cli(&format!("views add-reader {role}")).exits(0).stdout;
    let read = |sql: &str| try_query(url.trim(), sql);
    errand.run("sync");

    let shown = "SELECT concat_ws(' ', key, file, record) FROM demo__items ORDER BY position";
    assert_eq!(
        read(&shown.replace("demo__", "errand_data.demo__")).unwrap(),
        [
            r#"1 data/items.jsonl {"n": 1.10, "id": 1}"#,
            r#"2 data/items.jsonl {"s": "a�b \\u0000", "id": 2}"#,
            r#"3 data/items.jsonl {"n": "1e+999999", "s": "1e999999,", "id": 3}"#,
        ]
    );
    let exact = read("SELECT record_text FROM errand_data.demo__items WHERE key = '2'").unwrap();
    assert_eq!(exact, [r#"{"id":2,"s":"a\u0000b \\u0000"}"#]);
    let reached = "SELECT proname FROM pg_proc
        WHERE pronamespace = 'errand'::regnamespace AND has_function_privilege(oid, 'EXECUTE')
        UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'errand'::regnamespace
            AND has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')";
    assert_eq!(read(reached).unwrap(), [""; 0]);
    for sql in [
        "TABLE errand.records",
        "SELECT errand.enqueue('demo/sync')",
        "BEGIN READ WRITE; CREATE TABLE errand_data.t ()",
        "BEGIN READ WRITE; DROP VIEW errand_data.demo__items",
        "BEGIN READ WRITE; DELETE FROM errand_data.demo__items",
    ] {
        let refusal = read(sql).unwrap_err().to_string();
        let reasons = ["permission denied", "must be owner", "cannot delete from view"];
        assert!(reasons.iter().any(|reason| refusal.contains(reason)), "{sql}: {refusal}");
    }

    // A scheduler makes the views of a worker's runs, beside what is in their way.
    errand.sql("CREATE TABLE errand_data.demo__mine AS SELECT 'mine' AS whose");
    let (long, _serve) = ("L".repeat(63), errand.start("serve"));
    for dataset in ["mine", "a-b", "a_b", &format!("{long}1"), &format!("{long}2")] {
        sync_skill(&errand, dataset);
        errand.queue("sync");
    }
    errand.await_count("pg_views WHERE schemaname = 'errand_data'", 7);
    for view in &errand.json("views").as_array().unwrap()[1..] {
        let count = format!("SELECT count(*)::text FROM {}", view["view"].as_str().unwrap());
        assert_eq!(read(&count).unwrap(), ["3"], "{view}");
    }
    assert_eq!(errand.sql("TABLE errand_data.demo__mine"), ["mine"]);
    assert!(read("TABLE errand_data.demo__mine").is_err());

    assert_has(errand.cli("views add-reader errand").exits(2).stderr, "Errand's own role");
    assert_eq!(errand.json(&format!("views remove-reader {role}"))["is_dropped"], true);
    assert!(read("SELECT 'in'").is_err());
}

#[test]
fn a_view_of_ones_own_survives_a_restore_an_upgrade_and_a_purge_with_a_humble_role() {
    let provider = provider();
    let old = syncing(Errand::new(), &provider);
    old.run("sync");
    sync_skill(&old, "other");
    old.run("sync");
    old.cli("backup saved").exits(0);

    let errand = Errand::new();
    let url = errand.variable("DATABASE_URL");
    let (admin, role) = (|sql: &str| try_query(&as_superuser(url), sql).unwrap(), role_of(&errand));
    admin(&format!("REVOKE CREATE ON DATABASE {} FROM tester", &role["reader_".len()..]));
    let advice = "CREATE SCHEMA errand_data AUTHORIZATION tester";
    assert_has(errand.cli("views").exits(2).stderr, advice);
    admin(advice);
    let add = format!("views add-reader {role}");
    assert_has(errand.cli(&add).exits(2).stderr, &format!("CREATE ROLE {role} LOGIN"));
    errand.json("views");
    admin("CREATE VIEW public.everything AS TABLE errand_data.all_records");

    errand.cli(&format!("restore {}", old.root.path().join("saved").display())).exits(0);
    assert_eq!(admin("SELECT count(*)::text FROM public.everything"), ["6"]);
    admin(&format!("CREATE ROLE {role} LOGIN PASSWORD 'test'"));
    assert_eq!(errand.cli(&add).exits(0).stdout, "");
    let read = |sql| try_query(&url.replace("tester:", &format!("{role}:")), sql);
    admin("CREATE VIEW public.mine AS SELECT key, record -> 'n' FROM errand_data.demo__items");
    let earlier = errand.sql(
        "SELECT format('COMMENT ON %s %s IS ''Errand 0.0.1 other''', type, identity)
        FROM pg_description, pg_identify_object(classoid, objoid, 0)
        WHERE description ~ '^Errand [0-9]'",
    );
    errand.sql(&earlier.join(";"));
    errand.json("runs");
    assert_eq!(errand.count("pg_description WHERE description = 'Errand 0.0.1 other'"), 0);
    assert_eq!(admin("SELECT key FROM public.mine ORDER BY 1"), ["1", "2", "3"]);
    assert_eq!(read("SELECT count(*)::text FROM errand_data.demo__other").unwrap(), ["3"]);

    errand.cli("remove demo --purge").exits(0);
    assert_eq!(admin("SELECT key FROM public.mine"), [""; 0]);
    let left =
        errand.sql("SELECT viewname FROM pg_views WHERE schemaname = 'errand_data' ORDER BY 1");
    assert_eq!(left, ["all_records", "demo__items"]);
    assert_eq!(errand.json(&format!("views remove-reader {role}"))["is_dropped"], false);
    assert!(read("SELECT key FROM errand_data.demo__items").is_err());
}
