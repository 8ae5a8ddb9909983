use super::*;

#[test]
fn an_answer_holds_for_its_layout_until_a_file_shows_something_new() {
    let mut account = Account::default();
    assert_eq!(account.import("03/04/2026,Shop,12.00,"), "? dates signs");
    account.answer("dates=mdy");
    assert_eq!(account.import("03/04/2026,Shop,12.00,"), "-12.00");
    assert_eq!(account.import("03/05/2026,Cafe,3.00,"), "-3.00");
    assert!(account.records[1].1.contains("2026-03-05"));
    let with_pay = "03/06/2026,Tea,1.00,\n03/07/2026,Salary,,500.00";
    assert_eq!(account.import(with_pay), "? column-4");
    account.answer("");
    assert_eq!(account.import(with_pay), "-1.00 500.00");
    assert_eq!(account.import(table("Date,Text,Amount / @1,A,5.00")), "? signs");

    // A gap is accepted for one file, and balances that mean nothing for all.
    let mut account = Account::default();
    let gap = |last: &str| {
        table(&format!(
            "Date,Text,Amount,Balance / @1,A,-5.00,95.00 / @2,B,-1.00,94.00 / @3,C,-2.00,{last}"
        ))
    };
    assert_eq!(account.import(gap("80.00")), "? mismatch");
    account.answer("");
    assert_eq!(account.import(gap("80.00")), "-5.00 -1.00 -2.00");
    assert_eq!(account.import(gap("70.00")), "? mismatch");
    account.answer("mismatch=ignore");
    assert_eq!(account.import(gap("60.00")), "-5.00 -1.00 -2.00");
}

#[test]
fn only_what_was_in_doubt_or_corrected_is_remembered_with_what_it_relies_on() {
    let remembered = |text: &str, changes: &str| {
        let mut account = Account::default();
        account.import_answering(text, changes);
        let answer = account.answers.into_values().flatten();
        Vec::from_iter(answer.map(|(name, value)| format!("{name}={value}"))).join(" ")
    };
    let file = "Date,Text,Amount,X / 03/04/2026,A,-1.00,Ann";
    assert_eq!(remembered(file, ""), "dates=dmy");
    assert_eq!(remembered(file, "column-4=payee"), "column-3=amount column-4=payee dates=dmy");
    assert_eq!(
        remembered("Date,Text,Amount / 23/04/2026,A,1.00", ""),
        "column-3=amount signs=reversed written=unsigned"
    );
}

#[test]
fn an_answer_about_one_thing_hides_nothing_that_a_later_file_shows() {
    let header = "Date,Text,Amount,X";
    for (rows, expected) in [
        ("@1,A,-1.00,Completed / @2,B,-9.00,Failed", "-1.00"),
        ("@1,A,-10.00,0.50", "? fees-4"),
        ("@1,A,-1.00, / @2,B,,9.00", "? column-4"),
        ("@1,A,5.00, / @2,Payment received,-9.00, / @3,Payment received,-7.00,", "? signs"),
    ] {
        let mut account = Account::default();
        let first = format!("{header} / 03/04/2026,A,-1.00,Completed");
        assert_eq!(account.import_answering(&first, ""), "? dates > -1.00");
        assert_eq!(account.import(table(&format!("{header} / {rows}"))), expected);
    }

    let (mut account, marked) = (Account::default(), format!("{header} / @1,A,1.00,Debit"));
    assert_eq!(account.import_answering(&marked, ""), "? signs > -1.00");
    let marked = format!("{marked} / @2,Refund,9.00,Credit");
    assert_eq!(account.import_answering(&marked, ""), "? signs > -1.00 9.00");
}
