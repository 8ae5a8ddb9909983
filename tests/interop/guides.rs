//! Runs the guides' commands in the scheduler's home, with the server and the worker in their own.

use super::layout::Layout;
use super::tutorial::{commands, shell, with_a_shell};
use crate::harness::*;

const SYNC: &str = include_str!("../../docs/guides/sync-an-api.md");
const WEBHOOK: &str = include_str!("../../docs/guides/take-a-webhook.md");
const AGENT: &str = include_str!("../../docs/guides/give-an-agent-tools.md");
const FAILURE: &str = include_str!("../../docs/guides/debug-a-failed-run.md");

#[test]
fn the_guides_work_with_each_role_in_a_home_of_its_own() {
    let shop = Provider::new(|request| match (request.path(), request.number("page")) {
        _ if request.header("authorization") != "Bearer shop-token" => Reply::empty(401),
        ("/customers", 1) => json!([{ "id": 7, "updated_at": "2026-01-01T00:00:00Z" }]).into(),
        ("/refunds", _) if request.json()["order"] != 1001 => Reply::empty(404),
        _ => json!([]).into(),
    });
    let errand = with_a_shell().with_program("openssl").with_program("cut");
    std::os::unix::fs::symlink(&errand.home, errand.root.path().join(".errand")).unwrap();
    let roles = Layout::SeparateHomes.serve(&errand);
    let server = &roles.server;
    let follow = |script: &str| {
        let script = script
            .replace("https://shop.example", &shop.url)
            .replace("http://127.0.0.1:7878", &server.url(""))
            .replace(
                "errand auth set shop SHOP_TOKEN",
                "echo shop-token | errand auth set shop SHOP_TOKEN",
            )
            .replace(
                "errand auth set shop SHOP_HOOK",
                "echo SECRET | errand auth set shop SHOP_HOOK",
            )
            .replace("errand serve\n", "");
        shell(&errand, &script).stdout
    };
    let customers = || {
        std::fs::read_to_string(errand.home.join("connectors/shop/data/customers.jsonl")).unwrap()
    };

    assert_has(follow(&commands(SYNC)), "1 added");
    assert_has(follow(&commands(WEBHOOK)), "customer-changed");
    wait_until("the delivery's record is in the file", || customers().contains("2026-03-01"));

    let agent = commands(AGENT);
    let (asking, deciding) = agent.split_once("errand approvals").unwrap();
    let asked: Value = serde_json::from_str(&follow(asking)).unwrap();
    let id = asked["id"].as_str().unwrap();
    assert_has(follow(&format!("errand approvals{}", deciding.replace("ID", id))), "/refunds");
    errand.await_state(id, "succeeded");

    let (_, failed) =
        server.post("/v1/shop/refund", &[("authorization", "Bearer operator")], r#"{"order": 2}"#);
    assert_has(follow(&commands(FAILURE).replace("ID", failed["id"].as_str().unwrap())), "404");
    assert_eq!(shop.targets().iter().filter(|target| *target == "/refunds").count(), 2);
}
