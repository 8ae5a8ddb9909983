//! The format's founding example, against a provider in the shape of Plaid's own description.

use super::*;

fn openapi(errand: &Errand, arguments: [&str; 2], lines: &[Value]) -> Value {
    let input = errand.root.path().join("lines");
    std::fs::write(&input, lines.iter().map(|line| format!("{line}\n")).collect::<String>())
        .unwrap();
    let mut node = program("node", errand);
    node.env("NODE_PATH", tool("node_modules"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/interop/openapi.cjs"));
    node.arg(spec("reference/specs/plaid/2020-09-14.yml"))
        .args(arguments)
        .stdin(std::fs::File::open(input).unwrap());
    serde_json::from_str(&output_of(&mut node)).unwrap()
}

/// Two pages of two transactions for each token, a month apart, and then nothing new.
fn reply(example: &Value, request: &Value) -> Value {
    let page = request["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
    let transaction = |month: u32| {
        let mut transaction = example["added"][0].clone();
        transaction["transaction_id"] =
            format!("{}-{page}-{month}", request["access_token"].as_str().unwrap()).into();
        transaction["date"] = format!("2027-0{month}-1{page}").into();
        transaction
    };
    let mut reply = example.clone();
    reply["added"] = if page < 2 { json!([transaction(1), transaction(2)]) } else { json!([]) };
    (reply["modified"], reply["removed"]) = (json!([]), json!([]));
    (reply["next_cursor"], reply["has_more"]) =
        ((page + 1).min(2).to_string().into(), (page == 0).into());
    reply
}

#[test]
fn the_sample_is_fired_for_two_token_files_and_a_second_firing_adds_nothing() {
    let errand =
        Errand::new().with("PLAID_CLIENT_ID", "client").with("PLAID_SECRET", "plaid-secret");
    let example = openapi(&errand, ["example", "/transactions/sync"], &[]);
    let own = example.clone();
    let provider = Provider::new(move |request| reply(&own, &request.json()));
    let sample =
        std::fs::read_to_string(spec("samples/design/plaid/skills/sync-transactions.md")).unwrap();
    errand.write(
        "skills/sync-transactions.md",
        sample.replace("https://production.plaid.com", &provider.url),
    );
    ["a", "b"].iter().for_each(|bank| {
        errand.write(&format!("auth/access-tokens/ins_{bank}.token"), format!("tok{bank}\n"))
    });

    let _serve = errand.start("serve");
    for (downtime, runs) in [("1 day", 2), ("2 days", 4)] {
        errand.pretend_downtime(downtime);
        errand.await_count("runs WHERE state = 'succeeded' AND actor LIKE 'schedule:%'", runs);
        errand.json("mirror");
        for (bank, month) in [("a", 1), ("a", 2), ("b", 1), ("b", 2)] {
            let records =
                errand.lines(&format!("data/transactions/ins_{bank}/2027-0{month}.jsonl"));
            assert_eq!(
                column(&records, "transaction_id"),
                json!([format!("tok{bank}-0-{month}"), format!("tok{bank}-1-{month}")])
            );
        }
    }
    assert_eq!(errand.meta()["cursors"], json!({ "ins_a": "2", "ins_b": "2" }));

    let requests: Vec<Value> = provider.requests().iter().map(Request::json).collect();
    let replies: Vec<Value> = requests.iter().map(|request| reply(&example, request)).collect();
    assert_eq!(openapi(&errand, ["check", "TransactionsSyncRequest"], &requests), 8);
    assert_eq!(openapi(&errand, ["check", "TransactionsSyncResponse"], &replies), 8);
}
