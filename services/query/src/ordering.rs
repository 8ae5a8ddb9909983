//! Makes every ORDER BY sort by `_sortable(term)`, since SQLite would put wide numbers last.
//!
//! Inside a call, a term can no longer be a result column's number or alias, so those are resolved.

use std::ops::ControlFlow::{self, Break, Continue};

use sqlparser::ast::{
    Expr, Function, FunctionArgumentClause, FunctionArguments, Ident, NamedWindowDefinition,
    NamedWindowExpr, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, Value,
    VisitMut, VisitorMut, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
    visit_relations,
};
use sqlparser::parser::Parser;

use crate::dialect::Sqlite;
use crate::rewrite::wrap;

/// Resolving an alias copies its expression, and copies of copies double.
const MOST_COPIED: usize = 200_000;
const NAME_IT: &str =
    "this ORDER BY must use the name of a result column; give the column one with AS";

pub fn make_exact(query: &mut Query, columns: &[String]) -> Result<(), String> {
    let mut orderer = Orderer { columns, depth: 0, recursive: Vec::new(), copied: 0 };
    query.visit(&mut orderer).break_value().map_or(Ok(()), |problem| Err(problem.into()))
}

struct Orderer<'a> {
    /// Of the outermost query.
    columns: &'a [String],
    depth: usize,
    /// Recursive CTEs, whose ORDER BY only steers the recursion and must stay as it is.
    recursive: Vec<*const Query>,
    copied: usize,
}

type Flow = ControlFlow<&'static str>;

impl VisitorMut for Orderer<'_> {
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.depth += 1;
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let own = visit_relations(&cte.query, |name| {
                match name.0.last().and_then(|part| part.as_ident()) {
                    Some(name) if is_same(name, &cte.alias.name) => Break(()),
                    _ => Continue(()),
                }
            });
            self.recursive.extend(own.is_break().then_some(&raw const *cte.query));
        }
        Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        self.depth -= 1;
        let is_recursive = self.recursive.contains(&&raw const *query);
        let Some(OrderBy { kind: OrderByKind::Expressions(terms), .. }) = &mut query.order_by
        else {
            return Continue(());
        };
        if is_recursive {
            return Continue(());
        }
        for term in terms {
            let mut expr = &mut term.expr;
            while let Expr::Collate { expr: inner, .. } | Expr::Nested(inner) = expr {
                expr = inner;
            }
            let resolved = match &*query.body {
                SetExpr::Select(select) => self.in_select(expr, &select.projection),
                compound => self.in_compound(expr, compound),
            };
            *expr = resolved.map_or(Break(NAME_IT), Continue)?;
            self.copied += expr.to_string().len();
            if self.copied > MOST_COPIED {
                return Break("the query's ORDER BY clauses are too deeply nested; use WITH");
            }
            wrap("_sortable", expr);
        }
        if !matches!(*query.body, SetExpr::Select(_)) {
            select_from(&mut query.body).map_or(Break(NAME_IT), Continue)?;
        }
        Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        select.named_window.iter_mut().try_for_each(|NamedWindowDefinition(_, window)| match window
        {
            NamedWindowExpr::WindowSpec(window) => order_window(window),
            NamedWindowExpr::NamedWindow(_) => Continue(()),
        })
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        select.projection.iter_mut().for_each(keep_name);
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let Expr::Function(Function { args: FunctionArguments::List(list), over, .. }) = expr
        else {
            return Continue(());
        };
        for clause in &mut list.clauses {
            if let FunctionArgumentClause::OrderBy(terms) = clause {
                terms.iter_mut().for_each(|term| wrap("_sortable", &mut term.expr));
            }
        }
        match over {
            Some(WindowType::WindowSpec(window)) => order_window(window),
            _ => Continue(()),
        }
    }
}

impl Orderer<'_> {
    fn in_select(&self, term: &Expr, items: &[SelectItem]) -> Option<Expr> {
        if let Some(index) = position(term) {
            return match item_at(items, index) {
                Some(item) => expression(item).cloned(),
                None => self.outermost(index),
            };
        }
        let aliased = items.iter().find_map(|item| match (item, term) {
            (SelectItem::ExprWithAlias { expr, alias }, Expr::Identifier(name))
                if is_same(alias, name) =>
            {
                Some(expr)
            }
            _ => None,
        });
        Some(aliased.unwrap_or(term).clone())
    }

    /// The name of the result column that `term` means.
    fn in_compound(&self, term: &Expr, mut body: &SetExpr) -> Option<Expr> {
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let items = body.as_select().map_or(&[][..], |select| &select.projection);
        let by_name =
            |item: &SelectItem| name(item).zip(column(term)).is_some_and(|(a, b)| is_same(a, b));
        let item = match position(term) {
            Some(index) => item_at(items, index),
            None => (items.iter().find(|item| by_name(item)))
                .or_else(|| items.iter().find(|item| expression(item) == Some(term))),
        };
        match item.and_then(name).or(column(term)) {
            Some(wanted) => {
                let namesakes = items.iter().filter_map(name).filter(|name| is_same(name, wanted));
                (namesakes.count() < 2).then(|| Expr::Identifier(wanted.clone()))
            }
            None => self.outermost(position(term)?),
        }
    }

    fn outermost(&self, index: usize) -> Option<Expr> {
        let name = self.columns.get(index).filter(|_| self.depth == 0)?;
        Some(Expr::Identifier(Ident::with_quote('"', name)))
    }
}

/// A column with no alias is named after its expression, which is about to change.
fn keep_name(item: &mut SelectItem) {
    if let SelectItem::UnnamedExpr(expr) = item
        && !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
    {
        let alias = Ident::with_quote('"', expr.to_string().replace('"', ""));
        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
    }
}

/// A frame such as `RANGE 7 PRECEDING` has SQLite subtract from the term, so that stays a number.
fn order_window(window: &mut WindowSpec) -> Flow {
    use WindowFrameBound::{Following, Preceding};
    let has_offset = window.window_frame.as_ref().is_some_and(|frame| {
        let mut bounds = frame.end_bound.iter().chain([&frame.start_bound]);
        frame.units == WindowFrameUnits::Range
            && bounds.any(|bound| matches!(bound, Preceding(Some(_)) | Following(Some(_))))
    });
    if has_offset && window.order_by.is_empty() {
        return Break("write the ORDER BY of a window in the same brackets as its RANGE");
    }
    let function = if has_offset { "_float" } else { "_sortable" };
    window.order_by.iter_mut().for_each(|term| wrap(function, &mut term.expr));
    Continue(())
}

/// Makes `body` into `SELECT * FROM (body)`, which can be ordered by any expression.
fn select_from(body: &mut Box<SetExpr>) -> Option<()> {
    let outer = Parser::new(&Sqlite).try_with_sql("SELECT * FROM (SELECT 1)");
    let mut outer = outer.and_then(|mut parser| parser.parse_select()).ok()?;
    if let TableFactor::Derived { subquery, .. } = &mut outer.from.first_mut()?.relation {
        std::mem::swap(&mut subquery.body, body);
    }
    **body = SetExpr::Select(outer.into());
    Some(())
}

pub fn position(term: &Expr) -> Option<usize> {
    let Expr::Value(value) = term else { return None };
    let Value::Number(digits, _) = &value.value else { return None };
    digits.parse::<usize>().ok()?.checked_sub(1)
}

/// `None` if a `*` is in the way.
fn item_at(items: &[SelectItem], index: usize) -> Option<&SelectItem> {
    items.iter().take_while(|item| expression(item).is_some()).nth(index)
}

pub fn expression(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn name(item: &SelectItem) -> Option<&Ident> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias),
        item => column(expression(item)?),
    }
}

pub fn column(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last(),
        _ => None,
    }
}

pub fn is_same(a: &Ident, b: &Ident) -> bool {
    a.value.eq_ignore_ascii_case(&b.value)
}
