//! A paged, incremental sync against a real Gitea.

use super::*;

/// Gitea refuses root unless it is told that this is meant.
fn gitea(errand: &Errand, line: &str) -> Command {
    let mut command = program(tool("conda/bin/gitea"), errand);
    command
        .env("GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT", "true")
        .env("GITEA_WORK_DIR", errand.root.path());
    command.args(["--config", "app.ini"]).args(line.split(' '));
    command
}

pub const PASSWORD: &str = "only-for-tests-1";

/// With the user `tester`, and five issues to a page.
pub struct Gitea {
    pub url: String,
    pub token: String,
    sessions: PathBuf,
    _server: Daemon,
}

impl Gitea {
    pub fn start(errand: &Errand) -> Self {
        let port = free_port();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n\
            DISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n\
            [ui]\nISSUE_PAGING_NUM = 5\n[session]\nPROVIDER = file\n"
        );
        std::fs::write(errand.root.path().join("app.ini"), settings).unwrap();
        output_of(&mut gitea(errand, "migrate"));
        output_of(&mut gitea(
            errand,
            &format!(
                "admin user create --username tester --password {PASSWORD} --email tester@example.com --must-change-password=false"
            ),
        ));
        let token = output_of(&mut gitea(
            errand,
            "admin user generate-access-token --username tester --scopes all --raw",
        ));
        let token = token.trim().lines().last().unwrap().to_owned();
        let _server =
            Daemon::spawn(&mut gitea(errand, "web"), errand.root.path().join("gitea.log"));
        await_port(port);
        Self {
            url: format!("http://127.0.0.1:{port}"),
            token,
            sessions: errand.root.path().join("data/sessions"),
            _server,
        }
    }

    pub fn end_sessions(&self) {
        std::fs::remove_dir_all(&self.sessions).unwrap();
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let token = format!("token {}", self.token);
        let headers = [("authorization", &*token), ("content-type", "application/json")];
        let (status, reply) =
            http(method, &format!("{}/api/v1{path}", self.url), &headers, body.to_string());
        assert_eq!(status, 201, "{reply}");
        serde_json::from_str(&reply).unwrap()
    }
}

#[test]
fn issues_arrive_page_by_page_and_then_only_those_that_changed() {
    let errand = Errand::new();
    let gitea = Gitea::start(&errand);
    let (base, token) = (format!("{}/api/v1", gitea.url), &gitea.token);
    let call = |method, path, body| gitea.call(method, path, body);
    call("POST", "/user/repos", json!({ "name": "notes", "private": true }));
    for number in 1..=12 {
        let issue = call(
            "POST",
            "/repos/tester/notes/issues",
            json!({ "title": format!("Issue {number}") }),
        );
        // Its times are whole seconds, and the cursor is sent less one.
        let updated: jiff::Timestamp = issue["updated_at"].as_str().unwrap().parse().unwrap();
        wait_until("the second after next", || {
            number < 11 || jiff::Timestamp::now().as_second() > updated.as_second() + 1
        });
    }

    let errand = errand.with("GITEA_TOKEN", token);
    errand.manifest(json!({ "http": { "base_url": base, "headers": { "Authorization": "token ${env.GITEA_TOKEN}" } }, "auth_check": { "kind": "http", "url": "/user" } }));
    errand.skill(
        "issues",
        "
        runner: api
        outputs: [issues.jsonl]
        http:
          url: /repos/tester/notes/issues
          query: { state: all, limit: 5, since: '${cursor}' }
          paginate: { link: true }
          response: { each: '$[*]', key: $.id, cursor: { max: $.updated_at } }",
    );
    let sync = |flags: &str| {
        let run = errand.run(&format!("issues {flags}"));
        json!([run["requests"], run["added"], run["updated"]])
    };
    assert_eq!(errand.json("check")[0]["status"], "connected");
    assert_eq!(sync("--record"), json!([3, 12, 0]));
    assert_eq!(sync(""), json!([1, 0, 0]));
    call("PATCH", "/repos/tester/notes/issues/3", json!({ "title": "Renamed" }));
    call("POST", "/repos/tester/notes/issues", json!({ "title": "Issue 13" }));
    assert_eq!(sync("--record"), json!([1, 1, 1]));
    let issues = errand.lines("data/issues.jsonl");
    assert_eq!(
        (issues.len(), &issues.iter().find(|issue| issue["number"] == 3).unwrap()["title"]),
        (13, &json!("Renamed"))
    );
    assert_eq!(errand.json("test demo").as_array().unwrap().len(), 8);
}
