//! Makes runs of what applications have queued with `errand.enqueue`.

use errand_store::{Signal, Store, SubmissionCursor};

use crate::duty::{POLL, repeat};

pub(crate) async fn run(store: Store) {
    let (submitted, mut cursor) = (store.subscribe(Signal::Submitted), SubmissionCursor::default());
    repeat("admit runs from SQL", Some(submitted), async || {
        while store.admit_submissions(&mut cursor).await? {}
        Ok(POLL)
    })
    .await
}
