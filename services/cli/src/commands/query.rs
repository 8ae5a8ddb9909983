//! `errand query`.

use std::io::{self, BufWriter, Stdout, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use errand_connector::text::plain;
use errand_query::{Csv, Engine, Error, Sink, TableSummary, everything};
use errand_store::{Instance, Store};
use errand_worker::data::{StoredData, StoredSources};
use serde_json::Value;

use crate::exit::{self, SUCCESS, Status};
use crate::output::{Output, harmless, say};
use crate::session::Session;

/// A table's columns are as wide as its first rows need. Later rows stream.
const ROWS_MEASURED: usize = 1000;
const BYTES_MEASURED: usize = 1 << 20;
/// A longer value is printed whole, and pushes the rest of its row along.
const WIDEST: usize = 80;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The connector whose tables the query names. Without it, each connector is a schema, as in
    /// gmail.messages
    connector: Option<String>,
    /// One SELECT, in SQLite's dialect. Without it, lists the tables and their columns
    sql: Option<String>,
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Short for --format csv
    #[arg(long, conflicts_with = "format")]
    csv: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

pub async fn query(session: &Session, args: Args, output: Output) -> Status {
    let format = match (args.format.or(args.csv.then_some(Format::Csv)), output.json) {
        (None | Some(Format::Json), true) => Format::Json,
        (Some(_), true) => return Err(exit::invalid("give --json or another format, not both")),
        (format, false) => format.unwrap_or(Format::Table),
    };
    let (instance, sql) = match (args.connector, args.sql) {
        (Some(only), None) if is_sql(&only) => (None, Some(only)),
        (connector, sql) => (connector.map(|name| name.parse::<Instance>()), sql),
    };
    let store = session.store.clone();
    let engine = match instance.transpose().map_err(exit::invalid)? {
        Some(instance) => {
            // The data of a connector whose folder is gone can still be read.
            if store.datasets(&instance).await?.is_empty() {
                store.instance(&instance).await?;
            }
            Engine::new(Arc::new(StoredData::new(store, instance)))
        }
        None => Engine::across(None, Arc::new(StoredSources::new(store, everything()))),
    };
    let Some(sql) = sql else {
        return list(&engine.tables().await.map_err(|error| anyhow!(error))?, format);
    };
    match engine.query(&sql, Printer::new(format)).await {
        Ok((printer, _)) => Ok(printer.finish()?).and(SUCCESS),
        Err(Error::Query(problem)) => Err(exit::invalid(problem)),
        Err(Error::Data(problem)) => Err(anyhow!(problem)),
        Err(Error::Sink(error)) => Err(error.into()),
    }
}

/// Every role does this for its own home, which a purge on another host cannot reach.
pub async fn sweep_cache(store: Store) {
    let sources = StoredSources::new(store, everything());
    loop {
        if let Err(error) = errand_query::cache::sweep(&sources).await {
            tracing::debug!(%error, "cannot sweep the query cache");
        }
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

/// No SELECT can be written without one of these, and no connector's name has one.
fn is_sql(argument: &str) -> bool {
    argument.contains(|c: char| c.is_whitespace() || "(*'\"".contains(c))
}

fn list(tables: &[TableSummary], format: Format) -> Status {
    if format == Format::Json {
        return Ok(writeln!(io::stdout(), "{}", escaped(&serde_json::to_string_pretty(tables)?))?)
            .and(SUCCESS);
    }
    if tables.is_empty() {
        say("There are no tables yet. Run one of the connector's skills first.");
        return SUCCESS;
    }
    let mut printer = Printer::new(format);
    printer.columns(["TABLE", "ROWS", "COLUMN", "TYPE", "EXAMPLE"].map(String::from).into())?;
    for table in tables {
        table.error.iter().for_each(say);
        let columns =
            table.columns.iter().map(|column| [&*column.name, &column.r#type, &column.example]);
        for column in columns.chain(table.columns.is_empty().then_some([""; 3])) {
            let start = [table.table.as_str().into(), table.rows.into()];
            printer.row(start.into_iter().chain(column.map(Value::from)).collect())?;
        }
    }
    Ok(printer.finish()?).and(SUCCESS)
}

struct Printer {
    format: Format,
    out: BufWriter<Stdout>,
    names: Vec<String>,
    rows: usize,
    /// A table's lines that wait to be measured, and their size.
    held: Vec<Vec<String>>,
    held_bytes: usize,
    widths: Option<Vec<usize>>,
}

impl Sink for Printer {
    fn columns(&mut self, names: Vec<String>) -> io::Result<()> {
        let headings: Vec<Value> = names.iter().map(|name| name.as_str().into()).collect();
        self.names = names;
        match self.format {
            Format::Table => self.table_line(&headings),
            Format::Csv => self.csv_line(headings),
            Format::Json => write!(self.out, "["),
        }
    }

    fn row(&mut self, cells: Vec<Value>) -> io::Result<()> {
        self.rows += 1;
        match self.format {
            Format::Table => self.table_line(&cells),
            Format::Csv => self.csv_line(cells),
            Format::Json => {
                let object = Value::Object(self.names.iter().cloned().zip(cells).collect());
                let comma = if self.rows == 1 { "" } else { "," };
                write!(self.out, "{comma}\n{}", escaped(&object.to_string()))
            }
        }
    }
}

impl Printer {
    fn new(format: Format) -> Self {
        let out = BufWriter::new(io::stdout());
        Self {
            format,
            out,
            names: Vec::new(),
            rows: 0,
            held: Vec::new(),
            held_bytes: 0,
            widths: None,
        }
    }

    fn finish(mut self) -> io::Result<()> {
        match self.format {
            Format::Table => self.release()?,
            Format::Json => writeln!(self.out, "{}]", if self.rows == 0 { "" } else { "\n" })?,
            Format::Csv => {}
        }
        self.out.flush()
    }

    fn csv_line(&mut self, cells: Vec<Value>) -> io::Result<()> {
        let mut line = Csv::new(Vec::new());
        line.row(cells)?;
        self.out.write_all(&line.finish()?)
    }

    fn table_line(&mut self, cells: &[Value]) -> io::Result<()> {
        let one_line = |cell| harmless(&plain(cell)).replace('\n', "\\n").replace('\t', "\\t");
        let line: Vec<String> = cells.iter().map(one_line).collect();
        self.held_bytes += line.iter().map(String::len).sum::<usize>();
        self.held.push(line);
        if self.rows >= ROWS_MEASURED || self.held_bytes >= BYTES_MEASURED {
            self.release()
        } else {
            Ok(())
        }
    }

    fn release(&mut self) -> io::Result<()> {
        let width = |column: usize| {
            self.held.iter().map(|line| line[column].chars().count().min(WIDEST)).max()
        };
        let widths =
            self.widths.get_or_insert_with(|| (0..self.names.len()).filter_map(width).collect());
        for line in self.held.drain(..) {
            let padded: String =
                line.iter().zip(&*widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
            writeln!(self.out, "{}", padded.trim_end())?;
        }
        Ok(())
    }
}

/// Also escapes the control characters that JSON allows unescaped.
fn escaped(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => text += &format!("\\u{:04x}", u32::from(c)),
            c => text.push(c),
        }
    }
    text
}
