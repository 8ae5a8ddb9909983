//! The world outside: a provider with feeds that grow and writes that count, and a model.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::keys::lot;
use super::skills::TOKENS_PER_SPEND;
use crate::harness::*;

/// A few pages.
const CHANGES_AT_A_TIME: usize = 50;
/// More than a page holds, so that no page changes a key twice.
const KEYS: usize = 100;
/// Keeps calls in flight for long enough to be hit.
pub const LATENCY: Duration = Duration::from_millis(60);

pub struct Outside {
    pub provider: Provider,
    pub model: Model,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// How many changes each feed has.
    lengths: Mutex<BTreeMap<String, usize>>,
    /// How many of the next writes are carried out and get no reply.
    hangups: AtomicUsize,
    /// The tokens that the model has charged `spend`.
    spent: AtomicUsize,
    calls: Mutex<Vec<Call>>,
    /// How many outages are under way, and how many requests they have refused.
    outages: AtomicUsize,
    refused: AtomicUsize,
    /// Replies to `greedy` wait while this is locked for writing.
    greedy_gate: RwLock<()>,
    greedy_requests: AtomicUsize,
}

/// A request to the provider or to the model.
#[derive(Debug, Clone)]
pub struct Call {
    pub at: Instant,
    pub skill: String,
    /// The delivery that it is for.
    pub n: usize,
    /// False if an outage refused it.
    pub is_served: bool,
}

impl Outside {
    pub fn start() -> Self {
        let state = Arc::<State>::default();
        let (for_provider, for_model) = (state.clone(), state.clone());
        let provider = Provider::new(move |request| for_provider.answer(request));
        let model = Model::new(move |turn| {
            let (skill, n) = subject(&turn.prompt);
            if !for_model.serves(&turn.request, skill, n) {
                return Say::Raw(Reply::empty(503));
            }
            match skill {
                "think" if turn.results.is_empty() => Say::call("mail", json!({ "n": n })),
                "think" => Say::text(json!({ "n": n }).to_string()),
                "ramble" => Say::call("list_data", json!({})),
                _ => {
                    let output = turn.max_output.unwrap().min(TOKENS_PER_SPEND as u64);
                    for_model.spent.fetch_add(100 + output as usize, SeqCst);
                    Say::text("Spent.").using(100, output)
                }
            }
        });
        Self { provider, model, state }
    }

    pub fn grow(&self, feed: &str) {
        *self.state.lengths.lock().unwrap().entry(feed.into()).or_default() += CHANGES_AT_A_TIME;
    }

    pub fn length(&self, feed: &str) -> usize {
        self.state.length(feed)
    }

    pub fn hang_up_on_a_write(&self) {
        self.state.hangups.fetch_add(1, SeqCst);
        wait_until("a write to hang up on", || self.state.hangups.load(SeqCst) == 0);
    }

    /// Refuses every request for `lasts`, and until it has refused one.
    pub fn be_down(&self, lasts: Duration) {
        let before = self.requests_refused();
        self.state.outages.fetch_add(1, SeqCst);
        std::thread::sleep(lasts);
        wait_until("a request to refuse", || self.requests_refused() > before);
        self.state.outages.fetch_sub(1, SeqCst);
    }

    /// Waits for the request that `cause` leads to. It is answered when what this gives is dropped.
    pub fn hold_greedy_reply(&self, cause: impl FnOnce()) -> impl Sized {
        let held = self.state.greedy_gate.write().unwrap();
        let before = self.state.greedy_requests.load(SeqCst);
        cause();
        wait_until("a greedy request", || self.state.greedy_requests.load(SeqCst) > before);
        held
    }

    pub fn requests_refused(&self) -> usize {
        self.state.refused.load(SeqCst)
    }

    pub fn tokens_spent(&self) -> usize {
        self.state.spent.load(SeqCst)
    }

    /// In the order of their arrival.
    pub fn calls_of(&self, skill: &str) -> Vec<Call> {
        let calls = self.state.calls.lock().unwrap();
        let mut calls: Vec<_> = calls.iter().filter(|call| call.skill == skill).cloned().collect();
        calls.sort_by_key(|call| call.at);
        calls
    }

    pub fn save(&self, folder: &Path) {
        let line = |Call { at, skill, n, is_served }: &Call| {
            let answer = if *is_served { "served" } else { "refused" };
            format!("{:.3} {skill} {n} {answer}\n", jiff::Timestamp::now() - at.elapsed())
        };
        let calls = self.state.calls.lock().unwrap_or_else(PoisonError::into_inner);
        std::fs::write(folder.join("calls.log"), calls.iter().map(line).collect::<String>()).ok();
    }
}

impl State {
    /// Notes a call, and takes its time over it.
    fn serves(&self, request: &Request, skill: &str, n: usize) -> bool {
        let is_served = self.outages.load(SeqCst) == 0;
        self.refused.fetch_add(usize::from(!is_served), SeqCst);
        self.calls.lock().unwrap().push(Call { at: request.at, skill: skill.into(), n, is_served });
        std::thread::sleep(LATENCY);
        is_served
    }

    fn length(&self, feed: &str) -> usize {
        self.lengths.lock().unwrap().get(feed).copied().unwrap_or(0)
    }

    fn answer(&self, request: &Request) -> Reply {
        let path: Vec<_> = request.path().split('/').skip(1).collect();
        if !self.serves(request, path[path.len() - 1], request.number("n")) {
            return match (path[0], request.number % 2) {
                // Only this tells a writer that nothing was done.
                ("write", _) => Reply::empty(429).header("retry-after", 1),
                (_, 0) => Reply::empty(503),
                _ => Reply::Hangup,
            };
        }
        match path[..] {
            ["greedy"] => {
                self.greedy_requests.fetch_add(1, SeqCst);
                drop(self.greedy_gate.read());
                Reply::Endless
            }
            ["feed", feed] => {
                let (from, length) = (request.number("from"), self.length(feed));
                let next = (from + request.number("size")).min(length);
                let (items, gone) = changes(feed, from..next);
                json!({ "items": items, "gone": gone, "next": next, "more": next < length }).into()
            }
            ["lots", _] => match request.number("n") {
                n if is_removal(n) => json!({ "items": [], "gone": [lot(n)] }).into(),
                n => json!({ "items": [{ "id": lot(n), "n": n }], "gone": [] }).into(),
            },
            ["echo", _] => json!({ "n": request.number("n") }).into(),
            ["write", _] => {
                match self.hangups.fetch_update(SeqCst, SeqCst, |due| due.checked_sub(1)) {
                    Ok(_) => Reply::Hangup,
                    Err(_) => json!({ "n": request.number("n") }).into(),
                }
            }
            _ => json!([request.number]).into(),
        }
    }
}

/// The records that part of a feed leaves, and the keys that it removes.
/// `keyed` updates and removes the same few records, and the others only add.
pub fn changes(feed: &str, part: Range<usize>) -> (Vec<Value>, Vec<usize>) {
    let is_keyed = feed == "keyed";
    let latest: BTreeMap<_, _> = part.map(|n| (if is_keyed { n % KEYS } else { n }, n)).collect();
    let (gone, kept): (Vec<_>, Vec<_>) =
        latest.into_iter().partition(|(_, n)| is_keyed && is_removal(*n));
    let record = |(id, n)| json!({ "id": id, "n": n, "text": "x".repeat(100) });
    (kept.into_iter().map(record).collect(), gone.into_iter().map(|(id, _)| id).collect())
}

pub fn is_removal(n: usize) -> bool {
    n % 7 == 3
}

/// The skill and the delivery that a prompt is for, which the webhook's body has as `@@skill:n@@`.
fn subject(prompt: &str) -> (&str, usize) {
    let (skill, n) = prompt.split("@@").nth(1).unwrap().split_once(':').unwrap();
    (skill, n.parse().unwrap())
}
