//! What a script has the model say, whatever the wire.

use crate::harness::{Reply, Value};

pub enum Say {
    Speech(Speech),
    /// Sent as it is: an error, a hangup.
    Raw(Reply),
}

#[derive(Clone)]
pub struct Speech {
    pub(super) text: String,
    pub(super) calls: Vec<(String, Value)>,
    pub(super) stop: Stop,
    pub(super) is_cut_off: bool,
    tokens: Tokens,
    reports_usage: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    Finished,
    Called,
    Truncated,
    Refused,
}

/// `input` includes `cached`, and `output` includes `reasoning`.
#[derive(Clone, Copy)]
pub(super) struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
    pub reasoning: u64,
}

impl Say {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Speech(Speech {
            text: text.into(),
            calls: Vec::new(),
            stop: Stop::Finished,
            is_cut_off: false,
            tokens: Tokens { input: 100, output: 20, cached: 0, reasoning: 0 },
            reports_usage: true,
        })
    }

    /// Calls the offered tool that has this name, or else ends in it. With none, calls it anyway.
    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::calls([(tool, arguments)])
    }

    pub fn calls<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let calls = calls.into_iter().map(|(tool, arguments)| (tool.into(), arguments)).collect();
        Self::text("").changed(|speech| (speech.calls, speech.stop) = (calls, Stop::Called))
    }

    /// The tokens that it reports in all. The default is 100 and 20.
    pub fn using(self, input: u64, output: u64) -> Self {
        self.changed(|speech| speech.tokens = Tokens { input, output, ..speech.tokens })
    }

    /// How many of the input tokens came from a cache.
    pub fn cached(self, tokens: u64) -> Self {
        self.changed(|speech| speech.tokens.cached = tokens)
    }

    /// How many of the output tokens went on reasoning.
    pub fn reasoning(self, tokens: u64) -> Self {
        self.changed(|speech| speech.tokens.reasoning = tokens)
    }

    pub fn truncated(self) -> Self {
        self.changed(|speech| speech.stop = Stop::Truncated)
    }

    pub fn refused(self) -> Self {
        self.changed(|speech| speech.stop = Stop::Refused)
    }

    /// Ends a stream before its stop reason and final usage, and a whole reply halfway.
    pub fn cut_off(self) -> Self {
        self.changed(|speech| speech.is_cut_off = true)
    }

    pub fn without_usage(self) -> Self {
        self.changed(|speech| speech.reports_usage = false)
    }

    pub(super) fn call_count(&self) -> usize {
        if let Self::Speech(speech) = self { speech.calls.len() } else { 0 }
    }

    fn changed(mut self, change: impl FnOnce(&mut Speech)) -> Self {
        let Self::Speech(speech) = &mut self else { panic!("a raw reply takes no modifier") };
        change(speech);
        self
    }
}

impl Speech {
    pub(super) fn usage(&self) -> Option<Tokens> {
        self.reports_usage.then_some(self.tokens)
    }
}

impl From<Reply> for Say {
    fn from(reply: Reply) -> Self {
        Self::Raw(reply)
    }
}

impl Clone for Say {
    fn clone(&self) -> Self {
        match self {
            Self::Speech(speech) => Self::Speech(speech.clone()),
            Self::Raw(Reply::Whole { status, headers, body }) => {
                Reply::Whole { status: *status, headers: headers.clone(), body: body.clone() }
                    .into()
            }
            Self::Raw(Reply::Hangup) => Reply::Hangup.into(),
            Self::Raw(Reply::Stall) => Reply::Stall.into(),
            Self::Raw(Reply::StallAfter(bytes)) => Reply::StallAfter(*bytes).into(),
            Self::Raw(Reply::Endless) => Reply::Endless.into(),
        }
    }
}
