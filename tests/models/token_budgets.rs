//! Hard budgets for models.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::harness::*;

/// It calls a tool for ever, and each turn uses what it is allowed of 500 tokens.
fn runaway() -> Model {
    Model::new(|turn| {
        Say::call("list_data", json!({})).using(300, turn.max_output.unwrap().min(200))
    })
}

fn usage(errand: &Errand, scope: &str) -> Value {
    errand
        .json("usage")
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["scope"] == scope)
        .unwrap()
        .clone()
}

fn set_prices(errand: &Errand, prices: &str) {
    std::fs::write(errand.home.join("prices.json"), prices).unwrap();
}

#[test]
fn a_runaway_stops_within_its_tokens_and_for_good() {
    let model = runaway();
    let errand = Errand::new().asking(&model);
    errand.llm_skill("loop", "budget: {tokens: 4000, attempts: 5}", "Loop.");
    let error = errand.fails("loop");
    assert_has(&error, "budget of 4000 `tokens`, set for demo/loop");
    let run = &errand.json("runs")[0];
    assert!((3000..=4000).contains(&run["tokens"].as_i64().unwrap()), "{run}");
    assert_eq!(run["attempts"], 1);
    assert!(
        model
            .turns()
            .iter()
            .all(|turn| turn.max_output.unwrap() + 300 + 500 * turn.number as u64 <= 4000)
    );
}

#[test]
fn a_runaway_with_no_budget_at_all_stops_too() {
    let greedy = Model::saying([Say::call("list_data", json!({})).using(1000, 15_000)]);
    for (model, error) in [(runaway(), "budget of 50 turns"), (greedy, "budget of 500000 `tokens`")]
    {
        let errand = Errand::new().asking(&model);
        errand.llm_skill("loop", "", "Loop.");
        assert_has(errand.fails("loop"), error);
    }
}

/// Case 28, a hundred times larger, so that the prompt fits.
#[test]
fn concurrent_calls_never_reserve_more_than_the_budget() {
    let (gate, flying, peak) =
        (Gate::default(), AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let model = Model::new({
        let (gate, peak) = (gate.clone(), peak.clone());
        move |_| {
            peak.fetch_max(flying.fetch_add(1, SeqCst) + 1, SeqCst);
            gate.pass();
            flying.fetch_sub(1, SeqCst);
            Say::text("Done.")
        }
    });
    let errand = Errand::new().asking(&model);
    errand.llm_skill("ask", "max_output: 38000, budget: {daily_tokens: 100000}", "Ask.");
    (0..10).for_each(|_| drop(errand.queue("ask")));
    let _workers = [errand.start("worker --concurrency 5"), errand.start("worker --concurrency 5")];
    // Each of the ten has its request's permit, which is the step before reserving.
    errand.await_count("runs WHERE requests = 1", 10);
    model.await_count(2);
    assert_eq!(errand.count("model_calls"), 2);
    gate.open();
    errand.await_count("runs WHERE state = 'succeeded'", 10);
    assert_eq!((peak.load(SeqCst), usage(&errand, "demo/ask")["tokens"].clone()), (2, json!(1200)));
}

/// Case 29.
#[test]
fn a_retry_does_not_reset_the_limit() {
    for key in ["turns", "requests"] {
        let model = Model::new(|turn| match turn.number {
            1 => Reply::Hangup.into(),
            _ => Say::call("list_data", json!({})),
        });
        let errand = Errand::new().asking(&model);
        errand.llm_skill("loop", &format!("budget: {{{key}: 3, attempts: 5}}"), "Loop.");
        assert_has(errand.fails("loop"), &format!("budget of 3 {key}"));
        assert_eq!((model.count(), errand.json("runs")[0]["attempts"].clone()), (3, json!(2)));
    }
}

/// Case 30.
#[test]
fn a_call_with_no_usage_is_charged_its_reservation_as_an_estimate() {
    for (say, state) in [
        (Reply::Hangup.into(), "failed"),
        (Say::text("a").cut_off(), "failed"),
        (Say::text("a").without_usage(), "succeeded"),
    ] {
        let model = Model::saying([say]);
        let errand = Errand::new().asking(&model);
        errand.llm_skill("ask", "max_output: 1000, budget: {attempts: 1}", "Ask.");
        assert_eq!(errand.cli("run demo/ask --json").json()["state"], state);
        let (spent, reserved) = (usage(&errand, "*"), model.turns()[0].request.body.len() + 1000);
        assert_eq!([&spent["tokens"], &spent["estimated_tokens"]], [reserved; 2]);
        assert_eq!(errand.json("audit")[0]["detail"]["spend"]["estimated_tokens"], reserved);
    }
}

#[test]
fn what_a_killed_worker_had_reserved_stays_spent() {
    let gate = Gate::default();
    let model = Model::new(move |turn| {
        if turn.number == 0 {
            gate.pass();
        }
        Say::text("Done.")
    });
    let errand = Errand::new().asking(&model).with("ERRAND_LEASE", "2s");
    errand.llm_skill("ask", "max_output: 5000, budget: {tokens: 9000}", "Ask.");
    let (id, worker) = (errand.queue("ask"), errand.start("worker"));
    model.await_count(1);
    drop(worker);
    let _worker = errand.start("worker");
    errand.await_state(&id, "succeeded");
    let turns = model.turns();
    let (input, lost) =
        (turns[0].request.body.len() as u64, turns[0].request.body.len() as u64 + 5000);
    assert!(turns[1].max_output.unwrap() <= 9000 - lost - input);
    assert_eq!(errand.json("runs")[0]["tokens"], lost + 120);
}

#[test]
fn a_run_over_a_daily_budget_waits_visibly_for_the_next_day_or_a_higher_budget() {
    let model =
        Model::new(|turn| Say::text("Done.").using(500, turn.max_output.unwrap().min(2500)));
    let errand = Errand::new().asking(&model);
    errand.manifest(json!({ "budget": { "daily_tokens": 3500 } }));
    errand.llm_skill("first", "max_output: 2000", "Ask.");
    errand.llm_skill("second", "max_output: 2000", "Ask.");
    errand.run("first");
    let waiting = errand.cli("run demo/second --json").exits(1);
    let (run, id) = (waiting.json(), waiting.json()["id"].as_str().unwrap().to_owned());
    assert_has(&run["waiting_for"], "demo has used 2500 of its `daily_tokens` of 3500");
    assert_has(waiting.stderr, "errand budget demo --daily-tokens");
    assert_eq!(json!([run["state"], run["attempts"], model.count()]), json!(["queued", 0, 1]));
    assert_eq!(
        errand.count("runs WHERE run_at::date > now()::date AND run_at::time < '00:00:05'"),
        1
    );

    errand.sql("UPDATE daily_spend SET day = day - 1; UPDATE model_calls SET day = day - 1; UPDATE queue SET run_at = now()");
    let _worker = errand.start("worker");
    errand.await_state(&id, "succeeded");
    let id = errand.queue("first");
    errand.await_count("runs WHERE waiting_for IS NOT NULL", 1);
    errand.json("budget demo --daily-tokens 10k");
    errand.await_state(&id, "succeeded");
    assert_has(errand.cli("usage").stdout, "5000 of 10000");
    assert_eq!(errand.json("usage --days 2")[0]["tokens"], 7500);
}

#[test]
fn the_installations_budgets_hold_for_every_skill() {
    let model = runaway();
    let errand = Errand::new().asking(&model);
    errand.llm_skill("loop", "budget: {tokens: 1M}", "Loop.");
    errand.json("budget --tokens 3000");
    assert_has(errand.fails("loop"), "3000 `tokens`, set for the installation");
    errand.json("budget --tokens default --daily-tokens 6000");
    errand.run_to("loop", "queued");
    assert!((5000..=6000).contains(&usage(&errand, "*")["tokens"].as_i64().unwrap()));
    errand.json("budget --daily-tokens 100");
    assert_has(
        errand.fails("loop"),
        "does not fit in the `daily_tokens` budget of the installation",
    );
}

#[test]
fn dollars_follow_the_operators_prices_and_an_unpriced_model_is_an_error_only_under_a_dollar_budget()
 {
    let model = Model::saying([Say::text("Done.").using(1000, 100).cached(600).reasoning(40)]);
    let errand = Errand::new().asking(&model);
    errand.llm_skill("free", "", "Ask.");
    errand.llm_skill("paid", "budget: {daily_usd: 0.10}", "Ask.");
    errand.run("free");
    assert_eq!(usage(&errand, "*")["unpriced_tokens"], 1100);
    assert_has(errand.fails("paid"), "`small` has no price; add it to prices.json");
    assert_eq!(model.count(), 1);

    set_prices(&errand, r#"{"small": {"input": 50, "output": 200, "cached": 5}}"#);
    assert_eq!(errand.run("paid")["usd"].to_string(), "0.043");
    let first = &model.turns()[1];
    assert!(first.request.body.len() as u64 * 50 + first.max_output.unwrap() * 200 <= 100_100);
    set_prices(&errand, r#"{"small": {"inptu": 1}}"#);
    let second = errand.cli("run demo/paid --json").exits(1);
    assert_has(&second.stderr, "prices.json: unknown field `inptu`");
    assert_has(&second.json()["waiting_for"], "used $0.043 of its `daily_usd` of $0.10");
}

#[test]
fn a_provider_that_ignores_the_cap_fails_the_run() {
    let errand = Errand::new().asking(&Model::saying([Say::text("Done.").using(100, 9000)]));
    errand.llm_skill("ask", "budget: {tokens: 3000}, outputs: [a.md]", "Ask.");
    assert_has(errand.fails("ask"), "it has used 9100");
}

#[test]
fn a_called_skill_spends_its_callers_budget_too() {
    let model = Model::new(|turn| match turn.prompt.starts_with("Delegate") {
        true => Say::call("demo__inner", json!({})),
        false => Say::call("list_data", json!({})).using(300, turn.max_output.unwrap().min(200)),
    });
    let errand = Errand::new().asking(&model);
    errand.llm_skill("outer", "tools: [inner], budget: {tokens: 5000}", "Delegate.");
    errand.llm_skill("inner", "budget: {tokens: 1M}", "Loop.");
    assert_has(errand.fails("outer"), "5000 `tokens`, set for demo/outer");
    let total = usage(&errand, "*")["tokens"].clone();
    assert!((4000..=5000).contains(&total.as_i64().unwrap()));
    assert_eq!(
        [&usage(&errand, "demo/outer")["tokens"], &usage(&errand, "demo")["tokens"]],
        [&total; 2]
    );
}

#[test]
fn a_conversation_that_fits_still_fits_after_a_failed_attempt() {
    let provider = Provider::new(|_| Reply::bytes("text/plain", "word ".repeat(7000)));
    let model = Model::new(|turn| match (turn.number, turn.results.len() as u64) {
        (3, _) => Reply::empty(503).into(),
        (_, results @ ..3) => {
            Say::call("http_request", json!({ "url": "/long" })).using(500 + results * 9000, 20)
        }
        _ => Say::text("Done.").using(27_500, 20),
    });
    let errand = Errand::new().asking(&model).calling(&provider);
    errand.llm_skill("read", "tools: [http], budget: {tokens: 100k}", "Read.");
    assert_eq!(errand.run("read")["attempts"], 2);
}

/// OpenRouter, which says what each call cost.
fn charging(mut usage: Value) -> (Errand, Model) {
    (usage["prompt_tokens"], usage["completion_tokens"]) = (300.into(), 20.into());
    let choice = json!({ "message": { "content": "Done." }, "finish_reason": "stop" });
    let reply = Reply::from(json!({ "choices": [choice], "usage": usage }));
    let model = Model::saying([reply.into()]);
    (Errand::new().with("OPENROUTER_BASE_URL", &model.url), model)
}

#[test]
fn the_cost_that_a_provider_reports_counts_against_the_default_cap() {
    let (errand, model) = charging(json!({ "cost": 9 }));
    errand.llm_skill("ask", "model: someone/new", "Ask.");
    for _ in 0..2 {
        assert_eq!(errand.run("ask")["usd"].to_string(), "9.00");
    }
    let third = errand.cli("run demo/ask --json").exits(1).json();
    assert_has(&third["waiting_for"], "has used $18.00 of its `daily_usd` of $20.00");
    assert_has(&third["waiting_for"], "add the price of `someone/new`");
    assert_has(errand.cli("usage").stdout, "$18.00 of $20.00");
    assert_eq!(model.count(), 2);
}

#[test]
fn a_reported_cost_takes_the_place_of_the_list_price_and_includes_the_vendors_bill() {
    let upstream = json!({ "upstream_inference_cost": 2 });
    for (reported, charged) in [
        (json!({ "cost": 0.1, "is_byok": true, "cost_details": upstream }), "2.10"),
        (json!({ "cost": 2, "is_byok": false, "cost_details": upstream }), "2.00"),
        (json!({ "cost": 0 }), "0.00"),
    ] {
        let (errand, _model) = charging(reported);
        errand.llm_skill("ask", "", "Ask.");
        errand.run("ask");
        assert_eq!(usage(&errand, "*")["usd"].to_string(), charged);
    }
}

#[test]
fn a_hosted_model_with_no_price_counts_at_the_highest_until_it_has_one() {
    let model = Model::saying([Say::text("Done.").using(1000, 15_000)]);
    let errand = Errand::new().with("ANTHROPIC_BASE_URL", &model.url);
    errand.llm_skill("ask", "model: claude-next", "Ask.");
    let run = errand.run("ask");
    assert_eq!(run["usd"].to_string(), "9.15");
    assert_has(&run["notices"], "`claude-next` has no price");
    errand.run("ask");
    errand.run_to("ask", "queued");
    set_prices(&errand, r#"{"claude-next": {"input": 1, "output": 2}}"#);
    assert_eq!(errand.run("ask")["usd"].to_string(), "0.031");
}
