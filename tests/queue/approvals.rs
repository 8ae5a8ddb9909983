//! Approvals: what the operator sees, what a yes binds, and how long it lasts.

use crate::harness::*;

const OPERATOR: [(&str, &str); 1] = [("authorization", "Bearer operator")];

fn send_skill(path: &str) -> String {
    format!(
        "runner: api\nop: act\ntrigger: [webhook, 'cron(\"0 0 1 1 *\")']\nauth: [API_KEY]\ninputs: [{{ name: to, default: all }}]
http: {{ url: '{path}?key=${{env.API_KEY}}', body: {{ to: '${{to}}', event: '${{payload.id}}' }} }}"
    )
}

fn home() -> (Errand, Provider) {
    let provider = Provider::replaying([json!({ "sent": true })]);
    let errand = Errand::new().calling(&provider).with("API_KEY", "a-long-secret");
    errand.skill("send", &send_skill("/send"));
    (errand, provider)
}

#[test]
fn an_agents_write_waits_shows_its_request_and_only_the_operator_can_approve_it() {
    let (errand, provider) = home();
    let token = errand.agent("clerk", "connectors: [demo]");
    let (server, agent) = (errand.start("serve"), [("authorization", &*token)]);
    let (status, waiting) = server.post("/v1/demo/send", &agent, r#"{"to":"ada"}"#);
    let id = waiting["id"].as_str().unwrap();
    assert_eq!((status, &waiting["state"]), (202, &json!("awaiting_approval")));

    let listed: Value =
        serde_json::from_str(&http("GET", &server.url("/api/approvals"), &OPERATOR, "").1).unwrap();
    let request = &listed[0]["approval"]["requests"][0];
    assert_eq!(
        [&request["url"], &request["body"]],
        [&format!("{}/send?key=%5BAPI_KEY%5D", provider.url), r#"{"to":"ada"}"#]
    );
    assert_has(errand.cli("approvals").stdout, r#"    {"to":"ada"}"#);
    assert_eq!(
        (server.post(&format!("/api/runs/{id}/approve"), &agent, "").0, provider.count()),
        (401, 0)
    );

    // What was shown is what runs, whatever the file says by then.
    errand.skill("send", &send_skill("/edited"));
    errand.json("skills");
    assert_eq!(server.post(&format!("/api/runs/{id}/approve"), &OPERATOR, "").0, 200);
    assert_eq!(
        http("GET", &server.url(&format!("/v1/_runs/{id}")), &agent, ""),
        (200, r#"{"sent":true}"#.into())
    );
    assert_eq!(provider.targets(), ["/send?key=a-long-secret"]);
    assert_eq!(server.post(&format!("/api/runs/{id}/approve"), &OPERATOR, "").0, 400);
}

#[test]
fn a_webhook_waits_too_and_a_schedule_has_one_run_waiting_at_most() {
    let (errand, provider) = home();
    let (server, hook) =
        (errand.start("serve"), errand.json("hooks")[0]["token"].as_str().unwrap().to_owned());
    let id = server.post("/hooks/demo/send", &[("x-errand-token", &hook)], r#"{"id":7}"#).1["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        errand.json(&format!("runs show {id}"))["approval"]["requests"][0]["body"],
        r#"{"to":"all","event":7}"#
    );
    assert_eq!(
        server.post(&format!("/api/runs/{id}/reject"), &OPERATOR, "").1["state"],
        "cancelled"
    );
    for _ in 0..2 {
        errand.pretend_downtime("2 years");
        errand.await_count("schedules WHERE next_at > now()", 1);
        errand.sql("UPDATE run_data SET idempotency_key = NULL");
    }
    assert_eq!((errand.count("runs WHERE state = 'awaiting_approval'"), provider.count()), (1, 0));
}

#[test]
fn a_request_for_approval_expires_and_so_does_an_approval() {
    let (errand, provider) = home();
    errand.json("config demo --approval-lifetime 1h");
    let (unanswered, late) = (errand.queue("send"), errand.queue("send"));
    errand.sql(&format!(
        "UPDATE approvals SET since = now() - interval '61 min' WHERE run = {unanswered}"
    ));
    assert_has(errand.cli(&format!("runs approve {unanswered}")).exits(2).stderr, "is cancelled");
    assert_eq!(errand.count("audit WHERE event = 'expired'"), 1);

    errand.json(&format!("runs approve {late}"));
    errand.sql("UPDATE run_data SET approved_until = approved_until - interval '61 min'");
    let _worker = errand.start("worker");
    errand.await_count("runs WHERE error LIKE 'its approval expired%'", 1);
    assert_eq!(
        (errand.json(&format!("runs retry {late}"))["state"].clone(), provider.count()),
        (json!("awaiting_approval"), 0)
    );
}

#[test]
fn standing_approval_holds_for_one_version_on_one_instance() {
    let (errand, _provider) = home();
    errand.json("add demo@work");
    let stale = errand.queue("send");
    errand.json(&format!("runs approve {} --always --wait", errand.queue("send")));
    errand.run("send -i to=anyone");
    assert_eq!(errand.json("run demo@work/send --no-wait")["state"], "awaiting_approval");

    errand.skill("send", &send_skill("/edited"));
    errand.run_to("send", "awaiting_approval");
    assert_has(
        errand.cli(&format!("runs approve {stale} --always")).exits(2).stderr,
        "has been edited since",
    );
    errand.json("trust demo/send");
    errand.run("send");
    errand.json("trust demo/send --revoke");
    errand.run_to("send", "awaiting_approval");
}

#[test]
fn yes_approves_only_the_inputs_that_it_came_with() {
    let (errand, provider) = home();
    errand.queue("send -i to=everyone --idempotency-key k");
    errand.run_to("send -i to=me --idempotency-key k --yes", "awaiting_approval");
    assert_eq!(provider.count(), 0);
}

#[test]
fn a_changed_setting_makes_an_approved_run_ask_again() {
    let (errand, provider) = home();
    errand
        .manifest(json!({ "http": { "base_url": provider.url }, "config": { "account": "test" } }));
    errand.skill("send", &send_skill("/${config.account}"));
    errand.json(&format!("runs approve {}", errand.queue("send")));
    errand.json("config demo account=live");
    assert_has(errand.cli("approvals").stdout, "/live?key=");
}

#[test]
fn a_request_is_shown_when_the_steps_that_it_could_depend_on_are_skipped() {
    let (errand, _provider) = home();
    let steps = "[{ id: parent, if: input.re, url: /parent }, { url: /send, body: { thread: '${steps.parent.id}', text: hi } }]";
    errand
        .skill("reply", &format!("runner: api\nop: act\ninputs: [{{ name: re }}]\nsteps: {steps}"));
    let shown = |inputs: &str| {
        errand.json(&format!("runs show {}", errand.queue(inputs)))["approval"].take()
    };
    let (new, reply) = (shown("reply"), shown("reply -i re=1"));
    assert_eq!(
        json!([new["requests"][0]["body"], new["is_complete"]]),
        json!([r#"{"text":"hi"}"#, true])
    );
    assert_eq!(
        json!([column(reply["requests"].as_array().unwrap(), "method"), reply["is_complete"]]),
        json!([["GET"], false])
    );
}
