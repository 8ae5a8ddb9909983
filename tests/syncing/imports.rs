//! Files that are dropped, uploaded or named on the command line. How they are read is tested
//! beside the runner.

use std::fs;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

const WATCHING: &str = r#"
    runner: import
    trigger: watch("inbox/*")
    outputs: ["files/<file>", rows.jsonl]
    import:
      date_order: ${config.order}
      columns: { amt: decimal, day: { type: date, optional: true } }
"#;
pub const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
pub const PDF: &str = "%PDF-1.4\n1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n\
    2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj\n\
    3 0 obj <</Type/Page/Parent 2 0 R/Contents 4 0 R>> endobj\n\
    4 0 obj <</Length 22>> stream\nBT (Total 12.50) Tj ET\nendstream endobj\n\
    trailer <</Root 1 0 R>>\n%%EOF\n";
const OPERATOR: [(&str, &str); 1] = [("authorization", "Bearer operator")];

fn watching(errand: Errand) -> Errand {
    errand.manifest(json!({ "config": { "order": "auto" } }));
    errand.skill("take", WATCHING);
    errand
}

/// The arguments of a run that imports `content`.
pub fn with_file(errand: &Errand, skill: &str, name: &str, content: impl AsRef<[u8]>) -> String {
    fs::write(errand.root.path().join(name), content).unwrap();
    format!("{skill} --input file={name}")
}

#[track_caller]
fn await_file(errand: &Errand, path: &str) {
    wait_until(path, || errand.path(path).exists());
}

#[test]
fn a_file_is_imported_once_it_has_settled_by_a_worker_elsewhere_even_if_it_came_while_errand_was_down()
 {
    let errand = watching(Errand::new());
    errand.write("inbox/early.csv", "id,amt\n0,1\n");
    let litter = ["x.csv.part", "y.csv.crdownload", "~$z.xlsx", ".~lock.z.csv#", "z.csv~"];
    litter.iter().for_each(|name| errand.write(&format!("inbox/{name}"), "id,amt\n9,9\n"));
    let (other, scheduler) = (errand.elsewhere(), errand.start("scheduler"));

    let mut slow = fs::File::create(errand.path("inbox/slow.csv")).unwrap();
    slow.write_all(b"id,amt\n1,2").unwrap();
    // The writer's pause, during which the scheduler looks.
    std::thread::sleep(std::time::Duration::from_secs(1));
    slow.write_all(b"50\n").unwrap();
    errand.await_count("runs WHERE actor = 'watch'", 2);

    // A restart hands nothing over again, and a file that vanishes is brought back from Postgres.
    drop(scheduler);
    fs::remove_file(errand.path("inbox/early.csv")).unwrap();
    assert_has(errand.cli("run demo/take").exits(2).stderr, "no new file");
    let _roles = (errand.start("scheduler"), other.start("worker"));
    await_file(&errand, "inbox/imported/slow.csv");
    wait_until("both rows", || errand.lines("data/rows.jsonl").len() == 2);
    assert_eq!(column(&errand.lines("data/rows.jsonl"), "amt"), json!([1, 250]));
    assert_eq!(errand.read("inbox/imported/early.csv"), "id,amt\n0,1\n");
    assert!(!errand.path("inbox/slow.csv").exists());
    assert!(litter.iter().all(|name| errand.path("inbox").join(name).exists()));
    errand.await_count("drop_chunks", 0);
    assert_eq!(errand.count("runs"), 2);
}

#[test]
fn exports_keep_their_zeros_and_digits_and_overlap_without_duplicates() {
    let errand = watching(Errand::new());
    let import = |skill, content: &str| errand.run(&with_file(&errand, skill, "a.csv", content));

    import("take", "\u{feff}ref,amt\r\n007,2\r\n");
    assert_eq!(errand.read("data/rows.jsonl"), "{\"ref\":\"007\",\"amt\":2}\n");

    errand.skill("bank", r#"
        runner: import
        outputs: [bank.jsonl]
        import: { columns: { Day: date, Sum: decimal }, separator: ";", decimal_separator: ",", header_row: 3 }
    "#);
    import("bank", "Statement\n\nDay;Sum\n02.01.2027;-7.000\n03.01.2027;1.200,50");
    assert_eq!(
        errand.read("data/bank.jsonl"),
        "{\"Day\":\"2027-01-02\",\"Sum\":-7000}\n{\"Day\":\"2027-01-03\",\"Sum\":1200.50}\n"
    );

    let fares = "day,what,amt\n2027-01-05,Bus,2.40\n2027-01-05,Bus,2.40\n";
    assert_eq!(
        (&import("take", fares)["added"], &import("take", fares)["added"]),
        (&json!(2), &json!(0))
    );
    // The next export has another name, another look, and a third ride.
    let later = format!("AMT;What;Day\n{}", "2,4; Bus ;5 Jan 2027\n".repeat(3));
    assert_eq!(errand.run(&with_file(&errand, "take", "b.csv", later))["added"], 1);
    assert_eq!(errand.lines("data/rows.jsonl").len(), 4);
    assert_eq!(fs::read_dir(errand.path("inbox/imported")).unwrap().count(), 4);

    let preview = errand.run(&(with_file(&errand, "take", "c.csv", "amt\n7") + " --dry-run"));
    assert_eq!(preview["data"]["records"], json!({ "data/rows.jsonl": [{ "amt": 7 }] }));
    assert_eq!(errand.count("drops"), 5);
}

#[test]
fn a_bad_file_is_set_aside_whole_with_its_cause_and_a_retry_imports_it() {
    let errand = watching(Errand::new());
    // More than one batch and one chunk come before the row that is wrong.
    let good =
        format!("amt,day,note\n{}", format!("1,2027-01-05,{}\n", "x".repeat(500)).repeat(2500));
    errand.write("inbox/bad.csv", format!("{good}1,03/04/2026,secret\n"));
    let failed = errand.cli("run demo/take --json").exits(1).json();
    let note = errand.read("inbox/failed/bad.csv.error.txt");
    for part in [
        "line 2502: the column `day`",
        "`errand config demo order=…`",
        "2026-04-03 or 2026-03-04",
        "errand runs retry 1",
    ] {
        assert_has(&note, part);
    }
    assert!(
        errand.read("inbox/failed/bad.csv").starts_with(&good)
            && !errand.path("inbox/bad.csv").exists()
    );
    let stored = errand.count("records JOIN files ON files.id = file");
    assert_eq!((stored, errand.count("audit WHERE detail LIKE '%03/04%'")), (0, 0));

    errand.json("config demo order=mdy");
    assert_eq!(
        errand.json(&format!("runs retry {} --wait", failed["id"].as_str().unwrap()))["added"],
        2501
    );
    assert_eq!(errand.lines("data/rows.jsonl")[2500]["day"], "2026-03-04");
    assert_eq!(fs::read_dir(errand.path("inbox/failed")).unwrap().count(), 0);
    assert!(errand.read("inbox/imported/bad.csv").starts_with(&good));

    errand.skill("keyed", "runner: import\noutputs: [keyed.jsonl]\nrecords: { key: $.id }");
    let fails = |name, content| errand.fails(&with_file(&errand, "keyed", name, content));
    assert_has(fails("a.json", r#"[{"id":1},{"name":"x"}]"#), "record 2: skills/keyed.md");
    assert_has(fails("a.pdf", PDF), "add an output such as `files/<file>`");
    assert_has(
        errand.cli("run demo/keyed --input file=none.csv").exits(2).stderr,
        "cannot open none.csv",
    );
}

#[test]
fn an_upload_is_answered_once_it_is_durable_and_no_kept_file_replaces_another() {
    let errand = watching(Errand::new());
    errand.skill("take", &WATCHING.replace("inbox/*", "inbox/*.{csv,png}"));
    errand.skill("other", "runner: store");
    errand.json("add demo@b");
    let server = errand.start("serve");
    let upload = |to: &str, query: &str, body: &[u8]| {
        server.post(&format!("/api/connectors/{to}/inbox?{query}"), &OPERATOR, body)
    };

    let reply = upload("demo@b", "name=My%20Export.CSV", b"amt\n5\n");
    assert_eq!(reply, (200, json!({ "runs": [{ "id": "1", "skill": "take" }] })));
    let picture: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    assert_eq!(upload("demo", "name=a.png", &picture).0, 200);
    assert_eq!(upload("demo", "name=a.png", b"another").0, 200);
    assert_eq!(upload("demo", "name=a.pdf&skill=take", PDF.as_bytes()).0, 200);
    for (to, query, status, error) in [
        ("demo", "name=a.pdf", 400, "inbox/*.{csv,png}"),
        ("demo", "name=a%2F..%2Fa.csv", 400, "not a usable name"),
        ("demo", "name=a.csv&skill=other", 400, "takes no file"),
        ("demo", "name=~$a.csv", 400, "lock file"),
        ("demo", "", 400, "name"),
        ("nobody", "name=a.csv", 404, "nobody"),
    ] {
        let (found, reply) = upload(to, query, b"amt\n5\n");
        assert_eq!(found, status, "{reply}");
        assert_has(&reply["error"], error);
    }
    assert_eq!(server.post("/api/connectors/demo/inbox?name=a.csv", &[], "amt\n5\n").0, 401);

    errand.await_count("drops WHERE NOT is_held", 4);
    errand.cli("mirror").exits(0);
    assert_eq!(errand.read("data/@b/rows.jsonl"), "{\"amt\":5}\n");
    assert_eq!(errand.read("inbox/@b/imported/My Export.CSV"), "amt\n5\n");
    assert!(fs::read(errand.path("data/files/a.png")).unwrap() == picture);
    assert_eq!(errand.read("data/files/a-ae448ac8.png"), "another");
    assert_eq!(errand.read("data/files/a.pdf"), PDF);
}

#[test]
fn a_model_on_any_wire_sees_a_kept_image_and_pdf_and_their_base64_is_not_counted() {
    let read = |path: &str| ("read_file", json!({ "path": path }));
    let model = Model::saying([
        Say::calls([read("files/shot.png"), read("data/files/bill.pdf")]),
        Say::text("12.50"),
    ]);
    let mut errand = watching(Errand::new());
    for api in ["ANTHROPIC", "OPENAI", "OPENROUTER"] {
        errand = errand
            .with(&format!("{api}_BASE_URL"), &model.url)
            .with(&format!("{api}_API_KEY"), "sk-of-the-model");
    }
    let errand = errand
        .with("GOOGLE_GEMINI_BASE_URL", &model.url)
        .with("GEMINI_API_KEY", "sk-of-the-model")
        .with("OPENAI_WIRE_API", "responses");
    // By the byte, this alone would be over the budget.
    let png = [BASE64_STANDARD.decode(PNG).unwrap(), vec![0; 300_000]].concat();
    errand.run(&with_file(&errand, "take", "shot.png", &png));
    errand.run(&with_file(&errand, "take", "bill.pdf", PDF));
    let (png, pdf) = (BASE64_STANDARD.encode(png), BASE64_STANDARD.encode(PDF));
    let (png_url, pdf_url) =
        (format!("data:image/png;base64,{png}"), format!("data:application/pdf;base64,{pdf}"));

    for (panelist, image, document) in [
        (
            "anthropic",
            ("/messages/2/content/0/content/1/source/data", &png),
            ("/messages/2/content/1/content/1/source/data", &pdf),
        ),
        (
            "openai",
            ("/input/3/output/1/image_url", &png_url),
            ("/input/4/output/1/file_data", &pdf_url),
        ),
        (
            "openrouter",
            ("/messages/5/content/1/image_url/url", &png_url),
            ("/messages/5/content/2/file/file_data", &pdf_url),
        ),
        (
            "google",
            ("/contents/2/parts/2/inlineData/data", &png),
            ("/contents/2/parts/3/inlineData/data", &pdf),
        ),
    ] {
        errand.llm_skill(
            "look",
            &format!("panelist: {panelist}, budget: {{ tokens: 60000 }}"),
            "Look.",
        );
        assert_eq!(errand.run("look")["result"], "12.50");
        let body: Value = model.turns().pop().unwrap().request.body.parse().unwrap();
        for (place, data) in [image, document] {
            assert!(body.pointer(place).is_some_and(|found| found == data), "{panelist} {place}");
        }
    }
    // What a provider may charge for them is reserved before they are sent.
    let before = model.count();
    errand.llm_skill("look", "panelist: anthropic, budget: { tokens: 9000 }", "Look.");
    assert_has(errand.fails("look"), "9000 `tokens`");
    assert_eq!(model.count(), before + 1);

    errand.llm_skill("look", "panelist: anthropic, after: take, inputs: [{ name: file }]", "Look.");
    errand.run(&with_file(&errand, "take", "next.pdf", PDF));
    assert_has(model.turns().pop().unwrap().prompt, r#"{"file":"next.pdf"}"#);
}
