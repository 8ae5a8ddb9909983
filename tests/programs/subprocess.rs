//! Programs as skills.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::harness::*;

/// The scratch folders that exist.
pub fn scratch_folders(errand: &Errand) -> Vec<PathBuf> {
    let paths = fs::read_dir(errand.root.path()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().contains("/errand-run-")).collect()
}

/// Waits for a running program to write a process id to the file `pid`.
pub fn noted_pid(errand: &Errand) -> u32 {
    let read = |folder: &PathBuf| fs::read_to_string(folder.join("pid")).ok()?.trim().parse().ok();
    wait_for("a process id", || scratch_folders(errand).iter().find_map(read))
}

#[test]
fn a_program_sees_only_its_declared_environment() {
    let errand =
        Errand::new().with("DECLARED", "declared-secret").with("UNDECLARED", "other-secret");
    errand.skill("env", "{ runner: subprocess, auth: [DECLARED, 'ABSENT?'], command: [env] }");
    errand.skill("other", "{ runner: subprocess, auth: [UNDECLARED], command: [env] }");
    let run = errand.run("env");
    let mut names: Vec<&str> = run["result"]
        .as_str()
        .unwrap()
        .lines()
        .map(|line| line.split('=').next().unwrap())
        .collect();
    names.sort_unstable();
    assert_eq!(names, ["DECLARED", "HOME", "LANG", "PATH", "TMPDIR"]);
    assert_has(&run["result"], "DECLARED=[redacted]");
}

#[test]
fn an_input_stays_text_in_a_shell_and_also_arrives_on_stdin() {
    const TRICKY: &str = r#"a  b'; echo "$(ls)" `ls` ${x} * \"#;
    let errand = Errand::new();
    errand.skill(
        "echo",
        r#"
        runner: subprocess
        inputs: [{ name: x }]
        command: |
          # it's a comment
          printf '%s\n' ${x} "in ${x}" 'in ${x}' "$(printf %s ${x})"; cat"#,
    );
    let run = Finished::from(
        errand.command("run demo/echo --json -i").arg(format!("x={TRICKY}")).output().unwrap(),
    )
    .exits(0)
    .json();
    assert_eq!(
        run["result"],
        format!("{TRICKY}\nin {TRICKY}\nin {TRICKY}\n{TRICKY}\n{}\n", json!({ "x": TRICKY }))
    );
}

#[test]
fn scripts_and_declared_files_reach_a_worker_with_an_empty_home() {
    let errand = Errand::new();
    errand.write(
        "skills/list/SKILL.md",
        "---\nrunner: subprocess\nauth: [auth/mine.token]\ncommand: [./bin/list.sh]\n---\n",
    );
    errand.write("skills/list/bin/list.sh", "#!/bin/sh\nls auth\n");
    fs::set_permissions(errand.path("skills/list/bin/list.sh"), fs::Permissions::from_mode(0o755))
        .unwrap();
    ["auth/mine.token", "auth/other.token"]
        .iter()
        .for_each(|file| errand.write(file, "a secret value"));
    errand.json("skills");
    let other = errand.elsewhere();
    let _worker = other.start("worker");
    errand.await_count("workers", 1);
    assert_eq!(errand.run("list")["result"], "mine.token\n");
    assert_eq!(scratch_folders(&other), [] as [PathBuf; 0]);
}

#[test]
fn output_goes_to_records_or_the_first_output_or_the_result() {
    let errand = Errand::new();
    errand.skill("records", r#"
        runner: subprocess
        outputs: [rows.jsonl]
        command: |
          printf '{"rows": [{"id": 1},\n{"id": 2}]}\n{"rows": [{"id": 1, "after": "%s"}], "next": "b"}' ${cursor}
        records: { each: '$.rows[*]', key: $.id, cursor: $.next }"#);
    errand.skill("file", "{ runner: subprocess, outputs: [{ path: out.txt, kind: replace }], command: 'echo words' }");
    errand.skill("result", r#"{ runner: subprocess, command: 'echo "[1.50]"' }"#);
    for skill in ["records", "file", "records", "file"] {
        errand.run(skill);
    }
    assert_eq!(
        errand.lines("data/rows.jsonl"),
        [json!({ "id": 1, "after": "b" }), json!({ "id": 2 })]
    );
    assert_eq!(errand.read("data/out.txt"), "words\n");
    assert_eq!(errand.run("result")["result"].to_string(), "[1.50]");
}

#[test]
fn a_program_that_fails_or_prints_nonsense_stores_nothing() {
    let errand = Errand::new().with("KEY", "a-secret-key");
    errand.skill("fails", "{ runner: subprocess, auth: [KEY], outputs: [rows.jsonl], command: 'echo 1; echo bad $KEY >&2; exit 65' }");
    errand.skill(
        "babbles",
        "{ runner: subprocess, outputs: [rows.jsonl], command: 'echo 1; echo warming up' }",
    );
    assert_eq!(errand.fails("fails"), "the program exited with status 65\nbad [redacted]");
    assert_has(errand.fails("babbles"), "value 2 of the program's output is not JSON");
    assert_eq!(errand.count("records"), 0);
}

#[test]
fn nothing_is_left_running_after_success_a_timeout_or_a_killed_worker() {
    let errand = Errand::new();
    errand.skill("leaves", "{ runner: subprocess, command: 'sleep 600 & echo $!' }");
    let pid = errand.run("leaves")["result"].as_u64().unwrap() as u32;
    wait_until("what was left to be stopped", || !is_alive(pid));

    let worker = errand.start("worker");
    let spawn = |name: &str, budget: &str| {
        errand.skill(name, &format!("{{ runner: subprocess, budget: {{ {budget} }}, command: 'sleep 600 & echo $! > pid; wait' }}"));
        wait_until("earlier runs to be swept", || scratch_folders(&errand).is_empty());
        (errand.queue(name), noted_pid(&errand))
    };
    let (id, grandchild) = spawn("slow", "timeout: 5s, attempts: 1");
    errand.await_state(&id, "failed");
    assert_has(&errand.json(&format!("runs show {id}"))["error"], "timed out");
    wait_until("the grandchild to be stopped", || !is_alive(grandchild));

    let (_, grandchild) = spawn("orphaned", "");
    assert!(is_alive(grandchild));
    drop(worker);
    wait_until("the grandchild to be stopped", || !is_alive(grandchild));
    wait_until("the scratch folder to be removed", || scratch_folders(&errand).is_empty());
}

#[test]
fn only_a_worker_that_has_the_program_claims_the_run() {
    let errand = Errand::new();
    errand.skill("needs", "{ runner: subprocess, command: [echo, found] }");
    assert_has(errand.cli("run demo/needs").exits(1).stderr, "needs the program echo");
    let _without = errand.start("worker");
    let id = errand.queue("needs");
    assert_eq!(
        errand.json(&format!("runs show {id}"))["waiting_for"],
        "a worker with the program echo"
    );
    let other = errand.elsewhere().with_program("echo");
    let _with = other.start("worker");
    errand.await_state(&id, "succeeded");
}

#[test]
fn a_path_comes_only_from_the_operator_and_ties_the_run_to_its_host() {
    let errand = Errand::new();
    errand.skill(
        "show",
        "{ runner: subprocess, inputs: [{ name: file, type: path }], command: [cat, '${file}'] }",
    );
    fs::write(errand.root.path().join("here.txt"), "content").unwrap();
    assert_eq!(errand.run("show -i file=here.txt")["result"], "content");
    assert_has(errand.cli("run demo/show -i file=nowhere").exits(2).stderr, "cannot open");
    let id = errand.queue("show -i file=here.txt");
    assert_eq!(errand.count("runs WHERE needs LIKE 'host:%'"), 2);
    errand
        .sql("UPDATE queue SET needs = 'host:another'; UPDATE run_data SET needs = 'host:another'");
    let serve = errand.start("serve");
    let (status, reply) = serve.post(
        "/v1/demo/show",
        &[("authorization", "Bearer operator")],
        r#"{"file":"/etc/hostname"}"#,
    );
    assert_eq!(status, 400);
    assert_has(reply, "only the operator");
    errand.run("show -i file=here.txt");
    assert_eq!(errand.json(&format!("runs show {id}"))["state"], "queued");
}
