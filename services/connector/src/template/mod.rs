//! Text with `${…}` holes. What fills a hole is never expanded again.

mod json;
mod parse;
mod places;

use std::borrow::Cow;

use serde_json::Value;

pub use self::json::JsonTemplate;
pub(crate) use self::places::path_component;
pub use self::places::{ShellScript, check_path};
use crate::Invalid;
use crate::expr::{Expr, Location, Scope, Variable};

#[derive(Debug, Clone, Default)]
pub struct Template {
    pub(crate) parts: Vec<Part>,
    pub(crate) source: String,
    location: Location,
}

#[derive(Debug, Clone)]
pub(crate) enum Part {
    Text(String),
    Expr(Expr),
    /// A declared input. One of `type: path` is shortened where it lands in a file name.
    Input {
        name: String,
        is_path: bool,
    },
    File(Template),
    Meta(Template),
}

/// A part with its hole filled.
enum Piece<'v> {
    Text(&'v str),
    Value(Cow<'v, Value>, &'v Part),
}

impl Template {
    fn pieces<'v>(&'v self, dot: &'v Value, scope: &'v Scope) -> Result<Vec<Piece<'v>>, Invalid> {
        self.parts.iter().map(|part| Self::piece(part, dot, scope)).collect()
    }

    fn piece<'v>(part: &'v Part, dot: &'v Value, scope: &'v Scope) -> Result<Piece<'v>, Invalid> {
        let value = match part {
            Part::Text(text) => return Ok(Piece::Text(text)),
            Part::Expr(expr) => expr.one(dot, scope)?,
            Part::Input { name, .. } => Cow::Borrowed(&scope.get(Variable::Input)[name]),
            Part::File(name) => Cow::Borrowed(scope.file(&name.path(dot, scope)?)),
            Part::Meta(name) => Cow::Borrowed(scope.meta(&name.name(scope)?)),
        };
        Ok(Piece::Value(value, part))
    }

    /// Every part, those inside `${file:…}` and `${meta:…}` included.
    pub(crate) fn all_parts(&self) -> Vec<&Part> {
        let nested = |part| match part {
            &Part::File(ref name) | &Part::Meta(ref name) => {
                [vec![part], name.all_parts()].concat()
            }
            _ => vec![part],
        };
        self.parts.iter().flat_map(nested).collect()
    }

    /// The text, if there are no holes.
    pub fn literal(&self) -> Option<&str> {
        match &self.parts[..] {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Whether it is made only of text, inputs and settings.
    pub fn is_fixed(&self) -> bool {
        self.parts.iter().all(|part| match part {
            Part::Expr(expr) => expr.is_fixed(),
            Part::File(_) | Part::Meta(_) => false,
            Part::Text(_) | Part::Input { .. } => true,
        })
    }

    /// The text with every hole as `*`: equal shapes can name the same thing.
    pub(crate) fn shape(&self) -> String {
        self.parts.iter().map(|part| if let Part::Text(text) = part { text } else { "*" }).collect()
    }

    /// As its author wrote it, so with no data in it.
    pub fn written(&self) -> &str {
        &self.source
    }

    pub fn reads_input(&self) -> bool {
        self.parts.iter().any(|part| part.reads(Variable::Input))
    }

    pub fn invalid(&self, message: impl std::fmt::Display) -> Invalid {
        self.location.invalid(message)
    }
}

impl Part {
    pub(crate) fn reads(&self, variable: Variable) -> bool {
        match self {
            Self::Expr(expr) => expr.reads(variable),
            Self::Input { .. } => variable == Variable::Input,
            Self::Text(_) | Self::File(_) | Self::Meta(_) => false,
        }
    }
}
