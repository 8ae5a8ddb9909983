//! Bank statements: questions, answers and overlap. How they are read is tested beside the runner.

use super::imports::with_file;
use crate::harness::*;
use crate::shipped::source;

const OPERATOR: [(&str, &str); 1] = [("authorization", "Bearer operator")];

/// Makes `demo` the shipped connector.
fn bank(errand: &Errand) {
    errand.manifest(json!({ "config": {
        "date_order": "auto", "decimal_separator": "auto", "encoding": "auto", "sheet": "auto",
    } }));
    errand.write(
        "skills/import.md",
        std::fs::read(source("connectors/bank-csv/skills/import.md")).unwrap(),
    );
}

fn total(errand: &Errand, instance: &str) -> String {
    let sql = "SELECT count(*) || ' ' || sum((body::json->>'amount')::numeric) FROM records
        JOIN collections c ON c.id = collection WHERE body IS NOT NULL AND instance =";
    errand.sql(&format!("{sql} '{instance}'")).concat()
}

#[test]
fn a_question_is_asked_once_for_a_layout_and_an_account_and_any_worker_has_the_answer() {
    let errand = Errand::new();
    bank(&errand);
    errand.json("add demo@card");
    let file =
        |name, row: &str| with_file(&errand, "import", name, format!("Date,Text,Amount\n{row}\n"));

    let asked =
        errand.cli(&format!("run demo/{}", file("a.csv", "03/04/2026,Corner Shop,12.00"))).exits(1);
    for part in
        ["-12.00  Corner Shop", "have no signs", "03/04/2026 can be", "errand answer 1 --yes"]
    {
        assert_has(&asked.stderr, part);
    }
    errand.fails(&file("b.csv", "03/05/2026,Cafe,3.00"));
    assert_eq!(
        column(errand.json("answer").as_array().unwrap(), "file"),
        json!(["a.csv", "b.csv"])
    );
    assert_eq!(errand.count("audit WHERE detail LIKE '%03/04%' OR detail LIKE '%Corner%'"), 0);
    assert_has(errand.cli("answer 1 --set dates=iso").exits(2).stderr, "use one of dmy, mdy, ymd");
    assert_has(errand.cli("answer 1 --set column-1=other").exits(2).stderr, "must be the `date`");

    assert_eq!(errand.json("answer 2 --set dates=mdy")["added"], 1);
    assert_eq!((total(&errand, ""), errand.json("answer")), ("2 -15.00".into(), json!([])));
    assert!(errand.path("inbox/imported/a.csv").exists());
    let next = file("c.csv", "03/06/2026,Tea,1.00");
    assert_has(errand.run(&format!("{next} --dry-run")), "2026-03-06");

    // A wrong answer is put right by forgetting it and importing the file again.
    errand.json("answer --forget demo");
    errand.fails(&file("a.csv", "03/04/2026,Corner Shop,12.00"));
    errand.json("answer 3 --set dates=dmy --set signs=as-written");
    assert_eq!(total(&errand, ""), "2 9.00");
    assert_eq!(
        column(&errand.lines("data/transactions/2026-04.jsonl"), "date"),
        json!(["2026-04-03"])
    );

    let other = errand.elsewhere();
    let (server, _worker) = (errand.start("server"), other.start("worker"));
    let upload = |to: &str| {
        let path = format!("/api/connectors/{to}/inbox?name=d.txt");
        server.post(&path, &OPERATOR, "Date,Text,Amount\n05/06/2026,Pay,7.00\n").1["runs"][0]["id"]
            .clone()
    };
    assert_eq!([upload("demo"), upload("demo@card")], ["4", "5"]);
    errand.await_state("4", "succeeded");
    errand.await_state("5", "failed");
    let answer = |body: Value| server.post("/api/runs/5/answer", &OPERATOR, body.to_string());
    assert_eq!(answer(json!({ "values": { "sign": "reversed" } })).0, 400);
    assert_eq!(answer(json!({ "values": { "dates": "mdy" }, "preview": true })).0, 200);
    errand.await_state("5", "failed");
    let (_, open) = http("GET", &server.url("/api/connectors/demo@card/questions"), &OPERATOR, "");
    assert_eq!(open.parse::<Value>().unwrap()[0]["question"]["rows"][0]["date"], "2026-05-06");
    assert_eq!(answer(json!({})), (200, json!({ "ids": ["5"] })));
    errand.await_state("5", "succeeded");
    assert_eq!([total(&errand, ""), total(&errand, "card")], ["3 16.00", "1 -7.00"]);
    assert_eq!(answer(json!({})).0, 404);
}

#[test]
fn what_the_release_stored_is_put_right_and_never_doubled_by_an_overlapping_export() {
    let errand = Errand::new();
    bank(&errand);
    // The skill as it was released, which read statements as plain tables.
    errand.write("skills/import.md", include_str!("statements-as-tables.md"));
    // Each is a header and the rows of an earlier export, and a row that the later one adds.
    let exports = [
        (
            "Date,Description,Amount,Transaction ID\n2026-01-05,Bus,-2.40,a\n2026-01-05,Bus,-2.40,b",
            "2026-01-05,Bus,-2.40,c",
        ),
        (
            "Datum,Empfänger,Verwendungszweck,Betrag (EUR)\n2026-02-02,Bakery,,-5.00",
            "2026-02-02,Car park,,-5.00",
        ),
        (
            "Date,Description,Amount\n2026-03-01,Shop,£18.89\n2026-03-03,Payment received,+ £100.00",
            "2026-03-04,Tea,£1.00",
        ),
        (
            "Date,Description,Amount,Status\n2026-04-01,Sent,-10.00,Failed\n2026-04-01,Sent,-10.00,Completed",
            "2026-04-02,Tea,-1.00,Completed",
        ),
        (
            "Date,Description,Amount,Fee,Balance\n2026-05-01,Salary,50.00,0.00,50.00\n2026-05-02,Cash,-30.00,2.00,18.00",
            "2026-05-03,Tea,-1.00,0.00,17.00",
        ),
        (
            "Data,Histórico,Valor\n2026-06-01,Saldo Anterior,100.00\n2026-06-02,Compra,-10.00",
            "2026-06-03,Café,-1.00",
        ),
        (
            "Date,Description,Debit,Credit\n2026-07-01,CARD,6.50,\n,CORNER CAFE,,",
            "2026-07-02,Tea,1.00,",
        ),
        ("2026-08-01,-4.50,*,,COFFEE", "2026-08-02,-1.00,*,,TEA"),
    ];
    let import = |content: String| errand.run(&with_file(&errand, "import", "a.csv", content));
    exports.iter().for_each(|(earlier, _)| drop(import((*earlier).into())));
    assert_eq!(total(&errand, ""), "13 188.09");

    bank(&errand);
    // The new row comes first where it could take an earlier row's record.
    import("Datum,Empfänger,Verwendungszweck,Betrag (EUR)\n2026-02-02,Car park,,-5.00".into());
    exports.iter().for_each(|(earlier, added)| drop(import(format!("{earlier}\n{added}"))));
    assert_eq!(total(&errand, ""), "19 44.91");
    assert_eq!(
        errand.lines("data/transactions/2026-07.jsonl")[0]["description"],
        "CARD CORNER CAFE"
    );
    let again = import(format!("{}\n{}", exports[2].0, exports[2].1));
    assert_eq!([&again["added"], &again["updated"], &again["removed"]], [0, 0, 0]);
}
