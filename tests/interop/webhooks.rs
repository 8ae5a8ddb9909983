//! Real payloads, and signatures that others made.

use super::*;

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_github_delivery_sent_three_times_makes_one_run_and_one_record() {
    let events =
        read_json(tool("node_modules/@octokit/webhooks-examples/api.github.com/index.json"));
    let payload = &events
        .as_array()
        .unwrap()
        .iter()
        .find(|event| event["name"] == "issues")
        .unwrap()["examples"][0];
    let errand = Errand::new().with("HOOK_SECRET", "shared with github");
    errand.skill("events", "{ runner: store, trigger: webhook, auth: [HOOK_SECRET], outputs: [events.jsonl], webhook: { verify: github, secret: '${env.HOOK_SECRET}' } }");
    let (serve, body) = (errand.start("serve"), format!("{payload:#}"));
    let signature = format!("sha256={}", hex::encode(hmac_sha256(b"shared with github", &body)));
    let send = |body: &str| {
        let headers = [
            ("x-hub-signature-256", &*signature),
            ("x-github-delivery", "d1"),
            ("content-type", "application/json"),
        ];
        serve.post("/hooks/demo/events", &headers, body)
    };
    assert_eq!((send(&body.replacen(' ', "\t", 1)).0, errand.count("runs")), (401, 0));
    let [a, b] = std::thread::scope(|threads| {
        [(); 2].map(|()| threads.spawn(|| send(&body))).map(|thread| thread.join().unwrap())
    });
    assert_eq!((a.0, &a, &a), (200, &b, &send(&body)));
    wait_until("the record", || errand.read("data/events.jsonl") == format!("{payload}\n"));
    assert_eq!(errand.count("runs"), 1);
}

#[test]
fn the_reference_vectors_verify() {
    let vectors = read_json(spec("reference/specs/webhooks/vectors.json"));
    let errand = Errand::new();
    let scheme_of = |vector: &Value| {
        vector["scheme"].as_str().unwrap().trim_end_matches("-webhooks").to_owned()
    };
    for vector in vectors.as_array().unwrap() {
        let scheme = scheme_of(vector);
        errand.write(&format!("auth/{scheme}"), vector["secret"].as_str().unwrap());
        errand.skill(&scheme, &format!("{{ runner: store, trigger: webhook, webhook: {{ verify: {scheme}, secret: '${{file:auth/{scheme}}}' }} }}"));
    }
    let server = errand.start("server");
    for vector in vectors.as_array().unwrap() {
        let (scheme, field) =
            (scheme_of(vector), |name: &str| vector[name].as_str().unwrap_or_default());
        let headers = match scheme.as_str() {
            "github" => vec![("x-hub-signature-256", field("signature"))],
            "todoist" => vec![("x-todoist-hmac-sha256", field("signature"))],
            "stripe" => vec![("stripe-signature", field("signature"))],
            "slack" => vec![
                ("x-slack-signature", field("signature")),
                ("x-slack-request-timestamp", field("timestamp")),
            ],
            _ => vec![
                ("webhook-signature", field("signature")),
                ("webhook-timestamp", field("timestamp")),
                ("webhook-id", field("id")),
            ],
        };
        let send = |body: String| server.post(&format!("/hooks/demo/{scheme}"), &headers, body);
        assert_eq!(
            send(format!("{} ", field("body"))),
            (401, json!({ "error": "the signature does not match" })),
            "{scheme}"
        );
        // The age is looked at only once the signature has passed, and these are years old.
        let (status, reply) = send(field("body").into());
        match field("timestamp") {
            "" => assert_eq!(status, 200, "{scheme}"),
            _ => assert_eq!(
                reply["error"], "the delivery's timestamp is more than 5m from now",
                "{scheme}"
            ),
        }
    }
}
