//! Runs the commands in docs/queue.md, with the application and the server on loopback.

use super::layout::Layout;
use super::tutorial::{commands, shell, with_a_shell};
use crate::harness::*;
use crate::queue::sql_enqueue::application;

const GUIDE: &str = include_str!("../../docs/queue.md");

#[test]
fn the_guide_queues_the_jobs_that_it_says() {
    follow(Layout::OneProcess, "shop");
}

#[test]
fn the_guide_works_with_each_role_in_a_home_of_its_own() {
    follow(Layout::SeparateHomes, "other_shop");
}

/// All tests share one Postgres, so each names the application's role differently.
fn follow(layout: Layout, role: &str) {
    let shop = Provider::new(|_| json!({}));
    let errand = with_a_shell().with_program("cut");
    std::os::unix::fs::symlink(BINARIES.join("psql"), errand.root.path().join("bin/psql")).unwrap();
    let url = application(&errand, role);
    errand.sql("CREATE TABLE public.orders (id integer, customer text)");
    errand.sql(&format!("GRANT ALL ON orders TO {role}"));
    let errand = errand.with("SHOP_DATABASE_URL", &url);
    let script = commands(GUIDE).replace("https://shop.example", &shop.url);
    let script = script.replace("~/.errand", errand.home.to_str().unwrap());
    let script = script.replace("TO shop", &format!("TO {role}"));
    assert!(!script.contains("https://"), "every address must be the test's own");
    let (before, after) = script.split_once("errand serve\n").unwrap();

    let token = shell(&errand, &format!("{before}echo \"$TOKEN\"")).stdout;
    let roles = layout.serve(&errand);
    let after = after.replace("http://127.0.0.1:7878", &roles.server.url(""));
    let shown = shell(&errand, &format!("cd \"$ERRAND_HOME\"\nTOKEN={token}{after}")).stdout;
    assert_has(&shown, r#"{"id":"1"}[{"id":"2"},{"id":"3"}]"#);
    assert_has(&shown, r#"{"id":"4","skill":"shop/receipt","state":"queued""#);
    assert_has(&shown, r#"{"id":"4","state":"cancelled"}"#);

    errand.await_count("runs WHERE state = 'succeeded'", 5);
    assert_eq!(errand.sql("SELECT id FROM runs WHERE state IN ('queued', 'running')"), ["5"]);
    let (receipts, others): (Vec<_>, Vec<_>) =
        shop.requests().into_iter().partition(|request| request.path() == "/receipts");
    let orders = receipts.iter().map(|request| request.json()["order"].to_string());
    assert_eq!(Vec::from_iter(orders.filter(|order| order != "3")), ["1", "2", "6"]);
    assert_eq!((receipts.len(), others.len()), (4, 1));
}
