//! A run's progress and log, while it runs and after it is cut short.

use crate::harness::*;

/// What `--follow --json` printed, by kind.
fn data_of(printed: &str, kind: &str) -> Vec<Value> {
    let lines = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["kind"] == kind).map(|line| line["data"].clone()).collect()
}

#[test]
fn a_programs_log_shows_as_it_comes_redacted_and_bounded_and_outlives_the_attempt() {
    let errand = Errand::new().with("KEY", "hunter2-of-the-test").with("ERRAND_LEASE", "2s");
    let program = |id: &str, keys: &str, command: &str| {
        let head = "runner: subprocess\nauth: [KEY]";
        errand.skill(id, &format!("{head}\n{keys}\ncommand: |\n  {command}"));
    };
    // The credential arrives in two parts.
    let command = "printf 'key hunter2-of' >&2; sleep 0.5; echo -the-test >&2; sleep 600";
    program("hang", "", command);
    program("late", "budget: { timeout: 2s, attempts: 1 }", "echo waiting >&2; sleep 600");
    let flood = "for i in 1 2 3 4 5 6 7 8; do printf '%0999d\\n' $L >&2; sleep 0.25; done";
    let list = Vec::from_iter((0..200).map(|n| n.to_string())).join(" ");
    program("flood", "", &format!("L='{list}'; {flood}; printf done >&2"));

    let (id, worker) = (errand.queue("hang"), errand.start("worker"));
    let mut follower = errand.spawn(&format!("runs show {id} --follow --json"));
    wait_until("the log", || follower.log().contains("key [redacted]"));
    drop(worker);
    let _worker = errand.start("worker");
    wait_until("the next attempt's", || follower.log().matches("key [redacted]").count() == 2);
    errand.json(&format!("runs cancel {id}"));
    assert_eq!(follower.exit_code(), Some(0));
    assert_eq!(data_of(&follower.log(), "end")[0]["state"], "cancelled");
    let shown = errand.cli(&format!("runs show {id} --follow")).exits(0).stdout;
    assert_eq!(shown.matches("log       key [redacted]\n").count(), 2, "{shown}");

    let (late, flood) = (errand.queue("late"), errand.queue("flood"));
    errand.await_state(&late, "failed");
    assert_has(errand.cli(&format!("runs show {late}")).stdout, "log          waiting");
    errand.await_state(&flood, "succeeded");
    let shown = errand.cli(&format!("runs show {flood} --follow")).exits(0).stdout;
    assert!((60_000..300_000).contains(&shown.len()), "{}", shown.len());
    assert!(shown.contains("bytes left out]") && shown.contains("log       done\n"));
}

#[test]
fn progress_shows_before_the_commit_and_short_runs_share_their_writes() {
    let gate = Gate::default();
    let provider = Provider::new(move |request| {
        let page = request.number("page");
        if page == 2 {
            gate.pass();
        }
        json!({ "items": [{ "n": page * 2 }, { "n": page * 2 + 1 }], "next": page + 1 })
    });
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "sync",
        "runner: api
outputs: [rows.jsonl]
http:
  url: /rows
  paginate: { token: $.next, param: page }
  response: { each: '$.items[*]', key: $.n }",
    );
    errand.skill("one", "{ runner: api, http: { url: /one } }");
    let (id, _worker) = (errand.queue("sync"), errand.start("worker"));
    let mut follower = errand.spawn(&format!("runs show {id} --follow --json"));
    wait_until("progress", || follower.log().contains(r#""records":4"#));
    assert_eq!(errand.count("records"), 0);
    errand.json(&format!("runs cancel {id}"));
    assert_eq!(follower.exit_code(), Some(0));
    assert_eq!(column(&data_of(&follower.log(), "request"), "status"), json!([200, 200]));
    let shown = errand.cli(&format!("runs show {id}")).stdout;
    assert_has(shown, "2 pages, 3 requests, 4 records");

    // The events of many runs share a transaction.
    errand.json("hold demo/one");
    let ids = [(); 8].map(|()| errand.queue("one"));
    errand.json("release demo/one");
    let requests = format!("run_events WHERE run >= {} AND kind = 'request'", ids[0]);
    errand.await_count(&requests, 8);
    assert!(errand.count(&format!("(SELECT DISTINCT xmin::text FROM {requests}) writes")) < 8);
}
