//! How a query uses its tables, as far as its text tells. The indexes are chosen by that.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};

use sqlparser::ast::{
    BinaryOperator as Op, Expr, GroupByExpr, Ident, InTarget, OrderBy, OrderByExpr, OrderByKind,
    OrderBySort, Query, Select, SelectItem, Statement, TableFactor, Visit, Visitor,
    visit_expressions_mut,
};

use crate::fields::Column;
use crate::{ordering, rewrite};

/// An index may hold what these give: it is quick to make, and no longer than what they are given.
const MODEST_FUNCTIONS: [&str; 16] = [
    "abs",
    "ceil",
    "coalesce",
    "date",
    "floor",
    "ifnull",
    "iif",
    "json_extract",
    "length",
    "lower",
    "nullif",
    "number",
    "round",
    "strftime",
    "substr",
    "upper",
];
const LONGEST_TERM: usize = 500;

/// Names are in lower case.
#[derive(Default)]
pub struct Usage {
    /// Of all that could be columns.
    pub names: HashSet<String>,
    /// Of those on one side of `=`, or before `IN`.
    compared: HashSet<String>,
    joins_by_name: bool,
    /// The query, if it is one SELECT that reads through some columns of one table.
    scan: Option<Query>,
    queries: usize,
    tables: usize,
    has_call: bool,
    /// With `OR`, `OVER` or `COLLATE`, an index of groups could change the order of rows.
    is_intricate: bool,
}

impl Usage {
    pub fn of(sql: &str, statements: &[Statement]) -> Self {
        let sql = sql.to_ascii_lowercase();
        let joins_by_name = sql.contains("using") || sql.contains("natural");
        let mut usage = Self { joins_by_name, ..Self::default() };
        let [Statement::Query(query)] = statements else { return usage };
        let _ = query.visit(&mut usage);
        let is_scan = query.body.as_select().is_some_and(|select| {
            let has_star =
                select.projection.iter().any(|item| ordering::expression(item).is_none());
            let is_peek = query.limit_clause.is_some()
                && query.order_by.is_none()
                && select.selection.is_none()
                && !usage.has_call;
            !has_star && !is_peek
        });
        let is_plain = !usage.names.contains("_record") && !usage.names.contains("_file");
        if is_scan && is_plain && (usage.queries, usage.tables) == (1, 1) {
            usage.scan = Some(Query::clone(query));
        }
        usage
    }

    pub fn is_scan(&self) -> bool {
        self.scan.is_some()
    }

    pub fn compares(&self, column: &str) -> bool {
        self.joins_by_name || self.compared.contains(&column.to_ascii_lowercase())
    }

    /// The terms of an index that has a scan's groups in the order in which SQLite would sort them.
    pub fn groups(&self, columns: &[Column]) -> Option<Vec<String>> {
        let query = self.scan.as_ref().filter(|_| !self.is_intricate)?;
        let select = query.body.as_select()?;
        let GroupByExpr::Expressions(terms, _) = &select.group_by else { return None };
        // SQLite takes the directions of an ORDER BY that has as many terms.
        let order: &[OrderByExpr] = match &query.order_by {
            Some(OrderBy { kind: OrderByKind::Expressions(order), .. })
                if order.len() == terms.len() =>
            {
                order
            }
            _ => &[],
        };
        let term = |(index, term): (usize, &Expr)| {
            let sort = order.get(index).and_then(|order| order.options.sort.as_ref());
            let direction = if matches!(sort, Some(OrderBySort::Desc)) { " DESC" } else { "" };
            Some(in_storage(resolve(term, select, columns)?.clone(), columns)? + direction)
        };
        terms.iter().enumerate().map(term).collect()
    }
}

/// A term may be a result column's number, or its alias if no column has that name.
fn resolve<'a>(term: &'a Expr, select: &'a Select, columns: &[Column]) -> Option<&'a Expr> {
    match term {
        Expr::Value(_) => ordering::expression(select.projection.get(ordering::position(term)?)?),
        Expr::Identifier(name) if field_of(name, columns).is_none() => {
            select.projection.iter().find_map(|item| match item {
                SelectItem::ExprWithAlias { expr, alias } if ordering::is_same(alias, name) => {
                    Some(expr)
                }
                _ => None,
            })
        }
        term => Some(term),
    }
    .filter(|expr| !matches!(expr, Expr::Value(_)))
}

/// `term` as it reaches SQLite, on the storage's own columns.
fn in_storage(mut term: Expr, columns: &[Column]) -> Option<String> {
    let flow = visit_expressions_mut(&mut term, |expr| {
        if let Some(name) = ordering::column(expr) {
            let Some(field) = field_of(name, columns) else { return Break(()) };
            *expr = Expr::Identifier(Ident::new(format!("c{field}")));
        } else if let Expr::Function(function) = expr
            && !MODEST_FUNCTIONS.contains(&function.name.to_string().to_lowercase().as_str())
        {
            return Break(());
        }
        Continue(())
    });
    rewrite::make_exact(&mut term);
    Some(term.to_string()).filter(|sql| flow.is_continue() && sql.len() <= LONGEST_TERM)
}

fn field_of(name: &Ident, columns: &[Column]) -> Option<usize> {
    let column = columns.iter().find(|column| column.name.eq_ignore_ascii_case(&name.value));
    column.map(|column| column.field)
}

impl Visitor for Usage {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.queries += 1;
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, _: &TableFactor) -> ControlFlow<()> {
        self.tables += 1;
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        let name = |expr: &Expr| Some(ordering::column(expr)?.value.to_ascii_lowercase());
        self.names.extend(name(expr));
        match expr {
            Expr::BinaryOp { left, op: Op::Eq, right } => {
                self.compared.extend(name(left).into_iter().chain(name(right)))
            }
            Expr::In { expr, target, .. } => {
                self.compared.extend(name(expr));
                self.tables += usize::from(matches!(target, InTarget::Table { .. }));
            }
            Expr::BinaryOp { op: Op::Or, .. } | Expr::Collate { .. } => self.is_intricate = true,
            Expr::Function(function) => {
                self.has_call = true;
                self.is_intricate |= function.over.is_some();
            }
            _ => {}
        }
        Continue(())
    }
}
