//! Handshakes, and deliveries that are compressed or not one JSON value.

use super::gzip;
use crate::harness::*;

#[test]
fn a_probe_is_answered_and_makes_no_run() {
    let errand = Errand::new().with("SECRET", "signing secret").with("VERIFY", "open sesame");
    let hook = |id: &str, handshake: &str| {
        let webhook = format!("verify: github, secret: '${{env.SECRET}}', handshake: {handshake}");
        errand.skill(id, &format!("{{ runner: store, trigger: webhook, auth: [SECRET, VERIFY, 'UNSET?'], outputs: [{id}.jsonl], webhook: {{ {webhook} }} }}"));
    };
    let echo = r#"body: '${query["hub.challenge"]}'"#;
    hook("hub", &format!(r#"{{ if: 'query["hub.verify_token"] == env.VERIFY', {echo} }}"#));
    hook("unset", &format!(r#"{{ if: 'query["hub.verify_token"] == env.UNSET', {echo} }}"#));
    hook("any", "{ body: { response: '${query.challenge}' } }");
    hook("posted", "{ if: query.validationToken, body: '${query.validationToken}' }");
    hook(
        "header",
        r#"{ if: 'headers["x-hook-secret"]', headers: { X-Hook-Secret: '${headers["x-hook-secret"]}' } }"#,
    );
    errand.skill("none", "{ runner: store, trigger: webhook }");
    let server = errand.start("server");
    let url = |path: &str| server.url(&format!("/hooks/demo/{path}"));
    for (method, path, status, body) in [
        ("GET", "hub?hub.verify_token=open+sesame&hub.challenge=007", 200, Some("007")),
        ("GET", "hub?hub.verify_token=guess&hub.challenge=007", 403, None),
        ("GET", "unset?hub.challenge=007", 403, None),
        ("GET", "any?challenge=%22a", 200, Some(r#"{"response":"\"a"}"#)),
        ("HEAD", "any", 200, Some("")),
        ("POST", "any?challenge=a", 401, None),
        ("POST", "posted?validationToken=a%3A+b", 200, Some("a: b")),
        ("POST", "posted", 401, None),
        ("GET", "none", 405, None),
        ("GET", "missing", 405, None),
    ] {
        let answer = http(method, &url(path), &[], "");
        assert_eq!((answer.0, body.map(|_| &*answer.1)), (status, body), "{path}: {answer:?}");
    }
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let request = client.build().unwrap().post(url("header")).header("x-hook-secret", "<b>");
    let answer = block_on(async { request.send().await.unwrap() });
    assert_eq!(answer.headers()["x-hook-secret"], "<b>");
    assert_eq!(answer.headers()["x-content-type-options"], "nosniff");
    assert_eq!(errand.count("runs"), 0);
    errand.await_count("refused_deliveries WHERE outcome = 'handshake'", 2);

    let signature = format!("sha256={}", hex::encode(hmac_sha256(b"signing secret", "{}")));
    for skill in ["hub", "unset", "any", "posted", "header"] {
        let path = format!("/hooks/demo/{skill}");
        let (status, run) = server.post(&path, &[("x-hub-signature-256", &signature)], "{}");
        assert!(status == 200 && run["id"].is_string(), "{skill}: {run}");
    }
    hook("leaky", "{ body: '${env.SECRET}' }");
    assert_has(errand.cli("validate demo").stdout, "credential-out-of-place");
}

#[test]
fn a_probe_that_fails_leaves_no_secret_in_the_refusals() {
    let errand = Errand::new().with("SECRET", "open-sesame-1234");
    let handshake = "{ if: query.probe, body: '${query.token | tonumber}' }";
    let webhook = format!("verify: token, secret: '${{env.SECRET}}', handshake: {handshake}");
    let skill =
        format!("runner: store, trigger: webhook, auth: [SECRET], webhook: {{ {webhook} }}");
    errand.skill("hook", &format!("{{ {skill} }}"));
    let server = errand.start("server");
    server.post("/hooks/demo/hook?probe=1&token=open-sesame-1234", &[], "");
    errand.await_count("refused_deliveries", 1);
    assert_has(&errand.sql("SELECT reason FROM refused_deliveries")[0], "[redacted]");
}

#[test]
fn a_delivery_is_read_as_a_reply_is_and_signed_as_it_was_sent() {
    const LINES: &str = "{\"id\":1}\r\n\n{\"id\":2.50}";
    let errand = Errand::new().with("SECRET", "signing secret");
    for (id, records) in [
        ("keyless", "{}"),
        ("keyed", "{ key: $.id }"),
        ("told", "{ format: jsonl, each: '$[*]' }"),
        ("xml", "{ format: xml, each: '$.rows.row[*]', key: $.id }"),
    ] {
        errand.skill(id, &format!("{{ runner: store, trigger: webhook, auth: [SECRET], outputs: [{id}.jsonl], records: {records}, webhook: {{ verify: hmac, secret: '${{env.SECRET}}' }} }}"));
    }
    let server = errand.start("serve");
    let send = |skill: &str, kind: &str, encoding: &str, body: &[u8], signed: &[u8]| {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"signing secret");
        let signature = hex::encode(ring::hmac::sign(&key, signed));
        let headers =
            [("content-type", kind), ("content-encoding", encoding), ("x-signature", &*signature)];
        server.post(&format!("/hooks/demo/{skill}"), &headers, body)
    };
    let (ndjson, json) = ("application/x-ndjson", "application/json");
    let (plain, packed) = (LINES.as_bytes(), gzip(LINES.as_bytes()));
    let xml = b"<rows page='1'><row><id>1</id></row></rows>";
    assert_eq!(send("keyless", ndjson, "gzip", &packed, plain).0, 401);
    assert_eq!(send("keyless", ndjson, "gzip", &packed, &packed).0, 200);
    assert_eq!(send("keyed", ndjson, "identity", plain, plain).0, 200);
    assert_eq!(send("told", json, "gzip", &packed, &packed).0, 200);
    assert_eq!(send("xml", "application/x-www-form-urlencoded", "identity", xml, xml).0, 200);
    let stored = |id: &str, lines: &str| {
        wait_until(id, || errand.read(&format!("data/{id}.jsonl")) == lines);
    };
    for id in ["keyless", "keyed", "told"] {
        stored(id, "{\"id\":1}\n{\"id\":2.50}\n");
    }
    stored("xml", "{\"id\":\"1\"}\n");

    let bomb = gzip(&[b' '; 1 << 20]).repeat(26);
    for (kind, encoding, body, status, error) in [
        (json, "identity", plain, 400, "`format: jsonl`"),
        (ndjson, "identity", b"{}\n{".as_slice(), 400, "line 2"),
        (json, "gzip", &packed[..20], 400, "cut short"),
        (json, "gzip", bomb.as_slice(), 413, "25 MiB"),
        (json, "br", plain, 415, "gzip"),
    ] {
        let answer = send("keyed", kind, encoding, body, body);
        assert_eq!(answer.0, status, "{answer:?}");
        assert_has(&answer.1["error"], error);
    }
    assert_eq!(errand.count("runs"), 4);
}
