use super::*;

pub(super) const OFX: &str = "OFXHEADER:100 / DATA:OFXSGML /  / <OFX><STMTRS><CURDEF>EUR<BANKACCTFROM><ACCTID>7</BANKACCTFROM>\
    <BANKTRANLIST><STMTTRN><TRNTYPE>DEBIT<DTPOSTED>20260301120000[-5:EST]<TRNAMT>-2,40<FITID>a1<NAME>B&amp;Q & Co<MEMO></STMTTRN> / \
    <STMTTRN><TRNTYPE>CREDIT<DTPOSTED>20260302<TRNAMT>+9.00<FITID>a2<NAME>Pay</STMTTRN></BANKTRANLIST></STMTRS></OFX>";
const MT940: &str = "{1:F01}{4: / :20:1 / :25:DE1 / :28C:1 / :60F:C251230EUR100, / :61:2601021231DR2,40NMSCNONREF//b1 / \
    :86:005?00Karte?20Café ?21Mi / tte?32Müller / :61:260102RD1,NMSC7 / :62F:C260102EUR98,60 / -}";
const CAMT: &str = "<?xml version='1.0'?><c:Document><c:BkToCstmrStmt><c:Stmt><Acct><Id><IBAN>DE1</IBAN></Id></Acct>\
    <Bal><Tp><CdOrPrtry><Cd>OPBD</Cd></CdOrPrtry></Tp><Amt>1.00</Amt><CdtDbtInd>CRDT</CdtDbtInd></Bal>\
    <Bal><Tp><CdOrPrtry><Cd>CLBD</Cd></CdOrPrtry></Tp><Amt>1.40</Amt><CdtDbtInd>DBIT</CdtDbtInd></Bal>\
    <Ntry><Amt Ccy='EUR'>2.40</Amt><CdtDbtInd>DBIT</CdtDbtInd><Sts>BOOK</Sts><BookgDt><Dt>@1</Dt></BookgDt>\
    <AcctSvcrRef>c1</AcctSvcrRef><NtryDtls><TxDtls><Amt>9.99</Amt><RltdPties><Cdtr><Nm>Bus</Nm></Cdtr></RltdPties>\
    <RmtInf><Ustrd>Fare</Ustrd></RmtInf></TxDtls></NtryDtls></Ntry>\
    <Ntry><Amt>5</Amt><CdtDbtInd>DBIT</CdtDbtInd><Sts><Cd>PDNG</Cd></Sts></Ntry></c:Stmt></c:BkToCstmrStmt></c:Document>";

#[test]
fn each_format_is_known_by_its_content_and_gives_the_banks_own_fields() {
    for (text, expected) in [
        (
            OFX,
            r#"{"date":"2026-03-01","amount":-2.40,"description":"B&Q & Co","payee":"B&Q & Co","id":"a1","type":"DEBIT","currency":"EUR","account":"7"}"#,
        ),
        (
            MT940,
            r#"{"date":"2025-12-31","amount":-2.40,"description":"Café Mitte","payee":"Müller","id":"b1","currency":"EUR","account":"DE1","value_date":"2026-01-02"}"#,
        ),
        (
            CAMT,
            r#"{"date":"2026-03-01","amount":-2.40,"description":"Fare","payee":"Bus","id":"c1","currency":"EUR","account":"DE1"}"#,
        ),
        (
            "!Type:Bank / D3/ 1' 6 / T9 / POpening Balance / ^ / D3/25' 6 / T-1,002.40 / PBus / SFares / $-1 / ^",
            r#"{"date":"2006-03-25","amount":-1002.40,"description":"Bus","payee":"Bus"}"#,
        ),
        (
            "<html><table><tr><td colspan=2>Card<tr><th>Date<th>Text<th>Amount<tr><td>@1<td><b>Bus</b><br>7<td>-2.40</table>",
            r#"{"date":"2026-03-01","amount":-2.40,"description":"Bus 7"}"#,
        ),
        (
            "Date,Text,Debit,Credit / @1,CARD,2.40, / ,CORNER / ,CAFE /  / ,Printed today",
            r#"{"date":"2026-03-01","amount":-2.40,"description":"CARD CORNER CAFE","debit":-2.40,"credit":null}"#,
        ),
        (
            "@1,A,,5.00,95.00 / @2,Salary,20.00,,115.00",
            r#"{"date":"2026-03-01","amount":-5.00,"description":"A","debit":-5.00,"balance":95.00}"#,
        ),
    ] {
        let mut account = Account::default();
        let found = account.import(table(text));
        assert_eq!(account.records.first().map_or(&found, |record| &record.1), expected);
    }
    check(&[
        (OFX, "-2.40 9.00"),
        (&OFX.replace("-2,40", "2.40"), "-2.40 9.00"),
        (&OFX[..OFX.len() - 60], "! it ends in the middle"),
        ("<OFX><INVSTMTRS><BUYSTOCK><INVTRAN>", "! it holds trades"),
        (MT940, "-2.40 1"),
        (&MT940.replace("98,60", "90,"), "? mismatch"),
        (&MT940[..MT940.len() - 25], "! it ends in the middle"),
        (CAMT, "-2.40"),
        (&CAMT.replace("1.40", "1.41"), "? mismatch"),
        (&CAMT.replace("</c:Stmt></c:BkToCstmrStmt></c:Document>", ""), "! it ends in the middle"),
        (&format!("<BkToCstmrStmt>{}", "<a>".repeat(70)), "! line 1: it is nested deeper"),
        ("!Type:CCard / D03/04/2026 / T-1.00 / ^", "? dates"),
    ]);
}

#[test]
fn an_xls_workbook_is_read_with_its_dates_and_numbers() {
    let (mut account, book) = (Account::default(), include_bytes!("statement.xls"));
    assert_eq!(account.import(book), "-2.4 1200.5");
    assert_eq!(
        account.records[0].1,
        r#"{"date":"2026-03-01","amount":-2.4,"description":"Café","balance":97.6}"#
    );
    let cut = account.import(&book[..book.len() / 2]);
    assert!(cut.starts_with("! it is not a whole Excel workbook"), "{cut}");
}
