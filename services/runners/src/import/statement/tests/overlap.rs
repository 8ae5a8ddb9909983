use super::formats::OFX;
use super::*;

#[test]
fn a_row_is_one_with_a_record_unless_the_banks_text_or_id_differs() {
    const HEADER: &str = "Date,Text,Amount,Ref,Transaction ID,Category,#,Balance";
    let first = "@1 09:15,Bus,-2.40,007,,Travel,1,9.00";
    for (second, count) in [
        ("@1 09:15:00, Bus ,-2.4,7,,Work,1,5.00", 1),
        ("@1 09:15,Tram,-2.40,007,,Travel,1,9.00", 2),
        ("@1 09:15,Bus,-2.40,008,,Travel,1,9.00", 2),
        ("@1 17:40,Bus,-2.40,007,,Travel,1,9.00", 2),
        ("@1 09:15,Bus,-2.40,007,,Travel,1,9.00 / ,Zone 2", 2),
        ("@1 09:15,Bus,-2.40,007,,Travel,1,9.00 / @1 09:15,Bus,-2.40,007,,Travel,2,6.60", 2),
    ] {
        let mut account = Account::default();
        for row in [first, second, second, first] {
            account.import_answering(&format!("{HEADER} / {row}"), "");
        }
        assert_eq!(account.records.len(), count, "{second}");
    }
    for (answer, count) in [("", 4), ("other-text=same", 3)] {
        let (mut account, renamed) = (Account::default(), table(&OFX.replace("Pay", "Salary")));
        account.import(table(OFX));
        assert_eq!(account.import(&renamed), "? other-text");
        account.answer(answer);
        account.import(&renamed);
        account.import_answering(&OFX.replace("a2", "a3"), "");
        assert_eq!(account.records.len(), count);
    }
}

#[test]
fn balances_tell_equal_payments_apart_where_exports_meet_within_a_day() {
    let [first, second] = ["@1,Bus,-3.00,97.00", "@1,Bus,-3.00,94.00"];
    for (one, other, count) in [
        (first, second, 2),
        (second, first, 2),
        (first, "@1,Bus,-3.00,100.00", 2),
        (first, "@1,Tea,-1.00,96.00 / @1,Bus,-3.00,93.00", 3),
        (&format!("{first} / {second}"), &format!("{second} / @1,Bus,-3.00,91.00"), 3),
        // The bank has put another row before it.
        (first, "@1,Tea,-3.00,97.00 / @1,Bus,-3.00,94.00", 2),
        (first, "@1,Tea,-1.00,99.00 / @1,Bus,-3.00,96.00", 2),
    ] {
        let mut account = Account::default();
        for rows in [one, other, other] {
            account.import_answering(&format!("Date,Text,Amount,Balance / {rows}"), "");
        }
        assert_eq!(account.records.len(), count, "{one}, then {other}");
    }
}

/// Each row is a day in March 2026, an amount and a name.
fn ofx(rows: &[(u8, &str, &str)]) -> String {
    let row = |(day, amount, name): &(u8, &str, &str)| {
        format!(
            "<STMTTRN><DTPOSTED>202603{day:02}<TRNAMT>{amount}<FITID>{name}{day}<NAME>{name}</STMTTRN>"
        )
    };
    format!(
        "<OFX><STMTRS><BANKTRANLIST>{}</BANKTRANLIST></STMTRS></OFX>",
        String::from_iter(rows.iter().map(row))
    )
}

#[test]
fn one_period_in_two_formats_is_stored_once_in_either_order() {
    let csv = "Date,Text,Amount / @1,Bus,-2.40 / @1,Bus,-2.40 / @3,Tea,-1.00";
    let other = ofx(&[
        (1, "-2.40", "POS 7"),
        (1, "-2.40", "POS 8"),
        (4, "-1.00", "POS 9"),
        (5, "-7.00", "NEW"),
    ]);
    for files in [[csv, &other], [&other, csv]] {
        let mut account = Account::default();
        account.import(table(files[0]));
        assert!(account.import_answering(files[1], "").contains(" other-format"));
        assert_eq!(account.total(), "-12.80");
        for file in files {
            assert!(account.import(table(file)).starts_with('-'));
        }
        assert_eq!(account.total(), "-12.80");
    }

    let mut account = Account::default();
    account.import(table(csv));
    account.import_answering(&other, "other-format=another");
    assert_eq!(account.total(), "-18.60");
}

#[test]
fn an_equal_payment_just_outside_the_period_is_not_taken_for_the_same_unasked() {
    let mut account = Account::default();
    account.import(table("Date,Post Date,Text,Amount / @1,@2,Tea,-1.00 / @3,@3,Bus,-2.40"));
    assert_eq!(
        account.import_answering(&ofx(&[(2, "-1.00", "POS")]), ""),
        "? other-format > -1.00"
    );
    assert_eq!(account.total(), "-3.40");
    assert!(account.import_answering(&ofx(&[(4, "-2.40", "POS")]), "").starts_with("? nearby-"));
    assert_eq!(account.total(), "-5.80");
}

#[test]
fn a_row_that_differs_in_one_column_from_a_record_that_its_export_lacks_is_asked_about() {
    let file = |text: &str, tag: &str| {
        format!("Date,Text,Amount,X / @1,Tea,-1.00,a1 / @2,{text},-2.40,{tag} / @3,Pie,-4.00,a3")
    };
    for (second, changes, field, total) in [
        (file("Bus", "b2"), "", "changed-4", "-7.40"),
        (file("Bus", "b2"), "changed-4=another", "changed-4", "-9.80"),
        (file("City Bus", "a2"), "", "changed-2", "-7.40"),
        (file("Bus", "a2").replace("@2", "@3"), "", "changed-date", "-7.40"),
        ("Date,Text,Amount,X / @2,Bus,-2.40,b2".into(), "changed-4=same", "changed-4", "-7.40"),
    ] {
        let mut account = Account::default();
        account.import(table(&file("Bus", "a2")));
        let found = account.import_answering(&second, changes);
        assert!(found.starts_with(&format!("? {field} > -")), "{second}: {found}");
        assert_eq!(account.total(), total, "{second}");
    }

    // The answer holds, but not for an export that only touches the day.
    let mut account = Account::default();
    account.import(table(&file("Bus", "a2")));
    account.import_answering(&file("City Bus", "a2"), "");
    assert_eq!(account.import(table(&file("Bus 7", "a2"))), "-1.00 -2.40 -4.00");
    assert_eq!(account.import(table("Date,Text,Amount,X / @3,Cake,-4.00,a3")), "-4.00");
    assert_eq!(account.total(), "-11.40");
}

#[test]
fn card_statements_that_are_cut_by_the_day_of_booking_keep_their_equal_fares() {
    let mut account = Account::default();
    for rows in [
        "@1,@2,Tea,-1.00 / @2,@3,Pie,-4.00 / @2,@3,Bus,-2.40 / @3,@3,Jam,-3.00 / @3,@3,Bus,-2.40",
        "@1,@4,Hat,-9.00 / @2,@4,Bus,-2.40 / @5,@6,Bus,-2.40 / @6,@7,Ink,-5.00",
    ] {
        let found = account.import(table(&format!("Date,Post Date,Text,Amount / {rows}")));
        assert!(found.starts_with('-'), "{found}");
    }
    assert_eq!(account.total(), "-31.60");
}

#[test]
fn a_later_fare_in_another_format_is_proposed_as_another() {
    let mut account = Account::default();
    account.import(table("Date,Text,Amount / @1,Bus,-2.40 / @3,Tea,-1.00 / @3,Bus,-2.40"));
    let later = ofx(&[(3, "-1.00", "POS 1"), (3, "-2.40", "POS 2"), (4, "-2.40", "POS 3")]);
    assert!(account.import_answering(&later, "").starts_with("? other-format recurring-"));
    assert_eq!(account.total(), "-8.20");
}

#[test]
fn ids_that_change_with_each_export_are_proposed_as_the_same() {
    let mut account = Account::default();
    for start in [10, 20] {
        let row = |day| format!(" / @{day},Shop {day},-{day}.50,a{}", start + day);
        let rows = String::from_iter((1..=5).map(row));
        account.import_answering(&format!("Date,Text,Amount,Transaction ID{rows}"), "");
    }
    assert_eq!(account.total(), "-17.50");
}

#[test]
fn daily_fares_are_stored_once_where_another_format_dates_them_later() {
    let (mut csv, mut later) = ("Date,Text,Amount".to_owned(), Vec::new());
    let amounts = Vec::from_iter((10..22).map(|day| (day, format!("-{day}.00"))));
    for (day, amount) in &amounts {
        csv += &format!(" / 2026-03-{day},Shop,{amount} / 2026-03-{day},Bus,-1.00");
        later.extend([(day + 1, amount.as_str(), "SHOP"), (day + 1, "-1.00", "BUS")]);
    }
    let mut account = Account::default();
    account.import(table(&csv));
    account.import_answering(&ofx(&later), "");
    assert_eq!(account.total(), "-198.00");
}
