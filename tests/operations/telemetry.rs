//! Traces, JSON logs and metrics.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::HeaderMap;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use prost::Message;

use crate::harness::*;

const OPERATOR: (&str, &str) = ("authorization", "Bearer operator");

/// An OTLP receiver. It keeps each span as JSON, with its resource's attributes among its own.
struct Collector {
    url: String,
    spans: Arc<Mutex<Vec<Value>>>,
}

impl Collector {
    fn start() -> Self {
        let spans = Arc::<Mutex<Vec<Value>>>::default();
        let own = spans.clone();
        let receive = async move |headers: HeaderMap, body: Bytes| {
            assert_eq!(headers["x-team"], "night shift");
            for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
                let resource = batch.resource.unwrap().attributes;
                for span in batch.scope_spans.into_iter().flat_map(|scope| scope.spans) {
                    let mut kept = json!({
                        "name": span.name, "trace": hex::encode(span.trace_id), "id": hex::encode(span.span_id),
                        "parent": hex::encode(span.parent_span_id), "events": span.events.len(),
                        "failed": span.status.is_some_and(|status| status.code == 2),
                    });
                    for KeyValue { key, value, .. } in
                        resource.iter().cloned().chain(span.attributes)
                    {
                        kept[key] = match value.unwrap().value.unwrap() {
                            Any::StringValue(text) => text.into(),
                            Any::IntValue(number) => number.into(),
                            other => format!("{other:?}").into(),
                        };
                    }
                    own.lock().unwrap().push(kept);
                }
            }
        };
        let url = block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let routes = axum::Router::new().route("/v1/traces", axum::routing::post(receive));
            tokio::spawn(axum::serve(listener, routes).into_future());
            url
        });
        Self { url, spans }
    }

    #[track_caller]
    fn find(&self, key: &str, value: &str) -> Value {
        let spans = self.spans.lock().unwrap();
        let found = spans.iter().find(|span| span[key] == value).cloned();
        found.unwrap_or_else(|| panic!("no span with {key} {value} in {spans:#?}"))
    }

    /// The names of a span and of those below it, indented.
    fn tree(&self, root: &Value) -> String {
        let mut children = self.spans.lock().unwrap().clone();
        children.retain(|span| span["parent"] == root["id"] && span["trace"] == root["trace"]);
        let mut below: Vec<String> = children.iter().map(|child| self.tree(child)).collect();
        below.sort();
        let below: String = below.concat().lines().map(|line| format!("  {line}\n")).collect();
        format!("{}\n{below}", root["name"].as_str().unwrap())
    }
}

#[test]
fn one_trace_leads_from_a_webhook_through_the_queue_to_providers_and_models() {
    const CALLERS_TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let (collector, provider) = (Collector::start(), Provider::new(|_| json!({})));
    let model = Model::saying([Say::call("fetch", json!({})), Say::text("Done.").using(70, 9)]);
    let errand = Errand::new().calling(&provider).asking(&model).with("KEY", "the-secret-key");
    errand.skill(
        "fetch",
        "{ runner: api, auth: [KEY], http: { url: '/bot${env.KEY}/items?private=query' } }",
    );
    errand.llm_skill("think", "trigger: webhook, tools: [fetch]", "A private prompt.");
    errand.skill("then", "{ runner: store, after: think, records: { error_if: 'true' } }");
    errand.skill("tell", "{ runner: store, trigger: incident }");
    errand.skill("nightly", "{ runner: store, trigger: 'cron(\"0 0 1 1 *\")' }");
    errand.skill("note", "runner: store\noutputs: [notes.jsonl]");
    errand.skill("noted", "runner: store\ntrigger: record(note)");
    // So long a delay that every span which arrives was flushed at an exit.
    let variables = format!(
        "OTEL_EXPORTER_OTLP_ENDPOINT={}\nOTEL_EXPORTER_OTLP_HEADERS=x-team=night%20shift\nOTEL_BSP_SCHEDULE_DELAY=600000\n",
        collector.url
    );
    let far = errand.elsewhere().with("OTEL_SERVICE_NAME", "far").with("ERRAND_LOG_FORMAT", "json");
    [&errand, &far].iter().for_each(|home| home.write("../../.env", &variables));
    let mut roles = [errand.start("server"), errand.start("scheduler"), far.spawn("worker")];

    let token = errand.json("hooks")[0]["token"].as_str().unwrap().to_owned();
    let hooked = roles[0].post(&format!("/hooks/demo/think?token={token}"), &[], "{}").1;
    let traceparent = format!("00-{CALLERS_TRACE}-b7ad6b7169203331-01");
    assert_eq!(
        roles[0].post("/v1/demo/note", &[OPERATOR, ("traceparent", &traceparent)], "").0,
        200
    );
    errand.pretend_downtime("400 days");
    errand.await_count("runs WHERE finished_at IS NOT NULL", 7);
    roles.iter().for_each(|role| role.signal(Signal::TERM));
    roles.iter_mut().for_each(|role| assert_eq!(role.exit_code(), Some(0)));

    let webhook = collector.find("url.path", "/hooks/demo/think");
    assert_eq!(
        collector.tree(&webhook),
        "\
POST /hooks
  queue demo/think
    run demo/think
      chat small
        POST
      chat small
        POST
      queue demo/fetch
        run demo/fetch
          GET
      queue demo/then
        run demo/tell
        run demo/then
"
    );
    let (run, get) = (collector.find("name", "run demo/think"), collector.find("name", "GET"));
    assert_eq!(
        json!([webhook["parent"], webhook["service.name"], run["service.name"]]),
        json!(["", "errand", "far"])
    );
    assert_eq!(
        json!([run["errand.run.id"], run["errand.outcome"]]),
        json!([hooked["id"], "succeeded"])
    );
    assert_eq!(
        json!([get["server.address"], get["http.response.status_code"]]),
        json!(["127.0.0.1", 200])
    );
    assert_eq!(collector.find("name", "run demo/then")["failed"], true);
    let tick = collector.find("errand.trigger", "schedule");
    assert_eq!(collector.tree(&tick), "queue demo/nightly\n  run demo/nightly\n");
    let call = collector.find("url.path", "/v1/demo/note");
    assert_eq!(json!([call["trace"], call["parent"]]), json!([CALLERS_TRACE, "b7ad6b7169203331"]));
    assert_eq!(
        collector.tree(&call),
        "\
POST /v1
  queue demo/note
    change demo/note
      queue demo/noted
        run demo/noted
    run demo/note
"
    );

    let spans = collector.spans.lock().unwrap().clone();
    assert_eq!(spans.len(), 13 + 2 + 6, "nothing is outside those three traces");
    assert!(spans.iter().any(|span| span["gen_ai.usage.input_tokens"] == 70));
    assert!(spans.iter().all(|span| span["events"] == 0));
    for private in ["the-secret-key", "private", "sk-of-the-model", &token] {
        assert!(!json!(spans).to_string().contains(private), "{private}");
    }
    assert_eq!(provider.requests()[0].header("traceparent"), "");

    let logs = roles[2].log();
    let lines =
        Vec::from_iter(logs.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let line = lines.iter().find(|line| line["skill"] == "demo/think").unwrap();
    assert_eq!(
        json!([line["level"], line["message"], line["run"], line["trace_id"]]),
        json!(["INFO", "succeeded", hooked["id"], webhook["trace"]])
    );
}

#[test]
fn bad_or_missing_telemetry_settings_never_stop_a_run() {
    let collector = Provider::new(|_| Reply::Hangup);
    let errand = Errand::new();
    errand.skill("note", "runner: store");
    errand.skill("broken", "{ runner: store, records: { error_if: 'true' } }");
    let endpoint = format!("OTEL_EXPORTER_OTLP_ENDPOINT={}", collector.url);
    for (variables, warning) in [
        ("OTEL_SERVICE_NAME=alone".to_owned(), ""),
        (format!("{endpoint}\nOTEL_SDK_DISABLED=true"), ""),
        (format!("{endpoint}\nOTEL_EXPORTER_OTLP_PROTOCOL=grpc"), "the only protocol is"),
        (endpoint, "cannot export spans"),
    ] {
        errand.write("../../.env", variables);
        let said = errand.cli("run demo/note").exits(0).stderr;
        assert_eq!(said.contains("WARN"), !warning.is_empty(), "{said}");
        assert_has(said, warning);
    }
    assert_eq!(errand.sql("SELECT id::text FROM runs WHERE trace IS NOT NULL"), ["4"]);

    // The run's id does not depend on the level, and a fatal error is JSON too.
    errand.write("../../.env", "ERRAND_LOG_FORMAT=json");
    let logged = |line, code| {
        let said = errand.cli(line).exits(code).stderr;
        serde_json::from_str::<Value>(said.lines().next().unwrap()).unwrap()
    };
    let failed = logged("run demo/broken --log warn", 1);
    assert_eq!(
        json!([failed["level"], failed["run"], failed["skill"]]),
        json!(["WARN", "5", "demo/broken"])
    );
    assert_has(&logged("server --listen nowhere", 1)["message"], "cannot listen on nowhere");
    assert_has(errand.cli("token --log-format xml").exits(2).stderr, "expected text or json");
}

#[test]
fn a_scrape_describes_the_installation_without_reading_its_history() {
    let provider =
        Provider::new(|request| Reply::empty(if request.path() == "/ok" { 204 } else { 401 }));
    let model = Model::saying([Say::text("Done.").using(70, 9)]);
    let errand = Errand::new().calling(&provider).asking(&model);
    errand.skill(
        "sync",
        "{ runner: api, trigger: 'cron(\"0 * * * *\")', catch_up: false, http: { url: /ok } }",
    );
    errand.skill("refused", "{ runner: api, http: { url: /refused } }");
    errand.llm_skill("think", "budget: { daily_tokens: 900k }", "Think.");
    errand.run("sync");
    errand.run("think");
    errand.fails("refused");
    errand.queue("sync");
    errand.copy_run("1", "SELECT 'succeeded' AS state FROM generate_series(1, 20000)");
    errand.sql(
        "ANALYZE run_data, outcomes;
        UPDATE lane_health SET succeeded_at = '2020-01-01 00:30Z' WHERE lane = (SELECT lane FROM runs WHERE id = 1);
        UPDATE queue SET run_at = now() - interval '100 s';
        UPDATE files SET is_stale = true;
        UPDATE files SET stale_since = stale_since - interval '200 s'",
    );
    let rows_read = || {
        errand.await_count("pg_stat_activity WHERE datname = current_database()", 1);
        errand.sql("SELECT sum(seq_tup_read + idx_tup_fetch)::text FROM pg_stat_user_tables WHERE relname IN ('run_data', 'outcomes')")[0].parse::<u64>().unwrap()
    };
    let before = rows_read();
    let server = errand.start("server");
    let scrape = || http("GET", &server.url("/metrics"), &[OPERATOR], "").1;
    let (metrics, since_2020) =
        (scrape(), jiff::Timestamp::now().as_second() as f64 - 1_577_840_400.0);
    let of = |name: &str, skill: &str| {
        format!(r#"errand_skill_{name}{{connector="demo",connector_instance="",skill="{skill}"}}"#)
    };
    for (series, least, slack) in [
        (r#"errand_runs{state="queued"}"#, 1.0, 0.0),
        (r#"errand_queue_depth{connector="demo"}"#, 1.0, 0.0),
        ("errand_queue_oldest_wait_seconds", 100.0, 90.0),
        ("errand_mirror_lag_seconds", 200.0, 90.0),
        (r#"errand_login_expired{connector="demo",connector_instance=""}"#, 1.0, 0.0),
        (&of("last_success_timestamp_seconds", "sync"), 1_577_838_600.0, 0.0),
        (&of("overdue_seconds", "sync"), since_2020 - 30.0, 60.0),
        (&of("consecutive_failures", "refused"), 1.0, 0.0),
        (r#"errand_budget_used_tokens{scope="demo/think"}"#, 79.0, 0.0),
        (r#"errand_budget_limit_tokens{scope="demo/think"}"#, 900_000.0, 0.0),
        (r#"errand_budget_limit_dollars{scope="*"}"#, 20.0, 0.0),
        (r#"errand_webhooks_total{outcome="accepted"}"#, 0.0, 0.0),
    ] {
        let line = metrics.lines().find_map(|line| line.strip_prefix(&format!("{series} ")));
        let value: f64 =
            line.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse().unwrap();
        assert!((least..=least + slack).contains(&value), "{series} is {value}");
    }
    errand.json("disable demo");
    let metrics = scrape();
    let left: Vec<_> = metrics.lines().filter(|line| line.starts_with("errand_skill_")).collect();
    let open_failure = format!("{} 1", of("open_failures", "refused"));
    assert_eq!(left, [open_failure], "a disabled skill keeps only its open failures");
    drop(server);
    assert!(rows_read() - before < 1000);
}
