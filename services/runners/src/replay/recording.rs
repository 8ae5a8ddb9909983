//! A run's exchanges with a provider, with the secrets taken out, as they are saved beside a skill.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use errand_connector::Object;
use errand_egress::{Request, Response, SentRequest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Data;
use crate::reply::MAX_VALUE_BYTES;
use crate::{Job, RunError, Secrets, SkillCall};

/// Headers that describe one transfer or one session, rather than the reply.
const UNRECORDED: [&str; 6] = [
    "connection",
    "content-length",
    "keep-alive",
    "set-cookie",
    "transfer-encoding",
    "www-authenticate",
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    pub inputs: Object,
    pub config: Object,
    pub started_at: jiff::Timestamp,
    pub seed: String,
    /// The cursors that the run found saved.
    pub cursors: BTreeMap<String, Value>,
    /// The names of the credentials that were set.
    pub credentials: BTreeSet<String>,
    pub(super) exchanges: Vec<Exchange>,
    /// The skills that its steps ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) skills: Vec<SkillRun>,
    #[serde(skip_serializing_if = "Transcript::is_empty")]
    pub transcript: Transcript,
    /// The data that the exchanges produced when they were recorded.
    pub expect: Data,
}

/// What a model did, whichever panelist it was.
#[derive(Default, Serialize, Deserialize)]
pub struct Transcript {
    /// Each tool that it called with success, and the arguments.
    pub calls: Vec<(String, Value)>,
    pub answer: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Exchange {
    pub request: SentRequest,
    pub response: Received,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SkillRun {
    pub skill: String,
    pub inputs: Value,
    pub result: Value,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Received {
    status: u16,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Body,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Body {
    Json(Value),
    Text(String),
    Base64(String),
}

/// Watches a run. Nothing is redacted until the end, when the run has seen all its secrets.
#[derive(Default)]
pub struct Recorder {
    pub secrets: Secrets,
    notes: Mutex<Notes>,
}

/// Whether a run is being recorded, or played back.
pub enum RecordMode<'a> {
    Off,
    Recording(&'a Recorder),
    Playing(&'a Recording),
}

#[derive(Default)]
struct Notes {
    recording: Recording,
    exchanges: Vec<(Request, http::StatusCode, http::HeaderMap, Vec<u8>)>,
    bytes: usize,
}

impl Transcript {
    fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.answer.is_empty()
    }
}

impl Received {
    pub fn response(&self) -> Result<Response, RunError> {
        let build = || {
            let body = match &self.body {
                Body::Json(value) => value.to_string().into_bytes(),
                Body::Text(text) => text.clone().into_bytes(),
                Body::Base64(encoded) => BASE64_STANDARD.decode(encoded).ok()?,
            };
            let headers = self
                .headers
                .iter()
                .map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
            Some(Response::whole(
                self.status.try_into().ok()?,
                headers.collect::<Option<_>>()?,
                body.into(),
            ))
        };
        build().ok_or_else(|| {
            RunError::Fail(
                "a recorded response has a bad status, header or body; record it again".into(),
            )
        })
    }
}

fn too_large() -> RunError {
    RunError::Fail("a recording holds at most 64 MiB; narrow the run with its inputs".into())
}

impl Recorder {
    pub fn note_job(&self, job: &Job) {
        let recording = &mut self.notes().recording;
        (recording.inputs, recording.config) = (job.inputs.clone(), job.config.clone());
        (recording.started_at, recording.seed) = (job.started_at, job.seed.clone());
    }

    /// Only the first reading counts: later ones see the run's own checkpoints.
    pub fn note_cursor(&self, name: &str, value: Option<&Value>) {
        let mut notes = self.notes();
        if notes.exchanges.is_empty() {
            notes.recording.cursors.extend(value.map(|value| (name.to_owned(), value.clone())));
        }
    }

    pub fn note_credentials<'n>(&self, names: impl Iterator<Item = &'n String>) {
        self.notes().recording.credentials.extend(names.cloned());
    }

    pub fn note_call(&self, tool: &str, arguments: &Value) {
        let call = (tool.to_owned(), self.secrets.in_messages.value(arguments));
        self.notes().recording.transcript.calls.push(call);
    }

    pub(crate) fn note_skill(&self, call: &SkillCall, result: &Value) -> Result<(), RunError> {
        let (skill, inputs) = (call.skill.to_owned(), call.inputs.clone().into());
        let mut notes = self.notes();
        notes.bytes += result.to_string().len();
        notes.recording.skills.push(SkillRun { skill, inputs, result: result.clone() });
        if notes.bytes > MAX_VALUE_BYTES { Err(too_large()) } else { Ok(()) }
    }

    pub fn note_answer(&self, answer: &str) {
        self.notes().recording.transcript.answer = self.secrets.in_messages.text(answer);
    }

    /// Reads the reply, and gives an equal one for the run to use.
    pub async fn note_exchange(
        &self,
        request: &Request,
        mut response: Response,
    ) -> Result<Response, RunError> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            if self.notes().bytes + body.len() > MAX_VALUE_BYTES {
                return Err(too_large());
            }
        }
        if response.header("content-encoding").is_some_and(|coding| coding.contains("gzip")) {
            response.headers.remove("content-encoding");
        }
        let mut notes = self.notes();
        notes.bytes += body.len();
        notes.exchanges.push((
            request.clone(),
            response.status,
            response.headers.clone(),
            body.clone(),
        ));
        Ok(Response::whole(response.status, response.headers, body.into()))
    }

    /// The recording, with nothing expected of it yet.
    pub fn finish(&self) -> Recording {
        let (Notes { mut recording, exchanges, .. }, redactor) =
            (std::mem::take(&mut *self.notes()), &self.secrets.in_messages);
        for (request, status, headers, body) in exchanges {
            let kept = headers.iter().filter(|(name, _)| !UNRECORDED.contains(&name.as_str()));
            let headers = kept
                .map(|(name, value)| {
                    (name.to_string(), redactor.text(&String::from_utf8_lossy(value.as_bytes())))
                })
                .collect();
            let lossy = String::from_utf8_lossy(&body);
            let body = match serde_json::from_slice(&body) {
                Ok(value) => Body::Json(redactor.value(&value)),
                Err(_) if str::from_utf8(&body).is_ok() || redactor.finds(&lossy) => {
                    Body::Text(redactor.text(&lossy))
                }
                Err(_) => Body::Base64(BASE64_STANDARD.encode(&body)),
            };
            recording.exchanges.push(Exchange {
                request: SentRequest::new(&request, redactor),
                response: Received { status: status.as_u16(), headers, body },
            });
        }
        for run in &mut recording.skills {
            (run.inputs, run.result) = (redactor.value(&run.inputs), redactor.value(&run.result));
        }
        recording.cursors.values_mut().for_each(|cursor| *cursor = redactor.value(cursor));
        recording
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
