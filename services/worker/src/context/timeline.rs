//! Notes an attempt's requests, its progress and its programs' logs, for those who watch the run.

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use errand_egress::{Error, Request, Response};
use errand_runners::Context;
use errand_store::{NewEvent, Progress, Time};
use serde_json::{Value, json};

use crate::context::RunContext;

/// Past this many requests, only failures are noted.
const MOST_ROUTINE: u32 = 100;
const MOST: u32 = 200;
const LONGEST_URL: usize = 300;
/// A run that succeeds sooner than this notes no progress, and waits for none of its events.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// The end of an attempt waits no longer for its events.
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

pub(crate) struct Timeline {
    began: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub progress: Progress,
    noted_progress: Progress,
    noted_requests: u32,
}

impl Timeline {
    pub fn begin() -> Self {
        Self { began: Instant::now(), state: Mutex::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_room_for_request(&self, is_routine: bool) -> bool {
        let mut state = self.state();
        let has_room = state.noted_requests < if is_routine { MOST_ROUTINE } else { MOST };
        state.noted_requests += u32::from(has_room);
        has_room
    }
}

impl RunContext<'_> {
    /// Without its query, where a credential may be in a form that redaction does not know.
    pub fn note_request(
        &self,
        request: &Request,
        response: &Result<Response, Error>,
        took: Duration,
    ) {
        self.timeline.state().progress.requests += 1;
        let status = response.as_ref().ok().map(|response| response.status.as_u16());
        if self.timeline.has_room_for_request(status.is_some_and(|status| status < 400)) {
            let mut url = request.url.clone();
            url.set_password(None).and(url.set_username("")).ok();
            let url = self.secrets().in_messages.text(url.as_str());
            let url = errand_connector::text::excerpt(
                url.split(['?', '#']).next().unwrap_or_default(),
                LONGEST_URL,
            );
            let data = json!({
                "method": request.method.as_str(),
                "url": url,
                "status": status,
                "milliseconds": took.as_millis(),
            });
            self.note("request", &data);
        }
    }

    pub fn note_log(&self, lines: &str) {
        if !lines.trim().is_empty() {
            self.note("log", &json!({ "text": self.secrets().in_messages.text(lines).trim_end() }));
        }
    }

    /// It is written a moment later, together with other runs' events.
    pub fn note(&self, kind: &'static str, data: &Value) {
        // By the database's clock, as the audit entries around it are.
        let began = self.run.claimed_at.max(self.run.started_at).0;
        let at = Time(began.checked_add(self.timeline.began.elapsed()).unwrap_or(began));
        let (run, data) = (self.run.claim.run, data.to_string());
        self.worker.events.add(NewEvent { run, at, kind, data });
    }

    pub(super) async fn keep_noting_progress(&self) -> Infallible {
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            self.note_progress();
        }
    }

    fn note_progress(&self) {
        let mut state = self.timeline.state();
        if state.progress != state.noted_progress {
            state.noted_progress = state.progress;
            self.note("progress", &json!(state.progress));
        }
    }

    /// Makes the timeline whole before the attempt's end shows, unless that is a quick success.
    pub async fn close_timeline(&self, has_succeeded: bool) {
        if !has_succeeded || self.timeline.began.elapsed() >= PROGRESS_INTERVAL {
            self.note_progress();
            Box::pin(tokio::time::timeout(LONGEST_FLUSH, self.worker.events.flush())).await.ok();
        }
    }
}
