//! Runs the commands in docs/tutorial.md, with GitHub and the server's address on loopback.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use super::layout::Layout;
use crate::harness::*;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
const EXAMPLES: &str = "## Two more examples";

pub(super) fn commands(markdown: &str) -> String {
    markdown.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect()
}

pub(super) fn with_a_shell() -> Errand {
    let programs = ["curl", "grep", "mkdir", "rm"];
    let errand = programs.into_iter().fold(Errand::new(), Errand::with_program);
    let link = errand.root.path().join("bin/errand");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_errand"), link).unwrap();
    errand
}

/// Stops at the first command that fails.
pub(super) fn shell(errand: &Errand, script: &str) -> Finished {
    let mut shell = errand.command_of(Path::new("/bin/sh"), "-exc");
    Finished::from(shell.arg(script).output().unwrap()).exits(0)
}

#[test]
fn the_tutorial_ends_with_an_agent_calling_the_new_skill() {
    follow(Layout::OneProcess);
}

#[test]
fn the_tutorial_works_with_each_role_in_a_home_of_its_own() {
    follow(Layout::SeparateHomes);
}

fn follow(layout: Layout) {
    let release =
        |id: u32| json!({ "id": id, "tag_name": format!("v{id}"), "published_at": "2025-01-01" });
    let github = Provider::new(move |request| match (request.path(), request.number("page")) {
        ("/repos/BurntSushi/ripgrep/releases/latest", _) => release(2).into(),
        ("/repos/BurntSushi/ripgrep/releases", 0) => {
            Reply::from(json!([release(2)])).header("link", r#"<?page=2>; rel="next""#)
        }
        ("/repos/BurntSushi/ripgrep/releases", _) => json!([release(1)]).into(),
        _ => Reply::empty(404),
    });
    let errand = with_a_shell();
    let script = commands(TUTORIAL.split_once(EXAMPLES).unwrap().0);
    let script = script.replace("https://api.github.com", &github.url);
    assert!(!script.contains("https://"), "every address must be the test's own");
    let (before, after) = script.split_once("errand serve\n").unwrap();

    let built = shell(&errand, &format!("{before}echo \"$TOKEN\""));
    assert!(!built.stdout.contains("warning["), "{}", built.stdout);
    assert_has(&built.stdout, r#"{"id":1,"tag":"v1","published_at":"2025-01-01"}"#);
    assert_has(&built.stdout, r#""name": "releases__latest""#);
    let (roles, token) = (layout.serve(&errand), built.stdout.lines().last().unwrap());
    let after = after.replace("http://127.0.0.1:7878", &roles.server.url(""));
    let answer = shell(&errand, &format!("TOKEN={token}\n{after}")).json();
    assert_eq!(answer, json!({ "tag": "v2", "published_at": "2025-01-01" }));

    assert_has(TUTORIAL, "`errand mcp --agent scout`");
    let mut mcp = errand.command("mcp --agent scout");
    let mut mcp = mcp.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let client = json!({ "name": "test", "version": "1" });
    let hello =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    let call = json!({ "name": "releases__latest", "arguments": { "owner": "BurntSushi", "repo": "ripgrep" } });
    for message in [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call }),
    ] {
        writeln!(mcp.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
    let mut replies = BufReader::new(mcp.stdout.take().unwrap()).lines().map(Result::unwrap);
    let reply = replies.find(|line| line.contains(r#""id":2"#)).unwrap();
    mcp.wait().unwrap();
    let reply: Value = serde_json::from_str(&reply).unwrap();
    let text = reply["result"]["content"][0]["text"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(text).unwrap(), answer);
}

#[test]
fn the_examples_run_as_the_tutorial_says() {
    let errand = with_a_shell();
    let docs = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");
    std::os::unix::fs::symlink(docs, errand.root.path().join("docs")).unwrap();
    let shown = shell(&errand, &commands(TUTORIAL.split_once(EXAMPLES).unwrap().1)).stdout;
    for part in ["backups.md", "on-call.md", "releases.md", "A made-up ticket"] {
        assert_has(&shown, part);
    }
    assert_eq!(errand.json("validate notes")["diagnostics"], json!([]));
    let search = |query: &str| {
        errand.json(&format!("run notes/search --input query={query}"))["result"].take()
    };
    let line = "The pager changes hands on Monday at 10:00.";
    assert_eq!(search("PAGER"), json!([{ "note": "on-call.md", "line": 3, "text": line }]));
    for query in [".*", "--help", "$(true)"] {
        assert_eq!(search(query), json!([]), "{query}");
    }
}
