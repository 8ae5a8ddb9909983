use serde_json::json;

use super::folder;
use crate::Reach;

fn reach(manifest: serde_json::Value, skills: &[&str]) -> Reach {
    let skill = |(n, text)| (format!("skills/s{n}.md"), format!("---\n{text}\n---\nSee it."));
    let mut files: Vec<_> = skills.iter().enumerate().map(skill).collect();
    files.push(("manifest.json".into(), manifest.to_string()));
    let files: Vec<_> = files.iter().map(|(path, text)| (&**path, text.as_bytes())).collect();
    let folder = folder(&files);
    assert!(folder.is_valid(), "{:?}", folder.diagnostics);
    Reach::of(&folder)
}

#[test]
fn a_host_is_named_only_if_no_run_can_change_it() {
    let config = json!({ "url": "https://shop.example/v1", "team": "a.example/", "unset": null });
    let manifest = json!({ "config": config, "http": { "base_url": "https://base.example" } });
    for (url, expected) in [
        ("/items/${id}", None),
        ("${config.url}/items/${id}", Some("shop.example")),
        ("http://plain.example:8080/${config.unset}", Some("http://plain.example:8080")),
        ("https://${config.team}@real.example/", Some("real.example")),
        ("${config.unset}/items", Some("${config.unset}, once that is set")),
        ("${id}", Some("any host (s0)")),
        ("https://shop.example${id}/items", Some("any host (s0)")),
        ("${.next // config.url}", Some("any host (s0)")),
        ("htt${id}://other.example/?a", Some("any host (s0)")),
    ] {
        let skill = format!("runner: api\ninputs: [{{ name: id }}]\nhttp:\n  url: {url}");
        let mut hosts = reach(manifest.clone(), &[&skill]).hosts;
        assert!(hosts.remove("base.example"));
        assert_eq!(Vec::from_iter(hosts), Vec::from_iter(expected), "{url}");
    }
}

#[test]
fn the_reach_covers_every_runner_and_the_manifest() {
    let manifest = json!({
        "autonomy": "draft",
        "config": { "folder": "/srv/notes" },
        "oauth": { "shared": "google", "client_id_env": "ID", "token_url": "https://login.example/t" },
        "auth_check": { "kind": "command", "command": "gh", "command_args": ["auth\nstatus"] },
        "mcp_servers": {
            "files": { "command": "files", "args": ["--root=/opt/x"], "write": ["${config.folder}"] },
            "nas": { "url": "https://nas.local:7878/mcp" },
        },
    });
    let skills = [
        "runner: subprocess\nnetwork: true\ncommand: curl\nauth: [KEY, auth/k.pem]\nop: act\n\
         trigger: cron(\"0 2 * * *\")\ninputs: [{ name: at, type: path, default: /home }]\n\
         for_each: { at: [/var] }",
        "runner: llm\npanelist: ollama\ntools: [nas, mail/send, s0]\noutputs: [notes.md]",
        "runner: mcp\nserver: files\ntool: list\ntrigger: webhook",
    ];
    let expected = "  \
  hosts        any host, private ones too (s0)
               login.example
               nas.local:7878, if it is a listed peer
  credentials  ID
               KEY
               auth/k.pem
               the OAuth login `google`, shared with other connectors
  programs     files
               gh auth\u{fffd}status (auth_check)
               sh
  paths        read /home
               read /opt/x
               read /var
               read the path that you give as `at`
               write /srv/notes
  outputs      data/notes.md
  actions      s0 (act)
  autonomy     draft, without asking for approval
  models       ollama
  calls        mail/send
  schedules    s0: 0 2 * * * UTC
  webhooks     s2";
    let (all, fewer) = (reach(manifest.clone(), &skills), reach(manifest, &skills[..2]));
    assert_eq!(all.to_string(), expected);
    assert!(fewer.beyond(&all).is_empty());
    assert_eq!(json!(all.beyond(&fewer))["webhooks"], json!(["s2"]));
    assert_eq!(json!(all.beyond(&fewer))["autonomy"], "read-only");
}

#[test]
fn hearing_of_other_connectors_is_something_to_grant() {
    let of = |keys: &str| reach(json!({}), &[&format!("runner: store\ntrigger: incident\n{keys}")]);
    let (few, all) = (of("incident: { kinds: approval, from: [mail@work/send] }"), of(""));
    assert_eq!(few.to_string(), "  incidents    s0: approval of mail@work/send");
    assert_eq!(
        all.beyond(&few).to_string(),
        "  incidents    s0: failure, expired-login, approval, uncertain, outage of every connector"
    );
}

#[test]
fn following_or_running_another_connectors_skill_is_something_to_grant() {
    let composed =
        "runner: api\nafter: [s0, mail/sync]\nsteps: [{ skill: s0 }, { skill: chat/say }]";
    let found = reach(json!({}), &["runner: store", composed]);
    assert_eq!(Vec::from_iter(found.data), ["the results of mail/sync, and its inputs"]);
    assert_eq!(Vec::from_iter(found.calls), ["chat/say"]);
    assert!(found.hosts.is_empty() && found.actions.is_empty());
}
