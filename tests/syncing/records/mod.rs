//! The records block and the one commit.

mod changes;
mod order;
mod removals;

use crate::harness::*;

const FEED: &str = "
    runner: api
    outputs: [data/<YYYY-MM>.jsonl]
    budget: { attempts: 1 }
    http:
      url: /feed
      query: { cursor: '${meta:cursors/feed}' }
      response:
        each: ['$.added[*]', '$.modified[*]']
        key: $.id
        remove: $.removed[*].id
        append_to: data/${slice(.date,0,7)}.jsonl
        cursor: $.next
        more: $.more";

const LISTING: &str = "
    runner: api
    outputs: [data/items.jsonl]
    budget: { attempts: 1 }
    http:
      url: /items
      paginate: { token: $.next, param: page }
      response: { each: '$.items[*]', key: $.id, snapshot: true }";

fn items(ids: &[u32]) -> Vec<Value> {
    ids.iter().map(|id| json!({ "id": id })).collect()
}

#[test]
fn case_9_a_change_feed_leaves_one_live_record_across_month_files() {
    let provider = Provider::replaying([
        json!({ "added": [{ "id": "p1", "date": "2027-01-30", "amount": 8 }], "next": "a" }),
        json!({ "added": [{ "id": "t1", "date": "2027-01-31", "amount": 8 }], "removed": [{ "id": "p1" }], "next": "b" }),
        json!({ "modified": [{ "id": "t1", "date": "2027-02-01", "amount": 8 }], "next": "c" }),
    ]);
    let errand = Errand::new().calling(&provider);
    errand.skill("feed", FEED);
    errand.run("feed");
    errand.run("feed");
    assert_eq!(column(&errand.lines("data/2027-01.jsonl"), "id"), json!(["t1"]));
    assert_eq!(errand.run("feed")["updated"], 1);
    assert_eq!(errand.read("data/2027-01.jsonl"), "");
    assert_eq!(
        errand.lines("data/2027-02.jsonl"),
        [json!({ "id": "t1", "date": "2027-02-01", "amount": 8 })]
    );
    assert_eq!(provider.targets(), ["/feed", "/feed?cursor=a", "/feed?cursor=b"]);
    assert_eq!(errand.meta()["cursors"], json!({ "feed": "c" }));
}

#[test]
fn case_8_only_a_complete_listing_removes_records() {
    let provider = Provider::new(|request| match request.number {
        0 => json!({ "items": items(&[1, 2, 3]) }).into(),
        1 => json!({ "items": items(&[1]), "next": "2" }).into(),
        2 => Reply::empty(500),
        3 => json!({ "items": items(&[3]), "next": "2" }).into(),
        4 => json!({ "items": items(&[1]) }).into(),
        _ => json!({ "items": [] }).into(),
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("list", LISTING);
    errand.run("list");
    assert_has(errand.fails("list"), "HTTP 500");
    assert_eq!(errand.lines("data/items.jsonl"), items(&[1, 2, 3]));
    assert_has(&errand.meta()["errors"]["list"], "HTTP 500");
    let run = errand.run("list");
    assert_eq!(
        (&run["added"], &run["updated"], &run["removed"]),
        (&json!(0), &json!(0), &json!(1))
    );
    assert_eq!(errand.lines("data/items.jsonl"), items(&[1, 3]));
    assert_eq!(errand.meta()["errors"], json!({}));
    errand.run("list");
    assert_eq!(errand.read("data/items.jsonl"), "");
}

#[test]
fn a_snapshot_spares_what_a_webhook_wrote_while_it_was_listing() {
    let gate = Gate::default();
    let held = gate.clone();
    let provider = Provider::new(move |_| {
        held.pass();
        json!({ "items": items(&[1]) })
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("list", LISTING);
    errand.skill("event", "{ runner: store, inputs: [{ name: id, type: integer }], outputs: [items.jsonl], records: { key: $.id, dataset: list } }");
    errand.run("event -i id=7");
    let mut listing = errand.spawn("run demo/list");
    provider.await_count(1);
    errand.run("event -i id=9");
    gate.open();
    assert_eq!(listing.exit_code(), Some(0));
    assert_eq!(errand.lines("data/items.jsonl"), items(&[9, 1]));
}

#[test]
fn case_7_rows_tied_on_the_cursor_arrive_once_each() {
    let provider = Provider::replaying([
        json!([{ "id": "a", "updated": 50 }]),
        json!([{ "id": "a", "updated": 50 }, { "id": "b", "updated": 50 }]),
    ]);
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "sync",
        "
        runner: api
        outputs: [rows.jsonl]
        http:
          url: /rows?since=${cursor}
          response: { each: '$[*]', key: $.id, cursor: { max: $.updated }, more: false }",
    );
    errand.run("sync");
    errand.run("sync");
    assert_eq!(provider.targets(), ["/rows", "/rows?since=49"]);
    assert_eq!(column(&errand.lines("data/rows.jsonl"), "id"), json!(["a", "b"]));
}

#[test]
fn case_11_numbers_keep_their_digits_and_keys_their_order() {
    const RECORD: &str = r#"{"z":"\u0000é😀","id":9007199254740993,"big":18446744073709551617,"amount":12345678901234567.89,"fee":1.10}"#;
    let neighbour = RECORD.replace("740993", "740992");
    let body = format!(r#"{{"items":[{RECORD},{neighbour}],"next":18446744073709551617}}"#);
    let provider = Provider::new(move |_| Reply::bytes("application/json", body.clone()));
    let errand = Errand::new().calling(&provider);
    errand.skill("plain", "{ runner: api, outputs: [plain.jsonl], http: { url: '/?c=${cursor}', response: { each: '$.items[*]', key: $.id, cursor: $.next } } }");
    errand.skill("shaped", "{ runner: api, outputs: [shaped.jsonl], http: { url: /, response: { each: '.items[]', map: '{x: 1} + . | del(.x)', key: .id, result: '.items[0]' } } }");
    errand.run("plain");
    assert_eq!(errand.run("shaped")["result"].to_string(), RECORD);
    for file in ["data/plain.jsonl", "data/shaped.jsonl"] {
        assert_eq!(errand.read(file), format!("{RECORD}\n{neighbour}\n"));
    }
    assert_eq!(provider.targets()[1], "/?c=18446744073709551617");
    assert_has(errand.read("data/_meta.json"), "18446744073709551617");
    assert_eq!(
        errand.cli("records demo/plain --id 9007199254740993").exits(0).stdout.trim(),
        RECORD
    );
}

#[test]
fn a_lower_version_never_replaces_a_higher_one() {
    let row =
        |version: &str, text: &str| json!({ "org": "x", "id": 1, "at": version, "text": text });
    let provider = Provider::replaying([
        json!([
            row("2027-01-01T10:00:00Z", "new"),
            row("2027-01-01T09:00:00Z", "older, in the same page")
        ]),
        json!([row("2027-01-01T11:30:00+02:00", "older, by its offset")]),
        json!([row("2027-01-01T10:00:00.5Z", "newest")]),
    ]);
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", "{ runner: api, outputs: [rows.jsonl], http: { url: /, response: { each: '$[*]', key: [$.org, $.id], version: $.at } } }");
    for expected in ["new", "new", "newest"] {
        errand.run("sync");
        assert_eq!(column(&errand.lines("data/rows.jsonl"), "text"), json!([expected]));
    }
}

#[test]
fn what_replaces_a_file_stands_whatever_its_version() {
    let provider = Provider::replaying([2, 1].map(|v| json!([{ "id": 1, "v": v }])));
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "sync",
        "{ runner: api, outputs: [{ path: rows.jsonl, kind: replace }],
        http: { url: /, response: { each: '$[*]', key: $.id, version: $.v } } }",
    );
    for expected in [2, 1] {
        errand.run("sync");
        assert_eq!(column(&errand.lines("data/rows.jsonl"), "v"), json!([expected]));
    }
}

#[test]
fn partitions_keep_apart_the_same_key_under_different_inputs() {
    let provider = Provider::replaying([json!(items(&[1, 2])), json!(items(&[1]))]);
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "sync",
        "
        runner: api
        inputs: [{ name: repo, required: true }]
        outputs: [data/<repo>/issues.jsonl]
        http: { url: /, response: { each: '$[*]', key: $.id, snapshot: true } }",
    );
    errand.run("sync -i repo=a");
    errand.run("sync -i repo=../b/c");
    assert_eq!(errand.lines("data/a/issues.jsonl"), items(&[1, 2]));
    assert_eq!(errand.lines("data/%2E.%2Fb%2Fc/issues.jsonl"), items(&[1]));
}

#[test]
fn a_write_outside_the_outputs_fails_the_run_and_commits_nothing() {
    let provider = Provider::replaying([
        json!({ "added": [{ "id": 1, "date": "2027-01-01" }, { "id": 2, "date": "payload" }], "next": "a" }),
    ]);
    let errand = Errand::new().calling(&provider);
    errand.skill("feed", FEED);
    assert_has(errand.fails("feed"), "`data/payload.jsonl` is outside the declared outputs");
    assert_eq!((errand.count("records"), errand.count("cursors")), (0, 0));
}

#[test]
fn each_kind_of_output_is_written_in_its_own_way() {
    let provider = Provider::new(
        |request| json!({ "items": items(&[1, 2][request.number("skip")..]), "note": "# hi" }),
    );
    let errand = Errand::new().calling(&provider);
    let skill = |id: &str, output: &str, response: &str| {
        errand.skill(id, &format!("{{ runner: api, inputs: [{{ name: skip }}], outputs: [{output}], http: {{ url: '/?skip=${{skip}}', response: {response} }} }}"));
        errand.run(id);
        errand.run(&format!("{id} -i skip=1"));
    };
    skill("a", "{ path: a.jsonl, kind: append }", "{ each: '$.items[*]' }");
    skill("b", "{ path: b.jsonl, kind: replace }", "{ each: '$.items[*]' }");
    skill("c", "{ path: c.json, kind: replace }", "{}");
    skill("d", "{ path: d.json }", "{ each: '$.items[*]', key: $.id }");
    skill("e", "{ path: e.md, kind: markdown }", "{ save: { e.md: $.note } }");
    assert_eq!(errand.lines("data/a.jsonl"), items(&[1, 2, 2]));
    assert_eq!(errand.lines("data/b.jsonl"), items(&[2]));
    assert_eq!(
        serde_json::from_str::<Value>(&errand.read("data/c.json")).unwrap(),
        json!({ "items": items(&[2]), "note": "# hi" })
    );
    assert_eq!(
        serde_json::from_str::<Value>(&errand.read("data/d.json")).unwrap(),
        json!(items(&[1, 2]))
    );
    let notes = errand.read("data/e.md");
    assert_eq!(
        (notes.matches("\n## 20").count(), notes.matches("\n# hi\n").count()),
        (2, 2),
        "{notes}"
    );
}

#[test]
fn page_checkpoints_survive_a_later_failure() {
    let provider = Provider::new(|request| {
        match (request.number, request.number("cursor")) {
        (2, _) => Reply::empty(400),
        (_, page) => json!({ "added": [{ "id": page, "date": "2027-01-01" }], "next": page + 1, "more": page < 3 }).into(),
    }
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("feed", &format!("{FEED}\n        checkpoint: page"));
    errand.fails("feed");
    assert_eq!(
        (errand.lines("data/2027-01.jsonl").len(), &errand.meta()["cursors"]["feed"]),
        (2, &json!(2))
    );
    errand.run("feed");
    assert_eq!(column(&errand.lines("data/2027-01.jsonl"), "id"), json!([0, 1, 2, 3]));
    assert_eq!(provider.count(), 5);
}

#[test]
fn resetting_the_cursor_of_a_keyless_sync_replaces_its_records() {
    let provider = Provider::new(
        |request| json!({ "items": if request.param("c").is_some() { vec![] } else { items(&[1, request.number as u32 + 2]) }, "next": "end" }),
    );
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", "{ runner: api, outputs: [rows.jsonl], http: { url: '/?c=${cursor}', response: { each: '$.items[*]', cursor: $.next } } }");
    errand.run("sync");
    assert_eq!(errand.json("cursors demo")[0]["value"], "end");
    errand.cli("cursors demo --reset sync").exits(0);
    assert_eq!(errand.meta()["cursors"], json!({}));
    errand.run("sync");
    assert_eq!(errand.lines("data/rows.jsonl"), items(&[1, 4]));
}

#[test]
fn a_reply_with_no_listing_in_it_removes_nothing() {
    let provider = Provider::new(|request| match request.path() {
        "/good" => json!({ "items": items(&[1, 2]) }).into(),
        "/unchanged" => Reply::empty(304),
        "/accepted" => Reply::empty(404),
        _ => json!({ "message": "maintenance" }).into(),
    });
    let errand = Errand::new().calling(&provider);
    for (id, kind, snapshot) in [("pruned", "append", true), ("replaced", "replace", false)] {
        errand.skill(
            id,
            &format!(
                "
            runner: api
            inputs: [{{ name: path }}]
            outputs: [{{ path: {id}.jsonl, kind: {kind} }}]
            budget: {{ attempts: 1 }}
            http:
              url: /${{path}}
              errors: [{{ if: status == 404, then: accept }}]
              response: {{ each: '$.items[*]', key: $.id, snapshot: {snapshot} }}"
            ),
        );
        for path in ["good", "unchanged", "accepted"] {
            errand.run(&format!("{id} -i path={path}"));
        }
        assert_has(
            errand.fails(&format!("{id} -i path=other")),
            "without the list that `each` names",
        );
        assert_eq!(errand.lines(&format!("data/{id}.jsonl")), items(&[1, 2]));
    }
}

#[test]
fn the_later_event_wins_in_whatever_order_their_runs_commit() {
    let errand = Errand::new();
    errand.skill(
        "event",
        "
        runner: store
        inputs: [{ name: id }, { name: text }]
        outputs: [rows.jsonl]
        records: { each: select(.text), key: $.id, remove: 'select(.text | not) | .id' }",
    );
    let events = [
        "a -i text=same",
        "a -i text=older",
        "a -i text=same",
        "b -i text=older",
        "b",
        "c",
        "c -i text=back",
    ];
    let ids = events.map(|event| errand.queue(&format!("event -i id={event}")));
    errand.sql("UPDATE queue SET run_at = now() + interval '1 day'");
    let _worker = errand.start("worker");
    for index in [0, 2, 1, 4, 3, 6, 5] {
        errand.sql(&format!("UPDATE queue SET run_at = now() WHERE run = {}", ids[index]));
        errand.await_state(&ids[index], "succeeded");
    }
    assert_eq!(
        errand.json("records demo"),
        json!([{ "id": "a", "text": "same" }, { "id": "c", "text": "back" }])
    );
}

#[test]
fn an_old_version_does_not_bring_back_a_removed_record() {
    let errand = Errand::new();
    errand.skill(
        "event",
        "
        runner: store
        inputs: [{ name: id }, { name: v, type: integer }]
        outputs: [rows.jsonl]
        records: { each: select(.v), key: $.id, version: $.v, remove: 'select(.v | not) | .id' }",
    );
    for (inputs, live) in [("-i v=10", 1), ("", 0), ("-i v=9", 0), ("-i v=11", 1)] {
        errand.run(&format!("event -i id=1 {inputs}"));
        assert_eq!(errand.lines("data/rows.jsonl").len(), live, "{inputs}");
    }
}

#[test]
fn a_keyless_feed_whose_last_page_has_no_cursor_adds_only_what_is_new() {
    for end in [json!(null), json!("")] {
        let provider = Provider::new(move |request| match request.param("c") {
            None => json!({ "items": [1], "next": "b" }),
            Some(_) => {
                json!({ "items": if request.number < 3 { vec![2, 2] } else { vec![2, 2, 3] }, "next": end })
            }
        });
        let errand = Errand::new().calling(&provider);
        errand.skill("sync", "{ runner: api, outputs: [rows.jsonl], http: { url: '/?c=${cursor}', response: { each: '$.items[*]', cursor: $.next } } }");
        (0..3).for_each(|_| drop(errand.run("sync")));
        assert_eq!(errand.read("data/rows.jsonl"), "1\n2\n2\n3\n");
    }
}

#[test]
fn a_reset_or_a_snapshot_spares_the_records_of_other_inputs() {
    let provider = Provider::new(
        |request| json!({ "items": if request.param("c").is_some() { vec![] } else { items(&[1]) }, "next": "end" }),
    );
    let errand = Errand::new().calling(&provider);
    errand.skill("keyless", "{ runner: api, inputs: [{ name: a }], outputs: [all.jsonl], http: { url: '/?c=${cursor}', response: { each: '$.items[*]', cursor: $.next } } }");
    errand.skill("listed", "{ runner: api, inputs: [{ name: a }], outputs: ['by/*.jsonl'], http: { url: /, response: { each: '$.items[*]', key: $.id, snapshot: true, append_to: 'by/${a}.jsonl' } } }");
    for run in ["keyless -i a=x", "keyless -i a=y", "listed -i a=x", "listed -i a=y"] {
        errand.run(run);
    }
    errand.cli("cursors demo --reset keyless?a=x").exits(0);
    errand.run("keyless -i a=x");
    assert_eq!(
        ["all", "by/x", "by/y"].map(|file| errand.lines(&format!("data/{file}.jsonl")).len()),
        [2, 1, 1]
    );
}

#[test]
fn a_path_cannot_be_both_a_file_and_a_folder() {
    let errand = Errand::new();
    for (id, path) in [("middle", "f/a"), ("below", "f/a/b.jsonl"), ("above", "f")] {
        errand.skill(id, &format!("{{ runner: store, outputs: [{path}] }}"));
    }
    errand.run("middle");
    ["below", "above"]
        .into_iter()
        .for_each(|id| assert_has(errand.fails(id), "both a file and a folder"));
}
