//! Runs the commands in docs/events.md against a real Gitea, with a scripted model.

use super::gitea::Gitea;
use super::layout::Layout;
use super::tutorial::{commands, shell, with_a_shell};
use crate::harness::*;

const GUIDE: &str = include_str!("../../docs/events.md");
const QUESTION: &str = "How can we reproduce this?";

#[test]
fn a_new_issue_is_triaged_commented_on_once_approved_and_announced() {
    follow(Layout::OneProcess);
}

#[test]
fn the_guide_works_with_each_role_in_a_home_of_its_own() {
    follow(Layout::SeparateHomes);
}

fn follow(layout: Layout) {
    let model = Model::saying([
        Say::call("comment", json!({ "number": 2, "text": QUESTION })),
        Say::text("2: asked for the steps\n3: nothing to do"),
    ]);
    let chat = Provider::new(|_| json!({ "ok": true }));
    let errand = with_a_shell().asking(&model);
    let gitea = Gitea::start(&errand);
    let errand = errand
        .with("GITEA_URL", &gitea.url)
        .with("GITEA_REPO", "tester/app")
        .with("GITEA_TOKEN", &gitea.token)
        .with("CHAT_WEBHOOK_URL", &format!("{}/channel", chat.url));
    let open =
        |title: &str| gitea.call("POST", "/repos/tester/app/issues", json!({ "title": title }));
    let comments = || {
        let url = format!("{}/api/v1/repos/tester/app/issues/comments", gitea.url);
        let (_, reply) = http("GET", &url, &[], "");
        serde_json::from_str::<Vec<Value>>(&reply).unwrap()
    };
    let runs_of = |skill: &str| errand.json(&format!("runs --skill {skill}"));
    gitea.call("POST", "/user/repos", json!({ "name": "app" }));
    open("An old issue");

    let script = commands(GUIDE);
    let (build, rest) = script.split_once("errand serve\n").unwrap();
    let (sync, rest) = rest.split_once('\n').unwrap();
    let (list, approve) = rest.split_once('\n').unwrap();
    let built = shell(&errand, build).stdout;
    assert!(!built.contains("warning["), "{built}");
    // A tick between the two new issues would split their batch.
    errand.json("pause gitea");
    let _roles = layout.serve(&errand);
    open("It crashes");
    open("Add a dark theme");
    shell(&errand, sync);

    errand.await_count("runs WHERE kind = 'record' AND state = 'succeeded'", 1);
    let triage =
        errand.json(&format!("runs show {}", runs_of("triage")[0]["id"].as_str().unwrap()));
    let mut numbers = Vec::from_iter(
        (triage["cause"]["change"].as_array().unwrap().iter())
            .map(|change| change["record"]["number"].as_u64().unwrap()),
    );
    numbers.sort();
    assert_eq!(numbers, [2, 3]);
    assert_eq!(triage["cause"]["run"], runs_of("issues")[0]["id"]);
    let prompt = model.turns()[0].request.body.clone();
    assert!(prompt.contains("It crashes") && !prompt.contains("An old issue"), "{prompt}");
    assert_has(shell(&errand, list).stdout, "gitea/comment");
    assert_eq!((comments().len(), chat.count()), (0, 0));

    let waiting = runs_of("comment")[0]["id"].as_str().unwrap().to_owned();
    assert_has(shell(&errand, &format!("RUN={waiting}\n{approve}")).stdout, QUESTION);
    chat.await_count(1);
    let comments = comments();
    assert_eq!(column(&comments, "body"), json!([QUESTION]));
    let text = format!("Asked for details: {}", comments[0]["html_url"].as_str().unwrap());
    assert_eq!(chat.requests()[0].json(), json!({ "text": text }));

    shell(&errand, sync);
    errand.await_count("record_triggers_behind", 0);
    assert_eq!((errand.count("runs WHERE kind = 'record'"), model.count()), (1, 2));
}
