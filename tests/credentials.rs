//! Credentials come in from three places, travel sealed, and show up nowhere.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

const SEND_KEY: &str = "{ runner: api, auth: [KEY], outputs: [seen.jsonl], http: { url: /, headers: { X-Key: '${env.KEY}' } } }";

fn last_key(provider: &Provider) -> String {
    provider.requests().last().unwrap().header("x-key").to_owned()
}

/// Every file below `folder` but those that credentials are put in.
fn everything_under(folder: &Path) -> String {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| if path.is_dir() { everything_under(&path) } else { String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned() };
    paths.filter(|path| !["auth", "bin"].iter().any(|name| path.ends_with(name))).map(read).collect()
}

#[test]
fn variables_dotenv_and_auth_files_all_reach_a_request() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::new().calling(&provider).with("USERNAME", "ada");
    errand.write("../../.env", "\u{feff}export PASSWORD='p$ss word'\r\n");
    errand.write("auth/tokens/a.token", "\u{feff}from-a-file\r\n");
    errand.skill("get", "
        runner: api
        auth: [USERNAME, PASSWORD]
        inputs: [{ name: who, default: a }]
        http:
          url: /
          basic: { username: '${env.USERNAME}', password: '${env.PASSWORD}' }
          query: { token: '${file:auth/tokens/${who}.token}' }");
    errand.run("get");
    let request = &provider.requests()[0];
    assert_eq!((&*request.target, request.header("authorization")), ("/?token=from-a-file", &*format!("Basic {}", BASE64_STANDARD.encode("ada:p$ss word"))));
    let mode = |path| fs::metadata(errand.path(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("auth"), mode("auth/tokens"), mode("auth/tokens/a.token")), (0o700, 0o700, 0o600));
    assert_eq!(errand.read("auth/.gitignore"), "*\n");

    assert_has(errand.fails("get -i who=../../../key"), "is not set");
    fs::remove_file(errand.path("auth/tokens/a.token")).unwrap();
    assert_has(errand.fails("get"), "errand auth set demo auth/tokens/a.token");
    assert_eq!(provider.count(), 1);
}

#[test]
fn a_stale_variable_never_undoes_a_newer_value_but_a_changed_one_is_taken_in() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::new().calling(&provider).with("KEY", "first");
    errand.skill("get", SEND_KEY);
    let set = errand.cli_with_input("auth set demo KEY", "second\n").exits(0);
    assert!(!format!("{set:?}").contains("second"));
    errand.run("get");
    assert_eq!(last_key(&provider), "second");
    let errand = errand.with("KEY", "third");
    errand.run("get");
    assert_eq!(last_key(&provider), "third");
    let errand = errand.with("KEY", "");
    errand.cli("auth unset demo KEY").exits(0);
    assert_eq!(errand.json("auth status demo")[0]["set"], false);
}

#[test]
fn each_instance_has_its_own_settings_credentials_and_data() {
    let providers = [(); 2].map(|()| Provider::replaying([json!({})]));
    let errand = Errand::new().with("KEY", "home-key");
    errand.manifest(json!({ "config": { "url": { "default": providers[0].url } }, "http": { "base_url": "${config.url}" } }));
    errand.skill("get", SEND_KEY);
    errand.json(&format!("add demo@work url={}", providers[1].url));
    assert_has(errand.cli("run demo@work/get").exits(1).stderr, "set KEY__WORK");
    let errand = errand.with("KEY__WORK", "work-key");
    errand.json("run demo@work/get");
    errand.run("get");
    assert_eq!(providers.each_ref().map(last_key), ["home-key", "work-key"]);
    assert_eq!((errand.lines("data/seen.jsonl").len(), errand.lines("data/@work/seen.jsonl").len()), (1, 1));
    assert!(errand.path("data/@work/_meta.json").exists());
    assert_has(errand.cli("config demo@work ulr=x").exits(2).stderr, "Did you mean `url`?");
}

#[test]
fn a_saved_credential_is_sealed_and_left_out_of_the_result() {
    let provider = Provider::replaying([json!({ "access_token": "access-sandbox-123", "item": "bank" })]);
    let errand = Errand::new().calling(&provider);
    errand.skill("link", "{ runner: api, outputs: ['auth/items/*.token'], http: { url: /, response: { save: { 'auth/items/${.item}.token': $.access_token }, result: $ } } }");
    errand.skill("use", "{ runner: api, http: { url: /, headers: { X-Key: '${file:auth/items/bank.token}' } } }");
    assert_eq!(errand.run("link")["result"], json!({ "access_token": "[redacted]", "item": "bank" }));
    errand.run("use");
    assert_eq!(last_key(&provider), "access-sandbox-123");
    assert!(!errand.path("auth").exists());
}

#[test]
fn case_16_a_canary_secret_is_in_no_table_file_log_or_reply() {
    const CANARY: &str = "k+test/1-canary";
    let provider = Provider::new(|request| {
        let echo = json!({ "target": request.target, "headers": request.headers, "key": request.param("key"), "hex": hex::encode(CANARY) });
        match request.path() {
            "/stored" => Reply::from(echo),
            "/parked" if request.param("p").is_none() => Reply::from(echo).header("link", format!("<{}&p=2>; rel=next", request.target)),
            "/parked" => Reply::empty(429).header("retry-after", 3600),
            _ => Reply::bytes("application/json", echo.to_string().replace('/', "\\/")).status(400),
        }
    });
    let errand = Errand::new().calling(&provider).with("CANARY", CANARY);
    let request = "query: { key: '${env.CANARY}' }, basic: { username: u, password: '${env.CANARY}' }, paginate: { link: true }";
    for (id, url) in [("fails", "/${env.CANARY}"), ("stored", "/stored"), ("parked", "/parked")] {
        errand.skill(id, &format!("{{ runner: api, auth: [CANARY], outputs: [echo.jsonl], http: {{ url: '{url}', {request}, response: {{ result: $ }} }} }}"));
    }
    let serve = errand.start("serve --log errand=trace");
    let mut seen = format!("{:?}", serve.post("/v1/demo/fails", &[("authorization", "Bearer operator")], ""));
    assert_has(&seen, "[redacted]");
    seen += &format!("{:?}{:?}", errand.cli("run demo/fails").exits(1), errand.run("stored"));
    errand.queue("parked");
    errand.await_count("runs WHERE progress IS NOT NULL", 1);
    for listing in ["runs", "runs show 1", "audit", "skills", "connectors", "records demo", "auth status demo", "mirror"] {
        seen += &errand.json(listing).to_string();
    }
    for table in errand.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") {
        seen += &errand.sql(&format!("SELECT t::text FROM {table} t")).concat();
    }
    seen += &everything_under(errand.root.path());
    let basic = BASE64_STANDARD.encode(format!("u:{CANARY}"));
    for form in ["-canary", &hex::encode("-canary"), &basic[4..20], &BASE64_STANDARD.encode(CANARY)] {
        assert_eq!(seen.find(form).map(|at| &seen[at.saturating_sub(200)..at]), None, "{form}");
    }
}
