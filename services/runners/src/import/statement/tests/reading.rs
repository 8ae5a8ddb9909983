use super::*;

#[test]
fn balances_settle_signs_fees_and_which_rows_count_in_any_language_and_order() {
    check(&[
        (
            "Pvm,Selite,Euroa,Tila / @1,A,-5.00,95.00 / @2,Salary,20.00,115.00 / @3,C,-30.00,85.00",
            "-5.00 20.00 -30.00",
        ),
        (
            "Pvm,Selite,Euroa,Tila / @3,C,-30.00,85.00 / @2,Salary,20.00,115.00 / @1,A,-5.00,95.00",
            "-30.00 20.00 -5.00",
        ),
        // Spending is positive.
        (
            "Date,Text,Amount,Balance / @1,A,5.00,95.00 / @2,Salary,-20.00,115.00 / @3,C,1.00,114.00",
            "-5.00 20.00 -1.00",
        ),
        // No signs.
        (
            "Date,Text,Amount,Balance / @1,Opening balance,,100.00 / @1,A,5.00,95.00 / @2,Salary,20.00,115.00",
            "-5.00 20.00",
        ),
        (
            "Date,Text,Amount,Y,Balance / @1,A,5.00,B,95.00 / @2,Salary,20.00,A,115.00 / @3,C,1.00,B,114.00",
            "-5.00 20.00 -1.00",
        ),
        (
            "Opening balance,100.00 / Closing balance,115.00 / Date,Text,Amount,Y / @1,Aa,5.00,B / @2,Salary,20.00,A",
            "-5.00 20.00",
        ),
        (
            "Date,Text,Amount,Balance / @1,A,5.00,95.00 / @2,Salary,20.00,115.00 / @3,C,1.00,114.00",
            "? mark-a",
        ),
        ("@1,A,,5.00,95.00 / @2,Salary,20.00,,115.00 / @3,C,,1.00,114.00", "-5.00 20.00 -1.00"),
        (
            "Date,Text,Amount / @1,Opening balance,100.00 / @2,A,10.00 / @3,Salary,50.00 / @4,Closing balance,140.00",
            "-10.00 50.00",
        ),
        ("@1,Opening Balance,,9.00,9.00 / @2,Purchase,9.00,,0.00 / @3,B,-9.00,,9.00", "-9.00 9.00"),
        // Fees.
        (
            "Date,Text,Amount,Kulu,Balance / @1,Salary,500.00,0.00,500.00 / @2,B,-300.00,2.00,198.00 / @3,C,0.00,7.99,190.01",
            "500.00 -302.00 -7.99",
        ),
        (
            "Date,Text,Amount,Fee,Balance / @1,A,-1.00,0.00,99.00 / @2,B,-12.00,2.00,87.00",
            "-1.00 -12.00",
        ),
        ("Date,Name,Gross,Fee,Net / @1,A,-10.00,-1.00,-11.00", "-11.00"),
        ("Date,Text,Amount,Fee / @1,A,-10.00,1.00", "? fees-4"),
        (
            "Date,Text,Amount,Fee,Balance / @1,A,-10.00,1.00,89.00 / @2,B,-2.00,0.00,87.00",
            "? fees-4",
        ),
        // Rows that do not count.
        (
            "Date,Text,Amount,Balance / @1,X,100.00,100.00 / @2,Purchase,-10.00,90.00 / @3,Y,90.00,90.00",
            "-10.00",
        ),
        (
            "Date,Text,Amount,Balance / @3,C,-9.00, / @2,B,-1.00,94.00 / @1,A,-5.00,95.00",
            "? no-balance",
        ),
        (
            "Date,Text,Amount,Balance / @1,A,-5.00,95.00 / @2,B,-50.00,95.00 / @3,C,-1.00,94.00",
            "-5.00 -1.00",
        ),
        (
            "Date,Text,Amount,Balance / @1,A,-5.00,95.00 / @2,B,-50.00, / @3,C,-1.00,94.00",
            "-5.00 -1.00",
        ),
        (
            "Date,Text,Amount,Balance / @1,A,-5.00,95.00 / @2,B,-50.00, / @3,C,-1.00,44.00",
            "-5.00 -50.00 -1.00",
        ),
        (
            "Date,Text,Amount / @1,Alkusaldo,100.00 / @2,A,-1.00 / @3,B,-2.50 / @4,C,-4.00 / @5,Loppusaldo,92.50",
            "? ends",
        ),
        (
            "Date,Text,Amount / @1,Saldo anterior,100.00 / @2,A,-10.00 / @3,S A L D O,90.00",
            "-10.00",
        ),
        ("Date,Text,Amount / @3,期末余额,90.00 / @2,A,-10.00 / @1,期初余额,100.00", "? ends"),
        (
            "Date,Text,Amount,D/K / @1,X,9.00,K / @2,A,1.00,D / @2,B,5.00,K / @3,Y,1.00,D / @3,Y,5.00,K / @3,Z,13.00,K",
            "-1.00 5.00",
        ),
        (
            "Date,Text,Amount / @1,A,-5.00 / @2,B,-6.00 / @2,C,-7.00 / @2,D,-8.00 / @3,Yhteensä,-26.00",
            "? ends",
        ),
        (
            "Date,Text,Amount,Nr / @1,X,9.00, / @2,Purchase,-1.00,71 / @2,B,-5.00,72 / @3,Z,7.00,",
            "? without-column-4",
        ),
        ("Date,Text,Amount,Balance / @1,A,-5.00,95.00 / @2,Balance,-50.00,45.00", "-5.00 -50.00"),
        // A day's balance, a day in no order, a debt, and two currencies.
        (
            "Date,Text,Amount,Balance / @1,A,-5.00,95.00 / @2,B,-1.00,92.00 / @2,C,-2.00,92.00",
            "-5.00 -1.00 -2.00",
        ),
        (
            "Date,Text,Amount,Balance / @2,C,-1.00,94.00 / @2,D,-2.00,92.00 / @1,A,-4.00,96.00 / @1,B,-1.00,95.00",
            "-1.00 -2.00 -4.00 -1.00",
        ),
        ("Date,Text,Debit,Credit,Balance / @1,A,5.00,,105.00 / @2,B,,20.00,85.00", "-5.00 20.00"),
        (
            "Date,Text,Amount,Currency,Balance / @1,A,-5.00,EUR,95.00 / @2,B,-1.00,USD,9.00 / @3,C,-2.00,EUR,93.00",
            "-5.00 -1.00 -2.00",
        ),
        // A card whose balance is what is owed bears out the wrong signs.
        (
            "Date,Text,Amount,Balance / @1,A,5.00,105.00 / @2,PAYMENT - THANK YOU,-20.00,85.00 / @3,C,1.00,86.00",
            "? signs",
        ),
        ("Date,Text,Amount,Balance / @1,A,-5.00,105.00 / @2,B,-20.00,125.00", "? signs"),
        (
            "Date,Text,Amount,Balance / @1,A,42.50,142.50 / @2,B,20.00,162.50 / @3,Lastschrift,-30.00,132.50",
            "? signs",
        ),
        // Each balance is that before its row.
        (
            "Date,Text,Balance,Amount / @1,A,100.00,-5.00 / @2,B,95.00,-1.00 / @3,C,94.00,-2.00",
            "-5.00 -1.00 -2.00",
        ),
        // A row is missing.
        (
            "Date,Text,Amount,Balance / @1,A,-5.00,95.00 / @2,B,-1.00,94.00 / @3,C,-2.00,80.00",
            "? mismatch",
        ),
        (
            "Opening balance,100.00 / Closing balance,80.00 / Date,Text,Amount / @1,Purchase,-5.00",
            "? mismatch",
        ),
    ]);
}

#[test]
fn what_a_file_shows_for_certain_is_read_and_the_rest_is_asked() {
    check(&[
        ("Pvm;Selite;Euroa / 1.3.2026;A;-1.200,50 / 2.3.2026;Salary;3,00", "-1200.50 3.00"),
        ("Tiliote / Tili;123 /  / Pvm;Selite;Euroa / 1.3.2026;A;-5,00", "-5.00"),
        ("@1,-4.50,*,,COFFEE", "-4.50"),
        (
            "Date,Text,Amount,Debit,Credit / @1,A,12.50,12.50,0.00 / @2,Salary,50.00,0.00,50.00",
            "-12.50 50.00",
        ),
        ("20260301120000[-5:EST],A,-1.00 / 2026:03:02,B,-2.00", "-1.00 -2.00"),
        ("Date,Text,Amount / @1,A,£18.89 / @2,Refund,+ £100.00", "-18.89 100.00"),
        ("Date,Text,Amount / @1,A,18.89 / @2,Refund,100.00 CR", "-18.89 100.00"),
        ("Date,Text,Amount, / @1,A,18.89, / @2,Refund,100.00,CR", "-18.89 100.00"),
        (
            "Date,Text,Amount,X / @1,A,5.00,Af / @2,B,9.00,Bij / @3,C,-2.00,Af / @4,D,1.00,Af",
            "-5.00 9.00 2.00 -1.00",
        ),
        (
            "Date,Text,Amount,Status / @1,A,-1.00,Completed / @2,B,-2.00,Failed / Pending,C,-3.00,",
            "-1.00",
        ),
        ("Date,Text,Amount / @1,A,-1.00 / @2,B,-2.00 / ,Total,-3.00", "-1.00 -2.00"),
        ("Date,Text,Amount / @1,A,-1.00 / @2,B,-2.00 / ,Yhteensä,-3.00", "-1.00 -2.00"),
        ("Date,Text,Amount / @1,Smith, Ann,-1.00 / @2,B,-2.00 / @3,C,-4.00", "-1.00 -2.00 -4.00"),
        ("Date,Text,Amount / @1,A,-1.00 / Date,Balance / @1,99.00", "-1.00"),
        ("Date,Text,Debit,Credit / @1,A,'5.00 USD, / @2,B,'6.00,", "-5.00 -6.00"),
        ("Date,Text,Amount", ""),
        ("Date,Text,Amount / @1,A,5.00 / @2,B,6.00", "? signs"),
        ("Date,Text,Amount / @1,A,5.00 / @2,A,6.00 / @3,C,-90.00", "? signs"),
        ("Date,Text,Amount,Y / @1,Aa,5.00,B / @2,Bb,6.00,A", "? mark-b mark-a"),
        ("@1,A,12.00, / @2,Salary,,500.00", "? signs"),
        (
            "Date,Type,Text,Amount / @1,Credit,A,42.50 / @2,Credit,A,20.00 / @3,Credit,C,-25.00",
            "? signs",
        ),
        ("Date,Type,Text,Amount / @1,Credit,A,42.50 / @2,,PAYMENT THANK YOU,-25.00", "? signs"),
        ("Date,Text,Debit,Credit / @1,A,-42.50, / @2,A,20.00,", "? debit-reversals"),
        ("Pvm,Selite,X,Y / @1,A,-5.00,-6.10", "? column-3"),
        ("Date,Text,Memo 2,Amount / @1,A,-5.00,", "? column-3"),
        ("Date,Text,Amount / 03/04/2026,A,-1.00", "? dates"),
        ("Date,Text,Amount / @1,A,-1.000", "? decimals"),
        ("Date,Text,Amount,Status / @1,A,-1.00,Completed / @2,B,-2.00,Held", "? status-held"),
        ("Date,Text,Amount / @1,A,-1.00 / ,B,-2.00 / @3,C,-4.00", "? undated"),
        ("Date,Text,Amount / @1,A,-1.00 / @2,Balance,-2.00", "? row-balance"),
        ("Date,Text,Amount,X / @1,A,-1.00, / @2,B,,2.00", "? column-4"),
        ("Date,Text,Amount,X / @1,A,-1.00, / @2,B,,200", "? column-4"),
        ("Date,Text,Debit,Credit / @1,A,5 euros, / @2,B,6 euros,", "? column-3"),
        ("Date,Text,Amount / @1,A,-1.00 / Date,Payee,Amount / @2,B,-2.00", "? table"),
        ("", "! it is empty"),
        ("%PDF-1.4", "! it is a PDF"),
        ("Date,Text,Amount / @1,A,-1,50 / @2,B,-2,00", "! line 2: it has 4 cells"),
        (
            &format!("@1,A,-1.00{}", ",x".repeat(200)),
            "! line 1: it has more than a statement's limit",
        ),
        ("Name,Age / Ann,7", "! it is no statement"),
        ("Date,Text,Amount / @1,A,-1.00 / @2,B,-2.00 / @3,C,-1,200.50", "! line 4: it has 4 cells"),
        ("Date,Text,Amount / @1,A,-1.00 / 2026-02-30,B,-2.00 / @2,C,-2.00", "! line 3: its date"),
        ("Date,Text,Amount / @1,A,-1.00 / @2,B,-2.00 / @3,C,x", "! line 4: the column `Amount`"),
        ("Date,Text,Amount,Balance / @1,A,-1.00,9.00 / @2,B,-2", "! line 3: the file ends"),
    ]);
}
