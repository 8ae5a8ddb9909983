//! The tools with which a model reads data, be it an llm skill's or an agent's.

use std::sync::Arc;

use errand_connector::{DataAccess, Object, text};
use serde_json::{Value, json};

use crate::{Filter, Library};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataTool {
    List,
    ReadFile,
    Query,
}

/// What a data tool gives.
pub enum Reading {
    Text(String),
    /// An image or a PDF, whole.
    Media {
        path: String,
        mime: &'static str,
        bytes: Vec<u8>,
    },
}

impl DataTool {
    pub const ALL: [Self; 3] = [Self::List, Self::ReadFile, Self::Query];

    pub fn name(self) -> &'static str {
        match self {
            Self::List => "list_data",
            Self::ReadFile => "read_file",
            Self::Query => "query",
        }
    }

    /// `is_across` is whether it reads more than the caller's own instance.
    pub fn description(self, is_across: bool) -> &'static str {
        match (self, is_across) {
            (Self::List, false) => "Lists this connector's tables, columns and files.",
            (Self::ReadFile, false) => "Reads one of those files: text, an image or a PDF.",
            (Self::Query, false) => "Runs a SQLite SELECT on those tables, with exact decimals.",
            (Self::List, true) => {
                "Lists the stored tables, columns and files that you may read, of all connectors."
            }
            (Self::ReadFile, true) => "Reads a file that list_data shows: text, an image or a PDF.",
            (Self::Query, true) => {
                "Runs a SQLite SELECT, with exact decimals, on the tables that list_data shows. \
                It can join connectors: write a table as connector.table."
            }
        }
    }

    pub fn schema(self) -> Value {
        let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
        let (properties, required) = match self {
            Self::List => (json!({ "prefix": text }), json!([])),
            Self::ReadFile => (json!({ "path": text, "offset": number }), json!(["path"])),
            Self::Query => (json!({ "sql": text }), json!(["sql"])),
        };
        json!({ "type": "object", "properties": properties, "required": required })
    }
}

impl Library {
    /// The error is for the model.
    pub async fn call(
        &self,
        tool: DataTool,
        arguments: &Object,
        max_media_bytes: usize,
    ) -> Result<Reading, String> {
        let given = |name: &str| arguments.get(name).map(text::plain).unwrap_or_default();
        match tool {
            DataTool::List => self.overview(&given("prefix")).await.map(Reading::Text),
            DataTool::Query => self.query(&given("sql")).await.map(Reading::Text),
            DataTool::ReadFile => {
                let offset =
                    if given("offset").is_empty() { Ok(0) } else { given("offset").parse() };
                let offset = offset.map_err(|_| "`offset` must be a whole number of bytes")?;
                self.open(&given("path"), offset, max_media_bytes).await
            }
        }
    }

    /// An image or a PDF is shown whole, and any other file as a page of text.
    async fn open(&self, path: &str, offset: u64, max_bytes: usize) -> Result<Reading, String> {
        let Some(mime) = media_type(&self.bytes(path, 16).await?) else {
            return self.read(path, offset).await.map(Reading::Text);
        };
        let bytes = self.bytes(path, max_bytes + 1).await?;
        if bytes.len() > max_bytes {
            let limit = max_bytes >> 20;
            return Err(format!(
                "{path} is larger than the limit of {limit} MiB, so it cannot be shown"
            ));
        }
        Ok(Reading::Media { path: path.to_owned(), mime, bytes })
    }
}

/// The type of a file that starts with these bytes, if models can see it.
pub fn media_type(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        [b'%', b'P', b'D', b'F', b'-', ..] => "application/pdf",
        _ => return None,
    })
}

/// The filter of what `data:` gives.
pub fn granted(access: DataAccess) -> Filter {
    Arc::new(move |connector, instance, dataset| match dataset {
        Some(dataset) => access.may_read(connector, instance, dataset),
        None => access.may_read_all(connector, instance),
    })
}
