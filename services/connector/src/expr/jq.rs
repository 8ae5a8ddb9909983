//! Compiles and runs jq, with no limits of its own: see [`super::jq_process`].

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars};
use jaq_json::Val;

use super::Variable;
use crate::{nearest, text};

/// The parser and the interpreter recurse. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 20;
/// These would read the process's environment, clock or input, or write to its log.
const WITHHELD: [&str; 6] = ["env", "now", "input", "inputs", "debug_empty", "stderr_empty"];

type Filter = jaq_core::Filter<JustLut<Val>>;

enum Rejection {
    Syntax(String),
    Undefined(Vec<String>),
}

/// The variables that `source` reads, found by compiling it with none of them defined.
pub(super) fn variables_of(source: &str) -> Result<Vec<Variable>, String> {
    let undefined = match on_large_stack(|| compile(source, "").err())? {
        None => Vec::new(),
        Some(Rejection::Undefined(names)) => names,
        Some(Rejection::Syntax(problem)) => {
            return Err(format!("`{}` is not jq: {problem}", text::excerpt(source, 80)));
        }
    };
    let unknown = |name: &str| {
        format!(
            "`{name}` is not defined. {}",
            nearest(name, Variable::ALL.iter().map(|(_, name)| *name))
        )
    };
    undefined.iter().map(|name| Variable::named(name).ok_or_else(|| unknown(name))).collect()
}

pub(super) fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|threads| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(threads, work);
        thread
            .map_err(|error| format!("cannot start jq: {error}"))?
            .join()
            .map_err(|_| "crashed jq".to_owned())
    })
}

pub(super) struct Program(Filter);

impl Program {
    pub fn new(source: &str) -> Result<Self, String> {
        let define = |(variable, name): &(Variable, &str)| match variable {
            Variable::Uuid => {
                "def uuid($name): name_uuid($__scope.uuid; $name | tostring);".to_owned()
            }
            _ => format!("def {name}: $__scope.{name};"),
        };
        compile(source, &Variable::ALL.iter().map(define).collect::<String>()).map(Self).map_err(
            |rejection| match rejection {
                Rejection::Syntax(problem) => format!("is not jq: {problem}"),
                Rejection::Undefined(names) => {
                    format!("uses `{}` with the wrong arguments", names.join("`, `"))
                }
            },
        )
    }

    pub fn run(&self, scope: &Val, dot: Val) -> impl Iterator<Item = Result<Val, String>> {
        let context = Ctx::<JustLut<Val>>::new(&self.0.lut, Vars::new([scope.clone()]));
        self.0.id.run((context, dot)).map(|output| {
            output.map_err(|exception| match exception.get_err() {
                Ok(error) => format!("failed: {error}"),
                Err(_) => "halted".to_owned(),
            })
        })
    }
}

fn compile(source: &str, definitions: &str) -> Result<Filter, Rejection> {
    // The parentheses make `import` and `include` syntax errors.
    let code = format!("{}{definitions}({source}\n)", include_str!("prelude.jq"));
    let quiet =
        load::parse("def debug_empty: empty; def stderr_empty: empty;", |parser| parser.defs());
    let library = jaq_core::defs()
        .chain(quiet.into_iter().flatten())
        .chain(jaq_std::defs())
        .chain(jaq_json::defs());
    let arena = Arena::default();
    let modules = Loader::new(library)
        .load(&arena, File { code: code.as_str(), path: () })
        .map_err(|errors| {
            Rejection::Syntax(
                errors.first().map(|(_, error)| syntax_problem(error)).unwrap_or_default(),
            )
        })?;
    let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    Compiler::default()
        .with_funs(
            functions
                .filter(|(name, ..)| !WITHHELD.contains(name))
                .chain(super::jq_functions::all()),
        )
        .with_global_vars(["$__scope"])
        .compile(modules)
        .map_err(|errors| {
            Rejection::Undefined(
                errors
                    .iter()
                    .flat_map(|(_, names)| names)
                    .map(|(name, _)| (*name).to_owned())
                    .collect(),
            )
        })
}

fn syntax_problem(error: &load::Error<&str>) -> String {
    let (expected, found) = match error {
        load::Error::Lex(errors) => {
            errors.first().map(|(expected, found)| (expected.as_str(), *found))
        }
        load::Error::Parse(errors) => {
            errors.first().map(|(expected, found)| (expected.as_str(), *found))
        }
        load::Error::Io(_) => None,
    }
    .unwrap_or(("an expression", ""));
    match found.trim_end_matches(')').trim() {
        "" => format!("expected {expected} at the end"),
        found => format!("expected {expected} at `{}`", text::excerpt(found, 20)),
    }
}
