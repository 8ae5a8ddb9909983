//! Counts what a table's rows hold, so that its columns follow from the rows that it has now,
//! however they came and went.

use std::collections::HashMap;

use rusqlite::types::Value;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::number;
use crate::shape::{BUILT_IN, MOST_FIELDS, column_name, fields_of};

/// Rows are in this order.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub position: i64,
    pub body: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Fields {
    /// A field keeps its index, even while no row has it.
    pub all: Vec<Field>,
    #[serde(skip)]
    by_name: HashMap<String, usize>,
    pub rows: i64,
    pub keyed_rows: i64,
    /// Whether a field has found no room.
    pub is_full: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Field {
    name: String,
    rows: i64,
    pub booleans: i64,
    pub numbers: i64,
    pub texts: i64,
    pub nested: i64,
    pub bytes: i64,
    /// The rows in which it is the record's key.
    keys: i64,
    /// The first row that has it, and its rank in that record.
    first: (Place, usize),
    /// That row has gone, and the new first one is somewhere after it.
    is_lost: bool,
}

pub struct Cell {
    pub field: usize,
    pub value: Value,
    /// How a number prints and how it was written, if those differ.
    pub spelling: Option<(String, String)>,
}

pub struct Column {
    pub name: String,
    pub field: usize,
}

impl Fields {
    /// Counts a row in, if `step` is 1, or out, if it is -1.
    pub fn count(&mut self, place: &Place, key: Option<&str>, body: &str, step: i64) -> Vec<Cell> {
        self.rows += step;
        self.keyed_rows += step * i64::from(key.is_some());
        let mut cells = Vec::new();
        for (rank, (name, json)) in parse(body).enumerate() {
            let Some(index) = self.index_of(name) else { continue };
            let field = &mut self.all[index];
            if step > 0 && (field.rows == 0 || *place < field.first.0) {
                (field.first, field.is_lost) = ((place.clone(), rank), false);
            } else if step < 0 && *place == field.first.0 {
                field.is_lost = true;
            }
            field.rows += step;
            match &json {
                Json::Null => {}
                Json::Bool(_) => field.booleans += step,
                Json::Number(_) => field.numbers += step,
                Json::String(_) => field.texts += step,
                Json::Array(_) | Json::Object(_) => field.nested += step,
            }
            let text = json.as_str().or_else(|| json.as_number().map(|digits| digits.as_str()));
            field.keys += step * i64::from(key.is_some() && text == key);
            let (spelling, value) = (odd_spelling(&json), cell(json));
            field.bytes +=
                step * if let Value::Text(text) = &value { text.len() as i64 } else { 8 };
            cells.push(Cell { field: index, value, spelling });
        }
        cells
    }

    fn index_of(&mut self, name: String) -> Option<usize> {
        if self.by_name.len() < self.all.len() {
            self.by_name = self.all.iter().map(|field| field.name.clone()).zip(0..).collect();
        }
        if let Some(index) = self.by_name.get(&name) {
            return Some(*index);
        }
        if self.all.len() == MOST_FIELDS {
            self.is_full = true;
            return None;
        }
        self.by_name.insert(name.clone(), self.all.len());
        self.all.push(Field { name, ..Field::default() });
        Some(self.all.len() - 1)
    }

    /// Where to start looking for the first rows of the fields that have lost theirs.
    pub fn lost_from(&self) -> Option<Place> {
        let lost = self.all.iter().filter(|field| field.is_lost && field.rows > 0);
        lost.map(|field| &field.first.0).min().cloned()
    }

    /// Takes the rows from [`Self::lost_from`] on, in order. Says whether it wants more.
    pub fn find_first(&mut self, place: &Place, body: &str) -> bool {
        for (rank, (name, _)) in parse(body).enumerate() {
            if let Some(index) = self.index_of(name)
                && self.all[index].is_lost
            {
                let field = &mut self.all[index];
                (field.first, field.is_lost) = ((place.clone(), rank), false);
            }
        }
        self.all.iter().any(|field| field.is_lost && field.rows > 0)
    }

    /// Whether a row at `place` has a say in which fields come first.
    pub fn is_decisive(&self, place: &Place) -> bool {
        self.all.iter().any(|field| *place <= field.first.0)
    }

    /// In the order in which the rows bring them.
    pub fn columns(&self) -> Vec<Column> {
        let mut live: Vec<usize> = (0..self.all.len()).filter(|n| self.all[*n].rows > 0).collect();
        live.sort_by_key(|index| &self.all[*index].first);
        let mut columns = Vec::<Column>::new();
        for field in live {
            let taken = columns.iter().map(|column| column.name.as_str()).chain(BUILT_IN);
            let name = column_name(&self.all[field].name, taken);
            columns.push(Column { name, field });
        }
        columns
    }

    /// The first field that is the key of every record that has one.
    pub fn key(&self) -> Option<usize> {
        let is_key =
            |index: &usize| self.keyed_rows > 0 && self.all[*index].keys == self.keyed_rows;
        (0..self.all.len()).filter(is_key).min_by_key(|index| &self.all[*index].first)
    }
}

/// A record too deep to parse has no fields, and is still there, in `_record`.
fn parse(body: &str) -> impl Iterator<Item = (String, Json)> {
    serde_json::from_str(body).map(fields_of).unwrap_or_default().into_iter()
}

fn odd_spelling(field: &Json) -> Option<(String, String)> {
    let spelling = field.as_number()?.as_str();
    if !(spelling.contains(['e', 'E']) || spelling.contains('.') && spelling.ends_with('0')) {
        return None;
    }
    Some((number::spell((&number::from_json(spelling)).into())?, spelling.into()))
}

pub fn cell(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => truth.into(),
        Json::Number(digits) => number::from_json(digits.as_str()),
        Json::String(text) => text.into(),
        nested => nested.to_string().into(),
    }
}
