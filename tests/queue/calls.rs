//! Skills that a model calls.

use crate::harness::*;

const ECHO: &str = "runner: store\ninputs: [{ name: word, required: true }]";

#[test]
fn a_model_calls_only_the_skills_in_its_tools_each_as_a_run_of_its_own() {
    let model = Model::saying([
        Say::calls([
            ("demo__echo", json!({ "word": "own" })),
            ("other__echo", json!({ "word": "far" })),
            ("demo__echo", json!({})),
        ]),
        Say::text("Done."),
    ]);
    let errand = Errand::new().asking(&model);
    errand.skill("echo", ECHO);
    errand.skill("unlisted", ECHO);
    errand.write("../other/skills/echo.md", format!("---\n{ECHO}\n---\n"));
    errand.llm_skill("ask", "tools: [echo, other/echo]", "Ask.");
    let id = errand.run("ask")["id"].as_str().unwrap().to_owned();
    let turn = model.turns().pop().unwrap();
    assert_eq!(turn.tools[4..], ["demo__echo", "other__echo"]);
    assert_eq!(
        turn.results,
        [r#"{"word":"own"}"#, r#"{"word":"far"}"#, "Error: echo needs the input `word`"]
    );
    assert_eq!(errand.count(&format!("audit WHERE actor = 'run:{id}' AND event = 'succeeded'")), 2);
    assert_has(errand.cli(&format!("runs show {id}")).stdout, r#"other__echo {"word":"far"}"#);
}

#[test]
fn calls_nest_only_so_deep_and_never_deadlock_a_full_worker_or_a_limit() {
    let model = Model::new(|turn| match turn.results.first() {
        None => Say::call("demo__again", json!({})),
        Some(result) => Say::text(result),
    });
    let errand = Errand::new().asking(&model);
    errand.manifest(json!({ "budget": { "concurrency": 2 } }));
    let keys = "tools: [again], budget: {concurrency: 2}, queue: {key: all, concurrency: 2}";
    errand.llm_skill("again", keys, "Again.");
    let ids = [(); 3].map(|()| errand.queue("again"));
    let _worker = errand.start("worker --concurrency 2");
    errand.await_count("runs WHERE state = 'succeeded'", 15);
    assert_has(&errand.json(&format!("runs show {}", ids[2]))["result"], "only 4 deep");
}

#[test]
fn a_write_that_a_model_calls_waits_for_the_operator_and_is_asked_for_once() {
    let provider = Provider::replaying([json!({})]);
    let model = Model::saying([Say::call("demo__send", json!({})), Say::text("Asked.")]);
    let errand = Errand::new().asking(&model).calling(&provider);
    errand.skill("send", "runner: api\nop: act\nhttp: { method: POST, url: /send }");
    errand.llm_skill("ask", "tools: [send]", "Ask.");
    assert_has(&errand.run("ask --yes")["notices"], "awaits approval");
    errand.run("ask");
    assert_has(&model.turns()[3].results[0], "already awaits");
    let waiting = errand.json("runs --state awaiting_approval");
    assert_eq!((waiting.as_array().unwrap().len(), provider.count()), (1, 0));
    errand.json(&format!("runs approve {} --wait", waiting[0]["id"].as_str().unwrap()));
    assert_eq!(provider.count(), 1);
}

#[test]
fn a_caller_whose_child_has_written_is_never_started_over() {
    let (provider, gate) = (Provider::replaying([json!({})]), Gate::default());
    let model = Model::new(move |turn| {
        if !turn.results.is_empty() {
            gate.pass();
        }
        Say::call("demo__send", json!({}))
    });
    let errand = Errand::new().asking(&model).with("ERRAND_LEASE", "2s");
    errand.manifest(json!({ "http": { "base_url": provider.url }, "autonomy": "act" }));
    errand.skill("send", "runner: api\nop: act\nhttp: { method: POST, url: /send }");
    errand.llm_skill("ask", "tools: [send]", "Ask.");
    let (id, worker) = (errand.queue("ask"), errand.start("worker"));
    model.await_count(2);
    drop(worker);
    let _worker = errand.start("worker");
    errand.await_state(&id, "uncertain");
    assert_eq!((provider.count(), model.count()), (1, 2));
}

#[test]
fn cancelling_a_caller_cancels_the_run_that_it_waits_for() {
    let (provider, _gate) = Provider::gated();
    let model = Model::saying([Say::call("demo__slow", json!({}))]);
    let errand = Errand::new().asking(&model).calling(&provider);
    errand.skill("slow", "runner: api\nhttp: { url: /slow }");
    errand.llm_skill("ask", "tools: [slow]", "Ask.");
    let (id, _worker) = (errand.queue("ask"), errand.start("worker"));
    provider.await_count(1);
    errand.json(&format!("runs cancel {id}"));
    errand.await_count("runs WHERE state = 'cancelled'", 2);
}

#[test]
fn a_caller_that_waits_for_a_new_day_comes_back_to_the_same_run() {
    let provider = Provider::replaying([json!({})]);
    let model =
        Model::new(|turn| match (turn.prompt.starts_with("Delegate"), turn.results.len()) {
            (true, 0) => Say::call("demo__refund", json!({})),
            (false, 0) => Say::call("http_request", json!({ "method": "POST", "url": "/refund" }))
                .using(2500, 100),
            _ => Say::text("Done."),
        });
    let errand = Errand::new().asking(&model);
    errand.manifest(json!({ "http": { "base_url": provider.url }, "autonomy": "act" }));
    errand.llm_skill("outer", "op: act, tools: [refund]", "Delegate.");
    errand.llm_skill("refund", "op: act, tools: [http], budget: {daily_tokens: 3000}", "Refund.");
    let (id, _worker) = (errand.queue("outer"), errand.start("worker"));
    errand.await_count("runs WHERE waiting_for LIKE 'a new day%'", 2);
    errand.json("budget demo/refund --daily-tokens 1M");
    errand.await_state(&id, "succeeded");
    assert_eq!((provider.count(), errand.count("runs")), (1, 2));
}

#[test]
fn a_called_skills_wait_for_its_rate_is_off_its_callers_clock() {
    let provider = Provider::replaying([json!({})]);
    let model = Model::saying([
        Say::calls([("demo__send", json!({})), ("demo__send", json!({}))]),
        Say::text("Done."),
    ]);
    let errand = Errand::new().asking(&model);
    errand.manifest(json!({ "http": { "base_url": provider.url }, "autonomy": "act" }));
    errand.skill(
        "send",
        "runner: api\nop: act\nbudget: { rate: 1/12s }\nhttp: { method: POST, url: /send }",
    );
    errand.llm_skill("ask", "tools: [send], budget: {timeout: 10s}", "Ask.");
    errand.run("ask");
    assert_eq!(provider.count(), 2);
}
