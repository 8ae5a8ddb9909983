//! Cuts a result down to what an agent can take in, and says how to read on.

use errand_connector::Object;
use serde::Serialize;
use serde_json::{Value, json};

/// The most JSON in one page.
pub(super) const MAX_BYTES: usize = 20_000;

/// A part of a result. It is valid JSON of the same shape, with one list or text cut short.
#[derive(Debug, Serialize)]
pub(super) struct Page {
    pub result: Value,
    /// The JSON pointer of what was cut, from the start of the whole result.
    pub path: String,
    /// Items of a list, fields of an object, or bytes of a text.
    pub total: usize,
    pub offset: usize,
    pub next_offset: Option<usize>,
}

pub(super) fn fits(value: &Value) -> bool {
    size(value) <= MAX_BYTES
}

pub(super) fn page(whole: &Value, path: &str, offset: usize) -> Result<Page, &'static str> {
    let page = cut(
        whole.pointer(path).ok_or("the result has nothing at that `path`")?,
        path,
        offset,
        MAX_BYTES,
    );
    if offset > page.total {
        return Err("that `offset` is past the end; give the `path` that came with it");
    }
    if size(&page.result) > 2 * MAX_BYTES {
        return Err(
            "a field's name there is too long to show; the operator can see the whole result",
        );
    }
    Ok(page)
}

fn cut(value: &Value, path: &str, offset: usize, room: usize) -> Page {
    let (result, total, end) = match value {
        Value::String(text) => {
            let start = text.floor_char_boundary(offset);
            let mut end = text.floor_char_boundary(start + room);
            // Escapes make text longer as JSON.
            while size(&text[start..end].into()) > room {
                end = text.floor_char_boundary(end - (end - start).div_ceil(4));
            }
            (text[start..end].into(), text.len(), end)
        }
        Value::Array(items) => {
            let taken = take(
                items.iter().enumerate().map(|(at, item)| (at.to_string(), item)),
                path,
                offset,
                room,
            );
            let end = offset.saturating_add(taken.len());
            (taken.into_iter().map(|(_, item)| item).collect(), items.len(), end)
        }
        Value::Object(fields) => {
            if let Some(page) = cut_largest(fields, path, room).filter(|_| offset == 0) {
                return page;
            }
            let taken =
                take(fields.iter().map(|(name, field)| (name.clone(), field)), path, offset, room);
            let end = offset.saturating_add(taken.len());
            (taken.into(), fields.len(), end)
        }
        scalar => (scalar.clone(), 1, 1),
    };
    Page { result, path: path.to_owned(), total, offset, next_offset: (end < total).then_some(end) }
}

/// Most large results are a few small fields around one long list or text.
fn cut_largest(fields: &Object, path: &str, room: usize) -> Option<Page> {
    let sizes: Vec<usize> =
        fields.iter().map(|(name, field)| name.len() + size(field) + 4).collect();
    let (at, largest) = sizes.iter().enumerate().max_by_key(|(_, size)| **size)?;
    let (name, field) = fields.iter().nth(at)?;
    let rest = sizes.iter().sum::<usize>() - largest + name.len();
    if rest + largest <= room || room.checked_sub(rest)? < MAX_BYTES / 2 {
        return None;
    }
    let mut page = cut(field, &below(path, name), 0, room - rest);
    let part = |(other, value): (&String, &Value)| {
        (other.clone(), if other == name { page.result.take() } else { value.clone() })
    };
    page.result = fields.iter().map(part).collect();
    Some(page)
}

/// Takes as many items as fit. One that is too large for any page is replaced by its path.
fn take<'v>(
    parts: impl Iterator<Item = (String, &'v Value)>,
    path: &str,
    offset: usize,
    room: usize,
) -> Object {
    let (mut taken, mut used) = (Object::new(), 0);
    for (name, part) in parts.skip(offset) {
        let part = match size(part) {
            bytes if bytes > room => {
                json!({ "too_large": { "bytes": bytes, "path": below(path, &name) } })
            }
            _ => part.clone(),
        };
        used += name.len() + size(&part) + 4;
        if used > room && !taken.is_empty() {
            break;
        }
        taken.insert(name, part);
    }
    taken
}

fn below(path: &str, name: &str) -> String {
    format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"))
}

pub(super) fn size(value: &Value) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Puts a value together again, as an agent would.
    fn read_on(whole: &Value, path: &str) -> Value {
        let mut part = page(whole, path, 0).unwrap();
        let (mut read, inner) = (part.result.take(), part.path[path.len()..].to_owned());
        assert!(size(&read) <= MAX_BYTES + 100);
        while let Some(offset) = part.next_offset {
            part = page(whole, &part.path, offset).unwrap();
            assert!(size(&part.result) <= MAX_BYTES + 100);
            match (read.pointer_mut(&inner).unwrap(), part.result.take()) {
                (Value::Array(all), Value::Array(more)) => all.extend(more),
                (Value::Object(all), Value::Object(more)) => all.extend(more),
                (Value::String(all), Value::String(more)) => *all += &more,
                other => panic!("{other:?}"),
            }
        }
        let parts: Vec<&mut Value> = match read.pointer_mut(&inner).unwrap() {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(fields) => fields.values_mut().collect(),
            _ => Vec::new(),
        };
        for part in parts {
            if let Some(path) = part["too_large"]["path"].as_str() {
                *part = read_on(whole, path);
            }
        }
        read
    }

    #[test]
    fn every_shape_can_be_read_to_its_end_in_bounded_pages() {
        let (text, list) = ("\"é\n\u{1}".repeat(20_000), json!((0..9000).collect::<Vec<_>>()));
        let wide: Value = (0..5000).map(|n| (format!("k/{n}"), n)).collect();
        let shapes = [
            json!(text),
            json!([1, text, list, 2]),
            json!({ "n": 1, "a/b": { "list": list } }),
            json!({ "a": text, "b": list }),
            wide,
        ];
        for whole in shapes {
            assert_eq!(read_on(&whole, ""), whole);
        }
    }
}
