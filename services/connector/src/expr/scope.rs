//! The values that expressions and templates can see.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::Object;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variable {
    Input,
    Config,
    Payload,
    Steps,
    Item,
    Status,
    Headers,
    Cursor,
    Full,
    Date,
    Ts,
    Now,
    /// The seed behind `uuid(name)`.
    Uuid,
    Env,
    Auth,
    /// Of the URL, in a webhook's handshake.
    Query,
}

impl Variable {
    /// In the order of the variants.
    pub(crate) const ALL: [(Self, &str); 16] = [
        (Self::Input, "input"),
        (Self::Config, "config"),
        (Self::Payload, "payload"),
        (Self::Steps, "steps"),
        (Self::Item, "item"),
        (Self::Status, "status"),
        (Self::Headers, "headers"),
        (Self::Cursor, "cursor"),
        (Self::Full, "full"),
        (Self::Date, "date"),
        (Self::Ts, "ts"),
        (Self::Now, "now"),
        (Self::Uuid, "uuid"),
        (Self::Env, "env"),
        (Self::Auth, "auth"),
        (Self::Query, "query"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(_, known)| *known == name).map(|(variable, _)| *variable)
    }
}

/// Cheap to clone. It has no `Debug`, because it can hold secrets.
#[derive(Clone, Default)]
pub struct Scope {
    variables: [Option<Arc<Value>>; Variable::ALL.len()],
    /// What `${file:…}` and `${meta:…}` read, by those words.
    stored: Arc<HashMap<String, Value>>,
    /// The `${meta:…}` name that stands for [`Variable::Cursor`].
    cursor_name: Option<Arc<str>>,
}

impl Scope {
    pub fn new(inputs: &Object, config: &Object) -> Self {
        Self::default().with(Variable::Input, inputs.clone()).with(Variable::Config, config.clone())
    }

    /// For what is rendered outside any run, and so has no inputs.
    pub fn of_config(config: &Object) -> Self {
        Self::new(&Object::new(), config)
    }

    pub fn with(mut self, variable: Variable, value: impl Into<Value>) -> Self {
        self.set(variable, value);
        self
    }

    /// [`Self::with`], for a value that is too large to copy.
    pub fn sharing(mut self, variable: Variable, value: &Arc<Value>) -> Self {
        self.variables[variable as usize] = Some(value.clone());
        self
    }

    pub fn set(&mut self, variable: Variable, value: impl Into<Value>) {
        self.variables[variable as usize] = Some(Arc::new(value.into()));
    }

    /// Sets `now`, `date` and `ts`.
    pub fn at(self, time: &jiff::ZonedDateTime) -> Self {
        self.with(Variable::Now, time.timestamp().as_second())
            .with(Variable::Date, time.date().to_string())
            .with(Variable::Ts, time.strftime("%Y-%m-%d-%H-%M-%S").to_string())
    }

    pub fn get(&self, variable: Variable) -> &Value {
        self.variables[variable as usize].as_deref().unwrap_or(&Value::Null)
    }

    /// This scope as a request sees it: with `env` and `${file:…}`, from credentials by name.
    pub fn with_credentials(mut self, credentials: &BTreeMap<String, Vec<u8>>) -> Self {
        let mut variables = Object::new();
        for (name, value) in credentials {
            let value = crate::text::lenient(value);
            if name.contains('/') {
                Arc::make_mut(&mut self.stored)
                    .insert(format!("file:{name}"), value.trim_end().into());
            } else {
                variables.insert(name.clone(), value.into());
            }
        }
        self.with(Variable::Env, variables)
    }

    pub fn set_meta(&mut self, name: &str, value: Value) {
        Arc::make_mut(&mut self.stored).insert(format!("meta:{name}"), value);
    }

    pub fn name_cursor(&mut self, name: &str) {
        self.cursor_name = Some(name.into());
    }

    pub(crate) fn file(&self, name: &str) -> &Value {
        self.stored.get(&format!("file:{name}")).unwrap_or(&Value::Null)
    }

    pub(crate) fn meta(&self, name: &str) -> &Value {
        if self.cursor_name.as_deref() == Some(name) {
            return self.get(Variable::Cursor);
        }
        self.stored.get(&format!("meta:{name}")).unwrap_or(&Value::Null)
    }
}
