//! Turns a query's operators into calls of the exact functions.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator as Op, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, InTarget, ObjectName, Query, SetExpr,
    Statement, TableFactor, UnaryOperator, Value, ValueWithSpan, VisitMut, VisitorMut,
};
use sqlparser::parser::ParserError;

use crate::{dialect, ordering};

pub struct Rewritten {
    pub sql: String,
    /// Whether it has a UNION or its kin, so that a result column may mix several stored ones.
    pub is_compound: bool,
}

/// `columns` are the names that SQLite gives to the result of `sql`.
pub fn exact(sql: &str, columns: &[String]) -> Result<Rewritten, String> {
    let mut statements = dialect::parse(sql).map_err(unparsed)?;
    let [Statement::Query(query)] = &mut statements[..] else {
        return Err(super::guard::ONLY_READING.into());
    };
    ordering::make_exact(query, columns)?;
    let mut rewriter = Rewriter { is_compound: false };
    let _ = query.visit(&mut rewriter);
    Ok(Rewritten { sql: query.to_string(), is_compound: rewriter.is_compound })
}

/// Does the same for an expression that has no query and no window in it.
pub fn make_exact(expr: &mut Expr) {
    let _ = expr.visit(&mut Rewriter { is_compound: false });
}

pub fn unparsed(error: ParserError) -> String {
    match error {
        ParserError::RecursionLimitExceeded => dialect::TOO_DEEP.into(),
        _ => format!("{error}. If a name there is also a word of SQL, put it in double quotes"),
    }
}

struct Rewriter {
    is_compound: bool,
}

impl VisitorMut for Rewriter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.is_compound |= matches!(*query.body, SetExpr::SetOperation { .. });
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        // The only functions that give tables are json_each and its kin.
        if let TableFactor::Table { args: Some(arguments), .. } = table {
            expressions(&mut arguments.args).take(1).for_each(|json| wrap("_quote_wide", json));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        compare_loosely(expr);
        if let Expr::Substring { expr, .. } | Expr::Like { expr, .. } = expr {
            wrap("_text", expr);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        *expr = rewrite(take(expr));
        ControlFlow::Continue(())
    }
}

/// Makes `amount = 12.5` find `"12.50"`. Other equalities stay, so that joins can use an index.
fn compare_loosely(expr: &mut Expr) {
    fn is_number(expr: &Expr) -> bool {
        match expr {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => is_number(expr),
            expr => matches!(expr, Expr::Value(ValueWithSpan { value: Value::Number(..), .. })),
        }
    }
    match expr {
        Expr::BinaryOp { left, op: Op::Eq | Op::NotEq, right } if is_number(right) => {
            wrap("_loosely", left)
        }
        Expr::BinaryOp { left, op: Op::Eq | Op::NotEq, right } if is_number(left) => {
            wrap("_loosely", right)
        }
        Expr::In { expr, target: InTarget::List(list), .. }
            if !list.is_empty() && list.iter().all(is_number) =>
        {
            wrap("_loosely", expr)
        }
        _ => {}
    }
}

fn rewrite(expr: Expr) -> Expr {
    match expr {
        Expr::Value(value) => literal(value),
        Expr::BinaryOp { left, op, right } => binary(*left, op, *right),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => call("_subtract", [raw("0"), *expr]),
        Expr::Between { expr, negated, low, high } if !needs_sqlite([&expr, &low, &high]) => {
            let between = call("_between", [*expr, *low, *high]);
            if negated { operation(between, Op::Eq, raw("0")) } else { between }
        }
        Expr::Cast { kind, mut expr, data_type, format } => {
            // SQLite's rules for reading the name of a type.
            let name = data_type.to_string().to_uppercase();
            if name.contains("INT") {
                return call("_integer", [*expr]);
            }
            if !["CHAR", "CLOB", "TEXT", "BLOB"].iter().any(|word| name.contains(word)) {
                return decimal(*expr, &data_type);
            }
            wrap("_text", &mut expr);
            Expr::Cast { kind, expr, data_type, format }
        }
        Expr::Function(function) => function_call(function),
        expr => expr,
    }
}

fn literal(ValueWithSpan { value, span }: ValueWithSpan) -> Expr {
    match value {
        Value::Number(digits, _) if digits.parse::<i64>().is_err() => {
            call("_decimal", [raw(format!("'{}'", digits.replace('_', "")))])
        }
        // sqlparser misprints a string with two quotes in a row, and prints 0x10 as X'10'.
        Value::SingleQuotedString(text) => raw(format!("'{}'", text.replace('\'', "''"))),
        Value::HexStringLiteral(digits)
            if span.start.column + digits.len() as u64 + 2 == span.end.column =>
        {
            raw(format!("0x{digits}"))
        }
        value => Expr::value(value),
    }
}

fn binary(left: Expr, op: Op, right: Expr) -> Expr {
    match op {
        Op::Plus => call("_add", [left, right]),
        Op::Minus => call("_subtract", [left, right]),
        Op::Multiply => call("_multiply", [left, right]),
        Op::Divide => call("_divide", [left, right]),
        Op::Modulo => call("_remainder", [left, right]),
        Op::LongArrow => call("_from_json", [operation(left, Op::Arrow, right)]),
        Op::StringConcat => operation(call("_text", [left]), op, call("_text", [right])),
        Op::Lt | Op::LtEq | Op::Gt | Op::GtEq if !needs_sqlite([&left, &right]) => {
            operation(call("_compare", [left, right]), op, raw("0"))
        }
        op => operation(left, op, right),
    }
}

/// Only SQLite can compare rows, or compare by a collation.
fn needs_sqlite<const N: usize>(operands: [&Expr; N]) -> bool {
    operands.iter().any(|operand| matches!(operand, Expr::Tuple(_) | Expr::Collate { .. }))
}

fn decimal(expr: Expr, data_type: &DataType) -> Expr {
    use sqlparser::ast::ExactNumberInfo::PrecisionAndScale;
    match data_type {
        DataType::Decimal(PrecisionAndScale(_, places))
        | DataType::Numeric(PrecisionAndScale(_, places)) => {
            call("round", [expr, raw(places.to_string())])
        }
        _ => call("_decimal", [expr]),
    }
}

fn function_call(mut function: Function) -> Expr {
    let FunctionArguments::List(list) = &mut function.args else { return Expr::Function(function) };
    let name = function.name.0.last().and_then(|part| part.as_ident());
    let name = name.map(|name| name.value.to_lowercase()).unwrap_or_default();
    let mut arguments: Vec<&mut Expr> = expressions(&mut list.args).collect();
    let wrapper = match (name.as_str(), &mut arguments[..]) {
        ("json_extract", [json, path]) => {
            let [json, path] = [json, path].map(|part| Expr::Nested(take(part).into()));
            return call("_extracted", [operation(json, Op::Arrow, path)]);
        }
        // SQLite's own min and max stay, since they also choose the row for the other columns.
        ("min" | "max", _) => "_sortable",
        (
            "concat" | "concat_ws" | "group_concat" | "string_agg" | "quote" | "replace" | "length",
            _,
        ) => "_text",
        ("typeof", _) => "_float",
        (
            "json_array" | "json_object" | "json_group_array" | "json_group_object" | "json_quote",
            _,
        )
        | ("json_set" | "json_insert" | "json_replace", _) => "_to_json",
        _ => return Expr::Function(function),
    };
    arguments.into_iter().for_each(|argument| wrap(wrapper, argument));
    let function = Expr::Function(function);
    if wrapper == "_sortable" { call("_unsorted", [function]) } else { function }
}

fn expressions(arguments: &mut [FunctionArg]) -> impl Iterator<Item = &mut Expr> {
    arguments.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    })
}

pub fn wrap(function: &str, expr: &mut Expr) {
    *expr = call(function, [take(expr)]);
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

/// SQL that is printed as it stands.
fn raw(sql: impl Into<String>) -> Expr {
    Expr::value(Value::Placeholder(sql.into()))
}

fn operation(left: Expr, op: Op, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

fn call<const N: usize>(name: &str, arguments: [Expr; N]) -> Expr {
    let args =
        arguments.map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).into();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}
