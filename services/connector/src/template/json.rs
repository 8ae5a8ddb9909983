//! A JSON value whose strings are templates.

use serde_json::Value;

use super::Template;
use crate::expr::Scope;
use crate::{Invalid, Object};

#[derive(Debug, Clone)]
pub enum JsonTemplate {
    Literal(Value),
    Text(Template),
    Array(Vec<JsonTemplate>),
    Object(Vec<(Template, JsonTemplate)>),
}

impl JsonTemplate {
    /// `None` for a lone hole with no value; inside an object or a list it is left out.
    pub fn render(&self, dot: &Value, scope: &Scope) -> Result<Option<Value>, Invalid> {
        Ok(match self {
            Self::Literal(value) => Some(value.clone()),
            Self::Text(template) => {
                Some(template.value(dot, scope)?).filter(|value| !value.is_null())
            }
            Self::Array(items) => {
                let items = items.iter().filter_map(|item| item.render(dot, scope).transpose());
                Some(items.collect::<Result<_, _>>()?)
            }
            Self::Object(fields) => {
                let mut object = Object::new();
                for (key, value) in fields {
                    if let Some(value) = value.render(dot, scope)? {
                        object.insert(key.text(dot, scope)?, value);
                    }
                }
                Some(object.into())
            }
        })
    }
}
