//! Lists, reads and queries the stored data that a caller may read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use errand_connector::Object;
use errand_query::{DataTool, Engine, Library, Reading, Sources};
use errand_store::Instance;
use serde_json::{Value, json};

use super::{Principal, Tools};
use crate::api::query::{Rows, refusal};
use crate::error::Error;

/// As base64, this is within what providers take for one image.
const MAX_MEDIA_BYTES: usize = 3 << 20;
const TURN_TIMEOUT: Duration = Duration::from_secs(30);

impl Tools {
    pub(super) async fn read_data(
        &self,
        principal: &Principal,
        tool: DataTool,
        arguments: &Object,
    ) -> Result<Reading, Error> {
        let library = Library::across(None, self.sources_for(principal).await?);
        let reading = self.in_turn(library.call(tool, arguments, MAX_MEDIA_BYTES)).await?;
        let reads = match tool {
            DataTool::List => vec![(None, json!({ "tool": tool.name() }))],
            DataTool::ReadFile => library.files_used().iter().map(|path| file_read(path)).collect(),
            DataTool::Query => table_reads(library.tables_used()),
        };
        self.store.note_reads(&principal.actor(), &reads).await?;
        reading.map_err(Error::bad_request)
    }

    pub(super) async fn query(&self, principal: &Principal, sql: &str) -> Result<Rows, Error> {
        let engine = Engine::across(None, self.sources_for(principal).await?);
        let answer = self.in_turn(engine.query(sql, Rows::default())).await?;
        // A query that fails is noted too, since its error can quote a value.
        self.store.note_reads(&principal.actor(), &table_reads(engine.tables_used())).await?;
        answer.map(|(rows, _)| rows).map_err(refusal)
    }

    async fn sources_for(&self, principal: &Principal) -> Result<Arc<dyn Sources>, Error> {
        let access = principal.data();
        if access.is_empty() {
            let advice =
                "this agent may read no data; the operator can add `data` to its agent.yml";
            return Err(Error::new(StatusCode::FORBIDDEN, advice));
        }
        self.charge(principal, 1).await?;
        Ok((self.sources)(self.store.clone(), errand_query::granted(access)))
    }

    async fn in_turn<T>(&self, read: impl Future<Output = T>) -> Result<T, Error> {
        let read = async {
            let _turn = tokio::time::timeout(TURN_TIMEOUT, self.reads.acquire())
                .await
                .map_err(|_| Error::unavailable("too many queries are running; try again"))?;
            Ok(read.await)
        };
        let stopping = || Err(Error::unavailable("Errand is stopping; try again"));
        self.stop.run_until_cancelled(read).await.unwrap_or_else(stopping)
    }
}

/// `path` is `CONNECTOR/data/…` or `CONNECTOR/data/@INSTANCE/…`.
fn file_read(path: &str) -> (Option<Instance>, Value) {
    let (connector, file) = path.split_once('/').unwrap_or_default();
    let name = file.strip_prefix("data/@").and_then(|rest| rest.split('/').next());
    let instance = Instance { connector: connector.into(), name: name.unwrap_or("").into() };
    (Some(instance), json!({ "tool": DataTool::ReadFile.name(), "file": file }))
}

/// Each of `tables` is `CONNECTOR[@INSTANCE]/TABLE`. The SQL is left out, as it can hold data.
fn table_reads(tables: Vec<String>) -> Vec<(Option<Instance>, Value)> {
    let mut by_instance = BTreeMap::<&str, Vec<&str>>::new();
    for (instance, table) in tables.iter().filter_map(|table| table.split_once('/')) {
        by_instance.entry(instance).or_default().push(table);
    }
    let read = |(instance, tables): (&str, Vec<&str>)| {
        (instance.parse().ok(), json!({ "tool": DataTool::Query.name(), "tables": tables }))
    };
    by_instance.into_iter().map(read).collect()
}
