//! A dataset's feed of changes, with long polling.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::StatusCode;
use errand_connector::{Object, text};
use errand_store::{ChangeCursor, ChangePage, FeedName, Instance, RecordChange};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::built_in::number;
use super::identity::Identity;
use super::{Principal, Tools, paging};
use crate::error::Error;

pub(super) const TOOL: &str = "changes";
const TOOL_LIMIT: usize = 100;
/// Less than the minute after which common MCP clients give up.
const TOOL_MAX_WAIT: u64 = 50;

pub(super) struct FeedRequest {
    pub feed: FeedName,
    pub after: String,
    pub limit: usize,
    /// For a first change, if there is none yet.
    pub wait: Duration,
}

impl Tools {
    /// The caller notes what it passes on, with [`Self::note_changes`].
    pub(super) async fn changes(
        &self,
        principal: &Principal,
        identity: &Identity,
        request: &FeedRequest,
    ) -> Result<ChangePage, Error> {
        let (feed, deadline) = (&request.feed, Instant::now() + request.wait);
        if request.limit == 0 {
            return Err(Error::bad_request("`limit` must be 1 or more"));
        }
        // Checked before the lookup, so that the answer does not reveal which datasets exist.
        check_access(principal, feed)?;
        self.charge(principal, 1).await?;
        let after = self.store.open_feed(feed, &principal.data(), &request.after).await?;
        let mut watch = (!request.wait.is_zero()).then(|| self.store.watch_feed(&feed.dataset));
        let mut page = self.read_page(principal, request, after.as_ref()).await?;
        while let Some(watch) = watch.as_mut().filter(|_| page.changes.is_empty()) {
            // A server that is stopping answers with the empty page.
            let woken = self.stop.run_until_cancelled(timeout_at(deadline, watch.changed())).await;
            if !matches!(woken, Some(Ok(()))) {
                break;
            }
            let principal = identity.principal(&self.store).await?;
            check_access(&principal, feed)?;
            page = self.read_page(&principal, request, Some(&page.next)).await?;
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(page)
    }

    async fn read_page(
        &self,
        principal: &Principal,
        request: &FeedRequest,
        after: Option<&ChangeCursor>,
    ) -> Result<ChangePage, Error> {
        let _turn = self.feed_reads.acquire().await;
        Ok(self.store.read_feed(&request.feed, &principal.data(), after, request.limit).await?)
    }

    pub(super) async fn note_changes(
        &self,
        principal: &Principal,
        feed: &FeedName,
        changes: &[RecordChange],
    ) -> Result<(), Error> {
        let mut counts = BTreeMap::<&str, usize>::new();
        for change in changes {
            *counts.entry(&change.instance).or_default() += 1;
        }
        let mut reads = Vec::new();
        for (name, count) in counts {
            let instance =
                Instance { connector: feed.dataset.connector.clone(), name: name.into() };
            let detail = json!({ "tool": TOOL, "dataset": feed.dataset.dataset, "changes": count });
            reads.push((Some(instance), detail));
        }
        Ok(self.store.note_reads(&principal.actor(), &reads).await?)
    }

    /// As many changes as fit in a model's page.
    pub(super) async fn changes_tool(
        &self,
        principal: &Principal,
        identity: &Identity,
        arguments: &Object,
    ) -> Result<Value, Error> {
        let given = |name: &str| arguments.get(name).map(text::plain).unwrap_or_default();
        let wait = number(arguments, "wait")?.unwrap_or(0) as u64;
        let request = FeedRequest {
            feed: given("dataset").parse().map_err(|problem| {
                Error::bad_request(format!("`dataset` must be CONNECTOR/DATASET: {problem}"))
            })?,
            after: given("after").into_owned(),
            limit: number(arguments, "limit")?.unwrap_or(TOOL_LIMIT).min(TOOL_LIMIT),
            wait: Duration::from_secs(wait.min(TOOL_MAX_WAIT)),
        };
        let mut page = self.changes(principal, identity, &request).await?;
        let (mut shown, mut room) = (Vec::new(), paging::MAX_BYTES);
        for change in &mut page.changes {
            let payload = for_model(change, &request.feed);
            let size = paging::size(&payload);
            if size > room && !shown.is_empty() {
                break;
            }
            room = room.saturating_sub(size);
            shown.push(payload);
        }
        let is_cut = shown.len() < page.changes.len();
        let next = if is_cut { &page.cursors[shown.len() - 1] } else { &page.next };
        self.note_changes(principal, &request.feed, &page.changes[..shown.len()]).await?;
        let has_more = is_cut || page.has_more;
        Ok(json!({ "changes": shown, "next": next.to_string(), "has_more": has_more }))
    }
}

fn check_access(principal: &Principal, feed: &FeedName) -> Result<(), Error> {
    if feed.is_open_to(&principal.data()) {
        return Ok(());
    }
    Err(Error::new(StatusCode::FORBIDDEN, format!("{feed} is not in this agent's `data`")))
}

/// A record that would fill a page is left out, with a note on how to read it.
fn for_model(change: &mut RecordChange, feed: &FeedName) -> Value {
    let large = change.record.take_if(|record| record.len() > paging::MAX_BYTES);
    let mut payload: Value =
        serde_json::from_str(&change.payload(&feed.dataset)).unwrap_or_default();
    if let Some(record) = large {
        let note = "Read its fields with the query tool, by _key.";
        payload["too_large"] = json!({ "bytes": record.len(), "note": note });
    }
    payload
}
