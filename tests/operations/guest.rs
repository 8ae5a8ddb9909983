//! Errand is a safe guest in an application's database.

use crate::harness::*;

const NOTE: &str = "{ runner: store, outputs: [notes.jsonl] }";

/// It has some of Errand's own names, and keeps its migrations as Errand does.
const APPLICATION: &str = "
    SET search_path = public;
    CREATE TYPE mood AS ENUM ('glad');
    CREATE FUNCTION file_id(uuid) RETURNS integer LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE VIEW moods AS SELECT enum_range(NULL::mood);
    CREATE SCHEMA shop;
    CREATE TABLE shop.people AS SELECT 'glad'::mood AS mood;
    CREATE TRIGGER touch BEFORE UPDATE ON shop.people FOR EACH ROW EXECUTE FUNCTION touch();
    CREATE VIEW shop.moods AS TABLE moods";

fn assert_application_is_whole(errand: &Errand) {
    assert_eq!(errand.sql("SELECT mood::text FROM shop.people"), ["glad"]);
    assert_eq!(errand.count("shop.moods"), 1);
    assert_eq!(errand.count("pg_trigger WHERE tgname = 'touch'"), 1);
    assert_eq!(errand.sql("SELECT public.file_id(gen_random_uuid())::text"), ["1"]);
}

fn backup_of_a_note() -> (Errand, String) {
    let old = Errand::new();
    old.skill("note", NOTE);
    old.run("note");
    old.cli("backup saved").exits(0);
    let restore = format!("restore {}", old.root.path().join("saved").display());
    (old, restore)
}

#[test]
fn a_restore_and_a_backup_touch_nothing_of_an_applications() {
    let (_old, restore) = backup_of_a_note();
    let errand = Errand::blank();
    errand.sql(APPLICATION);
    errand.json("runs");
    errand.cli(&restore).exits(0);
    assert_application_is_whole(&errand);
    assert_eq!(errand.json("records demo"), json!([{}]));

    errand.sql("CREATE TABLE public.customers AS SELECT 'private' AS name");
    let tables = errand.json("backup again")["rows"].clone();
    assert_eq!((&tables["records"], &tables["customers"]), (&json!(1), &Value::Null));
}

#[test]
fn an_applications_tables_may_have_errands_names() {
    let errand = Errand::blank();
    errand.sql(
        "CREATE TABLE public.files AS SELECT 'theirs' AS name;
        CREATE TABLE public._sqlx_migrations AS SELECT 1::bigint AS version, ''::bytea AS checksum",
    );
    errand.skill("note", NOTE);
    errand.run("note");
    assert_eq!(errand.sql("SELECT name FROM public.files"), ["theirs"]);
    assert_eq!(errand.count("pg_class WHERE relnamespace = 'public'::regnamespace"), 2);
}

#[test]
fn a_restore_stops_at_whatever_is_built_on_errands_tables() {
    let (_old, restore) = backup_of_a_note();
    let errand = Errand::blank();
    errand.json("runs");
    for (make, drop, name) in [
        ("CREATE VIEW public.jobs AS TABLE run_data", "DROP VIEW public.jobs", "view public.jobs"),
        ("CREATE TABLE public.t (run bigint REFERENCES run_data)", "DROP TABLE t", "t_run_fkey"),
        ("CREATE TABLE public.t (run run_data)", "DROP TABLE t", "column run of table public.t"),
        ("CREATE TABLE errand.mine ()", "DROP TABLE mine", "mine"),
        ("CREATE INDEX mine ON run_data (actor)", "DROP INDEX mine", "index mine"),
    ] {
        errand.sql(make);
        let refusal = errand.cli(&restore).exits(2).stderr;
        assert_has(&refusal, name);
        assert_has(&refusal, "which Errand did not make");
        errand.sql(drop);
    }
    errand.cli(&restore).exits(0);
}

#[test]
fn a_schema_that_an_administrator_made_is_all_that_the_role_needs() {
    let (_old, restore) = backup_of_a_note();
    let errand = Errand::blank();
    let name = &errand.sql("SELECT current_database()")[0];
    let change =
        |how: &str| errand.sql(&how.replace("RIGHT", &format!("CREATE ON DATABASE {name}")));
    change("REVOKE RIGHT FROM tester");
    assert_has(errand.cli("runs").exits(1).stderr, "CREATE SCHEMA errand AUTHORIZATION");
    change("GRANT RIGHT TO tester; CREATE SCHEMA errand; REVOKE RIGHT FROM tester");
    errand.json("runs");
    errand.cli(&restore).exits(0);
    assert_eq!(errand.json("records demo"), json!([{}]));
}

#[test]
fn a_released_database_moves_to_its_own_schema_and_leaves_the_application_where_it_is() {
    let errand = crate::operations::upgrades::released();
    errand.sql(APPLICATION);
    errand.sql("CREATE VIEW shop.jobs AS SELECT id FROM runs");
    let mut commands: Vec<Daemon> = (0..3).map(|_| errand.spawn("runs")).collect();
    commands.iter_mut().for_each(|command| assert_eq!(command.exit_code(), Some(0)));
    assert_application_is_whole(&errand);
    assert_eq!((errand.count("errand.runs"), errand.count("shop.jobs")), (10, 10));
    let left = errand.sql(
        "SELECT relname::text FROM pg_class
        WHERE relnamespace = 'public'::regnamespace AND relkind <> 'i'
        UNION SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace ORDER BY 1",
    );
    assert_eq!(left, ["_sqlx_migrations", "file_id", "moods", "touch"]);
    let stops_the_release = "SELECT version::text FROM public._sqlx_migrations";
    assert_eq!(errand.sql(stops_the_release), ["20"]);
}
