//! Other people's bank exports, and the questions about them at a terminal and in Chromium.

use std::io::Write;
use std::process::Stdio;

use super::*;
use crate::shipped::source;

/// The files that ask, each with what a person corrects in the proposed reading.
const ANSWERS: [(&str, &str); 11] = [
    ("fee.csv", "--yes"),
    ("currency-then-amount.csv", "--set signs=as-written"),
    ("headless-debit-credit.csv", "--yes"),
    ("headless-debits-only.csv", "--yes"),
    ("b2y-b.csv", "--set dates=dmy"),
    ("b2y-e.csv", "--yes"),
    ("ca-pcmastercard.csv", "--yes"),
    ("hu-erste.csv", "--yes"),
    ("ie-boi.csv", "--yes"),
    ("payoneer.csv", "--set dates=mdy"),
    ("sg-dbs.csv", "--yes"),
];
/// What `invented/expected.tsv` says in words: the files, their rows, their sum, and some text.
const INVENTED: [(&str, usize, &str, &str); 13] = [
    ("dk-mark.csv", 2, "1984.69", ""),
    ("payee-1.csv payee-2.csv", 2, "-10.00", "Bakery|Car park"),
    ("fee.csv", 3, "190.01", ""),
    ("failed-status.csv", 1, "-10.00", ""),
    ("saldo-row.csv", 1, "-10.00", ""),
    ("plus-only.csv", 3, "79.11", ""),
    ("five-columns.csv", 2, "-50.00", ""),
    ("headless-debit-credit.csv", 3, "485.00", ""),
    ("headless-debits-only.csv", 2, "-15.00", ""),
    ("continued.csv", 1, "-6.50", "CORNER CAFE"),
    ("currency-then-amount.csv", 1, "0.19", ""),
    ("unnamed-last-column.csv", 2, "81.11", ""),
    ("unit-no-brackets.csv", 1, "-11.50", ""),
];

/// Imports the files into an account of their own, and gives `aggregates` of its records `r`.
fn import(errand: &Errand, folder: &str, files: &str, aggregates: &str) -> String {
    let account = files.split('.').next().unwrap();
    errand.json(&format!("add bank-csv@{account}"));
    for file in files.split(' ') {
        let path = spec(&format!("samples/banks/{folder}/{file}"));
        let run =
            errand.cli(&format!("run bank-csv@{account}/import --json -i file={}", path.display()));
        let run = run.json();
        match ANSWERS.iter().find(|(name, _)| *name == file) {
            Some((_, answer)) => {
                drop(errand.json(&format!("answer {} {answer}", run["id"].as_str().unwrap())))
            }
            None => assert_eq!(run["state"], "succeeded", "{file}: {}", run["error"]),
        }
    }
    errand
        .sql(&format!(
            "SELECT concat_ws(' ', count(*), sum(amount), {aggregates})
            FROM records JOIN collections c ON c.id = collection,
                json_to_record(body::json) r (date text, amount numeric, description text)
            WHERE instance = '{account}'"
        ))
        .concat()
}

#[test]
fn each_sample_gives_its_result_or_asks_a_question_whose_answer_gives_it() {
    let errand = Errand::new();
    errand.json("add bank-csv");
    let expected = |folder| {
        std::fs::read_to_string(spec(&format!("samples/banks/{folder}/expected.tsv"))).unwrap()
    };
    for line in expected("public").lines().skip(1) {
        let cells = Vec::from_iter(line.split('\t'));
        let found = import(&errand, "public", cells[0], "min(date), max(date)");
        assert_eq!(found, cells[1..5].join(" "), "{}", cells[0]);
    }
    assert_eq!(expected("invented").lines().count() - 1, INVENTED.len());
    for (files, rows, sum, text) in INVENTED {
        let found =
            import(&errand, "invented", files, "string_agg(description, '|' ORDER BY position)");
        assert!(
            found.starts_with(&format!("{rows} {sum} ")) && found.contains(text),
            "{files}: {found}"
        );
    }
}

#[test]
fn a_person_at_a_terminal_corrects_the_reading_sees_it_and_confirms_it() {
    let errand = Errand::new();
    errand.json("add bank-csv");
    std::fs::write(
        errand.root.path().join("a.csv"),
        "Date,Text,Amount\n2026-03-01,Interest,4.00\n",
    )
    .unwrap();
    let mut at_terminal = errand.command_of(&tool("python/bin/python"), "-c");
    at_terminal.args(["import pty, sys; pty.spawn(sys.argv[1:])", env!("CARGO_BIN_EXE_errand")]);
    at_terminal.args(["run", "bank-csv/import", "-i", "file=a.csv"]);
    let mut terminal = at_terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // No; the first choice; no other field; and yes to what that gives.
    let mut keys = terminal.stdin.take().unwrap();
    keys.write_all(b"n\n1\n\ny\n").unwrap();
    let shown = String::from_utf8(terminal.wait_with_output().unwrap().stdout).unwrap();
    let (proposed, corrected) = shown.split_once("Its number").expect(&shown);
    assert_has(proposed, "-4.00  Interest");
    assert_has(corrected, " 4.00  Interest");
    assert_has(corrected, "1 added");
    let month = errand.home.join("connectors/bank-csv/data/transactions/2026-03.jsonl");
    assert_has(std::fs::read_to_string(month).unwrap(), r#""amount":4.00"#);
}

#[test]
fn each_upload_shows_its_own_outcome_and_a_question_is_answered_in_the_dashboard() {
    assert_only_loopback();
    let errand = Errand::new().with_browser();
    errand.json("add bank-csv");
    errand.json("add bank-csv@savings");
    let server = errand.start("serve");
    let mut clicks = program("node", &errand);
    clicks
        .env("NODE_PATH", tool("node_modules"))
        .env("FOLDER", errand.home.join("connectors/bank-csv"));
    clicks.arg(source("tests/interop/dashboard/uploads.cjs")).arg(server.url(""));
    clicks.arg(which::which("chromium").expect("this test needs chromium"));
    output_of(clicks.arg(source("target/screenshots")));

    let stored = errand.sql(
        "SELECT concat_ws(' ', instance, date, amount) FROM records JOIN collections c ON c.id = collection,
            json_to_record(body::json) r (date text, amount numeric) ORDER BY date",
    );
    let expected = [
        "03-04 -12.00",
        "03-05 -3.20",
        "03-06 500.00",
        "04-02 -1.00",
        "05-20 -5.00",
        "06-20 -6.00",
        "07-20 -7.00",
    ];
    assert_eq!(stored, expected.map(|row| format!("savings 2026-{row}")));
}
