//! Plays a recording back to its skill, as it was and with faults, and compares the data.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use errand_connector::skill::{Op, Runner, Wanted};
use errand_connector::{Definition, Script, text};
use errand_egress::{Pinned, Redactor, Request, Response};
use serde::Serialize;
use serde_json::Value;

use super::{Data, Io, MemoryContext, RecordMode, Recording, SentRequest};
use crate::{Job, RunError, Secrets, Sending, SkillAnswer, SkillCall};

/// The placeholder for every credential, as in the recording.
const MARK: &str = "[redacted]";
/// Each fault is tried at up to this many requests, spread over the run.
const PLACES: usize = 12;
const MAX_ATTEMPTS: usize = 20;

#[derive(Debug, Serialize)]
pub struct Trial {
    pub name: &'static str,
    /// How many replays it took. Zero means that the fault does not apply to this run.
    pub replays: usize,
    pub failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// The worker dies with the request in flight, and loses all but its checkpoints.
    Crash,
    /// A 429 whose backoff is long enough to park the run.
    Throttle,
    /// The provider answers with the page before.
    RepeatedPage,
}

struct Player<'a> {
    recording: &'a Recording,
    /// The exchanges of each distinct request, in order.
    by_request: &'a HashMap<String, Vec<usize>>,
    fault: Option<(Fault, usize)>,
    secrets: Secrets,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sent: usize,
    served: HashMap<String, usize>,
    previous: Option<usize>,
    /// Which recorded run of a skill each step and item was given.
    skills: HashMap<String, usize>,
    /// The requests, by number, that asked for a later page.
    turned_pages: Vec<usize>,
    has_crashed: bool,
    is_throttled: bool,
}

/// The data that a recording produces with no faults.
pub async fn expectation(definition: &Definition, recording: &Recording) -> Result<Data, String> {
    Player::new(recording, &index(recording), None).play(definition).await
}

pub async fn trials(definition: &Definition, recording: &Recording) -> Vec<Trial> {
    let by_request = index(recording);
    let verdict = |played: Result<Data, String>| {
        played.map_or_else(Some, |data| difference(&recording.expect, &data))
    };
    let plain = Player::new(recording, &by_request, None);
    let failure = verdict(plain.play(definition).await).or_else(|| plain.left_out(definition));
    let mut trials = vec![Trial { name: "replay", replays: 1, failure }];
    if trials[0].failure.is_some() {
        return trials;
    }
    let State { sent, turned_pages, .. } = std::mem::take(&mut *plain.state());
    let everywhere: Vec<usize> = (0..sent).collect();
    // After a crash, a run with a write that is not idempotent ends uncertain rather than again.
    let can_start_over = definition.skill.op == Op::Read
        || matches!(&definition.skill.runner, Some(Runner::Api(steps)) if steps.iter().any(|step| step.idempotent) && steps.iter().all(|step| step.idempotent || step.method == "GET"));
    let faults = [
        ("crash", Fault::Crash, if can_start_over { &everywhere[..] } else { &[] }),
        ("throttle", Fault::Throttle, &everywhere),
        ("repeated page", Fault::RepeatedPage, &turned_pages),
    ];
    for (name, fault, places) in faults {
        let mut trial = Trial { name, replays: 0, failure: None };
        for &place in places.iter().rev().step_by(places.len().div_ceil(PLACES).max(1)) {
            trial.replays += 1;
            let failure = verdict(
                Player::new(recording, &by_request, Some((fault, place))).play(definition).await,
            );
            trial.failure = failure
                .map(|failure| format!("at request {}: {failure}", place + 1))
                .or(trial.failure);
        }
        trials.push(trial);
    }
    trials
}

impl<'a> Player<'a> {
    fn new(
        recording: &'a Recording,
        by_request: &'a HashMap<String, Vec<usize>>,
        fault: Option<(Fault, usize)>,
    ) -> Self {
        Self { recording, by_request, fault, secrets: Secrets::default(), state: Mutex::default() }
    }

    async fn play(&self, definition: &Definition) -> Result<Data, String> {
        let Recording { inputs, config, started_at, seed, .. } = self.recording;
        let (inputs, config, seed) =
            (inputs.clone(), definition.manifest.config_with(config), seed.clone());
        let mut job = Job {
            definition,
            instance: "CONNECTOR".into(),
            inputs,
            config,
            payload: Default::default(),
            started_at: *started_at,
            seed,
            progress: None,
        };
        let (replay, mut last_error) = (MemoryContext::new(self), String::new());
        for _ in 0..MAX_ATTEMPTS {
            match replay.attempt(&mut job).await {
                Ok(data) => return Ok(data),
                Err(RunError::Fail(error) | RunError::Expired(error)) => return Err(error),
                Err(stop) => last_error = stop.message().to_owned(),
            }
            let mut state = self.state();
            state.is_throttled = false;
            if std::mem::take(&mut state.has_crashed) {
                // Requests that look alike, such as one for each token, are made again from the
                // first.
                (job.progress, state.served) = (None, HashMap::new());
            }
        }
        Err(last_error)
    }

    /// A recorded request that was never made. The data need not show that a write is missing.
    fn left_out(&self, definition: &Definition) -> Option<String> {
        let (state, is_api) =
            (self.state(), matches!(definition.skill.runner, Some(Runner::Api(_))));
        let mut skills = self.recording.skills.iter().enumerate();
        if let Some((_, run)) = skills.find(|(at, _)| state.skills.values().all(|it| it != at)) {
            return Some(format!("this recorded skill was not run: {}", run.skill));
        }
        let mut recorded = self.recording.exchanges.iter().map(|one| identity(&one.request));
        let request = recorded.find(|request| is_api && !state.served.contains_key(request))?;
        Some(format!("this recorded request was not made: {}", text::excerpt(&request, 300)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Io for Player<'_> {
    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    async fn credentials(&self, wanted: &[Wanted]) -> Result<BTreeMap<String, Vec<u8>>, RunError> {
        let required = wanted.iter().filter(|wanted| !wanted.optional).map(|wanted| &wanted.name);
        Ok(required
            .chain(&self.recording.credentials)
            .map(|name| (name.clone(), MARK.into()))
            .collect())
    }

    async fn access_token(&self, _: Option<&str>) -> Result<String, RunError> {
        Ok(MARK.into())
    }

    async fn cursor(&self, name: &str) -> Result<Option<Value>, RunError> {
        Ok(self.recording.cursors.get(name).cloned())
    }

    async fn scripts(&self) -> Result<Vec<Script>, RunError> {
        Err(RunError::Fail("only an api, mcp or llm skill can be replayed".into()))
    }

    async fn send(&self, request: &Request, sending: Sending) -> Result<Response, RunError> {
        let mut state = self.state();
        if state.is_throttled {
            return Err(RunError::Wait {
                reason: "a rate limit".into(),
                delay: Duration::ZERO,
                is_over_daily_budget: false,
            });
        }
        let (number, identity) =
            (state.sent, identity(&SentRequest::new(request, &Redactor::default())));
        state.sent += 1;
        let answers = self.by_request.get(&identity).ok_or_else(|| {
            RunError::Fail(format!(
                "this request was not recorded: {}",
                text::excerpt(&identity, 300)
            ))
        })?;
        let index = match (self.fault.filter(|(_, place)| *place == number), state.previous) {
            (Some((Fault::Crash, _)), _) => {
                state.has_crashed = true;
                return Err(RunError::Retry("crashed".into()));
            }
            (Some((Fault::Throttle, _)), _) => {
                state.is_throttled = true;
                return Ok(Response::whole(
                    http::StatusCode::TOO_MANY_REQUESTS,
                    Default::default(),
                    Default::default(),
                ));
            }
            (Some((Fault::RepeatedPage, _)), Some(previous)) => previous,
            // A request that was made several times gets its replies in turn, and then the last.
            _ => {
                let served = state.served.entry(identity).or_default();
                *served += 1;
                answers[(*served - 1).min(answers.len() - 1)]
            }
        };
        let response = self.recording.exchanges[index].response.response()?;
        if sending.turns_page {
            state.turned_pages.push(number);
        }
        state.previous = Some(index).filter(|_| response.status.is_success()).or(state.previous);
        Ok(response)
    }

    async fn run_skill(&self, call: &SkillCall<'_>) -> Result<SkillAnswer, RunError> {
        let (mut state, inputs) = (self.state(), Value::from(call.inputs.clone()));
        let runs = &self.recording.skills;
        let is_free = |at: &usize| {
            (runs[*at].skill.as_str(), &runs[*at].inputs) == (call.skill, &inputs)
                && state.skills.values().all(|given| given != at)
        };
        let at = state.skills.get(&call.place).copied().or_else(|| (0..runs.len()).find(is_free));
        let at = at.ok_or_else(|| {
            let asked = format!("{} with {inputs}", call.skill);
            RunError::Fail(format!("this run was not recorded: {}", text::excerpt(&asked, 300)))
        })?;
        state.skills.insert(call.place.clone(), at);
        Ok(SkillAnswer { result: runs[at].result.clone(), may_write: false })
    }

    async fn peer(&self, _: &url::Url) -> Result<Pinned, RunError> {
        Err(RunError::Fail("a replay reaches no peer".into()))
    }

    fn record_mode(&self) -> RecordMode<'_> {
        RecordMode::Playing(self.recording)
    }

    async fn admit(&self, _: bool) -> Result<(), RunError> {
        Ok(())
    }

    async fn wait_to_poll(&self, _: Duration) -> Result<(), RunError> {
        if self.state().sent > self.recording.exchanges.len() * MAX_ATTEMPTS {
            return Err(RunError::Fail("`poll.until` holds for no recorded reply".into()));
        }
        Ok(())
    }

    async fn pause(&self, _: Duration) -> Result<(), RunError> {
        Ok(())
    }
}

fn index(recording: &Recording) -> HashMap<String, Vec<usize>> {
    let mut by_request: HashMap<_, Vec<_>> = HashMap::new();
    recording.exchanges.iter().enumerate().for_each(|(index, exchange)| {
        by_request.entry(identity(&exchange.request)).or_default().push(index)
    });
    by_request
}

/// Headers are left out, so that adding one does not void a recording.
fn identity(request: &SentRequest) -> String {
    format!("{} {} {}", request.method, request.url, request.body).replace("%5Bredacted%5D", MARK)
}

/// The first place in which the two differ.
fn difference(expected: &Data, found: &Data) -> Option<String> {
    fn walk(path: String, expected: &Value, found: &Value) -> Option<String> {
        let show = |value: &Value| text::excerpt(&value.to_string(), 200).into_owned();
        match (expected, found) {
            _ if expected == found => None,
            (Value::Object(one), Value::Object(other)) => one
                .keys()
                .chain(other.keys())
                .find_map(|key| walk(format!("{path} {key}"), &expected[key], &found[key])),
            (Value::Array(one), Value::Array(other)) if one.len() != other.len() => {
                Some(format!("{path}: expected {} items, found {}", one.len(), other.len()))
            }
            (Value::Array(one), Value::Array(other)) => one
                .iter()
                .zip(other)
                .enumerate()
                .find_map(|(at, (one, other))| walk(format!("{path}[{at}]"), one, other)),
            _ => Some(format!("{path}: expected {}, found {}", show(expected), show(found))),
        }
    }
    let (expected, found) = (serde_json::json!(expected), serde_json::json!(found));
    (expected != found).then(|| {
        walk(String::new(), &expected, &found)
            .map_or("a null field came or went".into(), |place| place.trim_start().to_owned())
    })
}
