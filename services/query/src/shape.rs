//! The columns that records call for, and their names.

use std::collections::HashMap;

use errand_connector::Object;
use serde_json::Value;

/// SQLite allows 2,000 columns in a result, so four such tables can still be joined.
pub const MOST_FIELDS: usize = 490;
pub const BUILT_IN: [&str; 3] = ["_file", "_key", "_record"];

#[derive(Default)]
pub struct Shape {
    pub columns: Vec<Column>,
    by_field: HashMap<String, usize>,
}

pub struct Column {
    pub name: String,
    /// The types of the values seen, other than null.
    pub types: Vec<&'static str>,
}

impl Shape {
    /// Each field of `record` with the index of its column, which is added if it is new.
    pub fn place(&mut self, record: Value) -> Vec<(usize, Value)> {
        let placed = fields_of(record).into_iter().filter_map(|(field, value)| {
            let index = self.by_field.get(&field).copied().or_else(|| self.add(field))?;
            let types = &mut self.columns[index].types;
            types.extend(type_of(&value).filter(|name| !types.contains(name)));
            Some((index, value))
        });
        placed.collect()
    }

    fn add(&mut self, field: String) -> Option<usize> {
        let index = self.columns.len();
        if index == MOST_FIELDS {
            return None;
        }
        let name = column_name(&field, self.names());
        self.columns.push(Column { name, types: Vec::new() });
        self.by_field.insert(field, index);
        Some(index)
    }

    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str()).chain(BUILT_IN)
    }
}

pub fn fields_of(record: Value) -> Object {
    match record {
        Value::Object(fields) => fields,
        other => Object::from_iter([("value".into(), other)]),
    }
}

pub fn column_name<'a>(field: &str, taken: impl Iterator<Item = &'a str> + Clone) -> String {
    let wanted: String = field.chars().take(200).filter(|c| !c.is_control()).collect();
    unique(if wanted.is_empty() { "_" } else { &wanted }, taken)
}

fn type_of(value: &Value) -> Option<&'static str> {
    match value {
        Value::Null => None,
        Value::Bool(_) => Some("boolean"),
        Value::Number(_) => Some("number"),
        Value::String(_) => Some("text"),
        Value::Array(_) | Value::Object(_) => Some("json"),
    }
}

/// `wanted`, or `wanted_2` and so on if it is taken. SQLite does not tell `id` from `ID`.
pub fn unique<'a>(wanted: &str, taken: impl Iterator<Item = &'a str> + Clone) -> String {
    let (mut name, mut number) = (wanted.to_owned(), 1);
    while taken.clone().any(|taken| taken.eq_ignore_ascii_case(&name)) {
        number += 1;
        name = format!("{wanted}_{number}");
    }
    name
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
