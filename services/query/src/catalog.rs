//! Which tables a source has, what they are called and what is in them.

use errand_connector::text::excerpt;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::Value;

use crate::scope::Member;
use crate::shape::{Shape, quoted};
use crate::{ChangeLog, Record, Records};

/// How many records a summary looks at.
pub const SAMPLE: u32 = 1000;
const LARGEST_DOCUMENT: usize = 64 << 20;

pub struct Catalog(pub Vec<Entry>);

pub struct Entry {
    pub member: Member,
    /// A dataset's name, or a document's path.
    pub origin: String,
    is_document: bool,
    /// A name that needs no quotes, unless another table has it.
    short: Option<String>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct TableSummary {
    /// As a query writes it.
    pub table: String,
    pub rows: u64,
    pub columns: Vec<ColumnSummary>,
    /// Why the table cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct ColumnSummary {
    pub name: String,
    pub r#type: String,
    /// JSON, cut short.
    pub example: String,
}

impl Catalog {
    pub async fn of(member: &Member) -> Result<Self, String> {
        let source = &member.source;
        let (datasets, documents) = (source.datasets().await?, source.documents().await?);
        let folder = source.folder() + "/";
        let mut taken: std::collections::HashSet<String> =
            datasets.iter().map(|name| name.to_lowercase()).collect();
        let origins = datasets
            .into_iter()
            .map(|name| (name, false))
            .chain(documents.into_iter().map(|path| (path, true)));
        let entries = origins.map(|(origin, is_document)| {
            let stem = origin.strip_prefix(&folder).and_then(|path| path.rsplit_once('.'));
            let short = stem
                .map_or(&*origin, |(stem, _)| stem)
                .replace(|c: char| !c.is_alphanumeric(), "_");
            let short = (short == origin || taken.insert(short.to_lowercase())).then_some(short);
            Entry { member: member.clone(), origin, is_document, short }
        });
        Ok(Self(entries.collect()))
    }

    pub fn take(mut self, name: &str) -> Option<Entry> {
        let exact = self.0.iter().position(|entry| entry.origin == name);
        let index = exact.or_else(|| self.0.iter().position(|entry| entry.is_called(name)))?;
        Some(self.0.swap_remove(index))
    }
}

impl Entry {
    pub fn name(&self) -> &str {
        self.short.as_deref().unwrap_or(&self.origin)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name().eq_ignore_ascii_case(name) || self.origin.eq_ignore_ascii_case(name)
    }

    /// As a query writes it.
    pub fn in_sql(&self) -> String {
        self.member.qualifier() + &in_sql(self.name())
    }

    /// The same, however a query spells its name.
    pub fn id(&self) -> String {
        format!("{}/{}", self.member.name, self.origin)
    }

    pub fn log(&self) -> Option<Box<dyn ChangeLog>> {
        self.member.source.log(&self.origin).filter(|_| !self.is_document)
    }

    pub fn records(&self, most: Option<u32>) -> Records<'_> {
        if !self.is_document {
            return self.member.source.records(&self.origin, most);
        }
        let items =
            stream::once(self.items()).map_ok(|items| stream::iter(items).map(Ok::<_, String>));
        items
            .try_flatten()
            .map_ok(|body| Record { file: self.origin.clone(), body, ..Record::default() })
            .boxed()
    }

    /// The lines of a `.jsonl` document, the items of a list, or else the whole document.
    async fn items(&self) -> Result<Vec<String>, String> {
        let (path, mut bytes) = (self.origin.clone(), Vec::new());
        let mut take = |piece: &[u8]| {
            bytes.extend_from_slice(piece);
            bytes.len() <= LARGEST_DOCUMENT
        };
        self.member.source.content(&path, &mut take).await?;
        if bytes.len() > LARGEST_DOCUMENT {
            return Err(format!("{path} is over 64 MiB; have its skill save it as records"));
        }
        let split = move || {
            let mut items = Vec::new();
            let json = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
            for value in serde_json::Deserializer::from_slice(json).into_iter() {
                match value.map_err(|error| format!("{path} is not JSON: {error}"))? {
                    Value::Array(list) if path.ends_with(".json") => {
                        items.extend(list.iter().map(Value::to_string))
                    }
                    value => items.push(value.to_string()),
                }
            }
            Ok(items)
        };
        tokio::task::spawn_blocking(split).await.map_err(|error| error.to_string())?
    }

    pub async fn summary(&self) -> Result<TableSummary, String> {
        let mut summary =
            TableSummary { table: self.in_sql(), rows: 0, columns: Vec::new(), error: None };
        let (mut shape, mut examples) = (Shape::default(), Vec::new());
        let mut records = self.records(Some(SAMPLE));
        while let Some(record) = records.next().await {
            match record {
                Ok(record) => {
                    summary.rows += 1;
                    let fields =
                        shape.place(serde_json::from_str(&record.body).unwrap_or_default());
                    examples.resize(shape.columns.len(), String::new());
                    for (index, value) in fields {
                        if examples[index].is_empty() && !value.is_null() {
                            examples[index] = excerpt(&value.to_string(), 80).into_owned();
                        }
                    }
                }
                Err(error) if self.is_document => summary.error = Some(error),
                Err(error) => return Err(error),
            }
        }
        if !self.is_document && summary.rows == u64::from(SAMPLE) {
            summary.rows = self.member.source.count(&self.origin).await?;
        }
        summary.columns.extend(shape.columns.iter().zip(examples).map(|(column, example)| {
            ColumnSummary {
                name: in_sql(&column.name),
                r#type: if column.types.is_empty() {
                    "null".into()
                } else {
                    column.types.join(" or ")
                },
                example,
            }
        }));
        Ok(summary)
    }
}

pub fn in_sql(name: &str) -> String {
    let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_word { name.into() } else { quoted(name) }
}
