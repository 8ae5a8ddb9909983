//! Turns `gmail.messages` into the one name `"gmail.messages"`. A schema of SQLite's own is an
//! attached database, and it allows only ten.
//!
//! The text is edited in place, since SQLite names a result's columns after it.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Ident, InTarget, ObjectName, TableFactor, Visit, Visitor};
use sqlparser::tokenizer::Location;

use crate::dialect;
use crate::shape::quoted;

/// SQL that cannot be parsed stays as it is, for SQLite to say what is wrong.
pub fn flatten(sql: &str) -> String {
    let mut found = Mentions::default();
    if let Ok(statements) = dialect::parse(sql) {
        let _ = statements.visit(&mut found);
    }
    let mentions = found.0;
    let named = |role| -> HashSet<(String, String)> {
        mentions.iter().filter(|mention| mention.role == role).map(Mention::folded).collect()
    };
    let (bare, qualifying) = (named(Role::Table), named(Role::Qualifier));
    let (mut edited, mut copied) = (String::new(), 0);
    let mut in_order: Vec<&Mention> = mentions.iter().collect();
    in_order.sort_by_key(|mention| mention.schema.span.start);
    let mut offsets = Offsets { sql, offset: 0, line: 1, column: 1 };
    for mention in in_order {
        let (name, table) = (mention.folded(), quoted(&mention.table.value));
        let whole = quoted(&format!("{}.{}", mention.schema.value, mention.table.value));
        // As in standard SQL, a table goes by its last name, unless the query needs both.
        let needs_both = qualifying.contains(&name)
            && bare.iter().any(|other| other.1 == name.1 && other.0 != name.0);
        let start = offsets.of(mention.schema.span.start);
        edited += &sql[copied..start];
        edited += &match mention.role {
            Role::Table if !needs_both => format!("{whole} AS {table}"),
            Role::Qualifier if !needs_both => table,
            _ => whole,
        };
        copied = offsets.of(mention.table.span.end);
    }
    edited + &sql[copied..]
}

struct Mention {
    schema: Ident,
    table: Ident,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// In FROM, with no alias.
    Table,
    /// With an alias, or where it can have none.
    Aliased,
    /// Before a column's name.
    Qualifier,
}

impl Mention {
    fn folded(&self) -> (String, String) {
        (self.schema.value.to_ascii_lowercase(), self.table.value.to_ascii_lowercase())
    }
}

#[derive(Default)]
struct Mentions(Vec<Mention>);

impl Mentions {
    fn note(&mut self, name: &ObjectName, role: Role) {
        if let [schema, table] = &name.0[..]
            && let Some((schema, table)) = schema.as_ident().zip(table.as_ident())
        {
            self.0.push(Mention { schema: schema.clone(), table: table.clone(), role });
        }
    }
}

impl Visitor for Mentions {
    type Break = ();

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias, args: None, .. } = table {
            self.note(name, if alias.is_some() { Role::Aliased } else { Role::Table });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::In { target: InTarget::Table { name, args: None }, .. } => {
                self.note(name, Role::Aliased)
            }
            Expr::CompoundIdentifier(names) if let [schema, table, _] = &names[..] => {
                let (schema, table) = (schema.clone(), table.clone());
                self.0.push(Mention { schema, table, role: Role::Qualifier });
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Finds the bytes at which the parser's locations are. It only moves forward.
struct Offsets<'a> {
    sql: &'a str,
    offset: usize,
    line: u64,
    column: u64,
}

impl Offsets<'_> {
    fn of(&mut self, location: Location) -> usize {
        while (self.line, self.column) < (location.line, location.column)
            && let Some(c) = self.sql[self.offset..].chars().next()
        {
            self.offset += c.len_utf8();
            (self.line, self.column) =
                if c == '\n' { (self.line + 1, 1) } else { (self.line, self.column + 1) };
        }
        self.offset
    }
}
