use super::*;

#[test]
fn what_may_be_no_payment_is_asked_about_and_the_answer_gives_the_amounts() {
    const ROWS: &str = "Date,Text,Amount / @1,A,-42.50 / @2,B,-20.00";
    const BOTH: &str = "-42.50 -20.00";
    let with = |header: &str, [one, two, three]: [&str; 3]| {
        format!(
            "Date,Text,Amount,{header} / @1,A,-42.50,{one} / @2,B,-20.00,{two} / @3,C,-9.00,{three}"
        )
    };
    for (text, question, answer, amounts) in [
        (format!("{ROWS} / @3,Solde au 31,1250.00"), "? row-solde au", "", BOTH),
        (format!("{ROWS} / @3,Account balance,1250.00"), "? row-account balance", "", BOTH),
        ("Date,Text,Amount / @3,Kontostand am 3,1250.00 / @2,A,-42.50 / @1,B,-20.00".into(), "? row-kontostand am", "", BOTH),
        (format!("{ROWS} / @2,Salary,100.00 / @3,Total out,-62.50 / @3,Total in,100.00"), "? row-total in row-total out", "", "-42.50 -20.00 100.00"),
        (format!("{ROWS} / @3,TOTAL,-50.00"), "? row-total", "", "-42.50 -20.00 -50.00"),
        (format!("{ROWS} / ,TOTAL LYON,-50.00"), "? undated row-total lyon", "", "-42.50 -20.00 -50.00"),
        (format!("{ROWS} / @2,A,-1.00 / @3,Yhteensä,-63.50"), "? ends", "", "-42.50 -20.00 -1.00"),
        ("Date,Text,Amount / @3,Yhteensä,-62.50 / @2,A,-42.50 / @1,B,-20.00".into(), "? ends", "", BOTH),
        ("Date,Text,Amount,Balance / @1,Balance fwd,100.00,100.00 / @2,A,-42.50,57.50 / @3,B,-20.00,37.50".into(), "? row-balance fwd", "", BOTH),
        ("Date,Text,Amount / @1,Salary,500 / @2,Rent,-300 / @3,ATM,-100 / @4,Transfer B,100".into(), "? ends", "ends=transactions", "500 -300 -100 100"),
        (with("Result", ["Approved", "Approved", "Declined"]), "? status-declined", "", BOTH),
        (with("Type", ["Card", "Transfer", "Declined"]), "? status-declined", "", BOTH),
        (with("Post Date", ["@2", "@3", "Pending"]), "? status-pending", "", BOTH),
        (format!("Pending Items / Date,Text,Amount / @3,C,-9.00 /  / Posted Items / {ROWS}"), "? below-pending items", "", BOTH),
        (format!("{ROWS} / Vorgemerkte Umsätze / @3,C,-9.00"), "? below-vorgemerkte umsätze", "", BOTH),
        (format!("No pending items / {ROWS}"), "? below-no pending items", "", BOTH),
        (format!("Pending / {ROWS}"), "? below-pending", "below-pending=leave-out", ""),
        ("Date,Text,Amount,Card Type / @1,A,42.50,Credit / @2,B,20.00,Credit".into(), "? signs", "", BOTH),
        ("Date,Text,Charges / @1,A,42.50 / @2,B,20.00".into(), "? signs", "", BOTH),
        (with("Fee Amount", ["0.00", "0.00", "2.00"]), "? fees-4", "", "-42.50 -20.00 -11.00"),
    ] {
        let mut account = Account::default();
        assert_eq!(account.import(table(&text)), question, "{text}");
        account.answer(answer);
        assert_eq!(account.import(table(&text)), amounts, "{text}");
    }
    check(&[(
        "Date,Text,Amount,Balance / @1,Balance B/F,100.00,100.00 / @2,A,-42.50,57.50 / @3,TOTAL,-20.00,37.50",
        BOTH,
    )]);

    let mut account = Account::default();
    assert_eq!(account.import(table(&format!("{ROWS} / @3,Yhteensä,-62.50"))), "? ends");
    account.answer("");
    assert_eq!(account.import(table("Date,Text,Amount / @4,A,-1.00 / @5,Yhteensä,-1.00")), "-1.00");
}

#[test]
fn an_oldest_row_that_starts_the_balance_from_nothing_is_asked_about() {
    let file = |first: &str| {
        format!(
            "Date,Text,Amount,Balance / {first} / @2,A,-5.00,95.00 / @3,B,-1.00,94.00 / @4,C,-2.00,92.00"
        )
    };
    const ROWS: &str = "-5.00 -1.00 -2.00";
    let (left_out, counted) = (format!("? first-alku > {ROWS}"), format!("100.00 {ROWS}"));
    check_answered(&[
        (&file("@1,Alku,100.00,100.00"), "first-alku=leave-out", &left_out),
        (&file("@1,Alku,100.00,"), "", &left_out),
        (
            &file("@1,Lahja,100.00,100.00"),
            "first-lahja=count",
            &format!("? first-lahja > {counted}"),
        ),
        (&file("@1,Salary,100.00,100.00"), "", &counted),
        (&file("@1,Opening balance,,0.00 / @1,Lahja,100.00,100.00"), "", &counted),
        (
            "Date,Text,Debit,Credit,Balance / @2,A,5.00,,-105.00 / @1,Alku,100.00,,-100.00",
            "first-alku=leave-out",
            "? first-alku > -5.00",
        ),
        (
            "Date,Text,Debit,Credit,Currency,Balance / @1,A,5.00,,EUR,95.00 / @2,Alku,,9.00,USD,9.00 / @3,B,1.00,,EUR,94.00",
            "first-alku=leave-out",
            "? first-alku > -5.00 -1.00",
        ),
    ]);
}

#[test]
fn with_no_balance_a_bare_row_at_either_end_is_asked_about_once() {
    const ROWS: &str = "@2,A,-5.00 / @3,B,-1.00";
    check_answered(&[
        (
            &format!("Date,Text,Amount / @1,Alku 1.3.,100.00 / {ROWS}"),
            "first-alku ..=leave-out",
            "? first-alku .. > -5.00 -1.00",
        ),
        (
            &format!("Date,Text,Amount / {ROWS} / @4,Loppu,94.00"),
            "last-loppu=leave-out",
            "? last-loppu > -5.00 -1.00",
        ),
        (
            "Date,Text,Amount,Nr / @1,Alku,-90.00, / @2,A,-5.00,71 / @3,B,-1.00,72",
            "",
            "? first-alku > -5.00 -1.00",
        ),
        (
            "Date,Text,Amount,Nr / @1,Lahja,90.00,70 / @2,A,-5.00,71 / @3,B,-1.00,72",
            "",
            "90.00 -5.00 -1.00",
        ),
        (
            "Date,Text,Amount / @1,Lahja 7700123,90.00 / @2,A 7700124,-5.00 / @3,B,-1.00",
            "",
            "90.00 -5.00 -1.00",
        ),
        (
            "Date,Text,Amount,Status / @1,Alku,90.00,Posted / @2,Purchase,-5.00,Posted / @3,B,-1.00,Failed",
            "first-alku=leave-out",
            "? first-alku > -5.00",
        ),
        (
            "Date,Text,Amount,X / @1,Alku,90.00,Aa / @2,A,-5.00,Aa / @3,B,-1.00,Aa / @4,C,-2.00,Bb",
            "first-alku=leave-out",
            "? column-4 first-alku > -5.00 -1.00 -2.00",
        ),
        (&format!("Date,Text,Amount / @1,Salary,100.00 / {ROWS}"), "", "100.00 -5.00 -1.00"),
    ]);
    let file = |first: &str| format!("Date,Text,Amount / @1,{first} / {ROWS}");
    let mut account = Account::default();
    account.import_answering(&file("Alku,100.00"), "first-alku=leave-out");
    assert_eq!(account.import(table(&file("Alku,-70.00"))), "-5.00 -1.00");
    let mut account = Account::default();
    account.import_answering(&file("Lahja,100.00"), "");
    assert_eq!(account.import(table(&file("Vuokra,70.00"))), "70.00 -5.00 -1.00");
}

#[test]
fn every_column_that_holds_fees_or_may_is_settled_by_the_balance_or_asked_about() {
    check_answered(&[
        ("Date,Text,Amount,Fee,Commission / @1,A,-50.00,1.00,2.00", "", "? fees-4 fees-5 > -53.00"),
        (
            "Date,Text,Amount,Fee,Vero / @1,A,-50.00,1.00,0.20",
            "fees-5=included",
            "? fees-4 fees-5 > -51.00",
        ),
        ("Date,Text,Amount,Fee,Commission,X / @1,A,-50.00,1.00,2.00,-47.00", "", "-50.00"),
        (
            "Date,Text,Amount,Fee,Vero,Balance / @1,A,-1.00,,,99.00 / @2,B,-50.00,1.00,2.00,46.00",
            "",
            "-1.00 -53.00",
        ),
        (
            "Date,Text,Amount,Kulu / @1,A,-50.00,0.00 / @2,B,-20.00,1.50",
            "",
            "? fees-4 > -50.00 -21.50",
        ),
        ("Date,Text,Amount,Kulu / @1,A,-50.00, / @2,B,-20.00,-2", "", "? fees-4 > -50.00 -22.00"),
        ("@1,A,-5000,110 / @2,B,-2000,220", "", "? fees-4 > -5110 -2220"),
        (
            "Date,Text,Amount,X / @1,A,-50.00,-51.00 / @2,B,-2.00,-2.00",
            "column-4=amount",
            "? column-4 > -51.00 -2.00",
        ),
        // A rate, another currency, a code and a known header are no fees.
        ("Date,Text,Amount,X / @1,A,-50.00,1.0873", "", "-50.00"),
        ("Date,Text,Amount,Currency,X,Y / @1,A,-50.00,CZK,-2.00,EUR", "", "-50.00"),
        ("Date,Text,Amount,X / @1,A,-50.00,7 / @2,B,-20.00,7", "", "-50.00 -20.00"),
        ("Date,Text,Amount,X / @1,A,-50.00,REF7", "", "-50.00"),
        ("Date,Text,Amount,Original Amount / @1,A,-50.00,-2.00", "", "-50.00"),
    ]);
    let mut account = Account::default();
    account.import_answering("Date,Text,Amount,Fee,Commission / @1,A,-50.00,1.00,2.00", "");
    assert!(account.records[0].1.ends_with(r#""fee":1.00,"Commission":2.00}"#));
}

#[test]
fn debit_and_credit_are_marks_only_if_the_header_the_balance_or_a_person_says_so() {
    let file = |header: &str| {
        format!(
            "Date,Text,Amount,{header} / @1,A,5.00,Debit / @2,Refund,9.00,Credit / @3,C,1.00,Debit"
        )
    };
    check_answered(&[
        (&file("Card Type"), "", "? signs > -5.00 -9.00 -1.00"),
        (&file("Laji"), "signs=reversed", "? signs > -5.00 -9.00 -1.00"),
        (&file("Laji"), "", "? signs > -5.00 9.00 -1.00"),
        ("@1,A,5.00,Debit / @2,B,-9.00,Credit / @3,C,1.00,Debit", "", "-5.00 9.00 -1.00"),
        (&file("Transaction Type"), "", "-5.00 9.00 -1.00"),
        (&file("Debit or credit flag"), "", "-5.00 9.00 -1.00"),
        (
            &format!("{} / @4,A,-4.00,Debit", file("Card Type")),
            "",
            "? signs > -5.00 -9.00 -1.00 4.00",
        ),
        (
            "Date,Text,Amount,Laji,Balance / @1,A,5.00,Debit,95.00 / @2,B,9.00,Credit,104.00 / @3,C,1.00,Debit,103.00",
            "",
            "-5.00 9.00 -1.00",
        ),
    ]);
}

#[test]
fn a_file_that_could_be_a_cards_with_spending_as_positive_is_asked_about() {
    const HEADER: &str = "Date,Text,Amount,Balance";
    const THREE: &str = "@1,A,-5.00,95.00 / @2,B,-1.00,94.00 / @3,C,-2.00,92.00";
    const REVERSED: &str = "signs=reversed";
    check_answered(&[
        (
            &format!("{HEADER} / @1,Shop,50.00,150.00 / @2,Maksu,-20.00,130.00"),
            REVERSED,
            "? signs > -50.00 20.00",
        ),
        (
            &format!(
                "{HEADER} / @1,Shop,50.00,150.00 / @2,Maksu,-20.00,130.00 / @3,Hyvitys,-9.00,121.00"
            ),
            REVERSED,
            "? signs > -50.00 20.00 9.00",
        ),
        (
            &format!("{HEADER} / @1,Maksu 1,-50.00,150.00 / @2,Maksu 2,-50.00,100.00"),
            REVERSED,
            "? signs > 50.00 50.00",
        ),
        (
            &format!("{HEADER} / @1,Hyvitys,-5.00,95.00 / @2,Maksu,-95.00,0.00"),
            REVERSED,
            "? signs > 5.00 95.00",
        ),
        (
            &format!("Credit limit,500.00 / {HEADER} / {THREE}"),
            REVERSED,
            "? signs > 5.00 1.00 2.00",
        ),
        (
            "@1,Shop,50.00,,150.00 / @2,Maksu,,20.00,130.00",
            "signs=as-written",
            "? signs > -50.00 20.00",
        ),
        (
            "Date,Text,Amount / @1,Maksu,-20.00 / @2,Shop,50.00 / @3,Maksu,-9.00",
            REVERSED,
            "? signs > 20.00 -50.00 9.00",
        ),
        // Many shops, a salary, a plus or a balance below zero show that they are as written.
        ("Date,Text,Amount / @1,A,-5.00 / @2,B,+9.00 / @3,A,-1.00", "", "-5.00 9.00 -1.00"),
        (&format!("{HEADER} / {THREE}"), "", "-5.00 -1.00 -2.00"),
        (&format!("{HEADER} / @1,Salary,50.00,150.00 / @2,A,-20.00,130.00"), "", "50.00 -20.00"),
        (
            &format!("{HEADER} / @1,Shop,-50.00,-150.00 / @2,Maksu,20.00,-130.00"),
            "",
            "-50.00 20.00",
        ),
    ]);
}

#[test]
fn a_column_with_a_rare_word_is_asked_about_unless_it_is_known_to_hold_no_statuses() {
    let file = |header: &str, [usual, rare]: [&str; 2]| {
        format!(
            "Date,Text,Amount,{header} / @1,A,-5.00,{usual} / @2,B,-9.00,{rare} / @3,C,-1.00,{usual}"
        )
    };
    for (header, words) in [
        ("Tila", ["Valmis", "Hylätty"]),
        ("Tila", ["", "Hylätty"]),
        ("Tila", ["Completed", "Hylätty"]),
        ("Tila", ["V", "E"]),
        ("Pending", ["0", "1"]),
    ] {
        let (mut account, text) = (Account::default(), file(header, words));
        let asked = account.import_answering(&text, "column-4=status");
        assert!(asked.starts_with("? column-4 > ? status-"), "{text}: {asked}");
        account.answer(&format!("status-{}=leave-out", words[1].to_lowercase()));
        assert_eq!(account.import(table(&text)), "-5.00 -1.00", "{text}");
    }
    const ALL: &str = "-5.00 -9.00 -1.00";
    check_answered(&[
        (&file("Status", ["V", "E"]), "status-e=leave-out", "? status-v status-e > -5.00 -1.00"),
        (
            "Date,Text,Amount,Tila / @1,A,-5.00,Valmis / @2,B,-9.00,Hylätty",
            "",
            "? column-4 > -5.00 -9.00",
        ),
        (&file("Kirjattu", ["@4", ""]), "unposted=leave-out", "? unposted > -5.00 -1.00"),
        (
            "Date,Text,Amount,Tila,Balance / @1,A,-5.00,Hylätty,95.00 / @2,B,-9.00,Valmis,86.00 / @3,C,-1.00,Valmis,85.00",
            "column-4=status",
            "? column-4 > ? status-hylätty",
        ),
        (&file("Member Name", ["Ann", "Bob"]), "", ALL),
        (&file("Raha", ["EUR", "USD"]), "", ALL),
        (
            "Date,Text,Amount,Laji / @1,A,-5.00,Osto / @2,B,9.00,Pano / @3,C,-1.00,Osto",
            "",
            "-5.00 9.00 -1.00",
        ),
        (
            "Date,Text,Amount,Laji,Balance / @1,A,-5.00,Osto,95.00 / @2,B,-9.00,Nosto,86.00 / @3,C,-1.00,Osto,85.00",
            "",
            ALL,
        ),
    ]);
    let mut account = Account::default();
    account.import_answering(&file("Laji", ["Osto", "Nosto"]), "");
    let later = file("Laji", ["Osto", "Siirto"]).replace('@', "2026-04-0");
    assert_eq!(account.import(table(&later)), ALL);
}

#[test]
fn a_shop_that_is_named_like_a_summary_counts_and_is_asked_about_once_at_most() {
    let file = |rows: &str| format!("Date,Text,Amount / @1,A,-5.00 / {rows} / @3,B,-1.00");
    check_answered(&[
        (&file("@3,C,-2.00 / @3,Total Wine,-9.00"), "", "-5.00 -2.00 -9.00 -1.00"),
        (&file("@2,Balance Yoga,-9.00"), "", "? row-balance yoga > -5.00 -9.00 -1.00"),
        (
            &(file("@2,Total Wine,-9.00") + " / @3,Total March,-15.00"),
            "",
            "? ends row-total wine > -5.00 -9.00 -1.00",
        ),
    ]);
    let mut account = Account::default();
    account.import_answering(&file("@2,Total Wine Jan,-9.00"), "");
    assert_eq!(account.import(table(&file("@2,Balance Yoga,-7.00"))), "-5.00 -7.00 -1.00");
    let overdrawn = file("@1,Solde au 1,-25.00 / @2,C,-2.00 / @2,Solde au 2,-27.00");
    assert_eq!(account.import_answering(&overdrawn, ""), "? row-solde au > -5.00 -2.00 -1.00");
}

#[test]
fn a_card_with_more_refunds_than_repayments_is_proposed_as_reversed() {
    check_answered(&[(
        "Date,Text,Amount / @1,A,5.00 / @2,Autopay,-50.00 / @3,A,-4.00 / @4,B,2.00 / @5,C,8.00",
        "",
        "? signs > -5.00 50.00 4.00 -2.00 -8.00",
    )]);
}
